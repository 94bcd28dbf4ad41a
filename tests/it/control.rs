//! History, pins, freezes and revocations.

use serde_json::{Value, json};
use skilldesk::{Reason, Skills};

use crate::support::*;

const CREATE: &str = "agent create roll --desk fx --description D --body-file - --reason first";

/// Edits the shared skill hedge, and gives the revision.
fn edit(firm: &Firm, description: &str) -> u64 {
    put_skill(firm.installed(), "hedge", description);
    firm.json("rescan")["revision"].as_u64().unwrap()
}

fn hedge(firm: &Firm, desk: &str) -> Value {
    firm.json(&format!("show hedge --desk {desk}"))["description"].clone()
}

fn audit(firm: &Firm, flags: &str) -> Vec<Value> {
    firm.ok(&format!("audit --json {flags}")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn assert_names(wait: &std::process::Output, copy: &str) {
    assert_failure(wait, 1, "the revocation stands");
    assert!(String::from_utf8_lossy(&wait.stderr).contains(&format!("NOT confirmed: {copy}")), "{wait:?}");
}

fn revisions(lines: &[Value]) -> Vec<u64> {
    lines.iter().filter(|line| line["kind"] == "change").map(|line| line["revision"].as_u64().unwrap()).collect()
}

#[test]
fn a_skills_history_can_be_read_compared_and_gone_back_to() {
    let firm = Firm::serving(&["hedge"]);
    firm.ok(CREATE);
    firm.ok("agent put-file roll notes.txt --file - --desk fx --reason notes");
    firm.ok("agent patch roll --old Own --new Other --desk fx --reason reword");
    firm.ok("agent create roll --desk rates --description D --body-file - --reason theirs");
    let history = firm.json("history roll --desk fx")["changes"].take();
    let told: Vec<_> = history
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| json!([entry["revision"], entry["action"], entry["reason"]]))
        .collect();
    assert_eq!(
        json!(told),
        json!([[4, "agent-patch", "reword"], [3, "agent-put-file", "notes"], [2, "agent-create", "first"]])
    );

    let diff = firm.ok("diff roll --desk fx --from 2 --to 4");
    assert!(
        diff.starts_with("--- a/SKILL.md\n+++ b/SKILL.md\n@@")
            && diff.contains("\n-Own steps.\n+Other steps.\n--- /dev/null\n+++ b/notes.txt\n"),
        "{diff}"
    );
    assert!(!firm.ok("diff roll --desk fx").contains("notes.txt"));
    assert_eq!(
        firm.json(&format!("show roll --desk fx --at {}", history[1]["time"].as_str().unwrap()))["body"],
        "Own steps."
    );
    assert_eq!(names(&firm.json("list --desk fx --at 2001-01-01T00:00Z")["skills"]), [""; 0]);
    firm.fails(1, "list --desk fx --at 99", "there is no revision 99");
    firm.fails(2, "list --desk fx --at 2030-01-31T14:32", "with its zone");

    assert_eq!(firm.ok("rollback roll --desk fx --to 2 --reason back"), "revision 6\n");
    assert_eq!(firm.ok("diff roll --desk fx --from 2"), "");
    firm.fails(1, "rollback hedge --to 1", "use `pin hedge --to 1`");
    for description in ["One.", "Two."] {
        put_skill(firm.path("source"), "mail", description);
        firm.ok("install source --replace");
    }
    firm.ok("remove mail");
    firm.ok("rollback mail --to 7");
    assert_eq!(firm.json("show mail --desk fx")["description"], "One.");
}

#[test]
fn the_audit_tells_what_a_desk_was_offered_from_what_its_subscribers_confirmed() {
    let firm = Firm::guarded(&["hedge"], &[]);
    let token = firm.json("token create --role desk --desk fx");
    firm.ok(&format!("{CREATE} --token {}", token["token"].as_str().unwrap()));
    let mut watch = firm.spawn("watch --desk fx --id one");
    eventually("the ack", || audit(&firm, "--desk fx").iter().any(|line| line["kind"] == "confirmed").then_some(()));
    watch.signal("TERM");
    watch.exit_code();
    firm.ok("overlay set hedge --desk rates --note N");
    edit(&firm, "Edited.");

    let lines = audit(&firm, "--desk fx");
    let told: Vec<_> = lines
        .iter()
        .map(|line| json!([line["kind"], line["revision"], line["offered"]["changed"], line["subscriber"]]))
        .collect();
    assert_eq!(
        json!(told[..3]),
        json!([["change", 5, ["hedge"], null], ["confirmed", 3, null, "one"], ["change", 3, [], null]])
    );
    let (actor, time) =
        (format!("--actor token:{}", token["id"].as_str().unwrap()), lines[2]["time"].as_str().unwrap());
    let cases = [
        ("--desk fx", &[5, 3, 2, 1][..]),
        ("--skill hedge", &[5, 4, 1]),
        ("--skill hedge --desk fx", &[5, 1]),
        ("--skill hedge --actor admin-token-file --until 1ms --limit 1 --page 4", &[4]),
        (&actor, &[3]),
        (&format!("--since {time}"), &[5, 4, 3]),
        (&format!("--until {time}"), &[3, 2, 1]),
        ("--limit 2", &[5, 4]),
        ("--limit 2 --page 3", &[3, 2]),
    ];
    for (flags, expected) in cases {
        assert_eq!(revisions(&audit(&firm, flags)), expected, "{flags}");
    }
}

#[test]
fn the_narrowest_pin_beats_a_freeze_and_both_outlive_a_restart() {
    let mut firm = Firm::serving(&["hedge"]);
    let one = edit(&firm, "One.");
    firm.ok("desk set --desk fx --join macro");
    firm.ok("freeze --firm");
    let two = edit(&firm, "Two.");
    put_skill(firm.installed(), "later", "D");
    edit(&firm, "Three.");
    firm.ok(&format!("pin hedge --group macro --to {two}"));
    firm.serve(&[]);
    assert_eq!(
        json!([hedge(&firm, "fx"), hedge(&firm, "rates"), firm.names("fx")]),
        json!(["Two.", "One.", ["hedge"]])
    );
    assert!(
        firm.ok("explain hedge --desk fx")
            .contains(&format!("group macro pins hedge at revision {two}, which holds back a newer version"))
    );
    assert!(firm.ok("explain later --desk rates").contains("holds back a new skill"));
    assert!(firm.ok("status").contains("which holds back changes to hedge, later"));
    assert_eq!(firm.json("export out")["not_carried"].as_array().unwrap().len(), 2);
    firm.fails(1, &format!("pin later --firm --to {one}"), "there is no skill named later");
    firm.ok("thaw --firm");
    assert_eq!(json!([hedge(&firm, "fx"), hedge(&firm, "rates")]), json!(["Two.", "Three."]));
    firm.ok("unpin hedge --group macro");
    assert_eq!(hedge(&firm, "fx"), "Three.");
}

#[tokio::test]
async fn revoking_one_version_beats_a_pin_and_keeps_its_past_from_desks() {
    let firm = Firm::guarded(&["hedge"], &[]);
    let bad = edit(&firm, "Bad.");
    let digest = firm.json("show hedge --desk fx")["content_digest"].as_str().unwrap().to_owned();
    let token = firm.issue("desk --desk fx");
    let desk = firm.client_with(&token).desk("fx").unwrap();
    let then = desk.at_cursor(desk.catalog().await.unwrap().cursor.unwrap());
    firm.ok(&format!("pin hedge --desk fx --to {bad}"));
    firm.publish("hedge", "Mended.");
    firm.ok(&format!("revoke hedge --digest {digest}"));
    assert_eq!(
        json!([firm.json("list --desk fx")["hidden"][0]["reason"], firm.body("hedge", "rates")]),
        json!(["revoked", "Mended."])
    );
    assert_eq!(then.read_file("hedge", "SKILL.md").await.unwrap_err().reason(), Reason::SkillHidden);
    firm.fails(1, &format!("show hedge --desk fx --at {bad} --token {token}"), "revoked");
    firm.fails(1, &format!("diff hedge --from {bad} --token {}", firm.issue("reviewer")), "only admins and auditors");
    assert!(
        firm.ok(&format!("show hedge --desk fx --at {bad} --file SKILL.md --token {}", firm.issue("auditor")))
            .contains("Bad.")
    );
    firm.fails(1, "reinstate hedge", "a pin or a freeze of desk fx");
    firm.ok("reinstate hedge --force");
    assert_eq!(hedge(&firm, "fx"), "Bad.");
}

#[test]
fn a_revocation_waits_for_every_subscriber_that_had_the_skill_even_one_that_has_dropped() {
    let firm = Firm::serving(&["hedge"]);
    firm.ok("desk set --desk rates --deny hedge");
    let mut watches =
        Vec::from(["fx --id a", "rates --id b", "fx --id c"].map(|who| firm.spawn(&format!("watch --desk {who}"))));
    eventually("the subscribers", || (firm.json("status")["total"] == 3).then_some(()));
    assert_eq!(firm.json("revoke hedge --wait=60")["confirmed_count"], 2);
    firm.ok("reinstate hedge");
    eventually("the acks", || (firm.json("status --lagging")["total"] == 0).then_some(()));
    watches.pop();
    eventually("the drop", || (firm.json("status --dropped")["total"] == 1).then_some(()));
    assert_names(&firm.feed("revoke hedge --wait=200ms", ""), "subscription c of desk fx");
    assert_eq!(firm.names("fx"), [""; 0]);
    watches.push(firm.spawn("watch --desk fx --id c"));
    assert_eq!(firm.json("revoke hedge --wait=60")["unconfirmed"], json!([]));
}

#[test]
fn promotion_is_one_revision_or_a_folder() {
    let firm = Firm::serving(&[]);
    firm.ok(CREATE);
    firm.ok("agent put-file roll go.sh --file - --executable --desk fx --reason r");
    let digest = firm.json("show roll --desk fx")["content_digest"].clone();
    assert_eq!(firm.ok("promote roll --desk fx --out repo"), "repo/roll\n");
    assert_eq!(firm.json("check repo --strict")["skills"][0]["content_digest"], digest);
    firm.fails(1, "promote roll --desk fx --out repo", "is there already");
    assert_eq!(firm.ok("promote roll --desk fx"), "revision 3\n");
    assert_eq!(
        json!([firm.json("locate roll")[0]["origin"], firm.json("agent list --desk fx")[0]["standing"]]),
        json!(["desk fx at revision 2", "archived"])
    );
    assert_eq!(firm.json("show roll --desk rates")["content_digest"], digest);
}

#[test]
fn a_subscriber_that_joined_just_before_a_crash_is_waited_for_and_a_desk_cannot_read_its_revoked_skill() {
    let mut firm = Firm::guarded(&[], &[]);
    firm.ok(CREATE);
    let mut watch = firm.spawn("watch --desk fx --id new");
    watch.lines().next().unwrap();
    drop(watch);
    firm.serve(&["--admin-token-file", "token"]);
    assert_names(&firm.feed("revoke roll --wait=100ms", ""), "subscription new of desk fx");
    firm.fails(1, &format!("agent show roll --desk fx --token {}", firm.issue("desk --desk fx")), "is revoked");
}
