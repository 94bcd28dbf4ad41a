//! Replicas whose folders differ.

use std::fs;

use crate::database::Database;
use crate::support::*;

/// A firm whose folder has these skills, each with its description.
fn with_skills(skills: &[(&str, &str)]) -> Firm {
    let firm = Firm::new();
    for (name, description) in skills {
        put_skill(firm.installed(), name, description);
    }
    firm
}

fn serve(firm: &mut Firm, database: &Database) {
    firm.serve(&["--store", &database.url()]);
}

fn stop(firm: &mut Firm) {
    let mut server = firm.server.take().unwrap();
    server.signal("TERM");
    assert_eq!(server.exit_code(), Some(0));
}

/// What a desk has, as `name=description`.
fn served(firm: &Firm) -> String {
    let list = firm.json("list --desk fx");
    let skills = list["skills"].as_array().unwrap().iter();
    itertools::join(skills.map(|skill| format!("{}={}", skill["name"], skill["description"]).replace('"', "")), " ")
}

fn wait_for(firm: &Firm, wanted: &str) {
    eventually(wanted, || (served(firm) == wanted).then_some(()));
}

fn warning(firm: &Firm) -> Option<String> {
    let status = firm.json("status");
    let found = status["warnings"].as_array().unwrap().iter().find(|warning| warning["code"] == "roots-differ");
    found.map(|warning| warning["detail"].to_string())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stale_replica_holds_its_differences_and_imports_its_edits() {
    let database = Database::start();
    let mut stale = with_skills(&[("extra", "old"), ("hedge", "old")]);
    let mut importer = with_skills(&[("hedge", "new"), ("roll", "new")]);
    serve(&mut importer, &database);
    serve(&mut stale, &database);
    stop(&mut importer);
    assert!(eventually("the warning", || warning(&stale)).contains("3 of their skills (shared/skills/installed/extra"));
    assert_eq!(served(&stale), "hedge=new roll=new");

    put_skill(stale.installed(), "hedge", "edited");
    wait_for(&stale, "hedge=edited roll=new");
    eventually("the warning to shrink", || warning(&stale).filter(|detail| detail.contains("2 of")));
    stale.ok("rescan");
    assert_eq!((served(&stale), warning(&stale)), ("extra=old hedge=edited".into(), None));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_crash_imports_no_difference_and_a_new_commit_imports_them_all() {
    let database = Database::start();
    let check_out = |firm: &Firm, commit: &str| write(firm.workspace.join(".git/HEAD"), commit.repeat(40));
    let mut importer = with_skills(&[("hedge", "one"), ("roll", "one")]);
    check_out(&importer, "a");
    serve(&mut importer, &database);
    let mut other = with_skills(&[("hedge", "two")]);
    check_out(&other, "a");
    serve(&mut other, &database);
    importer.server = None;
    eventually("the warning", || warning(&other));
    assert_eq!(served(&other), "hedge=one roll=one");

    check_out(&other, "b");
    put_skill(other.installed(), "swap", "two");
    wait_for(&other, "hedge=two swap=two");
    eventually("the warning to clear", || warning(&other).is_none().then_some(()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_missed_an_edit_keeps_it_and_imports_one_made_while_none_imported() {
    let database = Database::start();
    let [mut importer, mut other] = [(); 2].map(|()| with_skills(&[("hedge", "one"), ("roll", "one")]));
    serve(&mut importer, &database);
    serve(&mut other, &database);
    put_skill(importer.installed(), "hedge", "two");
    wait_for(&other, "hedge=two roll=one");
    importer.server = None;
    fs::remove_dir_all(other.installed().join("roll")).unwrap();
    wait_for(&other, "hedge=two");
    eventually("the warning", || warning(&other).filter(|detail| detail.contains("1 of")));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_lags_or_was_edited_alone_changes_nothing_when_it_takes_over() {
    let database = Database::start();
    let skills = [("alone", "one"), ("hedge", "one"), ("roll", "one")];
    let [mut importer, mut other] = [(); 2].map(|()| with_skills(&skills));
    serve(&mut importer, &database);
    serve(&mut other, &database);
    // It has noted the store's skills once it has scanned after them.
    let scanned = |firm: &Firm| firm.json("status")["scanned"].clone();
    let edit = |firm: &Firm, name: &str, version: &str| {
        let before = scanned(&other);
        put_skill(firm.installed(), name, version);
        eventually("a scan", || (scanned(&other) != before).then_some(()));
    };
    for (firm, name, version) in [(&importer, "roll", "three"), (&other, "roll", "two"), (&other, "alone", "two")] {
        edit(firm, name, version);
    }
    // The importer outlives those edits by far. It does not outlive the last, to a version that it has been through.
    std::thread::sleep(std::time::Duration::from_secs(8));
    for (firm, version) in [(&importer, "two"), (&importer, "three"), (&other, "two")] {
        edit(firm, "hedge", version);
    }
    stop(&mut importer);
    assert!(eventually("the warning", || warning(&other)).contains("3 of their skills"));
    assert_eq!(served(&other), "alone=one hedge=three roll=three");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_rolling_update_is_imported_once_the_old_replicas_have_stopped() {
    let database = Database::start();
    let mut old = [(); 2].map(|()| with_skills(&[("hedge", "one"), ("roll", "one")]));
    old.iter_mut().for_each(|firm| serve(firm, &database));
    let mut new = [(); 2].map(|()| with_skills(&[("hedge", "two"), ("swap", "two")]));
    for (old, new) in old.iter_mut().zip(&mut new) {
        serve(new, &database);
        assert_eq!(served(new), "hedge=one roll=one");
        stop(old);
    }
    wait_for(&new[1], "hedge=two swap=two");
    eventually("no warning", || new.iter().all(|firm| warning(firm).is_none()).then_some(()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_only_replica_imports_the_folders_that_it_restarts_on() {
    let database = Database::start();
    let mut firms = ["three", "two", "one"].map(|version| with_skills(&[("hedge", version)]));
    let [three, two, one] = &mut firms;
    serve(one, &database);
    stop(one);
    serve(two, &database);
    assert_eq!(served(two), "hedge=two");
    two.server = None;
    serve(three, &database);
    assert_eq!((served(three), warning(three)), ("hedge=three".into(), None));
}
