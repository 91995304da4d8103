//! Builds small fleets for unit tests.

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::json;

use super::{DEFAULT_PRIORITY, Declarations, Entry, Fleet, Group, Host, Layers, Link, Origin};

pub fn origin(place: &str) -> Origin {
    Origin::new(&"test".into(), place.to_owned())
}

/// The members of a JSON object as values of one priority.
pub fn layers(values: Value, priority: i32) -> Layers {
    let origin = origin(&format!("priority {priority}"));
    let mut layers = Layers::default();
    for (key, value) in json::members(&values) {
        layers.push(Entry::new(key.clone(), value.clone(), &origin, priority));
    }
    layers
}

pub fn host(name: &str, groups: &[&str]) -> Host {
    let mut host = Host::new(name, &origin(name));
    for group in groups {
        host.join(group, &origin(name));
    }
    host
}

pub fn group(name: &str, children: &[&str], vars: Value) -> Group {
    let children = children
        .iter()
        .map(|&child| Link {
            group: child.into(),
            origin: origin(name),
        })
        .collect();
    Group {
        children,
        vars: layers(vars, DEFAULT_PRIORITY),
        ..Group::new(name)
    }
}

pub fn merge(hosts: Vec<Host>, groups: Vec<Group>) -> Result<Fleet> {
    let hosts = hosts.into_iter().map(Box::new).collect();
    Fleet::merge(vec![Declarations {
        hosts,
        groups,
        ..Declarations::default()
    }])
}
