//! The notes: the writes that the blocks may lack, one frame each, in files of the pack's form.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::super::pack::{self, Pack};
use super::super::{damaged, unavailable};
use crate::error::Result;
use crate::skill::Blob;

pub(super) const CURRENT: &str = "notes";
/// The notes that are being folded into the blocks.
pub(super) const OLD: &str = "notes.old";
/// About to become the current ones.
pub(super) const NEXT: &str = "notes.new";

pub(super) struct Notes {
    folder: PathBuf,
    file: Pack,
    end: u64,
}

/// A file with its whole frames, and their end. It is synced, as its last writer may have died first.
fn read(path: &Path) -> Result<(Pack, Vec<Bytes>, u64)> {
    let file = Pack::open(path, false).map_err(unavailable)?;
    let altered = || damaged("its notes were altered; bring it back from a backup");
    let (frames, end) = file.frames().map_err(unavailable)?.ok_or_else(altered)?;
    file.cut(end).and_then(|()| file.sync()).map_err(unavailable)?;
    Ok((file, frames, end))
}

impl Notes {
    /// Whether a folder has them, or was left half way through [`Self::turn`].
    pub fn exist(folder: &Path) -> bool {
        folder.join(CURRENT).exists() || (folder.join(OLD).exists() && folder.join(NEXT).exists())
    }

    /// With the old notes, if there are any, and the current ones.
    pub fn open(folder: &Path) -> Result<(Self, Option<Vec<Bytes>>, Vec<Bytes>)> {
        let settle = || {
            if !folder.join(CURRENT).exists() {
                Pack::open(&folder.join(NEXT), true)?;
                fs::rename(folder.join(NEXT), folder.join(CURRENT))?;
            }
            File::open(folder)?.sync_all()
        };
        settle().map_err(unavailable)?;
        let old = folder.join(OLD).exists().then(|| read(&folder.join(OLD))).transpose()?;
        let (file, current, end) = read(&folder.join(CURRENT))?;
        Ok((Self { folder: folder.into(), file, end }, old.map(|(_, old, _)| old), current))
    }

    pub fn bytes(&self) -> u64 {
        self.end
    }

    pub fn old_path(&self) -> PathBuf {
        self.folder.join(OLD)
    }

    /// Returns once the note is synced.
    pub fn add(&mut self, note: Vec<u8>) -> io::Result<()> {
        let spans = self.file.append(self.end, &[&Blob::new(note)])?;
        self.end = spans[0].end();
        Ok(())
    }

    /// Makes the current notes the old ones, and starts anew.
    pub fn turn(&mut self) -> io::Result<()> {
        let (next, folder) = (Pack::open(&self.folder.join(NEXT), true)?, File::open(&self.folder)?);
        for (from, to) in [(CURRENT, OLD), (NEXT, CURRENT)] {
            folder.sync_all()?;
            fs::rename(self.folder.join(from), self.folder.join(to))?;
        }
        (self.file, self.end) = (next, pack::EMPTY);
        folder.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder_with(notes: &[&str]) -> (tempfile::TempDir, Notes) {
        let dir = tempfile::tempdir().unwrap();
        let (mut open, ..) = Notes::open(dir.path()).unwrap();
        notes.iter().for_each(|note| open.add(note.as_bytes().into()).unwrap());
        (dir, open)
    }

    #[test]
    fn a_torn_last_note_is_dropped_and_an_altered_earlier_one_is_named() {
        let (dir, notes) = folder_with(&["first", "second"]);
        let (path, end) = (dir.path().join(CURRENT), notes.bytes() as usize);
        let whole = fs::read(&path).unwrap();
        let read_with = |bytes: &[u8]| {
            fs::write(&path, bytes).unwrap();
            Notes::open(dir.path()).map(|(.., current)| current)
        };
        assert_eq!(read_with(&whole).unwrap(), ["first", "second"]);
        for kept in end - 46..end {
            assert_eq!(read_with(&whole[..kept]).unwrap(), ["first"]);
            assert_eq!(read_with(&[&whole[..kept], &[0; 100]].concat()).unwrap(), ["first"]);
        }
        for place in 0..end - 46 {
            let mut altered = whole[..end].to_vec();
            altered[place] ^= 1;
            assert!(read_with(&altered).unwrap_err().message().contains("notes were altered"), "{place}");
        }
    }

    #[test]
    fn a_crash_at_any_step_of_a_turn_keeps_every_note() {
        for renames in 0..=2 {
            let (dir, _) = folder_with(&["kept"]);
            Pack::open(&dir.path().join(NEXT), true).unwrap();
            for (from, to) in [(CURRENT, OLD), (NEXT, CURRENT)].into_iter().take(renames) {
                fs::rename(dir.path().join(from), dir.path().join(to)).unwrap();
            }
            assert!(Notes::exist(dir.path()));
            let (_, old, current) = Notes::open(dir.path()).unwrap();
            assert_eq!([old.unwrap_or_default(), current].concat(), ["kept"], "{renames}");
        }
    }
}
