//! `sync`: a desk's skills as a folder.

mod faults;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use skilldesk::{Revision, SubscribeOptions, SyncOptions, SyncedFolder};
use walkdir::WalkDir;

use crate::support::*;

const ONCE: &str = "sync skills --desk fx --once";

/// A running sync of `skills`, and its passes.
struct Running {
    process: Process,
    lines: Box<dyn Iterator<Item = String>>,
}

impl Running {
    fn start(firm: &Firm, flags: &str) -> Self {
        let mut process = firm.spawn(&format!("sync skills --desk fx --json --interval 50ms {flags}"));
        Self { lines: Box::new(process.lines()), process }
    }

    /// The next pass that has this value under this key.
    fn pass_with(&mut self, key: &str, value: Value) -> Value {
        let mut passes = self.lines.by_ref().map(|line| serde_json::from_str::<Value>(&line).unwrap());
        passes.find(|pass| pass[key] == value).unwrap_or_else(|| panic!("no pass had {key}: {value}"))
    }
}

/// One pass, with its exit code.
fn once(firm: &Firm) -> (i32, Value) {
    let output = firm.feed(&format!("{ONCE} --json"), "");
    (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")))
}

fn problems(pass: &Value) -> Vec<String> {
    let word = |value: &Value| value.as_str().unwrap_or("folder").to_owned();
    pass["problems"].as_array().unwrap().iter().map(|one| word(&one["kind"]) + " " + &word(&one["name"])).collect()
}

/// The folders in which a host that searches everywhere, through links too, finds a skill.
fn in_sight(top: impl AsRef<Path>) -> Vec<String> {
    let entries = WalkDir::new(&top).follow_links(true).sort_by_file_name().into_iter().flatten();
    let manifests = entries.filter(|entry| entry.file_name().eq_ignore_ascii_case("SKILL.md"));
    manifests.map(|entry| entry.path().parent().unwrap().strip_prefix(&top).unwrap().display().to_string()).collect()
}

fn text(firm: &Firm, path: impl AsRef<Path>) -> String {
    fs::read_to_string(firm.dir.path().join(path)).unwrap()
}

fn kept_at(pass: &Value) -> PathBuf {
    pass["set_aside"][0]["path"].as_str().unwrap_or_else(|| panic!("{pass}")).into()
}

/// Uploads a version of a skill, each of whose files says which.
fn upload(firm: &Firm, name: &str, version: usize) {
    let source = firm.path("source");
    put_skill(&source, name, &format!("Version {version}."));
    for file in ["a.txt", "scripts/b.sh"] {
        write(source.join(name).join(file), format!("Version {version}."));
    }
    firm.ok(&format!("install source/{name} --replace"));
}

fn content_digest(firm: &Firm, name: &str) -> String {
    let list = firm.json("list --desk fx");
    let entry = list["skills"].as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap();
    entry["content_digest"].as_str().unwrap().into()
}

#[test]
fn the_folder_follows_what_a_model_may_see_with_execute_bits_and_no_loads() {
    let mut firm = Firm::new();
    let original = put_skill(firm.installed(), "hedge", "A skill.");
    put_skill(firm.installed(), "quiet", "D\ndisable-model-invocation: true");
    put_skill(firm.installed(), "needy", "D\nrequires:\n  environment: [UNSET]");
    let script = write(firm.installed().join("hedge/scripts/size.sh"), "echo 5");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    firm.serve(&[]);
    put_skill(firm.path("skills"), "local", "Mine.");

    let mut sync = Running::start(&firm, "");
    sync.pass_with("written", json!(["hedge"]));
    let is_executable = |path: &str| fs::metadata(firm.path(path)).unwrap().permissions().mode() & 0o100 != 0;
    assert!(is_executable("skills/hedge/scripts/size.sh") && !is_executable("skills/hedge/SKILL.md"));
    assert_eq!(text(&firm, "skills/hedge/SKILL.md"), text(&firm, original));

    firm.ok("overlay set hedge --desk fx --note 'At most 5 lots.'");
    sync.pass_with("written", json!(["hedge"]));
    assert!(text(&firm, "skills/hedge/SKILL.md").contains("At most 5 lots."));
    assert_eq!(in_sight(firm.path("skills")), ["hedge", "local"]);

    firm.ok("desk set --desk fx --deny hedge");
    assert_eq!(sync.pass_with("removed", json!(["hedge"]))["set_aside"], json!([]));
    assert_eq!(in_sight(firm.path("skills")), ["local"]);
    sync.process.signal("TERM");
    assert_eq!(sync.process.exit_code(), Some(0));
    assert_eq!(firm.json("usage --unused").as_array().unwrap().len(), 3);
}

#[test]
fn the_audit_says_which_skill_a_folder_lacked_and_when_it_got_it() {
    let firm = Firm::serving(&["hedge", "roll"]);
    put_body(firm.path("skills"), "hedge", "Somebody else's.");
    let mut sync = Running::start(&firm, "");
    let await_acks = |wanted: Value| {
        eventually("the acks", || {
            let lines = firm.ok("audit --desk fx --json");
            let lines = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let lacking = lines.filter(|line| line["kind"] == "confirmed").map(|ack| names(&ack["hidden"]));
            (json!(lacking.collect::<Vec<_>>()) == wanted).then_some(())
        })
    };
    await_acks(json!([["hedge"]]));
    assert!(firm.ok("audit --desk fx").contains("applied the revision; its folder differed in hedge"));
    fs::remove_dir_all(firm.path("skills/hedge")).unwrap();
    sync.pass_with("written", json!(["hedge"]));
    await_acks(json!([[], ["hedge"]]));
    firm.ok("audit --verify");
}

#[test]
fn a_clash_is_reported_and_kept_until_its_name_is_revoked() {
    let firm = Firm::serving(&["hedge", "roll"]);
    put_skill(firm.path("skills"), "hedge", "Mine.");
    let (code, pass) = once(&firm);
    assert_eq!((code, problems(&pass), &pass["acked"]), (1, vec!["clash hedge".into()], &json!(true)));
    firm.ok("desk set --desk fx --deny hedge");
    firm.ok(ONCE);
    assert!(text(&firm, "skills/hedge/SKILL.md").contains("Mine."));

    firm.ok("revoke hedge");
    assert!(text(&firm, kept_at(&once(&firm).1).join("SKILL.md.aside")).contains("Mine."));
    assert_eq!(in_sight(firm.path("skills")), ["roll"]);
}

#[test]
fn an_edit_is_set_aside_and_the_catalogs_version_is_put_back() {
    let firm = Firm::serving(&["roll"]);
    upload(&firm, "hedge", 1);
    firm.ok(ONCE);
    write(firm.path("skills/hedge/a.txt"), "Version X.");
    put_skill(firm.path("skills/hedge"), "inner", "Mine.");
    upload(&firm, "hedge", 2);
    let (code, pass) = once(&firm);
    assert_eq!(json!([code, pass["written"], pass["removed"]]), json!([0, ["hedge"], []]));
    assert_eq!(text(&firm, kept_at(&pass).join("a.txt")), "Version X.");
    assert_eq!(names(&firm.json("check skills")["skills"]), ["hedge", "roll"]);

    let mut sync = Running::start(&firm, "");
    sync.pass_with("acked", json!(true));
    write(firm.path("skills/hedge/a.txt"), "Version Y.");
    assert_eq!(text(&firm, kept_at(&sync.pass_with("written", json!(["hedge"]))).join("a.txt")), "Version Y.");
    assert_eq!(text(&firm, "skills/hedge/a.txt"), "Version 2.");
}

#[test]
fn an_edit_leaves_the_hosts_sight_though_the_catalogs_version_cannot_be_fetched() {
    let mut firm = Firm::serving(&[]);
    upload(&firm, "hedge", 1);
    let mut sync = Running::start(&firm, "--no-cache");
    sync.pass_with("acked", json!(true));
    upload(&firm, "roll", 1);
    sync.pass_with("written", json!(["roll"]));
    drop(sync);
    // This run fetches nothing, since the folder is equal already.
    let mut sync = Running::start(&firm, "--no-cache --timeout 1");
    sync.pass_with("acked", json!(true));
    firm.server = None;
    write(firm.path("skills/hedge/a.txt"), "Edited.");
    assert_eq!(problems(&sync.pass_with("removed", json!(["hedge"]))), ["failed hedge"]);
    assert_eq!(in_sight(firm.path("skills")), ["roll"]);
}

#[test]
fn what_running_a_skill_leaves_behind_is_no_edit_and_is_not_deleted() {
    let firm = Firm::serving(&[]);
    upload(&firm, "hedge", 1);
    firm.ok(ONCE);
    write(firm.path("skills/hedge/scripts/__pycache__/b.pyc"), "Compiled.");
    upload(&firm, "hedge", 2);
    let (code, pass) = once(&firm);
    assert_eq!((code, text(&firm, "skills/hedge/a.txt")), (0, "Version 2.".into()));
    assert_eq!(text(&firm, kept_at(&pass).join("scripts/__pycache__/b.pyc")), "Compiled.");
    assert!(!firm.dir.path().join(kept_at(&pass)).join("a.txt").exists());
}

#[test]
fn a_link_in_place_of_our_files_is_never_followed() {
    let firm = Firm::serving(&[]);
    upload(&firm, "hedge", 1);
    upload(&firm, "roll", 1);
    firm.ok(ONCE);
    for (ours, elsewhere) in [("skills/hedge", "hedge-moved"), ("skills/roll/scripts", "scripts-moved")] {
        fs::rename(firm.path(ours), firm.path(elsewhere)).unwrap();
        symlink(firm.path(elsewhere), firm.path(ours)).unwrap();
    }
    upload(&firm, "hedge", 2);
    assert_eq!(once(&firm).1["written"], json!(["hedge", "roll"]));
    firm.ok("desk set --desk fx --deny hedge,roll");
    firm.ok(ONCE);
    assert_eq!(in_sight(firm.path("skills")), [""; 0]);
    for path in ["hedge-moved/SKILL.md", "scripts-moved/b.sh"] {
        assert!(text(&firm, path).contains("Version 1."));
    }

    fs::rename(firm.path("skills/..skilldesk"), firm.path("record-moved")).unwrap();
    symlink(firm.path("record-moved"), firm.path("skills/..skilldesk")).unwrap();
    firm.fails(1, ONCE, "is a link or a file");
}

#[test]
fn a_folder_has_one_sync_and_one_desk() {
    let firm = Firm::serving(&["hedge"]);
    let mut sync = Running::start(&firm, "--id one");
    sync.pass_with("acked", json!(true));
    firm.fails(1, &format!("{ONCE} --id one"), "in use by another sync");
    upload(&firm, "roll", 1);
    sync.pass_with("written", json!(["roll"]));
    drop(sync);
    firm.fails(1, "sync skills --desk rates --once", "was synced for desk \"fx\"");
    firm.fails(1, "sync server.log --desk fx --once", "cannot write in server.log");
    assert_eq!(once(&firm).1["written"], json!([]));
}

#[test]
fn a_skill_the_record_or_the_whole_folder_that_is_deleted_comes_back() {
    let firm = Firm::serving(&["hedge", "roll"]);
    let mut sync = Running::start(&firm, "");
    sync.pass_with("written", json!(["hedge", "roll"]));
    fs::rename(firm.path("skills/hedge"), firm.path("hedge")).unwrap();
    sync.pass_with("written", json!(["hedge"]));
    fs::rename(firm.path("skills/..skilldesk"), firm.path("record")).unwrap();
    eventually("the record", || firm.path("skills/..skilldesk/folder.json").exists().then_some(()));
    firm.ok("overlay set roll --desk fx --note N");
    assert_eq!(problems(&sync.pass_with("written", json!(["roll"]))), [""; 0]);
    fs::rename(firm.path("skills"), firm.path("gone")).unwrap();
    eventually("the repair", || (in_sight(firm.path("skills")) == ["hedge", "roll"]).then_some(()));
    firm.fails(1, ONCE, "in use by another sync");
}

#[test]
fn a_reader_never_finds_a_skill_missing_or_mixed() {
    let firm = Firm::serving(&[]);
    upload(&firm, "hedge", 0);
    let mut sync = Running::start(&firm, "");
    sync.pass_with("written", json!(["hedge"]));
    let (folder, stop) = (firm.path("skills/hedge"), AtomicBool::new(false));
    let read = || {
        let version = |file: &str| {
            let text = fs::read_to_string(folder.join(file)).unwrap();
            text.split(['.', ' ']).find_map(|word| word.parse::<usize>().ok()).unwrap()
        };
        while !stop.load(Ordering::Relaxed) {
            // Replacing file by file, in any order, would show an older version after a newer.
            let versions = ["SKILL.md", "a.txt", "scripts/b.sh", "a.txt", "SKILL.md"].map(version);
            assert!(versions.is_sorted(), "{versions:?}");
        }
    };
    let update = std::panic::AssertUnwindSafe(|| {
        for version in 1..=12 {
            upload(&firm, "hedge", version);
            sync.pass_with("written", json!(["hedge"]));
        }
    });
    std::thread::scope(|threads| {
        threads.spawn(read);
        let updated = std::panic::catch_unwind(update);
        stop.store(true, Ordering::Relaxed);
        updated.unwrap();
    });
}

#[tokio::test]
async fn a_skill_that_cannot_be_written_holds_back_the_ack_and_nothing_else() {
    let firm = Firm::serving(&["bad"]);
    upload(&firm, "stuck", 1);
    let (first, client) = (content_digest(&firm, "stuck"), firm.client());
    let mut sync = Running::start(&firm, "");
    let revision = |pass: Value| Some(Revision(pass["revision"].as_u64().unwrap()));
    let acked = async || subscribers(&client).await[0].acked_revision;
    let before = revision(sync.pass_with("acked", json!(true)));
    until("the first ack", async || (acked().await == before).then_some(())).await;

    // No file can be renamed over a folder, not even by root.
    let obstacle = firm.path("skills/..skilldesk/written/stuck");
    fs::remove_file(&obstacle).and_then(|()| fs::create_dir(&obstacle)).unwrap();
    upload(&firm, "stuck", 2);
    upload(&firm, "roll", 1);
    let pass = sync.pass_with("written", json!(["roll"]));
    assert_eq!((problems(&pass), &pass["acked"]), (vec!["failed stuck".into()], &json!(false)));
    firm.ok("revoke bad");
    sync.pass_with("removed", json!(["bad"]));
    assert_eq!(text(&firm, "skills/stuck/a.txt"), "Version 1.");
    firm.ok(&format!("revoke stuck --digest {first}"));
    sync.pass_with("removed", json!(["stuck"]));
    assert_eq!((in_sight(firm.path("skills")).contains(&"stuck".into()), acked().await), (false, before));

    fs::remove_dir(obstacle).unwrap();
    let after = revision(sync.pass_with("acked", json!(true)));
    until("the last ack", async || (acked().await >= after).then_some(())).await;
    assert_eq!(text(&firm, "skills/stuck/a.txt"), "Version 2.");
}

#[test]
fn with_no_coordinator_the_cache_repairs_the_folder_and_never_takes_it_back() {
    let mut firm = Firm::serving(&["hedge", "roll"]);
    let mut sync = Running::start(&firm, "--cache cache");
    sync.pass_with("acked", json!(true));
    sync.process.signal("TERM");
    sync.process.exit_code();
    firm.server = None;
    firm.fails(2, &format!("{ONCE} --cache cache --timeout 300ms"), "cannot reach");
    fs::remove_dir_all(firm.path("skills/roll")).unwrap();
    assert_eq!(Running::start(&firm, "--cache cache").pass_with("stale", json!(true))["written"], json!(["roll"]));

    firm.serve(&[]);
    upload(&firm, "new", 1);
    firm.ok("revoke hedge");
    firm.ok(ONCE);
    firm.server = None;
    let mut sync = Running::start(&firm, "--cache cache");
    assert_eq!(problems(&sync.pass_with("stale", json!(true))), ["failed folder"]);
    assert_eq!(in_sight(firm.path("skills")), ["new", "roll"]);
    firm.serve(&[]);
    assert_eq!(sync.pass_with("acked", json!(true))["written"], json!([]));
}

#[tokio::test]
async fn a_rust_desk_keeps_a_folder_from_a_task_of_its_own() {
    let firm = Firm::serving(&["hedge"]);
    let (desk, path) = (firm.client().desk("fx").unwrap(), firm.path("skills"));
    let task = tokio::spawn(async move {
        let folder = SyncedFolder::open(path, desk.name(), SyncOptions::default()).await?;
        let mut options = SubscribeOptions::default();
        options.manual_ack = true;
        let subscription = desk.subscribe_with(options).await?;
        folder.follow(&subscription)?.next().await
    });
    assert_eq!(task.await.unwrap().unwrap().written, ["hedge"]);
}

#[test]
fn the_example_runs() {
    let (mut firm, examples) = (Firm::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("examples"));
    firm.workspace = examples.join("workspace");
    firm.serve(&[]);
    let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let script = examples.join("connect/folder.sh");
    let output = firm.program(&[script.to_str().unwrap()]).env("PATH", path).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && stdout.contains("500.00") && stdout.contains("At most 5 lots."), "{output:?}");
}

#[test]
#[ignore = "needs agentskills"]
fn the_reference_tool_accepts_the_folder_and_prints_our_prompt() {
    let mut firm = Firm::new();
    put_skill(firm.installed(), "hedge", "P&L isn't <0, \"ever\"");
    put_skill(firm.installed(), "hedge-fx", "|\n  Two\n  lines --- here.\ntags: [a, b]");
    put_skill(firm.installed(), "Gas & Costs", &"long ".repeat(300));
    put_skill(firm.installed(), "翻訳", "Use when: asked");
    put_skill(firm.installed(), "quiet", "D\ndisable-model-invocation: true");
    write(firm.installed().join("bare/SKILL.md"), "---\nname: bare\n---\n");
    write(firm.installed().join("flow.toml"), "[skill]\nname = 'flow'\n[[skill.steps]]\ntool_name = 'quote'\n");
    firm.serve(&[]);
    firm.ok("overlay set hedge-fx --desk fx --note 'At most 5 lots.'");
    firm.ok("agent create roll --desk fx --description Mine. --body-file - --reason r");
    firm.ok(ONCE);
    firm.ok(&format!("{ONCE} --strict"));

    let top = firm.path("skills").canonicalize().unwrap();
    let agentskills = |verb: &str, folders: &[String]| {
        let output = firm.program(&["agentskills", verb]).args(folders).current_dir(&top).output();
        let output = output.expect("agentskills is not on PATH");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let folders = in_sight(&top);
    assert_eq!(folders.len(), 7);
    folders.chunks(1).for_each(|folder| drop(agentskills("validate", folder)));
    let ours = firm.ok(&format!("prompt --desk fx --format agentskills --location-root '{}'", top.display()));
    assert_eq!(ours, agentskills("to-prompt", &folders));
}
