//! A freeze keeps its desks as they are, and a hold that would apply to nothing is refused.

use serde_json::json;

use crate::support::*;

/// Desk fx is in group emea, and hedge says "One.".
fn firm() -> Firm {
    let firm = Firm::serving(&[]);
    firm.publish("hedge", "One.");
    firm.ok("desk set --desk fx --join emea");
    firm
}

#[test]
fn a_freeze_inside_a_freeze_keeps_what_its_desks_have() {
    let mut firm = firm();
    firm.ok("freeze --firm");
    firm.publish("hedge", "Two.");
    assert!(firm.json("freeze --group emea")["warnings"][0].as_str().unwrap().contains("the firm"));
    firm.ok("thaw --firm");
    firm.ok("freeze --desk fx");
    firm.ok("thaw --group emea");
    firm.serve(&[]);
    assert_eq!([firm.body("hedge", "fx"), firm.body("hedge", "rates")], ["One.", "Two."]);
    firm.ok("thaw --desk fx");
    assert_eq!(firm.body("hedge", "fx"), "Two.");
}

#[test]
fn a_wider_pin_moves_a_frozen_desk_only_by_force() {
    let firm = firm();
    let old = firm.json("freeze --group emea")["revision"].as_u64().unwrap();
    let new = firm.publish("hedge", "Two.");
    firm.fails(1, &format!("pin hedge --firm --to {new}"), "for desk fx, in spite of a freeze; --force");
    firm.ok(&format!("pin hedge --firm --to {old}"));
    assert_eq!([firm.body("hedge", "fx"), firm.body("hedge", "rates")], ["One.", "One."]);

    firm.ok(&format!("pin hedge --firm --to {new} --force"));
    firm.fails(1, "unpin hedge --firm", "desk fx");
    assert_eq!(firm.body("hedge", "fx"), "Two.");
    // Whoever pins the frozen scope itself means it.
    firm.ok(&format!("pin hedge --group emea --to {old}"));
    firm.ok("unpin hedge --firm");
    assert_eq!(firm.body("hedge", "fx"), "One.");
}

#[test]
fn a_frozen_desk_changes_its_group_only_if_that_changes_none_of_its_skills() {
    let firm = firm();
    firm.ok("freeze --group emea");
    firm.ok("desk set --desk rates --join emea");
    firm.ok("desk set --desk rates --unset group");
    firm.publish("hedge", "Two.");
    firm.fails(1, "desk set --desk fx --join apac", "would change hedge");
    write(firm.path("firm.yaml"), "desks: {fx: {group: apac}}\ngroups: {apac: {}}\n");
    firm.fails(1, "apply firm.yaml", "would change hedge");
    assert_eq!(firm.body("hedge", "fx"), "One.");
    firm.ok("desk set --desk fx --join apac --force");
    assert_eq!(firm.body("hedge", "fx"), "Two.");
}

#[test]
fn a_mistyped_group_or_skill_is_refused_with_the_nearest_name() {
    let firm = firm();
    for line in ["freeze", "thaw", "pin hedge --to 1", "unpin hedge", "overlay set hedge --note N"] {
        firm.fails(1, &format!("{line} --group emae"), "did you mean emea?");
    }
    firm.fails(1, "overlay set hegde --desk fx --note N", "did you mean hedge?");
    assert_eq!(firm.json("status")["revision"], 2);
    firm.ok("overlay set roll --desk fx --note N --force");
    firm.publish("roll", "Roll.");
    assert_eq!(firm.json("show roll --desk fx")["note"], "N");
}

#[test]
fn a_retry_gives_the_first_answers_warnings_after_a_restart_too() {
    let mut firm = firm();
    let line = "overlay set roll --desk fx --note N --force --request-id once";
    let first = firm.json(line);
    assert_ne!(first["warnings"], json!([]));
    assert_eq!(firm.json(line), first);
    firm.serve(&[]);
    assert_eq!(firm.json(line), first);
}

#[test]
fn a_hold_on_a_new_desk_whose_name_is_near_anothers_is_doubted() {
    for line in ["freeze", "pin hedge --to 1", "overlay set hedge --note N"] {
        let firm = firm();
        assert!(firm.json(&format!("{line} --desk fxx"))["warnings"].to_string().contains("did you mean fx?"));
        assert_eq!(firm.json(&format!("{line} --desk rates"))["warnings"], json!([]));
    }
}
