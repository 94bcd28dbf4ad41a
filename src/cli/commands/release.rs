//! `release` and `outcome`: changes on their way to desks, and the reports that they are judged by.

use clap::{Args, Subcommand, ValueEnum};
use itertools::Itertools;
use serde_json::{Value, json};

use super::review::{proposal_json, subject};
use crate::cli::args::{CommonArgs, DeskArgs, WriteArgs};
use crate::cli::output::{self, CliResult, TextTable};
use crate::model::api::{self, Comparison, ReleaseAction, ReleaseState};
use crate::model::skill::Digest;
use crate::render;

/// Follows and steers the changes that are on their way to desks
#[derive(Subcommand)]
pub(crate) enum Release {
    /// Lists the open releases
    #[command(after_help = "Example:\n  skilldesk release list")]
    List {
        /// Also the recent ones that have ended
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Prints which desks are given a release, what it waits for, and how it has fared
    #[command(after_help = "Example:\n  skilldesk release show 42")]
    Show {
        /// Its id
        id: u64,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Ends a release's stage now. Windows still hold it
    #[command(after_help = "Example:\n  skilldesk release advance 42 --reason 'fx has checked it'")]
    Advance {
        /// Gives an approved release to every desk now, past all stages and windows
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        step: StepArgs,
    },
    /// Keeps a release from going further. The desks that have it keep it
    #[command(after_help = "Example:\n  skilldesk release pause 42 --reason 'fx reports odd fills'")]
    Pause(StepArgs),
    /// Lets a paused release go on, or proposes again a change on disk that was aborted or rejected
    #[command(after_help = "Example:\n  skilldesk release resume 42 --reason 'it was the venue'")]
    Resume(StepArgs),
    /// Gives the old version back to every desk that has the new one, at once
    #[command(after_help = "Example:\n  skilldesk release abort 42 --reason 'it doubles the hedge'")]
    Abort(StepArgs),
}

#[derive(Args)]
pub(crate) struct StepArgs {
    /// The release's id
    id: u64,
    #[command(flatten)]
    write: WriteArgs,
}

impl StepArgs {
    async fn send(self, action: ReleaseAction) -> CliResult {
        let Self { id, write } = self;
        write.report(write.admin()?.update_release(id, action, write.options()).await?)
    }
}

fn release_json(release: &api::Release) -> Value {
    let api::Release { proposal, state, stage, stages, detail, until, .. } = release;
    let progress = json!({"state": state, "stage": stage, "stages": stages, "detail": detail, "until": until});
    render::merged(proposal_json(proposal), progress)
}

fn status(release: &api::Release) -> String {
    let until = release.until.map(|time| format!(", until {}", output::expiry(time))).unwrap_or_default();
    format!("{}{until}", release.detail)
}

impl Release {
    pub async fn run(self) -> CliResult {
        match self {
            Self::Advance { force: true, step } => step.send(ReleaseAction::Force).await,
            Self::Advance { force: false, step } => step.send(ReleaseAction::Advance).await,
            Self::Pause(step) => step.send(ReleaseAction::Pause).await,
            Self::Resume(step) => step.send(ReleaseAction::Resume).await,
            Self::Abort(step) => step.send(ReleaseAction::Abort).await,
            Self::Show { id, common } => show(&common.admin()?.release(id).await?, common.json),
            Self::List { all, common } => {
                let releases = common.admin()?.releases(all).await?;
                if common.json {
                    return output::json_array(releases.iter().map(release_json));
                }
                let mut table = TextTable::new(["ID", "STATE", "STAGE", "CHANGES", "STATUS"]);
                for release @ api::Release { proposal, state, .. } in &releases {
                    let what = render::brief(&subject(proposal)).to_string();
                    table.row([&proposal.id, state, &render::stage(release), &what, &status(release)]);
                }
                table.print()
            }
        }
    }
}

fn show(release: &api::Release, as_json: bool) -> CliResult {
    let api::Release { proposal, state, desks, outcomes, .. } = release;
    if as_json {
        return output::json(&render::merged(release_json(release), json!({"desks": desks, "outcomes": outcomes})));
    }
    let proposer = render::actor(&proposal.proposer, &proposal.proposer_name);
    output::line(&format!(
        "release {} is {state}, at stage {}: {}",
        proposal.id,
        render::stage(release),
        status(release)
    ))?;
    output::line(&format!(
        "{} by {proposer} at {}: {}",
        proposal.action,
        output::time(proposal.time),
        proposal.reason
    ))?;
    output::line(&format!("approvals: {}", render::approvals(proposal)))?;
    proposal.changes.iter().try_for_each(|change| output::line(&format!("  {change}")))?;
    if state.is_open() || !desks.is_empty() {
        let names = if desks.is_empty() { "none, of those that you may read".into() } else { desks.iter().join(", ") };
        let which = if *state == ReleaseState::Aborted { "may still have it" } else { "are given it" };
        output::line(&format!("desks that {which}: {names}"))?;
    }
    outcomes.iter().try_for_each(|Comparison { name, new_successes, new_failures, old_successes, old_failures }| {
        let [new, old] = [new_successes + new_failures, old_successes + old_failures];
        output::line(&format!(
            "{name}: the new version failed {new_failures} of {new}, and the old {old_failures} of {old}"
        ))
    })
}

/// Reports whether a task that followed a skill succeeded
#[derive(Args)]
#[command(after_help = "Example:\n  skilldesk outcome hedge failure --desk fx")]
pub(crate) struct Outcome {
    /// The skill
    name: String,
    /// How the task went
    outcome: OutcomeArg,
    /// The content digest of the version that was followed, if not the one that the desk has now
    #[arg(long)]
    digest: Option<Digest>,
    #[command(flatten)]
    desk: DeskArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum OutcomeArg {
    Success,
    Failure,
}

impl Outcome {
    pub async fn run(self) -> CliResult {
        let Self { name, outcome, digest, desk } = self;
        let content_digest = desk.desk()?.outcome(&name, outcome == OutcomeArg::Success, digest).await?;
        if desk.common.json {
            return output::json(&json!({"name": name, "outcome": outcome, "content_digest": content_digest}));
        }
        output::line(&format!("counted a {} for {name} {content_digest:.12}", render::word(outcome)))
    }
}
