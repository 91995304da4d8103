//! Follows a dotted path through one resource's attributes.

use std::borrow::Cow;

use serde_json::Value;
use tfleet_base::json;
use tfleet_model::fleet::unknown;

/// Interfaces that a guest agent lists but that nobody outside can reach.
const INNER_INTERFACES: [&str; 16] = [
    "docker", "br-", "veth", "cni", "flannel", "cali", "cilium", "virbr", "lxcbr", "lxdbr", "incusbr", "podman",
    "kube-", "tunl", "vxlan.", "weave",
];

pub fn is_inner_interface(name: &str) -> bool {
    name == "lo" || INNER_INTERFACES.iter().any(|prefix| name.starts_with(prefix))
}

/// An interface as a guest agent lists it: a name, and a list of addresses.
fn is_listed_inner_interface(member: &Value) -> bool {
    let has_addresses = ["addrs", "ips", "ip_addresses"]
        .iter()
        .any(|key| member[key].is_array());
    has_addresses && member["name"].as_str().is_some_and(is_inner_interface)
}

/// A string or a number, where the empty string means absent.
pub fn text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.into()),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }
}

/// Providers spell "not set" in both ways.
pub fn is_set(value: &Value) -> bool {
    !value.is_null() && value != ""
}

/// The values at a dotted path. `*` is every member, and `key=value` every member with that value.
/// Whatever lies within an unknown value is unknown.
pub fn walk<'a>(value: &'a Value, steps: &str) -> Vec<&'a Value> {
    if steps.is_empty() || unknown::is_marker(value) {
        return vec![value];
    }
    // A tag's name may hold dots.
    if let Some(whole) = json::member(value, steps) {
        return vec![whole];
    }
    let (step, rest) = steps.split_once('.').unwrap_or((steps, ""));
    let mut found = Vec::new();
    for child in children(value, step) {
        found.extend(walk(child, rest));
    }
    found
}

fn children<'a>(value: &'a Value, step: &str) -> Vec<&'a Value> {
    match value {
        Value::Array(list) if step == "*" => list.iter().filter(|it| !is_listed_inner_interface(it)).collect(),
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
        _ => Vec::from_iter(json::member(value, step)),
    }
}

fn if_it_has<'a>(member: &'a Value, key: &str, wanted: &str) -> Option<&'a Value> {
    let undecided = [member, &member[key]].into_iter().find(|it| unknown::is_marker(it));
    undecided.or((json::unquoted(&member[key]) == wanted).then_some(member))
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
}
