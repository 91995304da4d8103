//! HCP Terraform and Terraform Enterprise: the `remote` backend and the `cloud` block.

use async_trait::async_trait;
use reqwest::RequestBuilder;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::Url;

use super::{BackendSettings, Client, ClientResult, Reply, Unsupported};
use crate::base::error::{Result, error};
use crate::base::http::Tls;
use crate::base::{http, json};
use crate::config::DEFAULT_WORKSPACE;
use crate::state::dynamic;
use crate::tfcode;
use crate::tfcode::single;

const SETTINGS: &[&str] = &[
    "hostname",
    "organization",
    "token",
    "workspaces.name",
    "workspaces.prefix",
    "workspaces.tags",
    "workspaces.project",
];

struct Hcp {
    host: String,
    organization: String,
    token: SecretString,
    /// The API's address, where the CLI config overrides discovery.
    api: Option<String>,
    selector: Selector,
}

enum Selector {
    Name(String),
    Prefix(String),
    /// The query that lists the workspaces with the tags.
    Tags(Vec<(String, String)>),
}

pub fn open(settings: &BackendSettings) -> ClientResult {
    settings.refuse_other_settings(SETTINGS)?;
    // The older `remote` backend reads no variables.
    let (host_variables, organization_variables): (&[&str], &[&str]) = match settings.kind() {
        "cloud" => (&["TF_CLOUD_HOSTNAME"], &["TF_CLOUD_ORGANIZATION"]),
        _ => (&[], &[]),
    };
    let host = settings
        .text_or_env("hostname", host_variables)
        .unwrap_or("app.terraform.io".to_owned());
    let cli_config = tfcode::cli_config().map_err(|error| Unsupported::new(error.message))?;
    Ok(Box::new(Hcp {
        token: token(settings, &host, &cli_config)?,
        organization: settings.required("organization", organization_variables)?,
        api: single(&cli_config["host"][&host])["services"]["tfe.v2"]
            .as_str()
            .map(str::to_owned),
        selector: selector(settings),
        host,
    }))
}

fn token(settings: &BackendSettings, host: &str, cli_config: &Value) -> Result<SecretString, Unsupported> {
    let with_dashes = format!("TF_TOKEN_{}", host.replace('.', "_"));
    let variable = with_dashes.replace('-', "__");
    if let Some(token) = settings.credential("token", &[&variable, &with_dashes]) {
        return Ok(token);
    }
    match single(&cli_config["credentials"][host])["token"].as_str() {
        Some(token) => Ok(settings.note_credential(token, "Terraform's CLI config, as from `terraform login`")),
        None => Err(Unsupported::new(format!(
            "there is no token for {host}, from `terraform login` or {variable}"
        ))),
    }
}

fn selector(settings: &BackendSettings) -> Selector {
    if let Some(name) = settings.text("workspaces.name") {
        return Selector::Name(name);
    }
    if let Some(prefix) = settings.text("workspaces.prefix") {
        return Selector::Prefix(prefix);
    }
    Selector::Tags(settings.value("workspaces.tags").map(tag_query).unwrap_or_default())
}

fn tag_query(tags: &Value) -> Vec<(String, String)> {
    let tags = dynamic::unwrap_map(tags.clone());
    let Value::Object(pairs) = &tags else {
        let names: Vec<&str> = json::one_or_many(&tags)
            .iter()
            .map(|name| name.as_str().unwrap_or_default())
            .collect();
        return vec![("search[tags]".to_owned(), names.join(","))];
    };
    let mut query = Vec::new();
    for (index, (key, value)) in pairs.iter().enumerate() {
        query.push((format!("filter[tagged][{index}][key]"), key.clone()));
        query.push((
            format!("filter[tagged][{index}][value]"),
            value.as_str().unwrap_or_default().to_owned(),
        ));
    }
    query
}

/// A connection to the API.
struct Api<'a> {
    hcp: &'a Hcp,
    client: reqwest::Client,
    base: Url,
}

impl Hcp {
    async fn connect(&self) -> Result<Api<'_>> {
        let client = Tls::default().client("https://")?;
        let invalid = |fault| error!("the address of {} is invalid: {fault}", self.host; "correct `hostname`");
        let discovery = Url::parse(&format!("https://{}/.well-known/terraform.json", self.host)).map_err(invalid)?;
        let api = match &self.api {
            Some(api) => api.clone(),
            None => {
                let services: Value = http::json(client.get(discovery.clone())).await?.unwrap_or_default();
                let api = services["tfe.v2"].as_str().map(str::to_owned);
                api.ok_or_else(|| error!("{} does not offer the HCP Terraform API", self.host; "correct `hostname`"))?
            }
        };
        Ok(Api {
            hcp: self,
            client,
            base: discovery.join(&api).map_err(invalid)?,
        })
    }
}

impl Api<'_> {
    /// The token goes only to the API's own host. A download elsewhere has a signed address.
    fn get(&self, url: Url) -> RequestBuilder {
        let is_own = url.origin() == self.base.origin();
        let request = self.client.get(url);
        if is_own {
            request.bearer_auth(self.hcp.token.expose_secret())
        } else {
            request
        }
    }

    async fn read(&self, path: &[&str]) -> Result<Option<Value>> {
        let document: Option<Value> = http::json(self.get(http::under(&self.base, path.iter().copied()))).await?;
        Ok(document.map(|mut document| document["data"].take()))
    }

    async fn list(&self, query: &[(String, String)]) -> Result<Vec<String>> {
        let organization = &self.hcp.organization;
        let mut names = Vec::new();
        let mut page = 1;
        loop {
            let mut url = http::under(&self.base, ["organizations", organization, "workspaces"]);
            url.query_pairs_mut()
                .extend_pairs(query)
                .append_pair("page[size]", "100")
                .append_pair("page[number]", &page.to_string());
            // The API answers "not found" for what a token may not see.
            let Some(listing) = http::json::<Value>(self.get(url)).await? else {
                return Err(http::denied(format_args!(
                    "the organization {organization} is unknown to this token"
                )));
            };
            for workspace in json::items(&listing["data"]) {
                names.extend(workspace["attributes"]["name"].as_str().map(str::to_owned));
            }
            match listing["meta"]["pagination"]["next-page"].as_u64() {
                Some(next) if next > page => page = next,
                _ => break,
            }
        }
        names.sort();
        Ok(names)
    }

    /// The server's name for a workspace, if it is one of this configuration's.
    async fn resolve(&self, workspace: &str) -> Result<Option<String>> {
        Ok(match &self.hcp.selector {
            Selector::Name(name) if workspace == DEFAULT_WORKSPACE || workspace == name => Some(name.clone()),
            Selector::Name(_) => None,
            Selector::Prefix(prefix) => Some(format!("{prefix}{workspace}")),
            Selector::Tags(query) => self.list(query).await?.into_iter().find(|name| name == workspace),
        })
    }
}

#[async_trait(?Send)]
impl Client for Hcp {
    fn location(&self) -> String {
        let workspaces = match &self.selector {
            Selector::Name(name) => name.clone(),
            Selector::Prefix(prefix) => format!("{prefix}*"),
            Selector::Tags(_) => "*".to_owned(),
        };
        format!("cloud://{}/{}/{workspaces}", self.host, self.organization)
    }

    async fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply> {
        let api = self.connect().await?;
        let Some(name) = api.resolve(workspace).await? else {
            return Ok(Reply::Missing);
        };
        let Some(workspace) = api
            .read(&["organizations", &self.organization, "workspaces", &name])
            .await?
        else {
            return Ok(Reply::Missing);
        };
        let id = workspace["id"].as_str().unwrap_or_default();
        let Some(version) = api.read(&["workspaces", id, "current-state-version"]).await? else {
            return Ok(Reply::Missing);
        };
        let revision = version["id"].as_str().map(str::to_owned);
        if revision.is_some() && revision.as_deref() == known_revision {
            return Ok(Reply::Unchanged);
        }
        let address = version["attributes"]["hosted-state-download-url"]
            .as_str()
            .and_then(|url| api.base.join(url).ok());
        let address = address.ok_or_else(|| http::denied("the token may read outputs, but not the state itself"))?;
        let Some(response) = http::send(api.get(address)).await? else {
            return Ok(Reply::Missing);
        };
        Ok(Reply::State {
            bytes: http::body(response).await?,
            revision,
        })
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        match &self.selector {
            Selector::Name(name) => Ok(vec![name.clone()]),
            Selector::Prefix(prefix) => {
                let names = self
                    .connect()
                    .await?
                    .list(&[("search[name]".to_owned(), prefix.clone())])
                    .await?;
                Ok(names
                    .iter()
                    .filter_map(|name| name.strip_prefix(prefix))
                    .map(str::to_owned)
                    .collect())
            }
            Selector::Tags(query) => self.connect().await?.list(query).await,
        }
    }
}
