//! `apply`: the firm's settings and overlays from one YAML file.

use std::path::{Path, PathBuf};

use clap::Args;
use itertools::Itertools;

use crate::cli::args::WriteArgs;
use crate::cli::input;
use crate::cli::output::{self, CliResult};
use crate::model::api::{DeskEffect, SetupPlan};
use crate::model::catalog::Setup;
use crate::render;
use crate::wire::REQUEST_BYTES;

/// Sets up the firm, its groups and its desks from one YAML file, as one revision
#[derive(Args)]
#[command(after_help = "Example:\n  skilldesk apply examples/firm.yaml --dry-run")]
pub(crate) struct Apply {
    /// The file; - for stdin
    file: PathBuf,
    /// Changes nothing, and prints what each desk would gain and lose
    #[arg(long)]
    dry_run: bool,
    /// Removes the settings and overlays that the file lacks. A desk's own skills always stay
    #[arg(long)]
    prune: bool,
    /// Changes a frozen desk's group, though that changes its skills
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    write: WriteArgs,
}

impl Apply {
    pub async fn run(self) -> CliResult {
        let setup = read_setup(&self.file)?;
        let admin = self.write.admin()?;
        if self.dry_run {
            return print_plan(&admin.plan(&setup, self.prune).await?, self.write.common.json);
        }
        self.write.report(admin.apply(&setup, self.prune, self.write.options().force(self.force)).await?)
    }
}

pub(super) fn read_setup(file: &Path) -> CliResult<Setup> {
    let setup = Setup::from_yaml(input::bytes(file, REQUEST_BYTES as u64)?);
    Ok(setup.map_err(|error| error.about(&input::display_name(file)))?)
}

pub(super) fn print_plan(plan: &SetupPlan, as_json: bool) -> CliResult {
    let SetupPlan { revision, changes, desks, warnings } = plan;
    warnings.iter().for_each(|warning| output::warn(warning));
    if as_json {
        return output::json(plan);
    }
    changes.iter().try_for_each(|change| output::line(change))?;
    if !desks.is_empty() {
        output::line("")?;
    }
    for DeskEffect { desk, gained, lost, changed, refused } in desks {
        let mut effects = if *refused { vec!["is turned away".to_owned()] } else { Vec::new() };
        for (verb, names) in [("gains", gained), ("loses", lost), ("sees a change in", changed)] {
            if !names.is_empty() {
                effects.push(format!("{verb} {}", names.iter().join(", ")));
            }
        }
        let desk = desk.as_ref().map_or("any other desk".into(), |desk| format!("desk {desk}"));
        output::line(&format!("{desk} {}", effects.join("; ")))?;
    }
    let changes = render::counted(changes.len(), "change");
    output::note(&format!("a dry run against revision {revision}: {changes}, and nothing was written"));
    Ok(())
}
