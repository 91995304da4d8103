//! A backend's type and settings, found as Terraform finds them.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use hcl::eval::Context;
use serde_json::{Map, Value};

use super::Unsupported;
use crate::base::env::expand_home;
use crate::base::error::{At, Result};
use crate::base::secret::without_credentials;
use crate::base::{digest, env, files, json, limits};
use crate::terraform::code::{
    single, {self},
};

#[derive(Default)]
pub struct Definition {
    pub kind: String,
    /// A nested setting is `block.key`. What Terraform records as unset is left out.
    settings: Map<String, Value>,
    /// The Terraform folder, which relative paths start from. A URL has none.
    pub dir: Option<PathBuf>,
    secrets: RefCell<Vec<String>>,
}

/// Settings that are maps of the user's own keys, and not blocks.
const MAPS: [&str; 4] = ["headers", "tags", "state_tags", "lock_tags"];

impl Definition {
    pub fn new(kind: &str, config: &Value, dir: Option<&Path>) -> Self {
        fn gather(prefix: &str, block: &Value, settings: &mut Map<String, Value>) {
            for (key, value) in block.as_object().into_iter().flatten() {
                let is_empty =
                    value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty);
                if single(value).is_object() && !MAPS.contains(&key.as_str()) {
                    gather(&format!("{prefix}{key}."), single(value), settings);
                } else if !value.is_null() && !is_empty {
                    settings.insert(format!("{prefix}{key}"), value.clone());
                }
            }
        }
        let mut definition = Self { kind: kind.to_owned(), dir: dir.map(Path::to_owned), ..Self::default() };
        gather("", single(config), &mut definition.settings);
        definition
    }

    /// What `init` recorded, else the backend block, else the local backend.
    pub fn of_folder(dir: &Path) -> Result<Self> {
        let found = match Self::recorded(dir)? {
            None => Self::written(dir)?,
            recorded => recorded,
        };
        Ok(found.unwrap_or_else(|| Self::new("local", &Value::Null, Some(dir))))
    }

    /// Whether `init` recorded the backend that the code now has.
    pub fn is_initialised(dir: &Path) -> Result<bool> {
        Ok(match (Self::written(dir)?, Self::recorded(dir)?) {
            (Some(written), Some(recorded)) => {
                let agrees = |(key, value): (&String, &Value)| {
                    !code::is_literal(value) || written.text(key, &[]) == recorded.text(key, &[])
                };
                written.kind == recorded.kind && written.settings.iter().all(agrees)
            }
            (written, recorded) => written.is_none() && recorded.is_none(),
        })
    }

    fn recorded(dir: &Path) -> Result<Option<Self>> {
        let file = code::data_dir(dir).join("terraform.tfstate");
        if !file.exists() {
            return Ok(None);
        }
        let record: Value = json::parse(&files::read_text(&file, limits::CONFIG_BYTES)?).at(file.display())?;
        let backend = record.get("backend").filter(|backend| !backend.is_null()).unwrap_or(&record["remote"]);
        Ok(backend["type"]
            .as_str()
            .filter(|kind| !kind.is_empty())
            .map(|kind| Self::new(kind, &backend["config"], Some(dir))))
    }

    /// A later block, as in an override file, replaces an earlier one whole.
    fn written(dir: &Path) -> Result<Option<Self>> {
        let blocks = code::terraform_blocks(dir, &["backend", "cloud"], &Context::new())?;
        Ok(blocks.iter().rev().find_map(|block| match (block.get("cloud"), single(&block["backend"]).as_object()) {
            (Some(config), _) => Some(Self::new("cloud", config, Some(dir))),
            (None, backends) => backends?.iter().next().map(|(kind, config)| Self::new(kind, config, Some(dir))),
        }))
    }

    pub fn fingerprint(&self) -> String {
        digest::fingerprint(format!(
            "{} {:?}",
            self.kind,
            self.settings.iter().map(|(k, v)| format!("{k}={v}")).collect::<Vec<_>>()
        ))
    }

    /// The type, and the settings by which backends commonly say where a state is. It holds no credential.
    pub fn summary(&self) -> String {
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
        let mut places = Vec::new();
        for key in PLACES {
            // A connection string that is no URL has its password among the rest.
            if let Some(value) = self.text(key, &[]).filter(|value| key != "conn_str" || value.contains("://")) {
                places.push(format!("{key} = {}", without_credentials(&value)));
            }
        }
        if places.is_empty() { self.kind.clone() } else { format!("{} ({})", self.kind, places.join(", ")) }
    }

    pub fn is_literal(&self) -> bool {
        self.dir.is_none() || self.settings.values().all(code::is_literal)
    }

    /// Refuses any setting that is not in `known`, and any of the variables `unhonoured` that is set.
    pub fn honour_only(&self, known: &str, unhonoured: &[&str]) -> Result<(), Unsupported> {
        let is_off = |value: &Value| value == false || value == "" || value == "false";
        let mut settings = self.settings.iter().filter(|(_, value)| !is_off(value)).map(|(key, _)| key.as_str());
        let unknown = settings.find(|key| !known.split_whitespace().any(|own| own == *key));
        match unknown.or_else(|| unhonoured.iter().copied().find(|name| env::var(name).is_some())) {
            Some(name) => Err(Unsupported(format!("tfleet does not honour `{name}`"))),
            None => Ok(()),
        }
    }

    pub fn value(&self, key: &str) -> Option<&Value> {
        self.settings.get(key)
    }

    /// The first of the space-separated `keys` that is set, else the first of the variables.
    pub fn text(&self, keys: &str, variables: &[&str]) -> Option<String> {
        let setting = keys.split(' ').find_map(|key| match self.settings.get(key)? {
            Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
            other => Some(other.to_string()),
        });
        setting.or_else(|| variables.iter().find_map(|name| env::var(name)))
    }

    pub fn required(&self, key: &str, variables: &[&str]) -> Result<String, Unsupported> {
        self.text(key, variables).ok_or_else(|| Unsupported(format!("`{key}` is not set")))
    }

    pub fn flag(&self, keys: &str, variables: &[&str]) -> bool {
        keys.split(' ')
            .any(|key| self.text(key, variables).is_some_and(|text| text == "1" || text.eq_ignore_ascii_case("true")))
    }

    /// Like [`Self::text`], and keeps the value out of every error.
    pub fn secret(&self, keys: &str, variables: &[&str]) -> Option<String> {
        self.text(keys, variables).inspect(|secret| self.hide(secret))
    }

    pub fn hide(&self, secret: &str) {
        self.secrets.borrow_mut().push(secret.to_owned());
    }

    /// The secrets that a client has read, and those in the environment that libraries read for themselves.
    pub fn secrets(&self) -> Vec<String> {
        let ambient = ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].into_iter().filter_map(env::var);
        self.secrets.borrow().iter().cloned().chain(ambient).collect()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.dir.clone().unwrap_or_default().join(expand_home(Path::new(path)))
    }

    /// The content of the file that a setting names.
    pub fn file(&self, key: &str, variables: &[&str]) -> Result<Option<String>, Unsupported> {
        let read = |path: String| files::read_text(&self.path(&path), limits::CONFIG_BYTES);
        self.text(key, variables)
            .map(read)
            .transpose()
            .map_err(|error| Unsupported(format!("`{key}`: {}", error.message)))
    }

    /// Every text among the settings whose name suggests a credential, for hiding in Terraform's own messages.
    pub fn likely_secrets(&self) -> Vec<String> {
        let is_secret = |key: &str| {
            ["secret", "pass", "token", "_key", "credentials", "conn_str", "auth"].iter().any(|part| key.contains(part))
        };
        let named = self.settings.iter().filter(|(key, _)| is_secret(key)).filter_map(|(_, value)| value.as_str());
        named.map(str::to_owned).chain(self.secrets()).collect()
    }
}
