//! What may have happened since a release was filed that must keep it from going further.

use std::sync::Arc;

use itertools::Itertools;

use super::holds;
use crate::error::{Error, Reason, Result};
use crate::server::state::{Change, Context, Edit, IncomingSkill, State, StoredRelease, admission};

/// Refuses to let a release go further if something has happened since it was filed that its checks did not see.
pub(super) fn check_obstacles(state: &State, context: &Context, release: &StoredRelease) -> Result<()> {
    let id = release.id;
    if let Some(desk) = &release.slot.desk {
        state.in_service(desk)?;
    }
    if state.is_stale(release) {
        let what = release.name().map_or("what it changes".into(), ToString::to_string);
        let message =
            format!("proposal {id} is stale: {what} has changed since; reject it, and have it proposed again");
        return Err(Error::new(Reason::ProposalStale, message));
    }
    if let Some(name) = state.revoked_since(release) {
        let message =
            format!("its version of {name} has been revoked, so desks would lose the skill; abort release {id}");
        return Err(Error::new(Reason::HeldBack, message));
    }
    for Change { before, after } in release.changes.iter() {
        let Some(new) = after.version() else { continue };
        let name = new.name();
        if let (Edit::Own { desk, skill: Some(own), .. }, Edit::Own { skill: old, .. }) = (after, before) {
            if own.archived {
                continue;
            } else if release.slot.desk.is_some()
                && old.as_ref().is_none_or(|old| old.archived)
                && state.shared.winner(name).is_some()
            {
                let message = format!("{name} has become one of the firm's skills; reject proposal {id}");
                return Err(Error::new(Reason::SharedSkill, message));
            }
            context.quota.check(desk, state.desk(desk), own)?;
        }
        let incoming = IncomingSkill { new, old: before.version().map(|old| &**old) };
        admission::check_skill(state, incoming).map_err(|fault| Error::from(fault).about(&format!("skill {name}")))?;
    }
    if release.is_mere_suggestion() {
        let is_rival = |other: &&Arc<StoredRelease>| {
            other.state.is_open()
                && !other.is_mere_suggestion()
                && release.name().is_some_and(|name| other.changes_shared(name))
        };
        if let Some(other) = state.releases_of(None).find(is_rival) {
            let message = format!("release {} is changing the same skill; decide about that one first", other.id);
            return Err(Error::new(Reason::HeldBack, message));
        }
    }
    check_later_freezes(state, release)
}

/// Refuses a pin or a move that would change a desk which has been frozen since the release was filed.
fn check_later_freezes(state: &State, release: &StoredRelease) -> Result<()> {
    let may_move = |change: &&Change| matches!(change.after, Edit::Pin { .. } | Edit::Settings { .. });
    let edits = release.changes.iter().filter(may_move).map(|change| change.edit_in(state)).collect_vec();
    let mut freezes = state.scopes.values().filter_map(|data| data.freeze.as_ref());
    if edits.is_empty() || !freezes.any(|freeze| freeze.revision.0 >= release.id) {
        return Ok(());
    }
    let checked = admission::check_moves(state, &edits).and_then(|()| {
        edits.iter().try_for_each(|edit| {
            let Edit::Pin { scope, name, pin } = edit else { return Ok(()) };
            holds::pin(state, scope, name, pin.as_ref(), false).map(drop)
        })
    });
    checked.map_err(|_| {
        let message = format!(
            "release {} would change a desk that has been frozen since; make it again, or thaw first",
            release.id
        );
        Error::new(Reason::HeldBack, message)
    })
}
