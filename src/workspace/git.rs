//! The commit that a folder is checked out at, read from git's files without running git.

use std::fs;
use std::path::Path;

/// The commit of the checkout or worktree that `folder` is in, if it is in one.
pub(super) fn commit(folder: &Path) -> Option<String> {
    let dot_git = folder.ancestors().map(|ancestor| ancestor.join(".git")).find(|path| path.exists())?;
    let git_dir = match line(&dot_git) {
        Some(pointer) => dot_git.parent()?.join(pointer.strip_prefix("gitdir: ")?),
        None => dot_git,
    };
    let head = line(&git_dir.join("HEAD"))?;
    let id = match head.strip_prefix("ref: ") {
        None => head,
        Some(branch) => {
            let common = git_dir.join(line(&git_dir.join("commondir")).unwrap_or_default());
            line(&common.join(branch)).or_else(|| {
                let packed = fs::read_to_string(common.join("packed-refs")).ok()?;
                packed.lines().find_map(|line| Some(line.strip_suffix(branch)?.strip_suffix(' ')?.to_owned()))
            })?
        }
    };
    (matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}

fn line(path: &Path) -> Option<String> {
    let bytes = super::read_file(path, 4096).ok()?;
    Some(String::from_utf8(bytes).ok()?.trim().into())
}
