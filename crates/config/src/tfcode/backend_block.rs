//! A backend's type and settings, found as Terraform finds them.

use std::path::{Path, PathBuf};

use hcl::eval::Context;
use serde_json::{Map, Value, json};
use tfleet_base::error::{At, Result};
use tfleet_base::secret::without_credentials;
use tfleet_base::{bail, digest, files, json, limits};

use super::{Assignment, Folder, is_literal, read, single, terraform_blocks};

/// Settings that are maps of the user's own keys, and not blocks.
const MAPS: [&str; 4] = ["headers", "tags", "state_tags", "lock_tags"];

/// The settings by which backends commonly say where a state is. Records are named by them, so the list is fixed.
const PLACES: [&str; 19] = [
    "address",
    "bucket",
    "conn_str",
    "container_name",
    "endpoint",
    "endpoints.s3",
    "hostname",
    "key",
    "namespace",
    "organization",
    "path",
    "prefix",
    "schema_name",
    "secret_suffix",
    "storage_account_name",
    "table_name",
    "workspace_key_prefix",
    "workspaces.name",
    "workspaces.prefix",
];

pub struct BackendBlock {
    pub kind: String,
    /// A nested setting is `block.key`. What Terraform records as unset is left out.
    pub settings: Map<String, Value>,
    /// The Terraform folder, which relative paths start from. A URL has none.
    pub dir: Option<PathBuf>,
}

impl BackendBlock {
    /// HCP Terraform or one of its kind, which may also carry out the runs.
    pub fn is_hcp(&self) -> bool {
        matches!(self.kind.as_str(), "cloud" | "remote")
    }

    pub fn new(kind: &str, config: &Value, dir: Option<&Path>) -> Self {
        let mut settings = Map::new();
        flatten_into(&mut settings, "", single(config));
        Self {
            kind: kind.to_owned(),
            settings,
            dir: dir.map(Path::to_owned),
        }
    }

    /// What `init` recorded, else the backend block, else the local backend.
    /// A record that the project's own `backend_config` contradicts is that of another environment.
    pub fn of_folder(folder: &Folder) -> Result<Self> {
        let dir = &folder.dir;
        if let Some(recorded) = Self::recorded(folder)?
            && (folder.backend_config.is_empty() || Self::is_initialised(folder)?)
        {
            log::debug!("`init` has recorded the backend in {}", folder.data_dir.display());
            if log::log_enabled!(log::Level::Debug) && matches!(Self::is_initialised(folder), Ok(false)) {
                log::debug!("the code now has another backend, which counts only after `terraform init`");
            }
            return Ok(recorded);
        }
        if let Some(configured) = Self::configured(folder)? {
            log::trace!(
                "{}: `init` has recorded no backend, so it is the one in the code",
                dir.display()
            );
            return Ok(configured);
        }
        Ok(Self::new("local", &Value::Null, Some(dir)))
    }

    /// Whether `init` recorded the backend that the code and the project now give.
    pub fn is_initialised(folder: &Folder) -> Result<bool> {
        match (Self::configured(folder)?, Self::recorded(folder)?) {
            (Some(configured), Some(recorded)) => Ok(configured.agrees_with(&recorded)),
            (None, None) => Ok(true),
            _ => Ok(false),
        }
    }

    pub fn depends_on_variables(dir: &Path) -> Result<bool> {
        Ok(Self::written(dir)?.is_some_and(|block| block.uses_variables()))
    }

    /// The block in the code, completed by `backend_config`.
    fn configured(folder: &Folder) -> Result<Option<Self>> {
        let Some(mut block) = Self::written(&folder.dir)? else {
            if !folder.backend_config.is_empty() {
                bail!("{} has no backend block for `backend_config` to complete", folder.dir.display();
                    "add one, such as `backend \"s3\" {{}}`, or remove that setting");
            }
            return Ok(None);
        };
        for assignment in &folder.backend_config {
            let given = match assignment {
                Assignment::File(file) => read(file)?,
                Assignment::Value { name, text } => json!({name: text}),
            };
            flatten_into(&mut block.settings, "", &given);
        }
        Ok(Some(block))
    }

    /// The record may have more settings, from `-backend-config`.
    fn agrees_with(&self, recorded: &Self) -> bool {
        let mut literal = self.settings.iter().filter(|(_, value)| is_literal(value));
        self.kind == recorded.kind && literal.all(|(key, _)| self.text(key) == recorded.text(key))
    }

    fn recorded(folder: &Folder) -> Result<Option<Self>> {
        let file = folder.data_dir.join("terraform.tfstate");
        if !file.exists() {
            return Ok(None);
        }
        let record: Value = json::parse(&files::read_text(&file, limits::CONFIG_BYTES)?).at(file.display())?;
        // Before Terraform 0.9 it was called `remote`.
        let backend = if record["backend"].is_null() {
            &record["remote"]
        } else {
            &record["backend"]
        };
        match backend["type"].as_str() {
            None | Some("") => Ok(None),
            Some(kind) => Ok(Some(Self::new(kind, &backend["config"], Some(&folder.dir)))),
        }
    }

    /// A later block, as in an override file, replaces an earlier one whole.
    pub fn written(dir: &Path) -> Result<Option<Self>> {
        for block in terraform_blocks(dir, &["backend", "cloud"], &Context::new())?
            .iter()
            .rev()
        {
            if let Some(config) = block.get("cloud") {
                return Ok(Some(Self::new("cloud", config, Some(dir))));
            }
            if let Some((kind, config)) = json::members(single(&block["backend"])).next() {
                return Ok(Some(Self::new(kind, config, Some(dir))));
            }
        }
        Ok(None)
    }

    /// A setting as text. An empty one is unset.
    pub fn text(&self, key: &str) -> Option<String> {
        self.settings
            .get(key)
            .map(json::unquoted)
            .filter(|text| !text.is_empty())
    }

    /// OpenTofu allows variables here, which we cannot evaluate. In a URL, `${` is just text.
    pub fn uses_variables(&self) -> bool {
        self.dir.is_some() && !self.settings.values().all(is_literal)
    }

    pub fn fingerprint(&self) -> String {
        let settings: Vec<String> = self
            .settings
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        digest::fingerprint(format!("{} {settings:?}", self.kind))
    }

    /// Whether the two plainly keep their states in different places. A setting may be left to its default in one.
    pub fn contradicts(&self, other: &Self) -> bool {
        let differs = |key: &&str| match (self.text(key), other.text(key)) {
            (Some(own), Some(others)) => without_credentials(&own) != without_credentials(&others),
            _ => false,
        };
        self.kind != other.kind || PLACES.iter().any(differs)
    }

    /// The type, and where the state is. It holds no credential.
    pub fn summary(&self) -> String {
        let mut places = Vec::new();
        for key in PLACES {
            let Some(value) = self.text(key) else { continue };
            // A connection string that is no URL has its password among the rest.
            if key != "conn_str" || value.contains("://") {
                places.push(format!("{key} = {}", without_credentials(&value)));
            }
        }
        if places.is_empty() {
            self.kind.clone()
        } else {
            format!("{} ({})", self.kind, places.join(", "))
        }
    }
}

fn flatten_into(settings: &mut Map<String, Value>, prefix: &str, block: &Value) {
    for (key, value) in json::members(block) {
        let is_unset = value.is_null() || *value == json!([]) || *value == json!({});
        if single(value).is_object() && !MAPS.contains(&key.as_str()) {
            flatten_into(settings, &format!("{prefix}{key}."), single(value));
        } else if !is_unset {
            settings.insert(format!("{prefix}{key}"), value.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_blocks_are_flattened_and_unset_settings_are_dropped() {
        let config = json!({"workspaces": [{"name": "a", "tags": {"k": "v"}}], "token": null, "files": []});
        let settings = BackendBlock::new("cloud", &config, None).settings;
        assert_eq!(
            Value::from(settings),
            json!({"workspaces.name": "a", "workspaces.tags": {"k": "v"}})
        );
    }

    #[test]
    fn a_summary_holds_no_password() {
        let summary = |conn_str| BackendBlock::new("pg", &json!({"conn_str": conn_str}), None).summary();
        assert_eq!(summary("postgres://me:hunter2@db/a"), "pg (conn_str = postgres://db/a)");
        assert_eq!(summary("host=db password=hunter2"), "pg");
    }
}
