//! `purge`, and `audit --verify` against a store that has been tampered with.

use std::fs;
use std::ops::Range;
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
        let changed = || firm.path("data/pack").metadata().unwrap().modified().unwrap();
        let (before, _purge) = (changed(), firm.spawn(&format!("purge {name} --desk fx --yes --reason round{round}")));
        // Its reason reaching the pack is its first write. Each round is killed a little later after that.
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

#[test]
fn accountable_verify_names_the_place_of_an_altered_blanked_or_swapped_record_or_file() {
    fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
        let at = bytes.windows(old.len()).position(|window| window == old).unwrap();
        bytes[at..at + old.len()].copy_from_slice(new);
    }
    // One who knows the format gives the frame its new digest too.
    fn forge(frame: &mut [u8]) {
        replace(frame, b"anonymous", b"somebody!");
        let digest = skilldesk::Digest::of(&frame[40..]).to_string();
        hex::decode_to_slice(digest, &mut frame[..32]).unwrap();
    }
    type Tamper = fn(&mut [u8], &[Range<usize>]);
    let cases: [(Tamper, &str); 6] = [
        (|pack, records| replace(&mut pack[records[1].clone()], b"anonymous", b"somebody!"), "revision 2 was altered"),
        (|pack, records| forge(&mut pack[records[1].clone()]), "revision 2 was altered"),
        (|pack, records| forge(&mut pack[records[3].clone()]), "revision 4 was altered"),
        (|pack, records| pack[records[2].clone()].fill(0), "revision 3 was altered"),
        (
            |pack, records| {
                let [second, third] = pack.get_disjoint_mut([records[1].clone(), records[2].clone()]).unwrap();
                second.swap_with_slice(third);
            },
            "revision 2 is missing or out of place",
        ),
        (
            |pack, _| replace(pack, b"description: Dc", b"description: Dx"),
            "the bytes of SKILL.md of c at revision 3 were altered",
        ),
    ];
    for (tamper, words) in cases {
        let mut firm = Firm::serving(&[]);
        ["a", "b", "c", "d"].iter().for_each(|name| create(&firm, "fx", name, &format!("D{name}")));
        firm.ok("audit --verify");
        firm.server = None;
        let mut pack = fs::read(firm.path("data/pack")).unwrap();
        let frame = |before: &Range<usize>| {
            let length = u64::from_be_bytes(pack.get(before.end + 32..before.end + 40)?.try_into().unwrap());
            Some(before.end..before.end + 40 + length as usize)
        };
        let frames = std::iter::successors(Some(0..b"skilldesk pack 1\n".len()), frame);
        let records: Vec<_> =
            frames.filter(|frame| String::from_utf8_lossy(&pack[frame.clone()]).contains("agent-create")).collect();
        tamper(&mut pack, &records);
        fs::write(firm.path("data/pack"), pack).unwrap();
        firm.serve(&[]);
        firm.fails(1, "audit --verify", words);
    }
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
