//! A host's pillar: its own vars, and under one key what it may know of the fleet.

use std::collections::BTreeMap;
use std::sync::Once;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use tfleet_base::error::{At, Error, Result};
use tfleet_base::json::RawMap;
use tfleet_base::{error, json, limits};
use tfleet_config as config;
use tfleet_config::{Project, settings};
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::{ALL, Entry, Fleet, Host};

use crate::entry_map::EntryMap;
use crate::exports;

/// The pillar key that holds what tfleet adds.
const PILLAR_KEY: &str = "tfleet";
/// Salt copies a pillar several times for each run, so from about here its size is what a run waits for.
const LARGE_BYTES: usize = limits::MIB;

/// A host's whole pillar.
pub fn pillar(project: &Project, loaded: &Loaded, host: &Host) -> Result<Map<String, Value>> {
    let mut ours: Value = serde_json::from_str(shared_pillar(project, loaded)?.get())?;
    ours["self"] = serde_json::to_value(OwnDescription::of(&loaded.fleet, host))?;
    let mut pillar = own_pillar(loaded, host);
    pillar.insert(PILLAR_KEY.to_owned(), ours);
    Ok(pillar)
}

/// What a host knows of itself, whoever its peers are.
#[derive(Serialize)]
pub struct OwnDescription<'a> {
    name: &'a str,
    address: Option<&'a str>,
    groups: Vec<&'a str>,
    facts: EntryMap<'a>,
}

impl<'a> OwnDescription<'a> {
    pub fn of(fleet: &'a Fleet, host: &'a Host) -> Self {
        Self {
            name: &host.name,
            address: host.destination().ok(),
            groups: fleet.group_names(host),
            facts: EntryMap(host.facts.winners().collect()),
        }
    }
}

/// What a host knows of another: never its vars, its credentials, or a sensitive fact.
#[derive(Serialize)]
struct Peer<'a> {
    address: Option<&'a str>,
    groups: Vec<&'a str>,
    facts: EntryMap<'a>,
}

/// A host's own pillar: its group, targeted and host vars.
fn own_pillar(loaded: &Loaded, host: &Host) -> Map<String, Value> {
    Entry::to_map(loaded.fleet.vars(host))
}

/// What every host may know of the others, as a JSON map. It warns if that is large.
pub fn shared_pillar(project: &Project, loaded: &Loaded) -> Result<Box<RawValue>> {
    static WARNED: Once = Once::new();
    let shared = write_shared(project, loaded)?;
    if let Some(warning) = warning_about_size(&project.settings().salt, &shared) {
        WARNED.call_once(|| log::warn!("{warning}"));
    }
    Ok(shared)
}

/// For `doctor`.
pub fn examine_size(project: &Project, loaded: &Loaded) -> Option<Error> {
    warning_about_size(&project.settings().salt, &write_shared(project, loaded).ok()?)
}

fn warning_about_size(settings: &settings::Salt, shared: &RawValue) -> Option<Error> {
    if shared.get().len() < LARGE_BYTES || settings.peers.is_some() {
        return None;
    }
    let megabytes = shared.get().len() as f64 / 1e6;
    Some(
        error!("each host's pillar takes {megabytes:.1} MB, since it describes all the other hosts";
        "set `peers` under [salt] in {} to a target for those that your states look up", config::FILE),
    )
}

#[derive(Serialize)]
struct Shared<'a> {
    hosts: RawMap<'a>,
    groups: BTreeMap<&'a str, Vec<&'a str>>,
    exports: Value,
}

fn write_shared(project: &Project, loaded: &Loaded) -> Result<Box<RawValue>> {
    let fleet = &loaded.fleet;
    let peers = match &project.settings().salt.peers {
        Some(target) => loaded
            .evaluate_rule(target)
            .at(format_args!("{}: salt.peers", config::FILE))?
            .sorted(fleet),
        None => fleet.sorted(),
    };
    let mut groups = fleet.names_by_group(&peers);
    groups.remove(ALL);
    // With a narrower list of peers, a group that has none of them is not shown at all.
    if project.settings().salt.peers.is_some() {
        groups.retain(|_, names| !names.is_empty());
    }
    let hosts = json::raw_map(peers, |host| {
        let peer = Peer {
            address: host.destination().ok(),
            groups: fleet.group_names(host),
            facts: EntryMap(host.facts.winners().filter(|fact| !fact.is_sensitive()).collect()),
        };
        Ok((&host.name, peer))
    })?;
    let exports = exports::shared(project, loaded)?.unwrap_or(json!([]));
    Ok(to_raw_value(&Shared { hosts, groups, exports })?)
}
