//! A Bloom filter over the keys of blobs and receipts, since a write looks for several that are not there.

use std::hash::BuildHasher;

use super::{BLOBS, SIDE, Table};

/// 2 MiB. Of the keys that are absent it passes 1 in 100 at a million keys, and 1 in 5 at five million.
const WORDS: usize = 1 << 18;

pub(super) struct Filter {
    words: Vec<u64>,
    hasher: foldhash::quality::RandomState,
    /// The stored keys from this one on have not been added yet.
    pub unread: Option<Vec<u8>>,
}

/// In order.
pub(super) const PREFIXES: [&[u8]; 2] = [&[BLOBS], &[SIDE, Table::Receipts as u8]];

impl Filter {
    pub fn new() -> Self {
        Self { words: vec![0; WORDS], hasher: Default::default(), unread: Some(PREFIXES[0].into()) }
    }

    /// All of a key's bits are in one word, so that it costs one miss of the processor's cache.
    fn place(&self, key: &[u8]) -> Option<(usize, u64)> {
        let hash = PREFIXES.iter().any(|prefix| key.starts_with(prefix)).then(|| self.hasher.hash_one(key))?;
        Some((hash as usize % WORDS, [40, 46, 52].iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63))))
    }

    pub fn add(&mut self, key: &[u8]) {
        self.place(key).inspect(|(word, bits)| self.words[*word] |= bits);
    }

    pub fn rules_out(&self, key: &[u8]) -> bool {
        self.unread.as_deref().is_none_or(|unread| key < unread)
            && self.place(key).is_some_and(|(word, bits)| self.words[word] & bits != bits)
    }
}
