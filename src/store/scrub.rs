//! Takes what is left of a purged skill out of the side tables: the data of its runs, its traces, and its needs.
//!
//! That reads whole tables, so it follows the purge's commit while other writes go on. A mark is committed with the
//! purge and removed afterwards, so a crash only delays it.

use std::collections::HashSet;

use bytes::Bytes;
use prost::Message;

use super::activity::EventKey;
use super::fleet::keep_hidden;
use super::pb::row::Thing;
use super::row_codec::PURGED;
use super::side::{everything, removal, under};
use super::{Batch, Journal, SideWrite, Table, blob_codec, control_codec, decode, digest_from, pb};
use crate::catalog::{Hidden, Revision};
use crate::error::Result;
use crate::state::{Purge, State};

const MARK: &[u8] = b"scrub ";

pub(super) fn reminder(purge: Revision) -> SideWrite {
    SideWrite { table: Table::Marks, key: [MARK, &purge.0.to_be_bytes()].concat(), value: Some(Bytes::new()) }
}

/// Replaces the names of an event's step and of what that called, which are a purged skill's words.
pub(crate) fn mark_purged(names: [&mut String; 2]) {
    names.into_iter().filter(|name| !name.is_empty()).for_each(|name| *name = PURGED.into());
}

/// The removal comes first, since that is what erases the old value.
fn rewrite(table: Table, key: Vec<u8>, value: &impl Message) -> [SideWrite; 2] {
    [removal((table, key.clone())), SideWrite { table, key, value: Some(value.encode_to_vec().into()) }]
}

struct Scrub<'a> {
    journal: &'a Journal,
    state: &'a State,
    purge: Purge,
    revision: Revision,
}

impl Journal {
    /// Scrubs after each purge that still has its mark.
    pub async fn finish_purges(&self, state: &State) -> Result<()> {
        for (key, _) in self.store.side_rows(Table::Marks, vec![under(MARK.into())], usize::MAX).await?.concat() {
            let revision = Revision(key.last_chunk().copied().map_or(0, u64::from_be_bytes));
            for row in self.record(revision).await?.rows {
                let Some(Thing::Purge(purge)) = row.thing else { continue };
                let scrub = Scrub { journal: self, state, purge: control_codec::decode_purge(&purge)?, revision };
                scrub.events().await?;
                scrub.needs().await?;
                self.scrub_traces(&purge.name, |desk| scrub.is_meant_on(desk)).await?;
            }
            self.set_mark(&key, None).await?;
        }
        Ok(())
    }
}

impl Scrub<'_> {
    /// Whether the bare name means the purged skill on a desk. For a shared one it does, unless the desk has its own.
    fn is_meant_on(&self, desk: &str) -> bool {
        match &self.purge.target.desk {
            Some(owner) => owner.as_str() == desk,
            None => desk.parse().is_ok_and(|desk| !self.state.desk(&desk).own.contains_key(&self.purge.target.name)),
        }
    }

    /// The events stay, as the record of who ran what. Their arguments, outputs and steps' names go.
    async fn events(&self) -> Result<()> {
        let (target, mut range) = (&self.purge.target, everything());
        while let Some(rows) = self.journal.page(Table::Events, &mut range).await? {
            let mut batch = Batch::default();
            for (key, value) in rows {
                let (key, mut event) = (EventKey(key), decode::<pb::Event>(&value)?);
                let is_its_own = event.skill == target.name.as_str()
                    && target.desk.as_ref().is_none_or(|desk| desk.as_str() == event.desk)
                    && self.purge.contents.contains(&digest_from(&event.content_digest)?);
                let Some(run) = event.run.as_mut().filter(|_| is_its_own && event.revision < self.revision.0) else {
                    continue;
                };
                batch.erase.extend(digest_from(&std::mem::take(&mut run.payload)).ok());
                mark_purged([&mut run.step, &mut run.called]);
                batch.side.extend(rewrite(Table::DeskEvents, key.under(key.desk()), &event));
                batch.side.extend(rewrite(Table::Events, key.0, &event));
            }
            self.journal.store.write(batch).await?;
        }
        Ok(())
    }

    /// A host that hid the skill said which of its needs were unmet. That it hid the skill stays.
    async fn needs(&self) -> Result<()> {
        let (journal, mut batch, mut range) = (self.journal, Batch::default(), everything());
        let (mut ours, mut others) = (HashSet::new(), HashSet::new());
        // Says whether it changed the list, and notes whose the blob of the old list is.
        let mut clear = |desk: &str, hidden: &mut Vec<Hidden>| {
            let is_named = |one: &Hidden| one.name == self.purge.target.name && !one.missing.is_empty();
            let Some(place) = hidden.iter().position(is_named) else { return false };
            let is_meant = self.is_meant_on(desk);
            if is_meant { &mut ours } else { &mut others }.insert(blob_codec::encode_hidden(hidden).digest);
            hidden[place].missing.clear();
            is_meant
        };
        while let Some(rows) = journal.page(Table::Acks, &mut range).await? {
            for (key, value) in rows {
                let (mut stored, mut has_changed) = (decode::<pb::Acks>(&value)?, false);
                for ack in &mut stored.acks {
                    let mut hidden = journal.hidden(&ack.hidden).await?;
                    if clear(&ack.desk, &mut hidden) {
                        (ack.hidden, has_changed) = (keep_hidden(&hidden, &mut batch.blobs), true);
                    }
                }
                if has_changed {
                    batch.side.extend(rewrite(Table::Acks, key, &stored));
                }
            }
        }
        // Only the fleet may write these rows. One whose blob is gone reads as hiding nothing, until it is saved again.
        for mut posting in journal.postings(None).await? {
            clear(posting.key.desk.as_str(), &mut posting.info.hidden);
        }
        batch.erase.extend(ours.difference(&others));
        journal.store.write(batch).await.map(|()| journal.forget())
    }
}
