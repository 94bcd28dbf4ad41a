//! Follows the roots: decides when to scan, and turns each scan into at most one change.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, sleep_until};

use super::{Coordinator, Stager, Write, stopping};
use crate::catalog::{Revision, Written};
use crate::error::Result;
use crate::skill::{AllowedSecrets, DeskName, Digest, Hasher, SkillName, SkipReason, code};
use crate::state::{Actor, Command, State, abridged};
use crate::workspace::{Events, Hints, Keep, Plan, Roots, RootsReport, Scan, Scanner, plan};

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

pub(crate) struct ImporterConfig {
    pub roots: Roots,
    pub scan_interval: Duration,
    pub use_events: bool,
}

/// A scan that someone asked for.
pub(super) struct Rescan {
    pub actor: Actor,
    pub reason: String,
    pub accept_removals: bool,
    pub answer: oneshot::Sender<Result<Written>>,
}

/// What a scan's knowledge of the store and of the files depends on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Terms {
    /// The last purge, which also erases bytes that were staged and never used.
    purged: Revision,
    forks: u64,
    /// A digest of the firm's allowed secrets. When they change, other files are skipped.
    allowed_secrets: Digest,
    /// Without an epoch another replica imports, and a scan stores nothing and only reports.
    epoch: Option<u64>,
}

impl Terms {
    fn of(state: &State, epoch: Option<u64>) -> Self {
        let allowed_secrets = Hasher::new("allowed secrets").texts(state.allowed_secrets()).finish();
        Self { purged: state.purges.revision, forks: state.forks, allowed_secrets, epoch }
    }

    /// Whether the change from `old` calls for a scan at once. A purge only changes how the next one is done.
    fn need_scan_after(self, old: Self) -> bool {
        Self { purged: old.purged, ..self } != old
    }
}

impl Coordinator {
    fn terms(&self) -> Terms {
        Terms::of(&self.state(), self.importing())
    }
}

/// The parts that do blocking I/O. They move to a blocking thread for each use.
struct Eyes {
    scanner: Scanner,
    events: Events,
    /// What it last scanned under. When that changes, bytes that it takes to be stored may not be.
    terms: Terms,
    /// What is under `desks/`, as of the start or the last rescan.
    desk_skills: Option<Vec<(Option<DeskName>, SkillName)>>,
}

pub(crate) struct Importer {
    coordinator: Arc<Coordinator>,
    eyes: Option<Eyes>,
    hints: Arc<Hints>,
    rescans: mpsc::Receiver<Rescan>,
    scan_interval: Duration,
    /// Whether the last scan read everything, and was stored.
    settled: bool,
    /// Those of the last scan.
    terms: Terms,
    /// The epoch under which the roots were last found to be no older than the log.
    trusted: Option<u64>,
}

impl Importer {
    /// Imports the roots once. On an empty store, a root that cannot be read is an error.
    pub async fn start(coordinator: Arc<Coordinator>, config: ImporterConfig) -> Result<Self> {
        let eyes = Eyes {
            scanner: Scanner::new(config.roots, Keep::Nothing),
            events: Events::new(config.use_events),
            desk_skills: None,
            terms: Terms::default(),
        };
        let (asker, rescans) = mpsc::channel(16);
        coordinator.rescans.get_or_init(|| asker);
        let hints = Arc::clone(&eyes.events.hints);
        let mut importer = Self {
            coordinator,
            eyes: Some(eyes),
            hints,
            rescans,
            scan_interval: config.scan_interval,
            settled: false,
            terms: Terms::default(),
            trusted: None,
        };
        let is_empty = importer.coordinator.state().head.revision == Revision(0);
        let imported = async {
            loop {
                importer.coordinator.claim_lease(false).await?;
                let (scan, plan) = importer.look(true, false).await?;
                if let Some((_, error)) = scan.failed.first().filter(|_| is_empty) {
                    return Err(error.clone());
                }
                // Until another replica's first import is in, this one would serve an empty catalog.
                if importer.terms.epoch.is_some() || plan.edits.is_empty() || plan.based_on > Revision(0) {
                    return importer.commit(scan, plan, Actor::Importer, String::new()).await;
                }
                sleep(SECOND_LOOK).await;
            }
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
                Some(rescan) = self.rescans.recv() => self.rescan(rescan).await,
                () = sleep_until(next_full.min(Instant::now() + ANCHOR_POLL).into()) => {}
            }
            let terms = self.coordinator.terms();
            let full = Instant::now() >= next_full || terms.need_scan_after(self.terms);
            let due = full || self.hints.last().is_some();
            if !due && self.with_eyes(|eyes| eyes.events.roots_moved(&eyes.scanner)).await != Ok(true) {
                continue;
            }
            // The periodic scan seldom finds anything, and most of its cost is in what follows the listing.
            if full
                && self.settled
                && terms == self.terms
                && self.hints.last().is_none()
                && self.with_eyes(|eyes| eyes.events.nothing_changed(&eyes.scanner)).await == Ok(true)
            {
                Arc::make_mut(&mut self.coordinator.roots.write()).scanned = Some(jiff::Timestamp::now());
                next_full = Instant::now() + self.scan_interval;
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

    async fn rescan(&mut self, Rescan { actor, reason, accept_removals, answer }: Rescan) {
        let scanned = async {
            self.with_eyes(|eyes| {
                eyes.scanner.forget();
                eyes.desk_skills = None;
            })
            .await?;
            self.coordinator.claim_lease(true).await?;
            self.trusted = self.coordinator.importing();
            let (scan, plan) = self.look(true, accept_removals).await?;
            let written = self.commit(scan, plan, actor, reason).await?;
            let report = Arc::clone(&self.coordinator.roots.read());
            Ok(Written { warnings: abridged(complaints(&self.coordinator, &report)), ..written })
        };
        let outcome = scanned.await;
        if outcome.is_err() {
            // The events that this scan took must not be lost with it.
            self.hints.again();
        }
        let _ = answer.send(outcome);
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
        self.settled = false;
        let deadline = Instant::now() + PATIENCE;
        let mut seen_gone = None::<BTreeSet<_>>;
        loop {
            while let Some(quiet) =
                self.hints.last().map(|last| deadline.min(last + QUIET)).filter(|at| *at > Instant::now())
            {
                sleep_until(quiet.into()).await;
            }
            self.terms = self.coordinator.terms();
            if self.terms.epoch.is_some() {
                // The last importer's last write must be in what the scan is compared with.
                self.coordinator.refresh().await?;
            }
            let (coordinator, state, terms) = (Arc::clone(&self.coordinator), self.coordinator.state(), self.terms);
            let terms = Terms::of(&state, terms.epoch);
            let scanned = self.with_eyes(move |eyes| {
                if std::mem::replace(&mut eyes.terms, terms) != terms {
                    eyes.scanner.forget();
                    eyes.scanner.banned = Arc::clone(&state.purges.shared_contents);
                    eyes.scanner.allowed_secrets = AllowedSecrets::listed(state.allowed_secrets());
                }
                let scan = eyes.scan(full, &coordinator)?;
                let mut plan = plan(&state, &scan, accept_removals);
                plan.based_on = state.head.revision;
                plan.report.scanned = Some(jiff::Timestamp::now());
                plan.report.roots = eyes.scanner.roots.clone();
                plan.report.desk_skills =
                    eyes.desk_skills.get_or_insert_with(|| plan.report.roots.desk_skills()).clone();
                if let unwatched @ 1.. = eyes.events.unwatched(&eyes.scanner) {
                    plan.report.warn(
                        code::NOT_WATCHED,
                        format!(
                            "{unwatched} folders cannot be watched, so only the periodic scan finds changes there; \
                         raise fs.inotify.max_user_watches"
                        ),
                    );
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
        let Plan { mut edits, report, based_on, .. } = plan;
        let (is_shared, epoch) = (self.coordinator.journal.is_shared(), self.terms.epoch);
        let mut superseded = None;
        // A replica that takes over may have an older checkout than the last importer had.
        if is_shared && epoch.is_some() && epoch != self.trusted {
            superseded = self.coordinator.journal.superseded(&scan.commits, based_on).await?;
            self.trusted = epoch.filter(|_| superseded.is_none() && scan.failed.is_empty());
        }
        if epoch.is_none() || superseded.is_some() {
            edits.clear();
        }
        let waits = |commit| {
            format!(
                "the roots are at commit {commit}, which the log shows was superseded; they are imported once they move on, or by `rescan`"
            )
        };
        self.coordinator.notice(code::COMMIT_SUPERSEDED, superseded.map(waits));
        let changed = edits.len();
        let command = Command::Scan { edits, commits: scan.commits, epoch: epoch.filter(|_| is_shared) };
        let written = self
            .coordinator
            .write(Write { actor, reason, request: None, force: false, command, prepared: based_on })
            .await?;
        // A file that could not be read may be readable next time, with no change to its listing.
        self.settled =
            scan.failed.is_empty() && !scan.skipped.iter().any(|skipped| skipped.skip.reason == SkipReason::Unreadable);
        if changed > 0 {
            tracing::info!(revision = %written.revision, changed, skills = scan.found.len(), "imported the roots");
        }
        let report = Arc::new(report);
        let before = std::mem::replace(&mut *self.coordinator.roots.write(), Arc::clone(&report));
        let told: HashSet<_> = complaints(&self.coordinator, &before).collect();
        for complaint in complaints(&self.coordinator, &report).filter(|complaint| !told.contains(complaint)) {
            tracing::warn!("{}", crate::error::printable(&complaint));
        }
        Ok(written)
    }
}

impl Eyes {
    fn scan(&mut self, full: bool, coordinator: &Coordinator) -> Result<Scan> {
        self.events.brief(&mut self.scanner);
        if full {
            self.scanner.doubt_all();
        }
        let (runtime, mut stager) = (Handle::current(), Stager::default());
        let stores = self.terms.epoch.is_some();
        let scan = self
            .scanner
            .scan(&mut |blob| if stores { runtime.block_on(stager.add(coordinator, blob)) } else { Ok(()) });
        scan.and_then(|scan| runtime.block_on(stager.flush(coordinator)).map(|()| scan))
            .inspect_err(|_| self.scanner.forget())
    }
}

fn complaints(coordinator: &Coordinator, report: &RootsReport) -> impl Iterator<Item = String> {
    let kept: HashSet<_> = report.kept.values().copied().collect();
    let skips = report.skipped.iter().enumerate().map(move |(index, skipped)| {
        let fate = if kept.contains(&index) { "serving the last good version of" } else { "skipped" };
        format!("{fate} {} ({}): {}", skipped.skip.location, skipped.skip.reason, skipped.skip.detail)
    });
    coordinator.root_warnings(report).into_iter().map(|warning| warning.detail).chain(skips)
}
