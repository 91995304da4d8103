//! What the client of each backend implements.

use std::collections::BTreeSet;
use std::fmt::Display;

use async_trait::async_trait;
use secrecy::SecretSlice;
use tfleet_base::error::Result;
use tfleet_config::DEFAULT_WORKSPACE;

use crate::documents::DocumentClient;

/// Where Terraform plans and applies.
pub enum Execution {
    Local,
    Remote,
    /// Remotely, and only what is pushed to a repository.
    FromVcs,
}

pub enum Reply {
    State {
        bytes: Vec<u8>,
        /// Whatever lets the backend say, next time, that nothing changed.
        revision: Option<String>,
    },
    Unchanged,
    Missing,
}

impl Reply {
    pub fn into_bytes(self) -> Option<Vec<u8>> {
        match self {
            Self::State { bytes, .. } => Some(bytes),
            Self::Unchanged | Self::Missing => None,
        }
    }
}

#[async_trait(?Send)]
pub(super) trait Client: Sync + Send {
    /// The place as a URL without credentials. Two places that can hold different states differ in it.
    fn location(&self) -> String;

    /// The same as it goes into the names of stored records, which must not change.
    fn recorded_location(&self) -> String {
        self.location()
    }

    /// Whatever else decides which workspaces are listed.
    fn listing_filter(&self) -> String {
        String::new()
    }

    async fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply>;

    async fn workspaces(&self) -> Result<Vec<String>>;

    async fn execution(&self, _workspace: &str) -> Result<Execution> {
        Ok(Execution::Local)
    }

    fn documents(&self) -> Result<&dyn DocumentClient, Unsupported> {
        Err(Unsupported::new("that service keeps nothing but states"))
    }

    /// The customer's own key, if the service encrypts with one.
    fn customer_key(&self) -> Option<&SecretSlice<u8>> {
        None
    }
}

/// Why Terraform itself must read a backend.
pub struct Unsupported {
    pub reason: String,
}

impl Unsupported {
    pub(super) fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into() }
    }

    pub(super) fn not_honoured(what: impl Display) -> Self {
        Self::new(format!("tfleet does not honour {what}"))
    }
}

/// Building a client opens no connection, so that it works offline.
pub(super) type ClientResult = Result<Box<dyn Client>, Unsupported>;

/// `default`, which always exists, and then the others in order.
pub(super) fn with_default(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut others = BTreeSet::from_iter(names);
    others.remove(DEFAULT_WORKSPACE);
    let mut workspaces = vec![DEFAULT_WORKSPACE.to_owned()];
    workspaces.extend(others);
    workspaces
}
