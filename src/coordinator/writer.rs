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
use crate::state::{Blobs, Command, Context, Edit, Quota, State};
use crate::store::{Census, Journal, Pending, Provenance, Receipt};

/// The most writes that share one sync.
pub(super) const GROUP_JOBS: usize = 256;
/// How often an idle writer looks at the store's head, which also reopens a store that has failed.
const POLL: Duration = Duration::from_secs(1);

pub(super) struct Job {
    pub write: Write,
    /// For a purge.
    pub census: Option<Box<Census>>,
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
                    let mut answers = Vec::with_capacity(count);
                    // A purge goes alone: nothing may refer to a blob between its census and its erasing.
                    for group in jobs.chunk_by_mut(|a, b| a.census.is_none() && b.census.is_none()) {
                        let outcome = match self.failure.clone() {
                            Some(failure) => Err(failure),
                            None => self.commit(group).await,
                        };
                        // A refusal may rest on a change that was then not stored, so all fail together.
                        answers.extend(outcome.unwrap_or_else(|error| vec![Err(self.fail(error)); group.len()]));
                    }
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
            self.journal.finish_purge(state.head.revision).await?;
            self.published.publish(state, vec![Scope::Firm]);
        }
        Ok(())
    }

    /// Decides each job against a state that has the earlier ones, and commits them with one sync.
    async fn commit(&self, jobs: &mut [Job]) -> Result<Vec<Result<Written>>> {
        let ids: Vec<_> = jobs.iter().map(|job| receipt_id(&job.write)).collect();
        loop {
            let mut pending = Pending::on(State::clone(&self.published.state()));
            let asked: Vec<_> = ids.iter().flatten().copied().collect();
            let mut receipts: HashMap<_, _> = self.journal.receipts(pending.time, &asked).await?.into_iter().collect();
            let mut answers = Vec::with_capacity(jobs.len());
            for (Job { write, census, .. }, id) in jobs.iter_mut().zip(&ids) {
                let request = write.request.as_ref().map(|(_, request)| *request).unwrap_or_default();
                let decided = match id.and_then(|id| receipts.get(&id)) {
                    Some(receipt) if receipt.request == request => Ok((*receipt, Vec::new())),
                    Some(_) => Err(Error::new(
                        Reason::RequestIdReused,
                        "this request id was used for another request; use a new one",
                    )),
                    None => self.decide(write, census.as_deref_mut(), request, &mut pending).await.inspect(
                        |(receipt, _)| {
                            if let Some(id) = id {
                                pending.file_receipt(id, receipt);
                                receipts.insert(*id, *receipt);
                            }
                        },
                    ),
                };
                answers.push(decided.map(|(receipt, warnings)| written(write, receipt, warnings)));
            }
            if self.journal.commit(&mut pending).await? {
                let head = pending.state.head.revision;
                if let ([Job { census: Some(census), .. }], false) = (&mut *jobs, pending.reach.is_empty()) {
                    self.journal.finish_purge(head).await?;
                    census.read_to(&self.journal, head).await?;
                    self.journal.erase_strays(census).await?;
                }
                self.published.publish(pending.state, pending.reach);
                return Ok(answers);
            }
            self.catch_up().await?;
        }
    }

    async fn decide(
        &self,
        write: &Write,
        census: Option<&mut Census>,
        request: Digest,
        pending: &mut Pending,
    ) -> Result<(Receipt, Vec<String>)> {
        pending.state.permit(&write.actor, pending.time, write.command.act())?;
        let mut blobs = Blobs::new();
        for digest in write.command.reads(&pending.state) {
            let bytes = match pending.blob(&digest) {
                Some(bytes) => bytes,
                None => self.journal.blob(digest).await?,
            };
            blobs.insert(digest, bytes);
        }
        if write.command.is_prepared() && pending.state.purges.revision > write.prepared {
            return Err(Error::new(
                Reason::Overtaken,
                "a skill was purged while this was under way, and nothing was done; try again",
            ));
        }
        let (purge, kept) = match census {
            Some(census) => census
                .read_to(&self.journal, pending.state.head.revision)
                .await
                .map(|()| census.purge(&write.reason))?
                .unzip(),
            None => (None, None),
        };
        let context = Context {
            actor: &write.actor,
            reason: &write.reason,
            time: pending.time,
            quota: self.quota,
            blobs: &blobs,
            purge: purge.map(Arc::new),
        };
        let mut decision = write.command.decide(&pending.state, &context)?;
        let outcome = match (&write.command, &decision.edits[..]) {
            (_, []) => Outcome::Unchanged,
            (Command::Own(_), [Edit::Proposal(_)]) => Outcome::Proposed,
            _ => Outcome::Applied,
        };
        let (content_digest, warnings) =
            (decision.content_digest, kept.flatten().into_iter().chain(decision.warnings.drain(..)).collect());
        if outcome != Outcome::Unchanged {
            let action = if outcome == Outcome::Proposed { "propose" } else { write.command.action() };
            pending.push(&Provenance { actor: &write.actor.name(), action, reason: &write.reason }, decision)?;
        }
        Ok((Receipt { request, outcome, position: pending.state.head, content_digest }, warnings))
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
        outcome: receipt.outcome,
        revision: receipt.position.revision,
        cursor: write.command.desk().map(|desk| receipt.position.cursor(desk)),
        content_digest: receipt.content_digest,
        warnings,
    }
}
