//! A host as Puppet's external node classifiers describe one.

use serde_json::{Map, Value, json};
use tfleet_base::error::Result;
use tfleet_model::fleet::{Entry, Fleet, Host};

use super::declared;

/// The vars `classes` and `environment` are those keys. `class::name` is a parameter of a listed class,
/// and any other var that Puppet can name is a top-scope variable.
pub fn classify(fleet: &Fleet, host: &Host) -> Result<Value> {
    declared::check(fleet, host)?;
    let mut vars = Entry::to_map(fleet.vars(host));
    let mut classes: Map<String, Value> = match vars.shift_remove(declared::CLASSES).unwrap_or_default() {
        Value::Object(classes) => classes,
        names => tfleet_base::json::strings_in(&names)
            .map(|name| (name.to_owned(), Value::Null))
            .collect(),
    };
    let environment = vars.shift_remove(declared::ENVIRONMENT);
    let mut parameters = Map::new();
    for (key, value) in vars {
        if let Some((class, name)) = key.rsplit_once("::")
            && let Some(class) = classes.get_mut(class)
            && (class.is_null() || class.is_object())
        {
            class[name] = value;
        } else if is_variable_name(&key) {
            parameters.insert(key, value);
        }
    }
    parameters.insert(declared::GROUPS.to_owned(), fleet.group_names(host).into());
    let mut node = json!({"classes": classes, "parameters": parameters});
    if let Some(environment) = environment {
        node["environment"] = environment;
    }
    Ok(node)
}

fn is_variable_name(name: &str) -> bool {
    const RESERVED: [&str; 7] = [
        "facts",
        "trusted",
        "server_facts",
        "name",
        "title",
        "module_name",
        "caller_module_name",
    ];
    !name.starts_with(|c: char| c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED.contains(&name)
}
