//! A sorted map of small values, kept in sled in a form that stays quick as it grows.
//!
//! sled pays by the key, when it writes and again when it opens, and a change has about ten. So a
//! write is first appended whole to the *notes*, and kept in memory. Once there are enough notes, a
//! thread folds them into sorted *blocks* in sled, and then deletes them. Reading notes again over
//! the blocks does no harm, so a crash can come at any point.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::Included;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::{Mutex, RwLock};

use super::super::{past, unavailable};
use super::block::{self, Entry, Key, Value};
use super::blocks::Blocks;
use super::filter::{Filter, PREFIXES};
use super::notes::Notes;
use crate::error::Result;

/// How many bytes of notes start a fold. A debug build folds often, so that tests meet it.
const FOLD_BYTES: u64 = if cfg!(any(test, debug_assertions)) { 32 << 10 } else { 4 << 20 };
/// How many entries a scan takes under one hold of the lock.
const STEP: usize = 16;

pub(super) type Writes = BTreeMap<Key, Option<Value>>;

/// Lock order: `writing`, then `recent` or `filter`.
pub(super) struct Index {
    blocks: Arc<Blocks>,
    /// Held for reading while a block is read.
    recent: Arc<RwLock<Recent>>,
    writing: Mutex<(Notes, Option<Fold>)>,
    filter: RwLock<Filter>,
}

/// What the blocks may lack: the old notes and the current ones.
struct Recent {
    old: Arc<Writes>,
    current: Writes,
}

/// A fold under way.
struct Fold {
    thread: JoinHandle<Result<()>>,
    /// How many more entries it has moved. Dropping this stops it.
    progress: mpsc::Receiver<usize>,
    moved: usize,
    total: usize,
}

impl Fold {
    /// Holds a writer back until the fold is as far on as the next notes are, so that no write waits for all of it.
    /// Says whether it is still under way.
    fn keep_ahead_of(&mut self, bytes: u64) -> bool {
        while bytes >= FOLD_BYTES || (self.moved as u64) < self.total as u64 * bytes / FOLD_BYTES {
            let Ok(more) = self.progress.recv() else { return false };
            self.moved += more;
        }
        !self.thread.is_finished()
    }
}

fn replay(notes: Vec<Bytes>) -> Result<Writes> {
    let mut writes = Writes::new();
    notes.iter().flat_map(|note| block::decode(note, &[])).process_results(|entries| writes.extend(entries))?;
    Ok(writes)
}

impl Index {
    pub fn open(blocks: Blocks, folder: &Path) -> Result<Self> {
        // What an earlier process wrote without a sync must be durable before it is served.
        blocks.sync()?;
        let (notes, old, current) = Notes::open(folder)?;
        let has_old = old.is_some();
        let recent = Recent { old: Arc::new(replay(old.unwrap_or_default())?), current: replay(current)? };
        let index = Self {
            blocks: Arc::new(blocks),
            recent: Arc::new(RwLock::new(recent)),
            writing: Mutex::new((notes, None)),
            filter: RwLock::new(Filter::new()),
        };
        if has_old {
            let (notes, fold) = &mut *index.writing.lock();
            *fold = Some(index.start_fold(notes)?);
        }
        Ok(index)
    }

    /// Whether the key is absent for sure. It reads no file.
    pub fn rules_out(&self, key: &[u8]) -> bool {
        self.filter.read().rules_out(key)
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Value>> {
        if self.rules_out(key) {
            return Ok(None);
        }
        let recent = self.recent.read();
        if let Some(value) = recent.current.get(key).or_else(|| recent.old.get(key)) {
            return Ok(value.clone());
        }
        let first = block::decode(&self.blocks.find(key)?.1, key).next().transpose()?;
        Ok(first.filter(|(found, _)| found[..] == *key).and_then(|(_, value)| value))
    }

    /// The entries from one key to before another, in order. Writes go on while it is read.
    pub fn scan(&self, from: Key, end: Vec<u8>) -> impl Iterator<Item = Result<(Key, Value)>> {
        let (mut from, mut ready) = (from.into_vec(), VecDeque::<Entry>::new());
        let mut next = move || loop {
            match ready.pop_front() {
                Some((key, Some(value))) if key[..] < end[..] => return Ok(Some((key, value))),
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
        let (bound, block) = self.blocks.find(from)?;
        let is_wanted = |entry: &Result<Entry>| entry.as_ref().map_or(true, |(key, _)| key.as_slice() < end);
        let mut entries: Writes = block::decode(&block, from).take_while(is_wanted).collect::<Result<_>>()?;
        let mut last = &bound[..];
        for writes in [&*recent.old, &recent.current] {
            let newer = writes.range::<[u8], _>((Included(from.as_slice()), Included(end.min(last))));
            for (count, (key, value)) in (1..=STEP).zip(newer) {
                entries.insert(key.clone(), value.clone());
                if count == STEP {
                    last = key;
                }
            }
        }
        *from = [last, &[0]].concat();
        Ok(entries.into_iter().take_while(|(key, _)| key.as_slice() <= last).collect())
    }

    /// Stores all of the writes or none, and returns once they would survive a power cut. Of two with one key,
    /// the later wins. After an error it can still be read, and must be opened again before it is written.
    pub fn write(&self, mut writes: Vec<Entry>) -> Result<()> {
        let (notes, fold) = &mut *self.writing.lock();
        if let Some(Fold { thread, progress, .. }) = fold.take_if(|fold| !fold.keep_ahead_of(notes.bytes())) {
            thread.join().unwrap_or_else(|_| Err(unavailable("folding its notes failed")))?;
            drop(progress);
        }
        if notes.bytes() >= FOLD_BYTES {
            notes.turn().map_err(unavailable)?;
            let mut recent = self.recent.write();
            recent.old = Arc::new(std::mem::take(&mut recent.current));
            drop(recent);
            *fold = Some(self.start_fold(notes)?);
        }
        self.fill_filter(8 * writes.len())?;

        writes.sort_by(|a, b| a.0.cmp(&b.0));
        let mut note = block::Writer::default();
        note.bytes.reserve(writes.len() * size_of::<Key>());
        writes.iter().for_each(|(key, value)| note.push(key, value.as_deref()));
        notes.add(note.bytes).map_err(unavailable)?;
        let mut filter = self.filter.write();
        writes.iter().for_each(|(key, _)| filter.add(key));
        drop(filter);
        self.recent.write().current.extend(writes);
        Ok(())
    }

    fn start_fold(&self, notes: &Notes) -> Result<Fold> {
        let (blocks, recent, path) = (Arc::clone(&self.blocks), Arc::clone(&self.recent), notes.old_path());
        let (old, (tell, progress)) = (Arc::clone(&recent.read().old), mpsc::channel());
        let total = old.len();
        let fold = move || {
            blocks.fold(&old, |moved| tell.send(moved).map_err(|_| unavailable("it is closing")))?;
            std::fs::remove_file(path).map_err(unavailable)?;
            recent.write().old = Arc::default();
            Ok(())
        };
        let thread = std::thread::Builder::new().name("fold".into()).spawn(fold).map_err(unavailable)?;
        Ok(Fold { thread, progress, moved: 0, total })
    }

    /// Adds up to `most` of the keys that were there when it was opened. Reading all then would slow a start.
    fn fill_filter(&self, most: usize) -> Result<()> {
        let Some(from) = self.filter.read().unread.clone() else { return Ok(()) };
        let ranges =
            PREFIXES.into_iter().flat_map(|prefix| self.scan(from.as_slice().max(prefix).into(), past(prefix)));
        let mut keys: Vec<_> = ranges.map_ok(|(key, _)| key).take(most + 1).try_collect()?;
        let mut filter = self.filter.write();
        filter.unread = if keys.len() > most { keys.pop().map(Key::into_vec) } else { None };
        keys.iter().for_each(|key| filter.add(key));
        Ok(())
    }
}

impl Drop for Index {
    /// The fold must have let go of sled before that can be opened again.
    fn drop(&mut self) {
        if let Some(Fold { thread, progress, .. }) = self.writing.get_mut().1.take() {
            drop(progress);
            drop(thread.join());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::blocks::END;
    use super::super::folder::Folder;
    use super::*;

    #[test]
    fn it_reads_as_a_plain_map_through_folds_and_reopenings_and_its_notes_stay_few() {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let (folder, mut index, _) = Folder::open(dir.path()).unwrap();
        let mut model = BTreeMap::new();
        let key = |rng: &mut fastrand::Rng| (0..rng.usize(1..8)).map(|_| rng.u8(b'a'..b'e')).collect::<Vec<_>>();
        for round in 0..400 {
            // Stretches that mostly add take turns with ones that mostly remove.
            let (count, adds) = (if round % 50 == 7 { 900 } else { rng.usize(1..30) }, [9, 1][round / 100 % 2]);
            let write = |_| (key(&mut rng), (rng.u8(0..10) < adds).then(|| vec![round as u8; rng.usize(0..90)]));
            let writes: Vec<_> = (0..count).map(write).collect();
            for (key, value) in writes.clone() {
                model.remove(&key);
                model.extend(value.map(|value| (key, value)));
            }
            index.write(writes.into_iter().map(|(key, value)| (key.into(), value.map(Value::from))).collect()).unwrap();
            if round % 67 == 0 {
                drop(index);
                index = folder.open_index().unwrap();
            }
            let (from, end) = if round % 20 == 0 { (vec![], END.into()) } else { (key(&mut rng), key(&mut rng)) };
            let expected = model.clone().into_iter().filter(|(key, _)| (&from..&end).contains(&key));
            assert!(
                index
                    .scan(from.clone().into(), end.clone())
                    .map(Result::unwrap)
                    .map(|(key, value)| (key.to_vec(), value.to_vec()))
                    .eq(expected),
                "round {round}"
            );
            assert_eq!(index.get(&from).unwrap().map(Value::into_vec).as_ref(), model.get(&from));
        }
        assert!(index.blocks.count() > 10 && index.writing.lock().0.bytes() < 4 * FOLD_BYTES);
    }
}
