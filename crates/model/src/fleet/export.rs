//! What one host, or Terraform itself, offers to the others.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_base::redactor::Redactor;
use tfleet_base::secret::MASK;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Export {
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    #[serde(default)]
    pub parameters: Map<String, Value>,
    #[serde(default)]
    pub tags: Vec<String>,
    /// The exporting host, if there is one.
    #[serde(default)]
    pub from: Option<String>,
    pub file: Option<String>,
    pub line: Option<u64>,
    /// The parameters that Terraform marks sensitive, or that hold such a value. Puppet marks its own inside the value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sensitive: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_sensitive_title: bool,
}

impl Export {
    /// `Type[title]`.
    pub fn reference(&self) -> String {
        format!("{}[{}]", self.kind, self.title)
    }

    /// The reference for a person to read.
    pub fn shown_reference(&self) -> String {
        if self.has_sensitive_title {
            format!("{}[{MASK}]", self.kind)
        } else {
            self.reference()
        }
    }

    /// Puppet makes tags of the titles of a resource and of all that contains it, and those may be secrets.
    pub fn public_tags(&self, redactor: &Redactor) -> Vec<String> {
        self.tags
            .iter()
            .filter(|tag| !redactor.finds_secret(tag))
            .cloned()
            .collect()
    }

    pub fn public_parameters(&self) -> Map<String, Value> {
        let mut parameters = self.parameters.clone();
        parameters.retain(|name, _| !self.is_sensitive(name));
        parameters
    }

    /// The node, file and line, as far as it has them.
    pub fn provenance(&self) -> String {
        let line = match self.line {
            Some(line) => format!(":{line}"),
            None => String::new(),
        };
        match (&self.from, &self.file) {
            (Some(node), Some(file)) => format!("{node} ({file}{line})"),
            (Some(node), None) => node.clone(),
            (None, Some(file)) => format!("{file}{line}"),
            (None, None) => format!("the fleet{line}"),
        }
    }

    pub fn is_sensitive(&self, parameter: &str) -> bool {
        self.sensitive.iter().any(|name| name == parameter)
            || self.parameters.get(parameter).is_some_and(holds_puppet_sensitive)
    }

    /// Two exports with one identity are the same resource.
    pub fn identity(&self) -> impl Eq + std::hash::Hash + '_ {
        (&self.kind, &self.title, &self.from)
    }
}

fn holds_puppet_sensitive(value: &Value) -> bool {
    match value {
        Value::Object(map) => value["__ptype"] == "Sensitive" || map.values().any(holds_puppet_sensitive),
        Value::Array(list) => list.iter().any(holds_puppet_sensitive),
        _ => false,
    }
}

/// A Puppet type as references spell it: `role::address` is `Role::Address`.
pub fn type_name(name: &str) -> String {
    let segments: Vec<String> = name.trim_start_matches("::").split("::").map(capitalize).collect();
    segments.join("::")
}

fn capitalize(word: &str) -> String {
    let mut letters = word.chars();
    match letters.next() {
        Some(first) => first
            .to_uppercase()
            .chain(letters.flat_map(char::to_lowercase))
            .collect(),
        None => String::new(),
    }
}

pub fn refuse_duplicates(exports: &[Export]) -> Result<()> {
    let mut seen = HashMap::new();
    for export in exports {
        let first: &Export = seen.entry(export.identity()).or_insert(export);
        if first.parameters != export.parameters || first.tags != export.tags {
            bail!("{} is exported twice, by {} and by {}",
                export.shown_reference(), first.provenance(), export.provenance();
                "keep one, or give them different titles");
        }
    }
    Ok(())
}
