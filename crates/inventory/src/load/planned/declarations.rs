//! What one source declares on one side of a plan.

use std::collections::HashMap;
use std::path::{Component, Path};

use tfleet_base::error::{ErrorKind, Result};
use tfleet_model::OUTPUT;
use tfleet_model::fleet::{Declarations, Field, Host, unknown};
use tfleet_model::plan::Plan;

use super::state::{PlannedState, Side};
use super::{listings, snapshot};
use crate::declare::interpolations::Interpolations;
use crate::declare::written::text_of;
use crate::load::needs::{Identify, Needs};
use crate::load::open::Opened;
use crate::load::reader::Reader;
use crate::load::retrieval;
use crate::load::source::Storage;

/// `None` for a source that the plan leaves alone, or that must be taken as it is.
pub fn declare_planned(
    reader: &Reader,
    planned: &PlannedState,
    stale: &Interpolations,
) -> Result<Option<Declarations>> {
    let plan = planned.plan;
    if planned.key.is_same_state(&reader.key()) {
        let declared = match planned.side {
            Side::AsStored => return Ok(None),
            Side::Between(applied) => declare_ahead(reader, plan, &snapshot::between(plan, applied)?, stale),
            Side::Before => declare_text(reader, &snapshot::before(plan)?, Identify::FromState, stale),
            Side::After(deferred) => declare_after(reader, plan, deferred, stale),
        };
        return declared.map(Some);
    }
    let Storage::File(file) = &reader.source.storage else {
        return Ok(None);
    };
    match written_content(plan, file) {
        Some(content) if matches!(planned.side, Side::After(_)) => {
            declare_text(reader, content, Identify::No, stale).map(Some)
        }
        _ if plan.writes_file(file) && !file.exists() => Ok(Some(Declarations::default())),
        _ => Ok(None),
    }
}

/// The text that the apply will write to a file, if the plan knows it.
pub fn written_content<'a>(plan: &'a Plan, file: &Path) -> Option<&'a str> {
    let [only] = plan.writers_of(file).collect::<Vec<_>>()[..] else {
        return None;
    };
    // The name is from the Terraform folder, which may lie beside the file's.
    let steps = Path::new(only["filename"].as_str()?).components().rev();
    let mut steps = steps
        .take_while(|step| matches!(step, Component::Normal(_)))
        .zip(file.components().rev());
    let is_it = steps.all(|(own, its)| own == its || !matches!(its, Component::Normal(_)));
    text_of(only).filter(|_| is_it)
}

fn declare_text(reader: &Reader, text: &str, identify: Identify, stale: &Interpolations) -> Result<Declarations> {
    let declare = |opened: Opened| reader.declarer.declare_with(&opened, identify, stale);
    reader.opener().open_trusted(text.as_bytes(), declare)
}

/// For a state in which some or all of the plan is applied.
fn declare_ahead(reader: &Reader, plan: &Plan, state: &str, stale: &Interpolations) -> Result<Declarations> {
    let mut all_stale = stale.clone();
    all_stale.add_plan(plan, reader.project)?;
    let mut declarations = declare_text(reader, state, Identify::No, &all_stale)?;
    let may_be_listed = reader.project.sources().len() > 1;
    if may_be_listed && declarations.hosts.iter().any(|host| has_unknown_address(host)) {
        let before = declare_before(reader, plan, stale)?;
        let addresses = before
            .hosts
            .iter()
            .map(|it| (it.origin.place(), it.text(Field::Address)));
        let addresses: HashMap<_, _> = addresses.collect();
        for host in declarations.hosts.iter_mut().filter(|host| has_unknown_address(host)) {
            host.present_address = addresses.get(host.origin.place()).copied().flatten().map(Box::from);
        }
    }
    Ok(declarations)
}

fn has_unknown_address(host: &Host) -> bool {
    host.discovered && host.text(Field::Address).is_some_and(unknown::is_in_text)
}

/// A fleet that is broken now has nothing to tell.
fn declare_before(reader: &Reader, plan: &Plan, stale: &Interpolations) -> Result<Declarations> {
    Ok(declare_text(reader, &snapshot::before(plan)?, Identify::No, stale).unwrap_or_default())
}

fn declare_after(reader: &Reader, plan: &Plan, deferred: &[&str], stale: &Interpolations) -> Result<Declarations> {
    let mut declarations = declare_ahead(reader, plan, &snapshot::after(plan)?, stale)?;
    // The output's own is only there so that discovery does not take over.
    let hosts = &mut declarations.hosts;
    hosts.retain(|host| !unknown::is_in_text(host.origin.place()) || !host.origin.source().ends_with(OUTPUT));
    if hosts.iter().any(|host| unknown::is_in_text(&host.name)) {
        name_the_unnamed(hosts, &declare_before(reader, plan, stale)?, plan);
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
    // A written source keeps its hosts in their order.
    let is_written = |host: &Host| !stored_addresses.contains_key(host.origin.place());
    let written_before = Vec::from_iter(before.hosts.iter().filter(|host| is_written(host)));
    let keeps_order = written_before.len() == hosts.iter().filter(|host| is_written(host)).count();
    let mut in_order = written_before
        .into_iter()
        .map(|host| &host.name)
        .filter(|_| keeps_order);
    for host in hosts {
        let place = host.origin.place();
        let in_order = is_written(host).then(|| in_order.next()).flatten();
        if !unknown::is_in_text(&host.name) {
            continue;
        }
        let present = names
            .get(stored_addresses.get(place).unwrap_or(&place))
            .or(in_order.as_ref());
        host.name = present.map_or_else(|| place.into(), |&name| name.clone());
        host.has_unknown_name = true;
    }
}
