//! A skill as it leaves as files, for readers that hold it to the Agent Skills standard. Pure.
//!
//! Only `SKILL.md` is ever written anew. A `skill.toml` goes out as it is, since it holds the steps.
//! A strict reader never opens that file, so `SKILL.md` has to say all that the desk sees by itself.

mod header;
mod strict;

use std::borrow::Cow;
use std::fmt::Write;

use bytes::Bytes;
use itertools::Itertools;
use unicode_normalization::char::is_combining_mark;

use crate::catalog::LoadedSkill;
use crate::prompt::standard_description;
use crate::skill::limits::NAME_CHARS;
use crate::skill::{self, Call, Digest, Reading, SkillName, Sources, Step};

const HASH_DIGITS: usize = 8;
/// The most that common file systems allow in one name.
const FOLDER_NAME_BYTES: usize = 255;

/// The skill's `SKILL.md` for a reader that knows it as `name`. That is `original` if it meets the
/// standard under that name and says what the desk sees, and otherwise one written anew.
pub(crate) fn markdown(skill: &LoadedSkill, original: Option<&[u8]>, name: &str) -> Bytes {
    let (entry, reading) = (&skill.entry, original.and_then(read));
    let description = standard_description(entry);
    if let (Some(original), Some(reading)) = (original, &reading)
        && entry.note.is_empty()
        && entry.manifest.examples == reading.skill.manifest.examples
        && strict::accepts(original, name, &description)
    {
        return Bytes::copy_from_slice(original);
    }
    written(skill, reading, name)
}

/// Like [`markdown`], for a reader that would misread the original although it meets the standard.
#[cfg(feature = "server")]
pub(crate) fn rewritten(skill: &LoadedSkill, original: &[u8], name: &str) -> Bytes {
    written(skill, read(original), name)
}

/// A result of [`markdown`] without `allowed-tools`, which asks a host to let the model use those tools unasked.
#[cfg(feature = "server")]
pub(crate) fn without_allowed_tools(skill: &LoadedSkill, markdown: Bytes, name: &str) -> Bytes {
    let mut reading = read(&markdown);
    let had_the_key = match reading.as_mut().and_then(|reading| reading.frontmatter.as_object_mut()) {
        Some(header) => header.shift_remove("allowed-tools").is_some(),
        // It may have, and a header that is written without a reading has not.
        None => true,
    };
    if had_the_key { written(skill, reading, name) } else { markdown }
}

fn written(skill: &LoadedSkill, reading: Option<Reading>, name: &str) -> Bytes {
    let (entry, description) = (&skill.entry, standard_description(&skill.entry));
    let mut parts = vec![format!("---\n{}---", header::written(skill, reading, name, &description))];
    parts.push(if skill.body.is_empty() { steps_in_words(&skill.steps) } else { skill.body.clone() });
    if !entry.note.is_empty() {
        parts.push(format!("## Note for this desk\n\n{}", entry.note));
    }
    parts.retain(|part| !part.is_empty());
    (parts.join("\n\n") + "\n").into()
}

/// The name for a reader that allows only ASCII. Another becomes its ASCII letters and a hash of the whole.
pub(crate) fn ascii_name(name: &SkillName) -> String {
    if name.as_str().is_ascii() {
        return name.to_string();
    }
    let letters: String = name.as_str().chars().filter(char::is_ascii).collect();
    let mut stem = letters.split('-').filter(|word| !word.is_empty()).join("-");
    stem.truncate(NAME_CHARS - HASH_DIGITS - 1);
    let stem = if stem.is_empty() { "skill" } else { stem.trim_end_matches('-') };
    format!("{stem}-{:.HASH_DIGITS$}", Digest::of(name.as_str()))
}

/// The name of the skill's folder: its own, unless the standard or a file system would refuse that.
pub(crate) fn folder_name(name: &SkillName) -> Cow<'_, str> {
    // Marks and boxed capitals are parts of words to us, and no letters to the reference validator.
    let is_no_letter = |c| is_combining_mark(c) || matches!(c, '\u{1f130}'..='\u{1f189}');
    match name.as_str() {
        own if own.len() > FOLDER_NAME_BYTES || own.contains(is_no_letter) => ascii_name(name).into(),
        own => own.into(),
    }
}

/// What a `SKILL.md` says by itself. Its name is supplied, since it may have left that to a `skill.toml`.
fn read(markdown: &[u8]) -> Option<Reading> {
    skill::read(Sources { markdown: Some(markdown), toml: Some(b"[skill]\nname = 'any'"), ..Sources::default() }).ok()
}

/// Instructions for a pipeline that has none, so that a model can follow it with the host's own tools.
fn steps_in_words(steps: &[Step]) -> String {
    if steps.is_empty() {
        return String::new();
    }
    let mut text = String::from(
        "Take these steps in order, and stop at the first that fails. In the arguments, `{word}` stands for \
         an input or for the output of an earlier step.",
    );
    for (number, step) in (1..).zip(steps) {
        let _ = match &step.call {
            Call::Tool(tool) => write!(text, "\n\n{number}. Call the tool `{tool}`"),
            Call::Skill(skill) => write!(text, "\n\n{number}. Use the skill `{skill}`"),
        };
        if let Some(key) = &step.output_key {
            let _ = write!(text, ", whose output is `{{{key}}}`,");
        }
        text += " with these arguments:\n";
        step.arguments_template.lines().for_each(|line| text.extend(["\n        ", line]));
    }
    text
}

#[cfg(test)]
mod tests;
