//! Decides a reviewer's verdict on a release.

use super::obstacles::check_obstacles;
use super::steps::{carry_on, withdraw};
use crate::error::{Error, Reason, Result};
use crate::model::api::ReleaseState;
use crate::model::catalog::Scope;
use crate::model::skill::{DeskName, Digest};
use crate::server::state::{Actor, Context, Decision, Signature, StageOutcomes, State, StoredRelease};

/// How the id of a commit's author begins.
pub(crate) const GIT_AUTHOR: &str = "git:";

/// Stands for a commit's author among a release's. The name or address is hashed, since a row holds no free text.
pub(super) fn git_author(name: &str) -> String {
    format!("{GIT_AUTHOR}{}", Digest::of(name.trim().to_lowercase()))
}

impl StoredRelease {
    pub(crate) fn has_its_approvals(&self) -> bool {
        self.is_waived || self.approvals.len() >= self.approvals_needed as usize
    }

    /// Everyone who had a hand in its changes, each by id and name.
    pub(crate) fn authors(&self) -> impl Iterator<Item = (String, String)> {
        [(self.proposer.actor.clone(), self.proposer.actor_name.clone())].into_iter().chain(self.coauthors.clone())
    }
}

impl State {
    /// Whether a desk's writes become proposals. The narrowest scope's setting wins.
    pub(crate) fn reviews(&self, desk: &DeskName) -> bool {
        self.lineage(&Scope::Desk(desk.clone())).iter().rev().find_map(|scope| self.scope(scope).settings.review)
            == Some(true)
    }

    /// Refuses an approval by one of the release's authors, and a second one by the same person.
    pub fn check_approver(&self, actor: &Actor, release: &StoredRelease) -> Result<()> {
        let id = actor.id();
        let itself = (id.as_str(), actor.stored_name());
        let as_committer = [itself, self.person(itself)].map(|one| git_author(&self.name_of(one)));
        let is_author =
            |(id, name): (String, String)| self.is_own_change(actor, (&id, &name)) || as_committer.contains(&id);
        let fact = if release.authors().any(is_author) {
            "made"
        } else if release.approvals.iter().any(|approval| self.is_own_change(actor, approval.who())) {
            "approved already"
        } else {
            return Ok(());
        };
        let id = release.id;
        let message =
            format!("proposal {id} was {fact} by the person that this token counts as; someone else must approve it");
        Err(Error::new(Reason::PermissionDenied, message))
    }
}

pub(super) fn has_a_verdict(id: u64) -> Error {
    Error::new(Reason::ProposalDecided, format!("proposal {id} has a verdict already; `review show {id}` gives it"))
}

/// Adds an approval. With the last one that it needs, the release goes as far as its stages and windows allow.
pub(super) fn approve(state: &State, context: &Context, release: &StoredRelease, waives: bool) -> Result<Decision> {
    if waives && !matches!(context.actor, Actor::Root) {
        return Err(Error::new(Reason::PermissionDenied, "only the admin token file can waive an approval"));
    } else if !waives {
        state.check_approver(context.actor, release)?;
    }
    check_obstacles(state, context, release)?;
    let mut release = release.clone();
    release.approvals.push(context.signature());
    release.is_waived = waives;
    // The policy may have become stricter since the release was filed.
    release.approvals_needed = release.approvals_needed.max(state.policy().approvals);
    if release.has_its_approvals() {
        release.state = ReleaseState::Staged;
    }
    Ok(carry_on(state, context, release, StageOutcomes::default()))
}

/// Turns a release down. Some desks may have one that it replaced, which then opens again, paused.
pub(super) fn reject(state: &State, context: &Context, release: &StoredRelease) -> Decision {
    let mut decision = Decision::of([withdraw(release, ReleaseState::Rejected, context)]);
    let mut replaced = state.predecessors(release);
    while let Some(newest) = replaced.pop() {
        let reason = format!("release {}, which replaced it, was rejected", release.id);
        decision.edits.push(newest.stopped(ReleaseState::Paused, Signature { reason, ..context.signature() }, false));
        decision.warn(format!("some desks have release {}, which is now paused; resume it or abort it", newest.id));
        let its_own = state.predecessors(newest);
        replaced.retain(|older| !its_own.contains(older));
    }
    decision
}
