//! A real PuppetDB, through its version 4 query API and its command API.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use url::Url;

use super::{Owner, Stock, Update};
use crate::base::error::{At, Result, bail, error};
use crate::base::http::Tls;
use crate::base::redactor::Redactor;
use crate::base::secret::without_credentials;
use crate::base::{files, http, json, limits};
use crate::config::Project;
use crate::fleet::Export;
use crate::puppet::Compiled;

const PAGE: usize = 500;
const COMMAND_PATIENCE: Duration = Duration::from_secs(60);

pub struct PuppetDb {
    url: Url,
    tls: Tls,
    timeout: Duration,
    /// Marks the catalogs that this project submitted. Other nodes are never deactivated.
    producer: String,
    /// The producer without the state's tag, which release 0.2.0 gave every state.
    inherited_producer: Option<String>,
}

impl PuppetDb {
    pub fn new(project: &Project, url: &str, owner: &Owner) -> Result<Self> {
        let untagged =
            format!("tfleet:{}:{}", project.dir().file_name().unwrap_or_default().display(), owner.workspace);
        let settings = &project.settings().puppet;
        let pem = |file: &Option<String>| {
            file.as_ref().map(|file| files::read_text(&project.path(file), limits::CONFIG_BYTES)).transpose()
        };
        if settings.cert.is_some() != settings.key.is_some() {
            bail!("a client certificate for PuppetDB needs its key"; "give both `cert` and `key`");
        }
        Ok(Self {
            url: Url::parse(url).map_err(
                |fault| error!("the PuppetDB address is not a URL: {fault}"; "write it like https://puppetdb:8081"),
            )?,
            tls: Tls {
                ca: pem(&settings.cacert)?,
                certificate: pem(&settings.cert)?,
                key: pem(&settings.key)?.map(Into::into),
                skip_verification: false,
            },
            timeout: project.settings().backend.timeout(),
            producer: owner.tag.as_ref().map_or_else(|| untagged.clone(), |tag| format!("{untagged}:{tag}")),
            inherited_producer: (owner.standing != super::Standing::Other).then_some(untagged),
        })
    }

    fn post(&self, url: &Url, body: &Value, timeout: Duration) -> Result<Value> {
        let request = async || {
            let request = self.tls.client(url.as_str())?.post(url.clone()).header("content-type", "application/json");
            http::json(request.body(body.to_string()))
                .await?
                .ok_or_else(|| error!("it is not a PuppetDB"; "check the address"))
        };
        http::with_retries(timeout, request).at(format_args!("PuppetDB at {}", without_credentials(self.url.as_str())))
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

    pub fn load(&self, with_facts: bool) -> Result<Stock> {
        let mut stock = Stock::default();
        let name = |row: &Value| row["certname"].as_str().unwrap_or_default().to_owned();
        for row in self.query("resources", &json!(["=", "exported", true]), &["certname", "type", "title"])? {
            let from = name(&row);
            let export = Export { from: Some(from.clone()), ..serde_json::from_value(row)? };
            stock.nodes.entry(from).or_default().exports.push(export);
        }
        let inventory = || self.query("inventory", &json!(["extract", ["certname", "facts"]]), &["certname"]);
        for mut row in with_facts.then(inventory).transpose()?.into_iter().flatten() {
            let node = stock.nodes.entry(name(&row)).or_default();
            node.facts = serde_json::from_value(row["facts"].take())?;
        }
        let earlier = self.inherited_producer.as_ref().unwrap_or(&self.producer);
        let ours =
            json!(["extract", ["certname"], ["or", ["=", "producer", self.producer], ["=", "producer", earlier]]]);
        let ours: std::collections::HashSet<String> =
            self.query("catalogs", &ours, &["certname"])?.iter().map(name).collect();
        stock.nodes.iter_mut().for_each(|(name, node)| node.is_foreign = !ours.contains(name));
        Ok(stock)
    }

    pub fn commit(&self, update: &Update) -> Result<()> {
        for (name, facts) in update.facts {
            self.command(
                "replace_facts",
                5,
                name,
                json!({"environment": "production", "producer": self.producer, "values": facts}),
            )?;
        }
        for (name, compiled) in &update.compiled {
            self.command("replace_catalog", 9, name, self.wire_catalog(name, compiled, update)?)?;
        }
        update.departed.iter().try_for_each(|name| self.command("deactivate_node", 3, name, json!({})))
    }

    /// Commands are queued, so this waits until PuppetDB has carried it out.
    fn command(&self, command: &str, version: u8, node: &str, mut payload: Value) -> Result<()> {
        payload["certname"] = node.into();
        payload["producer_timestamp"] = humantime::format_rfc3339_millis(SystemTime::now()).to_string().into();
        let mut url = http::under(&self.url, ["pdb", "cmd", "v1"]);
        let (version, patience) = (version.to_string(), COMMAND_PATIENCE.as_secs().to_string());
        url.query_pairs_mut().extend_pairs([
            ("command", command),
            ("version", &version),
            ("certname", node),
            ("secondsToWaitForCompletion", &patience),
        ]);
        let answer = self.post(&url, &payload, COMMAND_PATIENCE + self.timeout)?;
        if answer["processed"] != true || !answer["error"].is_null() {
            bail!("PuppetDB did not carry out {command} for {node}"; "its log says why");
        }
        Ok(())
    }

    /// As Puppet's own terminus does, this leaves sensitive parameters out. A resource whose title is a secret
    /// is left out whole.
    fn wire_catalog(&self, node: &str, compiled: &Compiled, update: &Update) -> Result<Value> {
        let redactor = update.redactor;
        let catalog: Value = json::parse(compiled.catalog.get())?;
        let mut resources = Vec::new();
        for local in catalog["resources"].as_array().into_iter().flatten().filter(|it| it["exported"] != true) {
            let mut resource: Export = serde_json::from_value(local.clone())?;
            resource.sensitive = serde_json::from_value(local["sensitive_parameters"].clone()).unwrap_or_default();
            resource.from = Some(node.to_owned());
            update.fleet.mark_secrets(&mut resource, redactor);
            resources.extend(wire_resource(&resource, redactor));
        }
        for export in &compiled.exported {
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

fn wire_resource(resource: &Export, redactor: &Redactor) -> Option<Value> {
    if resource.has_sensitive_title {
        return None;
    }
    let mut parameters = resource.parameters.clone();
    parameters.retain(|name, _| !resource.is_sensitive(name));
    let mut wire = json!({
        "type": resource.kind, "title": resource.title, "exported": false,
        "tags": resource.public_tags(redactor), "parameters": parameters,
    });
    if let (Some(file), Some(line)) = (&resource.file, resource.line) {
        wire["file"] = file.as_str().into();
        wire["line"] = line.into();
    }
    Some(wire)
}
