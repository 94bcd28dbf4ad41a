//! A disk that is full or does not sync: the means, and what a server does on one.

use std::fs;

use futures_util::FutureExt;
use skilldesk::{LogQuery, Reason, Skills, WriteOptions};

use crate::support::*;

/// What the paths end in whose syncs can be made to fail. A write waits for all but the last.
pub const SYNCED: [&str; 3] = ["/log", "", "/db"];
const FLAG: &str = "failing-sync";

/// Starts a server whose disk can be made to fail.
pub fn serve(firm: &mut Firm, flags: &[&str]) {
    if !firm.path("failing_sync.so").exists() {
        write(firm.path("failing_sync.c"), include_str!("failing_sync.c"));
        let mut compiler = firm.program(&["cc", "-shared", "-fPIC", "-o", "failing_sync.so", "failing_sync.c"]);
        assert!(compiler.status().expect("cc is not on PATH").success());
    }
    let script = format!("trap '' XFSZ; FAILING_SYNC={FLAG} LD_PRELOAD=./failing_sync.so exec \"$@\"");
    firm.serve_through(&["sh", "-c", &script, "sh"], flags);
}

pub fn fail_syncs(firm: &Firm, ending: Option<&str>) {
    match ending {
        Some(ending) => fs::rename(write(firm.path("next-flag"), ending), firm.path(FLAG)).unwrap(),
        None => drop(fs::remove_file(firm.path(FLAG))),
    }
}

/// Writes `name` while the disk is bad, and again once `mend` has run.
async fn assert_refused_until(firm: &Firm, name: &str, mend: impl FnOnce()) {
    let desk = firm.client().desk("fx").unwrap();
    // More than the room that the log has beyond its reserve.
    let (before, body) = (desk.catalog().await.unwrap(), name.repeat(100_000));
    let create = async || desk.create(name, "D", &body, WriteOptions::from("r").request_id(name)).await;
    assert_eq!(create().await.unwrap_err().reason(), Reason::StoreUnavailable, "{name}");
    until("status to say so", async || {
        (create().await.is_err() && !firm.client().admin().status().await.unwrap().writable).then_some(())
    })
    .await;
    // A new subscriber is let in only if its own small row can be stored. An observer needs none.
    let start = pb::watch_request::Request::Start(pb::WatchStart { desk: "fx".into(), ..Default::default() });
    let mut observer = pb::desk_service_client::DeskServiceClient::new(channel(firm));
    let watch = observer.watch(tokio_stream::iter([pb::WatchRequest { request: Some(start) }])).await;
    let first = format!("{:?}", watch.unwrap().into_inner().message().await.unwrap().unwrap());
    assert!(first.contains("hedge") && !first.contains(&format!("{name:?}")), "{first}");
    assert_eq!(desk.catalog().await.unwrap(), before);
    assert_eq!(desk.load("hedge").await.unwrap().body, "Do it.");
    // The log is in no cache.
    assert!(!firm.client().admin().audit(&LogQuery::default()).await.unwrap().entries.is_empty());
    mend();
    let written = until("writes to resume", async || create().await.ok()).await;
    assert_eq!(written.revision.0, before.revision.0 + 1);
    assert_eq!(desk.load(name).await.unwrap().body, body);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a C compiler"]
async fn a_write_whose_sync_fails_is_refused_and_unpublished_until_syncs_work() {
    let mut firm = Firm::new();
    put_skill(firm.installed(), "hedge", "D");
    serve(&mut firm, &[]);
    let subscription = firm.client().desk("fx").unwrap().subscribe().await.unwrap();
    let mut updates = subscription.updates();
    next(&mut updates).await;
    for (index, ending) in SYNCED.into_iter().take(2).enumerate() {
        let name = format!("new{index}");
        fail_syncs(&firm, Some(ending));
        assert_refused_until(&firm, &name, || {
            assert!(updates.next().now_or_never().is_none());
            fail_syncs(&firm, None);
        })
        .await;
        assert_eq!(summary(&next(&mut updates).await), format!("+{name}"));
    }
    firm.serve(&[]);
    assert_eq!(firm.names("fx"), ["hedge", "new0", "new1"]);
    firm.ok("audit --verify");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a C compiler"]
async fn an_index_that_fails_is_rebuilt_and_no_write_is_refused_or_lost() {
    let mut firm = Firm::new();
    serve(&mut firm, &[]);
    let desk = firm.client().desk("fx").unwrap();
    desk.create("tally", "D", "!", "r").await.unwrap();
    fail_syncs(&firm, Some("/db"));
    let mut count = 0;
    while !firm.log().contains("index has failed") {
        desk.patch("tally", "!", "x!", "r").await.unwrap();
        count += 1;
    }
    fail_syncs(&firm, None);
    eventually("a new index", || firm.path("data/sled/seal").exists().then_some(()));
    firm.ok("audit --verify");
    firm.serve(&[]);
    assert_eq!(firm.json("show tally --desk fx")["body"], "x".repeat(count) + "!");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a user namespace"]
async fn a_full_file_system_refuses_writes_until_there_is_room() {
    let mut firm = Firm::new();
    put_skill(firm.installed(), "hedge", "D");
    let script = "mkdir disk && mount -t tmpfs -o size=16m none disk && exec \"$@\"";
    firm.serve_through(&["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"], &["--data", "disk/data"]);
    let ballast = format!("/proc/{}/cwd/disk/ballast", firm.server.as_ref().unwrap().0.id());
    for name in ["new0", "new1"] {
        assert_eq!(fs::write(&ballast, vec![1; 16 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
        assert_refused_until(&firm, name, || fs::remove_file(&ballast).unwrap()).await;
    }
    firm.ok("audit --verify");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a user namespace"]
async fn a_skill_and_a_token_are_revoked_on_a_full_disk_even_after_a_restart() {
    let mut firm = Firm::guarded(&["hedge", "roll"], &[]);
    let script = "mkdir disk && mount -t tmpfs -o size=8m none disk && while :; do \"$@\"; done";
    let wrapper = ["unshare", "--map-root-user", "--mount", "--pid", "--kill-child", "sh", "-c", script, "sh"];
    firm.serve_through(&wrapper, &["--data", "disk/data", "--admin-token-file", "token"]);
    let token = firm.issue("desk --desk fx");
    firm.ok("sync skills --desk fx --once");
    let outer = firm.server.as_ref().unwrap().0.id();
    assert!(fs::write(format!("/proc/{outer}/cwd/disk/ballast"), vec![1; 8 << 20]).is_err());
    let desk = firm.client_with(&token).desk("fx").unwrap();
    for size in [100_000, 1000, 1] {
        while desk
            .create(
                &format!("s{}", fastrand::u64(..)),
                "D",
                &format!("{} {}", fastrand::u64(..), "x".repeat(size)),
                "r",
            )
            .await
            .is_ok()
        {}
        tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    }
    firm.ok("revoke hedge");
    let child =
        |of: u32| fs::read_to_string(format!("/proc/{of}/task/{of}/children")).unwrap().trim().parse::<u32>().unwrap();
    assert!(firm.program(&["sh", "-c", &format!("kill -KILL {}", child(child(outer)))]).status().unwrap().success());
    eventually("the next start", || (firm.log().matches("listening on").count() == 2).then_some(()));
    firm.ok("revoke roll");
    firm.ok(&format!("token revoke {token}"));
    assert_eq!(desk.catalog().await.unwrap_err().reason(), Reason::Unauthenticated);
    firm.ok("sync skills --desk fx --once");
    assert!(!firm.path("skills/hedge").exists() && !firm.path("skills/roll").exists());
    firm.ok("revoke roll --wait");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a C compiler"]
async fn a_log_that_cannot_be_written_either_stops_nothing_more() {
    let mut firm = Firm::new();
    put_skill(firm.installed(), "hedge", "D");
    serve(&mut firm, &[]);
    firm.limit_files(Some(0));
    assert_refused_until(&firm, "new", || firm.limit_files(None)).await;
}

#[test]
#[ignore = "needs a C compiler"]
fn a_folder_that_cannot_be_stored_is_sent_nothing() {
    let mut firm = Firm::new();
    put_skill(firm.installed(), "hedge", "D");
    serve(&mut firm, &[]);
    fail_syncs(&firm, Some("/log"));
    let refused = firm.feed("sync skills --desk fx --once --timeout 1", "");
    assert!(!refused.status.success() && !firm.path("skills/hedge").exists(), "{refused:?}");
    fail_syncs(&firm, None);
    firm.ok("sync skills --desk fx --once");
}
