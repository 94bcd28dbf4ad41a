//! The Rust client against the real server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use skilldesk::{
    Client, FieldChange, Host, OverlayChange, Reason, Revision, Scope, SettingsChange, Skills, SubscribeOptions,
    Subscriber,
};

use crate::support::*;

fn with_id(id: &str, manual_ack: bool) -> SubscribeOptions {
    let mut options = SubscribeOptions::default();
    (options.id, options.manual_ack) = (Some(id.into()), manual_ack);
    options
}

async fn subscriber(client: &Client, is_ready: impl Fn(&Subscriber) -> bool) -> Subscriber {
    until("the subscriber", async || subscribers(client).await.pop().filter(&is_ready)).await
}

#[tokio::test]
async fn exact_the_folded_updates_are_what_a_read_at_that_cursor_gives_across_kills() {
    for seed in 0..2 {
        let (mut firm, mut rng) = (Firm::serving(&["a"]), fastrand::Rng::with_seed(seed));
        let (client, scope) = (firm.client(), Scope::Desk("fx".parse().unwrap()));
        let desk = client.desk("fx").unwrap();
        let subscription = desk.subscribe().await.unwrap();
        let (mut updates, mut held, mut revision) = (subscription.updates(), BTreeMap::new(), Revision(0));
        for step in 0..30 {
            let name = ["a", "b", "c"][rng.usize(..3)];
            match rng.u8(..8) {
                0 => firm.serve(&[]),
                1 => drop(put_skill(firm.installed(), name, &format!("Take {step}."))),
                2 | 3 => drop(desk.create(name, "Mine.", "", "r").await),
                4 => drop(desk.archive(name, "r").await),
                _ => {
                    let mut change = OverlayChange::default();
                    change.note = FieldChange::Set(step.to_string());
                    // The first call after a kill may find its connection dead and the port not yet open.
                    drop(client.admin().update_overlay(&scope, name, &change, "").await);
                }
            }
            if rng.bool() {
                continue;
            }
            let marker = desk.create(&format!("step{step}"), "A marker.", "", "r").await.unwrap().revision;
            while revision < marker {
                let update = next(&mut updates).await;
                assert!(update.snapshot == held.is_empty() && update.catalog.revision >= revision, "seed {seed}");
                revision = update.catalog.revision;
                held.retain(|name, _| !update.removed.contains(name));
                held.extend(update.upserted.iter().map(|entry| (entry.name().clone(), Arc::clone(entry))));
                let read = desk.at_cursor(update.catalog.cursor.unwrap()).catalog().await.unwrap();
                assert_eq!(
                    held,
                    read.skills.into_iter().map(|entry| (entry.name().clone(), entry)).collect(),
                    "seed {seed}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_desk_that_loses_its_server_carries_on_and_is_reset_by_another_store() {
    let mut firm = Firm::serving(&["hedge", "other"]);
    let desk = firm.client().desk("fx").unwrap();
    desk.create("roll", "Mine.", "Steps.", "r").await.unwrap();
    let subscription = desk.subscribe().await.unwrap();
    let mut updates = subscription.updates();
    assert_eq!(summary(&next(&mut updates).await), "+hedge +other +roll");
    let loaded = subscription.load("Hedge").await.unwrap();

    firm.server = None;
    let stale =
        until("a stale catalog", async || subscription.catalog().await.ok().filter(|catalog| catalog.stale)).await;
    assert_eq!((stale.skills.len(), subscription.load("hedge").await), (3, Ok(loaded)));

    firm.serve(&["--data", "another"]);
    let update = next(&mut updates).await;
    assert_eq!(
        (update.snapshot, update.reset, update.catalog.stale, update.catalog.revision),
        (true, true, false, Revision(1))
    );
    assert_eq!(summary(&update), "+hedge +other");
    assert!(firm.log().contains("sending a reset"));
    assert_eq!(desk.at_cursor(stale.cursor.unwrap()).catalog().await.unwrap_err().reason(), Reason::UnknownCursor);
}

#[tokio::test]
async fn missed_heartbeats_make_the_catalog_stale_until_the_server_is_back() {
    let mut firm = Firm::new();
    firm.serve(&["--heartbeat", "100ms"]);
    let client = firm.client();
    let subscription = client.desk("fx").unwrap().subscribe().await.unwrap();
    subscriber(&client, |one| !one.lagging).await;
    for (signal, stale) in [("STOP", true), ("CONT", false)] {
        firm.server.as_ref().unwrap().signal(signal);
        until(signal, async || subscription.catalog().await.ok().filter(|catalog| catalog.stale == stale)).await;
    }
}

#[tokio::test]
async fn a_read_at_a_cursor_survives_an_update_but_not_a_deny_list() {
    let firm = Firm::serving(&[]);
    let (client, scope) = (firm.client(), Scope::Firm);
    let desk = client.desk("fx").unwrap();
    desk.create("roll", "Mine.", "One.", "r").await.unwrap();
    let then = desk.at_cursor(desk.put_file("roll", "size.sh", "old", true, "r").await.unwrap().cursor.unwrap());
    desk.patch("roll", "One.", "Two.", "r").await.unwrap();
    desk.put_file("roll", "size.sh", "new", true, "r").await.unwrap();
    assert_eq!(
        (then.load("roll").await.unwrap().body.as_str(), then.read_file("roll", "size.sh").await),
        ("One.", Ok("old".into()))
    );

    let mut change = SettingsChange::default();
    change.deny = FieldChange::Set(vec!["roll".parse().unwrap()]);
    client.admin().update_settings(&scope, &change, "").await.unwrap();
    assert_eq!(then.read_file("roll", "size.sh").await.unwrap_err().reason(), Reason::SkillHidden);
    assert_eq!(then.catalog().await.unwrap().skills, []);
}

#[tokio::test]
async fn an_old_cursor_does_not_get_round_a_tag_that_was_added_since() {
    let firm = Firm::serving(&["hedge"]);
    let cursor = firm.json("desk set --desk fx --deny tag:banned")["cursor"].as_str().unwrap().to_owned();
    put_skill(firm.installed(), "hedge", "D\ntags: banned");
    firm.ok("rescan");
    let then = firm.client().desk("fx").unwrap().at_cursor(cursor.into());
    assert_eq!(then.load("hedge").await.unwrap_err().reason(), Reason::SkillHidden);
    assert_eq!((then.catalog().await.unwrap().skills, then.explain("hedge").await.unwrap().entry), (vec![], None));
}

#[derive(Clone, Default)]
struct Switch(Arc<AtomicBool>);

impl Host for Switch {
    fn has_program(&self, _: &str) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    fn has_variable(&self, _: &str) -> bool {
        true
    }

    fn os(&self) -> &str {
        "linux"
    }
}

#[tokio::test]
async fn needs_are_checked_afresh_and_reported_with_the_ack() {
    let (mut firm, host) = (Firm::new(), Switch::default());
    put_skill(firm.installed(), "feed", "D\nrequires: {programs: jq}");
    firm.serve(&["--heartbeat", "500ms"]);
    let client = Client::builder(firm.url()).host(host.clone()).build().unwrap();
    let subscription = client.desk("fx").unwrap().subscribe().await.unwrap();
    let mut updates = subscription.updates();
    assert_eq!(summary(&next(&mut updates).await), "");
    assert_eq!(subscription.load("feed").await.unwrap_err().message(), "skill feed is hidden: missing program jq");
    assert_eq!(subscriber(&client, |one| !one.lagging).await.hidden[0].missing, ["program jq"]);

    host.0.store(true, Ordering::Relaxed);
    assert_eq!(subscription.load("feed").await.unwrap().body, "Do it.");
    assert_eq!(summary(&next(&mut updates).await), "+feed");
    subscriber(&client, |one| one.hidden.is_empty()).await;
}

#[tokio::test]
async fn a_manual_ack_confirms_only_what_is_in_use_and_is_repeated_after_a_restart() {
    let mut firm = Firm::serving(&["hedge"]);
    let client = firm.client();
    let subscription = client.desk("fx").unwrap().subscribe_with(with_id("one", true)).await.unwrap();
    let mut updates = subscription.updates();
    let first = next(&mut updates).await;
    subscription.desk().create("roll", "Mine.", "", "r").await.unwrap();
    let second = next(&mut updates).await;
    subscription.ack(&first);
    let behind = subscriber(&client, |one| one.acked_revision.is_some()).await;
    assert_eq!((behind.sent_revision, behind.acked_revision, behind.lagging), (Revision(2), Some(Revision(1)), true));

    subscription.ack(&second);
    firm.serve(&[]);
    assert_eq!(subscriber(&firm.client(), |one| one.connected && !one.lagging).await.acked_revision, Some(Revision(2)));
    subscription.close().await;
    until("the goodbye", async || subscribers(&firm.client()).await.is_empty().then_some(())).await;
}

#[tokio::test]
async fn a_second_subscription_with_the_same_id_ends_the_first_for_good() {
    let firm = Firm::serving(&[]);
    let desk = firm.client().desk("fx").unwrap();
    let first = desk.subscribe_with(with_id("one", false)).await.unwrap();
    let second = desk.subscribe_with(with_id("one", false)).await.unwrap();
    assert_eq!(first.wait_for(Revision(99)).await.unwrap_err().reason(), Reason::SubscriberReplaced);
    second.wait_for(desk.create("roll", "Mine.", "", "r").await.unwrap().revision).await.unwrap();
    assert!(second.catalog().await.unwrap().get("Roll").is_some());
    assert_eq!(desk.subscribe_with(with_id("a\nb", false)).await.err().unwrap().reason(), Reason::InvalidArgument);
}

#[tokio::test]
async fn a_request_past_the_message_limit_is_too_large() {
    let firm = Firm::serving(&[]);
    for size in [1 << 20, 5 << 20] {
        let error = firm.client().desk("fx").unwrap().create("big", "D", &"x".repeat(size), "r").await.unwrap_err();
        assert_eq!(error.reason(), Reason::TooLarge, "{error}");
    }
}
