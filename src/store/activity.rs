//! The side tables of what desks do: events by time and by desk, and counts by day.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use jiff::Timestamp;
use prost::Message;

use super::row_codec::parse;
use super::side::{DAY_SECONDS, SWEEP_ROWS, only};
use super::{Journal, SideWrite, Table, damaged, decode, digest_from, pb};
use crate::catalog::{Event, EventKind, Revision, UsageCounts};
use crate::error::Result;
use crate::skill::{DeskName, SkillName};

/// An event's place among all, which sorts the newest first: its time inverted, its desk and its id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EventKey(pub Vec<u8>);

impl EventKey {
    pub fn of(event: &Event) -> Self {
        let desk = event.desk.as_ref().map_or("", DeskName::as_str);
        Self([&Self::at(event.time).0, desk.as_bytes(), &[0], event.id.as_bytes()].concat())
    }

    /// Comes before the events of this microsecond and all older ones.
    pub fn at(time: Timestamp) -> Self {
        Self((!micros(time)).to_be_bytes().into())
    }

    /// Comes after the events of this microsecond and all newer ones.
    pub fn past(time: Timestamp) -> Self {
        Self([Self::at(time).0, vec![u8::MAX]].concat())
    }

    fn under(&self, desk: &[u8]) -> Vec<u8> {
        [desk, &[0], &self.0].concat()
    }

    fn desk(&self) -> &[u8] {
        self.0.get(size_of::<u64>()..).and_then(|rest| rest.split(|byte| *byte == 0).next()).unwrap_or_default()
    }
}

fn micros(time: Timestamp) -> u64 {
    time.as_microsecond().max(0) as u64
}

fn day(time: Timestamp) -> u32 {
    (time.as_second().max(0) / DAY_SECONDS) as u32
}

fn encode(event: &Event) -> Bytes {
    let kind = match event.kind {
        EventKind::Load => pb::EventKind::Load,
        EventKind::Other => pb::EventKind::Unspecified,
    };
    let stored = pb::Event {
        id: event.id.clone(),
        time_micros: event.time.as_microsecond(),
        desk: event.desk.as_ref().map(DeskName::to_string).unwrap_or_default(),
        subscriber: event.subscriber.clone(),
        kind: kind.into(),
        skill: event.skill.to_string(),
        content_digest: event.content_digest.0.into(),
        revision: event.revision.0,
    };
    stored.encode_to_vec().into()
}

fn decode_event(bytes: &[u8]) -> Result<Event> {
    let stored: pb::Event = decode(bytes)?;
    Ok(Event {
        kind: match stored.kind() {
            pb::EventKind::Load => EventKind::Load,
            pb::EventKind::Unspecified => EventKind::Other,
        },
        id: stored.id,
        time: Timestamp::from_microsecond(stored.time_micros).map_err(damaged)?,
        desk: Some(parse(&stored.desk)?),
        subscriber: stored.subscriber,
        skill: SkillName::trusted(&stored.skill),
        content_digest: digest_from(&stored.content_digest)?,
        revision: Revision(stored.revision),
    })
}

fn encode_counts(UsageCounts { loads, last_used }: UsageCounts) -> Bytes {
    pb::Usage { loads, last_micros: last_used.unwrap_or_default().as_microsecond() }.encode_to_vec().into()
}

fn decode_counts(bytes: &[u8]) -> Result<UsageCounts> {
    let pb::Usage { loads, last_micros } = decode(bytes)?;
    Ok(UsageCounts { loads, last_used: Some(Timestamp::from_microsecond(last_micros).map_err(damaged)?) })
}

impl Journal {
    /// Stores the events that are new, and counts them, in one write.
    ///
    /// Each process counts in rows of its own, under `counter`, so none needs a lock on another's.
    /// One process must not call this twice at once.
    pub async fn add_events(&self, events: Vec<Event>, counter: u64, now: Timestamp) -> Result<()> {
        let mut events: BTreeMap<_, _> = events.into_iter().map(|event| (EventKey::of(&event), event)).collect();
        let known =
            self.store.side_rows(Table::Events, events.keys().map(|key| only(key.0.clone())).collect(), 1).await?;
        known.into_iter().flatten().for_each(|(key, _)| drop(events.remove(&EventKey(key))));
        let (mut writes, mut counts) = (Vec::new(), BTreeMap::<_, UsageCounts>::new());
        for (key, mut event) in events {
            let value = encode(&event);
            let mut put = |table, key, value| writes.push(SideWrite { table, key, value: Some(value) });
            put(Table::DeskEvents, key.under(key.desk()), value.clone());
            put(Table::Arrivals, [&micros(now).to_be_bytes()[..], &key.0].concat(), Bytes::new());
            // A desk whose clock is ahead must not make a skill look used for years to come.
            event.time = event.time.min(now);
            let (day, skill) = (day(event.time).to_be_bytes(), event.skill.as_str().as_bytes());
            let row = [&day, key.desk(), &[0], skill, &[0], &counter.to_be_bytes()].concat();
            counts.entry(row).or_default().add(&UsageCounts::of(&event));
            put(Table::Events, key.0, value);
        }
        for (key, value) in
            self.store.side_rows(Table::Usage, counts.keys().cloned().map(only).collect(), 1).await?.concat()
        {
            counts.entry(key).or_default().add(&decode_counts(&value)?);
        }
        let counts = counts.into_iter().map(|(key, counts)| SideWrite {
            table: Table::Usage,
            key,
            value: Some(encode_counts(counts)),
        });
        self.store.write_side(writes.into_iter().chain(counts).collect()).await
    }

    /// Up to `most` events of one desk or of all, newest first.
    pub async fn events(&self, desk: Option<&DeskName>, keys: Range<EventKey>, most: usize) -> Result<Vec<Event>> {
        let (table, range) = match desk.map(|desk| desk.as_str().as_bytes()) {
            _ if keys.is_empty() => return Ok(Vec::new()),
            Some(desk) => (Table::DeskEvents, keys.start.under(desk)..keys.end.under(desk)),
            None => (Table::Events, keys.start.0..keys.end.0),
        };
        self.store
            .side_rows(table, vec![range], most)
            .await?
            .concat()
            .iter()
            .map(|(_, value)| decode_event(value))
            .collect()
    }

    /// Hands over each count from the day of `since` on. One desk and name may come many times.
    pub async fn usage(
        &self,
        desk: Option<&DeskName>,
        since: Timestamp,
        mut take: impl FnMut(DeskName, SkillName, UsageCounts) + Send,
    ) -> Result<()> {
        let mut from = day(since).to_be_bytes().to_vec();
        while let Some((first, _)) =
            self.store.side_rows(Table::Usage, vec![from..vec![u8::MAX]], 1).await?.concat().pop()
        {
            let day =
                first.first_chunk().copied().map(u32::from_be_bytes).ok_or_else(|| damaged("a count has no day"))?;
            from = (day + 1).to_be_bytes().into();
            let of_desk = |end: u8| Some([&day.to_be_bytes(), desk?.as_str().as_bytes(), &[end]].concat());
            let mut range = of_desk(0).unwrap_or(first)..of_desk(1).unwrap_or(from.clone());
            while let rows @ [.., (last, _)] =
                &self.store.side_rows(Table::Usage, vec![range.clone()], SWEEP_ROWS).await?.concat()[..]
            {
                range.start = only(last.clone()).end;
                for (key, value) in rows {
                    let mut names = key[size_of::<u32>()..].split(|byte| *byte == 0).map(String::from_utf8_lossy);
                    let (desk, skill) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
                    take(parse(&desk)?, SkillName::trusted(&skill), decode_counts(value)?);
                }
            }
        }
        Ok(())
    }

    /// Drops the events that arrived before a time, and the counts of the days before its day.
    pub(super) async fn sweep_activity(&self, before: Timestamp) -> Result<()> {
        let of_event = |arrival: &[u8]| {
            let key = EventKey(arrival[size_of::<u64>()..].into());
            vec![(Table::DeskEvents, key.under(key.desk())), (Table::Events, key.0)]
        };
        self.drop_rows(Table::Arrivals, micros(before).to_be_bytes().into(), of_event).await?;
        self.drop_rows(Table::Usage, day(before).to_be_bytes().into(), |_| Vec::new()).await
    }
}
