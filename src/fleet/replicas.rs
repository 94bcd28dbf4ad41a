//! The fleet across replicas. Each writes rows of its own, and reads the others' when it is asked about all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use itertools::{EitherOrBoth, Itertools};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::{Fleet, Key, ago};
use crate::catalog::{Awaited, Revision, Subscriber};
use crate::error::Result;
use crate::skill::DeskName;
use crate::store::{FleetChanges, Posting};

/// A replica that has been silent this long is taken for dead. Replicas' clocks must differ by less.
pub(crate) const SILENCE: Duration = Duration::from_secs(6);
/// While confirmations are awaited: how often they are counted, alone and among replicas, and the
/// longest that nothing is said.
const LOOK_EVERY: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(100)];
const QUIET: Duration = Duration::from_millis(400);

pub(crate) type Tally = (Vec<Awaited>, u32, Option<Vec<Awaited>>);

fn key(posting: &Posting) -> Key {
    (posting.info.desk.clone(), posting.info.id.clone())
}

impl Fleet {
    /// The other replicas' subscribers: those that are still waited for, and those that are not.
    async fn others(&self, desk: Option<&DeskName>) -> Result<(Vec<Posting>, Vec<Posting>)> {
        if !self.journal.is_shared() {
            return Ok(Default::default());
        }
        let (mut postings, replicas) = (self.journal.postings(desk).await?, self.journal.replicas().await?);
        postings.retain(|posting| posting.replica != self.replica);
        let (alive, cutoff, mut sorted) = (ago(SILENCE), self.cutoff(), (Vec::new(), Vec::new()));
        for mut posting in postings {
            let (info, heard) = (&mut posting.info, replicas.get(&posting.replica).copied().unwrap_or_default());
            // If every replica was down, its wait runs from when this one started.
            let waited_from =
                if info.connected { info.last_contact.max(heard).max(self.started) } else { info.last_contact };
            if info.connected && heard < alive {
                (info.connected, info.last_contact) = (false, info.last_contact.max(heard));
            }
            if info.connected || waited_from >= cutoff { &mut sorted.0 } else { &mut sorted.1 }.push(posting);
        }
        Ok(sorted)
    }

    /// Shows each subscriber of the whole fleet once, by desk and id.
    async fn visit(&self, desk: Option<&DeskName>, mut see: impl FnMut(&Subscriber)) -> Result<()> {
        let others = self.others(desk).await?.0.into_iter().sorted_by_key(|posting| posting.generation);
        let others: BTreeMap<_, _> = others.map(|posting| (key(&posting), posting)).collect();
        let roll = self.roll.lock();
        let own = roll.members.iter().filter(|(key, _)| desk.is_none_or(|desk| key.0 == *desk));
        for pair in own.merge_join_by(&others, |a, b| a.0.cmp(b.0)) {
            match pair.map_any(|(_, own)| own.lock(), |(_, other)| other) {
                EitherOrBoth::Both(own, other) if own.generation.is_some_and(|own| own < other.generation) => {
                    see(&other.info)
                }
                EitherOrBoth::Both(own, _) | EitherOrBoth::Left(own) => see(&own.info),
                EitherOrBoth::Right(other) => see(&other.info),
            }
        }
        Ok(())
    }

    /// By desk and id.
    pub async fn subscribers(&self, desk: Option<&DeskName>) -> Result<Vec<Subscriber>> {
        let mut all = Vec::new();
        self.visit(desk, |info| all.push(info.clone())).await.map(|()| all)
    }

    /// For each desk with a subscriber, how many are connected.
    pub async fn connected(&self) -> Result<BTreeMap<DeskName, u32>> {
        let mut counts = BTreeMap::new();
        self.visit(None, |info| *counts.entry(info.desk.clone()).or_default() += u32::from(info.connected))
            .await
            .map(|()| counts)
    }

    /// Follows who has acked a revision. Each item has those that have since the last item, how many
    /// have in all, and on the last item those that have not. Only desks that `counts` picks are waited for.
    pub fn confirmations(
        self: Arc<Self>,
        revision: Revision,
        patience: Duration,
        counts: impl Fn(&DeskName) -> bool + Send + Sync + 'static,
    ) -> impl Stream<Item = Result<Tally>> {
        let (deadline, pause) = (Instant::now() + patience, LOOK_EVERY[usize::from(self.journal.is_shared())]);
        let shared = Arc::new((self, counts));
        stream::try_unfold(Some(std::collections::HashSet::<Key>::new()), move |told| {
            let shared = Arc::clone(&shared);
            async move {
                let ((fleet, counts), speak_by) = (&*shared, deadline.min(Instant::now() + QUIET));
                let Some(mut told) = told else { return Ok(None) };
                loop {
                    sleep_until(deadline.min(Instant::now() + pause)).await;
                    let (mut fresh, mut waiting) = (Vec::new(), Vec::new());
                    let sort = |Subscriber { desk, id, connected, acked_revision, .. }: &Subscriber| {
                        let one = || Awaited { desk: desk.clone(), id: id.clone(), connected: *connected };
                        match *acked_revision >= Some(revision) {
                            _ if !counts(desk) => {}
                            true => fresh.extend(told.insert((desk.clone(), id.clone())).then(one)),
                            false => waiting.extend((!told.contains(&(desk.clone(), id.clone()))).then(one)),
                        }
                    };
                    fleet.visit(None, sort).await?;
                    let done = waiting.is_empty() || Instant::now() >= deadline;
                    if done || !fresh.is_empty() || Instant::now() >= speak_by {
                        return Ok(Some((
                            (fresh, told.len() as u32, done.then_some(waiting)),
                            (!done).then_some(told),
                        )));
                    }
                }
            }
        })
    }

    /// Gives each subscriber that has just joined a generation above any that it has elsewhere, and
    /// has its rows there removed. One that has dropped off again claims nothing.
    pub(super) async fn claim(&self, changes: &mut FleetChanges) -> Result<()> {
        let is_new = |posting: &&mut Posting| posting.generation == 0 && posting.info.connected;
        let new = changes.changed.iter_mut().filter(is_new).collect_vec();
        if new.is_empty() {
            return Ok(());
        }
        let stored = self.journal.postings_of(&new.iter().map(|posting| key(posting)).collect_vec()).await?;
        let (stored, now) = (stored.into_iter().into_group_map_by(key), Timestamp::now().as_microsecond() as u64);
        for posting in new {
            let before = stored.get(&key(posting)).into_iter().flatten();
            posting.generation = before.clone().map(|other| other.generation + 1).fold(now, u64::max);
            let elsewhere = before.filter(|other| other.replica != self.replica);
            changes.gone.extend(elsewhere.map(|other| (other.info.desk.clone(), other.info.id.clone(), other.replica)));
            changes.joined.push(posting.clone());
        }
        Ok(())
    }

    /// Says that this replica is running, and lets go of the subscribers that have joined another since `since`.
    pub(super) async fn keep_in_step(&self, since: Timestamp) -> Result<()> {
        self.journal.note_replica(self.replica, Some(Timestamp::now())).await?;
        let joins = self.journal.joins(since.checked_sub(SILENCE).unwrap_or_default()).await?;
        let mut roll = self.roll.lock();
        for join in joins.iter().filter(|join| join.replica != self.replica) {
            let Some(seat) = roll.members.get(&key(join)).cloned() else { continue };
            let mut member = seat.lock();
            if member.generation.map_or(!member.info.connected, |own| own < join.generation) {
                member.stream = None;
                roll.members.remove(&key(join));
                roll.dirty.insert(key(join));
            }
        }
        Ok(())
    }

    /// Removes what dead replicas have left, once it is waited for no more.
    pub(super) async fn sweep_others(&self) -> Result<()> {
        let gone =
            self.others(None).await?.1.into_iter().map(|Posting { info, replica, .. }| (info.desk, info.id, replica));
        self.journal.save_fleet(&FleetChanges { gone: gone.collect(), ..FleetChanges::default() }).await?;
        for (replica, _) in
            self.journal.replicas().await?.into_iter().filter(|(_, heard)| *heard < ago(self.linger + SILENCE))
        {
            self.journal.note_replica(replica, None).await?;
        }
        Ok(())
    }
}
