//! Brings a database's tables to this release's version.

use std::collections::HashSet;
use std::time::Duration;

use tokio_postgres::Client;

use super::connection::{PooledConnection, STATEMENT_TIMEOUT};
use super::driver_error;
use crate::error::{Error, Reason, Result};

/// Version 1 first. A migration that has been released is never edited.
const MIGRATIONS: [&str; 2] = [include_str!("001.sql"), include_str!("002.sql")];
/// Time for a running replica of any release to store its keep-alive a few times.
const KEEP_ALIVE_WAIT: Duration = Duration::from_secs(3);

/// Everything runs in one transaction under one lock, so replicas may start together and a failure leaves nothing.
pub(super) async fn migrate(connection: &PooledConnection) -> Result<()> {
    let client = connection.client()?;
    // A migration may take long, and so may the wait for another replica's. A wait for a table may not.
    let begin = format!(
        "BEGIN; SET LOCAL statement_timeout = 0; SELECT pg_advisory_xact_lock(hashtext('skilldesk_migrations'));
        SET LOCAL lock_timeout = {}",
        STATEMENT_TIMEOUT.as_millis()
    );
    client.batch_execute(&begin).await.map_err(driver_error)?;
    // A role that may not create tables can still serve a database that is up to date.
    if !find_store(client).await? {
        let create = "CREATE TABLE skilldesk_migrations (version integer PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now())";
        client.batch_execute(create).await.map_err(driver_error)?;
    }
    let newest = client.query_one("SELECT coalesce(max(version), 0) FROM skilldesk_migrations", &[]).await;
    let found: i32 = newest.and_then(|row| row.try_get(0)).map_err(driver_error)?;
    let known = MIGRATIONS.len();
    if found as usize > known {
        let message = format!(
            "its tables are of version {found}, from a newer skilldesk; this one knows up to {known}, so upgrade it"
        );
        return Err(Error::new(Reason::CannotStart, message));
    }
    if found > 0 && (found as usize) < known {
        check_no_replica_runs(client).await?;
    }
    for (version, migration) in (1_i32..).zip(MIGRATIONS).skip(found as usize) {
        client.batch_execute(migration).await.map_err(driver_error)?;
        client
            .execute("INSERT INTO skilldesk_migrations (version) VALUES ($1)", &[&version])
            .await
            .map_err(driver_error)?;
    }
    client.batch_execute("COMMIT").await.map_err(driver_error)
}

/// A replica of an older release would look ready on the new tables, but lose its desks' loads and acks, and take
/// writes by its own rules. Running replicas are told by their keep-alives changing, so clocks need not agree.
async fn check_no_replica_runs(client: &Client) -> Result<()> {
    let keep_alives = async || -> Result<HashSet<Vec<u8>>> {
        let rows = client.query("SELECT key || value FROM skilldesk_side WHERE kind = ascii('p')", &[]).await;
        rows.and_then(|rows| rows.iter().map(|row| row.try_get(0)).collect()).map_err(driver_error)
    };
    let before = keep_alives().await?;
    if before.is_empty() {
        return Ok(());
    }
    tokio::time::sleep(KEEP_ALIVE_WAIT).await;
    if keep_alives().await?.is_subset(&before) {
        return Ok(());
    }
    let message = "this release must migrate its tables, and a replica of an older one is still using them; stop every \
                   old replica, and then start the new ones";
    Err(Error::new(Reason::CannotStart, message))
}

/// Whether the search path leads to a store. If it does, the rest of the transaction works in that store's schema.
///
/// A store outside the search path is an error, since a new store beside it would serve skills that it has revoked.
async fn find_store(client: &Client) -> Result<bool> {
    let ask = async |sql: &str| -> Result<Option<String>> {
        client.query_one(sql, &[]).await.and_then(|row| row.try_get(0)).map_err(driver_error)
    };
    let stores = "FROM pg_class WHERE relname = 'skilldesk_migrations' AND relkind = 'r'";
    let visible = format!("SELECT (SELECT relnamespace::regnamespace::text {stores} AND pg_table_is_visible(oid))");
    if let Some(schema) = ask(&visible).await? {
        return client
            .batch_execute(&format!("SET LOCAL search_path = {schema}"))
            .await
            .map(|()| true)
            .map_err(driver_error);
    }
    // Every login may read the catalog, even about a schema that it may not use.
    let Some(others) = ask(&format!("SELECT string_agg(relnamespace::regnamespace::text, ', ') {stores}")).await?
    else {
        return Ok(false);
    };
    // The schema that new tables would go to, if the URL puts it first by name.
    let chosen = r#"SELECT (SELECT current_schema()::text FROM pg_settings WHERE name = 'search_path' AND source = 'client'
        AND lower(current_schema()) = lower(btrim(split_part(setting, ',', 1), '" ')))"#;
    if let Some(schema) = ask(chosen).await? {
        tracing::warn!("making a new store in the schema {schema}, as the URL asks; there is another in {others}");
        return Ok(false);
    }
    let message = format!(
        "this login does not see the store in the schema {others}; grant it the use of that schema and its tables, and put \
        the schema in its search_path; to keep a second store, add options=-csearch_path%3DSCHEMA to the URL"
    );
    Err(Error::new(Reason::CannotStart, message))
}
