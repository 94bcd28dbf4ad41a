//! The pack: an append-only file of blobs beside sled.
//!
//! Each frame is a digest, a length as 8 big-endian bytes, and that many bytes. A blob lies in one
//! place, uncompressed, so that it can be overwritten there. Zeros may follow the last frame.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use itertools::Itertools;
use rustix::fs::{FallocateFlags, fallocate};

use crate::skill::{Blob, Digest};

const MAGIC: &[u8] = b"skilldesk pack 1\n";
/// The length of a pack that has no frames.
pub(super) const EMPTY: u64 = MAGIC.len() as u64;
/// A frame's digest and length.
const HEADER: usize = 40;
/// Smaller frames are gathered into one write.
const GATHER: usize = 256 << 10;
/// The file grows by this many zeros at a time. A sync that finds its blocks there already takes half as long.
static ROOM: [u8; 256 << 10] = [0; _];

/// Where a blob's bytes are.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub offset: u64,
    pub length: u64,
}

impl Span {
    pub fn end(self) -> u64 {
        self.offset.saturating_add(self.length)
    }
}

pub(super) struct Pack {
    file: File,
    /// Where the zeros end.
    room_end: AtomicU64,
}

impl Pack {
    pub fn open(path: &Path, create: bool) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).write(true).create(create).truncate(false).open(path)?;
        if create {
            file.write_all_at(MAGIC, 0)?;
            file.sync_data()?;
        }
        Ok(Self { file, room_end: AtomicU64::new(0) })
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    pub fn len(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// Drops frames that a crash or a failed write left past `end`, and that nothing refers to.
    pub fn cut(&self, end: u64) -> io::Result<()> {
        self.room_end.store(0, Ordering::Relaxed);
        self.file.set_len(end)
    }

    /// Writes frames from `end` on, and syncs them.
    pub fn append(&self, mut end: u64, blobs: &[&Blob]) -> io::Result<Vec<Span>> {
        let mut spans = Vec::with_capacity(blobs.len());
        let mut gathered =
            Vec::with_capacity(blobs.iter().map(|blob| HEADER + blob.bytes.len()).sum::<usize>().min(GATHER));
        for blob in blobs {
            let length = blob.bytes.len() as u64;
            gathered.extend(blob.digest.0);
            gathered.extend(length.to_be_bytes());
            let offset = end + gathered.len() as u64;
            spans.push(Span { offset, length });
            if gathered.len() + blob.bytes.len() < GATHER {
                gathered.extend_from_slice(&blob.bytes);
            } else {
                self.file.write_all_at(&gathered, end)?;
                self.file.write_all_at(&blob.bytes, offset)?;
                gathered.clear();
                end = offset + length;
            }
        }
        self.file.write_all_at(&gathered, end)?;
        end += gathered.len() as u64;
        // A disk that has room for the frames alone still takes them.
        if end > self.room_end.load(Ordering::Relaxed) && self.file.write_all_at(&ROOM, end).is_ok() {
            self.room_end.store(end + ROOM.len() as u64, Ordering::Relaxed);
        }
        self.file.sync_data()?;
        Ok(spans)
    }

    /// Returns the room of frames that nothing refers to any more, if the file system can.
    pub fn give_back(&self, mut spans: Vec<Span>) {
        spans.sort_by_key(|span| span.offset);
        let frames = spans.iter().map(|span| (span.offset - HEADER as u64, span.end()));
        for (start, end) in frames.coalesce(|a, b| if a.1 == b.0 { Ok((a.0, b.1)) } else { Err((a, b)) }) {
            let _ = fallocate(&self.file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, start, end - start);
        }
    }

    /// Overwrites these bytes with zeros, and syncs.
    pub fn blank(&self, spans: &[Span]) -> io::Result<()> {
        spans.iter().try_for_each(|span| self.file.write_all_at(&vec![0; span.length as usize], span.offset))?;
        self.file.sync_data()
    }

    /// The bytes of each frame, and where the last ends. A crash may tear the last frame, which is left out.
    /// `None` if one with a whole frame after it is bad.
    pub fn frames(&self) -> io::Result<Option<(Vec<Bytes>, u64)>> {
        let mut all = vec![0; self.len()? as usize];
        self.file.read_exact_at(&mut all, 0)?;
        let (all, mut frames, mut end) = (Bytes::from(all), Vec::new(), MAGIC.len());
        let frame_at = |start: usize| {
            let (digest, length) = all.get(start..start + HEADER)?.split_last_chunk()?;
            let bytes = all[start + HEADER..].get(..usize::try_from(u64::from_be_bytes(*length)).ok()?)?;
            (!bytes.is_empty() && Digest::of(bytes).0 == digest).then(|| all.slice_ref(bytes))
        };
        while let Some(frame) = frame_at(end) {
            end += HEADER + frame.len();
            frames.push(frame);
        }
        let is_whole = all.starts_with(MAGIC) && (end..all.len()).all(|start| frame_at(start).is_none());
        Ok(is_whole.then_some((frames, end as u64)))
    }

    /// A frame's bytes, or `None` if they are not those of the digest before them.
    pub fn read(&self, span: Span) -> io::Result<Option<Blob>> {
        let mut frame = vec![0; HEADER + span.length as usize];
        self.file.read_exact_at(&mut frame, span.offset.saturating_sub(HEADER as u64))?;
        let frame = Bytes::from(frame);
        Ok(Some(Blob::new(frame.slice(HEADER..))).filter(|blob| frame[..size_of::<Digest>()] == blob.digest.0))
    }
}
