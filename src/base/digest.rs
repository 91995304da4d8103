//! Short hexadecimal names: for some bytes, or at random.

use crate::base::error::{Result, error};

/// A short name for some bytes that does not reveal them.
pub fn fingerprint(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes.as_ref()).as_ref()[..12])
}

pub fn random_token() -> Result<String> {
    let mut bytes = [0; 12];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| error!("the system gave no random numbers"))?;
    Ok(hex::encode(bytes))
}
