//! The cached state of a remote state, or the cache of a large local one: a line with the checksum of the content and
//! a JSON header, then the content.
//!
//! The file's modification time is when the backend last vouched for it.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use secrecy::SecretSlice;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tfleet_base::error::{At, Error, Result};
use tfleet_base::files::{FileMode, Record};
use tfleet_base::json::JsonReader;
use tfleet_base::{digest, error, files, limits};
use tfleet_config::Project;

use super::needs::Identify;
use super::source::OpenSource;
use crate::load::encryption;

const BUFFER_BYTES: usize = 128 << 10;

#[derive(Default, Deserialize, Serialize)]
pub struct CacheHeader {
    pub revision: Option<String>,
    /// A fingerprint of the settings that chose what was kept, or which workspaces were listed.
    pub selection: String,
    /// What the full state showed of the hosts' machines. An encrypted state is kept whole, and has none.
    pub identities: Option<Box<RawValue>>,
    /// The settings for which it holds more than the built-in table needs. `None` if it is whole, or does not say.
    pub extras: Option<Vec<String>>,
    /// That of the whole state, in bytes.
    #[serde(default)]
    pub size: usize,
}

impl Record for CacheHeader {}

impl CacheHeader {
    fn first_line(&self, content: &[u8]) -> Result<String> {
        Ok(format!(
            "{} {}\n",
            digest::fingerprint(content),
            serde_json::to_string(&self.versioned())?
        ))
    }

    /// A cache lacks the resources that would show each host's machine.
    pub fn identify<'a>(&'a self, wanted: Identify<'a>) -> Identify<'a> {
        match (wanted, &self.identities) {
            (Identify::FromState, Some(identities)) => Identify::FromCache(identities),
            (wanted, _) => wanted,
        }
    }
}

pub struct CachedState {
    pub header: CacheHeader,
    pub content: Vec<u8>,
    pub age: Duration,
}

/// Where one cache is kept.
pub struct CacheFile<'a> {
    project: &'a Project,
    name: String,
    /// A state that the service encrypts with the customer's key is encrypted with it here too.
    key: Option<&'a SecretSlice<u8>>,
}

impl<'a> CacheFile<'a> {
    /// `None` if the source has no caches.
    pub fn of_state(source: &'a OpenSource, workspace: &str) -> Result<Option<Self>> {
        let Some(location) = source.cache_name()? else {
            return Ok(None);
        };
        let name = format!("copies/{}", digest::fingerprint(format!("{location}\n{workspace}")));
        Ok(Some(Self {
            project: source.project,
            name,
            key: source.customer_key(),
        }))
    }

    /// The copy of a document of the team's record.
    pub fn of_document(project: &'a Project, location: &str, key: Option<&'a SecretSlice<u8>>) -> Self {
        Self {
            project,
            name: format!("copies/{}", digest::fingerprint(location)),
            key,
        }
    }

    pub fn of_local_state(project: &'a Project, path: &Path) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let path = files::paths::way(project.dir(), &path);
        Self {
            project,
            name: format!("copies/{}", digest::fingerprint(path.as_os_str().as_encoded_bytes())),
            key: None,
        }
    }

    /// The cache of the list of workspaces, which is kept under the empty name and never encrypted.
    pub fn of_workspaces(source: &'a OpenSource) -> Result<Option<Self>> {
        Ok(Self::of_state(source, "")?.map(|file| Self { key: None, ..file }))
    }

    fn path(&self) -> PathBuf {
        self.project.private(&self.name)
    }

    /// From the start of the header alone, whose identities may be large. `None` if there is no cache, or it is damaged.
    pub fn revision(&self) -> Option<String> {
        const START_BYTES: u64 = 1024;
        let mut start = Vec::new();
        let file = fs_err::File::open(self.path()).ok()?;
        file.take(START_BYTES).read_to_end(&mut start).ok()?;
        let start = String::from_utf8_lossy(&start);
        JsonReader::new(start.split_once(' ')?.1).find("revision").ok()
    }

    pub fn load(&self) -> Result<Option<CachedState>> {
        let path = self.path();
        let Ok(modified) = path.metadata().and_then(|metadata| metadata.modified()) else {
            return Ok(None);
        };
        let bytes = files::read(&path, limits::STATE_BYTES)?;
        let (header, content) = self.parse(bytes).at(path.display())?;
        Ok(Some(CachedState {
            header,
            content,
            age: modified.elapsed().unwrap_or_default(),
        }))
    }

    fn parse(&self, mut bytes: Vec<u8>) -> Result<(CacheHeader, Vec<u8>)> {
        let end_of_line = memchr::memchr(b'\n', &bytes).ok_or_else(damaged)?;
        let line = Vec::from_iter(bytes.drain(..=end_of_line));
        let mut content = bytes;
        let line = str::from_utf8(&line).map_err(|error| damaged().caused_by(error))?;
        let (checksum, header) = line.split_once(' ').ok_or_else(damaged)?;
        let header = CacheHeader::parse(header)?;
        if checksum != digest::fingerprint(&content) {
            return Err(damaged());
        }
        if let Some(key) = self.key {
            content = encryption::open(key, &[], content).ok_or_else(damaged)?;
        }
        Ok((header, content))
    }

    pub fn save(&self, header: &CacheHeader, mut content: Vec<u8>) -> Result<()> {
        if let Some(key) = self.key {
            content = encryption::seal(key, content).ok_or_else(|| error!("the customer's key is not an AES key"))?;
        }
        let mut bytes = header.first_line(&content)?.into_bytes();
        bytes.extend(content);
        let path = self.project.private_for_writing(&self.name)?;
        files::write(&path, &bytes, FileMode::Private)?;
        log::trace!("kept a cache in {}", path.display());
        self.confirm()
    }

    /// The same for a cache that is only for speed, and so does not wait for the disk. The checksum shows a reader that
    /// it is half written. The content is never in memory whole, since the state that it comes from still is.
    pub fn save_expendable(&self, header: &CacheHeader, content: &impl Serialize) -> Result<()> {
        let path = self.project.private_for_writing(&self.name)?;
        self.clear()?;
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(FileMode::Private as u32)
            .open(&path)?;
        let first_line = header.first_line(&[])?;
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, file);
        writer.write_all(first_line.as_bytes())?;
        serde_json::to_writer(&mut writer, content)?;
        writer.seek(SeekFrom::Start(first_line.len() as u64))?;
        let checksum = digest::of_stream(BufReader::with_capacity(BUFFER_BYTES, writer.get_ref()))?;
        writer.rewind()?;
        writer.write_all(checksum.as_bytes())?;
        writer.flush()?;
        log::trace!("kept a cache in {}", path.display());
        Ok(())
    }

    /// Records that the backend still has this state.
    pub fn confirm(&self) -> Result<()> {
        Ok(fs_err::File::open(self.path())?
            .file()
            .set_modified(SystemTime::now())?)
    }

    pub fn clear_unless(&self, revision: &str) -> Result<()> {
        if self.revision().as_deref() == Some(revision) {
            return Ok(());
        }
        self.clear()
    }

    /// A state that is gone must not come back in the next outage.
    pub fn clear(&self) -> Result<()> {
        if self.path().exists() {
            fs_err::remove_file(self.path())?;
        }
        Ok(())
    }
}

fn damaged() -> Error {
    error!("the cache is damaged"; "a read while the backend is up replaces it")
}
