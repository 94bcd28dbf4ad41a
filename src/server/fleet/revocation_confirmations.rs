//! Counts which copies have confirmed a revocation, and which may still have the skill.
//!
//! A copy confirms a revocation by acking its revision or a later one. Only the copies that may have been offered the
//! skill count, and the log tells which those are.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use quick_cache::sync::Cache;
use tokio::time::{Instant, sleep_until};

use super::Fleet;
use crate::error::{Error, Reason, Result};
use crate::model::api::{Awaited, CopyKind, Revocation};
use crate::model::catalog::{Revision, Scope, StoredRevocation, View};
use crate::model::skill::DeskName;
use crate::server::state::{Actor, Permission, State};
use crate::server::store::{SubscriberRow, lease_end};

/// How often a wait counts the confirmations, with the built-in store and with PostgreSQL.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const SHARED_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The longest that a wait sends its caller nothing.
const REPORT_INTERVAL: Duration = Duration::from_millis(400);
/// How many of a desk's past catalogs are read for one copy. Past that, the copy counts as having had the skill.
const MAX_PAST_CATALOGS: usize = 64;

/// One report of a wait for confirmations.
#[derive(Default)]
pub(crate) struct ConfirmationReport {
    /// The copies that have confirmed since the last report.
    pub confirmed: Vec<Awaited>,
    /// How many have confirmed in all.
    pub confirmed_count: u32,
    /// Set in the final report only: the copies that may still have the skill.
    pub unconfirmed: Option<Vec<Awaited>>,
    /// Set in the final report only: how many copies have been written off since the revocation.
    pub written_off_count: u32,
}

/// Asks whether a desk was offered a revoked skill at any revision in `from..=to`.
#[derive(Clone, PartialEq, Eq, Hash)]
struct OfferQuery {
    /// See [`State::forks`].
    forks: u64,
    revocation: Revision,
    desk: DeskName,
    from: Revision,
    to: Revision,
}

/// Caches what has been read from the log. The past does not change, and each poll repeats the same queries.
pub(super) struct OfferCache {
    answers: Cache<OfferQuery, bool>,
    /// By forks, revocation and revision: the last firm-wide change to the skill up to that revision.
    firm_changes: Cache<(u64, Revision, Revision), Option<Revision>>,
}

impl Default for OfferCache {
    fn default() -> Self {
        Self { answers: Cache::new(200_000), firm_changes: Cache::new(4096) }
    }
}

enum CopyStatus {
    Confirmed,
    Unconfirmed,
    NeverHadIt,
}

impl Fleet {
    /// Follows the confirmations of the revocation that was made at a revision. It ends when all copies have confirmed,
    /// when no copy that is left is expected to ack and one will not expire in time, or after `timeout`.
    pub fn confirmations(
        self: Arc<Self>,
        actor: Actor,
        revision: Revision,
        timeout: Duration,
    ) -> impl Stream<Item = Result<ConfirmationReport>> {
        let deadline = Instant::now() + timeout;
        let wait = ConfirmationWait { fleet: self, actor, revision, deadline, reported: HashSet::new() };
        stream::try_unfold(Some(wait), async |wait| {
            let Some(mut wait) = wait else { return Ok(None) };
            let report = wait.next().await?;
            let rest = report.unconfirmed.is_none().then_some(wait);
            Ok(Some((report, rest)))
        })
    }

    /// Each revocation in force, by name, with its counts. They are worked out as the stream is read.
    pub async fn revocations(self: Arc<Self>, actor: &Actor) -> Result<impl Stream<Item = Result<Revocation>> + use<>> {
        let state = self.coordinator.state_for(actor, Permission::ReadEverything)?;
        let remaining = state.revoked.all().cloned().collect::<Vec<_>>().into_iter();
        let copies = if remaining.len() == 0 { Vec::new() } else { self.copies(None).await? };
        Ok(stream::try_unfold((self, state, copies, remaining), async |(fleet, state, copies, mut remaining)| {
            let Some(revoked) = remaining.next() else { return Ok(None) };
            let (confirmed, unconfirmed) = fleet.partition(&state, &revoked, &copies).await?;
            let revocation = Revocation {
                written_off_count: fleet.written_off_since(&state, &revoked).await?,
                name: revoked.name,
                content_digest: revoked.digest,
                revision: revoked.revision,
                confirmed_count: confirmed.len() as u32,
                unconfirmed_count: unconfirmed.len() as u32,
            };
            Ok(Some((revocation, (fleet, state, copies, remaining))))
        }))
    }

    /// Every copy, as a count of confirmations must read them. The state must be taken after this returns.
    pub(super) async fn copies_to_count(self: &Arc<Self>) -> Result<Vec<SubscriberRow>> {
        // Writing a keep-alive finds out whether the store has just lost any of this replica's rows.
        self.write_keep_alive(false).await?;
        self.forget_acks_after_fork();
        // A copy that joins after this read is sent no catalog from before the revocation.
        let copies = self.copies(None).await?;
        self.coordinator.refresh().await.map(|()| copies)
    }

    /// What a written-off copy held is forgotten with it, so this counts those that never had the skill too.
    pub(super) async fn written_off_since(&self, state: &State, revoked: &StoredRevocation) -> Result<u32> {
        self.journal.count_written_off(revoked.revision..=state.head.revision).await
    }

    /// Whether one of this process's streams has yet to confirm a revision.
    fn awaits_ack(&self, revision: Revision) -> bool {
        self.registry.lock().members.values().any(|member| {
            let info = &member.lock().row.info;
            info.connected && info.acked_revision < Some(revision)
        })
    }

    /// The copies that have confirmed a revocation, and those that may still have the skill.
    pub(super) async fn partition<'a>(
        &self,
        state: &State,
        revoked: &StoredRevocation,
        copies: &'a [SubscriberRow],
    ) -> Result<(Vec<&'a SubscriberRow>, Vec<&'a SubscriberRow>)> {
        let mut confirmed = Vec::new();
        let mut unconfirmed = Vec::new();
        for copy in copies {
            // With cached answers nothing below yields, and there may be thousands of copies.
            tokio::task::consume_budget().await;
            match self.status(state, revoked, copy).await? {
                CopyStatus::Confirmed => confirmed.push(copy),
                CopyStatus::Unconfirmed => unconfirmed.push(copy),
                CopyStatus::NeverHadIt => {}
            }
        }
        Ok((confirmed, unconfirmed))
    }

    /// Works out the revisions whose catalogs the copy may have, and then asks the log whether any offered the skill.
    async fn status(&self, state: &State, revoked: &StoredRevocation, copy: &SubscriberRow) -> Result<CopyStatus> {
        let SubscriberRow { key, info, kind, first, newest, .. } = copy;
        let before = Revision(revoked.revision.0 - 1);
        let has_confirmed = info.acked_revision >= Some(revoked.revision);
        if *first > Some(before) {
            return Ok(CopyStatus::NeverHadIt);
        }
        // The copy may have a catalog of which this log knows nothing.
        if *kind == CopyKind::Untracked || first.is_none() && info.acked_revision.is_none() {
            return Ok(CopyStatus::Unconfirmed);
        }
        // A copy on disk has nothing older than its ack. A process may still be in an agent's turn that began earlier.
        let oldest = if kind.is_on_disk() { info.acked_revision.max(*first) } else { *first };
        let (from, to) = match has_confirmed {
            true => (before, before),
            false => (oldest.unwrap_or_default(), newest.map_or(before, |newest| newest.min(before))),
        };
        let query = OfferQuery { forks: state.forks, revocation: revoked.revision, desk: key.desk.clone(), from, to };
        let was_offered = match self.offers.answers.get(&query) {
            Some(answer) => answer,
            None => {
                let answer = Box::pin(self.was_offered(state, revoked, &query)).await?;
                self.offers.answers.insert(query, answer);
                answer
            }
        };
        Ok(match (was_offered, has_confirmed) {
            (false, _) => CopyStatus::NeverHadIt,
            (true, true) => CopyStatus::Confirmed,
            (true, false) => CopyStatus::Unconfirmed,
        })
    }

    /// Walks back through the desk's catalogs, from one change that bears on the skill to the one before.
    async fn was_offered(&self, state: &State, revoked: &StoredRevocation, query: &OfferQuery) -> Result<bool> {
        let mut at = query.to;
        for _ in 0..MAX_PAST_CATALOGS {
            let view = self.journal.view_at(state, &query.desk, at).await?;
            if view.offers(revoked) {
                return Ok(true);
            }
            match self.last_change(revoked, query, &view, at).await? {
                Some(change) => at = Revision(change.0 - 1),
                None => return self.had_a_former_name(state, revoked, query).await,
            }
        }
        Ok(true)
    }

    /// Whether the desk had the skill under an old name. A copy that missed the rename still has that name.
    async fn had_a_former_name(&self, state: &State, revoked: &StoredRevocation, query: &OfferQuery) -> Result<bool> {
        let later = self.journal.view_at(state, &query.desk, revoked.revision).await?;
        for at in [query.from, query.to] {
            if self.journal.view_at(state, &query.desk, at).await?.offers_under_a_former_name(&later, revoked) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The last revision after `query.from`, and up to `at`, that may have changed whether the desk had the skill.
    async fn last_change(
        &self,
        StoredRevocation { name, .. }: &StoredRevocation,
        query: &OfferQuery,
        view: &View,
        at: Revision,
    ) -> Result<Option<Revision>> {
        if at <= query.from {
            return Ok(None);
        }
        let of_firm = self.journal.last_change(name, &Scope::Firm, Revision(1)..=at);
        let mut last =
            self.offers.firm_changes.get_or_insert_async(&(query.forks, query.revocation, at), of_firm).await?;
        let group = view.desk.settings.group.clone().map(Scope::Group).zip(view.group.as_ref());
        for (scope, data) in group.into_iter().chain([(Scope::Desk(query.desk.clone()), &view.desk)]) {
            if data.revision > query.from {
                last = last.max(self.journal.last_change(name, &scope, query.from..=at).await?);
            }
        }
        Ok(last.filter(|change| *change > query.from))
    }
}

/// One caller's wait for confirmations.
struct ConfirmationWait {
    fleet: Arc<Fleet>,
    actor: Actor,
    revision: Revision,
    deadline: Instant,
    /// The copies that the caller has been told have confirmed, by desk and id.
    reported: HashSet<(DeskName, String)>,
}

impl ConfirmationWait {
    /// Polls until there is something to report, or a report is due.
    async fn next(&mut self) -> Result<ConfirmationReport> {
        let pause = if self.fleet.journal.is_shared() { SHARED_POLL_INTERVAL } else { POLL_INTERVAL };
        let report_by = Instant::now() + REPORT_INTERVAL;
        loop {
            sleep_until(self.deadline.min(Instant::now() + pause)).await;
            // A count goes through the whole fleet, and would only slow the acks that are still coming in.
            if Instant::now() < report_by.min(self.deadline) && self.fleet.awaits_ack(self.revision) {
                continue;
            }
            let report = self.count().await?;
            if report.unconfirmed.is_some() || !report.confirmed.is_empty() || Instant::now() >= report_by {
                return Ok(report);
            }
        }
    }

    async fn count(&mut self) -> Result<ConfirmationReport> {
        let fleet = &self.fleet;
        let copies = fleet.copies_to_count().await?;
        let state = fleet.coordinator.state_for(&self.actor, Permission::ReadEverything)?;
        let revoked = state.revoked.all().find(|revoked| revoked.revision == self.revision).ok_or_else(|| {
            let message = format!("no revocation of revision {} is in force", self.revision);
            Error::new(Reason::SkillNotFound, message).remedy("", "`revocations` lists them")
        })?;
        let (mut confirmed, unconfirmed) = fleet.partition(&state, revoked, &copies).await?;
        confirmed.retain(|SubscriberRow { key, .. }| self.reported.insert((key.desk.clone(), key.id.clone())));
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        let clock = fleet.journal.read_clock();
        let end = lease_end(clock.wall, Some(time_left));
        let cannot_finish = unconfirmed.iter().all(|copy| !fleet.is_expected(copy))
            && unconfirmed.iter().any(|copy| copy.expiry(&clock) > end);
        let is_over = unconfirmed.is_empty() || cannot_finish || time_left.is_zero();
        let described = |copies: Vec<&SubscriberRow>| copies.into_iter().map(|copy| fleet.describe(copy)).collect();
        Ok(ConfirmationReport {
            confirmed: described(confirmed),
            confirmed_count: self.reported.len() as u32,
            unconfirmed: is_over.then(|| described(unconfirmed)),
            written_off_count: if is_over { fleet.written_off_since(&state, revoked).await? } else { 0 },
        })
    }
}
