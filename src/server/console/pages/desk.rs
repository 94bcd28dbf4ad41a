//! One desk, now or at a past time: its catalog, what is hidden from it, and the rules behind both.

use std::sync::Arc;

use itertools::Itertools;
use maud::{Markup, html};

use crate::error::{Reason, Result};
use crate::model::api::Moment;
use crate::model::catalog::{Entry, Hidden, Overlay, Resolved, Revision, Scope, ScopeData, Settings};
use crate::model::skill::{DeskName, SkillName};
use crate::render;
use crate::server::console::components::{
    ROWS, badge, digest, empty, facts, field, number, paged, past_notice, sentence, skill_link, skill_path, table,
    tabs, unknown_desk_notice,
};
use crate::server::console::layout::{Page, PageResult};
use crate::server::console::request::{PageRequest, link};
use crate::server::coordinator::{CandidateRef, DeskCatalog, ReadPoint};
use crate::server::state::Permission;

/// The desk that a page is about, as of the time that the request asks for.
struct DeskPage {
    desk: DeskName,
    catalog: DeskCatalog,
    /// The field `at`, for links. Empty for the present.
    at: String,
    notice: Markup,
}

impl DeskPage {
    async fn of(request: &PageRequest) -> Result<Self> {
        let desk = request.path_parameter()?;
        let coordinator = request.coordinator();
        let point = request.moment()?.map_or(ReadPoint::Newest, ReadPoint::Past);
        let catalog = match coordinator.desk_catalog(&request.actor, &desk, point).await {
            // A retired desk is served nothing, but its past can be read, up to the newest revision.
            Err(error) if error.reason() == Reason::DeskRetired => {
                let newest = Moment::Revision(coordinator.state().head.revision);
                coordinator.desk_catalog(&request.actor, &desk, ReadPoint::Past(newest)).await?
            }
            other => other?,
        };
        let at = match request.text("at") {
            "" if catalog.is_past => catalog.position.revision.to_string(),
            asked => asked.into(),
        };
        Ok(Self { notice: unknown_desk_notice(request, &desk).await?, desk, catalog, at })
    }

    fn link(&self, name: &SkillName) -> Markup {
        skill_link(name, Some(&self.desk), &self.at)
    }

    fn frame(&self, request: &PageRequest, tab: &str, body: Markup) -> Page {
        let desk = &self.desk;
        let revision = self.catalog.position.revision;
        let view = |tab, path| (tab, request.link_keeping(&format!("/desks/{desk}{path}"), &["at"]));
        let rules =
            request.may(Permission::ReadScope(&Scope::Desk(desk.clone()))).then(|| view("Overlays and pins", "/rules"));
        let elsewhere = [
            ("Subscribers", "/fleet", Permission::ReadFleet),
            ("Proposals", "/review", Permission::ReadOwn(desk)),
            ("Audit", "/audit", Permission::ReadEverything),
        ];
        let body = html! {
            div.title {
                h1 { "Desk " (desk) }
                nav aria-label="More about this desk" {
                    @if self.catalog.is_past { span.quiet { "Current:" } }
                    @for (name, path, _) in elsewhere.into_iter().filter(|one| request.may(one.2)) { a href=(link(path, [("desk", desk.to_string())])) { (name) } }
                    @if request.may(Permission::ReadEverything) { a href={ "/desks/" (desk) "/evidence" } { "Evidence" } }
                }
            }
            @if let Err(error) = request.coordinator().state().in_service(desk) { p.notice.warn { (badge("", "now")) " " (sentence(error.message())) } }
            (tabs(tab, [view("Catalog", ""), view("Hidden", "/hidden")].into_iter().chain(rules)))
            form.filters {
                @if tab == "Catalog" { div.wide { (field(request, "Search", "q", "A skill's name, or what it does")) } }
                (field(request, "As of a time in UTC, or a revision", "at", "2030-01-31 14:32")) button { "Show" }
            }
            @if let Ok(Some(at)) = request.moment() { (past_notice(at, revision, &request.path)) }
            (self.notice)
            (body)
        };
        Page::new(format!("Desk {desk}: {tab}"), "Desks", body)
    }
}

pub(super) async fn catalog(request: PageRequest) -> PageResult {
    let page = DeskPage::of(&request).await?;
    let usable = page.catalog.resolved().filter_map(|resolved| resolved.usable().ok()).collect_vec();
    let by_tier = usable.iter().sorted_by_key(|entry| entry.tier).collect_vec();
    let searchable = |entry: &&Arc<Entry>| page.catalog.find(entry.name()).ok();
    let (found, warning) = request.coordinator().search_among(by_tier, request.text("q"), searchable).await?;
    let (shown, pages) = paged(&request, &found, ROWS)?;
    let row = |entry: &&Arc<Entry>| {
        [
            html! { (page.link(entry.name())) @if !entry.note.is_empty() { " " (badge("", "note")) } @if entry.featured { " " (badge("", "featured")) } },
            html! { span.name { (render::tier(entry.tier, entry.package.as_deref())) } },
            digest(entry.content_digest),
            html! { span.clamp { (entry.description()) } },
        ]
    };
    let body = html! {
        @if let Some(warning) = warning { p.notice.warn { (sentence(&warning)) } }
        @if usable.is_empty() { (empty("This desk has no skills.", "Look under Hidden for any that are kept from it, or add some with `skilldesk install FOLDER`.")) }
        @else if found.is_empty() { (empty("No skill of this desk matches.", "Try other words, or look under Hidden.")) }
        @else {
            p.quiet { (number(found.len())) " of " (number(usable.len())) " skills, at revision " (page.catalog.position.revision) }
            (table(["Skill", "From", "Version", "Description"], shown.iter().map(row))) (pages)
        }
    };
    Ok(page.frame(&request, "Catalog", body))
}

pub(super) async fn hidden(request: PageRequest) -> PageResult {
    let page = DeskPage::of(&request).await?;
    // Each hidden skill, with the subscriber whose machine hides it, or `None` if the catalog does.
    let if_hidden = |one| if let Resolved::Hidden(hidden) = one { Some((hidden, None)) } else { None };
    let mut all = page.catalog.resolved().filter_map(if_hidden).collect_vec();
    if !page.catalog.is_past && request.may(Permission::ReadFleet) {
        for one in request.fleet().subscribers(Some(&page.desk)).await? {
            all.extend(one.hidden.into_iter().map(|hidden| (hidden, Some(one.id.clone()))));
        }
    }
    let (shown, pages) = paged(&request, &all, ROWS)?;
    let own_version = |name| {
        let which =
            [("desk", page.desk.to_string()), ("source", CandidateRef::Own.to_string()), ("at", page.at.clone())];
        link(&skill_path(name, ""), which)
    };
    let shadowed = page.catalog.shadowed().collect_vec();
    let row = |(hidden, subscriber): &(Hidden, Option<String>)| {
        let why = html! { @match subscriber { Some(id) => { "The machine of subscriber " (id) " is " (hidden.detail) "." } None => (sentence(&hidden.detail)) } };
        [page.link(&hidden.name), badge("warn", render::word(hidden.reason)), why]
    };
    let body = match shown {
        [] => empty(
            if page.catalog.is_past {
                "The coordinator hid nothing from this desk then."
            } else {
                "Nothing is hidden from this desk."
            },
            "A skill is listed here, with the reason, when a list, a policy, a revocation or the desk's own machine keeps it out.",
        ),
        _ => html! { (table(["Skill", "Reason", "Why"], shown.iter().map(row))) (pages) },
    };
    let body = html! {
        (body)
        @if page.catalog.is_past { p.quiet { "A skill that has been purged since is listed here, though the desk may have had it then. What a subscriber's own machine hid is not listed. A skill's Desks tab has both as they were." } }
        @if !shadowed.is_empty() {
            h2 { "Own skills that the firm's shadow" }
            ul { @for name in shadowed { li { a href=(own_version(name)) { (name) } " " (badge("warn", "shadowed")) } } }
        }
    };
    Ok(page.frame(&request, "Hidden", body))
}

fn settings(settings: &Settings) -> Markup {
    let Settings {
        group,
        allow,
        deny,
        capabilities,
        tools,
        declared_desks_only,
        state,
        review,
        allowed_secrets,
        labels,
        releases,
        windows,
        featured,
    } = settings;
    let as_json =
        |field: &str, is_set: bool| html! { @if is_set { span.verbatim { (serde_json::json!(settings)[field]) } } };
    fn list<T: std::fmt::Display>(items: &Option<Vec<T>>) -> Markup {
        html! { @if let Some(items) = items { @if items.is_empty() { "none" } (items.iter().join(", ")) } }
    }
    let switch = |is_on: &Option<bool>| html! { @if let Some(is_on) = is_on { (if *is_on { "on" } else { "off" }) } };
    facts([
        ("Group", html! { (group.iter().join("")) }),
        ("Labels", html! { (labels.iter().flatten().map(|(key, value)| format!("{key}={value}")).join(", ")) }),
        ("Allow", list(allow)),
        ("Deny", list(deny)),
        ("Featured", list(featured)),
        ("Capabilities", list(capabilities)),
        ("Tools", list(tools)),
        ("Review", switch(review)),
        ("Releases", as_json("releases", releases.is_some())),
        ("Windows", as_json("windows", windows.is_some())),
        ("Allowed secrets", list(allowed_secrets)),
        ("Declared desks only", switch(declared_desks_only)),
        ("State", html! { (state.map(render::word).unwrap_or_default()) }),
    ])
}

fn overlay(Overlay { description, note, examples }: &Overlay) -> Markup {
    let text = |text: &Option<String>| html! { @if let Some(text) = text { span.verbatim { (text) } } };
    let examples =
        html! { @for example in examples.iter().flatten() { div.verbatim { (example.input) " → " (example.output) } } };
    facts([("Description", text(description)), ("Note", text(note)), ("Examples", examples)])
}

enum ScopeRule<'a> {
    Settings(&'a Settings),
    Freeze(Revision),
    Pin(&'a SkillName, Revision),
    Overlay(&'a SkillName, &'a Overlay),
}

fn rules_of(data: &ScopeData) -> impl Iterator<Item = ScopeRule<'_>> {
    let settings = (*data.settings != Settings::default()).then(|| ScopeRule::Settings(&data.settings));
    let freeze = data.freeze.iter().map(|freeze| ScopeRule::Freeze(freeze.revision));
    let pins = data.pins.iter().map(|(name, pin)| ScopeRule::Pin(name, pin.revision));
    let overlays = data.overlays.iter().map(|(name, overlay)| ScopeRule::Overlay(name, overlay));
    settings.into_iter().chain(freeze).chain(pins).chain(overlays)
}

pub(super) async fn rules(request: PageRequest) -> PageResult {
    let page = DeskPage::of(&request).await?;
    let scopes = request.coordinator().scopes(&request.actor, &page.desk, &page.catalog)?;
    let all = scopes.iter().rev().flat_map(|(scope, data)| rules_of(data).map(move |rule| (scope, rule))).collect_vec();
    let (shown, pages) = paged(&request, &all, ROWS)?;
    let row = |(scope, rule): &(&Scope, ScopeRule<'_>)| {
        let (kind, name, what) = match rule {
            ScopeRule::Settings(set) => ("settings", None, settings(set)),
            ScopeRule::Freeze(revision) => {
                ("freeze", None, html! { "Shared skills stay as they were at revision " (revision) "." })
            }
            ScopeRule::Pin(name, revision) => {
                ("pin", Some(name), html! { "It stays as it was at revision " (revision) "." })
            }
            ScopeRule::Overlay(name, set) => ("overlay", Some(name), overlay(set)),
        };
        let skill = name.map(|name| page.link(name)).unwrap_or_default();
        [html! { span.name { (scope) } }, badge("", kind), skill, what]
    };
    let body = match shown {
        [] => empty(
            "No overlay, pin, freeze or setting applies to this desk.",
            "An admin sets them with `skilldesk overlay set`, `skilldesk pin` and `skilldesk desk set`.",
        ),
        _ => html! {
            p.quiet { "The narrowest scope wins, but notes and deny lists add up." }
            (table(["Set for", "Kind", "Skill", "What"], shown.iter().map(row))) (pages)
        },
    };
    Ok(page.frame(&request, "Overlays and pins", body))
}
