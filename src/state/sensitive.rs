//! Which parts of a resource's attributes Terraform marks sensitive.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Instance, Resource};
use crate::error::Result;
use crate::text;

/// Paths from the top of the attributes, with list indexes as text.
#[derive(Default, Debug)]
pub struct Marks(Vec<Vec<String>>);

#[derive(Deserialize)]
struct Step {
    /// An attribute's name, or an index wrapped with its type.
    value: Value,
}

impl Marks {
    /// From a state's `sensitive_attributes`.
    pub fn from_paths(json: &str) -> Result<Self> {
        let name = |step: Step| match step.value.get("value").unwrap_or(&step.value) {
            Value::String(name) => name.clone(),
            index => index.to_string(),
        };
        let paths: Vec<Vec<Step>> = text::from_json(json)?;
        Ok(Self(paths.into_iter().map(|path| path.into_iter().map(name).collect()).collect()))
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
        Ok(Self(paths(&text::from_json(json)?)))
    }

    /// The marks as a state's `sensitive_attributes`.
    pub fn to_paths(&self) -> Value {
        let step = |name| json!({"type": "get_attr", "value": name});
        self.0.iter().map(|path| path.iter().map(step).collect::<Value>()).collect()
    }

    /// Whether any of the value at `path` is sensitive.
    pub fn touches(&self, path: &[&str]) -> bool {
        self.0.iter().any(|marked| marked.iter().zip(path).all(|(a, b)| a == b))
    }

    /// Replaces each sensitive part of `attributes` with `mask`.
    pub fn mask(&self, attributes: &mut Value, mask: &str) {
        for path in &self.0 {
            let mut value = &mut *attributes;
            // A path that leads nowhere, as into a set, masks the deepest value that it reaches.
            for step in path {
                let pointer = format!("/{}", step.replace('~', "~0").replace('/', "~1"));
                if value.pointer(&pointer).is_none() {
                    break;
                }
                value = value.pointer_mut(&pointer).expect("it was just found");
            }
            if !value.is_null() {
                *value = mask.into();
            }
        }
    }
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

/// Masks what Terraform marks, what is named like a secret, and copies of either elsewhere in the instance.
pub fn mask_secrets(resource: &Resource, instance: &Instance, attributes: &mut Value, mask: &str) -> Result<()> {
    fn by_name(value: &mut Value, is_secret: &impl Fn(&str) -> bool, mask: &str) {
        match value {
            Value::Array(list) => list.iter_mut().for_each(|item| by_name(item, is_secret, mask)),
            Value::Object(map) => map.iter_mut().for_each(|(name, item)| match item {
                Value::String(_) | Value::Array(_) if is_secret(&name.to_lowercase()) && *item != "" => {
                    *item = mask.into()
                }
                _ => by_name(item, is_secret, mask),
            }),
            _ => {}
        }
    }
    fn texts<'a>(value: &'a mut Value, found: &mut Vec<&'a mut String>) {
        match value {
            Value::String(text) => found.push(text),
            Value::Array(list) => list.iter_mut().for_each(|item| texts(item, found)),
            Value::Object(map) => map.values_mut().for_each(|item| texts(item, found)),
            _ => {}
        }
    }

    let own: &[&str] = match &*resource.kind {
        "random_password" => &["result", "bcrypt_hash"],
        "local_sensitive_file" => &["content", "content_base64"],
        "docker_container" => &["env"],
        _ => &[],
    };
    let mut original = attributes.clone();
    instance.marks()?.mask(attributes, mask);
    by_name(attributes, &|name| own.contains(&name) || SECRET_NAMES.iter().any(|ending| name.ends_with(ending)), mask);

    // `terraform_data` copies its input to its output, and not the marks. A text that now occurs less often was masked.
    let (mut before, mut after) = (Vec::new(), Vec::new());
    texts(&mut original, &mut before);
    texts(attributes, &mut after);
    let mut masked: std::collections::HashMap<&str, isize> = std::collections::HashMap::new();
    before.iter().for_each(|text| *masked.entry(text).or_default() += 1);
    after.iter().for_each(|text| masked.get_mut(text.as_str()).into_iter().for_each(|times| *times -= 1));
    for text in
        after.into_iter().filter(|text| !text.is_empty() && masked.get(text.as_str()).is_some_and(|&times| times > 0))
    {
        mask.clone_into(text);
    }
    Ok(())
}
