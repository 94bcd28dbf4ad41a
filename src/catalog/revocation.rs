//! The revocations that are in force, and which skills they cover.

use std::collections::{BTreeMap, BTreeSet};

use super::Revision;
use crate::skill::{Digest, Skill, SkillName};

#[derive(Clone, Debug, Default)]
pub(crate) struct Revocations {
    /// The last revision that changed them.
    pub revision: Revision,
    /// For each name, the content digests that are revoked. `None` stands for all. No set is empty.
    pub by_name: BTreeMap<SkillName, BTreeSet<Option<Digest>>>,
}

impl Revocations {
    pub fn covers(&self, skill: &Skill) -> bool {
        self.by_name
            .get(skill.name())
            .is_some_and(|revoked| revoked.contains(&None) || revoked.contains(&Some(skill.content_digest)))
    }
}
