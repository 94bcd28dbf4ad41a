//! skilldesk against etcd's watch, in interleaved rounds. docs/performance.md has the method.
//!
//!     cargo bench --bench fanout [-- 1k|10k|writes] [ours] [ROUNDS] [PLOT.svg]
//!
//! It needs `etcd` on PATH. The last line has each of our figures divided by etcd's.

#![allow(clippy::unwrap_used)]

mod common;
mod load;
#[path = "load/plot.rs"]
mod plot;

use std::sync::Arc;
use std::time::Duration;

use common::{memory_mib, percentile};
use load::etcd::Etcd;
use load::ours::Ours;
use load::{Target, Watchers, writes_a_second};

/// The generated code names the crate's codec.
mod wire {
    pub type Codec<T, U> = tonic_prost::ProstCodec<T, U>;
}

const WRITERS: usize = 64;

/// A name, connections, streams, changes in a round, and the pause before each in ms.
type Shape = (&'static str, usize, usize, usize, u64);
const SHAPES: [Shape; 2] = [("1k", 1000, 1000, 100, 150), ("10k", 100, 10_000, 70, 250)];

#[derive(Default)]
struct Figures {
    times: Vec<f64>,
    memory: Vec<f64>,
}

impl Figures {
    async fn add(&mut self, target: Arc<impl Target>, (_, connections, streams, changes, pause): Shape) {
        let watchers = Watchers::open(&target, connections, streams).await;
        // The first few warm the server up.
        self.times.extend(&watchers.time_changes(changes + 3, Duration::from_millis(pause)).await[3..]);
        self.memory.push(memory_mib(target.process(), "VmHWM"));
    }
}

#[tokio::main]
async fn main() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let words: Vec<_> = std::env::args().skip(1).collect();
    let has = |word: &str| words.iter().any(|given| given == word);
    let wants = |part: &str| has(part) || !["1k", "10k", "writes"].into_iter().any(has);
    let (rounds, with_etcd) = (words.iter().find_map(|word| word.parse().ok()).unwrap_or(3), !has("ours"));
    println!("{rounds} rounds against {}", Etcd::version());
    let mut rows = Vec::new();
    let mut report = |key: String, unit, [ours, etcd]: [&[f64]; 2], percent| {
        let [ours, etcd] = [ours, etcd].map(|all| if all.is_empty() { f64::NAN } else { percentile(all, percent) });
        println!("{key:>10}: skilldesk {ours:9.1} {unit}, etcd {etcd:9.1} {unit}");
        rows.push(plot::Row { key, unit, ours, etcd });
    };
    for shape @ (name, _, streams, ..) in SHAPES.into_iter().filter(|(name, ..)| wants(name)) {
        let (mut ours, mut etcd) = (Figures::default(), Figures::default());
        for _ in 0..rounds {
            ours.add(Ours::start(streams).await, shape).await;
            if with_etcd {
                etcd.add(Etcd::start().await, shape).await;
            }
        }
        report(format!("p50_{name}"), "ms", [&ours.times, &etcd.times], 50);
        report(format!("p99_{name}"), "ms", [&ours.times, &etcd.times], 99);
        report(format!("rss_{name}"), "MiB", [&ours.memory, &etcd.memory], 50);
    }
    if wants("writes") {
        let (mut ours, mut etcd, span) = (Vec::new(), Vec::new(), Duration::from_secs(5));
        for _ in 0..rounds {
            ours.push(writes_a_second(&Ours::start(WRITERS).await, WRITERS, span).await);
            if with_etcd {
                etcd.push(writes_a_second(&Etcd::start().await, WRITERS, span).await);
            }
        }
        report(format!("writes_{WRITERS}"), "a second", [&ours, &etcd], 50);
    }
    if let Some(path) = words.iter().find(|word| word.ends_with(".svg")) {
        std::fs::write(path, plot::svg(&rows)).unwrap();
    }
    let ratio = |row: &plot::Row| (row.key.clone(), (row.ours / row.etcd * 1000.0).round() / 1000.0);
    println!("{}", rows.iter().map(ratio).collect::<serde_json::Value>());
}
