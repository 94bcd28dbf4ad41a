//! Lists the subscribers and the copies, and writes off those that are gone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use tokio::time::timeout;

use super::{Fleet, ago};
use crate::error::{Error, Result, quoted};
use crate::model::api::{Awaited, CopyKind, Outcome, Subscriber, WriteOff, Written};
use crate::model::catalog::{Scope, short_list};
use crate::model::skill::{DeskName, GroupName};
use crate::server::coordinator::WriteRequest;
use crate::server::state::{Actor, Command, Control, Permission, Subject};
use crate::server::store::SubscriberRow;

/// How long the metrics wait for the store's rows.
const STATS_TIMEOUT: Duration = Duration::from_secs(1);

/// The subscribers of this process, for its metrics.
#[derive(Default)]
pub(crate) struct SubscriberStats {
    pub current: usize,
    pub lagging: usize,
    pub dropped: usize,
    /// The longest that a connected subscriber has been behind.
    pub longest_lag: Duration,
}

fn is_same_copy(a: &SubscriberRow, b: &SubscriberRow) -> bool {
    a.key.desk == b.key.desk && a.key.id == b.key.id
}

/// Merges two rows of one copy. If processes share a cache, an ack from any of them counts, since a cache never goes
/// back to an older catalog.
fn merged(a: SubscriberRow, b: SubscriberRow) -> SubscriberRow {
    let recency = |row: &SubscriberRow| (row.info.connected, row.info.last_contact);
    let (mut newer, older) = if recency(&a) >= recency(&b) { (a, b) } else { (b, a) };
    if newer.kind.is_on_disk() {
        newer.info.acked_revision = newer.info.acked_revision.max(older.info.acked_revision);
    }
    newer.first = newer.first.min(older.first);
    newer.newest = newer.newest.zip(older.newest).map(|(a, b)| a.max(b));
    newer.expires = newer.expires.max(older.expires);
    newer
}

/// What the picked copies have confirmed, each with the differences of its subscriber's folders.
fn as_subscribers(copies: &[SubscriberRow], picks: impl Fn(&SubscriberRow) -> bool) -> Vec<Subscriber> {
    let differing = copies.iter().filter(|copy| !copy.info.differences.is_empty());
    let differences = differing.into_group_map_by(|folder| (&folder.key.desk, &folder.info.id));
    let with_folders = |SubscriberRow { info, .. }: &SubscriberRow| {
        let folders = differences.get(&(&info.desk, &info.id)).into_iter().flatten();
        let differences = folders.flat_map(|folder| folder.info.differences.clone()).unique().collect();
        Subscriber { differences, ..info.clone() }
    };
    copies.iter().filter(|copy| picks(copy)).map(with_folders).collect()
}

impl Fleet {
    /// Each copy that may still hand out skills, once, by desk and id.
    pub(super) async fn copies(&self, desk: Option<&DeskName>) -> Result<Vec<SubscriberRow>> {
        let mut copies: Vec<SubscriberRow> = Vec::new();
        for row in self.rows(desk).await? {
            match copies.pop_if(|last| is_same_copy(last, &row)) {
                Some(earlier) => copies.push(merged(row, earlier)),
                None => copies.push(row),
            }
        }
        Ok(copies)
    }

    pub async fn has_copies(&self, desk: &DeskName) -> Result<bool> {
        Ok(!self.rows(Some(desk)).await?.is_empty())
    }

    /// Whether a copy is connected, or disconnected without a goodbye so lately that it is expected back.
    pub(super) fn is_expected(&self, SubscriberRow { info, stopped, .. }: &SubscriberRow) -> bool {
        // No copy could reconnect while the server was down, so `linger` counts from the server's start at the earliest.
        info.connected || !stopped && info.last_contact.max(self.started) >= ago(self.config.linger)
    }

    fn is_subscriber(&self, row: &SubscriberRow) -> bool {
        matches!(row.kind, CopyKind::Subscription | CopyKind::Unnamed) && !row.reader && self.is_expected(row)
    }

    pub(super) fn describe(&self, row: &SubscriberRow) -> Awaited {
        let SubscriberRow { key, info, .. } = row;
        Awaited {
            desk: key.desk.clone(),
            id: key.id.clone(),
            connected: info.connected,
            kind: row.kind,
            subscriber: info.id.clone(),
            host: row.host.clone(),
            path: row.path.clone(),
            stopped: !self.is_expected(row),
            last_contact: info.last_contact,
            expires: Some(row.expiry(&self.journal.read_clock()))
                .filter(|end| !info.connected && *end < Timestamp::MAX),
            differences: info.differences.clone(),
            actor: info.actor.clone(),
            actor_name: self.coordinator.state().name_of((&info.actor, &info.actor_name)),
        }
    }

    /// The subscribers that are connected or expected back, by desk and id.
    pub async fn subscribers(&self, desk: Option<&DeskName>) -> Result<Vec<Subscriber>> {
        Ok(as_subscribers(&self.copies(desk).await?, |copy| self.is_subscriber(copy)))
    }

    /// Every subscriber, and each cache and folder whose subscriber has stopped, with what it last confirmed.
    pub async fn subscribers_and_stopped_copies(self: Arc<Self>) -> Result<Vec<Subscriber>> {
        let is_stopped = |copy: &SubscriberRow| copy.kind.is_on_disk() && !copy.reader && !self.is_expected(copy);
        Ok(as_subscribers(&self.copies(None).await?, |copy| self.is_subscriber(copy) || is_stopped(copy)))
    }

    /// The people and the pods that keep copies, on any replica.
    pub async fn subjects(&self) -> Result<Vec<Subject>> {
        let with_jwts = self.rows(None).await?.into_iter().filter(|row| !row.info.actor_name.is_empty());
        Ok(with_jwts.map(|row| Subject { id: row.info.actor, name: row.info.actor_name, pod: row.pod }).collect())
    }

    /// For each desk with a subscriber, how many are connected.
    pub async fn connected(&self) -> Result<BTreeMap<DeskName, u32>> {
        let mut counts = BTreeMap::new();
        for SubscriberRow { info, .. } in self.copies(None).await?.into_iter().filter(|copy| self.is_subscriber(copy)) {
            *counts.entry(info.desk).or_default() += u32::from(info.connected);
        }
        Ok(counts)
    }

    pub async fn subscriber_stats(&self) -> SubscriberStats {
        let now = Timestamp::now();
        // Metrics matter most while the database is unreachable, so this falls back on the rows in memory.
        let stored = timeout(STATS_TIMEOUT, self.copies(None)).await;
        let all = stored.ok().and_then(Result::ok).unwrap_or_else(|| self.in_memory(None));
        let mut stats = SubscriberStats::default();
        for SubscriberRow { info, .. } in
            all.iter().filter(|copy| copy.replica == self.replica && self.is_subscriber(copy))
        {
            match (info.connected, info.lagging) {
                (true, false) => stats.current += 1,
                (true, true) => stats.lagging += 1,
                (false, _) => stats.dropped += 1,
            }
            if let Some(since) = info.behind_since.filter(|since| info.connected && *since < now) {
                stats.longest_lag = stats.longest_lag.max(now.duration_since(since).unsigned_abs());
            }
        }
        stats
    }

    /// The copies that no connected process keeps, of the desks that the actor may know of, by desk and id.
    pub async fn absent(
        &self,
        actor: &Actor,
        desk: Option<&DeskName>,
        group: Option<&GroupName>,
    ) -> Result<Vec<Awaited>> {
        let state = self.coordinator.state_for(actor, Permission::ReadFleet)?;
        let now = Timestamp::now();
        if let Some(group) = group {
            state.authorize(actor, now, Permission::ReadScope(&Scope::Group(group.clone())))?;
        }
        let roles = state.roles(actor, now)?;
        let is_picked = |SubscriberRow { info, .. }: &&SubscriberRow| {
            let is_in_group = group.is_none() || state.desk(&info.desk).settings.group.as_ref() == group;
            !info.connected && is_in_group && state.grants(roles, Permission::ReadCatalog(&info.desk))
        };
        Ok(self.copies(desk).await?.iter().filter(is_picked).map(|copy| self.describe(copy)).collect())
    }

    /// Logs that absent copies are gone, and then forgets them. `write` makes the write from its command.
    pub async fn write_off(
        self: &Arc<Self>,
        actor: &Actor,
        which: &WriteOff,
        write: impl FnOnce(Command) -> Result<WriteRequest>,
    ) -> Result<Written> {
        self.coordinator.state_for(actor, Permission::Administer)?;
        if *which == WriteOff::default() {
            return Err(Error::invalid("say which copies to write off: by id, desk, host or absence, or all"));
        }
        let rows = self.rows(which.desk.as_ref()).await?;
        let is_picked = |SubscriberRow { key, info, host, .. }: &SubscriberRow| {
            !info.connected
                && (which.ids.is_empty() || which.ids.contains(&key.id))
                && which.host.as_ref().is_none_or(|wanted| wanted == host)
                && which.absent_for.is_none_or(|time| info.last_contact <= ago(time))
        };
        let copies = rows.chunk_by(is_same_copy).filter(|rows| rows.iter().all(is_picked)).collect_vec();
        let named = copies.iter().map(|rows| (rows[0].key.desk.clone(), rows[0].key.id.clone())).collect_vec();
        let unknown =
            short_list(which.ids.iter().filter(|id| !named.iter().any(|(_, named)| named == *id)).map(|id| quoted(id)));
        let message = format!("no absent copy matches {unknown}, so none was written off");
        let found =
            if unknown.is_empty() { Ok(named) } else { Err(Error::invalid(message).remedy("", "`status` lists them")) };
        // The writer returns the refusal, so that a retry of a write-off that succeeded gets its first answer.
        let command = Command::Control(Control::WriteOff(found));
        let written = self.coordinator.write(write(command)?).await?;
        if written.outcome == Outcome::Applied {
            let logged = self.journal.written_off(written.revision).await?;
            let mut registry = self.registry.lock();
            for SubscriberRow { key, .. } in copies.into_iter().flatten() {
                if logged.contains(&(key.desk.clone(), key.id.clone())) {
                    registry.remove(key);
                }
            }
        }
        self.save().await.map(|()| written)
    }
}
