//! Follows paths through a machine's attributes, and through joins to other resources.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::config::{Join, ValuePath};
use crate::fleet::unknown;

/// Interfaces that a guest agent lists but that nobody outside can reach.
const INNER_INTERFACES: [&str; 11] = [
    "docker", "br-", "veth", "cni", "flannel", "cali", "cilium", "virbr", "lxcbr", "podman", "kube-",
];

pub fn is_inner_interface(name: &str) -> bool {
    name == "lo" || INNER_INTERFACES.iter().any(|prefix| name.starts_with(prefix))
}

/// The attributes of the resources that joins lead to.
#[derive(Default)]
pub struct JoinIndex<'a> {
    /// By type, key, and the key's value.
    resources: HashMap<(&'a str, &'a str, String), Vec<&'a Value>>,
    /// The types and keys for which some resource's value is unknown until an apply.
    with_unknown_keys: HashSet<(&'a str, &'a str)>,
}

impl<'a> JoinIndex<'a> {
    pub fn add(&mut self, kind: &'a str, key: &'a str, attributes: &'a Value) {
        if unknown::is_marker(&attributes[key]) {
            self.with_unknown_keys.insert((kind, key));
        } else if let Some(value) = comparable(&attributes[key]) {
            self.resources.entry((kind, key, value)).or_default().push(attributes);
        }
    }

    /// What `accept` makes of the values of the first alternative for which it makes anything.
    pub fn find<T, I>(&self, path: &'a ValuePath, attributes: &'a Value, accept: impl Fn(&'a Value) -> I) -> Vec<T>
    where
        I: IntoIterator<Item = T>,
    {
        for alternative in &path.alternatives {
            let mut values = walk(attributes, &alternative.steps);
            for join in &alternative.joins {
                values = self.follow(join, &values);
            }
            let accepted: Vec<T> = values.into_iter().flat_map(&accept).collect();
            if !accepted.is_empty() {
                return accepted;
            }
        }
        Vec::new()
    }

    /// The first text or number that a path leads to.
    pub fn text(&self, path: &'a ValuePath, attributes: &'a Value) -> Option<String> {
        let first = self.find(path, attributes, text).into_iter().next()?;
        Some(first.into_owned())
    }

    fn follow(&self, join: &'a Join, values: &[&'a Value]) -> Vec<&'a Value> {
        let mut found = Vec::new();
        for &value in values {
            if unknown::is_marker(value) && self.with_unknown_keys.contains(&(&*join.kind, &*join.key)) {
                found.push(value);
            }
            let Some(value) = comparable(value) else { continue };
            let Some(resources) = self.resources.get(&(&*join.kind, &*join.key, value)) else {
                continue;
            };
            for attributes in resources {
                found.extend(walk(attributes, &join.steps));
            }
        }
        found
    }
}

/// A string or a number, where the empty string means absent.
pub fn text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.into()),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }
}

/// Ids are numbers in one resource and text in another, and Azure's vary in case.
fn comparable(value: &Value) -> Option<String> {
    text(value).map(|text| text.to_lowercase())
}

/// The values at a dotted path. `*` is every member, and `key=value` every member with that value.
/// Whatever lies within an unknown value is unknown.
pub fn walk<'a>(value: &'a Value, steps: &str) -> Vec<&'a Value> {
    if steps.is_empty() || unknown::is_marker(value) {
        return vec![value];
    }
    // A tag's name may hold dots.
    if let Some(whole) = value.get(steps) {
        return vec![whole];
    }
    let (step, rest) = steps.split_once('.').unwrap_or((steps, ""));
    children(value, step)
        .into_iter()
        .flat_map(|child| walk(child, rest))
        .collect()
}

fn children<'a>(value: &'a Value, step: &str) -> Vec<&'a Value> {
    match value {
        Value::Array(list) if step == "*" => list.iter().collect(),
        Value::Array(list) => match (step.split_once('='), step.parse::<usize>()) {
            (Some((key, wanted)), _) => list
                .iter()
                .filter_map(|member| if_it_has(member, key, wanted))
                .collect(),
            (None, Ok(index)) => Vec::from_iter(list.get(index)),
            (None, Err(_)) => Vec::new(),
        },
        Value::Object(map) if step == "*" => map
            .iter()
            .filter(|(name, _)| !is_inner_interface(name))
            .map(|(_, member)| member)
            .collect(),
        _ => Vec::from_iter(value.get(step)),
    }
}

fn if_it_has<'a>(member: &'a Value, key: &str, wanted: &str) -> Option<&'a Value> {
    let undecided = [member, &member[key]].into_iter().find(|it| unknown::is_marker(it));
    undecided.or((member[key] == wanted).then_some(member))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_star_over_interfaces_skips_the_inner_ones() {
        let attributes = json!({"nics": {"lo": "a", "docker0": "b", "eth0": "c"}});
        assert_eq!(walk(&attributes, "nics.*"), ["c"]);
    }

    #[test]
    fn a_condition_picks_the_members_of_a_list() {
        let attributes = json!({"nets": [{"type": "private", "ip": "a"}, {"type": "public", "ip": "b"}]});
        assert_eq!(walk(&attributes, "nets.type=public.ip"), ["b"]);
    }

    #[test]
    fn a_join_matches_an_id_in_any_case_and_an_empty_alternative_gives_way() {
        let path = ValuePath::try_from("ip | id -> eip.machine: ip".to_owned()).unwrap();
        let machine = json!({"ip": "", "id": "VM-1"});
        let address = json!({"machine": "vm-1", "ip": "192.0.2.1"});
        let mut index = JoinIndex::default();
        index.add("eip", "machine", &address);
        assert_eq!(index.text(&path, &machine).unwrap(), "192.0.2.1");
    }
}
