//! Every minion's pillar, as the master keeps it. All get what hosts know of their peers.

use serde::Serialize;
use serde_json::{Map, Value};
use tfleet_base::error::Result;
use tfleet_base::maps::QuickMap;
use tfleet_base::parallel::map_each;
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::Host;

use crate::enrollment::{Line, SharedVars};
use crate::entry_map::EntryMap;
use crate::salt::pillar::{OwnDescription, shared_pillar};
use crate::salt::roster;

pub struct Pillars<'a> {
    pub shared: Vec<u8>,
    /// Sorted by name.
    pub lines: Vec<Line<'a>>,
}

#[derive(Serialize)]
struct OwnPart<'a> {
    vars: EntryMap<'a>,
    #[serde(rename = "self")]
    description: OwnDescription<'a>,
    grains: &'a Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    secret_grains: Vec<&'a str>,
    nodegroups: &'a [&'a str],
}

impl<'a> Pillars<'a> {
    /// `nodegroups` has those of each minion, and `files` is the digest of what else makes a pillar.
    pub fn of(
        project: &Project,
        loaded: &'a Loaded,
        minions: &[&'a Host],
        nodegroups: &QuickMap<&str, Vec<&str>>,
        files: &str,
    ) -> Result<Self> {
        let fleet = &loaded.fleet;
        let shared = SharedVars::of(fleet, minions, serde_json::to_vec(&shared_pillar(project, loaded)?)?)?;
        let lines = map_each(minions, |host| {
            let grains = roster::grains(host);
            let own = OwnPart {
                vars: EntryMap(host.vars.winners().collect()),
                description: OwnDescription::of(fleet, host),
                secret_grains: secret_grains(host, &grains),
                grains: &grains,
                nodegroups: nodegroups.get(&*host.name).map_or(&[][..], Vec::as_slice),
            };
            shared.line(fleet, host, &own, files)
        })?;
        Ok(Self {
            shared: shared.bytes,
            lines,
        })
    }
}

fn secret_grains<'a>(host: &Host, grains: &'a Map<String, Value>) -> Vec<&'a str> {
    let is_secret = |name: &&str| {
        let renamed = host.facts.get("id").filter(|_| *name == "instance_id");
        let source = host.facts.get(name).or(renamed).or(host.roster.get("grains"));
        source.is_some_and(|entry| entry.is_sensitive())
    };
    grains.keys().map(String::as_str).filter(is_secret).collect()
}
