//! Backups, restores, metrics, probes and logs, on one server.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use skilldesk::{Reason, Skills, WriteOptions};

use crate::support::*;

/// Leaves something of every kind in the store.
pub fn fill(firm: &Firm) {
    write(firm.path("up/SKILL.md"), "---\nname: up\ndescription: Uploaded.\n---\nUp.");
    write(firm.path("up/large"), vec![7; 5 << 20]);
    write(firm.path("traces"), r#"{"id": "t", "tools": ["a"]}"#);
    for line in [
        "install up",
        "agent create roll --desk fx --description Mine. --body-file - --reason why --request-id once",
        "agent create leak --desk fx --description Secret. --body-file - --reason oops",
        "purge leak --desk fx --yes",
        "desk set --desk fx --join macro --review on",
        "agent patch roll --desk fx --old Own --new Better --reason why",
        "freeze --group macro",
        "overlay set hedge --firm --note Careful.",
        "revoke bad --force",
        "traces add traces --desk fx",
        "show hedge --desk fx",
    ] {
        firm.ok(line);
    }
}

/// What an admin can read of all that, up to a revision.
pub fn survey(firm: &Firm) -> Vec<String> {
    let reads = [
        "list --desk fx",
        "list --desk fx --at 3",
        "history roll --desk fx",
        "review list",
        "desk show --desk fx",
        "traces list --desk fx",
        "usage --json",
        "events --json",
        "audit --actor anonymous --skill leak",
        "diff up",
    ];
    firm.ok("audit --verify");
    reads.map(|line| firm.ok(line)).into()
}

#[test]
fn durable_a_restored_store_has_all_that_the_backup_had_and_no_more() {
    let mut firm = Firm::serving(&["hedge", "bad"]);
    fill(&firm);
    let (before, revision) = (survey(&firm), firm.json("backup saved")["revision"].as_u64().unwrap());
    assert_eq!(firm.path("saved").metadata().unwrap().permissions().mode() & 0o077, 0);
    firm.ok("desk set --desk fx --deny hedge");
    firm.fails(1, "restore saved --data data", "in use");
    firm.server = None;
    firm.fails(1, "restore saved --data data", "has data already");
    firm.ok("restore absent --data data --if-empty");
    assert_eq!(
        firm.feed("restore - --data new", fs::read(firm.path("saved")).unwrap()).stdout,
        format!("restored revision {revision}\n").as_bytes()
    );
    firm.serve(&["--data", "new"]);
    assert_eq!(survey(&firm), before);
    assert_eq!(
        firm.json("agent create roll --desk fx --description Mine. --body-file - --reason why --request-id once")["revision"],
        3
    );
    assert_eq!(firm.json("status")["warnings"][0]["code"], "on-hold");
}

#[test]
fn a_cut_or_altered_backup_is_refused_and_leaves_nothing_behind() {
    let firm = Firm::serving(&["hedge"]);
    let whole = firm.feed("backup -", "").stdout;
    let altered = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    let places = (0..whole.len()).step_by(whole.len() / 12).chain([whole.len() - 33, whole.len() - 1]);
    for bytes in places.flat_map(|at| [whole[..at].to_vec(), altered(at)]).chain([[&whole[..], b"\n"].concat()]) {
        write(firm.path("spoiled"), bytes);
        firm.fails(1, "restore spoiled --data new", "the backup ");
        assert!(!firm.path("new").exists());
    }
    write(firm.path("newer"), "skilldesk backup format 3\n");
    firm.fails(1, "restore newer --data new", "from a newer skilldesk");
    firm.fails(2, "restore absent --data new", "cannot read absent");

    write(firm.path("kept/notes.backup"), "");
    let files: Vec<_> =
        (0..3).map(|_| firm.json("backup kept --keep 2")["file"].as_str().unwrap().to_owned()).collect();
    assert_eq!(files.iter().map(|file| firm.path(file).exists()).collect::<Vec<_>>(), [false, true, true]);
    assert_eq!(fs::read_dir(firm.path("kept")).unwrap().count(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn atomic_a_backup_taken_amid_writes_is_of_one_revision() {
    let mut firm = Firm::serving(&[]);
    let desk = firm.client().desk("fx").unwrap();
    let create = async |desk: &skilldesk::Desk, index: u64| {
        desk.create(&format!("s{index}"), "Mine.", "Steps.", WriteOptions::from("why").request_id(index.to_string()))
            .await
    };
    let writer = desk.clone();
    let writing = tokio::spawn(async move {
        for index in 1..1000 {
            create(&writer, index).await.unwrap();
        }
    });
    until("some writes", async || (desk.catalog().await.unwrap().skills.len() > 20).then_some(())).await;
    let revision = firm.client().admin().backup(firm.path("saved")).await.unwrap().0;
    writing.abort();
    let _ = writing.await;
    firm.ok("restore saved --data new");
    firm.serve(&["--data", "new"]);
    firm.ok("audit --verify");
    assert_eq!(firm.names("fx").len() as u64, revision);
    // A write that came after it was not made here, so its id must not be answered as if it had been.
    assert_eq!(create(&desk, revision + 1).await.unwrap().revision.0, revision + 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restored_store_turns_desks_away_until_it_is_resumed_and_they_keep_what_they_have() {
    let mut firm = Firm::guarded(&["hedge", "bad"], &[]);
    let old = firm.client_with(&firm.issue("desk --desk fx")).desk("fx").unwrap();
    let subscription = old.subscribe().await.unwrap();
    firm.ok("backup saved");
    let new = firm.client_with(&firm.issue("desk --desk fx")).desk("fx").unwrap();
    firm.ok("revoke bad --wait=60");
    firm.ok("restore saved --data new");
    firm.serve(&["--data", "new", "--admin-token-file", "token"]);
    for desk in [&old, &new] {
        assert_eq!(desk.catalog().await.unwrap_err().reason(), Reason::OnHold);
    }
    firm.fails(1, "revoke bad --wait=0.2", "0 have confirmed");
    let mut updates = subscription.updates();
    assert_eq!(summary(&next(&mut updates).await), "+hedge");
    firm.ok("resume");
    let update = next(&mut updates).await;
    assert!(update.reset && summary(&update) == "+hedge");
    assert_eq!(new.catalog().await.unwrap_err().reason(), Reason::Unauthenticated);
    assert!(firm.ok("resume").contains("unchanged"));
}

#[test]
fn metrics_count_and_readiness_goes_before_liveness() {
    let mut firm = Firm::new();
    put_skill(firm.installed(), "hedge", "A skill.");
    write(firm.installed().join("broken/SKILL.md"), "");
    firm.serve(&["--metrics", "127.0.0.1:0", "--drain-delay", "10m", "--log-format", "json"]);
    let mut watch = firm.spawn("watch --desk fx");
    let mut lines = watch.lines();
    lines.next();
    let names =
        || firm.http("/metrics").1.lines().map(|line| line.rsplit_once(' ').unwrap().0.to_owned()).collect::<Vec<_>>();
    let before = names();
    firm.ok("revoke hedge --wait=60");
    firm.fails(1, "show absent --desk rates", "no skill");
    firm.ok("backup saved");
    for (name, value) in [
        ("revision", 2.0),
        ("streams", 1.0),
        ("skipped_files", 1.0),
        ("importer", 1.0),
        ("subscribers{state=\"current\"}", 1.0),
        ("commit_to_ack_seconds_count", 1.0),
        ("refusals_total{reason=\"SKILL_NOT_FOUND\"}", 1.0),
        ("warning{code=\"on-hold\"}", 0.0),
    ] {
        assert_eq!(firm.metric(name), value, "{name}");
    }
    assert!(firm.metric("write_seconds_count") >= 2.0 && firm.metric("last_backup_timestamp_seconds") > 0.0);
    watch.signal("STOP");
    firm.ok("reinstate hedge");
    eventually("lag", || (firm.metric("lag_seconds") > 0.0).then_some(()));
    assert_eq!(names(), before);

    assert_eq!((firm.http("/readyz").0, firm.http("/livez").0), (200, 200));
    firm.server.as_ref().unwrap().signal("TERM");
    eventually("it to turn unready", || (firm.http("/readyz").0 == 503).then_some(()));
    assert_eq!((firm.http("/livez").0, firm.names("fx")), (200, vec!["hedge".into()]));
    assert!(firm.log().lines().all(|line| line.parse::<Value>().unwrap()["message"].is_string()));
}

#[test]
fn a_password_is_in_no_message() {
    let firm = Firm::new();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    for (flag, url, code, words) in [
        ("store", format!("postgres://me:swordfish@127.0.0.1:{port}/db"), 1, "cannot be opened"),
        ("store", "postgres://me:sword@fish@localhost/db".into(), 2, "%40"),
        ("store", "postgres://me:sword/fish@localhost/db".into(), 2, "%2F"),
        ("store", "postgres://me:swordfish@localhost:fish/db".into(), 2, "cannot be read"),
        ("store", "mysql://me:swordfish@localhost/db".into(), 2, "must be like"),
        ("data", "postgres://me:swordfish@localhost/db".into(), 2, "--store"),
    ] {
        let output = firm.command(&format!("serve --{flag} {url}")).env("SKILLDESK_LOG", "trace").output().unwrap();
        assert_failure(&output, code, words);
        assert!(!String::from_utf8_lossy(&output.stderr).contains("fish"), "{output:?}");
    }
}

#[test]
fn a_database_url_in_the_wrong_place_is_not_repeated_with_its_password() {
    for line in ["serve postgres://app:sword@fish@db/x", "serve --skills postgres://app:sword@fish@db/x"] {
        Firm::new().fails(2, line, "postgres://app:[a password]@db/x");
    }
}

#[tokio::test]
async fn a_subscriber_that_a_hold_keeps_away_is_waited_for_past_the_linger() {
    let mut firm = Firm::serving(&["bad"]);
    let _subscription = firm.client().desk("fx").unwrap().subscribe().await.unwrap();
    firm.ok("backup saved");
    firm.ok("restore saved --data new");
    firm.serve(&["--data", "new", "--subscriber-linger", "0.01s"]);
    firm.fails(1, "revoke bad --wait=2.5", "0 have confirmed");
}
