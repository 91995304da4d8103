//! Azure Blob Storage. A workspace is at `KEY` + `env:WORKSPACE`, with no separator.

use async_trait::async_trait;
use object_store::ObjectStore;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};

use super::definition::Definition;
use super::objects::{
    Objects, Service, Transport, {self},
};
use super::{Opened, Unsupported};
use crate::base::error::Result;
use crate::base::http::Tls;

const SETTINGS: &str =
    "storage_account_name container_name key environment access_key sas_token use_azuread_auth client_id
    client_secret tenant_id use_msi msi_endpoint use_cli resource_group_name subscription_id snapshot timeout_seconds";
const UNHONOURED: [&str; 3] = ["ARM_METADATA_HOST", "ARM_METADATA_HOSTNAME", "ARM_CUSTOMER_PROVIDED_KEY"];
const UNHONOURED_LOGINS: [&str; 5] = [
    "ARM_USE_OIDC",
    "ARM_USE_AKS_WORKLOAD_IDENTITY",
    "ARM_CLIENT_CERTIFICATE",
    "ARM_CLIENT_CERTIFICATE_PATH",
    "ARM_CLIENT_SECRET_FILE_PATH",
];

pub fn open(settings: &Definition) -> Opened {
    settings.honour_only(SETTINGS, &UNHONOURED)?;
    let [account, container, key] =
        ["storage_account_name", "container_name", "key"].map(|key| settings.required(key, &[]));
    let (account, container, key) = (account?, container?, key?);
    objects::check_key(&key)?;
    let (storage, authority) = match settings.text("environment", &["ARM_ENVIRONMENT"]).as_deref() {
        None | Some("public" | "global") => ("core.windows.net", "login.microsoftonline.com"),
        Some("usgovernment") => ("core.usgovcloudapi.net", "login.microsoftonline.us"),
        Some("china") => ("core.chinacloudapi.cn", "login.chinacloudapi.cn"),
        Some(other) => return Err(Unsupported(format!("tfleet does not know the environment `{other}`"))),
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
        around_workspace: (format!("{key}env:"), String::new()),
        default_key: key,
        customer_key: None,
    }))
}

fn login(settings: &Definition, builder: MicrosoftAzureBuilder) -> Result<MicrosoftAzureBuilder, Unsupported> {
    if let Some(key) = settings.secret("access_key", &["ARM_ACCESS_KEY"]) {
        return Ok(builder.with_access_key(key));
    }
    if let Some(token) = settings.secret("sas_token", &["ARM_SAS_TOKEN"]) {
        return Ok(builder.with_config(AzureConfigKey::SasKey, token));
    }
    if !settings.flag("use_azuread_auth", &["ARM_USE_AZUREAD"]) {
        return Err(Unsupported("its access key must be looked up through Azure's management API".to_owned()));
    }
    settings.honour_only(SETTINGS, &UNHONOURED_LOGINS)?;
    let (client, tenant) =
        (settings.text("client_id", &["ARM_CLIENT_ID"]), settings.text("tenant_id", &["ARM_TENANT_ID"]));
    Ok(match (client, settings.secret("client_secret", &["ARM_CLIENT_SECRET"]), tenant) {
        (Some(client), Some(secret), Some(tenant)) => builder.with_client_secret_authorization(client, secret, tenant),
        (client, ..) if settings.flag("use_msi", &["ARM_USE_MSI"]) => {
            let builder = client.into_iter().fold(builder, MicrosoftAzureBuilder::with_client_id);
            settings
                .text("msi_endpoint", &["ARM_MSI_ENDPOINT"])
                .into_iter()
                .fold(builder, MicrosoftAzureBuilder::with_msi_endpoint)
        }
        _ => builder.with_use_azure_cli(true),
    })
}

#[async_trait(?Send)]
impl Service for MicrosoftAzureBuilder {
    async fn connect(&self) -> Result<Box<dyn ObjectStore>> {
        let transport = Transport::new(&Tls::default(), "https://")?;
        Ok(Box::new(self.clone().with_retry(objects::no_retries()).with_http_connector(transport).build()?))
    }
}
