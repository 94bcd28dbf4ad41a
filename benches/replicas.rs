//! Measures three replicas on one PostgreSQL: from a write on one to a desk on another, and writes a second.
//!
//!     cargo bench --bench replicas
//!
//! It starts a database of its own, with `initdb` and `pg_ctl` from PATH.

#![allow(clippy::unwrap_used)]

mod common;
#[path = "../tests/it/database.rs"]
mod database;

use std::time::{Duration, Instant};

use common::{Bench, median, millis, percentile};
use futures_util::future::try_join_all;
use skilldesk::Client;

const ROUNDS: usize = 300;
const WRITERS: usize = 64;
const SPAN: Duration = Duration::from_secs(10);

/// Each writer is a desk that patches a skill of its own, through one of these replicas.
async fn writes_a_second(clients: &[Client]) -> f64 {
    let began = Instant::now();
    let writers = clients.iter().cycle().take(WRITERS).enumerate().map(|(index, client)| {
        let desk = client.desk(format!("desk{}-{index}", clients.len())).unwrap();
        tokio::spawn(async move {
            desk.create("roll", "Rolls.", &format!("{} take 1.", desk.name()), "first").await.unwrap();
            let mut take = 1;
            while began.elapsed() < SPAN {
                desk.patch("roll", &format!("take {take}."), &format!("take {}.", take + 1), "again").await.unwrap();
                take += 1;
            }
            f64::from(take)
        })
    });
    try_join_all(writers).await.unwrap().into_iter().sum::<f64>() / began.elapsed().as_secs_f64()
}

#[tokio::main]
async fn main() {
    let (database, mut benches, mut clients) =
        (database::Database::start(), [(); 3].map(|()| Bench::new()), Vec::new());
    for bench in &mut benches {
        bench.generate(226);
        bench.flags = vec!["--store".into(), database.url()];
        clients.push(bench.start_empty().await);
    }
    let (desk, subscription) =
        (clients[0].desk("fx").unwrap(), clients[1].desk("fx").unwrap().subscribe().await.unwrap());
    let mut times = Vec::new();
    for round in 0..ROUNDS {
        let began = Instant::now();
        subscription
            .wait_for(desk.create(&format!("s-{round}"), "Mine.", "Steps.", "why").await.unwrap().revision)
            .await
            .unwrap();
        times.push(millis(began.elapsed()));
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    println!(
        "a write reaches a desk on another replica: median {:.1} ms, p99 {:.1} ms",
        median(&times),
        percentile(&times, 99)
    );
    println!("{WRITERS} writers through one replica: {:.0} writes a second", writes_a_second(&clients[..1]).await);
    println!("{WRITERS} writers through three: {:.0} writes a second", writes_a_second(&clients).await);
    println!("memory of a replica: {:.0} MiB", benches[0].memory_mib("VmHWM"));
}
