//! A backend's settings as a client reads them: from the block or else the environment, with each credential noted.

use std::cell::RefCell;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use secrecy::SecretString;
use serde_json::Value;
use tfleet_base::{env, files, limits};
use tfleet_config::tfcode::{BackendBlock, Flavour};

use crate::client::Unsupported;

/// Variables that the AWS library reads for itself.
const AMBIENT_CREDENTIALS: [&str; 2] = ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

pub struct BackendSettings<'a> {
    block: &'a BackendBlock,
    /// Whose own files come first, where Terraform and OpenTofu have different ones.
    pub flavour: Flavour,
    /// Those that have been read, so that they can be kept out of errors.
    credentials: RefCell<Vec<SecretString>>,
}

impl<'a> BackendSettings<'a> {
    pub fn new(block: &'a BackendBlock, flavour: Flavour) -> Self {
        let ambient = AMBIENT_CREDENTIALS
            .into_iter()
            .filter_map(env::var)
            .map(SecretString::from);
        Self {
            block,
            flavour,
            credentials: RefCell::new(ambient.collect()),
        }
    }

    pub fn refuse_expressions(&self) -> Result<(), Unsupported> {
        if self.block.uses_variables() {
            Err(Unsupported::new("its settings use variables"))
        } else {
            Ok(())
        }
    }

    /// A URL has no Terraform behind it, and need not say what a block must.
    pub fn is_url(&self) -> bool {
        self.block.dir.is_none()
    }

    pub fn fingerprint(&self) -> String {
        self.block.fingerprint()
    }

    pub fn kind(&self) -> &str {
        &self.block.kind
    }

    /// Ignoring a setting could mean reading the wrong object.
    pub fn refuse_other_settings(&self, known: &[&str]) -> Result<(), Unsupported> {
        for (key, value) in &self.block.settings {
            let is_off = value == false || value == "" || value == "false";
            if !is_off && !known.contains(&key.as_str()) {
                return Err(Unsupported::not_honoured(format_args!("`{key}`")));
            }
        }
        Ok(())
    }

    pub fn value(&self, key: &str) -> Option<&Value> {
        self.block.settings.get(key)
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.block.text(key)
    }

    /// The first of several names for one setting that is set.
    pub fn first_text(&self, keys: &[&str]) -> Option<String> {
        keys.iter().find_map(|key| self.text(key))
    }

    pub fn text_or_env(&self, key: &str, variables: &[&str]) -> Option<String> {
        self.text(key).or_else(|| env::first(variables))
    }

    pub fn required(&self, key: &str, variables: &[&str]) -> Result<String, Unsupported> {
        self.text_or_env(key, variables)
            .ok_or_else(|| Unsupported::new(format!("`{key}` is not set")))
    }

    pub fn flag(&self, key: &str, variables: &[&str]) -> bool {
        self.text_or_env(key, variables).is_some_and(|text| is_true(&text))
    }

    /// For a setting that is on unless it is turned off.
    pub fn is_off(&self, key: &str, variables: &[&str]) -> bool {
        self.text_or_env(key, variables).is_some_and(|text| is_false(&text))
    }

    /// A credential from the block, else from the first of the variables.
    pub fn credential(&self, key: &str, variables: &[&str]) -> Option<SecretString> {
        if let Some(text) = self.text(key) {
            return Some(self.note_credential(text, format_args!("`{key}` in the backend's settings")));
        }
        let variable = variables.iter().find(|name| env::var(name).is_some())?;
        Some(self.note_credential(env::var(variable)?, variable))
    }

    /// Logs where a credential came from, and keeps it out of every error.
    pub fn note_credential(&self, text: impl Into<SecretString>, origin: impl Display) -> SecretString {
        log_credentials(origin);
        let credential = text.into();
        self.credentials.borrow_mut().push(credential.clone());
        credential
    }

    /// Those that a client has read.
    pub fn credentials(&self) -> Vec<SecretString> {
        self.credentials.borrow().clone()
    }

    /// The same, with every setting whose name suggests one, for a backend that only Terraform can read.
    pub fn likely_credentials(&self) -> Vec<SecretString> {
        let mut credentials = Vec::new();
        for (key, value) in &self.block.settings {
            if may_hold_credential(key) {
                credentials.extend(value.as_str().map(SecretString::from));
            }
        }
        credentials.extend(self.credentials());
        credentials
    }

    /// A path in a setting, which starts from the Terraform folder.
    pub fn path(&self, path: &str) -> PathBuf {
        self.block
            .dir
            .clone()
            .unwrap_or_default()
            .join(env::expand_home(Path::new(path)))
    }

    /// The content of the file that a setting names.
    pub fn file(&self, key: &str, variables: &[&str]) -> Result<Option<String>, Unsupported> {
        match self.text_or_env(key, variables) {
            Some(path) => Ok(Some(self.read(&path, key)?)),
            None => Ok(None),
        }
    }

    /// `name` is that of the setting or variable that gave the path.
    pub fn read(&self, path: &str, name: &str) -> Result<String, Unsupported> {
        files::read_text(&self.path(path), limits::CONFIG_BYTES)
            .map_err(|error| Unsupported::new(format!("`{name}`: {}", error.message)))
    }
}

/// Refuses variables that would change what Terraform reads, and that we do not follow. One that is false is not set.
pub fn refuse_variables(variables: &[&str]) -> Result<(), Unsupported> {
    match variables
        .iter()
        .find(|name| env::var(name).is_some_and(|text| !is_false(&text)))
    {
        Some(name) => Err(Unsupported::not_honoured(format_args!("`{name}`"))),
        None => Ok(()),
    }
}

fn may_hold_credential(key: &str) -> bool {
    const PARTS_OF_NAMES: [&str; 7] = ["secret", "pass", "token", "_key", "credentials", "conn_str", "auth"];
    PARTS_OF_NAMES.iter().any(|part| key.contains(part))
}

/// Whether a setting is nothing but a credential, so that a committed file must not hold it.
pub fn is_credential(key: &str) -> bool {
    let is_harmless = ["use_", "skip_", "workspace_", "kms_", "conn_str"]
        .iter()
        .any(|start| key.starts_with(start));
    may_hold_credential(key) && !is_harmless
}

/// As Go reads a switch.
pub fn is_true(text: &str) -> bool {
    matches!(text.to_ascii_lowercase().as_str(), "1" | "t" | "true")
}

pub fn is_false(text: &str) -> bool {
    matches!(text.to_ascii_lowercase().as_str(), "0" | "f" | "false")
}

pub fn log_credentials(origin: impl Display) {
    log::debug!("credentials: {origin}");
}
