//! Loads: counting them, and listing them in the audit.

use serde_json::json;
use skilldesk::{LogQuery, Skills};
use tonic::Code;

use crate::support::pb::desk_service_client::DeskServiceClient;
use crate::support::*;

#[tokio::test]
async fn usage_tells_who_loaded_what_and_what_nobody_did() {
    let mut firm = Firm::guarded(&["hedge", "idle", "roll"], &[]);
    let [fx, rates] =
        ["fx", "rates"].map(|desk| firm.client_with(&firm.issue(&format!("desk --desk {desk}"))).desk(desk).unwrap());
    let subscription = fx.subscribe().await.unwrap();
    for name in ["hedge", "hedge", "roll"] {
        subscription.load(name).await.unwrap();
    }
    subscription.turn().await.unwrap().peek("idle").await.unwrap();
    subscription.close().await;
    rates.load("hedge").await.unwrap();
    rates.read_file("idle", "SKILL.md").await.unwrap();
    // An admin who looks at a desk's skill is not the desk using it.
    firm.ok("show idle --desk fx");
    firm.ok("usage");
    firm.serve(&["--admin-token-file", "token"]);
    rates.load("hedge").await.unwrap();

    let usage = firm.json("usage");
    let brief = usage.as_array().unwrap().iter().map(|skill| {
        let desks = skill["desks"].as_array().unwrap().iter().map(|one| json!([one["desk"], one["loads"]]));
        json!([skill["name"], skill["loads"], desks.collect::<Vec<_>>()])
    });
    assert_eq!(
        json!(brief.collect::<Vec<_>>()),
        json!([["hedge", 4, [["fx", 2], ["rates", 2]]], ["roll", 1, [["fx", 1]]], ["idle", 0, []]])
    );
    assert_eq!(firm.json("usage --skill hedge"), json!([usage[0]]));
    assert_eq!(names(&firm.json("usage --unused --desk rates")), ["idle", "roll"]);
    assert_eq!(firm.json("usage --unused --since 2999-01-01T00:00Z").as_array().unwrap().len(), 3);
    assert_eq!(firm.ok("audit --desk fx --skill hedge --json").matches(r#""kind":"load""#).count(), 2);
    assert!(!firm.ok("audit --no-loads").contains(" load "));

    firm.serve(&["--admin-token-file", "token", "--retention", "1ms"]);
    eventually("old loads to be dropped", || (!firm.ok("audit").contains(" load ")).then_some(()));
    assert!(!firm.ok("audit --desk fx").contains(" load "));
}

#[tokio::test]
async fn pages_of_an_audit_have_each_change_and_load_once_and_in_step() {
    let firm = Firm::serving(&["hedge"]);
    let (desk, admin) = (firm.client().desk("fx").unwrap(), firm.client().admin());
    for (index, step) in "LLLLLLLCCCCCCCLCLCLLLLCC".chars().enumerate() {
        match step {
            'L' => drop(desk.load("hedge").await.unwrap()),
            _ => drop(desk.create(&format!("own-{index}"), "Mine.", "Do it.", "why").await.unwrap()),
        }
    }
    for of_desk in [None, Some("fx".parse().unwrap())] {
        let (mut query, mut times) = (LogQuery::default(), Vec::new());
        (query.desk, query.loads, query.page_size) = (of_desk, true, 3);
        loop {
            let page = admin.audit(&query).await.unwrap();
            let mut own: Vec<_> =
                page.entries.iter().map(|entry| entry.time).chain(page.loads.iter().map(|load| load.time)).collect();
            own.sort_by(|a, b| b.cmp(a));
            times.extend(own);
            let Some(next) = page.next_page else { break };
            query.page = Some(next);
        }
        assert!(times.len() == 25 && times.is_sorted_by(|a, b| a > b), "{times:?}");
    }
}

#[tokio::test]
async fn a_report_with_a_bad_event_is_refused_whole() {
    let firm = Firm::serving(&["hedge"]);
    let good = pb::Event {
        id: "1".into(),
        time: Some(std::time::SystemTime::now().into()),
        kind: pb::EventKind::Load.into(),
        skill: "hedge".into(),
        content_digest: "0".repeat(64),
        ..Default::default()
    };
    let report = async |events| {
        DeskServiceClient::new(channel(&firm))
            .report_events(pb::ReportEventsRequest { desk: "fx".into(), events })
            .await
    };
    let spoilers: [fn(&mut pb::Event); 5] = [
        |event| event.id.clear(),
        |event| event.time = None,
        |event| event.kind = 99,
        |event| event.skill = "a\0b".into(),
        |event| event.subscriber_id = "\u{1b}[2J".into(),
    ];
    for spoil in spoilers {
        let mut bad = good.clone();
        spoil(&mut bad);
        assert_eq!(report(vec![good.clone(), bad]).await.unwrap_err().code(), Code::InvalidArgument);
    }
    assert!(report(vec![good.clone(); 1001]).await.unwrap_err().message().contains("1000 events"));
    assert_eq!(firm.json("usage")[0]["loads"], 0);
    report(vec![good.clone(), pb::Event { desk: "rates".into(), ..good }]).await.unwrap();
    assert_eq!(
        firm.json("usage")[0]["desks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| json!([one["desk"], one["loads"]]))
            .collect::<Vec<_>>(),
        [json!(["fx", 1])]
    );
}
