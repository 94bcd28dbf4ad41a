//! A risk officer, who uploads a skill, lets it spread, and runs `revoke --wait` until that exits 0.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use skilldesk::{Roots, WriteOff};
use tokio::time::{Instant, sleep};

use super::history::{Op, Wait};
use super::hosts::Machine;
use super::watchers::TIMEOUT;
use super::workload::{Writer, upload};
use crate::support::Firm;

/// Between two runs of `revoke --wait`.
const PAUSE: Duration = Duration::from_millis(250);

pub struct Officer {
    pub writer: Writer,
    /// Makes the officer's commands.
    pub shell: Firm,
    pub machines: Vec<Arc<Machine>>,
    /// How many writes the officer has made.
    pub writes: usize,
}

impl Officer {
    pub async fn run(mut self) {
        for count in 0.. {
            let name = format!("hedge-{count}");
            let (install, remove) = (Op::Install { names: vec![name.clone()] }, Op::Remove { name: name.clone() });
            self.writer.recorder.lock().hedges.push(name.clone());
            let version = self.write(&install).await;
            self.let_spread(&version).await;
            // A copy that is behind may have a skill that the catalog has replaced or removed.
            let mut target = name.clone();
            match self.writer.rng.u8(0..4) {
                0 => drop(self.write(&remove).await),
                1 => {
                    self.write(&install).await;
                    let checked = skilldesk::check(&Roots::default().installed(upload(&version, &[name]).path()));
                    target += &format!(" --digest={}", checked.unwrap().skills[0].content_digest);
                }
                _ => {}
            }
            while !self.revoke_and_wait(&target, &version).await {
                sleep(PAUSE).await;
            }
            self.write(&remove).await;
        }
    }

    fn next_id(&mut self) -> String {
        self.writes += 1;
        format!("{}-{}", self.writer.name, self.writes)
    }

    /// Gives the write's id.
    async fn write(&mut self, op: &Op) -> String {
        let id = self.next_id();
        let _writing = self.writer.gate.read().await;
        self.writer.record(&id, op);
        self.writer.settle(&id, op, true).await;
        id
    }

    /// Waits until a host has the version, unless none can get it, and then a while for the others.
    async fn let_spread(&mut self, version: &str) {
        let end = Instant::now() + TIMEOUT;
        let has_arrived = || self.writer.recorder.lock().looks.iter().any(|look| look.versions.contains(version));
        while !has_arrived() && Instant::now() < end {
            sleep(PAUSE / 3).await;
        }
        sleep(TIMEOUT.mul_f64(self.writer.rng.f64() * 0.7)).await;
    }

    /// Whether it gave the all-clear. It is forced, since a restore may have lost the upload.
    async fn revoke_and_wait(&mut self, target: &str, version: &str) -> bool {
        let id = self.next_id();
        let _writing = self.writer.gate.read().await;
        let era = self.writer.record(&id, &Op::Withdraw { version: version.into() });
        let line = format!("revoke {target} --force --wait={TIMEOUT:?} --timeout={TIMEOUT:?} --reason={id} --json");
        let mut command = self.shell.command(&line);
        let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
        // It prints nothing if a fault cut it short.
        let Ok(tally) = serde_json::from_slice::<Value>(&output.stdout) else {
            assert!(!output.status.success(), "{line} gave {output:?}");
            return false;
        };
        let unconfirmed = tally["unconfirmed"].as_array().unwrap();
        let absent = || unconfirmed.iter().filter(|copy| copy["connected"] == false);
        self.writer.recorder.lock().waits.push(Wait {
            version: version.into(),
            era,
            is_all_clear: output.status.success(),
            confirmed: tally["confirmed_count"].as_u64().unwrap(),
            absent: absent().map(|copy| copy["kind"].as_str().unwrap().into()).collect(),
            unconfirmed: unconfirmed.iter().map(Value::to_string).collect(),
        });
        for copy in absent().filter(|copy| copy["kind"] == "subscription") {
            self.write_off_if_ended(copy["id"].as_str().unwrap()).await;
        }
        output.status.success()
    }

    /// A restore brings back the subscriptions of processes that have ended, and no process will tell of those again.
    /// A cache or a folder is never written off.
    async fn write_off_if_ended(&self, subscriber: &str) {
        let is_watcher = self.writer.recorder.lock().sights.contains_key(subscriber);
        if !is_watcher && !self.machines.iter().any(|machine| machine.may_run(subscriber)) {
            let which = WriteOff { ids: vec![subscriber.into()], ..WriteOff::default() };
            // If this fails, the next wait names it again.
            let _ = self.writer.client.admin().write_off(which, "its process has ended").await;
        }
    }
}
