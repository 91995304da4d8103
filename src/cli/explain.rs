//! `tfleet explain`.

use std::collections::BTreeMap;

use console::style;
use serde_json::{Value, json};

use super::output;
use super::output::Format;
use super::selection::{Kind, one_host};
use crate::base::error::Result;
use crate::base::json::unquoted;
use crate::config::Project;
use crate::fleet::{Entry, Fleet, Host, Layers};
use crate::load::Needs;
use crate::select::Explanation;
use crate::toolset;

#[derive(clap::Args)]
pub struct Args {
    #[arg(add = one_host())]
    host: String,
    /// Show why this target does or does not match the host
    #[arg(long)]
    target: Option<String>,
    #[arg(long, default_value = "text")]
    format: Format,
    /// Show sensitive values
    #[arg(long)]
    show_sensitive: bool,
    #[command(flatten)]
    kind: Kind,
}

impl Args {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = toolset::load_fleet(project, Needs::default())?;
        let (fleet, host) = (&loaded.fleet, loaded.fleet.host(&self.host)?);
        if let Some(target) = self.kind.of(self.target.as_deref())? {
            let verdict = loaded.registry.explain(fleet, target, host)?;
            return match self.format {
                Format::Json => output::json(&json!({"host": self.host, "target": verdict})),
                Format::Text => output::lines(tree(&verdict, "", "")),
            };
        }
        let explanation = json!({
            "host": self.host,
            "connection": self.histories([&host.connection]),
            "roster": self.histories([&host.roster]),
            "groups": groups(fleet, host),
            "facts": self.histories([&host.facts]),
            "vars": self.histories(fleet.var_layers(host)),
        });
        match self.format {
            Format::Json => output::json(&explanation),
            Format::Text => output::table(["KIND", "NAME", "VALUE", "ORIGIN"], rows(&explanation)),
        }
    }

    /// For each key, the value that won, and under `overrode` the others, strongest first.
    fn histories<'a>(&self, layers: impl IntoIterator<Item = &'a Layers>) -> Value {
        let mut by_key: BTreeMap<&str, Vec<&Entry>> = BTreeMap::new();
        layers
            .into_iter()
            .flat_map(Layers::entries)
            .for_each(|entry| by_key.entry(&entry.key).or_default().push(entry));
        let history = |(key, entries): (&str, Vec<&Entry>)| {
            // What one declaration marks sensitive is as secret in another.
            let secrets: Vec<&Value> =
                entries.iter().filter(|entry| entry.is_sensitive()).map(|entry| &entry.value).collect();
            let describe = |entry: &&Entry| {
                let value = if secrets.contains(&&entry.value) && !self.show_sensitive {
                    crate::base::secret::MASK.into()
                } else {
                    entry.value.clone()
                };
                json!({"value": value, "origin": entry.origin.to_string()})
            };
            let mut described: Vec<Value> = entries.iter().rev().map(describe).collect();
            let mut winner = described.remove(0);
            winner["overrode"] = described.into();
            (key.to_owned(), winner)
        };
        by_key.into_iter().map(history).collect()
    }
}

fn groups(fleet: &Fleet, host: &Host) -> Value {
    let own = fleet.group_names(host);
    let explain = |&name: &&str| {
        let direct =
            host.groups.iter().find(|link| &*link.group == name).map(|link| json!({"origin": link.origin.to_string()}));
        let through = || fleet.groups[name].children.iter().find(|child| own.contains(&&*child.group));
        let inherited = || through().map(|child| json!({"through": *child.group, "origin": child.origin.to_string()}));
        (name.to_owned(), direct.or_else(inherited).unwrap_or_else(|| json!({"origin": "it is in no other group"})))
    };
    own.iter().map(explain).collect()
}

fn rows(explanation: &Value) -> Vec<[String; 4]> {
    let mut rows = Vec::new();
    for (section, kind) in
        [("connection", "connection"), ("roster", "roster"), ("groups", "group"), ("facts", "fact"), ("vars", "var")]
    {
        for (name, entry) in explanation[section].as_object().into_iter().flatten() {
            let value = entry
                .get("value")
                .map(Value::to_string)
                .or_else(|| Some(format!("through {}", unquoted(entry.get("through")?))));
            rows.push([kind.to_owned(), name.clone(), value.unwrap_or_default(), unquoted(&entry["origin"])]);
            for loser in entry["overrode"].as_array().into_iter().flatten() {
                let relation = if loser["value"] == entry["value"] { "  also" } else { "  overrode" };
                rows.push([String::new(), relation.to_owned(), loser["value"].to_string(), unquoted(&loser["origin"])]);
            }
        }
    }
    rows
}

fn tree(verdict: &Explanation, branch: &str, trunk: &str) -> Vec<String> {
    let mark = if verdict.matched { style("yes").green() } else { style("no ").red() };
    let compared =
        verdict.compared.as_ref().map(|compared| format!("   ({})", output::safe(compared))).unwrap_or_default();
    let mut lines = vec![format!("{mark}  {branch}{}{}", output::safe(&verdict.term), style(compared).dim())];
    for (index, term) in verdict.terms.iter().enumerate() {
        let (branch, stem) = if index + 1 == verdict.terms.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        lines.extend(tree(term, &format!("{trunk}{branch}"), &format!("{trunk}{stem}")));
    }
    lines
}
