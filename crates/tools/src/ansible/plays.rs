//! Which entries of a playbook may be for one host.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;
use tfleet_base::json;
use tfleet_inventory::select::may_match_pattern;

use super::limit::LOCALHOST;

const IMPORT_KEYS: [&str; 2] = ["import_playbook", "ansible.builtin.import_playbook"];

/// A host's name, and those of its groups.
pub struct Member<'a>(pub &'a BTreeSet<&'a str>);

impl Member<'_> {
    /// Where only Ansible can tell, it may. A play on this computer prepares something for every host.
    pub fn may_be_in(&self, play: &Value) -> bool {
        let pattern = Vec::from_iter(json::strings_in(&play["hosts"])).join(",");
        let is_local = pattern
            .split([',', ':'])
            .any(|term| [LOCALHOST, "127.0.0.1"].contains(&term.trim()));
        pattern.is_empty() || is_local || self.is_addressed_by(play)
    }

    pub fn is_addressed_by(&self, play: &Value) -> bool {
        let pattern = Vec::from_iter(json::strings_in(&play["hosts"])).join(",");
        !pattern.is_empty() && (pattern.contains('{') || may_match_pattern(&pattern, self.0))
    }
}

/// `None` unless the entry imports a playbook by a plain path.
pub fn imported_by(entry: &Value, playbook: &Path) -> Option<PathBuf> {
    let named = IMPORT_KEYS.iter().find_map(|key| entry[key].as_str())?;
    if named.contains('{') || !super::is_yaml(Path::new(named)) {
        return None;
    }
    let mut path = PathBuf::new();
    for step in playbook
        .with_file_name(named)
        .components()
        .filter(|&it| it != Component::CurDir)
    {
        if step == Component::ParentDir && path.file_name().is_some() {
            path.pop();
        } else {
            path.push(step);
        }
    }
    Some(path)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_play_is_left_out_only_if_it_cannot_be_for_the_host() {
        let names = BTreeSet::from(["web1", "web", "all"]);
        for (hosts, expected) in [
            (json!("web"), true),
            (json!("db:w*1"), true),
            (json!(["db:lb", "web"]), true),
            (json!("~w.b"), true),
            (json!("!db"), true),
            (json!("web[0]"), true),
            (json!("all:!web[0]"), true),
            (json!("{{ tier }}"), true),
            (json!("localhost"), true),
            (json!("db"), false),
            (json!("db[0]"), false),
            (json!("all:!web"), false),
            (json!("web:&db"), false),
        ] {
            assert_eq!(Member(&names).may_be_in(&json!({"hosts": hosts})), expected, "{hosts}");
        }
    }

    #[test]
    fn an_import_is_from_the_folder_of_its_playbook() {
        let imported = |named| imported_by(&json!({"import_playbook": named}), Path::new("plays/site.yml"));
        assert_eq!(imported("./../web.yml"), Some("web.yml".into()));
        assert_eq!(
            [imported("{{ tier }}.yml"), imported("my.collection.play")],
            [None, None]
        );
    }
}
