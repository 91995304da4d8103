//! Backends given as URLs. The query holds further settings, by their names in a backend block.

use serde_json::{Map, Value, json};
use tfleet_base::error::{At, Error, Result};
use tfleet_base::secret::without_credentials;
use tfleet_base::{bail, error, json};
use tfleet_config::tfcode::BackendBlock;
use url::Url;

use crate::http;

const SCHEMES: [&str; 13] = [
    "s3",
    "gs",
    "gcs",
    "azurerm",
    "consul",
    "pg",
    "postgres",
    "postgresql",
    "http",
    "https",
    "remote",
    "cloud",
    "tfe",
];

pub struct BackendUrl {
    pub block: BackendBlock,
    /// The workspace, if the URL itself names one.
    pub workspace: Option<String>,
}

pub fn parse(text: &str) -> Result<BackendUrl> {
    read(text).at(shown(text))
}

/// A URL for a message, even a malformed one with a space in its password.
pub fn shown(text: &str) -> String {
    without_credentials(&text.replace(char::is_whitespace, "%20"))
}

fn read(text: &str) -> Result<BackendUrl> {
    let url = Url::parse(text).map_err(|error| {
        error!("it is not a URL: {error}"; "percent-encode any / ? # or @ in a password").caused_by(error)
    })?;
    let host = http::percent_decoded(url.host_str().unwrap_or_default());
    let path = http::percent_decoded(url.path().trim_start_matches('/'));
    let authority = match url.port() {
        Some(port) => format!("{host}:{port}"),
        None => host.clone(),
    };
    let mut query: Map<String, Value> = url
        .query_pairs()
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    let mut workspace = None;
    let (kind, mut settings) = match url.scheme() {
        "s3" => {
            require(&url, &[&host, &path], "BUCKET/KEY")?;
            ("s3", json!({"bucket": host, "key": path}))
        }
        "gs" | "gcs" => {
            require(&url, &[&host], "BUCKET/PREFIX")?;
            let (folder, file) = path.rsplit_once('/').unwrap_or(("", &path));
            workspace = file.strip_suffix(".tfstate").map(str::to_owned);
            let prefix = if workspace.is_some() { folder } else { &path };
            ("gcs", json!({"bucket": host, "prefix": prefix}))
        }
        "azurerm" => {
            let (container, key) = path.split_once('/').unwrap_or_default();
            require(&url, &[container, key], "ACCOUNT/CONTAINER/KEY")?;
            let mut settings = json!({"storage_account_name": host, "container_name": container, "key": key});
            // With no key, Terraform would ask the management API for one. A URL has no Terraform behind it.
            settings["use_azuread_auth"] = "true".into();
            ("azurerm", settings)
        }
        "consul" => {
            require(&url, &[&path], "HOST:PORT/PATH")?;
            ("consul", json!({"address": authority, "path": path}))
        }
        "pg" | "postgres" | "postgresql" => {
            query.retain(|key, _| is_pg_backend_setting(key));
            ("pg", json!({"conn_str": pg_connection(&url)}))
        }
        "http" | "https" => {
            query.clear();
            ("http", json!({"address": text}))
        }
        "remote" | "cloud" | "tfe" => {
            let (organization, name) = path.split_once('/').unwrap_or((&path, ""));
            require(&url, &[organization], "HOST/ORGANIZATION/WORKSPACE")?;
            (
                "cloud",
                json!({"hostname": authority, "organization": organization, "workspaces.name": name}),
            )
        }
        other => return Err(Error::unknown("kind of backend", other, SCHEMES)),
    };
    json::merge(&mut settings, query.into());
    Ok(BackendUrl {
        block: BackendBlock::new(kind, &settings, None),
        workspace,
    })
}

/// The URL that stands for a backend, if it has one.
pub fn of(block: &BackendBlock) -> Option<String> {
    let (scheme, keys): (&str, &[&str]) = match block.kind.as_str() {
        "s3" => ("s3", &["bucket", "key"]),
        "gcs" => ("gs", &["bucket", "prefix"]),
        "azurerm" => ("azurerm", &["storage_account_name", "container_name", "key"]),
        "consul" => ("consul", &["address", "path"]),
        "remote" | "cloud" => ("cloud", &["hostname", "organization", "workspaces.name"]),
        "http" => return block.text("address"),
        "pg" => ("", &["conn_str"]),
        _ => return None,
    };
    let part = |key: &&str| match (block.text(key), *key) {
        (None, "hostname") => Some("app.terraform.io".to_owned()),
        (None, "address") => Some("127.0.0.1:8500".to_owned()),
        (None, "prefix") => Some(String::new()),
        (text, _) => text,
    };
    let parts: Vec<String> = keys.iter().map(part).collect::<Option<_>>()?;
    let mut url = Url::parse(&if scheme.is_empty() {
        parts[0].clone()
    } else {
        format!("{scheme}://{}", parts[0])
    })
    .ok()?;
    if !scheme.is_empty() {
        url.path_segments_mut()
            .ok()?
            .extend(parts[1..].iter().flat_map(|part| part.split('/')));
    }
    for (key, value) in block.settings.iter().filter(|(key, _)| !keys.contains(&key.as_str())) {
        url.query_pairs_mut().append_pair(key, &json::unquoted(value));
    }
    Some(url.into())
}

/// `form` is what should follow the scheme.
fn require(url: &Url, parts: &[&str], form: &str) -> Result<()> {
    if parts.contains(&"") {
        bail!("the URL is incomplete"; "write {}://{form}", url.scheme());
    }
    Ok(())
}

/// The rest of the query belongs to the connection.
fn is_pg_backend_setting(key: &str) -> bool {
    matches!(key, "schema_name" | "table_name")
}

fn pg_connection(url: &Url) -> String {
    let parameters = url.query_pairs().filter(|(key, _)| !is_pg_backend_setting(key));
    let mut connection = url.clone();
    connection.query_pairs_mut().clear().extend_pairs(parameters);
    connection.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn settings(url: &str) -> Value {
        parse(url).unwrap().block.settings.into()
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn a_backend_comes_back_from_its_url(key in "[a-z %?#&=+é]{1,8}(/[a-z %?#@]{1,8}){0,2}", region in "\\PC{1,8}") {
            let settings = json!({"bucket": "states", "key": key, "region": region});
            let url = of(&BackendBlock::new("s3", &settings, None)).unwrap();
            prop_assert_eq!(Value::from(parse(&url).unwrap().block.settings), settings);
        }
    }

    #[test]
    fn a_gcs_object_names_its_workspace() {
        assert_eq!(parse("gs://b/envs/prod.tfstate").unwrap().workspace.unwrap(), "prod");
        assert_eq!(
            settings("gs://b/envs/prod.tfstate"),
            json!({"bucket": "b", "prefix": "envs"})
        );
    }

    #[test]
    fn a_pg_query_is_split_between_the_connection_and_the_backend() {
        let expected = json!({"conn_str": "pg://db/a?sslmode=disable", "schema_name": "s"});
        assert_eq!(settings("pg://db/a?schema_name=s&sslmode=disable"), expected);
    }

    #[test]
    fn an_incomplete_url_is_shown_without_its_login() {
        let error = parse("s3://me:hunter2@bucket").err().unwrap();
        assert_eq!(
            error.to_string(),
            "s3://bucket: the URL is incomplete; write s3://BUCKET/KEY"
        );
    }
}
