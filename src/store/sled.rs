//! The embedded engine: an index in sled for keys and small values, and a pack beside it for the rest.
//!
//! The pack is always synced before the index is told of it, so that never points at bytes that a power
//! cut could lose. Lock order: `tail`, then `index`.

mod block;
mod blocks;
mod filter;
mod folder;
mod index;
mod notes;

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use self::block::{Key, Value, put_number, take_number};
use self::folder::Folder;
use self::index::Index;
use super::pack::{self, Pack, Span};
use super::{Appended, Batch, Row, SideRow, SideWrite, Store, Table, damaged, digest_from, past, unavailable};
use crate::catalog::Revision;
use crate::error::Result;
use crate::skill::{Blob, Digest};
use crate::state::Position;

// The first byte of each kind of key.
const LOG: u8 = b'l';
const ROWS: u8 = b'h';
const BLOBS: u8 = b'b';
const SIDE: u8 = b't';
/// Holds the head's revision and the pack's length.
const TAIL: &[u8] = b"p";

/// A longer record or row goes to the pack, since sled takes as long to open as it has bytes.
const INLINE_BYTES: usize = 16;
/// Side rows are dropped in time, and the pack gives back only whole pages, so small ones stay out of it.
const INLINE_SIDE_BYTES: usize = 2 << 10;
const INLINE_ACKS_BYTES: usize = 200;
const INLINE: u8 = 0;
const IN_PACK: u8 = 1;

pub(crate) struct SledStore(Arc<Engine>);

struct Engine {
    /// `None` while it is being reopened, or if that failed.
    index: RwLock<Option<Index>>,
    pack: Pack,
    /// Held for the whole of a write. `None` once one has failed inside the index, which takes no more
    /// until it is reopened.
    tail: Mutex<Option<Tail>>,
    /// Last, so that the lock outlives the files.
    folder: Folder,
}

#[derive(Clone, Copy)]
struct Tail {
    head: Position,
    pack_end: u64,
}

impl SledStore {
    pub async fn open(path: &Path) -> Result<Self> {
        let path = path.to_owned();
        let open = move || {
            let (folder, index, pack) = Folder::open(&path)?;
            let engine = Engine { index: RwLock::new(Some(index)), pack, tail: Mutex::new(None), folder };
            *engine.tail.lock() = Some(engine.read_tail()?);
            Ok(Self(Arc::new(engine)))
        };
        tokio::task::spawn_blocking(open).await.map_err(unavailable)?
    }

    pub fn exists(path: &Path) -> bool {
        Folder::exists(path)
    }

    /// Deletes a store that is not open.
    pub fn remove(path: &Path) -> Result<()> {
        Folder::remove(path).map_err(unavailable)
    }

    /// Takes a record out of the index, as no call can.
    #[cfg(test)]
    pub fn lose(&self, revision: Revision) -> Result<()> {
        self.0.with_index(|index| index.write([(log_key(revision), None)].into()))
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce(&Engine) -> Result<T> + Send + 'static) -> Result<T> {
        let engine = Arc::clone(&self.0);
        tokio::task::spawn_blocking(move || work(&engine)).await.map_err(unavailable)?
    }
}

fn key(kind: u8, parts: &[&[u8]]) -> Key {
    let mut key = Key::from_slice(&[kind]);
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key
}

/// A row's key ends in its revision inverted, so that its newest row comes first.
fn row_key(thing: &[u8], revision: Revision) -> Key {
    key(ROWS, &[thing, &(!revision.0).to_be_bytes()])
}

fn log_key(revision: Revision) -> Key {
    key(LOG, &[&revision.0.to_be_bytes()])
}

fn is_one_key(range: &Range<impl AsRef<[u8]>>) -> bool {
    range.end.as_ref().strip_suffix(&[0]) == Some(range.start.as_ref())
}

fn two_numbers(start: &[u8], numbers: [u64; 2]) -> Value {
    let mut bytes = [0; 20];
    let mut room = &mut bytes[..];
    numbers.into_iter().for_each(|number| put_number(&mut room, number as usize));
    let unused = room.len();
    value_of(start, &bytes[..bytes.len() - unused])
}

fn value_of(start: &[u8], rest: &[u8]) -> Value {
    let mut value = Value::with_capacity(start.len() + rest.len());
    [start, rest].into_iter().for_each(|part| value.extend_from_slice(part));
    value
}

fn span_from(mut bytes: &[u8]) -> Result<Span> {
    Ok(Span { offset: take_number(&mut bytes)? as u64, length: take_number(&mut bytes)? as u64 })
}

fn span_of(index: &Index, digest: &Digest) -> Result<Option<Span>> {
    index.get(&key(BLOBS, &[&digest.0]))?.as_deref().map(span_from).transpose()
}

/// A row's thing and revision, from its key.
fn split_row_key(found: &[u8]) -> Result<(&[u8], Revision)> {
    let (thing, inverted) = found[1..].split_last_chunk().ok_or_else(|| damaged("a row's key is cut short"))?;
    Ok((thing, Revision(!u64::from_be_bytes(*inverted))))
}

/// Passes over a key's older rows as soon as they cannot be among the newest.
fn revisions(
    index: &Index,
    prefixes: &[Vec<u8>],
    range: &RangeInclusive<Revision>,
    most: usize,
) -> Result<Vec<Revision>> {
    let mut newest = BTreeSet::new();
    for prefix in prefixes.iter().map(|prefix| key(ROWS, &[prefix])) {
        let from = |key| index.scan(key, past(&prefix));
        let mut keys = from(prefix.clone());
        while let Some((found, _)) = keys.next().transpose()? {
            let (thing, revision) = split_row_key(&found)?;
            if revision > *range.end() {
                keys = from(row_key(thing, *range.end()));
            } else if revision < *range.start()
                || (newest.len() >= most && newest.first().is_none_or(|oldest| revision < *oldest))
            {
                keys = from(row_key(thing, Revision(0)));
            } else if newest.insert(revision) && newest.len() > most {
                newest.pop_first();
            }
        }
    }
    Ok(newest.into_iter().rev().collect())
}

impl Engine {
    /// The bytes go first. If the index went first, a crash would leave them with nothing to find them by.
    fn erase(&self, digests: &[Digest]) -> Result<()> {
        let mut slot = self.tail.lock();
        let tail = slot.take().ok_or_else(|| unavailable("a write failed, and it has not been reopened yet"))?;
        // Readers are kept out, or one could find a blob in the index and then read its zeros.
        let index = self.index.write();
        let index = index.as_ref().ok_or_else(|| unavailable("it could not be reopened"))?;
        let (mut spans, mut removals) = (Vec::new(), Vec::new());
        for digest in digests {
            spans.extend(span_of(index, digest)?);
            removals.push((key(BLOBS, &[&digest.0]), None));
        }
        self.pack.blank(&spans).map_err(unavailable)?;
        if !removals.is_empty() {
            index.write(removals)?;
        }
        *slot = Some(tail);
        Ok(())
    }

    fn with_index<T>(&self, work: impl FnOnce(&Index) -> Result<T>) -> Result<T> {
        work(self.index.read().as_ref().ok_or_else(|| unavailable("it could not be reopened"))?)
    }

    fn read_tail(&self) -> Result<Tail> {
        self.with_index(|index| {
            let stored = index.get(TAIL)?.unwrap_or_else(|| two_numbers(&[], [0, pack::EMPTY]));
            let mut stored = stored.as_slice();
            let (revision, pack_end) = (Revision(take_number(&mut stored)? as u64), take_number(&mut stored)? as u64);
            if self.pack.len().map_err(unavailable)? < pack_end {
                return Err(damaged("its pack is shorter than its index says; bring it back from a backup"));
            }
            self.pack.cut(pack_end).map_err(unavailable)?;
            let head = match index.get(&log_key(revision))? {
                Some(value) => Position { revision, hash: Digest::of(self.value(&log_key(revision), &value)?) },
                None if revision == Revision(0) => Position::default(),
                None => return Err(damaged(format!("revision {revision} is missing"))),
            };
            Ok(Tail { head, pack_end })
        })
    }

    /// Reopens the index after a failed write. It stays open for reads until the disk takes writes again.
    fn recover(&self) -> Result<Tail> {
        self.folder.probe().map_err(unavailable)?;
        let mut index = self.index.write();
        *index = None;
        self.folder.forget_cached();
        *index = Some(self.folder.open_index()?);
        drop(index);
        self.read_tail()
    }

    fn blob(&self, index: &Index, digest: &Digest) -> Result<Option<Bytes>> {
        let Some(span) = span_of(index, digest)? else { return Ok(None) };
        match self.pack.read(span).map_err(unavailable)? {
            Some(blob) if blob.digest == *digest => Ok(Some(blob.bytes)),
            _ => Err(damaged(format!("the bytes stored for {digest} have another digest"))),
        }
    }

    fn value(&self, key: &[u8], stored: &[u8]) -> Result<Bytes> {
        let altered = || match (key[0], key[1..].try_into()) {
            (LOG, Ok(revision)) => format!("revision {} was altered", u64::from_be_bytes(revision)),
            (ROWS, _) => format!("a row of revision {} was altered", split_row_key(key).unwrap_or_default().1),
            _ => "a row of a side table was altered".into(),
        };
        match stored.split_first() {
            Some((&INLINE, value)) => Ok(Bytes::copy_from_slice(value)),
            Some((&IN_PACK, span)) => {
                Ok(self.pack.read(span_from(span)?).map_err(unavailable)?.ok_or_else(|| damaged(altered()))?.bytes)
            }
            _ => Err(damaged("a value has no known form")),
        }
    }

    fn write(&self, expected: Option<Position>, batch: Batch) -> Result<Appended> {
        let mut slot = self.tail.lock();
        let mut tail = slot.ok_or_else(|| unavailable("a write failed, and it has not been reopened yet"))?;
        if expected.is_some_and(|expected| expected != tail.head) {
            return Ok(Appended::Conflict);
        }
        let Batch { records, rows, blobs, side, .. } = batch;
        // Each frame comes with its key, and the start of the value that will say where it is.
        let count = records.len() + rows.len() + blobs.len() + side.len();
        let (mut writes, mut frames) = (Vec::with_capacity(count + 1), Vec::with_capacity(count));
        let (mut dropped, mut freed) = (Vec::new(), Vec::new());
        let mut put = |key: Key, value: Option<Bytes>, inline: usize| match value {
            Some(value) if value.len() > inline => frames.push((key, &[IN_PACK][..], Blob::new(value))),
            value => writes.push((key, value.map(|value| value_of(&[INLINE], &value)))),
        };
        let (before, last) = (tail.head.revision.0, records.last().map(Digest::of));
        tail.head =
            Position { revision: Revision(before + records.len() as u64), hash: last.unwrap_or(tail.head.hash) };
        for (revision, record) in (before + 1..).zip(records) {
            put(log_key(Revision(revision)), Some(record), INLINE_BYTES);
        }
        rows.into_iter().for_each(|row| put(row_key(&row.key, row.revision), Some(row.value), INLINE_BYTES));
        for SideWrite { table, key: inside, value } in side {
            let (key, are_acks) = (key(SIDE, &[&[table as u8], &inside]), table == Table::Acks);
            dropped.extend((are_acks && value.is_none()).then(|| key.clone()));
            put(key, value, if are_acks { INLINE_ACKS_BYTES } else { INLINE_SIDE_BYTES });
        }

        self.with_index(|index| {
            for key in dropped {
                freed.extend(
                    index.get(&key)?.as_deref().and_then(|value| span_from(value.strip_prefix(&[IN_PACK])?).ok()),
                );
            }
            let mut seen = foldhash::HashSet::with_capacity_and_hasher(blobs.len(), Default::default());
            for blob in blobs.into_iter().filter(|blob| seen.insert(blob.digest)) {
                if span_of(index, &blob.digest)?.is_none() {
                    frames.push((key(BLOBS, &[&blob.digest.0]), &[], blob));
                }
            }
            if !frames.is_empty() {
                let blobs: Vec<_> = frames.iter().map(|(.., blob)| blob).collect();
                let spans = self.pack.append(tail.pack_end, &blobs).map_err(|error| {
                    // Gives back the room of a part that was written, which a full disk needs.
                    let _ = self.pack.cut(tail.pack_end);
                    unavailable(error)
                })?;
                for ((key, start, _), span) in frames.into_iter().zip(spans) {
                    writes.push((key, Some(two_numbers(start, [span.offset, span.length]))));
                    tail.pack_end = span.end();
                }
            }
            if !writes.is_empty() {
                writes.push((TAIL.into(), Some(two_numbers(&[], [tail.head.revision.0, tail.pack_end]))));
                *slot = None;
                index.write(writes)?;
                *slot = Some(tail);
            }
            Ok(())
        })?;
        if !freed.is_empty() {
            // A reader that found one of them before it was dropped finishes first.
            drop(self.index.write());
            self.pack.give_back(freed);
        }
        Ok(Appended::Done)
    }

    fn scan(&self, index: &Index, range: Range<Key>, most: usize) -> Result<Vec<SideRow>> {
        let read = |found: Result<(Key, Value)>| {
            let (key, stored) = found?;
            self.value(&key, &stored).map(|value| (key.into_vec(), value))
        };
        if is_one_key(&range) {
            return index
                .get(&range.start)?
                .into_iter()
                .take(most)
                .map(|value| read(Ok((range.start.clone(), value))))
                .collect();
        }
        index.scan(range.start, range.end.into_vec()).take(most).map(read).collect()
    }

    /// Seeks from key to key, so the cost follows the number of things and not of revisions.
    fn rows(&self, index: &Index, prefix: &[u8], at: Revision) -> Result<Vec<Row>> {
        let prefix = key(ROWS, &[prefix]);
        let (mut from, mut rows) = (prefix.clone(), Vec::new());
        while let Some((found, value)) = index.scan(from, past(&prefix)).next().transpose()? {
            let (thing, revision) = split_row_key(&found)?;
            if revision > at {
                from = row_key(thing, at);
            } else {
                rows.push(Row { key: thing.into(), revision, value: self.value(&found, &value)? });
                // No row has revision 0, so this is past the key's oldest.
                from = row_key(thing, Revision(0));
            }
        }
        Ok(rows)
    }
}

#[async_trait]
impl Store for SledStore {
    async fn head(&self) -> Result<Position> {
        self.run(|engine| {
            let mut slot = engine.tail.lock();
            let tail = slot.map_or_else(|| engine.recover(), Ok)?;
            Ok(slot.insert(tail).head)
        })
        .await
    }

    async fn append(&self, expected: Position, mut batch: Batch) -> Result<Appended> {
        // No other append can come between the two. After a crash there, a purge's record says what to erase.
        let erase = std::mem::take(&mut batch.erase);
        self.run(move |engine| match engine.write(Some(expected), batch)? {
            Appended::Done if !erase.is_empty() => engine.erase(&erase).map(|()| Appended::Done),
            other => Ok(other),
        })
        .await
    }

    async fn records(&self, first: Revision, most: usize) -> Result<Vec<Bytes>> {
        let range = log_key(first)..log_key(Revision(first.0.saturating_add(most as u64)));
        let found = self.run(move |engine| engine.with_index(|index| engine.scan(index, range, most))).await?;
        Ok(found.into_iter().map(|(_, record)| record).collect())
    }

    async fn rows(&self, prefix: Vec<u8>, at: Revision) -> Result<Vec<Row>> {
        self.run(move |engine| engine.with_index(|index| engine.rows(index, &prefix, at))).await
    }

    async fn rows_at(&self, keys: Vec<(Vec<u8>, Revision)>) -> Result<Vec<Option<Bytes>>> {
        let read = |engine: &Engine, index: &Index, (thing, revision): &(Vec<u8>, _)| {
            let key = row_key(thing, *revision);
            index.get(&key)?.map(|stored| engine.value(&key, &stored)).transpose()
        };
        self.run(move |engine| engine.with_index(|index| keys.iter().map(|key| read(engine, index, key)).collect()))
            .await
    }

    async fn all_rows(&self, after: Option<(Vec<u8>, Revision)>, most: usize) -> Result<Vec<Row>> {
        let start = after
            .map_or(key(ROWS, &[]), |(thing, revision)| row_key(&thing, revision).into_iter().chain([0]).collect());
        let found = self
            .run(move |engine| engine.with_index(|index| engine.scan(index, start..past(&[ROWS]).into(), most)))
            .await?;
        found
            .into_iter()
            .map(|(key, value)| split_row_key(&key).map(|(key, revision)| Row { key: key.into(), revision, value }))
            .collect()
    }

    async fn revisions(
        &self,
        prefixes: Vec<Vec<u8>>,
        range: RangeInclusive<Revision>,
        most: usize,
    ) -> Result<Vec<Revision>> {
        self.run(move |engine| engine.with_index(|index| revisions(index, &prefixes, &range, most))).await
    }

    async fn digests(&self) -> Result<Vec<Digest>> {
        let all = |index: &Index| {
            index.scan(key(BLOBS, &[]), past(&[BLOBS])).map(|found| digest_from(&found?.0[1..])).collect()
        };
        self.run(move |engine| engine.with_index(all)).await
    }

    async fn erase(&self, digests: Vec<Digest>) -> Result<()> {
        self.run(move |engine| engine.erase(&digests)).await
    }

    async fn put_blobs(&self, blobs: Vec<Blob>) -> Result<()> {
        self.run(|engine| engine.write(None, Batch { blobs, ..Batch::default() }).map(drop)).await
    }

    async fn blobs(&self, digests: Vec<Digest>) -> Result<Vec<Option<Bytes>>> {
        self.run(move |engine| {
            engine.with_index(|index| digests.iter().map(|digest| engine.blob(index, digest)).collect())
        })
        .await
    }

    async fn side_rows(&self, table: Table, ranges: Vec<Range<Vec<u8>>>, most: usize) -> Result<Vec<Vec<SideRow>>> {
        let inside = move |bound: &[u8]| key(SIDE, &[&[table as u8], bound]);
        // Nearly every request id is new, and the filter can say so with no other thread.
        let are_absent =
            |index: &Index| ranges.iter().all(|range| is_one_key(range) && index.rules_out(&inside(&range.start)));
        if self.0.index.try_read().is_some_and(|index| index.as_ref().is_some_and(are_absent)) {
            return Ok(vec![Vec::new(); ranges.len()]);
        }
        let read = move |engine: &Engine, index: &Index, range: &Range<Vec<u8>>| {
            let rows = engine.scan(index, inside(&range.start)..inside(&range.end), most)?;
            Ok(rows.into_iter().map(|(key, value)| (key[2..].to_vec(), value)).collect())
        };
        self.run(move |engine| {
            engine.with_index(|index| ranges.iter().map(|range| read(engine, index, range)).collect())
        })
        .await
    }

    async fn write_side(&self, side: Vec<SideWrite>, blobs: Vec<Blob>) -> Result<()> {
        self.run(|engine| engine.write(None, Batch { side, blobs, ..Batch::default() }).map(drop)).await
    }
}
