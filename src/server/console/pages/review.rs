//! The queue of proposals, one proposal, and its verdict.

use axum::response::Response;
use maud::{Markup, html};

use super::files;
use crate::error::{Error, Reason, Result};
use crate::model::api::{Proposal, ReleaseState, Verdict};
use crate::model::skill::DeskName;
use crate::render;
use crate::server::console::components::{
    self, ROWS, badge, desk_link, digest, empty, facts, field, live, paged, reason_field, skill_path, table, time,
};
use crate::server::console::diff;
use crate::server::console::layout::{Page, PageResult};
use crate::server::console::request::{PageRequest, link};
use crate::server::coordinator::{Extent, ProposalDetails};
use crate::server::state::{Permission, StoredRelease, Verb};

/// The one skill that a proposal is about, or else its first change.
pub(super) fn subject(proposal: &Proposal) -> String {
    let first_change = || render::brief(proposal.changes.first().map_or("", String::as_str)).to_string();
    proposal.name.as_ref().map_or_else(first_change, ToString::to_string)
}

fn desk_or_firm(proposal: &Proposal) -> Markup {
    proposal.desk.as_ref().map_or_else(|| html! { span.quiet { "All or several desks" } }, |desk| desk_link(desk, ""))
}

fn state_badge(proposal: &Proposal) -> Markup {
    match proposal.verdict {
        Verdict::Approved if proposal.approved_by.is_empty() || proposal.waived => {
            badge("warn", render::verdict(proposal))
        }
        Verdict::Approved => badge("good", "approved"),
        Verdict::Rejected => badge("bad", "rejected"),
        _ if proposal.stale => badge("warn", "stale"),
        _ => badge("", "waiting"),
    }
}

pub(super) async fn queue(request: PageRequest) -> PageResult {
    let desk = request.value::<DeskName>("desk")?.or(request.own_desk().cloned());
    let mut all = request.coordinator().proposals(&request.actor, desk.clone(), desk.is_some()).await?;
    // Pending proposals come oldest first, and then the decided ones newest first.
    all.sort_by_key(|one| if one.verdict == Verdict::Pending { (false, one.id) } else { (true, !one.id) });
    let (shown, pages) = paged(&request, &all, ROWS)?;
    let row = |one: &Proposal| {
        let name = html! { a href={ "/review/" (one.id) } { (one.id) ": " (subject(one)) } };
        let action =
            html! { span.name { (one.action) } div.quiet { "by " (render::actor(&one.proposer, &one.proposer_name)) } };
        let reason = html! { span.clamp { (one.reason) } };
        [name, desk_or_firm(one), action, reason, time(one.time), state_badge(one)]
    };
    let body = html! {
        h1 { "Review" }
        @if request.own_desk().is_none() { form.filters { (field(&request, "One desk, with its decided proposals", "desk", "")) button { "Filter" } } }
        (live(match shown {
            [] => empty("Nothing waits for review.", "A change that the firm's policy wants approved waits here for a verdict. So does what an agent writes, after `skilldesk desk set --firm --review on`."),
            _ => html! { (table(["Proposal", "Desk", "Action", "Reason", "Proposed", "State"], shown.iter().map(row))) (pages) },
        }))
    };
    Ok(Page::new("Review", "Review", body))
}

/// The form for a pending proposal, if the caller may decide it.
pub(super) fn verdict_form(request: &PageRequest, proposal: &Proposal, release: &StoredRelease) -> Markup {
    if proposal.verdict != Verdict::Pending {
        return Markup::default();
    } else if !request.may(Permission::Decide(&release.scope())) {
        return html! { p.quiet { "It waits for a reviewer or an admin." } };
    }
    let is_own = request.coordinator().state().check_approver(&request.actor, release).is_err();
    html! {
        form.card method="post" action=(request.path) {
            h2 { "Your verdict" }
            @if is_own { p { "This was proposed or approved by you, or with a token that counts as you, so someone else must approve it." } }
            (reason_field(request, "verdict"))
            div.actions {
                button.primary name="verdict" value="approve" disabled[proposal.stale || is_own] { "Approve" }
                button.danger name="verdict" value="reject" { "Reject" }
            }
        }
    }
}

/// All that an approval covers: the flags, the changes in words, and the files' differences.
pub(super) async fn changes(request: &PageRequest, details: &ProposalDetails) -> Result<Markup> {
    let ProposalDetails { release, changes, flags, files, extent, .. } = details;
    let has_skills = release.changes.iter().any(|change| change.before.version().or(change.after.version()).is_some());
    let download = |path: &str| link(&format!("/review/{}/download", release.id), [("path", path.into())]);
    Ok(html! {
        (components::flags(flags))
        h2 { "Changes" }
        @if release.slot.desk.is_none() { ul { @for change in changes { li.verbatim { (change) } } } }
        @if files.is_empty() && has_skills { (empty("Its files cannot be shown.", "The skill has been purged, or is revoked and only for admins and auditors to read.")) }
        @if *extent == Extent::Whole { p.notice.warn { "Nobody has reviewed the earlier version, so all of the skill is shown. Files that do not change are shown as new." } }
        (diff::render(request, files, *extent, flags, download).await?)
    })
}

pub(super) async fn proposal(request: PageRequest) -> PageResult {
    let details = request.coordinator().review(&request.actor, request.path_parameter()?).await?;
    let ProposalDetails { release, proposal, .. } = &details;
    let Proposal { id, desk, name, verdict, .. } = proposal;
    let decided = match (verdict, release.state) {
        (Verdict::Approved, _) if proposal.waived => "Waived",
        (Verdict::Approved, _) => "Approved",
        (_, ReleaseState::Replaced) => "Replaced",
        (_, ReleaseState::Aborted) => "Aborted",
        _ => "Rejected",
    };
    let body = html! {
        h1 { "Proposal " (id) ": " (subject(proposal)) " " (state_badge(proposal)) }
        @if !proposal.reviewer.is_empty() {
            div.notice.good[*verdict == Verdict::Approved && !proposal.waived] {
                p.verbatim { (decided) " by " (render::actor(&proposal.reviewer, &proposal.reviewer_name)) ": " (proposal.verdict_reason) }
                p {
                    a href="/review" { "Back to the queue" }
                    @if let (Verdict::Approved, Some(desk), true) = (verdict, desk, request.may(Permission::ReadFleet)) { " · " a href=(link("/fleet", [("desk", desk.to_string())])) { "See whether the desk has it" } }
                }
            }
        }
        @if proposal.stale { p.notice.warn { "What it changes has been changed since this was proposed, so it can only be rejected." } }
        (facts([
            ("Desk", desk_or_firm(proposal)),
            ("Skill", html! { @if let Some(name) = name { a href=(link(&skill_path(name, "/history"), [("desk", itertools::join(&release.slot.desk, ""))])) { (name) } } }),
            ("Action", html! { (proposal.action) }),
            ("Proposed", html! { (time(proposal.time)) " by " (render::actor(&proposal.proposer, &proposal.proposer_name)) }),
            ("Reason", html! { span.verbatim { (proposal.reason) } }),
            ("New version", proposal.content_digest.map(digest).unwrap_or_default()),
            ("Approvals", html! { (render::approvals(proposal)) }),
            ("Release", html! { a href={ "/releases/" (id) } { (release.state) } }),
        ]))
        (changes(&request, &details).await?)
        (verdict_form(&request, proposal, release))
    };
    Ok(Page::new(format!("Proposal {id}"), "Review", body))
}

/// One of the proposal's new files.
pub(super) async fn download(request: PageRequest) -> PageResult<Response> {
    let pairs = request.coordinator().review(&request.actor, request.path_parameter()?).await?.files;
    let file =
        pairs.iter().filter_map(|pair| pair.as_ref().right()).find(|file| file.path == request.untrimmed("path"));
    let file = file.ok_or_else(|| Error::new(Reason::FileNotFound, "the proposal brings no such file"))?;
    files::attachment(&request, file).await
}

/// Gives a verdict on a release, or steers it, and leads back to the page that the form was on.
pub(super) async fn decide(request: PageRequest) -> PageResult<Response> {
    let verb = match request.text("verdict") {
        "approve" => Verb::Approve,
        "reject" => Verb::Reject,
        "advance" => Verb::Advance,
        "pause" => Verb::Pause,
        "resume" => Verb::Resume,
        "abort" => Verb::Abort,
        _ => return Err(Error::invalid("the verdict must be approve, reject, advance, pause, resume or abort").into()),
    };
    let id = request.path_parameter()?;
    let coordinator = request.coordinator();
    let command = coordinator.release_command(&request.actor, id, verb).await?;
    // A bake may end while the page is open, and an advance would then end a stage that its sender has not seen.
    if verb == Verb::Advance {
        let stage = coordinator.release(&request.actor, id, &[]).await?.stage;
        if request.value("stage")? != Some(stage) {
            let message = format!("this release is in stage {stage} by now, so it was not advanced again");
            return Err(Error::new(Reason::Overtaken, message).into());
        }
    }
    Ok(Page::after_write(&request.write(command).await?, &request.path))
}
