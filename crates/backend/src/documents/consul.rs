//! Documents as Consul's values, written with `cas`. One that is too large is in chunks, as a state would be.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use reqwest::Method;
use serde::Deserialize;
use tfleet_base::digest;
use tfleet_base::error::{Error, Result};

use super::{DocumentClient, Key, beside};
use crate::client::Reply;
use crate::consul::{Chunked, Consul};
use crate::http;

/// Consul's limit is 512 KiB.
const VALUE_BYTES: usize = 500_000;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    modify_index: u64,
    /// In base64.
    value: Option<String>,
}

impl Consul {
    fn document_key(&self, key: Key) -> String {
        format!("{}/{}", beside(&self.key_of(key.workspace)), key.name)
    }

    /// The index that `cas` takes, and the value. Both are empty for a key that does not exist.
    async fn entry(&self, client: &reqwest::Client, key: &str) -> Result<(u64, Vec<u8>)> {
        let entries: Option<Vec<Entry>> = http::json(self.request(client, Method::GET, key, "consistent")).await?;
        let Some(entry) = entries.unwrap_or_default().pop() else {
            return Ok((0, Vec::new()));
        };
        let value = BASE64_STANDARD
            .decode(entry.value.unwrap_or_default())
            .map_err(Error::from_cause)?;
        Ok((entry.modify_index, value))
    }

    async fn put(&self, client: &reqwest::Client, key: &str, query: &str, value: &[u8]) -> Result<bool> {
        let request = self.request(client, Method::PUT, key, query).body(value.to_vec());
        Ok(http::json(request).await? == Some(true))
    }

    /// Returns the value that stands for the text: itself, or else the list of its chunks, which are then stored.
    async fn store_chunks(&self, client: &reqwest::Client, key: &str, text: &str) -> Result<Vec<u8>> {
        if text.len() <= VALUE_BYTES {
            return Ok(text.into());
        }
        let mut chunked = Chunked {
            hash: hex::encode(Md5::digest(text)),
            chunks: Vec::new(),
        };
        for (number, chunk) in text.as_bytes().chunks(VALUE_BYTES).enumerate() {
            let chunk_key = format!("{key}/{}/{number}", chunked.hash);
            self.put(client, &chunk_key, "", chunk).await?;
            chunked.chunks.push(chunk_key);
        }
        Ok(serde_json::to_vec(&chunked)?)
    }

    /// Chunks that stay behind only take room, so a failure is none of the write's.
    async fn delete_chunks(&self, client: &reqwest::Client, key: &str, value: &[u8]) {
        if let Ok(Chunked { hash, .. }) = serde_json::from_slice(value)
            && let Err(error) =
                http::send(self.request(client, Method::DELETE, &format!("{key}/{hash}/"), "recurse")).await
        {
            log::debug!("the old chunks of {key} stay: {error}");
        }
    }
}

#[async_trait(?Send)]
impl DocumentClient for Consul {
    fn place(&self, workspace: &str) -> String {
        self.location_of(&beside(&self.key_of(workspace)))
    }

    fn permission(&self, workspace: &str) -> String {
        format!("`write` on the key prefix {}/", beside(&self.key_of(workspace)))
    }

    async fn read(&self, key: Key<'_>, known_revision: Option<&str>) -> Result<Reply> {
        self.get(&self.document_key(key), known_revision).await
    }

    async fn write(&self, key: Key<'_>, text: &str, expected: Option<&str>) -> Result<Option<String>> {
        let (client, key) = (&self.client()?, &self.document_key(key));
        let (index, old) = self.entry(client, key).await?;
        if (!old.is_empty()).then(|| digest::fingerprint(&old)).as_deref() != expected {
            return Ok(None);
        }
        let new = self.store_chunks(client, key, text).await?;
        let is_written = self.put(client, key, &format!("cas={index}"), &new).await?;
        self.delete_chunks(client, key, if is_written { &old } else { &new })
            .await;
        Ok(is_written.then(|| digest::fingerprint(new)))
    }

    async fn check_writing(&self, key: Key<'_>) -> Result<()> {
        let impossible_index = format!("cas={}", i64::MAX);
        self.put(&self.client()?, &self.document_key(key), &impossible_index, &[])
            .await
            .map(drop)
    }
}
