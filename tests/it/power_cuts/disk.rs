//! A model of a disk. It is fed the system calls that `strace` saw, and gives what a power cut might leave of them.
//!
//! A write is durable once its file is synced, and a name once its folder is. Until then each sector of a write, and
//! each change of a name, may or may not have reached the disk, whatever came before or after it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const SECTOR: usize = 512;
/// With these flags every string and path is in hex.
pub const STRACE: [&str; 10] = ["strace", "-D", "-f", "-y", "-xx", "-s", "99999999", "--seccomp-bpf", "-e", CALLS];
const CALLS: &str = "trace=openat,write,pwrite64,ftruncate,fallocate,fsync,fdatasync,?mkdir,mkdirat,?rename,?renameat,renameat2,?unlink,unlinkat,?rmdir";

/// One call. `bytes` are what it wrote, and `arguments` are those that are no path and no text.
pub struct Call {
    pub name: String,
    pub paths: Vec<PathBuf>,
    bytes: Vec<u8>,
    arguments: Vec<String>,
}

impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?} {:?}", self.name, self.paths, self.arguments)
    }
}

fn unhex(text: &str) -> Vec<u8> {
    // Most of a trace is the zeros that a log grows by.
    if text == r"\x00".repeat(text.len() / 4) {
        return vec![0; text.len() / 4];
    }
    text.as_bytes()
        .chunks(4)
        .map(|escape| u8::from_str_radix(str::from_utf8(&escape[2..]).unwrap(), 16).unwrap())
        .collect()
}

/// The calls that succeeded, in the order in which they ended, each with the offset in the trace of its last line.
pub fn calls(trace: &str) -> Vec<(u64, Call)> {
    let (mut calls, mut begun, mut offset) = (Vec::new(), BTreeMap::new(), 0);
    for line in trace.lines() {
        let (thread, text) = line.split_once(' ').unwrap();
        // A call is in two lines if another thread's came in between.
        if let Some(start) = text.strip_suffix(" <unfinished ...>") {
            begun.insert(thread, start);
        } else if let Some((_, rest)) = text.split_once(" resumed>") {
            calls.extend(
                Call::parse(&[begun.remove(thread).unwrap_or_default(), rest].concat()).map(|call| (offset, call)),
            );
        } else {
            calls.extend(Call::parse(text).map(|call| (offset, call)));
        }
        offset += line.len() as u64 + 1;
    }
    calls
}

impl Call {
    fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.trim_start().split_once('(')?;
        let (arguments, result) = rest.rsplit_once(" = ").filter(|(_, result)| !result.starts_with(['-', '?']))?;
        let mut call = Self { name: name.into(), paths: Vec::new(), bytes: Vec::new(), arguments: Vec::new() };
        let text = |bytes| PathBuf::from(String::from_utf8(bytes).unwrap());
        let mut follows_a_folder = false;
        for argument in arguments.trim_end().strip_suffix(')')?.split(", ") {
            let start = argument.find(['<', '"']).map(|mark| mark + 1);
            match start.map(|start| &argument[start..argument.len() - 1]) {
                // A file that was deleted while open is on no disk.
                Some(_) if argument.ends_with("(deleted)") || argument.ends_with("(deleted)>") => return None,
                Some(inside) if !inside.is_empty() && !inside.starts_with("\\x") => return None,
                Some(inside) if !argument.starts_with('"') => call.paths.push(text(unhex(inside))),
                Some(inside) if name.contains("write") => call.bytes = unhex(inside)[..result.parse().ok()?].into(),
                Some(inside) if follows_a_folder => call.paths.last_mut()?.push(text(unhex(inside))),
                Some(inside) => call.paths.push(text(unhex(inside))),
                None => call.arguments.push(argument.into()),
            }
            follows_a_folder = argument.ends_with('>');
        }
        Some(call)
    }
}

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Length(usize),
}

impl Change {
    /// Applies the sectors that `lands`.
    fn apply(&self, file: &mut Vec<u8>, lands: &mut impl FnMut() -> bool) {
        let (mut at, mut rest) = match self {
            Self::Length(length) if lands() => return file.resize(*length, 0),
            Self::Length(_) => return,
            Self::Write(at, bytes) => (*at, &bytes[..]),
        };
        while let Some(sector) =
            rest.split_off(..rest.len().min(SECTOR - at % SECTOR)).filter(|sector| !sector.is_empty())
        {
            if lands() {
                if file.len() < at + sector.len() {
                    file.extend_from_slice(&vec![0; at + sector.len() - file.len()]);
                }
                file[at..at + sector.len()].copy_from_slice(sector);
            }
            at += sector.len();
        }
    }
}

#[derive(Default)]
struct Inode {
    is_folder: bool,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
    /// Where a `write` goes. Such files are written once, from their start.
    position: usize,
}

/// A folder's inode and a name in it.
type Name = (usize, String);
type Names = BTreeMap<Name, usize>;
/// Names that change as one, each to an inode or to none. The last is in the folder whose sync makes it durable.
type Link = Vec<(Name, Option<usize>)>;

fn relink(names: &mut Names, link: &Link) {
    for (name, inode) in link.iter().cloned() {
        names.remove(&name);
        names.extend(inode.map(|inode| (name, inode)));
    }
}

/// Holds one folder, `data`, under `root`, which is inode 0.
pub struct Disk {
    root: PathBuf,
    inodes: Vec<Inode>,
    names: Names,
    durable_names: Names,
    unsynced_links: Vec<Link>,
}

impl Disk {
    /// Begins with what is in `data` now, all of it durable.
    pub fn of(root: &Path) -> Self {
        let inodes = vec![Inode { is_folder: true, ..Inode::default() }];
        let mut disk = Self {
            root: root.into(),
            inodes,
            names: Names::new(),
            durable_names: Names::new(),
            unsynced_links: Vec::new(),
        };
        for entry in walkdir::WalkDir::new(root.join("data")).into_iter().flatten() {
            let inode = disk.create(entry.path(), entry.file_type().is_dir()).unwrap();
            disk.inodes[inode].durable = fs::read(entry.path()).unwrap_or_default();
        }
        Self { durable_names: disk.names.clone(), unsynced_links: Vec::new(), ..disk }
    }

    fn inode(&self, path: &Path) -> Option<usize> {
        let path = if path.ends_with("..") { path.parent()?.parent()? } else { path };
        if path == self.root { Some(0) } else { self.names.get(&self.name(path)?).copied() }
    }

    fn name(&self, path: &Path) -> Option<Name> {
        path.starts_with(self.root.join("data")).then_some(())?;
        Some((self.inode(path.parent()?)?, path.file_name()?.to_str()?.into()))
    }

    fn link(&mut self, link: Link) {
        relink(&mut self.names, &link);
        self.unsynced_links.push(link);
    }

    fn create(&mut self, path: &Path, is_folder: bool) -> Option<usize> {
        self.link(vec![(self.name(path)?, Some(self.inodes.len()))]);
        self.inodes.push(Inode { is_folder, ..Inode::default() });
        Some(self.inodes.len() - 1)
    }

    /// `None` if the call has nothing to do with the store.
    pub fn take(&mut self, Call { name, paths, bytes, arguments }: &Call) -> Option<()> {
        let (path, number) = (paths.first()?, |index: usize| arguments[index].parse::<usize>().unwrap());
        let change = match name.trim_end_matches("at2").trim_end_matches("at") {
            "open" if self.inode(path).is_none() => return self.create(path, false).map(drop),
            "mkdir" => return self.create(path, true).map(drop),
            "rename" => {
                return Some(vec![(self.name(path)?, None), (self.name(&paths[1])?, self.inode(path))])
                    .map(|link| self.link(link));
            }
            "unlink" | "rmdir" => return self.name(path).map(|name| self.link(vec![(name, None)])),
            "fsync" | "fdatasync" => return self.inode(path).map(|inode| self.sync(inode)),
            "open" if arguments[0].contains("O_TRUNC") => Change::Length(0),
            "ftruncate" => Change::Length(number(0)),
            "fallocate" => Change::Write(number(1), vec![0; number(2)]),
            "pwrite64" => Change::Write(number(1), bytes.clone()),
            "write" => Change::Write(self.inodes[self.inode(path)?].position, bytes.clone()),
            _ => return None,
        };
        let inode = self.inode(path).map(|inode| &mut self.inodes[inode])?;
        inode.position = if name == "write" { inode.position + bytes.len() } else { 0 };
        inode.unsynced.push(change);
        Some(())
    }

    fn sync(&mut self, inode: usize) {
        let Inode { durable, unsynced, .. } = &mut self.inodes[inode];
        unsynced.drain(..).for_each(|change| change.apply(durable, &mut || true));
        for link in
            self.unsynced_links.extract_if(.., |link| link.last().is_some_and(|((folder, _), _)| *folder == inode))
        {
            relink(&mut self.durable_names, &link);
        }
    }

    /// Makes in `root` a `data` folder that a power cut at this moment might leave.
    pub fn cut(&self, root: &Path, rng: &mut fastrand::Rng) {
        let (mut names, share) = (self.durable_names.clone(), rng.choice([0.0, 0.5, 1.0]).unwrap());
        self.unsynced_links.iter().filter(|_| rng.f32() < share).for_each(|link| relink(&mut names, link));
        let _ = fs::remove_dir_all(root.join("data"));
        let mut folders = vec![(0, root.to_owned())];
        while let Some((folder, path)) = folders.pop() {
            for ((_, name), inode) in names.iter().filter(|((parent, _), _)| *parent == folder) {
                let Inode { is_folder, durable, unsynced, .. } = &self.inodes[*inode];
                if *is_folder {
                    fs::create_dir(path.join(name)).unwrap();
                    folders.push((*inode, path.join(name)));
                } else {
                    let (mut bytes, share) = (durable.clone(), rng.choice([0.0, 0.2, 0.5, 0.9, 1.0]).unwrap());
                    unsynced.iter().for_each(|change| change.apply(&mut bytes, &mut || rng.f32() < share));
                    fs::write(path.join(name), bytes).unwrap();
                }
            }
        }
    }
}
