//! The hosts whose machines a plan destroys, replaces or restarts.

use std::collections::{HashMap, HashSet};

use tfleet_base::digest::Keyed;
use tfleet_base::error::Result;
use tfleet_config::settings::Discovery;
use tfleet_inventory::declare::cloud::MachineTypes;
use tfleet_inventory::declare::schema;
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::MachineIdentity;
use tfleet_model::graph::Graph;
use tfleet_model::plan::{Plan, ResourceChange};
use tfleet_model::{HostName, ResourceAddress};
use tfleet_rollout::{DisruptedHost, Disruption, ResourceTypes, StagingInput};
use tfleet_tools::tool::diff::{FleetDiff, HostAction};

use super::fleets::Fleets;
use super::objects::ObjectsByHost;

#[derive(Default)]
pub struct Disruptions<'a> {
    pub hosts: Vec<DisruptedHost<'a>>,
    /// Each host with each object of its machine, whether or not that changes.
    pub objects_of_hosts: Vec<(HostName, &'a ResourceChange)>,
    pub types: ResourceTypes,
}

impl<'a> Disruptions<'a> {
    pub fn of(discovery: &Discovery, plan: &'a Plan, fleets: &'a Fleets, diff: &FleetDiff) -> Result<Self> {
        let mut found = Self {
            types: types(discovery)?,
            ..Self::by_name(diff)
        };
        let Ok(before) = &fleets.before else { return Ok(found) };
        let objects = ObjectsByHost::of(discovery, plan, before, &fleets.after)?;
        for host in &mut found.hosts {
            host.objects = objects.machine_of_leaving(&host.name);
        }
        found.objects_of_hosts = without_lists(objects.machines(), before, &found.types);
        tfleet_rollout::add_restarts(&mut found.hosts, plan, &found.objects_of_hosts, &found.types)?;

        for host in &mut found.hosts {
            host.declarations.clone_from(&objects.of_host(&host.name).declarations);
        }
        Ok(found)
    }

    /// Only those that lose their machines, and without any object.
    pub fn by_name(diff: &FleetDiff) -> Self {
        let mut hosts = Vec::new();
        for (name, host) in diff.hosts.iter().filter(|(_, host)| host.loses_machine) {
            let disruption = if host.action == HostAction::Replace {
                Disruption::Replace
            } else {
                Disruption::Destroy
            };
            hosts.push(DisruptedHost::new(name.clone(), disruption));
        }
        Self {
            hosts,
            ..Self::default()
        }
    }

    pub fn to_stage<'s>(&'s self, graph: &'s Graph, key: &'s Keyed) -> StagingInput<'s> {
        StagingInput {
            graph,
            objects_of_hosts: self.objects_of_hosts.clone(),
            types: &self.types,
            key,
        }
    }

    /// Sorted.
    pub fn names(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.hosts.iter().map(|host| host.name.as_str()));
        names.sort_unstable();
        names
    }
}

fn types(discovery: &Discovery) -> Result<ResourceTypes> {
    let table = MachineTypes::new(discovery)?;
    let joined = table.join_keys().into_keys();
    Ok(ResourceTypes {
        data_sources: joined
            .filter_map(|kind| kind.strip_prefix("data."))
            .map(str::to_owned)
            .collect(),
        machines: table.types.keys().cloned().collect(),
        declarations: schema::RESOURCE_TYPES.iter().map(|kind| kind.name.to_owned()).collect(),
    })
}

/// An object of an unknown type that has the addresses of several hosts is a list of them, and no machine.
fn without_lists<'a>(
    mut machines: Vec<(HostName, &'a ResourceChange)>,
    before: &Loaded,
    types: &ResourceTypes,
) -> Vec<(HostName, &'a ResourceChange)> {
    let mut addresses: HashMap<&ResourceAddress, HashSet<&str>> = HashMap::new();
    for (name, object) in machines
        .iter()
        .filter(|(_, object)| !types.machines.contains(&object.kind))
    {
        if let Some(host) = before
            .fleet
            .hosts
            .get(name)
            .filter(|it| !matches!(it.machine(), MachineIdentity::Declared(_)))
        {
            addresses
                .entry(&object.address)
                .or_default()
                .extend(host.destination().ok());
        }
    }
    machines.retain(|(_, object)| addresses.get(&object.address).is_none_or(|all| all.len() < 2));
    machines
}
