//! Git LFS files and submodules: fetched with the user's git, or named as missing.

use std::fs;
use std::os::unix::fs::symlink;

use skilldesk::Digest;

use crate::support::*;

const LIMITS: &str = "EURUSD,5\n";

/// Runs a script in a folder of the firm's, with a git that can commit and add submodules.
fn shell(firm: &Firm, folder: &str, script: &str) {
    let settings = "[user]\nname = T\nemail = t@example.com\n[protocol \"file\"]\nallow = always\n";
    let mut command = firm.program(&["sh", "-ec", script]);
    command.current_dir(firm.path(folder)).env("GIT_CONFIG_GLOBAL", write(firm.path("gitconfig"), settings));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

/// Commits all of a folder, and gives its URL.
fn commit(firm: &Firm, folder: &str) -> String {
    shell(firm, folder, "git init -q -b main; git add -A; git commit -qm Change");
    format!("file://{}", firm.path(folder).display())
}

fn pointer_to(text: &str) -> String {
    format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n", Digest::of(text), text.len())
}

/// Installs `source` by an address that looks remote, which the user's git turns into the folder's. It gives stderr.
fn install_as_remote(firm: &Firm) -> String {
    let url = format!("{}/source", firm.url());
    let settings = format!("[url \"file://{}\"]\ninsteadOf = {url}\n", firm.path("source").display());
    let mut command = firm.command(&format!("install {url} --replace"));
    let output = command.env("GIT_CONFIG_GLOBAL", write(firm.path("remote"), settings)).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// `source` has the skill `own`, and at `vendor/kit` a submodule with the skill `lent` and a submodule of its own.
fn with_submodules(firm: &Firm) -> String {
    write(firm.path("styles/style.md"), "Short lines.");
    commit(firm, "styles");
    put_body(firm.path("kit"), "lent", "[Style](../styles/style.md)");
    shell(firm, "kit", "git init -q -b main; git submodule add -q ../styles styles");
    let kit = commit(firm, "kit");
    put_body(firm.path("source/skills"), "own", "Do it.");
    shell(firm, "source", &format!("git init -q -b main; git submodule add -q {kit} vendor/kit"));
    commit(firm, "source")
}

#[test]
fn a_pointer_is_never_served_from_any_source() {
    let mut firm = Firm::new();
    for root in [firm.installed(), firm.path("source")] {
        put_body(&root, "limits", "[Shared](../shared.csv)");
        write(root.join("limits/limits.csv"), pointer_to(LIMITS).replace('\n', "\r\n"));
        write(root.join("limits/about.md"), format!("A pointer looks so:\n{}", pointer_to(LIMITS)));
        write(root.join("shared.csv"), pointer_to(LIMITS));
    }
    firm.ok("check source");
    firm.fails(1, "check source --strict", "warnings: 2");
    firm.serve(&[]);
    let served = ["about.md"];
    assert_eq!(firm.files("limits"), served);
    fs::remove_dir_all(firm.installed().join("limits")).unwrap();
    firm.ok("rescan");

    shell(&firm, "", "tar cf source.tar source");
    for source in ["source".into(), "source.tar".into(), commit(&firm, "source")] {
        let told = firm.told(&format!("install {source} --replace"));
        assert!(told.contains("\"limits.csv\" is left out: it is a Git LFS pointer"), "{told}");
        assert_eq!(told.contains("limits.csv from Git LFS"), source.starts_with("file:"), "{told}");
        assert_eq!(firm.files("limits"), served);
    }
    write(firm.path("source/limits/SKILL.md"), pointer_to("Do it."));
    firm.fails(1, "install source --replace", "SKILL.md: it is a Git LFS pointer");
}

#[test]
fn withdrawn_a_revoked_version_does_not_return_by_losing_a_file_to_a_pointer() {
    let mut firm = Firm::new();
    put_body(firm.installed(), "limits", "Do it.");
    let file = write(firm.installed().join("limits/limits.csv"), LIMITS);
    firm.serve(&[]);
    firm.ok(&format!("revoke limits --digest {}", firm.json("locate limits")[0]["content_digest"].as_str().unwrap()));
    write(firm.path("draft"), pointer_to(LIMITS));
    fs::rename(firm.path("draft"), file).unwrap();
    firm.ok("rescan");
    assert_eq!(firm.names("fx"), [""; 0]);
}

#[test]
#[ignore = "needs git-lfs"]
fn the_large_files_that_skills_need_are_fetched_and_no_others() {
    let firm = Firm::serving(&[]);
    put_body(firm.path("source"), "limits", "[Shared](../shared.md)");
    write(firm.path("source/limits/limits.csv"), LIMITS);
    write(firm.path("source/shared.md"), "[More](more.csv)");
    write(firm.path("source/more.csv"), "More.");
    shell(&firm, "source", "git init -q -b main; git lfs install --local; git lfs track '*.csv' '*.md'");
    // Its file is nowhere, so fetching it would fail.
    write(firm.path("source/video.mp4"), pointer_to("Unneeded."));
    let url = commit(&firm, "source");
    let settings = write(firm.path("user"), format!("[core]\nhooksPath = {}\n", firm.path("hooks").display()));
    for source in [url.as_str(), "source --ref main"] {
        let output = firm.command(&format!("install {source} --replace")).env("GIT_CONFIG_GLOBAL", &settings).output();
        assert_eq!(String::from_utf8_lossy(&output.unwrap().stderr), "installed limits\n");
    }
    assert!(!firm.path("hooks").exists());
    firm.ok("sync synced --desk fx --once");
    assert_eq!(fs::read_to_string(firm.path("synced/limits/limits.csv")).unwrap(), LIMITS);
    assert_eq!(fs::read_to_string(firm.path("synced/limits/.linked/more.csv")).unwrap(), "More.");
}

#[test]
fn submodules_are_fetched_at_their_commits_wherever_the_skills_need_them() {
    let firm = Firm::serving(&[]);
    let url = with_submodules(&firm);
    put_body(firm.path("kit"), "later", "Not in the commit that the source has.");
    commit(&firm, "kit");
    assert_eq!(firm.told(&format!("install {url}")), "installed lent, own\n");
    assert_eq!(firm.files("lent"), [".linked/styles/style.md"]);
    assert_eq!(firm.told(&format!("install {url} --path vendor/kit/lent --replace")), "installed lent\n");

    symlink("../vendor/kit/lent", firm.path("source/skills/lent")).unwrap();
    commit(&firm, "source");
    assert_eq!(firm.told(&format!("install {url} --path skills --replace")), "installed lent, own\n");
    assert_eq!(firm.files("lent"), [".linked/styles/style.md"]);
}

#[test]
fn a_submodule_that_is_missing_is_named_and_its_skills_are_not_removed() {
    let firm = Firm::serving(&[]);
    let url = with_submodules(&firm);
    firm.ok(&format!("install {url}"));
    shell(&firm, "", "git clone -q source clone; git -C source archive --prefix=a/ -o ../a.zip HEAD; rm -rf kit");
    firm.ok("check clone");
    firm.fails(1, "check clone --strict", "warnings: 1");
    assert!(
        firm.told("install a.zip --replace").contains("a.zip/a/vendor/kit is a git submodule whose files are not here")
    );

    let told = firm.told(&format!("install {url} --replace"));
    assert!(told.contains(&format!("cannot fetch the submodule {url}/vendor/kit")), "{told}");
    assert_eq!(firm.names("fx"), ["lent", "own"]);
    assert_eq!(firm.told(&format!("install {url} --path skills --replace")), "installed own\n");
    firm.fails(1, &format!("install {url} --path vendor --package kit --replace"), "a submodule is missing");
}

#[test]
fn a_remote_source_cannot_have_this_machines_files_fetched() {
    let firm = Firm::serving(&[]);
    let url = with_submodules(&firm);
    write(firm.path("source/skills/own/limits.csv"), pointer_to(LIMITS));
    write(firm.path("source/.lfsconfig"), format!("[lfs]\nurl = {url}\n"));
    commit(&firm, "source");
    let told = install_as_remote(&firm);
    assert!(told.contains("transport 'file' not allowed") && told.contains("not reached by HTTP or SSH"), "{told}");
    assert_eq!(firm.names("fx"), ["own"]);
}

#[test]
fn a_skill_that_is_renamed_upstream_leaves_its_old_name_whatever_the_ref() {
    let firm = Firm::serving(&[]);
    put_skill(firm.path("source"), "roll", "D");
    firm.ok(&format!("install {} --ref main", commit(&firm, "source")));
    fs::remove_dir_all(firm.path("source/roll")).unwrap();
    put_skill(firm.path("source"), "roll-forward", "D");
    assert!(firm.told(&format!("install {} --replace", commit(&firm, "source"))).contains("removed roll,"));
    assert_eq!(firm.names("fx"), ["roll-forward"]);
}

#[test]
fn a_replacement_does_not_lose_a_file_to_its_pointer_unless_forced() {
    let firm = Firm::serving(&[]);
    put_body(firm.path("source"), "limits", "Do it.");
    let file = write(firm.path("source/limits/limits.csv"), LIMITS);
    firm.ok("install source");
    write(file, pointer_to(LIMITS));
    firm.fails(1, "install source --replace", "would lose \"limits.csv\"");
    assert_eq!(firm.files("limits"), ["limits.csv"]);
    firm.ok("install source --replace --force");
    assert_eq!(firm.files("limits"), [""; 0]);
}
