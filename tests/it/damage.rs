//! A store that has been harmed is mended or refused: its files, and its tables in PostgreSQL.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::database::Database;
use crate::support::*;

/// Starts a server on the folder `data`. If it refuses, this gives what it said.
pub fn try_to_serve(firm: &mut Firm, binary: &str, flags: &[&str]) -> Result<(), String> {
    firm.server = None;
    let mut command = firm.program(&[&[binary, "serve", "--listen", &firm.address], flags].concat());
    let mut server = Process(command.env("SKILLDESK_DATA", "data").stderr(Stdio::piped()).spawn().unwrap());
    let mut said = String::new();
    for line in BufReader::new(server.0.stderr.as_mut().unwrap()).lines().map(Result::unwrap) {
        if let Some((_, address)) = line.split_once("listening on ") {
            firm.address = address.split(' ').next().unwrap().into();
            firm.server = Some(server);
            return Ok(());
        }
        said += &line;
    }
    assert_eq!(server.exit_code(), Some(1), "{said}");
    Err(said)
}

pub fn files_in(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries.filter_map(|entry| Some((entry.path().into(), fs::read(entry.path()).ok()?))).collect()
}

pub fn unpack_released_store(firm: &Firm) {
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/0.1.0/sled.tar.xz");
    assert!(firm.program(&["tar", "-xf", archive]).status().unwrap().success());
}

type Harm = fn(Vec<u8>) -> Option<Vec<u8>>;

fn flip(mut bytes: Vec<u8>, place: impl Fn(usize) -> usize) -> Option<Vec<u8>> {
    let filled = bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0);
    bytes.get_mut(place(filled)).into_iter().for_each(|byte| *byte ^= 1);
    Some(bytes)
}

fn shorten(mut bytes: Vec<u8>, length: impl Fn(usize) -> usize) -> Option<Vec<u8>> {
    bytes.truncate(length(bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0)));
    Some(bytes)
}

const HARMS: [(&str, Harm); 8] = [
    ("deleted", |_| None),
    ("emptied", |_| Some(Vec::new())),
    ("zeroed", |bytes| Some(vec![0; bytes.len()])),
    ("halved", |bytes| shorten(bytes, |filled| filled / 2)),
    ("cut at its end", |bytes| shorten(bytes, |filled| filled.saturating_sub(10))),
    ("altered at its start", |bytes| flip(bytes, |_| 0)),
    ("altered in its middle", |bytes| flip(bytes, |filled| filled / 2)),
    ("altered at its end", |bytes| flip(bytes, |filled| filled.saturating_sub(10))),
];

/// Harms each file in each way. It gives the files that made the server refuse to start.
fn harm_each(firm: &mut Firm, harms: &[(&str, Harm)], flags: &[&str]) -> Vec<String> {
    firm.server = None;
    let (files, mut refused) = (files_in(&firm.path("data")), Vec::new());
    let facts = |firm: &Firm| {
        ["list --desk fx", "audit --verify", "traces list --desk fx"].map(|line| firm.ok(&format!("{line} --json")))
    };
    try_to_serve(firm, BINARY, flags).unwrap();
    let expected = facts(firm);
    for ((path, bytes), (harm, apply)) in itertools::iproduct!(&files, harms) {
        firm.server = None;
        fs::remove_dir_all(firm.path("data")).unwrap();
        files.iter().filter(|(other, _)| other != path).for_each(|(path, bytes)| drop(write(path, bytes)));
        apply(bytes.clone()).map(|left| write(path, left));
        let name = path.strip_prefix(firm.path("data")).unwrap().iter().next().unwrap().to_str().unwrap();
        match try_to_serve(firm, BINARY, flags) {
            Ok(()) => assert_eq!(facts(firm), expected, "{path:?} {harm}"),
            Err(said) => {
                let has_a_way_back =
                    ["skilldesk restore", "delete that file", "upgrade it"].iter().any(|way| said.contains(way));
                assert!(said.contains(name) && has_a_way_back, "{path:?} {harm}: {said}");
                refused.push(name.to_owned());
            }
        }
    }
    refused.dedup();
    refused
}

#[tokio::test]
async fn durable_after_any_harm_to_one_file_nothing_is_lost_or_the_server_refuses_and_names_it() {
    let mut firm = Firm::serving(&["hedge"]);
    let desk = firm.client().desk("fx").unwrap();
    desk.create("tally", "D", "!", "r").await.unwrap();
    desk.add_traces([skilldesk::Trace::new(1.0).call("quote", &serde_json::json!({}))]).await.unwrap();
    while !firm.path("data/sled/seal").exists() {
        desk.patch("tally", "!", "x!", "r").await.unwrap();
    }
    firm.ok("revoke hedge");
    assert_eq!(harm_each(&mut firm, &HARMS, &[]), ["FORMAT", "log"]);
}

#[tokio::test]
async fn an_index_that_is_harmed_under_a_running_server_is_not_trusted_afterwards() {
    for (harm, apply) in [HARMS[0], HARMS[3], HARMS[6]] {
        let mut firm = Firm::serving(&[]);
        let (desk, db) = (firm.client().desk("fx").unwrap(), firm.path("data/sled/db"));
        desk.create("tally", "D", "!", "r").await.unwrap();
        for count in 0..200 {
            until("a write", async || desk.patch("tally", "!", "x!", "r").await.ok()).await;
            if count == 90 {
                eventually("a fold", || firm.path("data/sled/seal").exists().then_some(()));
                apply(fs::read(&db).unwrap())
                    .map_or_else(|| fs::remove_file(&db), |left| fs::write(&db, left))
                    .unwrap();
            }
        }
        firm.serve(&[]);
        assert_eq!(firm.body("tally", "fx"), "x".repeat(200) + "!", "{harm}");
        firm.ok("audit --verify");
    }
}

#[test]
fn a_harmed_store_of_format_1_is_not_migrated_with_a_loss() {
    let mut firm = Firm::guarded(&[], &[]);
    firm.server = None;
    fs::remove_dir_all(firm.path("data")).unwrap();
    unpack_released_store(&firm);
    let harms = [HARMS[0], HARMS[1], HARMS[3], HARMS[6], HARMS[7]];
    let refused = harm_each(&mut firm, &harms, &["--admin-token-file", "token", "--retention", "36500d"]);
    assert_eq!(refused, ["FORMAT", "notes", "pack", "sled"]);
}

#[test]
fn a_running_server_finds_what_would_stop_its_next_start() {
    for (harm, apply) in HARMS {
        let firm = Firm::serving(&["hedge"]);
        firm.ok("revoke hedge");
        match apply(fs::read(firm.path("data/log")).unwrap()) {
            Some(left) => fs::write(firm.path("data/log"), left).unwrap(),
            None => fs::remove_file(firm.path("data/log")).unwrap(),
        }
        if !harm.contains("altered") {
            let refused = firm.feed("revoke other --force --timeout 1", "");
            assert!(
                String::from_utf8_lossy(&refused.stderr).contains("was deleted, replaced or"),
                "{harm}: {refused:?}"
            );
        }
        let output = firm.feed("audit --verify", "");
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("data/log"),
            "{harm}: {output:?}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn accountable_nothing_is_served_from_postgresql_that_its_log_does_not_account_for() {
    let (database, mut firm) = (Database::start(), Firm::new());
    let url = database.url();
    let serve = |firm: &mut Firm| try_to_serve(firm, BINARY, &["--store", &url]);
    serve(&mut firm).unwrap();
    for line in
        ["create roll --description D --body-file -", "archive roll", "create hedge --description D --body-file -"]
    {
        firm.ok(&format!("agent {line} --desk fx --reason r"));
    }
    firm.ok("revoke hedge");
    firm.feed("agent create last --description D --body-file - --desk fx --reason r", "Other steps.");
    database.sql("CREATE TABLE log_copy AS TABLE skilldesk_log");
    let add = |at: i64| {
        format!(
            "INSERT INTO skilldesk_rows SELECT key, {at}, value FROM skilldesk_rows WHERE revision = 1 AND value <> ''"
        )
    };
    let alter = |at: u64| {
        format!(
            "UPDATE skilldesk_log SET record = set_byte(record, position('agent' IN record), 71) WHERE revision = {at}"
        )
    };
    for (sql, words, is_mended) in [
        (add(3), "revision 3", false),
        (add(9), "revision 9", false),
        ("UPDATE skilldesk_rows SET value = (SELECT max(encode(value, 'hex')) FROM skilldesk_rows WHERE revision = 1)::bytea WHERE revision = 2".into(), "revision 2", false),
        ("DELETE FROM skilldesk_rows WHERE revision = 4".into(), "revision 4", true),
        ("DELETE FROM skilldesk_log WHERE revision = 4".into(), "revision 4 is missing", false),
        (alter(2), "revision 2 was altered", false),
        (alter(5), "revision 5 was altered", false),
    ] {
        database.sql(&sql);
        firm.fails(1, "audit --verify", words);
        if sql == add(3) {
            firm.fails(1, "list --desk fx --at 3", "does not account for");
        }
        match serve(&mut firm) {
            Ok(()) => assert!(is_mended, "{sql}"),
            Err(said) => {
                assert!(said.contains(words) && !is_mended && (said.contains("TRUNCATE") || said.contains("backup")), "{sql}: {said}");
                database.sql("TRUNCATE skilldesk_rows, skilldesk_log; INSERT INTO skilldesk_log TABLE log_copy");
                serve(&mut firm).unwrap();
            }
        }
        assert_eq!(firm.names("fx"), ["last"]);
        firm.ok("audit --verify");
    }
    database.sql(r"INSERT INTO skilldesk_side VALUES (ascii('e'), '\x00', '\xffff')");
    firm.fails(1, "audit --verify", "a row of the side table Events");
    firm.server = None;
    database.sql(
        "UPDATE skilldesk_head SET (revision, hash) = (SELECT 3, sha256(record) FROM skilldesk_log WHERE revision = 3)",
    );
    assert!(serve(&mut firm).unwrap_err().contains("was set back"));
}
