//! PostgreSQL as firms run it: several hosts, poolers, second logins and providers' URLs.

mod drift;
mod pooler;
mod urls;

use std::net::TcpListener;
use std::process::{Command, Stdio};

use self::pooler::Pooler;
use crate::database::{Database, PASSWORD};
use crate::support::*;

/// The backends that wait for a lock, and those that have a replica's `LISTEN`.
const WAITING: &str = "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
const LISTENING: &str = "SELECT pid FROM pg_stat_activity WHERE query = 'LISTEN skilldesk'";

/// A running firm that has the skill `hedge`.
fn serving(url: &str) -> Firm {
    let mut firm = Firm::new();
    put_skill(firm.installed(), "hedge", "A skill.");
    firm.serve(&["--store", url]);
    firm
}

fn first_row(database: &Database, sql: &str) -> String {
    eventually(sql, || database.sql(sql).lines().next().map(String::from))
}

/// Holds a lock on a table that every call reads, until the database stops.
fn lock_the_head(database: &Database) -> Process {
    let lock = "BEGIN; LOCK skilldesk_head; SELECT pg_sleep(3600)";
    let psql = Command::new("psql").args(["-Xc", lock, &database.url()]).stderr(Stdio::null()).spawn();
    let psql = Process(psql.unwrap());
    first_row(database, "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
    psql
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_second_host_is_used_when_the_first_is_silent_from_the_start() {
    let database = Database::start();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = database.url().replace('@', &format!("@{},", silent.local_addr().unwrap()));
    let firm = serving(&url);
    firm.ok("revoke hedge");
    first_row(&database, LISTENING);
    firm.fails(1, &format!("serve --store {}", url.replace(PASSWORD, "wrong")), "password authentication failed");
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn the_second_host_is_used_when_the_first_goes_silent() {
    let database = Database::start();
    let first = Pooler::start(&database, "pool_mode = session");
    let firm = serving(&database.url().replace('@', &format!("@{},", first.address)));
    let listener = first_row(&database, LISTENING);
    first.process.signal("STOP");
    eventually("a write", || firm.feed("revoke hedge", "").status.success().then_some(()));
    first_row(&database, &format!("{LISTENING} AND pid <> {listener}"));
    eventually("a read", || firm.feed("list --desk fx", "").status.success().then_some(()));
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_query_that_is_given_up_on_is_cancelled() {
    for is_pooled in [false, true] {
        let database = Database::start();
        let pooler = is_pooled.then(|| Pooler::start(&database, "pool_mode = session"));
        let _firm = serving(&pooler.as_ref().map_or(database.url(), Pooler::url));
        let _lock = lock_the_head(&database);
        let reader = first_row(&database, &format!("{WAITING} AND query LIKE 'SELECT revision, hash%'"));
        let cancelled = format!("[{reader}] ERROR:  canceling statement due to user request");
        eventually("the cancellation", || database.log().contains(&cancelled).then_some(()));
        assert!(pooler.is_none_or(|mut pooler| pooler.process.0.try_wait().unwrap().is_none()));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_database_ends_the_queries_of_a_replica_that_died() {
    let database = Database::start();
    let mut firm = serving(&database.url());
    let _lock = lock_the_head(&database);
    first_row(&database, &format!("{WAITING} AND query LIKE 'UPDATE skilldesk_head%'"));
    firm.server = None;
    eventually("the time-out", || database.log().contains("due to statement timeout").then_some(()));
    eventually("the backends to end", || database.sql(WAITING).is_empty().then_some(()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_that_waits_for_a_standby_is_not_cancelled_into_view() {
    let database = Database::start();
    let _firm = serving(&database.url());
    database.sql("ALTER SYSTEM SET synchronous_standby_names = 'absent'");
    database.sql("SELECT pg_reload_conf()");
    let renewal = "AND query LIKE 'UPDATE skilldesk_head SET epoch%'";
    let commits = format!("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep' {renewal}");
    let commit = first_row(&database, &commits);
    // The lease's next renewal shows that this one was given up on, and still has the row.
    first_row(&database, &format!("{WAITING} {renewal}"));
    eventually("that one's time-out", || database.log().contains("due to statement timeout").then_some(()));
    assert_eq!(database.sql(&commits), commit);
    assert!(!database.log().contains("canceling wait for synchronous replication"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_second_login_finds_the_store_or_is_refused() {
    let database = Database::start();
    database.sql(&format!(
        "CREATE ROLE first LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA AUTHORIZATION first;
        CREATE ROLE second LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA AUTHORIZATION second"
    ));
    let [first, second] = ["first:", "second:"].map(|login| database.url().replace("skills:", login));
    let schemas = || database.sql("SELECT schemaname FROM pg_tables WHERE tablename = 'skilldesk_head' ORDER BY 1");
    let mut firm = serving(&first);
    firm.ok("revoke hedge");

    let refused = |query: &str| firm.fails(1, &format!("serve --store {second}{query}"), "store in the schema first");
    refused("");
    // PostgreSQL passes over a schema that the login may not use.
    refused("?options=-csearch_path%3Dfirst,second");
    database.sql("GRANT first TO second");
    refused("");
    database.sql("ALTER ROLE second SET search_path = second, first");
    firm.serve(&["--store", &second]);
    assert_eq!((firm.names("fx").len(), schemas()), (0, "first".into()));

    let apart = serving(&format!("{second}?options=-csearch_path%3Dsecond"));
    assert_eq!((apart.names("fx"), schemas()), (vec!["hedge".into()], "first\nsecond".into()));
    assert!(apart.log().contains("making a new store in the schema second"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn commits_are_at_least_synchronous() {
    let database = Database::start();
    let mut firm = serving(&database.url());
    database.sql(
        "CREATE TABLE seen (setting text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO seen VALUES (current_setting(''synchronous_commit'')); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT ON skilldesk_log FOR EACH ROW EXECUTE FUNCTION note()",
    );
    for (default, wanted) in [("off", "on"), ("local", "on"), ("remote_write", "on"), ("remote_apply", "remote_apply")]
    {
        database.sql(&format!("ALTER ROLE skills SET synchronous_commit = {default}; TRUNCATE seen"));
        firm.serve(&["--store", &database.url()]);
        firm.publish("hedge", default);
        assert_eq!(database.sql("SELECT DISTINCT setting FROM seen"), wanted, "from {default}");
    }
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_pooler_is_refused_unless_it_is_in_session_mode() {
    let database = Database::start();
    for settings in [
        "pool_mode = transaction",
        "pool_mode = transaction\ndefault_pool_size = 1",
        "pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 3",
        "pool_mode = statement",
    ] {
        let pooler = Pooler::start(&database, settings);
        Firm::new().fails(1, &format!("serve --store {}", pooler.url()), "transaction or statement mode");
    }
    assert_eq!(database.sql("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'skilldesk%'"), "0");

    let pooler = Pooler::start(&database, "pool_mode = session");
    let [one, other] = [serving(&pooler.url()), serving(&pooler.url())];
    assert_eq!(other.names("fx"), ["hedge"]);
    one.ok("revoke hedge");
    assert!(other.names("fx").is_empty());
}
