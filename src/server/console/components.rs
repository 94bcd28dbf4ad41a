//! The pieces that pages are made of.

use std::fmt::Display;

use jiff::Timestamp;
use maud::{Markup, Render, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::request::{PageRequest, link};
use crate::error::Result;
use crate::model::api::Moment;
use crate::model::catalog::Revision;
use crate::model::lint::Flag;
use crate::model::skill::{DeskName, Digest, SkillName, Warning};

/// How many rows of a list are on one page.
pub(super) const ROWS: usize = 100;
const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

/// A message, with the parts between backticks as `<code>`.
fn with_code(message: &str) -> Markup {
    html! { @for (index, piece) in message.split('`').enumerate() { @if index % 2 == 1 { code { (piece) } } @else { (piece) } } }
}

/// A message with a full stop, and a capital if it begins with a common word. Any other start may be a name.
pub(super) fn sentence(message: &str) -> Markup {
    const WORDS: &str =
        "a at desk every release group it line no nothing paste proposal skill that the there this version";
    let is_a_word = WORDS.split(' ').any(|word| message.split(' ').next() == Some(word));
    let (start, rest) = message.split_at(usize::from(is_a_word));
    html! { (start.to_uppercase()) (with_code(rest.trim_end_matches('.'))) @if !message.ends_with('?') { "." } }
}

/// A number with commas between its thousands.
pub(super) fn number(count: impl Display) -> String {
    let digits = count.to_string();
    itertools::join(digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy), ",")
}

pub(super) fn time(time: Timestamp) -> Markup {
    html! { time datetime=(time) { (time.strftime("%Y-%m-%d %H:%M:%S%.6f UTC")) } }
}

pub(super) fn digest(digest: Digest) -> Markup {
    html! { code title=(digest) { (format!("{digest:.12}")) } }
}

/// `tone` is `good`, `warn`, `bad` or empty.
pub(super) fn badge(tone: &str, text: impl Render) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

pub(super) fn skill_path(name: &SkillName, tab: &str) -> String {
    format!("/skills/{}{tab}", utf8_percent_encode(name.as_str(), IN_A_PATH))
}

/// A link to the shared skill of a name or, with `desk`, to that desk's skill of the name. `at` is empty for the present.
pub(super) fn skill_link(name: &SkillName, desk: Option<&DeskName>, at: &str) -> Markup {
    let fields = [("desk", itertools::join(desk, "")), ("at", at.into())];
    html! { a.name href=(link(&skill_path(name, ""), fields)) { (name) } }
}

/// `at` is empty for the present.
pub(super) fn desk_link(desk: &DeskName, at: &str) -> Markup {
    html! { a.name href=(link(&format!("/desks/{desk}"), [("at", at.into())])) { (desk) } }
}

/// Says which revision a page is as of. `now` is the link to the same page in the present.
pub(super) fn past_notice(at: Moment, revision: Revision, now: &str) -> Markup {
    html! {
        p.notice {
            @if matches!(at, Moment::Time(time) if time > Timestamp::now()) { "That time has not come yet. " }
            @match at {
                Moment::Time(at) => { "This is how it was at " (time(at)) ", at revision " (revision) ". " }
                _ => { "This is how it was at revision " (revision) ", up to the next one. " }
            }
            a href=(now) { "See it as it is now" } "."
        }
    }
}

/// Desks need no creating, so a mistyped name has a catalog and a history too. This warns of that.
pub(super) async fn unknown_desk_notice(request: &PageRequest, desk: &DeskName) -> Result<Markup> {
    let is_known = request.own_desk().is_some()
        || !request.coordinator().state().desk(desk).is_empty()
        || request.fleet().has_copies(desk).await?;
    Ok(html! {
        @if !is_known { p.notice.warn { "Check the name. Desk " (desk) " has no settings, own skills or subscribers now, and any name is given the firm's skills." } }
    })
}

/// Takes the place of an empty list, and says what to do about it.
pub(super) fn empty(what: &str, advice: &str) -> Markup {
    html! { div.empty { p { strong { (what) } } p { (with_code(advice)) } } }
}

/// In a narrow window each row becomes a card, in which a cell is labelled with its column's name.
pub(super) fn table<const N: usize>(columns: [&str; N], rows: impl IntoIterator<Item = [Markup; N]>) -> Markup {
    html! {
        table.list {
            thead { tr { @for column in columns { th scope="col" { (column) } } } }
            tbody { @for row in rows { tr { @for (column, cell) in columns.iter().zip(row) { td data-column=(column) { div { (cell) } } } } } }
        }
    }
}

/// A list of names and values, which leaves out the empty values.
pub(super) fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (name, fact) in facts.into_iter().filter(|(_, fact)| !fact.0.is_empty()) { dt { (name) } dd { (fact) } } } }
}

/// A bar of tabs, each given as a name and a link.
pub(super) fn tabs(current: &str, tabs: impl IntoIterator<Item = (&'static str, String)>) -> Markup {
    html! { nav.tabs aria-label="Views" { @for (name, to) in tabs { a href=(to) aria-current=[(name == current).then_some("page")] { (name) } } } }
}

pub(super) fn field(request: &PageRequest, label: &str, name: &str, hint: &str) -> Markup {
    html! { label { (label) input name=(name) value=(request.text(name)) placeholder=(hint) spellcheck="false"; } }
}

/// The fields of every form that writes: the reason, a request id so that a retry applies once, and the form's name and
/// page, which lead back to it if the session has ended.
pub(super) fn reason_field(request: &PageRequest, form: &str) -> Markup {
    let draft = request.draft(form);
    let typed = draft.as_ref().and_then(|draft| draft.fields.get("reason")).map_or("", String::as_str);
    html! {
        @if draft.is_some() { p.notice.warn role="alert" { "Your session had ended, so nothing was done. Check the form, and send it again." } }
        input type="hidden" name="form" value=(form);
        input type="hidden" name="page" value=(request.link_with([("draft", String::new())]));
        input type="hidden" name="request" value=(uuid::Uuid::new_v4().simple());
        label { "Reason, for the log" textarea name="reason" required maxlength="1000" rows="2" autofocus[draft.is_some()] { (typed) } }
    }
}

pub(super) fn warnings(warnings: &[Warning]) -> Markup {
    html! { @for warning in warnings { p.notice.warn { (badge("warn", &warning.code)) " " (sentence(&warning.detail)) } } }
}

pub(super) fn flags(flags: &[Flag]) -> Markup {
    html! {
        @if !flags.is_empty() {
            div.notice.warn {
                strong { "Look at these twice" }
                ul { @for flag in flags.iter().take(ROWS) { li { (badge("warn", &flag.kind)) " " (flag.path) ", line " (flag.line) ": " (flag.detail) } } }
                @if flags.len() > ROWS { "And " (number(flags.len() - ROWS)) " more." }
            }
        }
    }
}

/// The links for a list that is paged by tokens, and not by numbers. `next` is the token of the next page.
pub(super) fn page_links(request: &PageRequest, next: Option<&String>) -> Markup {
    html! {
        nav.pages aria-label="Pages" {
            @if !request.text("page").is_empty() { a href=(request.link_with([("page", String::new())])) { "First page" } }
            @if let Some(next) = next { a rel="next" href=(request.link_with([("page", next.clone())])) { "Next page" } }
        }
    }
}

/// The part of a list that the field `page` asks for, and the links to the rest.
pub(super) fn paged<'a, T>(request: &PageRequest, all: &'a [T], size: usize) -> Result<(&'a [T], Markup)> {
    let last = all.len().div_ceil(size).max(1);
    let page = request.value::<usize>("page")?.unwrap_or(1).clamp(1, last);
    let start = (page - 1) * size;
    let end = all.len().min(page * size);
    let to = |page: usize| request.link_with([("page", page.to_string())]);
    let links = html! {
        @if last > 1 {
            nav.pages aria-label="Pages" {
                span.quiet { (number(start + 1)) " to " (number(end)) " of " (number(all.len())) }
                @if page > 1 { a rel="prev" href=(to(page - 1)) { "Previous page" } }
                @if page < last { a rel="next" href=(to(page + 1)) { "Next page" } }
            }
        }
    };
    Ok((&all[start..end], links))
}

/// A part of the page that `live.js` keeps up to date.
pub(super) fn live(part: Markup) -> Markup {
    html! { p #pulse.pulse role="status" {} div #live { (part) } }
}

/// A row of counts, each given as its name, its value, and the tone that it has when it is above zero.
pub(super) fn figures<const N: usize>(figures: [(&str, usize, &str); N]) -> Markup {
    html! { div.figures { @for (name, count, tone) in figures { div.(tone)[count > 0] { strong { (number(count)) } " " span { (name) } } } } }
}
