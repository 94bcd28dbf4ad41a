//! Brings a database's tables to this release's version.

use super::connection::{Borrowed, failed};
use crate::error::{Error, Reason, Result};

/// In order. One that has been released is never edited.
const MIGRATIONS: [&str; 2] = [include_str!("001.sql"), include_str!("002.sql")];

/// All is one transaction under one lock, so replicas may start together and a failure leaves nothing.
pub(super) async fn migrate(connection: &Borrowed) -> Result<()> {
    let client = connection.client()?;
    client
        .batch_execute("BEGIN; SELECT pg_advisory_xact_lock(hashtext('skilldesk_migrations'))")
        .await
        .map_err(failed)?;
    // A role that may not create tables can still serve a database that is up to date.
    let exists =
        "SELECT EXISTS (SELECT FROM pg_class WHERE relname = 'skilldesk_migrations' AND pg_table_is_visible(oid))";
    if !client.query_one(exists, &[]).await.and_then(|row| row.try_get::<_, bool>(0)).map_err(failed)? {
        let create = "CREATE TABLE skilldesk_migrations (version integer PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now())";
        client.batch_execute(create).await.map_err(failed)?;
    }
    let newest = client.query_one("SELECT coalesce(max(version), 0) FROM skilldesk_migrations", &[]).await;
    let (found, known): (i32, _) = (newest.and_then(|row| row.try_get(0)).map_err(failed)?, MIGRATIONS.len());
    if found as usize > known {
        let message = format!(
            "its tables are of version {found}, from a newer skilldesk; this one knows up to {known}, so upgrade it"
        );
        return Err(Error::new(Reason::CannotStart, message));
    }
    for (version, migration) in (1_i32..).zip(MIGRATIONS).skip(found as usize) {
        client.batch_execute(migration).await.map_err(failed)?;
        client.execute("INSERT INTO skilldesk_migrations (version) VALUES ($1)", &[&version]).await.map_err(failed)?;
    }
    client.batch_execute("COMMIT").await.map_err(failed)
}
