//! A large fleet: its size, a revocation, a storm of reconnects, one desk among many, memory over time, the console.
//!
//!     cargo bench --bench fleet [-- streams|storm|identity|alone|churn|console]

#![allow(clippy::unwrap_used)]

mod common;
#[path = "fleet/identity.rs"]
mod identity;
mod load;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use common::{memory_mib, millis, percentile};
use futures_util::{StreamExt, stream};
use load::ours::{Ours, goodbye};
use load::{Target, Watchers};
use tokio_util::sync::CancellationToken;

/// The generated code names the crate's codec.
mod wire {
    pub type Codec<T, U> = tonic_prost::ProstCodec<T, U>;
}

const FLEET: usize = 10_000;

/// The median and the worst time from sending a revocation until all these subscribers have confirmed it, in ms.
async fn time_revocations(ours: &Ours, subscribers: usize, pause: Duration) -> [f64; 2] {
    let admin = ours.client().admin();
    let mut times = Vec::new();
    for skill in 10..19 {
        tokio::time::sleep(pause).await;
        let began = Instant::now();
        let revision = admin.revoke(&format!("s{skill}"), None, "measuring").await.unwrap().revision;
        let tally = admin.confirmations(revision, Duration::from_secs(60), |_| {}).await.unwrap();
        assert_eq!((tally.confirmed_count as usize, tally.unconfirmed.len()), (subscribers, 0));
        times.push(millis(began.elapsed()));
    }
    [50, 100].map(|percent| percentile(&times, percent))
}

async fn many_streams() {
    let ours = Ours::start(10 * FLEET).await;
    let watchers = Watchers::open(&ours, 1000, 10 * FLEET).await;
    let pause = Duration::from_secs(3);
    let change = percentile(&watchers.time_changes(9, pause).await, 50);
    let [median, worst] = time_revocations(&ours, 10 * FLEET, pause).await;
    let memory = memory_mib(ours.process(), "VmHWM");
    println!(
        "100,000 streams: a change reaches all in {change:.0} ms; they confirm a revocation in {median:.0} ms, and \
         {worst:.0} ms at worst; {memory:.0} MiB at the peak"
    );
}

/// In the firm's shape. An admin revokes a skill five times a second for as long as the subscribers are reconnecting.
async fn revoke_and_restart() {
    let ours = Ours::start_firm(FLEET).await;
    let watchers = Watchers::open(&ours, FLEET, FLEET).await;
    let [median, worst] = time_revocations(&ours, FLEET, Duration::from_secs(1)).await;
    println!("10,000 subscribers confirm a revocation in {median:.0} ms, and {worst:.0} ms at worst");

    let began = Instant::now();
    ours.restart(None).await;
    drop(watchers);
    ours.connect().await.unary(ours.change(1)).await;
    let started = began.elapsed();
    let stop = CancellationToken::new();
    // On a thread of its own, so that it does not queue behind the subscribers in this process.
    let admin = std::thread::spawn({
        let (ours, stop) = (Arc::clone(&ours), stop.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        move || runtime.block_on(revoke_until(&ours, &stop))
    });
    let _watchers = Watchers::open_by(&ours, FLEET, FLEET, FLEET).await;
    let back = began.elapsed() - started;
    stop.cancel();
    let answers = admin.join().unwrap();
    println!(
        "after a kill the server starts in {started:.1?}, and 10,000 subscribers are back and current {back:.1?} later, \
         with no failed call; the slowest of {} revocations meanwhile was answered in {:.0} ms; {:.0} MiB",
        answers.len(),
        percentile(&answers, 100),
        memory_mib(ours.process(), "VmHWM")
    );
}

/// How long each revocation took to be answered, in ms. Each is made on a new connection, as a command's is.
async fn revoke_until(ours: &Ours, stop: &CancellationToken) -> Vec<f64> {
    let mut times = Vec::new();
    while !stop.is_cancelled() {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let began = Instant::now();
        ours.client().admin().revoke(&format!("s{}", 20 + times.len()), None, "measuring").await.unwrap();
        times.push(millis(began.elapsed()));
    }
    times
}

/// Two servers take turns, so that the disk's moods fall on both alike.
async fn one_desk_among_others() {
    let mut firms = Vec::new();
    for (connections, desks) in [(11, 11), (100, FLEET + 1)] {
        let ours = Ours::start(desks).await;
        let watchers = Watchers::open(&ours, connections, desks).await;
        firms.push((ours.connect().await, Vec::new(), ours, watchers));
    }
    for take in 1..=3000 {
        for (connection, times, ours, _) in &mut firms {
            let (request, began) = (ours.write(0, take), Instant::now());
            connection.unary(request).await;
            times.push(millis(began.elapsed()));
        }
    }
    let [few, many] = [0, 1].map(|firm| percentile(&firms[firm].1, 50));
    println!("one desk's write takes {few:.3} ms beside 10 others, and {many:.3} ms beside 10,000");
}

/// In each round all 1,000 desks subscribe, write once and leave, half of them with no goodbye.
async fn churn() {
    let (ours, mut levels): (Arc<Ours>, _) = (Ours::start(1000).await, Vec::new());
    for take in 1..=200 {
        let (ours, connection) = (&ours, &ours.connect().await);
        let visit = async |desk: usize| {
            let mut call = connection.call(ours.watch(desk, &[]), false).await;
            while ours.hear(desk, &call.next().await.unwrap(), true).ack.map(|ack| call.send(ack)).is_none() {}
            connection.unary(ours.write(desk, take)).await;
            let heard = ours.hear(desk, &call.next().await.unwrap(), false);
            heard.ack.into_iter().chain(desk.is_multiple_of(2).then(goodbye)).for_each(|frames| call.send(frames));
            if desk.is_multiple_of(2) {
                while call.next().await.is_some() {}
            }
        };
        stream::iter(0..1000).for_each_concurrent(64, visit).await;
        levels.extend((take % 20 == 0).then(|| memory_mib(ours.process(), "VmRSS").round()));
    }
    println!("MiB after each 20,000 writes, with desks coming and going: {levels:?}");
}

/// Every desk has a subscriber, which has dropped and lags behind the skills that were added since.
async fn console() {
    let ours = Ours::start(FLEET).await;
    drop(Watchers::open(&ours, 100, FLEET).await);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut bench = std::mem::replace(&mut *ours.bench.lock(), common::Bench::new());
    bench.terminate();
    bench.generate(FLEET);
    bench.flags = vec!["--console".into(), address.to_string()];
    bench.restart().await;
    let pages = "/fleet /fleet?page=50 /skills /skills?q=risk /skills?q=nowhere /skills/s7 /skills/s7/history \
        /skills/s7/usage /skills/s7/desks /skills/s7/revoke /desks /desks/d7 /desks/d7?at=10000 \
        /desks/d7/hidden /review /audit /audit?desk=d7 /audit/10000 /skills/s7/text?desk=d7 /skills/s7/desks?at=10000 \
        /fleet/confirmations /fleet/write-off?desk=d7 /releases";
    for path in pages.split(' ') {
        let fetch = |_| {
            let (began, mut page) = (Instant::now(), String::new());
            let mut socket = TcpStream::connect(address).unwrap();
            socket.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).unwrap();
            socket.read_to_string(&mut page).unwrap();
            assert!(page.starts_with("HTTP/1.0 200"), "{path}: {page}");
            millis(began.elapsed())
        };
        let times: Vec<_> = (0..5).map(fetch).collect();
        let [median, worst] = [50, 100].map(|percent| percentile(&times, percent));
        println!("{path}: {median:.0} ms, and {worst:.0} ms at worst");
    }
}

#[tokio::main]
async fn main() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let only = std::env::args().skip(1).find(|word| word != "--bench");
    let wants = |part: &str| only.as_ref().is_none_or(|only| only == part);
    if wants("storm") {
        revoke_and_restart().await;
    }
    if wants("identity") {
        identity::reconnect_with_each_kind_of_token().await;
    }
    if wants("alone") {
        one_desk_among_others().await;
    }
    if wants("churn") {
        churn().await;
    }
    if wants("console") {
        console().await;
    }
    if wants("streams") {
        many_streams().await;
    }
}
