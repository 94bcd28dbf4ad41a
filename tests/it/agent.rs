//! A desk's own skills, through the commands.

use serde_json::json;

use crate::support::*;

const CREATE: &str = "agent create roll --desk fx --description 'Rolls: daily' --body-file - --reason r";

#[test]
fn files_are_put_read_back_exactly_and_deleted() {
    let firm = Firm::serving(&[]);
    firm.ok(CREATE);
    let bytes: Vec<u8> = (0..=255).cycle().take(5 << 20).collect();
    assert!(firm.feed("agent put-file roll data/t.bin --file - --desk fx --reason r", &bytes).status.success());
    assert!(firm.feed("agent put-file roll empty --file - --desk fx --reason r", "").status.success());
    assert!(firm.feed("show roll --desk fx --file data/t.bin", "").stdout == bytes);
    assert_eq!(firm.ok("show roll --desk fx --file empty"), "");
    firm.ok("agent delete-file roll empty --desk fx --reason r");
    assert_eq!(firm.json("show roll --desk fx")["files"], json!(["data/t.bin"]));
    for (path, words) in [("../x", "plain path"), (".env", "secrets"), ("data", "clashes"), ("SKILL.md", "no name")] {
        firm.fails(1, &format!("agent put-file roll {path} --file - --desk fx --reason r"), words);
    }
    firm.fails(1, "agent delete-file roll SKILL.md --desk fx --reason r", "archive it instead");
    assert_failure(
        &firm.feed("agent put-file roll big --file - --desk fx --reason r", vec![0; (32 << 20) + 1]),
        1,
        "32 MiB",
    );
}

#[test]
fn a_body_saved_on_windows_reads_like_a_clean_one() {
    let firm = Firm::serving(&[]);
    let utf16: Vec<u8> = "\u{feff}Café\r\nau lait\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_failure(&firm.feed(CREATE, b"Caf\xe9"), 1, "save the file as UTF-8");
    assert!(firm.feed(CREATE, utf16).status.success());
    let shown = firm.json("show roll --desk fx");
    assert_eq!((&shown["body"], &shown["description"]), (&json!("Café\nau lait"), &json!("Rolls: daily")));
}

#[test]
fn what_falls_short_of_the_standard_is_refused() {
    let firm = Firm::serving(&["hedge"]);
    let create = |name: &str, description: &str| {
        format!("agent create {name} --desk fx --description '{description}' --body-file - --reason r")
    };
    firm.fails(1, &create("My_Skill", "D"), "as in my-skill");
    firm.fails(1, &create("hedge", "D"), "one of the firm's installed skills");
    firm.fails(1, &create("a", " "), "no description");
    firm.fails(1, &create("a", &"語".repeat(1025)), "1025 characters");
    firm.fails(1, "agent create a --desk fx --description D --body-file - --reason ' '", "needs a reason");
    firm.fails(1, "agent archive hedge --desk fx --reason r", "only its desk's own");
    firm.ok(&create("a", &"語".repeat(1024)));
    firm.fails(1, &create("a", "D"), "already");
}

#[test]
fn a_write_can_expect_a_digest_and_be_repeated_by_its_id() {
    let firm = Firm::serving(&[]);
    let first = firm.json(CREATE)["content_digest"].as_str().unwrap().to_owned();
    let patch = |id: &str| {
        format!(
            "agent patch roll --desk fx --old steps --new 'more steps' --reason r --expect {first} --request-id {id}"
        )
    };
    assert_eq!(firm.json(&patch("one")), firm.json(&patch("one")));
    firm.fails(1, &patch("two"), "has changed");
    firm.fails(1, "agent archive roll --desk fx --reason r --request-id one", "used for another request");
    assert_eq!(firm.json("show roll --desk fx")["body"], "Own more steps.");
}

#[test]
fn a_desk_finds_its_own_skill_while_it_is_hidden_shadowed_or_archived() {
    let firm = Firm::serving(&[]);
    let state = || {
        assert_eq!(firm.json("agent show roll --desk fx")["body"], "Own steps.");
        firm.ok("agent list --desk fx").lines().nth(1).unwrap().split_whitespace().nth(1).unwrap().to_owned()
    };
    firm.ok(CREATE);
    firm.ok("desk set --firm --deny roll");
    assert_eq!(state(), "hidden");
    put_skill(firm.installed(), "roll", "The firm's.");
    eventually("the firm's skill", || (state() == "shadowed").then_some(()));
    firm.ok("agent archive roll --desk fx --reason r");
    assert_eq!(state(), "archived");
    firm.fails(1, "agent restore roll --desk fx --reason r", "once that one is gone");
    firm.fails(1, "agent show roll --desk rates", "no skill named roll");
}

#[test]
fn a_patch_that_the_toml_overrides_is_warned_of() {
    let firm = Firm::serving(&[]);
    firm.ok(CREATE);
    firm.feed("agent put-file roll skill.toml --file - --desk fx --reason r", "[skill]\ndescription = 'From TOML.'");
    let written = firm.json("agent patch roll --old daily --new weekly --desk fx --reason r");
    assert!(written["warnings"][0].as_str().unwrap().contains("skill.toml win"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_option_that_a_write_cannot_honour_is_refused() {
    use skilldesk::{Digest, Reason, Role, WriteOptions};
    let firm = Firm::serving(&["hedge"]);
    let (admin, options) = (firm.client().admin(), WriteOptions::from("r"));
    let refusals = [
        admin.revoke("hedge", None, options.clone().expect(Digest::of("x"))).await.unwrap_err(),
        admin.purge("hedge", None, options.clone().expect(Digest::of("x"))).await.unwrap_err(),
        admin.create_token(Role::Auditor, "", None, options.request_id("once")).await.unwrap_err(),
    ];
    assert_eq!(refusals.map(|error| error.reason()), [Reason::InvalidArgument; 3]);
    assert_eq!(firm.names("fx"), ["hedge"]);
    firm.fails(2, "history hedge --desk fx --shared", "cannot be used with");
}
