//! Who subscribes, and what each has confirmed. Kept in memory, and saved in batches.

mod member;
mod replicas;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::member::Membership;
use self::member::{Member, Seat};
pub(crate) use self::replicas::{SILENCE, Tally};
use crate::catalog::{Confirmation, Revision, Subscriber};
use crate::error::Result;
use crate::skill::DeskName;
use crate::store::{FleetChanges, Journal, Posting};

const SAVE_EVERY: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(600);
/// How long acks that another replica may be waiting for are gathered.
const GATHER: Duration = Duration::from_millis(20);
/// How many subscribers' progress the only server of a store saves each time. It answers from memory,
/// and after a crash an older row only makes a subscriber count as unconfirmed until it is back.
const MOVED_AT_ONCE: usize = 250;

type Key = (DeskName, String);

pub(crate) struct Fleet {
    journal: Arc<Journal>,
    /// How long a subscriber that dropped off is still waited for.
    linger: Duration,
    retention: Duration,
    /// This process among those that share the store, or else 0.
    replica: u64,
    started: Timestamp,
    /// Lock order: `roll`, a seat, `acks`.
    roll: Mutex<Roll>,
    /// Acks of changed catalogs that are not stored yet.
    acks: Mutex<Vec<Confirmation>>,
    /// When the store was last seen on hold. Nobody can come back then, so no wait runs.
    held: Mutex<Timestamp>,
    /// Asks for a save ahead of its time.
    hurry: Notify,
    /// Held for the whole of a save, so that saves land in order and those who wait share one.
    saving: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Roll {
    members: BTreeMap<Key, Seat>,
    /// Those whose stored row the next save must write.
    dirty: BTreeSet<Key>,
    /// The last whose progress was saved, if others' is still to be.
    saved_up_to: Option<Key>,
    streams_opened: u64,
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
            roll.members.insert(key, Member::seat(info));
        }
        Ok(Arc::new(Self {
            journal,
            linger,
            retention,
            replica,
            started: Timestamp::now(),
            roll: Mutex::new(roll),
            acks: Mutex::default(),
            held: Mutex::new(Timestamp::MIN),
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
            sent_revision: Revision(0),
            acked_revision: None,
            lagging: true,
            behind_since: Some(last_contact),
            last_contact,
            hidden: Vec::new(),
        };
        let mut roll = self.roll.lock();
        roll.streams_opened += 1;
        let stream = roll.streams_opened;
        let seat = Arc::clone(roll.members.entry(key.clone()).or_insert(Member::seat(new)));
        let mut member = seat.lock();
        (member.generation, member.owed_since) = (None, None);
        (member.info.connected, member.info.last_contact, member.stream) = (true, last_contact, Some((stream, keep)));
        drop(member);
        roll.dirty.insert(key.clone());
        (Membership { fleet: Arc::clone(self), key, seat, stream }, replaced)
    }

    /// Of this process's subscribers: how many are current, lagging and dropped, and the longest lag of one that is connected.
    pub fn census(&self) -> ([usize; 3], Duration) {
        let (mut counts, now) = ([0; 3], Timestamp::now());
        let mut oldest = now;
        for seat in self.roll.lock().members.values() {
            let info = &seat.lock().info;
            counts[if info.connected { usize::from(info.lagging) } else { 2 }] += 1;
            oldest = info.behind_since.filter(|_| info.connected).map_or(oldest, |since| since.min(oldest));
        }
        (counts, now.duration_since(oldest).unsigned_abs())
    }

    /// Saves, and keeps in step with other replicas, until it is dropped.
    pub async fn run(self: Arc<Self>, is_on_hold: impl Fn() -> bool) {
        let (mut in_step, mut next_step, mut forks) = (self.started, Instant::now(), self.journal.forks());
        loop {
            if is_on_hold() {
                // The hold may last until the next look.
                *self.held.lock() = Timestamp::now() + SAVE_EVERY;
            }
            if timeout(SAVE_EVERY, self.hurry.notified()).await.is_ok() {
                sleep(GATHER).await;
            }
            if std::mem::replace(&mut forks, self.journal.forks()) != forks {
                self.doubt_the_dropped();
            }
            let mut outcome = self.save_some(if self.journal.is_shared() { usize::MAX } else { MOVED_AT_ONCE }).await;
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
        for (key, seat) in members {
            if let info @ Subscriber { connected: false, .. } = &mut seat.lock().info {
                (info.acked_revision, info.lagging) = (None, true);
                dirty.insert(key.clone());
            }
        }
    }

    /// A subscriber that dropped off before this time is waited for no more.
    fn cutoff(&self) -> Timestamp {
        Some(ago(self.linger)).filter(|cutoff| *cutoff > *self.held.lock()).unwrap_or(Timestamp::MIN)
    }

    /// Saves for the last time.
    pub async fn close(&self) -> Result<()> {
        self.save().await?;
        if self.journal.is_shared() { self.journal.note_replica(self.replica, None).await } else { Ok(()) }
    }

    /// Forgets those that dropped off long ago, and stores all that has changed.
    pub async fn save(&self) -> Result<()> {
        self.save_some(usize::MAX).await
    }

    async fn save_some(&self, most_moved: usize) -> Result<()> {
        let _saving = self.saving.lock().await;
        {
            let (Roll { members, dirty, saved_up_to, .. }, cutoff) = (&mut *self.roll.lock(), self.cutoff());
            let is_gone = |info: &Subscriber| !info.connected && info.last_contact < cutoff;
            dirty.extend(members.extract_if(.., |_, seat| is_gone(&seat.lock().info)).map(|(key, _)| key));
            let from = saved_up_to.take().filter(|_| most_moved < members.len()).map_or(Unbounded, Excluded);
            let moved = members.range((from, Unbounded)).filter(|(_, seat)| seat.lock().has_moved);
            for (count, (key, _)) in (1..=most_moved).zip(moved) {
                dirty.insert(key.clone());
                *saved_up_to = (count == most_moved).then(|| key.clone());
            }
        }
        self.save_dirty().await
    }

    async fn save_dirty(&self) -> Result<()> {
        let (dirty, streams, mut changes) = {
            let Roll { members, dirty, streams_opened, .. } = &mut *self.roll.lock();
            let mut changes = FleetChanges { acks: std::mem::take(&mut self.acks.lock()), ..FleetChanges::default() };
            for key @ (desk, id) in &*dirty {
                match members.get(key).map(|seat| seat.lock()) {
                    Some(mut member) => {
                        let (info, generation) = (member.info.clone(), member.generation.unwrap_or(0));
                        member.has_moved = false;
                        changes.changed.push(Posting { info, replica: self.replica, generation });
                    }
                    None => changes.gone.push((desk.clone(), id.clone(), self.replica)),
                }
            }
            (std::mem::take(dirty), *streams_opened, changes)
        };
        let claimed = if self.journal.is_shared() { self.claim(&mut changes).await } else { Ok(()) };
        let saved = match claimed {
            Ok(()) => self.journal.save_fleet(&changes).await,
            failed => failed,
        };
        let mut roll = self.roll.lock();
        if saved.is_err() {
            roll.dirty.extend(dirty);
            self.acks.lock().extend(changes.acks);
            return saved;
        }
        for Posting { info, generation, .. } in changes.joined {
            // One that has joined again meanwhile must claim again.
            let member = roll.members.get(&(info.desk, info.id)).map(|seat| seat.lock());
            member
                .into_iter()
                .filter(|member| member.stream.as_ref().is_none_or(|(number, _)| *number <= streams))
                .for_each(|mut member| member.generation = Some(generation));
        }
        Ok(())
    }
}

fn ago(duration: Duration) -> Timestamp {
    Timestamp::now().checked_sub(duration).unwrap_or(Timestamp::MIN)
}
