//! The passphrases of OpenTofu's state encryption, from a folder's `encryption` block and `TF_ENCRYPTION`.

use std::path::Path;

use hcl::eval::Context;
use serde_json::{Value, json};
use tfleet_base::error::{At, Result};
use tfleet_base::{env, files, json};
use tfleet_config::tfcode;
use tfleet_config::tfcode::{Folder, single};

use crate::load::encryption::{EncryptedState, Passphrase};

#[derive(Default)]
pub struct Passphrases {
    /// The main method's, then the fallbacks'.
    pub known: Vec<Passphrase>,
    /// Some method needs OpenTofu itself: another key provider, a chain, or a value that we cannot evaluate.
    pub needs_tofu: bool,
    /// Whether the main method encrypts.
    pub encrypts: bool,
    is_main_known: bool,
    /// All of them, as one text that changes with any.
    pub settings: secrecy::SecretString,
}

impl Passphrases {
    pub fn of(folder: &Folder) -> Result<Self> {
        let config = encryption_config(&folder.dir, &tfcode::variables(folder)?)?;
        let main = methods_for("state", &config).next().unwrap_or_default();
        let mut passphrases = Self {
            encrypts: main.get(1).is_some_and(|kind| *kind != "unencrypted"),
            is_main_known: passphrase(&config, &main).is_some(),
            settings: config.to_string().into(),
            ..Self::default()
        };
        for method in methods_for("state", &config) {
            if let Some(passphrase) = passphrase(&config, &method) {
                passphrases.known.push(passphrase);
            } else if method.get(1).is_some_and(|kind| *kind != "unencrypted") {
                passphrases.needs_tofu = true;
            }
        }
        Ok(passphrases)
    }

    /// The one that a state is written with.
    pub fn main(&self) -> Option<&Passphrase> {
        self.known.first().filter(|_| self.is_main_known)
    }

    pub fn is_configured(&self) -> bool {
        self.needs_tofu || !self.known.is_empty()
    }
}

/// The archive inside an encrypted plan. `None` if only OpenTofu can open it.
pub fn open_plan(folder: &Folder, sealed: &[u8]) -> Option<Vec<u8>> {
    let sealed: EncryptedState = json::parse(&files::decode(sealed).ok()?).ok()?;
    let config = encryption_config(&folder.dir, &tfcode::variables(folder).ok()?).ok()?;
    let mut passphrases = methods_for("plan", &config).filter_map(|method| passphrase(&config, &method));
    passphrases.find_map(|passphrase| sealed.open(&passphrase).ok()?)
}

/// OpenTofu takes a plain state only if `unencrypted` is among the methods for the state, or if there are none.
pub fn requires_encryption(dir: &Path) -> Result<bool> {
    let config = encryption_config(dir, &Context::new())?;
    let Some(state) = config.get("state").map(single) else {
        return Ok(false);
    };
    let allows_plain = methods_for("state", &config).any(|method| method.get(1) == Some(&"unencrypted"));
    Ok(!allows_plain || state["enforced"] == true)
}

/// The main one, and then each fallback's.
fn methods_for<'a>(target: &str, config: &'a Value) -> impl Iterator<Item = Vec<&'a str>> + use<'a> {
    let chain = std::iter::successors(config.get(target).map(single), |target| {
        target.get("fallback").map(single)
    });
    chain.map(|target| reference(&target["method"]))
}

/// The code's `encryption` blocks, with the variable's laid over them.
fn encryption_config(dir: &Path, variables: &Context) -> Result<Value> {
    let mut config = json!({});
    for block in tfcode::encryption_blocks(dir, variables)? {
        log::debug!("state encryption: the `encryption` block in {}", dir.display());
        lay_over(&mut config, block);
    }
    if let Some(source) = env::var("TF_ENCRYPTION") {
        log::debug!("state encryption: TF_ENCRYPTION");
        lay_over(&mut config, tfcode::parse_code(&source, variables).at("TF_ENCRYPTION")?);
    }
    Ok(config)
}

/// A later fallback replaces the whole chain of them, and nothing undoes `enforced`.
fn lay_over(config: &mut Value, more: Value) {
    let was_enforced = config.pointer("/state/enforced") == Some(&Value::Bool(true));
    if let Some(state) = config.get_mut("state").and_then(Value::as_object_mut)
        && !single(&more["state"])["fallback"].is_null()
    {
        state.shift_remove("fallback");
    }
    json::merge(config, more);
    if was_enforced && config["state"].is_object() {
        config["state"]["enforced"] = true.into();
    }
}

/// The steps of `${method.aes_gcm.name}`.
fn reference(value: &Value) -> Vec<&str> {
    value
        .as_str()
        .unwrap_or_default()
        .trim_start_matches("${")
        .trim_end_matches('}')
        .split('.')
        .collect()
}

fn passphrase(config: &Value, method: &[&str]) -> Option<Passphrase> {
    let ["method", "aes_gcm", name] = method else {
        return None;
    };
    let method = single(&config["method"]["aes_gcm"][name]);
    let address = reference(&method["keys"]);
    let ["key_provider", "pbkdf2", name] = address[..] else {
        return None;
    };
    let provider = single(&config["key_provider"]["pbkdf2"][name]);
    if !tfcode::is_literal(&provider["passphrase"]) {
        return None;
    }
    let meta_key = match provider["encrypted_metadata_alias"].as_str() {
        Some(alias) => alias.to_owned(),
        None => address.join("."),
    };
    let additional_data = match method.get("aad") {
        Some(bytes) => serde_json::from_value(bytes.clone()).ok()?,
        None => Vec::new(),
    };
    Some(Passphrase {
        meta_key,
        secret: provider["passphrase"].as_str()?.into(),
        additional_data,
    })
}
