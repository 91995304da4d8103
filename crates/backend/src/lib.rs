//! Where a state is kept, and the documents beside it. A backend only moves bytes, and never writes or locks the state.

mod aws_http;
mod aws_login;
mod aws_profile;
mod azure;
mod azure_login;
mod client;
mod consul;
mod documents;
mod gcs;
mod hcp;
pub mod http;
mod large_file;
pub mod local;
mod objects;
mod pg;
mod recent_logins;
mod rest;
mod s3;
mod settings;
pub mod tls;
mod transport;
pub mod url;

use std::time::Duration;

use secrecy::{SecretSlice, SecretString};
use tfleet_base::error::Result;
use tfleet_base::secret::scrub;

use self::client::Client;
pub use self::client::{Execution, Reply, Unsupported};
pub use self::documents::Documents;
pub use self::large_file::LargeFile;
pub use self::settings::{BackendSettings, is_credential};

/// A backend on the network, with bounded time and retries.
pub struct Remote {
    client: Box<dyn Client>,
    timeout: Duration,
    credentials: Vec<SecretString>,
}

impl Remote {
    pub fn open(settings: &BackendSettings, timeout: Duration) -> Result<Self, Unsupported> {
        settings.refuse_expressions()?;
        let client = match settings.kind() {
            "s3" => s3::open(settings)?,
            "gcs" => gcs::open(settings)?,
            "azurerm" => azure::open(settings)?,
            "consul" => consul::open(settings)?,
            "pg" => pg::open(settings)?,
            "http" => rest::open(settings)?,
            "remote" | "cloud" => hcp::open(settings)?,
            _ => return Err(Unsupported::new("tfleet has no client for it")),
        };
        if settings.kind() != "pg" {
            http::log_proxies();
        }
        Ok(Self {
            client,
            timeout,
            credentials: settings.credentials(),
        })
    }

    /// For a URL that is to hold documents. A second address on the server of an `http` backend has that one's login
    /// and its kind of lock.
    pub fn open_for_documents(
        settings: &BackendSettings,
        of_state: Option<&BackendSettings>,
        timeout: Duration,
    ) -> Result<Self, Unsupported> {
        let Some(of_state) = of_state.filter(|it| rest::is_same_server(it, settings)) else {
            return Self::open(settings, timeout);
        };
        Ok(Self {
            client: rest::open_at(of_state, settings.required("address", &[])?)?,
            timeout,
            credentials: of_state.credentials(),
        })
    }

    pub fn location(&self) -> String {
        self.client.location()
    }

    pub fn recorded_location(&self) -> String {
        self.client.recorded_location()
    }

    pub fn listing_filter(&self) -> String {
        self.client.listing_filter()
    }

    pub fn execution(&self, workspace: &str) -> Result<Execution> {
        self.request(async || self.client.execution(workspace).await)
    }

    pub fn customer_key(&self) -> Option<&SecretSlice<u8>> {
        self.client.customer_key()
    }

    pub fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply> {
        self.request(async || self.client.fetch(workspace, known_revision).await)
    }

    pub fn workspaces(&self) -> Result<Vec<String>> {
        self.request(async || self.client.workspaces().await)
    }

    fn request<T>(&self, request: impl AsyncFn() -> Result<T>) -> Result<T> {
        tfleet_process::lease::without_confirming(|| http::with_retries(self.timeout, request)).map_err(|mut error| {
            // A server or a library may repeat a credential in its message.
            error.message = scrub(&error.message, &self.credentials);
            error
        })
    }
}
