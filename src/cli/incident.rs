//! `revoke`, `reinstate` and `purge`.

use std::io::IsTerminal;
use std::time::Duration;

use clap::Subcommand;
use itertools::Itertools;
use serde_json::json;

use super::args::{Common, Why, duration};
use super::output::{self, Done, Failure};
use crate::catalog::Awaited;
use crate::client::WriteOptions;
use crate::show;
use crate::skill::{DeskName, Digest};

#[derive(Subcommand)]
pub(super) enum Incident {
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
        /// Waits until every subscriber has confirmed, or exits 1 and names those that have not [default: 30s]
        #[arg(long, value_name = "TIME", num_args = 0..=1, require_equals = true, default_missing_value = "30", value_parser = duration)]
        wait: Option<Duration>,
        #[command(flatten)]
        why: Why,
        #[command(flatten)]
        common: Common,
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
        why: Why,
        #[command(flatten)]
        common: Common,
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
        why: Why,
        #[command(flatten)]
        common: Common,
    },
}

fn who(Awaited { desk, id, connected }: &Awaited) -> String {
    format!("{id} of desk {desk}{}", if *connected { "" } else { " (disconnected)" })
}

impl Incident {
    pub async fn run(self) -> Done {
        match self {
            Self::Reinstate { name, digest, force, why, common } => {
                output::written(&common.client()?.admin().reinstate(&name, digest, force, why).await?, common.json)
            }
            Self::Revoke { name, digest, force, wait, why, common } => {
                let admin = common.client()?.admin();
                let written = admin.revoke(&name, digest, WriteOptions::from(why).force(force)).await?;
                let Some(patience) = wait else { return output::written(&written, common.json) };
                output::tell(&format!(
                    "{name} is revoked as of revision {}; waiting for confirmations",
                    written.revision
                ));
                let tally = admin
                    .confirmations(written.revision, patience, |one| output::tell(&format!("confirmed: {}", who(&one))))
                    .await?;
                let printed = if common.json {
                    output::json(&show::merged(json!(written), json!(tally)))
                } else {
                    output::written(&written, false)
                };
                if tally.unconfirmed.is_empty() {
                    output::tell(&match tally.confirmed_count {
                        0 => "there are no subscribers to confirm it".into(),
                        count => format!("subscribers that have confirmed: all {count}"),
                    });
                    return printed;
                }
                let missing = tally.unconfirmed.iter().map(who).join(", ");
                Err(Failure::refused(format!(
                    "the revocation stands and {} have confirmed it, but not {missing}",
                    tally.confirmed_count
                )))
            }
            Self::Purge { name, desk, yes, why, common } => {
                if !yes {
                    confirm(&name, desk.as_ref())?;
                }
                output::written(
                    &common.client()?.admin().purge(&name, desk.as_ref().map(DeskName::as_str), why).await?,
                    common.json,
                )
            }
        }
    }
}

fn confirm(name: &str, desk: Option<&DeskName>) -> Done {
    let what = desk.map_or(format!("the shared skill {name}"), |desk| format!("desk {desk}'s own skill {name}"));
    if !std::io::stdin().is_terminal() {
        return Err(Failure::refused(format!(
            "this would erase every version of {what} for good; add --yes to go ahead"
        )));
    }
    output::tell(&format!("This erases every version of {what} for good. Type its name to go ahead:"));
    let typed = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    if typed.trim() == name { Ok(()) } else { Err(Failure::refused("nothing was purged")) }
}
