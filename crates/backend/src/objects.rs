//! What S3, Google Cloud Storage and Azure Blob Storage have in common: one object for each workspace.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore};
use secrecy::SecretSlice;
use tfleet_base::error::{Error, Result};
use tfleet_config::DEFAULT_WORKSPACE;

use super::transport::lacks_bucket;
use crate::client::{Client, Reply, Unsupported, with_default};
use crate::documents::DocumentClient;
use crate::http::Download;
use crate::transport::storage_error;

#[async_trait(?Send)]
pub trait Service: Send + Sync {
    /// What it takes to read and replace objects.
    const PERMISSIONS: &str;

    async fn connect(&self, access: Access) -> Result<Box<dyn ObjectStore>>;
}

/// A write also says how the object is to be encrypted, and who may read it.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

pub struct Objects<S> {
    pub service: S,
    pub location: String,
    /// As a URL.
    pub bucket: String,
    pub default_key: String,
    /// What stands before and after a workspace's name in its key.
    pub key_prefix: String,
    pub key_suffix: String,
    pub customer_key: Option<SecretSlice<u8>>,
}

/// The client library cleans a key such as `a//b`, which would name another object.
pub fn check_key(key: &str) -> Result<(), Unsupported> {
    match Path::parse(key) {
        Ok(path) if path.as_ref() == key => Ok(()),
        _ => Err(Unsupported::new(format!(
            "the key `{key}` has an empty or relative segment"
        ))),
    }
}

pub fn decode_customer_key(base64: &str, setting: &str) -> Result<SecretSlice<u8>, Unsupported> {
    match BASE64_STANDARD.decode(base64) {
        Ok(key) => Ok(key.into()),
        Err(_) => Err(Unsupported::new(format!("`{setting}` is not base64"))),
    }
}

impl<S: Service> Objects<S> {
    pub fn key_of(&self, workspace: &str) -> String {
        match workspace {
            DEFAULT_WORKSPACE => self.default_key.clone(),
            _ => format!("{}{workspace}{}", self.key_prefix, self.key_suffix),
        }
    }

    pub async fn get(
        &self,
        key: &Path,
        known_e_tag: Option<String>,
        revision_of: fn(&ObjectMeta) -> Option<String>,
    ) -> Result<Reply> {
        let options = GetOptions {
            if_none_match: known_e_tag,
            ..GetOptions::default()
        };
        let object = match self.service.connect(Access::Read).await?.get_opts(key, options).await {
            Err(error @ object_store::Error::NotFound { .. }) if !lacks_bucket(&error) => return Ok(Reply::Missing),
            Err(object_store::Error::NotModified { .. }) => return Ok(Reply::Unchanged),
            object => object.map_err(storage_error)?,
        };
        let revision = revision_of(&object.meta);
        let mut download = Download::expecting(object.meta.size)?;
        let mut chunks = object.into_stream();
        while let Some(chunk) = chunks.try_next().await.map_err(storage_error)? {
            download.push(&chunk)?;
        }
        let bytes = download.into_bytes();
        Ok(if bytes.is_empty() {
            Reply::Missing
        } else {
            Reply::State { bytes, revision }
        })
    }
}

#[async_trait(?Send)]
impl<S: Service> Client for Objects<S> {
    fn documents(&self) -> Result<&dyn DocumentClient, Unsupported> {
        Ok(self)
    }

    fn location(&self) -> String {
        self.location.clone()
    }

    fn customer_key(&self) -> Option<&SecretSlice<u8>> {
        self.customer_key.as_ref()
    }

    async fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply> {
        let key = Path::parse(self.key_of(workspace)).map_err(Error::from_cause)?;
        self.get(&key, known_revision.map(str::to_owned), |meta| meta.e_tag.clone())
            .await
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        let folder = self.key_prefix.rsplit_once('/').map_or("", |(folder, _)| folder);
        let folder = Path::parse(folder).map_err(Error::from_cause)?;
        let store = self.service.connect(Access::Read).await?;
        let objects = if self.key_suffix.contains('/') {
            store.list(Some(&folder)).try_collect().await.map_err(storage_error)?
        } else {
            store
                .list_with_delimiter(Some(&folder))
                .await
                .map_err(storage_error)?
                .objects
        };
        let mut names = Vec::new();
        for object in &objects {
            if let Some(rest) = object.location.as_ref().strip_prefix(&self.key_prefix)
                && let Some(name) = rest.strip_suffix(&self.key_suffix)
                && !name.is_empty()
                && !name.contains('/')
            {
                names.push(name.to_owned());
            }
        }
        Ok(with_default(names))
    }
}
