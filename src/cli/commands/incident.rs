//! `revoke`, `revocations`, `write-off`, `reinstate` and `purge`: withdrawing a bad skill from every desk.

use std::io::{BufRead, IsTerminal, Read};
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Subcommand};
use serde_json::json;

use crate::cli::args::{CommonArgs, WriteArgs, duration};
use crate::cli::output::{self, CliError, CliResult, TextTable, display_or};
use crate::client::Admin;
use crate::model::api::{Awaited, Confirmations, CopyKind, Revocation, WriteOff, Written};
use crate::model::skill::{DeskName, Digest};
use crate::render;

#[derive(Subcommand)]
pub(crate) enum Incident {
    /// Hides a skill and its dependents from every desk, whatever is pinned or frozen
    #[command(after_help = "Example:\n  skilldesk revoke hedge --wait --reason 'it doubles the size'")]
    Revoke {
        /// The skill
        name: String,
        /// Only the version with this digest or content digest
        #[arg(long)]
        digest: Option<Digest>,
        /// Blocks a name or a content digest that no skill has had yet
        #[arg(long)]
        force: bool,
        /// Waits until every copy has confirmed, or exits 1 and names those that have not [default: 30s]
        #[arg(long, value_name = "TIME", num_args = 0..=1, require_equals = true, default_missing_value = "30", value_parser = duration)]
        wait: Option<Duration>,
        #[command(flatten)]
        write: WriteArgs,
    },
    /// Lists the revocations in force, and how many copies have confirmed each
    #[command(after_help = "Example:\n  skilldesk revocations")]
    Revocations(CommonArgs),
    /// Stops waiting for absent caches, folders and subscriptions, on your word that they are gone
    #[command(
        after_help = "Example:\n  skilldesk write-off --desk fx --absent-for 1d --reason 'the pods were deleted'"
    )]
    #[command(group(ArgGroup::new("which").required(true).multiple(true)))]
    WriteOff {
        /// Only these, by the ids that `status` lists
        #[arg(value_name = "ID", group = "which")]
        ids: Vec<String>,
        /// Only this desk's. It is never taken from the environment
        #[arg(long, group = "which")]
        desk: Option<DeskName>,
        /// Only those on this machine
        #[arg(long, group = "which", value_parser = NonEmptyStringValueParser::new())]
        host: Option<String>,
        /// Only those that have been out of contact for this long
        #[arg(long, value_name = "TIME", group = "which", value_parser = duration)]
        absent_for: Option<Duration>,
        /// Every absent copy
        #[arg(long, group = "which", conflicts_with = "ids")]
        all: bool,
        #[command(flatten)]
        write: WriteArgs,
    },
    /// Ends a skill's revocations
    #[command(after_help = "Example:\n  skilldesk reinstate hedge --reason 'mended in revision 44'")]
    Reinstate {
        /// The skill
        name: String,
        /// Only the revocation of the version with this digest or content digest
        #[arg(long)]
        digest: Option<Digest>,
        /// Even if a pin or a freeze brings back an older version
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        write: WriteArgs,
    },
    /// Removes a skill, and erases its bytes and free text from every version. It cannot be undone
    #[command(after_help = "Example:\n  skilldesk purge roll --desk fx --reason 'it held an API key'")]
    Purge {
        /// The skill
        name: String,
        /// This desk's own skill, and not the shared one. It is never taken from the environment
        #[arg(long)]
        desk: Option<DeskName>,
        /// Asks for no confirmation
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        write: WriteArgs,
    },
}

fn describe(copy: &Awaited) -> String {
    let Awaited { desk, id, kind, subscriber, host, path, .. } = copy;
    if *kind == CopyKind::Untracked {
        return format!("{id}: any copy that was made in the part of the store that was lost");
    }
    let prefixed = |prefix: &str, text: &str| if text.is_empty() { String::new() } else { format!("{prefix}{text}") };
    let kept_by = if kind.is_on_disk() { format!(", kept by {subscriber}") } else { String::new() };
    format!("{kind} {id} of desk {desk}{}{}{kept_by}", prefixed(" on ", host), prefixed(" at ", path))
}

/// What an admin can do about the copies that have not confirmed.
fn remedies(unconfirmed: &[Awaited]) -> String {
    let (connected, absent): (Vec<_>, Vec<_>) = unconfirmed.iter().partition(|copy| copy.connected);
    let mut steps = Vec::new();
    if !connected.is_empty() {
        steps.push("a connected one has not caught up: wait longer, or look at its process");
    }
    if absent.iter().any(|copy| copy.kind == CopyKind::Folder) {
        steps.push("run `skilldesk sync --once` for each folder that is still there, on its machine");
    }
    if absent.iter().any(|copy| !matches!(copy.kind, CopyKind::Folder | CopyKind::Untracked)) {
        steps.push("start each stopped process again, or wait until its copy expires");
    }
    if !absent.is_empty() {
        steps.push(
            "if a copy is gone for good, run `skilldesk write-off ID --reason '...'`; then run this command again",
        );
    }
    steps.join("; ")
}

/// Waits for every copy to confirm a revocation. Fails, and names the rest, if some have not within `timeout`.
async fn wait_for_copies(admin: &Admin, name: &str, written: &Written, timeout: Duration, as_json: bool) -> CliResult {
    output::note(&format!("{name} is revoked as of revision {}; waiting for confirmations", written.revision));
    let on_confirmed = |copy| output::note(&format!("confirmed: {}", describe(&copy)));
    let confirmations = admin.confirmations(written.revision, timeout, on_confirmed).await?;
    // An unconfirmed copy must decide the exit code even if stdout is closed, so this result is returned last.
    let printed = match as_json {
        true => output::json(&render::merged(json!(written), json!(confirmations))),
        false => output::written(written, false),
    };
    let Confirmations { confirmed_count, unconfirmed, written_off_count } = confirmations;
    if unconfirmed.is_empty() {
        output::note(&match confirmed_count {
            count if written_off_count > 0 => {
                format!("copies that have confirmed: {count}; written off since the revocation: {written_off_count}")
            }
            0 => "no copy can still hand it out".into(),
            count => format!("copies that have confirmed: all {count}"),
        });
        return printed;
    }
    for copy in &unconfirmed {
        let expires = copy.expires.map(|time| format!(", expires at {time:.0}")).unwrap_or_default();
        output::note(&format!("NOT confirmed: {} ({}{expires})", describe(copy), render::presence(copy)));
    }
    Err(CliError::refused(format!(
        "the revocation stands, and copies that may still have {name}: {} ({confirmed_count} have confirmed); {}",
        unconfirmed.len(),
        remedies(&unconfirmed)
    )))
}

fn print_revocations(revocations: &[Revocation]) -> CliResult {
    if revocations.is_empty() {
        output::note("no revocation is in force");
        return Ok(());
    }
    let mut table = TextTable::new(["SKILL", "VERSION", "REVISION", "CONFIRMED", "UNCONFIRMED", "WRITTEN OFF"]);
    for one @ Revocation { name, revision, confirmed_count, unconfirmed_count, written_off_count, .. } in revocations {
        let version = display_or(one.content_digest, "all");
        table.row([name, &version, revision, confirmed_count, unconfirmed_count, written_off_count]);
    }
    table.print()
}

impl Incident {
    pub async fn run(self) -> CliResult {
        match self {
            Self::Revoke { name, digest, force, wait, write } => {
                let admin = write.admin()?;
                let written = admin.revoke(&name, digest, write.options().force(force)).await?;
                match wait {
                    Some(timeout) => wait_for_copies(&admin, &name, &written, timeout, write.common.json).await,
                    None => write.report(written),
                }
            }
            Self::Revocations(common) => {
                let all = common.admin()?.revocations().await?;
                if common.json { output::json(&json!({"revocations": all})) } else { print_revocations(&all) }
            }
            Self::WriteOff { ids, desk, host, absent_for, all, write } => {
                let copies = WriteOff { ids, desk, host, absent_for, all };
                write.report(write.admin()?.write_off(copies, write.options()).await?)
            }
            Self::Reinstate { name, digest, force, write } => {
                write.report(write.admin()?.reinstate(&name, digest, force, write.options()).await?)
            }
            Self::Purge { name, desk, yes, write } => {
                if !yes {
                    confirm_purge(&name, desk.as_ref())?;
                }
                write.report(write.admin()?.purge(&name, desk.as_ref().map(DeskName::as_str), write.options()).await?)
            }
        }
    }
}

/// The most bytes to read of the typed confirmation. Every skill name is shorter.
const ANSWER_BYTES: u64 = 4096;

/// Asks the user to type the skill's name. Refuses if stdin is not a terminal.
fn confirm_purge(name: &str, desk: Option<&DeskName>) -> CliResult {
    let skill = desk.map_or(format!("the shared skill {name}"), |desk| format!("desk {desk}'s own skill {name}"));
    if !std::io::stdin().is_terminal() {
        let message = format!("this would erase every version of {skill} for good; add --yes to go ahead");
        return Err(CliError::refused(message));
    }
    output::note(&format!("This erases every version of {skill} for good. Type its name to go ahead:"));
    let typed = std::io::stdin().lock().take(ANSWER_BYTES).lines().next().and_then(Result::ok).unwrap_or_default();
    if typed.trim() == name { Ok(()) } else { Err(CliError::refused("nothing was purged")) }
}
