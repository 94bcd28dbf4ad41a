//! When a pass over the folder runs, what it changes and in which order, and when an update is acked.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;

use super::disk::{FolderStatus, name_clash};
use super::index::SyncedVersion;
use super::report::{SyncPass, SyncProblem, SyncProblemKind};
use super::work::StagedSkill;
use super::{SyncedFolder, blocking, fetch, tree, unwritable};
use crate::client::subscription::TrackedFolder;
use crate::client::{Catalog, Subscription, Turn, Update, Updates};
use crate::error::{Error, Reason, Result};
use crate::model::catalog::{Entry, HiddenReason};
use crate::model::skill::Digest;
use crate::model::spec_export::{ExportForm, ExportOptions, folder_name};

/// How many skills are fetched and staged at a time. Each is held in memory meanwhile.
const SKILLS_AT_ONCE: usize = 4;
/// How long the first pass waits for the coordinator to store the folder's id.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(10);

/// A [`SyncedFolder`] that follows a subscription.
pub struct SyncPasses<'a> {
    folder: SyncedFolder,
    tracked: TrackedFolder,
    subscription: &'a Subscription,
    updates: Updates,
    newest: Option<Update>,
    /// How many updates have arrived, and how many had when the last whole pass began.
    arrived: u64,
    passed: u64,
    /// The digests of the old versions that the coordinator has confirmed as still allowed. Each update clears it.
    allowed: Mutex<HashSet<String>>,
    /// The problems that [`Self::next`] last returned.
    reported: Vec<SyncProblem>,
    /// Whether the folder has had a pass under its present id.
    has_passed: bool,
}

impl<'a> SyncPasses<'a> {
    pub(super) fn new(folder: SyncedFolder, subscription: &'a Subscription) -> Result<Self> {
        Ok(Self {
            tracked: subscription.track_folder(folder.id.clone(), &folder.path, folder.was_empty)?,
            folder,
            subscription,
            updates: subscription.updates(),
            newest: None,
            arrived: 0,
            passed: 0,
            allowed: Mutex::default(),
            reported: Vec::new(),
            has_passed: false,
        })
    }

    /// Runs passes until there is something to report: an update applied, a repair, or a change in the problems.
    /// The first call returns after the first pass.
    ///
    /// It fails only if the subscription has ended. It is safe to cancel.
    pub async fn next(&mut self) -> Result<SyncPass> {
        loop {
            let arrived = match &self.newest {
                None => Some(self.updates.next().await),
                Some(_) if self.awaits_registration() => {
                    tokio::time::timeout(REGISTRATION_TIMEOUT, self.updates.next()).await.ok()
                }
                Some(_) if self.arrived > self.passed => self.updates.next().now_or_never(),
                Some(_) => tokio::time::timeout(self.folder.options.interval, self.updates.next()).await.ok(),
            };
            if let Some(update) = arrived {
                self.newest = Some(update?);
                self.arrived += 1;
                if self.awaits_registration() {
                    continue;
                }
            }
            let Some(update) = self.newest.clone() else { continue };
            let count = self.arrived;
            let is_new = count > self.passed;
            let Some(mut problems) = self.pass(&update, is_new).await? else { continue };
            let mut disk = self.folder.disk.lock().await;
            // The folder was replaced, so it is a new copy, which must be registered before it is written.
            if disk.id != self.folder.id {
                self.tracked = self.subscription.track_folder(disk.id.clone(), &self.folder.path, disk.is_empty())?;
                self.folder.id = disk.id.clone();
                self.has_passed = false;
                continue;
            }
            let mut done = std::mem::take(&mut disk.done);
            drop(disk);
            self.passed = count;
            self.has_passed = true;
            let acked = problems.iter().all(|problem| problem.kind == SyncProblemKind::Clash);
            problems.sort_by(|a, b| a.name.cmp(&b.name));
            let differences = problems.iter().filter_map(|problem| problem.name.clone());
            self.tracked
                .report_pass(Some(&update).filter(|update| acked && self.tracked.is_known_at(update)), differences);
            // After the report, since the record of an ack says which skills the folder lacked.
            if acked {
                self.subscription.ack(&update);
            }
            if is_new || done != SyncPass::default() || problems != self.reported {
                self.reported.clone_from(&problems);
                for names in [&mut done.written, &mut done.removed] {
                    names.sort();
                    names.dedup();
                }
                done.set_aside.sort();
                let Catalog { revision, stale, .. } = update.catalog;
                return Ok(SyncPass { revision, stale, acked, problems, ..done });
            }
        }
    }

    /// Removes every skill that the sync wrote, and has the coordinator forget the folder. Close the subscription
    /// afterwards, so that the report is sent.
    pub async fn remove_all(self) -> Result<SyncPass> {
        let empty = self.folder.on_disk(|disk| {
            let problems = disk.withdraw_all(|_| false, Vec::new());
            disk.finish()?;
            Ok(SyncPass { acked: problems.is_empty(), problems, ..std::mem::take(&mut disk.done) })
        });
        let pass = empty.await?;
        if pass.acked {
            self.tracked.report_emptied();
        }
        Ok(SyncPass { revision: self.newest.map(|update| update.catalog.revision).unwrap_or_default(), ..pass })
    }

    /// Whether the first pass should wait, because the coordinator is reachable and has not yet stored the folder's id.
    fn awaits_registration(&self) -> bool {
        let is_early = |update: &Update| !update.catalog.stale && !self.tracked.is_known_at(update);
        !self.has_passed && self.newest.as_ref().is_some_and(is_early)
    }

    /// Runs one pass. `None` if an update that may be a revocation interrupted it. An update that only adds or changes
    /// skills waits for the next pass, so that steady writes cannot keep every pass from ending.
    async fn pass(&mut self, update: &Update, is_new: bool) -> Result<Option<Vec<SyncProblem>>> {
        if is_new {
            self.allowed.lock().clear();
        }
        let is_tracked = self.tracked.is_known_at(update);
        let Self { folder, subscription, allowed, updates, newest, arrived, .. } = self;
        let pass = PassContext { folder, subscription, allowed, update, turn: update.turn(), is_tracked };
        let mut running = std::pin::pin!(pass.run());
        loop {
            tokio::select! {
                biased;
                newer = updates.next() => {
                    let newer = newer?;
                    let may_revoke = newer.snapshot || newer.upserted.is_empty() || !newer.removed.is_empty();
                    *newest = Some(newer);
                    *arrived += 1;
                    if may_revoke {
                        return Ok(None);
                    }
                }
                outcome = &mut running => {
                    return Ok(Some(outcome.unwrap_or_else(|error| vec![SyncProblem::failed(None, &error)])));
                }
            }
        }
    }
}

struct PassContext<'a> {
    folder: &'a SyncedFolder,
    subscription: &'a Subscription,
    allowed: &'a Mutex<HashSet<String>>,
    update: &'a Update,
    turn: Turn,
    /// Whether the coordinator knows of the folder. Until it does, no revocation would wait for what is written, so
    /// the folder is only repaired.
    is_tracked: bool,
}

impl PassContext<'_> {
    /// 1. Remove the skills that are not wanted. This comes first, since it needs no server and may be a revocation.
    /// 2. Inspect each wanted skill's folder.
    /// 3. Write those that differ from the catalog. Each succeeds or fails by itself.
    /// 4. Delete or set aside what was taken out.
    async fn run(&self) -> Result<Vec<SyncProblem>> {
        let catalog = &self.update.catalog;
        let (wanted, mut problems) = self.wanted();
        let revoked = catalog.hidden.iter().filter(|hidden| hidden.reason == HiddenReason::Revoked);
        let revoked = revoked.map(|hidden| folder_name(&hidden.name).into_owned());
        let revoked: Vec<_> = revoked.filter(|folder| fetch::check_folder(folder).is_ok()).collect();
        let Catalog { revision, stale, .. } = *catalog;
        let is_tracked = self.is_tracked;
        let id = self.folder.id.clone();
        let compared = self.folder.on_disk(move |disk| {
            disk.reopen_if_gone()?;
            if disk.id != id {
                return Err(disk.moved());
            }
            if stale && disk.is_ahead_of(revision) {
                let message = "it is newer than the cached catalog, and stays as it is until the coordinator answers";
                return Err(Error::new(Reason::Unreachable, message));
            }
            let marked = disk.mark(revision);
            let revoked = [disk.foreign_folders_named(&revoked), revoked].concat();
            problems.extend(disk.withdraw_all(|folder| wanted.contains_key(folder), revoked));
            problems.extend(marked.err().map(|error| SyncProblem::failed(None, &error)));
            let may_write = |(folder, entry): &(String, Arc<Entry>)| {
                is_tracked || disk.written(folder) == Some(entry.digest.to_string())
            };
            let (wanted, deferred): (Vec<_>, Vec<_>) = wanted.into_iter().partition(may_write);
            if !deferred.is_empty() {
                let message = "nothing new is written to it until the coordinator answers, and knows of it";
                problems.push(SyncProblem::failed(None, &Error::new(Reason::Unreachable, message)));
            }
            for (folder, _) in deferred {
                if matches!(disk.inspect(&folder), Ok(FolderStatus::Edited)) {
                    problems.extend(disk.withdraw(&folder).err().map(|error| SyncProblem::edited(&folder, &error)));
                }
            }
            let targets = wanted.into_iter().map(|(folder, entry)| (disk.inspect(&folder), folder, entry));
            Ok((targets.collect::<Vec<_>>(), problems))
        });
        let (mut targets, mut problems) = compared.await?;
        // An existing folder may have a revoked version, so it is replaced before the missing ones are written.
        targets.sort_by_key(|(found, ..)| matches!(found, Ok(FolderStatus::Absent)));
        let sync_skill = |(found, folder, entry): (Result<FolderStatus>, String, Arc<Entry>)| async move {
            let outcome = async { self.sync_skill(found?, &folder, &entry).await }.await;
            outcome.unwrap_or_else(|error| Some(SyncProblem::failed(Some(&folder), &error)))
        };
        let outcomes: Vec<_> = stream::iter(targets).map(sync_skill).buffer_unordered(SKILLS_AT_ONCE).collect().await;
        problems.extend(outcomes.into_iter().flatten());
        let finished = self.folder.on_disk(|disk| disk.finish()).await;
        problems.extend(finished.err().map(|error| SyncProblem::failed(None, &error)));
        Ok(problems)
    }

    /// The skills to sync, by folder name. If two have the same folder name, the higher tier wins.
    ///
    /// They come from the update's catalog. A turn's catalog hides skills that may have been withdrawn, so a skill that
    /// is only being replaced would be deleted first.
    fn wanted(&self) -> (BTreeMap<String, Arc<Entry>>, Vec<SyncProblem>) {
        let mut wanted = BTreeMap::<_, Arc<Entry>>::new();
        let mut problems = Vec::new();
        let belongs = |entry: &&Arc<Entry>| {
            entry.manifest.model_invocable || (self.folder.options.with_user_only && entry.manifest.user_invocable)
        };
        for entry in self.update.catalog.skills.iter().filter(belongs) {
            let name = entry.name().as_str();
            let folder = folder_name(entry.name()).into_owned();
            if let Err(error) = fetch::check_folder(&folder) {
                problems.push(SyncProblem::failed(Some(name), &error));
            } else if let Some(first) = wanted.get(&folder) {
                problems.push(SyncProblem::clash(name, &format!("{} has the same folder; rename one", first.name())));
            } else {
                wanted.insert(folder, Arc::clone(entry));
            }
        }
        (wanted, problems)
    }

    /// Makes one skill's folder match its entry. If that fails, removes a version that must not stay.
    async fn sync_skill(&self, found: FolderStatus, folder: &str, entry: &Entry) -> Result<Option<SyncProblem>> {
        let form = if self.folder.options.strict { ExportForm::Strict } else { ExportForm::AsWritten };
        let style = ExportOptions { name: folder, form, inert: entry.is_unreviewed() };
        let old = match found {
            FolderStatus::Absent => return self.write(entry, style, None).await,
            FolderStatus::Foreign => return Ok(Some(name_clash(folder))),
            FolderStatus::Intact(old) if old.digest == entry.digest.to_string() && old.style == style_label(style) => {
                return Ok(None);
            }
            FolderStatus::Intact(old) => Some(old),
            FolderStatus::Edited => None,
        };
        let failure = match self.write(entry, style, old.as_ref()).await {
            Ok(clash) => return Ok(clash),
            Err(failure) => failure,
        };
        // The write failed. An old version may stay only while the desk is allowed it, and an edited one never may.
        if let Some(old) = &old
            && self.is_still_allowed(old).await.unwrap_or(true)
        {
            return Err(failure);
        }
        let name = folder.to_owned();
        match self.folder.on_disk(move |disk| disk.withdraw(&name)).await {
            Ok(()) => Err(failure),
            Err(error) if old.is_none() => Ok(Some(SyncProblem::edited(folder, &error))),
            Err(error) => Err(error),
        }
    }

    async fn is_still_allowed(&self, old: &SyncedVersion) -> Result<bool> {
        let is_known = self.allowed.lock().contains(&old.digest);
        let is_allowed = is_known || fetch::is_still_allowed(self.subscription.desk(), old).await?;
        if is_allowed {
            self.allowed.lock().insert(old.digest.clone());
        }
        Ok(is_allowed)
    }

    async fn write(
        &self,
        entry: &Entry,
        style: ExportOptions<'_>,
        old: Option<&SyncedVersion>,
    ) -> Result<Option<SyncProblem>> {
        let files = fetch::files(&self.turn, entry, style).await?;
        let version = |tree: Digest| SyncedVersion {
            name: entry.name().to_string(),
            digest: entry.digest.to_string(),
            style: style_label(style),
            tree: tree.to_string(),
            cursor: self.update.catalog.cursor.clone().map(Into::into),
        };
        let folder = style.name.to_owned();
        // If only the style has changed and it gives the same files, update the index and leave the files alone.
        if let Some(old) = old.filter(|old| old.digest == entry.digest.to_string()) {
            let listing = files.iter().map(|file| (file.path.clone(), file.executable, Digest::of(&file.bytes)));
            let same = version(tree::digest_of(listing.collect()));
            if same.tree == old.tree {
                return self.folder.on_disk(move |disk| disk.relabel(&folder, same)).await.map(|()| None);
            }
        }
        let private = self.folder.disk.lock().await.private();
        let stage = move || StagedSkill::write(&private, folder, &files).map_err(|error| unwritable(&private, error));
        let staged = blocking(stage).await?;
        let version = version(staged.tree);
        self.folder.on_disk(move |disk| disk.install(staged, version)).await
    }
}

/// A style as the index stores it.
fn style_label(style: ExportOptions<'_>) -> String {
    format!("{:?}{}", style.form, if style.inert { ", inert" } else { "" })
}
