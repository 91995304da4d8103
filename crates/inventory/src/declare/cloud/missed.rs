//! What a state holds that may be machines, and that discovery does not list.

use std::collections::HashSet;
use std::net::IpAddr;

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_config as config;
use tfleet_model::state::{Mode, Resource, State};

use super::listed::provider_of;
use super::{Machine, MachineTypes};
use crate::declare::schema;

/// The resources that make machines which the state does not hold, each with a data source that lists those.
const GROUPS: [(&str, &str); 17] = [
    ("aws_autoscaling_group", "aws_instances"),
    ("aws_ec2_fleet", "aws_instances"),
    ("aws_spot_fleet_request", "aws_instances"),
    ("azurerm_linux_virtual_machine_scale_set", SCALE_SET),
    ("azurerm_windows_virtual_machine_scale_set", SCALE_SET),
    ("azurerm_orchestrated_virtual_machine_scale_set", SCALE_SET),
    (SCALE_SET, SCALE_SET),
    ("google_compute_instance_group_manager", "google_compute_instance"),
    (
        "google_compute_region_instance_group_manager",
        "google_compute_instance",
    ),
    ("digitalocean_droplet_autoscale", "digitalocean_droplets"),
    ("oci_core_instance_pool", "oci_core_instance"),
    ("alicloud_ess_scaling_group", "alicloud_instances"),
    ("tencentcloud_as_scaling_group", "tencentcloud_instances"),
    ("huaweicloud_as_group", "huaweicloud_compute_instances"),
    ("ibm_is_instance_group", "ibm_is_instances"),
    ("exoscale_instance_pool", "exoscale_instance_pool"),
    ("yandex_compute_instance_group", "yandex_compute_instance_group"),
];
const SCALE_SET: &str = "azurerm_virtual_machine_scale_set";

/// The last words of machines' types.
const MACHINE_WORDS: [&str; 11] = [
    "instance",
    "server",
    "vm",
    "vps",
    "machine",
    "virtualmachine",
    "droplet",
    "container",
    "guest",
    "node",
    "box",
];
/// Words in the types of other things that have an address, or that are called an instance or a server.
const OTHER_WORDS: &str = "address association attachment balancer cache data database db dns eip endpoint firewall \
    gateway interface ip lb mssql mysql nat network nic null port postgresql random record redis route rule sql \
    storage subnet vpc vpn";
/// Words in the names of attributes that hold another machine's address.
const OTHERS_ADDRESSES: [&str; 5] = ["gateway", "dns", "nameserver", "mask", "route"];

/// A type that discovery does not know, and whose resources look like machines.
pub struct Lookalike<'a> {
    pub kind: &'a str,
    /// Where its first resource has an IP address.
    pub address_path: Option<String>,
}

pub fn is_group(kind: &str) -> bool {
    GROUPS.iter().any(|(group, _)| *group == kind)
}

/// By the name of a type alone, or by that of a module.
pub fn may_make_machines(name: &str, table: &MachineTypes) -> bool {
    let words = Vec::from_iter(name.split(['_', '-', '/', '.', '?']).filter(|word| !is_version(word)));
    let is_other = OTHER_WORDS.split(' ').any(|it| words.contains(&it)) || words.contains(&"iam");
    let is_known_provider = table.types.keys().any(|known| provider_of(known) == provider_of(name));
    let has_its_word = words
        .iter()
        .any(|word| MACHINE_WORDS.contains(word) || *word == "compute");
    table.types.contains_key(name) || is_group(name) || !is_known_provider && !is_other && has_its_word
}

/// A note for each group of machines whose cloud has none among those that data sources list.
pub fn unlisted_groups(state: &State, table: &MachineTypes, machines: &[Machine]) -> Vec<String> {
    if table.settings.data_sources == Some(false) {
        return Vec::new();
    }
    let mut notes = Vec::new();
    for resource in existing(state).filter(|resource| resource.mode == Mode::Managed) {
        let Some((_, listing)) = GROUPS.iter().find(|(group, _)| *group == resource.kind) else {
            continue;
        };
        let is_of_its_cloud = |machine: &Machine| provider_of(&machine.resource.kind) == provider_of(listing);
        if machines.iter().any(|it| it.is_listed() && is_of_its_cloud(it)) {
            continue;
        }
        let has_listing = existing(state).any(|it| it.mode == Mode::Data && it.kind == *listing);
        let setting = format!("set `data_sources = true` under [discovery] in {}", config::FILE);
        let fix = match (has_listing, table.settings.reads_data_sources()) {
            (true, true) => format!("`data.{listing}` lists none; run `tfleet state refresh` once they have started"),
            (true, false) => format!("to take those that `data.{listing}` lists, {setting}"),
            (false, true) => {
                format!("the state has no `data \"{listing}\"`; add such a block if the code lacks one, and apply")
            }
            (false, false) => format!("list them with a `data \"{listing}\"` block, and {setting}"),
        };
        notes.push(format!("the members of {} are not hosts; {fix}", resource.address()));
    }
    notes
}

/// How to make hosts of each type that looks like a machine.
pub fn unknown_types(state: &State, table: &MachineTypes) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for Lookalike { kind, address_path } in lookalikes(state, table)? {
        let path = address_path.as_deref().unwrap_or("PATH_OF_ITS_ADDRESS");
        notes.push(format!(
            "`{kind}` looks like a machine; to make hosts of it, add [discovery.types.{kind}] with \
             `addresses = [\"{path}\"]` to {}",
            config::FILE
        ));
    }
    Ok(notes)
}

/// For a fleet that is empty: the same, and how to make hosts of what data sources show.
pub fn advice(state: &State, table: &MachineTypes) -> Result<Vec<String>> {
    let mut notes = unknown_types(state, table)?;
    let has_group = existing(state).any(|resource| is_group(&resource.qualified_type()));
    for kind in each_type(state).map(Resource::qualified_type) {
        if kind.starts_with("data.") && table.left_out.contains(&kind) && !has_group {
            notes.push(format!(
                "`{kind}` shows machines; to make hosts of them, set `data_sources = true` under [discovery] in {}",
                config::FILE
            ));
        }
    }
    Ok(notes)
}

/// This reads one resource of each type.
pub fn lookalikes<'a>(state: &'a State, table: &MachineTypes) -> Result<Vec<Lookalike<'a>>> {
    let mut found = Vec::new();
    for resource in each_type(state).filter(|resource| resource.mode == Mode::Managed) {
        let kind = resource.kind.as_str();
        let words: Vec<&str> = kind.split('_').filter(|word| !is_version(word)).collect();
        let is_known = table.types.contains_key(kind) || table.left_out.contains(kind);
        if is_known || schema::resource_type(kind).is_some() || OTHER_WORDS.split(' ').any(|it| words.contains(&it)) {
            continue;
        }
        let Some(instance) = resource.current().next() else {
            continue;
        };
        let address_path = address_path(&instance.attributes()?.into());
        let signs = [
            address_path.is_some(),
            words.last().is_some_and(|last| MACHINE_WORDS.contains(last)),
        ];
        // The machines of a provider in the table are mostly known, so there it takes both signs.
        let is_new_provider = table.types.keys().all(|known| provider_of(known) != provider_of(kind));
        if signs == [true, true] || (is_new_provider && signs.contains(&true)) {
            found.push(Lookalike { kind, address_path });
        }
    }
    Ok(found)
}

fn existing<'a>(state: &'a State) -> impl Iterator<Item = &'a Resource<'a>> {
    state.resources.iter().filter(|it| it.current().next().is_some())
}

/// The first resource of each type.
fn each_type<'a>(state: &'a State) -> impl Iterator<Item = &'a Resource<'a>> {
    let mut seen = HashSet::new();
    existing(state).filter(move |it| seen.insert((it.mode == Mode::Data, &it.kind)))
}

fn is_version(word: &str) -> bool {
    word.strip_prefix('v').is_some_and(|rest| rest.parse::<u8>().is_ok())
}

/// The path of the first IP address in a value, which is empty if the value is one.
fn address_path(value: &Value) -> Option<String> {
    if let Value::String(text) = value {
        return text
            .parse()
            .is_ok_and(|ip: IpAddr| !ip.is_unspecified())
            .then(String::new);
    }
    let named = json::members(value).map(|(key, member)| (key.as_str(), member));
    let listed = json::items(value).iter().map(|item| ("*", item));
    for (step, inner) in named.chain(listed) {
        let is_plain = step == "*" || step.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_plain
            && !OTHERS_ADDRESSES.iter().any(|word| step.contains(word))
            && let Some(rest) = address_path(inner)
        {
            return Some(format!("{step}.{rest}").trim_end_matches('.').to_owned());
        }
    }
    None
}
