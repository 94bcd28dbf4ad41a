//! Withdrawn: after an all-clear, no cache, folder or subscription hands out the skill.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use skilldesk::{Client, Skills, SubscribeOptions};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

fn firm(flags: &[&str]) -> Firm {
    let mut firm = Firm::new();
    put_body(firm.installed(), "hedge", "Double the size.");
    put_body(firm.installed(), "quote", "Quote.");
    firm.serve(flags);
    firm
}

/// Starts a subscriber, and waits until it has confirmed its catalog.
fn running(firm: &Firm, line: &str) -> Process {
    let known = firm.json("status")["subscribers"].as_array().unwrap().clone();
    let process = firm.spawn(line);
    let is_new = |one: &&Value| !known.iter().any(|old| old["id"] == one["id"] && old["connected"] == true);
    eventually("its ack", || {
        let status = firm.json("status");
        let mut new = status["subscribers"].as_array().unwrap().iter().filter(is_new);
        new.any(|one| one["connected"] == true && one["lagging"] == false).then_some(())
    });
    process
}

fn stop(mut process: Process) {
    process.signal("TERM");
    assert_eq!(process.exit_code(), Some(0));
}

fn kinds(copies: &Value) -> Vec<String> {
    let mut kinds: Vec<String> =
        copies.as_array().unwrap().iter().map(|copy| copy["kind"].as_str().unwrap().into()).collect();
    kinds.sort();
    kinds
}

fn absent(firm: &Firm, expected: &[&str]) -> Value {
    eventually("the absent copies", || Some(firm.json("status")["absent"].take()).filter(|all| kinds(all) == expected))
}

/// The copies that have not confirmed, when the wait has ended.
fn unconfirmed(firm: &Firm, line: &str) -> Value {
    let output = firm.feed(&format!("revoke {line} --json"), "");
    let copies = serde_json::from_slice::<Value>(&output.stdout).unwrap()["unconfirmed"].take();
    assert_eq!(output.status.code(), Some(i32::from(copies != json!([]))), "{output:?}");
    copies
}

fn cache_file(firm: &Firm, cache: &str, name: &str) -> PathBuf {
    fs::read_dir(firm.path(cache)).unwrap().next().unwrap().unwrap().path().join(name)
}

fn expiry(firm: &Firm, cache: &str) -> SystemTime {
    fs::metadata(cache_file(firm, cache, "copy")).unwrap().modified().unwrap()
}

/// What a process is offered that starts from this cache with the server down.
async fn offline(firm: &Firm, cache: &str) -> skilldesk::Result<skilldesk::Subscription> {
    let mut options = SubscribeOptions::default();
    options.cache = Some(firm.path(cache));
    let client = Client::builder(firm.url()).timeout(Duration::from_millis(300)).build().unwrap();
    client.desk("fx").unwrap().subscribe_with(options).await
}

#[test]
fn a_folder_is_waited_for_until_it_confirms_whatever_restarts() {
    let mut firm = firm(&["--subscriber-linger", "10ms"]);
    firm.ok("sync skills --desk fx --once");
    absent(&firm, &["folder"]);
    firm.serve(&["--subscriber-linger", "10ms"]);

    // An hour's wait ends at once, since only a stopped copy is left.
    let left = unconfirmed(&firm, "hedge --wait=1h");
    assert_eq!(json!([kinds(&left), left[0]["desk"], left[0]["expires"]]), json!([["folder"], "fx", null]));
    let said = String::from_utf8(firm.feed("revoke hedge --wait", "").stderr).unwrap();
    let host = left[0]["host"].as_str().unwrap();
    let place = format!("of desk fx on {host} at {}", firm.path("skills").display());
    assert!(!host.is_empty() && said.contains(&place) && said.contains("sync --once") && said.contains("write-off"));

    firm.ok("sync skills --desk fx --once");
    assert!(!firm.path("skills/hedge").exists());
    assert_eq!(firm.json("revoke hedge --wait")["confirmed_count"], 1);
}

#[test]
fn a_copy_of_a_folder_does_not_confirm_for_the_original() {
    let firm = firm(&[]);
    firm.ok("sync skills --desk fx --once");
    assert!(firm.program(&["cp", "-a", "skills", "other"]).status().unwrap().success());
    firm.ok("revoke hedge");
    firm.ok("sync other --desk fx --once");
    let left = unconfirmed(&firm, "hedge --wait");
    assert_eq!(json!([kinds(&left), left[0]["path"]]), json!([["folder"], firm.path("skills")]));
}

#[test]
fn each_revocation_counts_only_the_copies_that_may_have_its_skill() {
    let firm = firm(&[]);
    firm.ok("desk set --desk rates --deny hedge");
    firm.ok("sync early --desk fx --once");
    firm.ok("sync denied --desk rates --once");
    firm.publish("roll", "Roll.");
    let first = firm.json("show hedge --desk fx")["content_digest"].take();
    firm.publish("hedge", "Treble the size.");
    let second = firm.json("show hedge --desk fx")["content_digest"].take();
    firm.ok("sync late --desk fx --once");
    fs::remove_dir_all(firm.installed().join("roll")).unwrap();
    firm.ok("rescan");

    let paths = |line: &str| {
        let left = unconfirmed(&firm, &format!("{line} --wait"));
        let name = |copy: &Value| copy["path"].as_str().unwrap().rsplit('/').next().unwrap().to_owned();
        itertools::join(itertools::sorted(left.as_array().unwrap().iter().map(name)), " ")
    };
    // A skill that was removed is still in the folder that last synced before that.
    assert_eq!(paths("roll"), "late");
    assert_eq!(paths(&format!("hedge --digest {}", first.as_str().unwrap())), "early");
    assert_eq!(paths(&format!("hedge --digest {}", second.as_str().unwrap())), "late");
    assert_eq!(paths("quote"), "denied early late");
    firm.ok("sync late --desk fx --once");
    let tallies = firm.json("revocations")["revocations"].take();
    let tally = |one: &Value| format!("{} {}", one["name"].as_str().unwrap(), one["unconfirmed_count"]);
    let tallies = itertools::sorted(tallies.as_array().unwrap().iter().map(tally));
    assert_eq!(itertools::join(tallies, ", "), "hedge 0, hedge 1, quote 2, roll 0");
    assert_eq!(paths("roll"), "");
}

#[test]
fn absent_copies_are_written_off_with_a_reason_in_the_log() {
    let mut firm = firm(&[]);
    for line in ["a --desk fx", "b --desk fx", "c --desk rates"] {
        firm.ok(&format!("sync {line} --once"));
    }
    let _live = running(&firm, "sync d --desk fx --id live");
    let id = absent(&firm, &["folder"; 3])[2]["id"].as_str().unwrap().to_owned();
    firm.fails(1, "write-off --all", "needs a reason");
    firm.fails(1, &format!("write-off {id} live --reason R"), "no absent copy matches \"live\"");
    for nothing in ["--absent-for 1d", "--host elsewhere"] {
        assert_eq!(firm.json(&format!("write-off {nothing} --reason R"))["outcome"], "unchanged");
    }

    let line = format!("write-off {id} --reason 'the disk was wiped' --request-id once");
    assert_eq!(firm.json(&line), firm.json(&line));
    let logged = firm.ok("audit --desk rates");
    assert!(logged.contains("the disk was wiped") && logged.contains(&id), "{logged}");
    assert_eq!(kinds(&unconfirmed(&firm, "hedge --wait")), ["folder"; 2]);
    firm.ok("write-off --desk fx --reason 'the pods are gone'");
    firm.serve(&[]);
    firm.ok("revoke hedge --wait");
    firm.ok("audit --verify");
}

#[tokio::test]
async fn a_cache_that_was_stopped_cleanly_is_waited_for_as_long_as_it_can_be_used() {
    let mut firm = firm(&[]);
    let watch = running(&firm, "watch --desk fx --cache cache");
    assert!(expiry(&firm, "cache") > SystemTime::now() + HOUR * 24 * 6);
    stop(watch);
    let waited_until: jiff::Timestamp = absent(&firm, &["cache"])[0]["expires"].as_str().unwrap().parse().unwrap();
    let usable_for = expiry(&firm, "cache").duration_since(SystemTime::UNIX_EPOCH).unwrap();
    assert!(usable_for <= waited_until.as_duration().unsigned_abs());
    assert!((HOUR / 2..HOUR).contains(&expiry(&firm, "cache").duration_since(SystemTime::now()).unwrap()));
    assert_eq!(kinds(&unconfirmed(&firm, "hedge --wait")), ["cache"]);

    firm.server = None;
    let subscription = offline(&firm, "cache").await.unwrap();
    assert_eq!(subscription.catalog().await.unwrap().skills.len(), 2);
    // A copy of the cache is one that the server does not know of.
    assert!(firm.program(&["cp", "-a", "cache", "copied"]).status().unwrap().success());
    assert!(offline(&firm, "copied").await.err().unwrap().message().contains("too old"));
    // The hour ends, for a process that has started from the cache too.
    let file = fs::File::options().append(true).open(cache_file(&firm, "cache", "copy")).unwrap();
    file.set_modified(SystemTime::now()).unwrap();
    assert!(subscription.catalog().await.unwrap_err().message().contains("too old"));
    assert!(offline(&firm, "cache").await.err().unwrap().message().contains("too old"));
}

#[tokio::test]
async fn a_wait_ends_well_once_a_killed_copys_maximum_age_has_passed() {
    let mut firm = firm(&[]);
    drop(running(&firm, "watch --desk fx --cache cache --max-age 1s"));
    assert_eq!(kinds(&unconfirmed(&firm, "hedge --wait=1ms")), ["cache", "subscription"]);
    firm.ok("revoke hedge --wait=1m");
    firm.server = None;
    assert!(offline(&firm, "cache").await.is_err());
}

#[test]
fn a_process_that_was_killed_is_forgotten_when_the_next_uses_its_cache() {
    let firm = firm(&[]);
    let (killed, frozen) = ["watch --desk fx --cache cache"; 2].map(|line| running(&firm, line)).into();
    drop(killed);
    absent(&firm, &["subscription"]);
    frozen.signal("STOP");
    firm.ok("revoke hedge");
    stop(running(&firm, "watch --desk fx --cache cache"));
    absent(&firm, &[]);
    // The shared cache has confirmed through the other process, and this one's memory has not.
    assert_eq!(kinds(&unconfirmed(&firm, "hedge --wait=1ms")), ["subscription"]);
    frozen.signal("CONT");
    firm.ok("revoke hedge --wait=1m");
}

#[tokio::test]
async fn a_process_that_started_from_a_cache_follows_what_others_save_there() {
    let mut firm = firm(&[]);
    stop(running(&firm, "watch --desk fx --cache cache"));
    let (address, cut_off) = (firm.address.clone(), {
        firm.server = None;
        offline(&firm, "cache").await.unwrap()
    });
    // Another process reaches the server, which is at another address now. Its cache is the same one.
    firm.address = format!("{}:0", address.split_once(':').unwrap().0);
    firm.serve(&[]);
    firm.ok("sync scratch --desk fx --once --cache second");
    let folder = cache_file(&firm, "second", "");
    fs::remove_dir_all(&folder).unwrap();
    std::os::unix::fs::symlink(cache_file(&firm, "cache", ""), folder.components().as_path()).unwrap();
    firm.ok("revoke hedge");
    firm.ok("sync scratch --desk fx --once --cache second");

    assert!(cut_off.load("hedge").await.is_err());
    let catalog = until("the newer catalog", async || cut_off.catalog().await.ok()).await;
    assert_eq!((catalog.stale, catalog.skills.len()), (true, 1));
}

#[test]
fn a_sync_can_take_its_skills_with_it() {
    let firm = firm(&[]);
    let sync = running(&firm, "sync skills --desk fx --cache cache --remove-on-exit");
    write(firm.path("skills/theirs/SKILL.md"), "Theirs.");
    eventually("the skill", || firm.path("skills/hedge").exists().then_some(()));
    stop(sync);
    assert!(!firm.path("skills/hedge").exists() && firm.path("skills/theirs/SKILL.md").exists());
    absent(&firm, &[]);
    assert!(expiry(&firm, "cache") <= SystemTime::now());
    firm.ok("revoke hedge --wait");
}

#[test]
fn a_folder_that_the_server_does_not_know_of_gets_nothing_from_a_cache() {
    let mut firm = firm(&[]);
    firm.ok("sync known --desk fx --once --cache cache");
    firm.server = None;
    let first = firm.spawn("sync new --desk fx --cache cache --json").lines().next().unwrap();
    assert!(first.contains("until the coordinator answers") && !firm.path("new/hedge").exists(), "{first}");
}

#[test]
fn past_the_limit_a_new_copy_is_refused_and_none_is_forgotten() {
    let firm = firm(&["--max-copies", "3"]);
    firm.ok("sync a --desk fx --once");
    firm.ok("sync b --desk fx --once");
    absent(&firm, &["folder"; 2]);
    firm.fails(1, "sync c --desk fx --once", "`write-off`");
    assert!(!firm.path("c/hedge").exists());
    firm.ok("sync other --desk rates --once");
    firm.ok("write-off --desk fx --reason gone");
    firm.ok("sync c --desk fx --once");
}

#[tokio::test]
async fn a_subscriber_that_names_no_copy_counts_for_seven_days_after_its_goodbye() {
    let firm = firm(&[]);
    let start = pb::WatchStart { desk: "fx".into(), subscriber_id: "plain".into(), ..Default::default() };
    let requests = [pb::watch_request::Request::Start(start), pb::watch_request::Request::Goodbye(Default::default())];
    let requests = tokio_stream::iter(requests.map(|request| pb::WatchRequest { request: Some(request) }));
    let mut client = pb::desk_service_client::DeskServiceClient::new(channel(&firm));
    end(client.watch(requests).await.unwrap().into_inner()).await.unwrap();
    let left = unconfirmed(&firm, "hedge --wait");
    let time = |key: &str| left[0][key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert_eq!((kinds(&left), &left[0]["id"]), (vec!["unnamed".into()], &json!("plain")));
    assert_eq!(time("expires").duration_since(time("last_contact")).as_hours(), 7 * 24);
}

#[tokio::test]
async fn an_auditors_subscriber_that_names_no_copy_is_waited_for() {
    let firm = Firm::guarded(&["hedge"], &[]);
    let start = pb::WatchStart { desk: "fx".into(), subscriber_id: "screen".into(), ..Default::default() };
    let start = tokio_stream::iter([pb::WatchRequest { request: Some(pb::watch_request::Request::Start(start)) }]);
    let mut desks = pb::desk_service_client::DeskServiceClient::new(channel(&firm));
    let mut watch = desks.watch(bearing(&firm.issue("auditor"), start)).await.unwrap().into_inner();
    watch.message().await.unwrap().unwrap();
    assert_eq!(kinds(&unconfirmed(&firm, "hedge --wait=100ms")), ["unnamed"]);
}

#[test]
fn revoking_a_version_names_the_others_that_it_hides() {
    let firm = Firm::serving(&["hedge"]);
    let digest = || firm.json("show hedge --desk fx")["content_digest"].as_str().unwrap().to_owned();
    let first = digest();
    put_skill(firm.installed(), "hedge", "A better description.");
    firm.ok("rescan");
    let warning = format!("are hidden too: {:.12}", digest());
    assert!(firm.told(&format!("revoke hedge --digest {first}")).contains(&warning));
}

#[test]
fn an_auditors_folder_is_waited_for_and_cannot_pose_as_the_desks() {
    let firm = Firm::guarded(&["hedge"], &[]);
    firm.ok("sync skills --desk fx --once");
    let auditor = firm.issue("auditor");
    firm.ok(&format!("sync audited --desk fx --once --token {auditor}"));
    assert_eq!(kinds(&unconfirmed(&firm, "hedge --wait")), ["folder"; 2]);
    firm.ok(&format!("sync audited --desk fx --once --token {auditor}"));
    firm.ok(&format!("sync skills --desk fx --once --token {auditor}"));
    let left = unconfirmed(&firm, "hedge --wait");
    assert_eq!(json!([kinds(&left), left[0]["path"]]), json!([["folder"], firm.path("skills")]));
}

#[test]
fn status_shows_a_folder_that_differs_while_it_is_synced_and_afterwards() {
    let firm = firm(&[]);
    write(firm.path("skills/hedge/SKILL.md"), "Ten times the size.");
    let sync = running(&firm, "sync skills --desk fx --id pod");
    let lagging = eventually("the clash", || firm.json("status --lagging")["subscribers"].get(0).cloned());
    assert_eq!(json!([lagging["id"], lagging["differences"]]), json!(["pod", ["hedge"]]));
    assert!(firm.ok("status").contains("folder differs: hedge"));
    stop(sync);
    assert_eq!(absent(&firm, &["folder"])[0]["differences"], json!(["hedge"]));
    fs::remove_dir_all(firm.path("skills/hedge")).unwrap();
    firm.ok("sync skills --desk fx --once");
    assert_eq!(absent(&firm, &["folder"])[0]["differences"], json!([]));
}

#[test]
fn a_folder_that_is_moved_under_a_running_sync_is_still_waited_for() {
    let firm = firm(&[]);
    let _sync = running(&firm, "sync skills --desk fx --interval 50ms");
    fs::rename(firm.path("skills"), firm.path("moved")).unwrap();
    eventually("a new folder", || firm.path("skills/hedge").exists().then_some(()));
    assert_eq!(kinds(&unconfirmed(&firm, "hedge --wait=1m")), ["folder"]);
    firm.ok("sync moved --desk fx --once");
    firm.ok("revoke hedge --wait=1m");
}

#[test]
fn a_folder_that_has_missed_a_renaming_is_waited_for() {
    let firm = firm(&[]);
    firm.ok("sync skills --desk fx --once");
    fs::remove_dir_all(firm.installed().join("hedge")).unwrap();
    firm.publish("fx-hedge", "Double the size.");
    assert_eq!(firm.names("fx"), ["fx-hedge", "quote"]);
    assert_eq!(kinds(&unconfirmed(&firm, "fx-hedge --wait")), ["folder"]);
    firm.ok("sync skills --desk fx --once");
    firm.ok("revoke fx-hedge --wait");
}

#[test]
fn a_revoked_skill_whose_folder_was_renamed_by_hand_is_set_aside() {
    let firm = firm(&[]);
    firm.ok("sync skills --desk fx --once");
    fs::rename(firm.path("skills/hedge"), firm.path("skills/hedge.old")).unwrap();
    put_body(firm.path("skills"), "theirs", "Theirs.");
    firm.ok("revoke hedge");
    assert_eq!(names(&firm.json("sync skills --desk fx --once")["set_aside"]), ["hedge.old"]);
    assert_eq!(names(&firm.json("check skills")["skills"]), ["quote", "theirs"]);
}
