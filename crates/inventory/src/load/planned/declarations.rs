//! What one source declares on one side of a plan.

use std::collections::HashMap;
use std::path::Path;

use tfleet_base::error::{ErrorKind, Result};
use tfleet_model::fleet::{Declarations, Host, unknown};
use tfleet_model::plan::Plan;

use super::state::{PlannedState, Side};
use super::{listings, snapshot};
use crate::load::needs::{Identify, Needs};
use crate::load::reader::Reader;
use crate::load::retrieval;
use crate::load::source::Storage;

/// `None` for a source that the plan leaves alone, or that must be taken as it is.
pub fn declare_planned(reader: &Reader, planned: &PlannedState) -> Result<Option<Declarations>> {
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

/// The text that the apply will write to a file, if the plan knows it.
pub fn written_content<'a>(plan: &'a Plan, file: &Path) -> Option<&'a str> {
    match plan.writers_of(file).collect::<Vec<_>>()[..] {
        [only] if file.ends_with(only["filename"].as_str()?.trim_start_matches("./")) => only["content"].as_str(),
        _ => None,
    }
}

fn declare_text(reader: &Reader, text: &str, identify: Identify) -> Result<Declarations> {
    reader
        .opener()
        .open_trusted(text.as_bytes(), |opened| reader.declarer.declare(&opened, identify))
}

fn declare_before(reader: &Reader, plan: &Plan, identify: Identify) -> Result<Declarations> {
    declare_text(reader, &snapshot::before(plan)?, identify)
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
