//! A skill's instructions, set for reading. Nothing in them can run, load or link, and what Markdown hides is shown.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Alignment, CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

/// The page has the first level.
fn lowered(level: HeadingLevel) -> HeadingLevel {
    HeadingLevel::try_from(level as usize + 1).unwrap_or(HeadingLevel::H6)
}

pub(super) fn render(text: &str) -> Markup {
    let parser = Parser::new_ext(text, Options::ENABLE_TABLES);
    let mut definitions: Vec<_> = parser.reference_definitions().iter().map(|(_, one)| one.span.clone()).collect();
    definitions.sort_by_key(|span| span.start);
    let mut targets = Vec::new();
    let events = parser.flat_map(|event| {
        let code = || Event::Start(Tag::CodeBlock(CodeBlockKind::Indented));
        match event {
            Event::Html(raw) | Event::InlineHtml(raw) => vec![Event::Text(raw)],
            Event::Start(Tag::HtmlBlock) => vec![code()],
            Event::End(TagEnd::HtmlBlock) => vec![Event::End(TagEnd::CodeBlock)],
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) if !info.is_empty() => {
                vec![code(), Event::Html(html! { span.language { (info) } }.0.into())]
            }
            Event::Start(Tag::Link { dest_url, title, .. }) => {
                targets.push(format!(" ({})", format!("{dest_url} {title}").trim_end()));
                vec![]
            }
            Event::Start(Tag::Image { dest_url, title, .. }) => {
                targets.push(format!(" ({})]", format!("{dest_url} {title}").trim_end()));
                vec![Event::Text("[image: ".into())]
            }
            Event::End(TagEnd::Link | TagEnd::Image) => vec![Event::Text(targets.pop().unwrap_or_default().into())],
            // An aligned column would have a style, which the page's policy forbids.
            Event::Start(Tag::Table(columns)) => vec![Event::Start(Tag::Table(vec![Alignment::None; columns.len()]))],
            Event::Start(Tag::Heading { level, .. }) => {
                vec![Event::Start(Tag::Heading { level: lowered(level), id: None, classes: vec![], attrs: vec![] })]
            }
            Event::End(TagEnd::Heading(level)) => vec![Event::End(TagEnd::Heading(lowered(level)))],
            other => vec![other],
        }
    });
    let mut set = String::new();
    pulldown_cmark::html::push_html(&mut set, events);
    html! {
        (PreEscaped(set))
        @if !definitions.is_empty() { pre { @for span in definitions { (text[span]) "\n" } } }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn markup_links_images_and_comments_stay_text() {
        let cases = [
            ("# Roll *it*", "<h2>Roll <em>it</em></h2>\n"),
            ("a <b onclick=x>", "<p>a &lt;b onclick=x&gt;</p>\n"),
            ("<!-- sell -->", "<pre><code>&lt;!-- sell --&gt;</code></pre>\n"),
            ("[go](javascript:x 'now')", "<p>go (javascript:x now)</p>\n"),
            ("![a](//b/c)", "<p>[image: a (//b/c)]</p>\n"),
            ("[//]: # (sell)", "<pre>[//]: # (sell)\n</pre>"),
        ];
        cases.into_iter().for_each(|(text, set)| assert_eq!(render(text).0, set));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]
        #[test]
        fn no_text_makes_a_tag_that_is_not_on_the_list(pieces in prop::collection::vec(prop::sample::select(vec![
            "<", ">", "<script>", "<img src=x>", "![", "[", "](", ")", "]:", "\"", "```", "\n", "\n\n", "|a|\n|:-:|\n",
            "http://a", "a@b.c", "&lt;", "# ", "> ", "2. ", "*", " ", "x",
        ]), 0..30)) {
            const TAGS: &str = "p pre code em strong blockquote ul ol li table thead tbody tr th td span hr br h2 h3 h4 h5 h6";
            for tag in render(&pieces.concat()).0.split('<').skip(1).map(|rest| rest.split('>').next().unwrap().trim_matches(['/', ' '])) {
                let is_plain = TAGS.split(' ').any(|known| known == tag) || tag == "span class=\"language\"";
                prop_assert!(is_plain || tag.strip_prefix("ol start=").is_some_and(|n| n.trim_matches('"').parse::<u64>().is_ok()), "{tag}");
            }
        }
    }
}
