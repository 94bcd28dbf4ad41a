//! Plain values about what desks do with their skills.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Entry, Revision};
use crate::skill::{DeskName, Digest, SkillName};

/// One thing that happened on a desk.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Unique within its desk.
    pub id: String,
    /// When, by the desk's clock.
    pub time: Timestamp,
    /// The desk. `None` with no coordinator.
    pub desk: Option<DeskName>,
    /// The subscriber's id. Empty for a caller that is no subscriber.
    pub subscriber: String,
    /// What happened.
    pub kind: EventKind,
    /// The skill.
    pub skill: SkillName,
    /// The version that was used.
    pub content_digest: Digest,
    /// The revision of the catalog that it was taken from.
    pub revision: Revision,
}

impl Event {
    pub(crate) fn new(id: String, time: Timestamp, kind: EventKind, entry: &Entry, revision: Revision) -> Self {
        let (skill, content_digest) = (entry.name().clone(), entry.content_digest);
        Self { id, time, desk: None, subscriber: String::new(), kind, skill, content_digest, revision }
    }
}

/// The sorts of event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EventKind {
    /// A skill's instructions were handed to a model or a program.
    Load,
    /// A kind that only a newer version knows.
    Other,
}

/// How much something was used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UsageCounts {
    /// How often it was loaded.
    pub loads: u64,
    /// `None` if it was not used.
    pub last_used: Option<Timestamp>,
}

impl UsageCounts {
    pub(crate) fn of(event: &Event) -> Self {
        Self { loads: u64::from(event.kind == EventKind::Load), last_used: Some(event.time) }
    }

    pub(crate) fn add(&mut self, more: &Self) {
        self.loads += more.loads;
        self.last_used = self.last_used.max(more.last_used);
    }
}

/// The use of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SkillUsage {
    /// The name.
    pub name: SkillName,
    /// Over all the desks that were asked about.
    pub total: UsageCounts,
    /// Those that used it.
    pub desks: BTreeMap<DeskName, UsageCounts>,
}

/// Whose use to count. Start from the default, which is all that is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UsageQuery {
    /// Only this desk's, over its catalog.
    pub desk: Option<DeskName>,
    /// Only of this name.
    pub skill: Option<SkillName>,
    /// From the start of this time's day in UTC.
    pub since: Option<Timestamp>,
}
