//! Other people's programs against the real server.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

fn grpcurl(firm: &Firm, data: &str, last: &str) -> std::process::Command {
    let data = if data.is_empty() { &[][..] } else { &["-d", data] };
    firm.program(&[&["grpcurl", "-plaintext"], data, &[&firm.address, last]].concat())
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_lists_the_services_reads_a_catalog_and_follows_a_watch() {
    let firm = Firm::serving(&["hedge"]);
    let call = |data: &str, last: &str| {
        let output = grpcurl(&firm, data, last).output().expect("grpcurl is not on PATH");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    for service in ["skilldesk.v1.DeskService", "skilldesk.v1.AdminService", "grpc.health.v1.Health"] {
        assert!(call("", "list").lines().any(|line| line == service), "{service}");
    }
    assert!(call("", "grpc.health.v1.Health/Check").contains("\"SERVING\""));
    let catalog: Value =
        serde_json::from_str(&call(r#"{"desk": "fx"}"#, "skilldesk.v1.DeskService/ListSkills")).unwrap();
    assert_eq!(
        (names(&catalog["skills"]), &catalog["skills"][0]["tier"]),
        (vec!["hedge".into()], &json!("TIER_INSTALLED"))
    );
    let miss = call(r#"{"desk": "fx", "name": "absent"}"#, "skilldesk.v1.DeskService/GetSkill");
    assert!(miss.contains("NotFound") && miss.contains("\"SKILL_NOT_FOUND\""), "{miss}");

    let mut command = grpcurl(&firm, r#"{"start": {"desk": "fx"}}"#, "skilldesk.v1.DeskService/Watch");
    let mut watch = Process(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = watch.lines();
    assert!(lines.any(|line| line.contains("\"hedge\"")));
    let overlay = r#"{"scope": {"desk": "fx"}, "name": "hedge", "set": {"note": "At most 5 lots."}}"#;
    assert!(call(overlay, "skilldesk.v1.AdminService/UpdateOverlay").contains("OUTCOME_APPLIED"));
    assert!(lines.any(|line| line.contains("At most 5 lots.")));
}

#[test]
#[ignore = "needs strace"]
fn durable_the_log_is_synced_once_before_a_write_is_answered() {
    let mut firm = Firm::new();
    let calls = "trace=fsync,fdatasync,pwrite64,write,writev,sendto";
    // With -D the server is our child, and strace ends when it does.
    firm.serve_through(&["strace", "-D", "-f", "-yy", "-s", "2000", "-e", calls, "-o", "trace"], &[]);
    firm.ok("agent create roll --desk marked --description D --body-file - --reason r");
    let is_answer = |line: &&str| line.contains("<TCP") && line.contains(".marked");
    let trace = eventually("the trace", || {
        std::fs::read_to_string(firm.path("trace")).ok().filter(|text| text.lines().any(|line| is_answer(&line)))
    });
    let from_the_write = trace.lines().skip_while(|line| !line.contains("Own steps."));
    let mut steps: Vec<_> = from_the_write
        .take_while(|line| !is_answer(line))
        .filter_map(|line| Some((line.contains("sync("), line.split_once("/data/")?.1.split_once('>')?.0)))
        .collect();
    // The work of each second may come in between.
    steps.retain(|step| *step != (true, "synced"));
    steps.truncate(3);
    assert_eq!(steps, [(false, "log"), (true, "log"), (false, "synced")]);
}
