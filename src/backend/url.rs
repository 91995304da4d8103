//! Backends given as URLs. The query holds further settings, by their names in a backend block.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use url::Url;

use super::definition::Definition;
use crate::base::error::{At, Error, Result, error};
use crate::base::secret::without_credentials;

const SCHEMES: [&str; 13] =
    ["s3", "gs", "gcs", "azurerm", "consul", "pg", "postgres", "postgresql", "http", "https", "remote", "cloud", "tfe"];

/// The backend, and the workspace if the URL itself names one.
pub fn parse(text: &str) -> Result<(Definition, Option<String>)> {
    read(text).at(without_credentials(&text.replace(char::is_whitespace, "%20")))
}

pub fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn read(text: &str) -> Result<(Definition, Option<String>)> {
    let url = Url::parse(text)
        .map_err(|fault| error!("it is not a URL: {fault}"; "percent-encode any / ? # or @ in a password"))?;
    let (host, path) = (decoded(url.host_str().unwrap_or_default()), decoded(url.path().trim_start_matches('/')));
    let authority = host.clone() + &url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let mut query: Map<String, Value> = url.query_pairs().map(|(key, value)| (key.into(), value.into())).collect();
    let incomplete = |form: &str| error!("the URL is incomplete"; "write {}://{form}", url.scheme());
    let two_parts =
        |form| path.split_once('/').filter(|(a, b)| !a.is_empty() && !b.is_empty()).ok_or_else(|| incomplete(form));
    let mut workspace = None;
    let (kind, settings): (&str, Vec<(&str, String)>) = match url.scheme() {
        "s3" if host.is_empty() || path.is_empty() => return Err(incomplete("BUCKET/KEY")),
        "s3" => ("s3", vec![("bucket", host), ("key", path)]),
        "gs" | "gcs" if host.is_empty() => return Err(incomplete("BUCKET/PREFIX")),
        "gs" | "gcs" => {
            let (folder, file) = path.rsplit_once('/').unwrap_or(("", &path));
            workspace = file.strip_suffix(".tfstate").map(str::to_owned);
            ("gcs", vec![("bucket", host), ("prefix", if workspace.is_some() { folder } else { &path }.to_owned())])
        }
        "azurerm" => {
            let (container, key) = two_parts("ACCOUNT/CONTAINER/KEY")?;
            // With no key, Terraform would ask the management API for one. A URL has no Terraform behind it.
            let login = ("use_azuread_auth", "true".to_owned());
            (
                "azurerm",
                vec![("storage_account_name", host), ("container_name", container.into()), ("key", key.into()), login],
            )
        }
        "consul" if path.is_empty() => return Err(incomplete("HOST:PORT/PATH")),
        "consul" => ("consul", vec![("address", authority), ("path", path)]),
        "pg" | "postgres" | "postgresql" => {
            let mut connection = url.clone();
            let is_ours = |key: &str| matches!(key, "schema_name" | "table_name");
            connection.query_pairs_mut().clear().extend_pairs(url.query_pairs().filter(|(key, _)| !is_ours(key)));
            query.retain(|key, _| is_ours(key));
            ("pg", vec![("conn_str", connection.into())])
        }
        "http" | "https" => {
            query.clear();
            ("http", vec![("address", text.to_owned())])
        }
        "remote" | "cloud" | "tfe" => {
            let (organization, name) = path.split_once('/').unwrap_or((&path, ""));
            if organization.is_empty() {
                return Err(incomplete("HOST/ORGANIZATION/WORKSPACE"));
            }
            (
                "cloud",
                vec![("hostname", authority), ("organization", organization.into()), ("workspaces.name", name.into())],
            )
        }
        other => return Err(Error::unknown("kind of backend", other, SCHEMES)),
    };
    let settings: Map<_, _> =
        settings.into_iter().map(|(key, value)| (key.to_owned(), value.into())).chain(query).collect();
    Ok((Definition::new(kind, &settings.into(), None), workspace))
}
