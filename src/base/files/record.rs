//! The JSON files in which tfleet keeps its own records.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::FileMode;
use crate::base::error::{At, Error, Kind, Result, bail};
use crate::base::{files, limits};

/// A JSON file of ours, which starts with the version of its format.
pub trait Record: Serialize + DeserializeOwned + Default {
    const VERSION: u64;

    /// Reads the file; a missing one is an empty record.
    fn load(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Ok(Self::default());
        }
        let bytes = files::read(path, limits::STATE_BYTES)?;
        let json = files::decode(&bytes).map_err(|error| error.kind(Kind::Damaged));
        json.and_then(|json| Self::parse(&json)).at(path.display())
    }

    /// For a record that the next run can do without. A damaged one counts as empty, with a warning of `loss`.
    fn load_or_start_anew(path: &Path, loss: &str) -> Result<Self> {
        match Self::load(path) {
            Err(error) if error.kind == Kind::Damaged => {
                log::warn!("{}. It is started anew, so {loss}", error.message);
                // In a read-only folder the warning simply comes again.
                let _ = Self::default().save(path);
                Ok(Self::default())
            }
            loaded => loaded,
        }
    }

    fn parse(json: &str) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct Header {
            version: u64,
        }
        let damaged = |error| Error::from(error).kind(Kind::Damaged);
        let Header { version } = serde_json::from_str(json).map_err(damaged)?;
        if version != Self::VERSION {
            bail!("it has format {version}, and this tfleet reads format {}", Self::VERSION; "upgrade tfleet");
        }
        serde_json::from_str(json).map_err(damaged)
    }

    fn versioned(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Versioned<'a, T> {
            version: u64,
            #[serde(flatten)]
            record: &'a T,
        }
        Versioned { version: Self::VERSION, record: self }
    }

    fn save(&self, path: &Path) -> Result<()> {
        super::write(path, (serde_json::to_string_pretty(&self.versioned())? + "\n").as_bytes(), FileMode::Private)
            .map(drop)
    }
}
