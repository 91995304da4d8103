//! The `http` backend, as GitLab serves it: one address and no workspaces.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use reqwest::header::{ETAG, IF_NONE_MATCH};
use reqwest::{Method, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::secret::without_credentials;
use tfleet_base::{bail, digest, json};
use tfleet_config::DEFAULT_WORKSPACE;
use url::{Position, Url};

use super::BackendSettings;
use super::settings::log_credentials;
use crate::client::{Client, ClientResult, Reply, Unsupported, with_default};
use crate::documents::{DocumentClient, Locking};
use crate::http;
use crate::http::Tls;

const SETTINGS: &[&str] = &[
    "address",
    "username",
    "password",
    "headers",
    "skip_cert_verification",
    "client_ca_certificate_pem",
    "client_certificate_pem",
    "client_private_key_pem",
    "update_method",
    "lock_address",
    "lock_method",
    "unlock_address",
    "unlock_method",
    "retry_max",
    "retry_wait_min",
    "retry_wait_max",
];

pub struct Rest {
    /// Its login and its query may be credentials.
    pub address: SecretString,
    pub update_method: String,
    pub locking: Locking,
    user: Option<String>,
    password: Option<SecretString>,
    headers: Vec<(String, SecretString)>,
    tls: Tls,
}

fn address_of(settings: &BackendSettings) -> Result<String, Unsupported> {
    settings.required("address", &["TF_HTTP_ADDRESS"])
}

pub fn is_same_server(one: &BackendSettings, other: &BackendSettings) -> bool {
    let server = |it: &BackendSettings| {
        Some(
            Url::parse(&address_of(it).ok().filter(|_| it.kind() == "http")?)
                .ok()?
                .origin(),
        )
    };
    server(one).is_some_and(|own| Some(own) == server(other))
}

pub fn open(settings: &BackendSettings) -> ClientResult {
    settings.refuse_other_settings(SETTINGS)?;
    open_at(settings, address_of(settings)?)
}

pub fn open_at(settings: &BackendSettings, address: String) -> ClientResult {
    let mut headers = Vec::new();
    for (name, value) in json::members(settings.value("headers").unwrap_or(&Value::Null)) {
        if let Some(value) = value.as_str() {
            let origin = format_args!("the header {name} in the backend's settings");
            headers.push((name.clone(), settings.note_credential(value, origin)));
        }
    }

    let user = settings.text_or_env("username", &["TF_HTTP_USERNAME"]);
    let mut password = None;
    if user.is_some() {
        password = settings.credential("password", &["TF_HTTP_PASSWORD"]);
    } else if without_credentials(&address) != address {
        log_credentials("the login or the query of the backend's address");
    } else {
        log_credentials("no login, since `username` and TF_HTTP_USERNAME are unset");
    }
    Ok(Box::new(Rest {
        password,
        locking: Locking::of(settings, &address_of(settings)?),
        update_method: settings
            .text_or_env("update_method", &["TF_HTTP_UPDATE_METHOD"])
            .unwrap_or("POST".to_owned()),
        address: address.into(),
        user,
        headers,
        tls: Tls {
            ca: settings.text_or_env("client_ca_certificate_pem", &["TF_HTTP_CLIENT_CA_CERTIFICATE_PEM"]),
            certificate: settings.text_or_env("client_certificate_pem", &["TF_HTTP_CLIENT_CERTIFICATE_PEM"]),
            key: settings.credential("client_private_key_pem", &["TF_HTTP_CLIENT_PRIVATE_KEY_PEM"]),
            skip_verification: settings.flag("skip_cert_verification", &[]),
        },
    }))
}

impl Rest {
    pub fn request(&self, method: Method, address: &str) -> Result<reqwest::RequestBuilder> {
        // A redirect may lead from HTTP to HTTPS, so the system's roots are always loaded.
        let client = self.tls.client("https://")?;
        let has_other_login = self.user.is_some()
            || self
                .headers
                .iter()
                .any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let mut request = match Url::parse(address) {
            // The address's own login would be sent beside it.
            Ok(mut url) if has_other_login => {
                let _ = (url.set_username(""), url.set_password(None));
                client.request(method, url)
            }
            _ => client.request(method, address),
        };
        if let Some(user) = &self.user {
            request = request.basic_auth(user, self.password.as_ref().map(ExposeSecret::expose_secret));
        }
        for (name, value) in &self.headers {
            request = request.header(name, value.expose_secret());
        }

        Ok(request)
    }
}

fn header(response: &reqwest::Response, name: &str) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

/// Terraform never compares the header, so servers get away with hex, or with text that is no digest at all.
fn contradicts(content_md5: &str, body: &[u8]) -> bool {
    let actual = Md5::digest(body);
    let stated = hex::decode(content_md5)
        .ok()
        .or_else(|| BASE64_STANDARD.decode(content_md5).ok());
    stated.is_some_and(|stated| stated.len() == actual.len() && stated[..] != actual[..])
}

#[async_trait(?Send)]
impl Client for Rest {
    fn documents(&self) -> Result<&dyn DocumentClient, Unsupported> {
        Ok(self)
    }

    fn location(&self) -> String {
        // All before an `@` is hidden, since it may be a login with an unescaped `/`. It tells two states apart too.
        match Url::parse(self.address.expose_secret()) {
            Ok(url) if url[Position::BeforePath..].contains('@') => {
                let whole =
                    digest::fingerprint(format!("{}{}", &url[Position::BeforeHost..], self.recorded_location()));
                let (_, end) = url.path().rsplit_once('@').unwrap_or_default();
                format!("{}/…{end} #{}", url.origin().ascii_serialization(), &whole[..8])
            }
            _ => self.recorded_location(),
        }
    }

    fn recorded_location(&self) -> String {
        let address = self.address.expose_secret();
        // A query or a header can choose the state, and can as well be a credential.
        let mut hidden = address.split_once('?').map_or("", |(_, query)| query).to_owned();
        for (_, value) in &self.headers {
            hidden += value.expose_secret();
        }
        let mut location = without_credentials(address);
        if !hidden.is_empty() {
            location += &format!(" #{}", &digest::fingerprint(hidden)[..8]);
        }
        location
    }

    async fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply> {
        if workspace != DEFAULT_WORKSPACE {
            return Ok(Reply::Missing);
        }
        let mut request = self.request(Method::GET, self.address.expose_secret())?;
        if let Some(revision) = known_revision {
            request = request.header(IF_NONE_MATCH, revision);
        }
        let Some(response) = http::send(request).await? else {
            return Ok(Reply::Missing);
        };
        if response.status() == StatusCode::NOT_MODIFIED {
            return Ok(Reply::Unchanged);
        }
        let revision = header(&response, ETAG.as_str());
        let checksum = header(&response, "content-md5");
        let bytes = http::body(response).await?;
        if bytes.is_empty() {
            return Ok(Reply::Missing);
        }
        if checksum.is_some_and(|stated| contradicts(&stated, &bytes)) {
            bail!("the state does not match its Content-MD5"; "check the server, and any proxy before it");
        }
        Ok(Reply::State { bytes, revision })
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        Ok(with_default([]))
    }
}
