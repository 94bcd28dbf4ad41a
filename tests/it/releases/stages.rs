//! Stages, aborts, and how releases bear on one another.

use std::fs;

use serde_json::json;

use super::*;

#[test]
fn a_release_goes_through_its_stages_and_the_past_keeps_each() {
    let firm = firm("releases: {stages: [{desks: [fx]}, {desks: [amer], bake: 1d}]}");
    let first = firm.publish("hedge", "Two.");
    let id = the_release(&firm);
    assert_eq!(bodies(&firm), "Two. One. One.");
    let shown = show(&firm, id);
    assert_eq!([&shown["state"], &shown["desks"], &shown["stages"]], [&json!("staged"), &json!(["fx"]), &json!(3)]);
    assert!(firm.ok("explain hedge --desk rates").contains(&format!("release {id} is staged, and the desk does not")));
    assert_eq!(firm.metric("releases{state=\"staged\"}"), 1.0);

    firm.fails(1, &format!("release advance {id}"), "needs a reason");
    assert_eq!(step(&firm, "advance", id)["outcome"], "staged");
    assert_eq!(bodies(&firm), "Two. One. Two.");
    firm.ok("sync skills --desk equities --once");
    eventually("the bake to begin", || show(&firm, id)["until"].as_str().map(drop));
    assert_eq!(step(&firm, "advance", id)["outcome"], "applied");
    assert_eq!((bodies(&firm), open(&firm)), ("Two. Two. Two.".into(), vec![]));
    assert_eq!(firm.json("release list --all")[0]["state"], "released");
    firm.fails(1, &format!("release abort {id} --reason late"), "has ended");

    let then = ["fx", "rates"].map(|desk| firm.json(&format!("show hedge --desk {desk} --at {first}"))["body"].clone());
    assert_eq!(then, ["Two.", "One."]);
    assert!(!firm.ok(&format!("audit --desk rates --until {}", shown["time"].as_str().unwrap())).contains("staged"));
    firm.ok("audit --verify");
    for desk in ["fx", "rates"] {
        firm.ok(&format!("audit --export {desk} --desk {desk}"));
        let given = fs::read_to_string(firm.path(desk).join("given.jsonl")).unwrap();
        let last: Value = serde_json::from_str(given.lines().last().unwrap()).unwrap();
        assert_eq!(last["revision"] == first, desk == "fx", "{given}");
    }
}

#[test]
fn a_bake_ends_by_itself_across_a_restart_and_not_while_it_is_paused() {
    let mut firm = firm(CANARY);
    firm.publish("hedge", "Two.");
    let id = the_release(&firm);
    firm.ok("sync skills --desk fx --once");
    eventually("the bake to begin", || show(&firm, id)["until"].as_str().map(drop));
    step(&firm, "pause", id);
    apply(&firm, "releases: {stages: [{desks: [fx], bake: 1s}]}");
    firm.publish("algo", "New.");
    firm.ok("sync skills --desk fx --once");
    firm.serve(&["--admin-token-file", "token"]);
    eventually("algo reaches rates", || firm.names("rates").contains(&"algo".into()).then_some(()));
    assert_eq!(bodies(&firm), "Two. One. One.");
    step(&firm, "resume", id);
    assert_eq!(bodies(&firm), "Two. Two. Two.");
}

#[test]
fn an_abort_lasts_through_scans_and_restarts_until_the_file_changes_or_it_is_resumed() {
    let mut firm = firm(CANARY);
    firm.publish("hedge", "Two.");
    let id = the_release(&firm);
    step(&firm, "abort", id);
    firm.serve(&["--admin-token-file", "token"]);
    assert_eq!(firm.json("rescan")["outcome"], "unchanged");
    assert_eq!((bodies(&firm), open(&firm)), ("One. One. One.".into(), vec![]));
    assert!(firm.ok("status").contains(&format!("release {id} was aborted")));

    step(&firm, "resume", id);
    assert_eq!(bodies(&firm), "Two. One. One.");
    step(&firm, "abort", the_release(&firm));
    firm.publish("hedge", "One.");
    assert!(open(&firm).is_empty() && !firm.ok("status").contains("aborted"));
    firm.publish("hedge", "Two.");
    assert_eq!(bodies(&firm), "Two. One. One.");
}

#[test]
fn a_newer_change_replaces_the_open_one_and_no_desk_goes_back_meanwhile() {
    let firm = firm("releases: {stages: [{desks: [fx]}, {desks: [rates]}]}");
    firm.publish("hedge", "Two.");
    let old = the_release(&firm);
    step(&firm, "advance", old);
    firm.publish("hedge", "Three.");
    let new = the_release(&firm);
    assert_eq!((bodies(&firm), &show(&firm, old)["state"]), ("Three. Two. One.".into(), &json!("replaced")));
    step(&firm, "abort", new);
    assert_eq!(bodies(&firm), "One. One. One.");

    firm.publish("hedge", "Four.");
    firm.publish("hedge", "One.");
    assert_eq!((bodies(&firm), open(&firm)), ("One. One. One.".into(), vec![]));
}

#[test]
fn skills_go_out_independently_unless_one_depends_on_another() {
    let mut firm = firm(CANARY);
    firm.server = None;
    put_body(firm.installed(), "algo", "New.");
    put_body(firm.installed(), "sizing", "New.");
    put_dependent(&firm, "hedge", "sizing", "Two.");
    firm.serve(&["--admin-token-file", "token"]);
    let [algo, pair] = open(&firm)[..] else { panic!("{}", firm.ok("release list")) };
    assert_eq!(show(&firm, pair)["changes"].as_array().unwrap().len(), 2);
    step(&firm, "advance", algo);
    assert_eq!(firm.names("rates"), ["algo", "hedge"]);

    // A later dependent joins the release that brings what it needs.
    put_dependent(&firm, "unwind", "hedge", "New.");
    firm.ok("rescan");
    step(&firm, "advance", the_release(&firm));
    assert_eq!(firm.names("rates"), ["algo", "hedge", "sizing", "unwind"]);
}

#[test]
fn a_frozen_canary_keeps_what_it_has_but_for_an_abort() {
    let mut firm = firm(CANARY);
    firm.publish("hedge", "Two.");
    firm.ok("freeze --firm");
    assert_eq!(bodies(&firm), "Two. One. One.");
    step(&firm, "abort", the_release(&firm));
    assert_eq!(bodies(&firm), "One. One. One.");
    firm.serve(&["--admin-token-file", "token"]);
    assert_eq!(bodies(&firm), "One. One. One.");

    firm.publish("hedge", "Three.");
    let shown = show(&firm, the_release(&firm));
    assert!(shown["detail"].as_str().unwrap().contains("frozen") && shown["desks"] == json!([]), "{shown}");
}

#[test]
fn a_version_that_is_revoked_on_the_canary_goes_no_further_and_its_copies_are_awaited() {
    let firm = firm(CANARY);
    firm.publish("hedge", "Two.");
    let id = the_release(&firm);
    firm.ok("sync out --desk fx --once");
    let digest = firm.json("show hedge --desk fx")["digest"].as_str().unwrap().to_owned();
    step(&firm, "abort", id);
    firm.ok(&format!("revoke hedge --digest {digest}"));
    assert_eq!(firm.json("revocations")["revocations"][0]["unconfirmed_count"], 1);

    firm.publish("hedge", "Three.");
    let id = the_release(&firm);
    firm.ok(&format!("revoke hedge --digest {}", show(&firm, id)["content_digest"].as_str().unwrap()));
    firm.fails(1, &format!("release advance {id} --reason r"), "has been revoked");
    assert_eq!(firm.body("hedge", "rates"), "One.");
}

#[test]
fn an_install_that_is_repeated_says_that_it_is_not_in_effect() {
    let firm = firm(CANARY);
    put_body(firm.path("new"), "algo", "New.");
    let first = firm.json("install new/algo");
    let again = firm.json("install new/algo --replace");
    assert_eq!([&again["outcome"], &again["releases"]], [&json!("staged"), &first["releases"]]);
    step(&firm, "abort", the_release(&firm));
    assert_eq!(firm.json("install new/algo")["outcome"], "staged");
}

#[test]
fn a_purge_erases_a_version_that_only_a_release_had() {
    let firm = firm(CANARY);
    firm.publish("hedge", "The password is swordfish.");
    firm.ok("purge hedge --yes");
    assert!(!firm.stores("swordfish") && open(&firm).is_empty() && firm.names("fx").is_empty());
    assert_eq!(firm.json("rescan")["outcome"], "unchanged");
    firm.ok("audit --verify");
}

#[test]
fn a_stage_waits_while_none_of_its_desks_is_given_the_release() {
    let firm = firm("releases: {stages: [{desks: [fx], bake: 0s}]}");
    let pin = format!("pin hedge --desk fx --to {}", firm.json("status")["revision"]);
    for (body, hold, lift) in [
        ("Two.", &*pin, "unpin hedge --desk fx"),
        ("Three.", "desk set --desk fx --deny hedge", "desk set --desk fx --unset deny"),
    ] {
        firm.ok(hold);
        firm.publish("hedge", body);
        let shown = show(&firm, the_release(&firm));
        assert!(shown["detail"].as_str().unwrap().contains("frozen, pinned or not allowed it"), "{shown}");
        firm.ok(lift);
        firm.ok("sync skills --desk fx --once");
        eventually("the release ends", || (firm.body("hedge", "rates") == body).then_some(()));
    }
}

#[test]
fn a_renamed_skill_is_one_release() {
    let firm = firm(CANARY);
    let outside = firm.path("outside");
    fs::rename(firm.installed().join("hedge"), &outside).unwrap();
    firm.publish("cover", "One.");
    assert_eq!([firm.names("fx"), firm.names("rates")], [["cover"], ["hedge"]]);
    step(&firm, "abort", the_release(&firm));
    assert_eq!(firm.names("fx"), ["hedge"]);
}
