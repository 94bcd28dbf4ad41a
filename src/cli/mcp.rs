//! `mcp`: a desk's skills for a host that speaks the Model Context Protocol.

use clap::Args;

use super::interrupted;
use super::output::Done;
use super::subscriber::ForSubscriber;
use crate::client::Toolbox;
use crate::mcp;

/// Serves a desk's skills to an MCP host, on stdin and stdout
#[derive(Args)]
#[command(after_help = "Example:\n  skilldesk mcp --desk fx")]
pub(super) struct Mcp {
    /// Leaves out the tools that create and patch skills
    #[arg(long)]
    read_only: bool,
    /// The most characters in the description of load_skill, which lists the skills
    #[arg(long, value_name = "CHARS", default_value_t = 8000, value_parser = budget)]
    budget: usize,
    #[command(flatten)]
    subscriber: ForSubscriber,
}

fn budget(text: &str) -> Result<usize, String> {
    let least = mcp::LEAST_BUDGET;
    text.parse().ok().filter(|chars| *chars >= least).ok_or_else(|| format!("give a number from {least} up"))
}

impl Mcp {
    pub async fn run(self) -> Done {
        let mut stop = std::pin::pin!(interrupted()?);
        let subscription = tokio::select! {
            opened = self.subscriber.subscribe(false) => opened?,
            () = &mut stop => return Ok(()),
        };
        let toolbox = Toolbox::default().read_only(self.read_only);
        Ok(mcp::serve(subscription, toolbox, self.budget, stop).await?)
    }
}
