//! `audit`: lists, follows, checks and exports the record.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;

use super::log::{Paging, note_next_page, print_table};
use crate::cli::args::{CommonArgs, past_time};
use crate::cli::output::{self, CliError, CliResult};
use crate::cli::signals::{Signals, interruptible};
use crate::client::Admin;
use crate::model::api::{After, AuditLine, EvidenceQuery, FollowedLine, LogPage, LogQuery, Verification};
use crate::model::catalog::Revision;
use crate::model::skill::{DeskName, Digest, SkillName};
use crate::{render, tls};

const FILTERS: [&str; 6] = ["desk", "skill", "actor", "since", "until", "page"];

/// Lists the record newest first, follows it, checks it, or exports it as evidence
#[derive(Args)]
#[command(
    group(ArgGroup::new("mode")),
    after_help = "--json prints a line for each change, confirmation, load, refusal and read.\n\nExamples:\n  skilldesk audit --desk fx --since 2h\n  skilldesk audit --follow --after 0 --json\n  skilldesk audit --verify\n  skilldesk audit --export evidence --desk fx --since 24h"
)]
pub(crate) struct Audit {
    /// Only what is this desk's or changed its catalog, with what its subscribers confirmed
    #[arg(long)]
    desk: Option<DeskName>,
    /// Only changes to this skill
    #[arg(long, value_name = "NAME")]
    skill: Option<SkillName>,
    /// Only this actor's changes, by a name or by an id such as token:ID or importer
    #[arg(long)]
    actor: Option<String>,
    /// From this time on: a time such as 2030-01-31T14:32Z, or a span back from now such as 2h
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    since: Option<Timestamp>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    until: Option<Timestamp>,
    /// Leaves out the skills that desks loaded
    #[arg(long)]
    no_loads: bool,
    /// Leaves out refusals, reads and the server's other events
    #[arg(long)]
    no_server_events: bool,
    #[command(flatten)]
    paging: Paging,
    /// Prints every line as it is sealed, oldest first, and every desk's confirmations too
    #[arg(long, short, group = "mode", conflicts_with_all = ["since", "until", "page"])]
    follow: bool,
    /// With --follow: starts after this revision, or after the line with this cursor [default: now]
    #[arg(long, value_name = "REVISION|CURSOR", requires = "follow")]
    after: Option<String>,
    /// Checks the hash chain, the ledger and the stored bytes, and prints the head's hash
    #[arg(long, group = "mode", conflicts_with_all = FILTERS)]
    verify: bool,
    /// With --verify: a head's hash that was noted earlier, which the log must still have
    #[arg(long, value_name = "HASH", requires = "verify")]
    head: Option<Digest>,
    /// Prints the public key that signs the ledger
    #[arg(long, group = "mode", conflicts_with_all = FILTERS)]
    public_key: bool,
    /// Prints the ledger's newest signed checkpoint
    #[arg(long, group = "mode", conflicts_with_all = FILTERS)]
    checkpoint: bool,
    /// Writes evidence to a new folder, for `skilldesk verify`. It takes --desk, --since and --until
    #[arg(long, value_name = "DIR", group = "mode", conflicts_with_all = ["skill", "actor", "page", "no_loads", "no_server_events"])]
    export: Option<PathBuf>,
    /// With --export: an earlier checkpoint, such as a desk's, which the export must prove that it extends
    #[arg(long, value_name = "FILE", requires = "export")]
    extends: Option<PathBuf>,
    #[command(flatten)]
    common: CommonArgs,
}

fn report_verification(verification: &Verification, as_json: bool) -> CliResult {
    let Verification { revision, head, faults } = verification;
    let printed = match &faults[..] {
        _ if as_json => output::json(verification),
        [] => output::line(&format!("revision {revision} has the hash {head}, and the log is whole")),
        _ => faults.iter().try_for_each(|fault| output::line(fault)),
    };
    faults.first().map_or(printed, |fault| Err(CliError::refused(format!("the log does not verify: {fault}"))))
}

/// A line on its own, where no table can be laid out.
pub(super) fn words(line: &AuditLine) -> String {
    let (actor, action, reason) = line.actor_action_reason();
    let text =
        format!("{}  {}  {actor}  {action}  {}  {reason}", output::time(line.time()), line.revision(), line.what());
    text.trim_end().replace('\n', " ")
}

async fn follow(admin: &Admin, query: &LogQuery, after: Option<String>, as_json: bool) -> CliResult {
    let point = |text: String| text.parse().map(Revision).map_or(After::Cursor(text), After::Revision);
    let mut lines = admin.follow_audit(query, after.map(point).unwrap_or_default()).await?;
    loop {
        let FollowedLine { cursor, line } = lines.next().await?;
        match as_json {
            true => output::json(&render::merged(line.json(), json!({"cursor": cursor})))?,
            false => output::line(&format!("{cursor}  {}", words(&line)))?,
        }
    }
}

async fn list(admin: &Admin, mut query: LogQuery, as_json: bool) -> CliResult {
    let limit = query.page_size;
    let mut page = LogPage::default();
    // The server ends a page early after skipping many lines, so ask until there are enough.
    loop {
        let more = admin.audit(&query).await?;
        page.entries.extend(more.entries);
        page.confirmations.extend(more.confirmations);
        page.loads.extend(more.loads);
        page.server_events.extend(more.server_events);
        query.page = more.next_page;
        query.page_size = limit - page.entries.len().max(page.loads.len()).max(page.server_events.len()) as u32;
        if query.page.is_none() || query.page_size == 0 || page.confirmations.len() >= 1000 {
            break;
        }
    }
    page.next_page.clone_from(&query.page);
    note_next_page(&page);
    if !as_json {
        return print_table(page.into_lines());
    }
    page.into_lines().try_for_each(|line| output::json(&line.json()))?;
    output::next_page(query.page.as_deref())
}

impl Audit {
    pub async fn run(self) -> CliResult {
        let Self { desk, skill, actor, since, until, paging: Paging { limit, page }, common, .. } = self;
        let admin = common.admin()?;
        let print =
            |key: &str, text: &str| if common.json { output::json(&json!({key: text})) } else { output::text(text) };
        if self.verify {
            report_verification(&admin.verify(self.head).await?, common.json)
        } else if self.public_key {
            print("public_key", &admin.public_key().await?)
        } else if self.checkpoint {
            print("checkpoint", admin.checkpoint().await?.note())
        } else if let Some(folder) = self.export {
            // A copy may have gained CRLF or spaces, or lost its last line feed, on the way.
            let tidy = |text: String| text.trim().lines().map(str::trim).join("\n") + "\n";
            let read = |path: PathBuf| tls::read_text(&path).map(tidy);
            let extends = self.extends.map(read).transpose()?;
            interruptible(admin.export_evidence(&EvidenceQuery { desk, since, until, extends }, &folder)).await??;
            output::note("check it with `skilldesk verify`, and a public key that you got beforehand");
            print("folder", &folder.to_string_lossy())
        } else {
            let (loads, server_events) = (!self.no_loads, !self.no_server_events);
            let query = LogQuery { desk, skill, actor, since, until, loads, server_events, page_size: limit, page };
            match self.follow {
                true => {
                    Signals::install()?.race(follow(&admin, &query, self.after, common.json)).await.unwrap_or(Ok(()))
                }
                false => list(&admin, query, common.json).await,
            }
        }
    }
}
