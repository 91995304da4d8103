//! Hides an instance's secrets from a person. Older states record none of a schema's own marks, so names count too.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_base::secret::{MASK, is_named_like_a_secret};

use super::{Instance, Resource};

/// Shorter text may occur in an id by chance.
const SHORTEST_PART_OF_ID: usize = 6;

/// Masks what Terraform marks, what is named like a secret, and copies of either elsewhere in the instance.
pub fn mask_secrets(resource: &Resource, instance: &Instance, attributes: &Value) -> Result<Value> {
    let mut masked = instance.marks()?.masked(attributes).into_owned();
    mask_where(&mut masked, &|name, value| {
        let can_hold_secret = value.is_array() || value.as_str().is_some_and(|text| !text.is_empty());
        can_hold_secret && is_secret_attribute(&resource.kind, name)
    });

    // `terraform_data` copies its input to its output, and not the marks.
    let secrets = masked_texts(attributes, &masked);
    mask_where(&mut masked, &|name, value| {
        let Some(text) = value.as_str() else { return false };
        secrets.contains(text) || name == "id" && is_made_of_any(text, &secrets)
    });
    Ok(masked)
}

fn is_secret_attribute(resource_type: &str, name: &str) -> bool {
    let is_known_secret = matches!(
        (resource_type, name),
        ("random_password", "result" | "bcrypt_hash")
            | ("local_sensitive_file", "content" | "content_base64")
            | ("docker_container", "env")
    );
    is_known_secret || is_named_like_a_secret(name)
}

/// The texts that occur less often after the masking than before it.
fn masked_texts<'a>(before: &'a Value, after: &Value) -> HashSet<&'a str> {
    let mut times_masked: HashMap<&str, isize> = HashMap::new();
    for text in json::strings_in(before) {
        *times_masked.entry(text).or_default() += 1;
    }
    for text in json::strings_in(after) {
        if let Some(times) = times_masked.get_mut(text) {
            *times -= 1;
        }
    }
    times_masked.retain(|text, times| !text.is_empty() && *times > 0);
    times_masked.into_keys().collect()
}

/// An id is often put together from other attributes.
fn is_made_of_any(id: &str, secrets: &HashSet<&str>) -> bool {
    secrets
        .iter()
        .any(|secret| secret.len() >= SHORTEST_PART_OF_ID && id.contains(secret))
}

/// `is_secret` gets each value with its name, which is empty in a list.
fn mask_where(value: &mut Value, is_secret: &impl Fn(&str, &Value) -> bool) {
    let children: Vec<(&str, &mut Value)> = match value {
        Value::Array(list) => list.iter_mut().map(|item| ("", item)).collect(),
        Value::Object(map) => map.iter_mut().map(|(name, item)| (name.as_str(), item)).collect(),
        _ => return,
    };
    for (name, child) in children {
        if is_secret(name, child) {
            *child = MASK.into();
        } else {
            mask_where(child, is_secret);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn masked(kind: &str, attributes: Value) -> Value {
        let resource = Resource {
            module: String::new(),
            mode: Default::default(),
            kind: kind.to_owned(),
            name: "a".to_owned(),
            provider: None,
            instances: Vec::new(),
        };
        mask_secrets(&resource, &Instance::default(), &attributes).unwrap()
    }

    #[test]
    fn a_secret_name_masks_text_and_lists_but_not_an_empty_value_or_a_switch() {
        let attributes = json!({"db": {"Password": "p", "token": ["t"], "secret": "", "get_password": false}});
        let expected = json!({"db": {"Password": MASK, "token": MASK, "secret": "", "get_password": false}});
        assert_eq!(masked("any", attributes), expected);
    }

    #[test]
    fn a_copy_of_a_secret_and_an_id_made_of_one_are_masked() {
        let attributes = json!({"result": "hunter2", "copy": ["hunter2"], "id": "user:hunter2", "note": "a hunter2"});
        let expected = json!({"result": MASK, "copy": [MASK], "id": MASK, "note": "a hunter2"});
        assert_eq!(masked("random_password", attributes), expected);
    }

    #[test]
    fn a_short_secret_does_not_mask_an_id_that_holds_it_by_chance() {
        assert_eq!(
            masked("any", json!({"token": "12345", "id": "i-123456"}))["id"],
            "i-123456"
        );
    }

    #[test]
    fn the_result_of_another_type_is_no_secret() {
        assert_eq!(
            masked("random_string", json!({"result": "abc"})),
            json!({"result": "abc"})
        );
    }
}
