//! OpenTofu's state encryption: keys from the `pbkdf2` provider, and the `aes_gcm` method.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use aws_lc_rs::{aead, pbkdf2};
use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde::{Deserialize, Serialize};
use tfleet_base::error::Result;
use tfleet_base::{bail, error, files, json, limits};

/// An encrypted state.
#[derive(Deserialize, Serialize)]
pub struct EncryptedState {
    encryption_version: String,
    encrypted_data: String,
    /// How each key was derived, as base64 JSON, by the key provider's address or alias.
    #[serde(default)]
    meta: BTreeMap<String, String>,
}

/// One way to open a state.
pub struct Passphrase {
    pub meta_key: String,
    pub secret: SecretString,
    pub additional_data: Vec<u8>,
}

#[derive(Deserialize, Serialize)]
struct Derivation {
    salt: String,
    iterations: NonZeroU32,
    hash_function: String,
    key_length: usize,
}

impl EncryptedState {
    /// As OpenTofu encrypts with its default settings.
    pub fn new(plain: Vec<u8>, passphrase: &Passphrase) -> Result<Self> {
        let derivation = Derivation {
            salt: BASE64_STANDARD.encode(random_bytes(32)?),
            iterations: NonZeroU32::new(600_000).expect("it is not zero"),
            hash_function: "sha512".to_owned(),
            key_length: 32,
        };
        let sealed = seal_with(
            &derivation.derive(&passphrase.secret)?,
            &passphrase.additional_data,
            plain,
        );
        Ok(Self {
            encryption_version: "v0".to_owned(),
            encrypted_data: BASE64_STANDARD.encode(sealed.ok_or_else(|| error!("it could not be encrypted"))?),
            meta: [(
                passphrase.meta_key.clone(),
                BASE64_STANDARD.encode(serde_json::to_vec(&derivation)?),
            )]
            .into(),
        })
    }

    /// The key providers that the state names.
    pub fn key_providers(&self) -> impl Iterator<Item = &str> {
        self.meta.keys().map(String::as_str)
    }

    /// The plain state, or `None` if this is not the passphrase.
    pub fn open(&self, passphrase: &Passphrase) -> Result<Option<Vec<u8>>> {
        if self.encryption_version != "v0" {
            bail!("encryption format `{}` is too new", self.encryption_version; "upgrade tfleet");
        }
        let Some(meta) = self.meta.get(&passphrase.meta_key) else {
            return Ok(None);
        };
        let meta = decode_base64(meta)?;
        let derivation: Derivation = json::parse(&files::decode(&meta)?)?;
        let key = derivation.derive(&passphrase.secret)?;
        Ok(open(
            &key,
            &passphrase.additional_data,
            decode_base64(&self.encrypted_data)?,
        ))
    }
}

impl Derivation {
    fn derive(&self, passphrase: &SecretString) -> Result<SecretSlice<u8>> {
        let algorithm = match self.hash_function.as_str() {
            "sha256" => pbkdf2::PBKDF2_HMAC_SHA256,
            "sha512" => pbkdf2::PBKDF2_HMAC_SHA512,
            other => bail!("the state's key is derived with `{other}`, which tfleet does not know"; "upgrade tfleet"),
        };
        if self.iterations.get() as usize > limits::PBKDF2_ITERATIONS {
            bail!("the state's key takes more than the limit of {} iterations", limits::PBKDF2_ITERATIONS;
                "lower `iterations`");
        }
        if cipher(self.key_length).is_none() {
            bail!("the state's key has {} bytes, which AES does not take", self.key_length; "restore it from a backup");
        }
        let mut key = vec![0; self.key_length];
        let salt = decode_base64(&self.salt)?;
        pbkdf2::derive(
            algorithm,
            self.iterations,
            &salt,
            passphrase.expose_secret().as_bytes(),
            &mut key,
        );
        Ok(key.into())
    }
}

fn decode_base64(text: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD
        .decode(text)
        .map_err(|error| error!("the encrypted state is damaged"; "restore it from a backup").caused_by(error))
}

fn cipher(key_length: usize) -> Option<&'static aead::Algorithm> {
    [&aead::AES_128_GCM, &aead::AES_192_GCM, &aead::AES_256_GCM]
        .into_iter()
        .find(|c| c.key_len() == key_length)
}

fn aes_key(key: &SecretSlice<u8>) -> Option<aead::LessSafeKey> {
    let key = key.expose_secret();
    let unbound = aead::UnboundKey::new(cipher(key.len())?, key).ok()?;
    Some(aead::LessSafeKey::new(unbound))
}

/// Opens a nonce followed by AES-GCM ciphertext.
pub fn open(key: &SecretSlice<u8>, additional_data: &[u8], mut sealed: Vec<u8>) -> Option<Vec<u8>> {
    let nonce = aead::Nonce::try_assume_unique_for_key(sealed.get(..aead::NONCE_LEN)?).ok()?;
    let aad = aead::Aad::from(additional_data);
    let length = aes_key(key)?
        .open_within(nonce, aad, &mut sealed, aead::NONCE_LEN..)
        .ok()?
        .len();
    sealed.truncate(length);
    Some(sealed)
}

/// The reverse of [`open`], with no additional data.
pub fn seal(key: &SecretSlice<u8>, plain: Vec<u8>) -> Option<Vec<u8>> {
    seal_with(key, &[], plain)
}

pub fn random_bytes(count: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| error!("the system gave no random numbers"))?;
    Ok(bytes)
}

fn seal_with(key: &SecretSlice<u8>, additional_data: &[u8], mut plain: Vec<u8>) -> Option<Vec<u8>> {
    let mut nonce = [0; aead::NONCE_LEN];
    aws_lc_rs::rand::fill(&mut nonce).ok()?;
    let unique = aead::Nonce::assume_unique_for_key(nonce);
    aes_key(key)?
        .seal_in_place_append_tag(unique, aead::Aad::from(additional_data), &mut plain)
        .ok()?;
    Some([&nonce[..], &plain].concat())
}
