//! A change on disk and the commit that it came from.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

fn git(firm: &Firm, arguments: &[&str]) {
    let identity = ["git", "-C", "workspace", "-c", "user.name=Rates Desk", "-c", "user.email=rates@example.com"];
    let output = firm.program(&[&identity, arguments].concat()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn commit(firm: &Firm, message: &str) {
    git(firm, &["add", "--all"]);
    git(firm, &["commit", "--message", message]);
}

#[test]
fn a_change_names_its_commit_or_says_that_it_is_uncommitted_with_no_git_on_the_servers_path() {
    let mut firm = Firm::new();
    put_body(firm.installed(), "hedge", "One.");
    put_body(firm.package("spreads"), "basis", "One.");
    write(firm.installed().join("hedge/notes.md"), "Notes.");
    git(&firm, &["init"]);
    commit(&firm, "Add the first skills\n\nA body.");
    git(&firm, &["gc"]);
    firm.serve_through(&["env", "PATH="], &["--no-events", "--scan-interval", "1d"]);
    let newest = |name: &str| {
        firm.ok("rescan");
        let change = firm.json(&format!("history {name} --shared"))["changes"][0].take();
        (
            change["touched"][0]["uncommitted"] == true,
            change["commit_details"][0]["subject"].as_str().unwrap().to_owned(),
        )
    };
    for name in ["hedge", "basis"] {
        assert_eq!(newest(name), (false, "Add the first skills".into()));
    }
    assert!(firm.ok("history hedge --shared").contains("by Rates Desk <rates@example.com>"));

    put_body(firm.installed(), "hedge", "Two.");
    commit(&firm, "Hedge twice");
    put_body(firm.package("spreads"), "basis", "Two.");
    assert_eq!((newest("hedge"), newest("basis").0), ((false, "Hedge twice".into()), true));
    let table = firm.ok("history basis --shared --limit 1");
    assert!(table.contains("uncommitted") && !table.contains("Rates Desk"), "{table}");

    git(&firm, &["checkout", "--", "."]);
    assert!(!newest("basis").0);
    write(firm.path("workspace/shared/packages/spreads/package.toml"), "[package]\nname = \"other\"\n");
    assert!(newest("basis").0);

    let edits: [&dyn Fn(); 4] = [
        &|| fs::set_permissions(firm.installed().join("hedge/notes.md"), fs::Permissions::from_mode(0o755)).unwrap(),
        &|| drop(write(firm.installed().join("hedge/untracked.md"), "New.")),
        &|| fs::remove_file(firm.installed().join("hedge/notes.md")).unwrap(),
        &|| fs::remove_dir_all(firm.installed().join("hedge")).unwrap(),
    ];
    for edit in edits {
        edit();
        assert!(newest("hedge").0);
        git(&firm, &["checkout", "--", "."]);
        git(&firm, &["clean", "--force"]);
        assert!(!newest("hedge").0);
    }
}

#[test]
fn trusted_roots_do_not_vouch_for_an_uncommitted_edit() {
    let mut firm = Firm::new();
    put_body(firm.installed(), "hedge", "One.");
    git(&firm, &["init"]);
    commit(&firm, "Add hedge");
    firm.serve(&["--no-events", "--scan-interval", "1d"]);
    write(firm.path("firm.yaml"), "firm: {releases: {approvals: 1, trusted: [roots]}}");
    firm.ok("apply firm.yaml");
    put_body(firm.installed(), "hedge", "Two.");
    assert_eq!((&firm.json("rescan")["outcome"], &*firm.body("hedge", "fx")), (&"proposed".into(), "One."));
    put_body(firm.installed(), "hedge", "Three.");
    commit(&firm, "Change hedge");
    firm.ok("rescan");
    assert_eq!(firm.body("hedge", "fx"), "Three.");
}
