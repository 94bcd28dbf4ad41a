//! What one caller may have under way, and that no other caller feels it.

use std::io::{Read, Write};
use std::net::TcpStream;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use skilldesk::{Reason, Skills};
use tonic::Code;
use tonic::codec::CompressionEncoding::Gzip;
use tonic_types::StatusExt;

use crate::support::pb::desk_service_client::DeskServiceClient;
use crate::support::*;

#[tokio::test]
async fn isolated_a_token_at_its_limit_of_streams_is_told_when_to_retry_and_others_go_on() {
    let firm = Firm::guarded(&[], &["--max-streams", "2"]);
    let token = firm.issue("desk --desk fx");
    let desk = firm.client_with(&token).desk("fx").unwrap();
    let (first, _second) = (desk.subscribe().await.unwrap(), desk.subscribe().await.unwrap());
    assert_eq!(desk.subscribe().await.err().unwrap().reason(), Reason::LimitReached);
    firm.fails(1, &format!("list --desk fx --token {token}"), "limit of 2 open streams and calls; try again in 1s");
    firm.client_with(&firm.issue("desk --desk fx")).desk("fx").unwrap().subscribe().await.unwrap();
    first.close().await;
    until("the place to be free", async || desk.catalog().await.ok()).await;
}

#[tokio::test]
async fn with_authentication_off_each_connection_is_a_caller() {
    let mut firm = Firm::new();
    firm.serve(&["--max-streams", "1"]);
    let start = pb::watch_request::Request::Start(pb::WatchStart { desk: "fx".into(), ..Default::default() });
    let (mut service, start) = (DeskServiceClient::new(channel(&firm)), pb::WatchRequest { request: Some(start) });
    let _open = service.watch(stream::iter([start.clone()])).await.unwrap();
    let refusal = service.watch(stream::iter([start.clone()])).await.unwrap_err();
    assert!(
        refusal.code() == Code::ResourceExhausted && refusal.get_details_retry_info().unwrap().retry_delay.is_some()
    );
    DeskServiceClient::new(channel(&firm)).watch(stream::iter([start])).await.unwrap();
}

#[tokio::test]
async fn a_write_past_the_rate_changes_nothing_and_reads_are_not_counted() {
    let firm = Firm::guarded(&[], &["--max-write-rate", "2"]);
    let [busy, quiet] =
        ["fx", "rates"].map(|desk| firm.client_with(&firm.issue(&format!("desk --desk {desk}"))).desk(desk).unwrap());
    let names: Vec<_> = (0..200).map(|index| format!("s{index}")).collect();
    let outcomes = join_all(names.iter().map(|name| busy.create(name, "D", "", "r"))).await;
    let (made, refused): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
    assert!(made.len() >= 2 && !refused.is_empty());
    assert!(refused.into_iter().all(|outcome| outcome.unwrap_err().retry_after().is_some()));
    assert_eq!(busy.catalog().await.unwrap().skills.len(), made.len());
    quiet.create("roll", "D", "", "r").await.unwrap();
}

#[tokio::test]
async fn uploads_and_downloads_that_are_under_way_count_as_bytes_in_flight() {
    let firm = Firm::guarded(&[], &["--max-mib-in-flight", "3"]);
    let token = firm.issue("desk --desk fx");
    let desk = firm.client_with(&token).desk("fx").unwrap();
    desk.create("roll", "D", "", "r").await.unwrap();
    let put = async |size: usize| desk.put_file("roll", "f", vec![7; size << 20], false, "r").await;
    put(2).await.unwrap();
    assert_eq!(put(4).await.unwrap_err().reason(), Reason::TooLarge);

    let read = pb::ReadFileRequest { desk: "fx".into(), name: "roll".into(), path: "f".into(), ..Default::default() };
    let unread = DeskServiceClient::new(channel(&firm)).read_file(bearing(&token, read)).await.unwrap();
    assert_eq!(put(2).await.unwrap_err().reason(), Reason::LimitReached);
    assert_eq!(desk.patch("roll", &"x".repeat(2 << 20), "", "r").await.unwrap_err().reason(), Reason::LimitReached);
    firm.client().desk("fx").unwrap().read_file("roll", "f").await.unwrap();
    drop(unread);
    until("the download's bytes to be free", async || put(2).await.ok()).await;

    let skill = Some(pb::OwnSkillRef { desk: "fx".into(), name: "roll".into(), ..Default::default() });
    let start = Some(pb::PutFileStart { skill, path: "g".into(), size: 2 << 20, ..Default::default() });
    let never_ending = stream::iter([pb::PutFileRequest { start, data: Default::default() }]).chain(stream::pending());
    let mut service = DeskServiceClient::new(channel(&firm));
    let mut upload =
        tokio::spawn(async move { service.put_file(bearing(&token, never_ending)).await.unwrap_err().code() });
    // Whichever of the two comes second is refused.
    tokio::select! {
        code = &mut upload => assert_eq!(code.unwrap(), Code::ResourceExhausted),
        error = until("a refusal", async || desk.read_file("roll", "f").await.err()) => assert_eq!(error.reason(), Reason::LimitReached),
    }
}

#[tokio::test]
async fn a_compressed_message_counts_at_its_inflated_size() {
    let get = |mib: usize| pb::GetSkillRequest { desk: "fx".into(), name: "x".repeat(mib << 20), ..Default::default() };
    let watch = |mib: usize| {
        let start = pb::WatchStart { desk: "fx".into(), cursor: "x".repeat(mib << 20), ..Default::default() };
        stream::iter([pb::WatchRequest { request: Some(pb::watch_request::Request::Start(start)) }])
    };
    for (in_flight, mib, words) in [("256", 4, "over the limit of 4 MiB"), ("1", 2, "limit of 1 MiB in flight")] {
        let mut firm = Firm::new();
        firm.serve(&["--max-mib-in-flight", in_flight]);
        let plain = DeskServiceClient::new(channel(&firm));
        for mut service in [plain.clone().send_compressed(Gzip), plain] {
            let watched = service.watch(watch(mib)).await.unwrap().into_inner();
            for refusal in [end(watched).await.unwrap_err(), service.get_skill(get(mib)).await.unwrap_err()] {
                assert!(refusal.message().contains(words), "{refusal}");
                assert_eq!(refusal.get_details_error_info().unwrap().reason, "TOO_LARGE");
            }
        }
    }
}

#[tokio::test]
async fn an_inflated_message_keeps_its_share_of_the_bytes_in_flight() {
    let mut firm = Firm::new();
    firm.serve(&["--max-mib-in-flight", "3"]);
    let mut service = DeskServiceClient::new(channel(&firm)).send_compressed(Gzip);
    let host = pb::Host { programs: vec!["x".repeat(2 << 20)], ..Default::default() };
    let list = pb::ListSkillsRequest { desk: "fx".into(), read: None, host: Some(host) };
    // A watch with no subscriber id ignores acks, so this one is read and the stream stays open.
    let hidden = vec![pb::HiddenSkill { name: "a".into(), missing: vec!["x".repeat(2 << 20)], ..Default::default() }];
    let cursor = firm.json("list --desk fx")["cursor"].as_str().unwrap().into();
    let requests = [
        pb::watch_request::Request::Start(pb::WatchStart { desk: "fx".into(), ..Default::default() }),
        pb::watch_request::Request::Ack(pb::WatchAck { cursor, hidden }),
    ];
    let requests = stream::iter(requests.map(|request| pb::WatchRequest { request: Some(request) }));
    let mut open = service.watch(requests.chain(stream::pending())).await.unwrap().into_inner();
    let watch_refusal = async {
        loop {
            if let Err(refusal) = open.message().await {
                break refusal;
            }
        }
    };
    // Whichever of the two comes second is refused.
    let refusal = tokio::select! {
        refusal = watch_refusal => refusal,
        refusal = until("a refusal", async || service.list_skills(list.clone()).await.err()) => refusal,
    };
    assert_eq!(refusal.code(), Code::ResourceExhausted, "{refusal}");
}

#[tokio::test]
async fn a_health_check_needs_no_token_and_so_may_send_little() {
    let firm = Firm::guarded(&[], &[]);
    let mut health = tonic_health::pb::health_client::HealthClient::new(channel(&firm)).send_compressed(Gzip);
    let refusal = health.check(tonic_health::pb::HealthCheckRequest { service: "x".repeat(1 << 20) }).await;
    assert!(refusal.unwrap_err().message().contains("over the limit of 4 KiB"));
}

#[tokio::test]
async fn a_connection_that_makes_no_call_by_the_deadline_is_closed() {
    let firm = Firm::guarded(&[], &["--handshake-timeout", "500ms"]);
    let subscription = firm.client().desk("fx").unwrap().subscribe().await.unwrap();
    for opening in [&b""[..], b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"] {
        let mut stream = TcpStream::connect(&firm.address).unwrap();
        // Shorter than the keepalive, which would close it too.
        stream.set_read_timeout(Some(PATIENCE / 3)).unwrap();
        stream.write_all(opening).unwrap();
        tokio::task::spawn_blocking(move || stream.read_to_end(&mut Vec::new()).unwrap()).await.unwrap();
    }
    assert!(!subscription.catalog().await.unwrap().stale);
}
