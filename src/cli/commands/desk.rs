//! `desk`: settings, and the list of desks.

use clap::{ArgGroup, Args, Subcommand};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::cli::args::{CommonArgs, ScopeArgs, WriteArgs, change};
use crate::cli::output::{self, CliResult, TextTable, display_or};
use crate::model::catalog::{DeskState, Scope, Selector, Settings, SettingsChange, parse_label};
use crate::model::skill::{DeskName, GroupName};
use crate::render;

/// Chooses which skills the firm, a group or a desk sees
#[derive(Subcommand)]
pub(crate) enum Desk {
    Set(Box<Set>),
    /// Prints a scope's settings, and those that it inherits
    #[command(after_help = "Example:\n  skilldesk desk show --desk fx")]
    Show {
        #[command(flatten)]
        scope: ScopeArgs,
        #[command(flatten)]
        common: CommonArgs,
    },
    /// Lists the desks that have settings, overlays, skills or subscribers
    #[command(after_help = "Example:\n  skilldesk desk list")]
    List(CommonArgs),
    /// Stops serving a desk. Its tokens and streams end; its skills, settings and history stay
    #[command(
        after_help = "`desk set --declare` brings it back, with no tokens.\n\nExample:\n  skilldesk desk retire --desk fx --reason 'merged into macro'"
    )]
    Retire {
        /// The desk. It is never taken from the environment
        #[arg(long)]
        desk: DeskName,
        #[command(flatten)]
        write: WriteArgs,
    },
}

/// Replaces the settings that are given, and keeps the rest
#[derive(Args)]
#[command(group = ArgGroup::new("fields").required(true).multiple(true))]
#[command(after_help = "An item is a name, a glob such as 'fx-*', package:NAME or tag:TAG.\n\n\
                        Example:\n  skilldesk desk set --desk fx --allow 'package:rates,hedge' --deny 'crypto-*'")]
pub(crate) struct Set {
    /// Shows only the shared skills that these items pick; '' picks none
    #[arg(long, value_name = "A,B", value_delimiter = ',', group = "fields")]
    allow: Option<Vec<String>>,
    /// Hides the skills of any tier that these items pick
    #[arg(long, value_name = "A,B", value_delimiter = ',', group = "fields")]
    deny: Option<Vec<String>>,
    /// Lists the skills that these items pick first in every prompt, and whole
    #[arg(long, value_name = "A,B", value_delimiter = ',', group = "fields")]
    featured: Option<Vec<String>>,
    /// Hides the skills that want any other capability
    #[arg(long, value_name = "A,B", value_delimiter = ',', group = "fields")]
    capabilities: Option<Vec<String>>,
    /// Hides the pipelines that call any other tool
    #[arg(long, value_name = "A,B", value_delimiter = ',', group = "fields")]
    tools: Option<Vec<String>>,
    /// Puts the desk in this group
    #[arg(long, value_name = "GROUP", group = "fields")]
    join: Option<GroupName>,
    /// The desk's labels, by which stages and windows pick it
    #[arg(long, value_name = "KEY=VALUE,..", value_delimiter = ',', group = "fields")]
    labels: Option<Vec<String>>,
    /// Whether an agent's writes become proposals
    #[arg(long, value_name = "on|off", group = "fields", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    review: Option<bool>,
    /// The fingerprints of the test keys and tokens that skills may contain, for the firm
    #[arg(long, value_name = "FINGERPRINTS", value_delimiter = ',', group = "fields")]
    allowed_secrets: Option<Vec<String>>,
    /// Declares the desk, or brings a retired one back
    #[arg(long, group = "fields")]
    declare: bool,
    /// Whether a desk that is not declared is an error. Only for the firm
    #[arg(long, value_name = "on|off", group = "fields", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    declared_desks_only: Option<bool>,
    /// Makes a field inherited again
    #[arg(long, value_name = "FIELD", value_delimiter = ',', group = "fields", value_parser = ["allow", "deny", "featured", "capabilities", "tools", "group", "review", "declared-desks-only", "allowed-secrets", "labels", "releases", "windows"])]
    unset: Vec<String>,
    /// Changes a frozen desk's group or labels, though that changes its skills
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    write: WriteArgs,
}

/// Trims the items of a list flag, and drops empty ones. So `--allow ""` gives an empty list.
fn items(flag: Option<Vec<String>>) -> Option<Vec<String>> {
    Some(flag?.iter().map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect())
}

fn selectors(flag: Option<Vec<String>>) -> crate::Result<Option<Vec<Selector>>> {
    items(flag).map(|items| items.iter().map(|item| item.parse()).collect()).transpose()
}

impl Set {
    async fn run(self) -> CliResult {
        let Self { ref unset, scope, write, .. } = self;
        let labels =
            items(self.labels).map(|items| items.iter().map(|item| parse_label(item)).collect()).transpose()?;
        let change = SettingsChange {
            labels: change("labels", labels, unset)?,
            releases: change("releases", None, unset)?,
            windows: change("windows", None, unset)?,
            group: change("group", self.join, unset)?,
            allow: change("allow", selectors(self.allow)?, unset)?,
            deny: change("deny", selectors(self.deny)?, unset)?,
            featured: change("featured", selectors(self.featured)?, unset)?,
            capabilities: change("capabilities", items(self.capabilities), unset)?,
            tools: change("tools", items(self.tools), unset)?,
            declared_desks_only: change("declared-desks-only", self.declared_desks_only, unset)?,
            review: change("review", self.review, unset)?,
            allowed_secrets: change("allowed-secrets", items(self.allowed_secrets), unset)?,
            state: change("state", self.declare.then_some(DeskState::Declared), unset)?,
        };
        write.report(write.admin()?.update_settings(&scope.scope()?, &change, write.options().force(self.force)).await?)
    }
}

impl Desk {
    pub async fn run(self) -> CliResult {
        match self {
            Self::Set(set) => set.run().await,
            Self::Show { scope, common } => show(&common.admin()?.settings(&scope.scope()?).await?, common.json),
            Self::Retire { desk, write } => write.report(write.admin()?.retire(desk.as_str(), write.options()).await?),
            Self::List(common) => {
                let desks = common.admin()?.desks().await?;
                if common.json {
                    return output::json(&desks);
                }
                let mut table = TextTable::new(["DESK", "STATE", "GROUP", "OWN SKILLS", "OVERLAYS", "SUBSCRIBERS"]);
                for desk in desks {
                    let state = display_or(desk.state.map(render::word), "-");
                    let group = display_or(desk.group, "-");
                    table.row([&desk.name, &state, &group, &desk.own_skills, &desk.overlays, &desk.subscribers]);
                }
                table.print()
            }
        }
    }
}

fn show(scopes: &[(Scope, Settings)], as_json: bool) -> CliResult {
    if as_json {
        let scoped = |scope, settings| render::merged(json!({"scope": render::scope_json(scope)}), json!(settings));
        return output::json_array(scopes.iter().map(|(scope, settings)| scoped(scope, settings)));
    }
    let mut table = TextTable::new(["SCOPE", "FIELD", "VALUE"]);
    for (scope, settings) in scopes {
        // The rows come from the JSON form, so that a new setting needs no code here.
        for (field, value) in json!(settings).as_object().into_iter().flatten() {
            let value = match value {
                Value::Null => continue,
                Value::Array(items) if items.is_empty() => "(an empty list)".into(),
                Value::Array(items) => items.iter().map(render::word).join(", "),
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            table.row([scope, &field.replace('_', "-"), &value]);
        }
    }
    table.print()
}
