//! Named documents beside a state, each replaced only if it is still as its writer read it.

mod consul;
mod folder;
mod objects;
mod pg;
mod rest;

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Instant, SystemTime};

use async_trait::async_trait;
use secrecy::SecretSlice;
use tfleet_base::error::Result;
use tfleet_base::parallel::lock;

use self::folder::Folder;
pub(crate) use self::rest::Locking;
use crate::client::{Reply, Unsupported};
use crate::{Remote, http};

/// What the state's own name gets, to make that of the place beside it.
const SUFFIX: &str = ".tfleet";

/// One document, beside the state of a workspace.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    workspace: &'a str,
    name: &'a str,
}

#[async_trait(?Send)]
pub(crate) trait DocumentClient {
    fn has_room_beside_state(&self) -> bool {
        true
    }

    /// Without credentials.
    fn place(&self, workspace: &str) -> String;

    /// What a writer must be granted, in the service's own words.
    fn permission(&self, workspace: &str) -> String;

    async fn read(&self, key: Key<'_>, known_revision: Option<&str>) -> Result<Reply>;

    async fn write(&self, key: Key<'_>, text: &str, expected: Option<&str>) -> Result<Option<String>>;

    /// Fails if a write would be denied. It writes nothing.
    async fn check_writing(&self, key: Key<'_>) -> Result<()>;
}

pub struct Documents {
    store: Store,
    /// The server's time at its last answer, and when that came.
    last_answer: Mutex<Option<(SystemTime, Instant)>>,
}

enum Store {
    Folder(Folder),
    Remote { remote: Remote, workspace: String },
}

impl Documents {
    pub fn in_folder(path: PathBuf) -> Self {
        Self::of(Store::Folder(Folder::new(path)))
    }

    /// In a hidden folder beside a local state, or beside the folder of the workspaces.
    pub fn beside_path(path: &std::path::Path) -> Self {
        Self::of(Store::Folder(Folder::beside(path)))
    }

    pub fn beside_state(remote: Remote, workspace: &str) -> Result<Self, Unsupported> {
        if !remote.client.documents()?.has_room_beside_state() {
            return Err(Unsupported::new(
                "a server for the `http` backend promises only that one address",
            ));
        }
        Self::at_url(remote, workspace)
    }

    pub fn at_url(remote: Remote, workspace: &str) -> Result<Self, Unsupported> {
        remote.client.documents()?;
        let workspace = workspace.to_owned();
        Ok(Self::of(Store::Remote { remote, workspace }))
    }

    fn of(store: Store) -> Self {
        Self {
            store,
            last_answer: Mutex::default(),
        }
    }

    pub fn place(&self) -> String {
        match &self.store {
            Store::Folder(folder) => folder.place(),
            Store::Remote { remote, workspace } => client(remote).place(workspace),
        }
    }

    pub fn permission(&self) -> String {
        match &self.store {
            Store::Folder(folder) => format!("write access to {}", folder.place()),
            Store::Remote { remote, workspace } => client(remote).permission(workspace),
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.store, Store::Remote { .. })
    }

    pub fn customer_key(&self) -> Option<&SecretSlice<u8>> {
        match &self.store {
            Store::Folder(_) => None,
            Store::Remote { remote, .. } => remote.customer_key(),
        }
    }

    pub fn read(&self, name: &str, known_revision: Option<&str>) -> Result<Reply> {
        let (remote, workspace) = match &self.store {
            Store::Folder(folder) => return folder.read(name),
            Store::Remote { remote, workspace } => (remote, workspace),
        };
        let reply = remote.request(async || client(remote).read(Key { workspace, name }, known_revision).await)?;
        *lock(&self.last_answer) = http::server_time().map(|time| (time, Instant::now()));
        Ok(reply)
    }

    /// Writes if the document has the `expected` revision, or if there is none and none is expected. Returns the new
    /// revision, or `None` if another writer got in between. No two texts of one document may be the same.
    pub fn write(&self, name: &str, text: &str, expected: Option<&str>) -> Result<Option<String>> {
        match &self.store {
            Store::Folder(folder) => folder.write(name, text, expected),
            Store::Remote { remote, workspace } => remote.request(async || {
                http::extend_deadline(http::time_for_bytes(text.len()));
                client(remote).write(Key { workspace, name }, text, expected).await
            }),
        }
    }

    /// Fails if a write of this document would be denied. It writes nothing.
    pub fn check_writing(&self, name: &str) -> Result<()> {
        match &self.store {
            Store::Folder(folder) => folder.check_writing(),
            Store::Remote { remote, workspace } => {
                remote.request(async || client(remote).check_writing(Key { workspace, name }).await)
            }
        }
    }

    /// By the store's own clock, as its answer to the last read gave it. Its users' clocks need not agree.
    pub fn now(&self) -> Result<SystemTime> {
        if let Store::Folder(folder) = &self.store {
            return folder.now();
        }
        Ok(lock(&self.last_answer).map_or_else(SystemTime::now, |(time, since)| time + since.elapsed()))
    }
}

fn client(remote: &Remote) -> &dyn DocumentClient {
    remote
        .client
        .documents()
        .ok()
        .expect("it was asked when the store was made")
}

/// The folder beside the state that has this key. A URL may name that folder itself.
fn beside(state_key: &str) -> String {
    format!("{}{SUFFIX}", state_key.strip_suffix(SUFFIX).unwrap_or(state_key))
}
