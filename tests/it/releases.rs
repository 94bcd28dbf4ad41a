//! A change is approved, tried on a few desks, kept out of market hours, and taken back if it does harm.

mod approvals;
mod incidents;
mod outcomes;
mod reviews;
mod stages;
mod uptake;
mod windows;

use serde_json::Value;

use crate::support::*;

const DESKS: &str = "groups: {amer: {}}\ndesks: {fx: {labels: {region: emea}}, rates: {labels: {region: emea}}, equities: {group: amer}}";
const CANARY: &str = "releases: {stages: [{desks: [fx], bake: 1h}]}";
const CLOSED: &str =
    "windows: {london: {desks: [region=emea], closed: {cron: '* * * * *', for: 5m, zone: Europe/London}}}";

/// A firm with authentication on, three desks and these keys under `firm`. Its skill hedge says "One.".
fn firm(policy: &str) -> Firm {
    let firm = Firm::guarded(&[], &["--metrics", "127.0.0.1:0"]);
    firm.publish("hedge", "One.");
    assert_eq!(apply(&firm, policy)["outcome"], "applied");
    firm
}

fn apply(firm: &Firm, policy: &str) -> Value {
    write(firm.path("firm.yaml"), format!("firm: {{{policy}}}\n{DESKS}\n"));
    firm.json("apply firm.yaml --prune")
}

/// What hedge says on fx, rates and equities.
fn bodies(firm: &Firm) -> String {
    ["fx", "rates", "equities"].map(|desk| firm.body("hedge", desk)).join(" ")
}

fn open(firm: &Firm) -> Vec<u64> {
    firm.json("release list").as_array().unwrap().iter().map(|release| release["id"].as_u64().unwrap()).collect()
}

/// The id of the only open release.
fn the_release(firm: &Firm) -> u64 {
    let ids = open(firm);
    assert_eq!(ids.len(), 1, "{}", firm.ok("release list"));
    ids[0]
}

fn step(firm: &Firm, verb: &str, id: u64) -> Value {
    firm.json(&format!("release {verb} {id} --reason because"))
}

fn show(firm: &Firm, id: u64) -> Value {
    firm.json(&format!("release show {id}"))
}

fn put_dependent(firm: &Firm, name: &str, depends: &str, body: &str) {
    let text = format!("---\nname: {name}\ndescription: D\ndepends: [{depends}]\n---\n{body}\n");
    write(firm.installed().join(name).join("SKILL.md"), text);
}
