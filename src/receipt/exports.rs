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
use tfleet_rollout::Basis;
use tfleet_tools::exports;

use super::format::{Exporters, InputKind, Inputs};
use super::inputs::InputReader;
use super::section::{Section, canonical};

/// Fingerprints by the exporting host. Exports that Terraform declares without one are under the empty name.
type ByExporter = BTreeMap<String, String>;

/// The exports at one moment. A step that publishes some ends it.
pub struct CurrentExports<'a> {
    reader: &'a InputReader<'a>,
    shown: ByExporter,
    /// By the collecting host. It takes a compilation, and is empty where that cannot be done.
    collected: OnceCell<BTreeMap<HostName, Vec<Export>>>,
    exporters: OnceCell<String>,
}

impl<'a> CurrentExports<'a> {
    pub fn read(reader: &'a InputReader<'a>) -> Result<Self> {
        let shared = exports::shared(reader.project, &reader.loaded)?.unwrap_or_default();
        Ok(Self {
            reader,
            shown: by_exporter(json::items(&shared).iter().cloned()),
            collected: OnceCell::new(),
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

    /// In words, what has changed since the host was built from `then`, as far as a basis looks.
    pub fn changes_by(&self, basis: Basis, host: &Host, then: &Inputs) -> Vec<String> {
        let is_shown_the_same = || then.parts.get(&InputKind::ShownExports) == self.shown_to(host).as_ref();
        match basis {
            Basis::Receipt => Vec::new(),
            Basis::Watched
                if then.has_other_peers(&self.reader.of(host), |peer| self.reader.is_watching(host, peer)) =>
            {
                vec!["a host that it watches has changed".to_owned()]
            }
            Basis::Watched => Vec::new(),
            Basis::Peers => self.changes_by_others(host, then),
            Basis::Exports {
                were_compiled_together: true,
            } if is_shown_the_same() => Vec::new(),
            Basis::Exports { .. } => self.known_changes(host, then),
            Basis::Inputs => self.changes(host, then),
        }
    }

    /// In words, what has or may have changed since the host was built from `then`.
    pub fn changes(&self, host: &Host, then: &Inputs) -> Vec<String> {
        let mut reasons = self.known_changes(host, then);
        if let Some(exporters) = &then.exporters
            && reasons.is_empty()
            && !self.collected().contains_key(&*host.name)
        {
            if !exporters.is_complete {
                reasons.push("it was configured before the exports of every host were known".to_owned());
            } else if exporters.fingerprint != self.fingerprint_of_exporters(host) {
                reasons.push("the hosts whose exports it collects have changed".to_owned());
            }
        }
        reasons
    }

    /// The same without what may have changed.
    fn known_changes(&self, host: &Host, then: &Inputs) -> Vec<String> {
        let mut now = self.reader.of(host);
        now.set(InputKind::ShownExports, self.shown_to(host));
        if then.exporters.is_some() {
            let collected = match self.collected().get(&*host.name) {
                Some(exports) => self.section_of(host, exports),
                None => then.parts.get(&InputKind::CollectedExports).cloned(),
            };
            now.set(InputKind::CollectedExports, collected);
        }
        then.changes(&now, &host.name)
    }

    /// Those of them that come from other hosts.
    fn changes_by_others(&self, host: &Host, then: &Inputs) -> Vec<String> {
        let (mut then, now) = (then.clone(), self.reader.of(host));
        for part in [
            InputKind::Vars,
            InputKind::Facts,
            InputKind::Groups,
            InputKind::Steps,
            InputKind::Code,
            InputKind::OwnCode,
        ] {
            then.set(part, now.parts.get(&part).cloned());
        }
        self.known_changes(host, &then)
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

    fn collected(&self) -> &BTreeMap<HostName, Vec<Export>> {
        self.collected.get_or_init(|| {
            let nodes = self.nodes();
            let mut steps = nodes.iter().flat_map(|host| self.reader.steps_of(host));
            let Some(tool) = steps.find_map(|step| step.action.collector()) else {
                return BTreeMap::new();
            };
            tool.collected_exports(self.reader.project, &nodes)
                .unwrap_or_else(|error| {
                    let error = self.reader.loaded.redactor().text(&error.message);
                    log::debug!("collectors are judged by the inputs of the exporters: {error}");
                    BTreeMap::new()
                })
        })
    }

    fn fingerprint_of_exporters(&self, collector: &Host) -> String {
        let all = self.exporters.get_or_init(|| {
            let declared = by_exporter(self.reader.loaded.fleet.exports.iter().map(content));
            let mut all = vec![json!(declared)];
            for node in self.nodes() {
                let inputs = self.reader.of(node);
                let parts: Vec<&str> = inputs.parts.values().map(|section| section.fingerprint()).collect();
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
