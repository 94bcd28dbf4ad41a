//! Files that a source's `.gitignore` names, against what the real git tracks.

use std::fs;

use serde_json::json;

use crate::support::*;

fn git(firm: &Firm, folder: &str, line: &str) {
    let start = ["git", "-C", folder, "-c", "user.name=T", "-c", "user.email=t@example.com"];
    let output = firm.program(&[&start[..], &line.split(' ').collect::<Vec<_>>()].concat()).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
}

/// A source whose one skill is `skills/quote`.
fn source(firm: &Firm, top: &str) {
    let top = firm.path(top);
    write(top.join(".gitignore"), "\u{feff}*.pem\r\ncache/\r\n/skills/drafts\r\n");
    put_skill(top.join("skills"), "quote", "D");
    put_skill(top.join("skills/drafts"), "draft", "D");
    write(top.join("skills/quote/.gitignore"), "*.csv\n!ca.pem\n");
    for file in ["ca.pem", "client.pem", "fills.csv", "holidays.csv", "cache/kept.txt", "cache/old/1.txt"] {
        write(top.join("skills/quote").join(file), "Text.");
    }
}

const FORCED: &str = "add --force skills/quote/holidays.csv skills/quote/cache/kept.txt";
const WITH_TRACKED: [&str; 4] = [".gitignore", "ca.pem", "cache/kept.txt", "holidays.csv"];

#[test]
fn ignored_files_are_left_out_with_a_warning_unless_git_tracks_them() {
    let firm = Firm::new();
    source(&firm, "plain");
    let report = firm.json("check plain");
    assert_eq!(names(&report["skills"]), ["quote"]);
    assert_eq!(report["skills"][0]["files"], json!([".gitignore", "ca.pem"]));
    let told = firm.ok("check plain");
    assert!(told.contains("\"client.pem\" is left out: a .gitignore names it"), "{told}");
    assert!(told.contains("plain/skills/drafts/draft/SKILL.md is left out"), "{told}");

    for (top, format, last_step) in [
        ("v2", "sha1", "update-index --index-version 2"),
        ("v3", "sha1", "add --intent-to-add .gitignore"),
        ("v4", "sha1", "update-index --index-version 4"),
        ("split", "sha1", "update-index --split-index"),
        ("sha256", "sha256", "commit --quiet --message m"),
    ] {
        source(&firm, top);
        write(firm.path(top).join("a".repeat(200)), "A long path, which version 4 then cuts by two bytes' worth.");
        for line in [&format!("init --object-format {format}"), "add a*", FORCED, last_step] {
            git(&firm, top, line);
        }
        let report = firm.json(&format!("check {top}/skills/quote"));
        assert_eq!(report["skills"][0]["files"], json!(WITH_TRACKED), "{top}");
    }
}

#[test]
fn a_root_that_an_outer_gitignore_names_is_read_whole() {
    let firm = Firm::new();
    write(firm.path(".gitignore"), "*\n");
    source(&firm, "inner");
    for is_checkout in [false, true] {
        if is_checkout {
            git(&firm, ".", "init");
        }
        assert_eq!(firm.json("check inner")["skills"][0]["files"], json!([".gitignore", "ca.pem"]));
    }
}

#[test]
fn a_commit_and_an_export_keep_every_file() {
    let firm = Firm::serving(&[]);
    source(&firm, "repo");
    for line in ["init", "add .", FORCED, "commit --message m", "worktree add ../worktree"] {
        git(&firm, "repo", line);
    }
    assert_eq!(firm.json("check worktree")["skills"][0]["files"], json!(WITH_TRACKED));
    firm.ok("install repo --ref HEAD");
    firm.ok("export out");
    firm.ok("remove quote");
    firm.ok("import out");
    assert_eq!(firm.json("show quote --desk fx")["files"], json!(WITH_TRACKED));
}

#[test]
fn a_server_follows_the_gitignore_files_and_the_index() {
    let mut firm = Firm::new();
    let skill = put_skill(firm.installed(), "quote", "D");
    write(skill.with_file_name("fills.csv"), "Private fills.");
    write(firm.workspace.join(".gitignore"), "*.csv\n");
    git(&firm, "workspace", "init");
    firm.serve(&["--scan-interval", "1s"]);
    let files_become = |files: &[&str]| {
        eventually("the files to change", || (firm.json("show quote --desk fx")["files"] == json!(files)).then_some(()))
    };
    files_become(&[]);
    assert!(!firm.stores("Private fills."));
    git(&firm, "workspace", "add --force .");
    files_become(&["fills.csv"]);
    git(&firm, "workspace", "rm -r --cached .");
    files_become(&[]);
    fs::remove_file(firm.workspace.join(".gitignore")).unwrap();
    files_become(&["fills.csv"]);
}
