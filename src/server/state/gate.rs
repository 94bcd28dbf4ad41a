//! The gate: between a command's edits and the state, it files as releases those that must wait.
//!
//! 1. `split` lets through what may never be slowed, and what needs no approval and gives no desk anything.
//! 2. `overtaken` finds the open releases that this command replaces.
//! 3. `grouping` makes one release of the shared skills that belong together. All other edits are one more.
//! 4. `decide/filing.rs` files them.

mod grouping;
mod overtaken;
mod split;

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;

use self::grouping::Group;
use super::decide::filing::{Draft, Origin, draft, file};
use super::decide::policy;
use super::decide::review::GIT_AUTHOR;
use super::{Action, Change, Command, Context, Control, Decision, Edit, Signature, State, StoredRelease, admission};
use crate::error::Result;
use crate::model::api::ReleaseState;
use crate::model::catalog::Place;
use crate::model::skill::SkillName;

impl Command {
    /// Runs the command's decider, then the admission checks on its decision, and then the gate.
    pub fn decide(&self, state: &State, context: &Context) -> Result<Decision> {
        // A change to the shared skills follows on those before it, whether or not desks have them yet.
        let follows_submitted = matches!(
            self,
            Self::Upload(_)
                | Self::Remove(_)
                | Self::Overlay { .. }
                | Self::Control(Control::Rollback { .. } | Control::Promote { .. })
        );
        let submitted = follows_submitted.then(|| state.submitted());
        let basis = submitted.as_ref().unwrap_or(state);
        let mut decision = self.ungated(basis, context)?;
        policy::check_selectors(state, &mut decision)?;
        let wants_approvals = |edit: &Edit| matches!(edit, Edit::Settings { settings, .. } if settings.releases.as_ref().is_some_and(|one| one.approvals > 0));
        if context.actor.is_anonymous() && decision.edits.iter().any(wants_approvals) {
            decision.warn("authentication is off, so whoever makes a change can approve it too");
        }
        admission::admit(basis, context, self.handling().checks, &decision)?;
        if matches!(self, Self::Release(_) | Self::Purge(_)) {
            return Ok(decision);
        }
        gate(state, context, self, decision)
    }
}

/// `decision` has passed admission.
fn gate(state: &State, context: &Context, command: &Command, mut decision: Decision) -> Result<Decision> {
    let approvals = state.policy().approvals;
    let has_gates = *state.policy() != Default::default() || !state.windows().is_empty();
    let mut drafts = Vec::new();
    let origin = Origin::of(&decision);
    match command {
        Command::Own(own) => {
            let is_reviewed = decision.wants_review || state.reviews(&own.desk);
            let is_the_desks = !has_gates || state.acts_as(context.actor, context.time, &own.desk);
            if decision.edits.is_empty() || (is_the_desks && !is_reviewed) {
                return Ok(decision);
            }
            let changes = decision.edits.drain(..).map(|edit| Change::new(state, edit)).collect();
            let mut release = draft(context, command.action(), changes, approvals.max(is_reviewed.into()));
            release.slot.desk = Some(own.desk.clone());
            drafts.push(Draft { release, edits: Vec::new() });
        }
        Command::Suggest(_) if decision.edits.is_empty() => return Ok(decision),
        Command::Suggest(suggestion) => {
            let changes = decision.edits.drain(..).map(|edit| Change::new(state, edit)).collect();
            let mut release = draft(context, Action::Suggest, changes, approvals.max(1));
            release.suggested_by = Some(suggestion.desk.clone());
            // Whoever issued the desk's token has seen it, and could have made the suggestion.
            release.coauthors.extend(state.issuer_of_desk(context.actor).filter(|_| approvals > 0));
            drafts.push(Draft { release, edits: Vec::new() });
        }
        _ if !has_gates && state.releases_of(None).next().is_none() => return Ok(decision),
        _ => drafts = hold_back(state, context, command, &origin, &mut decision),
    }
    file(state, context, &origin, drafts, decision)
}

/// Takes out of a decision the edits that may have to wait, and makes drafts of them.
fn hold_back(
    state: &State,
    context: &Context,
    command: &Command,
    origin: &Origin,
    decision: &mut Decision,
) -> Vec<Draft> {
    let split::Parts { at_once, shared, mut others } =
        split::split(state, context, std::mem::take(&mut decision.edits));
    decision.edits = at_once;
    let mut between = state.with(&decision.edits);
    if !decision.edits.is_empty() && !others.is_empty() && state.policy().approvals > 0 {
        decision.warn("the part that only takes away, or makes the rules stricter, is in effect already");
    }
    overtaken::replace_overtaken(state, context, command, &mut others, decision);
    if shared.is_empty() {
        decision.waiting.extend(already_waiting(state, command));
    }

    let (groups, unseen) = grouping::group(state, shared);
    between = between.with(&unseen);
    decision.edits.extend(unseen);
    let mut drafts = Vec::new();
    for group in groups {
        let (mut draft, ended) = draft_of_group(state, context, command.action(), origin, group);
        // A promoted skill leaves its desk only once the desk has the shared one.
        if let (Some(release), Command::Control(Control::Promote { .. })) = (&mut draft, command) {
            let archived = others.drain(..).map(|edit| Change::new(state, edit));
            release.changes = release.changes.iter().cloned().chain(archived).collect();
        }
        match draft {
            Some(release) => drafts.push(Draft { release, edits: ended }),
            None => decision.edits.extend(ended),
        }
    }
    if !others.is_empty() {
        let changes = others.into_iter().map(|edit| Change::new(&between, edit)).collect();
        let release = draft(context, command.action(), changes, state.policy().approvals);
        drafts.insert(0, Draft { release, edits: Vec::new() });
    }
    drafts
}

/// The open releases that have what an install or a rollback asks for already. That is not in effect, so the answer
/// must not be "unchanged".
fn already_waiting(state: &State, command: &Command) -> Vec<(u64, ReleaseState)> {
    let names: HashSet<&SkillName> = match command {
        Command::Upload(upload) => upload.skills.iter().map(|uploaded| uploaded.skill.name()).collect(),
        Command::Control(Control::Rollback { name, .. }) => HashSet::from([name]),
        _ => HashSet::new(),
    };
    let is_asked_for = |release: &&Arc<StoredRelease>| {
        release.shared_changes().any(|(name, place, _)| match command {
            Command::Scan { .. } => !place.source.is_uploaded(),
            _ => names.contains(name),
        })
    };
    let open = state.releases_of(None).filter(|release| release.state.is_open() && !release.is_mere_suggestion());
    open.filter(is_asked_for).map(|release| (release.id, release.state)).sorted_by_key(|(id, _)| *id).collect()
}

/// The release of a group, unless nothing is left to change, and the edits that end the releases which it replaces.
fn draft_of_group(
    state: &State,
    context: &Context,
    action: Action,
    origin: &Origin,
    group: Group<'_>,
) -> (Option<StoredRelease>, Vec<Edit>) {
    let by = Signature { reason: "a newer change to the same skills took its place".into(), ..context.signature() };
    let mut ended = Vec::new();
    for old in &group.replaced {
        match old.state {
            ReleaseState::Replaced => {}
            state if state.is_open() => {
                ended.push(old.stopped(ReleaseState::Replaced, by.clone(), !old.waves.is_empty()))
            }
            _ => ended.push(old.forgotten()),
        }
    }
    let changes = group.changes(state);
    if changes.is_empty() {
        return (None, ended);
    }
    let trusts_roots = state.policy().trusted.iter().any(|source| source == "roots");
    // Roots are trusted for their review in git, which an uncommitted edit has not had.
    let is_reviewed_in_git = |place: &Place| !place.source.is_uploaded() && !origin.is_uncommitted(place);
    let is_from_roots = group.edits.iter().filter_map(Edit::as_shared).all(|(_, place, _)| is_reviewed_in_git(place));
    // What lacked an approval, or was taken back, does not become trusted by being carried along.
    let carries_trusted = group.carried().all(|old| old.state.is_open() && old.approvals_needed == 0);
    let restores_released = changes.iter().all(|change| change.after == change.before);
    let taken_back = group.taken_back_before();
    let is_exempt = restores_released || (trusts_roots && is_from_roots && carries_trusted && taken_back.is_none());
    let mut release = draft(context, action, changes.into(), if is_exempt { 0 } else { state.policy().approvals });
    if let Some(old) = taken_back.filter(|_| release.state == ReleaseState::Staged && !restores_released) {
        let reason = format!("it has the files that were {} in release {}", old.state, old.id);
        release.state = ReleaseState::Paused;
        release.stopped_by = Some(Signature { reason, ..context.signature() });
    }
    // A commit builds on those before it, whose changes no desk has had in full.
    let earlier = group.replaced.iter().filter(|old| old.state.is_open()).flat_map(|old| &old.coauthors);
    release.coauthors.extend(earlier.filter(|(id, _)| id.starts_with(GIT_AUTHOR)).cloned());
    for old in group.carried() {
        release.coauthors.extend(old.authors());
    }
    release.coauthors.extend(origin.authors_of(&group.edits));
    let served = group.replaced.iter().filter(|old| old.rollout().is_some());
    release.replaces_from = served.map(|old| old.replaces_from.unwrap_or(old.id)).min();
    (Some(release), ended)
}
