//! Which machine a host is, in the words of the Terraform code.

use serde::Serialize;
use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_model::ResourceAddress;
use tfleet_model::fleet::{Host, MachineIdentity};

use crate::declare::identity;
use crate::load::{self, Loaded};

#[derive(Serialize)]
#[serde(rename_all = "snake_case", tag = "known_by")]
pub enum ShownMachine {
    MachineId,
    /// `None` if the states cannot be read a second time, as from a pipe or in an outage.
    Resources {
        resources: Option<Vec<ResourceAddress>>,
    },
    Nothing,
}

impl ShownMachine {
    pub fn of(project: &Project, loaded: &Loaded, host: &Host) -> Self {
        match host.machine() {
            MachineIdentity::Declared(_) => Self::MachineId,
            MachineIdentity::Objects(fingerprints) => Self::Resources {
                resources: loaded
                    .is_fresh
                    .then(|| addresses_of(project, fingerprints).ok())
                    .flatten(),
            },
            MachineIdentity::Unknown => Self::Nothing,
        }
    }
}

/// A fleet keeps only the fingerprints of its machines' resources, so this reads the states again.
fn addresses_of(project: &Project, fingerprints: &[String]) -> Result<Vec<ResourceAddress>> {
    let mut addresses = Vec::new();
    for objects in load::any_states(project, |whole| identity::of_each_object(whole.state))? {
        let own = objects
            .into_iter()
            .filter(|(_, it)| it.as_ref().is_some_and(|it| fingerprints.contains(it)));
        addresses.extend(own.map(|(address, _)| address));
    }
    Ok(addresses)
}
