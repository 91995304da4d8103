//! HCP Terraform and Terraform Enterprise: the `remote` backend and the `cloud` block.

mod api;
mod token;

use std::sync::OnceLock;

use async_trait::async_trait;
use secrecy::SecretString;
use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::{bail, env, json};
use tfleet_config::{DEFAULT_WORKSPACE, tfcode};
use tfleet_model::state::dynamic;

use self::api::{Api, Query};
use super::BackendSettings;
use crate::client::{Client, ClientResult, Execution, Reply, Unsupported};
use crate::http;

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
    selector: Selector,
    project: Option<String>,
    /// From the CLI config, or else once the host has been asked.
    api_address: OnceLock<String>,
    /// So that the reads of a glob's workspaces need not list them again.
    listed: OnceLock<Vec<String>>,
}

enum Selector {
    Name(String),
    Prefix(String),
    /// The query that lists the workspaces with the tags.
    Tags(Query),
    /// A block that names no workspace has the one that it is told of.
    Bare,
}

pub fn open(settings: &BackendSettings) -> ClientResult {
    settings.refuse_other_settings(SETTINGS)?;
    // The older `remote` backend reads no variables.
    let text = |key, variable| match settings.kind() {
        "cloud" => settings.text_or_env(key, &[variable]),
        _ => settings.text(key),
    };
    let host = text("hostname", "TF_CLOUD_HOSTNAME").unwrap_or("app.terraform.io".to_owned());
    let cli_config = tfcode::cli_config(settings.flavour).map_err(|error| Unsupported::new(error.message))?;
    let api_address = api::address_among(&token::block_for(&host, &cli_config["host"])["services"]);
    Ok(Box::new(Hcp {
        token: token::find(settings, &host, &cli_config)?,
        organization: text("organization", "TF_CLOUD_ORGANIZATION")
            .ok_or_else(|| Unsupported::new("`organization` is not set"))?,
        selector: selector(settings),
        project: text("workspaces.project", "TF_CLOUD_PROJECT"),
        api_address: api_address.map(OnceLock::from).unwrap_or_default(),
        listed: OnceLock::new(),
        host,
    }))
}

fn selector(settings: &BackendSettings) -> Selector {
    if let Some(name) = settings.text("workspaces.name") {
        return Selector::Name(name);
    }
    if let Some(prefix) = settings.text("workspaces.prefix") {
        return Selector::Prefix(prefix);
    }
    match settings.value("workspaces.tags") {
        Some(tags) => Selector::Tags(tag_query(tags)),
        None if settings.is_url() => Selector::Tags(Query::new()),
        None => Selector::Bare,
    }
}

fn tag_query(tags: &Value) -> Query {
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

fn names_of(items: &[Value]) -> Vec<String> {
    let names = items.iter().filter_map(|item| item["attributes"]["name"].as_str());
    let mut names: Vec<String> = names.map(str::to_owned).collect();
    names.sort();
    names
}

impl Hcp {
    async fn connect(&self) -> Result<Api<'_>> {
        let known = self.api_address.get().map(String::as_str);
        let api = Api::connect(&self.host, known, &self.token).await?;
        self.api_address.get_or_init(|| api.base.to_string());
        Ok(api)
    }

    async fn list(&self, api: &Api<'_>, query: &Query) -> Result<Vec<String>> {
        let organization = &self.organization;
        match api.list(&["organizations", organization, "workspaces"], query).await? {
            Some(workspaces) => Ok(names_of(&workspaces)),
            None => Err(http::denied(format_args!(
                "the organization {organization} is unknown to this token"
            ))),
        }
    }

    /// As in Terraform, a project that does not exist narrows nothing.
    async fn list_in_project(&self, api: &Api<'_>, mut query: Query) -> Result<Vec<String>> {
        if let Some(name) = &self.project {
            let by_name = vec![("filter[names]".to_owned(), name.clone())];
            let projects = api
                .list(&["organizations", &self.organization, "projects"], &by_name)
                .await?;
            let own = projects.iter().flatten().find(|it| it["attributes"]["name"] == **name);
            match own.and_then(|project| project["id"].as_str()) {
                Some(id) => query.push(("filter[project][id]".to_owned(), id.to_owned())),
                None => log::warn!(
                    "{} has no project `{name}`, so the workspaces of all are listed",
                    self.organization
                ),
            }
        }
        self.list(api, &query).await
    }

    /// The server's name for a workspace, if it is one of this configuration's.
    async fn resolve(&self, api: &Api<'_>, workspace: &str) -> Result<Option<String>> {
        let is_listed = |names: &Vec<String>| names.iter().any(|name| name == workspace);
        Ok(match &self.selector {
            Selector::Name(name) if workspace == DEFAULT_WORKSPACE || workspace == name => Some(name.clone()),
            Selector::Name(_) => None,
            Selector::Prefix(prefix) if workspace.starts_with(prefix) => Some(workspace.to_owned()),
            Selector::Prefix(prefix) => Some(format!("{prefix}{workspace}")),
            Selector::Bare if workspace == DEFAULT_WORKSPACE => Some(only_workspace()?),
            Selector::Bare => Some(workspace.to_owned()),
            Selector::Tags(query) => {
                let has_tags = self.listed.get().is_some_and(is_listed) || is_listed(&self.list(api, query).await?);
                has_tags.then(|| workspace.to_owned())
            }
        })
    }

    async fn workspace(&self, api: &Api<'_>, workspace: &str) -> Result<Option<Value>> {
        let Some(name) = self.resolve(api, workspace).await? else {
            return Ok(None);
        };
        let found = api
            .read(&["organizations", &self.organization, "workspaces", &name])
            .await?;
        if found.is_none() && self.listed.get().is_some_and(|names| names.contains(&name)) {
            return Err(http::denied("the token may list the workspace, but not read it"));
        }
        Ok(found)
    }
}

fn only_workspace() -> Result<String> {
    match env::var("TF_WORKSPACE") {
        Some(name) => Ok(name),
        None => bail!("the `cloud` block names no workspace"; "set TF_WORKSPACE"),
    }
}

/// "Not found" is also the answer to a token that may not read states.
fn hides_its_state(workspace: &Value) -> bool {
    workspace["attributes"]["permissions"]["can-read-state-versions"] == false
        || workspace["relationships"]["current-state-version"]["data"].is_object()
}

#[async_trait(?Send)]
impl Client for Hcp {
    fn location(&self) -> String {
        let workspaces = match &self.selector {
            Selector::Name(name) => name.clone(),
            Selector::Prefix(prefix) => format!("{prefix}*"),
            Selector::Tags(_) | Selector::Bare => "*".to_owned(),
        };
        format!("cloud://{}/{}/{workspaces}", self.host, self.organization)
    }

    fn listing_filter(&self) -> String {
        match &self.selector {
            Selector::Name(_) | Selector::Prefix(_) => String::new(),
            Selector::Tags(query) => format!("{query:?} {:?}", self.project),
            Selector::Bare => format!("{:?}", env::var("TF_WORKSPACE")),
        }
    }

    async fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply> {
        let api = self.connect().await?;
        let Some(workspace) = self.workspace(&api, workspace).await? else {
            return Ok(Reply::Missing);
        };
        let id = workspace["id"].as_str().unwrap_or_default();
        let Some(version) = api.read(&["workspaces", id, "current-state-version"]).await? else {
            if hides_its_state(&workspace) {
                return Err(http::denied("the token may see the workspace, but not its state"));
            }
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
        let Some(response) = http::judge(api.get(&address).await?)? else {
            return Err(http::denied("the workspace has a state, but its download is not found"));
        };
        let bytes = http::body(response).await?;
        Ok(if bytes.is_empty() {
            Reply::Missing
        } else {
            Reply::State { bytes, revision }
        })
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        let (query, prefix) = match &self.selector {
            Selector::Name(name) => return Ok(vec![name.clone()]),
            Selector::Bare => return Ok(vec![only_workspace()?]),
            Selector::Prefix(prefix) => (vec![("search[name]".to_owned(), prefix.clone())], prefix.as_str()),
            Selector::Tags(query) => (query.clone(), ""),
        };
        let listed = match self.listed.get() {
            Some(listed) => listed,
            None => {
                let listed = self.list_in_project(&self.connect().await?, query).await?;
                self.listed.get_or_init(|| listed)
            }
        };
        let mut names = Vec::new();
        for name in listed {
            let Some(short) = name.strip_prefix(prefix) else {
                continue;
            };
            // A short name that starts with the prefix would be taken for the whole name of another.
            names.push(if short.starts_with(prefix) {
                name.clone()
            } else {
                short.to_owned()
            });
        }
        Ok(names)
    }

    async fn execution(&self, workspace: &str) -> Result<Execution> {
        if env::var("TF_FORCE_LOCAL_BACKEND").is_some() {
            return Ok(Execution::Local);
        }
        let api = self.connect().await?;
        let workspace = self.workspace(&api, workspace).await?;
        let Some(workspace) = workspace.filter(|it| it["attributes"]["execution-mode"] != "local") else {
            return Ok(Execution::Local);
        };
        let entitlements = api
            .read(&["organizations", &self.organization, "entitlement-set"])
            .await?;
        Ok(
            if entitlements.is_none_or(|it| it["attributes"]["operations"] != true) {
                Execution::Local
            } else if workspace["attributes"]["vcs-repo"].is_null() {
                Execution::Remote
            } else {
                Execution::FromVcs
            },
        )
    }
}
