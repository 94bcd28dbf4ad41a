//! Follows one open watch stream: applies its updates and heartbeats, and acks them.

use std::collections::BTreeMap;
use std::time::Duration;

use imbl::OrdMap;
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tonic::Streaming;

use super::{SaveCause, Snapshot, SubscriptionState, WatchTask};
use crate::client::catalog::decode_skills;
use crate::client::transport::stream_ended;
use crate::error::Result;
use crate::model::api::{MISSED_HEARTBEATS, longest_gap};
use crate::model::catalog::{HiddenReason, Resolved, Revision};
use crate::model::skill::SkillName;
use crate::wire::pb::watch_request::Request;
use crate::wire::pb::watch_response::Response;
use crate::wire::{pb, skill_name};

/// An ack waits this long, so that a burst of updates costs only one, and so that the server has sent a change to a whole
/// fleet before it must read the first desks' acks. docs/performance.md has the figure.
const ACK_DELAY: Duration = Duration::from_millis(250);

pub(super) struct OpenWatch {
    pub requests: mpsc::UnboundedSender<pb::WatchRequest>,
    pub responses: Streaming<pb::WatchResponse>,
    pub opened: Timestamp,
    pub progress: WatchProgress,
}

/// What has been sent and received on one stream.
#[derive(Default)]
pub(super) struct WatchProgress {
    /// The server's heartbeat interval. The first heartbeat means that the stream has caught up and may ack.
    pub heartbeat: Option<Duration>,
    /// While an update is arriving: the skills, with its chunks so far applied.
    partial: Option<OrdMap<SkillName, Resolved>>,
    /// Set while a revocation waits for its ack, which is then sent without [`ACK_DELAY`].
    is_urgent: bool,
    /// Set while the disk cache may still have an older catalog. Nothing is acked meanwhile.
    pub is_unsaved: bool,
    /// The generation that was last acked, and the skills that the ack reported as hidden for unmet needs.
    last_ack: Option<(u64, Vec<pb::HiddenSkill>)>,
    /// The synced folders that the stream's start named, each with the last report that was sent for it.
    pub folders: BTreeMap<u64, Option<pb::WatchFolderReport>>,
    /// The dead subscribers that the stream's start named. Their markers are removed once the server has answered.
    pub ended_subscribers: Vec<String>,
    /// The disk cache's cursor before the stream was opened.
    pub cursor_on_disk: Option<String>,
}

impl OpenWatch {
    pub fn send(&self, request: Request) {
        // If the stream is gone, reading it will say why.
        let _ = self.requests.send(pb::WatchRequest { request: Some(request) });
    }
}

impl WatchTask {
    /// Returns an error when the stream fails, and `Ok` when a new stream is needed to register a new folder.
    pub(super) async fn follow(&mut self, stream: &mut OpenWatch) -> Result<()> {
        let client = self.desk.client.clone();
        // The monotonic clock times out a silent stream. Only the wall clock also counts a suspension.
        let mut heard = Instant::now();
        let mut last_message = None;
        let mut ack_due = None;
        let mut folders = self.folders.subscribe();
        folders.mark_changed();
        loop {
            // Until the first heartbeat, the stream may be queueing behind a whole fleet.
            let heartbeat = stream.progress.heartbeat;
            let timeout = heartbeat.unwrap_or(client.0.timeout).saturating_mul(MISSED_HEARTBEATS);
            tokio::select! {
                biased;
                () = sleep_until(ack_due.unwrap_or(heard)), if ack_due.is_some() && heartbeat.is_some() => {
                    ack_due = None;
                    self.ack(stream, self.snapshot());
                    continue;
                }
                message = stream.responses.message() => {
                    let message = message.map_err(|status| client.error_from(status))?.ok_or_else(stream_ended)?;
                    self.receive(stream, message, last_message.replace(Timestamp::now())).await?;
                    heard = Instant::now();
                }
                Some(()) = async { self.manual_acks.as_mut()?.changed().await.ok() } => {}
                Ok(()) = folders.changed() => {
                    if folders.borrow_and_update().keys().any(|number| !stream.progress.folders.contains_key(number)) {
                        return Ok(());
                    }
                }
                () = sleep(timeout.saturating_sub(heard.elapsed())) => return Err(client.timed_out(timeout)),
            }
            let now = Instant::now();
            ack_due = Some(if stream.progress.is_urgent { now } else { ack_due.unwrap_or(now + ACK_DELAY) });
        }
    }

    /// Applies one message, and saves the result. `previous` is when the message before it arrived.
    async fn receive(
        &self,
        stream: &mut OpenWatch,
        message: pb::WatchResponse,
        previous: Option<Timestamp>,
    ) -> Result<()> {
        if let Some(Response::Checkpoint(checkpoint)) = &message.response {
            self.witness.check(checkpoint.clone(), self.disk.as_ref()).await?;
        }
        let progress = &mut stream.progress;
        if let Some(Response::Heartbeat(beat)) = &message.response {
            let interval = beat.interval.and_then(|interval| interval.try_into().ok());
            progress.heartbeat = Some(interval.unwrap_or(Duration::from_secs(10)));
        }
        // After a long gap the message may have sat in a buffer while this process was suspended, so it confirms
        // nothing about the present. Until the interval is known, the catalog is fresh as of the stream's opening.
        let mut confirmed = stream.opened;
        if let Some((limit, previous)) = progress.heartbeat.map(longest_gap).zip(previous) {
            confirmed = Timestamp::now();
            if Duration::try_from(confirmed.duration_since(previous)).is_ok_and(|gap| gap > limit) {
                return Err(self.desk.client.timed_out(limit));
            }
        }
        if let (Some(cause), Some(disk)) = (self.apply(progress, message, confirmed)?, &self.disk) {
            // Saving comes before the ack, so that a confirmed revocation cannot come back with a restart.
            // The flag is set first, since a close may cancel the save.
            progress.is_unsaved = true;
            progress.is_unsaved = !disk.save(self.snapshot(), cause).await;
            disk.remove_markers(std::mem::take(&mut progress.ended_subscribers)).await;
        }
        Ok(())
    }

    /// Publishes a new snapshot, unless the message is a chunk with more to follow. Then it returns `None`.
    fn apply(
        &self,
        progress: &mut WatchProgress,
        message: pb::WatchResponse,
        confirmed: Timestamp,
    ) -> Result<Option<SaveCause>> {
        let mut next = self.snapshot();
        let (revision, cursor, cause) = match message.response {
            None | Some(Response::Checkpoint(_)) => return Ok(None),
            Some(Response::Heartbeat(beat)) => (beat.revision, beat.cursor, SaveCause::Heartbeat),
            Some(Response::Update(chunk)) => {
                progress.is_urgent |= chunk.urgent;
                let base = if chunk.snapshot { OrdMap::new() } else { next.skills };
                let mut skills = progress.partial.take().unwrap_or(base);
                for resolved in decode_skills(chunk.upserted, chunk.hidden)? {
                    skills.insert(resolved.name().clone(), resolved);
                }
                for name in &chunk.removed {
                    skills.remove(&skill_name(name)?);
                }
                if !chunk.last {
                    progress.partial = Some(skills);
                    self.state.send_modify(|state| {
                        if let SubscriptionState::Starting { heard, .. } = state {
                            *heard = Some(Instant::now());
                        }
                    });
                    return Ok(None);
                }
                next.skills = skills;
                next.generation += 1;
                next.resets += u64::from(chunk.reset || chunk.revision < next.revision.0);
                next.revocations += u64::from(progress.is_urgent || chunk.snapshot);
                let cause = match chunk.snapshot {
                    true => SaveCause::WholeCatalog { cursor_on_disk: progress.cursor_on_disk.take() },
                    false => SaveCause::Update,
                };
                (chunk.revision, chunk.cursor, cause)
            }
        };
        // A new folder is written only from an update that knows of it, so its registration counts as an update.
        if progress.folders.keys().any(|number| !next.folders.contains(number)) {
            next.folders = progress.folders.keys().copied().collect();
            next.generation += 1;
        }
        let next = Snapshot { revision: Revision(revision), cursor: Some(cursor.into()), confirmed, ..next };
        let before = self.state.send_replace(SubscriptionState::Live(next));
        if before.error().is_some() && before.snapshot().is_ok() {
            tracing::info!("reconnected at revision {revision}");
        }
        Ok(Some(cause))
    }

    /// Sends the folders' reports and an ack. A folder's close goes last, since the coordinator then stops updating
    /// its row, which must have what the ack says that this machine hides.
    pub(super) fn ack(&self, stream: &mut OpenWatch, newest: Snapshot) {
        self.report_folders(stream, |report| pb::WatchFolderReport { closed: false, emptied: false, ..report });
        self.ack_in_use(stream, newest);
        self.report_folders(stream, |report| report);
    }

    /// Acks the snapshot that is in use, unless this stream has already acked it.
    fn ack_in_use(&self, stream: &mut OpenWatch, newest: Snapshot) {
        // A program that has acked the newest generation acks `newest`, whose cursor heartbeats may have moved on.
        let manual = self.manual_acks.as_ref().map(|acked| acked.borrow().clone());
        let lagging = manual.filter(|acked| acked.generation != newest.generation);
        stream.progress.is_urgent &= lagging.is_some() || stream.progress.partial.is_some();
        let in_use = lagging.unwrap_or(newest);
        let Some(cursor) = in_use.cursor.clone().filter(|_| !stream.progress.is_unsaved) else { return };
        let hidden = in_use.catalog(&self.desk, false).hidden.into_iter();
        let unmet = hidden.filter(|hidden| hidden.reason == HiddenReason::Needs).map(pb::HiddenSkill::from);
        let ack = (in_use.generation, unmet.collect::<Vec<_>>());
        if stream.progress.last_ack.as_ref() != Some(&ack) {
            stream.send(Request::Ack(pb::WatchAck { cursor: cursor.into(), hidden: ack.1.clone() }));
            stream.progress.last_ack = Some(ack);
        }
    }

    /// Sends each folder's report that has changed, and unregisters the folders that have reported their close.
    fn report_folders(&self, stream: &mut OpenWatch, amend: fn(pb::WatchFolderReport) -> pb::WatchFolderReport) {
        self.folders.send_if_modified(|registry| {
            registry.retain(|number, folder| {
                let Some(sent) = stream.progress.folders.get_mut(number) else { return true };
                let report = amend(folder.report.clone());
                if sent.replace(report.clone()).as_ref() != Some(&report) {
                    stream.send(Request::Folder(report.clone()));
                }
                !report.closed
            });
            false
        });
    }
}
