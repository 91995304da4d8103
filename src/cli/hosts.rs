//! `tfleet hosts` and `tfleet matchers`.

use std::io::IsTerminal;

use serde_json::json;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::json::unquoted;
use tfleet_config::Project;
use tfleet_inventory::load::Needs;
use tfleet_inventory::select::Registry;
use tfleet_model::fleet;
use tfleet_model::fleet::{Field, Fleet, Host, Secrets, describe};
use tfleet_tools::toolset;

use super::output;
use super::selection::TargetArgs;

#[derive(clap::Args)]
pub struct HostsArgs {
    /// [default: table on a terminal, else names]
    #[arg(long)]
    format: Option<HostsFormat>,
    #[command(flatten)]
    selection: TargetArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum HostsFormat {
    Table,
    Names,
    Json,
}

impl HostsArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let target = self.selection.target()?;
        let loaded = toolset::load_fleet(project, Needs::default())?.leak();
        let usual = if std::io::stdout().is_terminal() {
            HostsFormat::Table
        } else {
            HostsFormat::Names
        };
        let format = self.format.unwrap_or(usual);
        let selected = loaded.select(target);
        if format == HostsFormat::Json && selected.as_ref().is_err_and(|error| error.kind == ErrorKind::NoMatch) {
            output::print("[]\n")?;
        }
        let hosts = selected?;
        let secrets = output::secrets(project.flags());
        match format {
            HostsFormat::Names => output::lines(fleet::names(&hosts)),
            HostsFormat::Table => {
                let rows = hosts.iter().map(|host| row(&loaded.fleet, host, secrets));
                output::table(["NAME", "ADDRESS", "PORT", "USER", "JUMP", "GROUPS"], rows)
            }
            HostsFormat::Json => {
                let described: Vec<_> = hosts
                    .iter()
                    .map(|host| describe::host(&loaded.fleet, host, secrets))
                    .collect();
                output::json(&described)
            }
        }
    }
}

fn row(fleet: &Fleet, host: &Host, secrets: Secrets) -> [String; 6] {
    let cell = |field| match host.field(field) {
        Some(entry) => unquoted(&entry.shown(secrets)),
        None => String::new(),
    };
    let address = if host.is_reachable() {
        cell(Field::Address)
    } else {
        "(none)".to_owned()
    };
    let groups = fleet.group_names(host).join(", ");
    [
        host.name.to_string(),
        address,
        cell(Field::Port),
        cell(Field::User),
        cell(Field::Jump),
        groups,
    ]
}

#[derive(clap::Args)]
pub struct MatchersArgs {
    #[arg(long, default_value = "text")]
    format: output::Format,
}

impl MatchersArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let registry = Registry::of(project)?;
        match self.format {
            output::Format::Json => {
                let mut matchers = Vec::new();
                for (name, entry) in registry.entries() {
                    matchers.push(json!({"name": name, "letter": entry.letter, "origin": entry.origin}));
                }
                output::json(&matchers)
            }
            output::Format::Text => {
                let mut rows = Vec::new();
                for (name, entry) in registry.entries() {
                    rows.push([name.to_owned(), String::from_iter(entry.letter), entry.origin.clone()]);
                }
                output::table(["NAME", "LETTER", "ORIGIN"], rows)
            }
        }
    }
}
