//! The one task that changes the state: decide, append, sync, publish, answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::MissedTickBehavior;

use super::Write;
use super::published::Published;
use crate::catalog::{Outcome, Scope, Written};
use crate::error::{Error, Reason, Result};
use crate::skill::{Digest, Hasher, code};
use crate::state::{Blobs, Quota, State};
use crate::store::{Journal, Pending, Provenance, Receipt};

/// The most writes that share one sync.
pub(super) const GROUP_JOBS: usize = 256;
/// How often an idle writer looks at the store's head, which also reopens a store that has failed.
const POLL: Duration = Duration::from_secs(1);

pub(super) struct Job {
    pub write: Write,
    pub answer: oneshot::Sender<Result<Written>>,
}

pub(super) struct Writer {
    journal: Arc<Journal>,
    published: Arc<Published>,
    quota: Quota,
    /// Set once a write has failed. Until the store is reopened, it may hold that write or not.
    failure: Option<Error>,
}

impl Writer {
    pub fn new(journal: Arc<Journal>, published: Arc<Published>, quota: Quota) -> Self {
        Self { journal, published, quota, failure: None }
    }

    pub async fn run(mut self, mut queue: mpsc::Receiver<Job>) {
        let mut poll = tokio::time::interval(POLL);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut jobs = Vec::new();
        loop {
            tokio::select! {
                count = queue.recv_many(&mut jobs, GROUP_JOBS) => {
                    if count == 0 {
                        return;
                    }
                    let outcome = match self.failure.clone() {
                        Some(failure) => Err(failure),
                        None => self.commit(&jobs).await,
                    };
                    // A refusal may rest on a change that was then not stored, so all fail together.
                    let answers = outcome.unwrap_or_else(|error| vec![Err(self.fail(error)); count]);
                    for (job, answer) in jobs.drain(..).zip(answers) {
                        let _ = job.answer.send(answer);
                    }
                }
                _ = poll.tick() => match self.catch_up().await {
                    Ok(()) => {
                        self.failure = None;
                        self.published.notice(code::STORE_UNWRITABLE, None);
                    }
                    Err(error) => drop(self.fail(error)),
                },
            }
        }
    }

    fn fail(&mut self, error: Error) -> Error {
        self.published.notice(
            code::STORE_UNWRITABLE,
            Some(format!("{error}; writes are refused until it recovers, and reads go on")),
        );
        self.failure = Some(error.clone());
        error
    }

    async fn catch_up(&self) -> Result<()> {
        let known = self.published.state();
        let state = self.journal.catch_up(&known).await?;
        if state.head != known.head {
            self.published.publish(state, vec![Scope::Firm]);
        }
        Ok(())
    }

    /// Decides each job against a state that has the earlier ones, and commits them with one sync.
    async fn commit(&self, jobs: &[Job]) -> Result<Vec<Result<Written>>> {
        let ids: Vec<_> = jobs.iter().map(|job| receipt_id(&job.write)).collect();
        loop {
            let mut pending = Pending::on(State::clone(&self.published.state()));
            let asked: Vec<_> = ids.iter().flatten().copied().collect();
            let mut receipts: HashMap<_, _> = self.journal.receipts(pending.time, &asked).await?.into_iter().collect();
            let mut answers = Vec::with_capacity(jobs.len());
            for (Job { write, .. }, id) in jobs.iter().zip(&ids) {
                let request = write.request.as_ref().map(|(_, request)| *request).unwrap_or_default();
                let decided = match id.and_then(|id| receipts.get(&id)) {
                    Some(receipt) if receipt.request == request => Ok((*receipt, Vec::new())),
                    Some(_) => Err(Error::new(
                        Reason::RequestIdReused,
                        "this request id was used for another request; use a new one",
                    )),
                    None => self.decide(write, request, &mut pending).await.inspect(|(receipt, _)| {
                        if let Some(id) = id {
                            pending.file_receipt(id, receipt);
                            receipts.insert(*id, *receipt);
                        }
                    }),
                };
                answers.push(decided.map(|(receipt, warnings)| written(write, receipt, warnings)));
            }
            if self.journal.commit(&mut pending).await? {
                self.published.publish(pending.state, pending.reach);
                return Ok(answers);
            }
            self.catch_up().await?;
        }
    }

    async fn decide(&self, write: &Write, request: Digest, pending: &mut Pending) -> Result<(Receipt, Vec<String>)> {
        pending.state.permit(&write.actor, pending.time, write.command.act())?;
        let mut blobs = Blobs::new();
        for digest in write.command.reads(&pending.state) {
            let bytes = match pending.blob(&digest) {
                Some(bytes) => bytes,
                None => self.journal.blob(digest).await?,
            };
            blobs.insert(digest, bytes);
        }
        let mut decision = write.command.decide(&pending.state, &blobs, self.quota)?;
        let (applied, content_digest) = (!decision.edits.is_empty(), decision.content_digest);
        let warnings = std::mem::take(&mut decision.warnings);
        if applied {
            let provenance =
                Provenance { actor: &write.actor.name(), action: write.command.action(), reason: &write.reason };
            pending.push(&provenance, decision);
        }
        Ok((Receipt { request, applied, position: pending.state.head, content_digest }, warnings))
    }
}

/// Ids are apart for each actor, and for each desk too, since without tokens all desks are one actor.
fn receipt_id(write: &Write) -> Option<Digest> {
    let (id, _) = write.request.as_ref()?;
    let desk = write.command.desk().map_or("", |desk| desk.as_str());
    Some(Hasher::new("skilldesk request 1").texts(&[&write.actor.name(), desk, id]).finish())
}

fn written(write: &Write, receipt: Receipt, warnings: Vec<String>) -> Written {
    Written {
        outcome: if receipt.applied { Outcome::Applied } else { Outcome::Unchanged },
        revision: receipt.position.revision,
        cursor: write.command.desk().map(|desk| receipt.position.cursor(desk)),
        content_digest: receipt.content_digest,
        warnings,
    }
}
