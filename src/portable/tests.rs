use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};

use super::*;
use crate::catalog::{Entry, Tier};
use crate::skill::{Blob, Example, FileInfo, path};

/// The header as a strict reader sees it, to which every scalar is text.
fn frontmatter(markdown: &[u8]) -> Map<String, Value> {
    strict::keys(markdown).unwrap_or_default()
}

fn loaded(markdown: Option<&str>, toml: Option<&str>) -> LoadedSkill {
    let manifests = [(path::MARKDOWN, markdown), (path::TOML, toml)].into_iter();
    let files = manifests.filter_map(|(path, text)| Some(FileInfo::of(path, &Blob::new(text?.to_owned()), false)));
    let Reading { skill, body, .. } = skill::read(Sources {
        folder: Some("hedge"),
        markdown: markdown.map(str::as_bytes),
        toml: toml.map(str::as_bytes),
        files: files.collect(),
        ..Sources::default()
    })
    .expect("a skill");
    let entry = Entry {
        manifest: skill.manifest.clone(),
        tier: Tier::Installed,
        package: None,
        note: String::new(),
        pipeline: !skill.steps.is_empty(),
        reviewed: false,
        digest: Digest::default(),
        content_digest: skill.content_digest,
    };
    LoadedSkill::new(Arc::new(entry), &skill, &body.bytes)
}

fn text(skill: &LoadedSkill, original: Option<&str>) -> String {
    String::from_utf8_lossy(&markdown(skill, original.map(str::as_bytes), skill.entry.name().as_str())).into()
}

fn portable(original: &str) -> String {
    text(&loaded(Some(original), None), Some(original))
}

fn with(keys: &str) -> String {
    format!("---\nname: hedge\ndescription: Hedges.\n{keys}---\nDo it.\n")
}

#[test]
fn a_skill_that_meets_the_standard_keeps_its_bytes() {
    for original in [
        with(""),
        with("").replace('\n', "\r\n"),
        with("# Why not?\nlicense: MIT # short\nallowed-tools:\n- Bash(git:*)\n"),
        with(
            "compatibility: >\n  [Any] *host* & {more}!\nmetadata:\n  version: 1.10\n  a:\n    b: c\n  d:\n    e: f\n",
        ),
    ] {
        assert_eq!(portable(&original), original);
    }
}

#[test]
fn what_a_strict_reader_refuses_or_misreads_is_written_anew() {
    for original in [
        format!("\u{feff}{}", with("")),
        format!("\n{}", with("")),
        with("").replace("name: hedge", "name: Hedge"),
        with("").replace("Hedges.", "Hedges #1"),
        with("").replace("Hedges.", "Use when: hedging"),
        with("").replace("Hedges.", "a --- b"),
        with("").replace("Hedges.", ""),
        with("").replace("Hedges.", &"é".repeat(1025)),
        with("").replace("Hedges.", &format!("|\n  {}", "x".repeat(1024))),
        with("version: 1\n"),
        with("allowed-tools: [Read]\n"),
        with("license: &a MIT\n"),
        with("license: !!str MIT\n"),
        with("license:\tMIT\n"),
        with("license: a\nlicense: b\n"),
        with("metadata: {}\n"),
        with("metadata:\n  a:\n    b: c\n  d:\n      e: f\n"),
        with(&format!("compatibility: {}\n", "x".repeat(501))),
        "Just prose.\n".into(),
    ] {
        let (skill, written) = (loaded(Some(&original), None), portable(&original));
        assert_ne!(written, original);
        assert!(strict::accepts(written.as_bytes(), "hedge", &standard_description(&skill.entry)), "{written}");
        assert_eq!(loaded(Some(&written), None).body, skill.body);
    }
}

#[test]
fn other_keys_move_under_metadata_as_text_and_a_hosts_own_stay_nested() {
    let original = with(
        "version: 1.10\ntags: [fx, risk]\nrequires: {programs: [jq]}\nallowed_tools: [Read, Grep]\n\
         metadata: {version: 2, openclaw: {always: true, os: [linux], install: []}}\n",
    );
    let wanted = "---\nname: hedge\ndescription: Hedges.\nallowed-tools: Read Grep\nmetadata:\n  version: \"2\"\n  \
        openclaw:\n    always: true\n    os:\n      - linux\n    install:\n  skill-version: \"1.10\"\n  \
        tags: fx, risk\n  requires: \"{\\\"programs\\\":[\\\"jq\\\"]}\"\n---\n\nDo it.\n";
    assert_eq!(portable(&original), wanted);
    assert_eq!(frontmatter(wanted.as_bytes())["metadata"]["openclaw"]["always"], "true");
}

#[test]
fn each_part_of_an_overlay_is_written_in() {
    let original = with("");
    let overlaid = |change: fn(&mut Entry)| {
        let mut skill = loaded(Some(&original), None);
        change(Arc::make_mut(&mut skill.entry));
        (text(&skill, Some(&original)), skill)
    };
    let (written, skill) = overlaid(|entry| entry.note = "At most 5 lots.".into());
    let instructions = loaded(Some(&written), None).body;
    assert!(instructions.ends_with("At most 5 lots.") && crate::prompt::loaded(&skill, 0).contains(&instructions));

    let (written, _) = overlaid(|entry| Arc::make_mut(&mut entry.manifest).description = "Ours.".into());
    assert_eq!(frontmatter(written.as_bytes())["description"], "Ours.");

    let (written, skill) = overlaid(|entry| {
        Arc::make_mut(&mut entry.manifest).examples = vec![Example { input: "long 5".into(), output: "5".into() }];
    });
    assert_eq!(loaded(Some(&written), None).entry.manifest, skill.entry.manifest);
}

#[test]
fn what_a_toml_file_sets_wins_in_the_markdown_too() {
    let original = "---\ndescription: Old.\nversion: 1\nowner: rates\n---\nDo it.\n";
    let skill = loaded(Some(original), Some("[skill]\nname = 'hedge'\ndescription = 'New.'\nversion = '2'"));
    assert_eq!(
        Value::from(frontmatter(text(&skill, Some(original)).as_bytes())),
        json!({"name": "hedge", "description": "New.", "metadata": {"owner": "rates", "version": "2"}})
    );
}

#[test]
fn a_pipeline_without_instructions_is_given_its_steps_in_words() {
    let toml = "[skill]\nname = 'hedge'\n[[skill.steps]]\ntool_name = 'quote'\noutput_key = 'price'\n\
        arguments_template = '{\"pair\": \"{pair}\"}'\n[[skill.steps]]\nskill_name = 'book'";
    let written = text(&loaded(None, Some(toml)), None);
    assert!(strict::accepts(written.as_bytes(), "hedge", "hedge"));
    let steps = "1. Call the tool `quote`, whose output is `{price}`, with these arguments:\n\n        \
        {\"pair\": \"{pair}\"}\n\n2. Use the skill `book` with these arguments:\n\n        {}\n";
    assert!(written.ends_with(steps), "{written}");
}

#[test]
fn a_name_that_a_reader_would_refuse_becomes_its_ascii_letters_and_a_hash() {
    let name = |text: &str| text.parse::<SkillName>().expect("a name");
    assert_eq!(ascii_name(&name("fx-hedge")), "fx-hedge");
    for (text, stem) in [("翻訳", "skill"), ("fx-翻訳-café", "fx-caf"), (&("a".repeat(63) + "é"), &"a".repeat(55))]
    {
        assert_eq!(ascii_name(&name(text)), format!("{stem}-{}", &Digest::of(text).to_string()[..8]));
        assert_eq!(folder_name(&name(text)), text);
    }
    assert_eq!(folder_name(&name("हिन्दी")), ascii_name(&name("हिन्दी")));

    let original = with("").replace("name: hedge", "name: café");
    let written = markdown(&loaded(Some(&original), None), Some(original.as_bytes()), "caf-1");
    assert_eq!(frontmatter(&written)["name"], "caf-1");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_description_is_read_back_as_it_was(description in "(-|---|[ a:#\"'\\\\\n\t\u{85}\u{2028}{&*é]|no|1){0,12}") {
        let mut skill = loaded(Some(&with("")), None);
        Arc::make_mut(&mut Arc::make_mut(&mut skill.entry).manifest).description = description;
        let header = frontmatter(text(&skill, None).as_bytes());
        prop_assert_eq!(header["description"].as_str(), Some(&*standard_description(&skill.entry)));
    }
}
