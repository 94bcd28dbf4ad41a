//! Reads the files that a walk found, and makes files that a walk will find the same.

use std::fs::OpenOptions;
use std::io::{self, Read};
use std::path::Path;

use super::Sink;
use super::walk::Files;
use crate::error::{Result, quoted};
use crate::skill::limits::{Tally, most_bytes};
use crate::skill::path::{MARKDOWN, TOML};
use crate::skill::{self, Blob, Fault, FileInfo, Reading, Sources, text, toml_file};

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
    Skill(Box<Reading>),
    Fault(Fault),
    /// A `*.toml` in a root that is some other tool's.
    Foreign,
}

/// Reads one skill. Its bytes go to `sink` only if it loads. The error is the sink's.
pub(super) fn load(found: &Files, sink: &mut Sink<'_>) -> Result<Loaded> {
    let (files, blobs) = match read_all(found) {
        Ok(read) => read,
        Err(fault) => return Ok(Loaded::Fault(fault)),
    };
    let manifest = |name: &str| files.iter().position(|file| file.path == name).map(|index| &blobs[index].bytes[..]);
    let (markdown, toml) = (manifest(MARKDOWN), manifest(TOML));
    let sources = Sources { folder: found.folder.as_deref(), markdown, toml, files, warnings: found.warnings.clone() };
    match skill::read(sources) {
        Ok(reading) => {
            blobs.into_iter().chain([reading.body.clone()]).try_for_each(sink)?;
            Ok(Loaded::Skill(Box::new(reading)))
        }
        Err(_) if found.folder.is_none() && toml.is_some_and(|toml| is_foreign(toml, found.incidental)) => {
            Ok(Loaded::Foreign)
        }
        Err(fault) => Ok(Loaded::Fault(fault)),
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
