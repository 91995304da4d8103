//! The blocks of a root module, and the same as Terraform would read and graph them.

use std::collections::BTreeMap;
use std::fmt::Write;

use tfleet_model::graph::Graph;

/// A block's place in the code, and a key of its `for_each`.
pub type Instance = (usize, char);

/// Each block comes after those that it refers to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Code {
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub name: String,
    pub kind: Kind,
    /// By key. Another version replaces the instance.
    pub versions: BTreeMap<char, u32>,
    /// Another one updates each instance in place.
    pub size: u32,
    pub references: Vec<Reference>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Machine,
    /// It stands for a `tfleet_host`, and its input is its machine's id.
    Declaration,
    Disk,
    Other,
}

/// To the ids of another block's instances.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reference {
    pub block: usize,
    pub instances: Instances,
    /// Whether another id replaces the instance that refers to it. Otherwise that is updated in place.
    pub replaces: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instances {
    SameKey,
    All,
}

impl Kind {
    /// What a plan gives as the type.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Machine => "machine",
            Self::Declaration => "declaration",
            Self::Disk => "disk",
            Self::Other => "other",
        }
    }
}

impl Block {
    pub fn address(&self) -> String {
        format!("terraform_data.{}", self.name)
    }
}

impl Code {
    pub fn address(&self, (block, key): Instance) -> String {
        format!("{}[\"{key}\"]", self.blocks[block].address())
    }

    /// What `terraform destroy` plans for.
    pub fn emptied(&self) -> Self {
        let mut code = self.clone();
        for block in &mut code.blocks {
            block.versions.clear();
        }
        code
    }

    pub fn graph(&self) -> Graph {
        let mut dot = "digraph {\n".to_owned();
        for block in &self.blocks {
            let referred = block.references.iter().map(|it| self.blocks[it.block].address());
            for node in referred.chain(["provider.terraform".to_owned()]) {
                writeln!(dot, r#""[root] {}" -> "[root] {node}""#, block.address()).unwrap();
            }
        }
        Graph::parse(&dot).unwrap()
    }

    pub fn to_hcl(&self) -> String {
        let mut hcl = String::new();
        for block in &self.blocks {
            let versions = block.versions.iter().map(|(key, version)| format!("{key} = {version}"));
            writeln!(hcl, "resource \"terraform_data\" \"{}\" {{", block.name).unwrap();
            writeln!(hcl, "  for_each = {{ {} }}", Vec::from_iter(versions).join(", ")).unwrap();
            writeln!(hcl, "  triggers_replace = [each.value, {}]", self.ids(block, true)).unwrap();
            writeln!(hcl, "  input = [{}, {}]\n}}", block.size, self.ids(block, false)).unwrap();
        }
        hcl
    }

    fn ids(&self, block: &Block, replaces: bool) -> String {
        let mut expressions = Vec::new();
        for reference in block.references.iter().filter(|it| it.replaces == replaces) {
            let address = self.blocks[reference.block].address();
            expressions.push(match reference.instances {
                Instances::SameKey => format!("{address}[each.key].id"),
                Instances::All => format!("[for it in {address} : it.id]"),
            });
        }
        expressions.join(", ")
    }
}
