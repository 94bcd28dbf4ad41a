//! Finds the runs of tool calls that a desk keeps making with success, and writes each as a skill. Pure.

mod arguments;
mod trace;

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use self::arguments::Parsed;
pub(crate) use self::trace::TRACE_BYTES;
pub use self::trace::{Trace, TraceCall, TracesAdded};
use crate::error::{Error, Result};
use crate::skill::limits::{MANIFEST_BYTES, NAME_CHARS};
use crate::skill::{Digest, SkillName, normalise, toml_file};

/// How many of a desk's newest traces are mined, and the most bytes that they may come to.
pub(crate) const WINDOW: usize = 10_000;
pub(crate) const WINDOW_BYTES: usize = 256 << 20;
const SHORTEST: usize = 2;
const LONGEST: usize = 4;
const HASH_DIGITS: usize = 8;
const TAG: &str = "auto-discovered";

/// Which runs of tools to keep. Start from the default.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MineOptions {
    /// The fewest different traces that a run must be in. 3 by default.
    pub min_count: u32,
    /// The least that their mean outcome may be. 0.5 by default.
    pub min_outcome: f64,
}

impl Default for MineOptions {
    fn default() -> Self {
        Self { min_count: 3, min_outcome: 0.5 }
    }
}

impl MineOptions {
    pub(crate) fn check(&self) -> Result<()> {
        let is_valid = self.min_count > 0 && (0.0..=1.0).contains(&self.min_outcome);
        is_valid
            .then_some(())
            .ok_or_else(|| Error::invalid("the least count is 1 or more, and the least outcome is from 0 to 1"))
    }
}

/// A skill that mining suggests.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Mined {
    /// The tools' names joined by hyphens, with a hash if that is too long or is taken.
    pub name: SkillName,
    /// The tools, in order.
    pub tools: Vec<String>,
    /// How many traces have them.
    pub count: u32,
    /// The mean outcome of those traces.
    pub outcome: f64,
    /// Whether the desk has met these steps before.
    pub state: MinedState,
    /// The skill, as a `skill.toml`.
    pub toml: String,
}

/// Whether a desk has met a mined skill's steps before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MinedState {
    /// It has not, so it can be proposed.
    New,
    /// A skill has them, or had them once.
    Present,
    /// A proposal of them waits.
    Pending,
    /// A proposal of them was rejected.
    Rejected,
    /// A state that only a newer server knows.
    Other,
}

/// The skills and proposals that a desk has or has had.
#[derive(Default)]
pub(crate) struct Known {
    pub names: HashSet<SkillName>,
    /// By the tools that the steps call.
    pub runs: HashMap<Vec<String>, (SkillName, MinedState)>,
    /// Purged proposals, whose steps are known no more.
    pub erased: HashSet<SkillName>,
}

/// One run of tools, over all the traces.
#[derive(Default)]
struct Tally {
    /// The trace and the call at which each occurrence begins.
    places: Vec<(usize, usize)>,
    traces: u32,
    outcomes: f64,
    stands_alone: bool,
}

/// The runs that are kept, best first.
fn frequent(traces: &[Trace], options: &MineOptions) -> Vec<(Vec<String>, Tally)> {
    let (mut tool_ids, mut run_ids, mut tallies) = (HashMap::new(), HashMap::new(), Vec::<(usize, Tally)>::new());
    // For each trace, call and length: the run that begins there.
    let mut runs_at = Vec::new();
    for (index, trace) in traces.iter().enumerate() {
        let mut id = |name| {
            let next = tool_ids.len() as u32 + 1;
            *tool_ids.entry(name).or_insert(next)
        };
        let ids = trace.tools.iter().map(|call| id(&call.name)).collect_vec();
        let mut here = vec![[None; LONGEST + 1]; ids.len()];
        for (length, (start, window)) in
            (SHORTEST..=LONGEST).flat_map(|length| ids.windows(length).enumerate().map(move |one| (length, one)))
        {
            let key = window.iter().fold(0_u128, |key, id| key << 32 | u128::from(*id));
            let run = *run_ids.entry(key).or_insert(tallies.len());
            tallies.extend((run == tallies.len()).then(|| (length, Tally::default())));
            let tally = &mut tallies[run].1;
            if tally.places.last().is_none_or(|(last, _)| *last != index) {
                (tally.traces, tally.outcomes) = (tally.traces + 1, tally.outcomes + trace.outcome);
            }
            tally.places.push((index, start));
            here[start][length] = Some(run);
        }
        runs_at.push(here);
    }
    // The slack keeps a mean that equals the threshold from failing by rounding.
    let is_kept = |tally: &Tally| {
        tally.traces >= options.min_count && tally.outcomes / f64::from(tally.traces) >= options.min_outcome - 1e-9
    };
    let kept = tallies.iter().map(|(_, tally)| is_kept(tally)).collect_vec();
    for (length, tally) in tallies.iter_mut().filter(|(_, tally)| is_kept(tally)) {
        let is_inside_another = |&(trace, start): &(usize, usize)| {
            let mut around = (*length + 1..=LONGEST)
                .flat_map(|longer| ((start + *length).saturating_sub(longer)..=start).map(move |from| (from, longer)));
            around.any(|(from, longer)| runs_at[trace][from][longer].is_some_and(|run| kept[run]))
        };
        tally.stands_alone = !tally.places.iter().all(is_inside_another);
    }
    let named = tallies.into_iter().filter(|(_, tally)| tally.stands_alone).map(|(length, tally)| {
        let (trace, start) = tally.places[0];
        (traces[trace].tools[start..start + length].iter().map(|call| call.name.clone()).collect_vec(), tally)
    });
    named
        .sorted_by(|a, b| b.1.outcomes.total_cmp(&a.1.outcomes).then(b.0.len().cmp(&a.0.len())).then(a.0.cmp(&b.0)))
        .collect()
}

/// The plain name if it fits, and then ones with a hash of the tools.
fn names(tools: &[String]) -> impl Iterator<Item = SkillName> {
    let plain = normalise(&tools.join("-"));
    let stem: String = plain.chars().take(NAME_CHARS - HASH_DIGITS - 1).collect();
    let hashed = move |attempt| {
        normalise(&format!("{stem}-{:.HASH_DIGITS$}", Digest::of(format!("{attempt}\0{}", tools.join("\0")))))
    };
    [plain].into_iter().chain((0..100).map(hashed)).filter_map(|name| SkillName::exact(&name).ok())
}

pub(crate) fn mine(traces: &[Trace], options: &MineOptions, mut known: Known) -> Vec<Mined> {
    let (parsed, mut mined) = (Parsed::of(traces), Vec::new());
    for (tools, tally) in frequent(traces, options) {
        let before = known
            .runs
            .remove(&tools)
            .or_else(|| Some((names(&tools).take(2).find(|name| known.erased.contains(name))?, MinedState::Rejected)));
        let fresh = || Some((names(&tools).find(|name| known.names.insert(name.clone()))?, MinedState::New));
        let Some((name, state)) = before.or_else(fresh) else { continue };
        let description = format!("Calls {}.", tools.join(", then "));
        let toml = toml_file::write(&name, &description, &[TAG], &parsed.steps(&tools, &tally.places));
        let outcome = (tally.outcomes / f64::from(tally.traces) * 1e9).round() / 1e9;
        mined.extend((toml.len() as u64 <= MANIFEST_BYTES).then_some(Mined {
            name,
            tools,
            count: tally.traces,
            outcome,
            state,
            toml,
        }));
    }
    mined
}

#[cfg(test)]
mod tests;
