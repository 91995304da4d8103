//! The inventory of adammck/terraform-inventory: hosts named by address, and outputs as vars.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use crate::base::env;
use crate::base::error::{At, Result};
use crate::base::secret::MASK;
use crate::config::Project;
use crate::declare::cloud;
use crate::declare::cloud::{Machine, MachineTypes, path};
use crate::state::{Key, State, StateFormat, flat};
use crate::{ansible, load, state};

/// The attributes that it takes an address from, in its order. Playbooks know their hosts by these addresses.
const ADDRESS_KEYS: &str = "ipv4_address public_ip public_ipv6 ipaddress primary_ip ip_address private_ip
    network_interface.0.ipv4_address default_ip_address access_ip_v4 floating_ip
    network_interface.0.access_config.0.nat_ip network_interface.0.access_config.0.assigned_nat_ip
    network_interface.0.address ipv4_address_private networks.0.ip4address primaryip network_interface.0.addresses.0
    network.0.address nic_list.0.ip_endpoint_list.0.ip network_interface.0.nat_ip_address network_interface.0.ip_address
    default_ipv4_address ssh_host";

#[derive(Default)]
pub struct Inventory {
    /// Each host's flat attributes, with `ansible_host`.
    pub hosts: BTreeMap<String, Value>,
    pub groups: BTreeMap<String, IndexSet<String>>,
    pub outputs: Map<String, Value>,
}

impl Inventory {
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
            inventory.hosts.values_mut().chain(inventory.outputs.values_mut()).for_each(ansible::mark_templates);
        }
        Ok(inventory)
    }

    fn of_state(state: &State, table: &MachineTypes) -> Result<Self> {
        let (mut inventory, mut machines) = (Self::default(), cloud::machines(state, table)?);
        machines.sort_by_key(|machine| &machine.instance.key);
        machines.iter().try_for_each(|machine| inventory.add(state, machine))?;
        for (name, output) in &state.outputs {
            inventory.outputs.insert(name.clone(), output.value()?);
        }
        Ok(inventory)
    }

    fn add(&mut self, state: &State, machine: &Machine) -> Result<()> {
        let Machine { resource, instance, .. } = machine;
        let nested = state::mask_secrets(resource, instance, &instance.attributes()?.into())?;
        let mut attributes = flat::flatten(&serde_json::from_value(nested)?);
        attributes.retain(|_, value| value != MASK);
        let attribute = |key: &str| attributes.get(key).filter(|value| !value.is_empty()).cloned();
        // Its own choice stands, unless that is an address that the machine no longer has.
        let usual = || {
            ADDRESS_KEYS
                .split_whitespace()
                .find_map(attribute)
                .filter(|own| machine.addresses.all().any(|ip| ip.to_string() == *own))
        };
        let address = match env::var("TF_KEY_NAME") {
            Some(key) => attribute(&key),
            None => usual().or_else(|| machine.addresses.all().next().map(ToString::to_string)),
        };
        let Some(address) = address else {
            log::warn!("{} has no address, so it is left out", machine.resource_address);
            return Ok(());
        };
        crate::fleet::check_address(&address).at(&machine.resource_address)?;
        let name = env::var("TF_HOSTNAME_KEY_NAME").and_then(|key| attribute(&key)).unwrap_or_else(|| address.clone());

        let module = if state.format == StateFormat::Legacy {
            resource.module.replace("module.", "")
        } else {
            resource.module.to_string()
        };
        let base = if module.is_empty() {
            resource.name.to_string()
        } else {
            format!("{}_{}", module.replace('.', "_"), resource.name)
        };
        let own =
            format!("{base}_{}", machine.instance.key.clone().unwrap_or(Key::Index(0)).to_string().replace('.', "_"));
        let tags = machine.tags.iter().filter(|(_, value)| *value != MASK).map(|(key, value)| {
            path::text(value).map_or_else(|| key.clone(), |value| format!("{key}_{value}")).to_lowercase()
        });
        for group in [own, base, format!("type_{}", resource.kind)]
            .into_iter()
            .chain(tags)
            .filter(|name| name != "all" && name != "_meta")
        {
            self.groups.entry(group).or_default().insert(name.clone());
        }
        attributes.insert("ansible_host".to_owned(), address);
        self.hosts.insert(name, json!(attributes));
        Ok(())
    }

    /// Its groups are bare lists. `_meta` is ours, and saves Ansible a call for each host.
    pub fn to_json(&self) -> Value {
        let mut list = json!(self.groups);
        list["all"] = json!({"hosts": self.hosts.keys().collect::<Vec<_>>(), "vars": self.outputs});
        list["_meta"] = json!({"hostvars": self.hosts});
        list
    }

    pub fn to_ini(&self) -> Result<String> {
        let mut ini = "[all]\n".to_owned();
        for (name, vars) in &self.hosts {
            let address = vars["ansible_host"].as_str().filter(|address| address != name);
            ini += &format!(
                "{}{}\n",
                crate::render::ini_host(name)?,
                address.map(|address| format!(" ansible_host={address}")).unwrap_or_default()
            );
        }
        ini += "\n[all:vars]\n";
        for (name, value) in &self.outputs {
            let (name, value) = crate::render::ini_assignment(name, value)?;
            ini += &format!("{name}={value}\n");
        }
        for (group, hosts) in &self.groups {
            // It wrote such names as they were, and Ansible could not read the file.
            ini += &format!(
                "\n[{}]\n",
                group.replace(|c: char| c.is_whitespace() || c.is_control() || ":[]".contains(c), "_")
            );
            for host in hosts {
                ini += &format!("{}\n", crate::render::ini_host(host)?);
            }
        }
        Ok(ini)
    }
}
