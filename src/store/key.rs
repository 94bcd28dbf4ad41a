//! The keys of rows. Every name ends in a zero byte, so that no key is a prefix of another.

use crate::catalog::{Scope, Source};
use crate::skill::Hasher;
use crate::state::Edit;

/// The prefix of every shared skill.
pub(super) const SHARED: &[u8] = b"s";
/// An empty row, written at each revision that changes the shared layer.
pub(super) const SHARED_MARK: &[u8] = b"m";

/// The prefix of all that belongs to a scope.
pub(super) fn scope(scope: &Scope) -> Vec<u8> {
    match scope {
        Scope::Firm => named(b'f', ""),
        Scope::Group(group) => named(b'g', group.as_str()),
        Scope::Desk(desk) => named(b'd', desk.as_str()),
    }
}

pub(super) fn of(edit: &Edit) -> Vec<u8> {
    match edit {
        Edit::Shared { name, place, .. } => {
            let (kind, source) = match &place.source {
                Source::Installed => ("installed", ""),
                Source::Folder(folder) => ("folder", &**folder),
                Source::Package(folder) => ("package", &**folder),
                Source::Uploaded => ("uploaded", ""),
                Source::UploadedPackage(package) => ("uploaded package", &**package),
            };
            // A path can be long, and a key must not be.
            let place = Hasher::new("skilldesk place 1").texts(&[kind, source, &place.path]).finish();
            [&named(SHARED[0], name.as_str()), &place.0[..16]].concat()
        }
        Edit::Own { name, .. } => [scope(&edit.reach()), named(b'k', name.as_str())].concat(),
        Edit::Overlay { name, .. } => [scope(&edit.reach()), named(b'o', name.as_str())].concat(),
        Edit::Token(token) => named(b't', &token.info.id),
        Edit::Settings { .. } => [scope(&edit.reach()), named(b's', "")].concat(),
    }
}

fn named(kind: u8, name: &str) -> Vec<u8> {
    [&[kind], name.as_bytes(), &[0]].concat()
}
