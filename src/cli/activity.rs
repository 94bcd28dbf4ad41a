//! `usage`: what desks do with their skills.

use std::cmp::Reverse;

use clap::Args;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::args::{Common, past_time};
use super::output::{self, Done};
use crate::catalog::{Event, SkillUsage, UsageCounts, UsageQuery};
use crate::skill::{DeskName, SkillName};

/// Shows which skills are used, by whom, and which never are
#[derive(Args)]
#[command(after_help = "Examples:\n  skilldesk usage --since 30d\n  skilldesk usage --unused --desk fx")]
pub(super) struct Usage {
    /// Only this desk's use of its catalog
    #[arg(long, env = "SKILLDESK_DESK")]
    desk: Option<DeskName>,
    /// Only this skill, with a row for each desk
    #[arg(long, value_name = "NAME")]
    skill: Option<SkillName>,
    /// From this day on, in UTC: a time, or a span back from now such as 30d [default: all that is kept]
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    since: Option<Timestamp>,
    /// Only the skills that nobody used
    #[arg(long)]
    unused: bool,
    #[command(flatten)]
    common: Common,
}

pub(super) fn event_json(event: &Event) -> Value {
    json!({
        "kind": event.kind,
        "id": event.id,
        "revision": event.revision,
        "time": event.time.to_string(),
        "desk": event.desk,
        "subscriber": event.subscriber,
        "skill": event.skill,
        "content_digest": event.content_digest,
    })
}

fn counts_json(UsageCounts { loads, last_used }: &UsageCounts) -> Value {
    json!({"loads": loads, "last_used": last_used.map(|time| time.to_string())})
}

fn row(name: &SkillName, counts: &UsageCounts, desks: String) -> [String; 4] {
    [name.to_string(), counts.loads.to_string(), counts.last_used.map_or("never".into(), output::time), desks]
}

impl Usage {
    pub async fn run(self) -> Done {
        let query = UsageQuery { desk: self.desk, skill: self.skill, since: self.since };
        let mut skills = self.common.client()?.admin().usage(&query).await?;
        let (all, never) = (skills.len(), skills.iter().filter(|skill| skill.desks.is_empty()).count());
        skills.retain(|skill| !self.unused || skill.desks.is_empty());
        skills.sort_by_key(|skill| (skill.desks.is_empty(), Reverse(skill.total.loads)));
        if self.common.json {
            let one = |SkillUsage { name, total, desks }: &SkillUsage| {
                let desks =
                    desks.iter().map(|(desk, counts)| output::merged(json!({"desk": desk}), counts_json(counts)));
                output::merged(json!({"name": name, "desks": desks.collect_vec()}), counts_json(total))
            };
            return output::json(&skills.iter().map(one).collect_vec());
        }
        let rows = skills.iter().flat_map(|SkillUsage { name, total, desks }| {
            let desks = desks.iter().sorted_by_key(|(_, counts)| Reverse(counts.loads));
            if query.skill.is_some() && desks.len() > 0 {
                return desks.map(|(desk, counts)| row(name, counts, desk.to_string())).collect();
            }
            vec![row(name, total, output::brief(&desks.map(|(desk, _)| desk).join(", ")))]
        });
        output::table(["NAME", "LOADS", "LAST USED", "DESKS"], rows)?;
        output::tell(&format!("{} used and {never} never used", all - never));
        Ok(())
    }
}
