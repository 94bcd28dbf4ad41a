//! What never goes live, on each way in: merge conflicts, lost instructions, secrets and another package's name.

use std::fs;
use std::process::Output;

use serde_json::json;
use skilldesk::{Digest, Draft, Local, Overlay, Reason, Roots, WriteOptions};

use crate::support::*;

fn conflict() -> String {
    format!("{} HEAD\nAt most 5 lots.\n{}\nAt most 50 lots.\n{} wider\n", "<".repeat(7), "=".repeat(7), ">".repeat(7))
}

/// A token in our own format, and its fingerprint.
fn token(seed: &str) -> (String, String) {
    let token = format!("skd_{:.12}_{}", Digest::of("id"), Digest::of(seed));
    let fingerprint = Digest::of(&token).to_string();
    (token, fingerprint)
}

fn body(firm: &Firm, name: &str) -> String {
    firm.json(&format!("show {name} --desk fx"))["body"].as_str().unwrap().into()
}

/// The reason of each skip, from a command that exits 1 if there is one.
fn skips(firm: &Firm, line: &str) -> Vec<String> {
    let output = firm.feed(&format!("{line} --json"), "");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let reasons = report["skipped"].as_array().unwrap().iter().map(|skip| skip["reason"].as_str().unwrap().into());
    let reasons: Vec<String> = reasons.collect();
    assert_eq!(output.status.code(), Some(i32::from(!reasons.is_empty())), "{output:?}");
    reasons
}

/// Tries each kind of write with this text in it. The desk `fx` must have a skill `own`, and the firm one named `hedge`.
fn each_write(firm: &Firm, text: &str) -> Vec<Output> {
    put_body(firm.path("source"), "quote", "Do it.");
    write(firm.path("source/quote/scripts/run.sh"), text.replace('\n', "\r\n"));
    put_body(firm.path("moved/desks/fx/skills/agent"), "moved", text);
    let setup = json!({"firm": {"overlays": {"hedge": {"examples": [{"input": "Go.", "output": text}]}}}});
    write(firm.path("setup/settings.yaml"), setup.to_string());
    let lines = [
        "install source".into(),
        "import moved".into(),
        "import setup".into(),
        "apply setup/settings.yaml --dry-run".into(),
        "apply setup/settings.yaml".into(),
        format!("overlay set hedge --desk fx --note '{text}'"),
        "agent create fresh --desk fx --description D --body-file - --reason r".into(),
        format!("agent patch own --desk fx --old 'Own steps.' --new '{text}' --reason r"),
        "agent put-file own notes.txt --file - --desk fx --reason r".into(),
    ];
    lines.iter().map(|line: &String| firm.feed(line, text)).collect()
}

fn firm_with_an_own_skill() -> Firm {
    let firm = Firm::serving(&["hedge"]);
    firm.ok("agent create own --desk fx --description D --body-file - --reason r");
    firm
}

#[test]
fn a_bad_file_on_disk_is_skipped_and_keeps_its_last_good_version() {
    let mut firm = Firm::serving(&["hedge"]);
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    let folder = firm.installed().join("hedge");
    for (path, text, reason, is_plain_to_check) in [
        ("SKILL.md", format!("---\nname: hedge\n{}---\nDo more.", conflict()), "merge-conflict", true),
        ("scripts/size.py", conflict(), "merge-conflict", true),
        ("SKILL.md", "\u{feff}---\r\nname: hedge\r\ndescription: D\r\n---\r\n\r\n".into(), "instructions-lost", false),
        ("keys/account.json", json!({"private_key": key}).to_string(), "secret", true),
    ] {
        let file = write(folder.join(path), text);
        firm.serve(&[]);
        assert_eq!((body(&firm, "hedge").as_str(), skips(&firm, "inventory")), ("Do it.", vec![reason.to_owned()]));
        assert_eq!(firm.json("locate hedge")[0]["last_good"], true);
        assert_eq!(skips(&firm, "check --workspace workspace").len(), usize::from(is_plain_to_check), "{reason}");
        fs::remove_file(file).unwrap();
        put_skill(firm.installed(), "hedge", "A skill.");
    }
    let line = key.lines().nth(2).unwrap();
    assert!(!firm.stores(line) && !firm.log().contains(line) && firm.log().contains("a private key"));

    put_body(firm.installed(), "bare", "");
    put_body(firm.installed(), "tidy", &format!("Use xoxb-your-token.\n\n```\n{}```", conflict()));
    write(firm.installed().join("other-tool.toml"), format!("[tool.deploy]\ntoken = '{}'", token("a").0));
    firm.ok("rescan");
    assert_eq!(firm.names("fx"), ["bare", "hedge", "tidy"]);
    assert_eq!(skips(&firm, "inventory"), [""; 0]);
}

#[test]
fn every_write_of_a_conflict_or_a_secret_is_refused_with_review_on_or_off() {
    let firm = firm_with_an_own_skill();
    let (token, fingerprint) = token("a");
    for review in ["off", "on"] {
        let before = firm.json(&format!("desk set --firm --review {review}"))["revision"].clone();
        each_write(&firm, &conflict()).iter().for_each(|output| assert_failure(output, 1, "merge conflict marker"));
        for output in each_write(&firm, &format!("Sign in with {token}.")) {
            assert_failure(&output, 1, &fingerprint);
            assert!(!format!("{output:?}").contains(&token), "{output:?}");
        }
        firm.fails(1, &format!("agent archive own --desk fx --reason 'it had {token}'"), "the reason: there is a");
        assert_eq!(firm.json("status")["revision"], before);
    }
    assert!(firm.stores("Own steps.") && !firm.stores(&token) && !firm.log().contains(&token));
}

#[test]
fn a_secret_in_a_large_install_is_not_stored_ahead_of_its_refusal() {
    let firm = Firm::serving(&[]);
    let (token, _) = token("a");
    put_body(firm.path("source"), "large", &token);
    write(firm.path("source/large/data.bin"), vec![7; 3 << 20]);
    firm.fails(1, "install source", "SKILL.md: line 5: there is a skilldesk token");
    assert!(!firm.stores(&token));
}

#[test]
fn an_allowed_test_key_gets_in_every_way_and_through_an_export() {
    let firm = firm_with_an_own_skill();
    let ((token, fingerprint), (other, _)) = (token("a"), token("b"));
    put_body(firm.installed(), "fixture", &token);
    put_body(firm.installed(), "leak", &format!("{token} {other}"));
    firm.ok("rescan");
    assert_eq!(firm.names("fx"), ["hedge", "own"]);

    firm.ok(&format!("desk set --firm --allowed-secrets {fingerprint}"));
    eventually("the roots to be read again", || firm.names("fx").contains(&"fixture".into()).then_some(()));
    assert_eq!(skips(&firm, "inventory"), ["secret"]);
    assert_eq!(skips(&firm, &format!("check --workspace workspace --allowed-secrets {fingerprint}")), ["secret"]);
    let mistaken = firm.feed(&format!("check --workspace workspace --allowed-secrets {token}"), "");
    assert!(!mistaken.status.success() && !format!("{mistaken:?}").contains(&token), "{mistaken:?}");
    each_write(&firm, &token).iter().for_each(|output| assert!(output.status.success(), "{output:?}"));

    firm.ok("export out");
    let second = Firm::serving(&[]);
    second.ok(&format!("import {}", firm.path("out").display()));
    assert_eq!(body(&second, "own"), token);
}

#[test]
fn a_stored_version_with_a_secret_does_not_come_back_and_can_be_mended() {
    let firm = firm_with_an_own_skill();
    let (token, fingerprint) = token("a");
    write(firm.path("firm.yaml"), format!("firm:\n  allowed-secrets: [{fingerprint}]"));
    firm.ok("apply firm.yaml");
    put_body(firm.path("source"), "quote", &token);
    firm.ok("install source");
    for name in ["mended", "archived", "promoted"] {
        firm.ok(&format!("agent create {name} --desk fx --description '{token}' --body-file - --reason r"));
    }
    let then = firm.json(&format!("overlay set hedge --firm --note {token}"))["revision"].clone();
    firm.ok("desk set --desk rates --review on");
    let proposal = format!("agent create proposed --desk rates --description '{token}' --body-file - --reason r");
    let proposal = firm.json(&proposal)["revision"].clone();
    firm.ok("desk set --firm --unset allowed-secrets");

    put_body(firm.path("source"), "quote", "Ask for a token.");
    firm.ok("install source --replace");
    firm.ok("agent put-file mended notes.txt --file - --desk fx --reason r");
    firm.ok(&format!("agent patch mended --desk fx --old {token} --new Mended. --reason r"));
    firm.ok("agent archive archived --desk fx --reason r");
    firm.ok("overlay set hedge --firm --description Hedges.");
    for line in [
        format!("rollback quote --to {then}"),
        format!("pin quote --firm --to {then}"),
        format!("rollback mended --desk fx --to {then} --reason r"),
        "agent restore archived --desk fx --reason r".into(),
        "promote promoted --desk fx".into(),
        format!("review approve {proposal}"),
    ] {
        firm.fails(1, &line, &fingerprint);
    }
    firm.ok(&format!("review reject {proposal} --reason 'it has a token'"));
}

#[tokio::test]
async fn no_write_takes_all_of_a_skills_instructions() {
    let firm = firm_with_an_own_skill();
    let lost = "had instructions and now has none";
    put_body(firm.path("source"), "quote", "");
    let bare = firm.json("install source")["revision"].clone();
    put_body(firm.path("source"), "quote", "Do it.");
    firm.ok("install source --replace");
    put_body(firm.path("source"), "quote", "");
    firm.fails(1, "install source --replace --force", lost);
    firm.fails(1, &format!("rollback quote --to {bare}"), lost);
    put_body(firm.path("moved/desks/fx/skills/agent"), "own", " ");
    firm.fails(1, "import moved --replace", lost);
    let desk = firm.client().desk("fx").unwrap();
    let refusal = desk.patch("own", "Own steps.", "", WriteOptions::from("r").force(true)).await.unwrap_err();
    assert_eq!((refusal.reason(), &*refusal.metadata()["skip_reason"]), (Reason::InvalidSkill, "instructions-lost"));

    let header = "[skill]\nname = 'own'\ndescription = 'D'\n";
    let put_toml = |text: &str| firm.feed("agent put-file own skill.toml --file - --desk fx --reason r", text);
    assert!(put_toml(&format!("{header}[[skill.steps]]\ntool_name = 'quote'\n")).status.success());
    firm.ok("agent delete-file own SKILL.md --desk fx --reason 'the steps say it all'");
    assert_failure(&put_toml(header), 1, lost);
}

#[test]
fn environment_files_stay_behind_but_for_examples() {
    let firm = firm_with_an_own_skill();
    put_body(firm.path("source"), "quote", "Do it.");
    for name in [".env.local", "app/.ENV.production", ".env.example", ".env.local.template", ".environment"] {
        write(firm.path("source/quote").join(name), if name == ".env.local" { token("a").0 } else { "A=".into() });
    }
    let told = String::from_utf8(firm.feed("install source", "").stderr).unwrap();
    assert!(told.contains("\".env.local\" is left out: it usually holds secrets"), "{told}");
    assert_eq!(
        firm.json("show quote --desk fx")["files"],
        json!([".env.example", ".env.local.template", ".environment"])
    );
    firm.fails(1, "agent put-file own .env.local --file - --desk fx --reason r", "usually holds secrets");
}

#[test]
fn a_package_takes_anothers_name_only_if_forced_or_on_disk_with_a_warning() {
    let firm = Firm::serving(&[]);
    put_body(firm.path("ours"), "limits", "Ours.");
    put_body(firm.path("theirs"), "limits", "Theirs.");
    put_body(firm.path("moved/uploaded/packages/acme/skills"), "limits", "Theirs.");
    firm.ok("install ours --package risk");
    firm.fails(1, "install theirs --package acme", "from package \"risk\"; rename the skill; --force takes the name");
    firm.fails(1, "import moved", "from package \"risk\"");
    firm.ok("install theirs --package zeta");
    firm.ok("install ours --package Risk --replace");
    assert_eq!(body(&firm, "limits"), "Ours.");

    let forced = firm.json("install theirs --package acme --force")["revision"].clone();
    firm.ok("install theirs --package acme --replace");
    assert_eq!((body(&firm, "limits").as_str(), &firm.json("status")["warnings"]), ("Theirs.", &json!([])));
    firm.ok("remove acme --package");
    firm.fails(1, &format!("rollback limits --to {forced}"), "from package \"Risk\"");
    firm.ok(&format!("rollback limits --to {forced} --force"));

    for package in ["fx", "rates"] {
        put_body(firm.package(package), "limits", "On disk.");
    }
    firm.ok("rescan");
    for line in ["status", "check --workspace workspace"] {
        let warning = firm.json(line)["warnings"][0].to_string();
        assert!(warning.contains("name-clash") && warning.contains("limits from package \\\"rates"), "{warning}");
    }
}

#[test]
fn a_skill_or_an_overlay_given_in_code_is_screened_too() {
    let (token, fingerprint) = token("a");
    let draft = || Draft::new("quote", "D", "Do it.").file("run.sh", token.clone());
    assert_eq!(Local::default().add(draft()).unwrap_err().reason(), Reason::SecretFound);
    Local::new(Roots::default().allow_secret(fingerprint)).add(draft()).unwrap();
    let mut overlay = Overlay::default();
    overlay.note = Some(conflict());
    assert_eq!(
        Local::default().overlay("quote", overlay).err().map(|error| error.reason()),
        Some(Reason::InvalidSkill)
    );
}

#[test]
fn a_mined_skill_with_a_token_is_refused_and_holds_up_no_other() {
    let firm = Firm::serving(&[]);
    let leaky = json!({"outcome": 1, "tools": [{"name": "log-in", "arguments": {"with": token("a").0}}, "fetch"]});
    let clean = json!({"outcome": 1, "tools": ["quote", "send"]});
    let lines = format!("{leaky}\n").repeat(4) + &format!("{clean}\n").repeat(3);
    assert!(firm.feed("traces add - --desk fx", lines).status.success());
    firm.fails(1, "traces mine --desk fx --propose", "some skills were not proposed");
    assert_eq!(names(&firm.json("review list")), ["quote-send"]);
}
