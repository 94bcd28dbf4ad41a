//! `install` and `remove`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::symlink;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use skilldesk::{Bundle, Reason, Skills};
use tar::EntryType;

use crate::support::*;

const SKILL: &[u8] = b"---\nname: mail\ndescription: D\n---\nDo it.\n";

#[derive(Clone, Copy)]
enum Item<'a> {
    File(&'a [u8]),
    Zeros(u64),
    Link(&'a str),
    HardLink(&'a str),
}

use Item::{File as Bytes, HardLink, Link, Zeros};

/// Names are stored as they are given, which the libraries' usual calls would refuse.
fn archive(firm: &Firm, name: &str, items: &[(&str, Item<'_>)]) {
    let file = File::create(firm.path(name)).unwrap();
    let content = |item: Item<'_>| match item {
        Bytes(bytes) => (bytes.len() as u64, Box::new(std::io::Cursor::new(bytes.to_vec())) as Box<dyn Read>),
        Zeros(size) => (size, Box::new(File::open("/dev/zero").unwrap().take(size)) as _),
        _ => (0, Box::new(std::io::empty()) as _),
    };
    let mode = |path: &str| if path.ends_with(".sh") { 0o755 } else { 0o644 };
    if name.ends_with(".zip") {
        let mut zip = zip::ZipWriter::new(file);
        for &(path, item) in items {
            let options =
                zip::write::SimpleFileOptions::default().unix_permissions(mode(path)).compression_level(Some(1));
            match item {
                Link(target) | HardLink(target) => zip.add_symlink(path, target, options).unwrap(),
                _ => {
                    zip.start_file(path, options).map(|()| drop(std::io::copy(&mut content(item).1, &mut zip))).unwrap()
                }
            }
        }
        return zip.finish().unwrap().flush().unwrap();
    }
    let mut tar = tar::Builder::new(GzEncoder::new(file, Compression::fast()));
    for &(path, item) in items {
        let (mut header, (size, bytes)) = (tar::Header::new_old(), content(item));
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        if let Link(target) | HardLink(target) = item {
            header.set_entry_type(if matches!(item, Link(_)) { EntryType::Symlink } else { EntryType::Link });
            header.set_link_name_literal(target).unwrap();
        }
        header.set_size(size);
        header.set_mode(mode(path));
        header.set_cksum();
        tar.append(&header, bytes).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap();
}

#[tokio::test]
async fn a_folder_a_zip_a_tar_and_a_commit_all_give_the_same_skill() {
    let firm = Firm::serving(&[]);
    let items = [
        ("repo/skills/mail/SKILL.md", Bytes(SKILL)),
        ("repo/skills/mail/go.sh", Bytes(b"true\r\n")),
        ("repo/skills/mail/données.txt", Link("../../common.txt")),
        ("repo/common.txt", Bytes(b"$Format:%H$")),
        ("repo/.gitattributes", Bytes(b"*.sh export-ignore\n*.txt export-subst\n")),
        ("__MACOSX/repo/._common.txt", Bytes(b"litter")),
    ];
    archive(&firm, "a.zip", &items);
    archive(&firm, "a.tar.gz", &items);
    let script = "tar xf a.tar.gz && cd repo && git init -q -b main && git add . && \
                  git -c user.name=T -c user.email=t@example.com commit -qm one && git tag v1 && git rev-parse HEAD";
    let commit = String::from_utf8(firm.program(&["sh", "-c", script]).output().unwrap().stdout).unwrap();
    let (commit, url) = (commit.trim(), format!("file://{}", firm.path("repo").display()));
    let sources = [
        ("repo".to_owned(), "/repo"),
        ("a.zip".into(), "a.zip with SHA-256"),
        ("a.tar.gz --path skills/mail".into(), ", folder skills/mail"),
        (url.clone(), commit),
        (format!("{url} --ref v1 --path skills"), commit),
        (format!("repo --ref {}", &commit[..8]), commit),
    ];
    let mut digests = Vec::new();
    for (source, origin) in sources {
        firm.ok(&format!("install {source} --replace"));
        assert!(firm.json("locate mail")[0]["origin"].as_str().unwrap().contains(origin), "{source}");
        digests.push(firm.json("show mail --desk fx")["content_digest"].clone());
    }
    assert!(firm.feed("install - --replace", fs::read(firm.path("a.zip")).unwrap()).status.success());
    assert!(digests.iter().all(|digest| *digest == digests[0]), "{digests:?}");
    let files = firm.client().desk("fx").unwrap().load("mail").await.unwrap().files;
    let files: Vec<_> = files.iter().map(|file| (file.path.as_str(), file.executable)).collect();
    assert_eq!(files, [("SKILL.md", false), ("données.txt", false), ("go.sh", true)]);
    firm.fails(2, &format!("install {url} --ref absent"), "cannot fetch absent");
    firm.fails(2, "install a.zip --path absent", "a.zip has no folder");
    firm.fails(2, "install absent", "cannot read absent");
}

#[test]
fn a_password_in_a_url_reaches_no_message() {
    let firm = Firm::serving(&[]);
    // Our own server is no git host, so the fetch fails.
    let output = firm.feed(&format!("install http://me:hunter2@{}/skills.git", firm.address), "");
    assert_failure(&output, 2, "cannot fetch");
    assert!(!String::from_utf8_lossy(&output.stderr).contains("hunter2"));
}

#[test]
fn an_archive_that_leaves_its_folder_or_passes_a_limit_installs_nothing() {
    let firm = Firm::serving(&[]);
    let outside = firm.path("outside.txt").display().to_string();
    let deep = "d/".repeat(35) + "f";
    let cases: [(&[(&str, Item<'_>)], &str); 10] = [
        (&[("../../../outside.txt", Bytes(b"x"))], "leaves its folder"),
        (&[(&outside, Bytes(b"x"))], "leaves its folder"),
        (&[("mail/link", Link(&outside))], "leaves its folder"),
        (&[("mail/link", Link("../../x"))], "leaves its folder"),
        (&[("mail/link", HardLink("../../outside.txt"))], "leaves its folder"),
        (&[("mail/up", Link("..")), ("mail/out", Link("up/.."))], "leaves its folder"),
        (&[("mail/up", Link("..")), ("mail/up/file", Bytes(b"x"))], "cannot be unpacked"),
        (&[("mail/big", Zeros((32 << 20) + 1))], "32 MiB"),
        (&[("mail/a", Zeros(32 << 20)), ("mail/b", Zeros(32 << 20))], "64 MiB"),
        (&[(&deep, Bytes(b""))], "32 folders deep"),
    ];
    for (items, words) in cases {
        for name in ["bad.zip", "bad.tar.gz"] {
            archive(&firm, name, &[&[("mail/SKILL.md", Bytes(SKILL))], items].concat());
            assert_failure(&firm.capped(&["install", name]).output().unwrap(), 1, words);
        }
    }
    // Its header claims more than a whole upload may have, and it is refused unread.
    let mut header = tar::Header::new_ustar();
    header.set_path("video.mp4").unwrap();
    header.set_size(skilldesk::limits::UPLOAD_BYTES + 1);
    header.set_cksum();
    write(firm.path("huge.tar"), header.as_bytes());
    firm.fails(1, "install huge.tar", "1 GiB");
    for name in ["cut.zip", "cut.tar.gz"] {
        archive(&firm, name, &[("mail/SKILL.md", Bytes(SKILL))]);
        let whole = fs::read(firm.path(name)).unwrap();
        write(firm.path(name), &whole[..whole.len() - 5]);
        firm.fails(1, &format!("install {name}"), "the archive cannot be read");
    }
    assert!(!firm.path("outside.txt").exists());
    assert_eq!(firm.json("list --desk fx")["revision"], 0);
}

#[tokio::test]
async fn atomic_an_install_is_one_revision_or_nothing() {
    let firm = Firm::serving(&["on-disk"]);
    for name in ["a", "b", "on-disk"] {
        put_skill(firm.path("source"), name, "D");
    }
    let broken = write(firm.path("source/c/SKILL.md"), "");
    firm.fails(1, "install source", "nothing was sent, because of source/c/SKILL.md");
    fs::remove_file(broken).unwrap();
    let bundle = Bundle::skills(firm.path("source")).unwrap();
    put_skill(firm.path("source"), "b", "Changed under it.");
    assert_eq!(firm.client().admin().install(&bundle, "").await.unwrap_err().reason(), Reason::PathUnreadable);

    assert_eq!(firm.ok("install source/b"), "revision 2\n");
    firm.fails(1, "install source", "a skill named b is installed already; use --replace");
    assert_eq!(firm.names("fx"), ["b", "on-disk"]);
    let written = firm.json("install source --replace");
    assert!(
        written["revision"] == 3 && written["warnings"][0].as_str().unwrap().starts_with("on-disk is shadowed"),
        "{written}"
    );
    assert_eq!(firm.ok("install source --replace"), "revision 3 (unchanged)\n");
    fs::create_dir(firm.path("empty")).unwrap();
    firm.fails(1, "install empty", "nothing to send");
}

#[test]
fn a_package_is_replaced_and_removed_whole_and_outlives_a_restart() {
    let mut firm = Firm::serving(&["hedge"]);
    for (root, name) in
        [("v1/skills", "a"), ("v1/skills", "b"), ("v1/docs", "sample"), ("v2", "b"), ("v2", "c"), ("v2", "hedge")]
    {
        put_skill(firm.path(root), name, "D");
    }
    firm.ok("install v1 --package Risk");
    assert_eq!(firm.names("fx"), ["hedge", "a", "b"]);
    firm.fails(1, "install v2 --package risk", "a package named Risk is installed already");
    firm.ok("install v2 --package risk --replace");
    firm.serve(&[]);
    assert_eq!(firm.names("fx"), ["hedge", "b", "c"]);
    assert_eq!(
        firm.json("remove hedge")["warnings"],
        json!(["skill hedge is still at shared/skills/installed/hedge/SKILL.md"])
    );
    firm.fails(1, "remove hedge", "is at shared/skills/installed/hedge/SKILL.md; the server never writes");
    firm.ok("remove risk --package");
    firm.fails(1, "remove risk --package", "there is no package");
    assert_eq!(firm.names("fx"), ["hedge"]);
}

#[test]
fn removing_from_a_workspace_spares_a_nested_skill_and_follows_no_link() {
    let firm = Firm::new();
    let outer = firm.installed().join("old-folder");
    write(outer.join("SKILL.md"), SKILL);
    write(outer.join("more/notes.txt"), "");
    put_skill(outer.join("more"), "inner", "D");
    write(outer.join("more/broken/SKILL.md"), "");
    write(firm.workspace.join("precious/file"), "");
    symlink(firm.workspace.join("precious"), outer.join("link")).unwrap();
    put_skill(firm.package("risk"), "mail", "D");
    // Its folder has the name, but it is another skill.
    write(firm.installed().join("mail/SKILL.md"), "---\nname: post\n---\n");

    let top = "workspace/shared/skills/installed/old-folder";
    let deleted = [
        "workspace/shared/packages/risk/skills/mail".into(),
        format!("{top}/SKILL.md"),
        format!("{top}/link"),
        format!("{top}/more/notes.txt"),
    ];
    assert_eq!(firm.json("remove mail --workspace workspace"), json!({"deleted": deleted}));
    assert!(firm.workspace.join("precious/file").exists() && outer.join("more/inner/SKILL.md").exists());
    assert_eq!(firm.ok("remove broken --workspace workspace"), format!("deleted {top}/more/broken\n"));
    assert_eq!(firm.ok("remove risk --package --workspace workspace"), "deleted workspace/shared/packages/risk\n");
    firm.fails(1, "remove absent --workspace workspace", "no skill named absent");
    assert_eq!(names(&firm.json("check --workspace workspace")["skills"]), ["inner", "post"]);
}

#[test]
fn removing_from_a_workspace_never_reaches_past_a_link_or_into_the_rest_of_a_root() {
    let firm = Firm::new();
    let far = put_skill(firm.workspace.join("lib"), "far", "D");
    symlink(firm.workspace.join("lib"), firm.installed().join("category")).unwrap();
    firm.fails(1, "remove far --workspace workspace", "reached through a link, so nothing was deleted");

    write(firm.installed().join("SKILL.md"), SKILL);
    let bystander = write(firm.installed().join("README.md"), "");
    write(firm.package("p").join("mail/SKILL.md"), "");
    let output = firm.feed("remove mail --workspace workspace", "");
    assert_eq!(output.stdout, b"deleted workspace/shared/skills/installed/SKILL.md\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains("left workspace/shared/packages/p/skills/mail/SKILL.md"));
    assert!(far.exists() && bystander.exists());
}

#[test]
fn what_is_beside_the_skills_of_a_source_does_not_stop_an_install() {
    let firm = Firm::serving(&[]);
    let items = [
        ("s/mail/SKILL.md", Bytes(SKILL)),
        ("s/mail/ruff.toml", Bytes(b"")),
        ("other", Link("../x")),
        (".gitmodules", Bytes(b"path = x")),
    ];
    archive(&firm, "a.tar.gz", &items);
    firm.ok("install a.tar.gz --path s/mail");
    assert_eq!(firm.json("show mail --desk fx")["files"], json!(["ruff.toml"]));
    put_skill(firm.path("p/skills"), "a", "D");
    put_skill(firm.path("p/extra"), "b", "D");
    assert!(
        String::from_utf8_lossy(&firm.feed("install p --package p", "").stderr)
            .contains("p/extra/b/SKILL.md is not read")
    );
}
