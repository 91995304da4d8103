//! One entry of `sources`, or one `--from`.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, de};
use tfleet_base::glob::Glob;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    /// A Terraform folder, a tree of Terragrunt units, a state, a fleet document, an inventory, a glob of those, or a URL.
    pub from: String,
    /// The workspace to read, or a glob of workspaces. Default: `--workspace`, `TF_WORKSPACE`, the selected one.
    pub workspace: Option<String>,
    /// Put before each host's name. `{workspace}` stands for the workspace, and `{folder}` for the folder's name.
    pub prefix: String,
    /// Further groups for each host, with the same placeholders.
    pub groups: Vec<String>,
    /// Root outputs that become vars of its hosts, by name or by glob.
    pub outputs: Vec<String>,
    /// The glob or the tree that it was found by.
    #[serde(skip)]
    pub member_of: Option<String>,
    #[serde(skip)]
    pub is_inventory_folder: bool,
}

impl Source {
    pub fn new(from: impl Into<String>) -> Self {
        Self {
            from: from.into(),
            ..Self::default()
        }
    }

    pub fn is_stdin(&self) -> bool {
        self.from == "-"
    }

    pub fn is_path(&self) -> bool {
        !self.is_stdin() && !self.from.contains("://")
    }

    /// The file or folder, if it names one.
    pub fn path(&self) -> Option<&Path> {
        if self.is_path() {
            Some(Path::new(&self.from))
        } else {
            self.from.strip_prefix("file://").map(Path::new)
        }
    }

    pub fn terraform_folder(&self) -> Option<&Path> {
        self.path().filter(|path| path.is_dir() && !self.is_inventory_folder)
    }

    pub fn has_workspace_glob(&self) -> bool {
        self.workspace.as_deref().is_some_and(Glob::has_wildcards)
    }
}

/// Fills in `{workspace}`.
pub fn for_workspace(template: &str, workspace: &str) -> String {
    template.replace("{workspace}", workspace)
}

/// A source as a table, or as its `from` alone.
#[derive(Clone)]
pub struct SourceEntry(pub Source);

// By hand, because an untagged enum would hide the table's own errors.
impl<'de> Deserialize<'de> for SourceEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let source = deserializer.deserialize_any(SourceVisitor)?;
        if source.from.is_empty() {
            return Err(de::Error::missing_field("from"));
        }
        Ok(Self(source))
    }
}

struct SourceVisitor;

impl<'de> de::Visitor<'de> for SourceVisitor {
    type Value = Source;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a path, a URL, or a table with `from`")
    }

    fn visit_str<E>(self, from: &str) -> Result<Source, E> {
        Ok(Source::new(from))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Source, A::Error> {
        Source::deserialize(MapAccessDeserializer::new(table))
    }
}

impl JsonSchema for SourceEntry {
    fn schema_name() -> Cow<'static, str> {
        "SourceEntry".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<Source>(), {"type": "string"}]})
    }
}
