//! `tfleet hosts` and `tfleet matchers`.

use std::io::IsTerminal;

use serde_json::json;

use super::output;
use super::selection::Selection;
use crate::base::error::{ErrorKind, Result};
use crate::base::json::unquoted;
use crate::config::Project;
use crate::fleet::{Field, Host, describe};
use crate::load::Needs;
use crate::select::Registry;
use crate::toolset;

#[derive(clap::Args)]
pub struct Args {
    /// [default: table on a terminal, else names]
    #[arg(long)]
    format: Option<Format>,
    /// Show sensitive facts and vars in JSON
    #[arg(long)]
    show_sensitive: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Names,
    Json,
}

impl Args {
    pub fn run(&self, project: &Project) -> Result<()> {
        let target = self.selection.target()?;
        let loaded = toolset::load_fleet(project, Needs::default())?.leak();
        let (fleet, usual) =
            (&loaded.fleet, if std::io::stdout().is_terminal() { Format::Table } else { Format::Names });
        let format = self.format.unwrap_or(usual);
        let hosts = loaded.select(target).inspect_err(|error| {
            if error.kind == ErrorKind::NoMatch && format == Format::Json {
                let _ = output::print("[]\n");
            }
        })?;
        let row = |host: &&Host| {
            let field = |field| {
                host.field(field)
                    .map(|entry| unquoted(&entry.shown(output::secrets(self.show_sensitive))))
                    .unwrap_or_default()
            };
            let address = if host.is_reachable() { field(Field::Address) } else { "(none)".to_owned() };
            [
                host.name.to_string(),
                address,
                field(Field::Port),
                field(Field::User),
                field(Field::Jump),
                fleet.group_names(host).join(", "),
            ]
        };
        match format {
            Format::Names => output::lines(hosts.iter().map(|host| &host.name)),
            Format::Table => {
                output::table(["NAME", "ADDRESS", "PORT", "USER", "JUMP", "GROUPS"], hosts.iter().map(row))
            }
            Format::Json => output::json(
                &hosts
                    .iter()
                    .map(|host| describe::host(fleet, host, output::secrets(self.show_sensitive)))
                    .collect::<Vec<_>>(),
            ),
        }
    }
}

#[derive(clap::Args)]
pub struct Matchers {
    #[arg(long, default_value = "text")]
    format: output::Format,
}

impl Matchers {
    pub fn run(&self, project: &Project) -> Result<()> {
        let registry = Registry::of(project)?;
        let entries = registry.entries().map(|(name, entry)| (name, entry.letter, &entry.origin));
        match self.format {
            output::Format::Json => output::json(
                &entries
                    .map(|(name, letter, origin)| json!({"name": name, "letter": letter, "origin": origin}))
                    .collect::<Vec<_>>(),
            ),
            output::Format::Text => {
                let row = |(name, letter, origin): (&str, Option<char>, &String)| {
                    [name.to_owned(), String::from_iter(letter), origin.clone()]
                };
                output::table(["NAME", "LETTER", "ORIGIN"], entries.map(row))
            }
        }
    }
}
