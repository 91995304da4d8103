//! Short hexadecimal names: for some bytes, or at random.

use std::io;
use std::io::BufRead;

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use crate::error;
use crate::error::Result;

/// Fingerprints are stored in users' records, so this cannot change.
const LENGTH: usize = 12;

/// A short name for some bytes that does not reveal them.
pub fn fingerprint(bytes: impl AsRef<[u8]>) -> String {
    shortened(Sha256::digest(bytes))
}

fn shortened(hash: impl AsRef<[u8]>) -> String {
    hex::encode(&hash.as_ref()[..LENGTH])
}

/// Makes fingerprints that nobody can test a guess against without the key.
#[derive(Clone)]
pub struct Keyed(Hmac<Sha256>);

impl Keyed {
    pub fn new(key: impl AsRef<[u8]>) -> Self {
        Self(Hmac::new_from_slice(key.as_ref()).expect("HMAC takes a key of any length"))
    }

    /// Another key, whose fingerprints cannot be matched with this one's.
    pub fn derive(&self, purpose: &str) -> Self {
        Self::new(self.sign(purpose))
    }

    pub fn fingerprint(&self, bytes: impl AsRef<[u8]>) -> String {
        shortened(self.sign(bytes))
    }

    /// A shorter one, for a value that is only ever compared with the one that it should be.
    pub fn number(&self, bytes: impl AsRef<[u8]>) -> u64 {
        let [start, ..] = self.sign(bytes).as_chunks().0[..] else {
            unreachable!("a hash has more than 8 bytes")
        };
        u64::from_be_bytes(start)
    }

    fn sign(&self, bytes: impl AsRef<[u8]>) -> [u8; 32] {
        self.0.clone().chain_update(bytes).finalize().into_bytes().into()
    }
}

/// The fingerprint of all that a reader gives, whatever its size.
pub fn of_stream(mut reader: impl BufRead) -> io::Result<String> {
    let mut hash = Sha256::new();
    while let piece @ [_, ..] = reader.fill_buf()? {
        let length = piece.len();
        hash.update(piece);
        reader.consume(length);
    }
    Ok(shortened(hash.finalize()))
}

pub fn random_token() -> Result<String> {
    let mut bytes = [0; LENGTH];
    getrandom::fill(&mut bytes).map_err(|_| error!("the system gave no random numbers"))?;
    Ok(hex::encode(bytes))
}
