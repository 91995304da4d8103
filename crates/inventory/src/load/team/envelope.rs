//! How each document of the record is stored: compressed, perhaps encrypted, and in a JSON object that any store takes.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_base::files::Record;
use tfleet_base::{digest, error, files, limits};

use super::key::{DataKey, Encryption, WrappedKey};

#[derive(Default, Deserialize, Serialize)]
pub struct Envelope {
    /// It rises with each write. GitLab numbers a state's versions by it.
    pub serial: u64,
    /// Random, since a store may tell revisions apart by their content.
    nonce: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key: Option<WrappedKey>,
    /// The document's JSON: gzipped, encrypted if there is a key, and in base64.
    content: String,
}

impl Record for Envelope {}

impl Envelope {
    pub fn new(json: &[u8], serial: u64, key: Option<&DataKey>) -> Result<Self> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(json)?;
        let packed = packer.finish()?;
        Ok(Self {
            serial,
            nonce: digest::random_token()?,
            key: key.map(|key| key.wrapped.clone()),
            content: BASE64_STANDARD.encode(match key {
                Some(key) => key.seal(packed)?,
                None => packed,
            }),
        })
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::parse(&files::decode(bytes).map_err(damaged)?)
    }

    /// Returns the document's JSON.
    pub fn open(&self, encryption: &Encryption) -> Result<String> {
        let mut packed = BASE64_STANDARD.decode(&self.content).map_err(damaged)?;
        match &self.key {
            Some(wrapped) => packed = encryption.unwrap_key(wrapped)?.open(packed)?,
            None => encryption.refuse_plain()?,
        }
        let json = files::read_stream(GzDecoder::new(&packed[..]), limits::STATE_BYTES).map_err(damaged)?;
        String::from_utf8(json).map_err(damaged)
    }
}

fn damaged(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    error!("it is damaged").caused_by(cause).kind(ErrorKind::Damaged)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn a_document_comes_back_whole_or_not_at_all(json in "(?s).{0,200}", cut in 1..60_usize) {
            let text = serde_json::to_vec(&Envelope::new(json.as_bytes(), 7, None).unwrap().versioned()).unwrap();
            let mut envelope = Envelope::from_bytes(&text).unwrap();
            prop_assert_eq!((envelope.open(&Encryption::None).unwrap(), envelope.serial), (json, 7));

            prop_assert!(Envelope::from_bytes(&text[..text.len() - cut]).is_err_and(|it| it.kind == ErrorKind::Damaged));
            envelope.content.truncate(envelope.content.len().saturating_sub(cut));
            prop_assert_eq!(envelope.open(&Encryption::None).unwrap_err().kind, ErrorKind::Damaged);
        }
    }
}
