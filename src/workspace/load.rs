//! Reads the files that a walk found, and makes files that a walk will find the same.

use std::fs::OpenOptions;
use std::io::{self, Read};
use std::iter::from_fn;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use super::walk::Files;
use crate::error::{Result, quoted};
use crate::flags::{self, Flag};
use crate::skill::limits::{Tally, most_bytes};
use crate::skill::path::{MARKDOWN, TOML};
use crate::skill::{self, AllowedSecrets, Blob, Fault, FileInfo, Reading, Sources, screen, text, toml_file};

/// Each thread holds a whole skill in memory, and may have another waiting.
const MOST_THREADS: usize = 4;
const SKILLS_FOR_A_THREAD: usize = 16;

/// Reads a regular file, stopping one byte past `most`. It may have changed since it was listed.
pub(crate) fn read_file(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK | libc::O_NOFOLLOW);
    let file = options.read(true).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::with_capacity(metadata.len().min(most) as usize + 1);
    file.take(most + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(super) enum Loaded {
    Skill(Box<Reading>, Vec<Flag>),
    Fault(Fault),
    /// A `*.toml` in a root that is some other tool's.
    Foreign,
}

/// Reads these skills, several at once if there are many, and hands each to `take` with its index
/// and, if it loaded, its bytes. The error is the first that `take` gives.
pub(super) fn load_all(
    all: &[&Files],
    flagged: bool,
    allowed: &AllowedSecrets,
    mut take: impl FnMut(usize, Loaded, Vec<Blob>) -> Result<()>,
) -> Result<()> {
    let threads = match all.len() / SKILLS_FOR_A_THREAD {
        wanted @ 2.. => wanted.min(MOST_THREADS).min(thread::available_parallelism().map_or(1, usize::from)),
        _ => 0,
    };
    let taken = AtomicUsize::new(0);
    let next = || {
        let index = taken.fetch_add(1, Ordering::Relaxed);
        all.get(index).map(|files| (index, load(files, flagged, allowed)))
    };
    thread::scope(|scope| {
        let (sender, loaded) = mpsc::sync_channel(threads);
        for sender in std::iter::repeat_n(sender, threads) {
            // Whatever a thread that cannot be started would have read is read below.
            let _ = thread::Builder::new()
                .spawn_scoped(scope, move || from_fn(next).try_for_each(|one| sender.send(one).ok()));
        }
        loaded.into_iter().chain(from_fn(next)).try_for_each(|(index, (loaded, blobs))| take(index, loaded, blobs))
    })
}

fn load(found: &Files, flagged: bool, allowed: &AllowedSecrets) -> (Loaded, Vec<Blob>) {
    let (files, mut blobs) = match read_all(found) {
        Ok(read) => read,
        Err(fault) => return (Loaded::Fault(fault), Vec::new()),
    };
    let manifest = |name: &str| files.iter().position(|file| file.path == name).map(|index| &blobs[index].bytes[..]);
    let (markdown, toml) = (manifest(MARKDOWN), manifest(TOML));
    let codex = manifest(skill::codex::FILE);
    let sources =
        Sources { folder: found.folder.as_deref(), markdown, toml, codex, files, warnings: found.warnings.clone() };
    let reading = skill::read(sources);
    if reading.is_err() && found.folder.is_none() && toml.is_some_and(|toml| is_foreign(toml, found.incidental)) {
        return (Loaded::Foreign, Vec::new());
    }
    // A conflict in a header also breaks its YAML, and is the more useful of the two faults.
    let screened =
        found.files.iter().zip(&blobs).try_for_each(|((path, ..), blob)| screen::file(path, &blob.bytes, allowed));
    match screened.and(reading) {
        Ok(reading) => {
            let files = itertools::Itertools::sorted_by_key(
                found.files.iter().zip(&blobs).filter(|_| flagged),
                |((path, ..), _)| path,
            );
            let flags = files.flat_map(|((path, ..), blob)| flags::scan(path, &blob.bytes)).collect();
            blobs.push(reading.body.clone());
            (Loaded::Skill(Box::new(reading), flags), blobs)
        }
        Err(fault) => (Loaded::Fault(fault), Vec::new()),
    }
}

fn is_foreign(toml: &[u8], incidental: bool) -> bool {
    text::decode(toml)
        .map_or(incidental, |text| toml_file::is_foreign(&text) || (incidental && !text.contains("[skill]")))
}

fn read_all(found: &Files) -> Result<(Vec<FileInfo>, Vec<Blob>), Fault> {
    let mut tally = Tally::default();
    let read = |(path, real, stamp): &(String, std::path::PathBuf, super::disk::Stamp)| {
        let bytes = read_file(real, most_bytes(path)).map_err(|error| {
            Fault::unreadable(format!("{} cannot be read ({error}); check its permissions", quoted(path)))
        })?;
        tally.add(path, bytes.len() as u64)?;
        let blob = Blob::new(bytes);
        Ok((FileInfo::of(path, &blob, stamp.executable), blob))
    };
    found.files.iter().map(read).collect()
}

/// A new file, with the folders above it.
pub(crate) fn create_file(path: &Path, executable: bool) -> io::Result<std::fs::File> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, if executable { 0o777 } else { 0o666 });
    options.write(true).create_new(true).open(path)
}
