//! Simulated power cuts. The real server runs under `strace`, and a model of a disk then cuts that run at many
//! moments. A server is started on what each cut leaves, and must have all that was acknowledged before it.
//!
//! POWER_CUTS sets how many there are, POWER_CUT_SEED the seed, and POWER_CUT_BINARY a quicker binary to start.

mod disk;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;

use futures_util::future::join_all;
use itertools::Itertools;
use serde_json::json;
use skilldesk::Trace;

use self::disk::{Call, Disk, STRACE};
use crate::damage::{try_to_serve, unpack_released_store};
use crate::support::*;

const FLAGS: [&str; 4] = ["--admin-token-file", "token", "--retention", "36500d"];
const CUTS_A_RUN: usize = 500;

/// What the server has acknowledged.
#[derive(Clone, Default, Debug)]
struct Promised {
    revision: u64,
    /// How many traces the desk `kept` has.
    traces: usize,
    /// Texts that a purge has erased.
    erased: Vec<String>,
}

#[derive(Debug)]
enum Step {
    Call(Call),
    Answer(Promised),
}

fn firm() -> Firm {
    let mut firm = Firm::new();
    firm.token = "0123456789abcdef".repeat(3);
    write(firm.path("token"), &firm.token);
    firm
}

/// Runs a server on the firm's store twice, with a kill in between. The second run compacts the log.
async fn record(firm: &mut Firm, promised: Promised, rng: &mut fastrand::Rng) -> Vec<Step> {
    let (mut steps, promised) = (Vec::new(), Mutex::new(promised));
    for life in 0..2 {
        let (data, trace, id) = (firm.path("data"), firm.path("trace"), rng.u32(..));
        let _ = fs::remove_file(&trace);
        let wrapper = [&["env", "-u", "SKILLDESK_WORKSPACE"], &STRACE[..], &["-o", "trace"]].concat();
        firm.serve_through(&wrapper, &[&FLAGS[..], &["--data", data.to_str().unwrap()]].concat());
        firm.ok("desk set --firm --declared-desks-only off");
        let (client, answers) = (firm.client(), Mutex::new(Vec::new()));
        // The server is held at each call until that is in the trace, so all that led to an answer is there by now.
        let answered = |note: &dyn Fn(&mut Promised)| {
            let mut promised = promised.lock().unwrap();
            note(&mut promised);
            answers.lock().unwrap().push((trace.metadata().unwrap().len(), promised.clone()));
        };
        let wrote = |written: skilldesk::Written| answered(&|now| now.revision = now.revision.max(written.revision.0));
        let log = || data.join("log").metadata().unwrap().ino();
        let (first_log, sizes) = (log(), [rng.usize(..200), rng.usize(200..1000), rng.usize(1000..3000)]);
        let write_some = async |size: usize| {
            let desk = client.desk(format!("d{size}")).unwrap();
            for count in 0.. {
                if count >= 12 && (life == 0 || log() != first_log) {
                    break;
                }
                assert!(count < 2000, "the log was not compacted");
                let (name, body) = (format!("s{id}-{count}"), format!("{id} {count} {}", "x".repeat(size)));
                wrote(desk.create(&name, "D", &body, "r").await.unwrap());
                tokio::time::sleep(std::time::Duration::from_millis(if count < 12 { 0 } else { 100 })).await;
            }
        };
        let erase_some = async {
            let (leaky, secret) = (client.desk("leaky").unwrap(), format!("swordfish-{id}"));
            wrote(leaky.create(&secret[6..], &secret, &format!("{secret} ").repeat(600), "r").await.unwrap());
            client.desk("kept").unwrap().add_traces([Trace::new(1.0).call("quote", &json!({}))]).await.unwrap();
            answered(&|now| now.traces += 1);
            wrote(client.admin().purge(&secret[6..], Some("leaky"), "r").await.unwrap());
            answered(&|now| now.erased.push(secret.clone()));
            if life == 0 {
                let filler = |_| Trace::new(1.0).call("quote", &json!({"word": "x".repeat(10_000)}));
                leaky.add_traces((0..50 + firm.filled("data/log") / 5000).map(filler)).await.unwrap();
                leaky.clear_traces().await.unwrap();
            }
        };
        tokio::join!(join_all(sizes.map(write_some)), erase_some);
        // Stopped first, so that no write is under way at the kill and missing from the trace.
        firm.server.as_ref().unwrap().signal("STOP");
        let threads = format!("/proc/{}/task", firm.server.as_ref().unwrap().0.id());
        let text = eventually("the server to stop", || {
            let text = fs::read_to_string(&trace).unwrap();
            (text.matches("stopped by SIGSTOP").count() >= fs::read_dir(&threads).unwrap().count()
                && text.ends_with('\n'))
            .then_some(text)
        });
        firm.server = None;
        let mut answers = answers.into_inner().unwrap().into_iter().peekable();
        for (offset, call) in disk::calls(&text) {
            while let Some((_, promised)) = answers.next_if(|(at, _)| *at <= offset) {
                steps.push(Step::Answer(promised));
            }
            if call.paths.iter().any(|path| path.starts_with(&data) || Some(&**path) == data.parent()) {
                steps.push(Step::Call(call));
            }
        }
        steps.extend(answers.map(|(_, promised)| Step::Answer(promised)));
    }
    steps
}

/// Starts a server on the firm's store, and gives what that has, or else what is wrong.
async fn check(firm: &mut Firm, promised: &Promised) -> Result<Promised, String> {
    try_to_serve(firm, &std::env::var("POWER_CUT_BINARY").unwrap_or(BINARY.into()), &FLAGS)?;
    let client = firm.client();
    let verified = client.admin().verify(None).await.map_err(|error| error.to_string())?;
    // Until its first change, the released store refuses this desk.
    let traces = client.desk("kept").unwrap().traces(1000).await.map_or(0, |traces| traces.len());
    firm.server = None;
    let log = fs::read(firm.path("data/log")).unwrap();
    let filled = &log[..log.len() - log.rchunks(4096).take_while(|page| *page == [0; 4096]).count() * 4096];
    let leaks =
        !promised.erased.is_empty() && regex::bytes::Regex::new(&promised.erased.join("|")).unwrap().is_match(filled);
    if !verified.faults.is_empty() || verified.revision.0 < promised.revision || traces < promised.traces || leaks {
        return Err(format!("{promised:?} was promised; it has {verified:?}, {traces} traces, and leaks: {leaks}"));
    }
    Ok(Promised { revision: verified.revision.0, traces, erased: promised.erased.clone() })
}

/// Cuts a run at `count` moments, as if the calls that `is_left_out` had not been made. `next` is left with the store
/// of one of the cuts, as it was before any server mended it, and this gives what was promised of that.
async fn cut(
    mut disk: Disk,
    steps: &[Step],
    mut promised: Promised,
    count: usize,
    is_left_out: impl Fn(&Call) -> bool,
    next: &Firm,
    rng: &mut fastrand::Rng,
) -> Result<Promised, String> {
    // Names change seldom and matter most, so they are cut at more often.
    let weight = |step: &Step| match step {
        Step::Call(call) if call.name.contains("rename") || call.name == "fsync" => 8,
        Step::Call(call) if call.paths[0].ends_with("log") => 2,
        _ => 1,
    };
    let moments: Vec<_> = steps.iter().enumerate().flat_map(|(index, step)| vec![index; weight(step)]).collect();
    let chosen: Vec<_> = (0..count).map(|_| moments[rng.usize(..moments.len())]).collect();
    let (mut scratch, mut handed_on) = (firm(), Promised::default());
    for (index, step) in steps.iter().enumerate() {
        match step {
            Step::Call(call) if is_left_out(call) => {}
            Step::Call(call) => _ = disk.take(call),
            Step::Answer(now) => promised = now.clone(),
        }
        for _ in chosen.iter().filter(|moment| **moment == index) {
            let seed = rng.u64(..);
            disk.cut(scratch.dir.path(), &mut fastrand::Rng::with_seed(seed));
            let lately = || steps[index.saturating_sub(60)..=index].iter().map(|step| format!("\n{step:?}")).join("");
            let found = check(&mut scratch, &promised).await;
            let found = found.map_err(|fault| format!("{fault}, after {}", lately()))?;
            if index == chosen[0] {
                disk.cut(next.dir.path(), &mut fastrand::Rng::with_seed(seed));
                handed_on = found;
            }
        }
    }
    Ok(handed_on)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs strace"]
async fn durable_no_power_cut_loses_what_was_acknowledged() {
    let number = |name: &str, default: usize| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (count, mut rng) = (number("POWER_CUTS", 120), fastrand::Rng::with_seed(number("POWER_CUT_SEED", 1) as u64));
    let runs = count.div_ceil(CUTS_A_RUN).next_multiple_of(2);
    let (mut firm, mut promised) = (firm(), Promised::default());
    for run in 0..runs {
        // A store of format 1 takes turns with a new one, and each is followed by what one of its cuts left.
        if run % 2 == 0 {
            (firm, promised) = (self::firm(), Promised::default());
        }
        if run % 4 == 0 {
            unpack_released_store(&firm);
            promised.revision = 64;
        }
        let disk = Disk::of(firm.dir.path());
        let steps = record(&mut firm, promised.clone(), &mut rng).await;
        let outcome = cut(disk, &steps, promised, count.div_ceil(runs), |_| false, &firm, &mut rng).await;
        promised = outcome.unwrap_or_else(|fault| panic!("in run {run}, {fault}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs strace"]
async fn the_power_cuts_find_a_sync_that_is_taken_out() {
    let (mut firm, mut rng) = (firm(), fastrand::Rng::with_seed(1));
    let disks = [(); 3].map(|()| Disk::of(firm.dir.path()));
    let steps = record(&mut firm, Promised::default(), &mut rng).await;
    for (disk, synced) in disks.into_iter().zip(["data/log", "log.next/log", "data"]) {
        let is_left_out = |call: &Call| call.name.ends_with("sync") && call.paths[0].ends_with(synced);
        assert!(cut(disk, &steps, Promised::default(), 300, is_left_out, &firm, &mut rng).await.is_err(), "{synced}");
    }
}
