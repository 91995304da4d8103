//! Finds AWS credentials and a region as Terraform's S3 backend does.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::BackendSettings;
use super::settings::log_credentials;
use crate::base::error::{Error, Result, causes, describe_chain};
use crate::base::{env, http, json};
use crate::config::parse_duration;

pub struct AwsLogin {
    region: Option<String>,
    keys: Option<Credentials>,
    profile: Option<String>,
    files: EnvConfigFiles,
    role: Option<AssumedRole>,
}

struct AssumedRole {
    arn: String,
    session: String,
    external_id: Option<SecretString>,
    policy: Option<String>,
    duration: Option<Duration>,
    region: Option<String>,
    endpoint: Option<String>,
}

impl AwsLogin {
    pub fn new(settings: &BackendSettings) -> Self {
        let keys = static_keys(settings);
        let profile = settings.text("profile");
        if keys.is_none() {
            log_origin(profile.as_deref());
        }
        let role = AssumedRole::read(settings);
        Self {
            region: settings.text("region"),
            keys,
            profile,
            files: shared_files(settings),
            role,
        }
    }

    /// Terraform's order: keys in the backend, a profile in the backend, then the usual chain.
    pub async fn sdk_config(&self) -> SdkConfig {
        let region = self.region().await;
        let mut loader = aws_config::from_env()
            .profile_files(self.files.clone())
            .region(region.clone());
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        if let Some(keys) = &self.keys {
            loader = loader.credentials_provider(keys.clone());
        } else if let Some(profile) = &self.profile {
            let of_profile = ProfileFileCredentialsProvider::builder()
                .configure(&aws_config::provider_config::ProviderConfig::without_region().with_region(region))
                .profile_files(self.files.clone())
                .profile_name(profile);
            loader = loader.credentials_provider(of_profile.build());
        }
        loader.load().await
    }

    /// The SDK's own chain would end by asking the instance metadata service.
    async fn region(&self) -> Option<Region> {
        let mut of_profile = ProfileFileRegionProvider::builder().profile_files(self.files.clone());
        if let Some(profile) = &self.profile {
            of_profile = of_profile.profile_name(profile);
        }
        let chain = RegionProviderChain::first_try(self.region.clone().map(Region::new))
            .or_else(EnvironmentVariableRegionProvider::new())
            .or_else(of_profile.build())
            .or_else("us-east-1");
        chain.region().await
    }

    pub async fn credentials(&self, config: &SdkConfig) -> Result<Credentials> {
        if let Some(role) = &self.role {
            return role.assume(config).await;
        }
        let provider = config
            .credentials_provider()
            .ok_or_else(|| http::denied("no AWS credentials were found"))?;
        Ok(provider.provide_credentials().await?)
    }
}

impl AssumedRole {
    /// Each setting has an older name, from before the `assume_role` block.
    fn read(settings: &BackendSettings) -> Option<Self> {
        let arn = settings.first_text(&["assume_role.role_arn", "role_arn"])?;
        log_credentials(format_args!("then the role {arn}"));
        let duration = settings.first_text(&["assume_role.duration", "assume_role_duration_seconds"]);
        let endpoint = settings.first_text(&["endpoints.sts", "sts_endpoint"]);
        Some(Self {
            arn,
            session: settings
                .first_text(&["assume_role.session_name", "session_name"])
                .unwrap_or("tfleet".to_owned()),
            external_id: ["assume_role.external_id", "external_id"]
                .iter()
                .find_map(|key| settings.credential(key, &[])),
            policy: settings.first_text(&["assume_role.policy", "assume_role_policy"]),
            duration: duration.and_then(|text| parse_duration(&text).ok()),
            region: settings.text("sts_region"),
            endpoint: endpoint.or_else(|| env::first(&["AWS_ENDPOINT_URL_STS", "AWS_STS_ENDPOINT"])),
        })
    }

    /// The SDK's own provider for this rejects the answers of S3's lookalikes, which have no account.
    async fn assume(&self, config: &SdkConfig) -> Result<Credentials> {
        let mut sts = config.to_builder();
        if let Some(endpoint) = &self.endpoint {
            sts = sts.endpoint_url(endpoint);
        }
        if let Some(region) = &self.region {
            sts = sts.region(Region::new(region.clone()));
        }
        let request = aws_sdk_sts::Client::new(&sts.build())
            .assume_role()
            .role_arn(&self.arn)
            .role_session_name(&self.session)
            .set_external_id(self.external_id.as_ref().map(|id| id.expose_secret().to_owned()))
            .set_policy(self.policy.clone())
            .set_duration_seconds(self.duration.and_then(|length| length.as_secs().try_into().ok()));
        let assumed = request
            .send()
            .await
            .map_err(CredentialsError::provider_error)?
            .credentials;
        let keys = assumed.ok_or_else(|| http::denied("the role came with no credentials"))?;
        Ok(Credentials::new(
            keys.access_key_id,
            keys.secret_access_key,
            Some(keys.session_token),
            None,
            "role",
        ))
    }
}

fn static_keys(settings: &BackendSettings) -> Option<Credentials> {
    let id = settings.text("access_key")?;
    let secret = settings.credential("secret_key", &[])?;
    let token = settings
        .credential("token", &[])
        .map(|token| token.expose_secret().to_owned());
    Some(Credentials::new(id, secret.expose_secret(), token, None, "backend"))
}

/// The SDK does not say which link of its chain answered, so this names the first that is set up.
fn log_origin(profile: Option<&str>) {
    if let Some(profile) = profile {
        log_credentials(format_args!("the AWS profile `{profile}`, from the backend's settings"));
    } else if env::var("AWS_ACCESS_KEY_ID").is_some() {
        log_credentials("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    } else if let Some(profile) = env::var("AWS_PROFILE") {
        log_credentials(format_args!("the AWS profile `{profile}`, from AWS_PROFILE"));
    } else {
        log_credentials("the default AWS profile, or else a web identity, the container's role or the machine's");
    }
}

fn shared_files(settings: &BackendSettings) -> EnvConfigFiles {
    let config_files = paths(settings, &["shared_config_files"]);
    let credentials_files = paths(settings, &["shared_credentials_file", "shared_credentials_files"]);
    let mut builder = EnvConfigFiles::builder()
        .include_default_config_file(config_files.is_empty())
        .include_default_credentials_file(credentials_files.is_empty());
    for file in config_files {
        builder = builder.with_file(EnvConfigFileKind::Config, file);
    }
    for file in credentials_files {
        builder = builder.with_file(EnvConfigFileKind::Credentials, file);
    }
    builder.build()
}

fn paths(settings: &BackendSettings, keys: &[&str]) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for value in keys.iter().filter_map(|key| settings.value(key)) {
        for path in json::one_or_many(value).iter().filter_map(Value::as_str) {
            if !path.is_empty() {
                paths.push(settings.path(path));
            }
        }
    }
    paths
}

impl From<CredentialsError> for Error {
    fn from(fault: CredentialsError) -> Self {
        let error = match &fault {
            CredentialsError::CredentialsNotLoaded(_) => http::denied("no AWS credentials were found"),
            CredentialsError::ProviderTimedOut(_) => http::unreachable("the source of AWS credentials timed out"),
            _ if is_network_failure(&fault) => return http::transport_error(fault),
            _ => http::denied(describe_chain(&fault)),
        };
        error.caused_by(fault)
    }
}

/// A missing file or a failed `credential_process` is an I/O error too, but not one of a connection.
fn is_network_failure(fault: &CredentialsError) -> bool {
    causes(fault).any(|cause| cause.is::<aws_sdk_sts::error::ConnectorError>())
        && causes(fault).any(|cause| cause.is::<io::Error>())
}
