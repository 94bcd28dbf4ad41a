//! Takes an approved release as far as the stages and the windows allow at one time.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use jiff::Timestamp;

use super::windows::all_open_at;
use crate::model::catalog::{DeskSelector, Scope, Settings, Stage, Wave, Window};
use crate::model::skill::DeskName;
use crate::server::state::comparison::Tally;
use crate::server::state::{Change, State, StoredRelease};

/// What keeps a release from going further.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// These windows, by name. For shared skills, each lets its own desks go when it opens.
    Windows(Vec<String>),
    /// No desk of the stage is given the release, so none would try it.
    Canary,
    /// No desk of the stage has shown that it has one of the release's skills, so a bake would not try that.
    Confirmation,
    Bake {
        until: Timestamp,
    },
    Outcomes {
        have: u64,
        need: u32,
    },
    /// A new version fails more often than it succeeds, although that is not enough to abort it.
    Failing(Tally),
    /// The stage has no end of its own.
    Advance,
}

/// What desks have reported of a release in its present stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StageOutcomes {
    /// How many outcomes the stage's own desks have reported.
    pub count: u64,
    /// Whether each of its skills is on one of those desks, by a subscriber's confirmation or by an outcome.
    pub is_confirmed: bool,
    /// All outcomes of a new version that has failed more than once, and more often than not.
    pub failing: Option<Tally>,
}

/// Stands for all the desks that no stage, window or wave tells apart.
struct DeskClass {
    /// The name of one of them, or empty for the desks that the server has not heard of.
    name: String,
    settings: Arc<Settings>,
}

impl DeskClass {
    fn is_picked_by(&self, selectors: &[DeskSelector]) -> bool {
        selectors.iter().any(|selector| selector.picks(&self.name, &self.settings))
    }

    fn has(&self, release: &StoredRelease) -> bool {
        release.has_reached(&self.name, &self.settings)
    }
}

/// The policy at one time, ready to judge any number of releases.
pub(crate) struct Gates {
    state: State,
    now: Timestamp,
    closed: Vec<Window>,
    /// Finding them goes through every desk, so it waits until they are needed.
    classes: OnceLock<Vec<DeskClass>>,
}

impl Gates {
    pub fn new(state: &State, now: Timestamp) -> Self {
        let closed = state.windows().iter().filter(|window| window.closed_at(now).is_some()).cloned().collect();
        Self { state: state.clone(), now, closed, classes: OnceLock::new() }
    }

    fn classes(&self) -> &[DeskClass] {
        self.classes.get_or_init(|| {
            let state = &self.state;
            let of_policy = state.policy().stages.iter().map(|stage| &stage.desks);
            let of_policy = of_policy.chain(state.windows().iter().map(|window| &window.desks));
            let waves = state.releases_of(None).flat_map(|release| &release.waves).unique();
            let selectors = of_policy.chain(waves.flat_map(|wave| [&wave.desks, &wave.except])).flatten();
            let named: HashSet<_> = selectors.filter_map(DeskSelector::desk).collect();

            let class = |desk: &DeskName| DeskClass {
                name: desk.to_string(),
                settings: Arc::clone(&state.desk(desk).settings),
            };
            let unnamed = state.desks().filter(|(desk, _)| !named.contains(desk));
            let unnamed = unnamed.unique_by(|(_, data)| {
                (&data.settings.group, &data.settings.labels, data.settings.state.map(|one| one as u8))
            });
            let named = named.iter().copied().filter(|desk| !state.names_a_group(desk));
            let known = unnamed.map(|(desk, _)| desk).chain(named);
            let mut classes = known.filter(|desk| state.in_service(desk).is_ok()).map(class).collect_vec();
            if !state.declares_desks() {
                classes.push(DeskClass { name: String::new(), settings: Arc::default() });
            }
            classes
        })
    }

    /// The stages before the last. Only a new version of a shared skill is tried in stages.
    pub fn stages(&self, release: &StoredRelease) -> &[Stage] {
        let is_new = release.changes.iter().any(|one| one.after.as_shared().is_some() && one.after != one.before);
        if is_new { &self.state.policy().stages } else { &[] }
    }

    /// Whether a desk is in the stage that a release has come to, and in no earlier one.
    pub fn is_in_stage(&self, release: &StoredRelease, desk: &DeskName) -> bool {
        let settings = &self.state.desk(desk).settings;
        let picks = |stage: &Stage| stage.desks.iter().any(|selector| selector.picks(desk.as_str(), settings));
        self.stages(release).iter().position(picks) == Some(release.stage as usize)
    }

    /// Whether a desk is in a release's present stage, and is given some of the release.
    pub fn is_canary(&self, release: &StoredRelease, desk: &DeskName) -> bool {
        let stage = self.stages(release).get(release.stage as usize);
        stage.is_some_and(|stage| self.is_tried_in(release, stage, &Scope::Desk(desk.clone())))
    }

    fn is_tried_in(&self, release: &StoredRelease, stage: &Stage, scope: &Scope) -> bool {
        let name = if let Scope::Desk(desk) = scope { desk.as_str() } else { "" };
        let view = self.state.view_in(scope);
        stage.desks.iter().any(|selector| selector.picks(name, &view.desk.settings))
            && self.state.freeze_of(scope).is_none()
            && release.bears_on(&view)
    }

    /// Whether any desk of a stage is given some of a release.
    fn has_canary(&self, release: &StoredRelease, stage: &Stage) -> bool {
        let state = &self.state;
        // Desks of one class may differ in their lists and holds. The firm stands for the desks with no name.
        let of_classes = self.classes().iter().map(|class| class.name.parse().map_or(Scope::Firm, Scope::Desk));
        let known = state.desks().map(|(desk, _)| desk).filter(|desk| state.in_service(desk).is_ok());
        of_classes.chain(known.cloned().map(Scope::Desk)).any(|scope| self.is_tried_in(release, stage, &scope))
    }

    /// Adds waves and ends stages. `None` once nothing holds the release back from any desk.
    pub fn advance(&self, release: &mut StoredRelease, mut outcomes: StageOutcomes) -> Option<Wait> {
        let stages = self.stages(release);
        let has_shared = release.shared_changes().next().is_some();
        // A removal has no version that could report an outcome.
        let has_outcomes = release.shared_changes().any(|(.., skill)| skill.is_some());
        while let Some(stage) = stages.get(release.stage as usize) {
            let so_far = stages[..=release.stage as usize].iter().flat_map(|stage| stage.desks.clone()).collect();
            if let Some(wait) = self.send_wave(release, so_far) {
                return Some(wait);
            }
            if release.baking_since.is_none() && !self.has_canary(release, stage) {
                return Some(Wait::Canary);
            }
            if let Some(bake) = stage.bake {
                if release.baking_since.is_none() && !outcomes.is_confirmed {
                    return Some(Wait::Confirmation);
                }
                let until = release.baking_since.get_or_insert(self.now).checked_add(bake).unwrap_or(Timestamp::MAX);
                if self.now < until {
                    return Some(Wait::Bake { until });
                }
            }
            let need = if has_outcomes { stage.min_outcomes } else { 0 };
            if outcomes.count < need.into() {
                return Some(Wait::Outcomes { have: outcomes.count, need });
            } else if stage.bake.is_none() && need == 0 {
                return Some(Wait::Advance);
            } else if let Some(tally) = outcomes.failing {
                return Some(Wait::Failing(tally));
            }
            release.end_stage();
            outcomes = StageOutcomes { failing: outcomes.failing, ..StageOutcomes::default() };
        }
        if self.closed.is_empty() {
            return None;
        }
        let held_back = if has_shared { self.send_wave(release, vec![DeskSelector::All]) } else { None };
        held_back.or_else(|| self.windows_of_other_changes(release))
    }

    /// Lets the release reach those of these desks whose windows are open. Says what the rest wait for, if any do.
    fn send_wave(&self, release: &mut StoredRelease, desks: Vec<DeskSelector>) -> Option<Wait> {
        let lacking = self.classes().iter().filter(|class| class.is_picked_by(&desks) && !class.has(release));
        let is_behind_a_window =
            |class: &&DeskClass| self.closed.iter().any(|window| class.is_picked_by(&window.desks));
        let (held, let_through): (Vec<_>, Vec<_>) = lacking.partition(is_behind_a_window);
        if !let_through.is_empty() {
            let except = self.closed.iter().flat_map(|window| window.desks.clone()).collect();
            release.waves.push(Wave { desks, except });
        }
        self.closed_for(|selectors| held.iter().any(|class| class.is_picked_by(selectors)))
    }

    /// A change to anything but the shared skills is made in one step, so every desk that it affects must be open.
    fn windows_of_other_changes(&self, release: &StoredRelease) -> Option<Wait> {
        let others = release.changes.iter().filter(|change| change.after.as_shared().is_none());
        let scopes: HashSet<_> = others.filter_map(Change::affects).collect();
        self.closed_for(|selectors| {
            let picked = || self.classes().iter().filter(|class| class.is_picked_by(selectors));
            scopes.iter().any(|scope| match scope {
                Scope::Firm => picked().next().is_some(),
                Scope::Group(group) => picked().any(|class| class.settings.group.as_ref() == Some(group)),
                Scope::Desk(desk) => {
                    selectors.iter().any(|one| one.picks(desk.as_str(), &self.state.desk(desk).settings))
                }
            })
        })
    }

    fn closed_for(&self, holds: impl Fn(&[DeskSelector]) -> bool) -> Option<Wait> {
        let names = self.closed.iter().filter(|window| holds(&window.desks)).map(|window| window.name.clone());
        Some(names.collect_vec()).filter(|names| !names.is_empty()).map(Wait::Windows)
    }

    /// When all these windows are open. For shared skills, when each of them has been.
    pub fn opening(&self, release: &StoredRelease, names: &[String]) -> Option<Timestamp> {
        let windows = self.closed.iter().filter(|window| names.contains(&window.name)).collect_vec();
        if release.shared_changes().next().is_none() {
            return all_open_at(&windows, self.now);
        }
        windows.iter().map(|window| all_open_at(&[window], self.now)).collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    /// Whether `new` has reached every desk that has `old`.
    pub fn has_overtaken(&self, new: &StoredRelease, old: &StoredRelease) -> bool {
        self.classes().iter().all(|class| class.has(new) || !class.has(old))
    }
}

impl StoredRelease {
    pub(crate) fn end_stage(&mut self) {
        self.stage += 1;
        self.baking_since = None;
    }
}
