//! Amazon S3 and its lookalikes. A workspace is at `WORKSPACE_KEY_PREFIX/WORKSPACE/KEY`.

use async_trait::async_trait;
use aws_config::{Region, SdkConfig};
use aws_types::service_config::ServiceConfigKey;
use object_store::aws::AmazonS3Builder;
use object_store::{ClientOptions, ObjectStore};
use reqwest::header::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::secret::without_credentials;
use tfleet_base::{env, error};
use url::Url;

use super::aws_login::AwsLogin;
use super::aws_profile::AwsProfile;
use super::objects::{Access, Objects, Service};
use super::settings::{is_true, refuse_variables};
use super::transport::{Transport, no_retries};
use super::{BackendSettings, objects};
use crate::client::{ClientResult, Unsupported};
use crate::http::Tls;
use crate::transport::storage_error;

const SETTINGS: &[&str] = &[
    "bucket",
    "key",
    "region",
    "workspace_key_prefix",
    "endpoint",
    "endpoints.s3",
    "sts_endpoint",
    "endpoints.sts",
    "sts_region",
    "force_path_style",
    "use_path_style",
    "access_key",
    "secret_key",
    "token",
    "profile",
    "shared_credentials_file",
    "shared_credentials_files",
    "shared_config_files",
    "sse_customer_key",
    "custom_ca_bundle",
    "insecure",
    "encrypt",
    "acl",
    "kms_key_id",
    "skip_metadata_api_check",
    "role_arn",
    "session_name",
    "external_id",
    "assume_role_policy",
    "assume_role_duration_seconds",
    "assume_role.role_arn",
    "assume_role.session_name",
    "assume_role.external_id",
    "assume_role.policy",
    "assume_role.duration",
];
/// These bear only on Terraform's own tags and locks, or on checks that we do not make.
const HARMLESS: &[&str] = &[
    "state_tags",
    "lock_tags",
    "dynamodb_table",
    "dynamodb_endpoint",
    "endpoints.dynamodb",
    "iam_endpoint",
    "endpoints.iam",
    "use_lockfile",
    "skip_credentials_validation",
    "skip_region_validation",
    "skip_requesting_account_id",
    "skip_s3_checksum",
    "skip_get_ec2_platforms",
    "max_retries",
    "retry_mode",
];

const USUAL_PREFIX: &str = "env:";

struct S3 {
    bucket: String,
    endpoint: Option<String>,
    ignores_profiles_endpoint: bool,
    path_style: bool,
    tls: Tls,
    /// In base64.
    customer_key: Option<SecretString>,
    /// The encryption and the ACL that Terraform gives the state.
    write_headers: HeaderMap,
    login: AwsLogin,
}

pub fn open(settings: &BackendSettings) -> ClientResult {
    settings.refuse_other_settings(&[SETTINGS, HARMLESS].concat())?;
    refuse_variables(&["AWS_USE_FIPS_ENDPOINT"])?;
    let key = settings.required("key", &[])?;
    objects::check_key(&key)?;
    let profile = AwsProfile::new(settings);
    // A block must ask for encryption. In a URL, the key says as much.
    let is_encrypted = settings.flag("encrypt", &[]) || (settings.is_url() && !settings.is_off("encrypt", &[]));
    let style = if settings.text("use_path_style").is_some() {
        "use_path_style"
    } else {
        "force_path_style"
    };
    let ignores_endpoints = ignores_endpoints(&profile);
    let s3 = S3 {
        bucket: settings.required("bucket", &[])?,
        endpoint: configured_endpoint(settings, ignores_endpoints),
        ignores_profiles_endpoint: ignores_endpoints,
        path_style: settings.flag(style, &[]),
        tls: tls(settings, &profile)?,
        customer_key: settings
            .credential("sse_customer_key", &["AWS_SSE_CUSTOMER_KEY"])
            .filter(|_| is_encrypted),
        write_headers: write_headers(settings)?,
        login: AwsLogin::new(settings, profile)?,
    };
    let customer_key = match &s3.customer_key {
        Some(encoded) => Some(objects::decode_customer_key(
            encoded.expose_secret(),
            "sse_customer_key",
        )?),
        None => None,
    };
    // Here the empty text is a value, which puts the workspaces at the top of the bucket.
    let prefix = settings
        .value("workspace_key_prefix")
        .and_then(Value::as_str)
        .unwrap_or(USUAL_PREFIX)
        .trim_matches('/');
    let mut location = format!("s3://{}/{key}", s3.bucket);
    if let Some(endpoint) = &s3.endpoint {
        location += &format!(" at {}", without_credentials(endpoint));
    }
    if prefix != USUAL_PREFIX {
        location += &format!(" under {prefix}/");
    }
    Ok(Box::new(Objects {
        bucket: format!("s3://{}", s3.bucket),
        service: s3,
        location,
        key_prefix: if prefix.is_empty() {
            String::new()
        } else {
            format!("{prefix}/")
        },
        key_suffix: format!("/{key}"),
        default_key: key,
        customer_key,
    }))
}

fn write_headers(settings: &BackendSettings) -> Result<HeaderMap, Unsupported> {
    let has_customer_key = settings
        .text_or_env("sse_customer_key", &["AWS_SSE_CUSTOMER_KEY"])
        .is_some();
    let is_encrypted = settings.flag("encrypt", &[]) && !has_customer_key;
    let kms_key = settings.text("kms_key_id").filter(|_| is_encrypted);
    let algorithm = if kms_key.is_some() { "aws:kms" } else { "AES256" };
    let mut headers = HeaderMap::new();
    for (name, value) in [
        (
            "x-amz-server-side-encryption",
            is_encrypted.then(|| algorithm.to_owned()),
        ),
        ("x-amz-server-side-encryption-aws-kms-key-id", kms_key),
        ("x-amz-acl", settings.text("acl")),
    ] {
        if let Some(value) = value {
            headers.insert(
                name,
                value
                    .parse()
                    .map_err(|_| Unsupported::not_honoured("this `acl` or `kms_key_id`"))?,
            );
        }
    }
    Ok(headers)
}

/// The switch for ignoring endpoints bears only on those that Terraform leaves to the AWS library.
fn configured_endpoint(settings: &BackendSettings, ignores_endpoints: bool) -> Option<String> {
    let own = settings.first_text(&["endpoints.s3", "endpoint"]);
    let own = own.or_else(|| env::first(&["AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT"]));
    own.or_else(|| env::var("AWS_ENDPOINT_URL").filter(|_| !ignores_endpoints))
}

fn ignores_endpoints(profile: &AwsProfile) -> bool {
    let variable = env::var("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS");
    let switch = variable.as_deref().or(profile.get("ignore_configured_endpoint_urls"));
    switch.is_some_and(is_true)
}

fn tls(settings: &BackendSettings, profile: &AwsProfile) -> Result<Tls, Unsupported> {
    let mut ca = settings.file("custom_ca_bundle", &["AWS_CA_BUNDLE"])?;
    if let (None, Some(file)) = (&ca, profile.get("ca_bundle")) {
        ca = Some(settings.read(file, "ca_bundle")?);
    }
    Ok(Tls {
        ca,
        skip_verification: settings.flag("insecure", &[]),
        ..Tls::default()
    })
}

impl S3 {
    /// The endpoint of the backend, else the profile's, else Amazon's.
    fn endpoint(&self, config: &SdkConfig, region: &str) -> Result<Url> {
        let of_profile = || endpoint_of_profile(config).filter(|_| !self.ignores_profiles_endpoint);
        let Some(given) = self.endpoint.clone().or_else(of_profile) else {
            let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
            return Url::parse(&format!("https://s3.{region}.amazonaws.com{suffix}"))
                .map_err(|error| error!("`{region}` is not a region").caused_by(error));
        };
        let with_scheme = if given.contains("://") {
            given
        } else {
            format!("https://{given}")
        };
        Url::parse(&with_scheme)
            .map_err(|error| error!("the S3 endpoint is not a URL: {error}"; "correct it").caused_by(error))
    }

    /// As in the AWS SDK, the bucket goes into the host name only where that can work.
    fn with_bucket_in_host(&self, endpoint: &Url) -> Option<Url> {
        let fits = self
            .bucket
            .bytes()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-');
        if self.path_style || !fits {
            return None;
        }
        let mut url = endpoint.clone();
        url.set_host(Some(&format!("{}.{}", self.bucket, endpoint.domain()?)))
            .ok()?;
        Some(url)
    }
}

fn endpoint_of_profile(config: &SdkConfig) -> Option<String> {
    let key = ServiceConfigKey::builder()
        .service_id("S3")
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url")
        .build();
    if let (Ok(key), Some(services)) = (key, config.service_config())
        && let Some(endpoint) = services.load_config(key)
    {
        return Some(endpoint);
    }
    config.endpoint_url().map(str::to_owned)
}

#[async_trait(?Send)]
impl Service for S3 {
    const PERMISSIONS: &str = "s3:ListBucket, s3:GetObject and s3:PutObject";

    async fn connect(&self, access: Access) -> Result<Box<dyn ObjectStore>> {
        let config = self.login.sdk_config(&self.tls).await?;
        let credentials = self.login.credentials(&config).await?;
        let region = config.region().map_or("", Region::as_ref);
        let mut endpoint = self.endpoint(&config, region)?;
        let mut builder = AmazonS3Builder::new();
        if let Some(virtual_host) = self.with_bucket_in_host(&endpoint) {
            endpoint = virtual_host;
            builder = builder.with_virtual_hosted_style_request(true);
        }
        builder = builder
            .with_bucket_name(&self.bucket)
            .with_region(region)
            .with_endpoint(endpoint.as_str().trim_end_matches('/'))
            .with_access_key_id(credentials.access_key_id())
            .with_secret_access_key(credentials.secret_access_key())
            .with_retry(no_retries())
            .with_http_connector(Transport::new(&self.tls, endpoint.as_str())?);
        if access == Access::Write {
            builder =
                builder.with_client_options(ClientOptions::new().with_default_headers(self.write_headers.clone()));
        }
        if let Some(token) = credentials.session_token() {
            builder = builder.with_token(token);
        }
        if let Some(key) = &self.customer_key {
            builder = builder.with_ssec_encryption(key.expose_secret());
        }
        Ok(Box::new(builder.build().map_err(storage_error)?))
    }
}
