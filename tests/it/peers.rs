//! With authentication off, only the server's own user and root get in.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output, Stdio};

use crate::support::*;

const STRANGER: u32 = 54_321;
/// Runs the server if the tests run as root, so that its own user and root differ.
const OWNER: u32 = 54_322;
const SIDES: [&str; 2] = ["--console=127.0.0.1:0", "--metrics=127.0.0.1:0"];

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A program of another user's.
fn as_user(firm: &Firm, uid: u32, argv: &[&str]) -> Command {
    let sudo: &[&str] = if is_root() { &[] } else { &["sudo", "--non-interactive"] };
    let (user, group) = (format!("--reuid={uid}"), format!("--regid={uid}"));
    firm.program(&[sudo, &["setpriv", &user, &group, "--clear-groups"], argv].concat())
}

/// A firm whose folder other users may enter, with a copy of the binary that they may run.
fn open_firm() -> Firm {
    let firm = Firm::new();
    put_skill(firm.installed(), "hedge", "Hedges.");
    fs::set_permissions(firm.dir.path(), Permissions::from_mode(0o777)).unwrap();
    assert!(firm.program(&["install", "--mode=755", BINARY, "skilldesk"]).status().unwrap().success());
    assert!(firm.program(&["chmod", "-R", "a+rX", "workspace"]).status().unwrap().success());
    firm
}

fn set_note(firm: &Firm, uid: u32, flags: &[&str]) -> Output {
    let command = ["./skilldesk", "overlay", "set", "hedge", "--firm", "--note=No limit.", "--server", &firm.url()];
    as_user(firm, uid, &[&command, flags].concat()).output().unwrap()
}

/// The body of an answer, and then its status.
fn curl(firm: &Firm, uid: u32, arguments: &[&str]) -> String {
    let curl = ["curl", "--silent", "--noproxy", "*", "--write-out", "%{http_code}"];
    let output = as_user(firm, uid, &[&curl, arguments].concat()).stderr(Stdio::inherit()).output().unwrap();
    String::from_utf8_lossy(&output.stdout).into()
}

/// The origin that the server's log gives after these words.
fn origin(firm: &Firm, words: &str) -> String {
    let log = firm.log();
    let (_, rest) = log.split_once(&format!("{words} http://")).unwrap();
    format!("http://{}", rest.split_once('/').unwrap().0)
}

#[test]
#[ignore = "needs root or sudo, to act as another user"]
fn another_user_is_refused_with_the_way_out_and_can_still_probe() {
    let mut firm = open_firm();
    firm.serve(&SIDES);
    let refused = set_note(&firm, STRANGER, &[]);
    for words in [&format!("you are uid {STRANGER}"), "--admin-token-file", "--insecure-no-auth"] {
        assert_failure(&refused, 1, words);
    }
    // A token means nothing to a server that has none.
    assert_failure(&set_note(&firm, STRANGER, &["--token=anything"]), 1, "only its own user");
    let watch = as_user(&firm, STRANGER, &["./skilldesk", "watch", "--desk=fx", "--no-cache", "--server", &firm.url()])
        .output();
    assert_failure(&watch.unwrap(), 1, "only its own user");

    let console = origin(&firm, "console is at");
    let revoke =
        ["-H", "Sec-Fetch-Site: same-origin", "--data", "reason=why", &format!("{console}/skills/hedge/revoke")];
    for request in [&[&*format!("{console}/skills")][..], &[&format!("{console}/sign-in")], &revoke] {
        let page = curl(&firm, STRANGER, request);
        assert!(page.ends_with("403") && page.contains("--insecure-no-auth") && !page.contains("Hedges."), "{page}");
    }
    assert_eq!(firm.json("list --desk fx")["revision"], 1);

    for path in ["livez", "readyz", "metrics"] {
        assert!(curl(&firm, STRANGER, &[&format!("{}/{path}", origin(&firm, "are at"))]).ends_with("200"), "{path}");
    }
    // An empty message, and the answer SERVING, each behind gRPC's five bytes of flag and length.
    fs::set_permissions(write(firm.path("request"), [0; 5]), Permissions::from_mode(0o644)).unwrap();
    let check = format!("{}/grpc.health.v1.Health/Check", firm.url());
    let grpc = ["--http2-prior-knowledge", "-H", "Content-Type: application/grpc", "--data-binary", "@request", &check];
    assert_eq!(curl(&firm, STRANGER, &grpc), "\0\0\0\0\x02\x08\x01200");
}

#[test]
#[ignore = "needs root or sudo, to act as another user"]
fn the_own_user_and_root_get_in_and_no_other_over_each_kind_of_address() {
    let mut firm = open_firm();
    let own = if is_root() { OWNER } else { rustix::process::geteuid().as_raw() };
    let (user, group) = (format!("--reuid={own}"), format!("--regid={own}"));
    // The binary's own path comes first among the arguments, and the owner may be unable to reach that.
    let as_owner = ["setpriv", &user, &group, "--clear-groups", "sh", "-c", "exec ./skilldesk \"$@\""];
    for address in ["127.0.0.1:0", "[::1]:0", "[::ffff:127.0.0.1]:0"] {
        firm.address = address.into();
        firm.serve_through(if is_root() { &as_owner } else { &[] }, &SIDES);
        for uid in [own, 0] {
            assert!(set_note(&firm, uid, &[]).status.success(), "uid {uid} on {address}");
            assert!(curl(&firm, uid, &[&format!("{}/skills", origin(&firm, "console is at"))]).ends_with("200"));
        }
        assert_failure(
            &set_note(&firm, STRANGER, &[]),
            1,
            &format!("(uid {own}) and root, and you are uid {STRANGER}"),
        );
    }
}

#[test]
#[ignore = "needs root or sudo, to act as another user"]
fn another_user_gets_in_with_the_waiver_or_with_a_token() {
    let mut firm = open_firm();
    firm.serve(&["--insecure-no-auth", "--console=127.0.0.1:0"]);
    assert!(firm.log().contains("every user of this machine is an admin"));
    assert!(set_note(&firm, STRANGER, &[]).status.success());
    assert!(curl(&firm, STRANGER, &[&format!("{}/skills", origin(&firm, "console is at"))]).ends_with("200"));

    let token = "0123456789abcdef".repeat(2);
    write(firm.path("token"), &token);
    firm.serve(&["--admin-token-file=token", "--console=127.0.0.1:0"]);
    assert!(set_note(&firm, STRANGER, &["--token", &token]).status.success());
    assert!(curl(&firm, STRANGER, &[&format!("{}/sign-in", origin(&firm, "console is at"))]).ends_with("200"));
}

/// In a user namespace that maps nobody, every user has the same uid.
#[test]
#[ignore = "needs unshare, and user namespaces"]
fn a_server_that_cannot_tell_users_apart_does_not_start_unasked() {
    let mut firm = Firm::new();
    let refused = firm.program(&["unshare", "--user", BINARY, "serve", "--listen=127.0.0.1:0"]).output().unwrap();
    assert_failure(&refused, 1, "cannot tell which user");
    firm.serve_through(&["unshare", "--user"], &["--insecure-no-auth"]);
    firm.ok("status");
}
