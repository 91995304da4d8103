//! Google Cloud Storage. Every workspace, the default too, is at `PREFIX/WORKSPACE.tfstate`.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use object_store::ObjectStore;
use object_store::gcp::GoogleCloudStorageBuilder;
use serde_json::Value;

use super::definition::Definition;
use super::objects::{
    Objects, Service, Transport, {self},
};
use super::{Opened, Unsupported};
use crate::base::error::{Result, error};
use crate::base::http::Tls;
use crate::base::{files, json, limits};

const SETTINGS: &str =
    "bucket prefix credentials access_token encryption_key kms_encryption_key storage_custom_endpoint";
const UNHONOURED: [&str; 3] = [
    "GOOGLE_BACKEND_IMPERSONATE_SERVICE_ACCOUNT",
    "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
    "GOOGLE_BACKEND_UNIVERSE_DOMAIN",
];

struct Gcs {
    builder: GoogleCloudStorageBuilder,
    customer_key: Option<Vec<u8>>,
}

pub fn open(settings: &Definition) -> Opened {
    settings.honour_only(SETTINGS, &UNHONOURED)?;
    let bucket = settings.required("bucket", &[])?;
    let prefix = settings.text("prefix", &[]).unwrap_or_default();
    let prefix = prefix.trim_start_matches('/');
    let prefix = if prefix.is_empty() || prefix.ends_with('/') { prefix.to_owned() } else { format!("{prefix}/") };
    let default_key = format!("{prefix}default.tfstate");
    objects::check_key(&default_key)?;

    let mut builder = login(settings, GoogleCloudStorageBuilder::new().with_bucket_name(&bucket))?;
    let mut location = format!("gs://{bucket}/{prefix}");
    let variables = ["GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT", "GOOGLE_STORAGE_CUSTOM_ENDPOINT"];
    if let Some(endpoint) = settings.text("storage_custom_endpoint", &variables) {
        // The setting names the JSON API. Objects are read from the root of the same host, as Google's client does.
        let url =
            url::Url::parse(&endpoint).map_err(|_| Unsupported("`storage_custom_endpoint` is not a URL".to_owned()))?;
        builder = builder.with_base_url(&url.origin().ascii_serialization());
        location += &format!(" at {}", url.origin().ascii_serialization());
    }
    let customer_key = match settings.secret("encryption_key", &["GOOGLE_ENCRYPTION_KEY"]) {
        Some(key) => Some(BASE64_STANDARD.decode(path_or_content(settings, key).trim())).transpose(),
        None => Ok(None),
    };
    let customer_key = customer_key.map_err(|_| Unsupported("`encryption_key` is not base64".to_owned()))?;
    let service = Gcs { builder, customer_key: customer_key.clone() };
    Ok(Box::new(Objects {
        service,
        location,
        default_key,
        around_workspace: (prefix, ".tfstate".to_owned()),
        customer_key,
    }))
}

fn path_or_content(settings: &Definition, value: String) -> String {
    files::read_text(&settings.path(&value), limits::CONFIG_BYTES).unwrap_or(value)
}

fn login(settings: &Definition, builder: GoogleCloudStorageBuilder) -> Result<GoogleCloudStorageBuilder, Unsupported> {
    if let Some(token) = settings.secret("access_token", &["GOOGLE_OAUTH_ACCESS_TOKEN"]) {
        return Ok(builder.with_bearer_token(token));
    }
    let variables = ["GOOGLE_BACKEND_CREDENTIALS", "GOOGLE_CREDENTIALS", "GOOGLE_APPLICATION_CREDENTIALS"];
    // With none, the library goes on to gcloud's login and the metadata service.
    let Some(named) = settings.secret("credentials", &variables) else { return Ok(builder) };
    let content = path_or_content(settings, named.clone());
    match json::parse::<Value>(&content).unwrap_or_default()["type"].as_str() {
        Some("service_account") => Ok(builder.with_service_account_key(content)),
        Some("authorized_user") if content != named => {
            Ok(builder.with_application_credentials(settings.path(&named).display().to_string()))
        }
        _ => Err(Unsupported("its credentials are neither a service account's nor a user's".to_owned())),
    }
}

#[async_trait(?Send)]
impl Service for Gcs {
    async fn connect(&self) -> Result<Box<dyn ObjectStore>> {
        let mut transport = Transport::new(&Tls::default(), "https://")?;
        if let Some(key) = &self.customer_key {
            let hash = BASE64_STANDARD.encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, key));
            for (name, value) in [
                ("x-goog-encryption-algorithm", "AES256"),
                ("x-goog-encryption-key", &BASE64_STANDARD.encode(key)),
                ("x-goog-encryption-key-sha256", &hash),
            ] {
                transport.read_headers.insert(name, value.parse().map_err(|_| error!("`encryption_key` is unusable"))?);
            }
        }
        Ok(Box::new(self.builder.clone().with_retry(objects::no_retries()).with_http_connector(transport).build()?))
    }
}
