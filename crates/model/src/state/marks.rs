//! Which parts of a resource's attributes Terraform marks sensitive.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_base::secret::MASK;

/// Sorted paths from the top of the attributes, with list indexes as text.
#[derive(Default, Debug)]
pub struct Marks(Vec<Vec<String>>);

#[derive(Deserialize)]
struct StoredStep {
    /// An attribute's name, or an index wrapped with its type.
    value: Value,
}

impl StoredStep {
    fn name(&self) -> String {
        json::unquoted(self.value.get("value").unwrap_or(&self.value))
    }
}

impl Marks {
    fn new(mut paths: Vec<Vec<String>>) -> Self {
        paths.sort_unstable();
        Self(paths)
    }

    /// From a state's `sensitive_attributes`.
    pub fn from_paths(text: &str) -> Result<Self> {
        let stored: Vec<Vec<StoredStep>> = json::parse(text)?;
        let mut paths = Vec::new();
        for path in &stored {
            paths.push(path.iter().map(StoredStep::name).collect());
        }
        Ok(Self::new(paths))
    }

    /// From the tree `sensitive_values` of `show -json`.
    pub fn from_tree(text: &str) -> Result<Self> {
        let mut paths = Vec::new();
        collect_marked(&json::parse(text)?, &mut Vec::new(), &mut paths);
        Ok(Self::new(paths))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The marks as a state's `sensitive_attributes`.
    pub fn to_paths(&self) -> Value {
        let mut paths: Vec<Value> = Vec::new();
        for path in &self.0 {
            paths.push(
                path.iter()
                    .map(|name| json!({"type": "get_attr", "value": name}))
                    .collect(),
            );
        }
        paths.into()
    }

    /// Whether any of the value at `path` is sensitive: it is marked, or holds a mark, or lies within one.
    pub fn touches(&self, path: &[&str]) -> bool {
        if self.is_empty() {
            return false;
        }
        for length in 0..path.len() {
            if self
                .first_from(&path[..length])
                .is_some_and(|mark| mark == &path[..length])
            {
                return true;
            }
        }
        self.first_from(path)
            .is_some_and(|mark| mark.len() >= path.len() && mark[..path.len()] == *path)
    }

    /// The first mark that does not sort before `path`. A resource can have very many.
    fn first_from(&self, path: &[&str]) -> Option<&[String]> {
        let index = self
            .0
            .partition_point(|mark| mark.iter().map(String::as_str).lt(path.iter().copied()));
        self.0.get(index).map(Vec::as_slice)
    }

    /// The attributes with the mask in place of each sensitive part.
    pub fn masked<'a>(&self, attributes: &'a Value) -> Cow<'a, Value> {
        let mut masked = Cow::Borrowed(attributes);
        for path in &self.0 {
            // A path that stops short, as into a set, masks the deepest value that it reaches.
            let pointer = pointer_along(attributes, path);
            let is_absent = pointer.is_empty() && !path.is_empty();
            if is_absent {
                continue;
            }
            if let Some(value) = masked.to_mut().pointer_mut(&pointer)
                && !value.is_null()
            {
                *value = MASK.into();
            }
        }
        masked
    }

    /// Marks the copy that an attribute holds of itself under `key`, as the attribute is marked.
    pub fn follow_copy(&mut self, attribute: &str, key: &str) {
        let within = self.0.iter().filter(|path| path.len() > 1 && path[0] == attribute);
        let mut copies = Vec::from_iter(within.cloned());
        for path in &mut copies {
            path.insert(1, key.to_owned());
        }
        self.0.extend(copies);
        self.0.sort_unstable();
    }

    /// Drops the marks of what was pruned away, which would now stop short and mask its neighbours.
    pub fn follow_pruning(&mut self, whole: &Value, pruned: &Value) {
        self.0
            .retain(|path| pointer_along(whole, path) == pointer_along(pruned, path));
    }
}

/// Adds the path of each `true` in a tree that stands at `path`.
fn collect_marked(tree: &Value, path: &mut Vec<String>, marked: &mut Vec<Vec<String>>) {
    if *tree == true {
        marked.push(path.clone());
    }
    let named = json::members(tree).map(|(key, child)| (key.clone(), child));
    let numbered = json::items(tree)
        .iter()
        .enumerate()
        .map(|(index, child)| (index.to_string(), child));
    for (step, child) in named.chain(numbered) {
        path.push(step);
        collect_marked(child, path, marked);
        path.pop();
    }
}

/// The JSON pointer of as much of a path as exists.
fn pointer_along(mut value: &Value, path: &[String]) -> String {
    let mut pointer = String::new();
    for name in path {
        let step = format!("/{}", name.replace('~', "~0").replace('/', "~1"));
        let Some(deeper) = value.pointer(&step) else { break };
        value = deeper;
        pointer += &step;
    }
    pointer
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(tree: Value) -> Marks {
        Marks::from_tree(&tree.to_string()).unwrap()
    }

    #[test]
    fn a_mark_touches_what_holds_it_and_what_it_holds_but_not_its_neighbours() {
        let marks = marks(json!({"vars": {"db": true, "port": false}}));
        for path in [&["vars"][..], &["vars", "db"], &["vars", "db", "password"]] {
            assert!(marks.touches(path), "{path:?}");
        }
        for path in [&["facts"][..], &["vars", "port"], &["vars", "d"]] {
            assert!(!marks.touches(path), "{path:?}");
        }
    }

    #[test]
    fn a_mark_that_cannot_be_followed_masks_the_deepest_value_that_it_reaches() {
        let attributes = json!({"set": ["a"], "open": 1, "unset": null});
        let masked = marks(json!({"set": {"hash": true}, "absent": true, "unset": true})).masked(&attributes);
        assert_eq!(*masked, json!({"set": "(sensitive)", "open": 1, "unset": null}));
    }
}
