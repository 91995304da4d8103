//! Documents as objects, written with a precondition.

use async_trait::async_trait;
use object_store::path::Path;
use object_store::{PutMode, PutOptions, UpdateVersion};
use tfleet_base::error::{Error, Result};

use super::{DocumentClient, Key, beside};
use crate::client::Reply;
use crate::objects::{Access, Objects, Service};
use crate::transport::{lacks_bucket, storage_error};

/// An ETag and a generation that no object has.
const IMPOSSIBLE_REVISION: &str = "\"0\" 1";

impl<S: Service> Objects<S> {
    fn document_path(&self, key: Key) -> Result<Path> {
        Path::parse(format!("{}/{}", beside(&self.key_of(key.workspace)), key.name)).map_err(Error::from_cause)
    }
}

/// Google Cloud Storage compares generations, and the others ETags.
fn revision(e_tag: Option<String>, version: Option<String>) -> String {
    format!("{} {}", e_tag.unwrap_or_default(), version.unwrap_or_default())
}

fn version_of(revision: &str) -> UpdateVersion {
    let (e_tag, version) = revision.rsplit_once(' ').unwrap_or_default();
    UpdateVersion {
        e_tag: Some(e_tag.to_owned()),
        version: Some(version.to_owned()),
    }
}

#[async_trait(?Send)]
impl<S: Service> DocumentClient for Objects<S> {
    fn place(&self, workspace: &str) -> String {
        format!("{}/{}", self.bucket, beside(&self.key_of(workspace)))
    }

    fn permission(&self, workspace: &str) -> String {
        format!("{} on {}/*", S::PERMISSIONS, self.place(workspace))
    }

    async fn read(&self, key: Key<'_>, known_revision: Option<&str>) -> Result<Reply> {
        let e_tag = known_revision.and_then(|it| version_of(it).e_tag);
        self.get(&self.document_path(key)?, e_tag, |meta| {
            Some(revision(meta.e_tag.clone(), meta.version.clone()))
        })
        .await
    }

    async fn write(&self, key: Key<'_>, text: &str, expected: Option<&str>) -> Result<Option<String>> {
        use object_store::Error::{AlreadyExists, NotFound, Precondition};

        let options = PutOptions::from(expected.map_or(PutMode::Create, |it| PutMode::Update(version_of(it))));
        let store = self.service.connect(Access::Write).await?;
        match store
            .put_opts(&self.document_path(key)?, text.to_owned().into(), options)
            .await
        {
            Ok(written) => Ok(Some(revision(written.e_tag, written.version))),
            Err(error @ (AlreadyExists { .. } | NotFound { .. } | Precondition { .. })) if !lacks_bucket(&error) => {
                Ok(None)
            }
            Err(error) => Err(storage_error(error)),
        }
    }

    /// The services judge the permission before the precondition.
    async fn check_writing(&self, key: Key<'_>) -> Result<()> {
        self.write(key, "", Some(IMPOSSIBLE_REVISION)).await.map(drop)
    }
}
