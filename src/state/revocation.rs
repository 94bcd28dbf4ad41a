//! Decides revocations and their ending.

use itertools::Itertools;

use super::{Decision, Edit, State};
use crate::catalog::{Hold, Scope, SharedSkill};
use crate::error::{Error, Reason, Result};
use crate::skill::{Digest, SkillName};

/// A request to revoke a name, or one version of it.
#[derive(Clone, Debug)]
pub(crate) struct Revoke {
    pub name: SkillName,
    pub digest: Option<Digest>,
}

/// A mistyped name must not pass for a revocation, so one that matches nothing is warned of.
pub(super) fn revoke(state: &State, request: &Revoke, _force: bool) -> Result<Decision> {
    let (name, digest) = (&request.name, request.digest);
    let own = state.scopes.values().filter_map(|data| Some(data.own.get(name)?.skill.content_digest));
    let shared = state.shared.candidates(name).iter().chain(state.held_versions(name).map(|(_, shared)| shared));
    let matches = shared
        .map(|shared| shared.skill.content_digest)
        .chain(own)
        .any(|version| digest.is_none_or(|digest| digest == version));
    let doubt =
        (!matches).then(|| format!("no desk has such a version of {name} at present; check the name and the digest"));
    let is_new = !state.revoked.by_name.get(name).is_some_and(|revoked| revoked.contains(&digest));
    Ok(Decision::of(is_new.then(|| Edit::Revocation { name: name.clone(), digest, revoked: true })).warning(doubt))
}

pub(super) fn reinstate(state: &State, name: &SkillName, only: Option<Digest>, force: bool) -> Result<Decision> {
    let revoked =
        state.revoked.by_name.get(name).into_iter().flatten().filter(|digest| only.is_none() || **digest == only);
    let edits =
        revoked.map(|digest| Edit::Revocation { name: name.clone(), digest: *digest, revoked: false }).collect_vec();
    if edits.is_empty() {
        return Err(Error::new(
            Reason::SkillNotFound,
            format!("there is no such revocation of {name}; `status` lists them"),
        ));
    }
    let (after, newest) = (state.with(&edits), state.shared.winner(name).map(|shared| shared.skill.content_digest));
    let returns = |old: &SharedSkill| {
        Some(old.skill.content_digest) != newest
            && !old.skill.is_purged()
            && state.revoked.covers(&old.skill)
            && !after.revoked.covers(&old.skill)
    };
    let holders =
        state.held_versions(name).filter(|(_, old)| returns(old)).map(|(scope, _)| scope).dedup().take(10).join(", ");
    if !holders.is_empty() && !force {
        let message = format!(
            "a pin or a freeze of {holders} would bring back an older version of {name}; unpin or thaw first, or use --force"
        );
        return Err(Error::new(Reason::HeldBack, message));
    }
    Ok(Decision::of(edits)
        .warning((!holders.is_empty()).then(|| format!("an older version of {name} is back for {holders}"))))
}

/// Every revocation in force.
pub(super) fn holds(state: &State) -> Vec<Hold> {
    let revocations = state.revoked.by_name.iter().flat_map(|(name, all)| all.iter().map(move |digest| (name, digest)));
    let hold = |(name, digest): (&SkillName, &Option<Digest>)| {
        let which = digest.map_or("every version".into(), |digest| format!("version {digest}"));
        let detail = format!("{which} of {name} is revoked");
        Hold { kind: "revocation".into(), scope: Scope::Firm, name: Some(name.clone()), detail }
    };
    revocations.map(hold).collect()
}
