//! Compares a scan's edits with the git commits that their roots are at, so that the log names an author only for what
//! that commit really has. It reads git's objects itself, since the server's image has no git.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gix_hash::ObjectId;
use gix_object::FindExt;
use gix_object::tree::EntryMode;
use itertools::Itertools;

use crate::model::api::Commit;
use crate::model::catalog::{Place, Source, join_paths};
use crate::model::skill::lfs::Pointer;
use crate::model::skill::limits::MANIFEST_BYTES;
use crate::model::skill::links::{LINKS_FILE, is_linked, join};
use crate::model::skill::path::manifest_name;
use crate::model::skill::{Digest, FileInfo, Skill, package};
use crate::server::state::{Checkouts, Edit};
use crate::source::{Scan, git, read_file};

/// The most characters that are kept of an author or a subject.
const MAX_CHARS: usize = 300;
/// The most symbolic links and submodules that one path may lead through.
const MAX_HOPS: usize = 16;

type Tree = Rc<BTreeMap<String, (EntryMode, ObjectId)>>;

/// One commit of one repository.
struct Snapshot {
    top: PathBuf,
    objects: gix_odb::Handle,
    commit: Commit,
    root: ObjectId,
}

/// What a commit has at a path.
enum Node {
    File { bytes: Vec<u8>, executable: bool },
    Folder(Tree),
}

/// The commits that have been opened, by checkout and id, and their trees. `None` for one that cannot be read.
#[derive(Default)]
struct Repositories {
    snapshots: HashMap<(PathBuf, ObjectId), Option<Rc<Snapshot>>>,
    trees: HashMap<ObjectId, Tree>,
}

impl Snapshot {
    fn open(top: &Path, id: ObjectId) -> Option<Self> {
        let objects = gix_odb::at(git::common_dir(top)?.join("objects"), id.kind()).ok()?;
        let mut buffer = Vec::new();
        let found = objects.find_commit(&id, &mut buffer).ok()?;
        let author = found.author().ok()?;
        let [author, subject] = [format!("{} <{}>", author.name, author.email), found.message().summary().to_string()]
            .map(|text| text.chars().take(MAX_CHARS).collect());
        Some(Self {
            top: top.into(),
            root: found.tree(),
            commit: Commit { id: id.to_string(), author, subject },
            objects,
        })
    }
}

/// Whether a checkout would have made this file of what the commit has. Git may write CRLF, and Git LFS its files.
fn is_checkout_of(committed: &[u8], on_disk: Digest) -> bool {
    let with_crlf = || str::from_utf8(committed).map(|text| text.replace("\r\n", "\n").replace('\n', "\r\n"));
    Digest::of(committed) == on_disk
        || Pointer::parse(committed).is_some_and(|pointer| pointer.digest == on_disk)
        || with_crlf().is_ok_and(|text| Digest::of(text) == on_disk)
}

impl Repositories {
    fn snapshot(&mut self, top: &Path, id: ObjectId) -> Option<Rc<Snapshot>> {
        self.snapshots.entry((top.into(), id)).or_insert_with(|| Snapshot::open(top, id).map(Rc::new)).clone()
    }

    fn tree(&mut self, snapshot: &Snapshot, id: ObjectId) -> Option<Tree> {
        if let Some(tree) = self.trees.get(&id) {
            return Some(Rc::clone(tree));
        }
        let mut buffer = Vec::new();
        let entries = snapshot.objects.find_tree(&id, &mut buffer).ok()?.entries;
        let entries = entries.iter().map(|entry| (entry.filename.to_string(), (entry.mode, entry.oid.into())));
        Some(Rc::clone(self.trees.entry(id).or_insert(Rc::new(entries.collect()))))
    }

    /// Follows a path from the top of a commit, through symbolic links and into submodules.
    fn find(&mut self, snapshot: &Snapshot, path: &str, hops_left: usize) -> Option<Node> {
        let mut tree = self.tree(snapshot, snapshot.root)?;
        let mut walked = String::new();
        let mut parts = path.split('/').filter(|part| !part.is_empty());
        while let Some(part) = parts.next() {
            let (mode, id) = *tree.get(part)?;
            let folder = std::mem::take(&mut walked);
            walked = join(&folder, part);
            if mode.is_tree() {
                tree = self.tree(snapshot, id)?;
                continue;
            }
            let rest = parts.join("/");
            if mode.is_commit() {
                let submodule = self.snapshot(&snapshot.top.join(walked), id)?;
                return self.find(&submodule, &rest, hops_left.checked_sub(1)?);
            }
            let mut buffer = Vec::new();
            let bytes = snapshot.objects.find_blob(&id, &mut buffer).ok()?.data;
            if mode.is_link() {
                let target = join(&join(&folder, &String::from_utf8_lossy(bytes)), &rest);
                return self.find(snapshot, &target, hops_left.checked_sub(1)?);
            }
            return rest.is_empty().then(|| Node::File { bytes: bytes.into(), executable: mode.is_executable() });
        }
        Some(Node::Folder(tree))
    }

    fn has_file(&mut self, snapshot: &Snapshot, path: &str, file: &FileInfo) -> bool {
        let Some(Node::File { bytes, executable }) = self.find(snapshot, path, MAX_HOPS) else { return false };
        executable == file.executable && is_checkout_of(&bytes, file.digest)
    }

    /// Whether the commit has the manifests of the package at this path. They give its name, which lists pick skills by.
    fn has_package_manifests(&mut self, snapshot: &Snapshot, package: &str) -> bool {
        [package::TOML, package::PLUGIN].map(|name| join(package, name)).iter().all(|path| {
            match (self.find(snapshot, path, MAX_HOPS), read_file(&snapshot.top.join(path), MANIFEST_BYTES)) {
                (Some(Node::File { bytes, .. }), Ok(on_disk)) => is_checkout_of(&bytes, Digest::of(on_disk)),
                (None | Some(Node::Folder(_)), Err(_)) => true,
                _ => false,
            }
        })
    }

    /// Whether the commit has a file in this folder that is gone from the disk.
    fn lacks_a_file(&mut self, snapshot: &Snapshot, folder: &str) -> bool {
        let Some(Node::Folder(tree)) = self.find(snapshot, folder, MAX_HOPS) else { return false };
        tree.iter().any(|(name, (mode, _))| {
            let path = join(folder, name);
            snapshot.top.join(&path).symlink_metadata().is_err() || mode.is_tree() && self.lacks_a_file(snapshot, &path)
        })
    }

    /// Whether the commit has exactly this skill at a path from its top, or none if the skill was removed.
    fn agrees(&mut self, snapshot: &Snapshot, site: &str, manifest_file: &str, skill: Option<&Skill>) -> bool {
        let Some(skill) = skill else {
            return match self.find(snapshot, site, MAX_HOPS) {
                Some(Node::Folder(tree)) => !tree.keys().any(|name| manifest_name(name).is_some()),
                Some(Node::File { .. }) => false,
                None => true,
            };
        };
        let is_committed = |file: &FileInfo| match file.path.as_str() {
            // A flat skill is one file.
            _ if manifest_file.is_empty() => self.has_file(snapshot, site, file),
            LINKS_FILE => true,
            // A shared file has kept its path from some folder above the skill.
            path if is_linked(path) => {
                let below = path.split_once('/').map_or("", |(_, below)| below);
                let mut above = Path::new(site).ancestors().map(Path::to_string_lossy);
                self.has_file(snapshot, &join(site, path), file)
                    || above.any(|folder| self.has_file(snapshot, &join(&folder, below), file))
            }
            path if manifest_name(manifest_file) == Some(path) => {
                self.has_file(snapshot, &join(site, manifest_file), file)
            }
            path => self.has_file(snapshot, &join(site, path), file),
        };
        skill.files.iter().all(is_committed) && !self.lacks_a_file(snapshot, site)
    }

    /// The commit that a root is at, and the root's path from the top of its checkout.
    fn of_root(&mut self, scan: &Scan, source: &Source) -> Option<(Rc<Snapshot>, String)> {
        // A package that is gone was in the workspace's checkout, as the installed root is.
        let (source, path) = match source {
            Source::Package(folder) if !scan.sources.contains(source) => {
                (&Source::Installed, format!("../../../{folder}"))
            }
            source => (source, String::new()),
        };
        let real = scan.checked_out.get(source)?;
        let (_, id) = scan.commits.iter().find(|(root, _)| root == source)?;
        let top = git::top(real)?;
        let snapshot = self.snapshot(top, ObjectId::from_hex(id.as_bytes()).ok()?)?;
        Some((snapshot, join(&real.strip_prefix(top).ok()?.to_string_lossy(), &path)))
    }
}

/// This does blocking I/O. A root whose commit cannot be read is not compared, and nothing is claimed of its edits.
pub(super) fn compare(scan: &Scan, edits: &[Edit]) -> Checkouts {
    let mut checkouts = Checkouts { commits: scan.commits.clone(), ..Checkouts::default() };
    let mut repositories = Repositories::default();
    let mut roots = HashMap::new();
    let mut packages = HashMap::new();
    let shared = || {
        (0..).zip(edits).filter_map(|(index, edit)| match edit {
            Edit::Shared { place, skill, .. } => Some((index, place, skill.as_ref())),
            _ => None,
        })
    };
    // A renamed skill is removed under its old name, and stands or falls with the new one.
    let new_skills: HashMap<&Place, _> = shared().filter_map(|(_, place, skill)| Some((place, skill?))).collect();
    for (index, place, _) in shared() {
        let root = roots.entry(&place.source).or_insert_with(|| repositories.of_root(scan, &place.source));
        let Some((snapshot, root)) = root.as_ref() else { continue };
        let new = new_skills.get(place);
        let manifest_file = new.map_or("", |new| &new.manifest_file);
        let has_its_package = !matches!(place.source, Source::Package(_))
            || *packages.entry(&place.source).or_insert_with(|| repositories.has_package_manifests(snapshot, root));
        let site = join_paths(root, &place.path);
        if !has_its_package || !repositories.agrees(snapshot, &site, manifest_file, new.map(|new| &*new.skill)) {
            checkouts.uncommitted.push(index);
        }
        if checkouts.compared.insert(place.source.clone(), snapshot.commit.clone()).is_none()
            && !scan.checked_out.contains_key(&place.source)
        {
            checkouts.commits.push((place.source.clone(), snapshot.commit.id.clone()));
        }
    }
    checkouts
}
