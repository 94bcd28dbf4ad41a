//! From the arguments that a run of tools was seen with, to its steps' templates.
//!
//! Values stay as their JSON text, which is quick to compare and keeps a number's digits.

use std::borrow::Cow;
use std::sync::OnceLock;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Trace;
use crate::skill::{Call, Step, normalise, starts_word};

/// A longer value is data rather than procedure, so it becomes an input even if it never varied.
const CONSTANT_BYTES: usize = 64 << 10;
/// Past this many different keys they are data, such as tickers, and only those that most calls have are kept.
const KEYS: usize = 64;

/// A JSON object's keys in order, each with the text of its value.
#[derive(Default)]
struct Fields<'a>(Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Deserialize<'a> for Fields<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        #[derive(serde::Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);
        while let Some((Key(key), value)) = map.next_entry::<_, &RawValue>()? {
            self.0.push((key, value.get()));
        }
        Ok(self)
    }
}

/// Each call's arguments, parsed when they are first wanted.
pub(super) struct Parsed<'a>(Vec<Vec<(&'a str, OnceLock<Fields<'a>>)>>);

/// What one argument was in each occurrence of a run, if it was given.
type Column<'a> = Vec<Option<&'a str>>;

/// The names in one skill's context.
#[derive(Default)]
struct Words<'a> {
    taken: HashSet<String>,
    /// By the key that they are named after.
    inputs: HashMap<String, Vec<(String, Column<'a>)>>,
}

impl<'a> Parsed<'a> {
    pub fn of(traces: &'a [Trace]) -> Self {
        Self(
            traces
                .iter()
                .map(|trace| trace.tools.iter().map(|call| (call.arguments_json(), OnceLock::new())).collect())
                .collect(),
        )
    }

    /// `places` has the trace and the call at which each occurrence begins.
    pub fn steps(&self, tools: &[String], places: &[(usize, usize)]) -> Vec<Step> {
        let mut words = Words::default();
        let template = |offset: usize| {
            let objects = places.iter().map(|&(trace, start)| {
                let (json, parsed) = &self.0[trace][start + offset];
                parsed.get_or_init(|| serde_json::from_str(json).unwrap_or_default())
            });
            words.object(&objects.collect_vec())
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

/// The same JSON on one line, with nothing in it that reads as a placeholder.
fn literal(json: &str) -> String {
    let mut pieces = json.split('{');
    let first = pieces.next().unwrap_or_default().to_owned();
    // Outside a string, no letter follows a brace. Inside one, there is no line break.
    let escaped =
        pieces.fold(first, |text, piece| text + if piece.starts_with(starts_word) { "\\u007b" } else { "{" } + piece);
    if escaped.contains(['\n', '\r']) { escaped.replace(['\n', '\r'], " ") } else { escaped }
}

impl<'a> Words<'a> {
    fn fresh(&mut self, from: &str) -> String {
        let word: String =
            normalise(from).chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).take(48).collect();
        let word = if word.starts_with(starts_word) { word } else { format!("value_{word}") };
        let numbered = (2..).map(|number| format!("{word}_{number}"));
        [word.clone()].into_iter().chain(numbered).find(|word| self.taken.insert(word.clone())).unwrap_or_default()
    }

    fn object(&mut self, objects: &[&Fields<'a>]) -> String {
        let (mut columns, mut places) = (Vec::<(&str, Vec<(usize, &'a str)>)>::new(), HashMap::default());
        for (row, Fields(fields)) in objects.iter().enumerate() {
            for (index, (key, value)) in fields.iter().enumerate() {
                // Most calls of a tool have the same keys in the same order.
                let is_in_place = columns.get(index).is_some_and(|(other, _)| other == key);
                let place = if is_in_place { index } else { *places.entry(key).or_insert(columns.len()) };
                columns.extend((place == columns.len()).then(|| (&**key, Vec::new())));
                columns[place].1.push((row, *value));
            }
        }
        if columns.len() > KEYS {
            columns.retain(|(_, given)| given.len() * 2 > objects.len());
        }
        let field = |(key, given): (&str, Vec<_>)| {
            let mut column: Column<'a> = vec![None; objects.len()];
            given.into_iter().for_each(|(row, value): (usize, _)| column[row] = Some(value));
            format!("{}: {}", literal(&Value::from(key).to_string()), self.value(key, column))
        };
        format!("{{{}}}", columns.into_iter().map(field).join(", "))
    }

    fn value(&mut self, key: &str, column: Column<'a>) -> String {
        if let Ok(Some(same)) = column.iter().all_equal_value()
            && same.len() <= CONSTANT_BYTES
        {
            return literal(same);
        }
        let given = || column.iter().flatten().filter(|json| **json != "null");
        match given().map(|json| json.as_bytes()[0]).all_equal_value() {
            Ok(b'{') => {
                let objects: Vec<Fields<'a>> = column
                    .iter()
                    .map(|json| serde_json::from_str(json.unwrap_or_default()).unwrap_or_default())
                    .collect_vec();
                let mut filled = objects.iter().filter(|fields| !fields.0.is_empty());
                let mut first = filled.next().into_iter().flat_map(|fields| &fields.0).take(KEYS);
                // With no key in common it is a map, and a step must not send every key that was ever seen.
                if first.any(|(key, _)| filled.clone().all(|fields| fields.0.iter().any(|(other, _)| other == key))) {
                    return self.object(&objects.iter().collect_vec());
                }
            }
            Ok(b'[') => {
                let lists =
                    column.iter().map(|json| serde_json::from_str::<Vec<&RawValue>>((*json)?).ok()).collect_vec();
                if let Ok(length) = lists.iter().flatten().map(Vec::len).all_equal_value() {
                    let item = |index: usize| {
                        self.value(key, lists.iter().map(|list| Some(list.as_ref()?[index].get())).collect())
                    };
                    return format!("[{}]", (0..length).map(item).join(", "));
                }
            }
            _ => {}
        }
        let is_text = given().all(|json| json.starts_with('"'));
        // Two arguments of one name that were always equal are one input.
        let twin = self.inputs.get(key).into_iter().flatten().find(|(_, other)| *other == column);
        let word = twin.map(|(word, _)| word.clone()).unwrap_or_else(|| {
            let word = self.fresh(key);
            self.inputs.entry(key.into()).or_default().push((word.clone(), column));
            word
        });
        if is_text { format!("\"{{{word}}}\"") } else { format!("{{{word}}}") }
    }
}
