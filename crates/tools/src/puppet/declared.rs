//! The vars that mean something to Puppet itself.

use std::collections::BTreeMap;

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::{bail, json};
use tfleet_model::fleet::{Fleet, Host};

pub const CLASSES: &str = "classes";
pub const ENVIRONMENT: &str = "environment";
pub const EXTENSIONS: &str = "extension_requests";
pub const ALT_NAMES: &str = "dns_alt_names";
pub const GROUPS: &str = "tfleet_groups";

pub fn is_environment_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A certificate holds only text.
pub fn extensions(declared: Option<&Value>) -> BTreeMap<String, String> {
    let members = declared
        .into_iter()
        .flat_map(json::members)
        .filter(|(_, value)| !value.is_null());
    members
        .map(|(name, value)| (name.clone(), json::unquoted(value)))
        .collect()
}

/// Refuses those that have the wrong form.
pub fn check(fleet: &Fleet, host: &Host) -> Result<()> {
    let is_list_of_names = |value: &Value| value.as_array().is_some_and(|names| names.iter().all(Value::is_string));
    for name in [CLASSES, EXTENSIONS, ALT_NAMES] {
        let Some(var) = fleet.var(host, name).filter(|var| !var.value.is_null()) else {
            continue;
        };
        let (is_right, example) = match name {
            CLASSES => (
                is_list_of_names(&var.value) || var.value.is_object(),
                r#"["role::web"]"#,
            ),
            EXTENSIONS => (var.value.is_object(), r#"{ pp_role = "web" }"#),
            _ => (is_list_of_names(&var.value), r#"["www.example.com"]"#),
        };
        if !is_right {
            bail!("{}: Puppet cannot use the var `{name}` of {}", var.origin, host.name; "write it like {example}");
        }
    }
    Ok(())
}
