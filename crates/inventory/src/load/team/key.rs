//! The key of a record whose state OpenTofu encrypts. It is random, and is stored as the one output of a small state
//! that has the same encryption. So whoever can read the state can read the record, and nobody else.

use std::sync::{Arc, Mutex, OnceLock};

use secrecy::{ExposeSecret, SecretSlice};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tfleet_base::digest::Keyed;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::parallel::lock;
use tfleet_base::{bail, digest, error};
use tfleet_config::Project;
use tfleet_config::tfcode::Folder;

use crate::load::encryption::{self, EncryptedState};
use crate::load::passphrases::{Passphrases, requires_encryption};
use crate::terraform::Encrypter;

const KEY_BYTES: usize = 32;

/// Each costs a key derivation or a start of OpenTofu, and one command reads the record many times.
static UNWRAPPED: Mutex<Vec<Arc<DataKey>>> = Mutex::new(Vec::new());

pub enum Encryption {
    None,
    /// That of a folder's state, if it has any.
    OfState(Box<StateEncryption>),
}

pub struct StateEncryption {
    project: Project,
    folder: Folder,
    /// Terragrunt writes the settings only when it runs.
    is_generated: bool,
    passphrases: OnceLock<Result<Passphrases>>,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct WrappedKey {
    state: Value,
    /// A keyed fingerprint of the settings that it was encrypted under.
    settings: String,
}

pub struct DataKey {
    pub wrapped: WrappedKey,
    secret: SecretSlice<u8>,
}

impl DataKey {
    pub fn name(&self) -> String {
        digest::fingerprint(self.wrapped.state.to_string())
    }

    pub fn seal(&self, plain: Vec<u8>) -> Result<Vec<u8>> {
        encryption::seal(&self.secret, plain).ok_or_else(|| error!("it could not be encrypted"))
    }

    pub fn open(&self, sealed: Vec<u8>) -> Result<Vec<u8>> {
        encryption::open(&self.secret, &[], sealed).ok_or_else(|| error!("it is damaged").kind(ErrorKind::Damaged))
    }
}

impl Encryption {
    pub fn of_state(project: &Project, folder: Folder, is_generated: bool) -> Self {
        Self::OfState(Box::new(StateEncryption {
            project: project.clone(),
            folder,
            is_generated,
            passphrases: OnceLock::new(),
        }))
    }

    /// `None` if the state is written plain.
    pub fn key_to_write(&self) -> Result<Option<Arc<DataKey>>> {
        let Self::OfState(state) = self else { return Ok(None) };
        let passphrases = state.passphrases()?;
        if !passphrases.encrypts && !state.is_generated {
            return Ok(None);
        }
        let is_current = |key: &&Arc<DataKey>| key.wrapped.settings == settings_of(&key.secret, passphrases);
        if let Some(key) = lock(&UNWRAPPED).iter().find(is_current) {
            return Ok(Some(Arc::clone(key)));
        }
        Ok(Some(remember(state.new_key()?)))
    }

    pub fn unwrap_key(&self, wrapped: &WrappedKey) -> Result<Arc<DataKey>> {
        if let Some(key) = lock(&UNWRAPPED).iter().find(|key| key.wrapped == *wrapped) {
            return Ok(Arc::clone(key));
        }
        let plain = match self {
            Self::OfState(state) => state.decrypt(&wrapped.state)?,
            Self::None => None,
        };
        let Some(plain) = plain else {
            bail!("it is encrypted, and the state's `encryption` settings do not open it";
                "give `state` the earlier key as a `fallback`, until one `tfleet configure --outdated` has run");
        };
        let state: Value = serde_json::from_slice(&plain)?;
        let secret = hex::decode(state["outputs"]["key"]["value"].as_str().unwrap_or_default());
        Ok(remember(DataKey {
            wrapped: wrapped.clone(),
            secret: secret.unwrap_or_default().into(),
        }))
    }

    /// Encryption also proves who wrote the record. Else whoever can write to the store could replace the hosts' keys.
    pub fn refuse_plain(&self) -> Result<()> {
        if let Self::OfState(state) = self
            && state.folder.dir.is_dir()
            && requires_encryption(&state.folder.dir)?
        {
            bail!("it is not encrypted, though OpenTofu's `encryption` settings require that";
                "give `state` a `fallback` with an `unencrypted` method, until one `tfleet configure --outdated` has run");
        }
        Ok(())
    }
}

impl StateEncryption {
    fn passphrases(&self) -> Result<&Passphrases> {
        self.passphrases
            .get_or_init(|| Passphrases::of(&self.folder))
            .as_ref()
            .map_err(Clone::clone)
    }

    fn new_key(&self) -> Result<DataKey> {
        let (secret, passphrases) = (
            SecretSlice::from(encryption::random_bytes(KEY_BYTES)?),
            self.passphrases()?,
        );
        let output = json!({"value": hex::encode(secret.expose_secret()), "type": "string", "sensitive": true});
        let plain =
            json!({"version": 4, "serial": 1, "lineage": "tfleet", "outputs": {"key": output}, "resources": []});
        let plain = serde_json::to_vec(&plain)?;
        let state = match passphrases.main() {
            Some(passphrase) => serde_json::to_value(EncryptedState::new(plain, passphrase)?)?,
            None => Encrypter::new(&self.project, &self.folder)?.encrypt(&plain)?,
        };
        let wrapped = WrappedKey {
            state,
            settings: settings_of(&secret, passphrases),
        };
        Ok(DataKey { wrapped, secret })
    }

    /// `None` if no key that is configured opens it.
    fn decrypt(&self, state: &Value) -> Result<Option<Vec<u8>>> {
        let (encrypted, passphrases) = (EncryptedState::deserialize(state)?, self.passphrases()?);
        for passphrase in &passphrases.known {
            if let Some(plain) = encrypted.open(passphrase)? {
                return Ok(Some(plain));
            }
        }
        if !passphrases.needs_tofu && !self.is_generated {
            return Ok(None);
        }
        Encrypter::new(&self.project, &self.folder)?.decrypt(state).map(Some)
    }
}

fn settings_of(secret: &SecretSlice<u8>, passphrases: &Passphrases) -> String {
    Keyed::new(secret.expose_secret()).fingerprint(passphrases.settings.expose_secret())
}

fn remember(key: DataKey) -> Arc<DataKey> {
    let key = Arc::new(key);
    lock(&UNWRAPPED).push(Arc::clone(&key));
    key
}
