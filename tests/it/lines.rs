//! Lines that never end.

use std::io::Write;
use std::process::{Output, Stdio};

use serde_json::{Value, json};

use crate::support::*;

const LINE_BYTES: usize = 16 << 20;

/// Runs a command whose stdin has `start`, and then a line that goes on for as long as it is read.
fn feed_endlessly(firm: &Firm, line: &str, start: &str) -> Output {
    let mut command = firm.command(line);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(start.as_bytes()).unwrap();
    let piece = vec![b'x'; 1 << 20];
    let taken = (0..256).take_while(|_| stdin.write_all(&piece).is_ok()).count();
    drop(stdin);
    assert!(taken <= 33, "{line} read {taken} MiB of one line");
    child.wait_with_output().unwrap()
}

fn initialize() -> String {
    let host = json!({"name": "test", "version": "1"});
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": host});
    format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}))
}

#[test]
fn mcp_refuses_a_line_that_never_ends_and_answers_what_came_before() {
    let firm = Firm::serving(&[]);
    for start in [String::new(), initialize()] {
        let output = feed_endlessly(&firm, "mcp --desk fx --no-cache", &start);
        assert_failure(&output, 1, "a line on stdin is over the limit of 16 MiB");
        assert_eq!(String::from_utf8_lossy(&output.stdout).contains("serverInfo"), !start.is_empty());
    }
}

#[test]
fn mcp_takes_a_line_at_the_limit() {
    let firm = Firm::serving(&[]);
    let request = initialize();
    let output = firm.feed("mcp --desk fx --no-cache", " ".repeat(LINE_BYTES + 1 - request.len()) + &request);
    assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("serverInfo"), "{output:?}");
}

#[test]
fn traces_add_refuses_a_line_that_never_ends_and_keeps_what_came_before() {
    let firm = Firm::serving(&[]);
    let output = feed_endlessly(&firm, "traces add - --desk fx --json", "{\"tools\": [\"a\"]}\r\n");
    assert_failure(&output, 1, "line 2 of stdin is over the limit of 16 MiB");
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(summary, json!({"added": 1, "known": 0, "bad_lines": [2]}));
    firm.fails(1, "traces add /dev/zero --desk fx", "line 1 of /dev/zero is over the limit of 16 MiB");
}

#[test]
fn traces_add_reads_on_after_a_line_at_the_limit() {
    let firm = Firm::serving(&[]);
    let output = firm.feed("traces add - --desk fx", "x".repeat(LINE_BYTES) + "\n{\"tools\": [\"a\"]}");
    assert_failure(&output, 1, "line 1 of stdin was not added");
    assert_eq!(firm.ok("traces list --desk fx").lines().count(), 1);
}

#[test]
fn a_file_that_is_read_whole_is_refused_at_its_limit() {
    let firm = Firm::serving(&[]);
    for line in [
        "apply -",
        "agent create roll --desk fx --description D --body-file - --reason r",
        "agent put-file roll f --file - --desk fx --reason r",
        "run roll --desk fx --no-cache --tools -",
    ] {
        assert_failure(&feed_endlessly(&firm, line, ""), 1, "stdin is over the limit of");
    }
}

#[test]
fn restore_refuses_a_pipe_that_is_no_backup_without_reading_it_all() {
    assert_failure(
        &feed_endlessly(&Firm::new(), "restore - --data new", ""),
        1,
        "does not begin as one of skilldesk's",
    );
}

#[test]
fn a_tool_whose_line_never_ends_is_refused_at_its_limit() {
    let mut firm = Firm::new();
    let manifest = "[skill]\nname = 'roll'\ndescription = 'D'\n[[skill.steps]]\ntool_name = 'flood'\n";
    write(firm.installed().join("roll/skill.toml"), manifest);
    firm.serve(&[]);
    for (tools, words) in [
        (json!({"commands": {"flood": ["cat", "/dev/zero"]}}), "over the limit"),
        (
            json!({"mcpServers": {"oms": {"command": "cat", "args": ["/dev/zero"]}}}),
            "a line over the limit of 12582912 bytes",
        ),
    ] {
        write(firm.path("tools.json"), tools.to_string());
        firm.fails(1, "run roll --desk fx --no-cache --tools tools.json", words);
    }
}
