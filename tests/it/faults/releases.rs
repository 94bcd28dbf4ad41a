//! Which desks may have each published version, by the rules of docs/releases.md and with none of the product's code.
//!
//! It goes by what clients asked for, in the log's order and at the log's times. A step that the rules forbid changes
//! nothing here, even if the server took it. A revision of the controller's only says when to look at the clock, or
//! that a desk has confirmed the release, which begins a bake.

use imbl::{OrdMap, OrdSet};
use jiff::{SignedDuration, Timestamp};

use super::history::{Closing, DESKS, Op, Record, Step, Write};

/// Each of [`DESKS`] is a stage, in that order. All but the last bake for this long.
pub const BAKE: SignedDuration = SignedDuration::from_millis(700);
const LAST_STAGE: usize = DESKS.len() - 1;

/// Why a desk may not have a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Approval,
    Stage,
    Window,
    Abort,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Proposed,
    Staged,
    Paused,
    Released,
    Replaced,
    Aborted,
}

#[derive(Clone)]
pub struct Release {
    /// The id of the write that published it.
    pub version: String,
    pub names: Vec<String>,
    /// The desks that it has come to, even if it was taken back.
    pub reached: OrdSet<&'static str>,
    author: String,
    is_approved: bool,
    state: State,
    stage: usize,
    baking_since: Option<Timestamp>,
}

impl Release {
    pub fn hold(&self, desk: &str) -> Option<Hold> {
        match () {
            () if !self.is_approved => Some(Hold::Approval),
            () if self.state == State::Aborted => Some(Hold::Abort),
            () if self.reached.contains(desk) => None,
            () if DESKS[..=self.stage].contains(&desk) => Some(Hold::Window),
            () => Some(Hold::Stage),
        }
    }

    fn is_open(&self) -> bool {
        matches!(self.state, State::Proposed | State::Staged | State::Paused)
    }

    fn end_stage(&mut self) {
        (self.stage, self.baking_since) = (LAST_STAGE.min(self.stage + 1), None);
    }

    /// Takes it as far as it may go at this time, and says whether a bake ended.
    fn go_on(&mut self, windows: &[Closing], now: Timestamp) -> bool {
        let is_open = |desk: &&str| !windows.iter().any(|one| one.desk == *desk && one.span.contains(&now));
        let first = self.stage;
        self.state = State::Staged;
        loop {
            let due = &DESKS[..=self.stage];
            self.reached.extend(due.iter().copied().filter(is_open));
            if self.reached.len() < due.len() {
                break;
            } else if self.stage == LAST_STAGE {
                self.state = State::Released;
                break;
            } else if self.baking_since.is_none_or(|since| now < since + BAKE) {
                break;
            }
            self.end_stage();
        }
        self.stage > first
    }
}

#[derive(Clone, Default)]
pub struct Releases {
    /// By the revision that filed each, which is its id. Any two have the same names, or none in common.
    pub all: OrdMap<u64, Release>,
    /// Whether the controller has ended a bake.
    pub has_baked: bool,
    windows: Vec<Closing>,
}

impl Releases {
    /// `write` is the client's write that made this revision, if one did.
    pub fn apply(&mut self, record: &Record, write: Option<&Write>) {
        match write.map(|write| (&write.op, &write.actor)) {
            Some((Op::Policy { windows }, _)) => self.windows.clone_from(windows),
            Some((Op::Publish { names }, author)) => {
                self.end_where(State::Replaced, |_, old| old.names == *names && old.is_open());
                let release = Release {
                    version: record.reason.clone(),
                    names: names.clone(),
                    reached: OrdSet::new(),
                    author: author.clone(),
                    is_approved: false,
                    state: State::Proposed,
                    stage: 0,
                    baking_since: None,
                };
                self.all.insert(record.revision, release);
            }
            Some((Op::Steer { release, step }, actor)) => self.steer(*release, *step, actor, record.time),
            Some(_) => {}
            None => {
                let release = record.progressed.and_then(|id| self.all.get_mut(&id));
                if let Some(release) = release.filter(|release| release.state == State::Staged) {
                    // With every desk of the stage reached, all that the controller can have seen is a confirmation.
                    if release.reached.len() > release.stage {
                        release.baking_since.get_or_insert(record.time);
                    }
                    self.has_baked |= release.go_on(&self.windows, record.time);
                }
            }
        }
    }

    fn steer(&mut self, id: u64, step: Step, actor: &str, now: Timestamp) {
        let Some(release) = self.all.get_mut(&id) else { return };
        match (step, release.state) {
            (Step::Approve, State::Proposed) if actor != release.author => {
                release.is_approved = true;
                release.go_on(&self.windows, now);
            }
            (Step::Advance, State::Staged) => {
                release.end_stage();
                release.go_on(&self.windows, now);
            }
            (Step::Pause, State::Staged) => release.state = State::Paused,
            (Step::Resume, State::Staged | State::Paused) => _ = release.go_on(&self.windows, now),
            (Step::Force, State::Staged | State::Paused) => {
                (release.state, release.reached) = (State::Released, DESKS.into_iter().collect());
            }
            (Step::Abort, State::Proposed | State::Staged | State::Paused | State::Replaced) => {
                let names = release.names.clone();
                let is_replaced = |old: &Release| old.names == names && old.state == State::Replaced;
                self.end_where(State::Aborted, |other, old| other == id || (other < id && is_replaced(old)));
            }
            _ => {}
        }
    }

    fn end_where(&mut self, state: State, picks: impl Fn(u64, &Release) -> bool) {
        for (id, _) in self.all.clone().iter().filter(|(id, release)| picks(**id, release)) {
            self.all[id].state = state;
        }
    }

    /// Whether a step would find its work done: the release is not paused, or has no stage left to end.
    pub fn is_idle(&self, id: u64, step: Step) -> bool {
        self.all.get(&id).is_some_and(|release| {
            release.state == State::Staged
                && (step == Step::Resume || (step == Step::Advance && release.stage == LAST_STAGE))
        })
    }
}
