//! `tfleet explain`.

use console::style;
use serde_json::json;
use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_inventory::inspect::machine::ShownMachine;
use tfleet_inventory::inspect::provenance::{Histories, History, Provenance};
use tfleet_inventory::load::Needs;
use tfleet_inventory::select::Explanation;
use tfleet_tools::toolset;

use super::output;
use super::output::Format;
use super::selection::{TargetKind, one_host};

#[derive(clap::Args)]
pub struct ExplainArgs {
    #[arg(add = one_host())]
    host: String,
    /// Show why this target does or does not match the host
    #[arg(long)]
    target: Option<String>,
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    kind: TargetKind,
}

#[derive(serde::Serialize)]
struct Explained<'a> {
    #[serde(flatten)]
    provenance: Provenance<'a>,
    machine: ShownMachine,
}

impl ExplainArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let mut loaded = toolset::load_fleet(
            project,
            Needs {
                identities: self.target.is_none(),
                ..Needs::default()
            },
        )?;
        if self.target.is_none() {
            match toolset::logins(project, &loaded, &[loaded.host(&self.host)?]) {
                Ok(logins) => loaded.add_logins(logins),
                Err(error) => log::warn!("only what is declared is shown, since {error}"),
            }
        }
        let host = loaded.host(&self.host)?;
        if let Some(target) = self.kind.of(self.target.as_deref())? {
            let explanation = loaded.registry.explain(&loaded.fleet, target, host)?;
            return match self.format {
                Format::Json => output::json(&json!({"host": self.host, "target": explanation})),
                Format::Text => output::lines(tree(&explanation, "", "")),
            };
        }
        if let Some(error) = loaded.fleet.login(host).and_then(|login| login.error.as_ref()) {
            log::warn!("{error}");
        }
        let provenance = Provenance::of(&loaded.fleet, host, output::secrets(project.flags()));
        let machine = ShownMachine::of(project, &loaded, host);
        match self.format {
            Format::Json => output::json(&Explained { provenance, machine }),
            Format::Text => output::table(["KIND", "NAME", "VALUE", "ORIGIN"], rows(&provenance, &machine)),
        }
    }
}

fn rows(provenance: &Provenance, machine: &ShownMachine) -> Vec<[String; 4]> {
    let mut rows = history_rows("connection", &provenance.connection);
    // A `machine_id` has its row already.
    if let ShownMachine::Resources { resources } = machine {
        for address in resources.iter().flatten() {
            rows.push(["machine", "resource", address, ""].map(str::to_owned));
        }
    }
    rows.extend(history_rows("roster", &provenance.roster));
    for (&name, membership) in &provenance.groups {
        let through = membership
            .through
            .map(|child| format!("through {child}"))
            .unwrap_or_default();
        rows.push(["group".to_owned(), name.to_owned(), through, membership.origin.clone()]);
    }
    rows.extend(history_rows("fact", &provenance.facts));
    rows.extend(history_rows("var", &provenance.vars));
    rows
}

fn history_rows(kind: &str, histories: &Histories) -> Vec<[String; 4]> {
    let mut rows = Vec::new();
    for (&name, History { winner, overrode }) in histories {
        rows.push([
            kind.to_owned(),
            name.to_owned(),
            winner.value.to_string(),
            winner.origin.clone(),
        ]);
        for loser in overrode {
            let relation = if loser.value == winner.value {
                "  also"
            } else {
                "  overrode"
            };
            rows.push([
                String::new(),
                relation.to_owned(),
                loser.value.to_string(),
                loser.origin.clone(),
            ]);
        }
    }
    rows
}

/// `branch` goes before the term's own line, and `trunk` before those of its parts.
fn tree(explanation: &Explanation, branch: &str, trunk: &str) -> Vec<String> {
    let mark = if explanation.matched {
        style("yes").green()
    } else {
        style("no ").red()
    };
    let compared = explanation
        .compared
        .as_ref()
        .map(|compared| format!("   ({})", output::safe(compared)))
        .unwrap_or_default();
    let mut lines = vec![format!(
        "{mark}  {branch}{}{}",
        output::safe(&explanation.term),
        style(compared).dim()
    )];
    for (index, term) in explanation.terms.iter().enumerate() {
        let (branch, stem) = if index + 1 == explanation.terms.len() {
            ("└─ ", "   ")
        } else {
            ("├─ ", "│  ")
        };
        lines.extend(tree(term, &format!("{trunk}{branch}"), &format!("{trunk}{stem}")));
    }
    lines
}
