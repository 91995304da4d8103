//! The keys of minions and masters.

use tfleet_base::error::Result;
use tfleet_base::{bail, digest};

/// An RSA public key in PEM. Two are the same whatever their line ends.
#[derive(Clone, Debug)]
pub struct PublicKey {
    pub text: String,
    /// The agent makes those of the master's keys in the same way.
    pub fingerprint: String,
}

impl PublicKey {
    pub fn parse(text: &str) -> Result<Self> {
        let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let is_base64 = |line: &&str| line.chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c));
        match lines[..] {
            ["-----BEGIN PUBLIC KEY-----", ref body @ .., "-----END PUBLIC KEY-----"]
                if !body.is_empty() && body.iter().all(is_base64) =>
            {
                Ok(Self {
                    text: lines.join("\n"),
                    fingerprint: digest::fingerprint(String::from_iter(text.split_ascii_whitespace())),
                })
            }
            _ => bail!("it is not a public key in PEM"; "give the text that starts with `-----BEGIN PUBLIC KEY-----`"),
        }
    }

    pub fn is(&self, fingerprint: &str) -> bool {
        self.fingerprint == fingerprint
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tfleet_base::testing::seeded;

    use super::*;

    const OLD: &str = "-----BEGIN PUBLIC KEY-----\nold\n-----END PUBLIC KEY-----\n";

    fn key(text: &str) -> PublicKey {
        PublicKey::parse(text).unwrap()
    }

    #[test]
    fn a_private_key_is_no_public_key() {
        assert!(PublicKey::parse(&OLD.replace("PUBLIC", "PRIVATE")).is_err());
        assert!(PublicKey::parse(&format!("{OLD}{OLD}")).is_err());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_key_is_the_same_however_its_lines_end(body in "[A-Za-z0-9+/]{1,64}", end in "[ \t]*\r?\n{1,2}") {
            let clean = OLD.replace("old", &body);
            let saved = clean.replace('\n', &end);
            let parsed = key(&saved);
            prop_assert_eq!(&parsed.text, clean.trim_end());
            prop_assert_eq!(parsed.fingerprint, key(&clean).fingerprint);
        }
    }
}
