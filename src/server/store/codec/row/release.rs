//! The stored form of a release and of the policy for releases. A release's row has an ordinary row for each side of
//! each change.

use std::sync::Arc;
use std::time::Duration;

use super::RowDecoder;
use crate::error::Result;
use crate::model::api::ReleaseState;
use crate::model::catalog::{Closing, DeskSelector, ReleasePolicy, Stage, Wave, Window};
use crate::model::skill::Blob;
use crate::server::state::{Change, Signature, Slot, StoredRelease};
use crate::server::store::codec::{add_blob, encode_duration, parse, parse_optional, time_from};
use crate::server::store::{Entity, damaged, damaged_by, pb};

const STATES: [(ReleaseState, pb::ReleaseState); 7] = [
    (ReleaseState::Proposed, pb::ReleaseState::Proposed),
    (ReleaseState::Staged, pb::ReleaseState::Staged),
    (ReleaseState::Paused, pb::ReleaseState::Paused),
    (ReleaseState::Released, pb::ReleaseState::Released),
    (ReleaseState::Rejected, pb::ReleaseState::Rejected),
    (ReleaseState::Aborted, pb::ReleaseState::Aborted),
    (ReleaseState::Replaced, pb::ReleaseState::Replaced),
];

fn encode_all(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

fn decode_selectors(items: &[String]) -> Result<Vec<DeskSelector>> {
    items.iter().map(|item| parse(item)).collect()
}

pub(super) fn encode_release(release: &StoredRelease, blobs: &mut Vec<Blob>) -> pb::ReleaseRow {
    let changes = release.changes.iter().map(|Change { before, after }| pb::Change {
        before: Some(super::encode(before, blobs)),
        after: Some(super::encode(after, blobs)),
    });
    let changes = changes.collect();
    let mut signature = |Signature { actor, actor_name, reason }: &Signature| pb::Signature {
        actor: actor.clone(),
        actor_name: actor_name.clone(),
        reason: add_blob(blobs, reason.clone()),
    };
    let coauthor = |(actor, actor_name)| pb::Signature { actor, actor_name, reason: Vec::new() };
    let wave = |Wave { desks, except }: &Wave| pb::Wave { desks: encode_all(desks), except: encode_all(except) };
    pb::ReleaseRow {
        id: release.id,
        desk: release.slot.desk.as_ref().map(ToString::to_string),
        slot: release.slot.number,
        state: STATES.iter().find(|(ours, _)| *ours == release.state).map_or(0, |(_, stored)| (*stored).into()),
        action: release.action.clone(),
        time_micros: release.time.as_microsecond(),
        proposer: Some(signature(&release.proposer)),
        coauthors: release.coauthors.iter().cloned().map(coauthor).collect(),
        suggested_by: release.suggested_by.as_ref().map(ToString::to_string),
        changes,
        approvals_needed: release.approvals_needed,
        approvals: release.approvals.iter().map(&mut signature).collect(),
        waived: release.is_waived,
        stopped_by: release.stopped_by.as_ref().map(signature),
        stage: release.stage,
        baking_since_micros: release.baking_since.map(|time| time.as_microsecond()),
        waves: release.waves.iter().map(wave).collect(),
        replaces_from: release.replaces_from,
        lingers: release.lingers,
    }
}

impl pb::ReleaseRow {
    pub(in crate::server::store) fn known_state(&self) -> Result<ReleaseState> {
        let found = STATES.iter().find(|(_, stored)| *stored == self.state());
        found.map(|(ours, _)| *ours).ok_or_else(|| damaged("a release is in no known state"))
    }

    /// The rows with the values that its changes set.
    pub(in crate::server::store) fn new_values(&self) -> impl Iterator<Item = &pb::Row> {
        self.changes.iter().filter_map(|change| change.after.as_ref())
    }

    pub(in crate::server::store) fn signatures(&self) -> impl Iterator<Item = &pb::Signature> {
        self.proposer.iter().chain(&self.approvals).chain(&self.stopped_by)
    }

    /// A row that only empties this one's slot, and refers to no blob.
    pub(in crate::server::store) fn vacated(&self) -> pb::Row {
        let state = pb::ReleaseState::Replaced.into();
        let row = Self { id: self.id, desk: self.desk.clone(), slot: self.slot, state, ..Self::default() };
        pb::Row { thing: Some(Entity::Release(row)) }
    }
}

/// A state has nothing of a release that has ended, so its row need not be decoded.
pub(in crate::server::store) fn without_ended(row: pb::Row) -> pb::Row {
    match &row.thing {
        Some(Entity::Release(release))
            if !release.lingers && release.known_state().is_ok_and(|state| !state.is_open()) =>
        {
            release.vacated()
        }
        _ => row,
    }
}

/// Format 1's proposal as the release that it is.
pub(in crate::server::store) fn of_proposal(row: pb::ProposalRow) -> pb::ReleaseRow {
    let own = |value, archived| {
        let own = pb::OwnRow { desk: row.desk.clone(), name: row.name.clone(), value, archived, reviewed: Some(false) };
        Some(pb::Row { thing: Some(Entity::Own(own)) })
    };
    let change =
        pb::Change { before: own(row.base.clone(), row.base_archived), after: own(row.value.clone(), row.archived) };
    let verdict = pb::Signature { actor: row.reviewer, actor_name: row.reviewer_name, reason: row.verdict_reason };
    let (state, approvals, stopped_by) = match row.approved {
        None => (pb::ReleaseState::Proposed, Vec::new(), None),
        Some(true) => (pb::ReleaseState::Released, vec![verdict], None),
        Some(false) => (pb::ReleaseState::Rejected, Vec::new(), Some(verdict)),
    };
    pb::ReleaseRow {
        id: row.id,
        desk: Some(row.desk),
        slot: row.slot,
        state: state.into(),
        action: row.action,
        time_micros: row.time_micros,
        proposer: Some(pb::Signature { actor: row.proposer, actor_name: row.proposer_name, reason: row.reason }),
        changes: vec![change],
        approvals_needed: 1,
        approvals,
        stopped_by,
        ..pb::ReleaseRow::default()
    }
}

impl RowDecoder<'_> {
    pub(super) fn release(&self, row: pb::ReleaseRow) -> Result<StoredRelease> {
        let state = row.known_state()?;
        let change = |pb::Change { before, after }| {
            Ok(Change { before: self.edit(before.unwrap_or_default())?, after: self.edit(after.unwrap_or_default())? })
        };
        let signature =
            |pb::Signature { actor, actor_name, reason }| Signature { actor, actor_name, reason: self.text(&reason) };
        let wave = |wave: &pb::Wave| {
            Ok(Wave { desks: decode_selectors(&wave.desks)?, except: decode_selectors(&wave.except)? })
        };
        Ok(StoredRelease {
            id: row.id,
            slot: Slot { desk: parse_optional(&row.desk)?, number: row.slot },
            state,
            action: row.action,
            time: time_from(row.time_micros)?,
            proposer: row.proposer.map(signature).unwrap_or_default(),
            coauthors: row.coauthors.into_iter().map(|one| (one.actor, one.actor_name)).collect(),
            suggested_by: parse_optional(&row.suggested_by)?,
            changes: row.changes.into_iter().map(change).collect::<Result<Arc<_>>>()?,
            approvals_needed: row.approvals_needed,
            approvals: row.approvals.into_iter().map(signature).collect(),
            is_waived: row.waived,
            stopped_by: row.stopped_by.map(signature),
            stage: row.stage,
            baking_since: row.baking_since_micros.map(time_from).transpose()?,
            waves: row.waves.iter().map(wave).collect::<Result<_>>()?,
            replaces_from: row.replaces_from,
            lingers: row.lingers,
        })
    }
}

pub(super) fn encode_policy(ReleasePolicy { approvals, trusted, stages }: &ReleasePolicy) -> pb::ReleasePolicy {
    let stage = |Stage { desks, bake, min_outcomes }: &Stage| pb::Stage {
        desks: encode_all(desks),
        bake_micros: bake.map(encode_duration),
        min_outcomes: *min_outcomes,
    };
    pb::ReleasePolicy { approvals: *approvals, trusted: trusted.clone(), stages: stages.iter().map(stage).collect() }
}

pub(super) fn decode_policy(stored: &pb::ReleasePolicy) -> Result<ReleasePolicy> {
    let stage = |stage: &pb::Stage| {
        let bake = stage.bake_micros.map(Duration::from_micros);
        Ok(Stage { desks: decode_selectors(&stage.desks)?, bake, min_outcomes: stage.min_outcomes })
    };
    let stages = stored.stages.iter().map(stage).collect::<Result<_>>()?;
    Ok(ReleasePolicy { approvals: stored.approvals, trusted: stored.trusted.clone(), stages })
}

pub(super) fn encode_windows(windows: &[Window]) -> pb::Windows {
    let closing =
        |Closing { cron, duration, zone }| pb::Closing { cron, duration_micros: encode_duration(duration), zone };
    let window = |Window { name, desks, closed, open_on }| pb::Window {
        name,
        desks: encode_all(&desks),
        closed: closed.map(closing),
        open_on: encode_all(&open_on),
    };
    pb::Windows { items: windows.iter().cloned().map(window).collect() }
}

pub(super) fn decode_windows(stored: &pb::Windows) -> Result<Vec<Window>> {
    let closing = |pb::Closing { cron, duration_micros, zone }| Closing {
        cron,
        duration: Duration::from_micros(duration_micros),
        zone,
    };
    let window = |pb::Window { name, desks, closed, open_on }| {
        let open_on = open_on.iter().map(|date| date.parse().map_err(damaged_by)).collect::<Result<_>>()?;
        Ok(Window { name, desks: decode_selectors(&desks)?, closed: closed.map(closing), open_on })
    };
    stored.items.iter().cloned().map(window).collect()
}
