//! Who subscribes, and what each has confirmed. Kept in memory, and saved in batches.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use crate::catalog::{Awaited, Hidden, Revision, Subscriber};
use crate::error::Result;
use crate::skill::DeskName;
use crate::store::Journal;

const SAVE_EVERY: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(600);

/// While confirmations are awaited: how often they are counted, and the longest that nothing is said.
const LOOK_EVERY: Duration = Duration::from_millis(20);
const QUIET: Duration = Duration::from_millis(400);

type Tally = (Vec<Awaited>, u32, Option<Vec<Awaited>>);
type Key = (DeskName, String);

pub(crate) struct Fleet {
    journal: Arc<Journal>,
    /// How long a subscriber that dropped off is still waited for.
    linger: Duration,
    retention: Duration,
    roll: Mutex<Roll>,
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
        for mut info in journal.subscribers().await? {
            let key = (info.desk.clone(), info.id.clone());
            // One that was connected when the server stopped has dropped off only now.
            if std::mem::take(&mut info.connected) {
                info.last_contact = Timestamp::now();
                roll.dirty.insert(key.clone());
            }
            roll.members.insert(key, Member { info, stream: None });
        }
        Ok(Arc::new(Self { journal, linger, retention, roll: Mutex::new(roll), saving: Default::default() }))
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
        let member = roll.members.entry(key.clone()).or_insert(Member { info: new, stream: None });
        (member.info.connected, member.info.last_contact, member.stream) = (true, last_contact, Some((stream, keep)));
        roll.dirty.insert(key.clone());
        (Membership { fleet: Arc::clone(self), key, stream }, replaced)
    }

    /// By desk and id.
    pub fn subscribers(&self, desk: Option<&DeskName>) -> Vec<Subscriber> {
        let roll = self.roll.lock();
        let all = roll.members.values().map(|member| &member.info);
        all.filter(|info| desk.is_none_or(|desk| info.desk == *desk)).cloned().collect()
    }

    /// For each desk with a subscriber, how many are connected.
    pub fn connected(&self) -> BTreeMap<DeskName, u32> {
        let mut counts = BTreeMap::new();
        for Member { info, .. } in self.roll.lock().members.values() {
            *counts.entry(info.desk.clone()).or_default() += u32::from(info.connected);
        }
        counts
    }

    /// Follows who has acked a revision. Each item has those that have since the last item, how many
    /// have in all, and on the last item those that have not. Only desks that `counts` picks are waited for.
    pub fn confirmations(
        self: Arc<Self>,
        revision: Revision,
        patience: Duration,
        counts: impl Fn(&DeskName) -> bool + Send + Sync + 'static,
    ) -> impl Stream<Item = Tally> {
        let deadline = Instant::now() + patience;
        let look = Arc::new(move |told: &mut HashSet<Key>| {
            let (mut fresh, mut waiting) = (Vec::new(), Vec::new());
            let roll = self.roll.lock();
            for (key, Member { info, .. }) in
                roll.members.iter().filter(|(key, _)| !told.contains(key) && counts(&key.0))
            {
                let list = if info.acked >= Some(revision) { &mut fresh } else { &mut waiting };
                list.push(Awaited { desk: key.0.clone(), id: key.1.clone(), connected: info.connected });
            }
            told.extend(fresh.iter().map(|one| (one.desk.clone(), one.id.clone())));
            (fresh, waiting)
        });
        stream::unfold(Some(HashSet::new()), move |told| {
            let look = Arc::clone(&look);
            async move {
                let (mut told, speak_by) = (told?, deadline.min(Instant::now() + QUIET));
                loop {
                    sleep_until(deadline.min(Instant::now() + LOOK_EVERY)).await;
                    let (fresh, waiting) = look(&mut told);
                    let done = waiting.is_empty() || Instant::now() >= deadline;
                    if done || !fresh.is_empty() || Instant::now() >= speak_by {
                        return Some(((fresh, told.len() as u32, done.then_some(waiting)), (!done).then_some(told)));
                    }
                }
            }
        })
    }

    /// Saves and sweeps until it is dropped.
    pub async fn run(self: Arc<Self>) {
        let mut next_sweep = Instant::now();
        loop {
            tokio::time::sleep(SAVE_EVERY).await;
            let mut outcome = self.save().await;
            if outcome.is_ok() && next_sweep <= Instant::now() {
                next_sweep += SWEEP_EVERY;
                outcome = self.journal.sweep(Timestamp::now(), ago(self.retention)).await;
            }
            // The writer reports a store that fails, once.
            outcome.unwrap_or_else(|error| tracing::debug!(%error, "cannot save the subscribers yet"));
        }
    }

    /// Forgets those that dropped off long ago, and stores what has changed.
    pub async fn save(&self) -> Result<()> {
        let _saving = self.saving.lock().await;
        self.save_now().await
    }

    async fn save_now(&self) -> Result<()> {
        let (dirty, changed, gone, acks) = {
            let mut roll = self.roll.lock();
            let Roll { members, dirty, acks, .. } = &mut *roll;
            let cutoff = ago(self.linger);
            let expired =
                members.extract_if(.., |_, member| !member.info.connected && member.info.last_contact < cutoff);
            dirty.extend(expired.map(|(key, _)| key));
            let changed: Vec<_> = dirty.iter().filter_map(|key| Some(members.get(key)?.info.clone())).collect();
            let gone: Vec<_> = dirty.iter().filter(|key| !members.contains_key(key)).cloned().collect();
            (std::mem::take(dirty), changed, gone, std::mem::take(acks))
        };
        self.journal.save_fleet(&changed, &gone, &acks).await.inspect_err(|_| {
            let mut roll = self.roll.lock();
            roll.dirty.extend(dirty);
            roll.acks.extend(acks);
        })
    }
}

fn ago(duration: Duration) -> Timestamp {
    Timestamp::now().checked_sub(duration).unwrap_or(Timestamp::MIN)
}

impl Membership {
    /// Stores the subscriber before it is sent anything, so that a revocation waits for it even after a crash.
    pub async fn register(&self) {
        let (fleet, key) = (Arc::clone(&self.fleet), self.key.clone());
        // A task of its own: a save that is dropped half way would lose what it had taken.
        let saved = tokio::spawn(async move {
            let _saving = fleet.saving.lock().await;
            let is_unsaved = fleet.roll.lock().dirty.contains(&key);
            if is_unsaved { fleet.save_now().await } else { Ok(()) }
        });
        // A store that takes no writes still serves watches, and the next save tries again.
        let _ = saved.await;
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

    /// An update to this revision is on its way.
    pub fn sent(&self, revision: Revision) {
        self.update_member(|member, _| member.info.sent = revision);
    }

    pub fn acked(&self, revision: Revision, hidden: Vec<Hidden>) {
        self.update_member(|Member { info, .. }, acks| {
            let is_news = info.lagging && info.acked < Some(revision) || info.hidden != hidden;
            (info.acked, info.hidden, info.last_contact) = (info.acked.max(Some(revision)), hidden, Timestamp::now());
            if is_news {
                acks.push(Subscriber { lagging: revision < info.sent, ..info.clone() });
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
