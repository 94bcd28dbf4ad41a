//! What a pass over the folder did, and what it could not do.

use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use crate::error::{Error, Reason};
use crate::model::catalog::Revision;

/// The outcome of one pass. Skills go by the names of their folders, and each list is sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SyncPass {
    /// The revision of the catalog that the pass applied.
    pub revision: Revision,
    /// Whether the coordinator was unreachable, so that the catalog may be out of date, as one from the disk cache is.
    pub stale: bool,
    /// Whether the update is confirmed, which it is if there is no problem but a [clash](SyncProblemKind::Clash).
    pub acked: bool,
    /// The skills that it added, replaced or repaired.
    pub written: Vec<String>,
    /// The skills that it removed.
    pub removed: Vec<String>,
    /// What it removed but did not delete, because someone else wrote it.
    pub set_aside: Vec<SetAside>,
    /// Every way in which the folder still differs from the catalog.
    pub problems: Vec<SyncProblem>,
}

// An interrupted pass is reported with the next, which may undo its work. Only what was done last to a skill is listed.
impl SyncPass {
    pub(super) fn note_written(&mut self, folder: &str) {
        self.removed.retain(|name| name != folder);
        self.written.push(folder.into());
    }

    pub(super) fn note_removed(&mut self, folder: &str) {
        self.written.retain(|name| name != folder);
        self.removed.push(folder.into());
    }
}

/// Files that were moved out of the host's catalog. They stay until a person deletes them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct SetAside {
    /// The skill whose folder they were in.
    pub name: String,
    /// Where they are now.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

/// One way in which the folder differs from the catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SyncProblem {
    /// The skill, unless the problem is the whole folder's.
    pub name: Option<String>,
    /// The kind of problem.
    pub kind: SyncProblemKind,
    /// One line with the cause and what to do.
    pub detail: String,
    /// For [`SyncProblemKind::Failed`], the reason of the error.
    #[serde(skip)]
    pub reason: Option<Reason>,
}

/// Why a skill is not as the catalog has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SyncProblemKind {
    /// Something that the sync did not write has its name, and is kept.
    Clash,
    /// It was changed by hand, and could not be set aside. That is tried again, and holds back the ack.
    Edited,
    /// It could not be fetched, written or removed. That is tried again, and holds back the ack.
    Failed,
}

impl SyncProblem {
    pub(super) fn clash(name: &str, why: &str) -> Self {
        let detail = format!("{name} is not synced: {why}");
        Self { name: Some(name.into()), kind: SyncProblemKind::Clash, detail, reason: None }
    }

    pub(super) fn edited(name: &str, error: &Error) -> Self {
        let detail = format!("{name} was edited by hand, and is still in use: {error}");
        Self { name: Some(name.into()), kind: SyncProblemKind::Edited, detail, reason: None }
    }

    pub(super) fn failed(name: Option<&str>, error: &Error) -> Self {
        let detail = format!("{} is not synced: {error}", name.unwrap_or("the folder"));
        Self { name: name.map(String::from), kind: SyncProblemKind::Failed, detail, reason: Some(error.reason()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skill_is_listed_under_what_was_done_to_it_last() {
        let mut pass = SyncPass::default();
        pass.note_removed("reinstated");
        pass.note_written("revoked");
        pass.note_written("reinstated");
        pass.note_removed("revoked");
        assert_eq!((pass.written, pass.removed), (vec!["reinstated".to_owned()], vec!["revoked".to_owned()]));
    }
}
