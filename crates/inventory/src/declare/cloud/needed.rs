//! The few attributes of a resource that discovery reads, out of the hundreds that it may have.

use serde_json::{Map, Value};
use tfleet_base::error::Result;
use tfleet_model::state::{Instance, Marks, dynamic};

#[derive(Default)]
pub struct Needed {
    /// Dotted, from the top of the attributes.
    paths: Vec<String>,
    /// The attributes that they start at.
    names: Vec<String>,
}

impl Needed {
    pub(in crate::declare) fn add(&mut self, path: &str) {
        self.paths.push(path.to_owned());
        // An attribute's own name may hold dots.
        for name in [path, first_step(path).0] {
            if !self.names.iter().any(|known| known == name) {
                self.names.push(name.to_owned());
            }
        }
    }

    /// Those of the attributes that the paths start at. `None` stands for all.
    pub fn names(&self) -> Option<&[String]> {
        let takes_all = self.names.iter().any(|name| matches!(name.as_str(), "" | "*"));
        (!takes_all).then_some(&self.names)
    }

    /// The attributes that the paths start at, each of them whole, and which parts of them are sensitive.
    pub fn read(&self, instance: &Instance) -> Result<(Value, Marks)> {
        let names = self.names();
        let is_needed = |name: &str| names.is_none_or(|names| names.iter().any(|known| known == name));
        let mut attributes = instance.attributes_where(is_needed)?;
        let mut marks = instance.marks()?;
        // A path is the same for a plan and a state. One that names the state's wrapper itself works beside the others.
        for (name, value) in attributes.iter_mut().filter(|(_, value)| dynamic::is_wrapper(value)) {
            let names_wrapper =
                |path: &String| first_step(path).0 == name && first_step(first_step(path).1).0 == "value";
            if !self.paths.iter().any(names_wrapper) {
                *value = dynamic::unwrap(value.take());
            } else if let Value::Object(mut members) = value["value"].clone() {
                members.insert("value".to_owned(), value["value"].take());
                *value = members.into();
                marks.follow_copy(name, "value");
            }
        }
        Ok((attributes.into(), marks))
    }

    /// A copy of the attributes that holds only what the paths lead to.
    pub fn prune(&self, attributes: &Value) -> Value {
        prune(attributes, &Vec::from_iter(self.paths.iter().map(String::as_str)))
    }
}

fn first_step(path: &str) -> (&str, &str) {
    path.split_once('.').unwrap_or((path, ""))
}

fn prune(value: &Value, paths: &[&str]) -> Value {
    // A path ends here, so all of the value is needed.
    if paths.contains(&"") {
        return value.clone();
    }
    match value {
        Value::Array(list) => {
            let inner = paths_within_items(paths);
            list.iter().map(|item| prune(item, &inner)).collect()
        }
        Value::Object(map) => {
            let mut kept = Map::new();
            for (key, member) in map {
                let inner = paths_within_member(paths, key);
                if !inner.is_empty() {
                    kept.insert(key.clone(), prune(member, &inner));
                }
            }
            kept.into()
        }
        _ => Value::Null,
    }
}

/// Every item of a list is kept, so that indexes stay right.
fn paths_within_items<'a>(paths: &[&'a str]) -> Vec<&'a str> {
    let mut inner = Vec::new();
    for path in paths {
        let (step, rest) = first_step(path);
        inner.push(rest);
        // It tells a guest's bridge from its other interfaces.
        inner.extend((step == "*").then_some("name"));
        if let Some((tested_key, _)) = step.split_once('=') {
            inner.push(tested_key);
        }
    }
    inner
}

fn paths_within_member<'a>(paths: &[&'a str], key: &str) -> Vec<&'a str> {
    let mut inner = Vec::new();
    for &path in paths {
        let (step, rest) = first_step(path);
        if path == key {
            inner.push("");
        } else if step == key || step == "*" {
            inner.push(rest);
        }
    }
    inner
}
