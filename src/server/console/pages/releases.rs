//! The releases on their way to desks, and one release with its stages, its outcomes and its changes.

use std::sync::Arc;

use itertools::Itertools;
use jiff::SignedDuration;
use maud::{Markup, html};

use super::review;
use crate::error::{Reason, Result};
use crate::model::api::{Comparison, Proposal, Release, ReleaseState};
use crate::model::catalog::{Scope, Stage};
use crate::render;
use crate::server::console::components::{
    ROWS, badge, desk_link, empty, facts, live, number, paged, reason_field, sentence, skill_path, table, tabs, time,
};
use crate::server::console::layout::{Page, PageResult};
use crate::server::console::request::PageRequest;
use crate::server::state::{Permission, Signature, StoredRelease};

fn state_badge(state: ReleaseState) -> Markup {
    let tone = match state {
        ReleaseState::Released => "good",
        ReleaseState::Paused => "warn",
        ReleaseState::Rejected | ReleaseState::Aborted => "bad",
        ReleaseState::Proposed | ReleaseState::Staged | ReleaseState::Replaced | ReleaseState::Other => "",
    };
    badge(tone, state.to_string())
}

/// What a release waits for and until when, or why it has stopped.
fn status(release: &Release) -> Markup {
    html! { (sentence(&release.detail)) @if let Some(until) = release.until { " That is at " (time(until)) "." } }
}

pub(super) async fn list(request: PageRequest) -> PageResult {
    let with_ended = !request.text("all").is_empty();
    let mut all = request.coordinator().releases(&request.actor, with_ended).await?;
    if with_ended {
        all.reverse();
    }
    let (shown, pages) = paged(&request, &all, ROWS)?;
    let row = |release: &Release| {
        let proposal = &release.proposal;
        [
            html! { a href={ "/releases/" (proposal.id) } { (proposal.id) ": " (review::subject(proposal)) } },
            html! { span.verbatim { (render::actor(&proposal.proposer, &proposal.proposer_name)) } },
            state_badge(release.state),
            html! { span.name { (render::stage(release)) } },
            status(release),
        ]
    };
    let views = [("Open", "/releases".into()), ("Recent", "/releases?all=on".into())];
    let body = html! {
        h1 { "Releases" }
        (tabs(if with_ended { "Recent" } else { "Open" }, views))
        (live(match shown {
            [] => empty("There is no release to show.", "Once the firm's file has `releases` or `windows`, each change is listed here until every desk has it."),
            _ => html! { (table(["Release", "By", "State", "Stage", "Status"], shown.iter().map(row))) (pages) },
        }))
    };
    Ok(Page::new("Releases", "Releases", body))
}

/// The stages of an open release. One that has ended may have gone through those of an earlier policy.
fn stages(request: &PageRequest, release: &Release) -> Markup {
    let state = request.coordinator().state();
    let policy = state.policy().stages.iter().take(release.stages.saturating_sub(1) as usize);
    let row = |(number, stage): (u32, Option<&Stage>)| {
        let progress = match number.cmp(&release.stage) {
            std::cmp::Ordering::Less => badge("good", "passed"),
            std::cmp::Ordering::Equal if release.state != ReleaseState::Proposed => badge("warn", "now"),
            _ => badge("", "to come"),
        };
        let desks = stage.map_or("all others".into(), |stage| stage.desks.iter().join(", "));
        let bake = stage.and_then(|stage| SignedDuration::try_from(stage.bake?).ok());
        let outcomes = stage.map(|stage| stage.min_outcomes).filter(|least| *least > 0);
        let [bake, outcomes] = [bake.map(|bake| format!("{bake:#}")), outcomes.map(|least| least.to_string())];
        [
            html! { (number) },
            html! { (desks) },
            html! { (bake.unwrap_or_default()) },
            html! { (outcomes.unwrap_or_default()) },
            progress,
        ]
    };
    html! {
        @if release.state.is_open() && release.stages > 1 && request.may(Permission::ReadScope(&Scope::Firm)) {
            h2 { "Stages" }
            (table(["Stage", "Desks", "Bake", "Outcomes", "Progress"], (1..).zip(policy.map(Some).chain([None])).map(row)))
        }
    }
}

/// One version's outcomes as a bar, whose red part is the share that failed.
fn bar(version: &str, successes: u64, failures: u64) -> Markup {
    let all = successes + failures;
    let percent = 100.0 * failures as f64 / all.max(1) as f64;
    html! {
        span { (version) }
        svg viewBox="0 0 100 1" preserveAspectRatio="none" aria-hidden="true" {
            @if all > 0 { rect.succeeded width="100" height="1" {} rect.failed width=(format!("{percent:.2}")) height="1" {} }
        }
        span { @if all == 0 { "no outcomes" } @else { (number(failures)) " of " (number(all)) " failed (" (format!("{percent:.0}")) "%)" } }
    }
}

fn outcomes(comparisons: &[Comparison]) -> Markup {
    html! {
        @if !comparisons.is_empty() { h2 { "Outcomes" } }
        @for Comparison { name, new_successes, new_failures, old_successes, old_failures } in comparisons.iter().take(ROWS) {
            figure.card.plot {
                figcaption { a href=(skill_path(name, "/history")) { (name) } }
                (bar("Old", *old_successes, *old_failures)) (bar("New", *new_successes, *new_failures))
            }
        }
        @if comparisons.len() > ROWS { p { "And " (number(comparisons.len() - ROWS)) " more, which " code { "skilldesk release show" } " lists." } }
    }
}

fn approvals(request: &PageRequest, release: &StoredRelease) -> Markup {
    let state = request.coordinator().state();
    let signed = |by: &Signature| html! { (render::actor(&by.actor, &state.name_of(by.who()))) ": " (by.reason) };
    html! {
        @if release.approvals_needed == 0 { "none needed" } @else { (release.real_approvals().len()) " of " (release.approvals_needed) }
        @for approval in release.real_approvals() { div.verbatim { (signed(approval)) } }
        @if let Some(waiver) = release.approvals.last().filter(|_| release.is_waived) { div.verbatim { (badge("warn", "waived")) " by " (signed(waiver)) } }
    }
}

/// The steps that the caller may take with a release that needs no more approvals.
fn steps_form(request: &PageRequest, release: &Release, stored: &StoredRelease) -> Markup {
    let is_admin = request.may(Permission::Administer);
    let may_stop = is_admin || (request.may(Permission::WriteShared) && stored.shared_changes().next().is_some());
    let is = |state| release.state == state;
    html! {
        @if may_stop && release.state.is_open() {
            form.card method="post" action=(request.path) {
                h2 { "Steer it" }
                input type="hidden" name="stage" value=(release.stage);
                (reason_field(request, "steer"))
                div.actions {
                    @if is(ReleaseState::Staged) && is_admin && release.stage < release.stages { button.primary name="verdict" value="advance" { "Advance past stage " (release.stage) } }
                    @if is(ReleaseState::Staged) { button name="verdict" value="pause" { "Pause" } }
                    @if is(ReleaseState::Paused) && is_admin { button.primary name="verdict" value="resume" { "Resume" } }
                    button.danger name="verdict" value="abort" { "Abort" }
                }
                p.quiet { "An abort sends the old version at once to every desk that has the new one. This page then lists those that have not confirmed it." }
            }
        }
    }
}

async fn changes(request: &PageRequest, proposal: &Proposal) -> Result<Markup> {
    match request.coordinator().review(&request.actor, proposal.id).await {
        Ok(details) => review::changes(request, &details).await,
        // A publisher may follow a release, and may not review one.
        Err(error) if error.reason() == Reason::PermissionDenied => {
            Ok(html! { h2 { "Changes" } ul { @for change in &proposal.changes { li.verbatim { (change) } } } })
        }
        Err(error) => Err(error),
    }
}

pub(super) async fn release(request: PageRequest) -> PageResult {
    let id = request.path_parameter()?;
    let coordinator = request.coordinator();
    let subscribers = Arc::clone(request.fleet()).subscribers_and_stopped_copies().await?;
    let release = coordinator.release(&request.actor, id, &subscribers).await?;
    let stored = coordinator.stored_release(&coordinator.state(), &request.actor, id).await?;
    let proposal = &release.proposal;
    let sees_all_desks = request.may(Permission::ReadEverything) || request.may(Permission::Decide(&Scope::Firm));
    let desks = html! {
        @if release.desks.is_empty() && release.state.is_open() && sees_all_desks { "none" }
        @for (index, desk) in release.desks.iter().take(ROWS).enumerate() { @if index > 0 { ", " } (desk_link(desk, "")) }
        @if release.desks.len() > ROWS { ", and " (number(release.desks.len() - ROWS)) " more" }
        @if release.state.is_open() && !sees_all_desks { div.quiet { "Desks that your role may not read are not listed." } }
    };
    let progress = html! {
        p.notice { (state_badge(release.state)) " " (status(&release)) }
        (facts([
            ("Proposed", html! { (time(proposal.time)) " by " (render::actor(&proposal.proposer, &proposal.proposer_name)) }),
            ("Reason", html! { span.verbatim { (proposal.reason) } }),
            ("Approvals", approvals(&request, &stored)),
            ("Stage", html! { (render::stage(&release)) }),
            (if release.state == ReleaseState::Aborted { "May still have it" } else { "Given to" }, desks),
        ]))
        (stages(&request, &release)) (outcomes(&release.outcomes))
    };
    let body = html! {
        h1 { "Release " (id) ": " (review::subject(proposal)) }
        (live(progress))
        @if !request.is_a_poll { (changes(&request, proposal).await?) }
        (review::verdict_form(&request, proposal, &stored)) (steps_form(&request, &release, &stored))
    };
    Ok(Page::new(format!("Release {id}"), "Releases", body))
}
