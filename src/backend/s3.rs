//! Amazon S3 and its lookalikes. A workspace is at `WORKSPACE_KEY_PREFIX/WORKSPACE/KEY`.

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_types::service_config::ServiceConfigKey;
use base64::prelude::{BASE64_STANDARD, Engine};
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use url::Url;

use super::definition::Definition;
use super::objects::{
    Objects, Service, Transport, {self},
};
use super::{Opened, Unsupported};
use crate::base::error::{Error, Result, causes, describe_chain, error};
use crate::base::http::Tls;
use crate::base::secret::without_credentials;
use crate::base::{http, json};
use crate::config::settings::parse_duration;

const SETTINGS: &str = "bucket key region workspace_key_prefix endpoint endpoints.s3 sts_endpoint endpoints.sts
    sts_region force_path_style use_path_style access_key secret_key token profile shared_credentials_file
    shared_credentials_files shared_config_files sse_customer_key custom_ca_bundle insecure role_arn session_name
    external_id assume_role_policy assume_role_duration_seconds assume_role.role_arn assume_role.session_name
    assume_role.external_id assume_role.policy assume_role.duration";
/// These bear only on writing, locking, or checks that we do not make.
const HARMLESS: &str = "encrypt acl kms_key_id state_tags lock_tags dynamodb_table dynamodb_endpoint endpoints.dynamodb
    iam_endpoint endpoints.iam use_lockfile skip_credentials_validation skip_metadata_api_check skip_region_validation
    skip_requesting_account_id skip_s3_checksum skip_get_ec2_platforms max_retries retry_mode";

struct S3 {
    bucket: String,
    region: Option<String>,
    endpoint: Option<String>,
    path_style: bool,
    tls: Tls,
    customer_key: Option<String>,
    keys: Option<Credentials>,
    profile: Option<String>,
    files: EnvConfigFiles,
    role: Option<Role>,
}

struct Role {
    arn: String,
    session: String,
    external_id: Option<String>,
    policy: Option<String>,
    duration: Option<Duration>,
    region: Option<String>,
    endpoint: Option<String>,
}

pub fn open(settings: &Definition) -> Opened {
    settings.honour_only(&format!("{SETTINGS} {HARMLESS}"), &["AWS_USE_FIPS_ENDPOINT"])?;
    let key = settings.required("key", &[])?;
    objects::check_key(&key)?;
    let prefix =
        settings.value("workspace_key_prefix").and_then(|prefix| prefix.as_str()).unwrap_or("env:").trim_matches('/');
    let secret_key = settings.secret("secret_key", &[]);
    let s3 = S3 {
        bucket: settings.required("bucket", &[])?,
        region: settings.text("region", &[]),
        endpoint: settings
            .text("endpoints.s3 endpoint", &["AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT", "AWS_ENDPOINT_URL"]),
        path_style: settings.flag("use_path_style force_path_style", &[]),
        tls: Tls {
            ca: settings.file("custom_ca_bundle", &["AWS_CA_BUNDLE"])?,
            skip_verification: settings.flag("insecure", &[]),
            ..Tls::default()
        },
        customer_key: settings.secret("sse_customer_key", &["AWS_SSE_CUSTOMER_KEY"]),
        keys: settings
            .text("access_key", &[])
            .zip(secret_key)
            .map(|(id, secret)| Credentials::new(id, secret, settings.secret("token", &[]), None, "backend")),
        profile: settings.text("profile", &[]),
        files: shared_files(settings),
        role: settings.text("assume_role.role_arn role_arn", &[]).map(|arn| Role {
            arn,
            session: settings.text("assume_role.session_name session_name", &[]).unwrap_or_else(|| "tfleet".to_owned()),
            external_id: settings.secret("assume_role.external_id external_id", &[]),
            policy: settings.text("assume_role.policy assume_role_policy", &[]),
            duration: settings
                .text("assume_role.duration assume_role_duration_seconds", &[])
                .and_then(|d| parse_duration(&d).ok()),
            region: settings.text("sts_region", &[]),
            endpoint: settings.text("endpoints.sts sts_endpoint", &["AWS_ENDPOINT_URL_STS", "AWS_STS_ENDPOINT"]),
        }),
    };
    let customer_key = s3.customer_key.as_ref().map(|key| BASE64_STANDARD.decode(key)).transpose();
    let customer_key = customer_key.map_err(|_| Unsupported("`sse_customer_key` is not base64".to_owned()))?;
    let details = [
        s3.endpoint.as_ref().map(|endpoint| format!(" at {}", without_credentials(endpoint))),
        (prefix != "env:").then(|| format!(" under {prefix}/")),
    ];
    Ok(Box::new(Objects {
        location: format!("s3://{}/{key}{}", s3.bucket, details.into_iter().flatten().collect::<String>()),
        around_workspace: (if prefix.is_empty() { String::new() } else { format!("{prefix}/") }, format!("/{key}")),
        default_key: key,
        customer_key,
        service: s3,
    }))
}

fn shared_files(settings: &Definition) -> EnvConfigFiles {
    let paths = |keys: &[&str]| -> Vec<PathBuf> {
        let values = keys.iter().filter_map(|key| settings.value(key));
        let values = values.flat_map(json::one_or_many);
        values
            .filter_map(|path| path.as_str())
            .filter(|path| !path.is_empty())
            .map(|path| settings.path(path))
            .collect()
    };
    let (config, credentials) =
        (paths(&["shared_config_files"]), paths(&["shared_credentials_file", "shared_credentials_files"]));
    let builder = EnvConfigFiles::builder()
        .include_default_config_file(config.is_empty())
        .include_default_credentials_file(credentials.is_empty());
    let builder = config.iter().fold(builder, |builder, path| builder.with_file(EnvConfigFileKind::Config, path));
    credentials.iter().fold(builder, |builder, path| builder.with_file(EnvConfigFileKind::Credentials, path)).build()
}

impl S3 {
    /// Terraform's order: keys in the backend, a profile in the backend, then the usual chain.
    async fn sdk_config(&self) -> SdkConfig {
        let mut loader = aws_config::from_env().profile_files(self.files.clone());
        let mut profile_region = ProfileFileRegionProvider::builder().profile_files(self.files.clone());
        if let Some(profile) = &self.profile {
            (loader, profile_region) = (loader.profile_name(profile), profile_region.profile_name(profile));
        }
        // The default chain would end by asking the instance metadata service.
        let region = RegionProviderChain::first_try(self.region.clone().map(Region::new))
            .or_else(EnvironmentVariableRegionProvider::new())
            .or_else(profile_region.build())
            .or_else("us-east-1");
        let region = region.region().await;
        let loader = match (&self.keys, &self.profile) {
            (Some(keys), _) => loader.credentials_provider(keys.clone()),
            (None, Some(profile)) => loader.credentials_provider(
                ProfileFileCredentialsProvider::builder()
                    .configure(
                        &aws_config::provider_config::ProviderConfig::without_region().with_region(region.clone()),
                    )
                    .profile_files(self.files.clone())
                    .profile_name(profile)
                    .build(),
            ),
            (None, None) => loader,
        };
        loader.region(region).load().await
    }

    async fn credentials(&self, config: &SdkConfig) -> Result<Credentials> {
        let Some(role) = &self.role else {
            let provider =
                config.credentials_provider().ok_or_else(|| http::denied("no AWS credentials were found"))?;
            return Ok(provider.provide_credentials().await?);
        };
        let mut sts = config.to_builder();
        sts.set_endpoint_url(role.endpoint.clone().or_else(|| config.endpoint_url().map(str::to_owned)));
        sts.set_region(role.region.clone().map(Region::new).or_else(|| config.region().cloned()));
        // The SDK's own provider for this rejects the answers of S3's lookalikes, which have no account.
        let request = aws_sdk_sts::Client::new(&sts.build())
            .assume_role()
            .role_arn(&role.arn)
            .role_session_name(&role.session)
            .set_external_id(role.external_id.clone())
            .set_policy(role.policy.clone())
            .set_duration_seconds(role.duration.and_then(|length| length.as_secs().try_into().ok()));
        let assumed = request.send().await.map_err(CredentialsError::provider_error)?.credentials;
        let keys = assumed.ok_or_else(|| http::denied("the role came with no credentials"))?;
        Ok(Credentials::new(keys.access_key_id, keys.secret_access_key, Some(keys.session_token), None, "role"))
    }

    /// The endpoint of the backend, else the profile's.
    fn endpoint(&self, config: &SdkConfig) -> Result<Option<Url>> {
        let key =
            ServiceConfigKey::builder().service_id("S3").env("AWS_ENDPOINT_URL").profile("endpoint_url").build().ok();
        let of_service = || config.service_config()?.load_config(key?);
        let endpoint = self.endpoint.clone().or_else(of_service).or_else(|| config.endpoint_url().map(str::to_owned));
        let parse = |text: String| Url::parse(&if text.contains("://") { text } else { format!("https://{text}") });
        endpoint.map(parse).transpose().map_err(|fault| error!("the S3 endpoint is not a URL: {fault}"; "correct it"))
    }
}

#[async_trait(?Send)]
impl Service for S3 {
    async fn connect(&self) -> Result<Box<dyn ObjectStore>> {
        let config = self.sdk_config().await;
        let (credentials, region) = (self.credentials(&config).await?, config.region().map_or("", Region::as_ref));
        let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
        let mut endpoint = match self.endpoint(&config)? {
            Some(endpoint) => endpoint,
            None => Url::parse(&format!("https://s3.{region}.amazonaws.com{suffix}"))
                .map_err(|_| error!("`{region}` is not a region"))?,
        };
        // As in the AWS SDK, the bucket goes into the host name only where that can work.
        let fits_a_host_name = self.bucket.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-');
        let virtual_host =
            endpoint.domain().filter(|_| !self.path_style && fits_a_host_name).map(|d| format!("{}.{d}", self.bucket));
        let is_virtual = virtual_host.is_some_and(|host| endpoint.set_host(Some(&host)).is_ok());
        let builder = AmazonS3Builder::new()
            .with_bucket_name(&self.bucket)
            .with_region(region)
            .with_endpoint(endpoint.as_str().trim_end_matches('/'))
            .with_virtual_hosted_style_request(is_virtual)
            .with_access_key_id(credentials.access_key_id())
            .with_secret_access_key(credentials.secret_access_key())
            .with_retry(objects::no_retries())
            .with_http_connector(Transport::new(&self.tls, endpoint.as_str())?);
        let builder = credentials.session_token().into_iter().fold(builder, AmazonS3Builder::with_token);
        Ok(Box::new(self.customer_key.iter().fold(builder, AmazonS3Builder::with_ssec_encryption).build()?))
    }
}

impl From<CredentialsError> for Error {
    fn from(fault: CredentialsError) -> Self {
        let is_network = |cause: &(dyn std::error::Error + 'static)| cause.to_string() == "dispatch failure";
        match fault {
            CredentialsError::CredentialsNotLoaded(_) => http::denied("no AWS credentials were found"),
            CredentialsError::ProviderTimedOut(_) => http::unreachable("the source of AWS credentials timed out"),
            _ if causes(&fault).any(is_network) && causes(&fault).any(|cause| cause.is::<std::io::Error>()) => {
                http::transport_error(fault)
            }
            _ => http::denied(describe_chain(&fault)),
        }
    }
}
