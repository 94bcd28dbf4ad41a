//! One skill's heading and tabs, and the tabs of its instructions and its usage.
//!
//! A page is about the shared skill of a name or, with the field `desk`, that desk's skill of the name. `source` picks
//! one that is shadowed, and `at` a moment in the past.

use std::sync::Arc;

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use maud::{Markup, html};

use crate::error::{Reason, Result};
use crate::model::api::{Moment, UsageCounts, UsageQuery};
use crate::model::catalog::{Candidate, Entry, Revision, Standing, Tier};
use crate::model::skill::DeskName;
use crate::render;
use crate::server::console::components::{
    self, ROWS, badge, desk_link, digest, empty, facts, figures, number, paged, past_notice, sentence, skill_link,
    skill_path, table, tabs, time, unknown_desk_notice,
};
use crate::server::console::layout::{self, Page, PageResult, internal};
use crate::server::console::markdown;
use crate::server::console::request::{PageRequest, link};
use crate::server::coordinator::{CandidateRef, ReadPoint, SkillVersion};
use crate::server::state::{Permission, SkillRef, StoredRelease};

const USAGE_DAYS: u64 = 30;
/// The fields that say which skill a page is about, and when.
const WHICH: [&str; 3] = ["desk", "source", "at"];
/// The tabs that have no past.
const ALWAYS_CURRENT: [&str; 2] = ["Usage", "Revoke"];

/// The skill that a page is about, as of the time that the request asks for.
pub(super) struct SkillPage {
    pub request: PageRequest,
    pub target: SkillRef,
    pub candidate: CandidateRef,
    /// `None` for the present.
    pub at: Option<Moment>,
    pub revision: Revision,
    /// The badges for the name's revocations.
    revoked: Markup,
    desk_notice: Markup,
}

impl SkillPage {
    pub async fn of(request: PageRequest) -> Result<Self> {
        let target = SkillRef { desk: request.value("desk")?, name: request.path_parameter()? };
        let coordinator = request.coordinator();
        let at = request.moment()?;
        let revision = coordinator.revision_at(at).await?;
        let mut revoked = Markup::default();
        if request.may(Permission::ReadFleet) {
            let revoked_at = |revision| coordinator.revoked_at(&request.actor, &target.name, revision);
            let then = revoked_at(revision).await?;
            let now = revoked_at(coordinator.revision_at(None).await?).await?;
            let words = |every_version| if every_version { "revoked" } else { "a version is revoked" };
            revoked = html! {
                @if let Some(then) = then { " " (badge("bad", words(then))) }
                @if now != then { " " (badge("", format!("now: {}", now.map_or("reinstated", words)))) }
            };
        }
        let desk_notice = match &target.desk {
            Some(desk) if request.may(Permission::ReadOwn(desk)) => unknown_desk_notice(&request, desk).await?,
            _ => Markup::default(),
        };
        Ok(Self { candidate: request.text("source").into(), request, target, at, revision, revoked, desk_notice })
    }

    pub async fn version(&self) -> Result<SkillVersion> {
        self.request.coordinator().version(&self.request.actor, &self.target, &self.candidate, self.at).await
    }

    /// A link to one of the skill's tabs, for the same desk and time as this page.
    pub fn link(&self, tab: &str) -> String {
        self.request.link_keeping(&skill_path(&self.target.name, tab), &WHICH)
    }

    /// Like [`Self::link`], with one more field.
    pub fn link_with(&self, tab: &str, (field, value): (&str, &str)) -> String {
        let kept = WHICH.map(|field| (field, self.request.text(field).into()));
        link(&skill_path(&self.target.name, tab), kept.into_iter().chain([(field, value.into())]))
    }

    /// Reading a skill's current text with a desk's token counts as a load.
    pub fn count_load(&self, entry: &Entry, revision: Revision) {
        if let Some(desk) = self.request.own_desk().filter(|_| self.at.is_none()) {
            self.request.coordinator().count_load(&self.request.actor, desk, entry, revision);
        }
    }

    /// The skill's heading and tabs, around the body of one tab.
    pub fn frame(&self, tab: &str, body: Markup) -> Page {
        let Self { request, target: SkillRef { desk, name }, .. } = self;
        let views = [
            ("Instructions", "", true),
            ("Exact text", "/text", request.may(Permission::ReadFleet) || desk.is_some()),
            ("Files", "/files", true),
            ("History", "/history", true),
            ("Usage", "/usage", request.may(desk.as_ref().map_or(Permission::ReadEverything, Permission::ReadOwn))),
            ("Desks", "/desks", request.may(Permission::ReadFleet)),
            ("Revoke", "/revoke", request.may(Permission::Administer)),
        ];
        let views =
            views.into_iter().filter(|(.., is_allowed)| *is_allowed).map(|(tab, path, _)| (tab, self.link(path)));
        let body = html! {
            h1 {
                (name)
                @if let Some(desk) = desk { span.quiet { " on desk " (desk_link(desk, request.text("at"))) } }
                (self.revoked)
            }
            (tabs(tab, views))
            @if self.at.is_some() && ALWAYS_CURRENT.contains(&tab) { p.notice.warn { "This tab is current. It is not as of revision " (self.revision) "." } }
            @else if let Some(at) = self.at { (past_notice(at, self.revision, &request.link_keeping(&request.path, &["desk", "source", "path", "from"]))) }
            (self.desk_notice)
            (body)
        };
        Page::new(format!("{name}: {tab}"), if request.may(Permission::ReadShared) { "Skills" } else { "Desks" }, body)
    }

    /// One of the skills that have this name, with a link to its own version if the caller may read that.
    fn candidate(&self, standing: Standing, tier: Tier, package: Option<&str>, location: &str) -> Markup {
        let Self { request, target, .. } = self;
        let (desk, which) = match tier {
            Tier::Agent => (request.text("desk"), CandidateRef::Own),
            _ => ("", CandidateRef::shared(package, location)),
        };
        let fields = [("desk", desk.into()), ("source", which.to_string()), ("at", request.text("at").into())];
        let may_read = tier == Tier::Agent || request.may(Permission::ReadShared);
        html! {
            div {
                @if may_read && (standing != Standing::Winner || self.candidate != CandidateRef::Winner) {
                    a href=(link(&skill_path(&target.name, ""), fields)) { code { (location) } }
                } @else { code { (location) } }
                @if standing != Standing::Winner { " " (badge("", render::word(standing))) " " span.quiet { (render::tier(tier, package)) } }
            }
        }
    }

    /// Where the skill is from, and for a desk every rule that applied.
    async fn provenance(&self) -> Result<Markup> {
        let Self { request, target: SkillRef { desk, name }, .. } = self;
        let coordinator = request.coordinator();
        let Some(desk) = desk else {
            let candidates = coordinator.shared_candidates(&request.actor, name, self.revision).await?;
            let roots = coordinator.roots();
            return Ok(html! {
                @for (rank, one) in candidates.iter().enumerate() {
                    (self.candidate(if rank == 0 { Standing::Winner } else { Standing::Shadowed }, one.entry.tier, one.package(), &one.location()))
                    @if !one.origin.is_empty() { div.quiet { "Uploaded from " (one.origin) } }
                    @if self.at.is_none() && roots.last_good.contains_key(&one.place) { div { (badge("warn", "last good version")) " Its file " a href="/skipped" { "no longer loads" } "." } }
                }
            });
        };
        let point = self.at.map_or(ReadPoint::Newest, ReadPoint::Past);
        let catalog = coordinator.desk_catalog(&request.actor, desk, point).await?;
        let why = coordinator.explain(&request.actor, &catalog, name, None);
        Ok(html! {
            @for Candidate { standing, tier, package, location, .. } in &why.candidates { (self.candidate(*standing, *tier, package.as_deref(), location)) }
            @if let Some(hidden) = &why.hidden { div { (badge("bad", "hidden")) " " (sentence(&hidden.detail)) } }
            @for rule in &why.rules { div { (badge("", &rule.kind)) " " (sentence(&rule.detail)) } }
        })
    }
}

pub(super) async fn instructions(request: PageRequest) -> PageResult {
    let page = SkillPage::of(request).await?;
    let SkillPage { request, target, .. } = &page;
    let coordinator = request.coordinator();
    let at = request.text("at");
    let source = page.provenance().await?;
    let SkillVersion { entry, skill, revision, standing } = match page.version().await {
        Ok(version) => version,
        // The tabs are still shown, since the skill's history can be read.
        Err(error) if matches!(error.reason(), Reason::SkillHidden | Reason::SkillNotFound) => {
            let state = coordinator.state();
            let is_coming = |one: &&Arc<StoredRelease>| one.state.is_open() && one.changes_shared(&target.name);
            let coming = state.releases_of(None).find(is_coming).filter(|_| request.may(Permission::ReadShared));
            let body = html! {
                p.notice.bad { (sentence(error.message())) } (facts([("Source", source)]))
                @if let Some(release) = coming { p { "Now, " a href={ "/releases/" (release.id) } { "release " (release.id) } " is changing it, and has not reached every desk." } }
                @if target.desk.is_some() && request.may(Permission::ReadShared) { p { "See the shared skill " (skill_link(&target.name, None, at)) "." } }
            };
            return Ok(page.frame("Instructions", body).status(layout::status(&error)));
        }
        Err(error) => return Err(error.into()),
    };
    if standing == Standing::Winner {
        page.count_load(&entry, revision);
    }
    let text = coordinator.load(entry.clone(), &skill).await?.body;
    let rendered = tokio::task::spawn_blocking(move || markdown::render(&text)).await.map_err(internal)?;
    let manifest = &entry.manifest;
    let list = |items: &[String]| html! { (items.join(", ")) };
    let body = html! {
        @if standing != Standing::Winner { p.notice.warn { (badge("warn", render::word(standing))) " This skill is not the one in use under its name." } }
        p.lead { (entry.description()) }
        (facts([
            ("From", html! { (render::tier(entry.tier, entry.package.as_deref())) }),
            ("Source", source),
            ("Version", html! { (manifest.version) " " (digest(entry.content_digest)) }),
            ("Author", html! { (manifest.author) }),
            ("Tags", list(&manifest.tags)),
            ("Tools", list(&manifest.tools)),
            ("Capabilities", list(&manifest.capabilities)),
            ("Needs", html! { (manifest.needs.iter().join(", ")) }),
            ("Depends on", html! { @for name in &manifest.depends { (skill_link(name, target.desk.as_ref(), at)) " " } }),
            ("Pipeline", html! { @if entry.pipeline { (skill.steps.len()) " steps, which its files give" } }),
        ]))
        (components::warnings(&skill.warnings)) (components::flags(&coordinator.flags(&skill).await?))
        @if rendered.0.is_empty() { (empty("It has no instructions.", "What it does is in its files.")) } @else { article.card.prose { (rendered) } }
        @if !entry.note.is_empty() { div.notice { strong { "The overlays add this note" } p.verbatim { (entry.note) } } }
        @if standing == Standing::Winner && (target.desk.is_some() || request.may(Permission::ReadFleet)) {
            p.quiet { "This is set for reading. A model is given " a href=(page.link("/text")) { "the exact text" } ", with its desk's overlays." }
        }
    };
    Ok(page.frame("Instructions", body))
}

pub(super) async fn usage(request: PageRequest) -> PageResult {
    let page = SkillPage::of(request).await?;
    let SkillPage { request, target, .. } = &page;
    let since = Timestamp::now() - Duration::from_hours(24 * USAGE_DAYS);
    let query = UsageQuery { desk: target.desk.clone(), skill: Some(target.name.clone()), since: Some(since) };
    let used = request.coordinator().usage(&request.actor, &query).await?.pop().filter(|used| !used.desks.is_empty());
    let mut desks = used.iter().flat_map(|used| &used.desks).collect_vec();
    desks.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.loads + counts.runs));
    let (shown, pages) = paged(request, &desks, ROWS)?;
    let row = |(desk, counts): &(&DeskName, &UsageCounts)| {
        let [loads, runs, failures] =
            [counts.loads, counts.runs, counts.failures].map(|count| html! { (number(count)) });
        [desk_link(desk, ""), loads, runs, failures, counts.last_used.map(time).unwrap_or_default()]
    };
    let body = match used.as_ref().map(|used| &used.total) {
        None => empty(
            "No desk has used it in the last 30 days.",
            "Each load by an agent, and each run of a pipeline, is counted here.",
        ),
        Some(total) => html! {
            (figures([("loads", total.loads as usize, ""), ("runs", total.runs as usize, ""), ("failed runs", total.failures as usize, "bad")]))
            p.quiet { "In the last " (USAGE_DAYS) " days, for every skill and version of this name." }
            (table(["Desk", "Loads", "Runs", "Failed", "Last used"], shown.iter().map(row))) (pages)
        },
    };
    Ok(page.frame("Usage", body))
}
