//! The synced folder itself: its lock, the status of each skill's folder, and the order of each change.
//!
//! A skill goes in by one rename and comes out by one. The index names the pending version before the
//! rename, and whatever comes out is checked for edits before it is deleted. Everything here blocks.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::index::{self, SyncHeader, SyncIndex, SyncedVersion};
use super::report::{SyncPass, SyncProblem};
use super::work::{StagedSkill, WorkFolder};
use super::{tree, unwritable};
use crate::client::copy_id;
use crate::error::{Error, Reason, Result, quoted};
use crate::model::api::CopyKind;
use crate::model::catalog::Revision;
use crate::model::skill::DeskName;

/// The sync's own subfolder. It is on the same file system, so renames are atomic. Scans skip names that begin with
/// `..`.
const PRIVATE: &str = "..skilldesk";
/// The file in [`PRIVATE`] with the id by which the coordinator knows the folder.
const COPY: &str = "copy";
/// How long a replaced skill's files are kept, for a reader that had just entered its folder.
const GRACE: Duration = Duration::from_millis(250);

/// What is at the path of a skill's folder.
pub(super) enum FolderStatus {
    Absent,
    /// Something that the sync did not write.
    Foreign,
    Intact(SyncedVersion),
    Edited,
}

pub(super) struct SyncDisk {
    top: PathBuf,
    pub id: String,
    desk: DeskName,
    allow_gaps: bool,
    can_exchange: bool,
    /// The folder itself, which is what is locked.
    lock: File,
    /// The revision of the last catalog that may have changed the folder, if that is known.
    revision: Option<Revision>,
    index: SyncIndex,
    work: WorkFolder,
    /// Each skill's fingerprint and tree digest when it was last read. The digest is reused while the fingerprint
    /// holds.
    digests: HashMap<String, (u64, String)>,
    /// What was done and is not yet reported.
    pub done: SyncPass,
}

fn refused(top: &Path, why: &str) -> Error {
    Error::new(Reason::PathUnwritable, format!("{} {why}", top.display()))
}

/// Whether an open file is still the one at its path.
fn is_same(open: &File, there: io::Result<fs::Metadata>) -> bool {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    open.metadata().is_ok_and(|open| there.is_ok_and(|there| identity(open) == identity(there)))
}

impl SyncDisk {
    pub fn open(top: PathBuf, desk: DeskName, allow_gaps: bool) -> Result<Self> {
        let lock = fs::create_dir_all(&top).and_then(|()| File::open(&top)).map_err(|error| unwritable(&top, error))?;
        Self::with_lock(lock, top, desk, allow_gaps)
    }

    fn with_lock(lock: File, top: PathBuf, desk: DeskName, allow_gaps: bool) -> Result<Self> {
        let private = top.join(PRIVATE);
        let failed = |error| unwritable(&top, error);
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => refused(&top, "is in use by another sync; stop that, or choose another folder"),
            TryLockError::Error(error) => failed(error),
        })?;
        tree::own_folder(&private, 0o777).map_err(failed)?;
        let header = index::header(&private);
        if let Some(header) = header.as_ref().filter(|header| header.desk != desk.as_str()) {
            let why = format!(
                "was synced for desk {}, not {desk}; delete it, or choose another folder",
                quoted(&header.desk)
            );
            return Err(refused(&top, &why));
        }
        // Hides the subfolder from git, and from hosts that honour `.gitignore`. After the first run the file exists.
        let _ = tree::write_new(&private.join(".gitignore"), b"*\n", false);
        let index = SyncIndex::open(&top, &private).map_err(failed)?;
        let work = WorkFolder::open(&private).map_err(failed)?;
        let can_exchange = work.can_exchange();
        if !can_exchange && !allow_gaps {
            let error = refused(&top, "is on a file system that cannot replace a folder in one step");
            let remedy = "choose a local disk, or accept that a skill is absent for a moment with";
            return Err(error.remedy(&format!("{remedy} allow_gaps"), &format!("{remedy} --allow-gaps")));
        }
        let revision = header.map(|header| Revision(header.revision));
        let (digests, done) = Default::default();
        let id = copy_id::read(&private.join(COPY), CopyKind::Folder).unwrap_or_else(|| copy_id::new(CopyKind::Folder));
        Ok(Self { top, id, desk, allow_gaps, can_exchange, lock, revision, index, work, digests, done })
    }

    pub fn is_empty(&self) -> bool {
        self.index.folders().next().is_none()
    }

    /// The digest of the entry that was last written under a name.
    pub fn written(&self, folder: &str) -> Option<String> {
        self.index.get(folder).map(|version| version.digest.clone())
    }

    pub fn private(&self) -> PathBuf {
        self.top.join(PRIVATE)
    }

    fn failed(&self, error: io::Error) -> Error {
        unwritable(&self.top, error)
    }

    /// Starts afresh if the folder was deleted or replaced. If only the index is gone, as happens partway
    /// through an `rm -r`, the index is written again.
    pub fn reopen_if_gone(&mut self) -> Result<()> {
        let is_same_folder = is_same(&self.lock, fs::metadata(&self.top));
        let has_index = fs::symlink_metadata(self.private()).is_ok_and(|metadata| metadata.is_dir())
            && is_same(&self.index.handle, fs::symlink_metadata(self.index.skills_path()));
        if is_same_folder && has_index {
            return Ok(());
        }
        let fresh = if is_same_folder {
            let lock = self.lock.try_clone().map_err(|error| self.failed(error))?;
            let mut fresh = Self::with_lock(lock, self.top.clone(), self.desk.clone(), self.allow_gaps)?;
            for folder in self.index.folders() {
                // Even if the write fails, the index in memory then knows that the sync wrote the skill.
                let _ = fresh.index.set(folder, self.index.get(folder).cloned());
            }
            fresh
        } else {
            Self::open(self.top.clone(), self.desk.clone(), self.allow_gaps)?
        };
        // A folder that was moved away still has its skills, so the one in its place is another copy.
        let was_deleted = self.lock.metadata().is_ok_and(|metadata| metadata.nlink() == 0);
        let id = if is_same_folder || was_deleted && fresh.is_empty() { self.id.clone() } else { fresh.id.clone() };
        let revision = self.revision.max(fresh.revision);
        *self = Self { id, done: self.done.clone(), revision, ..fresh };
        Ok(())
    }

    pub fn moved(&self) -> Error {
        refused(&self.top, "was moved, replaced or deleted during the pass")
    }

    /// Whether the folder may have held a later state than this revision's.
    pub fn is_ahead_of(&self, revision: Revision) -> bool {
        self.revision.map_or(!self.is_empty(), |newest| newest > revision)
    }

    /// Stores the folder's id and the revision. Call it before anything from that revision is applied.
    pub fn mark(&mut self, revision: Revision) -> Result<()> {
        self.revision = Some(revision);
        let id_file = self.private().join(COPY);
        if copy_id::read(&id_file, CopyKind::Folder).as_ref() != Some(&self.id) {
            copy_id::write(&id_file, &self.id, SystemTime::now()).map_err(|error| self.failed(error))?;
        }
        let header = SyncHeader { desk: self.desk.to_string(), revision: revision.0 };
        if index::header(&self.private()).as_ref() == Some(&header) {
            return Ok(());
        }
        self.index.set_header(&header).map_err(|error| self.failed(error))
    }

    /// Compares a skill's folder with the index. Its files are read only if they may have changed since the last time.
    pub fn inspect(&mut self, folder: &str) -> Result<FolderStatus> {
        let target = self.top.join(folder);
        let is_there = tree::exists(&target).map_err(|error| self.failed(error))?;
        let Some(version) = self.index.get(folder).cloned() else {
            return Ok(if is_there { FolderStatus::Foreign } else { FolderStatus::Absent });
        };
        if !is_there {
            self.forget(folder).map_err(|error| self.failed(error))?;
            return Ok(FolderStatus::Absent);
        }
        let fingerprint = tree::fingerprint(&target);
        let known = self.digests.remove(folder).filter(|(then, _)| Some(*then) == fingerprint);
        let read = known.or_else(|| Some((fingerprint?, tree::digest(&target)?.to_string())));
        let is_intact = read.as_ref().is_some_and(|(_, tree)| *tree == version.tree);
        if let Some(read) = read {
            self.digests.insert(folder.into(), read);
        }
        Ok(if is_intact { FolderStatus::Intact(version) } else { FolderStatus::Edited })
    }

    /// Like [`Self::inspect`], but always reads the files.
    fn inspect_uncached(&mut self, folder: &str) -> Result<FolderStatus> {
        self.digests.remove(folder);
        self.inspect(folder)
    }

    fn forget(&mut self, folder: &str) -> io::Result<()> {
        self.digests.remove(folder);
        self.index.set(folder, None)
    }

    /// The folders that are not in the index, and whose manifests give one of these names. This finds a synced skill
    /// whose folder someone has renamed.
    pub fn foreign_folders_named(&self, names: &[String]) -> Vec<String> {
        let entries = fs::read_dir(&self.top).into_iter().flatten().flatten().filter(|_| !names.is_empty());
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let others = folders.filter_map(|entry| entry.file_name().into_string().ok());
        let has_name =
            |folder: &String| tree::skill_name(&self.top.join(folder)).is_some_and(|name| names.contains(&name));
        others.filter(|folder| self.index.get(folder).is_none()).filter(has_name).collect()
    }

    /// Removes every synced skill that is not wanted, and anything else with a revoked skill's name.
    pub fn withdraw_all(&mut self, is_wanted: impl Fn(&str) -> bool, revoked: Vec<String>) -> Vec<SyncProblem> {
        let folders: BTreeSet<_> = self.index.folders().cloned().chain(revoked).collect();
        let failure = |folder: &String| Some(SyncProblem::failed(Some(folder), &self.withdraw(folder).err()?));
        let problems = folders.iter().filter(|folder| !is_wanted(folder)).filter_map(failure).collect();
        self.sweep();
        problems
    }

    /// Removes whatever is at a skill's path. Files that the sync did not write are set aside, not deleted.
    pub fn withdraw(&mut self, folder: &str) -> Result<()> {
        let target = self.top.join(folder);
        if !tree::exists(&target).map_err(|error| self.failed(error))? {
            return self.inspect(folder).map(drop);
        }
        let written = self.index.get(folder).map(|version| version.tree.clone()).unwrap_or_default();
        if let Err(error) = self.work.take(&target, folder, &written) {
            // A full disk has no room for a slot, and must not keep a revoked skill in use.
            if matches!(self.inspect_uncached(folder)?, FolderStatus::Intact(_)) {
                tree::erase(&target);
            } else {
                let _ = tree::hide_skills(&target);
            }
            if tree::exists(&target).unwrap_or(true) {
                return Err(self.failed(error));
            }
        }
        self.done.note_removed(folder);
        self.lock.sync_all().and_then(|()| self.forget(folder)).map_err(|error| self.failed(error))
    }

    /// Records that a skill's files are already those of this version.
    pub fn relabel(&mut self, folder: &str, version: SyncedVersion) -> Result<()> {
        self.index.set(folder, Some(version)).map_err(|error| self.failed(error))
    }

    /// Moves a staged skill into the folder, unless something foreign has taken its name. An edited skill is set aside.
    pub fn install(&mut self, staged: StagedSkill, version: SyncedVersion) -> Result<Option<SyncProblem>> {
        let old = match self.inspect_uncached(&staged.folder)? {
            FolderStatus::Foreign => return Ok(Some(name_clash(&staged.folder))),
            FolderStatus::Intact(old) => Some(old),
            // Set the edit aside first, with no grace period, so that it is safe and hidden before the skill returns.
            FolderStatus::Edited => {
                self.withdraw(&staged.folder)?;
                self.sweep();
                None
            }
            FolderStatus::Absent => None,
        };
        self.put(&staged, version, old).map_err(|error| self.failed(error))?;
        self.sweep();
        Ok(None)
    }

    fn put(&mut self, staged: &StagedSkill, version: SyncedVersion, old: Option<SyncedVersion>) -> io::Result<()> {
        let folder = &staged.folder;
        let target = self.top.join(folder);
        self.index.set_pending(folder, &version, fs::symlink_metadata(staged.path())?.ino())?;
        let moved = staged.complete().and_then(|()| match (&old, self.can_exchange) {
            (Some(old), true) => self.work.exchange(staged, &target, &old.tree, GRACE),
            (None, true) => Ok(renameat_with(CWD, staged.path(), CWD, &target, RenameFlags::NOREPLACE)?),
            (Some(old), false) => {
                self.work.take(&target, folder, &old.tree).and_then(|()| fs::rename(staged.path(), &target))
            }
            (None, false) => fs::rename(staged.path(), &target),
        });
        if moved.is_err() {
            return moved.and(self.index.set(folder, old));
        }
        self.digests.remove(folder);
        self.done.note_written(folder);
        self.lock.sync_all().and(self.index.set(folder, Some(version)))
    }

    fn sweep(&mut self) {
        // A failure here is retried, and reported, at the end of the pass.
        let _ = self.work.sweep(&mut self.done.set_aside);
    }

    /// Ends a pass. After this, nothing that came out is left where a host could find it.
    pub fn finish(&mut self) -> Result<()> {
        if !is_same(&self.lock, fs::metadata(&self.top)) {
            return Err(self.moved());
        }
        self.work.finish(&mut self.done.set_aside).map_err(|error| self.failed(error))
    }
}

pub(super) fn name_clash(folder: &str) -> SyncProblem {
    SyncProblem::clash(folder, "something that the sync did not write has its name, and is kept; move or rename that")
}
