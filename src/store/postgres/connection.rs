//! Reaching PostgreSQL: its URL, TLS, the pool, and the connection that listens.

use std::error::Error as _;
use std::path::Path;
use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool};
use futures_util::{StreamExt, stream};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::{AsyncMessage, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::super::unavailable;
use crate::error::{Error, Reason, Result};
use crate::tls;

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const RELISTEN: Duration = Duration::from_millis(500);

/// A commit must be on disk when it is answered. A replica that is paused must not keep the head
/// locked. And every query here is a look-up by key, whatever a plan that was made on an empty table says.
const SESSION: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET idle_in_transaction_session_timeout = '5s';
    SET default_transaction_isolation = 'read committed';
    SET client_min_messages = error;
    SET enable_seqscan = off;
    SET jit = off;";

/// Where the database is. It has no `Debug`, since it holds the password.
#[derive(Clone)]
pub(super) struct Address {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Address {
    /// No error repeats any part of the URL.
    pub fn parse(url: &str) -> Result<Self> {
        let refuse = |why: &str| Error::invalid(format!("the store's URL {why}"));
        let url = url.trim();
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(refuse("must be like postgres://user:password@host/database"));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        // Otherwise a piece of the password would be taken for the host, and be shown in messages.
        if base.matches('@').count() > 1
            || query.contains('@')
            || base.rsplit_once('@').is_some_and(|(start, _)| start.matches('/').count() > 2)
        {
            return Err(refuse("has @, / or ? in its user or password; write them as %40, %2F and %3F"));
        }
        let (ours, others): (Vec<_>, Vec<_>) =
            query.split('&').partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let setting =
            |name| ours.iter().find_map(|pair| Some(percent_decode_str(pair.strip_prefix(name)?).decode_utf8_lossy()));
        let config = format!("{base}?{}", others.join("&")).trim_end_matches('?').parse::<Config>();
        let mut config = config.map_err(|_| refuse("cannot be read; check its port and the names of its options"))?;
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback()),
            Host::Unix(_) => true,
        };
        let authorities = setting("sslrootcert=");
        let mode = match setting("sslmode=").as_deref() {
            _ if config.get_hosts().is_empty() => return Err(refuse("names no host")),
            Some("disable") => SslMode::Disable,
            None if authorities.is_none() && config.get_hosts().iter().all(is_local) => SslMode::Disable,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err(refuse("must have sslmode=verify-full or sslmode=disable")),
        };
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        config.ssl_mode(mode).application_name("skilldesk").target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.connect_timeout(CONNECT_PATIENCE).tcp_user_timeout(2 * CONNECT_PATIENCE);
        config.keepalives_idle(CONNECT_PATIENCE).keepalives_interval(CONNECT_PATIENCE);
        let roots = match authorities.filter(|path| path != "system") {
            _ if mode == SslMode::Disable => rustls::RootCertStore::empty(),
            Some(path) => tls::authorities(Path::new(&*path))?,
            None => tls::system_authorities(),
        };
        let builder = ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| Error::new(Reason::Internal, error.to_string()))?;
        Ok(Self { config, tls: MakeRustlsConnect::new(builder.with_root_certificates(roots).with_no_client_auth()) })
    }

    pub fn pool(&self, size: usize) -> Result<Pool> {
        let prepare = Hook::async_fn(|client, _| {
            Box::pin(async { client.batch_execute(SESSION).await.map_err(HookError::Backend) })
        });
        let builder =
            Pool::builder(Manager::new(self.config.clone(), self.tls.clone())).max_size(size).post_create(prepare);
        builder
            .runtime(deadpool_postgres::Runtime::Tokio1)
            .create_timeout(Some(CONNECT_PATIENCE))
            .build()
            .map_err(unavailable)
    }

    /// Passes on the revision of each commit, until it is dropped. It is only a hint, and polling backs it up.
    pub async fn listen(self, newest: watch::Sender<u64>) {
        loop {
            if let Ok(Ok((client, mut connection))) =
                timeout(CONNECT_PATIENCE, self.config.connect(self.tls.clone())).await
            {
                let messages = stream::poll_fn(|context| connection.poll_message(context))
                    .take_while(|message| std::future::ready(message.is_ok()));
                let hear = messages.for_each(|message| {
                    if let Ok(AsyncMessage::Notification(notice)) = message {
                        newest.send_replace(notice.payload().parse().unwrap_or(u64::MAX));
                    }
                    std::future::ready(())
                });
                let _ = tokio::join!(hear, client.batch_execute("LISTEN skilldesk"));
            }
            sleep(RELISTEN).await;
        }
    }
}

/// A pooled connection. It goes back to the pool only if its work came to an end, since one that was
/// cut short may be hung or inside a transaction.
pub(super) struct Borrowed(Option<Object>);

impl Borrowed {
    pub async fn from(pool: &Pool) -> Result<Self> {
        pool.get().await.map(|client| Self(Some(client))).map_err(|error| match error {
            deadpool_postgres::PoolError::Backend(error) => failed(error),
            other => unavailable(format!("PostgreSQL: {other}")),
        })
    }

    pub fn client(&self) -> Result<&Object> {
        self.0.as_ref().ok_or_else(|| unavailable("its connection is gone"))
    }

    pub fn give_back(mut self) {
        self.0 = None;
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

/// The server's message alone: its details may quote a row.
pub(super) fn failed(error: tokio_postgres::Error) -> Error {
    let causes = || std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string);
    let cause = error
        .as_db_error()
        .map_or_else(|| [error.to_string()].into_iter().chain(causes()).join(": "), |error| error.message().into());
    unavailable(format!("PostgreSQL: {cause}"))
}
