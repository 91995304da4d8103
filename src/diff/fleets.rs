//! The fleet on either side of a plan.

use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_inventory::load::planned::{self, Planned};
use tfleet_inventory::load::{Loaded, StateKey};
use tfleet_model::plan::Plan;

pub struct Fleets {
    /// One that cannot be read must not stop the apply that would fix it.
    pub before: Result<Loaded>,
    pub after: Planned,
}

impl Fleets {
    pub fn of(project: &Project, state: &StateKey, plan: &Plan) -> Result<Self> {
        Ok(Self {
            after: planned::fleet_after(project, state, plan)?,
            before: planned::fleet_before(project, state, plan),
        })
    }
}
