//! What can be asked of the state, and the one function that decides it.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use super::{Act, Apply, Edit, OwnCommand, Removal, State, Token, Upload, access, scopes};
use crate::catalog::{OverlayChange, Scope, SettingsChange, Source};
use crate::error::Result;
use crate::skill::{Blob, DeskName, Digest, SkillName};

/// Bytes by digest, fetched for a command before it is decided.
pub(crate) type Blobs = HashMap<Digest, Bytes>;

#[derive(Clone, Debug)]
pub(crate) enum Command {
    Own(OwnCommand),
    Settings {
        scope: Scope,
        change: SettingsChange,
    },
    Overlay {
        scope: Scope,
        name: SkillName,
        change: OverlayChange,
    },
    /// Its skills' blobs are in the store already.
    Upload(Upload),
    Remove(Removal),
    Apply(Apply),
    IssueToken(Arc<Token>),
    /// By its id.
    RevokeToken(String),
    /// What a scan of the roots found changed. Only the importer writes those sources, so its edits
    /// need no second look, and their blobs are in the store already.
    Scan {
        edits: Vec<Edit>,
        commits: Vec<(Source, String)>,
    },
}

/// How much of its own a desk may have, archived skills aside.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quota {
    pub skills: usize,
    pub bytes: u64,
}

/// One change, or none if there are no edits.
#[derive(Debug, Default)]
pub(crate) struct Decision {
    pub edits: Vec<Edit>,
    /// What the edits refer to, and the store may lack.
    pub blobs: Vec<Blob>,
    pub commits: Vec<(Source, String)>,
    pub content_digest: Option<Digest>,
    pub warnings: Vec<String>,
}

impl Command {
    /// The word for it in the log.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Own(command) => command.write.action(),
            Self::Settings { .. } => "settings",
            Self::Overlay { .. } => "overlay",
            Self::Upload(Upload { is_import: true, .. }) => "import",
            Self::Upload(_) => "install",
            Self::Remove(_) => "remove",
            Self::Apply(_) => "apply",
            Self::IssueToken(_) => "token-create",
            Self::RevokeToken(_) => "token-revoke",
            Self::Scan { .. } => "scan",
        }
    }

    /// What its actor must be allowed to do.
    pub fn act(&self) -> Act<'_> {
        match self {
            Self::Own(command) => Act::WriteOwn(&command.desk),
            Self::Upload(Upload { is_import: false, .. }) | Self::Remove(_) | Self::Scan { .. } => Act::WriteShared,
            _ => Act::Administer,
        }
    }

    /// The one desk that it is about, if there is one.
    pub fn desk(&self) -> Option<&DeskName> {
        match self {
            Self::Own(command) => Some(&command.desk),
            Self::Settings { scope: Scope::Desk(desk), .. } | Self::Overlay { scope: Scope::Desk(desk), .. } => {
                Some(desk)
            }
            _ => None,
        }
    }

    /// The blobs that [`Self::decide`] will want in this state.
    pub fn reads(&self, state: &State) -> Vec<Digest> {
        match self {
            Self::Own(command) => command.reads(state),
            _ => Vec::new(),
        }
    }

    pub fn decide(&self, state: &State, blobs: &Blobs, quota: Quota) -> Result<Decision> {
        match self {
            Self::Own(command) => command.decide(state, blobs, quota),
            Self::Settings { scope, change } => scopes::settings(state, scope, change),
            Self::Overlay { scope, name, change } => scopes::overlay(state, scope, name, change),
            Self::Upload(upload) => upload.decide(state, quota),
            Self::Remove(removal) => removal.decide(state),
            Self::Apply(apply) => apply.decide(state),
            Self::IssueToken(token) => access::issue(state, token),
            Self::RevokeToken(id) => access::revoke(state, id),
            Self::Scan { edits, commits } => {
                Ok(Decision { edits: edits.clone(), commits: commits.clone(), ..Decision::default() })
            }
        }
    }
}
