//! A sorted map of small values, kept in sled in a form that stays quick as it grows.
//!
//! sled pays by the key, when it writes and again when it opens, and a change has about ten. So a
//! write is first stored whole, as *notes*, and kept in memory. Once there are enough notes, each
//! later write also folds some recent entries into sorted *blocks*, in key order, and the notes go
//! when such a pass is complete. Reading the notes again over the blocks does no harm, so a crash
//! can come at any point.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::ops::Bound::{Included, Unbounded};

use itertools::{EitherOrBoth, Itertools};
use parking_lot::{Mutex, RwLock};

use super::super::{damaged, past, unavailable};
use super::block::{self, Entry};
use super::filter::{Filter, PREFIXES};
use crate::error::Result;

/// A block is stored under a key that is no less than its last, so a look-up takes the next one up.
const BLOCK: u8 = b'b';
const NOTE: u8 = b'n';
/// Past every key.
const END: &[u8] = &[u8::MAX];

/// sled puts a page of over 128 KiB in a file that it never syncs, and a page holds up to 17 values.
const BLOCK_BYTES: usize = 1 << 10;
const NOTE_BYTES: usize = 2 << 10;
/// How many bytes of notes start a pass.
const PASS_BYTES: usize = if cfg!(test) { 8 << 10 } else { 4 << 20 };
/// How many entries a scan takes under one hold of the lock.
const STEP: usize = 16;

pub(super) type Writes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// Lock order: `notes`, then `recent` or `filter`.
pub(super) struct Index {
    db: sled::Db,
    /// sled's file, which it does not sync by itself.
    file: File,
    /// What the blocks may lack. Held for reading while a block is read, and for writing while one is split.
    recent: RwLock<Writes>,
    notes: Mutex<Notes>,
    filter: RwLock<Filter>,
}

#[derive(Default)]
struct Notes {
    /// The stored notes are those from `oldest` to before `next`, and the blocks have all before `folded`.
    oldest: u64,
    folded: u64,
    next: u64,
    /// Since the last pass began.
    bytes: usize,
    /// The key that the pass under way has come to, and `next` as it was when that began.
    pass: Option<(Vec<u8>, u64)>,
}

fn block_key(bound: &[u8]) -> Vec<u8> {
    [&[BLOCK], bound].concat()
}

fn note_key(number: u64) -> Vec<u8> {
    [&[NOTE][..], &number.to_be_bytes()].concat()
}

impl Index {
    pub fn open(db: sled::Db, file: File) -> Result<Self> {
        let (mut recent, mut notes) = (Writes::new(), Notes::default());
        for found in db.scan_prefix([NOTE]) {
            let (key, note) = found.map_err(unavailable)?;
            let number = key[1..].try_into().map(u64::from_be_bytes).map_err(damaged)?;
            if notes.bytes == 0 {
                (notes.oldest, notes.folded) = (number, number);
            }
            (notes.next, notes.bytes) = (number + 1, notes.bytes + note.len());
            recent.extend(block::decode(&note, &[]).collect::<Result<Vec<_>>>()?);
        }
        let index = Self {
            db,
            file,
            recent: RwLock::new(recent),
            notes: Mutex::new(notes),
            filter: RwLock::new(Filter::new()),
        };
        // What an earlier process wrote without a sync must be durable before it is served.
        index.sync().map(|()| index)
    }

    /// sled's `flush` only starts the write-back on Linux, so a real sync follows it.
    fn sync(&self) -> Result<()> {
        self.db.flush().map_err(unavailable)?;
        self.file.sync_data().map_err(unavailable)
    }

    /// The block that has this key or would take it, and the last key that it stands for.
    fn block(&self, key: &[u8]) -> Result<(Vec<u8>, sled::IVec)> {
        let found = self.db.range(block_key(key)..vec![BLOCK + 1]).next().transpose().map_err(unavailable)?;
        Ok(found.map_or_else(|| (END.into(), Default::default()), |(bound, block)| (bound[1..].into(), block)))
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if self.filter.read().rules_out(key) {
            return Ok(None);
        }
        let recent = self.recent.read();
        if let Some(value) = recent.get(key) {
            return Ok(value.clone());
        }
        let first = block::decode(&self.block(key)?.1, key).next().transpose()?;
        Ok(first.filter(|(found, _)| found == key).and_then(|(_, value)| value))
    }

    /// The entries from one key to before another, in order. Writes go on while it is read.
    pub fn scan(&self, from: Vec<u8>, end: Vec<u8>) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> {
        let (mut from, mut ready) = (from, VecDeque::new());
        let mut next = move || loop {
            match ready.pop_front() {
                Some((key, Some(value))) if key < end => return Ok(Some((key, value))),
                Some(_) => {}
                None if from >= end => return Ok(None),
                None => ready = self.step(&mut from, &end)?,
            }
        };
        std::iter::from_fn(move || next().transpose())
    }

    /// Every entry from `from` up to some key, past which it then moves `from`.
    fn step(&self, from: &mut Vec<u8>, end: &[u8]) -> Result<VecDeque<Entry>> {
        let recent = self.recent.read();
        let (mut last, block) = self.block(from)?;
        let is_wanted = |entry: &Result<Entry>| entry.as_ref().map_or(true, |(key, _)| key.as_slice() < end);
        let mut entries: Writes = block::decode(&block, from).take_while(is_wanted).collect::<Result<_>>()?;
        let newer = recent.range::<[u8], _>((Included(from.as_slice()), Included(end.min(&last))));
        for (count, (key, value)) in (1..=STEP).zip(newer) {
            entries.insert(key.clone(), value.clone());
            if count == STEP {
                last.clone_from(key);
            }
        }
        *from = [&last[..], &[0]].concat();
        Ok(entries.into_iter().take_while(|(key, _)| *key <= last).collect())
    }

    /// Stores all of the writes or none, and returns once they would survive a power cut. After an
    /// error it can still be read, and must be opened again before it is written.
    pub fn write(&self, writes: Writes) -> Result<()> {
        let (mut notes, mut batch) = (self.notes.lock(), sled::Batch::default());
        // Each kind of upkeep goes faster than its cause, and no one write pays for much more than itself.
        let (count, first) = (writes.len(), notes.next);
        for (_, note) in block::encode(writes.iter(), NOTE_BYTES) {
            notes.bytes += note.len();
            batch.insert(note_key(notes.next), note);
            notes.next += 1;
        }
        let kept = notes.folded.min(notes.oldest + 4 * (notes.next - first));
        (std::mem::replace(&mut notes.oldest, kept)..kept).for_each(|number| batch.remove(note_key(number)));
        self.db.apply_batch(batch).map_err(unavailable)?;
        let mut filter = self.filter.write();
        writes.keys().for_each(|key| filter.add(key));
        drop(filter);
        self.recent.write().extend(writes);
        self.fill_filter(8 * count)?;

        if notes.pass.is_none() && notes.bytes >= PASS_BYTES {
            (notes.pass, notes.bytes) = (Some((Vec::new(), notes.next)), 0);
        }
        if let Some((from, began)) = notes.pass.take() {
            match self.fold(from, 3 * count)? {
                Some(reached) => notes.pass = Some((reached, began)),
                None => notes.folded = began,
            }
        }
        self.sync()
    }

    /// Adds up to `most` of the keys that were there when it was opened. Reading all then would slow a start.
    fn fill_filter(&self, most: usize) -> Result<()> {
        let Some(from) = self.filter.read().unread.clone() else { return Ok(()) };
        let ranges =
            PREFIXES.into_iter().flat_map(|prefix| self.scan(from.as_slice().max(prefix).into(), past(prefix)));
        let mut keys: Vec<_> = ranges.map_ok(|(key, _)| key).take(most + 1).try_collect()?;
        let mut filter = self.filter.write();
        filter.unread = if keys.len() > most { keys.pop() } else { None };
        keys.iter().for_each(|key| filter.add(key));
        Ok(())
    }

    /// Moves about `most` recent entries into their blocks. Gives the key to go on from, unless there are no more.
    fn fold(&self, mut from: Vec<u8>, mut most: usize) -> Result<Option<Vec<u8>>> {
        loop {
            let recent = self.recent.read();
            let Some((first, _)) = recent.range::<[u8], _>((Included(from.as_slice()), Unbounded)).next() else {
                return Ok(None);
            };
            if most == 0 {
                return Ok(Some(from));
            }
            let (bound, old) = self.block(first)?;
            let moved: Vec<Entry> = recent
                .range::<[u8], _>((Included(first.as_slice()), Included(bound.as_slice())))
                .take(most)
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect();
            drop(recent);
            let kept: Vec<_> = block::decode(&old, &[]).try_collect()?;
            let merged = kept.into_iter().merge_join_by(moved.iter().cloned(), |a, b| a.0.cmp(&b.0));
            let merged = merged.map(EitherOrBoth::into_right).collect();
            self.replace(&bound, merged, &moved)?;
            most -= moved.len();
            from = moved.last().map_or(bound, |(key, _)| key.clone());
        }
    }

    /// Replaces one block by as many as its entries need.
    fn replace(&self, bound: &[u8], merged: Vec<Entry>, moved: &[Entry]) -> Result<()> {
        let live = || merged.iter().filter(|(_, value)| value.is_some()).map(|(key, value)| (key, value));
        let mut blocks = block::encode(live(), usize::MAX);
        if let Some(length) = blocks.first().map(|(_, all)| all.len()).filter(|length| *length > BLOCK_BYTES * 3 / 2) {
            blocks = block::encode(live(), length / length.div_ceil(BLOCK_BYTES) + 64);
        }
        let mut recent = self.recent.write();
        let stored = match blocks.pop() {
            None => self.db.remove(block_key(bound)).map(drop),
            Some((_, only)) if blocks.is_empty() => self.db.insert(block_key(bound), only).map(drop),
            Some((_, last)) => {
                let mut batch = sled::Batch::default();
                blocks.into_iter().chain([(bound, last)]).for_each(|(key, block)| batch.insert(block_key(key), block));
                self.db.apply_batch(batch)
            }
        };
        match stored {
            Ok(()) => moved.iter().for_each(|(key, _)| drop(recent.remove(key))),
            // A batch that failed may be half made in memory, and reads must not depend on it.
            Err(_) => merged.into_iter().for_each(|(key, value)| _ = recent.entry(key).or_insert(value)),
        }
        stored.map_err(unavailable)
    }
}

#[cfg(test)]
mod tests {
    use super::super::folder::Folder;
    use super::*;

    #[test]
    fn it_reads_as_a_plain_map_through_passes_and_reopenings_and_its_notes_stay_few() {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let (folder, mut index, _) = Folder::open(dir.path()).unwrap();
        let mut model = BTreeMap::new();
        let key = |rng: &mut fastrand::Rng| (0..rng.usize(1..8)).map(|_| rng.u8(b'a'..b'e')).collect::<Vec<_>>();
        for round in 0..400 {
            // Stretches that mostly add take turns with ones that mostly remove.
            let (count, adds) = (if round % 50 == 7 { 900 } else { rng.usize(1..30) }, [9, 1][round / 100 % 2]);
            let write = |_| (key(&mut rng), (rng.u8(0..10) < adds).then(|| vec![round as u8; rng.usize(0..90)]));
            let writes: Writes = (0..count).map(write).collect();
            for (key, value) in writes.clone() {
                model.remove(&key);
                model.extend(value.map(|value| (key, value)));
            }
            index.write(writes).unwrap();
            if round % 67 == 0 {
                drop(index);
                index = folder.open_index().unwrap();
            }
            let (from, end) = if round % 20 == 0 { (vec![], END.into()) } else { (key(&mut rng), key(&mut rng)) };
            let expected = model.clone().into_iter().filter(|(key, _)| (&from..&end).contains(&key));
            assert!(index.scan(from.clone(), end.clone()).map(Result::unwrap).eq(expected), "round {round}");
            assert_eq!(index.get(&from).unwrap().as_ref(), model.get(&from));
        }
        assert!(index.db.scan_prefix([BLOCK]).count() > 10 && index.db.scan_prefix([NOTE]).count() < 100);
    }
}
