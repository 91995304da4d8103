//! Terraform's variables in the history: the values of those that are no secrets, and the names of the others.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tfleet_base::error::{At, Result};
use tfleet_base::redactor::Redactor;
use tfleet_base::secret::{is_named_like_a_secret, without_credentials};
use tfleet_config::tfcode;
use tfleet_config::tfcode::Folder;
use tfleet_inventory::terraform::Driver;
use tfleet_model::plan::Plan;

/// Besides those that any attribute is judged by. A variable that is wrongly taken for a secret is only asked for again.
const SECRET_ENDINGS: [&str; 4] = ["_key", "apikey", "credentials", "_pat"];

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Variables {
    pub values: Map<String, Value>,
    /// Those that were left to their defaults are not among them.
    pub secret: BTreeSet<String>,
}

pub fn is_secret(plan: &Plan, redactor: &Redactor, name: &str, text: &str) -> bool {
    plan.hides_variable(name)
        || is_named_like_a_secret(name)
        || redactor.finds_secret(text)
        || redactor.is_part_of_secret(text)
        || without_credentials(text) != text
}

impl Variables {
    pub fn of(plan: &Plan, driver: &Driver) -> Result<Self> {
        let mut given = plan.variables();
        // Terragrunt works its inputs out anew each time, and gives Terraform those too.
        if driver.program.is_terragrunt() {
            let assigned = tfcode::assigned(&driver.folder, &given)?;
            given.retain(|name, _| assigned.contains_key(name));
        }
        // A provider's settings are often credentials, and no state holds them.
        let of_providers = plan.variables_of_providers();
        let mut variables = Self::default();
        for (name, value) in given {
            let is_secret =
                of_providers.contains(name.as_str()) || holds_secret(plan, &driver.redactor, &name, &name, &value);
            if !is_secret {
                variables.values.insert(name, value);
            } else if *plan.default_of(&name) != value {
                variables.secret.insert(name);
            }
        }
        Ok(variables)
    }

    /// The values for the code in `then`. A secret has the value that it has `today`, or else is asked for.
    pub fn completed(
        &self,
        then: &Folder,
        today: &Map<String, Value>,
        ask: impl Fn(&str) -> Result<String>,
    ) -> Result<Map<String, Value>> {
        let mut values = self.values.clone();
        for (name, declaration) in tfcode::declarations(&then.dir)? {
            // No plan holds an ephemeral one.
            let is_ephemeral = declaration["ephemeral"] == true;
            let is_needed = self.secret.contains(&name) || (is_ephemeral && declaration.get("default").is_none());
            let value = match today.get(&name) {
                Some(value) if is_needed || is_ephemeral => value.clone(),
                None if is_needed => ask(&name)?.into(),
                _ => continue,
            };
            values.insert(
                name.clone(),
                typed(value, &declaration).at(format_args!("the variable `{name}`"))?,
            );
        }
        Ok(values)
    }
}

/// `key` is the variable's name, or that of the member which has the value.
fn holds_secret(plan: &Plan, redactor: &Redactor, variable: &str, key: &str, value: &Value) -> bool {
    let is_named_so = is_named_like_a_secret(key) || SECRET_ENDINGS.iter().any(|it| key.to_lowercase().ends_with(it));
    plan.hides_variable(variable)
        || is_named_so
        || match value {
            Value::String(text) => is_secret(plan, redactor, variable, text),
            Value::Array(items) => items
                .iter()
                .any(|item| holds_secret(plan, redactor, variable, key, item)),
            Value::Object(members) => members
                .iter()
                .any(|(key, member)| holds_secret(plan, redactor, variable, key, member)),
            _ => false,
        }
}

/// Terraform reads text from the command line or the environment as code, where the variable is no string.
fn typed(value: Value, declaration: &Value) -> Result<Value> {
    let kind = declaration["type"].as_str().unwrap_or("string");
    let is_collection = ["list", "set", "map", "object", "tuple"]
        .iter()
        .any(|it| kind.contains(it));
    match value {
        Value::String(text) if is_collection => {
            Ok(tfcode::parse(&format!("value = {text}\n"), &hcl::eval::Context::new())?["value"].take())
        }
        value => Ok(value),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_found_by_its_mark_its_name_or_its_value_at_any_depth() {
        let plan = json!({"variables": {"a": {}, "marked": {}}, "configuration": {"root_module": {"variables": {"marked": {"sensitive": true}}}}});
        let (plan, redactor) = (serde_json::from_value(plan).unwrap(), Redactor::new(["hunter22"]));
        for (name, value, expected) in [
            ("a", json!({"image": "v2", "sizes": [1, 2]}), false),
            ("marked", json!(7), true),
            ("a", json!({"db": {"password": 1234}}), true),
            ("a", json!([{"api_key": "x"}]), true),
            ("a", json!(["root:hunter22"]), true),
            ("a", json!("postgres://me:x@db"), true),
        ] {
            assert_eq!(holds_secret(&plan, &redactor, name, name, &value), expected, "{value}");
        }
    }

    #[test]
    fn text_becomes_a_collection_only_where_the_type_is_one() {
        let of_type = |kind: &str| typed(json!("[1]"), &json!({"type": kind})).unwrap();
        assert_eq!(
            [of_type("${string}"), of_type("${list(number)}")],
            [json!("[1]"), json!([1])]
        );
    }
}
