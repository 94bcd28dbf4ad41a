//! The client's values as Python's: mostly the frozen dataclasses of the package.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use jiff::civil::Date;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyTuple, PyType};
use pyo3::{IntoPyObjectExt, intern};
use serde_json::Value;
use skilldesk as sd;

use crate::arguments::{Arg, FromPy};
use crate::invalid;
use crate::process::ProcessLocal;

pub trait ToPy {
    fn to_py<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>>;
}

/// `Type, .. => |value, py| expression;` converts each of those types with that expression.
macro_rules! conversions {
    ($($($type:ty),+ => |$value:ident, $py:ident| $convert:expr;)+) => {$($(
        impl ToPy for $type {
            fn to_py<'py>(&self, $py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
                let $value = self;
                $convert
            }
        }
    )+)+};
}

/// Makes each struct the dataclass of the same name. A field is copied, or with `name = expression`
/// worked out from `it`. With `+ original`, the dataclass also keeps the Rust value, as an [`Original`].
macro_rules! records {
    (|$it:ident| $($type:ident { $($field:ident $(= $value:expr)?),+ } $(+ $original:ident)?;)+) => {$(
        impl ToPy for sd::$type {
            fn to_py<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
                static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
                let ($it, fields) = (self, PyDict::new(py));
                $(
                    let value = records!(@value $it.$field $(, $value)?).to_py(py)?;
                    fields.set_item(intern!(py, stringify!($field)), value)?;
                )+
                let record = CLASS.import(py, "skilldesk", stringify!($type))?.call((), Some(&fields))?;
                $(
                    let attribute = concat!("_", stringify!($original));
                    record.getattr("__dict__")?.set_item(attribute, Original::of(self.clone()))?;
                )?
                Ok(record)
            }
        }
    )+};
    (@value $copied:expr) => { $copied };
    (@value $copied:expr, $value:expr) => { $value };
}

records! { |it|
    Awaited {
        desk, id, connected, kind, subscriber, host, path, stopped, last_contact, expires, differences, actor,
        actor_name
    };
    Bundle {
        names = it.names().collect::<Vec<_>>(), size = it.bytes(), skipped = it.skipped(),
        warnings = it.warnings().collect::<Vec<_>>(), flags = it.flags().collect::<Vec<_>>()
    } + original;
    Caller { actor, actor_name, roles, expires, person, person_name };
    Candidate { standing, tier, package, location, content_digest };
    Catalog { revision, cursor, skills, hidden, stale };
    Closing { cron, duration, zone };
    Commit { id, author, subject };
    Comparison { name, new_successes, new_failures, old_successes, old_failures };
    Confirmation { desk, subscriber, revision, time, hidden };
    Confirmations { confirmed_count, unconfirmed, written_off_count };
    DeskEffect { desk, gained, lost, changed, refused };
    DeskSummary { name, group, state, own_skills, overlays, subscribers };
    Entry { manifest, tier, package, note, pipeline, reviewed, featured, digest, content_digest } + original;
    Event { id, time, desk, subscriber, kind, skill, content_digest, revision, run };
    EventPage { events, next_page };
    Example { input, output };
    Explanation { name, entry, hidden, candidates, rules };
    Exported { revision, not_carried };
    FileDiff { path, text };
    FileInfo { path, digest, size, executable };
    Flag { kind, path, line, detail };
    FollowedLine { cursor, line };
    Hidden { name, reason, detail, missing };
    Hit { entry, score };
    Hold { kind, scope, name, detail };
    Inventory { revision, skills, skipped, packages, warnings } + original;
    InventorySkill {
        name, description, location, folder, tier, package, standing, last_good, origin, content_digest, body, files,
        frontmatter, warnings, flags
    };
    LoadedSkill { entry, body, files, steps, supporting_files = it.supporting_files().collect::<Vec<_>>() } + original;
    LogEntry {
        revision, time, actor, actor_name, person, person_name, action, reason, touched, offered, commits,
        commit_details
    };
    LogPage { entries, confirmations, loads, server_events, next_page };
    Manifest {
        name, description, version, author, license, compatibility, tags, tools, depends, capabilities, needs,
        model_invocable, user_invocable, examples
    };
    Mined { name, tools, count, outcome, state, toml } + original;
    Need { kind, any_of };
    NewToken { secret, info, written };
    Overlay { description, note, examples };
    OwnEntry { entry, standing, hidden };
    Package { name, version, description, location };
    Pipeline { skill = it.skill(), inputs = it.inputs(), tools = it.tools(), input_schema = it.input_schema() };
    Proposal {
        id, desk, name, action, proposer, proposer_name, reason, time, content_digest, verdict, reviewer, reviewer_name,
        verdict_reason, stale, changes, approvals_needed, approved_by, waived
    };
    Release { proposal, state, stage, stages, detail, until, desks, outcomes };
    ReleasePolicy { approvals, trusted, stages };
    Review { proposal, changes, flags, diff };
    Revocation { name, content_digest, revision, confirmed_count, unconfirmed_count, written_off_count };
    RootStatus { location, readable, skills, commit };
    Rule { kind, detail };
    RunPart { id, step, called, outcome, duration, arguments, output };
    RunResult { success, output, steps, context, instructions, run_id, revision };
    Scope { kind = scope_parts(it).0, name = scope_parts(it).1 };
    ScopeOverlay { scope, name, overlay };
    SearchResults { hits, warning };
    ServerEvent { kind, revision, time, actor, actor_name, address, action, desk, skill, reason, detail, count };
    SetAside { name, path };
    Settings {
        group, allow, deny, capabilities, tools, declared_desks_only, state, review, allowed_secrets, labels, releases,
        windows, featured
    };
    Setup { settings, overlays };
    SetupPlan { revision, changes, desks, warnings };
    SignIn { issuer, client_id, scopes };
    SkillUsage { name, total, desks };
    Skip { location, reason, detail, line };
    Stage { desks, bake, min_outcomes };
    Status {
        version, revision, changed, writable, authentication, roots, scanned, skipped_count, holds, warnings, blocked
    };
    Step { kind = call_parts(&it.call).0, name = call_parts(&it.call).1, arguments_template, output_key };
    StepResult { name, success, output, steps };
    Subscriber {
        desk, id, connected, sent_revision, acked_revision, lagging, behind_since, last_contact, hidden, differences,
        actor, actor_name
    };
    SubscriberPage { subscribers, total, next_page };
    SyncPass { revision, stale, acked, written, removed, set_aside, problems };
    SyncProblem { name, kind, detail, reason = it.reason.map(sd::Reason::as_str) };
    TokenInfo {
        id, name, role = it.role.kind(), desk = it.role.desk(), group = it.role.group(), created, expires, revoked,
        issued_by, issued_by_name
    };
    ToolResult { text, is_error };
    ToolSpec { name, description, input_schema, read_only };
    Touch { kind, name, scope, content_digest, detail, commit, uncommitted };
    Trace { id, query, result, outcome, skill, tools };
    TraceCall { name, arguments = it.arguments.parse().unwrap_or(Value::Object(Default::default())) };
    TracesAdded { added, known };
    Update { snapshot, reset, upserted, removed, catalog } + original;
    UsageCounts { loads, runs, failures, total_duration, longest_duration, last_used };
    Verification { revision, head, faults };
    Warning { code, detail, line };
    Window { name, desks, closed, open_on };
    Written { outcome, revision, cursor, content_digest, warnings, releases };
}

fn scope_parts(scope: &sd::Scope) -> (&str, Option<&str>) {
    match scope {
        sd::Scope::Firm => ("firm", None),
        sd::Scope::Group(group) => ("group", Some(group.as_str())),
        sd::Scope::Desk(desk) => ("desk", Some(desk.as_str())),
    }
}

fn call_parts(call: &sd::Call) -> (&str, &str) {
    match call {
        sd::Call::Tool(name) => ("tool", name),
        sd::Call::Skill(name) => ("skill", name.as_str()),
        _ => ("other", ""),
    }
}

conversions! {
    bool, u32, u64, f64, str, String, Duration, PathBuf => |value, py| value.into_bound_py_any(py);
    () => |_nothing, py| Ok(py.None().into_bound(py));
    sd::Cursor, sd::DeskName, sd::GroupName, sd::SkillName => |value, py| value.as_str().to_py(py);
    sd::DeskSelector, sd::Digest, sd::Selector => |value, py| value.to_string().to_py(py);
    sd::Checkpoint => |value, py| value.note().to_py(py);
    sd::AuditLine => |line, py| match line {
        sd::AuditLine::Change(entry) => entry.to_py(py),
        sd::AuditLine::Confirmation(confirmation) => confirmation.to_py(py),
        sd::AuditLine::Load(event) => event.to_py(py),
        sd::AuditLine::ServerEvent(event) => event.to_py(py),
        _ => Err(invalid("this kind of line has no Python class")),
    };
    sd::Revision => |value, py| value.0.to_py(py);
    // These are the words of the command line's JSON.
    sd::CopyKind, sd::DeskState, sd::EventKind, sd::HiddenReason, sd::MinedState, sd::Outcome, sd::ReleaseState,
    sd::RunOutcome, sd::SkipReason, sd::Standing, sd::SyncProblemKind, sd::Tier, sd::Verdict =>
        |value, py| serde_json::to_value(value).unwrap_or_default().as_str().to_py(py);
    sd::NeedKind => |value, py| format!("{value:?}").to_lowercase().to_py(py);
    sd::Role => |role, py| {
        let fields = (role.kind(), role.desk().to_py(py)?, role.group().to_py(py)?);
        py.import("skilldesk")?.getattr("CallerRole")?.call1(fields)
    };
    Bytes => |value, py| Ok(PyBytes::new(py, value).into_any());
    Value => |value, py| py.import("json")?.call_method1("loads", (value.to_string(),));
    Date => |value, py| py.import("datetime")?.getattr("date")?.call1((value.year(), value.month(), value.day()));
    Timestamp => |value, py| {
        let text = format!("{value:.6}").replace('Z', "+00:00");
        py.import("datetime")?.getattr("datetime")?.call_method1("fromisoformat", (text,))
    };
}

impl<T: ToPy + ?Sized> ToPy for &T {
    fn to_py<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        T::to_py(self, py)
    }
}

impl<T: ToPy> ToPy for Arc<T> {
    fn to_py<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        T::to_py(self, py)
    }
}

impl<T: ToPy> ToPy for Option<T> {
    fn to_py<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.as_ref().map_or_else(|| ().to_py(py), |value| value.to_py(py))
    }
}

impl<T: ToPy> ToPy for [T] {
    fn to_py<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(PyTuple::new(py, self.iter().map(|item| item.to_py(py)).collect::<PyResult<Vec<_>>>()?)?.into_any())
    }
}

impl<T: ToPy> ToPy for Vec<T> {
    fn to_py<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.as_slice().to_py(py)
    }
}

impl<A: ToPy, B: ToPy> ToPy for (A, B) {
    fn to_py<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        (self.0.to_py(py)?, self.1.to_py(py)?).into_bound_py_any(py)
    }
}

impl<K: ToPy, V: ToPy> ToPy for BTreeMap<K, V> {
    fn to_py<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let map = PyDict::new(py);
        self.iter().try_for_each(|(key, value)| map.set_item(key.to_py(py)?, value.to_py(py)?))?;
        Ok(map.into_any())
    }
}

/// The Rust value that a dataclass was made from, for the calls that take one back.
#[pyclass(frozen, module = "skilldesk._native")]
pub struct Original(ProcessLocal<Box<dyn Any + Send + Sync>>);

#[pymethods]
impl Original {
    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Bound<'py, PyAny>) -> Bound<'py, Self> {
        this
    }

    /// It is pickled as `None`, so that the dataclass can be pickled.
    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, Bound<'py, PyTuple>) {
        (py.None().bind(py).get_type(), PyTuple::empty(py))
    }
}

impl Original {
    fn of(value: impl Any + Send + Sync) -> Self {
        Self(ProcessLocal::new(Box::new(value)))
    }
}

/// An argument that must be a dataclass with an [`Original`].
pub struct Returned<T>(pub T);

impl<T: Any + Clone> FromPy for Returned<T> {
    fn from_py(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let original = object.getattr_opt("_original")?.and_then(|original| original.cast_into::<Original>().ok());
        original.and_then(|original| original.get().0.data()?.downcast_ref::<T>().cloned()).map(Self).ok_or_else(|| {
            let class = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
            invalid(format!("this needs the {class} that skilldesk returned, not one that was built or unpickled"))
        })
    }
}

#[pyfunction]
pub fn render(skill: Arg<Returned<sd::LoadedSkill>>, max_files: Arg<Option<usize>>) -> String {
    sd::prompt::loaded(&skill.0.0, max_files.0.unwrap_or(sd::prompt::DEFAULT_FILES))
}

#[pyfunction]
pub fn locate<'py>(
    py: Python<'py>,
    inventory: Arg<Returned<sd::Inventory>>,
    name: &str,
) -> PyResult<Bound<'py, PyAny>> {
    inventory.0.0.locate(name).collect::<Vec<_>>().to_py(py)
}

#[pyfunction]
pub fn normalise(name: &str) -> Option<String> {
    name.parse::<sd::SkillName>().ok().map(|name| name.to_string())
}

#[pyfunction]
#[allow(clippy::unnecessary_cast)]
pub fn limits() -> BTreeMap<&'static str, u64> {
    macro_rules! named {
        ($($name:ident)+) => { [$((stringify!($name), sd::limits::$name as u64)),+].into() };
    }
    named! {
        NAME_CHARS DESCRIPTION_CHARS HEADER_BYTES HEADER_LEVELS HEADER_ALIASES LIST_ITEMS MANIFEST_BYTES FILE_BYTES
        SKILL_BYTES SKILL_FILES FOLDER_DEPTH PATH_BYTES CHAIN_SKILLS UPLOAD_BYTES UPLOAD_FILES
    }
}
