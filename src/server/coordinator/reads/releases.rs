//! Reads of releases: the list, and one with its desks and its outcomes.

use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;

use super::Coordinator;
use crate::error::{Error, Reason, Result};
use crate::model::api::{Release, ReleaseState, Role, Subscriber};
use crate::model::catalog::{DeskSelector, short_list};
use crate::model::skill::DeskName;
use crate::server::coordinator::controller::{Trial, outcomes_in_stage, reported_in_stage};
use crate::server::state::{Actor, Command, Gates, Permission, ReleaseCommand, State, StoredRelease, Verb, Wait};

/// How many of the latest revisions that wrote a release are read for those that have ended.
pub(super) const RECENT_STEPS: usize = 2000;

impl Coordinator {
    /// The state, if the actor may read any release at all. A desk may read those that its agent proposed.
    fn state_for_releases(&self, actor: &Actor) -> Result<Arc<State>> {
        let state = self.state();
        let desk = state.roles(actor, Timestamp::now())?.iter().find_map(Role::desk);
        self.state_for(actor, desk.map_or(Permission::ReadShared, Permission::ReadOwn))
    }

    /// A release by its id. One that the actor may not read is reported as absent, so that ids reveal nothing.
    pub async fn stored_release(&self, state: &State, actor: &Actor, id: u64) -> Result<Arc<StoredRelease>> {
        let roles = state.roles(actor, Timestamp::now())?;
        let found = self.journal.release(state, id).await?.filter(|release| state.may_read(roles, release));
        let message = format!("there is no proposal {id}; `review list` gives those that wait");
        found.ok_or_else(|| Error::new(Reason::ProposalNotFound, message))
    }

    /// The command that does something to the release with this id.
    pub async fn release_command(&self, actor: &Actor, id: u64, verb: Verb) -> Result<Command> {
        let permission = match verb {
            Verb::Approve | Verb::Reject => Permission::DecideAny,
            Verb::Pause | Verb::Abort => Permission::WriteShared,
            _ => Permission::Administer,
        };
        let state = self.state_for(actor, permission)?;
        Ok(Command::Release(ReleaseCommand::new(&*self.stored_release(&state, actor, id).await?, verb)))
    }

    /// The open releases that the actor may read, oldest first. With `all`, the recent ones that have ended too.
    pub async fn releases(&self, actor: &Actor, all: bool) -> Result<Vec<Release>> {
        let state = self.state_for_releases(actor)?;
        let roles = state.roles(actor, Timestamp::now())?;
        let mut found = state.releases.values().filter(|release| all || release.state.is_open()).cloned().collect_vec();
        if all {
            found.extend(self.journal.recent_releases(&state, None, RECENT_STEPS).await?);
        }
        let readable = found.iter().filter(|release| state.may_read(roles, release));
        let gates = Gates::new(&state, Timestamp::now());
        let mut reports = Vec::new();
        for release in readable.unique_by(|release| release.id).sorted_by_key(|release| release.id) {
            tokio::task::consume_budget().await;
            let trials =
                if release.state == ReleaseState::Staged { self.trials(&state, release).await? } else { Vec::new() };
            reports.push(state.report_of(&gates, release, outcomes_in_stage(&gates, release, &trials)));
        }
        Ok(reports)
    }

    /// One release. `subscribers` add desks that the state does not know, and those that an abort has yet to reach.
    pub async fn release(&self, actor: &Actor, id: u64, subscribers: &[Subscriber]) -> Result<Release> {
        let state = self.state_for_releases(actor)?;
        let release = self.stored_release(&state, actor, id).await?;
        let now = Timestamp::now();
        let roles = state.roles(actor, now)?;
        let gates = Gates::new(&state, now);
        let mut trials = if release.state.is_open() { self.trials(&state, &release).await? } else { Vec::new() };
        let outcomes = outcomes_in_stage(&gates, &release, &trials);
        let mut report = state.report_of(&gates, &release, outcomes);
        let wait = gates.advance(&mut StoredRelease::clone(&release), outcomes);
        if release.state == ReleaseState::Staged && wait == Some(Wait::Confirmation) {
            let reported = reported_in_stage(&gates, &release, &trials);
            let untried = short_list(self.untried(&state, &gates, &release, &reported, subscribers).await?);
            if !untried.is_empty() {
                report.detail += &format!("; none has {untried} yet");
            }
        }
        for trial in &mut trials {
            self.add_history(&release, trial).await?;
        }
        report.outcomes = trials.iter().map(Trial::comparison).collect();
        let may_read = |desk: &&DeskName| state.grants(roles, Permission::ReadCatalog(desk));
        if release.state == ReleaseState::Aborted {
            let behind = self.desks_behind_an_abort(&state, &release, subscribers).await?;
            report.desks = behind.into_iter().filter(may_read).cloned().collect();
        } else if release.rollout().is_some() || (release.state == ReleaseState::Replaced && state.is_frozen_in(id)) {
            let named = release.waves.iter().flat_map(|wave| &wave.desks).filter_map(DeskSelector::desk);
            let named = named.filter(|desk| !state.names_a_group(desk));
            let subscribing = subscribers.iter().map(|subscriber| &subscriber.desk);
            let known = state.desks().map(|(desk, _)| desk).chain(named).chain(subscribing).sorted().dedup();
            let is_given =
                |desk: &&DeskName| state.in_service(desk).is_ok() && release.is_served_to(desk, &state.view(desk));
            report.desks = known.filter(may_read).filter(is_given).cloned().collect();
        }
        Ok(report)
    }
}
