//! Which machine a host is, in the words of the Terraform code.

use serde::Serialize;
use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_model::ResourceAddress;
use tfleet_model::fleet::{Host, MachineIdentity};

use crate::declare::identity;
use crate::load;

#[derive(Serialize)]
#[serde(rename_all = "snake_case", tag = "known_by")]
pub enum ShownMachine {
    MachineId,
    Resources { resources: Vec<ResourceAddress> },
    Nothing,
}

impl ShownMachine {
    /// A fleet keeps only the fingerprints of the resources, so this reads the states again.
    pub fn of(project: &Project, host: &Host) -> Result<Self> {
        let fingerprints = match host.machine() {
            MachineIdentity::Declared(_) => return Ok(Self::MachineId),
            MachineIdentity::Objects(fingerprints) => fingerprints,
            MachineIdentity::Unknown => return Ok(Self::Nothing),
        };
        let mut resources = Vec::new();
        for objects in load::any_states(project, |whole| identity::of_each_object(whole.state))? {
            let own = objects
                .into_iter()
                .filter(|(_, it)| it.as_ref().is_some_and(|it| fingerprints.contains(it)));
            resources.extend(own.map(|(address, _)| address));
        }
        Ok(Self::Resources { resources })
    }
}
