//! The wire protocol, through the generated client.

use futures_util::stream;
use skilldesk::Skills;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Code, Status, Streaming};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_types::StatusExt;

use crate::support::pb::admin_service_client::AdminServiceClient;
use crate::support::pb::control_service_client::ControlServiceClient;
use crate::support::pb::desk_service_client::DeskServiceClient;
use crate::support::pb::watch_request::Request;
use crate::support::pb::watch_response::Response;
use crate::support::*;

fn start(desk: &str, cursor: &str) -> Request {
    Request::Start(pb::WatchStart {
        desk: desk.into(),
        cursor: cursor.into(),
        subscriber_id: "raw".into(),
        ..Default::default()
    })
}

/// Sends these messages and half-closes.
async fn watch(firm: &Firm, requests: Vec<Request>) -> Streaming<pb::WatchResponse> {
    let requests = stream::iter(requests.into_iter().map(|request| pb::WatchRequest { request: Some(request) }));
    DeskServiceClient::new(channel(firm)).watch(requests).await.unwrap().into_inner()
}

fn reason(status: &Status) -> (Code, String) {
    (status.code(), status.get_details_error_info().filter(|info| info.domain == "skilldesk").unwrap().reason)
}

fn large_firm(flags: &[&str]) -> Firm {
    let mut firm = Firm::new();
    (0..200).for_each(|index| drop(put_skill(firm.installed(), &format!("s{index}"), &"x".repeat(1000))));
    firm.serve(flags);
    firm
}

#[tokio::test]
async fn a_snapshot_comes_in_small_chunks_and_then_a_heartbeat() {
    let firm = large_firm(&[]);
    let (mut stream, mut chunks) = (watch(&firm, vec![start("fx", "")]).await, Vec::new());
    while let Some(Response::Update(chunk)) = stream.message().await.unwrap().unwrap().response {
        assert!(chunk.snapshot && prost::Message::encoded_len(&chunk) < 8 << 10);
        chunks.push(chunk);
    }
    assert_eq!(chunks.iter().map(|chunk| chunk.upserted.len()).sum::<usize>(), 200);
    assert_eq!(chunks.iter().position(|chunk| chunk.last), Some(chunks.len() - 1));
}

#[tokio::test]
async fn isolated_a_reader_that_takes_nothing_loses_its_stream_and_delays_nobody() {
    let firm = large_firm(&["--stall-timeout", "1s", "--first-syncs", "1"]);
    let stalled = watch(&firm, vec![start("fx", "")]).await;
    let healthy = firm.client().desk("rates").unwrap().subscribe().await.unwrap();
    until("the stall", async || firm.log().contains("taken nothing").then_some(())).await;
    assert!(end(stalled).await.is_err());
    healthy.wait_for(healthy.desk().create("roll", "D", "", "r").await.unwrap().revision).await.unwrap();
}

#[tokio::test]
async fn a_watch_that_breaks_the_rules_is_told_so() {
    let firm = Firm::serving(&["hedge"]);
    let theirs = firm.json("list --desk rates")["cursor"].as_str().unwrap().to_owned();
    let goodbye = || Request::Goodbye(pb::WatchGoodbye::default());
    for requests in [
        vec![],
        vec![goodbye()],
        vec![start("", "")],
        vec![start("fx", "1")],
        vec![start("fx", &theirs)],
        vec![start("fx", ""); 2],
    ] {
        let status = end(watch(&firm, requests).await).await.unwrap_err();
        assert_eq!(reason(&status), (Code::InvalidArgument, "INVALID_ARGUMENT".into()));
    }
    end(watch(&firm, vec![start("fx", ""), goodbye()]).await).await.unwrap();
}

#[tokio::test]
async fn the_server_checks_needs_against_the_names_that_a_caller_gives() {
    let mut firm = Firm::new();
    put_skill(firm.installed(), "feed", "D\nrequires: {programs: jq, environment: KEY}");
    firm.serve(&[]);
    let mut service = DeskServiceClient::new(channel(&firm));
    let host = |variable: &str| {
        Some(pb::Host { programs: vec!["jq".into()], variables: vec![variable.into()], os: String::new() })
    };
    let listed =
        service.list_skills(pb::ListSkillsRequest { desk: "fx".into(), read: None, host: host("OTHER") }).await;
    assert_eq!(
        listed.unwrap().into_inner().message().await.unwrap().unwrap().hidden[0].missing,
        ["environment variable KEY"]
    );
    let get = |name: &str, host| pb::GetSkillRequest {
        desk: "fx".into(),
        name: name.into(),
        read: None,
        host,
        ..Default::default()
    };
    assert_eq!(service.get_skill(get("feed", host("KEY"))).await.unwrap().into_inner().skill.unwrap().body, "Do it.");
    assert_eq!(
        reason(&service.get_skill(get("feed", host(""))).await.unwrap_err()),
        (Code::FailedPrecondition, "SKILL_HIDDEN".into())
    );
    assert_eq!(
        reason(&service.get_skill(get("other", None)).await.unwrap_err()),
        (Code::NotFound, "SKILL_NOT_FOUND".into())
    );
}

#[tokio::test]
async fn an_upload_that_is_cut_short_or_too_long_writes_nothing() {
    let firm = Firm::serving(&[]);
    firm.ok("agent create roll --desk fx --description D --body-file - --reason r");
    for (size, expected) in [(2, "INVALID_ARGUMENT"), (4, "INVALID_ARGUMENT"), (u64::MAX, "TOO_LARGE")] {
        let skill = Some(pb::OwnSkillRef { desk: "fx".into(), name: "roll".into(), ..Default::default() });
        let options = Some(pb::WriteOptions { reason: "r".into(), ..Default::default() });
        let start = Some(pb::PutFileStart { skill, path: "f".into(), executable: false, size, options });
        let sent = DeskServiceClient::new(channel(&firm))
            .put_file(stream::iter([pb::PutFileRequest { start, data: "abc".into() }]))
            .await;
        assert_eq!(reason(&sent.unwrap_err()).1, expected);
    }
    assert_eq!(firm.json("list --desk fx")["revision"], 1);
}

#[tokio::test]
async fn every_service_takes_gzip() {
    let firm = Firm::serving(&["hedge"]);
    let mut desk = DeskServiceClient::new(channel(&firm)).send_compressed(Gzip);
    let requests = [start("fx", ""), Request::Goodbye(pb::WatchGoodbye::default())];
    let watch = desk.watch(stream::iter(requests.map(|request| pb::WatchRequest { request: Some(request) }))).await;
    end(watch.unwrap().into_inner()).await.unwrap();

    firm.ok("agent create roll --desk fx --description D --body-file - --reason r");
    let bytes: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..16)).take(1 << 20).collect();
    let skill = Some(pb::OwnSkillRef { desk: "fx".into(), name: "roll".into(), ..Default::default() });
    let options = Some(pb::WriteOptions { reason: "r".into(), ..Default::default() });
    let start = Some(pb::PutFileStart { skill, path: "f".into(), executable: false, size: 1 << 20, options });
    let pieces = bytes.chunks(300_000).map(|data| pb::PutFileRequest { start: None, data: data.to_vec().into() });
    let upload: Vec<_> = [pb::PutFileRequest { start, data: Default::default() }].into_iter().chain(pieces).collect();
    desk.put_file(stream::iter(upload)).await.unwrap();
    assert!(firm.client().desk("fx").unwrap().read_file("roll", "f").await.unwrap() == bytes);

    let mut admin = AdminServiceClient::new(channel(&firm)).send_compressed(Gzip);
    let answer = admin.get_status(pb::GetStatusRequest::default()).await.unwrap();
    assert_eq!(answer.metadata().get("grpc-accept-encoding").unwrap(), "identity,gzip");
    let mut control = ControlServiceClient::new(channel(&firm)).send_compressed(Gzip);
    end(control.list_revocations(pb::ListRevocationsRequest::default()).await.unwrap().into_inner()).await.unwrap();
    let mut health = tonic_health::pb::health_client::HealthClient::new(channel(&firm)).send_compressed(Gzip);
    let answer = health.check(tonic_health::pb::HealthCheckRequest::default()).await.unwrap();
    assert_eq!(answer.into_inner().status(), ServingStatus::Serving);
}

#[tokio::test]
async fn a_body_in_a_wrong_encoding_is_refused_with_the_cause() {
    let firm = Firm::serving(&[]);
    for (encoding, body, code, words) in [
        ("br", "\0\0\0\0\0", Code::Unimplemented, "use gzip, or none"),
        ("gzip", "\x01\0\0\0\x0cnot any gzip", Code::InvalidArgument, "not valid gzip"),
        ("gzip", "\x01\0\0\0\x0ccut", Code::InvalidArgument, "ended inside a message"),
    ] {
        let request = hyper::Request::post("/skilldesk.v1.AdminService/GetStatus")
            .header("content-type", "application/grpc")
            .header("grpc-encoding", encoding)
            .body(tonic::body::Body::new(body.to_owned()));
        let answer = tower::ServiceExt::oneshot(channel(&firm), request.unwrap()).await.unwrap();
        let status = Status::from_header_map(answer.headers()).unwrap();
        assert!(status.code() == code && status.message().contains(words), "{status}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_tells_watches_and_health_checks_and_then_exits_0() {
    let mut firm = Firm::serving(&[]);
    let mut catalog = watch(&firm, vec![start("fx", "")]).await;
    catalog.message().await.unwrap();
    let request = tonic_health::pb::HealthCheckRequest { service: "skilldesk.v1.DeskService".into() };
    let mut health =
        tonic_health::pb::health_client::HealthClient::new(channel(&firm)).watch(request).await.unwrap().into_inner();
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::Serving);

    let mut server = firm.server.take().unwrap();
    server.signal("TERM");
    assert_eq!(reason(&end(catalog).await.unwrap_err()), (Code::Unavailable, "SHUTTING_DOWN".into()));
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    end(health).await.unwrap();
    assert_eq!(server.exit_code(), Some(0));

    firm.serve(&[]);
    let dropped = subscribers(&firm.client()).await.pop().unwrap();
    assert_eq!((dropped.id.as_str(), dropped.connected, dropped.lagging), ("raw", false, true));
}
