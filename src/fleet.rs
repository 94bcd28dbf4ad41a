//! Who subscribes, and what each has confirmed. Kept in memory, and saved in batches.

mod replicas;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::replicas::SILENCE;
use crate::catalog::{Hidden, Revision, Subscriber};
use crate::error::Result;
use crate::metrics::METRICS;
use crate::skill::DeskName;
use crate::store::{FleetChanges, Journal, Posting};

const SAVE_EVERY: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(600);
/// How long acks that another replica may be waiting for are gathered.
const GATHER: Duration = Duration::from_millis(20);

type Key = (DeskName, String);

pub(crate) struct Fleet {
    journal: Arc<Journal>,
    /// How long a subscriber that dropped off is still waited for.
    linger: Duration,
    retention: Duration,
    /// This process among those that share the store, or else 0.
    replica: u64,
    started: Timestamp,
    roll: Mutex<Roll>,
    /// Asks for a save ahead of its time.
    hurry: Notify,
    /// Held for the whole of a save, so that saves land in order and those who wait share one.
    saving: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Roll {
    members: BTreeMap<Key, Member>,
    /// Those whose stored row is out of date.
    dirty: BTreeSet<Key>,
    /// Acks of changed catalogs that are not stored yet.
    acks: Vec<Subscriber>,
    streams_opened: u64,
}

struct Member {
    info: Subscriber,
    /// The number of its open stream. Dropping the sender tells that stream that it was replaced.
    stream: Option<(u64, oneshot::Sender<()>)>,
    /// See [`Posting::generation`]. `None` from when it joins until that is stored.
    generation: Option<u64>,
    /// When the oldest change was made that it was pushed and has not acked.
    owed_since: Option<Timestamp>,
}

impl Member {
    fn new(info: Subscriber) -> Self {
        Self { info, stream: None, generation: None, owed_since: None }
    }
}

/// One stream's hold on its subscriber's record. It does nothing once the stream is replaced.
pub(crate) struct Membership {
    fleet: Arc<Fleet>,
    key: Key,
    stream: u64,
}

impl Fleet {
    pub async fn open(journal: Arc<Journal>, linger: Duration, retention: Duration) -> Result<Arc<Self>> {
        let mut roll = Roll::default();
        let replica = if journal.is_shared() { fastrand::u64(1..) } else { 0 };
        if journal.is_shared() {
            journal.note_replica(replica, Some(Timestamp::now())).await?;
        }
        for Posting { mut info, .. } in if journal.is_shared() { Vec::new() } else { journal.postings(None).await? } {
            let key = (info.desk.clone(), info.id.clone());
            // One that was connected when the server stopped has dropped off only now.
            if std::mem::take(&mut info.connected) {
                info.last_contact = Timestamp::now();
                roll.dirty.insert(key.clone());
            }
            roll.members.insert(key, Member::new(info));
        }
        Ok(Arc::new(Self {
            journal,
            linger,
            retention,
            replica,
            started: Timestamp::now(),
            roll: Mutex::new(roll),
            hurry: Notify::new(),
            saving: Default::default(),
        }))
    }

    /// Registers a stream. The receiver ends when a newer stream takes its place.
    pub fn join(self: &Arc<Self>, desk: DeskName, id: String) -> (Membership, oneshot::Receiver<()>) {
        let (keep, replaced) = oneshot::channel();
        let key = (desk.clone(), id.clone());
        let last_contact = Timestamp::now();
        let new = Subscriber {
            desk,
            id,
            connected: true,
            sent: Revision(0),
            acked: None,
            lagging: true,
            behind_since: Some(last_contact),
            last_contact,
            hidden: Vec::new(),
        };
        let mut roll = self.roll.lock();
        roll.streams_opened += 1;
        let stream = roll.streams_opened;
        let member = roll.members.entry(key.clone()).or_insert(Member::new(new));
        (member.generation, member.owed_since) = (None, None);
        (member.info.connected, member.info.last_contact, member.stream) = (true, last_contact, Some((stream, keep)));
        roll.dirty.insert(key.clone());
        (Membership { fleet: Arc::clone(self), key, stream }, replaced)
    }

    /// Of this process's subscribers: how many are current, lagging and dropped, and the longest lag of one that is connected.
    pub fn census(&self) -> ([usize; 3], Duration) {
        let (mut counts, now) = ([0; 3], Timestamp::now());
        let mut oldest = now;
        for Member { info, .. } in self.roll.lock().members.values() {
            counts[if info.connected { usize::from(info.lagging) } else { 2 }] += 1;
            oldest = info.behind_since.filter(|_| info.connected).map_or(oldest, |since| since.min(oldest));
        }
        (counts, now.duration_since(oldest).unsigned_abs())
    }

    /// Saves, and keeps in step with other replicas, until it is dropped.
    pub async fn run(self: Arc<Self>) {
        let (mut in_step, mut next_step, mut forks) = (self.started, Instant::now(), self.journal.forks());
        loop {
            if timeout(SAVE_EVERY, self.hurry.notified()).await.is_ok() {
                sleep(GATHER).await;
            }
            if std::mem::replace(&mut forks, self.journal.forks()) != forks {
                self.doubt_the_dropped();
            }
            let mut outcome = self.save().await;
            if self.journal.is_shared() && outcome.is_ok() && next_step <= Instant::now() {
                let began = Timestamp::now();
                outcome = self.keep_in_step(in_step).await.inspect(|()| in_step = began);
                next_step = Instant::now() + SAVE_EVERY / 2;
            }
            // The writer reports a store that fails, once.
            outcome.unwrap_or_else(|error| tracing::debug!(%error, "cannot save the subscribers yet"));
        }
    }

    /// Drops what is past its retention, until it is dropped.
    pub async fn sweep(self: Arc<Self>) {
        loop {
            sleep(SAVE_EVERY).await;
            match self.journal.sweep(Timestamp::now(), ago(self.retention)).await.and(self.sweep_others().await) {
                Ok(()) => sleep(SWEEP_EVERY).await,
                Err(error) => tracing::debug!(%error, "cannot drop old rows yet"),
            }
        }
    }

    /// After a fork, a revision that a subscriber acked may be another change's. Those that come back start anew by themselves.
    fn doubt_the_dropped(&self) {
        let Roll { members, dirty, .. } = &mut *self.roll.lock();
        for (key, Member { info, .. }) in members.iter_mut().filter(|(_, member)| !member.info.connected) {
            (info.acked, info.lagging) = (None, true);
            dirty.insert(key.clone());
        }
    }

    /// Saves for the last time.
    pub async fn close(&self) -> Result<()> {
        self.save().await?;
        if self.journal.is_shared() { self.journal.note_replica(self.replica, None).await } else { Ok(()) }
    }

    /// Forgets those that dropped off long ago, and stores what has changed.
    pub async fn save(&self) -> Result<()> {
        let _saving = self.saving.lock().await;
        self.save_now().await
    }

    async fn save_now(&self) -> Result<()> {
        let (dirty, streams, mut changes) = {
            let mut roll = self.roll.lock();
            let Roll { members, dirty, acks, streams_opened } = &mut *roll;
            let cutoff = ago(self.linger);
            let expired =
                members.extract_if(.., |_, member| !member.info.connected && member.info.last_contact < cutoff);
            dirty.extend(expired.map(|(key, _)| key));
            let posting = |member: &Member| Posting {
                info: member.info.clone(),
                replica: self.replica,
                generation: member.generation.unwrap_or(0),
            };
            let changed = dirty.iter().filter_map(|key| members.get(key)).map(posting).collect();
            let gone = dirty
                .iter()
                .filter(|key| !members.contains_key(key))
                .map(|(desk, id)| (desk.clone(), id.clone(), self.replica))
                .collect();
            (
                std::mem::take(dirty),
                *streams_opened,
                FleetChanges { changed, gone, acks: std::mem::take(acks), joined: Vec::new() },
            )
        };
        let claimed = if self.journal.is_shared() { self.claim(&mut changes).await } else { Ok(()) };
        let saved = match claimed {
            Ok(()) => self.journal.save_fleet(&changes).await,
            failed => failed,
        };
        let mut roll = self.roll.lock();
        if saved.is_err() {
            roll.dirty.extend(dirty);
            roll.acks.extend(changes.acks);
            return saved;
        }
        for Posting { info, generation, .. } in changes.joined {
            // One that has joined again meanwhile must claim again.
            let member = roll.members.get_mut(&(info.desk, info.id));
            member
                .into_iter()
                .filter(|member| member.stream.as_ref().is_none_or(|(number, _)| *number <= streams))
                .for_each(|member| member.generation = Some(generation));
        }
        Ok(())
    }
}

fn ago(duration: Duration) -> Timestamp {
    Timestamp::now().checked_sub(duration).unwrap_or(Timestamp::MIN)
}

impl Membership {
    /// Stores the subscriber before it is sent anything, so that a revocation waits for it even after a crash.
    pub async fn register(&self) -> Result<()> {
        let (fleet, key) = (Arc::clone(&self.fleet), self.key.clone());
        // A task of its own: a save that is dropped half way would lose what it had taken.
        let saved = tokio::spawn(async move {
            let _saving = fleet.saving.lock().await;
            let is_unsaved = fleet.roll.lock().dirty.contains(&key);
            if is_unsaved { fleet.save_now().await } else { Ok(()) }
        });
        // The only server of a store knows of it anyway, and its next save tries again. Other replicas would not.
        saved.await.unwrap_or(Ok(())).or_else(|error| if self.fleet.journal.is_shared() { Err(error) } else { Ok(()) })
    }

    fn update(&self, change: impl FnOnce(&mut Roll)) {
        let mut roll = self.fleet.roll.lock();
        let stream = roll.members.get(&self.key).and_then(|member| member.stream.as_ref());
        if stream.is_some_and(|(number, _)| *number == self.stream) {
            change(&mut roll);
            if !roll.dirty.contains(&self.key) {
                roll.dirty.insert(self.key.clone());
            }
        }
    }

    fn update_member(&self, change: impl FnOnce(&mut Member, &mut Vec<Subscriber>)) {
        self.update(|Roll { members, acks, .. }| {
            if let Some(member) = members.get_mut(&self.key) {
                change(member, acks);
                member.info.lagging = member.info.acked.is_none_or(|acked| acked < member.info.sent);
                member.info.behind_since =
                    member.info.lagging.then(|| member.info.behind_since.unwrap_or_else(Timestamp::now));
            }
        });
    }

    /// The stream starts from the catalog at this revision, or from nothing.
    pub fn starts_at(&self, held: Option<Revision>) {
        self.update_member(|Member { info, .. }, _| {
            info.sent = held.map_or(Revision(0), |held| if info.acked.is_some() { held.min(info.sent) } else { held });
            info.acked = info.acked.min(held);
        });
    }

    /// An update to this revision is on its way. `made` is when that was, unless this is the stream's first.
    pub fn sent(&self, revision: Revision, made: Option<Timestamp>) {
        self.update_member(|member, _| (member.info.sent, member.owed_since) = (revision, member.owed_since.or(made)));
    }

    /// `revoked` is the revision of the last change to the revocations.
    pub fn acked(&self, revision: Revision, hidden: Vec<Hidden>, revoked: Revision) {
        self.update_member(|Member { info, owed_since, .. }, acks| {
            if self.fleet.journal.is_shared() && (info.acked.unwrap_or_default() < revoked && revoked <= revision) {
                self.fleet.hurry.notify_one();
            }
            let is_news = info.lagging && info.acked < Some(revision) || info.hidden != hidden;
            (info.acked, info.hidden, info.last_contact) = (info.acked.max(Some(revision)), hidden, Timestamp::now());
            if is_news {
                acks.push(Subscriber { lagging: revision < info.sent, ..info.clone() });
            }
            if let Some(made) = owed_since.take_if(|_| is_news) {
                METRICS.commit_to_ack_seconds.observe(info.last_contact.duration_since(made).as_secs_f64().max(0.0));
            }
        });
    }

    /// The subscriber is stopping on purpose, and is waited for no more.
    pub fn leave(&self) {
        self.update(|roll| drop(roll.members.remove(&self.key)));
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.update_member(|member, _| {
            (member.info.connected, member.info.last_contact, member.stream) = (false, Timestamp::now(), None);
        });
    }
}
