//! What the index and the log know of each kind of row without reading its blobs: its keys, its summary, the blobs
//! that it refers to, and which purge erases those.
//!
//! Every name in a key ends in a zero byte, so that no key is a prefix of another.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use itertools::Itertools;
use prost::Message;

use super::row::{StoredRole, decode_settings, release, unknown_kind};
use super::{decode, decode_scope, decode_source, optional_digest, parse};
use crate::error::Result;
use crate::model::api::{ReleaseState, Touch};
use crate::model::catalog::{Revision, Scope, join_paths};
use crate::model::skill::{Digest, Hasher, SkillName};
use crate::server::state::EntityKind;
use crate::server::store::{Entity, damaged_by, pb};

// The first byte of a key.
/// Under the empty name are the releases that are not of a desk's own skill, since the shared layer has their rollouts.
pub(crate) const SHARED: u8 = b's';
pub(crate) const REVOCATIONS: u8 = b'r';
pub(crate) const ON_HOLD: u8 = b'h';
pub(crate) const PURGES: u8 = b'x';
const TOKENS: u8 = b't';
const BLOCKS: u8 = b'b';
pub(in crate::server::store) const WRITE_OFFS: u8 = b'w';
const FIRM: u8 = b'f';
pub(crate) const GROUPS: u8 = b'g';
const DESKS: u8 = b'd';
const SECONDARY: u8 = b'i';
/// The whole key of an empty row, written at each revision that changes the shared layer.
pub(crate) const SHARED_CHANGED: u8 = b'm';
/// The whole key of an empty row, written at each revision whose time is before the previous revision's.
pub(crate) const CLOCK_FELL: u8 = b'c';

/// The prefixes that a state is loaded from, in order. Purges come first, since they say which blobs are gone. The
/// shared layer comes before the scopes, whose freezes are made from it. Write-offs are no part of the state.
pub(crate) const STATE: [u8; 9] = [PURGES, SHARED, REVOCATIONS, ON_HOLD, TOKENS, BLOCKS, FIRM, GROUPS, DESKS];

// The byte after a scope's prefix.
const OWN: u8 = b'k';
const OVERLAY: u8 = b'o';
const PIN: u8 = b'p';
const PROPOSAL: u8 = b'q';
const SETTINGS: u8 = b's';
const FREEZE: u8 = b'z';

/// The secondary indexes, for searches that no entity's own key serves. Their rows have empty values.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum ListedBy {
    Actor = b'a',
    /// The name of an actor with a JWT, in lower case.
    ActorName = b'p',
    /// A desk's tokens, purges and write-offs, whose own keys are not under its scope.
    Desk = b'd',
    /// The purges of a skill's name, and the rows with that name in any scope.
    Name = b'n',
    /// Proposals and purges, by `desk/name`. The desk is empty for the purge of a shared skill.
    DeskAndName = b'b',
    /// Releases by their ids. Of format 1's proposals, only the verdicts.
    ReleaseId = b'v',
    /// Releases of shared skills, by the skills' names.
    Rollout = b'r',
}

impl ListedBy {
    pub fn key(self, value: &str) -> Vec<u8> {
        [self.prefix(value), vec![0]].concat()
    }

    /// The prefix of the keys whose values begin with `start`.
    pub fn prefix(self, start: &str) -> Vec<u8> {
        [&[SECONDARY, self as u8], start.as_bytes()].concat()
    }
}

pub(crate) fn by_desk_and_name(desk: &str, name: &str) -> Vec<u8> {
    ListedBy::DeskAndName.key(&format!("{desk}/{name}"))
}

fn named(kind: u8, name: &str) -> Vec<u8> {
    [&[kind], name.as_bytes(), &[0]].concat()
}

/// The prefix of everything that belongs to a scope.
pub(crate) fn scope(scope: &Scope) -> Vec<u8> {
    match scope {
        Scope::Firm => named(FIRM, ""),
        Scope::Group(group) => named(GROUPS, group.as_str()),
        Scope::Desk(desk) => named(DESKS, desk.as_str()),
    }
}

pub(crate) fn token(id: &str) -> Vec<u8> {
    named(TOKENS, id)
}

pub(crate) fn proposals(of: &Scope) -> Vec<u8> {
    [scope(of), vec![PROPOSAL]].concat()
}

/// The prefixes of the shared skills with this name, of the name's revocations, and of its releases.
pub(crate) fn shared_name(name: &SkillName) -> [Vec<u8>; 3] {
    [named(SHARED, name.as_str()), named(REVOCATIONS, name.as_str()), ListedBy::Rollout.key(name.as_str())]
}

/// The keys of a scope's own skill, overlay and pin with this name.
pub(crate) fn scoped_name(of: &Scope, name: &SkillName) -> [Vec<u8>; 3] {
    [OWN, OVERLAY, PIN].map(|kind| [scope(of), named(kind, name.as_str())].concat())
}

/// The keys of a scope's settings and its freeze, which bear on skills of every name.
pub(crate) fn rules(of: &Scope) -> [Vec<u8>; 2] {
    [SETTINGS, FREEZE].map(|kind| [scope(of), named(kind, "")].concat())
}

/// A row as the index has it: the value of one key from a revision on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct IndexRow {
    pub key: Vec<u8>,
    pub revision: Revision,
    /// An encoded [`pb::Row`] that is a slice of its record, or empty under a secondary key.
    pub value: Bytes,
}

/// The fields of a [`pb::Record`] that the index needs, with each row still encoded.
#[derive(Message)]
struct RecordView {
    #[prost(uint64, tag = "1")]
    revision: u64,
    #[prost(string, tag = "4")]
    actor: String,
    #[prost(bytes = "bytes", repeated, tag = "7")]
    rows: Vec<Bytes>,
    #[prost(bool, tag = "9")]
    clock_fell: bool,
    #[prost(string, tag = "10")]
    actor_name: String,
}

/// Everything that the index has for one record, in the order of the keys.
pub(crate) fn index_rows(record: &Bytes) -> Result<impl Iterator<Item = IndexRow> + use<>> {
    let record = RecordView::decode(record.clone()).map_err(damaged_by)?;
    let mut rows = BTreeMap::from([(ListedBy::Actor.key(&record.actor), Bytes::new())]);
    if !record.actor_name.is_empty() {
        rows.insert(ListedBy::ActorName.key(&record.actor_name.to_lowercase()), Bytes::new());
    }
    if record.clock_fell {
        rows.insert(vec![CLOCK_FELL], Bytes::new());
    }
    for value in record.rows {
        let (primary, secondary) = keys(&decode(&value)?)?;
        rows.insert(primary, value);
        rows.extend(secondary.into_iter().map(|key| (key, Bytes::new())));
    }
    Ok(rows.into_iter().map(move |(key, value)| IndexRow { key, revision: Revision(record.revision), value }))
}

/// The key of a row's entity, and the secondary keys that list the row. A start reads only the prefixes in [`STATE`].
fn keys(row: &pb::Row) -> Result<(Vec<u8>, Vec<Vec<u8>>)> {
    let touch = touch(row)?;
    let name = touch.name.as_ref().map_or("", SkillName::as_str);
    let desk = if let Some(Scope::Desk(desk)) = &touch.scope { desk.as_str() } else { "" };
    let scoped = |kind, name: &str| [touch.scope.as_ref().map(scope).unwrap_or_default(), named(kind, name)].concat();
    let by_name = vec![ListedBy::Name.key(name)];
    let by_desk = if desk.is_empty() { Vec::new() } else { vec![ListedBy::Desk.key(desk)] };
    let by_both = vec![by_desk_and_name(desk, name)];
    Ok(match row.thing.as_ref().ok_or_else(unknown_kind)? {
        Entity::Shared(row) => {
            let source = row.source.clone().unwrap_or_default();
            // The path is hashed, to keep the key short.
            let place =
                Hasher::new("skilldesk place 1").number(source.kind as u64).texts(&[&source.name, &row.path]).finish();
            ([&named(SHARED, name), &place.0[..16]].concat(), vec![vec![SHARED_CHANGED]])
        }
        Entity::Own(_) => (scoped(OWN, name), by_name),
        Entity::Settings(_) => (scoped(SETTINGS, ""), Vec::new()),
        Entity::Overlay(_) => (scoped(OVERLAY, name), by_name),
        Entity::Token(row) => (token(&row.id), by_desk),
        Entity::Block(row) => ([&[BLOCKS], &Digest::of(&row.key).0[..16]].concat(), Vec::new()),
        Entity::Pin(_) => (scoped(PIN, name), by_name),
        Entity::Freeze(_) => (scoped(FREEZE, ""), Vec::new()),
        Entity::Revocation(row) => {
            ([named(REVOCATIONS, name), named(b'c', &hex::encode(&row.content_digest))].concat(), Vec::new())
        }
        Entity::Proposal(row) => {
            let by_verdict = Vec::from_iter(row.approved.map(|_| ListedBy::ReleaseId.key(&row.id.to_string())));
            (scoped(PROPOSAL, &row.slot.to_string()), [by_name, by_both, by_verdict].concat())
        }
        Entity::Release(release) => {
            let mut listed = vec![ListedBy::ReleaseId.key(&release.id.to_string())];
            for row in release.new_values() {
                let Touch { name, scope, .. } = self::touch(row)?;
                let Some(name) = name else { continue };
                listed.push(ListedBy::Name.key(name.as_str()));
                listed.push(match scope {
                    Some(Scope::Desk(desk)) => by_desk_and_name(desk.as_str(), name.as_str()),
                    _ => ListedBy::Rollout.key(name.as_str()),
                });
            }
            if release.desk.is_some() {
                return Ok((scoped(PROPOSAL, &release.slot.to_string()), listed));
            }
            listed.push(vec![SHARED_CHANGED]);
            ([&named(SHARED, ""), &release.slot.to_be_bytes()[..]].concat(), listed)
        }
        Entity::Purge(_) => ([named(PURGES, name), named(b'd', desk)].concat(), [by_name, by_both, by_desk].concat()),
        Entity::Hold(_) => (vec![ON_HOLD], Vec::new()),
        Entity::WriteOff(row) => {
            let copy = Hasher::new("skilldesk copy 1").texts(&[&row.desk, &row.id]).finish();
            ([&[WRITE_OFFS], &copy.0[..16]].concat(), by_desk)
        }
    })
}

pub(crate) fn as_purge(row: &pb::Row) -> Option<&pb::PurgeRow> {
    if let Some(Entity::Purge(purge)) = &row.thing { Some(purge) } else { None }
}

/// A release's row, of either format.
pub(crate) fn as_release(row: &pb::Row) -> Option<Cow<'_, pb::ReleaseRow>> {
    match &row.thing {
        Some(Entity::Release(row)) => Some(Cow::Borrowed(row)),
        Some(Entity::Proposal(row)) => Some(Cow::Owned(release::of_proposal(row.clone()))),
        _ => None,
    }
}

/// The rows inside a release, with both sides of each change. Any other row is its own only part.
pub(crate) fn parts(row: &pb::Row) -> Cow<'_, [pb::Row]> {
    let Some(release) = as_release(row) else { return Cow::Borrowed(std::slice::from_ref(row)) };
    release.changes.iter().flat_map(|change| change.before.iter().chain(&change.after)).cloned().collect()
}

/// The blobs with the reasons that a release's row has.
pub(crate) fn reasons(row: &pb::Row) -> Vec<Digest> {
    let release = as_release(row);
    release.iter().flat_map(|row| row.signatures()).filter_map(|one| optional_digest(&one.reason)).collect()
}

/// A blob that a row refers to.
#[derive(Clone, Copy)]
pub(crate) struct BlobRef {
    pub digest: Digest,
    /// Whether the blob is an encoded skill, which refers to more blobs. See [`super::blob::skill_parts`].
    pub is_skill: bool,
}

impl BlobRef {
    pub fn plain(digest: Digest) -> Self {
        Self { digest, is_skill: false }
    }
}

/// Every blob that a row refers to. A purge erases the blobs that nothing refers to, so none may be left out.
pub(crate) fn references(row: &pb::Row) -> std::vec::IntoIter<BlobRef> {
    let text = |digest: &[u8]| optional_digest(digest).map(BlobRef::plain);
    let skill = |value: &Option<pb::SkillRef>| Some(BlobRef { is_skill: true, ..text(&value.as_ref()?.skill)? });
    let shared = |row: &pb::SharedRow| vec![skill(&row.value), text(&row.origin)];
    let references = row.thing.as_ref().map(|entity| match entity {
        Entity::Shared(row) => shared(row),
        Entity::Pin(row) => row.skill.as_ref().map(shared).unwrap_or_default(),
        Entity::Own(row) => vec![skill(&row.value)],
        Entity::Overlay(row) => vec![text(&row.value)],
        Entity::Token(row) => vec![text(&row.name)],
        Entity::Proposal(_) | Entity::Release(_) => {
            let reasons = reasons(row).into_iter().map(BlobRef::plain);
            parts(row).iter().flat_map(references).chain(reasons).map(Some).collect()
        }
        Entity::Settings(_) | Entity::Freeze(_) | Entity::Revocation(_) => Vec::new(),
        Entity::Purge(_) | Entity::Hold(_) | Entity::WriteOff(_) | Entity::Block(_) => Vec::new(),
    });
    references.unwrap_or_default().into_iter().flatten().collect_vec().into_iter()
}

/// The blobs that a record refers to outside its rows: its reason, and its commits' authors and subjects.
pub(crate) fn texts(record: &pb::Record) -> impl Iterator<Item = Digest> {
    let details = record.commits.iter().map(|commit| &commit.details);
    [&record.reason].into_iter().chain(details).filter_map(|digest| optional_digest(digest))
}

/// The digests of the blobs that decoding these rows needs.
pub(crate) fn blob_digests<'a>(rows: impl IntoIterator<Item = &'a pb::Row>) -> Vec<Digest> {
    rows.into_iter().flat_map(references).map(|blob| blob.digest).collect()
}

/// Like [`touch`], with a summary of each change for a release.
pub(crate) fn touches(row: &pb::Row) -> Result<Vec<Touch>> {
    let Some(release) = as_release(row) else { return Ok(vec![touch(row)?]) };
    let state = match (release.known_state()?, &release.desk) {
        (ReleaseState::Released, Some(_)) if release.waived => "waived".into(),
        (ReleaseState::Released, Some(_)) if !release.approvals.is_empty() => "approved".into(),
        (ReleaseState::Staged, None) => format!("staged at stage {}", release.stage + 1),
        (state, _) => state.to_string(),
    };
    let kind = if release.desk.is_some() { EntityKind::Proposal } else { EntityKind::Release };
    let proposer = release.proposer.as_ref().map_or("", |proposer| &proposer.actor);
    let of_change = |row| {
        let change = touch(row)?;
        let mut detail = format!("{state} ({kind} {}, by {proposer})", release.id);
        if kind == EntityKind::Release {
            detail += &format!(": {} {}", change.kind, change.detail);
        }
        Ok(Touch { kind: kind.to_string(), detail, ..change })
    };
    release.new_values().map(of_change).collect()
}

/// Summarises a row for the log. It reads no blob, so a purge does not change the summary.
pub(crate) fn touch(row: &pb::Row) -> Result<Touch> {
    let summary = |kind: EntityKind, name: &str, scope: Option<Scope>, detail: &str| Touch {
        kind: kind.to_string(),
        name: (!name.is_empty()).then(|| SkillName::trusted(name)),
        scope,
        content_digest: None,
        detail: detail.into(),
        commit: None,
        uncommitted: false,
    };
    let desk = |desk: &str| parse(desk).map(Scope::Desk);
    let version = |value: &Option<pb::SkillRef>| optional_digest(&value.as_ref()?.content_digest);
    let held_at = |revision: u64| format!("held at revision {revision}");
    Ok(match row.thing.as_ref().ok_or_else(unknown_kind)? {
        Entity::Shared(row) => {
            let source = decode_source(row.source.clone())?;
            let place = source.folder().map_or("the store".into(), |root| join_paths(root, &row.path));
            let detail = if row.value.is_some() { format!("put in {place}") } else { format!("removed from {place}") };
            Touch { content_digest: version(&row.value), ..summary(EntityKind::Shared, &row.name, None, &detail) }
        }
        Entity::Own(row) => {
            let written = if row.archived { "archived" } else { "written" };
            let detail = if row.value.is_some() { written } else { "removed" };
            let content_digest = version(&row.value);
            Touch { content_digest, ..summary(EntityKind::Own, &row.name, Some(desk(&row.desk)?), detail) }
        }
        Entity::Settings(row) => {
            let mut settings = serde_json::json!(decode_settings(row)?);
            if let Some(fields) = settings.as_object_mut() {
                fields.retain(|_, value| !value.is_null());
            }
            summary(EntityKind::Settings, "", Some(decode_scope(&row.scope)?), &format!("now {settings}"))
        }
        Entity::Overlay(row) => {
            let detail = if row.value.is_empty() { "removed" } else { "set" };
            summary(EntityKind::Overlay, &row.name, Some(decode_scope(&row.scope)?), detail)
        }
        Entity::Token(row) => {
            let owner = row.target.as_deref().filter(|_| row.role.parse() == Ok(StoredRole::Desk));
            let detail = format!("{} {} {}", row.role, row.id, if row.revoked { "revoked" } else { "issued" });
            summary(EntityKind::Token, "", owner.map(desk).transpose()?, &detail)
        }
        Entity::Block(row) => {
            let state = if row.blocks.is_empty() { "let in again" } else { "blocked" };
            summary(EntityKind::Block, "", None, &format!("{} is {state}", row.key))
        }
        Entity::Pin(row) => {
            let detail = if row.skill.is_some() { held_at(row.revision) } else { "removed".into() };
            let content_digest = row.skill.as_ref().and_then(|skill| version(&skill.value));
            Touch { content_digest, ..summary(EntityKind::Pin, &row.name, Some(decode_scope(&row.scope)?), &detail) }
        }
        Entity::Freeze(row) => {
            let detail = row.revision.map_or("thawed".into(), held_at);
            summary(EntityKind::Freeze, "", Some(decode_scope(&row.scope)?), &detail)
        }
        Entity::Revocation(row) => {
            let detail = if row.revoked { "revoked" } else { "reinstated" };
            let content_digest = optional_digest(&row.content_digest);
            Touch { content_digest, ..summary(EntityKind::Revocation, &row.name, None, detail) }
        }
        // A release of several things is in no one scope, and has no one name.
        Entity::Proposal(_) | Entity::Release(_) => {
            touches(row)?.into_iter().exactly_one().unwrap_or_else(|_| summary(EntityKind::Release, "", None, ""))
        }
        Entity::Purge(row) => {
            let detail = format!("versions erased: {}", row.content_digests.len());
            summary(EntityKind::Purge, &row.name, row.desk.as_deref().map(desk).transpose()?, &detail)
        }
        Entity::Hold(row) => {
            let detail = if row.held { "desks are turned away" } else { "desks are served again" };
            summary(EntityKind::OnHold, "", None, detail)
        }
        Entity::WriteOff(row) => {
            summary(EntityKind::Copy, "", Some(desk(&row.desk)?), &format!("{} is written off", row.id))
        }
    })
}

/// Which skill's purge erases a row's blobs and its record's reason. The skill must also have the row's name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PurgedWith {
    /// The own skill of the row's desk.
    Own,
    /// The shared skill.
    Shared,
    /// The shared skill, or the own skill of the row's desk. A purge rewrites the rows of this kind that it spares.
    Either,
    /// The shared skill, or any desk's own. The row holds no version of a skill, but its reason may quote one.
    Any,
}

/// `None` for a kind that no purge erases.
pub(crate) fn purged_with(kind: EntityKind) -> Option<PurgedWith> {
    match kind {
        EntityKind::Own => Some(PurgedWith::Own),
        // Each of their parts is erased by itself.
        EntityKind::Proposal | EntityKind::Release => None,
        EntityKind::Shared | EntityKind::Pin => Some(PurgedWith::Shared),
        EntityKind::Overlay => Some(PurgedWith::Either),
        EntityKind::Revocation => Some(PurgedWith::Any),
        EntityKind::Settings | EntityKind::Token | EntityKind::Block | EntityKind::Freeze => None,
        EntityKind::Purge | EntityKind::OnHold | EntityKind::Copy => None,
    }
}
