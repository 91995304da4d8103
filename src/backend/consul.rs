//! Consul's key-value store. A workspace is at `PATH-env:WORKSPACE`, perhaps gzipped, perhaps in chunks.

use std::time::Duration;

use async_trait::async_trait;
use md5::{Digest, Md5};
use reqwest::RequestBuilder;
use serde::Deserialize;
use url::Url;

use super::definition::Definition;
use super::{Client, DEFAULT_WORKSPACE, Opened, Reply, Unsupported, with_default};
use crate::base::error::{At, Result, bail};
use crate::base::http::{Download, Tls};
use crate::base::{digest, env, files, http, limits};

const SETTINGS: &str = "path address scheme datacenter access_token http_auth gzip lock ca_file cert_file key_file";
/// A writer deletes the old chunks once it has stored the new ones, so a reader may have to start again.
const CHUNK_ATTEMPTS: usize = 8;

struct Consul {
    /// With the datacenter, namespace and partition as its query.
    store: Url,
    path: String,
    token: Option<String>,
    login: Option<String>,
    tls: Tls,
}

/// What stands at the path of a state that is too large for one value.
#[derive(Deserialize)]
struct Chunked {
    #[serde(rename = "current-hash")]
    hash: String,
    chunks: Vec<String>,
}

pub fn open(settings: &Definition) -> Opened {
    settings.honour_only(SETTINGS, &["CONSUL_CAPATH", "CONSUL_TLS_SERVER_NAME"])?;
    let address = settings.text("address", &["CONSUL_HTTP_ADDR"]).unwrap_or_else(|| "127.0.0.1:8500".to_owned());
    let usual_scheme = if settings.flag("", &["CONSUL_HTTP_SSL"]) { "https" } else { "http" };
    let scheme = settings.text("scheme", &[]).unwrap_or_else(|| usual_scheme.to_owned());
    let address = if address.contains("://") { address } else { format!("{scheme}://{address}") };
    let base = Url::parse(&address).ok().filter(|url| url.scheme().starts_with("http"));
    let mut store =
        http::under(&base.ok_or_else(|| Unsupported("its address is not an HTTP one".to_owned()))?, ["v1", "kv"]);
    for (name, key, variable) in
        [("dc", "datacenter", ""), ("ns", "", "CONSUL_NAMESPACE"), ("partition", "", "CONSUL_PARTITION")]
    {
        if let Some(value) = settings.text(key, &[variable]) {
            store.query_pairs_mut().append_pair(name, &value);
        }
    }
    let from_file = settings.file("", &["CONSUL_HTTP_TOKEN_FILE"])?.map(|token| token.trim().to_owned());
    Ok(Box::new(Consul {
        store,
        path: settings.required("path", &[])?,
        token: settings.secret("access_token", &["CONSUL_HTTP_TOKEN"]).or(from_file),
        login: settings.secret("http_auth", &["CONSUL_HTTP_AUTH"]),
        tls: Tls {
            ca: settings.file("ca_file", &["CONSUL_CACERT"])?,
            certificate: settings.file("cert_file", &["CONSUL_CLIENT_CERT"])?,
            key: settings.file("key_file", &["CONSUL_CLIENT_KEY"])?.map(Into::into),
            skip_verification: env::var("CONSUL_HTTP_SSL_VERIFY")
                .is_some_and(|verify| verify == "false" || verify == "0"),
        },
    }))
}

impl Consul {
    fn request(&self, client: &reqwest::Client, key: &str, mode: &str) -> RequestBuilder {
        let mut url = http::under(&self.store, key.trim_start_matches('/').split('/'));
        url.query_pairs_mut().append_key_only(mode);
        let request = self.token.iter().fold(client.get(url), |request, token| request.header("X-Consul-Token", token));
        self.login.iter().fold(request, |request, login| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            request.basic_auth(user, Some(password))
        })
    }

    async fn value(&self, client: &reqwest::Client, key: &str) -> Result<Option<Vec<u8>>> {
        match http::send(self.request(client, key, "raw")).await? {
            Some(response) => http::body(response).await.map(Some),
            None => Ok(None),
        }
    }

    /// The state, or `None` if a writer got in between.
    async fn join(&self, client: &reqwest::Client, chunked: Chunked) -> Result<Option<Vec<u8>>> {
        let mut joined = Download::expecting(0)?;
        for key in &chunked.chunks {
            let Some(chunk) = self.value(client, key).await? else { return Ok(None) };
            joined.push(&chunk)?;
        }
        Ok(Some(unpack(joined.into_bytes())?).filter(|state| hex::encode(Md5::digest(state)) == chunked.hash))
    }
}

fn unpack(value: Vec<u8>) -> Result<Vec<u8>> {
    if value.first() != Some(&0x1f) {
        return Ok(value);
    }
    // The trailer states the unpacked size, so an honest giant is refused without unpacking it.
    let size = value.last_chunk().map_or(0, |trailer| u32::from_le_bytes(*trailer)) as usize;
    let size = if size / 1100 > value.len() { 0 } else { size };
    files::read_stream(flate2::read::MultiGzDecoder::new(value.as_slice()), size, limits::STATE_BYTES)
        .at("the gzipped state")
}

#[async_trait(?Send)]
impl Client for Consul {
    fn location(&self) -> String {
        let (host, port) =
            (self.store.host_str().unwrap_or_default(), self.store.port_or_known_default().unwrap_or_default());
        format!(
            "consul://{host}:{port}/{}{}",
            self.path,
            self.store.query().map(|query| format!(" in {query}")).unwrap_or_default()
        )
    }

    async fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply> {
        let key =
            if workspace == DEFAULT_WORKSPACE { self.path.clone() } else { format!("{}-env:{workspace}", self.path) };
        let client = self.tls.client(self.store.as_str())?;
        for _ in 0..CHUNK_ATTEMPTS {
            let Some(value) = self.value(&client, &key).await?.filter(|value| !value.is_empty()) else {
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
            match state {
                Some(bytes) => return Ok(Reply::State { bytes, revision }),
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        bail!("the state's chunks are missing or do not match its hash"; "restore the state from a backup")
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        let prefix = format!("{}-env:", self.path.trim_start_matches('/'));
        let request = self.request(&self.tls.client(self.store.as_str())?, &prefix, "keys");
        let keys: Vec<String> = http::json(request).await?.unwrap_or_default();
        let names = keys.iter().filter_map(|key| key.strip_prefix(&prefix)).filter(|name| !name.contains('/'));
        Ok(with_default(names.map(str::to_owned)))
    }
}
