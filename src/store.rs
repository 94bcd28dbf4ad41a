//! Durable storage: one small trait over bytes, and the [`Journal`] that gives those bytes meaning.
//!
//! docs/storage.md describes the format.

mod acks;
mod activity;
mod approvals;
mod backup;
mod blob_codec;
mod control_codec;
mod fleet;
mod follow;
mod journal;
mod key;
mod pack;
mod postgres;
mod purge;
mod row_codec;
mod search;
mod side;
mod sled;
mod traces;
mod verify;

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

pub(crate) use self::sled::SledStore;
pub(crate) use activity::{Arrival, EventKey};
pub(crate) use backup::Reader as BackupReader;
pub(crate) use fleet::{FleetChanges, Posting, PostingKey, lease_end};
pub(crate) use journal::{ByLength, Journal, Pending, Provenance};
pub(crate) use postgres::PostgresStore;
pub(crate) use purge::Census;
pub(crate) use side::Receipt;
pub(crate) use verify::Verifier;

use crate::catalog::Revision;
use crate::error::{Error, Reason, Result};
use crate::skill::{Blob, Digest};
use crate::state::Position;

#[allow(missing_docs, clippy::enum_variant_names)]
mod pb {
    tonic::include_proto!("skilldesk.store.v1");
}

/// What an engine must do. It knows keys and bytes, and nothing of skills.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// Its other side, if other processes may be using it too.
    fn shared(&self) -> Option<&dyn Shared> {
        None
    }

    /// The newest durable record. After a failed write, this first tries to make the store
    /// writable again, and the head may then include that write, whole.
    async fn head(&self) -> Result<Position>;

    /// Commits all of the batch or none, and returns once it would survive a power cut.
    async fn append(&self, expected: Position, batch: Batch) -> Result<Appended>;

    /// Up to `most` records, from `first` on.
    async fn records(&self, first: Revision, most: usize) -> Result<Vec<Bytes>>;

    /// For each key with this prefix, in order, its newest row at or before `at`.
    async fn rows(&self, prefix: Vec<u8>, at: Revision) -> Result<Vec<Row>>;

    /// The value that each key was given at exactly that revision.
    async fn rows_at(&self, keys: Vec<(Vec<u8>, Revision)>) -> Result<Vec<Option<Bytes>>>;

    /// Up to `most` of all the rows, going on from one, in an order of the engine's own.
    async fn all_rows(&self, after: Option<(Vec<u8>, Revision)>, most: usize) -> Result<Vec<Row>>;

    /// The newest `most` revisions in a range at which a key with one of these prefixes has a row, newest first.
    async fn revisions(
        &self,
        prefixes: Vec<Vec<u8>>,
        range: RangeInclusive<Revision>,
        most: usize,
    ) -> Result<Vec<Revision>>;

    /// The digest of every blob.
    async fn digests(&self) -> Result<Vec<Digest>>;

    /// Removes blobs, and returns once their bytes are in none of the store's files.
    async fn erase(&self, digests: Vec<Digest>) -> Result<()>;

    /// Stores blobs ahead of the change that refers to them. They are durable at once, since a
    /// failed write in between must not leave that change pointing at nothing.
    async fn put_blobs(&self, blobs: Vec<Blob>) -> Result<()>;

    /// The bytes for each digest, checked against it, or `None` if the store lacks them.
    async fn blobs(&self, digests: Vec<Digest>) -> Result<Vec<Option<Bytes>>>;

    /// For each range of keys, up to `most` rows of a side table, in order.
    async fn side_rows(&self, table: Table, ranges: Vec<Range<Vec<u8>>>, most: usize) -> Result<Vec<Vec<SideRow>>>;

    /// Writes to side tables without a change, and stores the blobs that the rows refer to. It is all or nothing.
    async fn write_side(&self, writes: Vec<SideWrite>, blobs: Vec<Blob>) -> Result<()>;
}

/// What an engine must do too if replicas share it.
#[async_trait]
pub(crate) trait Shared: Send + Sync {
    /// The revision of the last commit that was heard of. Some are missed, so it is only a hint to look.
    fn newest(&self) -> tokio::sync::watch::Receiver<u64>;

    /// Keeps other replicas from appending until this one has, or for a few seconds. Without it, a
    /// busy replica would win every conflict.
    async fn reserve(&self) -> Result<()>;

    /// Ends a reservation that no append has.
    async fn release(&self);

    /// The importer's epoch, if this holder has the lease afterwards. The epoch rises whenever the holder changes.
    async fn lease(&self, holder: u64, lease: Lease) -> Result<Option<u64>>;

    /// Empties the store.
    async fn wipe(&self) -> Result<()>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Lease {
    /// For this long, if it is the holder's already or has lapsed.
    Ask(Duration),
    /// For this long, whoever has it.
    Seize(Duration),
    GiveUp,
}

/// Records that follow one another, with all that must commit with them.
#[derive(Clone, Default)]
pub(crate) struct Batch {
    /// In order, from the revision after the expected head.
    pub records: Vec<Bytes>,
    pub rows: Vec<Row>,
    pub blobs: Vec<Blob>,
    pub side: Vec<SideWrite>,
    /// Blobs to remove, before any other write can come to refer to them.
    pub erase: Vec<Digest>,
    /// In a shared store, the importer's epoch that must still be the newest.
    pub epoch: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Appended {
    Done,
    /// The head is not the expected one, and nothing was written.
    Conflict,
    /// The epoch is not the newest, and nothing was written.
    Superseded,
}

/// One thing's value from a revision on. No key is a prefix of another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    pub key: Vec<u8>,
    pub revision: Revision,
    pub value: Bytes,
}

/// Tables that are no part of the log, and whose old rows are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Table {
    Receipts = b'r',
    Subscribers = b's',
    /// By desk or bucket of desks, and revision.
    Acks = b'a',
    /// The keys of the acks, by time.
    AckTimes = b't',
    /// By time, newest first.
    Events = b'e',
    /// The same, by desk.
    DeskEvents = b'd',
    /// The keys of the events, by the time that they were stored.
    Arrivals = b'v',
    /// Counts by day, desk and skill.
    Usage = b'u',
    /// The same, by day, skill and desk.
    SkillUsage = b'w',
    /// By desk, newest first.
    Traces = b'c',
    /// The digests of the traces' ids, by desk.
    TraceIds = b'i',
    /// The keys of the traces, by time.
    TraceTimes = b'm',
    /// The blobs of traces and of events' payloads, by time. A payload's row has its skill's name.
    Texts = b'x',
    /// The keys of subscribers' rows that a newer stream has taken over from another replica, by time.
    Joins = b'j',
    /// When each replica last said that it is running.
    Replicas = b'p',
    /// Facts about the store as a whole, by name.
    Marks = b'k',
    /// One row: the head's revision and hash.
    Seal = b'h',
}

/// A key and its value.
pub(crate) type SideRow = (Vec<u8>, Bytes);

#[derive(Clone, Debug)]
pub(crate) struct SideWrite {
    pub table: Table,
    pub key: Vec<u8>,
    /// `None` removes the row.
    pub value: Option<Bytes>,
}

/// The first key past all that have this prefix. No key begins with the highest byte.
fn past(prefix: &[u8]) -> Vec<u8> {
    prefix
        .iter()
        .rposition(|byte| *byte != u8::MAX)
        .map_or(vec![u8::MAX], |kept| [&prefix[..kept], &[prefix[kept] + 1]].concat())
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::new(Reason::DataDamaged, format!("the store is damaged: {what}"))
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::new(Reason::StoreUnavailable, format!("the store cannot be used at present: {cause}"))
}

fn decode<M: prost::Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(damaged)
}

fn digest_from(bytes: &[u8]) -> Result<Digest> {
    bytes.try_into().map(Digest).map_err(|_| damaged("a digest is not 32 bytes long"))
}

#[cfg(test)]
mod tests;
