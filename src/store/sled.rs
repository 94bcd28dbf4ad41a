//! The embedded engine: sled for keys and small values, and a pack beside it for the rest.
//!
//! The pack is always synced before sled is told of it, so sled never points at bytes that a power
//! cut could lose. Lock order: `tail`, then `index`.

mod folder;

use std::collections::{BTreeSet, HashSet};
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use self::folder::{Folder, Index};
use super::pack::{self, Pack, Span};
use super::{Appended, Batch, Row, SideRow, SideWrite, Store, Table, damaged, digest_from, unavailable};
use crate::catalog::Revision;
use crate::error::Result;
use crate::skill::{Blob, Digest};
use crate::state::Position;

// One tree, with a prefix for each kind of key.
const LOG: u8 = b'l';
const ROWS: u8 = b'h';
const BLOBS: u8 = b'b';
/// Like `BLOBS`, for long values. They hold no free text, and are never erased.
const LONG: u8 = b'o';
const SIDE: u8 = b't';
const PACK_END: &[u8] = b"p";

/// sled puts a page of over 128 KiB in a file that it never syncs, and a page holds up to 17
/// values. So a longer value goes to the pack, and its digest takes its place.
const INLINE_BYTES: usize = 2 << 10;
const INLINE: u8 = 0;
const IN_PACK: u8 = 1;

pub(crate) struct SledStore(Arc<Engine>);

struct Engine {
    /// `None` while it is being reopened, or if that failed.
    index: RwLock<Option<Index>>,
    pack: Pack,
    /// Held for the whole of a write. `None` once one has failed inside sled, which takes no more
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

    async fn run<T: Send + 'static>(&self, work: impl FnOnce(&Engine) -> Result<T> + Send + 'static) -> Result<T> {
        let engine = Arc::clone(&self.0);
        tokio::task::spawn_blocking(move || work(&engine)).await.map_err(unavailable)?
    }
}

fn key(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    [&[kind][..], &parts.concat()].concat()
}

/// A row's key ends in its revision inverted, so that its newest row comes first.
fn row_key(thing: &[u8], revision: Revision) -> Vec<u8> {
    key(ROWS, &[thing, &(!revision.0).to_be_bytes()])
}

fn number(bytes: &[u8]) -> Result<u64> {
    bytes.try_into().map(u64::from_be_bytes).map_err(|_| damaged("a number is not 8 bytes long"))
}

fn span_of(index: &Index, kind: u8, digest: &Digest) -> Result<Option<Span>> {
    let entry = index.db.get(key(kind, &[&digest.0])).map_err(unavailable)?;
    entry
        .map(|entry| Span::from_bytes(&entry).ok_or_else(|| damaged("an entry of the pack's index is cut short")))
        .transpose()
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
        let mut keys = index.db.range(prefix.as_slice()..).keys();
        while let Some(found) = keys.next().transpose().map_err(unavailable)?.filter(|found| found.starts_with(&prefix))
        {
            let (thing, revision) = split_row_key(&found)?;
            if revision > *range.end() {
                keys = index.db.range(row_key(thing, *range.end())..).keys();
            } else if revision < *range.start()
                || (newest.len() >= most && newest.first().is_none_or(|oldest| revision < *oldest))
            {
                keys = index.db.range(row_key(thing, Revision(0))..).keys();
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
        self.with_index(|index| {
            let (mut spans, mut removals) = (Vec::new(), sled::Batch::default());
            for digest in digests {
                spans.extend(span_of(index, BLOBS, digest)?);
                removals.remove(key(BLOBS, &[&digest.0]));
            }
            self.pack.blank(&spans).map_err(unavailable)?;
            index.db.apply_batch(removals).and_then(|()| index.sync()).map_err(unavailable)
        })?;
        *slot = Some(tail);
        Ok(())
    }

    fn with_index<T>(&self, work: impl FnOnce(&Index) -> Result<T>) -> Result<T> {
        work(self.index.read().as_ref().ok_or_else(|| unavailable("it could not be reopened"))?)
    }

    fn read_tail(&self) -> Result<Tail> {
        self.with_index(|index| {
            let pack_end = index.db.get(PACK_END).map_err(unavailable)?.map_or(Ok(pack::EMPTY), |end| number(&end))?;
            if self.pack.len().map_err(unavailable)? < pack_end {
                return Err(damaged("its pack is shorter than its index says; bring it back from a backup"));
            }
            self.pack.cut(pack_end).map_err(unavailable)?;
            let head = match index.db.scan_prefix([LOG]).next_back().transpose().map_err(unavailable)? {
                Some((key, value)) => {
                    Position { revision: Revision(number(&key[1..])?), hash: Digest::of(self.value(index, &value)?) }
                }
                None => Position::default(),
            };
            Ok(Tail { head, pack_end })
        })
    }

    /// Reopens sled after a failed write. It stays open for reads until the disk takes writes again.
    fn recover(&self) -> Result<Tail> {
        self.folder.probe().map_err(unavailable)?;
        let mut index = self.index.write();
        *index = None;
        *index = Some(self.folder.open_index().map_err(unavailable)?);
        drop(index);
        self.read_tail()
    }

    fn blob(&self, index: &Index, kind: u8, digest: &Digest) -> Result<Option<Bytes>> {
        let Some(span) = span_of(index, kind, digest)? else { return Ok(None) };
        let bytes = self.pack.read(span).map_err(unavailable)?;
        if Digest::of(&bytes) != *digest {
            return Err(damaged(format!("the bytes stored for {digest} have another digest")));
        }
        Ok(Some(bytes.into()))
    }

    fn value(&self, index: &Index, stored: &[u8]) -> Result<Bytes> {
        match stored.split_first() {
            Some((&INLINE, value)) => Ok(Bytes::copy_from_slice(value)),
            Some((&IN_PACK, digest)) => {
                self.blob(index, LONG, &digest_from(digest)?)?.ok_or_else(|| damaged("a long value is missing"))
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
        let Batch { records, rows, blobs, side } = batch;
        let mut blobs: Vec<_> = blobs.into_iter().map(|blob| (BLOBS, blob)).collect();
        let mut writes = sled::Batch::default();
        let mut put = |key: Vec<u8>, value: Option<Bytes>| match value {
            None => writes.remove(key),
            Some(value) if value.len() <= INLINE_BYTES => writes.insert(key, [&[INLINE][..], &value].concat()),
            Some(value) => {
                let blob = Blob::new(value);
                writes.insert(key, [&[IN_PACK][..], &blob.digest.0].concat());
                blobs.push((LONG, blob));
            }
        };
        for record in records {
            tail.head = Position { revision: Revision(tail.head.revision.0 + 1), hash: Digest::of(&record) };
            put(key(LOG, &[&tail.head.revision.0.to_be_bytes()]), Some(record));
        }
        rows.into_iter().for_each(|row| put(row_key(&row.key, row.revision), Some(row.value)));
        side.into_iter().for_each(|write| put(key(SIDE, &[&[write.table as u8], &write.key]), write.value));

        self.with_index(|index| {
            let mut seen = HashSet::new();
            let (mut keys, mut fresh) = (Vec::new(), Vec::new());
            for (key, blob) in blobs.iter().map(|(kind, blob)| (key(*kind, &[&blob.digest.0]), blob)) {
                if seen.insert(key.clone()) && !index.db.contains_key(&key).map_err(unavailable)? {
                    keys.push(key);
                    fresh.push(blob);
                }
            }
            if !fresh.is_empty() {
                let spans = self.pack.append(tail.pack_end, &fresh).map_err(|error| {
                    // Gives back the room of a part that was written, which a full disk needs.
                    let _ = self.pack.cut(tail.pack_end);
                    unavailable(error)
                })?;
                for (key, span) in keys.into_iter().zip(spans) {
                    writes.insert(key, span.to_bytes());
                    tail.pack_end = span.end();
                }
                writes.insert(PACK_END, &tail.pack_end.to_be_bytes());
            }
            *slot = None;
            index.db.apply_batch(writes).map_err(unavailable)?;
            index.sync().map_err(unavailable)?;
            *slot = Some(tail);
            Ok(Appended::Done)
        })
    }

    fn scan(&self, index: &Index, range: Range<Vec<u8>>, most: usize) -> Result<Vec<SideRow>> {
        let read = |found: sled::Result<(sled::IVec, sled::IVec)>| {
            let (key, value) = found.map_err(unavailable)?;
            Ok((key.to_vec(), self.value(index, &value)?))
        };
        index.db.range(range).take(most).map(read).collect()
    }

    /// Seeks from key to key, so the cost follows the number of things and not of revisions.
    fn rows(&self, index: &Index, prefix: &[u8], at: Revision) -> Result<Vec<Row>> {
        let prefix = key(ROWS, &[prefix]);
        let (mut from, mut rows) = (prefix.clone(), Vec::new());
        while let Some((found, value)) = index.db.range(from.as_slice()..).next().transpose().map_err(unavailable)? {
            if !found.starts_with(&prefix) {
                break;
            }
            let (thing, revision) = split_row_key(&found)?;
            if revision > at {
                from = row_key(thing, at);
            } else {
                rows.push(Row { key: thing.into(), revision, value: self.value(index, &value)? });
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

    async fn append(&self, expected: Position, batch: Batch) -> Result<Appended> {
        self.run(move |engine| engine.write(Some(expected), batch)).await
    }

    async fn records(&self, first: Revision, most: usize) -> Result<Vec<Bytes>> {
        let range = key(LOG, &[&first.0.to_be_bytes()])..vec![LOG + 1];
        let found = self.run(move |engine| engine.with_index(|index| engine.scan(index, range, most))).await?;
        Ok(found.into_iter().map(|(_, record)| record).collect())
    }

    async fn rows(&self, prefix: Vec<u8>, at: Revision) -> Result<Vec<Row>> {
        self.run(move |engine| engine.with_index(|index| engine.rows(index, &prefix, at))).await
    }

    async fn rows_at(&self, keys: Vec<(Vec<u8>, Revision)>) -> Result<Vec<Option<Bytes>>> {
        let read = |engine: &Engine, index: &Index, (thing, revision): &(Vec<u8>, _)| {
            index
                .db
                .get(row_key(thing, *revision))
                .map_err(unavailable)?
                .map(|stored| engine.value(index, &stored))
                .transpose()
        };
        self.run(move |engine| engine.with_index(|index| keys.iter().map(|key| read(engine, index, key)).collect()))
            .await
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
            index.db.scan_prefix([BLOBS]).keys().map(|key| digest_from(&key.map_err(unavailable)?[1..])).collect()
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
            engine.with_index(|index| digests.iter().map(|digest| engine.blob(index, BLOBS, digest)).collect())
        })
        .await
    }

    async fn side_rows(&self, table: Table, ranges: Vec<Range<Vec<u8>>>, most: usize) -> Result<Vec<Vec<SideRow>>> {
        let inside = move |bound: &[u8]| key(SIDE, &[&[table as u8], bound]);
        let read = move |engine: &Engine, index: &Index, range: &Range<Vec<u8>>| {
            let rows = engine.scan(index, inside(&range.start)..inside(&range.end), most)?;
            Ok(rows.into_iter().map(|(key, value)| (key[2..].to_vec(), value)).collect())
        };
        self.run(move |engine| {
            engine.with_index(|index| ranges.iter().map(|range| read(engine, index, range)).collect())
        })
        .await
    }

    async fn write_side(&self, side: Vec<SideWrite>) -> Result<()> {
        self.run(|engine| engine.write(None, Batch { side, ..Batch::default() }).map(drop)).await
    }
}
