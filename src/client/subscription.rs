//! A desk's catalog, held in memory and kept up to date by the coordinator.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::catalog::sealed::Sealed;
use super::follower::{Follower, Held};
use super::{Catalog, Desk, Skills};
use crate::catalog::{Entry, Explanation, LoadedSkill, Resolved, Revision, not_found};
use crate::error::{Error, Reason, Result};
use crate::skill::{Digest, SkillName};

/// How to subscribe. Start from the default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SubscribeOptions {
    /// The name under which the coordinator knows this subscriber. By default a new one. A second
    /// subscription with the same desk and id ends the first.
    pub id: Option<String>,
    /// If set, an update is confirmed only by [`Subscription::ack`], for a program that has work
    /// to do before it is really in use. Otherwise it is confirmed once it is held.
    pub manual_ack: bool,
}

/// A desk's catalog, which the coordinator pushes changes to.
///
/// It reconnects by itself. Meanwhile it serves the last catalog, marked stale, and the skills
/// that it has loaded before. It stops only if the coordinator refuses it for good; every call
/// then gives that error.
pub struct Subscription {
    desk: Desk,
    id: String,
    held: watch::Receiver<Held>,
    used: watch::Sender<Held>,
    loaded: Mutex<HashMap<SkillName, LoadedSkill>>,
    closing: oneshot::Sender<()>,
    follower: JoinHandle<()>,
}

impl Subscription {
    pub(super) async fn open(desk: Desk, options: SubscribeOptions) -> Result<Self> {
        let id = options.id.filter(|id| !id.is_empty()).unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let ((holder, mut held), (used, uses)) = (watch::channel(Held::default()), watch::channel(Held::default()));
        let (closing, closed) = oneshot::channel();
        let uses = options.manual_ack.then_some(uses);
        let follower =
            tokio::spawn(Follower { desk: desk.clone(), id: id.clone(), held: holder, used: uses }.run(closed));
        let (began, patience) = (Instant::now(), desk.client.0.timeout);
        loop {
            let now = held.borrow_and_update().clone();
            if now.cursor.is_some() {
                return Ok(Self { desk, id, held, used, loaded: Mutex::default(), closing, follower });
            }
            // A server that is not up yet is waited for. One that refuses has answered.
            let is_refused = now
                .trouble
                .as_ref()
                .is_some_and(|error| !matches!(error.reason(), Reason::Unreachable | Reason::ShuttingDown));
            if is_refused
                || !matches!(timeout_at(now.heard.unwrap_or(began) + patience, held.changed()).await, Ok(Ok(())))
            {
                return Err(now.trouble.unwrap_or_else(|| desk.client.silent(patience)));
            }
        }
    }

    /// The id under which the coordinator knows this subscriber.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The desk, for writing its own skills.
    pub fn desk(&self) -> &Desk {
        &self.desk
    }

    /// The changes to the catalog, beginning with a snapshot of it as it is now.
    pub fn updates(&self) -> Updates {
        let mut held = self.held.clone();
        held.mark_changed();
        Updates { desk: self.desk.clone(), held, seen: None, digests: BTreeMap::new() }
    }

    /// Waits until the catalog is at this revision or a later one, as after a write of the desk's own.
    /// A revision that did not change this desk's catalog is known of at the next heartbeat.
    pub async fn wait_for(&self, revision: Revision) -> Result<()> {
        let mut held = self.held.clone();
        let held = held.wait_for(|held| held.ended || held.revision >= revision).await.map_err(|_| closed())?;
        alive(held.clone()).map(drop)
    }

    /// With [`SubscribeOptions::manual_ack`]: confirms that this update, and all before it, are in use.
    pub fn ack(&self, update: &Update) {
        self.used.send_if_modified(|used| {
            let is_newer = update.held.updates > used.updates;
            if is_newer {
                *used = update.held.clone();
            }
            is_newer
        });
    }

    /// Stops, and tells the coordinator not to wait for this subscriber. Dropping it does the same
    /// in the background, if the runtime lives long enough.
    pub async fn close(self) {
        drop(self.closing);
        let _ = self.follower.await;
    }

    fn held(&self) -> Result<Held> {
        alive(self.held.borrow().clone())
    }

    /// The entry for a name, and the desk as of the catalog that has it.
    fn find(&self, name: &str) -> Result<(Arc<Entry>, Desk)> {
        let (held, name) = (self.held()?, name.parse()?);
        let usable = || held.names.values().filter(|one| matches!(one, Resolved::Usable(_))).map(Resolved::name);
        let resolved = held.names.get(&name).ok_or_else(|| not_found(&name, usable()))?;
        Ok((resolved.clone().on(Some(&*self.desk.client.0.host)).usable()?, self.as_of(&held)))
    }

    fn as_of(&self, held: &Held) -> Desk {
        held.cursor.clone().map_or_else(|| self.desk.clone(), |cursor| self.desk.at(cursor))
    }
}

fn closed() -> Error {
    Error::new(Reason::Closed, "the subscription is closed")
}

fn alive(held: Held) -> Result<Held> {
    held.trouble.clone().filter(|_| held.ended).map_or(Ok(held), Err)
}

impl Sealed for Subscription {}

#[async_trait]
impl Skills for Subscription {
    async fn catalog(&self) -> Result<Catalog> {
        Ok(self.held()?.catalog(&self.desk))
    }

    async fn load(&self, name: &str) -> Result<LoadedSkill> {
        let (entry, desk) = self.find(name)?;
        if let Some(skill) = self.loaded.lock().get(entry.name()).filter(|skill| skill.entry.digest == entry.digest) {
            return Ok(skill.clone());
        }
        let skill = desk.load(name).await?;
        let (names, mut loaded) = (self.held.borrow().names.clone(), self.loaded.lock());
        loaded.retain(|name, _| names.contains_key(name));
        loaded.insert(entry.name().clone(), skill.clone());
        Ok(skill)
    }

    async fn read_file(&self, name: &str, path: &str) -> Result<Bytes> {
        self.find(name)?.1.fetch(name, path).await
    }

    async fn explain(&self, name: &str) -> Result<Explanation> {
        self.as_of(&self.held()?).explain(name).await
    }
}

/// One change to the usable skills. A skill that turns hidden counts as removed.
#[derive(Clone)]
#[non_exhaustive]
pub struct Update {
    /// Whether `upserted` is the whole catalog, and replaces what came before.
    pub snapshot: bool,
    /// Whether the coordinator has another history than before, so that the revision may have fallen.
    pub reset: bool,
    /// The skills that are new, changed, or no longer hidden.
    pub upserted: Vec<Arc<Entry>>,
    /// The skills that are gone, or hidden now.
    pub removed: Vec<SkillName>,
    /// The whole catalog after the change, with its revision.
    pub catalog: Catalog,
    held: Held,
}

impl std::fmt::Debug for Update {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Update");
        fields.field("revision", &self.catalog.revision).field("snapshot", &self.snapshot).field("reset", &self.reset);
        fields.field("upserted", &self.upserted).field("removed", &self.removed).finish_non_exhaustive()
    }
}

/// One reader's place in a subscription's changes. Nothing queues: a slow reader gets one update
/// that takes it to the newest catalog.
pub struct Updates {
    desk: Desk,
    held: watch::Receiver<Held>,
    /// The counts of updates and resets at the last update that this reader was given.
    seen: Option<(u64, u64)>,
    digests: BTreeMap<SkillName, Digest>,
}

impl Updates {
    /// Waits for the next change. A change in what the host has is noticed at each heartbeat.
    /// It is safe to cancel.
    pub async fn next(&mut self) -> Result<Update> {
        loop {
            let changed = self.held.changed().await;
            let held = alive(self.held.borrow_and_update().clone())?;
            changed.map_err(|_| closed())?;
            let reset = self.seen.is_some_and(|(_, resets)| resets != held.resets);
            let snapshot = reset || self.seen.is_none();
            let catalog = held.catalog(&self.desk);
            let digests: BTreeMap<_, _> =
                catalog.skills.iter().map(|entry| (entry.name().clone(), entry.digest)).collect();
            let seen = self.seen.replace((held.updates, held.resets));
            if seen == self.seen && digests == self.digests {
                continue;
            }
            let before = Some(std::mem::replace(&mut self.digests, digests)).filter(|_| !snapshot).unwrap_or_default();
            let upserted = catalog
                .skills
                .iter()
                .filter(|entry| before.get(entry.name()) != Some(&entry.digest))
                .cloned()
                .collect();
            let removed = before.into_keys().filter(|name| !self.digests.contains_key(name)).collect();
            return Ok(Update { snapshot, reset, upserted, removed, catalog, held });
        }
    }
}
