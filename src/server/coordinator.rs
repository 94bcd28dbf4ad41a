//! The coordinator: the single writer, the state that it publishes, and the reads that are answered from that state.
//! The gRPC services and the console reach the state through it, and each call names its actor, whom
//! `authentication` has found from a token.
//!
//! 1. `prepare` looks up in the log what a rollback, pin or revocation refers to. `staging` stores an upload's blobs.
//! 2. [`Coordinator::write`] queues the command for the `writer`, which decides it and makes it durable.
//! 3. `published` swaps in the new state, and wakes the sessions that the change can affect.
//! 4. `reads/` answers from the published state, and `replica` keeps that up to date on a shared store.
//!
//! The `controller` writes the steps of releases that are due, and `uptake` tells which desks have confirmed one.
//! `search` keeps the index that finds skills.
//!
//! Events (`activity`) and `traces` are stored beside the log, and do not pass through the writer. Nor do refusals and
//! reads (`server_events`). `sealing` has the ledger seal all that, with the log, and `witnesses` shows it to desks.

mod activity;
mod authentication;
mod controller;
mod daily_quota;
mod prepare;
mod published;
mod reads;
mod replica;
mod roots;
mod sealing;
mod search;
mod server_events;
mod staging;
mod tokens;
mod traces;
mod uptake;
mod witnesses;
mod writer;

use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use tokio::sync::{Mutex, mpsc, oneshot};

pub(crate) use authentication::Authenticator;
pub(crate) use published::Wakeup;
pub(crate) use reads::{
    AuditFollower, CandidateRef, DeskCatalog, Extent, FilePair, ListedSkill, ProposalDetails, ReadPoint, SkillVersion,
};
pub(crate) use replica::{LEASE_TAKEOVER, Predecessors, cut_off};
pub(crate) use roots::{Rescan, RootsReport};
pub use search::Embeddings;
pub(crate) use search::EmbeddingsClient;
pub(crate) use server_events::Refusal;
pub(crate) use staging::Stager;

use self::daily_quota::{DailyQuota, OVERHEAD};
use self::published::Published;
use self::replica::Replica;
use self::sealing::SealPace;
use self::search::Search;
use self::server_events::Throttles;
use self::writer::{Job, Writer};
use crate::error::{Error, Reason, Result};
use crate::model::api::Written;
use crate::model::catalog::Revision;
use crate::model::skill::{DeskName, Digest};
use crate::server::metrics::METRICS;
use crate::server::state::{Action, Actor, Command, Permission, Quota, State};
use crate::server::store::{BlobReferences, Journal, Ledger};

const MAX_REASON_BYTES: usize = 4 << 10;
const MAX_REQUEST_ID_BYTES: usize = 128;

/// A command, with the actor who sends it and the reason for the log.
#[derive(Clone, Debug)]
pub(crate) struct WriteRequest {
    pub actor: Actor,
    pub reason: String,
    /// The caller's request id, which makes a retry safe, and a digest of the request that used it.
    pub request: Option<(String, Digest)>,
    /// See [`Context::force`](crate::server::state::Context::force).
    pub force: bool,
    pub command: Command,
    /// The head when the command's blobs began to be staged or looked up. A later purge may have erased them.
    pub prepared_at: Revision,
}

pub(crate) struct Coordinator {
    pub journal: Arc<Journal>,
    published: Arc<Published>,
    jobs: mpsc::Sender<Job>,
    replica: Replica,
    pub ledger: Arc<Ledger>,
    seal_pace: SealPace,
    throttles: Throttles,
    pub daily_quota: Arc<DailyQuota>,
    search: Search,
    /// Serialises the adding of traces.
    traces_lock: Arc<Mutex<()>>,
    /// Lets one desk be mined at a time.
    mining_lock: Arc<Mutex<()>>,
    pub roots: RwLock<Arc<RootsReport>>,
    authenticator: Authenticator,
    /// The importer's queue of requested scans. Unset if the server has no roots.
    pub rescans: OnceLock<mpsc::Sender<Rescan>>,
}

impl Coordinator {
    /// Loads the state. The future is the writer, which must be run, and ends when the coordinator is dropped.
    pub async fn open(
        journal: Arc<Journal>,
        ledger: Arc<Ledger>,
        quota: Quota,
        authenticator: Authenticator,
    ) -> Result<(Arc<Self>, impl Future<Output = ()>)> {
        let state = journal.load().await.map_err(|error| {
            // Some damage has a repair of its own, which the message names as a command.
            if error.reason() != Reason::DataDamaged || error.command_line_message().contains('`') {
                return error;
            }
            Error::new(error.reason(), format!("{error}. Restore a backup into an empty store")).caused_by(error)
        })?;
        journal.start_clock().await?;
        let daily_quota = DailyQuota::open(Arc::clone(&journal), quota.daily_bytes).await?;
        let published = Arc::new(Published::new(state));
        let (jobs, queue) = mpsc::channel(writer::GROUP_JOBS);
        let (catch_ups, catch_up_queue) = mpsc::channel(1);
        let writer = Writer::new(Arc::clone(&journal), Arc::clone(&published), quota, Arc::clone(&daily_quota));
        let coordinator = Self {
            replica: Replica::new(catch_ups),
            ledger,
            seal_pace: SealPace::default(),
            throttles: Throttles::default(),
            search: Search::default(),
            traces_lock: Arc::default(),
            mining_lock: Arc::default(),
            daily_quota,
            journal,
            published,
            jobs,
            authenticator,
            roots: RwLock::default(),
            rescans: OnceLock::new(),
        };
        Ok((Arc::new(coordinator), writer.run(queue, catch_up_queue)))
    }

    /// The newest durable state.
    pub fn state(&self) -> Arc<State> {
        self.published.state()
    }

    /// The newest durable state, if the actor has the permission in it.
    pub fn state_for(&self, actor: &Actor, permission: Permission<'_>) -> Result<Arc<State>> {
        let state = self.state();
        state.authorize(actor, jiff::Timestamp::now(), permission).map(|()| state)
    }

    /// What the last scan of this process's roots found.
    pub fn roots(&self) -> Arc<RootsReport> {
        Arc::clone(&self.roots.read())
    }

    /// Sets the server's warning for a code, or with `None` clears it. `status` shows it, and it is logged once.
    pub fn set_warning(&self, code: &'static str, detail: Option<String>) {
        self.published.set_warning(code, detail);
    }

    /// Registers for a wake-up after each change that can affect a desk.
    pub fn wakeup(&self, desk: DeskName) -> Wakeup {
        Wakeup::new(Arc::clone(&self.published), desk)
    }

    /// Answers once the change is durable and published. Dropping the future does not stop the write.
    pub async fn write(&self, write: WriteRequest) -> Result<Written> {
        if matches!(write.command.action(), Action::Revoke | Action::Reinstate) {
            return Box::pin(self.write_revocation(write)).await;
        }
        self.submit(write, None).await
    }

    /// Like [`Self::write`], for a purge. Most of the log is read before queueing, so that other writes go on.
    pub async fn purge(&self, write: WriteRequest) -> Result<Written> {
        let state = self.state_for(&write.actor, write.command.permission())?;
        let mut references = None;
        if let Command::Purge(target) = &write.command {
            let found = references.insert(Box::new(BlobReferences::new(target.clone(), Arc::clone(&state.purges))));
            found.read_to(&self.journal, state.head.revision).await?;
        }
        let written = self.submit(write, references).await?;
        let unfinished = "the skill is purged, but its runs' data is not erased yet. The server goes on trying";
        self.finish_purges().await.map(|()| written).map_err(|error| error.about(unfinished))
    }

    /// Erases purged skills' data from the side tables, for each purge where that is still to do.
    pub async fn finish_purges(&self) -> Result<()> {
        // Waiting events must be stored first, or they would escape. If that fails, the erasing fails too.
        let _ = self.seal().await;
        self.journal.finish_purges(&self.state()).await
    }

    /// Queues a write, and waits for the writer's answer.
    async fn submit(&self, write: WriteRequest, references: Option<Box<BlobReferences>>) -> Result<Written> {
        // The writer checks again, against the state that it decides in.
        self.state_for(&write.actor, write.command.permission())?;
        write.check()?;
        let _timer = METRICS.write_seconds.start_timer();
        let (answer, answered) = oneshot::channel();
        self.jobs.send(Job { write, references, charge: None, answer }).await.map_err(|_| stopping())?;
        answered.await.map_err(|_| stopping())?
    }

    /// Reads every file in the roots again, and answers once any change is stored.
    pub async fn rescan(&self, actor: Actor, reason: String, accept_removals: bool) -> Result<Written> {
        self.state_for(&actor, Permission::WriteShared)?;
        let rescans =
            self.rescans.get().ok_or_else(|| Error::invalid("this server was started with no folders to scan"))?;
        let (answer, answered) = oneshot::channel();
        rescans.send(Rescan { actor, reason, accept_removals, answer }).await.map_err(|_| stopping())?;
        answered.await.map_err(|_| stopping())?
    }
}

impl WriteRequest {
    /// A write with no request id, that is not forced and refers to no prepared blobs.
    pub fn new(actor: Actor, reason: String, command: Command) -> Self {
        Self { actor, reason, request: None, force: false, command, prepared_at: Revision(0) }
    }

    fn check(&self) -> Result<()> {
        let too_long =
            |what: &str, most| Error::new(Reason::TooLarge, format!("the {what} is over the limit of {most} bytes"));
        if matches!(self.command, Command::Own(_) | Command::Suggest(_)) && self.reason.trim().is_empty() {
            return Err(Error::invalid("an agent's write needs a reason, for the log"));
        } else if self.reason.len() > MAX_REASON_BYTES {
            return Err(too_long("reason", MAX_REASON_BYTES));
        } else if self.request.as_ref().is_some_and(|(id, _)| id.len() > MAX_REQUEST_ID_BYTES) {
            return Err(too_long("request id", MAX_REQUEST_ID_BYTES));
        }
        Ok(())
    }
}

/// Whether the actor may do this in a state, at the present time.
fn may(state: &State, actor: &Actor, permission: Permission<'_>) -> bool {
    state.authorize(actor, jiff::Timestamp::now(), permission).is_ok()
}

pub(crate) fn stopping() -> Error {
    Error::new(Reason::ShuttingDown, "the server is stopping; try again")
}

#[cfg(test)]
pub(crate) mod tests;
