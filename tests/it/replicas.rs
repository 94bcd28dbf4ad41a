//! Replicas on one real PostgreSQL.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use skilldesk::{LogEntry, LogQuery, Reason, Skills, SubscribeOptions, WriteOptions};

use crate::database::{Database, PASSWORD};
use crate::operating::{fill, survey};
use crate::support::*;

fn serve(firm: &mut Firm, database: &Database, flags: &[&str]) {
    firm.serve(&[&["--store", &database.url(), "--metrics", "127.0.0.1:0"], flags].concat());
}

/// They start together, over one workspace that has the skill `hedge`.
fn replicas<const N: usize>(database: &Database, flags: &[&str]) -> [Firm; N] {
    let mut firms: [_; N] = std::array::from_fn(|_| Firm::new());
    put_skill(firms[0].installed(), "hedge", "A skill.");
    let workspace = firms[0].workspace.clone();
    std::thread::scope(|scope| {
        for firm in &mut firms {
            firm.workspace.clone_from(&workspace);
            write(firm.path("token"), "0123456789abcdef".repeat(3));
            scope.spawn(move || {
                serve(firm, database, flags);
                firm.token = "0123456789abcdef".repeat(3);
                assert_eq!(firm.names("fx"), ["hedge"]);
            });
        }
    });
    firms
}

fn importer(firms: &[Firm]) -> usize {
    eventually("an importer", || firms.iter().position(|firm| firm.server.is_some() && firm.metric("importer") == 1.0))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn durable_and_convergent_while_a_replica_the_importer_and_the_database_are_killed() {
    let database = Database::start();
    let mut firms = replicas::<3>(&database, &[]);
    let (acked, stop) = (Arc::new(Mutex::new(vec![Vec::new(); 6])), Arc::new(AtomicBool::new(false)));
    let (mut writers, mut watchers) = (Vec::new(), Vec::new());
    for writer in 0..6 {
        let desks = firms.each_ref().map(|firm| firm.client().desk(format!("d{}", writer % 2)).unwrap());
        let subscription = desks[writer % 3].subscribe().await.unwrap();
        let (mut updates, acked, stop) = (subscription.updates(), Arc::clone(&acked), Arc::clone(&stop));
        let watching = tokio::spawn(async move {
            let mut newest = Default::default();
            while let Ok(update) = updates.next().await {
                assert!(!update.reset && update.catalog.revision >= newest && update.removed.is_empty(), "{update:?}");
                newest = update.catalog.revision;
            }
        });
        watchers.push((subscription, watching));
        writers.push(tokio::spawn(async move {
            // A write that fails goes to the next replica, with the same id.
            for name in (0..300).map(|index| format!("w{writer}-{index}")).take_while(|_| !stop.load(Ordering::Relaxed))
            {
                for desk in desks.iter().cycle().skip(writer) {
                    let create = desk.create(&name, "Mine.", &name, WriteOptions::from("why").request_id(&name));
                    let outcome = tokio::time::timeout(std::time::Duration::from_secs(2), create).await;
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                    match outcome {
                        Ok(Ok(written)) => {
                            acked.lock().unwrap()[writer].push((name, written.revision.0));
                            break;
                        }
                        Ok(Err(error)) => assert!(error.reason().is_transient(), "{error}"),
                        Err(_) => {}
                    }
                }
            }
        }));
    }
    let progress = async || {
        let counts = || acked.lock().unwrap().iter().map(Vec::len).collect::<Vec<_>>();
        let before = counts();
        until("every writer to get on", async || {
            counts().iter().zip(&before).all(|(now, then)| *now > then + 2).then_some(())
        })
        .await;
    };
    for (step, victim) in [("follower", 1), ("importer", 0)] {
        progress().await;
        let victim = (importer(&firms) + victim) % 3;
        firms[victim].server = None;
        put_skill(firms[0].installed(), step, "Added meanwhile.");
        eventually("the import", || firms[(victim + 1) % 3].names("d0").contains(&step.into()).then_some(()));
        progress().await;
        serve(&mut firms[victim], &database, &[]);
    }
    database.crash();
    put_skill(firms[0].installed(), "database", "Added meanwhile.");
    database.up();
    progress().await;
    stop.store(true, Ordering::Relaxed);
    futures_util::future::try_join_all(writers).await.unwrap();

    let acked = acked.lock().unwrap().clone();
    assert_eq!(
        acked.iter().flatten().map(|(_, revision)| revision).collect::<BTreeSet<_>>().len(),
        acked.concat().len()
    );
    for (index, (subscription, watching)) in watchers.into_iter().enumerate() {
        let own = acked.iter().skip(index % 2).step_by(2).flatten().map(|(name, _)| name.as_str());
        let wanted: BTreeSet<_> = own.chain(["hedge", "follower", "importer", "database"]).collect();
        let has_all = async || {
            subscription
                .catalog()
                .await
                .unwrap()
                .skills
                .iter()
                .map(|entry| entry.name().as_str())
                .collect::<BTreeSet<_>>()
                == wanted
        };
        until("a watcher to converge", async || has_all().await.then_some(())).await;
        subscription.close().await;
        watching.await.unwrap();
    }
    let heads: BTreeSet<_> = firms.iter().map(|firm| firm.ok("audit --verify")).collect();
    assert!(heads.len() == 1 && firms.iter().all(|firm| !firm.log().contains(PASSWORD)));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn any_replica_answers_for_the_whole_fleet() {
    let database = Database::start();
    let [a, b, mut c] = replicas(&database, &["--admin-token-file", "token"]);
    let token = a.issue("desk --desk fx");
    let on = |firm: &Firm| firm.client_with(&token).desk("fx").unwrap();
    for round in 0..10 {
        let name = format!("s{round}");
        let cursor = on(&b).create(&name, "Mine.", "One.", "why").await.unwrap().cursor.unwrap();
        on(&c).patch(&name, "One", "Two", "why").await.unwrap();
        assert_eq!(
            (on(&a).load(&name).await.unwrap().body, on(&a).at_cursor(cursor).load(&name).await.unwrap().body),
            ("Two.".into(), "One.".into())
        );
    }

    let subscribe = async |firm: &Firm, id: &str| {
        let mut options = SubscribeOptions::default();
        options.id = Some(id.into());
        on(firm).subscribe_with(options).await.unwrap()
    };
    let (first, _doomed) = (subscribe(&a, "moves").await, subscribe(&c, "doomed").await);
    let moved = subscribe(&b, "moves").await;
    assert_eq!(
        until("the first to be replaced", async || first.catalog().await.err()).await.reason(),
        Reason::SubscriberReplaced
    );
    assert_eq!(a.json("revoke s0 --wait=60")["confirmed_count"], 2);
    assert!(moved.catalog().await.unwrap().get("s0").is_none());

    c.server = None;
    let waited = a.feed("revoke s1 --wait=1 --json", "");
    assert!(
        waited.status.code() == Some(1) && String::from_utf8_lossy(&waited.stdout).contains("doomed"),
        "{waited:?}"
    );
    let connected =
        async || subscribers(&a.client()).await.into_iter().map(|one| (one.id, one.connected)).collect::<Vec<_>>();
    until("the dead replica to be noticed", async || {
        (connected().await == [("doomed".into(), false), ("moves".into(), true)]).then_some(())
    })
    .await;
    a.ok(&format!("token revoke {}", a.json("token list")[0]["id"].as_str().unwrap()));
    assert_eq!(
        until("the stream to end", async || moved.catalog().await.err()).await.reason(),
        Reason::Unauthenticated
    );
}

fn set_stages(firm: &Firm, stages: &str) {
    write(firm.path("firm.yaml"), format!("firm: {{releases: {{stages: {stages}}}}}"));
    firm.ok("apply firm.yaml");
}

/// Uploads a new skill or version through this replica, and gives the id of its release.
fn file_release(firm: &Firm, name: &str, body: &str) -> u64 {
    put_body(firm.path("new"), name, body);
    let written = firm.json(&format!("install new/{name} --replace"));
    assert_eq!(written["outcome"], "staged");
    written["releases"][0].as_u64().unwrap()
}

fn await_state(firm: &Firm, id: u64, state: &str) {
    eventually(state, || (firm.json(&format!("release show {id}"))["state"] == state).then_some(()));
}

/// The controllers' revisions, oldest first.
async fn controllers_steps(firm: &Firm) -> Vec<LogEntry> {
    let page = firm.client().admin().audit(&LogQuery::default()).await.unwrap();
    assert!(page.next_page.is_none());
    page.entries.into_iter().rev().filter(|entry| entry.actor == "controller").collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn each_bake_is_ended_once_even_if_the_replica_that_filed_it_is_killed() {
    let database = Database::start();
    let [mut a, b] = replicas(&database, &[]);
    let stages = |bake| format!("[{{desks: [fx], bake: {bake}}}, {{desks: [rates], bake: {bake}}}]");
    let canaries = |firm: &Firm| ["fx", "rates"].map(|desk| firm.spawn(&format!("watch --desk {desk} --no-cache")));
    let _on_b = canaries(&b);
    // Both controllers find each of these due.
    set_stages(&a, &stages("1s"));
    let mut ids: Vec<_> = (0..6).map(|index| file_release([&a, &b][index % 2], &format!("s{index}"), "New.")).collect();
    ids.iter().for_each(|id| await_state(&a, *id, "released"));

    // This one cannot end before its replica does.
    set_stages(&a, &stages("1h"));
    let orphan = file_release(&a, "orphan", "New.");
    a.server = None;
    assert_eq!(["fx", "rates"].map(|desk| b.names(desk).contains(&"orphan".into())), [true, false]);
    set_stages(&b, &stages("1s"));
    await_state(&b, orphan, "released");
    ids.push(orphan);

    // The replica that comes back repeats nothing, though its controller is the only one to end the last release.
    serve(&mut a, &database, &[]);
    drop(b);
    let _on_a = canaries(&a);
    ids.push(file_release(&a, "last", "New."));
    await_state(&a, ids[ids.len() - 1], "released");
    let steps = controllers_steps(&a).await;
    assert!(steps.iter().all(|step| step.action == "release-progress") && steps.len() == 4 * ids.len(), "{steps:#?}");
    for id in ids {
        let details = steps.iter().flat_map(|step| &step.touched).map(|touch| &touch.detail);
        let states: Vec<_> = details.filter_map(|text| Some(text.split_once(&format!(" (release {id},"))?.0)).collect();
        // One step begins each bake, and one ends it.
        assert_eq!(states, ["staged at stage 1", "staged at stage 2", "staged at stage 2", "released"], "release {id}");
    }
    assert_eq!(a.body("orphan", "credit"), "New.");
    a.ok("audit --verify");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn outcomes_that_are_reported_to_different_replicas_add_up_to_one_abort() {
    let database = Database::start();
    let firms = replicas::<2>(&database, &[]);
    let [a, b] = &firms;
    let report = async |success, times| {
        for firm in firms.iter().cycle().take(times) {
            firm.client().desk("fx").unwrap().outcome("roll", success, None).await.unwrap();
        }
    };
    put_body(a.path("new"), "roll", "One.");
    a.ok("install new/roll");
    report(true, 60).await;
    set_stages(a, "[{desks: [fx]}]");
    let id = file_release(a, "roll", "Two.");
    assert_eq!([b.body("roll", "fx"), b.body("roll", "rates")], ["Two.", "One."]);

    // An abort takes five failures, and neither replica is told of more than three.
    report(false, 5).await;
    for firm in &firms {
        await_state(firm, id, "aborted");
        assert_eq!([firm.body("roll", "fx"), firm.body("roll", "rates")], ["One.", "One."]);
    }
    let steps = controllers_steps(b).await;
    let [abort] = &steps[..] else { panic!("{steps:#?}") };
    assert_eq!(abort.action, "release-abort");
    assert!(abort.reason.contains("failed 5 of 5 times") && abort.reason.contains("0 of 60 before"), "{abort:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_firm_moves_from_sled_to_postgres_and_back() {
    let (database, mut firm) = (Database::start(), Firm::serving(&["hedge", "bad"]));
    fill(&firm);
    let (before, restore) = (survey(&firm), format!("restore saved --store {}", database.url()));
    firm.ok("backup saved");
    let mut early = Firm::new();
    serve(&mut early, &database, &[]);
    firm.fails(1, &restore, "a server is running");
    early.server.as_ref().unwrap().signal("TERM");
    assert_eq!(early.server.unwrap().exit_code(), Some(0));
    // As a restore that was killed leaves it.
    database.sql(
        "INSERT INTO skilldesk_side VALUES (ascii('k'), 'restoring', ''); INSERT INTO skilldesk_log VALUES (1, 'half')",
    );
    firm.fails(1, &format!("serve --store {}", database.url()), "cut short");
    firm.ok(&restore);
    firm.fails(1, &restore, "has data already");
    serve(&mut firm, &database, &[]);
    assert_eq!(survey(&firm), before);
    firm.ok("backup again");
    firm.ok("restore again --data back");
    firm.serve(&["--data", "back"]);
    assert_eq!(survey(&firm), before);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_kind_of_change_and_a_purge_reach_another_replica() {
    let database = Database::start();
    let [a, b] = replicas(&database, &[]);
    fill(&a);
    assert_eq!(survey(&a), survey(&b));
    let copies = || database.sql("SELECT count(*) FROM skilldesk_blobs WHERE position('Own steps' IN bytes) > 0");
    b.ok("show roll --desk fx");
    assert_ne!(copies(), "0");
    assert!(a.json("purge roll --desk fx --yes")["warnings"].to_string().contains("VACUUM"));
    a.ok("purge up --yes");
    b.fails(1, "show roll --desk fx --at 3", "purged");
    assert_eq!((copies(), b.ok("audit --verify")), ("0".into(), a.ok("audit --verify")));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_replica_that_is_cut_off_refuses_reads_and_holds_a_database_that_was_rewound() {
    let database = Database::start();
    let [firm] = replicas(&database, &["--isolation-timeout", "2s", "--heartbeat", "100ms"]);
    let desk = firm.client().desk("fx").unwrap();
    database.crash();
    database.run("cp", &["-a", "data", "standby"]);
    database.up();
    let subscription = desk.subscribe().await.unwrap();
    let lost = until("the database", async || desk.create("lost", "Mine.", "Steps.", "why").await.ok()).await;
    subscription.wait_for(lost.revision).await.unwrap();
    let mut updates = subscription.updates();
    next(&mut updates).await;

    database.crash();
    assert_eq!(desk.create("refused", "Mine.", "Steps.", "why").await.unwrap_err().reason(), Reason::StoreUnavailable);
    until("it to turn unready", async || {
        (firm.http("/readyz").0 == 503 && subscription.catalog().await.unwrap().stale).then_some(())
    })
    .await;
    assert_eq!(firm.http("/livez").0, 200);
    let mut raw = pb::desk_service_client::DeskServiceClient::new(channel(&firm));
    let read = raw.list_skills(pb::ListSkillsRequest { desk: "fx".into(), ..Default::default() }).await;
    assert_eq!(read.unwrap_err().code(), tonic::Code::Unavailable);
    assert!(!firm.client().admin().status().await.unwrap().writable);

    database.run("sh", &["-c", "rm -r data; mv standby data"]);
    database.up();
    let is_on_hold = || firm.metric("warning{code=\"on-hold\"}") == 1.0;
    until("the hold", async || is_on_hold().then_some(())).await;
    assert!(subscription.catalog().await.unwrap().stale);
    firm.ok("resume");
    let update = next(&mut updates).await;
    assert!(update.reset && summary(&update) == "+hedge", "{update:?}");
    desk.create("new", "Mine.", "Steps.", "why").await.unwrap();
    assert_eq!((summary(&next(&mut updates).await), firm.http("/readyz").0), ("+new".into(), 200));
    firm.fails(1, "revoke hedge --wait=2", "write-off");
    firm.ok("write-off --desk unknown --reason 'no desk started meanwhile'");
    firm.ok("revoke hedge --wait=60");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_failover_that_loses_a_copy_and_no_revision_gives_no_all_clear() {
    let database = Database::start();
    let [firm] = replicas(&database, &[]);
    let is_up = || firm.feed("status", "").status.success().then_some(());
    database.crash();
    database.run("cp", &["-a", "data", "standby"]);
    database.up();
    eventually("the folder", || firm.feed("sync skills --desk fx --once", "").status.success().then_some(()));
    database.crash();
    database.run("sh", &["-c", "rm -r data; mv standby data"]);
    database.up();
    eventually("the database", is_up);
    eventually("the revocation", || firm.feed("revoke hedge", "").status.success().then_some(()));
    let wait = firm.feed("revoke hedge --wait --json", "");
    assert!(wait.status.code() == Some(1) && String::from_utf8_lossy(&wait.stdout).contains("untracked"), "{wait:?}");
    assert_eq!(firm.metric("warning{code=\"on-hold\"}"), 0.0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dead_replicas_copies_are_waited_for_and_can_come_back_through_another() {
    let database = Database::start();
    let [a, mut b] = replicas(&database, &[]);
    let folder = a.path("skills").display().to_string();
    let mut sync = b.spawn(&format!("sync {folder} --desk fx --id pod"));
    sync.lines().next().unwrap();
    a.ok("sync gone --desk fx --once");
    b.server = None;
    drop(sync);
    eventually("the dead replica to be noticed", || (a.json("status")["absent_total"] == 3).then_some(()));
    // This came after the replica had stopped serving.
    a.publish("roll", "Roll.");
    a.ok("revoke roll --wait");
    a.fails(1, "revoke hedge --wait=100ms", "may still have hedge: 3");

    a.ok(&format!("sync {folder} --desk fx --id pod --once"));
    serve(&mut b, &database, &[]);
    eventually("the other's save", || (b.json("status")["absent_total"] == 2).then_some(()));
    b.fails(1, "revoke hedge --wait", "may still have hedge: 1");
    let absent = b.json("status")["absent"].take();
    let gone = absent.as_array().unwrap().iter().find(|copy| copy["path"] != folder).unwrap();
    b.ok(&format!("write-off {} --reason deleted", gone["id"].as_str().unwrap()));
    assert_eq!(a.json("revoke hedge --wait")["confirmed_count"], 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_takes_over_does_not_import_a_superseded_commit() {
    let database = Database::start();
    let [mut ahead, mut behind] = [Firm::new(), Firm::new()];
    let check_out = |firm: &Firm, commit: &str| {
        write(firm.workspace.join(".git/HEAD"), commit.repeat(40));
        put_skill(firm.installed(), "hedge", &format!("At {commit}."));
    };
    let served = |firm: &Firm| firm.json("list --desk fx")["skills"][0]["description"].clone();
    for firm in [&mut ahead, &mut behind] {
        check_out(firm, "a");
        serve(firm, &database, &[]);
    }
    check_out(&ahead, "b");
    eventually("the import", || (served(&behind) == "At b.").then_some(()));
    ahead.server = None;
    eventually("the warning", || (behind.metric("warning{code=\"commit-superseded\"}") == 1.0).then_some(()));
    assert_eq!(served(&behind), "At b.");
    behind.ok("rescan");
    assert_eq!((served(&behind), behind.json("status")["warnings"].to_string()), ("At a.".into(), "[]".into()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_database_is_verified_over_tls_and_newer_tables_are_refused() {
    let (database, mut firm) = (Database::start(), Firm::new());
    let issued = rcgen::generate_simple_self_signed([database.address.ip().to_string()]).unwrap();
    let (certificate, key) =
        (database.put("crt", &issued.cert.pem()), database.put("key", &issued.signing_key.serialize_pem()));
    database.configure(&format!(
        "ssl = on\nssl_cert_file = '{}'\nssl_key_file = '{}'",
        certificate.display(),
        key.display()
    ));
    database.crash();
    database.up();
    firm.fails(1, &format!("serve --store {}?sslmode=require", database.url()), "certificate");
    firm.fails(
        1,
        &format!("serve --store {}", database.url().replace(PASSWORD, "wrong")),
        "password authentication failed",
    );
    firm.serve(&["--store", &format!("{}?sslrootcert={}", database.url(), certificate.display())]);
    assert_eq!(database.sql("SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'skilldesk'"), "t");
    database.sql("INSERT INTO skilldesk_migrations (version) VALUES (99)");
    firm.fails(1, &format!("serve --store {}", database.url()), "version 99, from a newer skilldesk");
}
