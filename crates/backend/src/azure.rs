//! Azure Blob Storage. A workspace is at `KEY` + `env:WORKSPACE`, with no separator.

use async_trait::async_trait;
use object_store::ObjectStore;
use object_store::azure::MicrosoftAzureBuilder;
use tfleet_base::error::Result;

use super::azure_login::AzureLogin;
use super::objects::{Access, Objects, Service};
use super::settings::refuse_variables;
use super::transport::{Transport, no_retries};
use super::{BackendSettings, objects};
use crate::client::{ClientResult, Unsupported};
use crate::http::Tls;
use crate::transport::storage_error;

const SETTINGS: &[&str] = &[
    "storage_account_name",
    "container_name",
    "key",
    "environment",
    "access_key",
    "sas_token",
    "use_azuread_auth",
    "client_id",
    "client_id_file_path",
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
const UNHONOURED: [&str; 4] = [
    "ARM_USE_DNS_ZONE_ENDPOINT",
    "ARM_METADATA_HOST",
    "ARM_METADATA_HOSTNAME",
    "ARM_CUSTOMER_PROVIDED_KEY",
];

struct Azure {
    builder: MicrosoftAzureBuilder,
    login: AzureLogin,
}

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
        service: Azure {
            builder,
            login: AzureLogin::new(settings)?,
        },
        location: format!("{endpoint}/{container}/{key}"),
        bucket: format!("{endpoint}/{container}"),
        key_prefix: format!("{key}env:"),
        key_suffix: String::new(),
        default_key: key,
        customer_key: None,
    }))
}

#[async_trait(?Send)]
impl Service for Azure {
    const PERMISSIONS: &str = "the role Storage Blob Data Contributor";

    async fn connect(&self, _: Access) -> Result<Box<dyn ObjectStore>> {
        let builder = self.login.apply(self.builder.clone())?;
        let transport = Transport::new(&Tls::default(), "https://")?;
        Ok(Box::new(
            builder
                .with_retry(no_retries())
                .with_http_connector(transport)
                .build()
                .map_err(storage_error)?,
        ))
    }
}
