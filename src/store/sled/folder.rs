//! The data folder: its format marker, its lock, and opening what is in it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Advice, fadvise};

use super::super::pack::{self, Pack};
use super::super::unavailable;
use super::blocks::Blocks;
use super::index::Index;
use super::notes::{self, Notes};
use crate::error::{Error, Reason, Result};

/// The newest format that this release reads, and the one that it writes.
const FORMAT: u32 = 2;
const MARKER: &str = "skilldesk store format ";
/// sled's default is 1 GiB. Served state is in memory already, so this is for look-ups alone. With
/// much less, each leaf that is read pushes out the pages above it.
const CACHE_BYTES: u64 = 4 << 20;

/// A data folder that this process alone may use.
pub(super) struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Opens the store at `path`, making it if there is none.
    pub fn open(path: &Path) -> Result<(Self, Index, Pack)> {
        let refuse = |why: String| Error::new(Reason::CannotStart, format!("the store in {} {why}", path.display()));
        let failed = |error: io::Error| refuse(format!("cannot be opened: {error}"));
        // Opening sled changes its files, so the format is read before anything else is touched.
        let read_format = || match fs::read_to_string(path.join("FORMAT")) {
            Ok(text) => match text.trim().strip_prefix(MARKER).and_then(|number| number.parse::<u32>().ok()) {
                Some(known @ 1..=FORMAT) => Ok(Some(known)),
                Some(newer @ 1..) => Err(refuse(format!(
                    "has format {newer}, from a newer skilldesk; this one reads up to format {FORMAT}, so upgrade it"
                ))),
                _ => Err(refuse("has a FORMAT file that skilldesk did not write; choose another folder".into())),
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(failed(error)),
        };
        read_format()?;
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
        let lock = File::create(path.join("LOCK")).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                refuse("is in use by another process; stop that one, or choose another folder".into())
            }
            TryLockError::Error(error) => failed(error),
        })?;
        let format = read_format()?;
        let exists = format.is_some();
        let has_data = fs::metadata(path.join("pack")).is_ok_and(|pack| pack.len() > pack::EMPTY);
        if (has_data && !exists) || (exists && !(path.join("sled/db").exists() && Notes::exist(path))) {
            return Err(refuse("has lost some of its files; bring it back from a backup".into()));
        }
        let folder = Self { path: path.into(), _lock: lock };
        folder.forget_cached();
        let index = folder.open_index().map_err(|error| refuse(format!("cannot be opened: {error}")))?;
        let pack = Pack::open(&path.join("pack"), !exists).map_err(failed)?;
        // Format 1 reads as it is. It is marked, since an older release would misread what is written from now on.
        if format != Some(FORMAT) {
            folder.mark().map_err(failed)?;
        }
        Ok((folder, index, pack))
    }

    pub fn exists(path: &Path) -> bool {
        path.join("FORMAT").exists()
    }

    /// Whatever else is in the folder stays.
    pub fn remove(path: &Path) -> io::Result<()> {
        fs::remove_file(path.join("pack"))?;
        fs::remove_dir_all(path.join("sled"))?;
        [notes::OLD, notes::NEXT].iter().for_each(|name| drop(fs::remove_file(path.join(name))));
        [notes::CURRENT, "FORMAT", "LOCK"].iter().try_for_each(|name| fs::remove_file(path.join(name)))
    }

    pub fn open_index(&self) -> Result<Index> {
        let path = self.path.join("sled");
        let open = || sled::Config::new().path(&path).cache_capacity(CACHE_BYTES).open();
        let mut opened = open();
        // sled's threads let go of its file a moment after the last handle is dropped.
        for _ in 0..100 {
            if !matches!(&opened, Err(sled::Error::Io(error)) if error.to_string().contains("could not acquire lock")) {
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
            opened = open();
        }
        let db = opened.map_err(unavailable)?;
        let sync_all = || {
            for entry in fs::read_dir(&path)? {
                File::open(entry?.path())?.sync_all()?;
            }
            File::open(&path)?.sync_all()?;
            File::open(path.join("db"))
        };
        Index::open(Blocks::new(db, sync_all().map_err(unavailable)?), &self.path)
    }

    fn index_files(&self) -> impl Iterator<Item = File> {
        ["sled/db", notes::CURRENT].into_iter().flat_map(|name| File::open(self.path.join(name)))
    }

    /// After a failed sync, an earlier process's too, Linux counts the pages as written, so only the disk can
    /// say what is on it. A disk that still fails shows when the index is opened.
    pub fn forget_cached(&self) {
        for file in self.index_files() {
            let _ = (file.sync_data(), fadvise(&file, 0, None, Advice::DontNeed));
        }
    }

    /// The last step of making a store, so a folder with a marker has all its files.
    fn mark(&self) -> io::Result<()> {
        let spare = self.path.join("FORMAT.new");
        let mut file = File::create(&spare)?;
        writeln!(file, "{MARKER}{FORMAT}")?;
        file.sync_all()?;
        File::open(&self.path)?.sync_all()?;
        fs::rename(spare, self.path.join("FORMAT"))?;
        File::open(&self.path)?.sync_all()?;
        // The parent may be unreadable, but then the folder was not made just now.
        File::open(self.path.join("..")).map_or(Ok(()), |parent| parent.sync_all())
    }

    /// Checks that the index's files sync, and that the disk takes more writes than sled needs to open.
    pub fn probe(&self) -> io::Result<()> {
        let mut file = tempfile::tempfile_in(&self.path)?;
        file.write_all(&vec![0; 2 << 20])?;
        self.index_files().chain([file]).try_for_each(|file| file.sync_data())
    }
}
