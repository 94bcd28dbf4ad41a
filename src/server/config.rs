//! What a server can be told, and the defaults.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::workspace::Roots;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A server's settings. Start from the default and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The folders that shared skills are read from. With none, the store is served as it is.
    pub roots: Roots,
    /// The store's folder, which is made if it is absent.
    pub data: PathBuf,
    /// Where to listen. It must be a loopback address.
    pub listen: SocketAddr,
    /// How often the roots are scanned even though no event came.
    pub scan_interval: Duration,
    /// Whether to ask the system to report changes to the roots.
    pub use_events: bool,
    /// The longest that a watch stays silent.
    pub heartbeat: Duration,
    /// How long a watcher may take nothing before its connection is closed.
    pub stall_timeout: Duration,
    /// How many watches may be in their first sync at once. The others queue.
    pub first_syncs: usize,
    /// How long a subscriber that dropped off is still waited for.
    pub subscriber_linger: Duration,
    /// How long acks are kept.
    pub ack_retention: Duration,
    /// How many skills of its own a desk may have.
    pub max_own_skills: usize,
    /// How many bytes those skills may have in all.
    pub max_own_bytes: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            roots: Roots::default(),
            data: "skilldesk-data".into(),
            listen: (Ipv4Addr::LOCALHOST, 7420).into(),
            scan_interval: Duration::from_secs(30),
            use_events: true,
            heartbeat: Duration::from_secs(10),
            stall_timeout: Duration::from_secs(30),
            first_syncs: 32,
            subscriber_linger: Duration::from_secs(600),
            ack_retention: 90 * DAY,
            max_own_skills: 1000,
            max_own_bytes: 256 << 20,
        }
    }
}

impl Config {
    pub(super) fn check(&self) -> Result<()> {
        if !self.listen.ip().to_canonical().is_loopback() {
            return Err(Error::invalid(format!(
                "cannot listen on {}: the server has no authentication, so anyone who reached it could rewrite \
                 what the desks' agents do; use a loopback address such as 127.0.0.1:{}",
                self.listen,
                self.listen.port()
            )));
        }
        let periods = [
            ("scan interval", self.scan_interval),
            ("heartbeat", self.heartbeat),
            ("stall timeout", self.stall_timeout),
        ];
        if let Some((name, _)) =
            periods.iter().find(|(_, period)| !(Duration::from_millis(10)..=365 * DAY).contains(period))
        {
            return Err(Error::invalid(format!("the {name} must be between 10 ms and a year")));
        }
        if !(1..=1_000_000).contains(&self.first_syncs) {
            return Err(Error::invalid("the number of first syncs must be between 1 and 1,000,000"));
        }
        Ok(())
    }
}
