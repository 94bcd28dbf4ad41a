//! The side tables: how requests were answered, who subscribes, and what each has acknowledged.

use std::ops::Range;

use jiff::Timestamp;
use prost::Message;

use super::row_codec::{keep, parse};
use super::{Journal, Pending, SideWrite, Table, blob_codec, damaged, decode, digest_from, pb};
use crate::catalog::{Revision, Subscriber};
use crate::error::Result;
use crate::skill::{DeskName, Digest};
use crate::state::Position;

const DAY_SECONDS: i64 = 24 * 60 * 60;
/// How many old rows are dropped in one write, so that a sweep never holds up a change for long.
const SWEEP_ROWS: usize = 2000;

/// How a request was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    /// A digest of the request, to tell a retry from another request with the same id.
    pub request: Digest,
    pub applied: bool,
    pub position: Position,
    pub content_digest: Option<Digest>,
}

/// Receipts are filed by day and looked for in today's and yesterday's, so each lasts at least a day.
fn receipt_key(time: Timestamp, days_before: i64, id: &[u8]) -> Vec<u8> {
    [&(time.as_second() / DAY_SECONDS - days_before).to_be_bytes(), id].concat()
}

fn subscriber_key(desk: &DeskName, id: &str) -> Vec<u8> {
    [desk.as_str().as_bytes(), &[0], id.as_bytes()].concat()
}

fn only(key: Vec<u8>) -> Range<Vec<u8>> {
    let end = [&key[..], &[0]].concat();
    key..end
}

impl Pending {
    /// Files a receipt under the digest of its actor and id, to commit with the change.
    pub fn file_receipt(&mut self, id: &Digest, receipt: &Receipt) {
        let stored = pb::Receipt {
            request: receipt.request.0.into(),
            applied: receipt.applied,
            revision: receipt.position.revision.0,
            hash: receipt.position.hash.0.into(),
            content_digest: receipt.content_digest.map(|digest| digest.0.into()).unwrap_or_default(),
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
        let read = |(key, value): (Vec<u8>, bytes::Bytes)| {
            let stored: pb::Receipt = decode(&value)?;
            let receipt = Receipt {
                request: digest_from(&stored.request)?,
                applied: stored.applied,
                position: Position { revision: Revision(stored.revision), hash: digest_from(&stored.hash)? },
                content_digest: digest_from(&stored.content_digest).ok(),
            };
            Ok((digest_from(&key[size_of::<i64>()..])?, receipt))
        };
        rows.into_iter().flatten().map(read).collect()
    }

    pub async fn subscribers(&self) -> Result<Vec<Subscriber>> {
        self.subscriber_rows(Table::Subscribers).await
    }

    /// Every subscriber's state at each ack that is still kept, oldest first.
    #[cfg(test)]
    pub async fn acks(&self) -> Result<Vec<Subscriber>> {
        self.subscriber_rows(Table::Acks).await
    }

    async fn subscriber_rows(&self, table: Table) -> Result<Vec<Subscriber>> {
        let rows = self.store.side_rows(table, vec![Vec::new()..vec![u8::MAX]], usize::MAX).await?;
        let mut subscribers = Vec::new();
        for (_, value) in rows.into_iter().flatten() {
            let stored: pb::Subscriber = decode(&value)?;
            subscribers.push(Subscriber {
                desk: parse(&stored.desk)?,
                id: stored.id,
                connected: stored.connected,
                sent: Revision(stored.sent_revision),
                acked: stored.acked_revision.map(Revision),
                lagging: stored.lagging,
                behind_since: stored.behind_micros.map(Timestamp::from_microsecond).transpose().map_err(damaged)?,
                last_contact: Timestamp::from_microsecond(stored.contact_micros).map_err(damaged)?,
                hidden: match digest_from(&stored.hidden) {
                    Ok(digest) => blob_codec::decode_hidden(&self.blob(digest).await?)?,
                    Err(_) => Vec::new(),
                },
            });
        }
        Ok(subscribers)
    }

    /// Stores subscribers' latest states, forgets those that are gone, and adds to the acks.
    pub async fn save_fleet(
        &self,
        changed: &[Subscriber],
        gone: &[(DeskName, String)],
        acks: &[Subscriber],
    ) -> Result<()> {
        let mut blobs = Vec::new();
        let mut encode = |subscriber: &Subscriber| {
            let hidden = &subscriber.hidden;
            let stored = pb::Subscriber {
                desk: subscriber.desk.to_string(),
                id: subscriber.id.clone(),
                connected: subscriber.connected,
                sent_revision: subscriber.sent.0,
                acked_revision: subscriber.acked.map(|revision| revision.0),
                lagging: subscriber.lagging,
                behind_micros: subscriber.behind_since.map(|time| time.as_microsecond()),
                contact_micros: subscriber.last_contact.as_microsecond(),
                hidden: if hidden.is_empty() {
                    Vec::new()
                } else {
                    keep(&mut blobs, blob_codec::encode_hidden(hidden))
                },
            };
            Some(stored.encode_to_vec().into())
        };
        let mut writes = Vec::new();
        for subscriber in changed {
            let key = subscriber_key(&subscriber.desk, &subscriber.id);
            writes.push(SideWrite { table: Table::Subscribers, key, value: encode(subscriber) });
        }
        for (desk, id) in gone {
            writes.push(SideWrite { table: Table::Subscribers, key: subscriber_key(desk, id), value: None });
        }
        for ack in acks {
            let key =
                [&ack.last_contact.as_microsecond().to_be_bytes()[..], &subscriber_key(&ack.desk, &ack.id)].concat();
            writes.push(SideWrite { table: Table::Acks, key, value: encode(ack) });
        }
        self.stage(blobs).await?;
        for some in writes.chunks(SWEEP_ROWS) {
            self.store.write_side(some.to_vec()).await?;
        }
        Ok(())
    }

    /// Drops the receipts that are no longer looked for, and the acks from before a time.
    pub async fn sweep(&self, now: Timestamp, acks_before: Timestamp) -> Result<()> {
        let ack_end = acks_before.as_microsecond().max(0).to_be_bytes().to_vec();
        for (table, end) in [(Table::Receipts, receipt_key(now, 1, &[])), (Table::Acks, ack_end)] {
            loop {
                let old = self.store.side_rows(table, vec![Vec::new()..end.clone()], SWEEP_ROWS).await?.concat();
                if old.is_empty() {
                    break;
                }
                self.store
                    .write_side(old.into_iter().map(|(key, _)| SideWrite { table, key, value: None }).collect())
                    .await?;
            }
        }
        Ok(())
    }
}
