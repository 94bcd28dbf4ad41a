//! Releases in words, as lists, reviews and explanations show them.

use std::sync::Arc;

use itertools::Itertools;

use super::{Gates, StageOutcomes, Wait};
use crate::model::api::{Proposal, Release, ReleaseState, Verdict};
use crate::model::catalog::{Explanation, Hold, RuleKind, Scope, View, short_list};
use crate::model::skill::{DeskName, Skill, SkillName};
use crate::server::state::comparison::Tally;
use crate::server::state::{Change, Edit, EntityKind, SharedChange, Signature, State, StoredRelease};

/// How many of a release's changes a list shows.
const LISTED_CHANGES: usize = 10;

impl StoredRelease {
    pub fn verdict(&self) -> Verdict {
        match self.state {
            ReleaseState::Proposed => Verdict::Pending,
            ReleaseState::Rejected => Verdict::Rejected,
            _ if self.has_its_approvals() => Verdict::Approved,
            _ => Verdict::Rejected,
        }
    }

    /// Whether it has reached a desk, and no pin, freeze or list keeps the desk from having it.
    pub fn is_served_to(&self, desk: &DeskName, view: &View) -> bool {
        let is_in_view =
            |(name, place, skill): SharedChange<'_>| view.pin(name).is_none() && view.shared.at(name, place) == skill;
        let is_usable = |(name, _, skill): SharedChange<'_>| {
            skill.is_none_or(|new| view.find(name).is_ok_and(|(_, given)| given == new.skill))
        };
        self.has_reached(desk.as_str(), &view.desk.settings)
            && self.shared_changes().all(is_in_view)
            && self.shared_changes().any(is_usable)
    }
}

impl State {
    fn label(&self, signature: &Signature) -> String {
        let name = self.name_of(signature.who());
        if name.is_empty() { signature.actor.clone() } else { name }
    }

    /// Whether a release that no desk has yet can no longer be made as it was shown. A change to the shared skills
    /// is not stale, since a newer one replaces it. A suggestion is not replaced, and so may be. Nor is a promotion,
    /// when the desk changes its skill.
    pub fn is_stale(&self, release: &StoredRelease) -> bool {
        let may_be =
            release.state.is_open() && (release.is_mere_suggestion() || release.shared_changes().next().is_none());
        let is_promotion =
            |change: &Change| release.state == ReleaseState::Proposed && matches!(change.after, Edit::Own { .. });
        release.changes.iter().any(|change| (may_be || is_promotion(change)) && change.is_stale_in(self))
    }

    /// A shared skill of which the release's version has been revoked since it was filed.
    pub(in crate::server::state) fn revoked_since<'a>(&self, release: &'a StoredRelease) -> Option<&'a SkillName> {
        let versions = release.changes.iter().filter(|change| !matches!(change.after, Edit::Own { .. }));
        let mut versions = versions.filter_map(|change| change.after.version());
        let is_revoked = |new: &&Arc<Skill>| {
            self.revoked.of(new.name()).any(|revoked| revoked.revision.0 > release.id && revoked.covers(new))
        };
        versions.find(is_revoked).map(|new| new.name())
    }

    pub fn proposal_of(&self, release: &StoredRelease) -> Proposal {
        let verdict = release.verdict();
        let decided_by = match verdict {
            Verdict::Approved => release.approvals.last(),
            Verdict::Rejected => release.stopped_by.as_ref(),
            _ => None,
        };
        let decided_by = decided_by.cloned().unwrap_or_default();
        let desk = if let Scope::Desk(desk) = release.scope() { Some(desk) } else { release.suggested_by.clone() };
        let digests = release.changes.iter().filter_map(|change| Some(change.after.version()?.content_digest));
        let mut changes = release.changes.iter().take(LISTED_CHANGES).filter_map(Change::describe).collect_vec();
        if release.changes.len() > LISTED_CHANGES {
            changes.push(format!("and {} more", release.changes.len() - LISTED_CHANGES));
        }
        Proposal {
            id: release.id,
            desk,
            name: release.name().cloned(),
            action: release.action.clone(),
            proposer: release.proposer.actor.clone(),
            proposer_name: self.name_of(release.proposer.who()),
            reason: release.proposer.reason.clone(),
            time: release.time,
            content_digest: release.name().and(digests.dedup().exactly_one().ok()),
            verdict,
            reviewer_name: self.name_of(decided_by.who()),
            reviewer: decided_by.actor,
            verdict_reason: decided_by.reason,
            stale: self.is_stale(release),
            changes,
            approvals_needed: release.approvals_needed,
            approved_by: release.real_approvals().iter().map(|approval| self.label(approval)).collect(),
            waived: release.is_waived,
        }
    }

    /// A release without its desks and its comparisons.
    pub fn report_of(&self, gates: &Gates, release: &StoredRelease, outcomes: StageOutcomes) -> Release {
        let mut until = None;
        let detail = match (release.state, &release.stopped_by) {
            (ReleaseState::Proposed, _) if self.is_stale(release) => "it is stale, and can only be rejected".into(),
            (ReleaseState::Proposed, _) => {
                format!("it waits for approval, and has {} of {}", release.approvals.len(), release.approvals_needed)
            }
            (ReleaseState::Staged, _) if let Some(name) = self.revoked_since(release) => {
                format!("its version of {name} has been revoked, so it can go no further")
            }
            (ReleaseState::Staged, _) => match gates.advance(&mut release.clone(), outcomes) {
                Some(Wait::Windows(names)) => {
                    until = gates.opening(release, &names);
                    format!("it waits for window {} to open", names.join(" and "))
                }
                Some(Wait::Bake { until: end }) => {
                    until = Some(end);
                    "it waits for its stage's bake to end".into()
                }
                Some(Wait::Outcomes { have, need }) => format!("it waits for outcomes, and has {have} of {need}"),
                Some(Wait::Canary) => "its stage has no desk, or only desks that are frozen, pinned or not allowed \
                                       it; an admin can advance it"
                    .into(),
                Some(Wait::Confirmation) => {
                    "it waits for a desk of its stage to confirm it, which begins the bake".into()
                }
                Some(Wait::Failing(Tally { successes, failures })) => format!(
                    "it has failed {failures} of {} times, so it waits for better outcomes, or for an admin to \
                     advance it",
                    successes + failures
                ),
                Some(Wait::Advance) => "it waits for an admin to advance it".into(),
                None => "it is about to reach every desk".into(),
            },
            (ReleaseState::Released, _) | (_, None) => "it has no stage or window left".into(),
            (state, Some(by)) => format!("it was {state} by {}: {}", self.label(by), by.reason),
        };
        let stages = gates.stages(release).len() as u32 + 1;
        let (stage, stages) = match release.state {
            ReleaseState::Released => (stages, stages),
            state if state.is_open() => (stages.min(release.stage + 1), stages),
            // It may have stopped under a policy that had more stages.
            _ => (release.stage + 1, stages.max(release.stage + 1)),
        };
        let proposal = self.proposal_of(release);
        Release {
            proposal,
            state: release.state,
            stage,
            stages,
            detail,
            until,
            desks: Vec::new(),
            outcomes: Vec::new(),
        }
    }

    /// The releases that have ended, and that keep desks from having what a root has.
    fn overriding_roots(&self) -> impl Iterator<Item = (&Arc<StoredRelease>, String)> {
        let ended = self.releases_of(None).filter(|one| !one.state.is_open() && one.state != ReleaseState::Replaced);
        ended.map(|release| {
            let StoredRelease { id, state, .. } = &**release;
            let names = short_list(release.shared_changes().map(|(name, ..)| name).unique());
            let detail = match &release.suggested_by {
                Some(desk) => {
                    format!("{names} is served as desk {desk} suggested in release {id}, until its files change")
                }
                None => {
                    format!("release {id} was {state}, so {names} is not served as its root has it, until that changes")
                }
            };
            (release, detail)
        })
    }

    pub(in crate::server::state) fn release_holds(&self) -> impl Iterator<Item = Hold> {
        let kind = EntityKind::Release.to_string();
        let hold = move |(release, detail): (&Arc<StoredRelease>, _)| Hold {
            kind: kind.clone(),
            scope: Scope::Firm,
            name: release.name().cloned(),
            detail,
        };
        self.overriding_roots().map(hold)
    }

    /// Adds to an explanation the releases that bear on what a desk has under its name.
    pub fn explain_releases(&self, desk: &DeskName, why: &mut Explanation) {
        let name = why.name.clone();
        let view = self.view(desk);
        let lineage = self.lineage(&Scope::Desk(desk.clone()));
        let is_about_it = |change: &Change| {
            change.after.skill_name() == Some(&name) && lineage.contains(&change.after.affected_scope())
        };
        let releases = self.releases_of(None).chain(self.releases_of(Some(desk))).sorted_by_key(|release| release.id);
        for release in releases.filter(|release| release.changes.iter().any(is_about_it)) {
            let has_it = release.is_served_to(desk, &view);
            let StoredRelease { id, state, .. } = &**release;
            if has_it && (state.is_open() || *state == ReleaseState::Replaced) {
                why.note(RuleKind::Release, format!("the desk has release {id}, which is {state}"));
            } else if state.is_open() {
                why.note(RuleKind::Release, format!("release {id} is {state}, and the desk does not have it"));
            }
        }
        for (_, detail) in self.overriding_roots().filter(|(release, _)| release.changes_shared(&name)) {
            why.note(RuleKind::Release, detail);
        }
    }
}
