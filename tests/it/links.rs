//! Relative links that leave a skill's folder, from the source to a desk.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use skilldesk::{Local, Roots, Skills};

use crate::support::*;

const MAP: &str = ".linked/links.json";

/// Syncs desk `fx`, and follows the first link of a file, then the first of the file that it leads to, and so on.
fn text_after_links(firm: &Firm, start: &str, links: usize) -> String {
    firm.ok("sync synced --desk fx --once");
    let mut file = firm.path("synced").join(start);
    for _ in 0..links {
        let text = fs::read_to_string(&file).unwrap();
        let target = text.split_once("](").unwrap().1.split([')', '#']).next().unwrap();
        file = file.with_file_name(target.replace("%20", " "));
    }
    fs::read_to_string(&file).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
}

/// The details of the warnings that `check` gives for the workspace's first skill.
fn lost_links(firm: &Firm) -> Vec<String> {
    let output = firm.feed("check --workspace workspace --json", "");
    let inventory: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let warnings = inventory["skills"][0]["warnings"].as_array().unwrap().iter();
    let lost = warnings.filter(|warning| warning["code"] == "link-not-kept");
    lost.map(|warning| warning["detail"].as_str().unwrap().into()).collect()
}

fn content_digest(firm: &Firm, name: &str) -> String {
    firm.json(&format!("locate {name}"))[0]["content_digest"].as_str().unwrap().into()
}

fn put_memo(root: &Path) {
    put_body(root, "memo", "Follow [the style](../_shared/style.md).");
    write(root.join("_shared/style.md"), "Short lines.\n");
}

#[test]
fn shared_files_come_with_what_they_link_to_and_keep_their_places() {
    let firm = Firm::serving(&[]);
    let source = firm.path("source");
    put_body(
        source.join("skills"),
        "memo",
        "[Style](../_shared/house%20style.md#tone), `../_shared/forms/`, ../_shared/run.sh.",
    );
    write(source.join("skills/_shared/house style.md"), "See [the tools](../../TOOLS.md) and `package.json`.");
    write(
        source.join("TOOLS.md"),
        "Back to [the memo](skills/memo/notes.md), or [the style](<skills/_shared/house style.md>).",
    );
    write(source.join("skills/memo/notes.md"), "Notes.");
    for file in ["forms/a/b.txt", "run.sh", "package.json", "unlinked.md"] {
        write(source.join("skills/_shared").join(file), "");
    }
    assert!(!firm.told("install source --path skills/memo").contains("warning"));
    let shared = ["forms/a/b.txt", "house style.md", "run.sh"].map(|file| format!(".linked/skills/_shared/{file}"));
    assert_eq!(firm.files("memo"), [".linked/TOOLS.md", &shared[0], &shared[1], &shared[2], "notes.md"]);
    assert_eq!(text_after_links(&firm, "memo/SKILL.md", 3), "Notes.");
    assert!(firm.told("install source/skills/memo --replace").contains("outside the folder that is read"));
}

#[test]
fn a_link_into_another_skill_leads_beside_it_and_copies_nothing() {
    let mut firm = Firm::new();
    let root = firm.installed();
    put_body(&root, "outer", "[Inner](parts/in/SKILL.md)");
    write(root.join("outer/notes.md"), "[Beside](../old-folder/ref.md)");
    write(root.join("outer/parts/in/SKILL.md"), "---\nname: inner\ndescription: D\n---\n[Up](../../notes.md)\n");
    write(root.join("old-folder/SKILL.md"), "---\nname: beside\ndescription: D\n---\nDo it.\n");
    write(root.join("old-folder/ref.md"), "The end.");
    firm.serve(&[]);
    assert_eq!(text_after_links(&firm, "outer/SKILL.md", 3), "The end.");
    assert_eq!(firm.files("inner"), [""; 0]);
    assert_eq!(firm.files("outer"), ["notes.md"]);

    write(root.join("old-folder/SKILL.md"), "---\nname: renamed\ndescription: D\n---\nDo it.\n");
    firm.ok("rescan");
    assert_eq!(text_after_links(&firm, "outer/SKILL.md", 3), "The end.");
}

#[test]
fn no_file_of_another_skill_arrives_even_if_that_skill_does_not_load() {
    let mut firm = Firm::new();
    let root = firm.installed();
    put_body(&root, "a", "[1](../broken/ref.md) [2](../_shared) [3](../flat.toml) [4](../ignored/ref.md)");
    write(root.join("broken/SKILL.md"), "");
    write(root.join("broken/ref.md"), "Private.");
    put_body(&root, "ignored", "Private.");
    write(root.join("ignored/ref.md"), "Private.");
    write(root.join(".gitignore"), "ignored/SKILL.md\n");
    write(root.join("flat.toml"), "[skill]\nname = 'flat'\ndescription = 'Private.'\n");
    put_body(root.join("_shared"), "nested", "Private.");
    write(root.join("_shared/open.md"), "Open.");
    symlink("../broken/ref.md", root.join("_shared/alias.md")).unwrap();
    write(root.join("_shared/text.md"), "---\nname: stray\ndescription: D\n---\nPrivate.\n");
    fs::create_dir(root.join("stray")).unwrap();
    symlink("../_shared/text.md", root.join("stray/SKILL.md")).unwrap();
    firm.serve(&[]);
    assert_eq!(firm.files("a"), [".linked/_shared/open.md"]);
}

#[test]
fn what_must_stay_behind_stays_and_the_link_gets_a_warning() {
    let mut firm = Firm::new();
    let root = firm.installed();
    let targets = [
        ("../../../../private.md", "outside the folder"),
        ("../_shared/.env", "usually holds secrets"),
        ("../_shared/env.txt", "usually holds secrets"),
        ("../_shared/huge.bin", "32 MiB"),
        ("../_shared/ignored.md", "a .gitignore names it"),
        ("../_shared/out.md", "outside the folder"),
        ("../_shared/token.md", "a GitHub token"),
        ("../node_modules/a.md", "never read"),
    ];
    put_body(&root, "memo", &targets.map(|(target, _)| format!("[a]({target})")).join("\n"));
    let token = ["ghp", "_", "Zx81kQw7Lm3Vb9Tn5Rc2Hy6Pd4Fs0JgAe8Ui"].concat();
    write(root.join("_shared/token.md"), &token);
    write(root.join(".gitignore"), "ignored.md\n");
    for file in ["../../../private.md", "_shared/.env", "_shared/ignored.md", "node_modules/a.md"] {
        write(root.join(file), "Private.");
    }
    fs::File::create(root.join("_shared/huge.bin")).unwrap().set_len(skilldesk::limits::FILE_BYTES + 1).unwrap();
    symlink(".env", root.join("_shared/env.txt")).unwrap();
    symlink(firm.workspace.join("private.md"), root.join("_shared/out.md")).unwrap();
    let lost = lost_links(&firm);
    assert_eq!(lost.len(), targets.len(), "{lost:#?}");
    for ((target, words), detail) in targets.iter().zip(&lost) {
        assert!(detail.contains(target) && detail.contains(words), "{detail}");
    }
    firm.fails(1, "check --workspace workspace --strict", "warnings: 8");
    firm.serve(&[]);
    assert!(firm.told("install workspace/shared/skills/installed").contains("a GitHub token"));
    assert_eq!(firm.files("memo"), [""; 0]);
    assert!(!firm.stores("Private.") && !firm.stores(&token));
}

#[test]
fn a_link_that_is_dead_or_works_as_it_stands_changes_nothing() {
    let mut firm = Firm::new();
    let root = firm.installed();
    let body = "[a](../other/SKILL.md) [b](../absent.md) [c](../memo/refs/a.md) [d](../) [e](../../../../absent.md)\n\n\
                Put the key in `../.env`, and never serve ../../../../private.txt.\n\n    run --out ../reports/";
    put_body(&root, "memo", body);
    write(root.join("memo/refs/a.md"), "[Back](../SKILL.md), `../../other/`");
    put_body(&root, "other", "Do it.");
    for file in [".env", "reports/today.csv", "../../../private.txt"] {
        write(root.join(file), "");
    }
    firm.ok("check --workspace workspace --strict");
    firm.ok("check workspace/shared/skills/installed/memo --strict");
    firm.serve(&[]);
    assert_eq!(firm.files("memo"), ["refs/a.md"]);
}

#[test]
fn a_pre_commit_hook_that_names_a_manifest_raises_no_alarm() {
    let firm = Firm::new();
    put_memo(&firm.path("skills"));
    assert_eq!(firm.json("check skills/memo/SKILL.md --strict")["skills"][0]["files"][0], ".linked/_shared/style.md");
}

#[test]
fn a_shared_file_may_have_the_maps_name_but_a_skills_own_file_may_not_take_its_folder() {
    let mut firm = Firm::new();
    put_body(firm.installed(), "memo", "[a](../links.json)");
    write(firm.installed().join("links.json"), "Shared.");
    firm.serve(&[]);
    assert_eq!(text_after_links(&firm, "memo/SKILL.md", 1), "Shared.");
    write(firm.installed().join("memo/.linked"), "");
    assert!(lost_links(&firm)[0].contains("the name .linked is reserved"));
}

#[test]
fn a_followed_root_updates_a_skill_when_what_it_links_to_comes_changes_or_goes() {
    let mut firm = Firm::new();
    put_body(firm.installed(), "memo", "Follow [the style](../_shared/style.md).");
    firm.serve(&[]);
    let alone = content_digest(&firm, "memo");
    let mut last = alone.clone();
    for text in ["Short lines.", "Shorter lines."] {
        let draft = write(firm.path("draft"), text);
        fs::create_dir_all(firm.installed().join("_shared")).unwrap();
        fs::rename(draft, firm.installed().join("_shared/style.md")).unwrap();
        last = eventually("the edit", || Some(content_digest(&firm, "memo")).filter(|digest| *digest != last));
        assert_eq!(text_after_links(&firm, "memo/SKILL.md", 1), text);
    }
    write(firm.installed().join("_shared/style.md"), "<<<<<<< ours\nA\n=======\nB\n>>>>>>> theirs\n");
    assert!(firm.told("rescan").contains("serving the last good version"));
    fs::remove_dir_all(firm.installed().join("_shared")).unwrap();
    eventually("the removal", || (content_digest(&firm, "memo") == alone).then_some(()));
}

#[tokio::test]
async fn a_root_an_install_an_export_and_no_server_all_give_the_same_skill() {
    let mut firm = Firm::new();
    put_memo(&firm.installed());
    // This link is dead in the source, and would find a file in an export.
    put_body(firm.installed(), "nosy", "[a](../../../settings.yaml) [b](../memo/.linked/_shared/style.md)");
    firm.serve(&[]);
    let digests = |firm: &Firm| ["memo", "nosy"].map(|name| content_digest(firm, name));
    let installed = Firm::serving(&[]);
    installed.ok(&format!("install {}", firm.installed().display()));
    installed.ok("export out");
    let imported = Firm::serving(&[]);
    assert!(!imported.told(&format!("import {}", installed.path("out").display())).contains("warning"));
    assert_eq!([digests(&installed), digests(&imported)], [digests(&firm), digests(&firm)]);

    let turn = Local::new(Roots::default().installed(firm.installed())).turn().await.unwrap();
    assert_eq!(turn.read_file("memo", ".linked/_shared/style.md").await.unwrap(), "Short lines.\n");
    let map = "{\n  \"../_shared/style.md\": \".linked/_shared/style.md\"\n}\n";
    assert_eq!(turn.read_file("memo", MAP).await.unwrap(), map);
}

#[test]
fn withdrawn_a_revoked_version_stays_so_whatever_becomes_of_its_links() {
    let mut firm = Firm::new();
    let root = firm.installed();
    put_body(&root, "memo", "[a](../_shared/style.md) [b](../_shared/tone.md)");
    let alone = firm.json("check --workspace workspace")["skills"][0]["content_digest"].as_str().unwrap().to_owned();
    write(root.join("_shared/style.md"), "One.");
    firm.serve(&[]);
    // No version in this store has that digest, so the revocation knows nothing else of it.
    firm.ok(&format!("revoke memo --digest {alone} --force"));
    assert_eq!(firm.names("fx"), [""; 0]);
    firm.ok("reinstate memo");

    firm.ok(&format!("revoke memo --digest {}", content_digest(&firm, "memo")));
    for file in ["tone.md", "style.md"] {
        write(root.join("_shared").join(file), "Two.");
        firm.ok("rescan");
        assert_eq!(firm.names("fx"), [""; 0]);
    }
    firm.publish("memo", "Mended.");
    assert_eq!(firm.names("fx"), ["memo"]);
}

#[test]
fn a_symbolic_link_brings_nothing_of_another_skill() {
    let mut firm = Firm::new();
    let root = firm.installed();
    put_body(&root, "a", "Do it.");
    put_body(&root, "private", "Private.");
    write(root.join("private/refs/limits.md"), "Private.");
    write(root.join("_shared/open.md"), "Open.");
    for (target, link) in [("private/SKILL.md", "b.md"), ("private/refs", "refs"), ("_shared/open.md", "open.md")] {
        symlink(format!("../{target}"), root.join("a").join(link)).unwrap();
    }
    firm.fails(1, "check --workspace workspace --strict", "warnings: 2");
    firm.serve(&[]);
    assert_eq!(firm.files("a"), ["open.md"]);
}

#[test]
fn a_path_from_the_plugins_folder_works_and_a_script_has_its_imports() {
    let firm = Firm::serving(&[]);
    let body = "Run `${CLAUDE_PLUGIN_ROOT}/bin/go.py` on ${CLAUDE_PLUGIN_ROOT}/skills/a/list.txt.";
    put_body(firm.path("source/kit/skills"), "a", body);
    for file in ["bin/go.py", "bin/helper.py", "bin/notes.txt", "skills/a/list.txt"] {
        write(firm.path("source/kit").join(file), "");
    }
    assert!(!firm.told("install source").contains("warning"));
    assert_eq!(firm.files("a"), [".linked/bin/go.py", ".linked/bin/helper.py", "list.txt"]);
    assert_eq!(firm.body("a", "fx"), "Run `${CLAUDE_SKILL_DIR}/.linked/bin/go.py` on ${CLAUDE_SKILL_DIR}/list.txt.");
}

#[test]
fn a_link_in_a_header_or_to_a_skill_that_is_not_taken_gets_a_warning() {
    let firm = Firm::serving(&[]);
    let header = "name: a\ndescription: D\nallowed-tools: Bash(sh ../guard.sh) Bash(sh ./own.sh)";
    write(firm.path("source/a/SKILL.md"), format!("---\n{header}\n---\n[Rules](../b/SKILL.md)\n"));
    put_body(firm.path("source"), "b", "Rules.");
    for file in ["guard.sh", "a/own.sh"] {
        write(firm.path("source").join(file), "");
    }
    let told = firm.told("install source --path a");
    assert_eq!(told.matches("link-not-kept").count(), 2, "{told}");
    assert!(told.contains("a path in the header") && told.contains("skill b, which this install does not"), "{told}");
}
