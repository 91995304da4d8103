//! The fleets before a plan, after it, and between two of its stages.

use std::collections::HashSet;

use tfleet_base::error::Result;
use tfleet_base::stage::Stage;
use tfleet_config::Project;
use tfleet_model::fleet::Host;
use tfleet_model::plan::Plan;

use super::declarations::written_content;
use super::state::{PlannedState, Side};
use super::unknowns::{self, Unknowns};
use super::{listings, markers};
use crate::declare::output_label;
use crate::load::{self, Loaded, Needs, StateKey};
use crate::select::Matches;

/// The fleet as a plan will leave it. A marker stands for each value that only the apply decides.
pub struct Planned {
    pub loaded: Loaded,
    /// The label of the plan's state among the fleet's sources, if any of them is known to read it.
    pub own_source: Option<String>,
    /// The outputs, files and data sources that give hosts, and that cannot be read before the apply.
    pub unknown_sources: Vec<String>,
    /// The apply may change the fleet in a way that we cannot see, such as through a file that it writes.
    pub has_hidden_sources: bool,
    /// In the order of the fleet's hosts.
    unknowns: Vec<Unknowns>,
}

impl Planned {
    pub fn unknowns_of(&self, host: &Host) -> &Unknowns {
        let index = self.loaded.fleet.hosts.get_index_of(&host.name);
        &self.unknowns[index.expect("the host is one of the fleet's")]
    }

    /// Whether there may be other hosts after the apply than the fleet has.
    pub fn may_lack_hosts(&self) -> bool {
        self.has_hidden_sources || !self.unknown_sources.is_empty()
    }

    /// Whether the apply may change which hosts a target matches.
    pub fn leaves_open(&self, matched: &Matches) -> bool {
        self.may_lack_hosts() || self.unknowns.iter().any(|unknowns| unknowns.affect(&matched.readings))
    }
}

/// The fleet as it was when the plan was made. `state` is the one that it was made for.
pub fn fleet_before(project: &Project, state: &StateKey, plan: &Plan) -> Result<Loaded> {
    let _stage = Stage::start("the fleet before the plan");
    let side = if plan.has_stored_outputs() && !listings::give_hosts(&project.settings().discovery, plan)? {
        Side::Before
    } else {
        Side::AsStored
    };
    fleet_on(project, state, plan, side)
}

pub fn fleet_after(project: &Project, state: &StateKey, plan: &Plan) -> Result<Planned> {
    let _stage = Stage::start("the fleet after the plan");
    let deferred = listings::deferred(project.settings(), plan)?;
    let loaded = fleet_on(project, state, plan, Side::After(&deferred))?;
    let own = loaded.states.iter().find(|read| read.is_same_state(state));
    let own_source = own.map(|read| read.label.clone());

    let mut unknown_sources = Vec::new();
    if let Some(label) = &own_source
        && markers::hides_hosts(plan)
    {
        unknown_sources.push(output_label(label));
    }
    for file in project.sources().iter().filter_map(|source| source.path()) {
        if plan.writes_file(file) && written_content(plan, file).is_none() {
            unknown_sources.push(file.display().to_string());
        }
    }
    let unknowns = unknowns::of_each_host(project.settings(), &loaded, &unknown_sources)?;
    unknown_sources.extend(deferred.into_iter().map(str::to_owned));
    Ok(Planned {
        unknowns,
        has_hidden_sources: own_source.is_none() && !plan.is_empty(),
        loaded,
        own_source,
        unknown_sources,
    })
}

/// The fleet once a rollout has applied the changes to some resources, and no others.
pub fn fleet_between(project: &Project, state: &StateKey, plan: &Plan, applied: &HashSet<&str>) -> Result<Loaded> {
    fleet_on(project, state, plan, Side::Between(applied))
}

fn fleet_on(project: &Project, key: &StateKey, plan: &Plan, side: Side) -> Result<Loaded> {
    let needs = Needs {
        identities: side == Side::AsStored,
        may_be_new: true,
        planned: Some(&PlannedState { key, plan, side }),
        ..Needs::default()
    };
    load::fleet(project, needs)
}
