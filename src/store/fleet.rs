//! The side tables of the fleet: who subscribes at which replica.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use jiff::Timestamp;
use prost::Message;

use super::activity::micros;
use super::row_codec::{keep, parse};
use super::side::{SWEEP_ROWS, everything};
use super::{Journal, SideWrite, Table, blob_codec, damaged, decode, digest_from, past, pb};
use crate::catalog::{Confirmation, Hidden, Revision, Subscriber};
use crate::error::Result;
use crate::skill::{Blob, DeskName};

/// A subscriber as one replica has it. A store that is not shared has the one replica 0.
#[derive(Clone, Debug)]
pub(crate) struct Posting {
    pub info: Subscriber,
    pub replica: u64,
    /// Of two replicas that have one subscriber, the one with the higher is where it joined last.
    pub generation: u64,
}

/// What one replica has to store.
#[derive(Default)]
pub(crate) struct FleetChanges {
    pub changed: Vec<Posting>,
    /// Those among them that other replicas should let go of.
    pub joined: Vec<Posting>,
    /// By desk, id and replica.
    pub gone: Vec<(DeskName, String, u64)>,
    pub acks: Vec<Confirmation>,
}

fn prefix(desk: &str, id: &str) -> Vec<u8> {
    [desk.as_bytes(), &[0], id.as_bytes(), &[0]].concat()
}

fn posting_key(desk: &str, id: &str, replica: u64) -> Vec<u8> {
    [prefix(desk, id), replica.to_be_bytes().into()].concat()
}

fn under(prefix: Vec<u8>) -> Range<Vec<u8>> {
    let end = past(&prefix);
    prefix..end
}

pub(super) fn keep_hidden(hidden: &[Hidden], blobs: &mut Vec<Blob>) -> Vec<u8> {
    if hidden.is_empty() { Vec::new() } else { keep(blobs, blob_codec::encode_hidden(hidden)) }
}

fn encode(Posting { info, replica, generation }: &Posting, blobs: &mut Vec<Blob>) -> Option<Bytes> {
    let stored = pb::Subscriber {
        desk: info.desk.to_string(),
        id: info.id.clone(),
        connected: info.connected,
        sent_revision: info.sent_revision.0,
        acked_revision: info.acked_revision.map(|revision| revision.0),
        lagging: info.lagging,
        behind_micros: info.behind_since.map(|time| time.as_microsecond()),
        contact_micros: info.last_contact.as_microsecond(),
        hidden: keep_hidden(&info.hidden, blobs),
        replica: *replica,
        generation: *generation,
    };
    Some(stored.encode_to_vec().into())
}

/// A subscriber's row for a restored store: it has confirmed nothing there, and is waited for.
pub(super) fn unconfirmed(row: &[u8]) -> Result<SideWrite> {
    let (pb::Subscriber { desk, id, .. }, now) = (decode(row)?, Timestamp::now().as_microsecond());
    let key = posting_key(&desk, &id, 0);
    let stored = pb::Subscriber {
        desk,
        id,
        connected: true,
        lagging: true,
        behind_micros: Some(now),
        contact_micros: now,
        ..Default::default()
    };
    Ok(SideWrite { table: Table::Subscribers, key, value: Some(stored.encode_to_vec().into()) })
}

impl Journal {
    /// By desk and id.
    pub async fn postings(&self, desk: Option<&DeskName>) -> Result<Vec<Posting>> {
        self.read_postings(
            Table::Subscribers,
            vec![desk.map_or_else(everything, |desk| under([desk.as_str().as_bytes(), &[0]].concat()))],
        )
        .await
    }

    pub async fn postings_of(&self, subscribers: &[(DeskName, String)]) -> Result<Vec<Posting>> {
        self.read_postings(
            Table::Subscribers,
            subscribers.iter().map(|(desk, id)| under(prefix(desk.as_str(), id))).collect(),
        )
        .await
    }

    /// The subscribers that have joined any replica since a time, by that replica's clock.
    pub async fn joins(&self, since: Timestamp) -> Result<Vec<Posting>> {
        self.read_postings(Table::Joins, vec![micros(since).to_be_bytes().into()..everything().end]).await
    }

    /// What [`keep_hidden`] kept. A purge may have taken it for a stray, just before a row came to refer to it again.
    pub(super) async fn hidden(&self, digest: &[u8]) -> Result<Vec<Hidden>> {
        let Ok(digest) = digest_from(digest) else { return Ok(Vec::new()) };
        blob_codec::decode_hidden(&self.blob(digest).await.unwrap_or_default())
    }

    async fn read_postings(&self, table: Table, ranges: Vec<Range<Vec<u8>>>) -> Result<Vec<Posting>> {
        let mut postings = Vec::new();
        for (_, value) in self.store.side_rows(table, ranges, usize::MAX).await?.into_iter().flatten() {
            let stored: pb::Subscriber = decode(&value)?;
            let info = Subscriber {
                desk: parse(&stored.desk)?,
                id: stored.id,
                connected: stored.connected,
                sent_revision: Revision(stored.sent_revision),
                acked_revision: stored.acked_revision.map(Revision),
                lagging: stored.lagging,
                behind_since: stored.behind_micros.map(Timestamp::from_microsecond).transpose().map_err(damaged)?,
                last_contact: Timestamp::from_microsecond(stored.contact_micros).map_err(damaged)?,
                hidden: self.hidden(&stored.hidden).await?,
            };
            postings.push(Posting { info, replica: stored.replica, generation: stored.generation });
        }
        Ok(postings)
    }

    /// A subscriber's new row is written before its old ones go, so that it is never in none.
    pub async fn save_fleet(&self, FleetChanges { changed, joined, gone, acks }: &FleetChanges) -> Result<()> {
        let (mut writes, mut blobs, now) = (Vec::new(), Vec::new(), micros(Timestamp::now()).to_be_bytes());
        let key = |Posting { info, replica, .. }: &Posting| posting_key(info.desk.as_str(), &info.id, *replica);
        writes.extend(changed.iter().map(|posting| (Table::Subscribers, key(posting), encode(posting, &mut blobs))));
        writes.extend(
            joined
                .iter()
                .map(|posting| (Table::Joins, [&now[..], &key(posting)].concat(), encode(posting, &mut blobs))),
        );
        writes.extend(
            gone.iter().map(|(desk, id, replica)| (Table::Subscribers, posting_key(desk.as_str(), id, *replica), None)),
        );
        writes.extend(super::acks::rows(acks, &mut blobs));
        for some in writes.chunks(SWEEP_ROWS) {
            let some = some.iter().cloned().map(|(table, key, value)| SideWrite { table, key, value });
            self.store.write_side(some.collect(), std::mem::take(&mut blobs)).await?;
        }
        Ok(())
    }

    /// When each replica last said that it is running.
    pub async fn replicas(&self) -> Result<HashMap<u64, Timestamp>> {
        let read = |(key, value): (Vec<u8>, Bytes)| {
            Some((
                u64::from_be_bytes(key.try_into().ok()?),
                Timestamp::from_microsecond(i64::from_be_bytes(value[..].try_into().ok()?)).ok()?,
            ))
        };
        Ok(self
            .store
            .side_rows(Table::Replicas, vec![super::side::everything()], usize::MAX)
            .await?
            .into_iter()
            .flatten()
            .filter_map(read)
            .collect())
    }

    /// `None` says that it has stopped.
    pub async fn note_replica(&self, replica: u64, running: Option<Timestamp>) -> Result<()> {
        let value = running.map(|time| Bytes::copy_from_slice(&time.as_microsecond().to_be_bytes()));
        self.store
            .write_side(
                vec![SideWrite { table: Table::Replicas, key: replica.to_be_bytes().into(), value }],
                Vec::new(),
            )
            .await
    }
}
