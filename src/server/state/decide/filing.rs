//! Files new releases. One that nothing holds back is made at once, and leaves no trace. Each of the others gets a
//! revision of its own, which is its id.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use itertools::Itertools;

use super::{review, steps};
use crate::error::{Error, Reason, Result};
use crate::model::api::ReleaseState;
use crate::model::catalog::Place;
use crate::model::skill::DeskName;
use crate::server::state::{
    Action, Change, Checkouts, Context, Decision, Edit, Gates, Slot, StageOutcomes, State, StoredRelease,
};

/// How many of a desk's proposals may wait at once, and how many of its suggestions.
const DESK_SLOTS: usize = 100;

/// A release that has no id and no slot yet, with the edits that end those it replaces.
pub(crate) struct Draft {
    pub release: StoredRelease,
    pub edits: Vec<Edit>,
}

/// A release that is proposed, or staged if it needs no approval.
pub(crate) fn draft(context: &Context, action: Action, changes: Arc<[Change]>, approvals_needed: u32) -> StoredRelease {
    StoredRelease {
        id: u64::MAX,
        slot: Slot { desk: None, number: 0 },
        state: if approvals_needed > 0 { ReleaseState::Proposed } else { ReleaseState::Staged },
        action: action.to_string(),
        time: context.time,
        proposer: context.signature(),
        coauthors: BTreeSet::new(),
        suggested_by: None,
        changes,
        approvals_needed,
        approvals: Vec::new(),
        is_waived: false,
        stopped_by: None,
        stage: 0,
        baking_since: None,
        waves: Vec::new(),
        replaces_from: None,
        lingers: false,
    }
}

/// Makes at once the drafts that nothing holds back, and gives each of the others an id, a slot and a revision.
pub(crate) fn file(
    state: &State,
    context: &Context,
    origin: &Origin,
    drafts: Vec<Draft>,
    mut decision: Decision,
) -> Result<Decision> {
    let between = state.with(&decision.edits);
    let gates = Gates::new(&between, context.time);
    let mut waiting = Vec::new();
    for Draft { mut release, mut edits } in drafts {
        if release.state == ReleaseState::Staged {
            let replaced = between.with(&edits);
            edits.extend(steps::step(&replaced, &gates, &mut release, StageOutcomes::default()));
        }
        match release.state {
            ReleaseState::Released => decision.edits.extend(edits),
            _ => waiting.push(Draft { release, edits }),
        }
    }
    decision.edits = last_of_each(std::mem::take(&mut decision.edits));
    decision.checkouts = origin.checkouts_of(&decision.edits);

    let first_id = state.head.revision.0 + 1 + u64::from(!decision.edits.is_empty());
    let desk = waiting.first().and_then(|draft| draft.release.slot.desk.clone());
    let slots =
        (0..).map(|number| Slot { desk: desk.clone(), number }).filter(|slot| !state.releases.contains_key(slot));
    for ((Draft { release, mut edits }, id), slot) in waiting.into_iter().zip(first_id..).zip(slots) {
        check_room(state, &release)?;
        decision.waiting.push((id, release.state));
        let action = (release.state == ReleaseState::Proposed).then_some(Action::Propose);
        edits.push(StoredRelease { id, slot, ..release }.into());
        let edits = last_of_each(edits);
        decision.further.push(Decision { action, checkouts: origin.checkouts_of(&edits), ..Decision::of(edits) });
    }
    Ok(decision)
}

fn check_room(state: &State, new: &StoredRelease) -> Result<()> {
    let Some(desk): Option<&DeskName> = new.slot.desk.as_ref().or(new.suggested_by.as_ref()) else { return Ok(()) };
    let waiting = state.releases_of(new.slot.desk.as_ref());
    if waiting.filter(|old| old.state.is_open() && old.suggested_by == new.suggested_by).count() < DESK_SLOTS {
        return Ok(());
    }
    let message = format!("desk {desk} is at its limit of {DESK_SLOTS} waiting proposals; have some reviewed");
    Err(Error::new(Reason::QuotaExceeded, message))
}

/// How a scan's edits stand to git, by place, so that each revision which gets some of them can say the same.
#[derive(Default)]
pub(crate) struct Origin {
    checkouts: Checkouts,
    uncommitted: HashSet<Place>,
}

impl Origin {
    pub fn of(Decision { checkouts, edits, .. }: &Decision) -> Self {
        let places = checkouts.uncommitted.iter().filter_map(|index| edits.get(*index as usize)?.as_shared());
        Self { checkouts: checkouts.clone(), uncommitted: places.map(|(_, place, _)| place.clone()).collect() }
    }

    /// Whether the skill at a place differs from the commit that its root is at.
    pub fn is_uncommitted(&self, place: &Place) -> bool {
        self.uncommitted.contains(place)
    }

    fn checkouts_of(&self, edits: &[Edit]) -> Checkouts {
        let is_uncommitted = |edit: &Edit| {
            let of_release = edit.as_release().filter(|release| release.state.is_open()).into_iter();
            let mut changes =
                edit.as_shared().into_iter().chain(of_release.flat_map(|release| release.shared_changes()));
            changes.any(|(_, place, _)| self.is_uncommitted(place))
        };
        let uncommitted = edits.iter().positions(is_uncommitted).map(|index| index as u32).collect();
        Checkouts { uncommitted, commits: self.checkouts.commits.clone(), compared: self.checkouts.compared.clone() }
    }

    /// The authors of the commits that have these edits, each by name and by address.
    pub fn authors_of<'a>(&'a self, edits: &'a [Edit]) -> impl Iterator<Item = (String, String)> {
        let places = edits.iter().filter_map(Edit::as_shared).map(|(_, place, _)| place);
        let committed = places.filter(|place| !self.is_uncommitted(place));
        let commits = committed.filter_map(|place| self.checkouts.compared.get(&place.source));
        let authors = commits.filter_map(|commit| commit.author.strip_suffix('>')?.rsplit_once('<'));
        let names = authors.flat_map(|(name, address)| [name, address]).filter(|name| !name.trim().is_empty());
        names.map(|name| (review::git_author(name), String::new()))
    }
}

/// Drops each edit of a release or of settings that a later one of the same entity overrides.
fn last_of_each(edits: Vec<Edit>) -> Vec<Edit> {
    let mut slots = HashSet::new();
    let mut scopes = HashSet::new();
    let is_last = |edit: &Edit| match edit.as_release() {
        Some(release) => slots.insert(release.slot.clone()),
        None => !matches!(edit, Edit::Settings { .. }) || scopes.insert(edit.affected_scope()),
    };
    let mut kept = edits.into_iter().rev().filter(is_last).collect_vec();
    kept.reverse();
    kept
}
