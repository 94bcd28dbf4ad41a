//! Records in the rows of a stream's copies what the stream is sent, what it acks, and how it ends.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Fleet;
use crate::model::api::{Confirmation, CopyKind};
use crate::model::catalog::{Hidden, Revision};
use crate::model::skill::SkillName;
use crate::server::metrics::METRICS;
use crate::server::state::Actor;
use crate::server::store::{SubscriberRow, lease_end};

/// How much of its desk's daily quota one stored ack uses, and each of its folders' differences.
const ACK_BYTES: u64 = 128;

/// Each member has a lock of its own, so that the streams of a fan-out share none.
pub(super) type MemberRef = Arc<Mutex<Member>>;

/// A row in memory.
pub(super) struct Member {
    pub row: SubscriberRow,
    /// Set while a stream owns the row. Cancelling the token tells that stream that it was replaced.
    pub stream: Option<CancellationToken>,
    /// The commit time of the oldest update that was sent and is not acked yet, for the metric of that delay.
    unacked_since: Option<Timestamp>,
    /// Whether an update cannot be sent, since the client has stopped reading.
    is_held_up: bool,
    /// Whether the copy has been sent or has acked more than its stored row says.
    pub has_progress: bool,
}

impl Member {
    pub fn new_ref(row: SubscriberRow, stream: Option<CancellationToken>) -> MemberRef {
        Arc::new(Mutex::new(Self { row, stream, unacked_since: None, is_held_up: false, has_progress: false }))
    }

    pub fn take_for_saving(&mut self) -> SubscriberRow {
        self.has_progress = false;
        self.row.clone()
    }
}

/// What a synced folder says of itself.
pub(crate) struct FolderReport {
    pub id: String,
    /// The skills that the sync could not make equal to the catalog's.
    pub differences: Vec<SkillName>,
    /// Nothing more will be written to the folder.
    pub closed: bool,
    /// The folder is closed, and has no skills.
    pub emptied: bool,
}

/// One stream's handle to its rows. It leaves alone any row that a newer stream has taken over.
pub(crate) struct Membership {
    pub(super) fleet: Arc<Fleet>,
    /// The row of the subscription, or of the unnamed copy, comes first.
    pub(super) members: Vec<MemberRef>,
    /// Cancelled when a newer stream takes this one's place.
    pub replaced: CancellationToken,
}

impl Membership {
    /// Changes each row that the stream still owns. If `change` returns `true`, the very next save stores that row.
    fn update(&self, mut change: impl FnMut(&mut Member) -> bool) {
        for member in &self.members {
            let mut member = member.lock();
            if member.stream.is_none() {
                continue;
            }
            let is_urgent = change(&mut member);
            let Member { row: SubscriberRow { info, .. }, is_held_up, .. } = &mut *member;
            info.lagging = *is_held_up || info.acked_revision.is_none_or(|acked| acked < info.sent_revision);
            info.behind_since = info.lagging.then(|| info.behind_since.unwrap_or_else(Timestamp::now));
            member.has_progress = true;
            if is_urgent {
                let key = member.row.key.clone();
                drop(member);
                self.fleet.registry.lock().dirty.insert(key);
            }
        }
    }

    pub fn record_actor(&self, actor: &Actor) {
        self.update(|member| {
            let before = member.row.info.actor.clone();
            member.row.set_actor(actor);
            member.row.info.actor != before
        });
    }

    /// The stream starts from the catalog at this revision, or from nothing. The ack of a copy in memory is
    /// lowered to that. A copy on disk keeps its ack.
    pub fn record_start(&self, start: Option<Revision>) {
        self.update(|Member { row: SubscriberRow { info, kind, .. }, .. }| {
            info.sent_revision = match start {
                Some(start) if info.acked_revision.is_some() => start.min(info.sent_revision),
                Some(start) => start,
                None => Revision(0),
            };
            let has_regressed = !kind.is_on_disk() && start < info.acked_revision;
            if has_regressed {
                info.acked_revision = start;
            }
            has_regressed
        });
    }

    /// The client has a catalog that is not from this log, so its copies may have any skill.
    pub fn record_foreign_cursor(&self) {
        self.update(|member| {
            member.row.forget_revisions();
            true
        });
    }

    /// An update to this revision is on its way. `committed` is the revision's time, or `None` in a first sync.
    pub fn record_sent(&self, revision: Revision, committed: Option<Timestamp>) {
        self.update(|member| {
            member.row.info.sent_revision = revision;
            member.unacked_since = member.unacked_since.or(committed);
            false
        });
    }

    pub fn record_held_up(&self, is_held_up: bool) {
        self.update(|member| {
            member.is_held_up = is_held_up;
            false
        });
    }

    /// The subscription and its cache have this revision. `revoked` is the revision of the latest revocation
    /// or reinstatement.
    pub fn record_ack(&self, revision: Revision, mut hidden: Vec<Hidden>, revoked: Revision) {
        let quota = &self.fleet.coordinator.daily_quota;
        let differences = self.differences();
        self.update(|Member { row, unacked_since, .. }| {
            // A copy on disk outlives its subscription's row, and must still say what the machine hid.
            if row.kind.is_on_disk() {
                row.info.hidden.clone_from(&hidden);
            }
            match row.kind {
                CopyKind::Folder => return false,
                CopyKind::Cache => {
                    self.raise_acked(row, revision, revoked);
                    return false;
                }
                CopyKind::Subscription | CopyKind::Unnamed | CopyKind::Untracked => {}
            }
            let info = &row.info;
            // Each new list of hidden skills is stored, so a desk that is past its daily quota keeps its old list.
            if !hidden.is_empty() && info.hidden != hidden {
                let texts =
                    hidden.iter().flat_map(|one| one.missing.iter().map(String::as_str).chain([one.name.as_str()]));
                match quota.charge(&info.desk, texts.map(|text| text.len() as u64 + 2).sum()) {
                    Ok(charge) => charge.keep(),
                    Err(_) => hidden.clone_from(&info.hidden),
                }
            }
            // Only an ack that tells something new is stored for the audit.
            let is_new = info.lagging && info.acked_revision < Some(revision) || info.hidden != hidden;
            let revision = self.raise_acked(row, revision, revoked);
            row.info.hidden.clone_from(&hidden);
            if is_new {
                self.add_to_ledger(row, revision, &differences);
            }
            if let Some(committed) = unacked_since.take_if(|_| is_new) {
                let delay = row.info.last_contact.duration_since(committed);
                METRICS.commit_to_ack_seconds.observe(delay.as_secs_f64().max(0.0));
            }
            false
        });
    }

    /// The skills that the stream's folders have no exact copy of.
    fn differences(&self) -> Vec<SkillName> {
        self.members.iter().skip(1).flat_map(|member| member.lock().row.info.differences.clone()).unique().collect()
    }

    /// Records for the audit that a subscriber has a revision's catalog, but for what it hides and for `differences`.
    fn add_to_ledger(
        &self,
        SubscriberRow { info, reader, .. }: &SubscriberRow,
        revision: Revision,
        differences: &[SkillName],
    ) {
        let coordinator = &self.fleet.coordinator;
        if *reader {
            return;
        }
        let bytes = ACK_BYTES * (1 + differences.len() as u64);
        let Ok(charge) = coordinator.daily_quota.charge(&info.desk, bytes) else { return };
        charge.keep();
        let lacking = differences.iter().cloned().map(Hidden::for_folder);
        coordinator.ledger.add_ack(Confirmation {
            desk: info.desk.clone(),
            subscriber: info.id.clone(),
            revision,
            time: info.last_contact,
            hidden: info.hidden.iter().cloned().chain(lacking).collect(),
        });
    }

    /// Raises a copy's acked revision to at least `revision`, and returns it. A replica saves early if that confirms
    /// the latest revocation.
    fn raise_acked(
        &self,
        SubscriberRow { info, .. }: &mut SubscriberRow,
        revision: Revision,
        revoked: Revision,
    ) -> Revision {
        let before = info.acked_revision.unwrap_or_default();
        if self.fleet.journal.is_shared() && before < revoked && revoked <= revision {
            self.fleet.save_early.notify_one();
        }
        info.last_contact = Timestamp::now();
        *info.acked_revision.insert(before.max(revision))
    }

    /// Records a folder's report. `revision` is set if the folder has only skills of that revision's catalog.
    pub fn record_folder(&self, report: &FolderReport, revision: Option<Revision>, revoked: Revision) {
        let is_reported = |row: &SubscriberRow| row.kind == CopyKind::Folder && row.key.id == report.id;
        let before = self.differences();
        self.update(|Member { row, .. }| {
            if !is_reported(row) {
                return false;
            }
            if let Some(revision) = revision {
                self.raise_acked(row, revision, revoked);
            }
            std::mem::replace(&mut row.info.differences, report.differences.clone()) != report.differences
        });
        // No ack follows a report of a revision that was acked already, so the audit would miss what has changed.
        let differences = self.differences();
        if let Some(revision) = revision.filter(|_| differences != before) {
            self.update(|Member { row, .. }| {
                if !row.kind.is_on_disk() && row.info.acked_revision == Some(revision) {
                    row.info.last_contact = Timestamp::now();
                    self.add_to_ledger(row, revision, &differences);
                }
                false
            });
        }
        if report.closed || report.emptied {
            self.disconnect(is_reported, |row| {
                row.stopped = true;
                if report.emptied {
                    row.expires = Timestamp::UNIX_EPOCH;
                }
            });
        }
    }

    /// The subscriber is stopping on purpose. Its subscription is over, and what it keeps on disk stays.
    pub fn record_goodbye(&self, cache_max_age: Option<Duration>) {
        let now = Timestamp::now();
        let stop = |row: &mut SubscriberRow| {
            row.stopped = true;
            match row.kind {
                CopyKind::Subscription => row.expires = Timestamp::UNIX_EPOCH,
                CopyKind::Cache if cache_max_age.is_some() => row.expires = lease_end(now, cache_max_age),
                _ => {}
            }
        };
        self.disconnect(|_| true, stop);
    }

    /// Returns once a goodbye is stored, if there was one. A crash must not bring back a subscription that has ended,
    /// since its client will never say goodbye again.
    pub async fn store_goodbye(&self) {
        if self.members.first().is_some_and(|member| member.lock().row.stopped) {
            // If the store fails, the next save tries again.
            let _ = self.fleet.save_in_order(None).await;
        }
    }

    /// Marks the rows that `picks` chooses as disconnected, gives them up, and calls `amend` on each.
    fn disconnect(&self, picks: impl Fn(&SubscriberRow) -> bool, amend: impl Fn(&mut SubscriberRow)) {
        let now = Timestamp::now();
        let head = self.fleet.head();
        self.update(|member| {
            let is_picked = picks(&member.row);
            if is_picked {
                member.stream = None;
                member.row.info.last_contact = now;
                member.row.disconnect(now, Some(head));
                amend(&mut member.row);
            }
            is_picked
        });
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.disconnect(|_| true, |_| {});
    }
}
