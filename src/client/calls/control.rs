//! Change control: history, review, pins, freezes, revocations and purges.

use std::time::Duration;

use super::{Admin, WriteOptions, text};
use crate::error::{Error, Reason, Result};
use crate::model::api::{
    Awaited, Confirmations, FileDiff, LogPage, LogQuery, Proposal, Revocation, Verification, WriteOff, Written,
};
use crate::model::catalog::{Revision, Scope};
use crate::model::lint::Flag;
use crate::model::skill::Digest;
use crate::wire::{convert_each, non_empty, pb, required};

/// A purge reads the whole log before it answers, so the client's usual time-out is too short.
const PURGE_TIMEOUT: Duration = Duration::from_secs(3600);

/// A proposal with what a reviewer needs to decide it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Review {
    /// The proposal, with its verdict.
    pub proposal: Proposal,
    /// All that it would change, in words, with the values of settings and overlays.
    pub changes: Vec<String>,
    /// What a reviewer should look at closely in the proposed skills.
    pub flags: Vec<Flag>,
    /// What the proposal changes in each file. If it has several skills, each path begins with its skill's name.
    pub diff: Vec<FileDiff>,
}

fn cut_short() -> Error {
    Error::new(Reason::Unreachable, "the server ended the stream before its last message")
}

/// Where a call takes `desk`, `None` means the shared skill of that name.
impl Admin {
    /// One page of the changes to the query's skill. Of the query's other filters, only the desk applies.
    pub async fn history(&self, query: &LogQuery) -> Result<LogPage> {
        let pb::ListAuditRequest { desk, skill: name, page_size, page_token, .. } = query.clone().into();
        let request = pb::ListHistoryRequest { name, desk, page_size, page_token };
        let chunks = call_stream!(self.0, control_service.list_history(request))?;
        let next_page = chunks.first().and_then(|first| non_empty(first.next_page_token.clone()));
        let entries = convert_each(chunks.into_iter().flat_map(|chunk| chunk.entries).collect())?;
        Ok(LogPage { entries, next_page, ..LogPage::default() })
    }

    /// One page of the log. With a desk, the page has both what that desk was offered and what its subscribers
    /// confirmed.
    pub async fn audit(&self, query: &LogQuery) -> Result<LogPage> {
        let mut page = LogPage::default();
        for chunk in call_stream!(self.0, control_service.list_audit(pb::ListAuditRequest::from(query.clone())))? {
            page.next_page = page.next_page.or(non_empty(chunk.next_page_token));
            page.entries.extend(convert_each(chunk.entries)?);
            page.confirmations.extend(convert_each(chunk.confirmations)?);
            page.loads.extend(convert_each(chunk.loads)?);
            page.server_events.extend(convert_each(chunk.server_events)?);
        }
        Ok(page)
    }

    /// Checks the hash chain, the ledger and the stored bytes, and that the log has a head that was noted earlier.
    pub async fn verify(&self, noted: Option<Digest>) -> Result<Verification> {
        let request = pb::VerifyLogRequest { noted_head: text(noted) };
        let mut steps = self.0.response(self.0.control_service().verify_log(request)).await?;
        while let Some(step) = self.0.next_message(&mut steps).await? {
            if step.done {
                let head = step.head.parse()?;
                return Ok(Verification { revision: Revision(step.revision), head, faults: step.faults });
            }
        }
        Err(cut_short())
    }

    /// How a skill differs between two revisions. `to` is the newest unless it is given.
    pub async fn diff(
        &self,
        name: &str,
        desk: Option<&str>,
        from: Revision,
        to: Option<Revision>,
    ) -> Result<Vec<FileDiff>> {
        let to_revision = to.map(|to| to.0);
        let request = pb::DiffSkillRequest { name: name.into(), desk: text(desk), from_revision: from.0, to_revision };
        let parts = call_stream!(self.0, control_service.diff_skill(request))?;
        Ok(parts.into_iter().filter_map(|part| part.file.map(Into::into)).collect())
    }

    /// Makes a desk's own or an uploaded skill what it was at a revision, as a new revision.
    pub async fn rollback(
        &self,
        name: &str,
        desk: Option<&str>,
        to: Revision,
        options: impl Into<WriteOptions>,
    ) -> Result<Written> {
        let request = pb::RollbackSkillRequest { name: name.into(), desk: text(desk), revision: to.0, options: None };
        call_write!(self.0, control_service.rollback_skill(request), options)
    }

    /// The pending proposals of one desk, or of all. `decided` adds that desk's recently decided ones.
    pub async fn proposals(&self, desk: Option<&str>, decided: bool) -> Result<Vec<Proposal>> {
        call_list!(
            self.0,
            control_service.list_proposals(pb::ListProposalsRequest { desk: text(desk), decided }),
            proposals
        )
    }

    /// One proposal, with its diff and its flags.
    pub async fn review(&self, id: u64) -> Result<Review> {
        let mut parts = call_stream!(self.0, control_service.get_proposal(pb::GetProposalRequest { id }))?.into_iter();
        let first = parts.next().ok_or_else(cut_short)?;
        let flags = first.flags.into_iter().map(Into::into).collect();
        let proposal = required(first.proposal, "proposal")?.try_into()?;
        let mut review = Review { proposal, changes: Vec::new(), flags, diff: Vec::new() };
        for part in parts {
            review.changes.extend(part.changes);
            review.diff.extend(part.file.map(FileDiff::from));
        }
        Ok(review)
    }

    /// Approves a proposal exactly as it was made. Nobody may approve their own.
    pub async fn approve(&self, id: u64, options: impl Into<WriteOptions>) -> Result<Written> {
        self.decide(id, pb::Verdict::Approved, false, options.into()).await
    }

    /// Stands in for every approval that a proposal lacks. Only the admin token file may, and with a reason.
    pub async fn waive(&self, id: u64, options: impl Into<WriteOptions>) -> Result<Written> {
        self.decide(id, pb::Verdict::Approved, true, options.into()).await
    }

    /// Turns a proposal down. The desk can read the reason.
    pub async fn reject(&self, id: u64, options: impl Into<WriteOptions>) -> Result<Written> {
        self.decide(id, pb::Verdict::Rejected, false, options.into()).await
    }

    async fn decide(&self, id: u64, verdict: pb::Verdict, waive: bool, options: WriteOptions) -> Result<Written> {
        let request = pb::DecideProposalRequest { id, verdict: verdict.into(), waive, options: None };
        call_write!(self.0, control_service.decide_proposal(request), options)
    }

    /// Copies a desk's own skill into the uploaded, installed skills, and archives the desk's version.
    pub async fn promote(
        &self,
        name: &str,
        desk: &str,
        replace: bool,
        options: impl Into<WriteOptions>,
    ) -> Result<Written> {
        let mut options: WriteOptions = options.into();
        let request = pb::PromoteSkillRequest {
            desk: desk.into(),
            name: name.into(),
            replace,
            expected_content_digest: text(options.expect.take()),
            options: None,
        };
        call_write!(self.0, control_service.promote_skill(request), options)
    }

    /// Holds a shared skill as it was at a revision, for a scope.
    pub async fn pin(
        &self,
        scope: &Scope,
        name: &str,
        to: Revision,
        options: impl Into<WriteOptions>,
    ) -> Result<Written> {
        self.update_pin(scope, name, Some(to), options).await
    }

    /// Ends a pin.
    pub async fn unpin(&self, scope: &Scope, name: &str, options: impl Into<WriteOptions>) -> Result<Written> {
        self.update_pin(scope, name, None, options).await
    }

    pub(crate) async fn update_pin(
        &self,
        scope: &Scope,
        name: &str,
        to: Option<Revision>,
        options: impl Into<WriteOptions>,
    ) -> Result<Written> {
        let scope = Some(scope.clone().into());
        let request = pb::UpdatePinRequest { scope, name: name.into(), revision: to.map(|to| to.0), options: None };
        call_write!(self.0, control_service.update_pin(request), options)
    }

    /// Holds a scope's whole shared layer as it is now.
    pub async fn freeze(&self, scope: &Scope, options: impl Into<WriteOptions>) -> Result<Written> {
        self.update_freeze(scope, true, options).await
    }

    /// Ends a freeze.
    pub async fn thaw(&self, scope: &Scope, options: impl Into<WriteOptions>) -> Result<Written> {
        self.update_freeze(scope, false, options).await
    }

    pub(crate) async fn update_freeze(
        &self,
        scope: &Scope,
        frozen: bool,
        options: impl Into<WriteOptions>,
    ) -> Result<Written> {
        let request = pb::UpdateFreezeRequest { scope: Some(scope.clone().into()), frozen, options: None };
        call_write!(self.0, control_service.update_freeze(request), options)
    }

    /// Hides a skill, or one version of it, and its dependents from every desk.
    pub async fn revoke(
        &self,
        name: &str,
        content_digest: Option<Digest>,
        options: impl Into<WriteOptions>,
    ) -> Result<Written> {
        let request = pb::RevokeSkillRequest { name: name.into(), content_digest: text(content_digest), options: None };
        call_write!(self.0, control_service.revoke_skill(request), options)
    }

    /// Waits until every copy that may have a revoked skill has confirmed that it is gone, until only stopped ones
    /// are left, or for `patience`. `revision` is the revocation's. `each_confirmed` is called as each copy confirms.
    pub async fn confirmations(
        &self,
        revision: Revision,
        patience: Duration,
        mut each_confirmed: impl FnMut(Awaited),
    ) -> Result<Confirmations> {
        let request = pb::WatchConfirmationsRequest { revision: revision.0, deadline: patience.try_into().ok() };
        let mut tallies = self.0.response(self.0.control_service().watch_confirmations(request)).await?;
        let mut unconfirmed = Vec::new();
        while let Some(tally) = self.0.next_message(&mut tallies).await? {
            convert_each(tally.confirmed)?.into_iter().for_each(&mut each_confirmed);
            unconfirmed.extend(convert_each::<_, Awaited>(tally.unconfirmed)?);
            if tally.done {
                let pb::WatchConfirmationsResponse { confirmed_count, written_off_count, .. } = tally;
                return Ok(Confirmations { confirmed_count, unconfirmed, written_off_count });
            }
        }
        Err(cut_short())
    }

    /// The revocations in force, each with its tally.
    pub async fn revocations(&self) -> Result<Vec<Revocation>> {
        let chunks = self.0.messages(self.0.control_service().list_revocations(pb::ListRevocationsRequest {})).await?;
        convert_each(chunks.into_iter().flat_map(|chunk| chunk.revocations).collect())
    }

    /// The copies that may still hand out skills, and that no connected process keeps.
    pub async fn absent_copies(&self, desk: Option<&str>, group: Option<&str>) -> Result<Vec<Awaited>> {
        let request = pb::ListAbsentCopiesRequest { desk: text(desk), group: text(group) };
        let chunks = self.0.messages(self.0.control_service().list_absent_copies(request)).await?;
        convert_each(chunks.into_iter().flat_map(|chunk| chunk.copies).collect())
    }

    /// Stops waiting for absent copies, on your word that they are gone. It needs a reason.
    pub async fn write_off(&self, which: WriteOff, options: impl Into<WriteOptions>) -> Result<Written> {
        let request = pb::WriteOffCopiesRequest::from(which);
        call_write!(self.0, control_service.write_off_copies(request), options)
    }

    /// Ends a skill's revocations, or that of one version. Without `force` it is refused while a
    /// pin or a freeze would bring back an older version.
    pub async fn reinstate(
        &self,
        name: &str,
        content_digest: Option<Digest>,
        force: bool,
        options: impl Into<WriteOptions>,
    ) -> Result<Written> {
        let request =
            pb::ReinstateSkillRequest { name: name.into(), content_digest: text(content_digest), force, options: None };
        call_write!(self.0, control_service.reinstate_skill(request), options)
    }

    /// Removes a skill, and erases its bytes and free text from every version. It cannot be undone.
    pub async fn purge(&self, name: &str, desk: Option<&str>, options: impl Into<WriteOptions>) -> Result<Written> {
        let request =
            pb::PurgeSkillRequest { name: name.into(), desk: text(desk), options: Some(options.into().to_wire()?) };
        let response = self.0.within(PURGE_TIMEOUT, self.0.control_service().purge_skill(request)).await?;
        required(response.into_inner().result, "result")?.try_into()
    }
}
