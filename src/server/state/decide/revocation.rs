//! Decides revocations, their ending, and the write-off of copies that will never confirm one.

use std::sync::Arc;

use itertools::Itertools;

use crate::error::{Error, Reason, Result};
use crate::model::catalog::{RevokedContent, Scope, SharedSkill, instructions, not_found, short_list};
use crate::model::skill::{DeskName, Digest, FileInfo, Skill, SkillName};
use crate::server::state::{Decision, Edit, State};

/// A request to revoke a name, or one version of it.
#[derive(Clone, Debug)]
pub(crate) struct Revoke {
    pub name: SkillName,
    pub digest: Option<Digest>,
    /// The version that the coordinator found for the name and digest. It may be one that only the log still has.
    pub found: Option<Arc<Skill>>,
}

impl Revoke {
    pub fn new(name: SkillName, digest: Option<Digest>) -> Self {
        Self { name, digest, found: None }
    }
}

/// Revokes a name or a version. Unless forced, one that matches nothing is refused, since it is probably mistyped.
pub(crate) fn revoke(state: &State, request: &Revoke, force: bool) -> Result<Decision> {
    let Revoke { ref name, digest, .. } = *request;
    let is_meant = |skill: &&Arc<Skill>| digest.is_none_or(|digest| digest == skill.content_digest);
    let versions = state.versions(name).filter(is_meant).chain(&request.found).collect_vec();
    let in_force = state.revoked.get(name, digest);
    if versions.is_empty() && in_force.is_none() && !force {
        return Err(match digest {
            None => not_found(name, state.skills().map(|(_, skill)| skill.name()).unique())
                .unless_forced("blocks that name ahead of time"),
            Some(digest) => {
                let message = format!("no version of {name} has had the digest {digest}; `history {name}` lists them");
                Error::new(Reason::SkillNotFound, message).unless_forced("blocks that content digest ahead of time")
            }
        });
    }
    let content = match (digest, versions.first()) {
        (Some(_), Some(version)) => content_of_version(version),
        _ => {
            let instructions = versions.iter().filter_map(|skill| instructions(skill)).collect();
            RevokedContent { instructions, ..RevokedContent::default() }
        }
    };
    // A revocation in force stays as it is, unless it was made with no version known and one is known now.
    let standing = in_force.filter(|old| !old.content.instructions.is_empty() || content.instructions.is_empty());
    let content = standing.map_or_else(|| Arc::new(content), |old| Arc::clone(&old.content));
    let mut decision = Decision::default();
    if versions.is_empty() {
        decision.warn(format!("there is no such version of {name} yet; it is blocked"));
    }
    decision.warnings.extend(duplicates_warning(state, name, &content));
    if standing.is_none() {
        decision.edits.push(Edit::Revocation { name: name.clone(), digest, revoked: Some(content) });
        decision
            .warnings
            .extend(digest.and_then(|digest| other_versions_warning(state, &decision.edits, name, digest)));
    }
    Ok(decision)
}

pub(super) fn content_of_version(skill: &Skill) -> RevokedContent {
    let working_files = skill.own_files().filter(|file| !file.is_manifest() && !is_housekeeping(file));
    let files = working_files.map(|file| file.digest).collect();
    RevokedContent { instructions: instructions(skill).into_iter().collect(), files }
}

/// Whether a file is a README, licence or the like. Editing one does not fix a revoked skill.
fn is_housekeeping(file: &FileInfo) -> bool {
    const STEMS: [&str; 9] =
        ["", "authors", "changelog", "codeowners", "contributing", "licence", "license", "notice", "readme"];
    let stem = file.path.split('.').next().unwrap_or_default();
    !file.path.contains('/') && STEMS.iter().any(|known| known.eq_ignore_ascii_case(stem))
}

/// The warning that names the other versions in use which a revocation of one version hides too.
fn other_versions_warning(state: &State, edits: &[Edit], name: &SkillName, digest: Digest) -> Option<String> {
    let after = state.with(edits);
    let others =
        state.skills().map(|(_, skill)| skill).filter(|one| one.name() == name && one.content_digest != digest);
    let hidden = others.filter(|skill| after.revoked.covers(skill) && !state.revoked.covers(skill));
    let digests = short_list(hidden.map(|skill| format!("{:.12}", skill.content_digest)).unique());
    (!digests.is_empty()).then(|| {
        format!(
            "these versions of {name} have the same instructions, scripts and references, and are hidden too: {digests}"
        )
    })
}

/// The warning that names the skills which stay in use with the same instructions under other names.
fn duplicates_warning(state: &State, name: &SkillName, content: &RevokedContent) -> Option<String> {
    let is_duplicate =
        |skill: &Skill| skill.name() != name && content.has_instructions_of(skill) && !state.revoked.covers(skill);
    let label = |(owner, skill): (Option<&Scope>, &Arc<Skill>)| match owner {
        Some(scope) => format!("{} of {scope}", skill.name()),
        None => skill.name().to_string(),
    };
    let names = short_list(state.skills().filter(|(_, skill)| is_duplicate(skill)).map(label).unique());
    (!names.is_empty()).then(|| format!("these have the same instructions, and stay until they are revoked: {names}"))
}

/// Ends revocations. Unless forced, it is refused if a pin or a freeze would then serve an older, revoked version.
pub(crate) fn reinstate(state: &State, name: &SkillName, only: Option<Digest>, force: bool) -> Result<Decision> {
    let ended = state.revoked.of(name).filter(|revoked| only.is_none() || revoked.digest == only);
    let edits =
        ended.map(|old| Edit::Revocation { name: name.clone(), digest: old.digest, revoked: None }).collect_vec();
    if edits.is_empty() {
        let message = format!("there is no such revocation of {name}; `status` lists them");
        return Err(Error::new(Reason::SkillNotFound, message));
    }
    let after = state.with(&edits);
    let newest = state.shared.winner(name).map(|shared| shared.skill.content_digest);
    let comes_back = |old: &SharedSkill| {
        Some(old.skill.content_digest) != newest
            && !old.skill.is_purged()
            && state.revoked.covers(&old.skill)
            && !after.revoked.covers(&old.skill)
    };
    let returning = state.held_versions(name).filter(|(_, old)| comes_back(old));
    let scopes = returning.map(|(scope, _)| scope).dedup().take(10).join(", ");
    let mut decision = Decision::of(edits);
    if !scopes.is_empty() {
        if !force {
            let message = format!("a pin or a freeze of {scopes} would bring back an older version of {name}");
            let error = Error::new(Reason::HeldBack, message);
            return Err(error.remedy("unpin or thaw first, or force it", "unpin or thaw first, or use --force"));
        }
        decision.warn(format!("an older version of {name} is back for {scopes}"));
    }
    Ok(decision)
}

/// Logs that copies are gone. That stands in for their confirmations, so a reason is required.
pub(crate) fn write_off(copies: Vec<(DeskName, String)>, reason: &str) -> Result<Decision> {
    if reason.trim().is_empty() {
        return Err(Error::invalid("a write-off needs a reason: say how you know that the copies are gone"));
    } else if copies.is_empty() {
        return Ok(Decision::unchanged("no absent copy matches; `status` lists them"));
    }
    Ok(Decision::of(copies.into_iter().map(|(desk, id)| Edit::WriteOff { desk, id })))
}
