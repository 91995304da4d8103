//! Tells what a source's bytes are, and decrypts them if need be.

use std::borrow::Cow;

use tfleet_backend::Reply;
use tfleet_base::error::{At, Result};
use tfleet_base::stage::Stage;
use tfleet_base::{bail, files, json};
use tfleet_model::state;
use tfleet_model::state::{Content, State};

use super::passphrases::{Passphrases, requires_encryption};
use super::pull::Pull;
use super::source::OpenSource;
use crate::declare::file::{is_named_like_yaml, starts_like_json};
use crate::load::encryption::EncryptedState;
use crate::terraform::terragrunt::Unit;

const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

pub enum Opened<'a> {
    State {
        state: &'a State<'a>,
        json: &'a str,
        was_encrypted: bool,
    },
    Document(&'a str),
}

pub struct Opener<'a> {
    pub source: &'a OpenSource<'a>,
    pub workspace: &'a str,
    pub label: &'a str,
}

impl Opener<'_> {
    /// A state borrows from its text, so it is lent to `then` and not returned.
    pub(super) fn open<T>(&self, bytes: &[u8], then: impl FnOnce(Opened) -> Result<T>) -> Result<T> {
        self.open_trusted(bytes, |opened| {
            if let Opened::State {
                was_encrypted: false, ..
            } = opened
            {
                self.refuse_if_it_should_be_encrypted()?;
            }
            then(opened)
        })
    }

    /// The same for what comes from a plan, which Terraform has checked and decrypted.
    pub(super) fn open_trusted<T>(&self, bytes: &[u8], then: impl FnOnce(Opened) -> Result<T>) -> Result<T> {
        let text = decode(bytes).at(self.label)?;
        if !self.must_be_state() && !self.may_be_state(&text) {
            return then(Opened::Document(&text));
        }
        match self.parse(&text)? {
            Content::State(state) => then(Opened::State {
                state: &state,
                json: &text,
                was_encrypted: false,
            }),
            Content::Other if self.must_be_state() => {
                bail!("{}: this is JSON, but not a state", self.label; "restore the state from a backup")
            }
            Content::Other => then(Opened::Document(&text)),
            Content::Encrypted => {
                let plain = self.decrypt(&json::parse(&text).at(self.label)?)?;
                let json = decode(&plain).at(self.label)?;
                let Content::State(state) = self.parse(&json)? else {
                    bail!("{}: what it holds encrypted is not a state", self.label; "restore the state from a backup")
                };
                then(Opened::State {
                    state: &state,
                    json: &json,
                    was_encrypted: true,
                })
            }
        }
    }

    fn parse<'b>(&self, text: &'b str) -> Result<Content<'b>> {
        let _stage = Stage::start(format!("parsing {}", self.label));
        state::read(text).at(self.label)
    }

    pub(super) fn must_be_state(&self) -> bool {
        self.source.has_backend() || self.label.to_lowercase().contains(".tfstate")
    }

    fn may_be_state(&self, text: &str) -> bool {
        let looks_like_json =
            starts_like_json(text) || text.trim().is_empty() || self.label.to_lowercase().ends_with(".json");
        looks_like_json && !is_named_like_yaml(self.label)
    }

    /// Encryption also proves who wrote a state. Else whoever can write to the backend could replace the fleet.
    fn refuse_if_it_should_be_encrypted(&self) -> Result<()> {
        if !self.source.is_encrypted_as_configured_here() {
            return Ok(());
        }
        let dir = self.source.folder_with_code()?.dir;
        if dir.is_dir() && requires_encryption(&dir)? {
            bail!("{}: the state is not encrypted, though OpenTofu's `encryption` settings require that", self.label;
                "find out who wrote it; to encrypt a plain state, give `state` a `fallback` with an `unencrypted` method");
        }
        // Terragrunt may write the block only when it runs.
        if self.source.unit.as_ref().is_some_and(Unit::is_encrypted) && !self.source.project.flags().offline {
            self.pull_with_tofu("only OpenTofu can tell whether its state may be plain".to_owned())?;
        }
        Ok(())
    }

    fn decrypt(&self, encrypted: &EncryptedState) -> Result<Vec<u8>> {
        let _stage = Stage::start(format!("decrypting {}", self.label));
        let passphrases = Passphrases::of(&self.source.folder_with_code()?)?;
        for passphrase in &passphrases.known {
            if let Some(plain) = encrypted.open(passphrase).at(self.label)? {
                return Ok(plain);
            }
        }
        let label = self.label;
        let providers = encrypted.key_providers().collect::<Vec<_>>().join(", ");
        // Terragrunt may give OpenTofu the block or its variables.
        if passphrases.needs_tofu || self.source.unit.is_some() {
            return self.decrypt_with_tofu(&providers);
        }
        if passphrases.is_configured() {
            bail!("{label}: the state is encrypted, and no configured passphrase opens it";
                "check the passphrase and the name of {providers}");
        }
        let keys = if providers.is_empty() {
            String::new()
        } else {
            format!(" ({providers})")
        };
        bail!("{label}: the state is encrypted{keys}";
            "set TF_ENCRYPTION, or read it from the folder that has the `encryption` block")
    }

    fn decrypt_with_tofu(&self, providers: &str) -> Result<Vec<u8>> {
        if self.source.dir.is_none() || self.source.project.flags().offline {
            bail!("{}: the state is encrypted with keys that only OpenTofu can get ({providers})", self.label;
                "name its folder as the source, without --offline");
        }
        self.pull_with_tofu(format!("only OpenTofu can decrypt a state with the keys {providers}"))
    }

    fn pull_with_tofu(&self, reason: String) -> Result<Vec<u8>> {
        let pull = Pull::new(self.source.dir.unwrap_or(self.source.project.dir()), reason);
        match pull.fetch(self.source.project, self.source.unit.as_ref(), self.workspace, 0)? {
            Reply::State { bytes, .. } => Ok(bytes),
            Reply::Missing | Reply::Unchanged => Err(self.source.missing(self.workspace)),
        }
    }
}

fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    // A plan is a zip file. Before Terraform 0.12 it was `tfplan` and the number of its format.
    if bytes.starts_with(ZIP_MAGIC) || matches!(bytes.strip_prefix(b"tfplan"), Some([0..=9, ..])) {
        bail!("this is a plan file, not a state"; "apply it, then read the state");
    }
    if bytes.starts_with(GZIP_MAGIC) {
        bail!("this is a gzip file"; "unpack it: `gunzip < FILE | tfleet --from - …`");
    }
    files::decode(bytes)
}
