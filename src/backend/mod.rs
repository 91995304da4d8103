//! Where a state is kept. A backend only moves bytes: it never writes, and takes no lock.

mod azure;
mod consul;
pub mod copy;
pub mod definition;
mod gcs;
mod hcp;
pub mod local;
mod objects;
mod pg;
mod rest;
mod s3;
pub mod url;

use std::time::Duration;

use async_trait::async_trait;
use secrecy::SecretString;

use self::definition::Definition;
use crate::base::error::{Error, Result};
use crate::base::http;
use crate::base::secret::scrub;

pub const DEFAULT_WORKSPACE: &str = "default";

pub enum Reply {
    /// `revision` is whatever lets the backend say, next time, that nothing changed.
    State {
        bytes: Vec<u8>,
        revision: Option<String>,
    },
    Unchanged,
    Missing,
}

#[async_trait(?Send)]
trait Client: Sync + Send {
    /// The place as a URL without credentials. Two places that can hold different states differ in it.
    fn location(&self) -> String;

    async fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply>;

    async fn workspaces(&self) -> Result<Vec<String>>;

    /// The customer's own key, if the service encrypts with one.
    fn customer_key(&self) -> Option<Vec<u8>> {
        None
    }
}

/// Why Terraform itself must read a backend.
pub struct Unsupported(pub String);

/// Building a client opens no connection, so that it works offline.
type Opened = Result<Box<dyn Client>, Unsupported>;

/// A backend on the network, with bounded time and retries.
pub struct Remote {
    client: Box<dyn Client>,
    timeout: Duration,
    secrets: Vec<SecretString>,
}

impl Remote {
    pub fn open(definition: &Definition, timeout: Duration) -> Result<Self, Unsupported> {
        if !definition.is_literal() {
            return Err(Unsupported("its settings use variables".to_owned()));
        }
        let client = match definition.kind.as_str() {
            "s3" => s3::open(definition),
            "gcs" => gcs::open(definition),
            "azurerm" => azure::open(definition),
            "consul" => consul::open(definition),
            "pg" => pg::open(definition),
            "http" => rest::open(definition),
            "remote" | "cloud" => hcp::open(definition),
            _ => Err(Unsupported("tfleet has no client for it".to_owned())),
        }?;
        Ok(Self { client, timeout, secrets: definition.secrets().into_iter().map(Into::into).collect() })
    }

    pub fn location(&self) -> String {
        self.client.location()
    }

    pub fn customer_key(&self) -> Option<Vec<u8>> {
        self.client.customer_key()
    }

    pub fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply> {
        http::with_retries(self.timeout, async || self.client.fetch(workspace, known_revision).await)
            .map_err(|e| self.scrub(e))
    }

    pub fn workspaces(&self) -> Result<Vec<String>> {
        http::with_retries(self.timeout, async || self.client.workspaces().await).map_err(|error| self.scrub(error))
    }

    /// A server or a library may repeat a credential in its complaint.
    fn scrub(&self, mut error: Error) -> Error {
        error.message = scrub(&error.message, &self.secrets);
        error
    }
}

/// `default`, which always exists, and then the others in order.
fn with_default(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let others: std::collections::BTreeSet<_> = names.into_iter().filter(|name| name != DEFAULT_WORKSPACE).collect();
    [DEFAULT_WORKSPACE.to_owned()].into_iter().chain(others).collect()
}
