//! The side tables: how requests were answered, and what all of them have in common.

use std::collections::HashSet;
use std::ops::Range;

use jiff::Timestamp;
use prost::Message;

use super::row_codec::keep;
use super::{Journal, Pending, SideWrite, Table, decode, digest_from, pb};
use crate::catalog::{Outcome, Revision};
use crate::error::Result;
use crate::skill::{Blob, Digest, SkillName};
use crate::state::Position;

pub(super) const DAY_SECONDS: i64 = 24 * 60 * 60;
/// How many old rows are dropped in one write, so that a sweep never holds up a change for long.
pub(super) const SWEEP_ROWS: usize = 2000;

/// How a request was answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    /// A digest of the request, to tell a retry from another request with the same id.
    pub request: Digest,
    pub outcome: Outcome,
    pub position: Position,
    pub content_digest: Option<Digest>,
    pub warnings: Vec<String>,
}

/// Receipts are filed by day and looked for in today's and yesterday's, so each lasts at least a day.
fn receipt_key(time: Timestamp, days_before: i64, id: &[u8]) -> Vec<u8> {
    [&(time.as_second() / DAY_SECONDS - days_before).to_be_bytes(), id].concat()
}

pub(super) fn only(key: Vec<u8>) -> Range<Vec<u8>> {
    let end = [&key[..], &[0]].concat();
    key..end
}

/// The blob that a row of [`Table::Texts`] stands for.
fn text_of(key: &[u8]) -> Option<Digest> {
    key.last_chunk().copied().map(Digest)
}

/// The blob that goes when a row does.
fn own_blob(table: Table, key: &[u8], value: &[u8]) -> Option<Digest> {
    match table {
        Table::Texts => text_of(key),
        Table::Receipts => digest_from(&decode::<pb::Receipt>(value).ok()?.warnings).ok(),
        _ => None,
    }
}

/// A key may begin with a number of 8 bytes, such as an inverted time, that has every bit set.
pub(super) fn everything() -> Range<Vec<u8>> {
    Vec::new()..vec![u8::MAX; 9]
}

/// The write that keeps the head's hash apart from its record.
pub(super) fn seal(head: Position) -> SideWrite {
    SideWrite {
        table: Table::Seal,
        key: Vec::new(),
        value: Some([&head.revision.0.to_be_bytes()[..], &head.hash.0].concat().into()),
    }
}

impl Pending {
    /// Files a receipt under the digest of its actor and id, to commit with the change.
    pub fn file_receipt(&mut self, id: &Digest, receipt: &Receipt) {
        // Warnings may quote a skill, so they are a blob, which a purge can erase. With the id in it, no other
        // receipt shares it.
        let warnings = (!receipt.warnings.is_empty()).then(|| {
            let items = [id.to_string()].into_iter().chain(receipt.warnings.iter().cloned()).collect();
            keep(&mut self.batch.blobs, Blob::new(pb::Texts { items }.encode_to_vec()))
        });
        let stored = pb::Receipt {
            request: receipt.request.0.into(),
            applied: receipt.outcome == Outcome::Applied,
            proposed: receipt.outcome == Outcome::Proposed,
            revision: receipt.position.revision.0,
            hash: receipt.position.hash.0.into(),
            content_digest: receipt.content_digest.map(|digest| digest.0.into()).unwrap_or_default(),
            warnings: warnings.unwrap_or_default(),
        };
        let (key, value) = (receipt_key(self.time, 0, &id.0), Some(stored.encode_to_vec().into()));
        self.batch.side.push(SideWrite { table: Table::Receipts, key, value });
    }
}

impl Journal {
    /// The receipts that there are for these ids.
    pub async fn receipts(&self, now: Timestamp, ids: &[Digest]) -> Result<Vec<(Digest, Receipt)>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let ranges = ids.iter().flat_map(|id| [0, 1].map(|days_before| only(receipt_key(now, days_before, &id.0))));
        let rows = self.store.side_rows(Table::Receipts, ranges.collect(), 1).await?;
        let mut receipts = Vec::new();
        for (key, value) in rows.into_iter().flatten() {
            let stored: pb::Receipt = decode(&value)?;
            let receipt = Receipt {
                request: digest_from(&stored.request)?,
                outcome: match (stored.applied, stored.proposed) {
                    (true, _) => Outcome::Applied,
                    (_, true) => Outcome::Proposed,
                    _ => Outcome::Unchanged,
                },
                position: Position { revision: Revision(stored.revision), hash: digest_from(&stored.hash)? },
                content_digest: digest_from(&stored.content_digest).ok(),
                warnings: self.warnings_of(&stored).await?,
            };
            receipts.push((digest_from(&key[size_of::<i64>()..])?, receipt));
        }
        Ok(receipts)
    }

    async fn warnings_of(&self, receipt: &pb::Receipt) -> Result<Vec<String>> {
        let Ok(digest) = digest_from(&receipt.warnings) else { return Ok(Vec::new()) };
        Ok(match self.blobs(vec![digest]).await?.remove(&digest) {
            Some(bytes) => decode::<pb::Texts>(&bytes)?.items.into_iter().skip(1).collect(),
            None => vec!["the first answer had warnings, which a purge has erased since".into()],
        })
    }

    pub(super) async fn sealed_head(&self) -> Result<Option<Position>> {
        let stored = self.store.side_rows(Table::Seal, vec![everything()], 1).await?.concat().pop();
        let read = |(revision, hash): (&[u8; 8], &[u8])| {
            Ok(Position { revision: Revision(u64::from_be_bytes(*revision)), hash: digest_from(hash)? })
        };
        stored.as_ref().and_then(|(_, value)| value.split_first_chunk()).map(read).transpose()
    }

    /// The blobs that side rows refer to, but for the payloads of one skill's runs.
    pub(super) async fn side_blobs(&self, but_for: &SkillName) -> Result<HashSet<Digest>> {
        let mut digests = HashSet::new();
        for table in [Table::Subscribers, Table::Acks, Table::Texts] {
            let mut range = everything();
            while let rows @ [.., (last, _)] =
                &self.store.side_rows(table, vec![range.clone()], SWEEP_ROWS).await?.concat()[..]
            {
                range.start = only(last.clone()).end;
                for (key, value) in rows {
                    match table {
                        Table::Texts => digests.extend(text_of(key).filter(|_| value != but_for.as_str())),
                        Table::Acks => digests.extend(
                            decode::<pb::Acks>(value)?.acks.iter().filter_map(|ack| digest_from(&ack.hidden).ok()),
                        ),
                        _ => digests.extend(digest_from(&decode::<pb::Subscriber>(value)?.hidden).ok()),
                    }
                }
            }
        }
        Ok(digests)
    }

    /// Drops the receipts that are no longer looked for, and the acks, events and traces from before a time.
    pub async fn sweep(&self, now: Timestamp, before: Timestamp) -> Result<()> {
        self.drop_rows(Table::Receipts, receipt_key(now, 1, &[]), |_| Vec::new()).await?;
        let yesterday = now.as_microsecond() - DAY_SECONDS * 1_000_000;
        self.drop_rows(Table::Joins, yesterday.to_be_bytes().into(), |_| Vec::new()).await?;
        let ack = |key: &[u8]| vec![(Table::Acks, key[size_of::<i64>()..].to_vec())];
        self.drop_rows(Table::AckTimes, before.as_microsecond().max(0).to_be_bytes().into(), ack).await?;
        self.drop_rows(Table::Texts, before.as_microsecond().max(0).to_be_bytes().into(), |_| Vec::new()).await?;
        self.sweep_traces(before).await?;
        self.sweep_activity(before).await
    }

    /// Drops a table's rows up to `end`, each with the rows of other tables that its key leads to.
    pub(super) async fn drop_rows(
        &self,
        table: Table,
        end: Vec<u8>,
        leads_to: impl Fn(&[u8]) -> Vec<(Table, Vec<u8>)> + Send + Sync,
    ) -> Result<()> {
        let mut range = Vec::new()..end;
        while let old @ [.., (last, _)] =
            &self.store.side_rows(table, vec![range.clone()], SWEEP_ROWS).await?.concat()[..]
        {
            range.start = only(last.clone()).end;
            let blobs: Vec<_> = old.iter().filter_map(|(key, value)| own_blob(table, key, value)).collect();
            if !blobs.is_empty() {
                self.store.erase(blobs).await?;
            }
            let gone = old.iter().flat_map(|(key, _)| leads_to(key).into_iter().chain([(table, key.clone())]));
            let gone = gone.map(|(table, key)| SideWrite { table, key, value: None }).collect();
            self.store.write_side(gone, Vec::new()).await?;
        }
        Ok(())
    }
}
