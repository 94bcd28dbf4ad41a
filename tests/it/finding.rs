//! Among many skills, a model is shown the right ones: featured skills, prompts for a request, and search.

mod meaning;
mod service;

use serde_json::{Value, json};
use skilldesk::{PromptFormat, PromptOptions, Skills};

use crate::support::*;

const SKILLS: [(&str, &str); 3] = [
    ("hedge", "Sells futures to keep delta flat."),
    ("translate", "Renders documents in another language."),
    ("weather", "Forecasts rain and temperature."),
];

fn firm(flags: &[&str]) -> Firm {
    let mut firm = Firm::new();
    SKILLS.iter().for_each(|(name, description)| drop(put_skill(firm.installed(), name, description)));
    firm.serve(flags);
    firm
}

fn search(firm: &Firm, desk: &str, words: &str) -> Value {
    firm.json(&format!("search '{words}' --desk {desk}"))
}

fn found(firm: &Firm, desk: &str, words: &str) -> Vec<String> {
    search(firm, desk, words).as_array().unwrap().iter().map(|hit| hit["name"].as_str().unwrap().into()).collect()
}

/// The names in a prompt's list, in order.
fn listed(prompt: &str) -> Vec<&str> {
    prompt.lines().filter_map(|line| line.strip_prefix("- ")?.split([':', ' ']).next()).collect()
}

#[tokio::test]
async fn featured_skills_of_all_scopes_lead_every_prompt_and_a_subscriber_hears_of_them() {
    let mut firm = firm(&[]);
    let subscription = firm.client().desk("fx").unwrap().subscribe().await.unwrap();
    let mut updates = subscription.updates();
    updates.next().await.unwrap();
    let first = firm.json("status")["revision"].clone();
    firm.ok("desk set --desk fx --featured weather,nothing-yet");
    assert!(updates.next().await.unwrap().upserted[0].featured);
    assert_eq!(
        listed(&subscription.prompt(&PromptOptions::default()).await.unwrap()),
        ["weather", "hedge", "translate"]
    );

    write(firm.path("firm.yaml"), "firm: {featured: [translate]}");
    firm.ok("apply firm.yaml");
    firm.serve(&[]);
    assert_eq!(listed(&firm.ok("prompt --desk fx")), ["translate", "weather", "hedge"]);
    assert_eq!(listed(&firm.ok("prompt --desk rates --format full")), ["translate", "hedge", "weather"]);
    assert_eq!(listed(&firm.ok(&format!("prompt --desk fx --at {first}"))), ["hedge", "translate", "weather"]);
    assert_eq!(search(&firm, "fx", "rain")[0]["featured"], true);
    assert_eq!(search(&firm, "rates", "rain")[0]["featured"], false);
    put_skill(firm.installed(), "weather", &"Rain. ".repeat(100));
    firm.ok("rescan");
    for format in ["index", "full"] {
        let warning = firm.told(&format!("prompt --desk fx --budget 500 --format {format}"));
        assert!(warning.contains("1 of the featured skills do not fit whole"), "{warning}");
    }
}

#[tokio::test]
async fn a_prompt_for_a_request_is_the_same_from_every_source() {
    let firm = firm(&[]);
    let desk = firm.client().desk("fx").unwrap();
    let subscription = desk.subscribe().await.unwrap();
    let local = skilldesk::Local::new(skilldesk::Roots::default().workspace(&firm.workspace));
    // A request may be longer than a query, or have no words.
    for (request, first) in [(format!("Will it rain? {}", "é".repeat(9000)), "weather"), ("?".into(), "hedge")] {
        for format in [PromptFormat::Index, PromptFormat::Full] {
            let options = PromptOptions::from(format).request(&request);
            let text = desk.prompt(&options).await.unwrap();
            assert_eq!(listed(&text)[0], first);
            assert_eq!(
                [subscription.prompt(&options).await.unwrap(), local.prompt(&options).await.unwrap()],
                [&*text; 2]
            );
        }
    }
    assert_eq!(listed(&firm.ok("prompt --desk fx --for '-v another language'"))[0], "translate");
}

#[test]
fn a_search_follows_each_change_and_no_other_desks_skills_change_its_scores() {
    let firm = firm(&[]);
    let words = "selling futures in the rain";
    let before = search(&firm, "fx", words);
    assert_eq!(found(&firm, "fx", words), ["hedge", "weather"]);
    assert_eq!(search(&firm, "fx", "what is it that you can do for me"), json!([]));

    firm.ok("agent create mine --desk rates --description 'Futures and rain.' --body-file - --reason r");
    firm.ok("overlay set translate --desk rates --note 'Sell nothing.'");
    assert_eq!(found(&firm, "rates", words), ["mine", "hedge", "weather", "translate"]);
    assert_eq!(search(&firm, "fx", words), before);

    let revision = firm.json("status")["revision"].clone();
    for (change, expected) in [
        ("freeze --desk rates", &["hedge", "weather"][..]),
        ("desk set --desk fx --deny hedge", &["weather"]),
        ("desk set --desk fx --unset deny", &["hedge", "weather"]),
        ("revoke weather", &["hedge"]),
        ("purge hedge --yes --reason r", &[]),
    ] {
        firm.ok(change);
        assert_eq!(found(&firm, "fx", words), expected, "{change}");
    }
    firm.publish("translate", "Not for rain.");
    assert_eq!(found(&firm, "fx", "rain"), ["translate"]);
    assert_eq!(found(&firm, "rates", "rain"), ["mine"]);
    assert_eq!(listed(&firm.ok(&format!("prompt --desk fx --for rain --at {revision}"))), ["weather", "translate"]);
}

#[tokio::test]
async fn a_turn_searches_its_own_skills_less_those_withdrawn_and_goes_on_without_the_coordinator() {
    let mut firm = firm(&[]);
    let desk = firm.client().desk("fx").unwrap();
    let subscription = desk.subscribe().await.unwrap();
    let turns = [desk.turn().await.unwrap(), subscription.turn().await.unwrap()];
    firm.publish("umbrella", "For rain.");
    firm.ok("desk set --desk fx --deny hedge");
    for turn in &turns {
        let results = turn.search_results("futures and rain", 0).await.unwrap();
        assert_eq!(results.hits.iter().map(|hit| hit.entry.name().as_str()).collect::<Vec<_>>(), ["weather"]);
        assert_eq!(results.warning, None);
    }
    firm.server = None;
    let results = subscription.search_results("temperature", 0).await.unwrap();
    assert_eq!(results.hits[0].entry.name().as_str(), "weather");
    assert!(results.warning.unwrap().contains("without the coordinator"));
}

#[test]
fn skills_that_this_machine_cannot_use_take_no_place_among_the_hits() {
    let firm = firm(&[]);
    for number in 0..5 {
        let text = format!(
            "---\nname: rain-{number}\ndescription: Rain.\nrequires: {{programs: [no-such-program]}}\n---\nRain.\n"
        );
        write(firm.installed().join(format!("rain-{number}/SKILL.md")), text);
    }
    firm.ok("rescan");
    assert_eq!(found(&firm, "fx", "rain"), ["weather"]);
    assert_eq!(firm.json("search rain --desk fx --limit 1")[0]["name"], "weather");
}
