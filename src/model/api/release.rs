//! Releases as callers see them. A release is one change on its way to desks, and a proposal is what was asked for.

use jiff::Timestamp;

use crate::model::skill::{DeskName, Digest, SkillName};

/// A change that somebody asked for, and its review.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Proposal {
    /// The id of the proposal and of its release, which is the revision that filed it.
    pub id: u64,
    /// The desk that the change is for, or whose agent suggested it. `None` for any wider change.
    pub desk: Option<DeskName>,
    /// The skill that would change, if the change is about exactly one.
    pub name: Option<SkillName>,
    /// The kind of write, as the log names it, such as `agent-patch` or `scan`.
    pub action: String,
    /// The id of the actor who made the write.
    pub proposer: String,
    /// That actor's name. May be empty.
    pub proposer_name: String,
    /// The reason that the proposer gave.
    pub reason: String,
    /// When the proposal was filed.
    pub time: Timestamp,
    /// The content digest that the one skill would have.
    pub content_digest: Option<Digest>,
    /// Whether the proposal is pending, approved or rejected.
    pub verdict: Verdict,
    /// The id of the actor who gave the verdict. Empty while the proposal is pending, and if it needed no approval.
    pub reviewer: String,
    /// That actor's name. May be empty.
    pub reviewer_name: String,
    /// The reason that the reviewer gave.
    pub verdict_reason: String,
    /// Whether what it changes has been changed since it was filed. A stale proposal can only be rejected.
    pub stale: bool,
    /// What would change, in words. A list has the first few, and a review has all.
    pub changes: Vec<String>,
    /// How many people must approve it.
    pub approvals_needed: u32,
    /// The people who have, by name or else by id.
    pub approved_by: Vec<String>,
    /// Whether the root key waived the approvals that it lacked. That key is then the `reviewer`.
    pub waived: bool,
}

/// The outcome of a proposal's review.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// It lacks an approval.
    Pending,
    /// It has all the approvals that it needs. Its release says which desks have it.
    Approved,
    /// It was rejected, replaced or aborted before it was approved, and changed nothing.
    Rejected,
    /// A verdict that only a newer server knows.
    Other,
}

/// A change on its way to desks, or one that has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Release {
    /// What was asked for, with the release's id.
    pub proposal: Proposal,
    /// How far it has come.
    pub state: ReleaseState,
    /// The stage that it is in, from 1.
    pub stage: u32,
    /// How many stages it has, the last one included.
    pub stages: u32,
    /// What it waits for, or why it was paused or ended, in words.
    pub detail: String,
    /// When its bake ends or its window opens, if it waits for one.
    pub until: Option<Timestamp>,
    /// While it is open, the known desks that are given its versions. After an abort, those that have not confirmed
    /// that they are rid of them. A list of releases leaves them out.
    pub desks: Vec<DeskName>,
    /// How its versions have fared. A list of releases leaves them out.
    pub outcomes: Vec<Comparison>,
}

/// How far a [`Release`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum ReleaseState {
    /// It waits for approval, and no desk has it.
    Proposed,
    /// It needs no more approvals, and is going through its stages and windows.
    Staged,
    /// It stays on the desks that have it, and goes no further.
    Paused,
    /// It is in effect for every desk.
    Released,
    /// A reviewer turned it down.
    Rejected,
    /// It was taken back.
    Aborted,
    /// A newer change took its place.
    Replaced,
    /// A state that only a newer server knows.
    Other,
}

impl ReleaseState {
    /// Whether the release may still go further.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Proposed | Self::Staged | Self::Paused)
    }
}

/// What an admin can do to a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReleaseAction {
    /// Ends its stage now. Windows still hold it.
    Advance,
    /// Gives it to every desk now, past its stages and windows. It must be approved.
    Force,
    /// Keeps it from going further.
    Pause,
    /// Lets a paused release go on, or proposes again a change on disk that was aborted or rejected.
    Resume,
    /// Gives the old version back to every desk that has the new.
    Abort,
    /// An action that only a newer version knows.
    Other,
}

/// The outcomes of a skill's new version beside those of its old one.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The skill's name.
    pub name: SkillName,
    /// How often the new version has succeeded.
    pub new_successes: u64,
    /// How often it has failed.
    pub new_failures: u64,
    /// How often the old version has succeeded, in the 30 days before the release and since.
    pub old_successes: u64,
    /// How often it has failed.
    pub old_failures: u64,
}
