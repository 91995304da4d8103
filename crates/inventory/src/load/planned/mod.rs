//! The fleet on either side of a plan. Both come from the plan itself wherever it has them, so they are right
//! wherever it is read.

mod listings;
mod markers;
mod output;
mod snapshot;
mod state;
mod unknowns;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::stage::Stage;
use tfleet_config::Project;
use tfleet_model::fleet::{Declarations, Host, unknown};
use tfleet_model::plan::Plan;

pub use self::output::output_before;
pub use self::snapshot::before as state_before;
pub use self::state::PlannedState;
use self::state::Side;
pub use self::unknowns::{Keys, Unknowns};
use super::needs::{Identify, Needs};
use super::reader::Reader;
use super::source::Storage;
use super::{Loaded, StateKey, pinned, retrieval};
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
    load(project, state, plan, side)
}

pub fn fleet_after(project: &Project, state: &StateKey, plan: &Plan) -> Result<Planned> {
    let _stage = Stage::start("the fleet after the plan");
    let deferred = listings::deferred(project.settings(), plan)?;
    let loaded = load(project, state, plan, Side::After(&deferred))?;
    let own = loaded.states.iter().find(|read| read.is_same_state(state));
    let own_source = own.map(|read| read.label.clone());

    let mut unknown_sources = Vec::new();
    if let Some(label) = &own_source
        && markers::hides_hosts(plan)
    {
        unknown_sources.push(super::output_label(label));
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
    load(project, state, plan, Side::Between(applied))
}

fn load(project: &Project, key: &StateKey, plan: &Plan, side: Side) -> Result<Loaded> {
    let needs = Needs {
        identities: side == Side::AsStored,
        may_be_new: true,
        planned: Some(&PlannedState { key, plan, side }),
        ..Needs::default()
    };
    super::fleet(project, needs)
}

/// The text that the apply will write to a file, if the plan knows it.
fn written_content<'a>(plan: &'a Plan, file: &Path) -> Option<&'a str> {
    match plan.writers_of(file).collect::<Vec<_>>()[..] {
        [only] if file.ends_with(only["filename"].as_str()?.trim_start_matches("./")) => only["content"].as_str(),
        _ => None,
    }
}

/// `None` for a source that the plan leaves alone, or that must be taken as it is.
pub(super) fn declare_planned(reader: &Reader, planned: &PlannedState) -> Result<Option<Declarations>> {
    let plan = planned.plan;
    if planned.key.is_same_state(&reader.key()) {
        return match planned.side {
            Side::AsStored => Ok(None),
            Side::Between(applied) => declare_text(reader, &snapshot::between(plan, applied)?, Identify::No).map(Some),
            Side::Before => declare_before(reader, plan, Identify::FromState).map(Some),
            Side::After(deferred) => declare_after(reader, plan, deferred).map(Some),
        };
    }
    let Storage::File(file) = &reader.source.storage else {
        return Ok(None);
    };
    match written_content(plan, file) {
        Some(content) if matches!(planned.side, Side::After(_)) => {
            declare_text(reader, content, Identify::No).map(Some)
        }
        _ if plan.writes_file(file) && !file.exists() => Ok(Some(Declarations::default())),
        _ => Ok(None),
    }
}

fn declare_text(reader: &Reader, text: &str, identify: Identify) -> Result<Declarations> {
    reader
        .opener()
        .open_trusted(text.as_bytes(), |opened| reader.declarer.declare(&opened, identify))
}

fn declare_before(reader: &Reader, plan: &Plan, identify: Identify) -> Result<Declarations> {
    let mut declarations = declare_text(reader, &snapshot::before(plan)?, identify)?;
    pinned::restore_pinned_hosts(reader, &mut declarations)?;
    Ok(declarations)
}

fn declare_after(reader: &Reader, plan: &Plan, deferred: &[&str]) -> Result<Declarations> {
    let mut declarations = declare_text(reader, &snapshot::after(plan)?, Identify::No)?;
    // The output's own is only there so that discovery does not take over.
    let hosts = &mut declarations.hosts;
    hosts.retain(|host| !unknown::is_in_text(host.origin.place()));
    if hosts.iter().any(|host| unknown::is_in_text(&host.name)) {
        let before = declare_before(reader, plan, Identify::No).unwrap_or_default();
        name_the_unnamed(hosts, &before, plan);
    }
    if !deferred.is_empty() {
        let stored = match retrieval::stored_part(reader, Needs::default()) {
            Err(error) if error.kind == ErrorKind::NoState => Declarations::default(),
            part => part?.declarations,
        };
        listings::keep_as_stored(&mut declarations, stored, deferred);
    }
    Ok(declarations)
}

/// A host whose name only the apply decides must not look like one that goes and another that comes.
fn name_the_unnamed(hosts: &mut [Box<Host>], before: &Declarations, plan: &Plan) {
    let names: HashMap<&str, _> = before.hosts.iter().map(|it| (it.origin.place(), &it.name)).collect();
    let stored_addresses: HashMap<&str, &str> = plan
        .current_changes()
        .map(|resource| (resource.address.as_str(), resource.stored_address().as_str()))
        .collect();
    for host in hosts.iter_mut().filter(|host| unknown::is_in_text(&host.name)) {
        let place = host.origin.place();
        let present = stored_addresses.get(place).and_then(|stored| names.get(stored));
        host.name = present.map_or_else(|| place.into(), |&name| name.clone());
        host.has_unknown_name = true;
    }
}
