//! Adds our providers to `required_providers`, of which a module may have only one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hcl_edit::Span;
use serde_json::{Map, Value, json};
use tfleet_base::error::{At, Result};
use tfleet_base::files::{NewContent, paths};
use tfleet_base::{files, json, limits};
use tfleet_config::tfcode;
use tfleet_config::tfcode::single;
use tfleet_inventory::declare::schema;

use super::NAMESPACE;

const OWN_FILE: &str = "tfleet.tf";

pub struct Required {
    pub changes: Vec<NewContent>,
    /// Whether any module then requires one of our providers.
    pub has_ours: bool,
    /// Whether `terraform init` would fetch a provider or a module for the root.
    pub needs_download: bool,
}

/// Requires `wanted` in the root module, and in it and each local module whichever of our providers it uses.
pub fn require(root: &Path, wanted: &[&'static str]) -> Result<Required> {
    let mut root_module = ModuleCode::read(root, wanted)?;
    let mut changes = Vec::from_iter(root_module.require(wanted)?);
    let mut has_ours = root_module.providers.values().any(is_ours);

    let mut seen = BTreeSet::from([paths::resolved(root)]);
    let mut pending = root_module.local_children();
    while let Some(dir) = pending.pop() {
        if dir.is_dir() && seen.insert(paths::resolved(&dir)) {
            let mut module = ModuleCode::read(&dir, &[])?;
            changes.extend(module.require(&[])?);
            has_ours |= module.providers.values().any(is_ours);
            pending.extend(module.local_children());
        }
    }
    Ok(Required {
        changes,
        has_ours,
        needs_download: root_module.needs_download(),
    })
}

fn is_ours(provider: &Value) -> bool {
    provider["source"]
        .as_str()
        .is_some_and(|source| source.starts_with(NAMESPACE))
}

struct ModuleCode {
    dir: PathBuf,
    /// All of its files, merged.
    tree: Value,
    providers: Map<String, Value>,
    /// The file that has the `required_providers` block, or will get it.
    providers_file: PathBuf,
}

impl ModuleCode {
    fn read(dir: &Path, wanted: &[&str]) -> Result<Self> {
        let mut tree = json!({});
        let mut providers_file = None;
        let module_files = if dir.is_dir() {
            tfcode::module_files(dir)?
        } else {
            Vec::new()
        };
        let has_our_words = |text: String| text.split('"').any(|word| schema::resource_type(word).is_some());
        let mentions_ours = |file: &PathBuf| files::read_text(file, limits::CONFIG_BYTES).is_ok_and(has_our_words);
        // Code that we cannot parse is no obstacle where we have nothing to add to it.
        let may_change = !wanted.is_empty() || module_files.iter().any(mentions_ours);
        for file in module_files {
            let part = match tfcode::read_code(&file) {
                Err(_) if !may_change => continue,
                read => read?,
            };
            if !required_providers(&part).is_null() {
                providers_file.get_or_insert(file);
            }
            json::merge(&mut tree, part);
        }
        Ok(Self {
            dir: dir.to_owned(),
            providers: required_providers(&tree).as_object().cloned().unwrap_or_default(),
            providers_file: providers_file.unwrap_or_else(|| dir.join(OWN_FILE)),
            tree,
        })
    }

    /// Returns the file, if it has to change.
    fn require(&mut self, wanted: &[&'static str]) -> Result<Option<NewContent>> {
        let mut names = BTreeSet::from_iter(wanted.iter().copied());
        for (kind, _) in json::members(&self.tree["resource"]) {
            names.extend(schema::resource_type(kind).map(|resource| resource.provider()));
        }
        let mut missing = Vec::new();
        for name in names {
            match self.providers.get(name) {
                None => missing.push(name),
                Some(provider) if !is_ours(provider) => log::info!(
                    "{}: the provider `{name}` is not ours and stays; \
                    tfleet reads its state, and docs/guides/providers.md moves it over",
                    self.dir.display()
                ),
                Some(_) => {}
            }
        }
        if missing.is_empty() {
            return Ok(None);
        }
        let text = add(&self.providers_file, &missing).at(self.providers_file.display())?;
        for name in missing {
            self.providers.insert(name.to_owned(), json!({"source": source(name)}));
        }
        Ok(Some(NewContent::public(self.providers_file.clone(), text)))
    }

    fn child_sources(&self) -> impl Iterator<Item = &str> {
        json::members(&self.tree["module"]).map(|(_, call)| single(call)["source"].as_str().unwrap_or_default())
    }

    fn local_children(&self) -> Vec<PathBuf> {
        self.child_sources()
            .filter(|source| is_local(source))
            .map(|source| self.dir.join(source))
            .collect()
    }

    fn needs_download(&self) -> bool {
        let mut types = json::members(&self.tree["resource"]).chain(json::members(&self.tree["data"]));
        types.any(|(kind, _)| !self.has_provider_for(kind))
            || !self.providers.values().all(is_ours)
            || !self.child_sources().all(is_local)
    }

    /// Terraform downloads the provider of any other type, unasked.
    fn has_provider_for(&self, resource_type: &str) -> bool {
        let provider = resource_type
            .split_once('_')
            .map_or(resource_type, |(prefix, _)| prefix);
        provider == "terraform" || self.providers.contains_key(provider)
    }
}

fn is_local(module_source: &str) -> bool {
    module_source.starts_with("./") || module_source.starts_with("../")
}

fn required_providers(module: &Value) -> &Value {
    single(&single(&module["terraform"])["required_providers"])
}

fn source(name: &str) -> String {
    format!("{NAMESPACE}/{name}")
}

fn add(file: &Path, names: &[&str]) -> Result<String> {
    let old = files::read_text_or_empty(file, limits::CONFIG_BYTES)?;
    let new = if old.trim_start().starts_with('{') {
        add_to_json(&old, names)?
    } else {
        add_to_hcl(&old, names)?
    };
    Ok(files::with_line_ends_of(&old, &new))
}

/// Inserts text before the block's closing brace, so that all else stays byte for byte.
fn add_to_hcl(old: &str, names: &[&str]) -> Result<String> {
    let entries: String = names
        .iter()
        .map(|name| format!("    {name} = {{\n      source = \"{}\"\n    }}\n", source(name)))
        .collect();
    let body = tfcode::parse_hcl(old)?;
    let block = body
        .get_blocks("terraform")
        .find_map(|terraform| terraform.body.get_blocks("required_providers").next()?.span());
    let Some(block) = block else {
        let note = "# A module may have only one required_providers block, so add your own providers here.";
        return Ok(format!(
            "{old}{note}\nterraform {{\n  required_providers {{\n{entries}  }}\n}}\n"
        ));
    };
    let start = block.start + old[block.clone()].find('{').expect("a block has braces") + 1;
    let end = block.end - 1;
    let mut inside = old[start..end].trim_end().to_owned();
    // A block on one line must be opened up before it can hold more.
    if !inside.is_empty() && !old[start..end].contains('\n') {
        inside = format!("\n    {}", inside.trim_start());
    }
    Ok(format!("{}{inside}\n{entries}  {}", &old[..start], &old[end..]))
}

fn add_to_json(old: &str, names: &[&str]) -> Result<String> {
    let mut tree: Value = json::parse(old)?;
    let providers = block_mut(block_mut(&mut tree, "terraform"), "required_providers");
    for name in names {
        json::merge(providers, json!({*name: {"source": source(name)}}));
    }
    Ok(serde_json::to_string_pretty(&tree)? + "\n")
}

/// As [`single`], for changing the block.
fn block_mut<'a>(parent: &'a mut Value, name: &str) -> &'a mut Value {
    let found = &mut parent[name];
    if found.get(0).is_some() { &mut found[0] } else { found }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_on_one_line_is_opened_up_and_all_else_stays() {
        let old = "terraform  { # mine\n  required_providers { a = {} } // end\n}";
        let expected = "terraform  { # mine\n  required_providers {\n    a = {}\n    salt = {\n      \
            source = \"tfleet.local/tfleet/salt\"\n    }\n  } // end\n}";
        assert_eq!(add_to_hcl(old, &["salt"]).unwrap(), expected);
    }

    #[test]
    fn in_json_a_block_may_be_wrapped_in_a_list() {
        let new = add_to_json(r#"{"terraform": [{"required_providers": [{"a": {}}]}]}"#, &["salt"]).unwrap();
        let providers = json!([{"a": {}, "salt": {"source": "tfleet.local/tfleet/salt"}}]);
        assert_eq!(
            json::parse::<Value>(&new).unwrap(),
            json!({"terraform": [{"required_providers": providers}]})
        );
    }
}
