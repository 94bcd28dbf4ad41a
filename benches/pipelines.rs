//! Measures mining 10,000 traces of 20 calls, and what the engine adds to a step.
//!
//!     cargo bench --bench pipelines

#![allow(clippy::unwrap_used)]

mod common;

use std::time::Instant;

use common::{Bench, median, millis};
use serde_json::json;
use skilldesk::{MineOptions, Runner, Skills, Tool, ToolSpec, Trace};

const ROUNDS: usize = 5;
const STEPS: usize = 100;
const RUNS: usize = 100;

/// Calls at random, so that with few tools nearly every run of four is common enough to be written as a skill.
fn traces(tools: usize) -> impl Iterator<Item = Trace> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..10_000).map(move |_| {
        let start = Trace::new(0.3 + 0.7 * rng.f64());
        (0..20).fold(start, |trace, _| {
            let arguments = json!({"pair": format!("pair-{}", rng.u8(..8)), "lots": rng.u32(..), "venue": "primary"});
            trace.call(format!("tool_{}", rng.usize(..tools)), &arguments)
        })
    })
}

#[tokio::main]
async fn main() {
    let mut bench = Bench::new();
    bench.generate(226);
    let client = bench.start_empty().await;
    for tools in [5, 15, 50] {
        let (desk, began) = (client.desk(format!("desk{tools}")).unwrap(), Instant::now());
        desk.add_traces(traces(tools)).await.unwrap();
        let (adding, mut times, mut found) = (millis(began.elapsed()), Vec::new(), 0);
        for _ in 0..ROUNDS {
            let began = Instant::now();
            found = desk.mine(&MineOptions::default()).await.unwrap().len();
            times.push(millis(began.elapsed()));
        }
        println!("{tools} tools: added in {adding:.0} ms; {found} skills mined in {:.0} ms", median(&times));
    }

    let step = "[[skill.steps]]\ntool_name = 'quote'\narguments_template = '{\"pair\": \"{pair}\", \"last\": {price}}'\noutput_key = 'price'\n";
    let desk = client.desk("fx").unwrap();
    desk.create_pipeline(
        "long",
        &format!("[skill]\nname = 'long'\ndescription = 'Long.'\n{}", step.repeat(STEPS)),
        "to time",
    )
    .await
    .unwrap();
    let runner =
        Runner::default().tool(Tool::new(ToolSpec::new("quote", "", json!({})), async |_| Ok("1.0842".into())));
    let (skills, mut times) = (desk.subscribe().await.unwrap(), Vec::new());
    for _ in 0..RUNS {
        let began = Instant::now();
        assert!(
            runner
                .run(&skills.turn().await.unwrap(), "long", [("pair", "EURUSD"), ("price", "0")])
                .await
                .unwrap()
                .success
        );
        times.push(millis(began.elapsed()) / STEPS as f64);
    }
    println!("a step with a tool that does nothing: {:.4} ms", median(&times));
    skills.close().await;
}
