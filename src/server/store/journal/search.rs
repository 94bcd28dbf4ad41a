//! Finds changes in the log through the index, without reading all of it.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::Journal;
use crate::error::Result;
use crate::model::api::{LogEntry, LogQuery};
use crate::model::catalog::{Revision, Scope, Source};
use crate::model::skill::{DeskName, SkillName};
use crate::server::state::{Edit, State, StoredRelease};
use crate::server::store::codec::index::{self, ListedBy, by_desk_and_name};
use crate::server::store::codec::row::RowDecoder;
use crate::server::store::codec::{decode_source, entry, time_from};
use crate::server::store::{Entity, pb};

/// A search by time allows for this many of the latest times that the clock was set back.
const MAX_CLOCK_FALLS: usize = 100;
/// How many of the latest changes to the shared layer are searched for a git commit.
const MAX_SCANS_SEARCHED: usize = 1000;
/// How many of the latest write-offs are read to count their copies.
const MAX_WRITE_OFFS: usize = 1000;

impl Journal {
    /// The newest `limit` revisions up to `head` that wrote a key with this prefix, newest first.
    async fn latest(&self, prefix: Vec<u8>, head: Revision, limit: usize) -> Result<Vec<Revision>> {
        self.engine.revisions(vec![prefix], Revision(1)..=head, limit).await
    }

    /// The last revision that was made at or before a time.
    ///
    /// 1. Split the log where the clock was set back, into runs whose times rise.
    /// 2. Search each run by bisection.
    /// 3. If several runs contain the time, take the one whose records are closest around it, since a wrong clock
    ///    leaves a wide gap.
    pub async fn revision_at(&self, now: &State, time: Timestamp) -> Result<Revision> {
        let time_at = async |revision| time_from(self.record(Revision(revision)).await?.time_micros);
        let falls = self.latest(vec![index::CLOCK_FELL], now.head.revision, MAX_CLOCK_FALLS).await?;
        // The narrowest gap around the time so far, and the revision before that gap.
        let mut best = (SignedDuration::MAX, 0);
        let mut last = now.head.revision.0;
        for first in falls.into_iter().map(|fall| fall.0).chain([1]) {
            let (mut low, mut high) = (first - 1, last);
            while low < high {
                let middle = low.midpoint(high + 1);
                (low, high) = if time_at(middle).await? <= time { (middle, high) } else { (low, middle - 1) };
            }
            if low >= first && (low < last || last == now.head.revision.0) {
                let next = if low < last { time_at(low + 1).await? } else { time.max(Timestamp::now()) };
                best = best.min((next.duration_since(time_at(low).await?), low));
            }
            last = first - 1;
        }
        Ok(Revision(best.1))
    }

    /// One revision's entry in the log, with a summary of each row.
    pub async fn entry(&self, revision: Revision) -> Result<LogEntry> {
        let record = self.record(revision).await?;
        entry::summarise(&record, (0..).zip(&record.rows), &self.blobs(index::texts(&record).collect()).await?)
    }

    /// Up to `limit` revisions in `range` that may match a query, newest first. Only the query's narrowest filter is
    /// used, and the caller applies the rest.
    pub async fn candidates(
        &self,
        now: &State,
        query: &LogQuery,
        range: RangeInclusive<Revision>,
        limit: usize,
    ) -> Result<Vec<Revision>> {
        let mut prefixes = Vec::new();
        match (&query.desk, &query.skill, &query.actor) {
            (None, None, None) => {
                return Ok((range.start().0..=range.end().0).rev().take(limit).map(Revision).collect());
            }
            (None, Some(name), _) => {
                prefixes.extend(index::shared_name(name));
                prefixes.push(ListedBy::Name.key(name.as_str()));
            }
            (_, None, Some(actor)) => {
                let name = actor.to_lowercase();
                let tokens = now.tokens.values().map(|token| token.actor_id());
                let tokens = tokens.filter(|id| now.is_named((id, ""), actor));
                prefixes.extend(tokens.map(|id| ListedBy::Actor.key(&id)));
                prefixes.extend([ListedBy::Actor.key(actor), ListedBy::ActorName.key(&name)]);
            }
            (Some(desk), name, _) => {
                let own = Scope::Desk(desk.clone());
                prefixes.push(index::scope(&Scope::Firm));
                prefixes.extend([vec![index::GROUPS], vec![index::SHARED_CHANGED], vec![index::REVOCATIONS]]);
                if let Some(name) = name {
                    prefixes.extend(index::scoped_name(&own, name));
                    prefixes.extend(index::rules(&own));
                    prefixes.push(by_desk_and_name(desk.as_str(), name.as_str()));
                } else {
                    prefixes.extend([index::scope(&own), ListedBy::Desk.key(desk.as_str())]);
                }
            }
        }
        self.engine.revisions(prefixes, range, limit).await
    }

    /// Like [`Self::candidates`], for the rows with this name that are shared or are in one of these scopes.
    pub async fn revisions_of_name(
        &self,
        name: &SkillName,
        scopes: &[Scope],
        range: RangeInclusive<Revision>,
        limit: usize,
    ) -> Result<Vec<Revision>> {
        let mut prefixes = Vec::from(index::shared_name(name));
        prefixes.push(by_desk_and_name("", name.as_str()));
        for scope in scopes {
            prefixes.extend(index::scoped_name(scope, name));
            if let Scope::Desk(desk) = scope {
                prefixes.push(by_desk_and_name(desk.as_str(), name.as_str()));
            }
        }
        self.engine.revisions(prefixes, range, limit).await
    }

    /// The copies that a revision wrote off, by desk and id.
    pub async fn written_off(&self, revision: Revision) -> Result<HashSet<(DeskName, String)>> {
        let copy = |row: pb::Row| {
            let Entity::WriteOff(row) = row.thing? else { return None };
            Some(row.desk.parse().map(|desk| (desk, row.id)))
        };
        self.record(revision).await?.rows.into_iter().filter_map(copy).collect()
    }

    /// How many copies were written off in these revisions.
    pub async fn count_written_off(&self, range: RangeInclusive<Revision>) -> Result<u32> {
        let mut copies = HashSet::new();
        for revision in self.engine.revisions(vec![vec![index::WRITE_OFFS]], range, MAX_WRITE_OFFS).await? {
            copies.extend(self.written_off(revision).await?);
        }
        Ok(copies.len() as u32)
    }

    /// The last revision in `range` that may have changed what a scope offers under a name. For the firm, changes to
    /// the shared skills and the revocations count too.
    pub async fn last_change(
        &self,
        name: &SkillName,
        scope: &Scope,
        range: RangeInclusive<Revision>,
    ) -> Result<Option<Revision>> {
        let mut prefixes = if *scope == Scope::Firm { index::shared_name(name).into() } else { Vec::new() };
        prefixes.extend(index::scoped_name(scope, name).into_iter().chain(index::rules(scope)));
        Ok(self.engine.revisions(prefixes, range, 1).await?.pop())
    }

    /// Decodes the rows of one revision that `is_wanted` accepts.
    async fn edits_in(
        &self,
        now: &State,
        written: Revision,
        is_wanted: impl Fn(&pb::Row) -> bool,
    ) -> Result<Vec<Edit>> {
        let mut rows = self.record(written).await?.rows;
        rows.retain(is_wanted);
        let blobs = self.blobs(index::blob_digests(&rows)).await?;
        let decoder = RowDecoder { blobs: &blobs, purges: &now.purges, written };
        rows.into_iter().map(|row| decoder.edit(row)).collect()
    }

    /// Every edit of a skill, an overlay or a pin that has this name, oldest first. Those in releases count as made.
    pub async fn edits_of(&self, now: &State, name: &SkillName) -> Result<Vec<Edit>> {
        let [shared, ..] = index::shared_name(name);
        let prefixes = vec![shared, ListedBy::Name.key(name.as_str())];
        let revisions = self.engine.revisions(prefixes, Revision(1)..=now.head.revision, u32::MAX as usize).await?;
        let has_name =
            |row: &pb::Row| index::touches(row).is_ok_and(|all| all.iter().any(|one| one.name.as_ref() == Some(name)));
        let mut edits = Vec::new();
        for written in revisions.into_iter().rev() {
            for edit in self.edits_in(now, written, |row| index::as_purge(row).is_none() && has_name(row)).await? {
                match edit.as_release() {
                    Some(release) => edits.extend(release.changes.iter().map(|change| change.after.clone())),
                    None => edits.push(edit),
                }
            }
        }
        edits.retain(|edit| edit.skill_name() == Some(name));
        Ok(edits)
    }

    /// The releases as a revision left them, if it wrote them and `is_wanted` accepts their ids.
    pub async fn releases_in(
        &self,
        now: &State,
        revision: Revision,
        is_wanted: impl Fn(u64) -> bool,
    ) -> Result<Vec<Arc<StoredRelease>>> {
        let edits =
            self.edits_in(now, revision, |row| index::as_release(row).is_some_and(|row| is_wanted(row.id))).await?;
        Ok(edits.iter().filter_map(Edit::as_release).cloned().collect())
    }

    /// A release as it stands, or as it ended. Its id is the revision that filed it.
    pub async fn release(&self, now: &State, id: u64) -> Result<Option<Arc<StoredRelease>>> {
        if !(1..=now.head.revision.0).contains(&id) {
            return Ok(None);
        }
        let key = ListedBy::ReleaseId.key(&id.to_string());
        let last = self.engine.revisions(vec![key], Revision(id)..=now.head.revision, 1).await?.pop();
        Ok(self.releases_in(now, last.unwrap_or(Revision(id)), |other| other == id).await?.pop())
    }

    /// The releases in the last `limit` revisions that wrote any, or with a desk any of its own skills. Each comes
    /// once, as it was written last, newest first.
    pub async fn recent_releases(
        &self,
        now: &State,
        desk: Option<&DeskName>,
        limit: usize,
    ) -> Result<Vec<Arc<StoredRelease>>> {
        let prefix = desk.map_or(ListedBy::ReleaseId.prefix(""), |desk| index::proposals(&Scope::Desk(desk.clone())));
        let mut seen = HashSet::new();
        let mut all = Vec::new();
        for revision in self.latest(prefix, now.head.revision, limit).await? {
            let found = self.releases_in(now, revision, |id| !seen.contains(&id)).await?;
            seen.extend(found.iter().map(|release| release.id));
            all.extend(found.into_iter().filter(|release| desk.is_none() || release.slot.desk.as_ref() == desk));
        }
        Ok(all)
    }

    /// The first of these git commits that an earlier scan imported, and whose root has since moved to another commit.
    pub async fn superseded_commit(&self, commits: &[(Source, String)], head: Revision) -> Result<Option<String>> {
        let mut newest = HashMap::new();
        let mut older = HashSet::new();
        let limit = if commits.is_empty() { 0 } else { MAX_SCANS_SEARCHED };
        for revision in self.latest(vec![index::SHARED_CHANGED], head, limit).await? {
            for pb::Commit { source, id, .. } in self.record(revision).await?.commits {
                let source = decode_source(source)?;
                if *newest.entry(source.clone()).or_insert_with(|| id.clone()) != id {
                    older.insert((source, id));
                }
            }
        }
        Ok(commits.iter().find(|commit| older.contains(commit)).map(|(_, id)| id.clone()))
    }
}
