//! The stored form of an edit: a row with no free text, and the blobs that it refers to.

use std::str::FromStr;
use std::sync::Arc;

use super::pb::row::Thing;
use super::{blob_codec, damaged, digest_from, pb};
use crate::catalog::{DeskState, OwnSkill, Place, Role, Scope, Settings, SharedSkill, Source, TokenInfo};
use crate::error::{Error, Result};
use crate::skill::{Blob, Digest, Skill, SkillName};
use crate::state::{Blobs, Edit, Token};

/// Adds a blob to those that must be stored, and gives its digest.
pub(super) fn keep(blobs: &mut Vec<Blob>, blob: Blob) -> Vec<u8> {
    let digest = blob.digest.0.into();
    blobs.push(blob);
    digest
}

pub(super) fn encode(edit: &Edit, blobs: &mut Vec<Blob>) -> pb::Row {
    let mut version = |skill: &Skill| pb::SkillRef {
        content_digest: skill.content_digest.0.into(),
        skill: keep(blobs, blob_codec::encode_skill(skill)),
    };
    let thing = match edit {
        Edit::Shared { name, place, skill } => {
            let mut row = pb::SharedRow {
                name: name.to_string(),
                source: Some(encode_source(&place.source)),
                path: place.path.clone(),
                ..pb::SharedRow::default()
            };
            if let Some(shared) = skill {
                row.value = Some(version(&shared.skill));
                row.manifest_file.clone_from(&shared.manifest_file);
                row.order = shared.order;
                row.package.clone_from(&shared.entry.package);
                if !shared.origin.is_empty() {
                    row.origin = keep(blobs, Blob::new(shared.origin.to_string()));
                }
            }
            Thing::Shared(row)
        }
        Edit::Own { desk, name, skill } => Thing::Own(pb::OwnRow {
            desk: desk.to_string(),
            name: name.to_string(),
            value: skill.as_ref().map(|own| version(&own.skill)),
            archived: skill.as_ref().is_some_and(|own| own.archived),
        }),
        Edit::Settings { scope, settings } => Thing::Settings(pb::SettingsRow {
            scope: Some(encode_scope(scope)),
            group: settings.group.as_ref().map(ToString::to_string),
            allow: encode_texts(&settings.allow),
            deny: encode_texts(&settings.deny),
            capabilities: encode_texts(&settings.capabilities),
            declared_desks_only: settings.declared_desks_only,
            state: match settings.state {
                None => pb::DeskState::Unspecified,
                Some(DeskState::Declared) => pb::DeskState::Declared,
                Some(DeskState::Retired) => pb::DeskState::Retired,
            }
            .into(),
        }),
        Edit::Token(token) => Thing::Token(encode_token(token, blobs)),
        Edit::Overlay { scope, name, overlay } => Thing::Overlay(pb::OverlayRow {
            scope: Some(encode_scope(scope)),
            name: name.to_string(),
            value: overlay.as_ref().map(|overlay| keep(blobs, blob_codec::encode_overlay(overlay))).unwrap_or_default(),
        }),
    };
    pb::Row { thing: Some(thing) }
}

/// The blobs that [`decode`] needs for a row.
pub(super) fn wanted(row: &pb::Row) -> impl Iterator<Item = Digest> {
    fn skill(value: &Option<pb::SkillRef>) -> &[u8] {
        value.as_ref().map_or(&[], |value| &value.skill)
    }
    let digests: [&[u8]; 2] = match &row.thing {
        Some(Thing::Shared(row)) => [skill(&row.value), &row.origin],
        Some(Thing::Own(row)) => [skill(&row.value), &[]],
        Some(Thing::Overlay(row)) => [&row.value, &[]],
        Some(Thing::Token(row)) => [&row.name, &[]],
        Some(Thing::Settings(_)) | None => [&[], &[]],
    };
    digests.into_iter().filter_map(|digest| digest_from(digest).ok())
}

pub(super) fn decode(row: pb::Row, blobs: &Blobs) -> Result<Edit> {
    let blob = |digest: &[u8]| {
        let digest = digest_from(digest)?;
        blobs.get(&digest).ok_or_else(|| damaged(format!("it lacks the blob {digest}")))
    };
    let skill = |value: pb::SkillRef| {
        blob_codec::decode_skill(blob(&value.skill)?, digest_from(&value.content_digest)?).map(Arc::new)
    };
    Ok(match row.thing.ok_or_else(|| damaged("a row is of no known kind"))? {
        Thing::Shared(row) => {
            let place = Place { source: decode_source(row.source.unwrap_or_default())?, path: row.path };
            let origin =
                if row.origin.is_empty() { Arc::default() } else { String::from_utf8_lossy(blob(&row.origin)?).into() };
            let skill = row.value.map(skill).transpose()?.map(|skill| {
                let shared = SharedSkill::new(place.clone(), row.package.as_deref(), skill);
                Arc::new(SharedSkill { manifest_file: row.manifest_file, order: row.order, origin, ..shared })
            });
            Edit::Shared { name: SkillName::trusted(&row.name), place, skill }
        }
        Thing::Own(row) => Edit::Own {
            desk: parse(&row.desk)?,
            name: SkillName::trusted(&row.name),
            skill: row.value.map(skill).transpose()?.map(|skill| OwnSkill { skill, archived: row.archived }),
        },
        Thing::Token(row) => {
            Edit::Token(Arc::new(decode_token(String::from_utf8_lossy(blob(&row.name)?).into(), row)?))
        }
        Thing::Settings(row) => Edit::Settings {
            settings: Arc::new(Settings {
                state: match row.state() {
                    pb::DeskState::Unspecified => None,
                    pb::DeskState::Declared => Some(DeskState::Declared),
                    pb::DeskState::Retired => Some(DeskState::Retired),
                },
                declared_desks_only: row.declared_desks_only,
                group: row.group.as_deref().map(parse).transpose()?,
                allow: row.allow.map(|list| list.items.iter().map(|item| parse(item)).collect()).transpose()?,
                deny: row.deny.map(|list| list.items.iter().map(|item| parse(item)).collect()).transpose()?,
                capabilities: row.capabilities.map(|list| list.items),
            }),
            scope: decode_scope(row.scope)?,
        },
        Thing::Overlay(row) => Edit::Overlay {
            scope: decode_scope(row.scope)?,
            name: SkillName::trusted(&row.name),
            overlay: if row.value.is_empty() {
                None
            } else {
                Some(Arc::new(blob_codec::decode_overlay(blob(&row.value)?)?))
            },
        },
    })
}

/// The row that removes the shared skill which this one is about.
pub(super) fn shared_removal(row: pb::Row) -> pb::Row {
    match row.thing {
        Some(Thing::Shared(pb::SharedRow { name, source, path, .. })) => {
            pb::Row { thing: Some(Thing::Shared(pb::SharedRow { name, source, path, ..pb::SharedRow::default() })) }
        }
        thing => pb::Row { thing },
    }
}

pub(super) fn parse<T: FromStr<Err = Error>>(text: &str) -> Result<T> {
    text.parse().map_err(damaged)
}

fn encode_texts(list: &Option<Vec<impl ToString>>) -> Option<pb::Texts> {
    list.as_ref().map(|items| pb::Texts { items: items.iter().map(ToString::to_string).collect() })
}

pub(super) fn encode_source(source: &Source) -> pb::Source {
    let (kind, name) = match source {
        Source::Installed => (pb::SourceKind::Installed, ""),
        Source::Folder(folder) => (pb::SourceKind::Folder, &**folder),
        Source::Package(folder) => (pb::SourceKind::Package, &**folder),
        Source::Uploaded => (pb::SourceKind::Uploaded, ""),
        Source::UploadedPackage(package) => (pb::SourceKind::UploadedPackage, &**package),
    };
    pb::Source { kind: kind.into(), name: name.into() }
}

fn decode_source(source: pb::Source) -> Result<Source> {
    Ok(match source.kind() {
        pb::SourceKind::Installed => Source::Installed,
        pb::SourceKind::Folder => Source::Folder(source.name.into()),
        pb::SourceKind::Package => Source::Package(source.name.into()),
        pb::SourceKind::Uploaded => Source::Uploaded,
        pb::SourceKind::UploadedPackage => Source::UploadedPackage(source.name.into()),
        pb::SourceKind::Unspecified => return Err(damaged("a source is of no known kind")),
    })
}

fn encode_scope(scope: &Scope) -> pb::Scope {
    let scope = match scope {
        Scope::Firm => None,
        Scope::Group(group) => Some(pb::scope::Scope::Group(group.to_string())),
        Scope::Desk(desk) => Some(pb::scope::Scope::Desk(desk.to_string())),
    };
    pb::Scope { scope }
}

fn decode_scope(scope: Option<pb::Scope>) -> Result<Scope> {
    match scope.and_then(|scope| scope.scope) {
        None => Ok(Scope::Firm),
        Some(pb::scope::Scope::Group(group)) => parse(&group).map(Scope::Group),
        Some(pb::scope::Scope::Desk(desk)) => parse(&desk).map(Scope::Desk),
    }
}

fn encode_token(Token { info, hash }: &Token, blobs: &mut Vec<Blob>) -> pb::TokenRow {
    pb::TokenRow {
        id: info.id.clone(),
        hash: hash.0.into(),
        role: info.role.kind().into(),
        target: info.role.desk().map(ToString::to_string).or(info.role.group().map(ToString::to_string)),
        name: keep(blobs, Blob::new(info.name.clone())),
        created_micros: info.created.as_microsecond(),
        expires_micros: info.expires.map(|time| time.as_microsecond()),
        revoked: info.revoked,
    }
}

fn decode_token(name: String, row: pb::TokenRow) -> Result<Token> {
    let role = match (row.role.as_str(), row.target.as_deref()) {
        ("admin", None) => Role::Admin,
        ("publisher", None) => Role::Publisher,
        ("auditor", None) => Role::Auditor,
        ("reviewer", group) => Role::Reviewer(group.map(parse).transpose()?),
        ("desk", Some(desk)) => Role::Desk(parse(desk)?),
        _ => return Err(damaged("a token has no known role")),
    };
    let time = |micros| jiff::Timestamp::from_microsecond(micros).map_err(damaged);
    let (created, expires) = (time(row.created_micros)?, row.expires_micros.map(time).transpose()?);
    Ok(Token {
        hash: digest_from(&row.hash)?,
        info: TokenInfo { id: row.id, name, role, created, expires, revoked: row.revoked },
    })
}
