//! The few attributes of a resource that discovery reads, out of the hundreds that it may have.

use serde_json::Value;

use crate::base::error::Result;
use crate::state::Instance;

#[derive(Default)]
pub struct Needed<'a> {
    /// Dotted, from the top of the attributes.
    paths: Vec<&'a str>,
    /// The attributes that they start at.
    names: Vec<&'a str>,
}

impl<'a> Needed<'a> {
    pub(super) fn add(&mut self, path: &'a str) {
        self.paths.push(path);
        // An attribute's own name may hold dots.
        for name in [path, first_step(path).0] {
            if !self.names.contains(&name) {
                self.names.push(name);
            }
        }
    }

    /// The attributes that the paths start at, each of them whole.
    pub fn read(&self, instance: &Instance) -> Result<Value> {
        let takes_all = self.names.iter().any(|name| matches!(*name, "" | "*"));
        Ok(instance.attributes_where(|name| takes_all || self.names.contains(&name))?.into())
    }

    /// A copy of the attributes that holds only what the paths lead to.
    pub fn prune(&self, attributes: &Value) -> Value {
        prune(attributes, &self.paths)
    }
}

fn first_step(path: &str) -> (&str, &str) {
    path.split_once('.').unwrap_or((path, ""))
}

fn prune(value: &Value, paths: &[&str]) -> Value {
    if paths.contains(&"") {
        return value.clone();
    }
    let split: Vec<_> = paths.iter().copied().map(first_step).collect();
    match value {
        Value::Array(list) => {
            let tested = split.iter().filter_map(|(step, _)| Some(step.split_once('=')?.0));
            let inner: Vec<&str> = split.iter().map(|(_, rest)| *rest).chain(tested).collect();
            list.iter().map(|member| prune(member, &inner)).collect()
        }
        Value::Object(map) => {
            let kept = map.iter().filter_map(|(key, child)| {
                let inner = split.iter().filter(|(step, _)| step == key || *step == "*").map(|(_, rest)| *rest);
                let inner: Vec<&str> = inner.chain(paths.contains(&key.as_str()).then_some("")).collect();
                (!inner.is_empty()).then(|| (key.clone(), prune(child, &inner)))
            });
            kept.collect()
        }
        _ => Value::Null,
    }
}
