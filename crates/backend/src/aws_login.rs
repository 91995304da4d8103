//! Finds AWS credentials and a region as Terraform's S3 backend does.

use std::io;
use std::time::Duration;

use aws_config::ecs::EcsCredentialsProvider;
use aws_config::environment::{EnvironmentVariableCredentialsProvider, EnvironmentVariableRegionProvider};
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use secrecy::{ExposeSecret, SecretString};
use tfleet_base::env;
use tfleet_base::error::{Error, Result, causes, describe_chain};
use tfleet_config::parse_duration;

use super::aws_profile::AwsProfile;
use super::settings::{log_credentials, refuse_variables};
use super::{BackendSettings, aws_http};
use crate::client::Unsupported;
use crate::http;
use crate::http::Tls;
use crate::recent_logins::RecentLogins;

static RECENT: RecentLogins<Credentials> = RecentLogins::new();

pub struct AwsLogin {
    settings: String,
    region: Option<String>,
    keys: Option<Credentials>,
    profile: AwsProfile,
    role: Option<AssumedRole>,
    may_use_machines_role: bool,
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
    pub fn new(settings: &BackendSettings, profile: AwsProfile) -> Result<Self, Unsupported> {
        let keys = static_keys(settings)?;
        if keys.is_none() {
            refuse_unhonoured_logins(settings, &profile)?;
            log_origin(&profile);
        }
        Ok(Self {
            settings: settings.fingerprint(),
            region: settings.text("region"),
            keys,
            profile,
            role: AssumedRole::read(settings),
            may_use_machines_role: !settings.flag("skip_metadata_api_check", &[]),
        })
    }

    /// Terraform's order: keys in the backend, a profile in the backend, then the usual chain.
    pub async fn sdk_config(&self, tls: &Tls) -> Result<SdkConfig> {
        let region = self.region().await;
        let mut providers = ProviderConfig::without_region().with_region(region.clone());
        let mut loader = aws_config::from_env()
            .profile_files(self.profile.files.clone())
            .region(region);
        if let Some(name) = &self.profile.name {
            loader = loader.profile_name(name);
        }
        if tls.ca.is_some() || tls.skip_verification {
            let client = aws_http::client(tls)?;
            providers = providers.with_http_client(client.clone());
            loader = loader.http_client(client);
        }
        if let Some(keys) = &self.keys {
            loader = loader.credentials_provider(keys.clone());
        } else if self.profile.is_in_backend {
            loader = loader.credentials_provider(self.of_profile(&providers));
        } else if !self.may_use_machines_role {
            loader = loader.credentials_provider(self.chain_without_machines_role(&providers));
        }
        Ok(loader.load().await)
    }

    fn of_profile(&self, config: &ProviderConfig) -> ProfileFileCredentialsProvider {
        let mut builder = ProfileFileCredentialsProvider::builder()
            .configure(config)
            .profile_files(self.profile.files.clone());
        if let Some(name) = &self.profile.name {
            builder = builder.profile_name(name);
        }
        builder.build()
    }

    fn chain_without_machines_role(&self, config: &ProviderConfig) -> CredentialsProviderChain {
        let web_identity = WebIdentityTokenCredentialsProvider::builder().configure(config);
        CredentialsProviderChain::first_try("environment", EnvironmentVariableCredentialsProvider::new())
            .or_else("profile", self.of_profile(config))
            .or_else("web identity", web_identity.build())
            .or_else("container", EcsCredentialsProvider::builder().configure(config).build())
    }

    /// The SDK's own chain would end by asking the instance metadata service.
    async fn region(&self) -> Option<Region> {
        let of_profile = self.profile.get("region").map(|name| Region::new(name.to_owned()));
        let chain = RegionProviderChain::first_try(self.region.clone().map(Region::new))
            .or_else(EnvironmentVariableRegionProvider::new())
            .or_else(of_profile)
            .or_else("us-east-1");
        chain.region().await
    }

    pub async fn credentials(&self, config: &SdkConfig) -> Result<Credentials> {
        let is_valid = |it: &Credentials| {
            it.expiry()
                .is_none_or(|end| end > std::time::SystemTime::now() + Duration::from_mins(1))
        };
        match RECENT.get(&self.settings).filter(is_valid) {
            Some(credentials) => Ok(credentials),
            None => Ok(RECENT.keep(&self.settings, self.log_in(config).await?)),
        }
    }

    async fn log_in(&self, config: &SdkConfig) -> Result<Credentials> {
        if let Some(role) = &self.role {
            return role.assume(config).await;
        }
        let provider = config
            .credentials_provider()
            .ok_or_else(|| http::denied("no AWS credentials were found"))?;
        provider.provide_credentials().await.map_err(credentials_error)
    }
}

impl AssumedRole {
    /// Each setting has an older name, from before the `assume_role` block.
    fn read(settings: &BackendSettings) -> Option<Self> {
        let arn = settings.first_text(&["assume_role.role_arn", "role_arn"])?;
        log_credentials(format_args!("then the role {arn}"));
        let duration = settings.first_text(&["assume_role.duration", "assume_role_duration_seconds"]);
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
            endpoint: sts_endpoint(settings),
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
            .map_err(CredentialsError::provider_error)
            .map_err(credentials_error)?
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

fn sts_endpoint(settings: &BackendSettings) -> Option<String> {
    let own = settings.first_text(&["endpoints.sts", "sts_endpoint"]);
    own.or_else(|| env::first(&["AWS_ENDPOINT_URL_STS", "AWS_STS_ENDPOINT"]))
}

fn static_keys(settings: &BackendSettings) -> Result<Option<Credentials>, Unsupported> {
    let secret = settings.credential("secret_key", &[]);
    let token = settings
        .credential("token", &[])
        .map(|token| token.expose_secret().to_owned());
    match (settings.text("access_key"), secret) {
        (Some(id), Some(secret)) => Ok(Some(Credentials::new(
            id,
            secret.expose_secret(),
            token,
            None,
            "backend",
        ))),
        (None, None) if token.is_none() => Ok(None),
        _ => Err(Unsupported::new("it has only a part of `access_key` and `secret_key`")),
    }
}

/// The library would pass over each of these, and go on to another login.
fn refuse_unhonoured_logins(settings: &BackendSettings, profile: &AwsProfile) -> Result<(), Unsupported> {
    let has_keys = env::var("AWS_ACCESS_KEY_ID").is_some() && env::var("AWS_SECRET_ACCESS_KEY").is_some();
    if !profile.is_in_backend {
        if has_keys {
            return Ok(());
        }
        refuse_variables(&["AWS_ACCESS_KEY", "AWS_SECRET_KEY"])?;
    }
    if env::var("AWS_EC2_METADATA_SERVICE_ENDPOINT").is_none() {
        refuse_variables(&["AWS_METADATA_URL"])?;
    }
    let asks_sts = profile.get("role_arn").is_some() || env::var("AWS_WEB_IDENTITY_TOKEN_FILE").is_some();
    if asks_sts && sts_endpoint(settings).is_some() {
        return Err(Unsupported::not_honoured(
            "an STS endpoint for a profile's role or a web identity",
        ));
    }
    Ok(())
}

/// The SDK does not say which link of its chain answered, so this names the first that is set up.
fn log_origin(profile: &AwsProfile) {
    match &profile.name {
        Some(name) if profile.is_in_backend => {
            log_credentials(format_args!("the AWS profile `{name}`, from the backend's settings"));
        }
        _ if env::var("AWS_ACCESS_KEY_ID").is_some() => log_credentials("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
        Some(name) => log_credentials(format_args!(
            "the AWS profile `{name}`, from AWS_PROFILE or AWS_DEFAULT_PROFILE"
        )),
        None => {
            log_credentials("the default AWS profile, or else a web identity, the container's role or the machine's")
        }
    }
}

fn credentials_error(cause: CredentialsError) -> Error {
    let error = match &cause {
        CredentialsError::CredentialsNotLoaded(_) => http::denied("no AWS credentials were found"),
        CredentialsError::ProviderTimedOut(_) => http::unreachable("the source of AWS credentials timed out"),
        _ if is_network_failure(&cause) => return http::transport_error(cause),
        _ => http::denied(describe_chain(&cause)),
    };
    error.caused_by(cause)
}

/// A missing file or a failed `credential_process` is an I/O error too, but not one of a connection.
fn is_network_failure(error: &CredentialsError) -> bool {
    causes(error).any(|cause| cause.is::<aws_sdk_sts::error::ConnectorError>())
        && causes(error).any(|cause| cause.is::<io::Error>())
}
