//! A host's pillar: its own vars, and under one key what it may know of the fleet.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::base::error::{At, Result};
use crate::config::Project;
use crate::fleet::{ALL, Entry, Fleet, Host};
use crate::load::Loaded;
use crate::{config, exports};

/// The pillar key that holds what tfleet adds.
const PILLAR_KEY: &str = "tfleet";

/// A host's whole pillar.
pub fn pillar(project: &Project, loaded: &Loaded, host: &Host) -> Result<Map<String, Value>> {
    let mut ours = shared_pillar(project, loaded)?;
    ours["self"] = own_description(&loaded.fleet, host);
    let mut pillar = own_pillar(loaded, host);
    pillar.insert(PILLAR_KEY.to_owned(), ours);
    Ok(pillar)
}

/// What a host knows of itself, whoever its peers are.
pub fn own_description(fleet: &Fleet, host: &Host) -> Value {
    json!({
        "name": *host.name,
        "address": host.destination().ok(),
        "groups": fleet.group_names(host),
        "facts": host.facts.to_map(),
    })
}

/// A host's own pillar: its group, targeted and host vars.
pub fn own_pillar(loaded: &Loaded, host: &Host) -> Map<String, Value> {
    Entry::to_map(loaded.fleet.vars(host))
}

/// What every host may know of the others: never their vars, their credentials, or a sensitive fact.
pub fn shared_pillar(project: &Project, loaded: &Loaded) -> Result<Value> {
    let fleet = &loaded.fleet;
    let peers = match &project.settings().salt.peers {
        Some(target) => loaded
            .evaluate_rule(target)
            .at(format_args!("{}: salt.peers", config::FILE))?
            .sorted(fleet),
        None => fleet.sorted(),
    };
    let mut groups: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    // With a narrower list of peers, a group that has none of them is not shown at all.
    if project.settings().salt.peers.is_none() {
        for name in fleet.groups.keys().filter(|name| &***name != ALL) {
            groups.insert(name, Vec::new());
        }
    }
    let mut hosts = Map::new();
    for host in peers {
        let own_groups = fleet.group_names(host);
        for group in &own_groups {
            groups.entry(group).or_default().push(&host.name);
        }
        let facts = Entry::to_map(host.facts.winners().filter(|fact| !fact.is_sensitive()));
        hosts.insert(
            host.name.to_string(),
            json!({"address": host.destination().ok(), "groups": own_groups, "facts": facts}),
        );
    }
    let exports = exports::shared(project, loaded)?.unwrap_or(json!([]));
    Ok(json!({"hosts": hosts, "groups": groups, "exports": exports}))
}
