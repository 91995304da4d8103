//! The exports among a host's inputs: those that it is shown, and those that it collects.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::{digest, json};
use tfleet_model::HostName;
use tfleet_model::fleet::{Export, Host};
use tfleet_model::outcome::Collection;
use tfleet_tools::exports;
use tfleet_tools::tool::Compilation;

use super::format::{Exporters, InputKind, Inputs};
use super::inputs::InputReader;
use super::section::{Section, canonical};

/// Fingerprints by the exporting host. Exports that Terraform declares without one are under the empty name.
type ByExporter = BTreeMap<String, String>;

/// The exports at one moment. A step that publishes some ends it.
pub struct CurrentExports<'a> {
    reader: &'a InputReader<'a>,
    shown: ByExporter,
    /// It is empty where no compilation can be done.
    compiled: OnceCell<BTreeMap<HostName, Compilation>>,
    exporters: OnceCell<String>,
}

impl<'a> CurrentExports<'a> {
    pub fn read(reader: &'a InputReader<'a>) -> Result<Self> {
        let shared = exports::shared(reader.project, &reader.loaded)?.unwrap_or_default();
        Ok(Self {
            reader,
            shown: by_exporter(json::items(&shared).iter().cloned()),
            compiled: OnceCell::new(),
            exporters: OnceCell::new(),
        })
    }

    pub fn shown_to(&self, host: &Host) -> Option<Arc<Section>> {
        if self.shown.is_empty() || !self.reader.steps_of(host).iter().any(|step| step.action.shows_fleet()) {
            return None;
        }
        Section::of(&self.reader.key_of(host), self.shown.clone())
    }

    /// Notes what a step collected for the host.
    pub fn add_collection(&self, inputs: &mut Inputs, host: &Host, collection: &Collection) {
        inputs.set(InputKind::CollectedExports, self.section_of(host, &collection.exports));
        let mut left_out = collection
            .left_out
            .iter()
            .filter_map(|name| self.reader.loaded.fleet.hosts.get(name.as_str()));
        inputs.exporters = Some(Exporters {
            fingerprint: self.fingerprint_of_exporters(host),
            is_complete: !left_out.any(|host| self.may_export(host)),
        });
    }

    /// What may have changed for a collector that cannot be compiled here, in words.
    pub fn possible_change(&self, host: &Host, then: &Inputs) -> Option<String> {
        let exporters = then.exporters.as_ref().filter(|_| self.compiled(host).is_none())?;
        if !exporters.is_complete {
            Some("it was configured before the exports of every host were known".to_owned())
        } else {
            (exporters.fingerprint != self.fingerprint_of_exporters(host))
                .then(|| "the hosts whose exports it collects have changed".to_owned())
        }
    }

    /// As it was, if that cannot be told.
    pub fn collected_by(&self, host: &Host, then: &Inputs) -> Option<Arc<Section>> {
        match self.compiled(host) {
            Some(compiled) => self.section_of(host, &compiled.collected),
            None => then.parts.get(&InputKind::CollectedExports).cloned(),
        }
    }

    /// In words.
    pub fn replaced_exporters(&self, host: &Host) -> impl Iterator<Item = String> {
        let replaced = self.compiled(host).into_iter().flat_map(|it| &it.replaced_exporters);
        replaced.map(|name| format!("it collects from a machine that `{name}` no longer has"))
    }

    fn section_of(&self, host: &Host, exports: &[Export]) -> Option<Arc<Section>> {
        Section::of(&self.reader.key_of(host), by_exporter(exports.iter().map(content)))
    }

    fn may_export(&self, host: &Host) -> bool {
        self.reader
            .steps_of(host)
            .iter()
            .any(|step| step.action.collector().is_some())
    }

    fn nodes(&self) -> Vec<&'a Host> {
        let mut nodes = self.reader.loaded.fleet.sorted();
        nodes.retain(|host| self.may_export(host));
        nodes
    }

    pub fn compiled(&self, host: &Host) -> Option<&Compilation> {
        let compiled = self.compiled.get_or_init(|| {
            let nodes = self.nodes();
            let mut steps = nodes.iter().flat_map(|host| self.reader.steps_of(host));
            let Some(tool) = steps.find_map(|step| step.action.collector()) else {
                return BTreeMap::new();
            };
            tool.compile(self.reader.project, &nodes).unwrap_or_else(|error| {
                let error = self.reader.loaded.redactor().text(&error.message);
                log::debug!(
                    "hosts are judged by all of the tool's code, and collectors by that of the exporters: {error}"
                );
                BTreeMap::new()
            })
        });
        compiled.get(&host.name)
    }

    fn fingerprint_of_exporters(&self, collector: &Host) -> String {
        let all = self.exporters.get_or_init(|| {
            let declared = by_exporter(self.reader.loaded.fleet.exports.iter().map(content));
            let mut all = vec![json!(declared)];
            for node in self.nodes() {
                let inputs = self.reader.of(node);
                let steps = self.reader.steps.iter().filter(|it| it.assignment.is_for(node));
                let code = Section::of(&self.reader.key_of(node), steps.flat_map(|it| it.code.of_tool.clone()));
                let parts: Vec<&str> = inputs
                    .parts
                    .values()
                    .chain(&code)
                    .map(|section| section.fingerprint())
                    .collect();
                all.push(json!([
                    *node.name,
                    node.endpoint(),
                    node.machine().fingerprints(),
                    parts
                ]));
            }
            digest::fingerprint(Value::from(all).to_string())
        });
        self.reader.key_of(collector).fingerprint(all)
    }
}

/// Without the place in the code, which moves with every edit above it.
fn content(export: &Export) -> Value {
    json!({"from": export.from, "type": export.kind, "title": export.title, "parameters": export.parameters})
}

/// A title may be a secret, so a receipt names only the exporter.
fn by_exporter(exports: impl Iterator<Item = Value>) -> ByExporter {
    let mut lists: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for export in exports {
        let exporter = export["from"].as_str().unwrap_or_default().to_owned();
        lists.entry(exporter).or_default().push(canonical(export));
    }
    let mut fingerprints = ByExporter::new();
    for (exporter, mut list) in lists {
        list.sort_unstable();
        fingerprints.insert(exporter, digest::fingerprint(list.concat()));
    }
    fingerprints
}
