//! The controller: begins and ends bakes, follows the windows, and aborts a release whose outcomes are clearly worse.
//!
//! It keeps no state, so a restart loses nothing. Every replica runs one, and needs no lease: the writer decides each
//! step against the newest state, where a step that another replica has made changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::{Coordinator, WriteRequest};
use crate::error::{Reason, Result};
use crate::model::api::{Comparison, ReleaseState, Subscriber};
use crate::model::skill::{DeskName, Digest, SkillName};
use crate::server::metrics::METRICS;
use crate::server::state::comparison::{ABORT_AT, DeskOutcomes, Tally, may_be_worse, odds_of_harm};
use crate::server::state::{Actor, Command, Gates, ReleaseCommand, StageOutcomes, State, StoredRelease, Verb, Wait};

/// The shortest pause between two rounds. A slow round lengthens it, so that desks get most of the server's time.
const PAUSE: Duration = Duration::from_millis(500);
const PAUSE_PER_WORK: u32 = 20;
/// How far before a release the old version's outcomes are read.
const HISTORY: SignedDuration = SignedDuration::from_hours(30 * 24);
/// How many steps are queued at a time, so that they share a sync when a window opens for many releases.
const STEPS_AT_ONCE: usize = 64;

/// Reads what each subscriber has confirmed. The fleet knows that, and is built on the coordinator.
pub(crate) type ReadSubscribers = Box<dyn Fn() -> BoxFuture<'static, Result<Vec<Subscriber>>> + Send + Sync>;

/// What one round judges all releases by.
struct Round<'a> {
    state: &'a State,
    gates: Gates,
    read_subscribers: &'a ReadSubscribers,
    /// That goes through the whole fleet, so it waits until a release needs them.
    subscribers: OnceCell<Vec<Subscriber>>,
}

/// How one skill of a release has fared.
pub(super) struct Trial {
    name: SkillName,
    old: Option<Digest>,
    desks: BTreeMap<DeskName, DeskOutcomes>,
}

fn add(sum: &mut Tally, more: Tally) {
    sum.successes += more.successes;
    sum.failures += more.failures;
}

impl Trial {
    fn total(&self, part: impl Fn(&DeskOutcomes) -> Tally) -> Tally {
        let mut total = Tally::default();
        self.desks.values().for_each(|desk| add(&mut total, part(desk)));
        total
    }

    pub fn comparison(&self) -> Comparison {
        let new = self.total(|desk| desk.new);
        let mut old = self.total(|desk| desk.old);
        add(&mut old, self.total(|desk| desk.earlier));
        Comparison {
            name: self.name.clone(),
            new_successes: new.successes,
            new_failures: new.failures,
            old_successes: old.successes,
            old_failures: old.failures,
        }
    }

    /// The figures, if the new version is clearly worse.
    fn harm(&self) -> Option<String> {
        let odds = odds_of_harm(&Vec::from_iter(self.desks.values().copied()));
        let failed = |Tally { successes, failures }| format!("{failures} of {}", successes + failures);
        let [new, old, earlier] =
            [self.total(|desk| desk.new), self.total(|desk| desk.old), self.total(|desk| desk.earlier)].map(failed);
        let name = &self.name;
        (odds >= ABORT_AT).then(|| {
            format!(
                "the new {name} has failed {new} times, and the old one {old} since the release began and {earlier} \
                 before; the odds that it does harm are {odds:.0} to 1"
            )
        })
    }
}

pub(super) fn outcomes_in_stage(gates: &Gates, release: &StoredRelease, trials: &[Trial]) -> StageOutcomes {
    let in_stage = trials.iter().flat_map(|trial| &trial.desks).filter(|(desk, _)| gates.is_in_stage(release, desk));
    let mut totals = trials.iter().map(|trial| trial.total(|desk| desk.new));
    StageOutcomes {
        count: in_stage.map(|(_, desk)| desk.new.successes + desk.new.failures).sum(),
        is_confirmed: false,
        failing: totals.find(|new| new.failures > new.successes.max(1)),
    }
}

/// The skills for whose new version a desk of the present stage has reported an outcome.
pub(super) fn reported_in_stage<'a>(gates: &Gates, release: &StoredRelease, trials: &'a [Trial]) -> Vec<&'a SkillName> {
    let has_reported = |(desk, outcomes): (&DeskName, &DeskOutcomes)| {
        outcomes.new != Tally::default() && gates.is_in_stage(release, desk)
    };
    trials.iter().filter(|trial| trial.desks.iter().any(has_reported)).map(|trial| &trial.name).collect()
}

impl Coordinator {
    /// For each new version in a release, the outcomes since that reached a desk.
    pub(super) async fn trials(&self, state: &State, release: &StoredRelease) -> Result<Vec<Trial>> {
        let mut trials = Vec::new();
        for change in release.changes.iter().filter(|_| !release.waves.is_empty()) {
            let Some((name, _, Some(new))) = change.after.as_shared() else { continue };
            let new = new.skill.content_digest;
            // A skill that has moved, or that shadows another, is compared with the one that desks had.
            let old = change.before.version().or(state.shared.winner(name).map(|shared| &shared.skill));
            let old = old.map(|skill| skill.content_digest).filter(|old| *old != new);
            let mut desks = BTreeMap::<_, DeskOutcomes>::new();
            for (digest, desk, tally) in
                self.journal.outcomes(name, release.id..u64::MAX, [release.time, Timestamp::now()]).await?
            {
                // A run's events are the desk's own word, so those of a desk that lacks the release are left out.
                if digest == new && release.has_reached(desk.as_str(), &state.desk(&desk).settings) {
                    add(&mut desks.entry(desk).or_default().new, tally);
                } else if Some(digest) == old {
                    add(&mut desks.entry(desk).or_default().old, tally);
                }
            }
            trials.push(Trial { name: name.clone(), old, desks });
        }
        Ok(trials)
    }

    /// Adds the old version's outcomes from before the release.
    pub(super) async fn add_history(&self, release: &StoredRelease, trial: &mut Trial) -> Result<()> {
        let days = [release.time - HISTORY, Timestamp::now()];
        for (digest, desk, tally) in self.journal.outcomes(&trial.name, 0..release.id, days).await? {
            if Some(digest) == trial.old {
                add(&mut trial.desks.entry(desk).or_default().earlier, tally);
            }
        }
        Ok(())
    }

    /// What is due for a release, with the reason for the log.
    async fn next_step(&self, round: &Round<'_>, release: &StoredRelease) -> Result<Option<(Verb, String)>> {
        let Round { state, gates, .. } = round;
        let is_served = release.rollout().is_some();
        let mut trials = if is_served { self.trials(state, release).await? } else { Vec::new() };
        for trial in trials.iter_mut().filter(|trial| may_be_worse(trial.total(|desk| desk.new))) {
            self.add_history(release, trial).await?;
            if let Some(figures) = trial.harm() {
                return Ok(Some((Verb::Abort, figures)));
            }
        }
        if release.state != ReleaseState::Staged {
            return Ok(None);
        }
        let outcomes = outcomes_in_stage(gates, release, &trials);
        let mut next = release.clone();
        let progress = |outcomes| Verb::Progress { stage: release.stage, outcomes };
        let wait = gates.advance(&mut next, outcomes);
        if wait.is_none() || next != *release {
            return Ok(Some((progress(outcomes), String::new())));
        } else if wait != Some(Wait::Confirmation) {
            return Ok(None);
        }
        let subscribers = round.subscribers.get_or_try_init(round.read_subscribers).await?;
        let reported = reported_in_stage(gates, release, &trials);
        let is_confirmed = self.untried(state, gates, release, &reported, subscribers).await?.is_empty();
        let reason = "its stage has confirmed it, so the bake begins".to_owned();
        Ok(is_confirmed.then_some((progress(StageOutcomes { is_confirmed, ..outcomes }), reason)))
    }

    async fn control(&self, read_subscribers: &ReadSubscribers) -> Result<()> {
        let state = self.state();
        if state.on_hold {
            return Ok(());
        }
        let gates = Gates::new(&state, Timestamp::now());
        let round = Round { state: &state, gates, read_subscribers, subscribers: OnceCell::new() };
        let mut steps = Vec::new();
        for release in state.releases.values().filter(|release| release.state != ReleaseState::Proposed) {
            tokio::task::consume_budget().await;
            if let Some((verb, reason)) = self.next_step(&round, release).await? {
                let command = Command::Release(ReleaseCommand::new(release, verb));
                steps.push(self.take_step(verb, WriteRequest::new(Actor::Controller, reason, command)));
            }
        }
        stream::iter(steps).buffer_unordered(STEPS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn take_step(&self, verb: Verb, write: WriteRequest) -> Result<()> {
        let reason = write.reason.clone();
        match self.write(write).await {
            Ok(written) if verb == Verb::Abort && written.outcome == crate::Outcome::Applied => {
                METRICS.harmful_releases.inc();
                tracing::warn!(revision = %written.revision, "aborted a release: {reason}");
            }
            // Another replica, or an admin, has just ended it.
            Err(error) if error.reason() == Reason::ProposalDecided => {}
            written => drop(written?),
        }
        Ok(())
    }

    /// Runs until the future is dropped.
    pub async fn control_releases(self: Arc<Self>, read_subscribers: ReadSubscribers) {
        loop {
            let began = Instant::now();
            // The writer reports a store that fails, and the next round tries again.
            if let Err(error) = self.control(&read_subscribers).await {
                tracing::debug!(%error, "cannot take releases further yet");
            }
            sleep((began.elapsed() * PAUSE_PER_WORK).clamp(PAUSE, PAUSE * PAUSE_PER_WORK)).await;
        }
    }
}
