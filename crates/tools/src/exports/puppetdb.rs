//! A real PuppetDB, through its version 4 query API and its command API.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use secrecy::SecretString;
use serde_json::{Value, json};
use tfleet_backend::http;
use tfleet_backend::http::Tls;
use tfleet_base::error::{At, Result};
use tfleet_base::redactor::Redactor;
use tfleet_base::secret::without_credentials;
use tfleet_base::{bail, error, files, json, limits};
use tfleet_config::{Project, ProjectDir};
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::Export;
use url::Url;

use super::owner::{Coverage, Owner};
use super::{Commit, Publication, StoredNodes};

const PAGE: usize = 500;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

/// A command, in the version of its wire format that we write.
struct DbCommand {
    name: &'static str,
    version: &'static str,
}

const REPLACE_FACTS: DbCommand = DbCommand {
    name: "replace_facts",
    version: "5",
};
const REPLACE_CATALOG: DbCommand = DbCommand {
    name: "replace_catalog",
    version: "9",
};
const DEACTIVATE_NODE: DbCommand = DbCommand {
    name: "deactivate_node",
    version: "3",
};

pub struct PuppetDb {
    url: Url,
    tls: Tls,
    timeout: Duration,
    /// Marks the catalogs that this project submitted. Other nodes are never deactivated.
    producer: String,
    /// The producer without the state's tag. Its nodes are taken over when they are next submitted.
    inherited_producer: Option<String>,
}

impl PuppetDb {
    pub fn new(project: &Project, url: &str, owner: &Owner) -> Result<Self> {
        let settings = &project.settings().puppet;
        if settings.cert.is_some() != settings.key.is_some() {
            bail!("a client certificate for PuppetDB needs its key"; "give both `cert` and `key`");
        }
        let url = Url::parse(url).map_err(|error| {
            error!("the PuppetDB address is not a URL: {error}"; "write it like https://puppetdb:8081").caused_by(error)
        })?;
        let folder = project.dir().file_name().unwrap_or_default().display();
        let untagged = format!("tfleet:{folder}:{}", owner.workspace);
        Ok(Self {
            url,
            tls: Tls {
                ca: read_pem(project, &settings.cacert)?,
                certificate: read_pem(project, &settings.cert)?,
                key: read_pem(project, &settings.key)?.map(SecretString::from),
                skip_verification: false,
            },
            timeout: project.settings().backend.timeout(),
            producer: match &owner.tag {
                Some(tag) => format!("{untagged}:{tag}"),
                None => untagged.clone(),
            },
            inherited_producer: if owner.coverage == Coverage::Other {
                None
            } else {
                Some(untagged)
            },
        })
    }

    pub fn location(&self) -> String {
        format!("PuppetDB at {}", without_credentials(self.url.as_str()))
    }

    fn post(&self, url: &Url, body: &Value, timeout: Duration) -> Result<Value> {
        let answer = http::with_retries(timeout, async || {
            let request = self
                .tls
                .client(url.as_str())?
                .post(url.clone())
                .header("content-type", "application/json");
            let response = http::exchange(request.body(body.to_string())).await?;
            if response.status() == StatusCode::SERVICE_UNAVAILABLE {
                return outcome_of_command(&http::body(response).await?);
            }
            if response.status() == StatusCode::BAD_REQUEST && url.path().ends_with("/v4") {
                bail!(
                    "it refuses the query: {}",
                    String::from_utf8_lossy(&http::body(response).await?).trim()
                );
            }
            let answer = http::json_of(response).await?;
            answer.ok_or_else(|| error!("it is not a PuppetDB"; "check the address"))
        });
        answer.at(self.location())
    }

    /// A query of the user's, as it is.
    pub fn ask(&self, query: &Value) -> Result<Vec<Value>> {
        let url = http::under(&self.url, ["pdb", "query", "v4"]);
        Ok(serde_json::from_value(self.post(
            &url,
            &json!({"query": query}),
            self.timeout,
        )?)?)
    }

    /// Every row, a page at a time. `order` must tell all rows apart.
    fn query(&self, entity: &str, query: &Value, order: &[&str]) -> Result<Vec<Value>> {
        let url = http::under(&self.url, ["pdb", "query", "v4", entity]);
        let order: Vec<_> = order.iter().map(|field| json!({"field": field})).collect();
        let mut rows = Vec::new();
        loop {
            let body = json!({"query": query, "order_by": order, "limit": PAGE, "offset": rows.len()});
            let page: Vec<Value> = serde_json::from_value(self.post(&url, &body, self.timeout)?)?;
            let is_last = page.len() < PAGE;
            rows.extend(page);
            if is_last {
                return Ok(rows);
            }
        }
    }

    fn exports(&self) -> Result<StoredNodes> {
        let mut stored = StoredNodes::default();
        for row in self.query(
            "resources",
            &json!(["=", "exported", true]),
            &["certname", "type", "title"],
        )? {
            let name = certname(&row);
            let export = Export {
                from: Some(name.clone()),
                ..serde_json::from_value(row)?
            };
            stored.nodes.entry(name).or_default().exports.push(export);
        }
        Ok(stored)
    }

    pub fn load_without_facts(&self) -> Result<StoredNodes> {
        let mut stored = self.exports()?;
        self.mark_foreign(&mut stored)?;
        Ok(stored)
    }

    pub fn load(&self) -> Result<StoredNodes> {
        let mut stored = self.exports()?;
        for mut row in self.query("inventory", &json!(["extract", ["certname", "facts"]]), &["certname"])? {
            stored.nodes.entry(certname(&row)).or_default().facts = serde_json::from_value(row["facts"].take())?;
        }
        self.mark_foreign(&mut stored)?;
        Ok(stored)
    }

    fn mark_foreign(&self, stored: &mut StoredNodes) -> Result<()> {
        let earlier = self.inherited_producer.as_ref().unwrap_or(&self.producer);
        let by_us = json!(["or", ["=", "producer", self.producer], ["=", "producer", earlier]]);
        let rows = self.query("catalogs", &json!(["extract", ["certname"], by_us]), &["certname"])?;
        let ours: HashSet<String> = rows.iter().map(certname).collect();
        for (name, node) in &mut stored.nodes {
            node.is_foreign = !ours.contains(name);
        }
        Ok(())
    }

    pub fn commit(&self, commit: &Commit) -> Result<()> {
        for (name, facts) in commit.facts {
            let payload = json!({"environment": "production", "producer": self.producer, "values": facts});
            self.submit(REPLACE_FACTS, name, payload)?;
        }
        for (name, compiled) in &commit.compiled {
            self.submit(REPLACE_CATALOG, name, self.wire_catalog(name, compiled, commit.loaded)?)?;
        }
        for name in commit.departed {
            self.submit(DEACTIVATE_NODE, name, json!({}))?;
        }
        Ok(())
    }

    /// Commands are queued, so this waits until PuppetDB has carried it out.
    fn submit(&self, command: DbCommand, node: &str, mut payload: Value) -> Result<()> {
        payload["certname"] = node.into();
        payload["producer_timestamp"] = humantime::format_rfc3339_millis(SystemTime::now()).to_string().into();
        let mut url = http::under(&self.url, ["pdb", "cmd", "v1"]);
        url.query_pairs_mut().extend_pairs([
            ("command", command.name),
            ("version", command.version),
            ("certname", node),
            ("secondsToWaitForCompletion", &COMMAND_TIMEOUT.as_secs().to_string()),
        ]);
        let answer = self.post(&url, &payload, COMMAND_TIMEOUT + self.timeout)?;
        if answer["timed_out"] == true {
            bail!("PuppetDB has queued {} for {node}, but not carried it out in time", command.name;
                "run this again once its queue has drained");
        }
        if answer["processed"] != true || !answer["error"].is_null() {
            bail!("PuppetDB did not carry out {} for {node}", command.name; "its log says why");
        }
        Ok(())
    }

    /// As Puppet's own terminus does, this leaves sensitive parameters out. A resource whose title is a secret
    /// is left out whole.
    fn wire_catalog(&self, node: &str, compiled: &Publication, loaded: &Loaded) -> Result<Value> {
        let redactor = loaded.redactor();
        let catalog: Value = json::parse(compiled.catalog)?;
        let mut resources = Vec::new();
        for local in json::items(&catalog["resources"])
            .iter()
            .filter(|resource| resource["exported"] != true)
        {
            let mut resource: Export = serde_json::from_value(local.clone())?;
            resource.sensitive = serde_json::from_value(local["sensitive_parameters"].clone()).unwrap_or_default();
            resource.from = Some(node.to_owned());
            loaded.fleet.mark_secrets(&mut resource, redactor);
            resources.extend(wire_resource(&resource, redactor));
        }
        for export in compiled.exported {
            if let Some(mut resource) = wire_resource(export, redactor) {
                resource["exported"] = true.into();
                resources.push(resource);
            }
        }
        Ok(json!({
            "version": catalog["version"].to_string(), "environment": "production", "producer": self.producer,
            "transaction_uuid": catalog["catalog_uuid"], "catalog_uuid": catalog["catalog_uuid"],
            "code_id": null, "job_id": null,
            "edges": [], "resources": resources,
        }))
    }
}

/// PuppetDB answers 503 when it is down, and also for a command that has failed or is still queued. Such a command must
/// not be sent again.
fn outcome_of_command(body: &[u8]) -> Result<Value> {
    match serde_json::from_slice::<Value>(body) {
        Ok(outcome) if outcome["uuid"].is_string() || outcome["processed"].is_boolean() => Ok(outcome),
        _ => Err(http::status_error(StatusCode::SERVICE_UNAVAILABLE)),
    }
}

fn read_pem(project: &ProjectDir, file: &Option<String>) -> Result<Option<String>> {
    let Some(file) = file else { return Ok(None) };
    log::debug!("credentials for PuppetDB: {file}");
    Ok(Some(files::read_text(&project.path(file), limits::CONFIG_BYTES)?))
}

fn certname(row: &Value) -> String {
    row["certname"].as_str().unwrap_or_default().to_owned()
}

fn wire_resource(resource: &Export, redactor: &Redactor) -> Option<Value> {
    if resource.has_sensitive_title {
        return None;
    }

    let mut wire = json!({
        "type": resource.kind, "title": resource.title, "exported": false,
        "tags": resource.public_tags(redactor), "parameters": resource.public_parameters(),
    });
    if let (Some(file), Some(line)) = (&resource.file, resource.line) {
        wire["file"] = file.as_str().into();
        wire["line"] = line.into();
    }
    Some(wire)
}
