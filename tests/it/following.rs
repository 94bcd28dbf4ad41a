//! A server following its folders through all that happens to them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::Value;
use skilldesk::{Subscription, Updates};

use crate::support::*;

/// Only events can find a change, within a test's patience.
const NO_SCAN: [&str; 2] = ["--scan-interval", "1h"];

async fn follow(firm: &Firm) -> (Subscription, Updates) {
    let subscription = firm.client().desk("fx").unwrap().subscribe().await.unwrap();
    let mut updates = subscription.updates();
    next(&mut updates).await;
    (subscription, updates)
}

fn repoint(link: &Path, target: &str) {
    symlink(target, link.with_file_name("..swap")).unwrap();
    fs::rename(link.with_file_name("..swap"), link).unwrap();
}

fn inventory(firm: &Firm) -> Value {
    serde_json::from_slice(&firm.feed("inventory --json", "").stdout).unwrap()
}

fn wait_for_warning(firm: &Firm, code: &str) {
    eventually(code, || {
        inventory(firm)["warnings"].as_array().unwrap().iter().any(|warning| warning["code"] == code).then_some(())
    });
}

fn fill(root: impl AsRef<Path>, count: usize, description: &str) {
    (0..count).for_each(|index| drop(put_skill(&root, &format!("s{index}"), description)));
}

#[tokio::test]
async fn saves_new_folders_and_execute_bits_are_seen_by_events_alone() {
    let mut firm = Firm::new();
    let path = put_skill(firm.installed(), "mail", "First.");
    firm.serve(&NO_SCAN);
    let (_subscription, mut updates) = follow(&firm).await;
    for take in ["Two.", "Six."] {
        fs::rename(&path, path.with_extension("md~")).unwrap();
        put_skill(firm.installed(), "mail", take);
        assert_eq!(summary(&next(&mut updates).await), "+mail");
        // The same size and the same time, as `cp -p` or rsync can leave them.
        let modified = path.metadata().unwrap().modified().unwrap();
        fs::File::open(put_skill(firm.installed(), "mail", "Ten.")).unwrap().set_modified(modified).unwrap();
        assert_eq!(next(&mut updates).await.upserted[0].description(), "Ten.");
    }
    fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    assert_eq!(summary(&next(&mut updates).await), "+mail");
    fill(firm.package("new").join("a/b"), 20, "D");
    while next(&mut updates).await.catalog.skills.len() < 21 {}
}

#[tokio::test]
async fn a_file_that_stops_loading_keeps_its_last_good_version_until_it_is_deleted() {
    let mut firm = Firm::serving(&["mail", "other"]);
    let path = firm.installed().join("mail/SKILL.md");
    for (part, detail) in
        [("", "empty"), ("---\nname: mail\ndescription: Cut", "closing"), ("---\nname: [\n---\n", "name")]
    {
        write(&path, part);
        eventually(detail, || inventory(&firm)["skipped"][0]["detail"].as_str()?.contains(detail).then_some(()));
        firm.serve(&NO_SCAN);
        let served = inventory(&firm);
        assert!(
            served["revision"] == 1
                && served["skills"][0]["last_good"] == true
                && served["skills"][0]["body"] == "Do it.",
            "{served}"
        );
    }
    assert!(
        firm.ok("explain mail --desk fx").contains("last good version") && firm.log().contains("last good version")
    );
    let (_subscription, mut updates) = follow(&firm).await;
    fs::remove_file(path).unwrap();
    assert_eq!(summary(&next(&mut updates).await), "-mail");
}

#[tokio::test]
async fn atomic_a_configmap_swap_is_one_revision_even_before_its_links_are_made() {
    let mut firm = Firm::new();
    let root = firm.installed();
    put_skill(root.join("..v0"), "s0", "Take 0.");
    put_skill(root.join("..v0"), "old", "D");
    for (link, target) in [("..data", "..v0"), ("s0", "..data/s0"), ("old", "..data/old")] {
        symlink(target, root.join(link)).unwrap();
    }
    firm.serve(&NO_SCAN);
    let (_subscription, mut updates) = follow(&firm).await;
    for (take, expected) in [(1, "+s0 +s1 -old"), (2, "+s0 +s1")] {
        fill(root.join(format!("..v{take}")), 2, &format!("Take {take}."));
        repoint(&root.join("..data"), &format!("..v{take}"));
        fs::remove_dir_all(root.join(format!("..v{}", take - 1))).unwrap();
        let update = next(&mut updates).await;
        assert_eq!((summary(&update).as_str(), update.catalog.revision.0), (expected, take + 1));
    }
}

#[tokio::test]
async fn atomic_swaps_of_a_checkout_in_quick_succession_never_mix_two_commits() {
    let mut firm = Firm::new();
    let checkout = |firm: &Firm, take: usize| {
        fill(firm.path(&format!("git/{take}/shared/skills/installed")), 30, &format!("Take {take}."));
        put_skill(firm.path(&format!("git/{take}/shared/packages/p/skills")), "packaged", &format!("Take {take}."));
        repoint(&firm.path("git/current"), &take.to_string());
        let _ = fs::remove_dir_all(firm.path(&format!("git/{}", take.wrapping_sub(1))));
    };
    checkout(&firm, 0);
    firm.workspace = firm.path("git/current");
    firm.serve(&["--scan-interval", "10ms"]);
    let (_subscription, mut updates) = follow(&firm).await;
    for last in [1, 2, 10, 30] {
        let first = fs::read_link(&firm.workspace).unwrap().to_str().unwrap().parse::<usize>().unwrap() + 1;
        (first..=last).for_each(|take| checkout(&firm, take));
        loop {
            let update = next(&mut updates).await;
            let take = update.upserted[0].description();
            assert!(
                update.upserted.len() == 31 && update.upserted.iter().all(|entry| entry.description() == take),
                "{update:?}"
            );
            if take == format!("Take {last}.") {
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_root_that_is_deleted_keeps_serving_and_is_followed_once_it_is_back() {
    let mut firm = Firm::new();
    put_skill(firm.installed(), "mail", "D");
    firm.serve(&NO_SCAN);
    let (_subscription, mut updates) = follow(&firm).await;
    for (take, gone) in
        [firm.installed(), firm.installed(), firm.workspace.clone(), firm.workspace.clone()].iter().enumerate()
    {
        fs::remove_dir_all(gone).unwrap();
        wait_for_warning(&firm, "root-unreadable");
        for description in [format!("Back {take}."), format!("Edited {take}.")] {
            put_skill(firm.installed(), "mail", &description);
            assert_eq!(summary(&next(&mut updates).await), "+mail");
        }
    }
    fs::remove_dir_all(&firm.workspace).unwrap();
    firm.serve(&[]);
    assert_eq!(firm.names("fx"), ["mail"]);
}

#[test]
fn emptying_a_root_is_held_until_it_is_accepted_and_other_changes_go_through() {
    let mut firm = Firm::new();
    fill(firm.installed(), 10, "D");
    fill(firm.package("large"), 12, "D");
    put_skill(firm.package("small"), "other", "D");
    firm.serve(&[]);
    let count = |firm: &Firm| inventory(firm)["skills"].as_array().unwrap().len();
    firm.server = None;
    fs::remove_dir_all(firm.installed()).unwrap();
    fs::create_dir(firm.installed()).unwrap();
    fs::remove_dir_all(firm.package("large").join("..").canonicalize().unwrap()).unwrap();
    firm.serve(&[]);
    wait_for_warning(&firm, "removals-held");
    assert_eq!(count(&firm), 11);
    assert!(firm.json("rescan")["warnings"][0].as_str().unwrap().contains("rescan --accept-removals"));
    assert_eq!(firm.json("rescan --accept-removals")["warnings"], serde_json::json!([]));
    assert_eq!(count(&firm), 1);
}

#[test]
fn a_root_that_is_no_longer_given_counts_as_emptied_and_no_roots_removes_nothing() {
    let mut firm = Firm::new();
    for (root, name) in [("one", "a"), ("two", "a"), ("two", "b")] {
        put_skill(firm.path(root), name, root);
    }
    firm.serve(&["--skills", "two", "--skills", "one"]);
    assert_eq!(firm.json("show a --desk fx")["description"], "two");
    firm.serve(&["--skills", "one"]);
    assert_eq!((firm.names("fx"), &firm.json("show a --desk fx")["description"]), (vec!["a".into()], &"one".into()));
    firm.serve_through(&["env", "-u", "SKILLDESK_WORKSPACE"], &[]);
    assert_eq!(firm.names("fx"), ["a"]);
    firm.fails(1, "rescan", "no folders to scan");
}

#[tokio::test]
async fn with_no_events_the_periodic_scan_or_a_rescan_finds_a_change() {
    let mut firm = Firm::new();
    firm.serve(&["--no-events", "--scan-interval", "1h"]);
    put_skill(firm.installed(), "a", "D");
    assert_eq!((firm.ok("rescan").as_str(), firm.ok("rescan").as_str()), ("revision 1\n", "revision 1 (unchanged)\n"));
    firm.serve(&["--no-events", "--scan-interval", "100ms"]);
    let (_subscription, mut updates) = follow(&firm).await;
    put_skill(firm.installed(), "a", "E");
    assert_eq!(summary(&next(&mut updates).await), "+a");
}

#[tokio::test]
#[ignore = "needs unshare, and user namespaces"]
async fn past_the_inotify_limit_the_server_says_so_and_the_periodic_scan_finds_changes() {
    let mut firm = Firm::new();
    fill(firm.installed(), 9, "D");
    // The limit is that of a namespace which only this server is in.
    let limited =
        ["unshare", "--map-root-user", "sh", "-c", "echo 3 >/proc/sys/user/max_inotify_watches && exec \"$@\"", "sh"];
    firm.serve_through(&limited, &["--scan-interval", "500ms"]);
    wait_for_warning(&firm, "not-watched");
    let (_subscription, mut updates) = follow(&firm).await;
    put_skill(firm.installed(), "s8", "Edited.");
    assert_eq!(summary(&next(&mut updates).await), "+s8");
}

#[tokio::test]
async fn steady_writing_cannot_starve_a_change() {
    let firm = Firm::serving(&["busy"]);
    let (_subscription, mut updates) = follow(&firm).await;
    let (log, (stop, stopped)) = (firm.installed().join("log.txt"), std::sync::mpsc::channel::<()>());
    let writer = std::thread::spawn(move || {
        while stopped.recv_timeout(std::time::Duration::from_millis(2)).is_err() {
            write(&log, "more");
        }
    });
    put_skill(firm.installed(), "new", "D");
    assert_eq!(summary(&next(&mut updates).await), "+new");
    stop.send(()).unwrap();
    writer.join().unwrap();
}

#[test]
fn a_folder_that_is_spelled_another_way_leaves_no_held_copies_behind() {
    let mut firm = Firm::new();
    fill(firm.path("skills"), 12, "D");
    firm.serve(&["--skills", "skills"]);
    firm.serve(&["--skills", "./skills"]);
    fs::remove_dir_all(firm.path("skills/s1")).unwrap();
    firm.ok("rescan");
    assert_eq!(firm.names("fx").len(), 11);
    firm.serve(&[]);
    assert!(firm.ok("explain s2 --desk fx").contains("its removal is held"));
}

#[tokio::test]
async fn the_periodic_scan_finds_a_change_to_roots_that_had_long_been_still() {
    let mut firm = Firm::new();
    fill(firm.installed(), 300, "D");
    firm.serve(&["--no-events", "--scan-interval", "100ms"]);
    let (_subscription, mut updates) = follow(&firm).await;
    // Until its files are two seconds old, each scan reads them again whatever their times say.
    let still = jiff::Timestamp::now() + std::time::Duration::from_secs(3);
    until("a later scan", async || {
        firm.client().admin().status().await.unwrap().scanned.filter(|scanned| *scanned > still)
    })
    .await;
    put_skill(firm.installed(), "s299", "E");
    assert_eq!(summary(&next(&mut updates).await), "+s299");
}
