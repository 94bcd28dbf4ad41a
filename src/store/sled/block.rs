//! A block: sorted entries as one value of sled's.
//!
//! Each entry is three varints and two runs of bytes: how much of its key it shares with the entry
//! before, the length of the rest and that rest, then its value's length plus one and its value.
//! A length of zero stands for a removal.

use prost::{decode_length_delimiter, encode_length_delimiter};

use super::super::damaged;
use crate::error::Result;

/// A key and its value, or `None` to remove it.
pub(super) type Entry = (Vec<u8>, Option<Vec<u8>>);

pub(super) fn put_number(bytes: &mut Vec<u8>, number: usize) {
    // A vector has room for anything.
    let _ = encode_length_delimiter(number, bytes);
}

pub(super) fn take_number(bytes: &mut &[u8]) -> Result<usize> {
    decode_length_delimiter(bytes).map_err(damaged)
}

/// Sorted entries as blocks that each end once they have `size` bytes, with the last key of each.
pub(super) fn encode<'a>(
    entries: impl Iterator<Item = (&'a Vec<u8>, &'a Option<Vec<u8>>)>,
    size: usize,
) -> Vec<(&'a [u8], Vec<u8>)> {
    let mut blocks: Vec<(&[u8], Vec<u8>)> = Vec::new();
    for (key, value) in entries {
        let (before, mut block) = blocks.pop_if(|(_, block)| block.len() < size).unwrap_or_default();
        let shared = before.iter().zip(key).take_while(|(a, b)| a == b).count();
        put_number(&mut block, shared);
        put_number(&mut block, key.len() - shared);
        block.extend_from_slice(&key[shared..]);
        put_number(&mut block, value.as_ref().map_or(0, |value| value.len() + 1));
        block.extend_from_slice(value.as_deref().unwrap_or_default());
        blocks.push((key, block));
    }
    blocks
}

/// The entries from a key on. Those before it are passed over without being copied.
pub(super) fn decode<'a>(mut block: &'a [u8], from: &'a [u8]) -> impl Iterator<Item = Result<Entry>> {
    let mut key = Vec::new();
    let mut next = move || {
        let cut = || damaged("a block of its index is cut short");
        while !block.is_empty() {
            key.truncate(take_number(&mut block)?);
            let length = take_number(&mut block)?;
            key.extend_from_slice(block.split_off(..length).ok_or_else(cut)?);
            let length = take_number(&mut block)?.checked_sub(1);
            let value = length.map(|length| block.split_off(..length).ok_or_else(cut)).transpose()?;
            if key.as_slice() >= from {
                return Ok(Some((key.clone(), value.map(Vec::from))));
            }
        }
        Ok(None)
    };
    std::iter::from_fn(move || next().transpose())
}
