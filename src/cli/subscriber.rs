//! What the commands that stay subscribed have in common.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::args::{ForDesk, duration};
use super::output::{self, Failure};
use crate::client::{SubscribeOptions, Subscription};
use crate::error::Reason;

const SUBSCRIBER: &str = "As a subscriber";

#[derive(Args)]
pub(super) struct ForSubscriber {
    #[command(flatten)]
    pub target: ForDesk,
    /// The name under which the coordinator knows this subscriber [default: a new one]
    #[arg(help_heading = SUBSCRIBER, long)]
    id: Option<String>,
    /// Where to keep the last catalog and its skills, for a start with no coordinator [default: ~/.cache/skilldesk]
    #[arg(help_heading = SUBSCRIBER, long, value_name = "DIR", env = "SKILLDESK_CACHE")]
    cache: Option<PathBuf>,
    /// Keeps nothing on disk
    #[arg(help_heading = SUBSCRIBER, long, env = "SKILLDESK_NO_CACHE", value_parser = clap::builder::BoolishValueParser::new())]
    no_cache: bool,
    /// How long the last catalog is used with no word from the coordinator
    #[arg(help_heading = SUBSCRIBER, long, value_name = "TIME", env = "SKILLDESK_MAX_AGE", default_value = "7d", value_parser = duration)]
    max_age: Duration,
    #[arg(skip)]
    is_one_off: bool,
}

impl ForSubscriber {
    /// For a run that must hear from the coordinator itself. It still writes the cache, which a
    /// later start could otherwise bring a revoked skill back from.
    pub fn one_off(self) -> Self {
        Self { max_age: Duration::ZERO, is_one_off: true, ..self }
    }

    /// A cache that was asked for must work. The default one is done without, with a warning.
    pub async fn subscribe(&self, manual_ack: bool) -> Result<Subscription, Failure> {
        let desk = self.target.desk()?;
        let options = |cache| SubscribeOptions { id: self.id.clone(), manual_ack, cache, max_age: self.max_age };
        let mut cache = self.cache.clone().or_else(SubscribeOptions::default_cache).filter(|_| !self.no_cache);
        loop {
            match desk.subscribe_with(options(cache.clone())).await {
                Err(error)
                    if error.reason() == Reason::PathUnwritable && self.cache.is_none() && cache.take().is_some() =>
                {
                    output::tell(&format!("warning: {error}; give --cache or --no-cache"));
                }
                // Whoever started a follower is not waiting on it, as the caller of a tool or a run is.
                Err(error) if error.reason() == Reason::OnHold && manual_ack && !self.is_one_off => {
                    output::tell(&format!("waiting: {error}"))
                }
                opened => return Ok(opened?),
            }
        }
    }
}
