//! `[[keyed_groups]]`: a group for each value of a fact.

use std::collections::HashSet;

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::secret::MASK;
use tfleet_base::{bail, json};
use tfleet_config as config;
use tfleet_config::settings::KeyedGroups;
use tfleet_model::fleet::{Fleet, Host, Origin, Sensitivity, unknown};

use crate::declare::cloud::group_name_in_any_script;

pub fn add(rules: &[KeyedGroups], fleet: &mut Fleet) -> Result<()> {
    if rules.is_empty() {
        return Ok(());
    }
    let declared = fleet.hosts.values().filter(|host| !host.discovered);
    let declared: HashSet<_> = declared.map(|host| host.name.clone()).collect();
    for (position, rule) in rules.iter().enumerate() {
        let origin = Origin::new(&config::FILE.into(), format!("keyed_groups[{position}]"));
        if rule.fact.is_empty() || rule.split.as_deref() == Some("") {
            bail!("{origin}: `fact` and `split` cannot be empty";
                "write them like `fact = \"tags:Role\"` and `split = \",\"`");
        }
        for host in fleet.hosts.values_mut() {
            for group in groups_of(host, rule) {
                // Ansible would refuse the whole fleet for one machine's tag.
                if group != *host.name && declared.contains(group.as_str()) {
                    log::warn!(
                        "{origin}: {} is not put in a group `{group}`, which is a host's name",
                        host.name
                    );
                    continue;
                }
                host.join(&group, &origin);
            }
        }
    }
    fleet.settle()
}

/// The value of a fact, with `:` between its keys.
pub fn fact_of(host: &Host, path: &str) -> Option<Value> {
    let mut values = host
        .facts
        .winners()
        .filter_map(|fact| within(&fact.key, &fact.value, path));
    values.find(|value| !value.is_null())
}

/// A sensitive fact gives none, since the names of groups are shown everywhere.
pub fn groups_of(host: &Host, rule: &KeyedGroups) -> Vec<String> {
    let mut values = Vec::new();
    for fact in host.facts.winners().filter(|it| it.sensitivity != Sensitivity::Marked) {
        values.extend(within(&fact.key, &fact.value, &rule.fact));
    }
    let mut groups = Vec::new();
    for text in values.iter().flat_map(texts).filter(|text| !text.ends_with(MASK)) {
        let parts = match &rule.split {
            Some(separator) => text.split(separator).collect(),
            None => vec![text.as_str()],
        };
        for part in parts.into_iter().map(str::trim).filter(|part| !part.is_empty()) {
            groups.push(match rule.prefix.as_deref() {
                None | Some("") => group_name_in_any_script(part),
                Some(prefix) => group_name_in_any_script(&format!("{prefix}_{part}")),
            });
        }
    }
    groups
}

/// What `path` leads to, if it starts with this key. A key may hold colons, as `aws:autoscaling:groupName` does.
/// In a plan, an unknown key may turn out to be any.
fn within(key: &str, value: &Value, path: &str) -> Option<Value> {
    if unknown::known_start(key) == Some("") {
        return Some(key.into());
    }
    let rest = path.strip_prefix(key)?;
    if rest.is_empty() || unknown::is_marker(value) {
        return Some(value.clone());
    }
    let rest = rest.strip_prefix(':')?;
    let named = json::members(value).map(|(key, member)| (key.clone(), member));
    let numbered = json::items(value)
        .iter()
        .enumerate()
        .map(|(at, it)| (at.to_string(), it));
    named
        .chain(numbered)
        .find_map(|(key, member)| within(&key, member, rest))
}

/// A list gives its members, and a map `KEY_VALUE` for each of its own, or `KEY` where that has no value.
fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(list) => list.iter().flat_map(texts).collect(),
        Value::Object(map) => {
            let mut pairs = Vec::new();
            for (key, member) in map {
                let with_key = |text: String| {
                    if text.is_empty() {
                        key.clone()
                    } else {
                        format!("{key}_{text}")
                    }
                };
                pairs.extend(texts(member).into_iter().map(with_key));
            }
            pairs
        }
        plain => vec![json::unquoted(plain)],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tfleet_model::fleet::testing::{host, layers};
    use tfleet_model::fleet::unknown::Markers;

    use super::*;

    fn groups(facts: Value, rule: &str) -> Vec<String> {
        let mut host = host("a", &[]);
        host.facts = layers(facts, 50);
        groups_of(&host, &tfleet_base::toml::parse(rule).unwrap())
    }

    #[test]
    fn a_key_may_hold_the_delimiter_and_is_not_a_mere_prefix() {
        let facts = json!({"tags": {"aws": "x", "aws:asg": "web-1", "aws:asg2": "y"}, "tag": "z"});
        assert_eq!(groups(facts, "fact = 'tags:aws:asg'"), ["web_1"]);
    }

    #[test]
    fn lists_maps_numbers_and_switches_give_groups() {
        let facts =
            json!({"list": ["a", 2, null, "", "веб-1"], "map": {"k": "v", "bare": "", "hidden": MASK}, "on": true});
        assert_eq!(groups(facts.clone(), "fact = 'list'"), ["a", "_2", "веб_1"]);
        assert_eq!(groups(facts.clone(), "fact = 'map'\nprefix = 'm'"), ["m_k_v", "m_bare"]);
        assert_eq!(groups(facts, "fact = 'on'\nprefix = 'win'"), ["win_true"]);
    }

    #[test]
    fn tags_that_a_plan_does_not_know_may_give_any_group_with_the_prefix() {
        let marker = Markers::default().fresh();
        let found = groups(json!({"tags": {&marker: ""}}), "fact = 'tags:Role'\nprefix = 'role'");
        assert_eq!(found, [format!("role_{marker}")]);
    }
}
