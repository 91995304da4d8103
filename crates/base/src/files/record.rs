//! The JSON files in which tfleet keeps its own records.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::FileMode;
use crate::error::{At, Error, ErrorKind, Result};
use crate::json::JsonReader;
use crate::{bail, limits};

/// A JSON file of ours, which starts with the version of its format.
pub trait Record: Serialize + DeserializeOwned + Default {
    const VERSION: u64;

    /// Reads the file; a missing one is an empty record.
    fn load(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Ok(Self::default());
        }
        let bytes = super::read(path, limits::STATE_BYTES)?;
        let json = super::decode(&bytes).map_err(as_damage).at(path.display())?;
        Self::parse(&json).at(path.display())
    }

    /// For a record that the next run can do without. A damaged one counts as empty, with a warning of `loss`.
    fn load_or_start_anew(path: &Path, loss: &str) -> Result<Self> {
        match Self::load(path) {
            Err(error) if error.kind == ErrorKind::Damaged => {
                log::warn!("{}. It is started anew, so {loss}", error.message);
                // In a read-only folder the warning simply comes again.
                let _ = Self::default().save(path);
                Ok(Self::default())
            }
            loaded => loaded,
        }
    }

    fn parse(json: &str) -> Result<Self> {
        let version: u64 = JsonReader::new(json).find("version").map_err(as_damage)?;
        if version != Self::VERSION {
            bail!("it has format {version}, and this tfleet reads format {}", Self::VERSION; "upgrade tfleet");
        }
        serde_json::from_str(json).map_err(as_damage)
    }

    fn versioned(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Versioned<'a, T> {
            version: u64,
            #[serde(flatten)]
            record: &'a T,
        }
        Versioned {
            version: Self::VERSION,
            record: self,
        }
    }

    fn save(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(&self.versioned())? + "\n";
        super::write(path, json.as_bytes(), FileMode::Private)?;
        Ok(())
    }
}

fn as_damage(error: impl Into<Error>) -> Error {
    error.into().kind(ErrorKind::Damaged)
}
