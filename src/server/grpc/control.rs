//! The handlers of `ControlService`: the log, events, releases and holds. `route.rs` explains their signatures.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::call::{CallContext, WriteContext};
use super::handlers::Handlers;
use super::stream::{Responses, chunked, responses, starting_with};
use super::{events, evidence};
use crate::error::{Error, Result};
use crate::model::api::{Awaited, LogQuery, Written};
use crate::model::catalog::Revision;
use crate::server::coordinator::{CandidateRef, Extent, FilePair, ProposalDetails};
use crate::server::fleet::ConfirmationReport;
use crate::server::state::{Command, Control, Permission, Revoke, SkillRef, Verb};
use crate::wire::{non_empty, parse_optional, pb};

/// The longest that one call waits for a revocation's confirmations.
const MAX_CONFIRMATION_WAIT: Duration = Duration::from_secs(3600);
/// Keeps each message of confirmations well under gRPC's default limit of 4 MiB.
const COPIES_PER_MESSAGE: usize = 200;

include!(concat!(env!("OUT_DIR"), "/ControlService.rs"));

impl Method {
    /// Whether a call counts against the caller's rate of writes.
    fn is_write(self) -> bool {
        match self {
            Self::RollbackSkill
            | Self::DecideProposal
            | Self::UpdateRelease
            | Self::PromoteSkill
            | Self::UpdatePin
            | Self::UpdateFreeze
            | Self::RevokeSkill
            | Self::WriteOffCopies
            | Self::ReinstateSkill
            | Self::PurgeSkill => true,
            Self::ListHistory
            | Self::ListAudit
            | Self::WatchAudit
            | Self::GetCheckpoint
            | Self::ExportEvidence
            | Self::ListUsage
            | Self::ListEvents
            | Self::WatchEvents
            | Self::VerifyLog
            | Self::DiffSkill
            | Self::ListProposals
            | Self::GetProposal
            | Self::ListReleases
            | Self::GetRelease
            | Self::WatchConfirmations
            | Self::ListRevocations
            | Self::ListAbsentCopies => false,
        }
    }
}

impl Handlers {
    async fn list_history(
        &self,
        call: CallContext,
        request: pb::ListHistoryRequest,
    ) -> Result<Responses<pb::ListHistoryResponse>> {
        use pb::ListHistoryResponse as Response;
        let query = LogQuery {
            desk: parse_optional(request.desk)?,
            skill: Some(request.name.parse()?),
            page_size: request.page_size,
            page: non_empty(request.page_token),
            ..LogQuery::default()
        };
        let page = self.coordinator.history(&call.actor, &query).await?;
        let first = Response { next_page_token: page.next_page.unwrap_or_default(), ..Default::default() };
        let entries = chunked(page.entries, |entries| Response { entries, ..Default::default() });
        Ok(starting_with(first, vec![entries]))
    }

    async fn list_audit(
        &self,
        call: CallContext,
        request: pb::ListAuditRequest,
    ) -> Result<Responses<pb::ListAuditResponse>> {
        use pb::ListAuditResponse as Response;
        self.coordinator.state_for(&call.actor, Permission::ReadEverything)?;
        let page = self.coordinator.audit(&call.actor, &request.try_into()?).await?;
        let first = Response { next_page_token: page.next_page.unwrap_or_default(), ..Default::default() };
        let entries = chunked(page.entries, |entries| Response { entries, ..Default::default() });
        let acks = chunked(page.confirmations, |confirmations| Response { confirmations, ..Default::default() });
        let loads = chunked(page.loads, |loads| Response { loads, ..Default::default() });
        let others = chunked(page.server_events, |server_events| Response { server_events, ..Default::default() });
        Ok(starting_with(first, vec![entries, acks, loads, others]))
    }

    async fn watch_audit(
        &self,
        call: CallContext,
        request: pb::WatchAuditRequest,
    ) -> Result<Responses<pb::WatchAuditResponse>> {
        evidence::follow(Arc::clone(&self.watches), call.actor, request).await
    }

    async fn get_checkpoint(
        &self,
        call: CallContext,
        _: pb::GetCheckpointRequest,
    ) -> Result<pb::GetCheckpointResponse> {
        let (checkpoint, public_keys) = self.coordinator.checkpoint(&call.actor).await?;
        Ok(pb::GetCheckpointResponse { checkpoint: checkpoint.note().into(), public_keys })
    }

    async fn export_evidence(
        &self,
        call: CallContext,
        request: pb::ExportEvidenceRequest,
    ) -> Result<Responses<pb::ExportEvidenceResponse>> {
        Ok(evidence::messages(self.coordinator.export_evidence(&call.actor, request.try_into()?).await?))
    }

    async fn list_usage(
        &self,
        call: CallContext,
        request: pb::ListUsageRequest,
    ) -> Result<Responses<pb::ListUsageResponse>> {
        let skills = self.coordinator.usage(&call.actor, &request.try_into()?).await?;
        Ok(chunked(skills, |skills| pb::ListUsageResponse { skills }))
    }

    async fn list_events(
        &self,
        call: CallContext,
        request: pb::ListEventsRequest,
    ) -> Result<Responses<pb::ListEventsResponse>> {
        use pb::ListEventsResponse as Response;
        let page = self.coordinator.events(&call.actor, &request.try_into()?).await?;
        let first = Response { next_page_token: page.next_page.unwrap_or_default(), ..Default::default() };
        let events = chunked(page.events, |events| Response { events, ..Default::default() });
        Ok(starting_with(first, vec![events]))
    }

    async fn watch_events(
        &self,
        call: CallContext,
        request: pb::WatchEventsRequest,
    ) -> Result<Responses<pb::WatchEventsResponse>> {
        events::follow(Arc::clone(&self.watches), call.actor, request).await
    }

    async fn verify_log(
        &self,
        call: CallContext,
        request: pb::VerifyLogRequest,
    ) -> Result<Responses<pb::VerifyLogResponse>> {
        let progress = self.coordinator.verify(&call.actor, parse_optional(request.noted_head)?).await?;
        let messages = progress.map_ok(|(found, done)| pb::VerifyLogResponse {
            revision: found.revision.0,
            head: found.head.to_string(),
            done,
            faults: found.faults,
        });
        Ok(messages.boxed())
    }

    async fn diff_skill(
        &self,
        call: CallContext,
        request: pb::DiffSkillRequest,
    ) -> Result<Responses<pb::DiffSkillResponse>> {
        let target = target(request.desk, &request.name)?;
        let from = Revision(request.from_revision);
        let files = self
            .coordinator
            .changed_files(&call.actor, &target, &CandidateRef::Winner, from, request.to_revision.map(Revision))
            .await?;
        Ok(self.diffs(files, Extent::Changes, |file| pb::DiffSkillResponse { file }))
    }

    async fn rollback_skill(&self, call: WriteContext, request: pb::RollbackSkillRequest) -> Result<Written> {
        let target = target(request.desk, &request.name)?;
        let command = self.coordinator.rollback(&call.actor, target, Revision(request.revision)).await?;
        self.write(call, command).await
    }

    async fn list_proposals(
        &self,
        call: CallContext,
        request: pb::ListProposalsRequest,
    ) -> Result<Responses<pb::ListProposalsResponse>> {
        let proposals = self.coordinator.proposals(&call.actor, parse_optional(request.desk)?, request.decided).await?;
        Ok(chunked(proposals, |proposals| pb::ListProposalsResponse { proposals }))
    }

    async fn get_proposal(
        &self,
        call: CallContext,
        request: pb::GetProposalRequest,
    ) -> Result<Responses<pb::GetProposalResponse>> {
        use pb::GetProposalResponse as Response;
        let ProposalDetails { proposal, changes, flags, files, extent, .. } =
            self.coordinator.review(&call.actor, request.id).await?;
        let flags = flags.into_iter().map(Into::into).collect();
        let diffs = self.diffs(files, extent, |file| Response { file, ..Default::default() });
        let changes = chunked(changes, |changes| Response { changes, ..Default::default() });
        Ok(starting_with(
            Response { proposal: Some(proposal.into()), flags, ..Default::default() },
            vec![changes, diffs],
        ))
    }

    async fn decide_proposal(&self, call: WriteContext, request: pb::DecideProposalRequest) -> Result<Written> {
        self.coordinator.state_for(&call.actor, Permission::DecideAny)?;
        let verb = match request.verdict() {
            pb::Verdict::Approved if request.waive => Verb::Waive,
            pb::Verdict::Approved => Verb::Approve,
            pb::Verdict::Rejected => Verb::Reject,
            _ => return Err(Error::invalid("the verdict must be APPROVED or REJECTED")),
        };
        let command = self.coordinator.release_command(&call.actor, request.id, verb).await?;
        self.write(call, command).await
    }

    async fn list_releases(
        &self,
        call: CallContext,
        request: pb::ListReleasesRequest,
    ) -> Result<Responses<pb::ListReleasesResponse>> {
        let releases = self.coordinator.releases(&call.actor, request.all).await?;
        Ok(chunked(releases, |releases| pb::ListReleasesResponse { releases }))
    }

    async fn get_release(
        &self,
        call: CallContext,
        request: pb::GetReleaseRequest,
    ) -> Result<Responses<pb::GetReleaseResponse>> {
        use pb::GetReleaseResponse as Response;
        let subscribers = Arc::clone(&self.watches.fleet).subscribers_and_stopped_copies().await?;
        let mut release = pb::Release::from(self.coordinator.release(&call.actor, request.id, &subscribers).await?);
        let desks = chunked(std::mem::take(&mut release.desks), |desks| Response { release: None, desks });
        Ok(starting_with(Response { release: Some(release), desks: Vec::new() }, vec![desks]))
    }

    async fn update_release(&self, call: WriteContext, request: pb::UpdateReleaseRequest) -> Result<Written> {
        self.coordinator.state_for(&call.actor, Permission::WriteShared)?;
        let verb = match request.action() {
            pb::ReleaseAction::Advance => Verb::Advance,
            pb::ReleaseAction::Force => Verb::Force,
            pb::ReleaseAction::Pause => Verb::Pause,
            pb::ReleaseAction::Resume => Verb::Resume,
            pb::ReleaseAction::Abort => Verb::Abort,
            pb::ReleaseAction::Unspecified => return Err(Error::invalid("the action is missing")),
        };
        let command = self.coordinator.release_command(&call.actor, request.id, verb).await?;
        self.write(call, command).await
    }

    async fn promote_skill(&self, call: WriteContext, request: pb::PromoteSkillRequest) -> Result<Written> {
        let promote = Control::Promote {
            desk: request.desk.parse()?,
            name: request.name.parse()?,
            replace: request.replace,
            expected: parse_optional(request.expected_content_digest)?,
        };
        self.write(call, Command::Control(promote)).await
    }

    async fn update_pin(&self, call: WriteContext, request: pb::UpdatePinRequest) -> Result<Written> {
        let scope = request.scope.try_into()?;
        let name = request.name.parse()?;
        let command = self.coordinator.pin(&call.actor, scope, name, request.revision.map(Revision)).await?;
        self.write(call, command).await
    }

    async fn update_freeze(&self, call: WriteContext, request: pb::UpdateFreezeRequest) -> Result<Written> {
        let freeze = Control::Freeze { scope: request.scope.try_into()?, frozen: request.frozen };
        self.write(call, Command::Control(freeze)).await
    }

    async fn revoke_skill(&self, call: WriteContext, request: pb::RevokeSkillRequest) -> Result<Written> {
        let revoke = Revoke::new(request.name.parse()?, parse_optional(request.content_digest)?);
        self.write(call, Command::Control(Control::Revoke(revoke))).await
    }

    async fn watch_confirmations(
        &self,
        call: CallContext,
        request: pb::WatchConfirmationsRequest,
    ) -> Result<Responses<pb::WatchConfirmationsResponse>> {
        let wait = request.deadline.and_then(|deadline| deadline.try_into().ok()).unwrap_or(Duration::ZERO);
        self.coordinator.state_for(&call.actor, Permission::ReadEverything)?;
        let fleet = Arc::clone(&self.watches.fleet);
        let tallies = fleet.confirmations(call.actor, Revision(request.revision), wait.min(MAX_CONFIRMATION_WAIT));
        Ok(tallies.map_ok(|tally| responses(confirmation_messages(tally))).try_flatten().boxed())
    }

    async fn list_revocations(
        &self,
        call: CallContext,
        _: pb::ListRevocationsRequest,
    ) -> Result<Responses<pb::ListRevocationsResponse>> {
        let revocations = Arc::clone(&self.watches.fleet).revocations(&call.actor).await?;
        Ok(revocations.map_ok(|one| pb::ListRevocationsResponse { revocations: vec![one.into()] }).boxed())
    }

    async fn list_absent_copies(
        &self,
        call: CallContext,
        request: pb::ListAbsentCopiesRequest,
    ) -> Result<Responses<pb::ListAbsentCopiesResponse>> {
        let desk = parse_optional(request.desk)?;
        let group = parse_optional(request.group)?;
        let copies = self.watches.fleet.absent(&call.actor, desk.as_ref(), group.as_ref()).await?;
        Ok(chunked(copies, |copies| pb::ListAbsentCopiesResponse { copies }))
    }

    async fn write_off_copies(&self, call: WriteContext, request: pb::WriteOffCopiesRequest) -> Result<Written> {
        let actor = call.actor.clone();
        self.watches.fleet.write_off(&actor, &request.try_into()?, |command| Ok(call.into_write(command))).await
    }

    async fn reinstate_skill(&self, call: WriteContext, request: pb::ReinstateSkillRequest) -> Result<Written> {
        let name = request.name.parse()?;
        let digest = parse_optional(request.content_digest)?;
        self.write(call, Command::Control(Control::Reinstate { name, digest, force: request.force })).await
    }

    async fn purge_skill(&self, call: WriteContext, request: pb::PurgeSkillRequest) -> Result<Written> {
        self.coordinator.purge(call.into_write(Command::Purge(target(request.desk, &request.name)?))).await
    }

    /// One message for each file. A file is compared only when the caller is ready to read its diff.
    fn diffs<T: 'static>(
        &self,
        files: Vec<FilePair>,
        extent: Extent,
        wrap: fn(Option<pb::FileDiff>) -> T,
    ) -> Responses<T> {
        let coordinator = Arc::clone(&self.coordinator);
        let compare = move |pair| {
            let coordinator = Arc::clone(&coordinator);
            async move { coordinator.diff(pair, extent).await.map(|diff| wrap(Some(diff.into()))) }
        };
        stream::iter(files).then(compare).boxed()
    }
}

/// A desk's own skill, or a shared skill if `desk` is empty.
fn target(desk: String, name: &str) -> Result<SkillRef> {
    Ok(SkillRef { desk: parse_optional(desk)?, name: name.parse()? })
}

/// Splits one report of progress into at least one message. Only the final report has the unconfirmed copies, and its
/// last message has `done` set.
fn confirmation_messages(
    ConfirmationReport { confirmed, confirmed_count, unconfirmed, written_off_count }: ConfirmationReport,
) -> Vec<pb::WatchConfirmationsResponse> {
    use pb::WatchConfirmationsResponse as Response;
    let blank = || Response { confirmed_count, ..Default::default() };
    let convert = |copies: &[Awaited]| copies.iter().cloned().map(Into::into).collect();
    let mut messages = Vec::new();
    for chunk in confirmed.chunks(COPIES_PER_MESSAGE) {
        messages.push(Response { confirmed: convert(chunk), ..blank() });
    }
    for chunk in unconfirmed.as_deref().unwrap_or_default().chunks(COPIES_PER_MESSAGE) {
        messages.push(Response { unconfirmed: convert(chunk), ..blank() });
    }
    let last = messages.pop().unwrap_or_else(blank);
    messages.push(Response { done: unconfirmed.is_some(), written_off_count, ..last });
    messages
}
