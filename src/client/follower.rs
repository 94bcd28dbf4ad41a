//! The task behind a subscription: it connects, folds what arrives, acks, and connects again.

use std::time::Duration;

use imbl::OrdMap;
use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

use super::cache::{DiskCache, News};
use super::call::Backoff;
use super::{Catalog, Desk};
use crate::catalog::{Cursor, Entry, HiddenReason, Resolved, Revision};
use crate::error::{Error, Reason, Result};
use crate::skill::SkillName;
use crate::wire::pb::watch_request::Request;
use crate::wire::pb::watch_response::Response;
use crate::wire::{each, pb, skill_name};

const MISSED_HEARTBEATS: u32 = 3;
/// Acks wait this long, so that a burst of updates costs one.
const ACK_DELAY: Duration = Duration::from_millis(100);
const GOODBYE_PATIENCE: Duration = Duration::from_secs(1);

/// All that a subscription knows. A clone shares the catalog.
#[derive(Clone, Default)]
pub(super) struct Held {
    /// As the server sent them, with needs unchecked.
    pub names: OrdMap<SkillName, Resolved>,
    pub revision: Revision,
    pub cursor: Option<Cursor>,
    /// How many updates have been applied, and how many of those were resets.
    pub updates: u64,
    pub resets: u64,
    /// How many of them may have come of a revocation.
    pub revocations: u64,
    /// Set once the server has sent a whole catalog. Until then, any is from the disk cache.
    pub reached: bool,
    /// When the server last said that this is the catalog.
    pub confirmed: Timestamp,
    /// When the server last sent anything.
    pub heard: Option<Instant>,
    /// Why the catalog is stale, if it is.
    pub trouble: Option<Error>,
    /// Set once the follower has given up.
    pub ended: bool,
}

impl Held {
    pub fn catalog(&self, desk: &Desk) -> Catalog {
        let checked = Catalog::checked(self.names.values().cloned(), desk.host());
        Catalog { revision: self.revision, cursor: self.cursor.clone(), stale: self.is_stale(), ..checked }
    }

    pub fn is_stale(&self) -> bool {
        self.trouble.is_some() || !self.reached
    }

    pub fn has(&self, entry: &Entry) -> bool {
        matches!(self.names.get(entry.name()), Some(Resolved::Usable(held)) if held.digest == entry.digest)
    }

    /// The desk, reading this catalog.
    pub fn desk(&self, desk: &Desk) -> Desk {
        self.cursor.clone().map_or_else(|| desk.clone(), |cursor| desk.at_cursor(cursor))
    }

    /// Itself, unless the follower has given up.
    pub fn alive(self) -> Result<Self> {
        self.trouble.clone().filter(|_| self.ended).map_or(Ok(self), Err)
    }

    pub fn age(&self) -> Duration {
        Timestamp::now().duration_since(self.confirmed).try_into().unwrap_or_default()
    }

    pub fn too_old(&self, trouble: &Error) -> Error {
        Error::new(
            Reason::Unreachable,
            format!("{trouble}; the last catalog, from {:.0}, is too old to use", self.confirmed),
        )
    }
}

pub(super) struct Follower {
    pub desk: Desk,
    pub id: String,
    pub held: watch::Sender<Held>,
    /// What the program has put to use. `None` if holding an update is using it.
    pub used: Option<watch::Receiver<Held>>,
    pub disk: Option<DiskCache>,
}

/// One open stream.
struct Open {
    requests: mpsc::UnboundedSender<pb::WatchRequest>,
    responses: Streaming<pb::WatchResponse>,
    /// The catalog as the chunks so far leave it, while an update is arriving.
    building: Option<OrdMap<SkillName, Resolved>>,
    /// Known once the stream has caught up, and the server takes acks.
    interval: Option<Duration>,
    /// Set while a revocation waits for its ack, which is then not put off.
    urgent: bool,
    /// Set while the disk cache is behind.
    unsaved: bool,
    /// The last ack on this stream: the number of its update, and what the host hid.
    acked: Option<(u64, Vec<pb::HiddenSkill>)>,
}

impl Open {
    fn send(&self, request: Request) {
        // If the stream is gone, reading it will say why.
        let _ = self.requests.send(pb::WatchRequest { request: Some(request) });
    }
}

fn is_final(error: &Error) -> bool {
    matches!(
        error.reason(),
        Reason::InvalidArgument
            | Reason::SubscriberReplaced
            | Reason::Unauthenticated
            | Reason::PermissionDenied
            | Reason::DeskUndeclared
            | Reason::DeskRetired
    )
}

impl Follower {
    pub async fn run(mut self, closing: CancellationToken) {
        let mut backoff = Backoff::default();
        loop {
            let opened = tokio::select! {
                opened = self.connect() => opened,
                () = closing.cancelled() => return,
            };
            let error = match opened {
                Err(error) => error,
                Ok(mut open) => {
                    let error = tokio::select! {
                        error = self.follow(&mut open) => error,
                        () = closing.cancelled() => return self.say_goodbye(open).await,
                    };
                    if open.interval.is_some() {
                        backoff = Backoff::default();
                    }
                    error
                }
            };
            let (ended, pause) = (is_final(&error), error.retry_after().unwrap_or_default() + backoff.next());
            if !ended && self.held.borrow().trouble.is_none() && self.held.borrow().cursor.is_some() {
                tracing::warn!(
                    "{}; keeping the last catalog, and reconnecting",
                    crate::error::printable(error.message())
                );
            }
            // A desk that is turned away must not come back by waiting for an outage. A mistyped token is no such case.
            let is_turned_away = match error.reason() {
                Reason::DeskRetired | Reason::DeskUndeclared => true,
                Reason::Unauthenticated | Reason::PermissionDenied => self.held.borrow().reached,
                _ => false,
            };
            if let Some(disk) = self.disk.as_ref().filter(|_| is_turned_away) {
                disk.forget().await;
            }
            self.held.send_modify(|held| (held.trouble, held.ended) = (Some(error), ended));
            if ended {
                return;
            }
            tokio::select! {
                () = sleep(pause) => {}
                () = closing.cancelled() => return,
            }
        }
    }

    /// Each attempt has a new connection: the last may be hung, and no download should share it.
    async fn connect(&self) -> Result<Open> {
        let client = &self.desk.client;
        // The disk cache is only for doing without the server, so nothing is built on it.
        let held = self.held.borrow().clone();
        let cursor = held.cursor.filter(|_| held.reached).map(Into::into).unwrap_or_default();
        let start = pb::WatchStart { desk: self.desk.name().to_string(), cursor, subscriber_id: self.id.clone() };
        let (requests, queued) = mpsc::unbounded_channel();
        let _ = requests.send(pb::WatchRequest { request: Some(Request::Start(start)) });
        let mut service = client.desk_service_on(client.new_connection());
        let responses = client.one(service.watch(UnboundedReceiverStream::new(queued))).await?;
        Ok(Open { requests, responses, building: None, interval: None, urgent: false, unsaved: false, acked: None })
    }

    /// Follows one stream until it fails.
    async fn follow(&mut self, open: &mut Open) -> Error {
        let client = self.desk.client.clone();
        let (mut heard, mut ack_due) = (Instant::now(), None);
        loop {
            // Until the first heartbeat, the stream may be queueing behind a whole fleet.
            let patience = open.interval.unwrap_or(client.0.timeout).saturating_mul(MISSED_HEARTBEATS);
            tokio::select! {
                biased;
                () = sleep_until(ack_due.unwrap_or(heard)), if ack_due.is_some() && open.interval.is_some() => {
                    ack_due = None;
                    self.ack(open);
                    continue;
                }
                message = open.responses.message() => {
                    heard = Instant::now();
                    let applied = match message {
                        Ok(Some(message)) => self.apply(open, message),
                        Ok(None) => Err(Error::new(Reason::Unreachable, "the server ended the stream")),
                        Err(status) => Err(client.error(status)),
                    };
                    let now = self.held.borrow().clone();
                    match (applied, &self.disk) {
                        (Err(error), _) => return error,
                        // Before the ack: a revocation that is confirmed must not come back with a restart.
                        (Ok(Some(news)), Some(disk)) => {
                            open.unsaved = true;
                            (open.unsaved, heard) = (!disk.save(now, news).await, Instant::now());
                        }
                        _ => {}
                    }
                }
                Some(()) = async { self.used.as_mut()?.changed().await.ok() } => {}
                () = sleep(patience.saturating_sub(heard.elapsed())) => return client.silent(patience),
            }
            ack_due = Some(if open.urgent { Instant::now() } else { ack_due.unwrap_or(Instant::now() + ACK_DELAY) });
        }
    }

    fn apply(&self, open: &mut Open, message: pb::WatchResponse) -> Result<Option<News>> {
        let (revision, cursor, update) = match message.response {
            None => return Ok(None),
            Some(Response::Heartbeat(beat)) => {
                let interval = beat.interval.and_then(|interval| interval.try_into().ok());
                open.interval = Some(interval.unwrap_or(Duration::from_secs(10)));
                (beat.revision, beat.cursor, None)
            }
            Some(Response::Update(chunk)) => {
                open.urgent |= chunk.urgent;
                let base = || if chunk.snapshot { OrdMap::new() } else { self.held.borrow().names.clone() };
                let mut names = open.building.take().unwrap_or_else(base);
                let usable = each(chunk.upserted)?.into_iter().map(Resolved::Usable);
                for resolved in usable.chain(each(chunk.hidden)?.into_iter().map(Resolved::Hidden)) {
                    names.insert(resolved.name().clone(), resolved);
                }
                for name in &chunk.removed {
                    names.remove(&skill_name(name)?);
                }
                if !chunk.last {
                    open.building = Some(names);
                    self.held.send_modify(|held| held.heard = Some(Instant::now()));
                    return Ok(None);
                }
                (chunk.revision, chunk.cursor, Some((names, chunk.snapshot, chunk.reset)))
            }
        };
        let mut news = News::Heartbeat;
        self.held.send_modify(|held| {
            if held.trouble.take().is_some() && held.cursor.is_some() {
                tracing::info!("reconnected at revision {revision}");
            }
            if let Some((names, snapshot, reset)) = update {
                news = if snapshot { News::Snapshot } else { News::Update };
                (held.names, held.updates) = (names, held.updates + 1);
                held.resets += u64::from(reset || revision < held.revision.0);
                held.revocations += u64::from(open.urgent || snapshot);
            }
            (held.revision, held.cursor, held.heard) = (Revision(revision), Some(cursor.into()), Some(Instant::now()));
            (held.reached, held.confirmed) = (true, Timestamp::now());
        });
        Ok(Some(news))
    }

    /// Acks what is in use, unless this stream has acked just that.
    fn ack(&self, open: &mut Open) {
        let newest = self.held.borrow().clone();
        let used = self.used.as_ref().map(|used| used.borrow().clone());
        // Heartbeats move the cursor on without changing the catalog.
        open.urgent &= used.as_ref().is_some_and(|used| used.updates != newest.updates) || open.building.is_some();
        let used = used.filter(|used| used.updates != newest.updates).unwrap_or(newest);
        let Some(cursor) = used.cursor.clone().filter(|_| !open.unsaved) else { return };
        let hidden = used.catalog(&self.desk).hidden.into_iter().filter(|hidden| hidden.reason == HiddenReason::Needs);
        let ack = (used.updates, hidden.map(pb::HiddenSkill::from).collect::<Vec<_>>());
        if open.acked.as_ref() != Some(&ack) {
            open.send(Request::Ack(pb::WatchAck { cursor: cursor.into(), hidden: ack.1.clone() }));
            open.acked = Some(ack);
        }
    }

    async fn say_goodbye(&self, mut open: Open) {
        if let Some(disk) = self.disk.as_ref().filter(|_| open.unsaved) {
            let now = self.held.borrow().clone();
            open.unsaved = !disk.save(now, News::Update).await;
        }
        self.ack(&mut open);
        open.send(Request::Goodbye(pb::WatchGoodbye {}));
        let _ = timeout(GOODBYE_PATIENCE, async { while let Ok(Some(_)) = open.responses.message().await {} }).await;
    }
}
