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
    /// How long the last catalog is used with no word from the coordinator [default: 7d, and 1h after a clean stop]
    #[arg(help_heading = SUBSCRIBER, long, value_name = "TIME", env = "SKILLDESK_MAX_AGE", value_parser = duration)]
    max_age: Option<Duration>,
    #[arg(skip)]
    is_one_off: bool,
    #[arg(skip)]
    leaves_nothing: bool,
}

impl ForSubscriber {
    /// For a run that must hear from the coordinator itself. It still writes the cache, which a
    /// later start could otherwise bring a revoked skill back from.
    pub fn one_off(self) -> Self {
        Self { is_one_off: true, ..self }
    }

    /// For a run whose cache must expire when it stops.
    pub fn leaving_nothing(self) -> Self {
        Self { leaves_nothing: true, ..self }
    }

    fn options(&self, manual_ack: bool, cache: Option<PathBuf>) -> SubscribeOptions {
        let usual = SubscribeOptions::default();
        let after_close = self.max_age.unwrap_or(usual.max_age_after_close);
        SubscribeOptions {
            id: self.id.clone(),
            manual_ack,
            cache,
            max_age: self.max_age.unwrap_or(usual.max_age),
            max_age_after_close: if self.leaves_nothing { Duration::ZERO } else { after_close },
            needs_coordinator: self.is_one_off,
        }
    }

    /// A cache that was asked for must work. The default one is done without, with a warning.
    pub async fn subscribe(&self, manual_ack: bool) -> Result<Subscription, Failure> {
        let desk = self.target.desk()?;
        let mut cache = self.cache.clone().or_else(SubscribeOptions::default_cache).filter(|_| !self.no_cache);
        loop {
            match desk.subscribe_with(self.options(manual_ack, cache.clone())).await {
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
