//! Machines that data sources list: what tells them apart, and which of them are the same.

use tfleet_model::state::{Key, address};

use super::copied::Copied;
use super::object::Object;

/// What tells a machine from all others, however many resources and data sources show it.
pub fn cloud_id(kind: &str, id: &str) -> String {
    format!("{} {}", provider_of(kind), id.to_lowercase())
}

/// The last part of a listed machine's id, or its place in the list if that cannot be shown. `None` for a managed one.
pub fn label_of(object: &Object, id: Option<&Copied>) -> Option<String> {
    if !object.is_data_source() {
        return None;
    }
    Some(
        match id.filter(|id| !id.is_sensitive).and_then(|id| id.value.as_str()) {
            Some(id) => id.rsplit('/').next().unwrap_or(id).to_owned(),
            None => format!("{}-{}", object.resource.name, object.member.unwrap_or_default()),
        },
    )
}

/// Outermost first. The order in which data sources show a group's members may change, so a label replaces an index.
pub fn keys_of(object: &Object, label: Option<&str>) -> Vec<String> {
    let is_position = matches!(object.instance.key, Some(Key::Index(_)));
    let label = label.filter(|_| is_position || object.member.is_some());
    let own = object.instance.key.clone().filter(|_| !is_position || label.is_none());
    let of_modules = address::module_segments(&object.resource.module).into_iter();
    let keys = of_modules.filter_map(|module| module.key).chain(own);
    keys.map(|key| key.to_string())
        .chain(label.map(str::to_owned))
        .collect()
}

pub(super) fn provider_of(kind: &str) -> &str {
    kind.split_once('_').map_or(kind, |(provider, _)| provider)
}
