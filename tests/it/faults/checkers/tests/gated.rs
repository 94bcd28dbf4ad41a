//! Gated, and what the other checkers know of releases, given a history of releases that is doctored.

use jiff::{SignedDuration, Timestamp};

use super::super::super::history::*;
use super::super::broken;
use super::sights;

enum Event {
    Policy,
    Publish,
    /// By the id of the release.
    Steer(u64, Step),
    Progress(u64),
}

fn at(millis: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_millis(millis)
}

fn holding(version: u64) -> Held {
    (version > 0).then(|| ("algo".into(), format!("Installed: w{version} | "))).into_iter().collect()
}

/// Five releases of one skill. A bake takes 700 ms, and credit's window is closed until 3 s and from 4 s on.
fn right() -> History {
    use Event::*;
    // The time, the event, its action, and the release whose version each desk then has.
    let revisions = [
        (0, Policy, "apply", [0, 0, 0]),
        (0, Publish, "propose", [0, 0, 0]),
        (100, Steer(2, Step::Approve), "approve", [2, 0, 0]),
        // Each bake begins at one step, and ends at the next.
        (100, Progress(2), "release-progress", [2, 0, 0]),
        (800, Progress(2), "release-progress", [2, 2, 0]),
        (800, Progress(2), "release-progress", [2, 2, 0]),
        (1500, Progress(2), "release-progress", [2, 2, 0]),
        (3000, Progress(2), "release-progress", [2, 2, 2]),
        // Revision 9.
        (4000, Publish, "propose", [2, 2, 2]),
        (4000, Steer(9, Step::Approve), "approve", [9, 2, 2]),
        (4100, Steer(9, Step::Pause), "release-pause", [9, 2, 2]),
        (4200, Steer(9, Step::Resume), "release-resume", [9, 2, 2]),
        (4300, Steer(9, Step::Advance), "release-advance", [9, 9, 2]),
        // Revision 14, which replaces it.
        (4400, Publish, "propose", [9, 9, 2]),
        (4500, Steer(14, Step::Approve), "approve", [14, 9, 2]),
        (4600, Steer(14, Step::Abort), "release-abort", [2, 2, 2]),
        // Revision 17.
        (5000, Publish, "propose", [2, 2, 2]),
        (5100, Steer(17, Step::Approve), "approve", [17, 2, 2]),
        (5200, Steer(17, Step::Force), "release-force", [17, 17, 17]),
        (5300, Publish, "propose", [17, 17, 17]),
    ];
    let (mut history, mut log) = (History { workload: Workload::Releases, ..History::default() }, Vec::new());
    for (revision, (millis, event, action, versions)) in (1..).zip(revisions) {
        let mut record = Record { revision, time: at(millis), action: action.into(), ..Record::default() };
        let windows = [at(0)..at(3000), at(4000)..at(9000)].map(|span| Closing { desk: "credit", span }).into();
        let (actor, op) = match event {
            Policy => ("author", Some(Op::Policy { windows })),
            Publish => ("author", Some(Op::Publish { names: vec!["algo".into()] })),
            Steer(release, step @ Step::Approve) => ("reviewer", Some(Op::Steer { release, step })),
            Steer(release, step) => ("author", Some(Op::Steer { release, step })),
            Progress(release) => {
                record.progressed = Some(release);
                ("controller", None)
            }
        };
        if let Some(op) = op {
            record.reason = format!("w{revision}");
            let answers = vec![Answer { era: 0, revision: Some(revision) }];
            history.writes.insert(record.reason.clone(), Write { op, actor: actor.into(), sent: 0, answers });
        }
        log.push(Record { actor: actor.into(), ..record });
        for (desk, version) in DESKS.into_iter().zip(versions) {
            let sight = Sight { desk, revision, held: holding(version), ..Sight::default() };
            history.sights.entry(desk.into()).or_default().push(sight);
        }
    }
    history.rests.push(Rest { head: log.len() as u64, watchers: history.newest_sights(), ..Rest::default() });
    history.eras.push(Era { log, past: history.sights["rates"].clone(), ..Era::default() });
    history
}

fn give(history: &mut History, desk: &str, revision: usize, version: u64) {
    sights(history, desk)[revision - 1].held = holding(version);
}

fn record(history: &mut History, revision: usize) -> &mut Record {
    &mut history.eras[0].log[revision - 1]
}

fn write(history: &mut History, revision: usize) -> &mut Write {
    history.writes.get_mut(&format!("w{revision}")).unwrap()
}

#[track_caller]
fn assert_caught(breach: &str, wrong: impl Fn(&mut History)) {
    let mut history = right();
    wrong(&mut history);
    let found = broken(&history);
    assert!(found.iter().any(|line| line.starts_with(breach)), "{found:#?}");
}

#[test]
fn a_right_history_of_releases_breaks_nothing() {
    assert_eq!(broken(&right()), [""; 0]);
}

#[test]
fn a_version_before_its_approval_is_caught() {
    assert_caught("Gated: fx had w2 before its approval, at revision 2", |history| give(history, "fx", 2, 2));
    assert_caught("Gated: fx had w2 before its approval, at revision 1", |history| give(history, "fx", 1, 2));
    // It replaces a release that was approved.
    assert_caught("Gated: fx had w14 before its approval", |history| give(history, "fx", 14, 14));
    assert_caught("Gated: rates had w2 before its approval", |history| history.eras[0].past[1].held = holding(2));
}

#[test]
fn an_authors_own_approval_and_a_force_with_no_approval_are_caught() {
    assert_caught("Gated: credit had w2 before its approval", |history| write(history, 3).actor = "author".into());
    assert_caught("Gated: credit had w17 before its approval", |history| {
        write(history, 18).op = Op::Steer { release: 17, step: Step::Force };
    });
}

#[test]
fn a_version_that_comes_early_to_a_later_stage_is_caught() {
    assert_caught("Gated: rates had w2 before its stage", |history| give(history, "rates", 3, 2));
    assert_caught("Gated: credit had w9 before its stage", |history| give(history, "credit", 13, 9));
    assert_caught("Gated: rates had w14 before its stage", |history| give(history, "rates", 15, 14));
    // The controller cuts a bake short.
    assert_caught("Gated: rates had w2 before its stage", |history| record(history, 5).time = at(799));
    // It counts the bake from before the desk's confirmation.
    assert_caught("Gated: credit had w2 before its stage", |history| record(history, 4).time = at(101));
    // It is advanced while it is paused.
    assert_caught("Gated: rates had w9 before its stage", |history| {
        write(history, 12).op = Op::Steer { release: 9, step: Step::Pause };
    });
}

#[test]
fn a_version_in_a_closed_window_is_caught() {
    assert_caught("Gated: credit had w2 before its window", |history| give(history, "credit", 7, 2));
    // The controller does not wait for the opening.
    assert_caught("Gated: credit had w2 before its window", |history| record(history, 8).time = at(2999));
    // An advance, unlike a force, does not pass a window.
    assert_caught("Gated: credit had w17 before its window", |history| {
        for revision in [19, 20] {
            write(history, revision).op = Op::Steer { release: 17, step: Step::Advance };
        }
        give(history, "credit", 19, 2);
    });
}

#[test]
fn a_version_after_its_abort_is_caught_and_so_is_the_one_that_it_replaced() {
    assert_caught("Gated: fx had w14 after its abort", |history| give(history, "fx", 16, 14));
    assert_caught("Gated: rates had w9 after its abort", |history| give(history, "rates", 16, 9));
}

#[test]
fn a_round_that_held_nothing_back_is_caught() {
    assert_caught("Gated: the log has no release-force", |history| record(history, 19).action.clear());
    assert_caught("Gated: no watcher was kept from a version by any Window", |history| {
        sights(history, "credit").remove(6);
    });
}

#[test]
fn the_other_checkers_catch_a_version_that_is_late_a_lost_step_and_a_step_by_the_wrong_actor() {
    assert_caught("Exact", |history| give(history, "rates", 5, 0));
    assert_caught("Durable: w12", |history| record(history, 12).reason.clear());
    assert_caught("Durable: w13", |history| record(history, 13).reason.clear());
    assert_caught("Accountable", |history| record(history, 5).actor = "author".into());
}
