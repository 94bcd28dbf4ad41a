//! Deletes a skill or a package from a workspace, for the person who asked. It never follows a link.

use std::path::{Path, PathBuf};
use std::{fs, io};

use itertools::Itertools;

use super::{Roots, Scan, Scanner};
use crate::catalog::{Place, Source, not_found};
use crate::error::{Error, Reason, Result, quoted};
use crate::skill::path::manifest_name;
use crate::skill::{SkillName, SkipReason, normalise, package};

/// Takes each path that has been deleted.
type Deleted<'a> = dyn FnMut(&Path) + 'a;

fn scan(workspace: &Path) -> Result<Scan> {
    Scanner::new(Roots::default().workspace(workspace), false).scan_all()
}

/// Deletes every skill of this name, or else those in folders of this name, even if they do not load.
pub(crate) fn delete_skill(workspace: &Path, name: &SkillName, deleted: &mut Deleted<'_>) -> Result<()> {
    let scan = scan(workspace)?;
    let skills = || scan.found.iter().chain(&scan.duplicates).map(|found| &found.shared);
    let skipped = || scan.skipped.iter().filter(|skipped| skipped.skip.reason != SkipReason::DuplicateName);
    let mut places = skills().filter(|shared| shared.skill.name() == name).map(|shared| &shared.place).collect_vec();
    if places.is_empty() {
        let unread = skipped().filter(|skipped| !skipped.opaque).map(|skipped| &skipped.place);
        places = skills().map(|shared| &shared.place).chain(unread).filter(|place| place.is_in_folder(name)).collect();
    }
    if places.is_empty() {
        return Err(not_found(name, skills().map(|shared| shared.skill.name())));
    }
    let path_of = |place: &Place| {
        workspace.join(place.source.folder().unwrap_or_default()).join(&place.path).components().collect::<PathBuf>()
    };
    let others = skills().map(|shared| &shared.place).chain(skipped().map(|skipped| &skipped.place));
    let others = others.filter(|other| !places.contains(other)).collect_vec();
    // The deepest first, since one may be inside another.
    for place in places.iter().sorted().rev() {
        let path = path_of(place);
        let mut spared = others.iter().filter(|other| other.is_within(place)).map(|other| path_of(other)).collect_vec();
        if place.path.is_empty() {
            // The folder is a root or a package too, and stays one.
            spared.extend([".git", package::TOML, package::PLUGIN].map(|name| path.join(name)));
        }
        delete(&path, &spared, deleted)?;
    }
    Ok(())
}

/// Deletes the package that has this name, or else the one in a folder of this name.
pub(crate) fn delete_package(workspace: &Path, name: &str, deleted: &mut Deleted<'_>) -> Result<()> {
    let scan = scan(workspace)?;
    let is_it = |text: &str| normalise(text) == normalise(name);
    let named = scan.packages.iter().filter(|package| is_it(&package.name));
    let mut folders = named.filter_map(|package| package.location.as_ref().map(PathBuf::from)).collect_vec();
    if folders.is_empty() {
        let packages =
            scan.sources.iter().filter(|source| matches!(source, Source::Package(_))).filter_map(Source::folder);
        folders = packages
            .filter(|folder| folder.rsplit('/').next().is_some_and(is_it))
            .map(|folder| workspace.join(folder))
            .collect();
    }
    if folders.is_empty() {
        return Err(Error::new(
            Reason::SkillNotFound,
            format!("there is no package {} in {}", quoted(name), workspace.display()),
        ));
    }
    folders.iter().try_for_each(|folder| delete(folder, &[], deleted))
}

fn delete(path: &Path, spared: &[PathBuf], deleted: &mut Deleted<'_>) -> Result<()> {
    let failed =
        |error: io::Error| Error::new(Reason::PathUnwritable, format!("cannot delete {}: {error}", path.display()));
    // Manifests go first, so that a server never sees the skill with some of its files.
    let children = || {
        let paths = fs::read_dir(path)?.map_ok(|entry| entry.path()).collect::<io::Result<Vec<_>>>()?;
        Ok(paths.into_iter().sorted_by_key(|path| {
            (path.file_name().and_then(|name| manifest_name(name.to_str()?)).is_none(), path.clone())
        }))
    };
    if spared.iter().any(|other| other == path) {
        return Ok(());
    } else if spared.iter().any(|other| other.starts_with(path)) {
        return children().map_err(failed)?.try_for_each(|child| delete(&child, spared, deleted));
    } else if fs::symlink_metadata(path).map_err(failed)?.is_dir() {
        children().map_err(failed)?.try_for_each(|child| delete(&child, &[], &mut |_| ()))?;
        fs::remove_dir(path).map_err(failed)?;
    } else {
        fs::remove_file(path).map_err(failed)?;
    }
    deleted(path);
    Ok(())
}
