//! From the arguments that a run of tools was seen with, to its steps' templates.

use std::cell::OnceCell;
use std::collections::HashSet;

use itertools::Itertools;
use serde_json::Value;

use super::Trace;
use crate::skill::{Call, Step, normalise, starts_word};

/// A longer value is data rather than procedure, so it becomes an input even if it never varied.
const CONSTANT_BYTES: usize = 64 << 10;

/// Each call's arguments, parsed when they are first wanted.
pub(super) struct Parsed<'a>(Vec<Vec<(&'a str, OnceCell<Value>)>>);

/// What one argument was in each occurrence of a run, if it was given.
type Column<'a> = Vec<Option<&'a Value>>;

/// The names in one skill's context.
#[derive(Default)]
struct Words<'a> {
    taken: HashSet<String>,
    /// Each with the key that it is named after.
    inputs: Vec<(String, &'a str, Column<'a>)>,
}

impl<'a> Parsed<'a> {
    pub fn of(traces: &'a [Trace]) -> Self {
        Self(
            traces
                .iter()
                .map(|trace| trace.tools.iter().map(|call| (call.arguments_json(), OnceCell::new())).collect())
                .collect(),
        )
    }

    /// `places` has the trace and the call at which each occurrence begins.
    pub fn steps(&self, tools: &[String], places: &[(usize, usize)]) -> Vec<Step> {
        let mut words = Words::default();
        let template = |offset: usize| {
            let column = places.iter().map(|&(trace, start): &(usize, usize)| {
                let (json, parsed) = &self.0[trace][start + offset];
                Some(parsed.get_or_init(|| serde_json::from_str(json).unwrap_or_default()))
            });
            words.object(&column.collect())
        };
        let templates = (0..tools.len()).map(template).collect_vec();
        let step = |(tool, arguments_template): (&String, _)| Step {
            call: Call::Tool(tool.clone()),
            arguments_template,
            output_key: Some(words.fresh(&format!("{tool} output"))),
        };
        tools.iter().zip(templates).map(step).collect()
    }
}

/// A value as JSON in which nothing reads as a placeholder.
fn literal(value: &Value) -> String {
    let json = value.to_string();
    let mut pieces = json.split('{');
    let first = pieces.next().unwrap_or_default().to_owned();
    // Outside a string, a brace is followed by a quote or its closing brace.
    pieces.fold(first, |text, piece| text + if piece.starts_with(starts_word) { "\\u007b" } else { "{" } + piece)
}

impl<'a> Words<'a> {
    fn fresh(&mut self, from: &str) -> String {
        let word: String =
            normalise(from).chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).take(48).collect();
        let word = if word.starts_with(starts_word) { word } else { format!("value_{word}") };
        let numbered = (2..).map(|number| format!("{word}_{number}"));
        [word.clone()].into_iter().chain(numbered).find(|word| self.taken.insert(word.clone())).unwrap_or_default()
    }

    fn object(&mut self, column: &Column<'a>) -> String {
        let keys = column
            .iter()
            .flatten()
            .filter_map(|value| value.as_object())
            .flat_map(|object| object.keys())
            .unique()
            .collect_vec();
        let field = |key: &'a String| {
            format!(
                "{}: {}",
                literal(&key.as_str().into()),
                self.value(key, column.iter().map(|value| (*value)?.get(key)).collect())
            )
        };
        format!("{{{}}}", keys.into_iter().map(field).join(", "))
    }

    fn value(&mut self, key: &'a str, column: Column<'a>) -> String {
        if let Ok(Some(same)) = column.iter().all_equal_value()
            && let constant = literal(same)
            && constant.len() <= CONSTANT_BYTES
        {
            return constant;
        }
        let given = || column.iter().flatten().filter(|value| !value.is_null());
        if given().next().is_some() && given().all(|value| value.is_object()) {
            return self.object(&column);
        }
        if let Ok(Some(length)) = given().map(|value| value.as_array().map(Vec::len)).all_equal_value() {
            let item = |index| self.value(key, column.iter().map(|value| (*value)?.get(index)).collect());
            return format!("[{}]", (0..length).map(item).join(", "));
        }
        let is_text = given().all(|value| value.is_string());
        // Two arguments of one name that were always equal are one input.
        let word = match self.inputs.iter().find(|(_, other_key, other)| *other_key == key && *other == column) {
            Some((word, ..)) => word.clone(),
            None => {
                let word = self.fresh(key);
                self.inputs.push((word.clone(), key, column));
                word
            }
        };
        if is_text { format!("\"{{{word}}}\"") } else { format!("{{{word}}}") }
    }
}
