//! The output of `terraform show -json`: a tree of modules with one entry for each instance.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::Deserialize;

use super::{Instance, Key, Mode, Output, Resource, State};
use crate::base::json::Raw;

#[derive(Deserialize)]
pub struct Values<'a> {
    #[serde(borrow, default)]
    outputs: IndexMap<String, Output<'a>>,
    #[serde(borrow, default)]
    root_module: Module<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, remote = "Self")]
struct Module<'a> {
    address: String,
    #[serde(borrow)]
    resources: Vec<Entry<'a>>,
    #[serde(borrow)]
    child_modules: Vec<Module<'a>>,
}

#[derive(Deserialize)]
#[serde(remote = "Self")]
struct Entry<'a> {
    #[serde(default)]
    mode: Mode,
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    index: Option<Key>,
    #[serde(borrow)]
    values: Option<Raw<'a>>,
    #[serde(borrow)]
    sensitive_values: Option<Raw<'a>>,
    #[serde(borrow)]
    depends_on: Option<Raw<'a>>,
    #[serde(borrow)]
    deposed_key: Option<Raw<'a>>,
    #[serde(default)]
    tainted: bool,
}

super::budget::entries!(Module, Entry);

pub fn convert(values: Values<'_>) -> State<'_> {
    let mut resources = Vec::new();
    collect(values.root_module, &mut resources);
    State { resources, outputs: values.outputs, bare_values: true, is_legacy: false }
}

fn collect<'a>(module: Module<'a>, resources: &mut Vec<Resource<'a>>) {
    resources.extend(module.resources.into_iter().map(|entry| Resource {
        module: module.address.clone().into(),
        mode: entry.mode,
        kind: entry.kind,
        name: entry.name,
        instances: vec![Instance {
            key: entry.index,
            attributes: entry.values,
            sensitive_values: entry.sensitive_values,
            dependencies: entry.depends_on,
            deposed: entry.deposed_key,
            marked_tainted: entry.tainted,
            ..Instance::default()
        }],
    }));
    module.child_modules.into_iter().for_each(|child| collect(child, resources));
}
