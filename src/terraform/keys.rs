//! The passphrases of OpenTofu's state encryption, from a folder's `encryption` block and `TF_ENCRYPTION`.

use std::path::Path;

use serde_json::{Value, json};

use super::code::{
    single, {self},
};
use crate::base::error::{At, Result};
use crate::base::{env, json};
use crate::state::encryption::Passphrase;

#[derive(Default)]
pub struct Keys {
    /// The main method's, then the fallbacks'.
    pub passphrases: Vec<Passphrase>,
    /// Some method needs OpenTofu itself: another key provider, a chain, or a value that we cannot evaluate.
    pub needs_tofu: bool,
}

impl Keys {
    pub fn of(dir: &Path) -> Result<Self> {
        let variables = code::variables(dir)?;
        let mut config = json!({});
        for block in code::terraform_blocks(dir, &["encryption"], &variables)? {
            block
                .get("encryption")
                .into_iter()
                .for_each(|encryption| json::merge(&mut config, single(encryption).clone()));
        }
        if let Some(source) = env::var("TF_ENCRYPTION") {
            json::merge(&mut config, code::parse(&source, &variables).at("TF_ENCRYPTION")?);
        }
        let mut keys = Self::default();
        let targets = std::iter::successors(config.get("state"), |target| single(target).get("fallback"));
        for method in targets.map(|target| reference(&single(target)["method"])) {
            match passphrase(&config, &method) {
                Some(passphrase) => keys.passphrases.push(passphrase),
                None => keys.needs_tofu |= method.get(1).is_some_and(|kind| *kind != "unencrypted"),
            }
        }
        Ok(keys)
    }

    pub fn is_configured(&self) -> bool {
        self.needs_tofu || !self.passphrases.is_empty()
    }
}

/// The steps of `${method.aes_gcm.name}`.
fn reference(value: &Value) -> Vec<&str> {
    value.as_str().unwrap_or_default().trim_start_matches("${").trim_end_matches('}').split('.').collect()
}

fn passphrase(config: &Value, method: &[&str]) -> Option<Passphrase> {
    let ["method", "aes_gcm", name] = method else { return None };
    let method = single(&config["method"]["aes_gcm"][name]);
    let address = reference(&method["keys"]);
    let ["key_provider", "pbkdf2", name] = address[..] else { return None };
    let provider = single(&config["key_provider"]["pbkdf2"][name]);
    Some(Passphrase {
        meta_key: provider["encrypted_metadata_alias"].as_str().map_or_else(|| address.join("."), str::to_owned),
        secret: provider.get("passphrase").filter(|value| code::is_literal(value))?.as_str()?.into(),
        additional_data: method.get("aad").map_or(Some(Vec::new()), |aad| serde_json::from_value(aad.clone()).ok())?,
    })
}
