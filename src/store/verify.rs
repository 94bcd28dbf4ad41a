//! Checks the whole log: its chain, the rows that are served from, and the bytes that it refers to.

use std::collections::{BTreeMap, HashSet};

use prost::Message;

use super::pb::row::Thing;
use super::row_codec::references;
use super::{Journal, blob_codec, decode, digest_from, key, pb};
use crate::catalog::{Revision, Verification};
use crate::error::Result;
use crate::skill::Digest;
use crate::state::Position;

const RECORDS_AT_ONCE: usize = 256;
const MOST_FAULTS: usize = 100;

/// A check that is under way.
pub(crate) struct Verifier {
    /// The head when it began.
    end: Position,
    noted: Option<Digest>,
    pub found: Verification,
    checked: HashSet<Digest>,
    /// Blobs that the store lacks, and where each is first wanted. A later purge may account for one.
    lacking: BTreeMap<Digest, String>,
}

impl Verifier {
    pub fn new(end: Position, noted: Option<Digest>) -> Self {
        Self { end, noted, found: Verification::default(), checked: HashSet::new(), lacking: BTreeMap::new() }
    }

    /// Checks some more records. `false` once the check is over.
    pub async fn step(&mut self, journal: &Journal) -> Result<bool> {
        let left = (self.end.revision.0 - self.found.revision.0).min(RECORDS_AT_ONCE as u64) as usize;
        let records = self.fault_or(journal.store.records(Revision(self.found.revision.0 + 1), left).await)?;
        let Some(records) = records else { return Ok(false) };
        let (mut rows, mut blobs, mut erased) = (Vec::new(), Vec::new(), Vec::new());
        let mut broken =
            (left > 0 && records.is_empty()).then(|| format!("revision {} is missing", self.found.revision.0 + 1));
        for bytes in records {
            let next = self.found.revision.0 + 1;
            let record = match decode::<pb::Record>(&bytes) {
                Err(_) => Err(format!("revision {next} cannot be read")),
                Ok(record) if record.revision != next => Err(format!(
                    "revision {next} is missing or out of place: revision {} is where it should be",
                    record.revision
                )),
                Ok(record) if record.previous != self.found.head.0 => Err(format!(
                    "revision {} was altered, or revision {next} was: the hash of the one is not what the other has",
                    next - 1
                )),
                Ok(record) => Ok(record),
            };
            let Ok(record) = record.map_err(|fault| broken = Some(fault)) else { break };
            (self.found.revision, self.found.head) = (Revision(next), Digest::of(&bytes));
            self.noted.take_if(|noted| *noted == self.found.head);
            blobs.extend(
                digest_from(&record.reason).map(|digest| (digest, false, format!("the reason of revision {next}"))),
            );
            for row in record.rows {
                let name = super::control_codec::touch(&row)
                    .ok()
                    .and_then(|touch| touch.name)
                    .map(|name| format!("{name} at "))
                    .unwrap_or_default();
                blobs.extend(
                    references(&row).map(|(digest, is_skill)| (digest, is_skill, format!("{name}revision {next}"))),
                );
                rows.push((
                    key::of(&row).ok().and_then(|keys| keys.into_iter().next()).unwrap_or_default(),
                    Revision(next),
                    row.encode_to_vec(),
                ));
                if let Some(Thing::Purge(purge)) = row.thing {
                    erased.extend(purge.erased.iter().filter_map(|digest| digest_from(digest).ok()));
                }
            }
        }
        let keys = rows.iter().map(|(key, revision, _)| (key.clone(), *revision)).collect();
        let stored = self.fault_or(journal.store.rows_at(keys).await)?.unwrap_or_default();
        let differing = rows.iter().zip(stored).filter(|((.., bytes), stored)| stored.as_deref() != Some(bytes));
        self.found.faults.extend(differing.map(|((_, revision, _), _)| {
            format!("a row that is served for revision {revision} is not the one in its record")
        }));
        self.check_blobs(journal, blobs).await?;
        for digest in erased {
            // The same bytes may be written again, and must then be there.
            self.lacking.remove(&digest);
            self.checked.remove(&digest);
        }
        let goes_on =
            broken.is_none() && self.found.revision < self.end.revision && self.found.faults.len() < MOST_FAULTS;
        if !goes_on {
            self.finish(journal, broken).await?;
        }
        Ok(goes_on)
    }

    /// Damage that the store itself finds is a fault of the log, and no failure of the check.
    fn fault_or<T>(&mut self, read: Result<T>) -> Result<Option<T>> {
        match read {
            Err(error) if error.reason() == crate::Reason::DataDamaged => self.found.faults.push(error.to_string()),
            read => return read.map(Some),
        }
        Ok(None)
    }

    async fn check_blobs(&mut self, journal: &Journal, mut waiting: Vec<(Digest, bool, String)>) -> Result<()> {
        while let Some((digest, is_skill, place)) = waiting.pop() {
            if !self.checked.insert(digest) {
                continue;
            }
            match journal.store.blobs(vec![digest]).await.map(|mut found| found.pop().flatten()) {
                Ok(Some(bytes)) if is_skill => {
                    let parts = blob_codec::parts(&bytes)?.into_iter();
                    waiting.extend(parts.map(|(digest, path)| (digest, false, format!("{path} of {place}"))));
                }
                Ok(Some(_)) => {}
                Ok(None) => drop(self.lacking.insert(digest, place)),
                Err(error) if error.reason() == crate::Reason::DataDamaged => {
                    self.found.faults.push(format!("the bytes of {place} were altered"))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn finish(&mut self, journal: &Journal, broken: Option<String>) -> Result<()> {
        let (faults, reached) = (&mut self.found.faults, self.found.revision);
        if let Some(fault) = broken {
            faults.insert(0, fault);
        } else if reached == self.end.revision {
            // No record follows the last one to vouch for it, so the store keeps its hash apart.
            match journal.sealed_head().await? {
                Some(sealed) if sealed.revision == reached && sealed.hash != self.found.head => {
                    faults.push(format!("revision {reached} was altered"))
                }
                Some(sealed) if sealed.revision > journal.store.head().await?.revision => {
                    faults.push(format!("revision {} is missing", reached.0 + 1))
                }
                _ => {}
            }
            faults.extend(self.lacking.values().map(|place| format!("the bytes of {place} are missing")));
            faults.extend(self.noted.map(|noted| {
                format!("no revision has the hash {noted}: the log is not the one that it was noted from")
            }));
        }
        faults.truncate(MOST_FAULTS);
        Ok(())
    }
}
