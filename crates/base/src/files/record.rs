//! The JSON files in which tfleet keeps its own records.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::FileMode;
use crate::error::{At, Error, ErrorKind, Result};
use crate::json::JsonReader;
use crate::{bail, limits};

/// A JSON file of ours, which starts with the version of its format.
pub trait Record: Serialize + DeserializeOwned + Default {
    /// Each turns a format into the next, from format 1 on. To change the format, add one.
    const MIGRATIONS: &[fn(Value) -> Value] = &[];
    const VERSION: u64 = Self::MIGRATIONS.len() as u64 + 1;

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
        if version == Self::VERSION {
            return serde_json::from_str(json).map_err(as_damage);
        }
        if !(1..Self::VERSION).contains(&version) {
            bail!("it has format {version}, and this tfleet reads format {}", Self::VERSION; "upgrade tfleet");
        }
        let mut record: Value = serde_json::from_str(json).map_err(as_damage)?;
        for migrate in &Self::MIGRATIONS[version as usize - 1..] {
            record = migrate(record);
        }
        serde_json::from_value(record).map_err(as_damage)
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

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Default, Deserialize, Serialize)]
    struct Length {
        millimetres: u64,
    }

    impl Record for Length {
        const MIGRATIONS: &[fn(Value) -> Value] = &[
            |old| serde_json::json!({"centimetres": old["metres"].as_u64().map(|it| it * 100)}),
            |old| serde_json::json!({"millimetres": old["centimetres"].as_u64().map(|it| it * 10)}),
        ];
    }

    #[test]
    fn each_earlier_format_takes_the_migrations_after_it() {
        for text in [
            r#"{"version": 1, "metres": 2}"#,
            r#"{"version": 2, "centimetres": 200}"#,
            r#"{"version": 3, "millimetres": 2000}"#,
        ] {
            assert_eq!(Length::parse(text).unwrap().millimetres, 2000, "{text}");
        }
    }

    #[test]
    fn a_later_format_is_refused_and_not_taken_for_damage() {
        let error = Length::parse(r#"{"version": 4}"#).unwrap_err();
        assert_eq!(
            (error.kind, error.hint.unwrap().as_str()),
            (ErrorKind::Other, "upgrade tfleet")
        );
        assert_eq!(Length::parse(r#"{"version": 1}"#).unwrap_err().kind, ErrorKind::Damaged);
    }
}
