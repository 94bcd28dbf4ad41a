//! What desks are given under a skill's name: the exact text for one desk, and the version for each.

use std::sync::Arc;

use itertools::Itertools;
use maud::{Markup, html};

use super::skill::SkillPage;
use crate::error::{Reason, Result};
use crate::model::api::{Awaited, DeskSummary, Subscriber};
use crate::model::catalog::{Entry, Hidden, Resolved, Revision, Tier};
use crate::model::prompt;
use crate::model::skill::DeskName;
use crate::render;
use crate::server::console::components::{
    ROWS, badge, desk_link, digest, empty, facts, field, figures, paged, sentence, skill_path, table, time,
};
use crate::server::console::layout::{self, PageResult};
use crate::server::console::request::{PageRequest, link};
use crate::server::coordinator::{CandidateRef, ReadPoint};
use crate::server::state::Permission;

/// The text that a desk's model gets when it loads the skill, with the desk's overlays.
pub(super) async fn text(request: PageRequest) -> PageResult {
    const TAB: &str = "Exact text";
    let page = SkillPage::of(request).await?;
    let SkillPage { request, target, .. } = &page;
    let coordinator = request.coordinator();
    let form = html! {
        form.filters {
            @if page.candidate != CandidateRef::Winner { input type="hidden" name="source" value=(page.candidate); }
            (field(request, "Desk", "desk", "")) (field(request, "As of a time in UTC, or a revision", "at", "2030-01-31 14:32"))
            button { "Show" }
        }
    };
    let Some(desk) = &target.desk else {
        let advice = "Each desk has its own overlays, pins and releases, so the text depends on the desk.";
        return Ok(page.frame(TAB, html! { (form) (empty("Give a desk.", advice)) }));
    };
    let point = page.at.map_or(ReadPoint::Newest, ReadPoint::Past);
    let catalog = coordinator.desk_catalog(&request.actor, desk, point).await?;
    let revision = catalog.position.revision;
    let (entry, skill) = match coordinator.find(&catalog, &target.name) {
        Ok(found) => found,
        Err(error) if matches!(error.reason(), Reason::SkillHidden | Reason::SkillNotFound) => {
            let body = html! { (form) p.notice.bad { "There is no text to show. " (sentence(error.message())) } };
            return Ok(page.frame(TAB, body).status(layout::status(&error)));
        }
        Err(error) => return Err(error.into()),
    };
    page.count_load(&entry, revision);
    let is_shadowed = match &page.candidate {
        CandidateRef::Winner => false,
        CandidateRef::Own => entry.tier != Tier::Agent,
        shared @ CandidateRef::Shared(_) => {
            let candidates = coordinator.explain(&request.actor, &catalog, &target.name, None).candidates;
            candidates.first().is_some_and(|one| CandidateRef::shared(one.package.as_deref(), &one.location) != *shared)
        }
    };
    let text = prompt::loaded(&coordinator.load(Arc::clone(&entry), &skill).await?, prompt::DEFAULT_FILES);
    let until = match page.at {
        Some(at) => coordinator.end_of(at).await?.to_string(),
        None => String::new(),
    };
    let filters = [("desk", desk.to_string()), ("until", until), ("loads", "on".into())];
    let body = html! {
        (form)
        @if is_shadowed { p.notice.warn { "The skill that you opened is shadowed. This is the one that the desk is given under its name." } }
        (facts([
            ("Revision", html! { (revision) }),
            ("From", html! { (render::tier(entry.tier, entry.package.as_deref())) }),
            ("Version", digest(entry.content_digest)),
            ("Description", html! { span.verbatim { (entry.description()) } }),
        ]))
        pre.card.exact { (text) }
        p.quiet {
            "This is what the desk's catalog gave for a load at that revision. A subscriber that lagged had an earlier one."
            @if request.may(Permission::ReadEverything) { " " a href=(link("/audit", filters)) { "See what this desk confirmed and loaded" } "." }
        }
    };
    Ok(page.frame(TAB, body))
}

/// How what a desk is given under the name compares with the page's skill.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Likeness {
    Same,
    OtherVersion,
    OtherSkill,
    Hidden,
}

/// `ours` is the page's skill, if there is one at that time.
fn likeness(page: &SkillPage, ours: Option<&Entry>, desk: &DeskName, resolved: &Resolved) -> Likeness {
    let Resolved::Usable(theirs) = resolved else { return Likeness::Hidden };
    let is_from_same_source = |ours: &Entry| {
        (ours.tier, &ours.package) == (theirs.tier, &theirs.package)
            && (ours.tier != Tier::Agent || page.target.desk.as_ref() == Some(desk))
    };
    match ours {
        Some(ours) if !is_from_same_source(ours) => Likeness::OtherSkill,
        Some(ours) if ours.content_digest == theirs.content_digest => Likeness::Same,
        None if theirs.tier == Tier::Agent => Likeness::OtherSkill,
        _ => Likeness::OtherVersion,
    }
}

fn given(page: &SkillPage, desk: &DeskName, resolved: &Resolved, likeness: Likeness) -> Markup {
    let label = match likeness {
        Likeness::Same => badge("good", "this version"),
        Likeness::OtherVersion => badge("warn", "another version"),
        Likeness::OtherSkill => badge("warn", "another skill"),
        Likeness::Hidden => badge("bad", "hidden"),
    };
    let to =
        link(&skill_path(&page.target.name, ""), [("desk", desk.to_string()), ("at", page.request.text("at").into())]);
    html! {
        (label) " "
        @match resolved {
            Resolved::Hidden(hidden) => (sentence(&hidden.detail)),
            Resolved::Usable(entry) => { a href=(to) { (render::tier(entry.tier, entry.package.as_deref())) " " (digest(entry.content_digest)) } }
        }
    }
}

/// Compares what a subscriber had, by its ack of a revision, with what its desk is given.
async fn confirmation(
    page: &SkillPage,
    (desk, resolved): (&DeskName, &Resolved),
    acked: Option<Revision>,
    hidden: &[Hidden],
) -> Result<Markup> {
    let SkillPage { request, target, .. } = page;
    let Some(acked) = acked else { return Ok(html! { (badge("warn", "not confirmed")) " It has confirmed nothing." }) };
    let has = request.coordinator().usable_at(&request.actor, desk, &target.name, acked).await?;
    let is_given = resolved.clone().usable().ok();
    let unmet = hidden.iter().find(|hidden| hidden.name == target.name);
    Ok(match (&has, &is_given, unmet) {
        (None, None, _) => html! { (badge("good", "confirmed")) " It does not have it." },
        (None, Some(_), _) => html! { (badge("warn", "not confirmed")) " It does not have it yet." },
        (Some(_), _, Some(unmet)) if unmet.is_for_folder() => badge("bad", "its folder differed"),
        (Some(_), _, Some(unmet)) => html! { (badge("bad", "its machine hides it")) " It is " (unmet.detail) "." },
        (Some(has), Some(is_given), None) if has.digest == is_given.digest => badge("good", "confirmed"),
        (Some(has), Some(is_given), None) if has.content_digest == is_given.content_digest => {
            html! { (badge("warn", "not confirmed")) " It has the same files, with other overlays." }
        }
        (Some(has), _, None) => {
            html! { (badge("warn", "not confirmed")) " It still has " (digest(has.content_digest)) "." }
        }
    })
}

/// A line for each of a desk's subscribers, and one for its absent copies.
async fn confirmations_now(
    page: &SkillPage,
    of: (&DeskName, &Resolved),
    all: &[Subscriber],
    absent: &[Awaited],
) -> Result<Markup> {
    let absent = absent.iter().filter(|copy| copy.desk == *of.0).count();
    let mut lines = Vec::new();
    for one in all.iter().filter(|one| one.desk == *of.0) {
        let state = match one.differences.contains(&page.target.name) {
            true => badge("bad", "its folder differs"),
            false => confirmation(page, of, one.acked_revision, &one.hidden).await?,
        };
        lines.push(
            html! { div { span.name { (one.id) } " " (state) @if !one.connected { " " (badge("bad", "dropped")) } } },
        );
    }
    Ok(html! { @if lines.is_empty() { span.quiet { "It has no subscriber." } } @for line in lines { (line) }
        @if absent > 0 {
            div { a href=(link("/fleet", [("desk", of.0.to_string())])) { "Absent copies" } " that may have an older catalog: " (badge("warn", absent)) }
        }
    })
}

/// Which subscribers a desk had in the past is not stored, so this shows the last ack that any had sent by then.
async fn confirmation_then(page: &SkillPage, of: (&DeskName, &Resolved), until: jiff::Timestamp) -> Result<Markup> {
    let request = &page.request;
    if !request.may(Permission::ReadEverything) {
        return Ok(html! { span.quiet { "Past confirmations are for admins and auditors." } });
    }
    let Some(ack) = request.coordinator().last_ack(&request.actor, of.0, until).await? else {
        return Ok(html! { span.quiet { "None is on record." } });
    };
    let state = confirmation(page, of, Some(ack.revision), &ack.hidden).await?;
    let all = link("/audit", [("desk", of.0.to_string()), ("until", until.to_string())]);
    Ok(
        html! { span.name { (ack.subscriber) } " " (state) div.quiet { "The desk's last by then, at " a href=(all) { (time(ack.time)) } } },
    )
}

pub(super) async fn desks(request: PageRequest) -> PageResult {
    let page = SkillPage::of(request).await?;
    let SkillPage { request, target, revision, .. } = &page;
    let coordinator = request.coordinator();
    let desks = coordinator.desks(&request.actor, request.fleet().connected().await?)?;
    let known = coordinator.resolve_for_desks(&request.actor, &target.name, desks, *revision).await?;
    let ours = coordinator.entry_of(&request.actor, target, &page.candidate, *revision).await?;
    let compared = |(desk, resolved): &'_ (DeskSummary, Option<Resolved>)| {
        resolved.as_ref().map(|resolved| likeness(&page, ours.as_deref(), &desk.name, resolved))
    };
    let mut all = known.iter().filter_map(|one| Some((&one.0, one.1.as_ref()?, compared(one)?))).collect_vec();
    let counts = all.iter().counts_by(|(.., likeness)| *likeness);
    let count = |likeness| counts.get(&likeness).copied().unwrap_or_default();
    // The exceptions come first.
    all.sort_by_key(|(.., likeness)| count(*likeness));
    let (shown, pages) = paged(request, &all, ROWS)?;

    let subscribers = request.fleet().subscribers(None).await?;
    let absent = request.fleet().absent(&request.actor, None, None).await?;
    let mut rows = Vec::new();
    for (desk, resolved, likeness) in shown {
        let confirmed = match page.at {
            Some(at) => confirmation_then(&page, (&desk.name, resolved), coordinator.end_of(at).await?).await?,
            None => confirmations_now(&page, (&desk.name, resolved), &subscribers, &absent).await?,
        };
        let group = html! { (desk.group.iter().join("")) };
        rows.push([
            desk_link(&desk.name, request.text("at")),
            group,
            given(&page, &desk.name, resolved, *likeness),
            confirmed,
        ]);
    }
    let body = html! {
        @if all.is_empty() { (empty("No known desk is given it.", "A desk is known once it subscribes, or has settings or skills of its own.")) } @else {
            (figures([
                ("this version", count(Likeness::Same), "good"),
                ("another", count(Likeness::OtherVersion) + count(Likeness::OtherSkill), "warn"),
                ("hidden", count(Likeness::Hidden), "warn"),
                ("none", known.len() - all.len(), ""),
            ]))
            @if page.at.is_some() { p.quiet { "These are the desks that are known now, with what each was given then." } }
            (table(["Desk", "Group", "Given", "Confirmed"], rows)) (pages)
        }
    };
    Ok(page.frame("Desks", body))
}
