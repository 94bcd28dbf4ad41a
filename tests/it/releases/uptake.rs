//! A release goes by what desks have confirmed, and not by what they were given.

use serde_json::json;

use super::*;

const SYNC: &str = "sync skills --desk fx --once --no-cache";

/// Has an outcome end another release's bake, which shows that the controller has looked at every release meanwhile.
fn let_the_controller_run(firm: &Firm, name: &str) {
    firm.publish(name, "New.");
    firm.ok(&format!("outcome {name} success --desk fx"));
    eventually("the other release to end", || firm.names("rates").contains(&name.into()).then_some(()));
}

#[test]
fn a_bake_begins_only_when_a_canary_has_the_release_on_its_machine() {
    let firm = firm("releases: {stages: [{desks: [fx], bake: 0s}]}");
    put_body(firm.path("skills"), "roll", "Somebody else's.");
    firm.ok(SYNC);
    firm.publish("roll", "New.");
    let id = the_release(&firm);
    let assert_waits = |clock| {
        let_the_controller_run(&firm, clock);
        let shown = show(&firm, id);
        assert!(shown["detail"].as_str().unwrap().contains("to confirm it") && shown["until"].is_null(), "{shown}");
    };
    firm.ok("sync other --desk rates --once --no-cache");
    assert_waits("first");
    firm.fails(1, SYNC, "the folder differs");
    assert_waits("second");

    std::fs::remove_dir_all(firm.path("skills/roll")).unwrap();
    firm.ok(SYNC);
    eventually("the release to end", || open(&firm).is_empty().then_some(()));
    assert_eq!(firm.body("roll", "rates"), "New.");
    assert!(firm.ok("audit").contains("so the bake begins"));
}

#[test]
fn a_stopped_sync_and_its_cache_begin_no_bake_for_a_skill_that_they_lacked() {
    let firm = firm("releases: {stages: [{desks: [fx], bake: 0s}]}");
    put_body(firm.path("skills"), "roll", "Somebody else's.");
    firm.publish("roll", "New.");
    let needy = "---\nname: algo\ndescription: D\nrequires: {programs: [no-such-program]}\n---\nNew.\n";
    write(firm.installed().join("algo/SKILL.md"), needy);
    firm.ok("rescan");
    firm.fails(1, "sync skills --desk fx --once", "the folder differs");
    let_the_controller_run(&firm, "first");
    assert_eq!(open(&firm).len(), 2);
}

#[test]
fn a_bake_waits_for_each_new_version_in_the_release_but_one_that_is_shadowed() {
    let firm = firm("releases: {stages: [{desks: [fx], bake: 0s}]}");
    firm.ok("desk set --desk fx --deny roll");
    ["algo", "roll", "hedge"].iter().for_each(|name| drop(put_body(firm.path("new"), name, "Packaged.")));
    firm.ok("install new --package spreads");
    let id = the_release(&firm);
    firm.ok(SYNC);
    firm.ok("outcome algo success --desk fx");
    let_the_controller_run(&firm, "first");
    assert!(show(&firm, id)["detail"].as_str().unwrap().ends_with("none has roll yet"));
    firm.ok("desk set --desk fx --unset deny");
    firm.ok(SYNC);
    eventually("the release to end", || open(&firm).is_empty().then_some(()));
}

#[test]
fn an_abort_names_a_desk_that_still_has_the_release_which_it_replaced() {
    let firm = firm("releases: {stages: [{desks: [fx]}]}");
    firm.publish("hedge", "Two.");
    firm.ok(SYNC);
    firm.publish("hedge", "Three.");
    let id = the_release(&firm);
    step(&firm, "abort", id);
    assert_eq!(show(&firm, id)["desks"], json!(["fx"]));
    firm.ok(SYNC);
    assert_eq!(show(&firm, id)["desks"], json!([]));
}

#[test]
fn an_aborted_release_names_the_desks_that_may_still_have_it() {
    let firm = firm("releases: {stages: [{desks: [fx, rates, equities]}]}");
    firm.ok("sync never --desk equities --once --no-cache");
    firm.publish("hedge", "Two.");
    let id = the_release(&firm);
    let of_rates = "sync other --desk rates --once --no-cache";
    firm.ok(SYNC);
    firm.ok(of_rates);
    step(&firm, "abort", id);
    assert_eq!(show(&firm, id)["desks"], json!(["fx", "rates"]));
    firm.ok(of_rates);
    assert!(firm.ok(&format!("release show {id}")).contains("desks that may still have it: fx\n"));
    firm.ok(SYNC);
    assert_eq!(show(&firm, id)["desks"], json!([]));
}

#[test]
fn an_ended_release_keeps_its_stage_when_the_policy_loses_that() {
    let firm = firm("releases: {stages: [{desks: [fx]}, {desks: [rates]}]}");
    firm.publish("hedge", "Two.");
    let id = the_release(&firm);
    step(&firm, "advance", id);
    step(&firm, "abort", id);
    apply(&firm, "");
    assert!(firm.ok(&format!("release show {id}")).contains("is aborted, at stage 2:"));
}

#[test]
fn a_release_whose_version_is_revoked_says_that_it_can_go_no_further() {
    let firm = firm(CANARY);
    firm.publish("hedge", "Two.");
    firm.ok(&format!(
        "revoke hedge --digest {}",
        firm.json("show hedge --desk fx")["content_digest"].as_str().unwrap()
    ));
    let shown = show(&firm, the_release(&firm));
    assert!(shown["detail"].as_str().unwrap().contains("has been revoked"), "{shown}");
}
