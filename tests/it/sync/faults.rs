//! `sync` under kills, and on file systems that are full or lack an atomic exchange.

use std::process::Output;

use super::*;

/// One pass under strace, which does this to the calls named.
fn injected(firm: &Firm, calls: &str, fault: &str, flags: &[&str]) -> Output {
    let (trace, inject) = (format!("trace={calls}"), format!("inject={calls}:{fault}"));
    let mut command = firm.program(&["strace", "-f", "-o", "trace", "-e", &trace, "-e", &inject, BINARY]);
    command.args(ONCE.split(' ')).args(flags).output().expect("strace is not on PATH")
}

/// The version of a synced skill, which must be whole if it is there.
fn whole(firm: &Firm, name: &str) -> Option<String> {
    let folder = Some(firm.path("skills").join(name)).filter(|folder| folder.exists())?;
    let version = text(firm, folder.join("a.txt"));
    assert!(["SKILL.md", "scripts/b.sh"].iter().all(|file| text(firm, folder.join(file)).contains(&version)));
    Some(version)
}

#[test]
#[ignore = "needs strace"]
fn a_kill_at_any_step_leaves_whole_skills_and_the_next_run_finishes() {
    let firm = Firm::serving(&[]);
    ["changed", "gone", "edited"].iter().for_each(|name| upload(&firm, name, 1));
    firm.ok(ONCE);
    write(firm.path("skills/edited/mine.txt"), "Mine.");
    fs::rename(firm.path("skills"), firm.path("before")).unwrap();
    ["changed", "new"].iter().for_each(|name| upload(&firm, name, 2));
    firm.ok("desk set --desk fx --deny gone,edited");

    // Some processors lack the older calls, hence the question marks.
    for calls in ["?mkdir,mkdirat", "?rename,?renameat", "renameat2", "fsync", "?unlink,unlinkat", "?rmdir"] {
        for step in 1.. {
            let _ = fs::remove_dir_all(firm.path("skills"));
            assert!(firm.program(&["cp", "-a", "before", "skills"]).status().unwrap().success());
            let output = injected(&firm, calls, &format!("signal=KILL:when={step}"), &[]);
            assert!(output.status.success() || output.status.code().is_none(), "{output:?}");
            let [changed, ..] = ["changed", "new", "gone", "edited"].map(|name| whole(&firm, name));
            assert!(changed.is_some(), "{calls} {step}");

            let (code, pass) = once(&firm);
            assert_eq!(code, 0, "{calls} {step}: {pass}");
            assert_eq!(in_sight(firm.path("skills")), ["changed", "new"], "{calls} {step}");
            assert_eq!(whole(&firm, "changed").unwrap(), "Version 2.");
            let aside: Vec<_> = fs::read_dir(firm.path("skills/..skilldesk/aside")).unwrap().flatten().collect();
            assert_eq!((aside.len(), text(&firm, aside[0].path().join("edited/mine.txt"))), (1, "Mine.".into()));
            assert!(!firm.path("skills/..skilldesk/work").exists(), "{calls} {step}");
            if output.status.success() {
                assert!(step > 1 || calls != "fsync", "nothing was killed");
                break;
            }
        }
    }
}

#[test]
fn a_damaged_record_still_lets_a_revoked_skill_go() {
    let firm = Firm::serving(&["hedge", "roll"]);
    firm.ok(ONCE);
    for file in ["folder.json", "next.json", "written/hedge", "written/roll"] {
        write(firm.path("skills/..skilldesk").join(file), "{");
    }
    firm.ok("revoke hedge");
    let (code, pass) = once(&firm);
    assert_eq!((code, names(&pass["set_aside"])), (0, vec!["hedge".into(), "roll".into()]));
    assert_eq!(in_sight(firm.path("skills")), ["roll"]);
}

#[test]
#[ignore = "needs strace"]
#[cfg(target_arch = "x86_64")]
fn a_file_system_with_no_exchange_is_refused_unless_gaps_are_allowed() {
    let firm = Firm::serving(&[]);
    assert_failure(&injected(&firm, "renameat2", "error=EINVAL", &[]), 1, "--allow-gaps");
    for version in 1..=2 {
        upload(&firm, "hedge", version);
        assert!(injected(&firm, "renameat2", "error=EINVAL", &["--allow-gaps"]).status.success());
        assert_eq!(whole(&firm, "hedge"), Some(format!("Version {version}.")));
    }
    assert_eq!(in_sight(firm.path("skills")), ["hedge"]);
}

#[test]
#[ignore = "needs unshare, and user namespaces"]
fn a_mount_point_is_synced_and_a_revocation_gets_through_when_it_is_full() {
    let firm = Firm::serving(&["hedge", "roll"]);
    let script = format!(
        "mkdir skills && mount -t tmpfs -o nr_inodes=40 none skills && \"$0\" {ONCE} && \"$0\" revoke hedge || exit
         n=0; while touch skills/.fill$n; do n=$((n + 1)); done
         \"$0\" {ONCE}; echo left: skills/*"
    );
    let output =
        firm.program(&["unshare", "--map-root-user", "--mount", "sh", "-c", &script, BINARY]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).ends_with("left: skills/roll\n"), "{output:?}");
}
