//! `check`, `inventory`, `locate` and `rescan`: what is in the folders, and what went wrong there.

use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use itertools::Itertools;

use crate::cli::args::{CommonArgs, WriteArgs};
use crate::cli::findings::{self, Finding, Level, findings};
use crate::cli::output::{self, CliError, CliResult, TextTable};
use crate::cli::{diagnostic, sarif};
use crate::model::api::{Inventory, InventorySkill};
use crate::model::catalog::{Standing, not_found};
use crate::model::skill::path::manifest_name;
use crate::model::skill::{SkillName, Skip};
use crate::render;
use crate::source::{Keep, LinkScope, Roots, Scanner, check, check_with};

/// Reads skills as a server would, and reports each problem with its file and line. It needs no server
#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true).multiple(true))]
#[command(
    after_help = "It exits 1 if a file is skipped.\n\nExample:\n  skilldesk check --workspace examples/workspace --strict"
)]
pub(crate) struct Check {
    /// Folders of skills. Of two skills with one name, the first wins
    #[arg(value_name = "DIR", group = "what")]
    folders: Vec<PathBuf>,
    /// A folder with shared/skills/installed/, and perhaps shared/packages/
    #[arg(long, value_name = "DIR", group = "what")]
    workspace: Option<PathBuf>,
    /// Another folder that links may lead into
    #[arg(long, value_name = "DIR")]
    allow_links: Vec<PathBuf>,
    /// The fingerprints of the test keys and tokens that skills may contain, as in the firm's settings
    #[arg(long, value_name = "FINGERPRINTS", value_delimiter = ',')]
    allowed_secrets: Vec<String>,
    /// Exits 1 on a warning too
    #[arg(long)]
    strict: bool,
    /// Also writes the problems to this file as SARIF 2.1.0, with paths from the current folder
    #[arg(long, value_name = "FILE", value_parser = sarif_file)]
    sarif: Option<PathBuf>,
    /// A file that an earlier --sarif wrote. The problems that it has fail no check, and are not printed
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Prints JSON
    #[arg(long)]
    json: bool,
}

fn sarif_file(text: &str) -> Result<PathBuf, &'static str> {
    if text == "-" { Err("stdout has the report, so give a file") } else { Ok(text.into()) }
}

impl Check {
    pub async fn run(self) -> CliResult {
        let baseline = self.baseline.as_deref().map(sarif::read_baseline).transpose()?;
        // A pre-commit hook passes the manifests that changed. Each stands for its folder.
        let is_manifest = |path: &PathBuf| {
            path.file_name().and_then(|name| manifest_name(name.to_str()?)).is_some() && path.is_file()
        };
        let folder_of = |path: PathBuf| match path.parent() {
            Some(parent) if is_manifest(&path) => if parent == "" { Path::new(".") } else { parent }.into(),
            _ => path,
        };
        // The hook runs at the top of the checkout and names no root, so links may lead anywhere in the checkout.
        let is_hook = self.workspace.is_none() && self.folders.iter().all(is_manifest);
        let link_scope = if is_hook { LinkScope::Source(".".into()) } else { LinkScope::Root };
        let installed = self.folders.into_iter().map(folder_of).collect();
        let roots = Roots {
            workspace: self.workspace,
            installed,
            allow_links: self.allow_links,
            allowed_secrets: self.allowed_secrets,
            ..Roots::default()
        };
        let keep = if self.json { Keep::All } else { Keep::Flags };
        // Nothing is dropped: the process is about to exit, and freeing ten thousand skills one by one is slow.
        let mut scanner = ManuallyDrop::new(Scanner::new(roots, keep).with_link_scope(link_scope));
        let inventory = ManuallyDrop::new(check_with(&mut scanner)?);
        let mut findings = findings(&inventory);
        if self.sarif.is_some() || baseline.is_some() {
            let places = findings::place(&findings, &scanner.roots);
            for (finding, placed) in findings.iter_mut().zip(&places) {
                finding.is_known = baseline.as_ref().is_some_and(|known| known.contains(&placed.fingerprint));
            }
            if let Some(file) = &self.sarif {
                let written =
                    std::fs::write(file, format!("{:#}\n", sarif::log(&findings, &places, baseline.is_some())));
                written.map_err(|error| CliError::usage(format!("cannot write {}: {error}", file.display())))?;
            }
        }
        report(&inventory, &findings, self.json, self.strict)
    }
}

/// Lists a server's shared skills, shadowed ones too, and the files that gave none
#[derive(Args)]
#[command(after_help = "It exits 1 if a file is skipped.\n\nExample:\n  skilldesk inventory")]
pub(crate) struct Listing {
    /// Exits 1 on a warning too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    common: CommonArgs,
}

impl Listing {
    pub async fn run(self) -> CliResult {
        let inventory = self.common.admin()?.inventory(self.common.json).await?;
        report(&inventory, &findings(&inventory), self.common.json, self.strict)
    }
}

fn print_skills<'a>(skills: impl IntoIterator<Item = &'a InventorySkill>) -> CliResult {
    let mut table = TextTable::new(["NAME", "TIER", "STATE", "LOCATION"]);
    for skill in skills {
        let state = match (skill.standing == Standing::Shadowed, skill.last_good) {
            (true, true) => "shadowed, last good version",
            (true, false) => "shadowed",
            (false, true) => "last good version",
            (false, false) => "ok",
        };
        let location = skill.origin.as_ref().map_or(skill.location.clone(), |origin| format!("uploaded from {origin}"));
        table.row([&skill.name, &render::tier(skill.tier, skill.package.as_deref()), &state, &location]);
    }
    table.print()
}

/// Prints an inventory and its new findings. Fails if one of those is a skip or, with `strict`, a warning.
fn report(inventory: &Inventory, findings: &[Finding], as_json: bool, strict: bool) -> CliResult {
    let skills = &inventory.skills;
    let new = findings.iter().filter(|finding| !finding.is_known).collect_vec();
    let [skipped, warnings] =
        [Level::Skip, Level::Warning].map(|level| new.iter().filter(|finding| finding.level == level).count());
    let print = || {
        if as_json {
            return output::json(inventory);
        } else if !skills.is_empty() {
            print_skills(skills)?;
            output::raw(if warnings + skipped == 0 { b"" } else { b"\n" })?;
        }
        new.iter().try_for_each(|finding| output::line(&finding.diagnostic))
    };
    // A failed check must decide the exit code even if stdout was closed early, as by `head`.
    let printed = print();
    let mut summary = format!("skills: {}, skipped: {skipped}, warnings: {warnings}", skills.len());
    if let known @ 1.. = findings.len() - new.len() {
        summary += &format!(", and {known} more in the baseline");
    }
    if skipped > 0 || (strict && warnings > 0) {
        return Err(CliError::refused(summary));
    }
    printed.inspect(|()| output::note(&summary))
}

/// Prints where a shared skill is, by its name or its folder's
#[derive(Args)]
#[command(after_help = "Example:\n  skilldesk locate hedge")]
pub(crate) struct Locate {
    /// The skill's name, or its folder's
    name: String,
    /// Looks in this workspace, and asks no server
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    #[command(flatten)]
    common: CommonArgs,
}

impl Locate {
    pub async fn run(self) -> CliResult {
        let name: SkillName = self.name.parse()?;
        let inventory = match self.workspace {
            Some(workspace) => check(&Roots::default().workspace(workspace))?,
            None => self.common.admin()?.locate(&self.name).await?,
        };
        let has_the_name = |skip: &&Skip| {
            skip.location.rsplit('/').take(2).any(|part| part.trim_end_matches(".toml").parse() == Ok(name.clone()))
        };
        inventory.skipped.iter().filter(has_the_name).for_each(|skip| output::note(&diagnostic::skip(skip)));
        let found = inventory.locate(&self.name).collect_vec();
        if found.is_empty() {
            return Err(not_found(&name, inventory.skills.iter().map(|skill| &skill.name)).into());
        } else if !self.common.json {
            return print_skills(found);
        }
        let without_content = |skill| {
            let mut value = serde_json::json!(skill);
            if let Some(object) = value.as_object_mut() {
                object.retain(|key, _| key != "body" && key != "frontmatter");
            }
            value
        };
        output::json_array(found.into_iter().map(without_content))
    }
}

/// Has the server read all its folders again now
#[derive(Args)]
#[command(after_help = "Example:\n  skilldesk rescan --accept-removals --reason 'the rates skills have moved'")]
pub(crate) struct Rescan {
    /// Lets through the removals that are held because a whole folder was emptied
    #[arg(long)]
    accept_removals: bool,
    #[command(flatten)]
    write: WriteArgs,
}

impl Rescan {
    pub async fn run(self) -> CliResult {
        let written = self.write.admin()?.rescan(self.accept_removals, self.write.options()).await?;
        if written.outcome == crate::Outcome::Unchanged && !self.write.common.json {
            output::note("the server had already read its folders as they are now");
        }
        self.write.report(written)
    }
}
