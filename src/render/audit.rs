//! The words and the JSON of the audit's lines.

use std::fmt;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{actor, brief, event_json, scope_json};
use crate::model::api::{AuditLine, Commit, Confirmation, DeskEffect, Event, LogEntry, ServerEvent, Touch};
use crate::model::catalog::Scope;
use crate::model::skill::{DeskName, SkillName};

/// How many of the entities that a change touched are named in a table cell. The change's JSON has them all.
const MAX_TOUCHES: usize = 3;

/// A piece of a line's description. The console makes each name a link.
#[derive(Clone)]
pub(crate) enum Phrase<'a> {
    Text(String),
    Desk(&'a DeskName),
    /// With the desk whose skill of that name it is, if it is about one.
    Skill(&'a SkillName, Option<&'a DeskName>),
}

impl fmt::Display for Phrase<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Desk(desk) => desk.fmt(f),
            Self::Skill(name, _) => name.fmt(f),
        }
    }
}

type Phrases<'a> = Vec<Phrase<'a>>;

fn text<'a>(text: impl Into<String>) -> Phrases<'a> {
    vec![Phrase::Text(text.into())]
}

fn joined<'a>(parts: impl IntoIterator<Item = Phrases<'a>>, separator: &str) -> Phrases<'a> {
    parts.into_iter().collect_vec().join(&Phrase::Text(separator.into()))
}

fn of_desk(desk: &DeskName) -> Phrases<'_> {
    [text("desk "), vec![Phrase::Desk(desk)], text(":")].concat()
}

fn describe_touch(Touch { kind, name, scope, content_digest, detail, .. }: &Touch) -> Phrases<'_> {
    let desk = if let Some(Scope::Desk(desk)) = scope { Some(desk) } else { None };
    let parts = [
        desk.map(of_desk).or_else(|| scope.as_ref().map(|scope| text(format!("{scope}:")))),
        Some(text(kind)),
        name.as_ref().map(|name| vec![Phrase::Skill(name, desk)]),
        Some(text(detail)),
        content_digest.map(|digest| text(format!("({digest:.12})"))),
    ];
    joined(parts.into_iter().flatten(), " ")
}

/// How a change altered the catalog of the desk that an audit is of. Names are not links if they must be shortened.
fn describe_offered(offered: &DeskEffect, shorten: fn(&str) -> String) -> Phrases<'_> {
    let lists = [("+", &offered.gained), ("-", &offered.lost), ("~", &offered.changed)];
    let marked = lists.into_iter().flat_map(|(mark, list)| list.iter().map(move |name| (mark, name)));
    let names = joined(marked.map(|(mark, name)| vec![Phrase::Text(mark.into()), Phrase::Skill(name, None)]), " ");
    let whole = names.iter().join("");
    let names = match shorten(&whole) {
        _ if whole.is_empty() => text("no change"),
        short if short != whole => text(short),
        _ => names,
    };
    [text("offered: "), names].concat()
}

/// The commit that a change on disk came from. One that differs from its commit is not put down to that author.
fn describe_commit(
    entry: &LogEntry,
    Commit { id, author, subject }: &Commit,
    shorten: fn(&str) -> String,
) -> Option<String> {
    let touches = entry.touched.iter().filter(|touch| touch.commit.as_ref() == Some(id));
    let (uncommitted, committed): (Vec<_>, Vec<_>) = touches.partition(|touch| touch.uncommitted);
    let whose = format!("at commit {id:.12} by {author}: {}", shorten(subject));
    match (committed.len(), uncommitted.len()) {
        (0, 0) => None,
        (0, _) => Some(format!("uncommitted, on top of commit {id:.12}")),
        (_, 0) => Some(whose),
        (_, count) => Some(format!("{count} uncommitted, and the rest {whose}")),
    }
}

fn describe_server_event(ServerEvent { action, desk, skill, detail, count, .. }: &ServerEvent) -> Phrases<'_> {
    let parts = [
        desk.as_ref().map(of_desk),
        (!action.is_empty()).then(|| text(action)),
        skill.as_ref().map(|name| vec![Phrase::Skill(name, desk.as_ref())]),
        (!detail.is_empty()).then(|| text(if action.is_empty() { detail.clone() } else { format!("({detail})") })),
        (*count > 1).then(|| text(format!("× {count}"))),
    ];
    joined(parts.into_iter().flatten(), " ")
}

impl AuditLine {
    /// The actor, the action and the reason.
    pub(crate) fn actor_action_reason(&self) -> (String, &str, &str) {
        match self {
            Self::Load(load) => (load.subscriber.clone(), "load", ""),
            Self::Confirmation(confirmation) => (confirmation.subscriber.clone(), "confirmed", ""),
            Self::ServerEvent(event) => {
                let from =
                    Some(&event.address).filter(|address| !address.is_empty()).map(|address| format!("from {address}"));
                let who = [actor(&event.actor, &event.actor_name)].into_iter().chain(from).join(" ");
                (who.trim_start().into(), &event.kind, &event.reason)
            }
            Self::Change(entry) => {
                let mut who = actor(&entry.actor, &entry.actor_name);
                if !entry.person.is_empty() {
                    who = format!("{who} for {}", actor(&entry.person, &entry.person_name));
                }
                (who, &entry.action, &entry.reason)
            }
        }
    }

    /// What the line is about, shortened for a table cell.
    pub(crate) fn what(&self) -> String {
        self.phrases().iter().join("")
    }

    /// Like [`Self::what`], with nothing left out.
    pub(crate) fn what_in_full(&self) -> String {
        self.phrases_in_full().iter().join("")
    }

    /// [`Self::what`], in pieces.
    pub(crate) fn phrases(&self) -> Phrases<'_> {
        self.describe(MAX_TOUCHES, brief)
    }

    /// [`Self::what_in_full`], in pieces.
    pub(crate) fn phrases_in_full(&self) -> Phrases<'_> {
        self.describe(usize::MAX, str::to_owned)
    }

    fn describe(&self, max_touches: usize, shorten: fn(&str) -> String) -> Phrases<'_> {
        let entry = match self {
            Self::Load(Event { desk, skill, content_digest, .. }) => {
                let what = [vec![Phrase::Skill(skill, desk.as_ref())], text(format!("({content_digest:.12})"))];
                return joined(desk.iter().map(of_desk).chain(what), " ");
            }
            Self::Confirmation(Confirmation { hidden, .. }) => {
                let clause = |words: &str, is_for_folder| {
                    let picked = hidden.iter().filter(|skill| skill.is_for_folder() == is_for_folder);
                    let names = picked.map(|skill| &skill.name).join(", ");
                    if names.is_empty() { names } else { format!("{words} {}", shorten(&names)) }
                };
                let [without, differed] = [clause(", without", false), clause("; its folder differed in", true)];
                return text(format!("this subscriber applied the revision{without}{differed}"));
            }
            Self::ServerEvent(event) => return describe_server_event(event),
            Self::Change(entry) => entry,
        };
        let mut parts = entry.touched.iter().take(max_touches).map(describe_touch).collect_vec();
        if entry.touched.len() > max_touches {
            parts.push(text(format!("and {} more", entry.touched.len() - max_touches)));
        }
        parts
            .extend(entry.commit_details.iter().filter_map(|commit| describe_commit(entry, commit, shorten)).map(text));
        parts.extend(entry.offered.iter().map(|offered| describe_offered(offered, shorten)));
        joined(parts, "; ")
    }

    pub(crate) fn json(&self) -> Value {
        let touched = |Touch { kind, name, scope, content_digest, detail, commit, uncommitted }: &Touch| {
            let scope = scope.as_ref().map(scope_json);
            json!({
                "kind": kind,
                "name": name,
                "scope": scope,
                "content_digest": content_digest,
                "detail": detail,
                "commit": commit,
                "uncommitted": uncommitted,
            })
        };
        match self {
            Self::Load(load) => event_json(load),
            Self::ServerEvent(event) => json!(event),
            Self::Confirmation(Confirmation { desk, subscriber, revision, time, hidden }) => json!({
                "kind": "confirmed",
                "revision": revision,
                "time": time,
                "desk": desk,
                "subscriber": subscriber,
                "hidden": hidden,
            }),
            Self::Change(entry) => json!({
                "kind": "change",
                "revision": entry.revision,
                "time": entry.time,
                "actor": entry.actor,
                "actor_name": entry.actor_name,
                "person": entry.person,
                "person_name": entry.person_name,
                "action": entry.action,
                "reason": entry.reason,
                "touched": entry.touched.iter().map(touched).collect_vec(),
                "offered": entry.offered.as_ref().map(|it| json!({"gained": it.gained, "lost": it.lost, "changed": it.changed})),
                "commits": entry.commits,
                "commit_details": entry.commit_details,
            }),
        }
    }
}
