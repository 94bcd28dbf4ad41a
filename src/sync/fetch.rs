//! What a sync asks the coordinator: a skill's files, and whether an old version is still allowed. Neither is a load.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::record::Version;
use crate::catalog::{Entry, HiddenReason};
use crate::client::{Desk, Skills, Turn};
use crate::error::{Error, Reason, Result, quoted};
use crate::portable;
use crate::skill::FileInfo;
use crate::skill::limits::Tally;
use crate::skill::path::{self, MARKDOWN};

/// How many of one skill's files are fetched at a time.
const FETCHES: usize = 4;

/// One file as it is to be written. Its path is known to stay inside the skill's folder.
pub(super) struct Fetched {
    pub path: String,
    pub bytes: Bytes,
    pub executable: bool,
}

/// Refuses a name from the server that is anything but one plain folder's.
pub(super) fn check_folder(folder: &str) -> Result<()> {
    if folder.is_empty() || folder.contains(['/', '\\', '.', '\0']) {
        let message =
            format!("the server names a skill {}, which cannot be a folder; check the server", quoted(folder));
        return Err(Error::new(Reason::InvalidSkill, message));
    }
    Ok(())
}

/// The skill's files, with a `SKILL.md` that strict readers accept in a folder of this name.
pub(super) async fn files(turn: &Turn, entry: &Entry, folder: &str) -> Result<Vec<Fetched>> {
    let name = entry.name().as_str();
    let skill = within_limits(|| turn.peek(name)).await?;
    let mut tally = Tally::default();
    for file in &skill.files {
        path::check(&file.path)?;
        tally.add(&file.path, file.size)?;
    }
    let fetch = |FileInfo { path, executable, .. }| async move {
        let bytes = within_limits(|| turn.read_file(name, &path)).await?;
        Ok::<_, Error>(Fetched { path, bytes, executable })
    };
    let mut files: Vec<_> = stream::iter(skill.files.clone()).map(fetch).buffered(FETCHES).try_collect().await?;
    let original = files.iter().position(|file| file.path == MARKDOWN).map(|index| files.remove(index));
    let bytes = portable::markdown(&skill, original.as_ref().map(|file| &file.bytes[..]), folder);
    files.push(Fetched { path: MARKDOWN.into(), bytes, executable: original.is_some_and(|file| file.executable) });
    Ok(files)
}

/// Waits as long as the coordinator asks, when a first sync outruns the caller's limits.
async fn within_limits<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    const ATTEMPTS: usize = 20;
    for _ in 1..ATTEMPTS {
        let outcome = call().await;
        match outcome.as_ref().err().and_then(Error::retry_after) {
            Some(pause) => tokio::time::sleep(pause).await,
            None => return outcome,
        }
    }
    call().await
}

/// Whether the desk may still use a version that its catalog has moved on from. The catalog cannot
/// say, as a revocation of one digest leaves no trace in it. A version that the coordinator cannot place is not.
pub(super) async fn is_still_allowed(desk: &Desk, version: &Version) -> Result<bool> {
    let Some(cursor) = version.cursor.clone() else { return Ok(false) };
    match desk.at_cursor(cursor.into()).explain(&version.name).await {
        Ok(why) => Ok(why.hidden.map_or(why.entry.is_some(), |hidden| hidden.reason == HiddenReason::Needs)),
        Err(error) if matches!(error.reason(), Reason::UnknownCursor | Reason::InvalidArgument) => Ok(false),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_name_is_a_folder() {
        assert!(["", "..", "..skilldesk", "a/b", "/etc"].iter().all(|name| check_folder(name).is_err()));
        assert!(["hedge", "翻訳"].iter().all(|name| check_folder(name).is_ok()));
    }
}
