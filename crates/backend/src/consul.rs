//! Consul's key-value store. A workspace is at `PATH-env:WORKSPACE`, perhaps gzipped, perhaps in chunks.

use std::time::Duration;

use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};
use md5::{Digest, Md5};
use reqwest::{Method, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tfleet_base::error::{At, Error, ErrorKind, Result};
use tfleet_base::{digest, env, error, files, limits};
use tfleet_config::DEFAULT_WORKSPACE;
use url::Url;

use super::BackendSettings;
use super::settings::{is_false, is_true, log_credentials, refuse_variables};
use crate::client::{Client, ClientResult, Reply, Unsupported, with_default};
use crate::documents::DocumentClient;
use crate::http;
use crate::http::{Download, Tls};

const SETTINGS: &[&str] = &[
    "path",
    "address",
    "scheme",
    "datacenter",
    "access_token",
    "http_auth",
    "gzip",
    "lock",
    "ca_file",
    "cert_file",
    "key_file",
];
/// A writer deletes the old chunks once it has stored the new ones, so a reader may have to start again.
const WAIT_FOR_WRITER: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_millis(50))
    .with_max_times(7);

const GZIP_FIRST_BYTE: u8 = 0x1f;
/// Deflate shrinks nothing by more than 1,032 to 1. A larger stated size comes from a damaged or cut-off file.
const GREATEST_GZIP_RATIO: usize = 1100;

pub struct Consul {
    /// With the datacenter, namespace and partition as its query.
    store: Url,
    path: String,
    token: Option<SecretString>,
    /// As `user:password`.
    login: Option<SecretString>,
    tls: Tls,
}

/// What stands at the path of a state that is too large for one value.
#[derive(Deserialize, serde::Serialize)]
pub struct Chunked {
    #[serde(rename = "current-hash")]
    pub hash: String,
    pub chunks: Vec<String>,
}

pub fn open(settings: &BackendSettings) -> ClientResult {
    settings.refuse_other_settings(SETTINGS)?;
    refuse_variables(&["CONSUL_CAPATH", "CONSUL_TLS_SERVER_NAME"])?;
    Ok(Box::new(Consul {
        store: store_url(settings)?,
        token: token(settings)?,
        path: settings.required("path", &[])?,
        login: settings.credential("http_auth", &["CONSUL_HTTP_AUTH"]),
        tls: Tls {
            ca: settings.file("ca_file", &["CONSUL_CACERT"])?,
            certificate: settings.file("cert_file", &["CONSUL_CLIENT_CERT"])?,
            key: settings
                .file("key_file", &["CONSUL_CLIENT_KEY"])?
                .map(SecretString::from),
            skip_verification: env::var("CONSUL_HTTP_SSL_VERIFY").is_some_and(|text| is_false(&text)),
        },
    }))
}

fn store_url(settings: &BackendSettings) -> Result<Url, Unsupported> {
    let given = settings
        .text_or_env("address", &["CONSUL_HTTP_ADDR"])
        .unwrap_or("127.0.0.1:8500".to_owned());
    // An `http://` before the address does not undo a request for TLS.
    let mut address = given.strip_prefix("http://").unwrap_or(&given).to_owned();
    if !address.contains("://") {
        let wants_tls = env::var("CONSUL_HTTP_SSL").is_some_and(|text| is_true(&text));
        let usual_scheme = if wants_tls { "https" } else { "http" };
        address = format!(
            "{}://{address}",
            settings.text("scheme").as_deref().unwrap_or(usual_scheme)
        );
    }
    let mut store = match Url::parse(&address) {
        Ok(server) if server.scheme().starts_with("http") => http::under(&server, ["v1", "kv"]),
        _ => return Err(Unsupported::new("its address is not an HTTP one")),
    };
    for (name, value) in [
        ("dc", settings.text("datacenter")),
        ("ns", env::var("CONSUL_NAMESPACE")),
        ("partition", env::var("CONSUL_PARTITION")),
    ] {
        if let Some(value) = value {
            store.query_pairs_mut().append_pair(name, &value);
        }
    }
    Ok(store)
}

/// In the order of Consul's own client.
fn token(settings: &BackendSettings) -> Result<Option<SecretString>, Unsupported> {
    const FILE_VARIABLE: &str = "CONSUL_HTTP_TOKEN_FILE";
    if settings.text("access_token").is_none()
        && let Some(file) = env::var(FILE_VARIABLE)
    {
        let content = settings.read(&file, FILE_VARIABLE)?;
        if !content.trim().is_empty() {
            return Ok(Some(settings.note_credential(content.trim(), FILE_VARIABLE)));
        }
    }
    let token = settings.credential("access_token", &["CONSUL_HTTP_TOKEN"]);
    if token.is_none() {
        log_credentials(format_args!(
            "no token, since `access_token`, {FILE_VARIABLE} and CONSUL_HTTP_TOKEN are unset"
        ));
    }
    Ok(token)
}

impl Consul {
    pub fn client(&self) -> Result<reqwest::Client> {
        self.tls.client(self.store.as_str())
    }

    pub fn key_of(&self, workspace: &str) -> String {
        match workspace {
            DEFAULT_WORKSPACE => self.path.clone(),
            _ => format!("{}-env:{workspace}", self.path),
        }
    }

    pub fn location_of(&self, key: &str) -> String {
        let host = self.store.host_str().unwrap_or_default();
        let port = self.store.port_or_known_default().unwrap_or_default();
        let mut location = format!("consul://{host}:{port}/{key}");
        if let Some(query) = self.store.query() {
            location += &format!(" in {query}");
        }
        location
    }

    pub fn request(&self, client: &reqwest::Client, method: Method, key: &str, query: &str) -> RequestBuilder {
        let mut url = http::under(&self.store, key.trim_start_matches('/').split('/'));
        url.query_pairs_mut()
            .extend_pairs(url::form_urlencoded::parse(query.as_bytes()));
        let mut request = client.request(method, url);
        if let Some(token) = &self.token {
            request = request.header("X-Consul-Token", token.expose_secret());
        }
        if let Some(login) = &self.login {
            let login = login.expose_secret();
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            request = request.basic_auth(user, Some(password));
        }
        request
    }

    async fn value(&self, client: &reqwest::Client, key: &str) -> Result<Option<Vec<u8>>> {
        match http::send(self.request(client, Method::GET, key, "raw")).await? {
            Some(response) => http::body(response).await.map(Some),
            None => Ok(None),
        }
    }

    /// The state, or `None` if a writer got in between.
    async fn join(&self, client: &reqwest::Client, chunked: Chunked) -> Result<Option<Vec<u8>>> {
        let mut joined = Download::expecting(0)?;
        for key in &chunked.chunks {
            let Some(chunk) = self.value(client, key).await? else {
                return Ok(None);
            };
            joined.push(&chunk)?;
        }
        let state = unpack(joined.into_bytes())?;
        let is_whole = hex::encode(Md5::digest(&state)) == chunked.hash;
        Ok(if is_whole { Some(state) } else { None })
    }

    /// A whole value, with its chunks joined.
    pub async fn get(&self, key: &str, known_revision: Option<&str>) -> Result<Reply> {
        let client = self.client()?;
        let read = || async {
            let Some(value) = self.value(&client, key).await?.filter(|value| !value.is_empty()) else {
                return Ok(Reply::Missing);
            };
            // Consul has no conditional read, and its indexes start over in a rebuilt cluster.
            let revision = Some(digest::fingerprint(&value));
            if revision.as_deref() == known_revision {
                return Ok(Reply::Unchanged);
            }
            let state = match serde_json::from_slice(&value) {
                Ok(chunked) => self.join(&client, chunked).await?,
                Err(_) => Some(unpack(value)?),
            };
            let Some(bytes) = state else {
                let error = error!("the state's chunks are missing or do not match its hash"; "restore the state from a backup");
                return Err(error.kind(ErrorKind::Damaged));
            };
            Ok(Reply::State { bytes, revision })
        };
        read.retry(WAIT_FOR_WRITER)
            .when(|error: &Error| error.kind == ErrorKind::Damaged)
            .await
    }
}

fn unpack(value: Vec<u8>) -> Result<Vec<u8>> {
    if value.first() != Some(&GZIP_FIRST_BYTE) {
        return Ok(value);
    }
    // Check gzip's size field first, to refuse an oversized state before unpacking it.
    let stated_size = value.last_chunk().map_or(0, |field| u32::from_le_bytes(*field)) as usize;
    let is_believable = stated_size / GREATEST_GZIP_RATIO <= value.len();
    if is_believable && stated_size > limits::STATE_BYTES {
        return Err(limits::too_large(limits::STATE_BYTES).at("the gzipped state"));
    }
    let unpacked = flate2::read::MultiGzDecoder::new(value.as_slice());
    files::read_stream(unpacked, limits::STATE_BYTES).at("the gzipped state")
}

#[async_trait(?Send)]
impl Client for Consul {
    fn location(&self) -> String {
        self.location_of(&self.path)
    }

    fn documents(&self) -> Result<&dyn DocumentClient, Unsupported> {
        Ok(self)
    }

    async fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply> {
        self.get(&self.key_of(workspace), known_revision).await
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        let prefix = format!("{}-env:", self.path.trim_start_matches('/'));
        let request = self.request(&self.client()?, Method::GET, &prefix, "keys");
        let keys: Vec<String> = http::json(request).await?.unwrap_or_default();
        let names = keys
            .iter()
            .filter_map(|key| key.strip_prefix(&prefix))
            .filter(|name| !name.contains('/'));
        Ok(with_default(names.map(str::to_owned)))
    }
}
