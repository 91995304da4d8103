//! Google Cloud Storage. Every workspace, the default too, is at `PREFIX/WORKSPACE.tfstate`.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use object_store::ObjectStore;
use object_store::gcp::GoogleCloudStorageBuilder;
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::{error, files, json, limits};

use super::objects::{Access, Objects, Service};
use super::settings::{log_credentials, refuse_variables};
use super::transport::{Transport, no_retries};
use super::{BackendSettings, objects};
use crate::client::{ClientResult, Unsupported};
use crate::http::Tls;
use crate::transport::storage_error;

const SETTINGS: &[&str] = &[
    "bucket",
    "prefix",
    "credentials",
    "access_token",
    "encryption_key",
    "kms_encryption_key",
    "storage_custom_endpoint",
];
const GCLOUDS_LOGIN: &str = "~/.config/gcloud/application_default_credentials.json";
const UNHONOURED: [&str; 5] = [
    "STORAGE_EMULATOR_HOST",
    "GOOGLE_CLOUD_UNIVERSE_DOMAIN",
    "GOOGLE_BACKEND_IMPERSONATE_SERVICE_ACCOUNT",
    "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
    "GOOGLE_BACKEND_UNIVERSE_DOMAIN",
];

struct Gcs {
    kms_key: Option<String>,
    builder: GoogleCloudStorageBuilder,
    customer_key: Option<SecretSlice<u8>>,
}

pub fn open(settings: &BackendSettings) -> ClientResult {
    settings.refuse_other_settings(SETTINGS)?;
    refuse_variables(&UNHONOURED)?;
    let bucket = settings.required("bucket", &[])?;
    let mut prefix = settings
        .text("prefix")
        .unwrap_or_default()
        .trim_start_matches('/')
        .to_owned();
    if !prefix.is_empty() && !prefix.ends_with('/') {
        prefix.push('/');
    }
    let default_key = format!("{prefix}default.tfstate");
    objects::check_key(&default_key)?;

    let mut builder = login(settings, GoogleCloudStorageBuilder::new().with_bucket_name(&bucket))?;
    let mut location = format!("gs://{bucket}/{prefix}");
    if let Some(server) = custom_server(settings)? {
        builder = builder.with_base_url(&server);
        location += &format!(" at {server}");
    }
    let mut customer_key = None;
    if let Some(given) = settings.credential("encryption_key", &["GOOGLE_ENCRYPTION_KEY"]) {
        let encoded = file_content(settings, &given).unwrap_or(given);
        customer_key = Some(objects::decode_customer_key(
            encoded.expose_secret().trim(),
            "encryption_key",
        )?);
    }
    Ok(Box::new(Objects {
        bucket: format!("gs://{bucket}"),
        service: Gcs {
            kms_key: settings.text_or_env("kms_encryption_key", &["GOOGLE_KMS_ENCRYPTION_KEY"]),
            builder,
            customer_key: customer_key.clone(),
        },
        location,
        default_key,
        key_prefix: prefix,
        key_suffix: ".tfstate".to_owned(),
        customer_key,
    }))
}

/// The setting names the JSON API. Objects are read from the root of the same host, as Google's client does.
fn custom_server(settings: &BackendSettings) -> Result<Option<String>, Unsupported> {
    let variables = [
        "GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT",
        "GOOGLE_STORAGE_CUSTOM_ENDPOINT",
    ];
    let Some(endpoint) = settings.text_or_env("storage_custom_endpoint", &variables) else {
        return Ok(None);
    };
    match url::Url::parse(&endpoint) {
        Ok(url) => Ok(Some(url.origin().ascii_serialization())),
        Err(_) => Err(Unsupported::new("`storage_custom_endpoint` is not a URL")),
    }
}

/// This backend takes a file's path in place of a credential. `None` if the setting is the credential itself.
fn file_content(settings: &BackendSettings, setting: &SecretString) -> Option<SecretString> {
    let content = files::read_text(&settings.path(setting.expose_secret()), limits::CONFIG_BYTES).ok()?;
    Some(content.into())
}

fn login(
    settings: &BackendSettings,
    builder: GoogleCloudStorageBuilder,
) -> Result<GoogleCloudStorageBuilder, Unsupported> {
    if let Some(token) = settings.credential("access_token", &["GOOGLE_OAUTH_ACCESS_TOKEN"]) {
        return Ok(builder.with_bearer_token(token.expose_secret()));
    }
    let variables = [
        "GOOGLE_BACKEND_CREDENTIALS",
        "GOOGLE_CREDENTIALS",
        "GOOGLE_APPLICATION_CREDENTIALS",
    ];
    let Some(given) = settings.credential("credentials", &variables) else {
        refuse_other_login_of_gcloud(settings)?;
        log_credentials("the login of `gcloud`, or else the metadata service");
        return Ok(builder);
    };
    let from_file = file_content(settings, &given);
    let content = from_file.as_ref().unwrap_or(&given).expose_secret();
    match json::parse::<Value>(content).unwrap_or_default()["type"].as_str() {
        Some("service_account") => Ok(builder.with_service_account_key(content)),
        // The library takes a user's login only as a file.
        Some("authorized_user") if from_file.is_some() => {
            Ok(builder.with_application_credentials(settings.path(given.expose_secret()).display().to_string()))
        }
        _ => Err(Unsupported::new(
            "its credentials are neither a service account's nor a user's",
        )),
    }
}

/// The library reads this file for itself, and knows neither impersonation nor federation.
fn refuse_other_login_of_gcloud(settings: &BackendSettings) -> Result<(), Unsupported> {
    if !settings.path(GCLOUDS_LOGIN).exists() {
        return Ok(());
    }
    let login: Value = json::parse(&settings.read(GCLOUDS_LOGIN, "gcloud")?).unwrap_or_default();
    match login["type"].as_str() {
        Some("service_account" | "authorized_user") => Ok(()),
        _ => Err(Unsupported::new("the login of `gcloud` is impersonated or federated")),
    }
}

#[async_trait(?Send)]
impl Service for Gcs {
    const PERMISSIONS: &str = "storage.objects.get, create and delete";

    async fn connect(&self, access: Access) -> Result<Box<dyn ObjectStore>> {
        let mut transport = Transport::new(&Tls::default(), "https://")?;
        if let Some(name) = self.kms_key.as_ref().filter(|_| access == Access::Write) {
            let name = name.parse().map_err(|_| error!("`kms_encryption_key` is unusable"))?;
            transport.store_headers.insert("x-goog-encryption-kms-key-name", name);
        }
        if let Some(key) = &self.customer_key {
            let key = key.expose_secret();
            let hash = BASE64_STANDARD.encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, key));
            for (name, value) in [
                ("x-goog-encryption-algorithm", "AES256"),
                ("x-goog-encryption-key", &BASE64_STANDARD.encode(key)),
                ("x-goog-encryption-key-sha256", &hash),
            ] {
                transport
                    .store_headers
                    .insert(name, value.parse().map_err(|_| error!("`encryption_key` is unusable"))?);
            }
        }
        Ok(Box::new(
            self.builder
                .clone()
                .with_retry(no_retries())
                .with_http_connector(transport)
                .build()
                .map_err(storage_error)?,
        ))
    }
}
