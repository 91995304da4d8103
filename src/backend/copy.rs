//! The last good copy of a remote state: a line with the checksum of the content and a JSON header, then the content.
//!
//! The file's modification time is when the backend last vouched for it.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::base::error::{At, Result, error};
use crate::base::files::{
    FileMode, Record, {self},
};
use crate::base::{digest, limits};
use crate::config::Project;
use crate::declare::identity::Identities;
use crate::state::encryption;

#[derive(Default, Deserialize, Serialize)]
pub struct Header {
    pub revision: Option<String>,
    /// A fingerprint of the settings that chose what was kept.
    pub selection: String,
    /// What the full state showed of the hosts' machines. An encrypted state is kept whole, and has none.
    pub identities: Option<Identities>,
}

impl Record for Header {
    const VERSION: u64 = 1;
}

pub struct Copy {
    pub header: Header,
    pub content: Vec<u8>,
    pub age: Duration,
}

/// Where one copy is kept.
pub struct Slot<'a> {
    project: &'a Project,
    name: String,
    /// A state that the service encrypts with the customer's key is encrypted with it here too.
    key: Option<Vec<u8>>,
}

impl<'a> Slot<'a> {
    /// The slot of a workspace's state, or with `None` of the list of workspaces.
    pub fn new(project: &'a Project, location: &str, workspace: Option<&str>, key: Option<Vec<u8>>) -> Self {
        let name = format!("copies/{}", digest::fingerprint(format!("{location}\n{}", workspace.unwrap_or_default())));
        Self { project, name, key }
    }

    fn path(&self) -> PathBuf {
        self.project.private(&self.name)
    }

    pub fn load(&self) -> Result<Option<Copy>> {
        let path = self.path();
        let Ok(modified) = path.metadata().and_then(|metadata| metadata.modified()) else { return Ok(None) };
        let damaged = || error!("the copy is damaged"; "a read while the backend is up replaces it").at(path.display());
        let mut bytes = files::read(&path, limits::STATE_BYTES)?;
        let content = bytes.split_off(bytes.iter().position(|&byte| byte == b'\n').ok_or_else(damaged)? + 1);
        let (checksum, header) =
            str::from_utf8(&bytes).ok().and_then(|line| line.split_once(' ')).ok_or_else(damaged)?;
        let header = Header::parse(header).at(path.display())?;
        if checksum != digest::fingerprint(&content) {
            return Err(damaged());
        }
        let content = match &self.key {
            Some(key) => encryption::open(&key.clone().into(), &[], content).ok_or_else(damaged)?,
            None => content,
        };
        Ok(Some(Copy { header, content, age: modified.elapsed().unwrap_or_default() }))
    }

    pub fn save(&self, header: &Header, content: Vec<u8>) -> Result<()> {
        let content = match &self.key {
            Some(key) => encryption::seal(&key.clone().into(), content)
                .ok_or_else(|| error!("the customer's key is not an AES key"))?,
            None => content,
        };
        let line = format!("{} {}\n", digest::fingerprint(&content), serde_json::to_string(&header.versioned())?);
        files::write(
            &self.project.private_for_writing(&self.name)?,
            &[line.as_bytes(), &content].concat(),
            FileMode::Private,
        )?;
        self.confirm()
    }

    /// Records that the backend still has this state.
    pub fn confirm(&self) -> Result<()> {
        Ok(fs_err::File::open(self.path())?.file().set_modified(SystemTime::now())?)
    }

    /// A state that is gone must not come back in the next outage.
    pub fn clear(&self) -> Result<()> {
        if self.path().exists() { Ok(fs_err::remove_file(self.path())?) } else { Ok(()) }
    }
}
