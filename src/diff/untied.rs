//! Finds the machines that a plan disrupts, and that no host is known to be although one may well be.

use std::collections::{HashMap, HashSet};

use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_base::{bail, json};
use tfleet_inventory::load::Loaded;
use tfleet_inventory::load::planned::Planned;
use tfleet_model::fleet::{Host, MachineIdentity};
use tfleet_model::plan::{Plan, ResourceChange};
use tfleet_model::state::address::Address;
use tfleet_rollout::Disruption;

use super::disruptions::Disruptions;

/// The providers that make nothing which could be a machine, or start one.
const WITHOUT_MACHINES: [&str; 9] = [
    "acme",
    "archive",
    "cloudflare",
    "cloudinit",
    "dns",
    "local",
    "random",
    "time",
    "tls",
];
/// These stand for whatever their provisioners make.
const STAND_INS: [&str; 2] = ["terraform_data", "null_resource"];

/// Such a machine would go undrained and unchecked, and all of its block with it.
pub fn refuse_untied_machines(plan: &Plan, before: &Loaded, after: &Planned, disruptions: &Disruptions) -> Result<()> {
    let hosts = untied_hosts(before, after, disruptions);
    if hosts.is_empty() {
        return Ok(());
    }
    let tied = Tied::of(plan, disruptions)?;
    let names: HashSet<&str> = hosts.iter().copied().collect();
    let mut machines = Vec::new();
    for object in plan.current_changes().filter(|it| it.may_interrupt()) {
        if may_be_machine(object, &tied, &names, disruptions)? {
            machines.push(object.address.as_str());
        }
    }
    if machines.is_empty() {
        return Ok(());
    }
    bail!("the plan disrupts {}, and tfleet cannot tell whether that is the machine of {}", first_few(&machines), first_few(&hosts);
        "set each such host's `machine_id` to its machine's `id`, or to any fixed text if Terraform does not make it, and \
         apply that alone first")
}

fn untied_hosts<'a>(before: &'a Loaded, after: &Planned, disruptions: &Disruptions) -> Vec<&'a str> {
    let mut tied: HashSet<&str> = disruptions
        .objects_of_hosts
        .iter()
        .map(|(name, _)| name.as_str())
        .collect();
    let mut replaced_unseen = HashSet::new();
    for host in &disruptions.hosts {
        // A declaration leads to its machine by what it depends on, where no address does.
        let is_led_by_address = before
            .fleet
            .hosts
            .get(&host.name)
            .is_some_and(|it| it.objects.len() > 1);
        if !host.declarations.is_empty() && !host.objects.is_empty() && !is_led_by_address {
            tied.insert(&host.name);
        } else if host.objects.is_empty() && host.disruption == Disruption::Replace {
            replaced_unseen.insert(host.name.as_str());
        }
    }
    let is_untied = |host: &&Host| {
        let is_of_other_state = before
            .state_of(host)
            .is_some_and(|it| it.lineage.is_some() && Some(&it.label) != after.own_source.as_ref());
        let is_declared =
            matches!(host.machine(), MachineIdentity::Declared(_)) && !replaced_unseen.contains(&*host.name);
        !tied.contains(&*host.name) && !host.discovered && !is_of_other_state && !is_declared
    };
    before
        .fleet
        .sorted()
        .into_iter()
        .filter(is_untied)
        .map(|host| host.name.as_str())
        .collect()
}

/// The blocks of the machines that are hosts'.
struct Tied<'a> {
    blocks: HashSet<String>,
    /// Those that they depend on.
    prerequisites: HashSet<&'a str>,
    /// The blocks that each object depends on, by its address.
    dependencies: HashMap<&'a str, Vec<&'a str>>,
}

impl<'a> Tied<'a> {
    fn of(plan: &'a Plan, disruptions: &Disruptions) -> Result<Self> {
        let mut tied = Self {
            blocks: HashSet::new(),
            prerequisites: HashSet::new(),
            dependencies: HashMap::new(),
        };
        for stored in plan.prior_resources() {
            let address = stored["address"].as_str().unwrap_or_default();
            tied.dependencies
                .insert(address, json::strings_in(&stored["depends_on"]).collect());
        }
        let of_hosts = disruptions.objects_of_hosts.iter().map(|(_, object)| object);
        let with_declarations = disruptions.hosts.iter().filter(|host| !host.declarations.is_empty());
        for object in of_hosts.chain(with_declarations.flat_map(|host| &host.objects)) {
            tied.blocks.insert(object.address.parse::<Address>()?.block());
            tied.prerequisites
                .extend(tied.dependencies.get(&*object.address).into_iter().flatten());
        }
        Ok(tied)
    }

    fn goes_with(&self, object: &ResourceChange, block: &str) -> bool {
        let mut dependencies = self.dependencies.get(&*object.address).into_iter().flatten();
        self.prerequisites.contains(block) || dependencies.any(|&it| self.blocks.contains(it))
    }
}

fn may_be_machine(
    object: &ResourceChange,
    tied: &Tied,
    untied: &HashSet<&str>,
    disruptions: &Disruptions,
) -> Result<bool> {
    let (kind, types) = (object.kind.as_str(), &disruptions.types);
    let address: Address = object.address.parse()?;
    let block = address.block();
    if types.declarations.contains(kind) {
        return Ok(false);
    }
    let keys = Vec::from_iter(address.keys().iter().map(ToString::to_string));
    let mut texts = json::strings_in(&object.change.before)
        .chain(keys.iter().map(String::as_str))
        .chain(block.split('.'));
    let is_named_like_host = texts.any(|text| untied.contains(text));
    if tied.blocks.contains(&block) {
        let is_anothers = disruptions
            .objects_of_hosts
            .iter()
            .any(|(_, it)| it.address == object.address);
        return Ok(is_named_like_host && !is_anothers);
    }
    if types.machines.contains(kind) {
        return Ok(true);
    }
    // Of a provider whose machines we know, nothing else is one.
    let provider = kind.split('_').next();
    let is_known_provider =
        types.machines.iter().any(|it| it.split('_').next() == provider) && !STAND_INS.contains(&kind);
    if is_known_provider || provider.is_some_and(|it| WITHOUT_MACHINES.contains(&it)) {
        return Ok(false);
    }
    let may_be_one_alone = !STAND_INS.contains(&kind) || is_named_like_host;
    Ok(!tied.goes_with(object, &block) && (may_be_one_alone || !keys.is_empty()))
}
