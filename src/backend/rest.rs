//! The `http` backend, as GitLab serves it: one address and no workspaces.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use reqwest::StatusCode;
use reqwest::header::{ETAG, IF_NONE_MATCH};

use super::definition::Definition;
use super::{Client, DEFAULT_WORKSPACE, Opened, Reply, with_default};
use crate::base::error::{Result, bail};
use crate::base::http::Tls;
use crate::base::secret::without_credentials;
use crate::base::{digest, http};

const SETTINGS: &str = "address username password headers skip_cert_verification client_ca_certificate_pem
    client_certificate_pem client_private_key_pem update_method lock_address lock_method unlock_address unlock_method
    retry_max retry_wait_min retry_wait_max";

struct Http {
    address: String,
    login: Option<(String, Option<String>)>,
    headers: Vec<(String, String)>,
    tls: Tls,
}

pub fn open(settings: &Definition) -> Opened {
    settings.honour_only(SETTINGS, &[])?;
    let headers = settings.value("headers").and_then(|headers| headers.as_object()).into_iter().flatten();
    let headers: Vec<_> =
        headers.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))).collect();
    headers.iter().for_each(|(_, value)| settings.hide(value));
    let password = settings.secret("password", &["TF_HTTP_PASSWORD"]);
    Ok(Box::new(Http {
        address: settings.required("address", &["TF_HTTP_ADDRESS"])?,
        login: settings.text("username", &["TF_HTTP_USERNAME"]).map(|user| (user, password)),
        headers,
        tls: Tls {
            ca: settings.text("client_ca_certificate_pem", &["TF_HTTP_CLIENT_CA_CERTIFICATE_PEM"]),
            certificate: settings.text("client_certificate_pem", &["TF_HTTP_CLIENT_CERTIFICATE_PEM"]),
            key: settings.secret("client_private_key_pem", &["TF_HTTP_CLIENT_PRIVATE_KEY_PEM"]).map(Into::into),
            skip_verification: settings.flag("skip_cert_verification", &[]),
        },
    }))
}

#[async_trait(?Send)]
impl Client for Http {
    fn location(&self) -> String {
        // A query or a header can choose the state, and can as well be a credential.
        let query = self.address.split_once('?').map(|(_, query)| query);
        let hidden: String = query.into_iter().chain(self.headers.iter().map(|(_, value)| value.as_str())).collect();
        let tag = if hidden.is_empty() { String::new() } else { format!(" #{}", &digest::fingerprint(hidden)[..8]) };
        without_credentials(&self.address) + &tag
    }

    async fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply> {
        if workspace != DEFAULT_WORKSPACE {
            return Ok(Reply::Missing);
        }
        // A redirect may lead from HTTP to HTTPS, so the system's roots are always loaded.
        let request = self.tls.client("https://")?.get(&self.address);
        let request =
            self.login.iter().fold(request, |request, (user, password)| request.basic_auth(user, password.as_ref()));
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let request = known_revision.into_iter().fold(request, |request, tag| request.header(IF_NONE_MATCH, tag));
        let Some(response) = http::send(request).await? else { return Ok(Reply::Missing) };
        if response.status() == StatusCode::NOT_MODIFIED {
            return Ok(Reply::Unchanged);
        }
        let header = |name: &str| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let (revision, checksum) = (header(ETAG.as_str()), header("content-md5"));
        let bytes = http::body(response).await?;
        if bytes.is_empty() {
            return Ok(Reply::Missing);
        }
        if checksum.is_some_and(|stated| stated != BASE64_STANDARD.encode(Md5::digest(&bytes))) {
            bail!("the state does not match its Content-MD5"; "check the server, and any proxy before it");
        }
        Ok(Reply::State { bytes, revision })
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        Ok(with_default([]))
    }
}
