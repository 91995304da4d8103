//! Azure Blob Storage. A workspace is at `KEY` + `env:WORKSPACE`, with no separator.

use async_trait::async_trait;
use object_store::ObjectStore;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use secrecy::ExposeSecret;

use super::objects::{Objects, Service};
use super::settings::{log_credentials, refuse_variables};
use super::transport::{Transport, no_retries};
use super::{BackendSettings, ClientResult, Unsupported, objects};
use crate::base::error::Result;
use crate::base::http::Tls;

const SETTINGS: &[&str] = &[
    "storage_account_name",
    "container_name",
    "key",
    "environment",
    "access_key",
    "sas_token",
    "use_azuread_auth",
    "client_id",
    "client_secret",
    "tenant_id",
    "use_msi",
    "msi_endpoint",
    "use_cli",
    "resource_group_name",
    "subscription_id",
    "snapshot",
    "timeout_seconds",
];
const UNHONOURED: [&str; 3] = [
    "ARM_METADATA_HOST",
    "ARM_METADATA_HOSTNAME",
    "ARM_CUSTOMER_PROVIDED_KEY",
];
const UNHONOURED_LOGINS: [&str; 5] = [
    "ARM_USE_OIDC",
    "ARM_USE_AKS_WORKLOAD_IDENTITY",
    "ARM_CLIENT_CERTIFICATE",
    "ARM_CLIENT_CERTIFICATE_PATH",
    "ARM_CLIENT_SECRET_FILE_PATH",
];

pub fn open(settings: &BackendSettings) -> ClientResult {
    settings.refuse_other_settings(SETTINGS)?;
    refuse_variables(&UNHONOURED)?;
    let account = settings.required("storage_account_name", &[])?;
    let container = settings.required("container_name", &[])?;
    let key = settings.required("key", &[])?;
    objects::check_key(&key)?;
    let (storage, authority) = match settings.text_or_env("environment", &["ARM_ENVIRONMENT"]).as_deref() {
        None | Some("public" | "global") => ("core.windows.net", "login.microsoftonline.com"),
        Some("usgovernment") => ("core.usgovcloudapi.net", "login.microsoftonline.us"),
        Some("china") => ("core.chinacloudapi.cn", "login.chinacloudapi.cn"),
        Some(other) => {
            return Err(Unsupported::new(format!(
                "tfleet does not know the environment `{other}`"
            )));
        }
    };
    let endpoint = format!("https://{account}.blob.{storage}");
    let builder = MicrosoftAzureBuilder::new()
        .with_account(account)
        .with_container_name(&container)
        .with_endpoint(endpoint.clone())
        .with_authority_host(format!("https://{authority}"));
    Ok(Box::new(Objects {
        service: login(settings, builder)?,
        location: format!("{endpoint}/{container}/{key}"),
        key_prefix: format!("{key}env:"),
        key_suffix: String::new(),
        default_key: key,
        customer_key: None,
    }))
}

fn login(settings: &BackendSettings, builder: MicrosoftAzureBuilder) -> Result<MicrosoftAzureBuilder, Unsupported> {
    if let Some(key) = settings.credential("access_key", &["ARM_ACCESS_KEY"]) {
        return Ok(builder.with_access_key(key.expose_secret()));
    }
    if let Some(token) = settings.credential("sas_token", &["ARM_SAS_TOKEN"]) {
        return Ok(builder.with_config(AzureConfigKey::SasKey, token.expose_secret()));
    }
    if !settings.flag("use_azuread_auth", &["ARM_USE_AZUREAD"]) {
        return Err(Unsupported::new(
            "its access key must be looked up through Azure's management API",
        ));
    }
    refuse_variables(&UNHONOURED_LOGINS)?;
    Ok(entra_login(settings, builder))
}

fn entra_login(settings: &BackendSettings, mut builder: MicrosoftAzureBuilder) -> MicrosoftAzureBuilder {
    let client = settings.text_or_env("client_id", &["ARM_CLIENT_ID"]);
    if let Some(client) = &client
        && let Some(tenant) = settings.text_or_env("tenant_id", &["ARM_TENANT_ID"])
        && let Some(secret) = settings.credential("client_secret", &["ARM_CLIENT_SECRET"])
    {
        return builder.with_client_secret_authorization(client, secret.expose_secret(), tenant);
    }
    if !settings.flag("use_msi", &["ARM_USE_MSI"]) {
        log_credentials("the login of `az`");
        return builder.with_use_azure_cli(true);
    }
    log_credentials("the machine's managed identity");
    if let Some(client) = client {
        builder = builder.with_client_id(client);
    }
    if let Some(endpoint) = settings.text_or_env("msi_endpoint", &["ARM_MSI_ENDPOINT"]) {
        builder = builder.with_msi_endpoint(endpoint);
    }
    builder
}

#[async_trait(?Send)]
impl Service for MicrosoftAzureBuilder {
    async fn connect(&self) -> Result<Box<dyn ObjectStore>> {
        let transport = Transport::new(&Tls::default(), "https://")?;
        Ok(Box::new(
            self.clone()
                .with_retry(no_retries())
                .with_http_connector(transport)
                .build()?,
        ))
    }
}
