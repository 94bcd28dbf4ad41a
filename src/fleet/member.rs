//! One subscriber's record, and its stream's hold on it.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Fleet, Key};
use crate::catalog::{Confirmation, Hidden, Revision, Subscriber};
use crate::error::Result;
use crate::metrics::METRICS;

/// Each has a lock of its own, so that the streams of a fan-out share none.
pub(super) type Seat = Arc<Mutex<Member>>;

pub(super) struct Member {
    pub info: Subscriber,
    /// The number of its open stream. Dropping the sender tells that stream that it was replaced.
    pub stream: Option<(u64, oneshot::Sender<()>)>,
    /// See [`Posting::generation`](crate::store::Posting). `None` from when it joins until that is stored.
    pub generation: Option<u64>,
    /// When the oldest change was made that it was pushed and has not acked.
    pub owed_since: Option<Timestamp>,
    /// Whether it has been sent or has acked more than its stored row says.
    pub has_moved: bool,
}

impl Member {
    pub fn seat(info: Subscriber) -> Seat {
        Arc::new(Mutex::new(Self { info, stream: None, generation: None, owed_since: None, has_moved: false }))
    }
}

/// One stream's hold on its subscriber's record. It does nothing once the stream is replaced.
pub(crate) struct Membership {
    pub(super) fleet: Arc<Fleet>,
    pub(super) key: Key,
    pub(super) seat: Seat,
    pub(super) stream: u64,
}

impl Membership {
    /// Stores the subscriber before it is sent anything, so that a revocation waits for it even after a crash.
    pub async fn register(&self) -> Result<()> {
        let (fleet, key) = (Arc::clone(&self.fleet), self.key.clone());
        // A task of its own: a save that is dropped half way would lose what it had taken.
        let saved = tokio::spawn(async move {
            let _saving = fleet.saving.lock().await;
            let is_unsaved = fleet.roll.lock().dirty.contains(&key);
            if is_unsaved { fleet.save_dirty().await } else { Ok(()) }
        });
        // The only server of a store knows of it anyway, and its next save tries again. Other replicas would not.
        saved.await.unwrap_or(Ok(())).or_else(|error| if self.fleet.journal.is_shared() { Err(error) } else { Ok(()) })
    }

    fn update<T>(&self, change: impl FnOnce(&mut Member) -> T) -> Option<T> {
        let member = &mut *self.seat.lock();
        member.stream.as_ref().filter(|(number, _)| *number == self.stream)?;
        let outcome = change(member);
        let Member { info, has_moved, .. } = member;
        info.lagging = info.acked_revision.is_none_or(|acked| acked < info.sent_revision);
        (info.behind_since, *has_moved) =
            (info.lagging.then(|| info.behind_since.unwrap_or_else(Timestamp::now)), true);
        Some(outcome)
    }

    fn save_soon(&self) {
        self.fleet.roll.lock().dirty.insert(self.key.clone());
    }

    /// The stream starts from the catalog at this revision, or from nothing.
    pub fn starts_at(&self, held: Option<Revision>) {
        let has_fallen = self.update(|Member { info, .. }| {
            info.sent_revision = held.map_or(Revision(0), |held| {
                if info.acked_revision.is_some() { held.min(info.sent_revision) } else { held }
            });
            let has_fallen = held < info.acked_revision;
            info.acked_revision = info.acked_revision.min(held);
            has_fallen
        });
        if has_fallen == Some(true) {
            self.save_soon();
        }
    }

    /// An update to this revision is on its way. `made` is when that was, unless this is the stream's first.
    pub fn sent(&self, revision: Revision, made: Option<Timestamp>) {
        self.update(|member| (member.info.sent_revision, member.owed_since) = (revision, member.owed_since.or(made)));
    }

    /// `revoked` is the revision of the last change to the revocations.
    pub fn acked(&self, revision: Revision, hidden: Vec<Hidden>, revoked: Revision) {
        self.update(|Member { info, owed_since, .. }| {
            if self.fleet.journal.is_shared()
                && (info.acked_revision.unwrap_or_default() < revoked && revoked <= revision)
            {
                self.fleet.hurry.notify_one();
            }
            let (is_news, time) =
                (info.lagging && info.acked_revision < Some(revision) || info.hidden != hidden, Timestamp::now());
            let revision = info.acked_revision.map_or(revision, |acked| acked.max(revision));
            (info.acked_revision, info.hidden, info.last_contact) = (Some(revision), hidden, time);
            if is_news {
                let (desk, subscriber, hidden) = (info.desk.clone(), info.id.clone(), info.hidden.clone());
                self.fleet.acks.lock().push(Confirmation { desk, subscriber, revision, time, hidden });
            }
            if let Some(made) = owed_since.take_if(|_| is_news) {
                METRICS.commit_to_ack_seconds.observe(time.duration_since(made).as_secs_f64().max(0.0));
            }
        });
    }

    /// The subscriber is stopping on purpose, and is waited for no more.
    pub fn leave(&self) {
        let mut roll = self.fleet.roll.lock();
        if self.update(|member| member.stream = None).is_some() {
            roll.members.remove(&self.key);
            roll.dirty.insert(self.key.clone());
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let dropped = self.update(|member| {
            (member.info.connected, member.info.last_contact, member.stream) = (false, Timestamp::now(), None);
        });
        dropped.inspect(|()| self.save_soon());
    }
}
