//! Every minion's pillar, laid out so that the master reads one without reading the others.
//!
//! The file `shared` holds JSON maps one after another: what hosts know of their peers, and the vars of each group and
//! target. The file `minions` has a line for each minion, sorted by name: its name, its digest and its own JSON, which
//! says where in `shared` its other parts are.

use std::io::Write;

use serde::Serialize;
use serde_json::{Map, Value};
use tfleet_base::digest;
use tfleet_base::error::Result;
use tfleet_base::maps::{QuickMap, QuickSet};
use tfleet_base::parallel::map_each;
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::{Fleet, Host, Layers};

use crate::salt::pillar::{EntryMap, OwnDescription, shared_pillar};
use crate::salt::roster;

pub struct Pillars<'a> {
    pub shared: Vec<u8>,
    /// Sorted by name.
    pub lines: Vec<Line<'a>>,
}

pub struct Line<'a> {
    pub name: &'a str,
    /// It changes with anything that the minion must fetch again.
    pub digest: String,
    pub text: Vec<u8>,
}

/// One of the maps in `shared`.
struct Extent {
    start: usize,
    size: usize,
    digest: String,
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

struct SharedParts {
    peers: Extent,
    /// One for each of the fleet's shared layers of vars. `None` for one that is empty, or that no minion has.
    layers: Vec<Option<Extent>>,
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
        let mut shared = serde_json::to_vec(&shared_pillar(project, loaded)?)?;
        let mut parts = SharedParts {
            peers: Extent::since(&shared, 0),
            layers: Vec::new(),
        };
        // The vars of hosts that are no minions have no business on the master.
        let used: QuickSet<usize> = minions.iter().flat_map(|host| fleet.shared_layers_of(host)).collect();
        for (position, vars) in fleet.shared_var_layers().enumerate() {
            parts.layers.push(append(&mut shared, vars, used.contains(&position))?);
        }
        let lines = map_each(minions, |host| {
            let own_nodegroups = nodegroups.get(&*host.name).map_or(&[][..], Vec::as_slice);
            line(fleet, host, own_nodegroups, &parts, files)
        })?;
        Ok(Self { shared, lines })
    }
}

impl Extent {
    fn since(shared: &[u8], start: usize) -> Self {
        Self {
            start,
            size: shared.len() - start,
            digest: digest::fingerprint(&shared[start..]),
        }
    }
}

fn append(shared: &mut Vec<u8>, vars: &Layers, is_used: bool) -> Result<Option<Extent>> {
    if vars.is_empty() || !is_used {
        return Ok(None);
    }
    let start = shared.len();
    serde_json::to_writer(&mut *shared, &EntryMap(vars.winners().collect()))?;
    Ok(Some(Extent::since(shared, start)))
}

fn line<'a>(fleet: &Fleet, host: &'a Host, nodegroups: &[&str], parts: &SharedParts, files: &str) -> Result<Line<'a>> {
    let mut shared = vec![&parts.peers];
    shared.extend(
        fleet
            .shared_layers_of(host)
            .filter_map(|position| parts.layers[position].as_ref()),
    );

    let grains = roster::grains(host);
    let own = serde_json::to_vec(&OwnPart {
        vars: EntryMap(host.vars.winners().collect()),
        description: OwnDescription::of(fleet, host),
        secret_grains: secret_grains(host, &grains),
        grains: &grains,
        nodegroups,
    })?;
    // Where a part is in the file is no reason to fetch a pillar again.
    let mut contents = vec![&own[..], files.as_bytes()];
    contents.extend(shared.iter().map(|part| part.digest.as_bytes()));
    let digest = digest::fingerprint(contents.concat());

    let mut text = Vec::with_capacity(own.len() + 128);
    write!(text, "{}\t{digest}\t{{\"shared\":", host.name)?;
    serde_json::to_writer(
        &mut text,
        &Vec::from_iter(shared.iter().map(|part| [part.start, part.size])),
    )?;
    text.push(b',');
    text.extend(&own[1..]);
    text.push(b'\n');
    Ok(Line {
        name: &host.name,
        digest,
        text,
    })
}

fn secret_grains<'a>(host: &Host, grains: &'a Map<String, Value>) -> Vec<&'a str> {
    let is_secret = |name: &&str| {
        let renamed = host.facts.get("id").filter(|_| *name == "instance_id");
        let source = host.facts.get(name).or(renamed).or(host.roster.get("grains"));
        source.is_some_and(|entry| entry.is_sensitive())
    };
    grains.keys().map(String::as_str).filter(is_secret).collect()
}
