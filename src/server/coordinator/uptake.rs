//! Compares a release with what desks' subscribers have confirmed. Being given a version does not show that a desk has it.

use std::collections::BTreeSet;

use super::Coordinator;
use crate::error::Result;
use crate::model::api::Subscriber;
use crate::model::catalog::{Resolver, View};
use crate::model::skill::{DeskName, Digest, SkillName};
use crate::server::state::{Gates, State, StoredRelease};

/// The content digest of the version that a view gives under a name.
fn given(view: &View, name: &SkillName) -> Option<Digest> {
    Some(Resolver::new(view).resolve(name)?.usable().ok()?.content_digest)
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

    /// A desk of the release's present stage whose agent has it, by a subscriber's word.
    pub(super) async fn confirming_canary<'a>(
        &self,
        state: &State,
        gates: &Gates,
        release: &StoredRelease,
        subscribers: &'a [Subscriber],
    ) -> Result<Option<&'a DeskName>> {
        let names = || release.shared_changes().map(|(name, ..)| name);
        for subscriber @ Subscriber { desk, hidden, differences, .. } in subscribers {
            tokio::task::consume_budget().await;
            let is_on_its_machine = |name| !differences.contains(name) && hidden.iter().all(|one| one.name != *name);
            if !gates.is_canary(release, desk) || !names().any(is_on_its_machine) {
                continue;
            }
            let Some(confirmed) = self.confirmed_view(state, subscriber).await? else { continue };
            let now = state.view(desk);
            if names().all(|name| given(&confirmed, name) == given(&now, name)) {
                return Ok(Some(desk));
            }
        }
        Ok(None)
    }

    /// The desks that may still have a version which an abort took back.
    pub(super) async fn desks_behind_an_abort<'a>(
        &self,
        state: &State,
        release: &StoredRelease,
        subscribers: &'a [Subscriber],
    ) -> Result<BTreeSet<&'a DeskName>> {
        let mut desks = BTreeSet::new();
        for subscriber @ Subscriber { desk, acked_revision, sent_revision, .. } in subscribers {
            tokio::task::consume_budget().await;
            if !release.has_reached(desk.as_str(), &state.desk(desk).settings) {
                continue;
            }
            // It may have applied the release, and hung before it could say so.
            let is_silent = acked_revision.is_none_or(|acked| acked.0 < release.id) && sent_revision.0 >= release.id;
            let now = state.view(desk);
            let has_it = |confirmed: View| {
                let mut versions = release.shared_changes().filter_map(|(.., new)| Some(&new?.skill));
                versions.any(|new| {
                    let has = |view| given(view, new.name()) == Some(new.content_digest);
                    has(&confirmed) && !has(&now)
                })
            };
            if (is_silent && subscriber.lagging) || self.confirmed_view(state, subscriber).await?.is_some_and(has_it) {
                desks.insert(desk);
            }
        }
        Ok(desks)
    }
}
