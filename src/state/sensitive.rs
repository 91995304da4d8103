//! Which parts of a resource's attributes Terraform marks sensitive.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Instance, Resource};
use crate::base::error::Result;
use crate::base::json;

/// Sorted paths from the top of the attributes, with list indexes as text.
#[derive(Default, Debug)]
pub struct Marks(Vec<Vec<String>>);

#[derive(Deserialize)]
struct Step {
    /// An attribute's name, or an index wrapped with its type.
    value: Value,
}

impl Marks {
    fn new(mut paths: Vec<Vec<String>>) -> Self {
        paths.sort_unstable();
        Self(paths)
    }

    /// From a state's `sensitive_attributes`.
    pub fn from_paths(json: &str) -> Result<Self> {
        let name = |step: Step| match step.value.get("value").unwrap_or(&step.value) {
            Value::String(name) => name.clone(),
            index => index.to_string(),
        };
        let paths: Vec<Vec<Step>> = json::parse(json)?;
        Ok(Self::new(paths.into_iter().map(|path| path.into_iter().map(name).collect()).collect()))
    }

    /// From the tree `sensitive_values` of `show -json`.
    pub fn from_tree(json: &str) -> Result<Self> {
        fn paths(tree: &Value) -> Vec<Vec<String>> {
            let under = |step: String, child| paths(child).into_iter().map(move |p| [vec![step.clone()], p].concat());
            match tree {
                Value::Bool(true) => vec![Vec::new()],
                Value::Object(map) => map.iter().flat_map(|(key, child)| under(key.clone(), child)).collect(),
                Value::Array(list) => list.iter().enumerate().flat_map(|(i, c)| under(i.to_string(), c)).collect(),
                _ => Vec::new(),
            }
        }
        Ok(Self::new(paths(&json::parse(json)?)))
    }

    /// The marks as a state's `sensitive_attributes`.
    pub fn to_paths(&self) -> Value {
        let step = |name| json!({"type": "get_attr", "value": name});
        self.0.iter().map(|path| path.iter().map(step).collect::<Value>()).collect()
    }

    /// Whether any of the value at `path` is sensitive.
    pub fn touches(&self, path: &[&str]) -> bool {
        // A mark on the way down or below the end is the first in order from some start of the path.
        (0..=path.len()).any(|length| {
            let first =
                self.0.partition_point(|marked| marked.iter().map(String::as_str).lt(path[..length].iter().copied()));
            self.0.get(first).is_some_and(|marked| marked.iter().zip(path).all(|(a, b)| a == b))
        })
    }

    /// The attributes with `mask` in place of each sensitive part.
    pub fn masked<'a>(&self, attributes: &'a Value, mask: &str) -> Cow<'a, Value> {
        let mut masked = Cow::Borrowed(attributes);
        for path in &self.0 {
            // A path that stops short, as into a set, masks the deepest value that it reaches.
            let pointer = reach(attributes, path);
            let is_absent = pointer.is_empty() && !path.is_empty();
            if !is_absent && let Some(value) = masked.to_mut().pointer_mut(&pointer).filter(|value| !value.is_null()) {
                *value = mask.into();
            }
        }
        masked
    }

    /// Drops the marks of what was pruned away, which would now stop short and mask its neighbours.
    pub fn follow_pruning(&mut self, whole: &Value, pruned: &Value) {
        self.0.retain(|path| reach(whole, path) == reach(pruned, path));
    }
}

/// The JSON pointer of as much of a path as exists.
fn reach(mut value: &Value, path: &[String]) -> String {
    let mut pointer = String::new();
    for step in path.iter().map(|step| format!("/{}", step.replace('~', "~0").replace('/', "~1"))) {
        let Some(deeper) = value.pointer(&step) else { break };
        (value, pointer) = (deeper, pointer + &step);
    }
    pointer
}

/// Endings of the names that providers give to secrets. Older states record none of a schema's own marks.
const SECRET_NAMES: [&str; 16] = [
    "password",
    "passwd",
    "_pass",
    "passphrase",
    "secret",
    "token",
    "private_key",
    "private_key_pem",
    "private_key_openssh",
    "private_key_pem_pkcs8",
    "access_key",
    "secret_key",
    "secret_string",
    "user_data",
    "user_data_base64",
    "custom_data",
];

const SHORTEST_PART_OF_ID: usize = 6;

pub fn is_named_like_a_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_NAMES.iter().any(|ending| name.ends_with(ending))
}

/// Masks what Terraform marks, what is named like a secret, and copies of either elsewhere in the instance.
pub fn mask_secrets(resource: &Resource, instance: &Instance, attributes: &Value, mask: &str) -> Result<Value> {
    let own: &[&str] = match &*resource.kind {
        "random_password" => &["result", "bcrypt_hash"],
        "local_sensitive_file" => &["content", "content_base64"],
        "docker_container" => &["env"],
        _ => &[],
    };
    let is_secret = |name: &str| own.contains(&name) || is_named_like_a_secret(name);
    let mut masked = instance.marks()?.masked(attributes, mask).into_owned();
    mask_where(&mut masked, mask, &|name, value| {
        (value.is_string() || value.is_array()) && value != "" && is_secret(name)
    });

    // `terraform_data` copies its input to its output, and not the marks. A text that now occurs less often was masked.
    let mut lost: HashMap<&str, usize> = HashMap::new();
    json::strings_in(attributes).filter(|text| !text.is_empty()).for_each(|text| *lost.entry(text).or_default() += 1);
    for text in json::strings_in(&masked) {
        if let Some(times) = lost.get_mut(text) {
            *times = times.saturating_sub(1);
        }
    }
    lost.retain(|_, times| *times > 0);
    // An id is often made of other attributes.
    let is_in_id = |id: &str| lost.keys().any(|secret| secret.len() >= SHORTEST_PART_OF_ID && id.contains(secret));
    mask_where(&mut masked, mask, &|name, value| {
        value.as_str().is_some_and(|text| lost.contains_key(text) || name == "id" && is_in_id(text))
    });
    Ok(masked)
}

/// `is_secret` gets each value with its name, which is empty in a list.
fn mask_where(value: &mut Value, mask: &str, is_secret: &impl Fn(&str, &Value) -> bool) {
    let visit = |name: &str, item: &mut Value| match is_secret(name, item) {
        true => *item = mask.into(),
        false => mask_where(item, mask, is_secret),
    };
    match value {
        Value::Array(list) => list.iter_mut().for_each(|item| visit("", item)),
        Value::Object(map) => map.iter_mut().for_each(|(name, item)| visit(name, item)),
        _ => {}
    }
}
