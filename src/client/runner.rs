//! Drives a pipeline on the desk: checks what it needs, calls its tools, and tells of each step.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::turn::Origin;
use super::{Tool, Turn};
use crate::catalog::{Entry, Event, EventKind, RunOutcome, RunPart};
use crate::error::{Error, Reason, Result, quoted};
use crate::pipeline::{Finished, Machine, Next, Pipeline, RunResult};
use crate::skill::limits::{PAYLOAD_BYTES, TOOL_NAME_BYTES};

/// One call of a tool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolCall {
    /// The tool.
    pub tool: String,
    /// Its arguments, which are an object.
    pub arguments: Value,
    /// The same as one line of JSON, in which each number has the digits that it was given with.
    pub arguments_json: String,
    /// More bytes of output than this fail the step, so there is no need to read them.
    pub output_limit: usize,
}

/// Where a pipeline's tools are. Implement it with `#[async_trait]`.
#[async_trait]
pub trait Executor: Send + Sync {
    /// Whether it has this tool, or else why not. It is asked about each before the first step.
    fn has(&self, tool: &str) -> Result<(), String>;

    /// The tool's output, or what went wrong. After the time-out the future is dropped, and should leave nothing running.
    async fn call(&self, call: &ToolCall) -> Result<String, String>;
}

type Listener = dyn Fn(&Event) + Send + Sync;

/// Runs skills with a desk's tools. It is cheap to clone.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> skilldesk::Result<()> {
/// use skilldesk::{Draft, Local, Runner, Skills, Tool, ToolSpec};
///
/// let steps = "[[skill.steps]]\ntool_name = 'quote'\narguments_template = '{\"pair\": \"{pair}\"}'";
/// let skills = Local::default();
/// skills.add(Draft::new("price", "Prices a pair.", "").file("skill.toml", steps))?;
/// let spec = ToolSpec::new("quote", "Gives a price.", serde_json::json!({"type": "object"}));
/// let runner = Runner::default().tool(Tool::new(spec, async |arguments| Ok(format!("{} is 1.09", arguments["pair"]))));
/// let result = runner.run(&skills.turn().await?, "price", [("pair", "EURUSD")]).await?;
/// assert_eq!(result.output, "\"EURUSD\" is 1.09");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Runner {
    tools: HashMap<String, Tool>,
    executor: Option<Arc<dyn Executor>>,
    timeout: Duration,
    output_limit: usize,
    report_payloads: bool,
    listeners: Vec<Arc<Listener>>,
}

impl Default for Runner {
    fn default() -> Self {
        let (timeout, output_limit) = (Duration::from_secs(60), 1 << 20);
        Self {
            tools: HashMap::new(),
            executor: None,
            timeout,
            output_limit,
            report_payloads: false,
            listeners: Vec::new(),
        }
    }
}

impl std::fmt::Debug for Runner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Runner")
            .field("tools", &self.tools.keys())
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

impl Runner {
    /// Adds a tool, in place of any of its name.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.insert(tool.spec().name.clone(), tool);
        self
    }

    pub(super) fn or_tool(mut self, tool: Tool) -> Self {
        self.tools.entry(tool.spec().name.clone()).or_insert(tool);
        self
    }

    /// Where to look for the tools that were not added one by one.
    pub fn executor(mut self, executor: impl Executor + 'static) -> Self {
        self.executor = Some(Arc::new(executor));
        self
    }

    /// How long one call may take. A minute by default. A call is never made again.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How many bytes one call may give. 1 MiB by default.
    pub fn output_limit(mut self, bytes: usize) -> Self {
        self.output_limit = bytes;
        self
    }

    /// Sends the start of each step's arguments and output to the coordinator too. Off by default.
    pub fn report_payloads(mut self, report: bool) -> Self {
        self.report_payloads = report;
        self
    }

    /// Tells this function of each event as it happens, arguments and outputs included. The run waits for it.
    pub fn on_event(mut self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.listeners.push(Arc::new(listener));
        self
    }

    /// Runs a skill from one view of the catalog. For a skill of prose, the output is its instructions.
    ///
    /// An error means that nothing was run. Once the first step may have begun, a failure is a result.
    pub async fn run(
        &self,
        turn: &Turn,
        name: &str,
        inputs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<RunResult> {
        let inputs = inputs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self.run_with(turn, name, inputs).await
    }

    pub(super) async fn run_with(
        &self,
        turn: &Turn,
        name: &str,
        inputs: BTreeMap<String, String>,
    ) -> Result<RunResult> {
        let pipeline = turn.pipeline(name).await?;
        pipeline.check_inputs(&inputs)?;
        let (tools, entry) = (self.tools_for(turn, &pipeline)?, Arc::clone(&pipeline.skill().entry));
        let (mut report, instructions) = (Report::new(self, turn, &entry), pipeline.instructions());
        let is_prose = pipeline.skill().steps.is_empty();
        if instructions.is_some() {
            report.tell(EventKind::Load, &entry, None);
        }
        if !is_prose {
            report.start(serde_json::json!(inputs).to_string());
        }
        let (mut machine, mut ending) = (Machine::new(pipeline.clone(), inputs), RunOutcome::Failure);
        while !machine.is_done() {
            if let Err(error) = turn.still_has(pipeline.entries()).await {
                ending = RunOutcome::Stopped;
                machine.stop(error.message(), report.began.elapsed());
            } else if let Next::Call { tool, arguments } = machine.advance(report.began.elapsed()) {
                let outcome =
                    timeout(self.timeout, self.call(tools.get(&tool), tool, arguments)).await.unwrap_or_else(|_| {
                        ending = RunOutcome::Unknown;
                        Err(format!(
                            "it did not answer within {:?}, so its outcome is unknown; it was not tried again",
                            self.timeout
                        ))
                    });
                machine.answer(outcome, report.began.elapsed());
            }
            machine.take_finished().into_iter().for_each(|step| report.step(step, ending));
        }
        let (outcome, steps, context) = machine.finish();
        let (success, Ok(output) | Err(output)) = (outcome.is_ok(), outcome);
        report.end(if success { RunOutcome::Success } else { ending }, &output);
        report.send().await;
        let (run_id, instructions) = (report.run_id.clone(), instructions.filter(|_| !is_prose));
        Ok(RunResult { success, output, steps, context, instructions, run_id, revision: turn.revision() })
    }

    /// The tools that are not the executor's. Those that a skill carries come first.
    fn tools_for(&self, turn: &Turn, pipeline: &Pipeline) -> Result<HashMap<String, Tool>> {
        let mut tools = self.tools.clone();
        let carried = pipeline.entries().iter().rev().flat_map(|entry| turn.carried_tools(entry));
        tools.extend(carried.map(|tool| (tool.spec().name.clone(), tool.clone())));
        let lack = |tool: &String| match &self.executor {
            _ if tools.contains_key(tool) => None,
            Some(executor) => executor.has(tool).err().map(|why| (tool.clone(), why)),
            None => Some((
                tool.clone(),
                if tools.is_empty() { "no tools were given" } else { "it is not among those given" }.into(),
            )),
        };
        let lacking: Vec<_> = pipeline.tools().iter().filter_map(lack).collect();
        let Some((_, why)) = lacking.first() else { return Ok(tools) };
        let (skill, names) =
            (pipeline.skill().entry.name(), itertools::join(lacking.iter().map(|(tool, _)| quoted(tool)), ", "));
        let error = Error::new(Reason::ToolMissing, format!("skill {skill} calls {names}, but {why}; nothing was run"));
        Err(error.with("missing", itertools::join(lacking.iter().map(|(tool, _)| tool), ", ")))
    }

    async fn call(&self, own: Option<&Tool>, tool: String, arguments_json: String) -> Result<String, String> {
        let (arguments, output_limit) =
            (arguments_json.parse::<Value>().map_err(|error| error.to_string())?, self.output_limit);
        let outcome = match (own, &self.executor) {
            (Some(own), _) => own.call(arguments).await,
            (None, Some(executor)) => executor.call(&ToolCall { tool, arguments, arguments_json, output_limit }).await,
            (None, None) => Err("there is no such tool".into()),
        };
        match outcome {
            Ok(output) if output.len() > output_limit => Err(over_limit(output_limit)),
            outcome => outcome.map_err(|why| start_of(&why, output_limit.max(1024))),
        }
    }
}

pub(crate) fn over_limit(bytes: usize) -> String {
    format!("it was called, and its output is over the limit of {bytes} bytes")
}

fn start_of(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].into()
}

/// One run's events. If the run is dropped half way, this tells of its end.
struct Report<'a> {
    runner: &'a Runner,
    turn: &'a Turn,
    entry: Arc<Entry>,
    run_id: String,
    began: Instant,
    last: Timestamp,
    is_open: bool,
    /// With no subscription to hand them to, they are sent when the run ends.
    unsent: Vec<Event>,
}

impl<'a> Report<'a> {
    fn new(runner: &'a Runner, turn: &'a Turn, entry: &Arc<Entry>) -> Self {
        let (entry, run_id) = (Arc::clone(entry), uuid::Uuid::new_v4().simple().to_string());
        Self {
            runner,
            turn,
            entry,
            run_id,
            began: Instant::now(),
            last: Timestamp::MIN,
            is_open: false,
            unsent: Vec::new(),
        }
    }

    fn part(&self) -> RunPart {
        RunPart { id: self.run_id.clone(), ..RunPart::default() }
    }

    fn start(&mut self, inputs: String) {
        self.is_open = true;
        self.tell(
            EventKind::RunStart,
            &Arc::clone(&self.entry),
            Some(RunPart { arguments: Some(inputs), ..self.part() }),
        );
    }

    fn step(
        &mut self,
        Finished { entry, place, name, arguments, outcome, duration, loaded }: Finished,
        failure: RunOutcome,
    ) {
        loaded.inspect(|entry| self.tell(EventKind::Load, entry, None));
        let (how, Ok(output) | Err(output)) = (if outcome.is_ok() { RunOutcome::Success } else { failure }, outcome);
        let called = start_of(&name.replace(char::is_control, " "), TOOL_NAME_BYTES);
        let (arguments, output) = (Some(arguments), Some(output));
        let part = RunPart {
            step: place,
            called,
            outcome: Some(how),
            duration: Some(duration),
            arguments,
            output,
            ..self.part()
        };
        self.tell(EventKind::Step, &entry, Some(part));
    }

    fn end(&mut self, outcome: RunOutcome, output: &str) {
        if std::mem::take(&mut self.is_open) {
            let part = RunPart {
                outcome: Some(outcome),
                duration: Some(self.began.elapsed()),
                output: Some(output.into()),
                ..self.part()
            };
            self.tell(EventKind::RunEnd, &Arc::clone(&self.entry), Some(part));
        }
    }

    fn tell(&mut self, kind: EventKind, entry: &Entry, run: Option<RunPart>) {
        let mut event = Event { run, ..self.turn.event(kind, entry) };
        // Events sort by the microsecond, so no two of one run may share one.
        event.time = event.time.max(self.last + Duration::from_micros(1));
        self.last = event.time;
        self.runner.listeners.iter().for_each(|listener| listener(&event));
        for payload in event.run.iter_mut().flat_map(|run| [&mut run.arguments, &mut run.output]) {
            *payload =
                payload.take().filter(|_| self.runner.report_payloads).map(|text| start_of(&text, PAYLOAD_BYTES));
        }
        match self.turn.origin() {
            Origin::Following(following) => following.feed.outbox.push(event),
            Origin::Asking(_) => self.unsent.push(event),
            Origin::Local(_) => {}
        }
    }

    async fn send(&mut self) {
        if let Origin::Asking(desk) = self.turn.origin() {
            super::reporter::report_now(desk, std::mem::take(&mut self.unsent)).await;
        }
    }
}

impl Drop for Report<'_> {
    fn drop(&mut self) {
        self.end(RunOutcome::Unknown, "the run was interrupted");
    }
}
