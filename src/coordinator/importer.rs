//! Follows the roots: decides when to scan, and turns each scan into at most one change.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::time::{sleep, sleep_until};

use super::{Actor, Coordinator, Write, stopping};
use crate::catalog::{Revision, Written};
use crate::error::Result;
use crate::state::Command;
use crate::store::Journal;
use crate::workspace::{Events, Hints, Plan, Roots, RootsReport, Scan, Scanner, plan};

/// A scan waits for events to pause this long.
const QUIET: Duration = Duration::from_millis(40);
/// However steady the writing, a scan waits no longer than this.
const PATIENCE: Duration = Duration::from_secs(1);
/// A skill must be gone for this long to be removed. Editors save by renaming the old file away.
const SECOND_LOOK: Duration = Duration::from_millis(300);
/// How often the roots' own paths are resolved again.
const ANCHOR_POLL: Duration = Duration::from_millis(250);
/// How soon a scan that could not be stored is tried again.
const RETRY: Duration = Duration::from_secs(2);
/// How many bytes are gathered before they go to the store.
const STAGE_BYTES: usize = 2 << 20;

pub(crate) struct ImporterConfig {
    pub roots: Roots,
    pub scan_interval: Duration,
    pub use_events: bool,
}

/// The parts that do blocking I/O. They move to a blocking thread for each use.
struct Eyes {
    scanner: Scanner,
    events: Events,
}

pub(crate) struct Importer {
    coordinator: Arc<Coordinator>,
    eyes: Option<Eyes>,
    hints: Arc<Hints>,
    scan_interval: Duration,
}

impl Importer {
    /// Imports the roots once. On an empty store, a root that cannot be read is an error.
    pub async fn start(coordinator: Arc<Coordinator>, config: ImporterConfig) -> Result<Self> {
        let eyes = Eyes { scanner: Scanner::new(config.roots, false), events: Events::new(config.use_events) };
        let hints = Arc::clone(&eyes.events.hints);
        let mut importer = Self { coordinator, eyes: Some(eyes), hints, scan_interval: config.scan_interval };
        let is_empty = importer.coordinator.state().head.revision == Revision(0);
        let imported = async {
            let (scan, plan) = importer.look(true, false).await?;
            if let Some((_, error)) = scan.failed.first().filter(|_| is_empty) {
                return Err(error.clone());
            }
            importer.commit(scan, plan, Actor::Importer, String::new()).await
        };
        match imported.await {
            Err(error) if is_empty => return Err(error),
            Err(error) => tracing::error!(%error, "cannot import the roots; serving what the store has"),
            Ok(_) => {}
        }
        Ok(importer)
    }

    /// Follows the roots until it is dropped.
    pub async fn run(mut self) {
        let mut next_full = Instant::now() + self.scan_interval;
        loop {
            tokio::select! {
                () = self.hints.arrival() => {}
                () = sleep_until(next_full.min(Instant::now() + ANCHOR_POLL).into()) => {}
            }
            let full = Instant::now() >= next_full;
            let due = full || self.hints.last().is_some();
            if !due && self.with_eyes(|eyes| eyes.events.roots_moved(&eyes.scanner)).await != Ok(true) {
                continue;
            }
            let imported = async {
                let (scan, plan) = self.look(full, false).await?;
                self.commit(scan, plan, Actor::Importer, String::new()).await
            };
            match imported.await {
                Ok(_) if full => next_full = Instant::now() + self.scan_interval,
                Ok(_) => {}
                Err(error) => {
                    tracing::error!(%error, "cannot import the roots; trying again shortly");
                    next_full = Instant::now() + RETRY;
                }
            }
        }
    }

    async fn with_eyes<T: Send + 'static>(&mut self, work: impl FnOnce(&mut Eyes) -> T + Send + 'static) -> Result<T> {
        let mut eyes = self.eyes.take().ok_or_else(stopping)?;
        let (value, eyes) = match tokio::task::spawn_blocking(move || (work(&mut eyes), eyes)).await {
            Ok(done) => done,
            Err(error) => std::panic::resume_unwind(error.try_into_panic().map_err(|_| stopping())?),
        };
        self.eyes = Some(eyes);
        Ok(value)
    }

    /// Scans until the roots hold still, or patience runs out.
    async fn look(&mut self, full: bool, accept_removals: bool) -> Result<(Scan, Plan)> {
        let deadline = Instant::now() + PATIENCE;
        let mut seen_gone = None::<BTreeSet<_>>;
        loop {
            while let Some(quiet) =
                self.hints.last().map(|last| deadline.min(last + QUIET)).filter(|at| *at > Instant::now())
            {
                sleep_until(quiet.into()).await;
            }
            let (journal, shared) =
                (Arc::clone(&self.coordinator.journal), Arc::clone(&self.coordinator.state().shared));
            let scanned = self.with_eyes(move |eyes| {
                let scan = eyes.scan(full, &journal)?;
                let mut plan = plan(&shared, &scan, accept_removals);
                if let unwatched @ 1.. = eyes.events.unwatched(&eyes.scanner) {
                    plan.report.problems.push(format!(
                        "{unwatched} folders cannot be watched, so only the periodic scan finds changes there; \
                         raise fs.inotify.max_user_watches"
                    ));
                }
                Ok::<_, crate::Error>((scan, plan))
            });
            let (scan, mut plan) = scanned.await??;
            let patient = Instant::now() < deadline;
            if patient && self.hints.last().is_some() {
                continue;
            }
            match &seen_gone {
                _ if plan.removals.is_empty() => {}
                Some(before) if plan.removals.is_subset(before) => {}
                // Writing never stops. What has only just gone waits for the next scan.
                Some(before) if !patient => {
                    plan.spare_all_but(before);
                    self.hints.again();
                }
                _ => {
                    seen_gone = Some(plan.removals);
                    sleep(SECOND_LOOK).await;
                    continue;
                }
            }
            return Ok((scan, plan));
        }
    }

    async fn commit(&mut self, scan: Scan, plan: Plan, actor: Actor, reason: String) -> Result<Written> {
        let Plan { edits, report, .. } = plan;
        let changed = edits.len();
        let command = Command::Scan { edits, commits: scan.commits };
        let written = self.coordinator.write(Write { actor, reason, request: None, command }).await?;
        if changed > 0 {
            tracing::info!(revision = %written.revision, changed, skills = scan.found.len(), "imported the roots");
        }
        let report = Arc::new(report);
        let before = std::mem::replace(&mut *self.coordinator.roots.write(), Arc::clone(&report));
        let told: HashSet<_> = complaints(&before).collect();
        for complaint in complaints(&report).filter(|complaint| !told.contains(complaint)) {
            tracing::warn!("{}", crate::error::printable(&complaint));
        }
        Ok(written)
    }
}

impl Eyes {
    fn scan(&mut self, full: bool, journal: &Journal) -> Result<Scan> {
        self.events.brief(&mut self.scanner);
        if full {
            self.scanner.doubt_all();
        }
        let stage = |blobs| Handle::current().block_on(journal.stage(blobs));
        let (mut gathered, mut bytes) = (Vec::new(), 0);
        let scan = self.scanner.scan(&mut |blob| {
            bytes += blob.bytes.len() + size_of_val(&blob);
            gathered.push(blob);
            if bytes < STAGE_BYTES {
                return Ok(());
            }
            bytes = 0;
            stage(std::mem::take(&mut gathered))
        });
        scan.and_then(|scan| stage(gathered).map(|()| scan)).inspect_err(|_| self.scanner.forget())
    }
}

fn complaints(report: &RootsReport) -> impl Iterator<Item = String> {
    let kept: HashSet<_> = report.kept.values().copied().collect();
    let skips = report.skipped.iter().enumerate().map(move |(index, skipped)| {
        let fate = if kept.contains(&index) { "serving the last good version of" } else { "skipped" };
        format!("{fate} {} ({}): {}", skipped.skip.location, skipped.skip.reason, skipped.skip.detail)
    });
    let held = report.held.iter().map(|(root, skills)| {
        format!("{root} has lost all its {skills} skills, which stay in service; if that is meant, run `skilldesk rescan --accept-removals`")
    });
    skips.chain(held).chain(report.problems.iter().cloned())
}
