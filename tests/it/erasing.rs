//! `purge`, and the log's hashes.

use std::fs;
use std::path::Path;

use serde_json::json;
use skilldesk::Skills;

use crate::support::*;

fn holds(folder: &Path, text: &str) -> bool {
    let mut paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.any(|path| {
        if path.is_dir() {
            holds(&path, text)
        } else {
            String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text)
        }
    })
}

fn create(firm: &Firm, desk: &str, name: &str, description: &str) {
    firm.ok(&format!("agent create {name} --desk {desk} --description {description} --body-file - --reason r"));
}

#[test]
fn purging_a_desks_skill_erases_every_version_proposal_and_reason_and_says_what_it_kept() {
    let mut firm = Firm::serving(&[]);
    create(&firm, "fx", "roll", "swordfish-1");
    create(&firm, "rates", "roll", "Theirs.");
    firm.feed("agent put-file roll key --file - --desk fx --reason swordfish-2", "swordfish-3");
    firm.ok("overlay set roll --desk fx --note swordfish-4");
    firm.ok("desk set --desk fx --review on");
    firm.ok("agent patch roll --old Own --new swordfish-5 --desk fx --reason swordfish-6");
    firm.fails(1, "purge roll --desk fx", "add --yes");
    firm.fails(1, "purge roll --yes", "has never been a shared skill");
    let warnings = firm.json("purge roll --desk fx --yes")["warnings"].to_string();
    assert!(warnings.contains("these are kept: the instructions") && warnings.contains("backups"), "{warnings}");
    for _ in 0..2 {
        assert!(!holds(&firm.path("data"), "swordfish"));
        assert_eq!(
            json!([firm.json("review list"), firm.names("fx"), firm.json("show roll --desk rates")["body"]]),
            json!([[], [], "Own steps."])
        );
        assert_eq!(
            json!([firm.json("list --desk fx --at 4")["hidden"][0]["reason"], firm.json("review show 6")["diff"]]),
            json!(["purged", []])
        );
        assert!(firm.ok("history roll --desk fx").contains("[purged]"));
        firm.fails(1, "rollback roll --desk fx --to 1 --reason r", "was purged");
        firm.ok("audit --verify");
        firm.serve(&[]);
    }
    firm.ok("desk set --desk fx --review off");
    create(&firm, "fx", "roll", "swordfish-1");
    firm.serve(&[]);
    assert_eq!(firm.json("show roll --desk fx")["description"], "swordfish-1");
    firm.ok("audit --verify");
}

#[tokio::test]
async fn purging_a_shared_skill_reaches_frozen_desks_and_its_file_is_not_read_back_in() {
    let mut firm = Firm::serving(&["other"]);
    put_skill(firm.installed(), "hedge", "swordfish-1");
    firm.ok("rescan");
    firm.ok("freeze --desk fx");
    firm.ok("pin hedge --desk rates --to 2");
    // An install that is refused has still stored its bytes.
    put_skill(firm.path("source"), "mail", "D");
    firm.ok("install source");
    put_skill(firm.path("source"), "mail", "swordfish-2");
    firm.fails(1, "install source", "already");
    let then = firm.json("list --desk fx")["cursor"].as_str().unwrap().to_owned();
    let subscription = firm.client().desk("fx").unwrap().subscribe().await.unwrap();

    let purged = firm.json("purge hedge --yes");
    assert!(purged["warnings"].to_string().contains("hedge/SKILL.md is still on disk"));
    subscription.wait_for(skilldesk::Revision(purged["revision"].as_u64().unwrap())).await.unwrap();
    assert!(subscription.catalog().await.unwrap().get("hedge").is_none());
    for _ in 0..2 {
        assert!(firm.json("rescan")["warnings"][0].as_str().unwrap().contains("this version was purged"));
        assert!(!holds(&firm.path("data"), "swordfish"));
        assert_eq!(json!([firm.names("fx"), firm.names("rates")]), json!([["other"], ["mail", "other"]]));
        firm.ok("audit --verify");
        firm.serve(&[]);
    }
    // A desk that was away still holds it, and no difference can be worked out from what is erased.
    let start =
        pb::watch_request::Request::Start(pb::WatchStart { desk: "fx".into(), cursor: then, ..Default::default() });
    let requests = futures_util::stream::iter([pb::WatchRequest { request: Some(start) }]);
    let mut away =
        pb::desk_service_client::DeskServiceClient::new(channel(&firm)).watch(requests).await.unwrap().into_inner();
    let first = away.message().await.unwrap().unwrap().response;
    assert!(matches!(first, Some(pb::watch_response::Response::Update(update)) if update.snapshot && !update.reset));
    put_skill(firm.installed(), "hedge", "Clean.");
    firm.ok("rescan");
    assert_eq!(firm.json("show hedge --desk rates")["description"], "Clean.");
}

#[test]
fn durable_a_kill_during_a_purge_loses_nothing_else_and_leaves_it_whole_or_absent() {
    let mut firm = Firm::serving(&[]);
    create(&firm, "fx", "kept", "Kept.");
    for round in 0..4_u8 {
        let (name, secret) = (format!("leak{round}"), format!("swordfish-{round}"));
        create(&firm, "fx", &name, &secret);
        firm.feed(&format!("agent put-file {name} big --file - --desk fx --reason r"), vec![round + 1; 8 << 20]);
        let changed = || firm.path("data/log").metadata().unwrap().modified().unwrap();
        let (before, _purge) = (changed(), firm.spawn(&format!("purge {name} --desk fx --yes --reason round{round}")));
        // Its record reaching the log is its first write. Each round is killed a little later after that.
        while changed() == before {
            std::thread::yield_now();
        }
        std::thread::sleep(std::time::Duration::from_millis(3) * round.into());
        firm.serve(&[]);
        assert_eq!(holds(&firm.path("data"), &secret), firm.names("fx").contains(&name));
        assert_eq!(firm.json("show kept --desk fx")["body"], "Own steps.");
        firm.ok("audit --verify");
    }
}

const PIPELINE: &str = "[skill]\nname = 'pay'\ndescription = 'For DESK.'\n[[skill.steps]]\ntool_name = 'tool-of-DESK'\narguments_template = '{\"a\": \"{a}\"}'\n";

#[tokio::test]
async fn a_purge_takes_its_skills_run_data_and_traces_and_spares_those_of_others_with_that_name() {
    let mut firm = Firm::serving(&[]);
    let (client, desks) = (firm.client(), ["fx", "rates", "firm"]);
    let commands: serde_json::Value = desks.iter().map(|desk| (format!("tool-of-{desk}"), json!(["cat"]))).collect();
    write(firm.path("tools.json"), json!({"commands": commands}).to_string());
    for desk in desks {
        if desk == "firm" {
            write(firm.installed().join("pay/skill.toml"), PIPELINE.replace("DESK", desk));
            firm.ok("rescan");
        } else {
            let line = format!("agent create pay --desk {desk} --toml-file - --reason {desk}");
            assert!(firm.feed(&line, PIPELINE.replace("DESK", desk)).status.success());
        }
        firm.ok(&format!("run pay --desk {desk} --tools tools.json --arg a=order-of-{desk} --report-payloads"));
        let mut trace = skilldesk::Trace::new(1.0).call("quote", &json!({"word": format!("trace-of-{desk}")}));
        trace.skill = "pay".into();
        client.desk(desk).unwrap().add_traces([trace]).await.unwrap();
    }
    let stored = |firm: &Firm| {
        desks.map(|desk| ["tool", "order", "trace"].map(|kind| firm.stores(&format!("{kind}-of-{desk}"))))
    };
    let count = firm.ok("events --json").lines().count();
    firm.ok("purge pay --yes");
    assert_eq!(stored(&firm), [[true; 3], [true; 3], [false; 3]]);
    firm.ok("purge pay --desk fx --yes");
    for _ in 0..2 {
        assert_eq!(stored(&firm), [[false; 3], [true; 3], [false; 3]]);
        assert_eq!(firm.ok("events --json").lines().count(), count);
        firm.ok("audit --verify");
        firm.serve(&[]);
    }
}

#[test]
fn a_purge_takes_its_skills_output_from_a_callers_run_and_spares_a_promoted_copys_runs_and_overlay() {
    let mut firm = Firm::serving(&[]);
    write(firm.path("tools.json"), json!({"commands": {"tool-of-fx": ["cat"]}}).to_string());
    let caller = "[skill]\nname = 'outer'\ndescription = 'D'\n[[skill.steps]]\nskill_name = 'pay'\narguments_template = '{\"a\": \"{a}\"}'\n";
    for (name, text) in [("pay", &*PIPELINE.replace("DESK", "fx")), ("outer", caller)] {
        assert!(firm.feed(&format!("agent create {name} --desk fx --toml-file - --reason r"), text).status.success());
    }
    let run = |line: &str| firm.ok(&format!("run {line} --desk fx --tools tools.json --report-payloads"));
    run("outer --arg a=through-the-caller");
    firm.ok("promote pay --desk fx --reason r");
    firm.ok("overlay set pay --desk fx --note five-lots");
    run("pay --arg a=of-the-shared-one");
    assert!(firm.json("purge pay --desk fx --yes")["warnings"].to_string().contains("the overlay of desk fx is kept"));
    for _ in 0..2 {
        assert_eq!(["through-the-caller", "of-the-shared-one"].map(|text| firm.stores(text)), [false, true]);
        assert!(firm.ok("show pay --desk fx --json").contains("five-lots"));
        firm.ok("audit --verify");
        firm.serve(&[]);
    }
    firm.ok("purge pay --yes");
    assert_eq!(["of-the-shared-one", "five-lots"].map(|text| firm.stores(text)), [false; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_purge_takes_the_needs_that_hosts_reported_for_its_skill() {
    let mut firm = Firm::new();
    for name in ["leak", "kept"] {
        put_skill(
            firm.installed(),
            name,
            &format!("D\nmetadata:\n  openclaw:\n    requires:\n      bins: [program-of-{name}]"),
        );
    }
    firm.serve(&[]);
    let subscription = firm.client().desk("fx").unwrap().subscribe().await.unwrap();
    let audit = |firm: &Firm| firm.ok("audit --desk fx --json");
    until("the ack", async || audit(&firm).contains("program-of-leak").then_some(())).await;
    firm.ok("purge leak --yes");
    drop(subscription);
    firm.serve(&[]);
    assert!(!firm.stores("program-of-leak") && audit(&firm).contains("program-of-kept"));
}

#[test]
fn a_noted_head_is_found_in_its_own_log_and_in_no_other() {
    let mut firm = Firm::serving(&["hedge"]);
    let noted = format!("audit --verify --head {}", firm.json("audit --verify")["head"].as_str().unwrap());
    create(&firm, "fx", "roll", "D");
    assert!(firm.ok(&noted).starts_with("revision 2 has the hash "));
    firm.serve(&["--data", "another"]);
    firm.fails(1, &noted, "not the one that it was noted from");
}

#[test]
fn a_promoted_skill_is_erased_once_both_copies_are_purged_and_the_audit_still_says_what_was_offered() {
    let mut firm = Firm::serving(&["clean"]);
    create(&firm, "fx", "roll", "swordfish-1");
    firm.ok("promote roll --desk fx --reason swordfish-2");
    firm.ok("revoke roll --reason swordfish-3");
    assert!(firm.json("purge roll --yes")["warnings"].to_string().contains("SKILL.md"));
    firm.ok("purge roll --desk fx --yes");
    firm.serve(&[]);
    assert!(!holds(&firm.path("data"), "swordfish"));
    let audit = firm.ok("audit --desk rates");
    assert!(audit.contains("offered: +roll") && audit.contains("offered: -roll"), "{audit}");

    // Going back to a version from before the leak is a cure.
    put_skill(firm.installed(), "clean", "swordfish-4");
    firm.ok("rescan");
    firm.ok("purge clean --yes");
    put_skill(firm.installed(), "clean", "A skill.");
    firm.ok("rescan");
    assert_eq!((firm.names("fx"), holds(&firm.path("data"), "swordfish")), (vec!["clean".into()], false));
    firm.ok("audit --verify");
}
