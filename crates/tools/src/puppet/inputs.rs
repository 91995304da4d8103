//! What a node is built from: its catalog, the files that the catalog names, and the plugins that apply it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde_json::{Map, Value, json};
use tfleet_base::parallel::lock;
use tfleet_base::{digest, json};
use tfleet_model::fleet::{self, Host};
use tfleet_model::reads::Items;

use super::bundle::module_source;
use super::compiler::Compilers;
use super::node::MACHINE_FACT;
use super::view::text;
use super::{Compiled, Session};
use crate::exports::Facts;
use crate::tool::Code;
use crate::tool::code::fingerprint;

const CONTAINERS: [&str; 3] = ["Stage", "Class", "Node"];
/// The only parameters of a container that reach the host.
const RELATIONSHIPS: [&str; 7] = ["before", "require", "notify", "subscribe", "stage", "noop", "schedule"];

pub fn note_machine(facts: &mut Facts, host: &Host) {
    let machine = json!({"endpoint": host.endpoint(), "parts": host.machine().fingerprints()});
    facts.insert(MACHINE_FACT.to_owned(), machine);
}

pub fn are_of_other_machine(facts: &Facts, host: &Host) -> bool {
    facts.get(MACHINE_FACT).is_some_and(|then| {
        let parts = Vec::from_iter(json::items(&then["parts"]).iter().map(json::unquoted));
        then["endpoint"] != json!(host.endpoint()) || fleet::is_replaced(&parts, &host.machine().fingerprints())
    })
}

pub struct CatalogInputs<'a> {
    session: &'a Session<'a>,
    compilers: &'a Compilers,
    /// The fingerprints of files and folders.
    trees: Mutex<HashMap<PathBuf, Option<String>>>,
}

impl<'a> CatalogInputs<'a> {
    pub fn new(session: &'a Session<'a>, compilers: &'a Compilers) -> Self {
        Self {
            session,
            compilers,
            trees: Mutex::default(),
        }
    }

    /// What it collects is an input of its own.
    pub fn of(&self, compiled: &Compiled) -> Items {
        let catalog = compiled.catalog.get();
        let has_deferred = catalog.contains(r#""Deferred""#);
        let catalog: Value = json::parse(catalog).unwrap_or_default();
        let collected = BTreeSet::from_iter(compiled.collected_exports().iter().map(|it| it.reference()));
        let (mut items, mut files, mut types) = (Items::new(), BTreeMap::new(), BTreeSet::new());
        for resource in json::items(&catalog["resources"]) {
            let (kind, title) = (text(resource, "type"), text(resource, "title"));
            let reference = format!("{kind}[{title}]");
            let mut parameters: Map<String, Value> = resource["parameters"].as_object().cloned().unwrap_or_default();
            parameters.retain(|name, _| !CONTAINERS.contains(&kind) || RELATIONSHIPS.contains(&name.as_str()));
            let only_holds_others = CONTAINERS.contains(&kind) && parameters.is_empty();
            if !only_holds_others && !collected.contains(&reference) {
                items.push((
                    self.session.redactor().text(&reference),
                    json!([title, parameters]).to_string(),
                ));
            }
            for source in json::strings_in(&resource["parameters"]["source"]) {
                files.extend(self.module_file(source).map(|content| (source.to_owned(), content)));
            }
            types.insert(kind.to_lowercase());
        }
        for export in &compiled.exported {
            let name = self
                .session
                .redactor()
                .text(&format!("the export {}", export.shown_reference()));
            items.push((name, json!([export.title, export.parameters, export.tags]).to_string()));
        }
        files.extend(self.plugins(&types, has_deferred));
        items.extend(files);
        items
    }

    fn module_file(&self, source: &str) -> Option<String> {
        let (module, file) = module_source(source)?;
        self.tree(&self.compilers.modules.get(module)?.join("files").join(file))
    }

    /// The facts of every module, and the code of those that have a type or a provider which the catalog uses. The
    /// system's modules differ between computers.
    fn plugins(&self, types: &BTreeSet<String>, has_deferred: bool) -> Items {
        let mut items = Items::new();
        for (module, dir) in &self.compilers.modules {
            if self.compilers.is_of_system(dir) {
                continue;
            }
            let serves = |kind: &String| {
                let paths = [
                    format!("lib/puppet/type/{kind}.rb"),
                    format!("lib/puppet/provider/{kind}"),
                ];
                paths.iter().any(|path| dir.join(path).exists())
            };
            let code = if has_deferred || types.iter().any(serves) {
                "lib"
            } else {
                "lib/facter"
            };
            for part in [code, "facts.d"] {
                items.extend(
                    self.tree(&dir.join(part))
                        .map(|content| (format!("{part} of the module `{module}`"), content)),
                );
            }
        }
        items
    }

    fn tree(&self, root: &Path) -> Option<String> {
        let read = || {
            let mut code = Code::new(self.session.project);
            let start = code.shortest(root);
            code.add(root);
            let describe = |file: &PathBuf| {
                let content = fingerprint(&self.session.project.absolute(file)).unwrap_or_default();
                format!("{:?} {content}", file.strip_prefix(&start).unwrap_or(file))
            };
            (!code.files.is_empty()).then(|| digest::fingerprint(String::from_iter(code.files.iter().map(describe))))
        };
        lock(&self.trees).entry(root.to_owned()).or_insert_with(read).clone()
    }
}
