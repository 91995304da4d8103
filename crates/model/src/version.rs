//! A release of Terraform or OpenTofu.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// Reads `1.9.0-beta1`.
    pub fn parse(text: &str) -> Option<Self> {
        let numbers: Vec<&str> = text.split(|c: char| !c.is_ascii_digit()).collect();
        let [major, minor, patch, ..] = numbers[..] else {
            return None;
        };
        Some(Self(major.parse().ok()?, minor.parse().ok()?, patch.parse().ok()?))
    }

    /// Reads the line that `terraform version` starts with.
    pub fn from_banner(line: &str) -> Option<Self> {
        Self::parse(
            line.strip_prefix("Terraform v")
                .or_else(|| line.strip_prefix("OpenTofu v"))?,
        )
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}
