//! A plan as a comment on a pull request, in GitHub's Markdown.
//!
//! Every name, path and message is in a code span, where GitHub makes no link, mention, image or HTML of it.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt::Display;

use itertools::Itertools;

use super::counted;
use crate::error::{printable, without_credentials};
use crate::model::api::{DeskEffect, SetupPlan};

// GitHub takes 65,536 characters. These leave room for the headings, and for what a workflow may add.
const WARNINGS_BYTES: usize = 10_000;
const DESKS_BYTES: usize = 40_000;
const CHANGES_BYTES: usize = 10_000;

/// How many desks or skills one list names. Four such lists of the longest names fit in [`DESKS_BYTES`].
const MAX_NAMES: usize = 25;
/// The longest warning or change that is shown whole.
const MAX_LINE_CHARS: usize = 500;

/// The comment for a plan. Desks with the same effect are listed together, those that lose something first.
pub(crate) fn plan_comment(plan: &SetupPlan) -> String {
    let SetupPlan { revision, changes, desks, warnings } = plan;
    let bullet = |line: &String| format!("- {}\n", code(line));
    let mut comment = format!("## Skills plan\n\n{} This is against revision {revision}.\n", summary(desks));
    let mut add_section = |title: &str, body: String| {
        if !body.is_empty() {
            comment += &format!("\n### {title}\n\n{body}");
        }
    };
    add_section("Warnings", fitting(warnings, bullet, WARNINGS_BYTES, |rest| counted(rest.len(), "more warning")));
    let more_desks = |rest: &[Vec<_>]| counted(rest.iter().map(Vec::len).sum(), "more desk");
    add_section("Desks", fitting(&grouped(desks), |group| group_item(group), DESKS_BYTES, more_desks));
    add_section("Changes", fitting(changes, bullet, CHANGES_BYTES, |rest| counted(rest.len(), "more change")));
    comment
}

/// Counts all the desks, also those that the comment has no room to list.
fn summary(desks: &[DeskEffect]) -> String {
    let known = desks.iter().filter(|effect| effect.desk.is_some()).collect_vec();
    if desks.is_empty() {
        return "No desk's skills would change.".into();
    } else if known.is_empty() {
        return "Only desks that the server has not heard of would be affected.".into();
    }
    let count = |has: fn(&DeskEffect) -> bool| known.iter().filter(|effect| has(effect)).count();
    let counts = [
        (count(|effect| effect.refused), "be turned away"),
        (count(|effect| !effect.lost.is_empty()), "lose a skill"),
        (count(|effect| !effect.gained.is_empty()), "gain a skill"),
        (count(|effect| !effect.changed.is_empty()), "see a skill change"),
    ];
    let parts = counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} would {what}"));
    format!("**{} would be affected:** {}.", counted(known.len(), "desk"), parts.format(", "))
}

fn grouped(desks: &[DeskEffect]) -> Vec<Vec<&DeskEffect>> {
    let groups = desks.iter().into_group_map_by(|one| (one.refused, &one.lost, &one.gained, &one.changed));
    let mut groups = groups.into_values().collect_vec();
    groups.sort_by_key(|group| (!group[0].refused, group[0].lost.is_empty(), Reverse(group.len()), &group[0].desk));
    groups
}

/// The item for desks that all have the same effect.
fn group_item(group: &[&DeskEffect]) -> String {
    let known = group.iter().filter_map(|effect| effect.desk.as_ref()).collect_vec();
    let mut item = match known.len() {
        0 => "- **Any other desk**\n".into(),
        count if count < group.len() => format!("- **{}, and any other:** {}\n", counted(count, "desk"), names(&known)),
        count => format!("- **{}:** {}\n", counted(count, "desk"), names(&known)),
    };
    let DeskEffect { gained, lost, changed, refused, .. } = group[0];
    if *refused {
        item += "  - Turned away, as undeclared or retired\n";
    }
    for (label, skills) in [("Lost", lost), ("Gained", gained), ("Changed", changed)] {
        if !skills.is_empty() {
            item += &format!("  - {label}: {}\n", names(skills));
        }
    }
    item
}

fn names(names: &[impl Display]) -> String {
    let shown = names.iter().take(MAX_NAMES).map(|name| code(&name.to_string())).join(", ");
    if names.len() > MAX_NAMES { format!("{shown} and {} more", names.len() - MAX_NAMES) } else { shown }
}

/// The first items that fit in `bytes`, and then a line about the rest.
fn fitting<T>(items: &[T], show: impl Fn(&T) -> String, bytes: usize, rest: impl Fn(&[T]) -> String) -> String {
    let mut list = String::new();
    for (index, item) in items.iter().map(show).enumerate() {
        if list.len() + item.len() > bytes {
            return format!("{list}- And {}, which `skilldesk plan --json` lists\n", rest(&items[index..]));
        }
        list += &item;
    }
    list
}

/// Text as a code span on one line. Only a run of as many backticks as opened a span can end it.
fn code(text: &str) -> String {
    let mut text = printable(&without_credentials(text));
    if let Some((cut, _)) = text.char_indices().nth(MAX_LINE_CHARS) {
        text.replace_range(cut.., "...");
    }
    let runs: HashSet<_> = text.split(|c| c != '`').map(str::len).collect();
    let delimiter = "`".repeat((1..).find(|length| !runs.contains(length)).unwrap_or(1));
    let padding = if text.contains('`') { " " } else { "" };
    format!("{delimiter}{padding}{text}{padding}{delimiter}")
}

#[cfg(test)]
mod tests {
    use pulldown_cmark::{Event, Options, Parser};

    use super::*;
    use crate::model::skill::SkillName;

    fn effect(desk: &str, gained: &[&str], lost: &[&str]) -> DeskEffect {
        let names = |names: &[&str]| names.iter().map(|name| SkillName::trusted(name)).collect();
        DeskEffect { desk: desk.parse().ok(), gained: names(gained), lost: names(lost), ..DeskEffect::default() }
    }

    #[test]
    fn desks_with_one_effect_are_one_item_and_losses_come_first() {
        let gains = |desk| effect(desk, &["roll"], &[]);
        let desks = vec![gains("credit"), effect("fx", &["roll"], &["hedge"]), gains("rates"), gains("")];
        let expected = "## Skills plan\n\n\
            **3 desks would be affected:** 1 would lose a skill, 3 would gain a skill. This is against revision 0.\n\n\
            ### Desks\n\n\
            - **1 desk:** `fx`\n  - Lost: `hedge`\n  - Gained: `roll`\n\
            - **2 desks, and any other:** `credit`, `rates`\n  - Gained: `roll`\n";
        assert_eq!(plan_comment(&SetupPlan { desks, ..SetupPlan::default() }), expected);
    }

    #[test]
    fn ten_thousand_desks_that_all_differ_fit_in_a_comment_and_are_all_counted() {
        let long = (0..30).map(|index| SkillName::trusted(&format!("{}{index:02}", "𠀀".repeat(62)))).collect_vec();
        let desk = |index| DeskEffect {
            gained: long.clone(),
            changed: long.clone(),
            ..effect(&format!("desk-{index}"), &[], &[&format!("own-{index}")])
        };
        let lines = vec!["𠀀\u{1b}`".repeat(1000); 1000];
        let desks = (0..10_000).map(desk).collect();
        let comment = plan_comment(&SetupPlan { desks, changes: lines.clone(), warnings: lines, ..Default::default() });
        assert!(comment.len() < 62_000, "{}", comment.len());
        assert!(comment.contains("**10000 desks would be affected:** 10000 would lose a skill"));
        let listed = comment.matches("- **1 desk:**").count();
        assert!(listed > 0 && comment.contains(&format!("- And {} more desks,", 10_000 - listed)));
    }

    #[test]
    fn a_message_is_one_code_span_whatever_it_holds() {
        for text in ["@all <img src=x> [a](b) #1 | **c**", "`a` <b>", "``` `` ` <b> `", "a\n\n# b\r<!--", "a\\", "`"] {
            let comment = plan_comment(&SetupPlan { warnings: vec![text.into()], ..SetupPlan::default() });
            let list = comment.split_once("### Warnings").unwrap().1;
            let events = Parser::new_ext(list, Options::all());
            let content = events.filter(|event| !matches!(event, Event::Start(_) | Event::End(_))).collect_vec();
            assert_eq!(content, [Event::Code(printable(text).into())]);
        }
    }
}
