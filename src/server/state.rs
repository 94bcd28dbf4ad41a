//! The coordinator's state machine. It is pure, so the writer, a replica and a restore all reach the same state.
//!
//! 1. `actor` and `blocks` give the caller's roles. `access` checks that they have
//!    the permission that `command` lists for a [`Command`].
//! 2. [`Command::decide`] calls a decider in `decide/`, which returns a [`Decision`]: some edits, and warnings.
//! 3. `admission` refuses edits that must never go live, whichever command made them.
//! 4. The `gate` turns the edits that must wait into a `release`.
//! 5. [`State::apply`], in `edit`, applies each [`Edit`] to a copy of the state.
//!
//! `holds`, `purges`, `versions` and `views` answer questions about a state. `comparison` tests whether a release's
//! outcomes are worse than the old version's.

mod access;
mod actor;
mod admission;
mod blocks;
mod command;
pub(crate) mod comparison;
mod decide;
mod decision;
mod edit;
mod gate;
mod holds;
mod kinds;
mod position;
mod purges;
mod release;
mod versions;
mod views;

use std::sync::{Arc, LazyLock};

use imbl::OrdMap;
use itertools::Itertools;
use smol_str::SmolStr;

pub(crate) use access::{Permission, check_in_service, sole_desk};
pub(crate) use actor::{Actor, Jwt, StoredActor, Subject, Token, expired, no_token, on_hold, unknown_token};
pub(crate) use admission::check_skill;
pub(crate) use command::{Command, Control};
pub(crate) use decide::own::{OwnCommand, OwnWrite};
pub(crate) use decide::release::{ReleaseCommand, Verb};
pub(crate) use decide::revocation::Revoke;
pub(crate) use decide::setup::ApplySetup;
pub(crate) use decide::suggestion::Suggestion;
pub(crate) use decide::upload::{Owner, Removal, Upload, Uploaded};
pub(crate) use decision::{Blobs, Checkouts, Context, Decision, Quota, truncate_warnings};
pub(crate) use edit::{Change, Edit, IncomingSkill, SharedChange, Signature, Slot, StoredRelease};
pub(crate) use kinds::{Action, EntityKind, ServerEventKind};
pub(crate) use position::{ParsedCursor, Position};
pub(crate) use purges::{Purge, Purges, SkillRef};
pub(crate) use release::{Gates, StageOutcomes, Wait};
pub(crate) use views::desk_effect;

use crate::error::{Error, Reason, Result};
use crate::model::catalog::{Revocations, Scope, ScopeData, Settings, SharedLayer, View, did_you_mean};
use crate::model::skill::{DeskName, GroupName};

/// Among how many desks on each side of a new desk's name a likely typo is looked for.
const NEARBY_DESKS: usize = 200;

/// Everything that is true at one revision. A clone shares all its parts.
#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    /// The newest revision, with the hash of its record.
    pub head: Position,
    /// When the newest change was made.
    pub time: jiff::Timestamp,
    /// The shared skills that are released to every desk, with the rollouts that only some have.
    pub shared: Arc<SharedLayer>,
    /// The releases that are open, or that linger.
    pub releases: OrdMap<Slot, Arc<StoredRelease>>,
    /// Each scope's data. An emptied scope stays, so that its `revision` still tells when it last changed.
    pub scopes: OrdMap<Scope, Arc<ScopeData>>,
    pub revoked: Arc<Revocations>,
    pub purges: Arc<Purges>,
    /// Every token that was ever issued, by id.
    pub tokens: OrdMap<SmolStr, Arc<Token>>,
    pub blocks: blocks::Blocks,
    /// Set from a restore, or a failover that lost revisions, until an admin resumes the store.
    pub on_hold: bool,
    /// How often this process has found that the store's log diverged from the one that it was following.
    pub forks: u64,
}

impl State {
    /// A scope's data, which is empty if nothing was ever stored for it.
    pub fn scope(&self, scope: &Scope) -> &Arc<ScopeData> {
        static EMPTY: LazyLock<Arc<ScopeData>> = LazyLock::new(Arc::default);
        self.scopes.get(scope).unwrap_or(&EMPTY)
    }

    pub fn desk(&self, desk: &DeskName) -> &Arc<ScopeData> {
        self.scope(&Scope::Desk(desk.clone()))
    }

    /// Each desk that has ever had anything stored, by name.
    pub fn desks(&self) -> impl Iterator<Item = (&DeskName, &Arc<ScopeData>)> {
        self.scopes.iter().filter_map(|(scope, data)| match scope {
            Scope::Desk(desk) => Some((desk, data)),
            Scope::Firm | Scope::Group(_) => None,
        })
    }

    pub fn view(&self, desk: &DeskName) -> View {
        self.view_of(desk.as_str(), Arc::clone(self.desk(desk)))
    }

    /// The shared skills that a desk would have if it were not frozen.
    pub fn newest_layer_of(&self, desk: &DeskName) -> Arc<SharedLayer> {
        self.shared.for_desk(desk.as_str(), &self.desk(desk).settings)
    }

    /// `name` is empty for a desk that the server has not heard of.
    fn view_of(&self, name: &str, desk: Arc<ScopeData>) -> View {
        let group = desk.settings.group.clone().map(|group| Arc::clone(self.scope(&Scope::Group(group))));
        let firm = Arc::clone(self.scope(&Scope::Firm));
        let freeze =
            [Some(&desk), group.as_ref(), Some(&firm)].into_iter().flatten().find_map(|scope| scope.freeze.as_ref());
        let shared = freeze.map_or(&self.shared, |freeze| &freeze.layer).for_desk(name, &desk.settings);
        View { shared, revoked: Arc::clone(&self.revoked), shows_purged: false, firm, group, desk }
    }

    /// A desk's view. For a group or the firm, the view of a desk in it that has no data of its own.
    fn view_in(&self, scope: &Scope) -> View {
        let group = match scope {
            Scope::Desk(desk) => return self.view(desk),
            Scope::Group(group) => Some(group.clone()),
            Scope::Firm => None,
        };
        let settings = Arc::new(Settings { group, ..Settings::default() });
        self.view_of("", Arc::new(ScopeData { settings, ..ScopeData::default() }))
    }

    /// Refuses an unknown group, or an unknown desk where desks must be declared. The name is probably mistyped.
    fn check_scope(&self, scope: &Scope) -> Result<()> {
        match scope {
            Scope::Desk(desk) => self.check_desk(desk),
            Scope::Group(group) if !self.has_group(group) => {
                let groups = self.scopes.iter().filter_map(|(scope, data)| match scope {
                    Scope::Group(group) if !data.is_empty() => Some(group),
                    _ => data.settings.group.as_ref(),
                });
                let nearest = did_you_mean(group.as_str(), groups.map(GroupName::as_str).unique());
                let message = format!("no group is named {group}: it has no desks and no settings{nearest}");
                Err(Error::new(Reason::GroupNotFound, message))
            }
            _ => Ok(()),
        }
    }

    /// A warning for an unused desk whose name is near another's. It is no error, since desks need no creating.
    fn typo_warning(&self, scope: &Scope) -> Option<String> {
        let Scope::Desk(desk) = scope else { return None };
        if !self.is_unused(desk) {
            return None;
        }
        // The single writer runs this for each new desk, so it looks only at the names that sort near this one.
        let before = self.scopes.range(..scope.clone()).rev().take(NEARBY_DESKS);
        let nearby = before.chain(self.scopes.range(scope.clone()..).take(NEARBY_DESKS));
        let others = nearby.sorted_by_key(|(other, _)| *other).filter_map(|(other, data)| match other {
            Scope::Desk(other) if !data.is_empty() => Some(other.as_str()),
            _ => None,
        });
        let nearest = did_you_mean(desk.as_str(), others);
        (!nearest.is_empty()).then(|| format!("{scope} had no settings, skills or tokens{nearest}"))
    }

    /// Whether a desk has no data and no unrevoked token.
    fn is_unused(&self, desk: &DeskName) -> bool {
        self.desk(desk).is_empty()
            && self.tokens_of(desk).next().is_none()
            && self.releases_of(Some(desk)).next().is_none()
    }

    /// Whether a group has any settings, overlays or desks.
    fn has_group(&self, group: &GroupName) -> bool {
        !self.scope(&Scope::Group(group.clone())).is_empty()
            || self.scopes.values().any(|data| data.settings.group.as_ref() == Some(group))
    }

    /// Whether a name that a stage or a window has is a group's, and no known desk's.
    pub fn names_a_group(&self, name: &DeskName) -> bool {
        self.desk(name).is_empty() && name.as_str().parse().is_ok_and(|group| self.has_group(&group))
    }

    /// A scope and those that it inherits from, widest first.
    pub fn lineage(&self, scope: &Scope) -> Vec<Scope> {
        let group = self.scope(scope).settings.group.clone().map(Scope::Group);
        let own = Some(scope.clone()).filter(|scope| *scope != Scope::Firm);
        [Some(Scope::Firm), group, own].into_iter().flatten().collect()
    }
}
