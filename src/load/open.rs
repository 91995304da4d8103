//! Tells what a source's bytes are, and decrypts them if need be.

use std::borrow::Cow;

use super::place::Store;
use super::pull::Pull;
use super::reader::Reader;
use crate::backend::Reply;
use crate::base::error::{At, Result, bail, error};
use crate::base::files;
use crate::state::encryption::EncryptedState;
use crate::state::{
    Content, State, {self},
};
use crate::terraform::keys::Keys;

pub enum Opened<'a> {
    State { state: &'a State<'a>, json: &'a str, was_encrypted: bool },
    Document(&'a str),
}

impl Reader<'_> {
    fn decode<'b>(&self, bytes: &'b [u8]) -> Result<Cow<'b, str>> {
        match bytes {
            [b'P', b'K', 3, 4, ..] | [b't', b'f', b'p', b'l', b'a', b'n', 0..=9, ..] => {
                bail!("{}: this is a plan file, not a state", self.label; "apply it, then read the state")
            }
            [0x1f, 0x8b, ..] => {
                bail!("{}: this is a gzip file", self.label; "unpack it: `gunzip < FILE | tfleet --from - …`")
            }
            _ => files::decode(bytes).at(&self.label),
        }
    }

    pub(super) fn open<T>(&self, bytes: &[u8], then: impl FnOnce(Opened) -> Result<T>) -> Result<T> {
        let text = self.decode(bytes)?;
        let name = self.label.to_lowercase();
        let is_url = matches!(self.place.store, Store::Remote(_));
        let must_be_state = self.place.dir.is_some() || is_url || name.contains(".tfstate");
        let looks_like_json = text.trim_start().starts_with('{') || text.trim().is_empty() || name.ends_with(".json");
        if !must_be_state && (name.ends_with(".yaml") || name.ends_with(".yml") || !looks_like_json) {
            return then(Opened::Document(&text));
        }
        match state::read(&text).at(&self.label)? {
            Content::State(state) => then(Opened::State { state: &state, json: &text, was_encrypted: false }),
            Content::Other if must_be_state => {
                bail!("{}: this is JSON, but not a state", self.label; "restore the state from a backup")
            }
            Content::Other => then(Opened::Document(&text)),
            Content::Encrypted(sealed) => {
                let plain = self.decrypt(&sealed)?;
                let json = self.decode(&plain)?;
                let Content::State(state) = state::read(&json).at(&self.label)? else {
                    bail!("{}: what it holds encrypted is not a state", self.label; "restore the state from a backup")
                };
                then(Opened::State { state: &state, json: &json, was_encrypted: true })
            }
        }
    }

    fn decrypt(&self, sealed: &EncryptedState) -> Result<Vec<u8>> {
        let beside_file =
            if let Store::File(path) = &self.place.store { path.parent().filter(|dir| dir.is_dir()) } else { None };
        let dir = self.place.dir.as_deref().or(beside_file).unwrap_or(&self.project.dir);
        let keys = Keys::of(dir)?;
        for passphrase in &keys.passphrases {
            if let Some(plain) = sealed.open(passphrase).at(&self.label)? {
                return Ok(plain);
            }
        }
        let providers = sealed.key_providers().collect::<Vec<_>>().join(", ");
        let error = match (keys.needs_tofu, &self.place.dir) {
            (true, Some(dir)) if !self.project.flags.offline => {
                let pull = Pull::new(dir, format!("only OpenTofu can decrypt a state with the keys {providers}"));
                return match pull.fetch(self.project, &self.workspace, self.place.timeout)? {
                    Reply::State { bytes, .. } => Ok(bytes),
                    _ => Err(self.place.missing(self.project, &self.workspace)),
                };
            }
            (true, _) => {
                error!("the state is encrypted with keys that only OpenTofu can get ({providers})";
                    "name its folder as the source, without --offline")
            }
            _ if keys.is_configured() => {
                error!("the state is encrypted, and no configured passphrase opens it";
                    "check the passphrase and the name of {providers}")
            }
            _ => {
                error!("the state is encrypted ({providers})";
                    "set TF_ENCRYPTION, or read it from the folder that has the `encryption` block")
            }
        };
        Err(error.at(&self.label))
    }
}
