//! Short hexadecimal names: for some bytes, or at random.

use std::io;
use std::io::{BufRead, Write};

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
    let mut digits = vec![0; 2 * LENGTH];
    hex::encode_to_slice(&hash.as_ref()[..LENGTH], &mut digits).expect("a byte takes two digits");
    String::from_utf8(digits).expect("digits are text")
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

    fn sign(&self, bytes: impl AsRef<[u8]>) -> [u8; 32] {
        self.0.clone().chain_update(bytes).finalize().into_bytes().into()
    }
}

/// Passes bytes on to a writer, and takes their fingerprint on the way.
pub struct Fingerprinted<W>(W, Sha256);

impl<W> Fingerprinted<W> {
    pub fn new(writer: W) -> Self {
        Self(writer, Sha256::new())
    }

    pub fn fingerprint(self) -> String {
        shortened(self.1.finalize())
    }
}

impl<W: Write> Write for Fingerprinted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(bytes)?;
        self.1.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// The fingerprint of all that a reader gives, whatever its size.
pub fn of_stream(mut reader: impl BufRead) -> io::Result<String> {
    let mut sink = Fingerprinted::new(io::sink());
    io::copy(&mut reader, &mut sink)?;
    Ok(sink.fingerprint())
}

pub fn random_token() -> Result<String> {
    let mut bytes = [0; LENGTH];
    getrandom::fill(&mut bytes).map_err(|_| error!("the system gave no random numbers"))?;
    Ok(hex::encode(bytes))
}
