//! Which blocks of the code depend on which. A plan's JSON cannot tell, since it leaves out the locals.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use tfleet_base::bail;
use tfleet_base::error::Result;

use crate::state::address::Address;

/// The first words of the nodes that look like resources and are none.
const OTHER_KINDS: [&str; 7] = ["var", "local", "output", "provider", "provisioner", "check", "meta"];

/// Each block is named by its address without keys.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Graph {
    /// All the resources that each resource or root output depends on, however indirectly.
    ancestors: BTreeMap<String, BTreeSet<String>>,
    in_code: BTreeSet<String>,
}

impl Graph {
    /// Reads what `graph -type=plan` prints.
    pub fn parse(dot: &str) -> Result<Self> {
        let edges = edges(dot)?;
        let blocks: HashMap<&str, &str> = edges.keys().filter_map(|&node| Some((node, block_of(node)?))).collect();
        let mut graph = Self::default();
        for &node in edges.keys() {
            let name = name_of(node);
            if blocks.contains_key(node) {
                graph.in_code.insert(name.to_owned());
            } else if !name.starts_with("output.") {
                continue;
            }
            let reached = reachable(node, &edges);
            graph.add(name, reached.iter().filter_map(|node| blocks.get(node).copied()));
        }
        Ok(graph)
    }

    /// For what the state remembers of blocks that the code no longer has, or has otherwise.
    pub fn add<'a>(&mut self, block: &str, ancestors: impl Iterator<Item = &'a str>) {
        let known = self.ancestors.entry(block.to_owned()).or_default();
        known.extend(ancestors.filter(|&ancestor| ancestor != block).map(str::to_owned));
    }

    pub fn ancestors(&self, block: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.ancestors.get(block).into_iter().flatten().map(String::as_str)
    }

    pub fn ancestors_of_output(&self, name: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.ancestors(&format!("output.{name}"))
    }

    pub fn depends_on(&self, block: &str, ancestor: &str) -> bool {
        self.ancestors.get(block).is_some_and(|all| all.contains(ancestor))
    }

    pub fn is_in_code(&self, block: &str) -> bool {
        self.in_code.contains(block)
    }
}

/// The nodes that each one points at. With an edge missed, a rollout would take dependent hosts for independent ones.
fn edges(dot: &str) -> Result<HashMap<&str, Vec<&str>>> {
    const HINT: &str = "upgrade tfleet";
    let mut edges: HashMap<&str, Vec<&str>> = HashMap::new();
    // Terragrunt's hooks may print before and after it.
    let lines = dot.lines().skip_while(|line| !line.contains("digraph"));
    for line in lines.take_while(|line| *line != "}").filter(|line| line.contains("->")) {
        let edge = line
            .trim()
            .strip_prefix("\"[root] ")
            .and_then(|it| it.strip_suffix('"'));
        match edge.and_then(|it| it.split_once("\" -> \"[root] ")) {
            Some((from, to)) => {
                edges.entry(from).or_default().push(to);
                edges.entry(to).or_default();
            }
            None => bail!("Terraform's graph has a line that tfleet cannot read: {}", line.trim(); "{HINT}"),
        }
    }
    if edges.is_empty() {
        bail!("what Terraform printed for its graph is none that tfleet can read"; "{HINT}");
    }
    Ok(edges)
}

fn name_of(node: &str) -> &str {
    node.strip_suffix(" (expand)").unwrap_or(node)
}

fn block_of(node: &str) -> Option<&str> {
    let name = name_of(node);
    let resource = name.parse::<Address>().ok()?.resource?;
    (!OTHER_KINDS.contains(&resource.kind.as_str()) && resource.instance.key.is_none()).then_some(name)
}

fn reachable<'a>(start: &'a str, edges: &HashMap<&'a str, Vec<&'a str>>) -> HashSet<&'a str> {
    let mut reached = HashSet::new();
    let mut open = vec![start];
    while let Some(node) = open.pop() {
        open.extend(edges[node].iter().filter(|&&next| reached.insert(next)));
    }
    reached
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn dot(edges: &[(impl AsRef<str>, impl AsRef<str>)]) -> String {
        let line = |(from, to): &(_, _)| {
            let (from, to): (&str, &str) = (AsRef::as_ref(from), AsRef::as_ref(to));
            format!("\t\t\"[root] {from}\" -> \"[root] {to}\"\n")
        };
        format!(
            "noise -> more\ndigraph {{\n{}}}\nnoise -> more\n",
            edges.iter().map(line).collect::<String>()
        )
    }

    #[test]
    fn text_that_is_not_understood_is_no_empty_graph() {
        for text in ["", "a hook", "digraph G {\n  \"a.b\" -> \"a.c\";\n}\n"] {
            assert!(Graph::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn dependencies_are_followed_through_locals_and_modules() {
        let graph = Graph::parse(&dot(&[
            ("output.tfleet (expand)", "local.hosts (expand)"),
            ("local.hosts (expand)", "module.web.output.address (expand)"),
            ("module.web.output.address (expand)", "module.web.vm.this (expand)"),
            ("module.web.vm.this (expand)", "module.web.var.image (expand)"),
            (
                "module.web.vm.this (expand)",
                r#"provider[\"terraform.io/builtin/terraform\"]"#,
            ),
            ("module.web.var.image (expand)", "data.image.newest (expand)"),
            ("vm.old[0] (orphan)", "data.image.newest (expand)"),
        ]))
        .unwrap();
        let ancestors = Vec::from_iter(graph.ancestors_of_output("tfleet"));
        assert_eq!(ancestors, ["data.image.newest", "module.web.vm.this"]);
        assert!(graph.is_in_code("module.web.vm.this"));
        assert!(!graph.is_in_code("local.hosts") && !graph.is_in_code("vm.old"));
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn a_block_has_all_the_ancestors_of_its_parents(edges in vec(("a\\.[a-f]", "a\\.[a-f]"), 1..12)) {
            let graph = Graph::parse(&dot(&edges)).unwrap();
            for (child, parent) in &edges {
                for ancestor in graph.ancestors(parent).chain([parent.as_str()]) {
                    prop_assert_eq!(graph.depends_on(child, ancestor), ancestor != child);
                }
            }
        }
    }
}
