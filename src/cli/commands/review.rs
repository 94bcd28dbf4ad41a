//! `review`: the changes that wait for approval.

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::log::print_diff;
use crate::cli::args::{CommonArgs, WriteArgs};
use crate::cli::diagnostic;
use crate::cli::output::{self, CliResult, TextTable, display_or};
use crate::model::api::{Proposal, Verdict};
use crate::model::skill::DeskName;
use crate::render;
use crate::{Admin, WriteOptions, Written, client};

/// Lists, reads and decides the changes that wait for approval
#[derive(Subcommand)]
pub(crate) enum Review {
    /// Lists the proposals that wait
    #[command(after_help = "Example:\n  skilldesk review list")]
    List {
        /// Only this desk's
        #[arg(long)]
        desk: Option<DeskName>,
        /// Also the desk's recent ones that have a verdict
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Prints a proposal with its verdict, its flags and its diff
    #[command(after_help = "Example:\n  skilldesk review show 42")]
    Show {
        /// Its id
        id: u64,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Approves exactly what `review show` shows
    #[command(after_help = "Example:\n  skilldesk review approve 42 --reason 'within the limits'")]
    Approve {
        /// Stands in for every approval that it lacks. Only the admin token file may
        #[arg(long)]
        waive: bool,
        #[command(flatten)]
        verdict: VerdictArgs,
    },
    /// Turns a proposal down. The desk can read the reason
    #[command(after_help = "Example:\n  skilldesk review reject 42 --reason 'it skips the checks'")]
    Reject(VerdictArgs),
}

#[derive(Args)]
pub(crate) struct VerdictArgs {
    /// The proposal's id, or several, which are decided in order until one is refused
    #[arg(required = true, value_name = "ID")]
    ids: Vec<u64>,
    #[command(flatten)]
    write: WriteArgs,
}

impl VerdictArgs {
    async fn give(self, verdict: impl AsyncFn(&Admin, u64, WriteOptions) -> crate::Result<Written>) -> CliResult {
        let admin = self.write.admin()?;
        for id in self.ids {
            self.write.report(verdict(&admin, id, self.write.options()).await?)?;
        }
        Ok(())
    }
}

/// The one skill that a proposal is about, or else its changes.
pub(super) fn subject(proposal: &Proposal) -> String {
    proposal.name.as_ref().map_or_else(|| proposal.changes.join("; "), ToString::to_string)
}

pub(super) fn proposal_json(proposal: &Proposal) -> Value {
    let is_decided = proposal.verdict != Verdict::Pending;
    json!({
        "id": proposal.id,
        "desk": proposal.desk,
        "name": proposal.name,
        "action": proposal.action,
        "proposer": proposal.proposer,
        "proposer_name": proposal.proposer_name,
        "reason": proposal.reason,
        "time": proposal.time,
        "content_digest": proposal.content_digest,
        "verdict": proposal.verdict,
        "stale": proposal.stale,
        "reviewer": is_decided.then_some(&proposal.reviewer),
        "reviewer_name": is_decided.then_some(&proposal.reviewer_name),
        "verdict_reason": is_decided.then_some(&proposal.verdict_reason),
        "changes": proposal.changes,
        "approvals_needed": proposal.approvals_needed,
        "approved_by": proposal.approved_by,
        "waived": proposal.waived,
    })
}

impl Review {
    pub async fn run(self) -> CliResult {
        match self {
            Self::Approve { waive: true, verdict } => {
                verdict.give(async |admin, id, how| admin.waive(id, how).await).await
            }
            Self::Approve { waive: false, verdict } => {
                verdict.give(async |admin, id, how| admin.approve(id, how).await).await
            }
            Self::Reject(verdict) => verdict.give(async |admin, id, how| admin.reject(id, how).await).await,
            Self::Show { id, common } => show(&common.admin()?.review(id).await?, common.json),
            Self::List { desk, all, common } => {
                let proposals = common.admin()?.proposals(desk.as_ref().map(DeskName::as_str), all).await?;
                if common.json {
                    return output::json_array(proposals.iter().map(proposal_json));
                }
                let mut table = TextTable::new(["ID", "DESK", "SKILL", "ACTION", "STATE", "PROPOSER", "REASON"]);
                for proposal @ Proposal { id, action, reason, .. } in &proposals {
                    let desk = display_or(proposal.desk.as_ref(), "-");
                    let name = render::brief(&subject(proposal)).to_string();
                    let proposer = render::actor(&proposal.proposer, &proposal.proposer_name);
                    table.row([
                        id,
                        &desk,
                        &name,
                        action,
                        &render::verdict(proposal),
                        &proposer,
                        &render::brief(reason),
                    ]);
                }
                table.print()
            }
        }
    }
}

fn show(client::Review { proposal, changes, flags, diff }: &client::Review, as_json: bool) -> CliResult {
    if as_json {
        return output::json(&render::merged(
            proposal_json(proposal),
            json!({"changes": changes, "flags": flags, "diff": diff}),
        ));
    }
    let Proposal { id, desk, name, action, reason, time, verdict_reason, .. } = proposal;
    let proposer = render::actor(&proposal.proposer, &proposal.proposer_name);
    let reviewer = render::actor(&proposal.reviewer, &proposal.reviewer_name);
    let state = render::verdict(proposal);
    let of_skill = name.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
    let for_desk = desk.as_ref().map(|desk| format!(" for desk {desk}")).unwrap_or_default();
    output::line(&format!("proposal {id} is {state}: {action}{of_skill}{for_desk}"))?;
    output::line(&format!("proposed by {proposer} at {}: {reason}", output::time(*time)))?;
    if !proposal.reviewer.is_empty() {
        output::line(&format!("{state} by {reviewer}: {verdict_reason}"))?;
    }
    if proposal.approvals_needed != 1 || proposal.waived {
        output::line(&format!("approvals: {}", render::approvals(proposal)))?;
    }
    changes.iter().try_for_each(|change| output::line(&format!("  {change}")))?;
    flags.iter().try_for_each(|flag| output::line(&diagnostic::flag("", flag)))?;
    output::line("")?;
    print_diff(diff)
}
