//! The log as callers see it: history, audits, verification and diffs.

use std::cmp::Reverse;

use itertools::Itertools;
use jiff::Timestamp;

use super::{DeskEffect, Event};
use crate::model::catalog::{Hidden, Revision, Scope};
use crate::model::skill::{DeskName, Digest, SkillName};

/// A point in the past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Moment {
    /// Just after this revision.
    Revision(Revision),
    /// The last revision that was made at or before this time.
    Time(Timestamp),
}

/// One revision, as the log shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogEntry {
    /// The revision's number.
    pub revision: Revision,
    /// When the revision was made.
    pub time: Timestamp,
    /// The stable id of who made it: `token:ID`, `ISSUER#SUBJECT`, `admin-token-file`, `importer`, `restore`,
    /// `failover` or `anonymous`.
    pub actor: String,
    /// The person's or the token's name. May be empty.
    pub actor_name: String,
    /// For a token that counts as the person who issued it: that person's id. Otherwise empty.
    pub person: String,
    /// That person's name. May be empty.
    pub person_name: String,
    /// What was done, as a fixed word such as `agent-patch`, `scan` or `revoke`.
    pub action: String,
    /// The reason that the actor gave, or `[purged]` if a purge erased it.
    pub reason: String,
    /// The entities that the revision changed, limited to those that the query is about.
    pub touched: Vec<Touch>,
    /// Only in an audit of one desk: how that desk's catalog changed.
    pub offered: Option<DeskEffect>,
    /// For a scan: the git commits that the roots were at.
    pub commits: Vec<String>,
    /// The commits that `touched` names.
    pub commit_details: Vec<Commit>,
}

/// A git commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Commit {
    /// The commit's id.
    pub id: String,
    /// As `Name <address>`. Git does not check it.
    pub author: String,
    /// The first paragraph of its message, on one line.
    pub subject: String,
}

/// Something that the server recorded without making a revision. It has none of a skill's text.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct ServerEvent {
    /// `refusal`, `read`, `all-clear`, `skipped`, `key`, `fork` or `gap`.
    pub kind: String,
    /// The newest revision at the time. For an all-clear, the revocation's.
    pub revision: Revision,
    /// When it happened, or when the last of them did.
    pub time: Timestamp,
    /// The caller's stable id. Empty if the caller is not known, or there was none.
    pub actor: String,
    /// The caller's name. May be empty.
    pub actor_name: String,
    /// The IP address that a refused call came from.
    pub address: String,
    /// The call that was refused, or the kind of read.
    pub action: String,
    /// The desk that it is about, if any.
    pub desk: Option<DeskName>,
    /// The skill that it is about, if any.
    pub skill: Option<SkillName>,
    /// A fixed word for the cause, such as `PERMISSION_DENIED`. May be empty.
    pub reason: String,
    /// What happened, in words.
    pub detail: String,
    /// How many like it this one stands for. At least 1.
    pub count: u64,
}

/// One line of the audit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AuditLine {
    /// A revision.
    Change(LogEntry),
    /// A subscriber's ack.
    Confirmation(Confirmation),
    /// A desk's load of a skill.
    Load(Event),
    /// A refusal, a read or another of the server's events.
    ServerEvent(ServerEvent),
}

impl AuditLine {
    /// The revision that a change made, or that any other line refers to.
    pub fn revision(&self) -> Revision {
        let (Self::Change(LogEntry { revision, .. })
        | Self::Confirmation(Confirmation { revision, .. })
        | Self::Load(Event { revision, .. })
        | Self::ServerEvent(ServerEvent { revision, .. })) = self;
        *revision
    }

    /// When it happened. A load has the time of the desk's clock.
    pub fn time(&self) -> Timestamp {
        let (Self::Change(LogEntry { time, .. })
        | Self::Confirmation(Confirmation { time, .. })
        | Self::Load(Event { time, .. })
        | Self::ServerEvent(ServerEvent { time, .. })) = self;
        *time
    }
}

/// A line of the audit as a follower gets it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FollowedLine {
    /// Resumes just after this line, on any replica.
    pub cursor: String,
    /// The line.
    pub line: AuditLine,
}

/// Where to begin following the audit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum After {
    /// At the present.
    #[default]
    Now,
    /// Just after this revision. 0 gives the whole record.
    Revision(Revision),
    /// Just after the line that had this cursor.
    Cursor(String),
}

/// Which evidence to export. The default is all of the firm's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EvidenceQuery {
    /// Only what this desk was given, confirmed and loaded.
    pub desk: Option<DeskName>,
    /// Only from this time on.
    pub since: Option<Timestamp>,
    /// Only up to this time.
    pub until: Option<Timestamp>,
    /// The text of an earlier checkpoint, such as a desk's. The export then proves that its own extends that one.
    pub extends: Option<String>,
}

/// One entity that a revision changed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Touch {
    /// The kind of entity: `shared`, `own`, `overlay`, `settings`, `pin`, `freeze`, `revocation`, `proposal`, `purge`,
    /// `token`, `block` or `on-hold`.
    pub kind: String,
    /// The skill's name, if the entity is about a skill.
    pub name: Option<SkillName>,
    /// The scope that the entity belongs to, if any.
    pub scope: Option<Scope>,
    /// The skill's version after the change, if there is one.
    pub content_digest: Option<Digest>,
    /// What happened to the entity, in words.
    pub detail: String,
    /// For a skill on disk: the id of the commit that its checkout was at.
    pub commit: Option<String>,
    /// Whether the skill's files differed from that commit's.
    pub uncommitted: bool,
}

/// A subscriber's acknowledgement that it was using its desk's catalog at a revision.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Confirmation {
    /// The subscriber's desk.
    pub desk: DeskName,
    /// The subscriber's id.
    pub subscriber: String,
    /// The revision that was acknowledged.
    pub revision: Revision,
    /// When the revision was acknowledged.
    pub time: Timestamp,
    /// The skills that the subscriber hid then, because its host lacked what they need, and those that its synced
    /// folder had no exact copy of.
    pub hidden: Vec<Hidden>,
}

/// Which revisions to list. The default is the newest page of all revisions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogQuery {
    /// Only revisions that are about this desk, or that changed its catalog.
    pub desk: Option<DeskName>,
    /// Only revisions about this skill.
    pub skill: Option<SkillName>,
    /// Only revisions made by an actor with this id or name, or by a token that counts as one.
    pub actor: Option<String>,
    /// Only revisions made at or after this time.
    pub since: Option<Timestamp>,
    /// Only revisions made at or before this time.
    pub until: Option<Timestamp>,
    /// In an audit with no actor: lists desks' loads too, over the same span of time as each page's changes.
    pub loads: bool,
    /// In an audit: lists the server's events too, in the same way.
    pub server_events: bool,
    /// The most revisions on a page, up to 1,000. 0 means 100.
    pub page_size: u32,
    /// The [`LogPage::next_page`] of the previous page, or `None` for the first page.
    pub page: Option<String>,
}

/// One page of the log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogPage {
    /// The revisions, newest first.
    pub entries: Vec<LogEntry>,
    /// In an audit of one desk: what its subscribers confirmed, over the same span of time.
    pub confirmations: Vec<Confirmation>,
    /// In an audit that asks for them: the skills that desks loaded.
    pub loads: Vec<Event>,
    /// In an audit that asks for them: refusals, reads and the server's other events.
    pub server_events: Vec<ServerEvent>,
    /// The token for the next page, if there may be one.
    pub next_page: Option<String>,
}

impl LogPage {
    /// All the page's lines, newest first. Changes keep the order of their revisions, even if a clock was wrong.
    pub fn into_lines(self) -> impl Iterator<Item = AuditLine> {
        let loads = self.loads.into_iter().map(AuditLine::Load);
        let confirmations = self.confirmations.into_iter().map(AuditLine::Confirmation);
        let others = self.server_events.into_iter().map(AuditLine::ServerEvent).chain(loads).chain(confirmations);
        let changes = self.entries.into_iter().map(AuditLine::Change);
        others
            .sorted_by_key(|line| Reverse(line.time()))
            .merge_by(changes, |other, change| other.time() >= change.time())
    }
}

/// What a check of the whole log found.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// The last revision that the check reached.
    pub revision: Revision,
    /// The hash of that revision's record. Keep it outside the store, to check the log against later.
    pub head: Digest,
    /// What is damaged, and where. Empty if the log is intact.
    pub faults: Vec<String>,
}

/// How one file differs between two versions of a skill.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct FileDiff {
    /// The file's path inside the skill's folder.
    pub path: String,
    /// A unified diff, or one line for a file that is binary or over 1 MiB.
    pub text: String,
}
