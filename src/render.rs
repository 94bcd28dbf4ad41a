//! Text and JSON for values, so that the command line and the console show them alike. It does no I/O.
//!
//! A type whose JSON is just its fields derives `Serialize` where it is declared. The functions here are for the
//! other shapes. `audit` has those of the audit's lines, and `plan` a plan's comment for a pull request.

mod audit;
mod plan;

use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use self::audit::Phrase;
pub(crate) use self::plan::plan_comment;
use crate::model::api::{Awaited, Event, Proposal, Release, ReleaseState, Verdict};
use crate::model::catalog::{Entry, Hold, Scope, Tier};

/// Cuts text to 80 characters for a table cell, ending it with `...` if it was longer.
pub(crate) fn brief(text: &str) -> String {
    if text.chars().count() <= 80 { text.into() } else { text.chars().take(77).chain("...".chars()).collect() }
}

/// A number with its noun, which must be one whose plural adds an `s`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// An actor's name, with its stable id beside it. The id of a JWT ends with its subject, which is not said twice.
pub(crate) fn actor(id: &str, name: &str) -> String {
    let is_subject = id.strip_suffix(name).is_some_and(|issuer| issuer.ends_with('#'));
    if name.is_empty() || is_subject { id.into() } else { format!("{name} ({id})") }
}

/// The fields of an entry that `--json` shows. `reviewed` is null outside the agent tier.
pub(crate) fn entry_json(entry: &Entry) -> Value {
    json!({
        "name": entry.name(),
        "description": entry.description(),
        "tier": entry.tier,
        "package": entry.package,
        "reviewed": (entry.tier == Tier::Agent).then_some(entry.reviewed),
        "featured": entry.featured,
        "digest": entry.digest,
        "content_digest": entry.content_digest,
    })
}

/// How a proposal stands, in a word. It is `approved` only if people approved it.
pub(crate) fn verdict(proposal: &Proposal) -> String {
    match proposal.verdict {
        _ if proposal.stale => "stale".into(),
        Verdict::Approved if proposal.waived => "waived".into(),
        Verdict::Approved if proposal.approvals_needed == 0 => "exempt".into(),
        verdict => word(verdict),
    }
}

/// The approvals that a proposal has, against those that it needs.
pub(crate) fn approvals(proposal: &Proposal) -> String {
    let Proposal { approvals_needed, approved_by, waived, .. } = proposal;
    if *approvals_needed == 0 {
        return "none needed".into();
    }
    let names = if approved_by.is_empty() { String::new() } else { format!(", by {}", approved_by.join(", ")) };
    let waiver = if *waived { format!("; {} waived the rest", proposal.reviewer) } else { String::new() };
    format!("{} of {approvals_needed}{names}{waiver}", approved_by.len())
}

/// The stage that a release has come to. One that has stopped for good may have had another number of stages.
pub(crate) fn stage(Release { state, stage, stages, .. }: &Release) -> String {
    if state.is_open() || *state == ReleaseState::Released { format!("{stage} of {stages}") } else { stage.to_string() }
}

pub(crate) fn hold_json(Hold { kind, scope, name, detail }: &Hold) -> Value {
    json!({"kind": kind, "scope": scope_json(scope), "name": name, "detail": detail})
}

pub(crate) fn scope_json(scope: &Scope) -> Value {
    match scope {
        Scope::Firm => json!({"firm": true}),
        Scope::Group(group) => json!({"group": group}),
        Scope::Desk(desk) => json!({"desk": desk}),
    }
}

/// One JSON object with the keys of both, in order.
pub(crate) fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}

/// The name of an enum's variant, as JSON spells it. Empty for a value whose JSON is not a string.
pub(crate) fn word(value: impl Serialize) -> String {
    json!(value).as_str().unwrap_or_default().into()
}

/// A tier, followed by the package if there is one.
pub(crate) fn tier(tier: Tier, package: Option<&str>) -> String {
    package.map_or(tier.to_string(), |package| format!("{tier} {package}"))
}

pub(crate) fn event_json(event: &Event) -> Value {
    let common = json!({
        "kind": event.kind,
        "id": event.id,
        "revision": event.revision,
        "time": event.time,
        "desk": event.desk,
        "subscriber": event.subscriber,
        "skill": event.skill,
        "content_digest": event.content_digest,
    });
    let run = event.run.as_ref().map(|run| {
        json!({
            "run_id": run.id,
            "step": Some(&run.step).filter(|step| !step.is_empty()),
            "called": Some(&run.called).filter(|called| !called.is_empty()),
            "outcome": run.outcome,
            "seconds": run.duration.map(|duration| duration.as_secs_f64()),
            "arguments": run.arguments,
            "output": run.output,
        })
    });
    merged(common, run.unwrap_or_default())
}

/// Whether a copy's subscriber is connected, has stopped, or has dropped off and is expected back.
pub(crate) fn presence(copy: &Awaited) -> &'static str {
    match (copy.connected, copy.stopped) {
        (true, _) => "connected",
        (false, true) => "stopped",
        (false, false) => "dropped",
    }
}
