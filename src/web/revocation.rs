//! Revoking a skill, following the confirmations, and reinstating it.

use std::pin::pin;
use std::time::Duration;

use axum::response::Response;
use futures_util::TryStreamExt;
use maud::html;

use super::page::{Answer, Page};
use super::parts::{
    ROWS, badge, desk_link, digest, empty, figures, live, number, paged, reason_field, sentence, skill_link,
    skill_path, table,
};
use super::skill::{frame, target};
use super::visit::{Visit, link};
use crate::catalog::{Awaited, Revision};
use crate::skill::SkillName;
use crate::state::{Act, Command, Control};

pub(super) async fn form(visit: Visit) -> Answer {
    let (target, state) = (target(&visit)?, visit.coordinator().state_for(&visit.actor, Act::Administer)?);
    let (name, version) =
        (&target.name, visit.coordinator().version(&visit.actor, &target, visit.moment()?).await.ok());
    let revoked = state.revoked.by_name.get(name);
    let body = html! {
        @if revoked.is_none_or(|versions| !versions.contains_key(&None)) {
            form.card method="post" action=(skill_path(name, "/revoke")) {
                h2 { "Revoke " (name) }
                p { "Every desk loses it at once, with the skills that depend on it, whatever is pinned or frozen. It can be reinstated." }
                fieldset {
                    legend { "What to revoke" }
                    label.choice { input type="radio" name="digest" value="" checked; "Every skill of this name, now and later" }
                    @if let Some(version) = &version {
                        label.choice { input type="radio" name="digest" value=(version.skill.content_digest); "Only version " (digest(version.skill.content_digest)) }
                    }
                }
                (reason_field())
                button.danger { "Revoke" }
            }
        }
        @if revoked.is_some() {
            form.card method="post" action=(skill_path(name, "/reinstate")) {
                h2 { "Reinstate " (name) }
                p { "This ends every revocation of the name, and desks get the skill back at once." }
                (reason_field())
                button.primary { "Reinstate" }
            }
        }
    };
    Ok(frame(&visit, &target, "Revoke", body))
}

pub(super) async fn revoke(visit: Visit) -> Answer<Response> {
    let name: SkillName = visit.subject()?;
    let written = visit
        .write(Command::Control(Control::Revoke(crate::state::Revoke {
            name: name.clone(),
            digest: visit.value("digest")?,
        })))
        .await?;
    let next = link("/fleet/confirmations", [("skill", name.to_string()), ("revision", written.revision.to_string())]);
    Ok(Page::after(&written, &next))
}

pub(super) async fn reinstate(visit: Visit) -> Answer<Response> {
    let name: SkillName = visit.subject()?;
    let next = skill_path(&name, "/desks");
    Ok(Page::after(
        &visit.write(Command::Control(Control::Reinstate { name, digest: None, force: false })).await?,
        &next,
    ))
}

pub(super) async fn confirmations(visit: Visit) -> Answer {
    let (state, skill) =
        (visit.coordinator().state_for(&visit.actor, Act::ReadEverything)?, visit.value::<SkillName>("skill")?);
    let revision = visit.value("revision")?.map_or(state.revoked.revision, Revision);
    let tallies = visit.console.watches.confirmations(&visit.actor, revision, Duration::ZERO).await?;
    let (confirmed, _, waiting) = pin!(tallies).try_next().await?.unwrap_or_default();
    let waiting = waiting.unwrap_or_default();
    let all: Vec<_> = waiting.iter().map(|one| (one, false)).chain(confirmed.iter().map(|one| (one, true))).collect();
    let (shown, pages) = paged(&visit, &all, ROWS)?;
    let row = |(one, has_confirmed): &(&Awaited, bool)| {
        let (tone, word) = match (has_confirmed, one.connected) {
            (true, _) => ("good", "confirmed"),
            (_, true) => ("warn", "waiting"),
            _ => ("bad", "dropped, and may still use it"),
        };
        [desk_link(&one.desk), html! { (one.id) }, badge(tone, word)]
    };
    let holds: Vec<_> = state
        .holds()
        .into_iter()
        .filter(|hold| hold.kind == "revocation" && (skill.is_none() || hold.name == skill))
        .collect();
    let body = html! {
        h1 { "Confirmations" @if let Some(name) = &skill { " for " (skill_link(name, None, None)) } }
        (live(html! {
            @if holds.is_empty() { (empty("No such revocation is in force.", "To revoke a skill, open it under Skills.")) } @else {
                ul { @for hold in holds.iter().take(ROWS) { li { (sentence(&hold.detail)) } } }
                (figures([("confirmed", confirmed.len(), "good"), ("not yet", waiting.len(), "warn")]))
                @if all.is_empty() { (empty("No desk is subscribed.", "A desk that connects later is not given the skill.")) } @else {
                    @if waiting.is_empty() { p.notice.good { "Every subscriber has confirmed: " (number(confirmed.len())) " of " (number(all.len())) "." } }
                    (table(["Desk", "Subscriber", "State"], shown.iter().map(row))) (pages)
                }
            }
        }))
    };
    Ok(Page::new("Confirmations", "Fleet", body))
}
