//! Two versions of some files, side by side.

use std::time::Duration;

use itertools::{EitherOrBoth, Itertools};
use maud::{Markup, html};
use similar::{Algorithm, DiffTag, TextDiff};

use super::parts::{badge, digest, number, onward};
use super::visit::Visit;
use crate::coordinator::FilePair;
use crate::error::{Error, Reason, Result};
use crate::flags::Flag;
use crate::skill::FileInfo;

const CONTEXT: usize = 5;
/// The rows on a page.
const MOST: usize = 3000;

/// A line, and its number.
type Side = Option<(usize, String)>;

#[derive(Debug, PartialEq)]
enum Row {
    Same(usize, usize, String),
    Changed(Side, Side),
    Gap,
}

/// The rows from `from` on, up to `most` and one more.
fn rows(old: &str, new: &str, from: usize, most: usize) -> Vec<Row> {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect_vec());
    let diff =
        TextDiff::configure().algorithm(Algorithm::Patience).timeout(Duration::from_secs(1)).diff_slices(&old, &new);
    let side = |lines: &[&str], index: Option<usize>| index.map(|index| (index + 1, lines[index].into()));
    let of_op = |op: similar::DiffOp| {
        let (tag, before, after) = op.as_tag_tuple();
        before.zip_longest(after).map(move |pair| Some((tag, pair)))
    };
    let groups =
        diff.grouped_ops(CONTEXT).into_iter().flat_map(|ops| [None].into_iter().chain(ops.into_iter().flat_map(of_op)));
    let row = |found: Option<(DiffTag, EitherOrBoth<usize>)>| match found {
        None => Row::Gap,
        Some((DiffTag::Equal, EitherOrBoth::Both(before, after))) => {
            Row::Same(before + 1, after + 1, old[before].into())
        }
        Some((_, pair)) => Row::Changed(side(&old, pair.clone().left()), side(&new, pair.right())),
    };
    groups.skip(from.saturating_add(1)).take(most + 1).map(row).collect()
}

/// A line's start, the part that another lacks, and its end, cut between words.
fn split<'a>(line: &'a str, other: &str) -> [&'a str; 3] {
    let same = |(a, b): &(char, char)| a == b;
    let length = |(c, _): (char, char)| c.len_utf8();
    let start: usize = line.chars().zip(other.chars()).take_while(same).map(length).sum();
    let start = line[..start].trim_end_matches(char::is_alphanumeric).len();
    let end: usize = line[start..].chars().rev().zip(other[start..].chars().rev()).take_while(same).map(length).sum();
    let end = line.len() - line[line.len() - end..].trim_start_matches(char::is_alphanumeric).len();
    [&line[..start], &line[start..end], &line[end..]]
}

fn changed(side: &Side, other: &Side, is_new: bool, is_flagged: bool) -> Markup {
    let Some((number, line)) = side else { return html! { td.number {} td.absent {} } };
    let (line, other) = (line.trim_end_matches('\n'), other.as_ref().map(|(_, other)| other.trim_end_matches('\n')));
    let [start, middle, end] = other.map_or([line, "", ""], |other| split(line, other));
    html! {
        td.number.flagged[is_flagged] { (number) }
        @if is_new { td.added { (start) ins { (middle) } (end) } } @else { td.removed { (start) del { (middle) } (end) } }
    }
}

fn table(rows: &[Row], flagged: &[usize]) -> Markup {
    html! {
        table.code.diff {
            colgroup { col.number; col; col.number; col; }
            thead { tr { th colspan="2" scope="colgroup" { "Before" } th colspan="2" scope="colgroup" { "After" } } }
            @for row in rows {
                tr {
                    @match row {
                        Row::Gap => td.gap colspan="4" { "⋯ unchanged lines ⋯" },
                        Row::Same(before, after, line) => {
                            @let line = line.trim_end_matches('\n');
                            @let line = line.strip_suffix('\r').unwrap_or(line);
                            td.number { (before) } td { (line) } td.number.flagged[flagged.contains(after)] { (after) } td { (line) }
                        }
                        Row::Changed(old, new) => {
                            (changed(old, new, false, false))
                            (changed(new, old, true, new.as_ref().is_some_and(|(number, _)| flagged.contains(number))))
                        }
                    }
                }
            }
        }
    }
}

fn heading(path: &str, old: Option<&FileInfo>, new: Option<&FileInfo>) -> Markup {
    let runs = |file: Option<&FileInfo>| file.is_some_and(|file| file.executable);
    html! {
        h3 {
            code { (path) } " "
            @if old.is_none() { (badge("good", "new")) } @else if new.is_none() { (badge("bad", "removed")) }
            @if new.is_some() && runs(old) != runs(new) { " " (badge("warn", if runs(new) { "now executable" } else { "no longer executable" })) }
        }
    }
}

/// One page of the differences. The field `page` is a file's index and a row in it.
pub(super) async fn render(visit: &Visit, pairs: &[FilePair], flags: &[Flag]) -> Result<Markup> {
    let start = visit.text("page").split_once('.').and_then(|(file, row)| file.parse().ok().zip(row.parse().ok()));
    let ((first, mut from), mut room, mut files, mut next) = (start.unwrap_or((0, 0)), MOST, Vec::new(), None);
    for (index, pair) in pairs.iter().enumerate().skip(first) {
        if room == 0 {
            next = Some(format!("{index}.0"));
            break;
        }
        let (path, (old, new)) = (&pair.as_ref().into_left().path, pair.as_ref().left_and_right());
        let texts = visit.coordinator().text(old).await?.zip(visit.coordinator().text(new).await?);
        let compared = tokio::task::spawn_blocking(move || texts.map(|(old, new)| rows(&old, &new, from, room))).await;
        let mut rows = compared.map_err(|error| Error::new(Reason::Internal, error.to_string()))?.unwrap_or_default();
        next = (rows.len() > room).then(|| format!("{index}.{}", from + room));
        rows.truncate(room);
        let flagged = flags.iter().filter(|flag| flag.path == *path).map(|flag| flag.line as usize).collect_vec();
        let about = |file: Option<&FileInfo>| html! { @match file { Some(file) => { (number(file.size)) " bytes, " (digest(file.digest)) } None => "nothing" } };
        files.push(html! {
            (heading(path, old, new))
            @if rows.is_empty() { p.quiet { "There are no lines to compare. Before: " (about(old)) ". After: " (about(new)) "." } }
            @else { (table(&rows, &flagged)) }
        });
        if next.is_some() {
            break;
        }
        (from, room) = (0, room.saturating_sub(rows.len() + CONTEXT));
    }
    Ok(html! {
        @for file in files { (file) }
        @if next.is_some() { p.notice.warn { "This is not all of the change. It goes on on the next page." } }
        (onward(visit, next.as_ref()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_lines_are_paired_and_pages_leave_none_out() {
        let line = |number, text: &str| Some((number, text.to_owned()));
        let expected = [
            Row::Same(1, 1, "a\n".into()),
            Row::Changed(line(2, "b\n"), line(2, "x\ry\n")),
            Row::Changed(None, line(3, "z")),
        ];
        assert_eq!(rows("a\nb\n", "a\nx\ry\nz", 0, 10), expected);
        assert_eq!(rows("a\nb\n", "a\nx\ry\nz", 1, 1), expected[1..]);
        let long = "same\n".repeat(20);
        assert_eq!(rows(&format!("a\n{long}b\n"), &format!("x\n{long}y\n"), 6, 0), [Row::Gap]);
    }

    #[test]
    fn the_part_of_a_line_that_differs_is_whole_words() {
        assert_eq!(split("At most 50 lots.", "At most 5 lots."), ["At most ", "50", " lots."]);
        assert_eq!(split("é é", "é"), ["", "é é", ""]);
        assert_eq!(split("a a", "a a a"), ["a ", "a", ""]);
    }
}
