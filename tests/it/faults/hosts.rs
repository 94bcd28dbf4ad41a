//! The desks' machines, on which the real binary is started, cut off, stopped and killed, while an agent looks at what
//! it is handed.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::history::{Look, Recorder, Source, versions_in};
use super::link::Switch;
use super::watchers::TIMEOUT;
use crate::support::{Firm, PATIENCE, Process};

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// A desk's machine. All its hosts share one cache, and one link to the servers.
pub struct Machine {
    pub desk: &'static str,
    /// Has the machine's files, and makes its commands.
    pub shell: Firm,
    pub switch: Switch,
}

impl Machine {
    /// Whether this may be the subscriber id of a process that is running here.
    pub fn may_run(&self, subscriber: &str) -> bool {
        let mut caches = fs::read_dir(self.shell.path("cache")).into_iter().flatten().flatten();
        caches.any(|cache| cache.path().join("running").join(subscriber).exists())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Program {
    Sync,
    SyncOnce,
    SyncAndRemove,
    Mcp,
    Watch,
}

impl Program {
    fn command(self) -> &'static str {
        match self {
            Self::Sync => "sync skills --json",
            Self::SyncOnce => "sync skills --json --once",
            Self::SyncAndRemove => "sync skills --json --remove-on-exit",
            Self::Mcp => "mcp",
            Self::Watch => "watch --json",
        }
    }
}

/// One run of a program. Dropping it kills the process.
struct Run {
    program: Program,
    process: Process,
    output: BufReader<File>,
    /// The start of a line whose end is not written yet.
    partial: Vec<u8>,
    /// How many lines it has printed.
    lines: usize,
    /// Whether it has said that it has a catalog from the coordinator.
    was_in_contact: bool,
    /// How many waits had ended when it was started or, for `mcp`, when it was last asked.
    after: usize,
    /// How many MCP requests it has been sent, and how many of those it has answered.
    asked: usize,
    answered: usize,
    /// Set while it has had no way to the servers since its start.
    is_offline: bool,
}

impl Run {
    fn has_ended(&mut self) -> bool {
        self.process.0.try_wait().unwrap().is_some()
    }

    /// Whether it has shown its first catalog.
    fn is_up(&self) -> bool {
        if self.program == Program::Mcp { self.answered > 1 } else { self.lines > 0 }
    }

    fn new_lines(&mut self) -> Vec<Value> {
        let mut lines = Vec::new();
        while self.output.read_until(b'\n', &mut self.partial).unwrap() > 0 && self.partial.ends_with(b"\n") {
            lines.push(serde_json::from_slice(&std::mem::take(&mut self.partial)).unwrap());
        }
        self.lines += lines.len();
        lines
    }

    fn send(&mut self, message: &Value) {
        // The process may have ended.
        let _ = self.process.0.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes());
    }

    fn ask(&mut self, method: &str, params: Value) {
        self.asked += 1;
        self.send(&json!({"jsonrpc": "2.0", "id": self.asked, "method": method, "params": params}));
    }
}

/// An agent's host, with the one process at a time that gives it skills.
pub struct Host {
    pub name: String,
    pub machine: Arc<Machine>,
    /// Whether it reads a synced folder. Otherwise it asks `mcp`, or reads what `watch` prints.
    pub has_folder: bool,
    pub rng: fastrand::Rng,
    pub recorder: Recorder,
}

impl Host {
    pub async fn run(mut self) {
        loop {
            let era = self.era();
            if self.recorder.lock().checked_in.get(&self.name) != Some(&era) {
                self.check_in(era).await;
            }
            self.run_once(era).await;
            self.stay_down(era).await;
        }
    }

    fn era(&self) -> usize {
        self.recorder.lock().eras.len()
    }

    fn waits(&self) -> usize {
        self.recorder.lock().waits.len()
    }

    /// Makes its cache and its folder known to this era's store, as an admin asks of every desk after a restore.
    async fn check_in(&mut self, era: usize) {
        loop {
            let mut run = self.start(if self.has_folder { Program::SyncOnce } else { Program::Watch }, "", false);
            self.look_until(&mut run, |_, run| run.was_in_contact).await;
            let was_in_contact = run.was_in_contact;
            self.end(run, false).await;
            if was_in_contact {
                self.recorder.lock().checked_in.insert(self.name.clone(), era);
                return;
            }
        }
    }

    async fn run_once(&mut self, era: usize) {
        let programs = match self.has_folder {
            true => [Program::Sync, Program::Sync, Program::SyncOnce, Program::SyncAndRemove],
            false => [Program::Mcp, Program::Mcp, Program::Mcp, Program::Watch],
        };
        let program = self.rng.choice(programs).unwrap();
        let flags = if self.rng.u8(0..4) == 0 { "--max-age=1s" } else { "" };
        let (starts_offline, stays, is_cut_off, is_killed) =
            (self.rng.u8(0..3) == 0, self.rng.bool(), self.rng.u8(0..4) == 0, self.rng.bool());

        let mut blocked = starts_offline.then(|| self.machine.switch.block());
        let mut run = self.start(program, flags, starts_offline);
        self.look_until(&mut run, |_, run| run.is_up()).await;
        self.look_a_while(&mut run).await;
        // However slow the machine, all hosts come to stay connected together, so an all-clear is within reach.
        if stays {
            (blocked, run.is_offline) = (None, false);
            let before = self.recorder.lock().all_clears().count();
            let is_over = |host: &Self, _: &Run| {
                let history = host.recorder.lock();
                history.all_clears().count() > before || history.eras.len() != era
            };
            self.look_until(&mut run, is_over).await;
            self.look_a_while(&mut run).await;
        }
        if is_cut_off {
            blocked = Some(self.machine.switch.block());
            self.machine.switch.cut();
            self.look_a_while(&mut run).await;
        }
        self.end(run, is_killed).await;
        drop(blocked);
    }

    /// Half the time it stays down until a wait has ended without it.
    async fn stay_down(&mut self, era: usize) {
        let goal = self.waits() + self.rng.usize(0..2);
        while self.waits() < goal && self.era() == era {
            self.look_in_folder();
            sleep(LOOK_EVERY).await;
        }
        self.look_in_folder();
    }

    fn start(&self, program: Program, flags: &str, is_offline: bool) -> Run {
        let Machine { desk, shell, .. } = &*self.machine;
        let line = format!("{} --desk={desk} --cache=cache --timeout={TIMEOUT:?} {flags}", program.command());
        let [output, log] = ["out", "log"].map(|ending| shell.path(&format!("{}.{ending}", self.name)));
        let mut command = shell.command(&line);
        command.stdin(Stdio::piped()).stdout(File::create(&output).unwrap()).stderr(File::create(log).unwrap());
        let after = self.waits();
        let mut run = Run {
            program,
            process: Process(command.spawn().unwrap()),
            output: BufReader::new(File::open(output).unwrap()),
            partial: Vec::new(),
            lines: 0,
            was_in_contact: false,
            after,
            asked: 0,
            answered: 0,
            is_offline,
        };
        if program == Program::Mcp {
            let client = json!({"name": self.name, "version": "1"});
            run.ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}));
            run.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        }
        run
    }

    async fn end(&self, mut run: Run, is_killed: bool) {
        if !is_killed && !run.has_ended() {
            run.process.signal("TERM");
            let deadline = Instant::now() + PATIENCE;
            self.look_until(&mut run, |_, _| Instant::now() > deadline).await;
            assert!(run.has_ended(), "{:?} of {} did not stop", run.program, self.name);
        }
        drop(run);
        let log = fs::read_to_string(self.machine.shell.path(&format!("{}.log", self.name))).unwrap();
        let mut history = self.recorder.lock();
        history.runs += 1;
        if log.contains("panicked") || log.contains("Usage:") {
            history.surprises.push(format!("{} failed:\n{log}", self.name));
        }
    }

    async fn look_a_while(&mut self, run: &mut Run) {
        let end = Instant::now() + TIMEOUT.mul_f64(self.rng.f64() * 0.6);
        self.look_until(run, |_, _| Instant::now() >= end).await;
    }

    /// It also stops when the process has ended.
    async fn look_until(&self, run: &mut Run, is_over: impl Fn(&Self, &Run) -> bool) {
        loop {
            let has_ended = run.has_ended();
            self.look_in_folder();
            self.look_at_output(run);
            if has_ended || is_over(self, run) {
                return;
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Reads every `SKILL.md` at any depth, as some hosts do.
    fn look_in_folder(&self) {
        if self.has_folder {
            let after = self.waits();
            let files = walkdir::WalkDir::new(self.machine.shell.path("skills")).into_iter().flatten();
            let skills = files.filter(|file| file.file_name() == "SKILL.md");
            let text: String = skills.filter_map(|file| fs::read_to_string(file.path()).ok()).collect();
            self.saw(Source::Folder, after, &text);
        }
    }

    fn look_at_output(&self, run: &mut Run) {
        let source = if run.is_offline { Source::Cache } else { Source::Process };
        for line in run.new_lines() {
            match run.program {
                Program::Mcp if line["id"].is_null() => {}
                Program::Mcp => {
                    run.answered += 1;
                    // The first answer is to `initialize`.
                    if line["id"] != 1 && line["result"].is_object() && line["result"]["isError"] != true {
                        self.saw(source, run.after, &line.to_string());
                    }
                }
                Program::Watch => {
                    run.was_in_contact |= line["stale"] == false;
                    self.saw(source, run.after, &line.to_string());
                }
                _ => run.was_in_contact |= line["stale"] == false && line["acked"] == true,
            }
        }
        if run.program == Program::Mcp && run.answered == run.asked {
            run.after = self.waits();
            if run.asked == 1 {
                run.ask("tools/list", json!({}));
            }
            let newest: Vec<_> = self.recorder.lock().hedges.iter().rev().take(2).cloned().collect();
            for name in newest {
                run.ask("tools/call", json!({"name": "load_skill", "arguments": {"name": name}}));
            }
        }
    }

    fn saw(&self, source: Source, after: usize, text: &str) {
        let mut history = self.recorder.lock();
        let look =
            Look { host: self.name.clone(), source, era: history.eras.len(), after, versions: versions_in(text) };
        history.looks.insert(look);
    }
}
