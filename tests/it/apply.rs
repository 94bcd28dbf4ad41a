//! `apply`, declared desks, and `desk retire`.

use serde_json::json;
use skilldesk::{Reason, Revision};

use crate::support::*;

const FIRM: &str = "\
firm:
  declared-desks-only: true
groups:
  macro:
    allow: [hedge, curve]
desks:
  equities:
  fx:
    group: macro
    overlays:
      hedge: {note: At most 5 lots.}
";

#[test]
fn the_example_applies_with_no_warning() {
    let mut firm = Firm::new();
    firm.workspace = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/workspace").into();
    firm.serve(&[]);
    write(firm.path("firm.yaml"), include_str!("../../examples/firm.yaml"));
    assert_eq!(firm.json("apply firm.yaml")["warnings"], json!([]));
    assert_eq!(firm.names("fx"), ["end-of-day", "hedge", "pre-trade-checks", "curve-check"]);
}

#[tokio::test]
async fn a_dry_run_says_what_each_desk_then_gains_and_loses() {
    let firm = Firm::serving(&["curve", "hedge", "screen"]);
    firm.ok("desk set --desk fx --allow hedge,screen");
    let stray = firm.client().desk("stray").unwrap().subscribe().await.unwrap();
    write(firm.path("firm.yaml"), FIRM);
    let all = ["curve", "hedge", "screen"];
    let expected = json!([
        {"desk": "fx", "gained": ["curve"], "lost": ["screen"], "changed": ["hedge"], "refused": false},
        {"desk": "stray", "gained": [], "lost": all, "changed": [], "refused": true},
        {"desk": null, "gained": [], "lost": all, "changed": [], "refused": true},
    ]);
    assert_eq!(firm.json("apply firm.yaml --prune --dry-run")["desks"], expected);
    let printed = firm.ok("apply firm.yaml --prune --dry-run");
    assert!(printed.contains("desk fx: set group to \"macro\", unset allow, set state to \"declared\"\n"), "{printed}");
    assert!(printed.contains("\ndesk fx gains curve; loses screen; sees a change in hedge\n"), "{printed}");

    assert_eq!(firm.ok("apply firm.yaml --prune"), "revision 3\n");
    assert_eq!(firm.ok("apply firm.yaml --prune") + &firm.ok("apply firm.yaml"), "revision 3 (unchanged)\n".repeat(2));
    assert_eq!(
        (firm.names("fx"), firm.names("equities")),
        (vec!["curve".into(), "hedge".into()], all.map(String::from).into())
    );
    assert_eq!(stray.wait_for(Revision(99)).await.unwrap_err().reason(), Reason::DeskUndeclared);
    for line in [
        "list",
        "watch",
        "desk show",
        "desk set --deny a",
        "overlay set a --note N",
        "desk retire",
        "agent archive a --reason r",
    ] {
        firm.fails(1, &format!("{line} --desk fz"), "desk fz is not declared");
    }
    firm.ok("desk set --desk fz --declare");
    assert_eq!(firm.names("fz"), all);
}

#[test]
fn only_prune_removes_what_the_file_lacks_and_never_a_desks_own_skill() {
    let firm = Firm::serving(&["curve", "hedge"]);
    for line in [
        "desk set --desk fx --deny curve",
        "overlay set hedge --desk fx --description Mine.",
        "overlay set curve --firm --note N",
        "desk set --desk old --deny hedge",
    ] {
        firm.ok(line);
    }
    firm.ok("agent create roll --desk old --description D --body-file - --reason r");
    write(firm.path("firm.yaml"), FIRM.replace("true", "no"));
    assert!(firm.json("apply firm.yaml")["warnings"][0].as_str().unwrap().starts_with("4 settings or overlays"));
    let shown = firm.json("show hedge --desk fx");
    assert_eq!(
        json!([firm.names("fx"), shown["description"], shown["note"]]),
        json!([["hedge"], "Mine.", "At most 5 lots."])
    );

    firm.ok("apply firm.yaml --prune");
    assert_eq!(json!([firm.names("fx"), firm.names("old")]), json!([["curve", "hedge"], ["curve", "hedge", "roll"]]));
    let overlay = json!({"scope": {"desk": "fx"}, "name": "hedge", "description": null, "note": "At most 5 lots.", "examples": null});
    assert_eq!(firm.json("overlay show --desk fx"), json!([overlay]));
}

#[test]
fn a_file_with_a_mistake_changes_nothing() {
    let firm = Firm::serving(&["curve", "hedge"]);
    let long = format!("description: {}", "x".repeat(1025));
    let cases = [
        (
            FIRM.replace("allow", "alow"),
            "firm.yaml: line 5: groups.macro.alow: there is no such key; the nearest is allow",
        ),
        (FIRM.replace("note: At most 5 lots.", &long), "the overlay of desk fx for hedge"),
        ("# nothing\n".into(), "the set-up is empty"),
        ("[".repeat(100_000), "over the limit"),
    ];
    for (text, words) in cases {
        write(firm.path("firm.yaml"), text);
        firm.fails(1, "apply firm.yaml --prune", words);
    }
    assert_eq!(firm.json("list --desk fx")["revision"], 1);
    put_skill(firm.installed(), "hedge", "D\ndepends: checks");
    firm.ok("rescan");
    write(firm.path("firm.yaml"), FIRM);
    assert!(
        firm.json("apply firm.yaml --dry-run")["warnings"][0]
            .as_str()
            .unwrap()
            .contains("is allowed hedge and does not get it")
    );
    write(firm.path("firm.yaml"), FIRM.replace("group: macro", "group: marco").replace("curve", "curb"));
    let warnings = firm.json("apply firm.yaml --dry-run")["warnings"].to_string();
    assert!(
        warnings.contains("curb, in a list of group macro, matches no skill") && warnings.contains("joins group marco"),
        "{warnings}"
    );
}

#[tokio::test]
async fn retiring_a_desk_ends_its_tokens_and_streams_and_keeps_its_history() {
    let mut firm = Firm::guarded(&["hedge"], &[]);
    let token = firm.issue("desk --desk fx");
    let cursor = firm.json("agent create roll --desk fx --description D --body-file - --reason r")["cursor"]
        .as_str()
        .unwrap()
        .to_owned();
    let own = firm.client_with(&token).desk("fx").unwrap().subscribe().await.unwrap();
    let admins = firm.client().desk("fx").unwrap().subscribe().await.unwrap();
    assert_eq!(firm.ok("desk retire --desk fx"), "revision 4\n");
    assert_eq!(own.wait_for(Revision(99)).await.unwrap_err().reason(), Reason::Unauthenticated);
    assert_eq!(admins.wait_for(Revision(99)).await.unwrap_err().reason(), Reason::DeskRetired);
    assert_eq!(subscribers(&firm.client()).await, []);

    firm.serve(&["--admin-token-file", "token"]);
    write(firm.path("firm.yaml"), "desks: {fx: {}}");
    assert!(firm.json("apply firm.yaml --prune")["warnings"][0].as_str().unwrap().contains("stays retired"));
    firm.fails(1, "list --desk fx", "is retired");
    firm.fails(1, "token create --role desk --desk fx", "is retired");
    assert_eq!(firm.json("agent show roll --desk fx")["body"], "Own steps.");

    firm.ok("desk set --desk fx --declare");
    assert_eq!(
        skilldesk::Skills::catalog(&firm.client().desk("fx").unwrap().at_cursor(cursor.into()))
            .await
            .unwrap()
            .skills
            .len(),
        2
    );
    firm.fails(1, &format!("list --desk fx --token {token}"), "is revoked");
}
