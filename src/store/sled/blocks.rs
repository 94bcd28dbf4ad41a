//! The settled part of the index: sorted blocks in sled, and the folding of writes into them.

use std::fs::File;

use parking_lot::RwLock;

use super::super::unavailable;
use super::block::{Reader, Writer};
use super::index::Writes;
use crate::error::Result;

/// Past every key.
pub(super) const END: &[u8] = &[u8::MAX];
/// sled puts a page of over 128 KiB in a file that it never syncs, and a page holds up to 17 values.
const BLOCK_BYTES: usize = 1 << 10;
/// A fold syncs after this many blocks, since sled reuses room as if its own flush were a sync.
const BLOCKS_A_SYNC: usize = 1024;

/// A block is stored under a key that is no less than its last, so a look-up takes the next one up.
pub(super) struct Blocks {
    db: sled::Db,
    /// sled's file, which it does not sync by itself.
    file: File,
    /// Held for reading while a block is sought, and for writing while one is replaced after a split.
    splitting: RwLock<()>,
}

impl Blocks {
    pub fn new(db: sled::Db, file: File) -> Self {
        Self { db, file, splitting: RwLock::new(()) }
    }

    /// sled's `flush` only starts the write-back on Linux, so a real sync follows it.
    pub fn sync(&self) -> Result<()> {
        self.db.flush().map_err(unavailable)?;
        self.file.sync_data().map_err(unavailable)
    }

    /// The block that has this key or would take it, after the last key that it stands for.
    pub fn find(&self, key: &[u8]) -> Result<(sled::IVec, sled::IVec)> {
        let _seeking = self.splitting.read();
        let found = self.db.range(key..).next().transpose().map_err(unavailable)?;
        Ok(found.unwrap_or_else(|| (END.into(), Default::default())))
    }

    /// Moves writes into their blocks, in order, and syncs. `moved` is told each count, and may fail it.
    pub fn fold(&self, writes: &Writes, moved: impl Fn(usize) -> Result<()>) -> Result<()> {
        let (mut writes, mut merged) = (writes.iter().peekable(), Writer::default());
        for number in 1.. {
            let Some((first, _)) = writes.peek() else { break };
            let ((bound, old), before) = (self.find(first)?, writes.len());
            let mut old = Reader::new(&old);
            let mut has_old = old.advance()?;
            merged.clear();
            loop {
                let comes_first = |key: &[u8]| if has_old { key <= &old.key[..] } else { key <= &bound[..] };
                match writes.next_if(|(key, _)| comes_first(key)) {
                    Some((key, value)) => {
                        value.iter().for_each(|value| merged.push(key, Some(value)));
                        if has_old && old.key == key[..] {
                            has_old = old.advance()?;
                        }
                    }
                    None if has_old => {
                        merged.push(&old.key, old.value);
                        has_old = old.advance()?;
                    }
                    None => break,
                }
            }
            self.replace(&bound, &merged.bytes)?;
            moved(before - writes.len())?;
            if number % BLOCKS_A_SYNC == 0 {
                self.sync()?;
            }
        }
        self.sync()
    }

    /// Replaces one block by as many as these entries need. They go in from the lowest, so that wherever a
    /// failure or a crash stops it, each key is still in the block that a look-up finds.
    ///
    /// One that is stopped leaves the old block beginning with keys that the blocks before it now stand for.
    /// Those are out of date, so neither a later split nor a removal may bring them to light.
    fn replace(&self, bound: &[u8], entries: &[u8]) -> Result<()> {
        let put = |key: &[u8], block: &[u8]| self.db.insert(key, block).map(drop).map_err(unavailable);
        if entries.is_empty() {
            if let Some((next, block)) = self.db.get_gt(bound).map_err(unavailable)?
                && let Some(rest) = without_keys_to(bound, &block)?
            {
                put(&next, &rest)?;
            }
            return self.db.remove(bound).map(drop).map_err(unavailable);
        } else if entries.len() <= BLOCK_BYTES * 3 / 2 {
            return put(bound, entries);
        }
        if let Some((before, _)) = self.db.get_lt(bound).map_err(unavailable)?
            && let Some(rest) = without_keys_to(&before, entries)?
        {
            return self.replace(bound, &rest);
        }
        let size = entries.len() / entries.len().div_ceil(BLOCK_BYTES) + 64;
        let (mut reader, mut part) = (Reader::new(entries), Writer::default());
        while reader.advance()? {
            if part.bytes.len() >= size {
                put(&part.last_key, &part.bytes)?;
                part.clear();
            }
            part.push(&reader.key, reader.value);
        }
        let _splitting = self.splitting.write();
        put(bound, &part.bytes)
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.db.len()
    }
}

/// A block without its keys up to `last`, unless it has none of those.
fn without_keys_to(last: &[u8], block: &[u8]) -> Result<Option<Vec<u8>>> {
    let (mut reader, mut rest) = (Reader::new(block), Writer::default());
    if !reader.advance()? || reader.key.as_slice() > last {
        return Ok(None);
    }
    while reader.advance()? {
        if reader.key.as_slice() > last {
            rest.push(&reader.key, reader.value);
        }
    }
    Ok(Some(rest.bytes))
}

#[cfg(test)]
mod tests {
    use super::super::block::decode;
    use super::*;

    fn writes(keys: std::ops::Range<u8>, value: Option<u8>) -> Writes {
        keys.map(|key| (vec![key].into(), value.map(|value| vec![value; 100].into()))).collect()
    }

    #[test]
    fn what_a_stopped_split_left_behind_never_comes_back() {
        for later in [writes(20..60, Some(3)), writes(0..5, None)] {
            let dir = tempfile::tempdir().unwrap();
            let blocks = Blocks::new(sled::open(dir.path()).unwrap(), File::open(dir.path().join("db")).unwrap());
            let (mut model, mut first_part) = (writes(0..14, Some(1)), Writer::default());
            blocks.fold(&model, |_| Ok(())).unwrap();
            for (key, value) in writes(0..5, Some(2)) {
                first_part.push(&key, value.as_deref());
                model.insert(key, value);
            }
            blocks.db.insert(first_part.last_key, first_part.bytes).unwrap();

            blocks.fold(&later, |_| Ok(())).unwrap();
            model.extend(later);
            for (key, value) in model {
                let first = decode(&blocks.find(&key).unwrap().1, &key).next().transpose().unwrap();
                assert_eq!(first.filter(|(found, _)| *found == key).and_then(|(_, value)| value), value, "{key:?}");
            }
        }
    }
}
