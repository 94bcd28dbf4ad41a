//! The server. This file starts its parts, and drains them when it stops.
//!
//! Each module may use only those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `storage` | Opens or restores the configured store |
//! | `net` | Sockets, TLS, and the probes |
//! | `config` | The settings, and their checks |
//! | `grpc`, `console` | Turn gRPC calls and browsers' requests into calls of the modules below |
//! | `watch` | One session for each watch stream: sends updates, and receives acks |
//! | `fleet` | The copies of desks' skills, and what each has confirmed |
//! | `importer` | Follows the roots, and writes what changes in them |
//! | `webhooks` | Delivers some of the ledger's lines to the firm's own systems |
//! | `limits` | Each caller's limits |
//! | `coordinator` | The single writer, the published state, and reads |
//! | `identity` | Verifies other issuers' JWTs, and gives them their roles |
//! | `store` | The log, the side tables and the ledger that seals them, on disk or in PostgreSQL |
//! | `metrics` | Counters and histograms |
//! | `state` | Pure: from a command to edits, and from edits to the next state |
//!
//! **A write** comes through `net` to `grpc` or `console`, which identify the caller and apply `limits`, or it comes
//! from `importer`. The writer in `coordinator` has `state` decide it, has `store` make it durable, and then publishes
//! the new state.
//!
//! **A watch** comes through `net` and `grpc` to a session in `watch`, and `fleet` stores a row for each of its copies.
//! Whenever `coordinator` publishes a change that can touch the desk, the session sends the difference. `fleet` records
//! the desk's ack, and so can tell who has confirmed a revocation.

mod config;
mod console;
mod coordinator;
mod fleet;
mod grpc;
mod identity;
mod importer;
mod limits;
mod metrics;
mod net;
pub(crate) mod state;
mod storage;
pub(crate) mod store;
mod watch;
mod webhooks;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

pub use self::config::{Config, Postgres, Tls};
pub use self::coordinator::Embeddings;
use self::coordinator::{Authenticator, Coordinator, EmbeddingsClient};
use self::fleet::{Fleet, FleetConfig};
use self::identity::Issuers;
use self::importer::{Importer, ImporterConfig};
use self::limits::{Limiters, Limits};
use self::net::certificate::Certificate;
use self::net::listener::{Acceptor, BoundListener};
use self::net::peer::PeerPolicy;
use self::net::probes::Probes;
use self::state::Quota;
pub use self::storage::restore;
use self::store::{Ledger, SigningKeys};
use self::watch::Watches;
use self::webhooks::Webhooks;
use crate::error::{Error, Reason, Result};
use crate::source::Roots;

/// When the server stops: how long the open calls may take to finish, and then how long the last saves may take.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// A running coordinator. Dropping it stops it at once; [`Server::run_until`] drains it.
pub struct Server {
    address: SocketAddr,
    metrics_address: Option<SocketAddr>,
    console_address: Option<SocketAddr>,
    drain_delay: Duration,
    probes: Arc<Probes>,
    watches: Arc<Watches>,
    health: HealthReporter,
    /// The accept loops. Each ends once the server is draining and the loop's last connection has closed.
    listeners: JoinSet<()>,
    /// The background tasks. They run for ever, so one that ends has failed.
    workers: JoinSet<()>,
}

impl Server {
    /// Opens the store, reads the roots, and listens. When this returns, the server answers.
    pub async fn start(config: Config) -> Result<Self> {
        config.check()?;
        let root_hash = config.root_hash()?;
        let issuers = config.identity_file.clone().map(Issuers::open).transpose()?;
        let authenticator = Authenticator { root_hash, issuers: issuers.clone(), ..Authenticator::default() };
        let certificate = config.tls.clone().map(Certificate::open).transpose()?;
        let signing_keys = config.signing_key_file.as_deref().map(SigningKeys::read).transpose()?;
        let webhooks = config.webhooks_file.clone().map(Webhooks::open).transpose()?;
        let embeddings = config.embeddings.clone().map(|one| EmbeddingsClient::new(one, config.insecure_no_tls));
        let embeddings = embeddings.transpose()?;
        let mut workers = JoinSet::new();

        // 1. Serve the probes first, so that a cluster does not take a long start for a hang.
        let probes = Arc::new(Probes { certificate: certificate.clone(), ..Probes::default() });
        let mut metrics_address = None;
        if let Some(address) = config.metrics {
            let (address, serving) = Arc::clone(&probes).listen(address).await?;
            workers.spawn(serving);
            metrics_address = Some(address);
        }

        // 2. Open the store, which says whether authentication is on, and bind the addresses.
        let journal = Arc::new(config.open_store().await?);
        let quota =
            Quota { skills: config.max_own_skills, bytes: config.max_own_bytes, daily_bytes: config.max_daily_bytes };
        let ledger = Ledger::new(Arc::clone(&journal), signing_keys, config.retention);
        let (coordinator, writer) = Coordinator::open(Arc::clone(&journal), ledger, quota, authenticator).await?;
        config.check_exposure(coordinator.authenticates())?;
        // A store that takes no writes is still served, and is sealed once it does.
        if let Err(error) = coordinator.ledger.seal(coordinator.state()).await
            && error.reason() == Reason::DataDamaged
        {
            return Err(error);
        }
        let listener = BoundListener::bind(config.listen)?;
        let peers = PeerPolicy::new(&config, coordinator.authenticates())?;
        let console = config.console.map(BoundListener::bind).transpose()?;

        // 3. Start the background tasks.
        if let Some(certificate) = &certificate {
            workers.spawn(Arc::clone(certificate).run(Arc::clone(&coordinator)));
        }
        if let Some(issuers) = issuers {
            workers.spawn(Arc::clone(&coordinator).follow_issuers(issuers));
        }
        workers.spawn(writer);
        workers.spawn(Arc::clone(&coordinator).seal_periodically());
        if let Some(webhooks) = webhooks {
            workers.spawn(webhooks.start(Arc::clone(&coordinator)).await);
        }
        if !config.roots.is_empty() {
            let roots = Roots {
                store: config.data.canonicalize().ok().filter(|_| config.postgres.is_none()),
                ..config.roots.clone()
            };
            let importer = ImporterConfig { roots, scan_interval: config.scan_interval, use_events: config.use_events };
            workers.spawn(Arc::clone(&coordinator).keep_lease());
            workers.spawn(Importer::start(Arc::clone(&coordinator), importer).await?.run());
        }
        if let Some(client) = embeddings {
            workers.spawn(Arc::clone(&coordinator).use_embeddings(client));
        }
        let fleet_config = FleetConfig {
            linger: config.subscriber_linger,
            isolation_timeout: config.isolation_timeout,
            max_copies: config.max_copies,
        };
        let fleet = Fleet::open(Arc::clone(&coordinator), journal, fleet_config).await?;
        workers.spawn(Arc::clone(&fleet).run());
        workers.spawn(Arc::clone(&fleet).keep_alive());
        workers.spawn(Arc::clone(&fleet).sweep());
        workers.spawn(Arc::clone(&fleet).record_all_clears());
        let of_controller = Arc::clone(&fleet);
        let read_subscribers = move || Arc::clone(&of_controller).subscribers_and_stopped_copies().boxed();
        workers.spawn(Arc::clone(&coordinator).control_releases(Box::new(read_subscribers)));

        // 4. Serve gRPC and the console.
        let watches = Watches::new(Arc::clone(&coordinator), fleet, config.first_syncs, config.heartbeat);
        let (health, health_service) = tonic_health::server::health_reporter();
        set_health(&health, ServingStatus::Serving).await;
        let routes = with_reflection(Routes::new(health_service))?;
        probes.serving.get_or_init(|| Arc::clone(&watches));
        workers.spawn(mirror_readiness(Arc::clone(&probes), Arc::clone(&watches), health.clone()));
        let limiters = Limiters::new(Limits {
            streams: config.max_streams,
            writes_per_second: config.max_write_rate,
            bytes: config.max_bytes_in_flight,
        });
        let gate = Arc::new(grpc::Gate::new(routes, Arc::clone(&watches), Arc::clone(&limiters), config.stall_timeout));
        let draining = watches.draining.clone();
        let acceptor = Arc::new(Acceptor { config: config.clone(), gate, peers, certificate, draining });
        let address = listener.address;
        let console_address = console.as_ref().map(|console| console.address);
        let tls = config.tls.is_some();
        let mut listeners = JoinSet::new();
        if let Some(console) = console {
            tracing::info!("the console is at {}://{}/", if tls { "https" } else { "http" }, console.address);
            let routes = console::routes(Arc::clone(&watches), limiters, config.console_hosts);
            let connection =
                move |acceptor, stream, peer| Acceptor::console_connection(acceptor, stream, peer, routes.clone());
            listeners.spawn(console.serve(Arc::clone(&acceptor), connection));
        }
        listeners.spawn(listener.serve(acceptor, Acceptor::grpc_connection));

        metrics_address.inspect(|address| tracing::info!("metrics and probes are at http://{address}/metrics"));
        let state = coordinator.state();
        if state.on_hold {
            tracing::warn!("{}", state::on_hold().command_line_message());
        }
        let shared_skills = state.shared.all().count();
        let authentication = coordinator.authenticates();
        tracing::info!(revision = %state.head.revision, shared_skills, tls, authentication, "listening on {address}");
        let drain_delay = config.drain_delay;
        Ok(Self { address, metrics_address, console_address, drain_delay, probes, watches, health, listeners, workers })
    }

    /// Where the server listens. With port 0 in the configuration, this has the port that was chosen.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where the server serves metrics and probes, if it does.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_address
    }

    /// Where the server serves the console, if it does.
    pub fn console_address(&self) -> Option<SocketAddr> {
        self.console_address
    }

    /// Serves until `stop` is ready, then ends the watches and lets other calls finish.
    ///
    /// If a background task dies, the server stops and returns an error, since it would otherwise serve stale skills.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let outcome = tokio::select! {
            () = stop => Ok(()),
            Some(died) = self.workers.join_next() => Err(died),
            Some(died) = self.listeners.join_next() => Err(died),
        };
        tracing::info!("stopping");
        self.probes.stopping.store(true, Ordering::Relaxed);
        if outcome.is_ok() {
            // A cluster goes on sending calls here until it has seen that the server is not ready.
            sleep(self.drain_delay).await;
        }
        for service in grpc::SERVICES.into_iter().chain([""]) {
            self.health.set_service_status(service, ServingStatus::NotServing).await;
            // This ends the health watches, which would hold up the drain.
            self.health.clear_service_status(service).await;
        }
        self.watches.draining.cancel();
        let _ = timeout(DRAIN_TIMEOUT, async { while self.listeners.join_next().await.is_some() {} }).await;
        self.listeners.shutdown().await;
        self.workers.shutdown().await;
        let Watches { coordinator, fleet, .. } = &*self.watches;
        let last_saves =
            async { fleet.close().await.and(coordinator.seal_all().await).and(coordinator.give_up_lease().await) };
        if !matches!(timeout(DRAIN_TIMEOUT, last_saves).await, Ok(Ok(()))) {
            tracing::warn!("the last acks and loads could not be stored");
        }
        outcome.map_err(|died| {
            let cause = died.err().map_or("it ended".into(), |error| error.to_string());
            Error::new(Reason::Internal, format!("a part of the server failed: {cause}"))
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.watches.draining.cancel();
    }
}

/// Sets the status of each gRPC service, and of the server as a whole, whose name is empty.
async fn set_health(health: &HealthReporter, status: ServingStatus) {
    for service in grpc::SERVICES.into_iter().chain([""]) {
        health.set_service_status(service, status).await;
    }
}

/// Keeps gRPC's health service in step with `/readyz`.
async fn mirror_readiness(probes: Arc<Probes>, watches: Arc<Watches>, health: HealthReporter) {
    let mut was_ready = true;
    loop {
        sleep(Duration::from_millis(250)).await;
        let is_ready = probes.why_unready().is_none();
        // The drain clears the statuses, and they must not come back.
        if is_ready != was_ready && !watches.draining.is_cancelled() {
            set_health(&health, if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing }).await;
        }
        was_ready = is_ready;
    }
}

/// Adds both versions of gRPC reflection, since tools differ in which they ask for.
fn with_reflection(routes: Routes) -> Result<Routes> {
    let builder = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(grpc::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    let failed = |error| Error::new(Reason::Internal, format!("cannot serve reflection: {error}")).caused_by(error);
    let routes = routes.add_service(builder().build_v1().map_err(failed)?);
    Ok(routes.add_service(builder().build_v1alpha().map_err(failed)?))
}
