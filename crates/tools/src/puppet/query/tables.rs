//! The rows that a PuppetDB would have of the fleet.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::{bail, json};
use tfleet_model::fleet::Export;

use crate::puppet::node::{Compiled, DEFAULT_ENVIRONMENT, Node};

const NODES: [&str; 5] = [
    "certname",
    "deactivated",
    "expired",
    "facts_environment",
    "catalog_environment",
];
const FACTS: [&str; 4] = ["certname", "name", "value", "environment"];
const INVENTORY: [&str; 4] = ["certname", "environment", "facts", "trusted"];
const RESOURCES: [&str; 10] = [
    "certname",
    "type",
    "title",
    "tag",
    "tags",
    "exported",
    "file",
    "line",
    "environment",
    "parameters",
];

/// Each table is made when it is first asked for.
#[derive(Default)]
pub struct Tables<'a> {
    pub nodes: BTreeMap<&'a str, &'a Node>,
    pub catalogs: Vec<(&'a str, &'a Compiled)>,
    pub exports: Vec<&'a Export>,
    pub rows: [OnceLock<Vec<Value>>; 4],
}

pub struct Table<'a> {
    pub entity: &'static str,
    pub fields: &'static [&'static str],
    pub rows: &'a [Value],
}

impl Tables<'_> {
    pub fn get(&self, entity: &str) -> Result<Table<'_>> {
        let (entity, fields, rows): (_, &[&str], _) = match entity {
            "nodes" => ("nodes", &NODES, self.rows[0].get_or_init(|| self.of_each(node_row))),
            "inventory" => (
                "inventory",
                &INVENTORY,
                self.rows[1].get_or_init(|| self.of_each(inventory_row)),
            ),
            "facts" => ("facts", &FACTS, self.rows[2].get_or_init(|| self.facts())),
            "resources" => ("resources", &RESOURCES, self.rows[3].get_or_init(|| self.resources())),
            _ => bail!("`{entity}` needs a PuppetDB: the store has only nodes, facts, inventory and resources"),
        };
        Ok(Table { entity, fields, rows })
    }

    fn of_each(&self, row: fn(&Node) -> Value) -> Vec<Value> {
        self.nodes.values().map(|node| row(node)).collect()
    }

    fn facts(&self) -> Vec<Value> {
        let mut rows = Vec::new();
        for node in self.nodes.values() {
            for (name, value) in node.facts_in_puppetdb() {
                rows.push(
                    json!({"certname": node.name, "name": name, "value": value, "environment": node.environment}),
                );
            }
        }
        rows
    }

    fn resources(&self) -> Vec<Value> {
        let mut rows = Vec::from_iter(self.exports.iter().map(|export| self.resource_row(export, true)));
        for (name, compiled) in &self.catalogs {
            let catalog: Value = json::parse(compiled.catalog.get()).unwrap_or_default();
            for listed in json::items(&catalog["resources"])
                .iter()
                .filter(|it| it["exported"] != true)
            {
                let resource = Export {
                    from: Some((*name).to_owned()),
                    sensitive: json::strings_in(&listed["sensitive_parameters"])
                        .map(str::to_owned)
                        .collect(),
                    ..serde_json::from_value(listed.clone()).unwrap_or_default()
                };
                rows.push(self.resource_row(&resource, false));
            }
        }
        rows.sort_by(|one, other| one["certname"].as_str().cmp(&other["certname"].as_str()));
        rows
    }

    fn resource_row(&self, resource: &Export, is_exported: bool) -> Value {
        let node = resource.from.as_deref().and_then(|name| self.nodes.get(name));
        json!({
            "certname": resource.from, "type": resource.kind, "title": resource.title, "tags": resource.tags,
            "exported": is_exported, "file": resource.file, "line": resource.line,
            "environment": node.map_or(DEFAULT_ENVIRONMENT, |node| &node.environment),
            "parameters": resource.public_parameters(),
        })
    }
}

fn node_row(node: &Node) -> Value {
    json!({
        "certname": node.name, "deactivated": null, "expired": null,
        "facts_environment": node.environment, "catalog_environment": node.environment,
    })
}

fn inventory_row(node: &Node) -> Value {
    let facts = node.facts_in_puppetdb();
    json!({"certname": node.name, "environment": node.environment, "trusted": facts["trusted"], "facts": facts})
}
