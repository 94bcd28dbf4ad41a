//! Revoking a skill, following the confirmations, and reinstating it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use futures_util::TryStreamExt;
use maud::{Markup, html};

use super::fleet::{copy_desk, copy_location, copy_name, expiry, write_off_link};
use super::skill::SkillPage;
use crate::model::api::{Awaited, Revocation};
use crate::model::catalog::{Revision, StoredRevocation};
use crate::model::skill::{Digest, SkillName};
use crate::render;
use crate::server::console::components::{
    ROWS, badge, digest, empty, figures, live, number, paged, reason_field, skill_link, skill_path, table,
};
use crate::server::console::layout::{Page, PageResult};
use crate::server::console::request::{PageRequest, link};
use crate::server::fleet::ConfirmationReport;
use crate::server::state::{Command, Control, Permission, Revoke};

pub(super) async fn form(request: PageRequest) -> PageResult {
    let page = SkillPage::of(request).await?;
    let SkillPage { request, target, .. } = &page;
    let name = &target.name;
    let state = request.coordinator().state_for(&request.actor, Permission::Administer)?;
    // A draft keeps the version that was chosen, even if the skill has changed since.
    let chosen = request.draft("revoke").and_then(|draft| draft.fields.get("digest")?.parse().ok());
    let version = chosen.or(page.version().await.ok().map(|version| version.skill.content_digest));
    let revoked = state.revoked.by_name.get(name);
    let body = html! {
        @if revoked.is_none_or(|versions| !versions.contains_key(&None)) {
            form.card method="post" action=(skill_path(name, "/revoke")) {
                h2 { "Revoke " (name) }
                p { "Every desk loses it at once, with the skills that depend on it, whatever is pinned or frozen. It can be reinstated." }
                fieldset {
                    legend { "What to revoke" }
                    label.choice { input type="radio" name="digest" value="" checked[chosen.is_none()]; "Every skill of this name, now and later" }
                    @if let Some(version) = version {
                        label.choice { input type="radio" name="digest" value=(version) checked[chosen.is_some()]; "Only version " (digest(version)) }
                    }
                }
                (reason_field(request, "revoke"))
                button.danger { "Revoke" }
            }
        }
        @if revoked.is_some() {
            form.card method="post" action=(skill_path(name, "/reinstate")) {
                h2 { "Reinstate " (name) }
                p { "This ends every revocation of the name, and desks get the skill back at once." }
                (reason_field(request, "reinstate"))
                button.primary { "Reinstate" }
            }
        }
    };
    Ok(page.frame("Revoke", body))
}

pub(super) async fn revoke(request: PageRequest) -> PageResult<Response> {
    let name: SkillName = request.path_parameter()?;
    let revoke = Revoke::new(name.clone(), request.value("digest")?);
    let written = request.write(Command::Control(Control::Revoke(revoke))).await?;
    Ok(Page::after_write(&written, &confirmations_link(&name, written.revision)))
}

pub(super) async fn reinstate(request: PageRequest) -> PageResult<Response> {
    let name: SkillName = request.path_parameter()?;
    let next = skill_path(&name, "/desks");
    let written = request.write(Command::Control(Control::Reinstate { name, digest: None, force: false })).await?;
    Ok(Page::after_write(&written, &next))
}

fn confirmations_link(name: &SkillName, revision: Revision) -> String {
    link("/fleet/confirmations", [("skill", name.to_string()), ("revision", revision.to_string())])
}

/// Lists the copies of the one revocation that matches or, if several match, each revocation's counts.
pub(super) async fn confirmations(request: PageRequest) -> PageResult {
    let state = request.coordinator().state_for(&request.actor, Permission::ReadEverything)?;
    let skill = request.value::<SkillName>("skill")?;
    let revision = request.value("revision")?.map(Revision);
    let is_match = |revoked: &&StoredRevocation| {
        revision.is_none_or(|revision| revision == revoked.revision)
            && skill.as_ref().is_none_or(|name| *name == revoked.name)
    };
    let content = match state.revoked.all().filter(is_match).collect::<Vec<_>>()[..] {
        [] => empty("No such revocation is in force.", "To revoke a skill, open it under Skills."),
        [revoked] => copies(&request, revoked).await?,
        _ => counts(&request, skill.as_ref()).await?,
    };
    let body = html! {
        h1 { "Confirmations" @if let Some(name) = &skill { " for " (skill_link(name, None, "")) } }
        (live(content))
    };
    Ok(Page::new("Confirmations", "Fleet", body))
}

fn which_version(content_digest: Option<Digest>) -> Markup {
    html! { @match content_digest { Some(version) => { "Version " (digest(version)) }, None => "Every version" } }
}

async fn counts(request: &PageRequest, skill: Option<&SkillName>) -> PageResult<Markup> {
    let mut all: Vec<_> = Arc::clone(request.fleet()).revocations(&request.actor).await?.try_collect().await?;
    all.retain(|one| skill.is_none_or(|name| *name == one.name));
    all.sort_by_key(|one| one.unconfirmed_count == 0);
    let (shown, pages) = paged(request, &all, ROWS)?;
    let row = |one: &Revocation| {
        let name = html! { a href=(confirmations_link(&one.name, one.revision)) { (one.name) } };
        let unconfirmed = match one.unconfirmed_count {
            0 => badge("good", "none"),
            count => badge("bad", count.to_string()),
        };
        [
            name,
            which_version(one.content_digest),
            html! { (one.confirmed_count) },
            unconfirmed,
            html! { (one.written_off_count) },
        ]
    };
    Ok(
        html! { (table(["Skill", "Revoked", "Confirmed", "Unconfirmed", "Written off"], shown.iter().map(row))) (pages) },
    )
}

async fn copies(request: &PageRequest, revoked: &StoredRevocation) -> PageResult<Markup> {
    let reports = Arc::clone(request.fleet()).confirmations(request.actor.clone(), revoked.revision, Duration::ZERO);
    let ConfirmationReport { confirmed, unconfirmed, written_off_count, .. } =
        pin!(reports).try_next().await?.unwrap_or_default();
    let waiting = unconfirmed.unwrap_or_default();
    let all: Vec<_> = waiting.iter().map(|one| (one, false)).chain(confirmed.iter().map(|one| (one, true))).collect();
    let (shown, pages) = paged(request, &all, ROWS)?;
    let row = |(one, has_confirmed): &(&Awaited, bool)| {
        let state = match (has_confirmed, one.connected) {
            (true, _) => badge("good", "confirmed"),
            (_, true) => badge("warn", "waiting"),
            _ => badge("bad", format!("{}, and may still use it", render::presence(one))),
        };
        let expires = if *has_confirmed || one.connected {
            Markup::default()
        } else {
            html! { (expiry(one)) (write_off_link(request, one)) }
        };
        [copy_desk(one), copy_name(one), copy_location(one), state, expires]
    };
    Ok(html! {
        p { (which_version(revoked.digest)) " of " (revoked.name) " is revoked, as of revision " (revoked.revision) "." }
        (figures([("confirmed", confirmed.len(), "good"), ("not yet", waiting.len(), "warn")]))
        @if written_off_count > 0 {
            p.notice.warn { "Copies written off since the revocation: " (number(written_off_count)) ". " a href="/audit" { "The audit" } " has each write-off." }
        }
        @if all.is_empty() { (empty("No copy is awaited.", "A desk that connects later is not given the skill.")) } @else {
            @if waiting.is_empty() { p.notice.good { "Every copy " @if written_off_count > 0 { "that is still tracked " } "has confirmed: " (number(confirmed.len())) " of " (number(all.len())) "." } }
            @else if waiting.iter().any(|one| !one.connected) {
                p.notice.warn { "Start each absent copy again, or wait until it expires. If it is gone for good, an admin can write it off." }
            }
            (table(["Desk", "Copy", "Where", "State", "Expires"], shown.iter().map(row))) (pages)
        }
        p.quiet { "A copy that has expired, or that was written off before the revocation, is not counted." }
    })
}
