//! Conversions for events, usage, prompts and searches.

use super::{given, optional, pb, required, skill_name, time, timestamp, twin_enums};
use crate::catalog::{Event, EventKind, Revision, SkillUsage, UsageCounts, UsageQuery};
use crate::error::{Error, Result};
use crate::prompt::{PromptFormat, PromptOptions};
use crate::search::Hit;

twin_enums!(EventKind: Load; else Other);
twin_enums!(PromptFormat: Index, Xml, Agentskills, Full, Examples; else Index);

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

impl From<Event> for pb::Event {
    fn from(event: Event) -> Self {
        Self {
            id: event.id,
            time: Some(timestamp(event.time)),
            desk: or_empty(event.desk),
            subscriber_id: event.subscriber,
            kind: pb::EventKind::from(event.kind).into(),
            skill: event.skill.to_string(),
            content_digest: event.content_digest.to_string(),
            revision: event.revision.0,
        }
    }
}

impl TryFrom<pb::Event> for Event {
    type Error = Error;

    fn try_from(event: pb::Event) -> Result<Self> {
        Ok(Self {
            kind: event.kind().into(),
            id: event.id,
            time: time(required(event.time, "time")?)?,
            desk: optional(event.desk)?,
            subscriber: event.subscriber_id,
            skill: skill_name(&event.skill)?,
            content_digest: event.content_digest.parse()?,
            revision: Revision(event.revision),
        })
    }
}

impl From<UsageCounts> for pb::UsageCounts {
    fn from(UsageCounts { loads, last_used }: UsageCounts) -> Self {
        Self { loads, last_used: last_used.map(timestamp) }
    }
}

fn counts(counts: Option<pb::UsageCounts>) -> Result<UsageCounts> {
    let pb::UsageCounts { loads, last_used } = counts.unwrap_or_default();
    Ok(UsageCounts { loads, last_used: last_used.map(time).transpose()? })
}

impl From<SkillUsage> for pb::SkillUsage {
    fn from(SkillUsage { name, total, desks }: SkillUsage) -> Self {
        let desks = desks.into_iter();
        let desks = desks.map(|(desk, counts)| pb::DeskUsage { desk: desk.to_string(), counts: Some(counts.into()) });
        Self { name: name.to_string(), total: Some(total.into()), desks: desks.collect() }
    }
}

impl TryFrom<pb::SkillUsage> for SkillUsage {
    type Error = Error;

    fn try_from(pb::SkillUsage { name, total, desks }: pb::SkillUsage) -> Result<Self> {
        let desks = desks.into_iter().map(|one| Ok((one.desk.parse()?, counts(one.counts)?)));
        Ok(Self { name: skill_name(&name)?, total: counts(total)?, desks: desks.collect::<Result<_>>()? })
    }
}

impl From<UsageQuery> for pb::ListUsageRequest {
    fn from(UsageQuery { desk, skill, since }: UsageQuery) -> Self {
        Self { desk: or_empty(desk), skill: or_empty(skill), since: since.map(timestamp) }
    }
}

impl TryFrom<pb::ListUsageRequest> for UsageQuery {
    type Error = Error;

    fn try_from(pb::ListUsageRequest { desk, skill, since }: pb::ListUsageRequest) -> Result<Self> {
        Ok(Self { desk: optional(desk)?, skill: optional(skill)?, since: since.map(time).transpose()? })
    }
}

impl From<PromptOptions> for pb::PromptOptions {
    fn from(PromptOptions { format, budget, location_root }: PromptOptions) -> Self {
        Self {
            format: pb::PromptFormat::from(format).into(),
            budget: budget.map(|budget| budget as u64),
            location_root: location_root.unwrap_or_default(),
        }
    }
}

impl TryFrom<pb::PromptOptions> for PromptOptions {
    type Error = Error;

    fn try_from(pb::PromptOptions { format, budget, location_root }: pb::PromptOptions) -> Result<Self> {
        let unknown = |_| Error::invalid(format!("this server knows no prompt format with the number {format}"));
        Ok(Self {
            format: pb::PromptFormat::try_from(format).map_err(unknown)?.into(),
            budget: budget.map(|budget| budget.try_into().unwrap_or(usize::MAX)),
            location_root: given(location_root),
        })
    }
}

impl From<Hit> for pb::SearchHit {
    fn from(Hit { entry, score }: Hit) -> Self {
        Self { entry: Some(entry.as_ref().into()), score }
    }
}

impl TryFrom<pb::SearchHit> for Hit {
    type Error = Error;

    fn try_from(pb::SearchHit { entry, score }: pb::SearchHit) -> Result<Self> {
        Ok(Self { entry: required(entry, "entry")?.try_into()?, score })
    }
}
