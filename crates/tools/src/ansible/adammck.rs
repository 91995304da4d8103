//! The inventory of adammck/terraform-inventory: hosts named by address, and outputs as vars.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde_json::{Map, Value, json};
use tfleet_base::env;
use tfleet_base::error::{At, Error, ErrorKind, Result};
use tfleet_base::secret::MASK;
use tfleet_config::Project;
use tfleet_inventory::declare::cloud;
use tfleet_inventory::declare::cloud::{Machine, MachineTypes};
use tfleet_inventory::load;
use tfleet_model::state::{Key, State, StateFormat, flat};
use tfleet_model::{fleet, state};

use super::ini;
use super::templates::mark_templates;

/// The attributes that it takes an address from, in its order. Playbooks know their hosts by these addresses.
const ADDRESS_KEYS: [&str; 24] = [
    "ipv4_address",
    "public_ip",
    "public_ipv6",
    "ipaddress",
    "primary_ip",
    "ip_address",
    "private_ip",
    "network_interface.0.ipv4_address",
    "default_ip_address",
    "access_ip_v4",
    "floating_ip",
    "network_interface.0.access_config.0.nat_ip",
    "network_interface.0.access_config.0.assigned_nat_ip",
    "network_interface.0.address",
    "ipv4_address_private",
    "networks.0.ip4address",
    "primaryip",
    "network_interface.0.addresses.0",
    "network.0.address",
    "nic_list.0.ip_endpoint_list.0.ip",
    "network_interface.0.nat_ip_address",
    "network_interface.0.ip_address",
    "default_ipv4_address",
    "ssh_host",
];

/// A machine's attributes in their flat form.
type FlatAttributes = BTreeMap<String, String>;

#[derive(Default)]
pub struct AdammckInventory {
    /// Each host's flat attributes, with `ansible_host`.
    hosts: BTreeMap<String, Value>,
    groups: BTreeMap<String, IndexSet<String>>,
    outputs: Map<String, Value>,
}

impl AdammckInventory {
    pub fn read(project: &Project) -> Result<Self> {
        let mut inventory = Self::default();
        let table = MachineTypes::new(&project.settings().discovery)?;
        for part in load::states(project, |load::WholeState { state, .. }| Self::of_state(state, &table))? {
            inventory.hosts.extend(part.hosts);
            inventory.outputs.extend(part.outputs);
            for (name, hosts) in part.groups {
                inventory.groups.entry(name).or_default().extend(hosts);
            }
        }
        if !project.settings().ansible.templates {
            for value in inventory.hosts.values_mut().chain(inventory.outputs.values_mut()) {
                mark_templates(value);
            }
        }
        Ok(inventory)
    }

    fn of_state(state: &State, table: &MachineTypes) -> Result<Self> {
        let mut machines = cloud::machines(state, table)?;
        machines.retain(|machine| !machine.is_listed());
        machines.sort_by_key(|machine| &machine.instance.key);
        let mut inventory = Self::default();
        for machine in &machines {
            inventory.add(machine, state.format)?;
        }
        for (name, output) in &state.outputs {
            inventory.outputs.insert(name.clone(), output.value()?);
        }
        Ok(inventory)
    }

    fn add(&mut self, machine: &Machine, format: StateFormat) -> Result<()> {
        let mut attributes = public_attributes(machine)?;
        let Some(address) = address(machine, &attributes) else {
            log::warn!("{} has no address, so it is left out", machine.resource_address);
            return Ok(());
        };
        fleet::check_address(&address).at(&machine.resource_address)?;
        let own_name = env::var("TF_HOSTNAME_KEY_NAME").and_then(|key| attribute(&attributes, &key));
        let name = own_name.unwrap_or_else(|| address.clone());
        for group in groups(machine, format) {
            self.groups.entry(group).or_default().insert(name.clone());
        }
        attributes.insert("ansible_host".to_owned(), address);
        self.hosts.insert(name, json!(attributes));
        Ok(())
    }

    pub fn host(&self, name: &str) -> Result<&Value> {
        let known = self.hosts.keys().map(String::as_str);
        self.hosts
            .get(name)
            .ok_or_else(|| Error::unknown("host", name, known).kind(ErrorKind::NoMatch))
    }

    /// Its groups are bare lists. `_meta` is ours, and saves Ansible a call for each host.
    pub fn to_json(&self) -> Value {
        let mut list = json!(self.groups);
        list["all"] = json!({"hosts": self.hosts.keys().collect::<Vec<_>>(), "vars": self.outputs});
        list["_meta"] = json!({"hostvars": self.hosts});
        list
    }

    pub fn to_ini(&self) -> Result<String> {
        let mut out = "[all]\n".to_owned();
        for (name, vars) in &self.hosts {
            out += &ini::host_word(name)?;
            if let Some(address) = vars["ansible_host"].as_str()
                && address != name
            {
                out += &format!(" ansible_host={address}");
            }
            out.push('\n');
        }
        out += "\n[all:vars]\n";
        for (name, value) in &self.outputs {
            out += &format!("{name}={}\n", ini::var_value(name, value)?);
        }
        for (group, hosts) in &self.groups {
            // The original wrote such names as they were, and Ansible could not read the file.
            let group = group.replace(|c: char| c.is_whitespace() || c.is_control() || ":[]".contains(c), "_");
            out += &format!("\n[{group}]\n");
            for host in hosts {
                out += &format!("{}\n", ini::host_word(host)?);
            }
        }
        Ok(out)
    }
}

fn public_attributes(machine: &Machine) -> Result<FlatAttributes> {
    let masked = state::mask_secrets(
        machine.resource,
        machine.instance,
        &machine.instance.attributes()?.into(),
    )?;
    let mut attributes = flat::flatten(&serde_json::from_value(masked)?);
    attributes.retain(|_, value| value != MASK);
    Ok(attributes)
}

fn attribute(attributes: &FlatAttributes, key: &str) -> Option<String> {
    attributes.get(key).filter(|value| !value.is_empty()).cloned()
}

fn address(machine: &Machine, attributes: &FlatAttributes) -> Option<String> {
    if let Some(key) = env::var("TF_KEY_NAME") {
        return attribute(attributes, &key);
    }
    let current: Vec<String> = machine.addresses.all().map(ToString::to_string).collect();
    // The original's choice stands, unless that is an address that the machine no longer has.
    match ADDRESS_KEYS.iter().find_map(|key| attribute(attributes, key)) {
        Some(usual) if current.contains(&usual) => Some(usual),
        _ => current.into_iter().next(),
    }
}

/// One for the instance, one for its resource, one for its type, and one for each tag.
fn groups(machine: &Machine, format: StateFormat) -> Vec<String> {
    let resource = machine.resource;
    let module = match format {
        StateFormat::Legacy => resource.module.replace("module.", ""),
        _ => resource.module.clone(),
    };
    let mut of_resource = resource.name.clone();
    if !module.is_empty() {
        of_resource = format!("{}_{of_resource}", module.replace('.', "_"));
    }
    let key = machine
        .instance
        .key
        .as_ref()
        .unwrap_or(&Key::Index(0))
        .to_string()
        .replace('.', "_");
    let mut groups = vec![
        format!("{of_resource}_{key}"),
        of_resource,
        format!("type_{}", resource.kind),
    ];
    groups.extend(machine.tag_labels().iter().map(|label| label.to_lowercase()));
    groups.retain(|name| name != "all" && name != "_meta");
    groups
}
