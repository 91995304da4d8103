//! Finds the login to Azure Storage as Terraform's azurerm backend does.

use std::process::Command;
use std::time::{Duration, Instant};

use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_process::Job;

use super::BackendSettings;
use super::settings::{log_credentials, refuse_variables};
use crate::client::Unsupported;
use crate::http;
use crate::recent_logins::RecentLogins;

const UNHONOURED: [&str; 5] = [
    "ARM_USE_OIDC",
    "ARM_USE_AKS_WORKLOAD_IDENTITY",
    "ARM_CLIENT_CERTIFICATE",
    "ARM_CLIENT_CERTIFICATE_PATH",
    "ARM_CLIENT_SECRET_FILE_PATH",
];
const TIME_FOR_AZ: Duration = Duration::from_secs(30);

pub enum AzureLogin {
    AccessKey(SecretString),
    Sas(SecretString),
    ClientSecret {
        client: String,
        tenant: String,
        secret: SecretString,
    },
    ManagedIdentity {
        client: Option<String>,
        endpoint: Option<String>,
    },
    /// The library's own call of `az` takes no tenant, and would get a token for the default one.
    Cli {
        account: Vec<String>,
    },
}

impl AzureLogin {
    pub fn new(settings: &BackendSettings) -> Result<Self, Unsupported> {
        if let Some(key) = settings.credential("access_key", &["ARM_ACCESS_KEY"]) {
            return Ok(Self::AccessKey(key));
        }
        if let Some(token) = settings.credential("sas_token", &["ARM_SAS_TOKEN"]) {
            return Ok(Self::Sas(token));
        }
        if !settings.flag("use_azuread_auth", &["ARM_USE_AZUREAD"]) {
            return Err(Unsupported::new(
                "its access key must be looked up through Azure's management API",
            ));
        }
        refuse_variables(&UNHONOURED)?;
        let client = client_id(settings)?;
        let tenant = settings.text_or_env("tenant_id", &["ARM_TENANT_ID"]);
        if let (Some(client), Some(tenant)) = (client.clone(), tenant.clone())
            && let Some(secret) = settings.credential("client_secret", &["ARM_CLIENT_SECRET"])
        {
            return Ok(Self::ClientSecret { client, tenant, secret });
        }
        if settings.flag("use_msi", &["ARM_USE_MSI"]) {
            log_credentials("the machine's managed identity");
            let endpoint = settings.text_or_env("msi_endpoint", &["ARM_MSI_ENDPOINT"]);
            return Ok(Self::ManagedIdentity { client, endpoint });
        }
        if settings.is_off("use_cli", &["ARM_USE_CLI"]) {
            return Err(Unsupported::new("`use_cli` is off, and tfleet finds no other login"));
        }
        log_credentials("the login of `az`");
        // `az` refuses the two together. A subscription only serves to find its tenant.
        let account = match (
            tenant,
            settings.text_or_env("subscription_id", &["ARM_SUBSCRIPTION_ID"]),
        ) {
            (Some(tenant), _) => vec!["--tenant".to_owned(), tenant],
            (None, Some(subscription)) => vec!["--subscription".to_owned(), subscription],
            (None, None) => Vec::new(),
        };
        Ok(Self::Cli { account })
    }

    pub fn apply(&self, mut builder: MicrosoftAzureBuilder) -> Result<MicrosoftAzureBuilder> {
        Ok(match self {
            Self::AccessKey(key) => builder.with_access_key(key.expose_secret()),
            Self::Sas(token) => builder.with_config(AzureConfigKey::SasKey, token.expose_secret()),
            Self::ClientSecret { client, tenant, secret } => {
                builder.with_client_secret_authorization(client, secret.expose_secret(), tenant)
            }
            Self::ManagedIdentity { client, endpoint } => {
                if let Some(client) = client {
                    builder = builder.with_client_id(client);
                }
                if let Some(endpoint) = endpoint {
                    builder = builder.with_msi_endpoint(endpoint);
                }
                builder
            }
            Self::Cli { account } => builder.with_bearer_token_authorization(recent_token(account)?.expose_secret()),
        })
    }
}

fn client_id(settings: &BackendSettings) -> Result<Option<String>, Unsupported> {
    let given = settings.text_or_env("client_id", &["ARM_CLIENT_ID"]);
    let Some(content) = settings.file("client_id_file_path", &["ARM_CLIENT_ID_FILE_PATH"])? else {
        return Ok(given);
    };
    if given.is_some_and(|given| given.trim() != content.trim()) {
        return Err(Unsupported::new(
            "`client_id` and `client_id_file_path` name different clients",
        ));
    }
    Ok(Some(content.trim().to_owned()))
}

fn recent_token(account: &[String]) -> Result<SecretString> {
    static RECENT: RecentLogins<Result<SecretString>> = RecentLogins::new();
    // Workspaces are read side by side, and one start of `az` serves them all.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let (started, name) = (Instant::now(), account.join(" "));
    let _turn = tfleet_base::parallel::lock(&TURN);
    let token = RECENT
        .get(&name)
        .unwrap_or_else(|| RECENT.keep(&name, token_from_az(account)));
    http::extend_deadline(started.elapsed());
    token
}

fn token_from_az(account: &[String]) -> Result<SecretString> {
    let mut az = Command::new("az");
    az.args(["account", "get-access-token", "--output", "json"])
        .args(["--scope", "https://storage.azure.com/.default"])
        .args(account);
    let finished = Job::new(az).timeout(TIME_FOR_AZ).run()?;
    if !finished.success() {
        let error = http::denied(format_args!("`az` gave no token ({})", finished.failure_reason()));
        return Err(error.hint("run `az login`, for the backend's tenant"));
    }
    let answer: Value = json::parse(&String::from_utf8_lossy(&finished.stdout)).unwrap_or_default();
    let token = answer["accessToken"].as_str().map(SecretString::from);
    token.ok_or_else(|| http::denied("`az` printed no token"))
}
