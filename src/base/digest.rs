//! Short hexadecimal names: for some bytes, or at random.

use aws_lc_rs::digest::{SHA256, digest};

use crate::base::error::{Result, error};

/// Fingerprints are stored in users' records, so this cannot change.
const LENGTH: usize = 12;

/// A short name for some bytes that does not reveal them.
pub fn fingerprint(bytes: impl AsRef<[u8]>) -> String {
    let hash = digest(&SHA256, bytes.as_ref());
    hex::encode(&hash.as_ref()[..LENGTH])
}

pub fn random_token() -> Result<String> {
    let mut bytes = [0; LENGTH];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| error!("the system gave no random numbers"))?;
    Ok(hex::encode(bytes))
}
