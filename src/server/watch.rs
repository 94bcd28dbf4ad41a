//! The server's side of a watch stream, which is called a session.
//!
//! [`Watches::serve`] checks the caller, has the fleet store the stream's copies, and then runs two halves until
//! either ends:
//!
//! - `send_updates` streams the desk's catalog, and then each change to it, revocations included. `chunks` cuts an
//!   update into messages, and `slot_channel` hands them to the connection one at a time.
//! - `receive_acks` checks the client's acks, and has the fleet record them. It also takes the client's newer tokens.
//!
//! A session keeps only the view that it last sent, and queues nothing. Whenever the connection has room, the session
//! sends the difference from that view to the newest one.

mod chunks;
mod receive_acks;
mod send_updates;
mod slot_channel;

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::chunks::DiffCache;
pub(crate) use self::chunks::{Chunk, resolved_weight, take_chunk};
use self::slot_channel::SlotSender;
pub(crate) use self::slot_channel::slot_channel;
use crate::error::{Error, Reason, Result};
use crate::model::catalog::{Cursor, Hidden, Revision};
use crate::model::checkpoint::Checkpoint;
use crate::model::skill::{DeskName, Digest};
use crate::server::coordinator::{Coordinator, stopping};
use crate::server::fleet::{DeclaredSubscriber, Fleet, FolderReport, JoinRequest, Membership, READER_PREFIX};
use crate::server::metrics::OpenStream;
use crate::server::state::{Actor, ParsedCursor, Permission, on_hold};

/// What all sessions share.
pub(crate) struct Watches {
    pub coordinator: Arc<Coordinator>,
    pub fleet: Arc<Fleet>,
    /// Cancelled when the server begins to drain, which ends every session.
    pub draining: CancellationToken,
    diffs: DiffCache,
    /// Limits the first syncs under way, so that a storm of reconnects queues.
    first_syncs: Semaphore,
    heartbeat: Duration,
}

pub(crate) struct SessionStart {
    pub actor: Actor,
    /// The address that the stream comes from.
    pub peer: IpAddr,
    pub desk: DeskName,
    /// Names the catalog that the client has already, if it has one.
    pub cursor: Option<ParsedCursor>,
    /// Set if the client asks for the ledger's checkpoints.
    pub witness: Option<Box<Witness>>,
    /// `None` for an observer, which the fleet does not track.
    pub subscriber: Option<DeclaredSubscriber>,
}

pub(crate) struct Witness {
    /// The newest checkpoint that the client has.
    pub seen: Option<Checkpoint>,
    /// Whether this stream has sent one.
    pub is_started: bool,
}

pub(crate) enum ClientMessage {
    Ack { cursor: ParsedCursor, hidden: Vec<Hidden> },
    Folder { cursor: Option<ParsedCursor>, report: FolderReport },
    Goodbye { cache_max_age: Option<Duration> },
    Token(String),
}

/// An update is one or more chunks. Only the last has a cursor, and all are `urgent` if the revocations have changed.
#[derive(Debug)]
pub(crate) enum ServerMessage {
    Chunk { revision: Revision, kind: UpdateKind, chunk: Arc<Chunk>, cursor: Option<Cursor>, urgent: bool },
    Heartbeat { revision: Revision, cursor: Cursor, interval: Duration },
    Checkpoint { checkpoint: Box<Checkpoint>, proof: tlog_tiles::TreeProof },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UpdateKind {
    Difference,
    Snapshot,
    /// A snapshot for a client whose cursor is not in the log.
    Reset,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum SessionEnd {
    /// The client said goodbye or is gone, or its stream was reset.
    Closed,
    Failed(Error),
}

impl From<Error> for SessionEnd {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

struct Session<'a> {
    watches: &'a Watches,
    /// Whose token the stream was opened with, or was last renewed with.
    actor: Mutex<Actor>,
    peer: IpAddr,
    desk: DeskName,
    /// `None` for an observer.
    membership: Option<Membership>,
    /// Goes before each id that the client gives. Empty unless the caller is a reader: see [`READER_PREFIX`].
    id_prefix: String,
    heartbeat: Duration,
    out: SlotSender,
    /// The newest revision whose cursor the client can have from this stream. 0 until the first sync has been sent.
    sent_revision: AtomicU64,
    /// [`State::forks`](crate::server::state::State::forks) when the session began. It ends if that changes.
    forks: u64,
    _counted: OpenStream,
}

/// The part of a [`SessionStart`] that only the sending half needs.
struct Resume {
    cursor: Option<ParsedCursor>,
    witness: Option<Box<Witness>>,
}

impl Session<'_> {
    fn actor(&self) -> Actor {
        self.actor.lock().clone()
    }
}

impl Watches {
    pub fn new(coordinator: Arc<Coordinator>, fleet: Arc<Fleet>, first_syncs: usize, heartbeat: Duration) -> Arc<Self> {
        let first_syncs = Semaphore::new(first_syncs);
        let draining = CancellationToken::new();
        Arc::new(Self { coordinator, fleet, draining, diffs: DiffCache::default(), first_syncs, heartbeat })
    }

    /// A caller that may only read must not pose as the desk or displace its subscriber, so its ids get a prefix.
    fn id_prefix(&self, actor: &Actor, desk: &DeskName) -> String {
        match actor {
            _ if self.coordinator.state_for(actor, Permission::Subscribe(desk)).is_ok() => String::new(),
            Actor::Token(id) => format!("{READER_PREFIX}{id}/"),
            _ => format!("{READER_PREFIX}{:.16}/", Digest::of(actor.id())),
        }
    }

    /// Checks the caller, and has the fleet store the stream's copies.
    async fn admit(&self, start: SessionStart, out: SlotSender) -> Result<(Session<'_>, Resume)> {
        let forks = match self.coordinator.state_for(&start.actor, Permission::ReadCatalog(&start.desk))? {
            state if state.on_hold => return Err(on_hold()),
            state => state.forks,
        };
        self.fleet.check_not_isolated()?;
        let counted = OpenStream::new();
        let id_prefix = self.id_prefix(&start.actor, &start.desk);
        let subscriber = start.subscriber;
        let heartbeat = subscriber.as_ref().map_or(self.heartbeat, |subscriber| subscriber.heartbeat(self.heartbeat));
        let request = subscriber
            .map(|one| JoinRequest::new(&start.actor, &start.desk, one, &id_prefix, heartbeat, start.cursor.is_some()));
        let membership = match request {
            Some(request) => Some(self.fleet.join(request).await?),
            None => None,
        };
        let session = Session {
            watches: self,
            actor: Mutex::new(start.actor),
            peer: start.peer,
            desk: start.desk,
            membership,
            id_prefix,
            heartbeat,
            out,
            sent_revision: AtomicU64::new(0),
            forks,
            _counted: counted,
        };
        Ok((session, Resume { cursor: start.cursor, witness: start.witness }))
    }

    /// Runs one session to its end.
    ///
    /// A future keeps room for each of its arguments, and for each future that it awaits. So here, what is large is
    /// boxed or borrowed.
    pub async fn serve(
        &self,
        start: Box<SessionStart>,
        incoming: &mut (impl Stream<Item = Result<ClientMessage>> + Unpin),
        out: SlotSender,
    ) -> SessionEnd {
        let (session, resume) = match Box::pin(self.admit(*start, out)).await {
            Ok(admitted) => admitted,
            Err(error) => return error.into(),
        };
        let replaced = async {
            match &session.membership {
                Some(membership) => membership.replaced.cancelled().await,
                None => std::future::pending().await,
            }
        };
        let interrupted = pin!(async {
            tokio::select! {
                biased;
                () = session.out.closed() => Err(SessionEnd::Closed),
                () = self.draining.cancelled() => Err(stopping().into()),
                () = replaced => {
                    let message = "another stream has this desk and subscriber id; give each process its own";
                    Err(Error::new(Reason::SubscriberReplaced, message).into())
                }
            }
        });
        // `FuturesUnordered` gives a future its own waker, so that an ack or a send does not poll it again. It allocates
        // room for two futures, so it gets a reference.
        let mut interrupted = FuturesUnordered::from_iter([interrupted]);
        let others = pin!(async {
            tokio::select! {
                biased;
                end = session.receive(incoming) => end,
                Some(end) = interrupted.next() => end,
            }
        });
        let mut others = FuturesUnordered::from_iter([others]);
        let Err(end) = tokio::select! {
            biased;
            Some(end) = others.next() => end,
            end = session.send(resume) => end,
        };
        if let Some(membership) = &session.membership {
            Box::pin(membership.store_goodbye()).await;
        }
        end
    }
}

#[cfg(test)]
mod tests;
