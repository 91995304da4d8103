//! The team's record: what every clone of a project knows of one environment. It is a few documents in one store.

mod envelope;
mod key;
mod place;
mod shared;

use std::time::{Duration, Instant};

use tfleet_backend::{Documents, Reply};
use tfleet_base::bail;
use tfleet_base::clock::Moment;
use tfleet_base::error::{At, Error, ErrorKind, Result};
use tfleet_base::files::Record;
use tfleet_config as config;

use self::envelope::Envelope;
use self::key::Encryption;
pub(super) use self::shared::read_beside;
pub use self::shared::{HostKeys, SharedFleet, TeamView};

/// For how long a change is tried while other writers get in between. A writer that died may hold a server's lock for
/// half a minute.
const TIME_TO_UPDATE: Duration = Duration::from_secs(45);
/// It is written only to find out whether the store compares before it writes.
const PROBE: &str = "probe";

pub struct TeamRecord {
    documents: Documents,
    /// Before each document's name, where several records have one store.
    prefix: String,
    encryption: Encryption,
    /// No other clone sees it.
    pub is_in_clone: bool,
    /// The name that this clone has for the state which the record is of.
    state_name: Option<String>,
}

/// What a write must name, so that it replaces only what its writer has seen.
#[derive(Clone, Default)]
pub struct Revision {
    /// `None` while there is no such document.
    of_store: Option<String>,
    serial: u64,
}

impl Revision {
    pub fn is_of_nothing(&self) -> bool {
        self.of_store.is_none()
    }
}

impl TeamRecord {
    /// Where it is, without credentials.
    pub fn place(&self) -> String {
        self.documents.place()
    }

    /// By the store's clock. It follows a read.
    pub fn now(&self) -> Result<Moment> {
        Ok(self.documents.now().map_err(|error| self.explain(error))?.into())
    }

    /// A document that was never written is empty.
    pub fn read<T: Record>(&self, name: &str) -> Result<(T, Revision)> {
        let (json, revision) = self.read_json(name)?;
        Ok((self.parse(name, json.as_deref())?, revision))
    }

    /// `None` if another writer got in between.
    pub fn write(&self, name: &str, document: &impl Record, read: &Revision) -> Result<Option<Revision>> {
        self.write_json(name, &serde_json::to_vec(&document.versioned())?, read)
    }

    /// Changes a document as it is now. `change` may be called again, and returns whether it has changed anything.
    pub fn update<T: Record>(&self, name: &str, mut change: impl FnMut(&mut T) -> Result<bool>) -> Result<T> {
        self.until_written(|| {
            let (mut document, revision) = self.read(name)?;
            let is_settled = !change(&mut document)? || self.write(name, &document, &revision)?.is_some();
            Ok(is_settled.then_some(document))
        })
    }

    /// Repeats a read and a write for as long as they give `None`.
    pub fn until_written<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let started = Instant::now();
        while started.elapsed() < TIME_TO_UPDATE {
            if let Some(written) = attempt()? {
                return Ok(written);
            }
            std::thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_secs(1)));
        }
        bail!("the team's record at {} takes no write, since others keep writing it", self.place(); "run this again")
    }

    /// Fails if a write would be denied. It writes nothing.
    pub fn check_writing(&self) -> Result<()> {
        self.documents
            .check_writing(&self.full_name(PROBE))
            .map_err(|error| self.explain(error))
    }

    /// Some lookalikes of S3 ignore a write's condition, and would give the lease to everyone who asks.
    pub fn refuse_unconditional_store(&self) -> Result<()> {
        let mut tried: Option<Revision> = None;
        let earlier = self.until_written(|| {
            let (_, revision) = self.read_json(PROBE)?;
            // Another's write outdates a revision as well as our own, so runs that start together need not each win.
            if let Some(tried) = tried.take().filter(|it| it.of_store != revision.of_store) {
                return Ok(Some(tried));
            }
            let written = self.write_json(PROBE, b"{}", &revision)?;
            tried = revision.of_store.is_some().then(|| revision.clone());
            Ok(written.and(revision.of_store.is_some().then_some(revision)))
        })?;
        for outdated in [earlier, Revision::default()] {
            if self.write_json(PROBE, b"{}", &outdated)?.is_some() {
                bail!("the store at {} ignores the conditions of a write, so it cannot hold a lock", self.place();
                    "upgrade that server, or name another with `store` under [team] in {}", config::FILE);
            }
        }
        Ok(())
    }

    /// Tells the key that documents are written with from every other. It is empty if they are not encrypted.
    pub fn key_name(&self) -> Result<String> {
        Ok(self
            .encryption
            .key_to_write()?
            .map(|key| key.name())
            .unwrap_or_default())
    }

    /// Writes a document anew, with the key that the state's settings now give.
    pub fn encrypt_anew(&self, name: &str) -> Result<()> {
        self.until_written(|| match self.read_json(name)? {
            (Some(json), revision) => Ok(self.write_json(name, json.as_bytes(), &revision)?.map(drop)),
            (None, _) => Ok(Some(())),
        })
    }

    fn full_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn read_json(&self, name: &str) -> Result<(Option<String>, Revision)> {
        let reply = self
            .documents
            .read(&self.full_name(name), None)
            .map_err(|error| self.explain(error))?;
        let Reply::State { bytes, revision } = reply else {
            return Ok((None, Revision::default()));
        };
        let (json, serial) = self.unpack(name, &bytes)?;
        Ok((
            Some(json),
            Revision {
                of_store: revision,
                serial,
            },
        ))
    }

    /// Returns its serial too.
    fn unpack(&self, name: &str, bytes: &[u8]) -> Result<(String, u64)> {
        let unpacked =
            Envelope::from_bytes(bytes).and_then(|envelope| Ok((envelope.open(&self.encryption)?, envelope.serial)));
        unpacked.map_err(|error| self.at_document(name, error))
    }

    fn parse<T: Record>(&self, name: &str, json: Option<&str>) -> Result<T> {
        json.map_or_else(|| Ok(T::default()), T::parse)
            .map_err(|error| self.at_document(name, error))
    }

    fn write_json(&self, name: &str, json: &[u8], read: &Revision) -> Result<Option<Revision>> {
        let serial = read.serial + 1;
        let key = self
            .encryption
            .key_to_write()
            .at(format_args!("the team's record at {}", self.place()))?;
        let envelope = Envelope::new(json, serial, key.as_deref())?;
        let text = serde_json::to_string(&envelope.versioned())?;
        let written = self
            .documents
            .write(&self.full_name(name), &text, read.of_store.as_deref());
        let written = written.map_err(|error| self.explain(error))?;
        Ok(written.map(|revision| Revision {
            of_store: Some(revision),
            serial,
        }))
    }

    fn at_document(&self, name: &str, error: Error) -> Error {
        let error = error.at(format_args!(
            "`{}` of the team's record at {}",
            self.full_name(name),
            self.place()
        ));
        match error.kind {
            ErrorKind::Damaged => error.hint("restore an earlier version of it, or delete it and lose what it held"),
            _ => error,
        }
    }

    fn explain(&self, error: Error) -> Error {
        let error = error.at(format_args!("the team's record at {}", self.place()));
        if error.kind != ErrorKind::Denied {
            return error;
        }
        error.hint(format!(
            "grant {}, or name another place with `store` under [team] in {}",
            self.documents.permission(),
            config::FILE
        ))
    }
}
