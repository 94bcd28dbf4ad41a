//! Turns a line of the audit into a webhook's body.
//!
//! A body has names, digests and numbers. It has no reason and no fault's details, since those may quote a skill.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::error::{Result, printable};
use crate::model::api::{AuditLine, LogEntry, Proposal, ReleaseState, ServerEvent};
use crate::render::merged;
use crate::server::coordinator::Coordinator;
use crate::server::state::{Action, Actor, EntityKind, ServerEventKind};

/// What a webhook can ask for.
#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Kind {
    Proposal,
    Verdict,
    Release,
    Revocation,
    AllClear,
    Skipped,
    Fork,
}

/// Users' text as a span of code, in which no chat tool reads markup, a mention or a link.
fn literal(text: impl ToString) -> String {
    let text = printable(&text.to_string()).replace('`', "'").replace('\n', " ");
    // Slack reads these three even there.
    format!("`{}`", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

/// `type`, `timestamp` and `data` are as Standard Webhooks advises. Chat tools show `text`.
fn body(event_type: &str, time: Timestamp, text: String, data: Value) -> String {
    json!({"type": event_type, "timestamp": time, "data": data, "text": text, "unfurl_links": false}).to_string()
}

/// `None` if the line is of none of these kinds.
pub(super) async fn of(coordinator: &Coordinator, line: AuditLine, kinds: &[Kind]) -> Result<Option<String>> {
    match line {
        AuditLine::Change(entry) => of_change(coordinator, entry, kinds).await,
        AuditLine::ServerEvent(event) => Ok(of_server_event(event, kinds)),
        AuditLine::Confirmation(_) | AuditLine::Load(_) => Ok(None),
    }
}

/// A revision gives one message at most. An approval is also a step of its release, and may lift a revocation, so it
/// comes as the first of those kinds that the webhook asks for.
fn kind_of(entry: &LogEntry, kinds: &[Kind]) -> Option<Kind> {
    let action = entry.known_action();
    let touches = |kind| entry.touched.iter().any(|touch| touch.entity_kind() == Some(kind));
    let is_step =
        touches(EntityKind::Release) || touches(EntityKind::Proposal) || action == Some(Action::ReleaseProgress);
    let candidates = [
        (Kind::Revocation, touches(EntityKind::Revocation)),
        (Kind::Proposal, action == Some(Action::Propose)),
        (Kind::Verdict, matches!(action, Some(Action::Approve | Action::Waive | Action::Reject))),
        (Kind::Release, is_step),
    ];
    candidates.into_iter().find(|(kind, fits)| *fits && kinds.contains(kind)).map(|(kind, _)| kind)
}

/// Whether an action can have brought a release to this state. One that ended earlier is written again when the server
/// has no more need of it, as when its file is changed back.
fn leads_to(action: Option<Action>, state: ReleaseState) -> bool {
    use Action::*;
    match state {
        ReleaseState::Aborted => matches!(action, Some(ReleaseAbort | Purge)),
        ReleaseState::Rejected => matches!(action, Some(Reject | Purge)),
        ReleaseState::Released => {
            matches!(action, Some(Approve | Waive | ReleaseProgress | ReleaseAdvance | ReleaseForce | ReleaseResume))
        }
        _ => true,
    }
}

async fn of_change(coordinator: &Coordinator, entry: LogEntry, kinds: &[Kind]) -> Result<Option<String>> {
    let Some(kind) = kind_of(&entry, kinds) else { return Ok(None) };
    let action = entry.known_action();
    // Another replica may have sealed a revision that this one has not applied yet.
    coordinator.refresh().await?;
    let state = coordinator.state();
    let LogEntry { revision, time, actor, actor_name, touched, .. } = state.with_names(entry);
    let who = literal(if actor_name.is_empty() { &actor } else { &actor_name });
    let data = json!({"revision": revision, "actor": actor, "actor_name": actor_name});
    // The newest release in a revision is its subject. The others are those that it replaced.
    let releases = coordinator.journal.releases_in(&state, revision, |_| true).await?;
    let release = releases.into_iter().filter(|one| leads_to(action, one.state)).max_by_key(|one| one.id);

    if kind == Kind::Revocation {
        let Some(touch) = touched.iter().find(|touch| touch.entity_kind() == Some(EntityKind::Revocation)) else {
            return Ok(None);
        };
        let (event_type, verb) = match action {
            Some(Action::Revoke | Action::Purge) => ("revocation.made", "revoked"),
            _ => ("revocation.lifted", "reinstated"),
        };
        let skill = touch.name.as_ref().map(literal).unwrap_or_default();
        let which = if touch.content_digest.is_some() { "a version of " } else { "" };
        let proposal = release.filter(|one| one.state == ReleaseState::Released).map(|one| one.id);
        let about =
            json!({"skill": touch.name, "content_digest": touch.content_digest, "desk": null, "proposal": proposal});
        let text = format!("{who} {verb} {which}{skill}, at revision {revision}.");
        return Ok(Some(body(event_type, time, text, merged(data, about))));
    }

    let Some(release) = release else { return Ok(None) };
    let Proposal { id, desk, name, content_digest, .. } = state.proposal_of(&release);
    let unnamed = if release.changes.len() == 1 { "a change" } else { "several changes" };
    let what = name.as_ref().map_or(unnamed.into(), literal);
    let what = desk.as_ref().map_or(what.clone(), |desk| format!("{what} for desk {}", literal(desk)));
    let (now, stage) = (release.state, release.stage + 1);
    let verdict = |verb: &str| format!("{who} {verb} proposal {id}, of {what}.");
    let step = format!("release.{now}");
    let (event_type, text) = match (kind, action) {
        (Kind::Proposal, _) => ("proposal.waiting", format!("Proposal {id} waits for review: {who} proposed {what}.")),
        (Kind::Verdict, Some(Action::Reject)) => ("proposal.rejected", verdict("rejected")),
        (Kind::Verdict, Some(Action::Waive)) => ("proposal.waived", verdict("waived the approval of")),
        (Kind::Verdict, _) if now == ReleaseState::Proposed => {
            let (given, needed) = (release.approvals.len(), release.approvals_needed);
            ("proposal.endorsed", format!("{} It has {given} of the {needed} approvals it needs.", verdict("approved")))
        }
        (Kind::Verdict, _) => ("proposal.approved", verdict("approved")),
        (_, Some(Action::ReleaseForce)) => {
            ("release.forced", format!("{who} forced release {id}, of {what}, past its stages and windows."))
        }
        (_, Some(Action::ReleaseProgress)) if now == ReleaseState::Staged && release.baking_since.is_some() => {
            ("release.baking", format!("Release {id}, of {what}, has begun its bake at stage {stage}."))
        }
        _ if now == ReleaseState::Staged => {
            (&*step, format!("Release {id}, of {what}, is at stage {stage}, by {who}."))
        }
        _ if now == ReleaseState::Aborted && actor == Actor::Controller.id() => {
            (&*step, format!("Release {id}, of {what}, is aborted, since its outcomes were clearly worse."))
        }
        _ => (&*step, format!("Release {id}, of {what}, is {now}, by {who}.")),
    };
    let about = json!({"skill": name, "content_digest": content_digest, "desk": desk, "proposal": id});
    let data = merged(merged(data, about), json!({"state": now, "stage": stage}));
    Ok(Some(body(event_type, time, text, data)))
}

fn of_server_event(event: ServerEvent, kinds: &[Kind]) -> Option<String> {
    let ServerEvent { revision, time, desk, skill, reason, detail, count, .. } = &event;
    let (kind, event_type, text) = match event.known_kind()? {
        ServerEventKind::AllClear => {
            let skill = literal(skill.as_ref()?);
            (
                Kind::AllClear,
                "revocation.cleared",
                format!("All clear for {skill}, revoked at revision {revision}: {detail}."),
            )
        }
        ServerEventKind::Skipped => {
            (Kind::Skipped, "file.skipped", format!("Skipped {}. `skilldesk inventory` says why.", literal(detail)))
        }
        ServerEventKind::Fork => (Kind::Fork, "history.forked", format!("The history has forked: {}", literal(detail))),
        ServerEventKind::Refusal | ServerEventKind::Read | ServerEventKind::Key | ServerEventKind::Gap => return None,
    };
    let data =
        json!({"revision": revision, "skill": skill, "desk": desk, "reason": reason, "detail": detail, "count": count});
    kinds.contains(&kind).then(|| body(event_type, *time, text, data))
}
