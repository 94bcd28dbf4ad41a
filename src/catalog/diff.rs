//! The difference between two views' catalogs, at a cost that follows what changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::{Either, EitherOrBoth, Itertools};

use super::{Resolved, Resolver, View};
use crate::skill::SkillName;

/// One step from one catalog to another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Put(Resolved),
    Remove(SkillName),
}

/// The steps from the catalog of `old` to that of `new`, by name. Each is worked out when asked for.
pub(crate) fn changes<'a>(old: &'a View, new: &'a View) -> impl Iterator<Item = Change> + Send + 'a {
    let names = match suspects(old, new) {
        Some(names) => Either::Left(names.into_iter()),
        None => Either::Right(old.names().merge(new.names()).dedup()),
    };
    let (mut before, mut after) = (Resolver::new(old), Resolver::new(new));
    names.filter_map(move |name| match (before.resolve(name), after.resolve(name)) {
        (old, new) if old == new => None,
        (_, Some(resolved)) => Some(Change::Put(resolved)),
        (_, None) => Some(Change::Remove(name.clone())),
    })
}

/// The only names that can resolve differently, or `None` if any can.
fn suspects<'a>(old: &'a View, new: &'a View) -> Option<BTreeSet<&'a SkillName>> {
    if old.shows_purged != new.shows_purged {
        return None;
    }
    let mut names = BTreeSet::new();
    for (before, after) in old.scopes().into_iter().zip(new.scopes()).filter(|(a, b)| !std::ptr::eq(*a, *b)) {
        if before.settings != after.settings {
            return None;
        }
        names.extend(differing(&before.overlays, &after.overlays));
        names.extend(differing(&before.own, &after.own));
        names.extend(differing(&before.pins, &after.pins));
    }
    if !Arc::ptr_eq(&old.shared, &new.shared) {
        if old.shared.skills.is_empty() {
            return None;
        }
        names.extend(old.shared.differences(&new.shared));
    }
    if !Arc::ptr_eq(&old.revoked, &new.revoked) {
        names.extend(differing(&old.revoked.by_name, &new.revoked.by_name));
    }
    if names.is_empty() {
        return Some(names);
    }
    // A skill that did not itself change has the same dependencies in both views, so the new
    // view's edges lead to every skill that a change can reach.
    let pinned = new.scopes().into_iter().flat_map(|scope| scope.pins.values()).map(|pin| &pin.skill.skill);
    let own_edges =
        new.desk.live().chain(pinned).flat_map(|skill| skill.manifest.depends.iter().map(|used| (used, skill.name())));
    let own_users = own_edges.into_group_map();
    let mut waiting = names.iter().copied().collect_vec();
    while let Some(name) = waiting.pop() {
        let shared = new.shared.users.get(name).into_iter().flatten();
        let own = own_users.get(name).into_iter().flatten().copied();
        waiting.extend(shared.chain(own).filter(|user| names.insert(user)));
    }
    Some(names)
}

fn differing<'a, V: PartialEq>(
    old: &'a BTreeMap<SkillName, V>,
    new: &'a BTreeMap<SkillName, V>,
) -> impl Iterator<Item = &'a SkillName> {
    old.iter().merge_join_by(new, |a, b| a.0.cmp(b.0)).filter_map(|pair| match pair {
        EitherOrBoth::Both((_, a), (_, b)) if a == b => None,
        pair => Some(pair.into_left().0),
    })
}
