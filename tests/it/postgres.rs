//! PostgreSQL as firms run it: several hosts, poolers, second logins and providers' URLs.
