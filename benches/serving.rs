//! Measures the release binary: start-up, the time from an edit to a desk, and the cost of idle desks.
//!
//!     cargo bench --bench serving [-- WORKSPACE]
//!
//! It serves a copy of WORKSPACE, or else 226 generated skills. It reads /proc, so it needs Linux.

#![allow(clippy::unwrap_used)]

mod common;

use std::time::{Duration, Instant};

use common::{Bench, median, millis};
use futures_util::future::try_join_all;
use skilldesk::Skills;

const ROUNDS: usize = 5;
const DESKS: usize = 1000;

#[tokio::main]
async fn main() {
    rlimit::increase_nofile_limit(1 << 20).unwrap();
    let mut bench = Bench::with_workspace();
    let (mut starts, mut peaks, mut skills) = (Vec::new(), Vec::new(), 0);
    for _ in 0..ROUNDS {
        let began = Instant::now();
        skills = bench.start_empty().await.desk("fx").unwrap().catalog().await.unwrap().skills.len();
        starts.push(millis(began.elapsed()));
        peaks.push(bench.memory_mib("VmHWM"));
    }
    println!("cold start to {skills} skills served: {:.0} ms, peak memory {:.1} MiB", median(&starts), median(&peaks));

    let client = bench.start_empty().await;
    let (middle, worst) = bench.time_edits(&client).await;
    println!("saved edit to a desk: median {middle:.0} ms, worst {worst:.0} ms");

    let before = bench.memory_mib("VmRSS");
    let desks: Vec<_> = (0..DESKS).map(|index| client.desk(format!("desk{index}")).unwrap()).collect();
    let subscriptions = try_join_all(desks.iter().map(skilldesk::Desk::subscribe)).await.unwrap();
    // Long enough for every ack to be stored, and for a round of heartbeats.
    tokio::time::sleep(Duration::from_secs(12)).await;
    let each = (bench.memory_mib("VmRSS") - before) * 1024.0 / DESKS as f64;
    println!("{} idle desks, a connection each: {each:.1} KiB a desk", subscriptions.len());
}
