//! What S3, Google Cloud Storage and Azure Blob Storage have in common: one object for each workspace.

use async_trait::async_trait;
use futures_util::TryStreamExt;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::path::Path;
use object_store::{ClientOptions, GetOptions, ObjectStore, RetryConfig};
use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::{Method, StatusCode};

use super::{Client, Reply, Unsupported, with_default};
use crate::base::error::{Error, Result, causes, describe_chain, error};
use crate::base::http;
use crate::base::http::{Download, Tls};

#[async_trait(?Send)]
pub trait Service: Send + Sync {
    async fn connect(&self) -> Result<Box<dyn ObjectStore>>;
}

pub struct Objects<S> {
    pub service: S,
    pub location: String,
    pub default_key: String,
    /// What stands before and after a workspace's name in its key.
    pub around_workspace: (String, String),
    pub customer_key: Option<Vec<u8>>,
}

/// The client library cleans a key such as `a//b`, which would name another object.
pub fn check_key(key: &str) -> Result<(), Unsupported> {
    match Path::parse(key) {
        Ok(path) if path.as_ref() == key => Ok(()),
        _ => Err(Unsupported(format!("the key `{key}` has an empty or relative segment"))),
    }
}

#[async_trait(?Send)]
impl<S: Service> Client for Objects<S> {
    fn location(&self) -> String {
        self.location.clone()
    }

    fn customer_key(&self) -> Option<Vec<u8>> {
        self.customer_key.clone()
    }

    async fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply> {
        let (before, after) = &self.around_workspace;
        let key = if workspace == super::DEFAULT_WORKSPACE {
            &self.default_key
        } else {
            &format!("{before}{workspace}{after}")
        };
        let key = Path::parse(key).map_err(|fault| Error::from_cause(fault))?;
        let options = GetOptions { if_none_match: known_revision.map(str::to_owned), ..GetOptions::default() };
        let object = match self.service.connect().await?.get_opts(&key, options).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(Reply::Missing),
            Err(object_store::Error::NotModified { .. }) => return Ok(Reply::Unchanged),
            object => object?,
        };
        let (revision, mut download) = (object.meta.e_tag.clone(), Download::expecting(object.meta.size)?);
        let mut chunks = object.into_stream();
        while let Some(chunk) = chunks.try_next().await? {
            download.push(&chunk)?;
        }
        let bytes = download.into_bytes();
        Ok(if bytes.is_empty() { Reply::Missing } else { Reply::State { bytes, revision } })
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        let (before, after) = &self.around_workspace;
        let folder =
            Path::parse(before.rsplit_once('/').map_or("", |(folder, _)| folder)).map_err(|e| Error::from_cause(e))?;
        let store = self.service.connect().await?;
        let objects = match after.contains('/') {
            true => store.list(Some(&folder)).try_collect().await?,
            false => store.list_with_delimiter(Some(&folder)).await?.objects,
        };
        let keys = objects.iter().map(|object| object.location.as_ref());
        let names =
            keys.filter_map(|key| key.strip_prefix(before)?.strip_suffix(after)).filter(|name| !name.contains('/'));
        Ok(with_default(names.filter(|name| !name.is_empty()).map(str::to_owned)))
    }
}

/// We retry ourselves, within one deadline.
pub fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

/// Carries the library's requests over our own HTTP client, and turns an outage into an error that we can recognise.
#[derive(Clone, Debug)]
pub struct Transport {
    client: reqwest::Client,
    /// For reads from the store, and not for the requests that fetch a token.
    pub read_headers: HeaderMap,
}

impl Transport {
    pub fn new(tls: &Tls, endpoint: &str) -> Result<Self> {
        Ok(Self { client: tls.client(endpoint)?, read_headers: HeaderMap::new() })
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[derive(Debug)]
struct Outage(StatusCode);

impl std::fmt::Display for Outage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "it answered {}", self.0)
    }
}

impl std::error::Error for Outage {}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if request.method() == Method::GET && request.headers().contains_key(AUTHORIZATION) {
            request.headers_mut().extend(self.read_headers.clone());
        }
        let response = HttpService::call(&self.client, request).await?;
        match response.status() {
            status if http::is_outage(status) => Err(HttpError::new(HttpErrorKind::Unknown, Outage(status))),
            _ => Ok(response),
        }
    }
}

impl From<object_store::Error> for Error {
    fn from(fault: object_store::Error) -> Self {
        // A cloud's metadata address is the end of every credential chain, and silent anywhere else.
        let said = describe_chain(&fault);
        match &fault {
            object_store::Error::PermissionDenied { .. } => http::status_error(StatusCode::FORBIDDEN),
            object_store::Error::Unauthenticated { .. } => http::status_error(StatusCode::UNAUTHORIZED),
            _ if ["169.254.169.254", "metadata.google.internal"].iter().any(|address| said.contains(address)) => {
                http::denied("no credentials were found")
            }
            _ if causes(&fault).any(|cause| cause.is::<HttpError>()) => http::transport_error(fault),
            // The body of a refusal can quote the signed request.
            _ => {
                error!("{}", said.split('<').next().unwrap_or_default().trim_end();
                    "check the backend's settings and credentials")
            }
        }
    }
}
