//! Documents at further addresses of a server for the `http` backend, each written under that server's lock.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tfleet_base::error::{Error, Result};
use tfleet_base::secret::without_credentials;
use tfleet_base::{bail, digest, json};
use url::Url;

use super::{DocumentClient, Key};
use crate::client::Reply;
use crate::rest::Rest;
use crate::{BackendSettings, http};

/// A write has less time than this, so a lock that is older was left by a writer that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(30);
const IN_GITLABS_PATH: &str = "/terraform/state/";

/// How the server locks an address: a method, and what follows the address.
pub struct Locking {
    lock: (String, String),
    unlock: (String, String),
}

impl Locking {
    /// As the backend's settings have it for `address`, or else as GitLab or Terraform does by default.
    pub fn of(settings: &BackendSettings, address: &str) -> Self {
        let is_gitlab = address.contains(IN_GITLABS_PATH);
        let request = |verb: &str, gitlabs_method: &str| {
            let setting = |key: String| settings.text_or_env(&key, &[&format!("TF_HTTP_{}", key.to_uppercase())]);
            let given = setting(format!("{verb}_address"));
            match given.as_deref().and_then(|it| it.strip_prefix(address)) {
                None if is_gitlab => (gitlabs_method.to_owned(), "/lock".to_owned()),
                suffix => (
                    setting(format!("{verb}_method")).unwrap_or(verb.to_uppercase()),
                    suffix.unwrap_or_default().to_owned(),
                ),
            }
        };
        Self {
            lock: request("lock", "POST"),
            unlock: request("unlock", "DELETE"),
        }
    }
}

impl Rest {
    fn document_address(&self, key: Key, suffix: &str) -> Result<Url> {
        let mut url = Url::parse(self.address.expose_secret()).map_err(Error::from_cause)?;
        url.set_path(&format!("{}-{}{suffix}", url.path().trim_end_matches('/'), key.name));
        Ok(url)
    }

    fn with_json(&self, method: &str, address: &Url, body: String) -> Result<RequestBuilder> {
        let method = Method::from_bytes(method.as_bytes()).map_err(Error::from_cause)?;
        Ok(self
            .request(method, address.as_str())?
            .header(CONTENT_TYPE, "application/json")
            .body(body))
    }

    /// Returns the lock's description, or `None` if another writer has it.
    async fn lock(&self, key: Key<'_>) -> Result<Option<Value>> {
        let now = http::server_time().unwrap_or_else(SystemTime::now);
        let own = json!({
            "ID": digest::random_token()?, "Operation": "tfleet", "Info": "", "Who": "tfleet", "Version": "", "Path": "",
            "Created": humantime::format_rfc3339_seconds(now).to_string(),
        });
        let (method, suffix) = &self.locking.lock;
        let response =
            http::exchange(self.with_json(method, &self.document_address(key, suffix)?, own.to_string())?).await?;
        if !matches!(response.status(), StatusCode::CONFLICT | StatusCode::LOCKED) {
            if http::judge(response)?.is_none() {
                bail!("the server has no lock at that address"; "name a server that locks its states");
            }
            return Ok(Some(own));
        }
        let held: Value = serde_json::from_slice(&http::body(response).await?).unwrap_or_default();
        let since = humantime::parse_rfc3339_weak(&json::unquoted(&held["Created"]));
        if since.is_ok_and(|since| since + ABANDONED_AFTER < now) {
            self.unlock(key, &held).await?;
        }
        Ok(None)
    }

    async fn unlock(&self, key: Key<'_>, lock: &Value) -> Result<()> {
        let (method, suffix) = &self.locking.unlock;
        let request = self.with_json(method, &self.document_address(key, suffix)?, lock.to_string())?;
        http::send(request).await.map(drop)
    }

    async fn has_revision(&self, key: Key<'_>, expected: Option<&str>) -> Result<bool> {
        Ok(match self.read(key, None).await? {
            Reply::State { revision, .. } => revision.as_deref() == expected,
            _ => expected.is_none(),
        })
    }

    async fn write_under(
        &self,
        lock: &Value,
        key: Key<'_>,
        text: &str,
        expected: Option<&str>,
    ) -> Result<Option<String>> {
        if !self.has_revision(key, expected).await? {
            return Ok(None);
        }
        let mut address = self.document_address(key, "")?;
        address
            .query_pairs_mut()
            .append_pair("ID", &json::unquoted(&lock["ID"]));
        if http::send(self.with_json(&self.update_method, &address, text.to_owned())?)
            .await?
            .is_none()
        {
            return Err(http::status_error(StatusCode::NOT_FOUND));
        }
        Ok(Some(digest::fingerprint(text)))
    }
}

#[async_trait(?Send)]
impl DocumentClient for Rest {
    fn has_room_beside_state(&self) -> bool {
        false
    }

    fn place(&self, _: &str) -> String {
        without_credentials(self.address.expose_secret())
    }

    fn permission(&self, workspace: &str) -> String {
        format!(
            "the right to read, lock and write the states at {}-*",
            self.place(workspace)
        )
    }

    async fn read(&self, key: Key<'_>, _: Option<&str>) -> Result<Reply> {
        let request = self.request(Method::GET, self.document_address(key, "")?.as_str())?;
        let Some(response) = http::send(request).await? else {
            return Ok(Reply::Missing);
        };
        let bytes = http::body(response).await?;
        if bytes.is_empty() {
            return Ok(Reply::Missing);
        }
        Ok(Reply::State {
            revision: Some(digest::fingerprint(&bytes)),
            bytes,
        })
    }

    async fn write(&self, key: Key<'_>, text: &str, expected: Option<&str>) -> Result<Option<String>> {
        // The read also gives the server's time, which dates the lock.
        if !self.has_revision(key, expected).await? {
            return Ok(None);
        }
        let Some(lock) = self.lock(key).await? else {
            return Ok(None);
        };
        let written = self.write_under(&lock, key, text, expected).await;
        self.unlock(key, &lock).await?;
        written
    }

    /// A lock would make GitLab create a state, so all that can be tried is a read.
    async fn check_writing(&self, key: Key<'_>) -> Result<()> {
        self.read(key, None).await.map(drop)
    }
}
