//! A server that is started once with its clock wrong.

use jiff::Timestamp;

use crate::support::*;

fn serve_shifted(firm: &mut Firm, days: i32) {
    write(firm.path("clock.c"), include_str!("clock.c"));
    assert!(firm.program(&["cc", "-shared", "-fPIC", "-o", "clock.so", "clock.c"]).status().unwrap().success());
    firm.serve_through(&["env", &format!("SHIFT_DAYS={days}"), "LD_PRELOAD=./clock.so"], &[]);
}

fn create(firm: &Firm, name: &str) -> Timestamp {
    firm.ok(&format!("agent create {name} --desk fx --description D --body-file - --reason r"));
    Timestamp::now()
}

#[test]
#[ignore = "needs a C compiler"]
fn records_after_a_wrong_clock_have_the_right_time_and_are_found_by_it() {
    for days in [3650, -3650] {
        let mut firm = Firm::serving(&[]);
        let (first, _) = (create(&firm, "a"), create(&firm, "b"));
        serve_shifted(&mut firm, days);
        create(&firm, "c");
        firm.serve(&[]);
        let (before, fourth, fifth) = (Timestamp::now(), create(&firm, "d"), create(&firm, "e"));
        let newest: serde_json::Value = firm.ok("audit --json").lines().next().unwrap().parse().unwrap();
        assert!((before..fifth).contains(&newest["time"].as_str().unwrap().parse().unwrap()), "{days}: {newest}");
        let at = |time: Timestamp| firm.json(&format!("list --desk fx --at {time}"))["revision"].clone();
        assert_eq!([first, fourth, fifth].map(at), [1, 4, 5], "{days}");
        firm.ok("audit --verify");
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn a_cache_that_was_stopped_while_the_clock_was_behind_is_still_waited_for() {
    for days in [-30, -2] {
        let mut firm = Firm::serving(&["hedge"]);
        serve_shifted(&mut firm, days);
        let mut watch = firm.spawn("watch --desk fx --cache cache --max-age 1d");
        eventually("the ack", || firm.ok("audit --desk fx --json").contains("confirmed").then_some(()));
        watch.signal("TERM");
        watch.exit_code();
        firm.serve(&[]);
        let output = firm.feed("revoke hedge --wait=1s", "");
        assert!(output.status.code() == Some(1) && firm.names("fx").is_empty(), "{days}: {output:?}");
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn a_clock_far_ahead_erases_nothing_and_forgets_no_copy() {
    let mut firm = Firm::serving(&["hedge"]);
    firm.ok("show hedge --desk fx");
    firm.feed("traces add - --desk fx", r#"{"tools": ["get_quote"]}"#);
    let watch = firm.spawn("watch --desk fx --cache cache");
    eventually("the ack", || firm.ok("audit --desk fx --json").contains("confirmed").then_some(()));
    drop(watch);
    eventually("the stream to end", || firm.ok("status --json").contains("\"connected\":false").then_some(()));
    let kept = |firm: &Firm| {
        ["events", "traces list --desk fx", "audit --desk fx"].map(|line| firm.ok(&format!("{line} --json")))
    };
    let expected = kept(&firm);
    assert!(expected.iter().all(|text| text.len() > 20));
    firm.server.as_ref().unwrap().signal("TERM");
    firm.server.as_mut().unwrap().exit_code();

    serve_shifted(&mut firm, 400);
    // The warning follows the first sweep.
    eventually("the warning", || firm.ok("status --json").contains("clock-leapt").then_some(()));
    assert_eq!(kept(&firm), expected);
    firm.serve(&[]);
    assert_eq!(kept(&firm), expected);
    assert!(!firm.feed("revoke hedge --wait=1s", "").status.success());
    assert!(!firm.ok("status --json").contains("clock-leapt"));
}
