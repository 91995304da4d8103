//! Who feeds whom: an arrow from each exporter to each collector, labelled with the types that it carries.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;

use super::{Collected, Settlement, view};

pub struct Graph<'a> {
    nodes: IndexSet<&'a str>,
    /// The types, by the indexes of the exporter and the collector.
    arrows: BTreeMap<(usize, usize), BTreeSet<&'a str>>,
}

impl<'a> Graph<'a> {
    pub fn of(settlement: &'a Settlement) -> Self {
        let mut graph = Self {
            nodes: settlement.nodes.keys().map(String::as_str).collect(),
            arrows: BTreeMap::new(),
        };
        for (name, compiled) in settlement.compiled() {
            let (collector, _) = graph.nodes.insert_full(name);
            for Collected { resource, .. } in &compiled.collected {
                let (exporter, _) = graph.nodes.insert_full(view::exporter(resource));
                graph
                    .arrows
                    .entry((exporter, collector))
                    .or_default()
                    .insert(&resource.kind);
            }
        }
        graph
    }

    pub fn to_mermaid(&self) -> String {
        let mut out = "flowchart LR\n".to_owned();
        for (index, name) in self.nodes.iter().enumerate() {
            out += &format!("  n{index}[{}]\n", mermaid_text(name));
        }
        for ((from, to), types) in &self.arrows {
            out += &format!("  n{from} -->|{}| n{to}\n", mermaid_text(&label(types)));
        }
        out
    }

    pub fn to_dot(&self) -> String {
        let mut out = "digraph fleet {\n  rankdir=LR;\n".to_owned();
        for name in &self.nodes {
            out += &format!("  {};\n", dot_text(name));
        }
        for (&(from, to), types) in &self.arrows {
            let [from, to] = [from, to].map(|index| dot_text(self.nodes[index]));
            out += &format!("  {from} -> {to} [label={}];\n", dot_text(&label(types)));
        }
        out + "}\n"
    }
}

fn label(types: &BTreeSet<&str>) -> String {
    Vec::from_iter(types.iter().copied()).join(", ")
}

fn mermaid_text(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        if c.is_alphanumeric() || " .-_:,()".contains(c) {
            quoted.push(c);
        } else {
            quoted += &format!("#{};", u32::from(c));
        }
    }
    quoted + "\""
}

fn dot_text(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
