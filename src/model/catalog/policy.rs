//! A firm's rules for releases, and their form in the firm's file. `server::state::release` enforces them.

use std::time::Duration;

use jiff::civil::Date;
use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::{Serialize, Serializer};
use serde_json::json;

use super::DeskSelector;
use super::desk_selector::{Labels, label_word};
use crate::error::quoted;
use crate::model::skill::node::Node;
use crate::model::skill::settings_file::Located;
use crate::model::skill::{Fault, fields};

/// Who must approve a change, and which desks get it first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReleasePolicy {
    /// How many people besides its author must approve a change.
    pub approvals: u32,
    /// The sources whose changes were reviewed elsewhere, and need no approval. The only one is `roots`.
    pub trusted: Vec<String>,
    /// The stages that a change to the shared skills goes through. All other desks are the last stage.
    pub stages: Vec<Stage>,
}

/// Some desks that get a release before the later stages do. With no `bake` and no `min_outcomes`, it lasts until an
/// admin advances the release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Stage {
    /// The stage's desks.
    pub desks: Vec<DeskSelector>,
    /// How long they try the release, from when all are given it and each new version is confirmed by one of them.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "optional_span")]
    pub bake: Option<Duration>,
    /// How many outcomes of the new version they must have reported.
    pub min_outcomes: u32,
}

/// The times at which some desks get no release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Window {
    /// The window's name, which is its key in the firm's file.
    #[serde(skip)]
    pub name: String,
    /// The desks that it holds releases back from.
    pub desks: Vec<DeskSelector>,
    /// When it is closed. `None` if it never is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed: Option<Closing>,
    /// The days, in its zone, on which it does not close.
    pub open_on: Vec<Date>,
}

/// When a [`Window`] closes, and for how long.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Closing {
    /// The times at which it closes, as a cron pattern of five fields.
    pub cron: String,
    /// How long it then stays closed.
    #[serde(rename = "for", serialize_with = "span")]
    pub duration: Duration,
    /// The time zone of the pattern, such as `Europe/London`.
    pub zone: String,
}

fn span<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{:#}", SignedDuration::try_from(*duration).unwrap_or(SignedDuration::MAX)))
}

fn optional_span<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    span(&duration.unwrap_or_default(), serializer)
}

/// Writes windows as the firm's file has them: by name.
pub(super) fn by_name<S: Serializer>(windows: &Option<Vec<Window>>, serializer: S) -> Result<S::Ok, S::Error> {
    let named =
        |all: &Vec<Window>| all.iter().map(|one| (one.name.clone(), json!(one))).collect::<serde_json::Map<_, _>>();
    windows.as_ref().map(named).serialize(serializer)
}

/// Reads a time with units, such as `500ms`, `8h30m` or `90d`.
pub(crate) fn parse_span(text: &str) -> Option<Duration> {
    text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

fn duration(node: &Node) -> Result<Duration, &'static str> {
    node.text().and_then(|text| parse_span(text.trim())).ok_or("it must be a time with its units, such as 8h30m or 1d")
}

fn count(node: &Node) -> Result<u32, &'static str> {
    node.text().and_then(|text| text.trim().parse().ok()).ok_or("it must be a whole number")
}

fn desks(node: &Node) -> Result<Vec<DeskSelector>, String> {
    fields::list(node)?.iter().map(|item| item.parse().map_err(|why| format!("{why}"))).collect()
}

fn dates(node: &Node) -> Result<Vec<Date>, String> {
    let date = |text: &String| {
        Date::strptime("%Y-%m-%d", text).map_err(|_| format!("{} is no date; write it as 2030-12-25", quoted(text)))
    };
    fields::list(node)?.iter().map(date).collect()
}

/// The value of a key that is there. [`Located::read`] refuses one that has none.
fn value<T: Default, E: std::fmt::Display>(
    at: &Located<'_>,
    read: impl FnOnce(&Node) -> Result<T, E>,
) -> Result<T, Fault> {
    at.read(read).map(Option::unwrap_or_default)
}

pub(super) fn read_labels(at: &Located<'_>) -> Result<Labels, Fault> {
    let label = |at: &Located<'_>| {
        let word = |text: &str| label_word(text).map_err(|why| at.fault(why));
        Ok((word(at.key())?, word(&value(at, fields::text)?)?))
    };
    at.children()?.iter().map(label).collect()
}

impl ReleasePolicy {
    pub(super) fn read(at: &Located<'_>) -> Result<Self, Fault> {
        let mut policy = Self::default();
        for (key, at) in at.fields(&["approvals", "trusted", "stages"])? {
            match key {
                "approvals" => policy.approvals = value(&at, count)?,
                "trusted" => policy.trusted = value(&at, fields::list)?,
                _ => policy.stages = at.items()?.iter().map(Stage::read).collect::<Result<_, _>>()?,
            }
        }
        Ok(policy)
    }
}

impl Stage {
    fn read(at: &Located<'_>) -> Result<Self, Fault> {
        let mut stage = Self::default();
        for (key, at) in at.fields(&["desks", "bake", "min-outcomes"])? {
            match key {
                "desks" => stage.desks = value(&at, desks)?,
                "bake" => stage.bake = at.read(duration)?,
                _ => stage.min_outcomes = value(&at, count)?,
            }
        }
        Ok(stage)
    }
}

impl Window {
    pub(super) fn read(at: &Located<'_>) -> Result<Self, Fault> {
        let mut window = Self { name: at.key().into(), desks: vec![DeskSelector::All], ..Self::default() };
        for (key, at) in at.fields(&["desks", "closed", "open-on"])? {
            match key {
                "desks" => window.desks = value(&at, desks)?,
                "closed" => window.closed = Some(Closing::read(&at)?),
                _ => window.open_on = value(&at, dates)?,
            }
        }
        Ok(window)
    }
}

impl Closing {
    fn read(mapping: &Located<'_>) -> Result<Self, Fault> {
        let mut closing = Self { zone: "UTC".into(), ..Self::default() };
        for (key, at) in mapping.fields(&["cron", "for", "zone"])? {
            match key {
                "cron" => closing.cron = value(&at, fields::text)?,
                "for" => closing.duration = value(&at, duration)?,
                _ => closing.zone = value(&at, fields::text)?,
            }
        }
        if closing.cron.is_empty() || closing.duration.is_zero() {
            return Err(mapping.fault("say when it closes with cron, and for how long with for"));
        }
        Ok(closing)
    }
}
