//! Reads of what belongs to scopes: settings, overlays, and the list of desks.

use std::collections::BTreeMap;

use super::Coordinator;
use crate::catalog::{DeskSummary, Overlay, Revision, Scope, ScopeOverlay, Settings};
use crate::skill::{DeskName, SkillName};

impl Coordinator {
    /// The settings of a scope and of those that it inherits from, widest first.
    pub fn settings(&self, scope: &Scope) -> (Revision, Vec<(Scope, Settings)>) {
        let state = self.state();
        let with_settings = |scope: Scope| (scope.clone(), Settings::clone(&state.scope(&scope).settings));
        (state.head.revision, state.lineage(scope).into_iter().map(with_settings).collect())
    }

    /// The overlays of a scope and of those that it inherits from, widest first.
    pub fn overlays(&self, scope: &Scope, only: Option<&SkillName>) -> Vec<ScopeOverlay> {
        let state = self.state();
        let mut found = Vec::new();
        for scope in state.lineage(scope) {
            for (name, overlay) in
                state.scope(&scope).overlays.iter().filter(|(name, _)| only.is_none_or(|only| only == *name))
            {
                found.push(ScopeOverlay { scope: scope.clone(), name: name.clone(), overlay: Overlay::clone(overlay) });
            }
        }
        found
    }

    /// The desks that have anything of their own, and those in `subscribers`.
    pub fn desks(&self, mut subscribers: BTreeMap<DeskName, u32>) -> Vec<DeskSummary> {
        let state = self.state();
        for (scope, data) in &state.scopes {
            let is_bare = *data.settings == Settings::default() && data.overlays.is_empty() && data.own.is_empty();
            if let (Scope::Desk(desk), false) = (scope, is_bare) {
                subscribers.entry(desk.clone()).or_default();
            }
        }
        let summary = |(name, subscribers)| {
            let data = state.desk(&name);
            let (own_skills, overlays) = (data.live().count() as u32, data.overlays.len() as u32);
            DeskSummary { name, group: data.settings.group.clone(), own_skills, overlays, subscribers }
        };
        subscribers.into_iter().map(summary).collect()
    }
}
