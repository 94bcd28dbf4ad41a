//! Every skill as a tool of its own.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::builtin::{Builtin, advice};
use crate::catalog::Entry;
use crate::client::{Runner, ToolSpec, Turn};
use crate::error::Reason;
use crate::pipeline::{RunResult, StepResult, input_schema, inputs_from};
use crate::portable::ascii_name;
use crate::prompt::{one_line, standard_description};
use crate::skill::Digest;

/// The longest name that model APIs allow a tool.
const NAME_BYTES: usize = 64;
const HASH_DIGITS: usize = 8;

pub(super) fn tool_name(entry: &Entry) -> String {
    let name = format!("skill_{}", ascii_name(entry.name()));
    if name.len() <= NAME_BYTES && Builtin::named(&name).is_none() {
        return name;
    }
    format!("{name:.stem$}_{:.HASH_DIGITS$}", Digest::of(entry.name().as_str()), stem = NAME_BYTES - HASH_DIGITS - 1)
}

/// `None` for a pipeline that cannot be read or run at present.
pub(super) async fn spec(turn: &Turn, entry: &Entry) -> Option<ToolSpec> {
    let schema = if entry.pipeline {
        turn.pipeline(entry.name().as_str()).await.ok()?.input_schema()
    } else {
        input_schema(&[])
    };
    let spec = ToolSpec::new(tool_name(entry), one_line(&standard_description(entry)), schema);
    Some(ToolSpec { read_only: !entry.pipeline, ..spec })
}

pub(super) async fn call(
    runner: &Runner,
    turn: &Turn,
    entry: &Arc<Entry>,
    mut arguments: Map<String, Value>,
) -> Result<String, String> {
    arguments.retain(|_, value| !value.is_null());
    let ran = runner.run_with(turn, entry.name().as_str(), inputs_from(&Value::from(arguments).to_string())?).await;
    let RunResult { success, output, steps, instructions, .. } = ran.map_err(|error| match error.reason() {
        // No other arguments would mend the skill.
        Reason::InvalidSkill | Reason::TooLarge => format!("{error}. Go on without it, and tell the user."),
        _ => advice(error),
    })?;
    if success {
        return Ok(instructions.map_or(output.clone(), |instructions| {
            format!("{instructions}\n\nIts steps have run, and gave:\n{output}")
        }));
    }
    let done = succeeded(&steps).join(", ");
    let done = if done.is_empty() { done } else { format!(" These steps had succeeded, and are not undone: {done}.") };
    Err(format!("The run failed: {output}\n\nCheck what took effect before you call it again.{done}"))
}

/// With those inside a sub-skill that then failed.
fn succeeded(steps: &[StepResult]) -> Vec<&str> {
    steps.iter().flat_map(|step| if step.success { vec![step.name.as_str()] } else { succeeded(&step.steps) }).collect()
}
