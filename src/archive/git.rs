//! Fetches one commit with the user's own git, so that their credentials and proxies apply.
//!
//! Nothing is checked out. The tree comes out as a tar, so no hook or filter runs, and an archive's rules apply.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use super::entries::{Visit, each_tar_entry};
use crate::error::{Error, Reason, Result, quoted};

/// Overrides a repository's own attributes, so that the tar has every file with its exact bytes.
const AS_COMMITTED: &str = "* -export-ignore -export-subst -text -eol -ident -filter -working-tree-encoding\n";

/// Whether this is a URL, an address like `git@host:path`, or a bare repository.
pub(super) fn is_repository(source: &Path) -> bool {
    let is_remote = source.to_string_lossy().split_once(':').is_some_and(|(before, _)| !before.contains('/'));
    if source.exists() { source.join("HEAD").is_file() && source.join("objects").is_dir() } else { is_remote }
}

/// Drops the user, the password and the query of each URL in a text.
pub(super) fn without_secrets(text: &str) -> String {
    let clean = |word: &str| {
        let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
        let rest = rest.rsplit_once('@').map_or(rest, |(_, host)| host);
        format!("{scheme}://{}", rest.split('?').next().unwrap_or_default())
    };
    itertools::join(text.split(' ').map(clean), " ")
}

fn git(repository: &Path) -> Command {
    let mut command = Command::new("git");
    command.arg("--git-dir").arg(repository).env("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh").stdin(Stdio::null());
    // A git hook that runs this command has these set for its own repository.
    command.env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE").env_remove("GIT_OBJECT_DIRECTORY");
    command
}

fn cannot_run(error: std::io::Error) -> Error {
    Error::new(Reason::PathUnreadable, format!("cannot run git: {error}; install it, or give an archive"))
}

/// Unpacks the tree of `git_ref`, or of the default branch, and gives its commit.
pub(super) fn unpack(
    source: &Path,
    git_ref: Option<&str>,
    repository: &Path,
    top: &Path,
    inside: &str,
) -> Result<String> {
    let wanted = git_ref.unwrap_or("HEAD");
    if wanted.is_empty() || wanted.starts_with(['-', '+', '^']) || wanted.contains([':', '*']) {
        return Err(Error::invalid(format!("{} is not a branch, a tag or a commit", quoted(wanted))));
    }
    let run = |arguments: &[&OsStr]| {
        let output = git(repository).args(arguments).output().map_err(cannot_run)?;
        let said = String::from_utf8_lossy(&output.stderr);
        let cause = itertools::join(said.split_whitespace(), " ");
        let failure = without_secrets(&format!("git cannot fetch {wanted} from {} - {cause}", source.display()));
        let printed = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        if output.status.success() { Ok(printed) } else { Err(Error::new(Reason::PathUnreadable, failure)) }
    };
    let plainly = |words: &[&str]| run(&words.iter().map(OsStr::new).collect::<Vec<_>>());
    let fetch = |flags: &[&str], what: &str| {
        let words = ["fetch", "--quiet"].iter().chain(flags).chain(&["--"]).map(OsStr::new);
        run(&words.chain([source.as_os_str(), what.as_ref()]).collect::<Vec<_>>())
    };
    plainly(&["init", "--quiet", "--bare", "--template="])?;
    fs::create_dir_all(repository.join("info"))
        .and_then(|()| fs::write(repository.join("info/attributes"), AS_COMMITTED))
        .map_err(super::scratch_failed)?;
    let commit_of = |name: &str| plainly(&["rev-parse", "--verify", &format!("{name}^{{commit}}")]);
    let commit = match fetch(&["--depth=1", "--no-tags"], wanted) {
        Ok(_) => commit_of("FETCH_HEAD")?,
        // A short commit id cannot be asked for, so it has to be found in the whole history.
        Err(_) if wanted.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            fetch(&["--tags"], "+refs/heads/*:refs/heads/*").and_then(|_| commit_of(wanted))?
        }
        Err(error) if error.message().contains("shallow") => {
            fetch(&["--no-tags"], wanted).and_then(|_| commit_of("FETCH_HEAD"))?
        }
        Err(error) => return Err(error),
    };
    let entries = |visit: &mut Visit<'_>| {
        let mut command = git(repository);
        command.args(["archive", "--format=tar", &commit]).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(cannot_run)?;
        // Dropping the pipe ends git, if the tar was refused part of the way through.
        let read = child.stdout.take().map_or(Ok(()), |tar| each_tar_entry(std::io::BufReader::new(tar), visit));
        let _ = child.wait();
        read
    };
    super::unpack::unpack(&entries, top, inside)?;
    Ok(commit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_loses_its_secrets() {
        assert_eq!(
            without_secrets("see 'https://me:p@ss/1@git.example/a.git?token=x"),
            "see 'https://git.example/a.git"
        );
        assert_eq!(without_secrets("git@git.example:a/b.git"), "git@git.example:a/b.git");
    }
}
