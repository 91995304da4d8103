//! Attributes that become a host's facts, vars and login, each as sensitive as it was in the state.

use std::borrow::Cow;

use serde_json::Value;
use tfleet_base::json;
use tfleet_base::secret::is_named_like_a_secret;
use tfleet_config::{Alternative, MachineType, ValuePath, Windows};
use tfleet_model::fleet::{Entry, Origin, Secrets, Sensitivity, unknown};

use super::joins::{JoinIndex, Lookup};
use super::object::Object;
use super::path::{is_set, text};
use crate::declare::builder::marked_entry;

#[derive(Clone)]
pub struct Copied {
    pub value: Value,
    pub is_sensitive: bool,
}

impl Copied {
    pub fn entry(&self, key: impl Into<Cow<'static, str>>, origin: &Origin, priority: i32) -> Entry {
        marked_entry(
            key,
            self.value.clone(),
            origin,
            priority,
            Sensitivity::marked_if(self.is_sensitive),
        )
    }
}

/// One machine, both as it is and as a person may see it.
#[derive(Clone, Copy)]
pub struct Copier<'a> {
    pub shown: Lookup<'a>,
    pub masked: Lookup<'a>,
}

impl<'a> Copier<'a> {
    pub fn new(index: &'a JoinIndex, machine: &'a Object) -> Self {
        Self {
            shown: Lookup::new(index, machine, Secrets::Shown),
            masked: Lookup::new(index, machine, Secrets::Masked),
        }
    }

    /// The value at a path, whole. It is a list if the path has a `*` or a join has several matches.
    pub fn value(self, path: &'a ValuePath) -> Option<Copied> {
        for alternative in &path.alternatives {
            let found = self.shown.values(alternative);
            let set: Vec<&Value> = found.iter().copied().filter(|value| is_set(value)).collect();
            let value = match set[..] {
                [] => continue,
                [only] if !alternative.fans_out() => only.clone(),
                _ => set.into_iter().cloned().collect(),
            };
            // Older states record none of a schema's own marks, so names count too.
            let is_sensitive = self.masked.values(alternative) != found
                || leads_through_secret_name(alternative)
                || holds_secret_name(&value);
            return Some(Copied { value, is_sensitive });
        }
        None
    }

    pub fn text(self, path: &'a ValuePath) -> Option<Copied> {
        let shown = self.shown.text(path)?;
        Some(Copied {
            is_sensitive: self.masked.text(path).as_ref() != Some(&shown),
            value: shown.into(),
        })
    }

    /// Those of `id`, `size`, `image`, `state` and `windows` that the machine has.
    pub fn standard_facts(self, entry: &'a MachineType) -> Vec<(Cow<'static, str>, Copied)> {
        let image = entry.image.as_ref().and_then(|path| self.text(path));
        let facts = [
            ("id", self.id(entry)),
            ("size", entry.size.as_ref().and_then(|path| self.text(path))),
            ("state", entry.state.as_ref().and_then(|path| self.state(path))),
            ("windows", self.windows(entry, image.as_ref())),
            ("image", image),
        ];
        facts
            .into_iter()
            .filter_map(|(key, it)| Some((key.into(), it?)))
            .collect()
    }

    fn id(self, entry: &'a MachineType) -> Option<Copied> {
        if let Some(path) = &entry.id {
            return self.text(path);
        }
        let id = &self.shown.attributes["id"];
        Some(Copied {
            value: text(id)?.into(),
            is_sensitive: self.masked.attributes["id"] != *id,
        })
    }

    fn state(self, path: &'a ValuePath) -> Option<Copied> {
        let mut state = self.value(path)?;
        state.value = match json::unquoted(&state.value).as_str() {
            "true" => "running".into(),
            "false" => "stopped".into(),
            other => other.into(),
        };
        Some(state)
    }

    /// An image's name can show that it is Windows, but never that it is not.
    fn windows(self, entry: &'a MachineType, image: Option<&Copied>) -> Option<Copied> {
        let by_type = match &entry.windows {
            Some(Windows::Always(is_windows)) => Some((*is_windows).into()),
            Some(Windows::ByAttribute(path)) => self.masked.find(path, says_windows).into_iter().next(),
            None => None,
        };
        let image = image.filter(|image| !image.is_sensitive);
        let has_windows_image = image.is_some_and(|it| json::unquoted(&it.value).to_lowercase().contains("windows"));
        Some(Copied {
            value: by_type.or(has_windows_image.then_some(true.into()))?,
            is_sensitive: false,
        })
    }
}

/// vSphere has `winNetStandardGuest` and Proxmox `w2k8`, but `darwin` is none.
fn says_windows(value: &Value) -> Option<Value> {
    if unknown::is_marker(value) {
        return Some(value.clone());
    }
    let system = json::unquoted(value).to_lowercase();
    if !is_set(value) || ["false", "other", tfleet_base::secret::MASK].contains(&system.as_str()) {
        return None;
    }
    let has_its_start = ["win", "w2k", "wxp", "wvista"].iter().any(|it| system.starts_with(it));
    Some((system == "true" || system.contains("windows") || has_its_start).into())
}

pub fn leads_through_secret_name(alternative: &Alternative) -> bool {
    let mut steps = alternative.legs().flat_map(|leg| leg.split('.'));
    steps.any(is_named_like_a_secret)
}

fn holds_secret_name(value: &Value) -> bool {
    let is_secret = |key: &str, member: &Value| is_named_like_a_secret(key) && member.is_string() && is_set(member);
    json::members(value).any(|(key, member)| is_secret(key, member) || holds_secret_name(member))
        || json::items(value).iter().any(holds_secret_name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_hypervisors_word_for_windows_is_known() {
        for system in [
            "windows2019srv_64Guest",
            "winNetStandardGuest",
            "win11",
            "w2k8",
            "Microsoft Windows",
            "true",
        ] {
            assert_eq!(says_windows(&json!(system)), Some(json!(true)), "{system}");
        }
        for system in ["darwin21_64Guest", "l26", "Linux/UNIX"] {
            assert_eq!(says_windows(&json!(system)), Some(json!(false)), "{system}");
        }
        for undecided in [json!(false), json!(""), json!(null), json!("other")] {
            assert_eq!(says_windows(&undecided), None, "{undecided}");
        }
    }
}
