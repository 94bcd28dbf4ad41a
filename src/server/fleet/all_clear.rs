//! Records a revocation's all-clear: the first moment at which no copy is awaited any more.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Fleet;
use crate::error::Result;
use crate::model::api::ServerEvent;
use crate::model::catalog::StoredRevocation;
use crate::server::state::ServerEventKind;
use crate::server::store::Mark;

const MARK: &str = "all-clear ";
/// A count reads the whole fleet. So it is made after a tenth of the time since the revocations changed, within these.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

fn mark(revoked: &StoredRevocation) -> Mark {
    Mark(format!("{MARK}{}", revoked.revision))
}

impl Fleet {
    /// Runs until the future is dropped.
    pub async fn record_all_clears(self: Arc<Self>) {
        let mut seen = None;
        let mut changed_at = Instant::now();
        let mut due = None;
        loop {
            sleep(LEAST_PAUSE).await;
            let state = self.coordinator.state();
            let now = Some((state.revoked.revision, state.forks, state.on_hold));
            if std::mem::replace(&mut seen, now) != now {
                changed_at = Instant::now();
                due = Some(changed_at);
            }
            if due.is_some_and(|due| due <= Instant::now()) && !state.on_hold {
                // If the store fails, the next count tries again.
                let is_done = self.count_for_all_clears().await.unwrap_or(false);
                due = (!is_done).then(|| Instant::now() + (changed_at.elapsed() / 10).min(LONGEST_PAUSE));
            }
        }
    }

    /// Returns whether the store has an all-clear for every revocation.
    async fn count_for_all_clears(self: &Arc<Self>) -> Result<bool> {
        let coordinator = &self.coordinator;
        let recorded: HashSet<_> = coordinator.ledger.marks(MARK).await?.into_iter().collect();
        let before = coordinator.state();
        if before.revoked.all().all(|revoked| recorded.contains(&mark(revoked))) {
            return Ok(true);
        }
        let copies = self.copies_to_count().await?;
        let state = coordinator.state();
        // A copy may have joined after they were read, and before a newer revocation.
        let is_counted =
            |revoked: &&StoredRevocation| revoked.revision <= before.head.revision && state.forks == before.forks;
        for revoked in state.revoked.all().filter(is_counted).filter(|revoked| !recorded.contains(&mark(revoked))) {
            let (confirmed, unconfirmed) = self.partition(&state, revoked, &copies).await?;
            if unconfirmed.is_empty() {
                let written_off = match self.written_off_since(&state, revoked).await? {
                    0 => String::new(),
                    count => format!("; written off since: {count}"),
                };
                let detail = format!("copies that confirmed: {}{written_off}; none is still awaited", confirmed.len());
                let event = coordinator.server_event(ServerEventKind::AllClear, None, detail);
                let event = ServerEvent { revision: revoked.revision, skill: Some(revoked.name.clone()), ..event };
                coordinator.ledger.add_server_event(event, vec![mark(revoked)]);
            }
        }
        Ok(false)
    }
}
