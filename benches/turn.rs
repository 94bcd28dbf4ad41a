//! Measures what an agent waits for in each turn: a prompt, a cached load and a search.
//!
//!     cargo bench --bench turn [-- WORKSPACE]
//!
//! It serves a copy of WORKSPACE, or else 226 generated skills.

#![allow(clippy::unwrap_used)]

mod common;

use std::time::Instant;

use common::{Bench, median, millis, percentile};
use skilldesk::{PromptOptions, Skills, SubscribeOptions, prompt};

const ROUNDS: usize = 1000;

async fn time<T>(what: &str, work: impl AsyncFn(usize) -> T) {
    let mut times = Vec::new();
    for round in 0..ROUNDS {
        let began = Instant::now();
        std::hint::black_box(work(round).await);
        times.push(millis(began.elapsed()));
    }
    let first = times[0];
    println!("{what}: median {:.3} ms, p99 {:.3} ms, the first {first:.1} ms", median(&times), percentile(&times, 99));
}

#[tokio::main]
async fn main() {
    let (mut bench, cache) = (Bench::with_workspace(), tempfile::tempdir().unwrap());
    let mut options = SubscribeOptions::default();
    options.cache = Some(cache.path().into());
    let skills = bench.start_empty().await.desk("fx").unwrap().subscribe_with(options).await.unwrap();
    let entries = skills.catalog().await.unwrap().skills;
    let entry = |round: usize| &entries[round % entries.len()];
    println!("{} skills", entries.len());

    time("a search", async |round| {
        skills.search(&entry(round).name().as_str().replace('-', " risk "), 10).await.unwrap()
    })
    .await;
    time("a turn and its prompt", async |_| skills.prompt(&PromptOptions::default()).await.unwrap()).await;
    time("the same within 16,000 characters", async |_| {
        skills.prompt(&PromptOptions::default().budget(16_000)).await.unwrap()
    })
    .await;
    time("a cached load", async |round| prompt::loaded(&skills.load(entry(round).name().as_str()).await.unwrap(), 10))
        .await;
    skills.close().await;
}
