//! State formats 1 to 3, up to Terraform 0.11: a list of modules whose resources have flat attributes.

use indexmap::IndexMap;
use serde::Deserialize;

use super::{Instance, Key, Mode, Output, Resource, State};
use crate::base::error::{Result, bail};
use crate::base::json;
use crate::base::json::Raw;

#[derive(Deserialize)]
#[serde(remote = "Self")]
pub struct Module<'a> {
    path: Vec<String>,
    #[serde(borrow, default)]
    outputs: Option<IndexMap<String, Raw<'a>>>,
    #[serde(borrow, default)]
    resources: Option<IndexMap<String, Entry<'a>>>,
}

#[derive(Deserialize)]
#[serde(remote = "Self")]
struct Entry<'a> {
    #[serde(borrow)]
    primary: Option<Object<'a>>,
    /// Format 1 moves a tainted object here.
    #[serde(borrow)]
    tainted: Option<Vec<Object<'a>>>,
}

#[derive(Deserialize)]
struct Object<'a> {
    #[serde(borrow)]
    attributes: Option<Raw<'a>>,
    #[serde(default)]
    tainted: bool,
}

super::budget::entries!(Module, Entry);

impl Module<'_> {
    pub fn has_resources(&self) -> bool {
        self.resources.as_ref().is_some_and(|resources| !resources.is_empty())
    }
}

pub fn convert(modules: Vec<Module<'_>>) -> Result<State<'_>> {
    let mut state = State { is_legacy: true, ..State::default() };
    for module in modules {
        let path = module.path.iter().skip(1).map(|name| format!("module.{name}")).collect::<Vec<_>>().join(".");
        for (name, raw) in module.outputs.into_iter().flatten().filter(|_| path.is_empty()) {
            // Format 1 has the bare string.
            let is_bare = !raw.get().starts_with('{');
            let output = if is_bare { Output { value: Some(raw), sensitive: false } } else { json::parse(raw.get())? };
            state.outputs.insert(name, output);
        }
        for (address, entry) in module.resources.into_iter().flatten() {
            let tainted = entry.tainted.into_iter().flatten().map(|object| Object { tainted: true, ..object });
            if let Some(object) = entry.primary.into_iter().chain(tainted).next() {
                state.resources.push(resource(&path, &address, &object)?);
            }
        }
    }
    Ok(state)
}

fn resource<'a>(module: &str, address: &str, object: &Object<'a>) -> Result<Resource<'a>> {
    let (mode, rest) = address.strip_prefix("data.").map_or((Mode::Managed, address), |rest| (Mode::Data, rest));
    let mut parts = rest.splitn(3, '.');
    let (Some(kind), Some(name)) = (parts.next(), parts.next()) else {
        bail!("`{address}` is not a resource's address"; "restore the state from a backup")
    };
    let key = parts.next().map(|key| key.parse().map_or_else(|_| Key::Name(key.into()), Key::Index));
    let instance =
        Instance { key, attributes_flat: object.attributes, marked_tainted: object.tainted, ..Instance::default() };
    let [module, kind, name] = [module, kind, name].map(|part| part.to_owned().into());
    Ok(Resource { module, mode, kind, name, instances: vec![instance] })
}
