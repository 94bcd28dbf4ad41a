//! The copies of a desk's skills that the coordinator tracks, and how far a revocation has reached them.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use crate::model::catalog::Revision;
use crate::model::skill::{DeskName, Digest, SkillName};

/// A stream counts as lost after this many heartbeat intervals with no message.
pub(crate) const MISSED_HEARTBEATS: u32 = 3;
/// While its stream is open, a subscription serves its catalog for at least this long after the last message.
pub(crate) const SHORTEST_MAX_AGE: Duration = Duration::from_secs(3);

/// The maximum age that is assumed for a subscriber that does not report its copies.
pub(crate) const UNNAMED_MAX_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The longest silence on a stream after which a client still trusts the next message to be current.
pub(crate) fn longest_gap(heartbeat: Duration) -> Duration {
    heartbeat.saturating_mul(MISSED_HEARTBEATS).max(SHORTEST_MAX_AGE)
}

/// Where a copy of a desk's skills is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CopyKind {
    /// In the memory of a running process.
    Subscription,
    /// A cache on disk, from which a process can start without the coordinator.
    Cache,
    /// A synced folder.
    Folder,
    /// With a subscriber that does not report its copies.
    Unnamed,
    /// Stands for any copies whose records were lost in a restore or a failover.
    Untracked,
}

impl CopyKind {
    /// Whether such a copy outlives its process.
    #[cfg(feature = "server")]
    pub(crate) fn is_on_disk(self) -> bool {
        matches!(self, Self::Cache | Self::Folder)
    }
}

impl fmt::Display for CopyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Subscription => "subscription",
            Self::Cache => "cache",
            Self::Folder => "folder",
            Self::Unnamed => "subscriber",
            Self::Untracked => "untracked copies",
        })
    }
}

/// One copy of a desk's skills, which a revocation waits for if it may have the skill.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[non_exhaustive]
pub struct Awaited {
    /// The desk whose skills the copy has.
    pub desk: DeskName,
    /// The copy's id. For a subscription, this is the subscriber's id.
    pub id: String,
    /// Whether a process that maintains the copy has a watch open.
    pub connected: bool,
    /// Where the copy is kept.
    pub kind: CopyKind,
    /// The id of the subscriber that last maintained the copy.
    pub subscriber: String,
    /// The name of the copy's machine. Empty if the subscriber gave none.
    pub host: String,
    /// The copy's path on that machine. Empty if it is not on disk.
    pub path: String,
    /// Whether its subscriber closed cleanly, or disconnected too long ago to be expected back.
    pub stopped: bool,
    /// When its subscriber last connected, acknowledged an update or disconnected.
    pub last_contact: Timestamp,
    /// When the copy reaches its maximum age. `None` while it is connected, and if it has no maximum age.
    pub expires: Option<Timestamp>,
    /// For a folder, the skills that differed from the catalog in its last report.
    pub differences: Vec<SkillName>,
    /// The id of the actor that its subscriber last authenticated as. Empty with authentication off.
    pub actor: String,
    /// That actor's name. May be empty.
    pub actor_name: String,
}

/// How a wait for confirmations ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Confirmations {
    /// How many copies had the skill, and have confirmed that it is gone.
    pub confirmed_count: u32,
    /// The copies that may still have the skill.
    pub unconfirmed: Vec<Awaited>,
    /// How many copies have been written off since the revocation. Some may never have had the skill.
    pub written_off_count: u32,
}

/// A revocation that is in force, and how many copies have confirmed it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Revocation {
    /// The revoked skill.
    pub name: SkillName,
    /// The version's content digest, or `None` for every version.
    pub content_digest: Option<Digest>,
    /// The revision at which the skill was revoked.
    pub revision: Revision,
    /// How many copies had the skill, and have confirmed that it is gone.
    pub confirmed_count: u32,
    /// How many copies may still have the skill.
    pub unconfirmed_count: u32,
    /// How many copies have been written off since. Some may never have had the skill.
    pub written_off_count: u32,
}

/// Selects disconnected copies for revocations to stop waiting for. A copy must match every field that is set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WriteOff {
    /// Only copies with one of these ids. Empty means any id.
    pub ids: Vec<String>,
    /// Only copies of this desk's skills.
    pub desk: Option<DeskName>,
    /// Only copies on this machine.
    pub host: Option<String>,
    /// Only copies that have been out of contact for at least this long.
    pub absent_for: Option<Duration>,
    /// Must be set if nothing else is, so that an empty request writes nothing off.
    pub all: bool,
}
