//! A release as it is stored. Its changes are edits, and so is the release itself. `state::release` says how it works.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;

use super::{Change, Edit};
use crate::model::api::ReleaseState;
use crate::model::catalog::{Place, Revision, Rollout, Scope, Settings, SharedSkill, Wave};
use crate::model::skill::{DeskName, SkillName};
use crate::server::state::{State, StoredActor};

/// The key of a release's row. A later release reuses it, so that a start reads no old releases.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Slot {
    /// The desk, for a write to one of its own skills. `None` for every other release.
    pub desk: Option<DeskName>,
    pub number: u32,
}

/// Who did something to a release, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Signature {
    pub actor: String,
    pub actor_name: String,
    pub reason: String,
}

impl Signature {
    pub fn who(&self) -> StoredActor<'_> {
        (&self.actor, &self.actor_name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StoredRelease {
    /// The revision that filed it.
    pub id: u64,
    pub slot: Slot,
    pub state: ReleaseState,
    /// The action of the command that made the changes.
    pub action: String,
    pub time: Timestamp,
    pub proposer: Signature,
    /// The others who may not approve it, each by id and name, such as the authors of changes that it took over.
    pub coauthors: BTreeSet<(String, String)>,
    /// The desk whose agent suggested this change to a shared skill.
    pub suggested_by: Option<DeskName>,
    /// Never empty. Only a purge alters them, so an approval is of exactly what was shown.
    pub changes: Arc<[Change]>,
    pub approvals_needed: u32,
    pub approvals: Vec<Signature>,
    /// Whether the last of `approvals` is the root key's waiver, which stands in for all that were lacking.
    pub is_waived: bool,
    /// Of its pause, rejection, abort or replacement.
    pub stopped_by: Option<Signature>,
    /// An index into the policy's stages. Past their end is the last stage, of all other desks.
    pub stage: u32,
    /// When that stage's bake began: all its desks had been given the release, and some had confirmed it.
    pub baking_since: Option<Timestamp>,
    /// The desks that its shared skills have reached.
    pub waves: Vec<Wave>,
    /// The first of the releases that it replaced, directly or not, and that had reached some desks.
    pub replaces_from: Option<u64>,
    /// Whether it stays in the state although it has ended. That is so in two cases:
    ///
    /// - It was replaced, and some desks keep it until its successor reaches them.
    /// - A root has other files than those that are served, and a scan must not take that for a new change. So it is
    ///   after a change on disk was aborted or rejected, and after a suggestion for a skill on disk was released.
    pub lingers: bool,
}

impl StoredRelease {
    pub fn is_in_state(&self) -> bool {
        self.state.is_open() || self.lingers
    }

    /// The approvals that people gave, which a waiver is not.
    pub fn real_approvals(&self) -> &[Signature] {
        &self.approvals[..self.approvals.len().saturating_sub(self.is_waived.into())]
    }

    /// What desks' views need of it, if any desk has it.
    pub fn rollout(&self) -> Option<Rollout> {
        let is_served = self.state.is_open() || (self.state == ReleaseState::Replaced && self.lingers);
        let owned = |(name, place, skill): SharedChange<'_>| (name.clone(), place.clone(), skill.cloned());
        let changes = || self.shared_changes().map(owned).collect();
        (is_served && !self.waves.is_empty()).then(|| Rollout {
            id: self.id,
            waves: self.waves.clone(),
            changes: changes(),
        })
    }

    /// The new value of each place in the shared layer that it changes.
    pub fn shared_changes(&self) -> impl Iterator<Item = SharedChange<'_>> {
        self.changes.iter().filter_map(|change| change.after.as_shared())
    }

    pub fn changes_shared(&self, name: &SkillName) -> bool {
        self.shared_changes().any(|(changed, ..)| changed == name)
    }

    pub fn has_reached(&self, desk: &str, settings: &Settings) -> bool {
        self.waves.iter().any(|wave| wave.reaches(desk, settings))
    }

    /// The one scope that all its changes are in, or else the firm.
    pub fn scope(&self) -> Scope {
        self.changes.iter().map(|change| change.after.affected_scope()).all_equal_value().unwrap_or(Scope::Firm)
    }

    /// The one skill that all its changes are about, if there is one.
    pub fn name(&self) -> Option<&SkillName> {
        self.changes.iter().map(|change| change.after.skill_name()).all_equal_value().ok()?
    }

    /// Whether it is a suggestion that no reviewer has agreed to. Such a one has no bearing on other changes.
    pub fn is_mere_suggestion(&self) -> bool {
        self.suggested_by.is_some() && self.state == ReleaseState::Proposed
    }

    pub fn changes_a_root(&self) -> bool {
        self.shared_changes().any(|(_, place, _)| !place.source.is_uploaded())
    }

    /// This release, paused or ended.
    pub fn stopped(&self, state: ReleaseState, by: Signature, lingers: bool) -> Edit {
        Self { state, stopped_by: Some(by), lingers, ..self.clone() }.into()
    }

    /// The edit that takes a release which has ended out of the state.
    pub fn forgotten(&self) -> Edit {
        Self { lingers: false, ..self.clone() }.into()
    }
}

impl From<StoredRelease> for Edit {
    fn from(release: StoredRelease) -> Self {
        Self::Release(Arc::new(release))
    }
}

/// A name, a place, and the shared skill that is there, if any.
pub(crate) type SharedChange<'a> = (&'a SkillName, &'a Place, Option<&'a Arc<SharedSkill>>);

impl State {
    pub(super) fn apply_release(&mut self, revision: Revision, release: Arc<StoredRelease>) {
        let slot = release.slot.clone();
        if slot.desk.is_none() {
            let shared = Arc::make_mut(&mut self.shared);
            shared.revision = shared.revision.max(revision);
            shared.rollouts.set(slot.number, release.rollout());
        }
        match release.is_in_state() {
            true => self.releases.insert(slot, release),
            false => self.releases.remove(&slot),
        };
    }
}
