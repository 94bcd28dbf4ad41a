//! What a revocation covers, and what it refuses.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const BAD: &str = "Double the size.";

fn firm() -> Firm {
    let firm = Firm::serving(&[]);
    firm.publish("hedge", BAD);
    firm
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

fn names_after_a_rescan(firm: &Firm) -> Vec<String> {
    firm.ok("rescan");
    firm.names("fx")
}

#[test]
fn a_name_or_a_digest_that_no_skill_had_is_refused_unless_forced() {
    let firm = firm();
    firm.fails(1, "revoke hegde --wait", "did you mean hedge? --force");
    firm.fails(1, &format!("revoke hedge --digest {}", "ab".repeat(32)), "no version of hedge has had");
    assert_eq!(firm.json("revocations")["revocations"], json!([]));
    firm.ok("revoke roll --force");
    firm.publish("roll", "Roll.");
    assert_eq!(firm.names("fx"), ["hedge"]);
}

#[test]
fn either_digest_of_a_present_or_a_past_version_revokes_it() {
    for (key, is_past) in [("digest", false), ("digest", true), ("content_digest", false), ("content_digest", true)] {
        let firm = firm();
        firm.ok("overlay set hedge --desk fx --note 'At most 5 lots.'");
        let shown = firm.json("show hedge --desk fx");
        if is_past {
            firm.publish("hedge", "Keep the size.");
            firm.ok("overlay set hedge --desk fx --note Other.");
        }
        firm.ok(&format!("revoke hedge --digest {}", text(&shown[key])));
        assert_eq!(firm.json("revocations")["revocations"][0]["content_digest"], shown["content_digest"]);
        assert_eq!(firm.names("fx").is_empty(), !is_past);
        firm.ok(&format!("reinstate hedge --digest {}", text(&shown[key])));
        assert_eq!(firm.names("fx"), ["hedge"]);
    }
}

#[test]
fn a_version_comes_back_only_when_what_was_revoked_has_changed() {
    let mut firm = firm();
    let folder = firm.installed().join("hedge");
    write(folder.join("size.py"), "size *= 2\n");
    write(folder.join("CHANGELOG.md"), "First.\n");
    firm.ok("rescan");
    firm.ok(&format!("revoke hedge --digest {}", text(&firm.json("show hedge --desk fx")["content_digest"])));
    let harmless: [&dyn Fn(); 4] = [
        &|| drop(write(folder.join("README.md"), "Notes.\n")),
        &|| drop(write(folder.join("CHANGELOG.md"), "Second.\n")),
        &|| fs::rename(folder.join("size.py"), folder.join("sizing.py")).unwrap(),
        &|| drop(write(folder.join("SKILL.md"), format!("---\r\nname: hedge\r\nversion: 2\r\n---\r\n\r\n{BAD}"))),
    ];
    for change in harmless {
        change();
        assert_eq!(names_after_a_rescan(&firm), [""; 0]);
    }
    firm.serve(&[]);
    assert_eq!(firm.names("fx"), [""; 0]);
    write(folder.join("sizing.py"), "size *= 1\n");
    assert_eq!(names_after_a_rescan(&firm), ["hedge"]);
    write(folder.join("sizing.py"), "size *= 2\n");
    assert_eq!(names_after_a_rescan(&firm), [""; 0]);
    firm.publish("hedge", "Keep the size.");
    assert_eq!(firm.names("fx"), ["hedge"]);
}

#[test]
fn revoked_instructions_come_back_under_no_other_name() {
    let firm = firm();
    firm.publish("twin", BAD);
    firm.publish("quote", "Quote.");
    let create = |name: &str, desk: &str| {
        firm.feed(&format!("agent create {name} --desk {desk} --description D --body-file - --reason R"), BAD)
    };
    assert!(create("mine", "rates").status.success());
    let warning = text(&firm.json("revoke hedge")["warnings"][0]);
    assert!(warning.ends_with("twin, mine of desk rates"), "{warning}");

    let refusal = "the instructions of hedge, which is revoked";
    assert_failure(&create("again", "fx"), 1, refusal);
    put_body(firm.path("source"), "again", BAD);
    firm.fails(1, "install source/again", refusal);
    firm.fails(1, "promote mine --desk rates --reason R", refusal);
    firm.publish("again", BAD);
    firm.publish("quote", BAD);
    assert_eq!((firm.names("fx"), firm.body("quote", "fx")), (vec!["quote".into(), "twin".into()], "Quote.".into()));

    // Those that had them already can still be kept up.
    write(firm.installed().join("twin/notes.txt"), "Notes.\n");
    firm.ok("rescan");
    assert_eq!(firm.json("show twin --desk fx")["files"], json!(["notes.txt"]));
    firm.ok("agent put-file mine notes.txt --file - --desk rates --reason R");

    firm.ok("reinstate hedge");
    assert!(names_after_a_rescan(&firm).contains(&"again".into()));
}

#[test]
fn only_the_admin_token_file_gets_into_a_restored_store() {
    let mut firm = Firm::guarded(&["hedge"], &[]);
    let tokens = ["admin", "auditor", "publisher"].map(|role| firm.issue(role));
    firm.ok("backup old");
    firm.server = None;
    fs::remove_dir_all(firm.path("data")).unwrap();
    firm.ok("restore old --data data");
    firm.serve(&["--admin-token-file", "token"]);
    for token in &tokens {
        for line in ["resume", "inventory"] {
            let output = firm.feed(&format!("{line} --token {token} --timeout 1"), "");
            assert!(String::from_utf8_lossy(&output.stderr).contains("admin token file"), "{output:?}");
        }
    }
    // Copies made since the backup are not in it, so no all-clear comes until an admin vouches for them.
    firm.fails(1, "revoke hedge --wait", "write-off");
    firm.ok("resume");
    firm.ok(&format!("write-off --all --reason 'none was made since' --token {}", tokens[0]));
    assert!(firm.told("revoke hedge --wait").contains("written off since the revocation: 1"));
}
