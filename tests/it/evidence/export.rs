//! `audit --export` and `verify`.

use std::fs;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

fn files(firm: &Firm, folder: &str) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(firm.path(folder)).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

/// All that an export has, with whatever is in base64 decoded too.
pub fn text_of(firm: &Firm, folder: &str) -> String {
    let text: String = files(firm, folder).iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    let decoded: Vec<u8> = text.split('"').flat_map(|word| BASE64_STANDARD.decode(word)).flatten().collect();
    text + &String::from_utf8_lossy(&decoded)
}

#[test]
fn no_file_can_be_altered_removed_or_added_and_no_other_key_will_do() {
    let mut firm = Firm::serving(&["hedge"]);
    create(&firm, "fx", "roll");
    write(firm.path("earlier"), firm.ok("audit --checkpoint").replace('\n', " \r\n"));
    firm.ok("show hedge --desk fx");
    assert_eq!(verified(&firm, "fx", "--desk fx --extends earlier")["loads"], 1);
    firm.fails(1, "audit --export fx", "a new or an empty folder");
    let verify = format!("verify fx --public-key {}", public_key(&firm));
    stop(&mut firm);

    for path in files(&firm, "fx") {
        let whole = fs::read(&path).unwrap();
        for at in [0, whole.len() / 2, whole.len() - 1] {
            let mut altered = whole.clone();
            altered[at] ^= 1;
            write(&path, altered);
            firm.fails(1, &verify, "does not verify");
        }
        fs::remove_file(&path).unwrap();
        firm.fails(1, &verify, "does not verify");
        write(&path, whole);
    }
    let index = fs::read_to_string(firm.path("fx/index")).unwrap();
    write(firm.path("fx/index"), format!("{index}\u{2014} stranger {}\n", "A".repeat(32)));
    firm.fails(1, &verify, "a signature of index");
    write(firm.path("fx/index"), index);
    firm.ok(&verify);
    firm.fails(1, &format!("verify fx --public-key {}", public_key(&Firm::serving(&[]))), "not signed by that key");
    write(firm.path("fx/given/planted.md"), "Sell.");
    firm.fails(1, &verify, "no part of the export");
}

#[test]
fn a_desks_export_has_what_it_was_given_and_nothing_of_another_desks() {
    let firm = Firm::serving(&["hedge", "denied-one"]);
    let for_both = "desks:\n  fx: {deny: [denied-one], overlays: {hedge: {note: Five lots.}}}\n  \
                    rates: {overlays: {hedge: {note: Hidden-note.}}}\n";
    assert!(firm.feed("apply - --reason hidden-reason", for_both).status.success());
    create(&firm, "rates", "hidden-skill");
    firm.ok("show hidden-skill --desk rates");
    confirm(&firm, "rates", "hidden-screen");
    create(&firm, "rates", "promoted");
    firm.ok("promote promoted --desk rates");
    firm.ok("remove promoted");
    firm.ok("desk set --desk fx --join former");
    firm.ok("desk set --desk credit --join former");
    firm.ok("desk set --desk fx --join present");
    firm.ok("overlay set hedge --group former --note Hidden-since-it-left");
    firm.fails(1, "audit --export future --since 2999-01-01T00:00Z", "in the future");
    let since = jiff::Timestamp::now();
    let first = firm.ok("show hedge --desk fx");
    let revision = firm.publish("hedge", "Hedge twice.");
    let second = firm.ok("show hedge --desk fx");
    let until = jiff::Timestamp::now();
    firm.publish("hedge", "Too late.");

    let proven = verified(&firm, "fx", &format!("--desk fx --since {since} --until {until}"));
    assert!(proven["loads"] == 2 && proven["complete"] == false, "{proven}");
    let given = json_lines(&fs::read_to_string(firm.path("fx/given.jsonl")).unwrap());
    let text = |line: &Value| fs::read_to_string(firm.path("fx").join(line["version"]["text"].as_str().unwrap()));
    let texts: Vec<_> = given.iter().map(|line| text(line).unwrap().trim_end().to_owned()).collect();
    assert_eq!(texts, [first.trim_end(), second.trim_end()]);
    assert!(first.contains("Five lots.") && given[1]["revision"] == revision);
    let all = text_of(&firm, "fx").to_lowercase();
    for word in ["rates", "hidden-", "too late"] {
        assert!(!all.contains(word), "{word}");
    }
    assert_eq!(verified(&firm, "all", "")["complete"], true);
    assert!(text_of(&firm, "all").contains("Hidden-note."));
}

#[test]
fn a_whole_export_lists_the_lines_that_a_follower_gets() {
    let firm = Firm::serving(&["hedge"]);
    create(&firm, "fx", "roll");
    firm.ok("show roll --desk fx");
    confirm(&firm, "fx", "screen");
    firm.ok("audit --export all");
    let listed = json_lines(&firm.ok(&format!("verify all --list --json --public-key {}", public_key(&firm))));
    let kinds: Vec<_> = listed.iter().map(|line| line["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["change", "change", "load", "confirmed", "read"]);
    for (mut followed, listed) in super::follow::first_lines(&firm, "0", kinds.len()).into_iter().zip(&listed) {
        followed.as_object_mut().unwrap().remove("cursor");
        assert_eq!(followed, *listed);
    }
}

#[test]
fn a_purge_changes_nothing_in_what_a_desk_was_given_or_offered_before_it() {
    let mut firm = Firm::new();
    for (name, header) in [
        ("denied", "tags: [equities]"),
        ("allowed", "tags: [fx-spot]"),
        ("ungranted", "tags: [fx-spot]\nrequired_capabilities: [xyzzy]"),
        ("granted", "tags: [fx-spot]\nrequired_capabilities: [orders]"),
        ("dependent", "tags: [fx-spot]\ndepends: [denied]"),
        ("edited", "tags: [fx-spot]"),
    ] {
        let text = format!("---\nname: {name}\ndescription: D\n{header}\n---\nDo {name}.\n");
        write(firm.installed().join(name).join("SKILL.md"), text);
    }
    firm.serve(&[]);
    firm.ok("desk set --desk fx --deny tag:equities --capabilities orders");
    firm.ok("desk set --desk rates --allow tag:fx-*");
    let version = firm.json("show edited --desk fx")["content_digest"].take();
    firm.ok(&format!("revoke edited --digest {}", version.as_str().unwrap()));
    write(firm.installed().join("edited/notes.md"), "A cosmetic edit.");
    let last = firm.json("rescan")["revision"].as_u64().unwrap();

    let past = |folder: &str| {
        ["fx", "rates"].map(|desk| {
            verified(&firm, &format!("{folder}-{desk}"), &format!("--desk {desk}"));
            let given = json_lines(&fs::read_to_string(firm.path(&format!("{folder}-{desk}/given.jsonl"))).unwrap());
            let lines = given.into_iter().chain(of_kind(audit(&firm, &format!("--desk {desk}")), "change"));
            let lines = lines.filter(|line| line["revision"].as_u64().unwrap() <= last);
            let keys = ["/revision", "/skill", "/version/content_digest", "/offered"];
            lines.map(|line| keys.map(|key| line.pointer(key).cloned())).collect::<Vec<_>>()
        })
    };
    let before = past("before");
    for name in ["denied", "allowed", "ungranted", "granted", "dependent", "edited", "denied"] {
        firm.ok(&format!("purge {name} --yes"));
    }
    assert_eq!(past("after"), before);
    assert!(!firm.stores("xyzzy") && !firm.stores("fx-spot"));
}
