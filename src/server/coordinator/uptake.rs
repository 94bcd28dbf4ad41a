//! Compares a release with what desks' subscribers have confirmed. Being given a version does not show that a desk has it.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;

use super::Coordinator;
use crate::error::Result;
use crate::model::api::Subscriber;
use crate::model::catalog::{Resolver, SharedSkill, View};
use crate::model::skill::{DeskName, Digest, SkillName};
use crate::server::state::{Edit, Gates, State, StoredRelease};

/// The content digest of the version that a view gives under a name.
fn given(view: &View, name: &SkillName) -> Option<Digest> {
    Some(Resolver::new(view).resolve(name)?.usable().ok()?.content_digest)
}

/// The new versions in a release, by name. If it has none, as when it only removes skills, the names that it changes.
fn to_try(release: &StoredRelease) -> Vec<(&SkillName, Option<&Arc<SharedSkill>>)> {
    let version = |edit: &Edit| edit.version().map(|skill| skill.content_digest);
    let changed = release.changes.iter().filter(|change| version(&change.before) != version(&change.after));
    let shared = changed.filter_map(|change| change.after.as_shared());
    let new = shared.filter(|(.., new)| new.is_some()).map(|(name, _, new)| (name, new)).collect_vec();
    if new.is_empty() { release.shared_changes().map(|(name, ..)| (name, None)).collect() } else { new }
}

impl Coordinator {
    /// The view behind the catalog that a subscriber last confirmed.
    async fn confirmed_view(&self, state: &State, subscriber: &Subscriber) -> Result<Option<View>> {
        // Another replica's subscriber may be ahead of this state.
        let Some(acked) = subscriber.acked_revision.map(|acked| acked.min(state.head.revision)) else {
            return Ok(None);
        };
        self.journal.view_at(state, &subscriber.desk, acked).await.map(Some)
    }

    /// The skills of a release that no desk of its present stage has shown to have, by a confirmation or an outcome.
    pub(super) async fn untried<'a>(
        &self,
        state: &State,
        gates: &Gates,
        release: &'a StoredRelease,
        reported: &[&SkillName],
        subscribers: &[Subscriber],
    ) -> Result<Vec<&'a SkillName>> {
        let mut untried = to_try(release);
        untried.retain(|(name, _)| !reported.contains(name));
        for subscriber @ Subscriber { desk, hidden, differences, .. } in subscribers {
            tokio::task::consume_budget().await;
            if untried.is_empty() {
                break;
            } else if !gates.is_canary(release, desk) {
                continue;
            }
            let Some(confirmed) = self.confirmed_view(state, subscriber).await? else { continue };
            let now = state.view(desk);
            untried.retain(|(name, new)| {
                let has = given(&confirmed, name);
                let is_on_its_machine = !differences.contains(name) && hidden.iter().all(|one| one.name != **name);
                // No desk can try a version that another skill shadows.
                let wanted = new.filter(|new| now.shared.winner(name).is_some_and(|winner| winner.place == new.place));
                !match wanted {
                    Some(new) => has == Some(new.skill.content_digest) && is_on_its_machine,
                    None => has == given(&now, name),
                }
            });
        }
        Ok(untried.into_iter().map(|(name, _)| name).unique().collect())
    }

    /// The desks that may still have a version which an abort took back: the release's own, or one that it replaced.
    pub(super) async fn desks_behind_an_abort<'a>(
        &self,
        state: &State,
        release: &StoredRelease,
        subscribers: &'a [Subscriber],
    ) -> Result<BTreeSet<&'a DeskName>> {
        let first = release.replaces_from.unwrap_or(release.id);
        let mut desks = BTreeSet::new();
        for subscriber @ Subscriber { desk, acked_revision, sent_revision, lagging, .. } in subscribers {
            tokio::task::consume_budget().await;
            let Some(acked) = acked_revision.filter(|acked| acked.0 >= first) else {
                // It may have applied the release, and hung before it could say so.
                let was_sent =
                    sent_revision.0 >= first && release.has_reached(desk.as_str(), &state.desk(desk).settings);
                if was_sent && *lagging {
                    desks.insert(desk);
                }
                continue;
            };
            if acked >= state.head.revision {
                continue;
            }
            let Some(confirmed) = self.confirmed_view(state, subscriber).await? else { continue };
            let layer = self.journal.shared_at(state, acked).await?;
            let replaced = layer.rollouts.iter().filter(|rollout| (first..release.id).contains(&rollout.id));
            let replaced = replaced.flat_map(|rollout| rollout.skills());
            let own = release.shared_changes().filter_map(|(.., new)| new);
            let now = state.view(desk);
            let is_left = |version: &Arc<SharedSkill>| {
                let name = version.skill.name();
                let has = |view| given(view, name) == Some(version.skill.content_digest);
                release.changes_shared(name) && has(&confirmed) && !has(&now)
            };
            if own.chain(replaced).any(is_left) {
                desks.insert(desk);
            }
        }
        Ok(desks)
    }
}
