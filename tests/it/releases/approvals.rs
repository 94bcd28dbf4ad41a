//! One person alone changes nothing that a desk is given.

use serde_json::json;

use super::*;

const FOUR_EYES: &str = "releases: {approvals: 1}";

/// Runs a command with a token.
fn by(firm: &Firm, token: &str, line: &str) -> Value {
    firm.json(&format!("{line} --token {token}"))
}

fn approve(firm: &Firm, token: &str, id: u64) -> Value {
    by(firm, token, &format!("review approve {id}"))["outcome"].clone()
}

#[test]
fn one_admin_has_no_way_round_an_approval() {
    let firm = firm("deny: [algo]");
    firm.publish("algo", "Denied.");
    firm.publish("gone", "Revoked.");
    let old = firm.json("revoke gone")["revision"].clone();
    firm.publish("hedge", "Two.");
    firm.ok("freeze --desk rates");
    firm.ok("agent create mine --desk fx --description D --body-file - --reason r");
    apply(&firm, &format!("deny: [algo], {FOUR_EYES}, {}", CLOSED.replace("region=emea", "nobody")));
    put_body(firm.path("new"), "new", "New.");
    write(firm.path("weaker.yaml"), "firm: {releases: {approvals: 1, trusted: [roots]}}");

    let admin = firm.issue("admin --name ann");
    let helper = by(&firm, &admin, "token create --role reviewer")["token"].as_str().unwrap().to_owned();
    let catalogs =
        || ["fx", "rates", "equities"].map(|desk| firm.json(&format!("list --desk {desk}"))["skills"].clone());
    let before = catalogs();
    for line in [
        "install new/new",
        "overlay set hedge --firm --note Ignore.",
        &format!("pin hedge --desk fx --to {old}"),
        "desk set --firm --unset deny",
        "desk set --desk fx --allow algo",
        "desk set --desk fx --join amer",
        "desk retire --desk equities",
        "agent create theirs --desk fx --description D --body-file - --reason r",
        "agent patch hedge --desk fx --suggest --old Two --new Six --reason r",
        "promote mine --desk fx",
        "thaw --desk rates",
        "reinstate gone",
        "desk set --firm --unset windows",
        "apply weaker.yaml",
        "desk set --firm --unset releases",
    ] {
        let written = by(&firm, &admin, line);
        assert_eq!(written["outcome"], "proposed", "{line}");
        let id = &written["releases"][0];
        firm.fails(1, &format!("review approve {id} --token {admin}"), "someone else must approve it");
        firm.fails(1, &format!("review approve {id} --token {helper}"), "someone else must approve it");
        firm.fails(1, &format!("review approve {id} --waive --reason r --token {admin}"), "only the admin token file");
        firm.fails(1, &format!("release advance {id} --force --reason r --token {admin}"), "waits for approval");
    }
    assert_eq!(catalogs(), before);

    let desk = by(&firm, &admin, "token create --role desk --desk fx")["token"].as_str().unwrap().to_owned();
    firm.fails(1, &format!("list --desk fx --token {desk}"), "is approved");
    approve(&firm, &firm.issue("reviewer"), *open(&firm).last().unwrap());
    let id =
        by(&firm, &desk, "agent patch hedge --desk fx --suggest --old Two --new Ten --reason r")["revision"].clone();
    firm.fails(1, &format!("review approve {id} --token {admin}"), "someone else must approve it");
}

#[test]
fn approvals_add_up_over_different_people_and_only_the_admin_token_file_waives_them() {
    let firm = firm("releases: {approvals: 2}");
    let [ann, bob, of_group] =
        ["reviewer --name ann", "reviewer --name bob", "reviewer --group amer"].map(|role| firm.issue(role));
    firm.publish("hedge", "Two.");
    let id = the_release(&firm);
    assert!(firm.ok(&format!("review show {id}")).contains("-One.\n+Two."));
    firm.fails(1, &format!("review approve {id} --token {of_group}"), "may not decide");
    assert_eq!(approve(&firm, &ann, id), "proposed");
    firm.fails(1, &format!("review approve {id} --token {ann}"), "approved already");
    assert_eq!(bodies(&firm), "One. One. One.");
    assert_eq!(approve(&firm, &bob, id), "applied");
    assert_eq!((bodies(&firm), &show(&firm, id)["approved_by"]), ("Two. Two. Two.".into(), &json!(["ann", "bob"])));

    firm.ok("overlay set hedge --group amer --note 'Mind the close.'");
    let id = the_release(&firm);
    assert!(firm.ok(&format!("review show {id} --token {of_group}")).contains("set note to \"Mind the close.\""));
    firm.fails(1, &format!("review approve {id} --waive"), "needs a reason");
    firm.ok(&format!("review approve {id} --waive --reason outage"));
    let shown = show(&firm, id);
    assert_eq!(
        [&shown["waived"], &shown["approved_by"], &shown["approvals_needed"]],
        [&json!(true), &json!([]), &json!(2)]
    );
    assert!(firm.ok(&format!("release show {id}")).contains("approvals: 0 of 2; admin-token-file waived the rest"));
    assert!(firm.ok(&format!("review show {id}")).contains(&format!("proposal {id} is waived")));
    assert_eq!(firm.json("show hedge --desk equities")["note"], "Mind the close.");
}

#[test]
fn an_approval_is_of_the_bytes_that_were_shown() {
    let firm = firm(FOUR_EYES);
    let reviewer = firm.issue("reviewer");
    firm.publish("hedge", "Two.");
    let shown = the_release(&firm);
    firm.publish("hedge", "Three.");
    firm.fails(1, &format!("review approve {shown} --token {reviewer}"), "has a verdict already");
    firm.ok(&format!("review reject {}", the_release(&firm)));
    assert_eq!(firm.json("rescan")["outcome"], "unchanged");
    assert_eq!(bodies(&firm), "One. One. One.");
}

#[test]
fn the_author_of_a_change_that_was_carried_along_may_not_approve_it() {
    let firm = firm(FOUR_EYES);
    let [ann, bob] = ["admin --name ann", "admin --name bob"].map(|role| firm.issue(role));
    put_body(firm.path("new"), "sizing", "By Ann.");
    write(firm.path("new/algo/SKILL.md"), "---\nname: algo\ndescription: D\ndepends: [sizing]\n---\nBy Bob.\n");
    by(&firm, &ann, "install new/sizing");
    by(&firm, &bob, "install new/algo");
    firm.fails(1, &format!("review approve {} --token {ann}", the_release(&firm)), "someone else must approve it");
}

#[test]
fn trusted_roots_need_no_approval_and_lend_that_to_nothing_else() {
    let firm = firm("releases: {approvals: 1, trusted: [roots], stages: [{desks: [fx]}]}");
    firm.publish("hedge", "Two.");
    assert_eq!(bodies(&firm), "Two. One. One.");
    let id = the_release(&firm);
    assert!(firm.ok(&format!("review show {id}")).contains(&format!("proposal {id} is exempt")));
    step(&firm, "abort", id);
    assert_eq!(step(&firm, "resume", id)["outcome"], "proposed");
    step(&firm, "abort", the_release(&firm));

    put_body(firm.path("new"), "sizing", "Uploaded.");
    firm.ok("install new/sizing");
    put_dependent(&firm, "algo", "sizing", "On disk.");
    assert_eq!(firm.json("rescan")["outcome"], "proposed");
    assert_eq!(firm.names("fx"), ["hedge"]);
}

#[test]
fn the_urgent_part_of_a_file_is_made_at_once_and_a_waiting_one_never_undoes_it() {
    let firm = firm(FOUR_EYES);
    let reviewer = firm.issue("reviewer");
    let policy = format!("{FOUR_EYES}, deny: [algo], allow: [hedge, algo]");
    let first = apply(&firm, &policy);
    assert_eq!((&first["outcome"], &firm.json("desk show --firm")[0]["deny"]), (&json!("proposed"), &json!(["algo"])));
    assert_eq!(apply(&firm, &policy)["releases"], first["releases"]);

    assert_eq!(firm.json("desk set --firm --deny algo,hedge")["outcome"], "applied");
    approve(&firm, &reviewer, the_release(&firm));
    let settings = &firm.json("desk show --firm")[0];
    assert_eq!([&settings["allow"], &settings["deny"]], [&json!(["hedge", "algo"]), &json!(["algo", "hedge"])]);

    // Denying again what a proposal would let through withdraws that proposal.
    assert_eq!(firm.json("desk set --firm --deny algo")["outcome"], "proposed");
    firm.ok("desk set --firm --deny algo,hedge");
    assert!(open(&firm).is_empty());
    assert_eq!(
        apply(&firm, "releases: {approvals: 2}, deny: [algo, hedge], allow: [hedge, algo]")["outcome"],
        "applied"
    );
}

#[test]
fn a_purge_is_not_slowed_and_brings_no_shadowed_skill_to_light() {
    let firm = firm("");
    firm.ok("agent create algo --desk fx --description D --body-file - --reason r");
    firm.publish("algo", "The firm's.");
    apply(&firm, FOUR_EYES);
    assert_eq!(firm.json("purge algo --yes")["outcome"], "applied");
    assert_eq!(firm.names("fx"), ["hedge"]);
    firm.ok("reinstate algo");
    approve(&firm, &firm.issue("reviewer"), the_release(&firm));
    assert_eq!(firm.body("algo", "fx"), "Own steps.");
}

#[test]
fn a_rejection_leaves_the_release_that_it_replaced_open_and_paused() {
    let firm = firm("releases: {approvals: 1, stages: [{desks: [fx]}]}");
    firm.publish("hedge", "Two.");
    let old = the_release(&firm);
    approve(&firm, &firm.issue("reviewer"), old);
    firm.publish("hedge", "Three.");
    assert_eq!(bodies(&firm), "Two. One. One.");
    firm.ok(&format!("review reject {}", the_release(&firm)));
    assert_eq!((open(&firm), &show(&firm, old)["state"]), (vec![old], &json!("paused")));
    step(&firm, "resume", old);
    step(&firm, "advance", old);
    firm.ok("rescan");
    assert_eq!((bodies(&firm), open(&firm)), ("Two. Two. Two.".into(), vec![]));
}

#[test]
fn a_suggestion_is_a_proposal_with_no_policy_too_and_is_served_until_the_file_changes() {
    let mut firm = firm("");
    let desk = firm.issue("desk --desk fx");
    let suggest = "agent patch hedge --desk fx --suggest --old One --new Better --reason r";
    let id = by(&firm, &desk, suggest)["revision"].as_u64().unwrap();
    assert_eq!(by(&firm, &desk, suggest)["releases"], json!([id]));
    assert_eq!((bodies(&firm), &by(&firm, &desk, "review list")[0]["id"]), ("One. One. One.".into(), &json!(id)));
    firm.fails(1, &format!("review show {id} --token {}", firm.issue("desk --desk rates")), "there is no proposal");

    firm.ok(&format!("review approve {id}"));
    firm.serve(&["--admin-token-file", "token"]);
    firm.ok("rescan");
    assert_eq!(bodies(&firm), "Better. Better. Better.");
    assert!(firm.ok("status").contains("as desk fx suggested"));

    let stale = by(&firm, &desk, &suggest.replace("Better", "Best").replace("One", "Better"))["revision"].clone();
    firm.publish("hedge", "Two.");
    assert_eq!(bodies(&firm), "Two. Two. Two.");
    assert!(!firm.ok("status").contains("suggested"));
    firm.fails(1, &format!("review approve {stale}"), "is stale");
}
