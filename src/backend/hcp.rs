//! HCP Terraform and Terraform Enterprise: the `remote` backend and the `cloud` block.

use async_trait::async_trait;
use reqwest::RequestBuilder;
use serde_json::Value;
use url::Url;

use super::definition::Definition;
use super::{Client, DEFAULT_WORKSPACE, Opened, Reply, Unsupported};
use crate::base::error::{Result, error};
use crate::base::http;
use crate::base::http::Tls;
use crate::terraform::code::{
    single, {self},
};

const SETTINGS: &str =
    "hostname organization token workspaces.name workspaces.prefix workspaces.tags workspaces.project";

struct Hcp {
    host: String,
    organization: String,
    token: String,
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

pub fn open(settings: &Definition) -> Opened {
    settings.honour_only(SETTINGS, &[])?;
    let variable = |name| if settings.kind == "cloud" { name } else { "" };
    let host =
        settings.text("hostname", &[variable("TF_CLOUD_HOSTNAME")]).unwrap_or_else(|| "app.terraform.io".to_owned());
    let cli = code::cli_config().map_err(|error| Unsupported(error.message))?;
    let variables =
        [host.replace('-', "__").replace('.', "_"), host.replace('.', "_")].map(|name| format!("TF_TOKEN_{name}"));
    let logged_in = || single(&cli["credentials"][&host])["token"].as_str().map(str::to_owned);
    let token = settings.text("token", &[&variables[0], &variables[1]]).or_else(logged_in);
    let token = token.ok_or_else(|| {
        Unsupported(format!("there is no token for {host}, from `terraform login` or {}", variables[0]))
    })?;
    settings.hide(&token);
    let selector = match (settings.text("workspaces.name", &[]), settings.text("workspaces.prefix", &[])) {
        (Some(name), _) => Selector::Name(name),
        (None, Some(prefix)) => Selector::Prefix(prefix),
        (None, None) => Selector::Tags(settings.value("workspaces.tags").map(tag_query).unwrap_or_default()),
    };
    Ok(Box::new(Hcp {
        organization: settings.required("organization", &[variable("TF_CLOUD_ORGANIZATION")])?,
        api: single(&cli["host"][&host])["services"]["tfe.v2"].as_str().map(str::to_owned),
        host,
        token,
        selector,
    }))
}

fn tag_query(tags: &Value) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let tags = crate::declare::unwrap(crate::declare::schema::Type::Map, tags.clone());
    match &tags {
        Value::Object(pairs) => (pairs.iter().enumerate())
            .flat_map(|(i, (key, value))| {
                [
                    (format!("filter[tagged][{i}][key]"), key.clone()),
                    (format!("filter[tagged][{i}][value]"), text(value)),
                ]
            })
            .collect(),
        Value::Array(names) => vec![("search[tags]".to_owned(), names.iter().map(text).collect::<Vec<_>>().join(","))],
        names => vec![("search[tags]".to_owned(), text(names))],
    }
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
        Ok(Api { hcp: self, client, base: discovery.join(&api).map_err(invalid)? })
    }
}

impl Api<'_> {
    /// The token goes only to the API's own host. A download elsewhere has a signed address.
    fn get(&self, url: Url) -> RequestBuilder {
        let is_own = url.origin() == self.base.origin();
        let request = self.client.get(url);
        if is_own { request.bearer_auth(&self.hcp.token) } else { request }
    }

    async fn read(&self, path: &[&str]) -> Result<Option<Value>> {
        let document: Option<Value> = http::json(self.get(http::under(&self.base, path.iter().copied()))).await?;
        Ok(document.map(|mut document| document["data"].take()))
    }

    async fn list(&self, query: &[(String, String)]) -> Result<Vec<String>> {
        let (mut names, mut page) = (Vec::new(), Some(1));
        while let Some(number) = page {
            let mut url = http::under(&self.base, ["organizations", &self.hcp.organization, "workspaces"]);
            url.query_pairs_mut()
                .extend_pairs(query)
                .append_pair("page[size]", "100")
                .append_pair("page[number]", &number.to_string());
            // The API answers "not found" for what a token may not see.
            let missing =
                || http::denied(format_args!("the organization {} is unknown to this token", self.hcp.organization));
            let listing: Value = http::json(self.get(url)).await?.ok_or_else(missing)?;
            let workspaces = listing["data"].as_array().into_iter().flatten();
            names
                .extend(workspaces.filter_map(|workspace| workspace["attributes"]["name"].as_str()).map(str::to_owned));
            page = listing["meta"]["pagination"]["next-page"].as_u64().filter(|&next| next > number);
        }
        names.sort();
        Ok(names)
    }

    /// The server's name for a workspace, if it is one of this configuration's.
    async fn resolve(&self, workspace: &str) -> Result<Option<String>> {
        Ok(match &self.hcp.selector {
            Selector::Name(name) => (workspace == DEFAULT_WORKSPACE || workspace == name).then(|| name.clone()),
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
        let Some(name) = api.resolve(workspace).await? else { return Ok(Reply::Missing) };
        let Some(workspace) = api.read(&["organizations", &self.organization, "workspaces", &name]).await? else {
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
        let address =
            version["attributes"]["hosted-state-download-url"].as_str().and_then(|url| api.base.join(url).ok());
        let address = address.ok_or_else(|| http::denied("the token may read outputs, but not the state itself"))?;
        let Some(response) = http::send(api.get(address)).await? else { return Ok(Reply::Missing) };
        Ok(Reply::State { bytes: http::body(response).await?, revision })
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        match &self.selector {
            Selector::Name(name) => Ok(vec![name.clone()]),
            Selector::Prefix(prefix) => {
                let names = self.connect().await?.list(&[("search[name]".to_owned(), prefix.clone())]).await?;
                Ok(names.iter().filter_map(|name| name.strip_prefix(prefix)).map(str::to_owned).collect())
            }
            Selector::Tags(query) => self.connect().await?.list(query).await,
        }
    }
}
