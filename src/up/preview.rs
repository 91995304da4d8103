//! Which hosts a plan brings, changes, replaces and removes.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use crate::base::error::Result;
use crate::config::Project;
use crate::declare::cloud::MachineTypes;
use crate::declare::cloud::path::JoinIndex;
use crate::declare::schema::{Role, Subject};
use crate::declare::{OUTPUT, identity, schema};
use crate::events::{Action, HostChange};
use crate::fleet::{Fleet, Host};
use crate::state::Mode;
use crate::terraform::plan::{Plan, ResourceChange, ValueChange};

/// What a plan does to the declarations of one name, of which there may be several.
#[derive(Default)]
struct Fate {
    exists_before: bool,
    exists_after: bool,
    is_changed: bool,
    is_replaced: bool,
}

impl Fate {
    fn action(&self) -> Option<Action> {
        match self {
            Self { exists_before: false, .. } => Some(Action::Create),
            Self { exists_after: false, .. } => Some(Action::Destroy),
            Self { is_replaced: true, .. } => Some(Action::Replace),
            Self { is_changed, .. } => is_changed.then_some(Action::Change),
        }
    }
}

#[derive(Default)]
struct Fates(BTreeMap<String, Fate>);

pub fn hosts(project: &Project, plan: &Plan, before: Option<&Fleet>) -> Result<Vec<HostChange>> {
    let managed = || plan.resource_changes.iter().filter(|resource| resource.mode == Mode::Managed);
    let hosts_before = || before.into_iter().flat_map(|fleet| fleet.hosts.values());
    let output = plan.output_changes.get(OUTPUT);
    let discovers = project.flags().discover
        || project.settings().discovery.always
        || output.is_none() && !managed().any(is_logical);
    let table = MachineTypes::new(&project.settings().discovery)?;
    let known: HashMap<&str, &Host> = hosts_before().map(|host| (host.origin.place(), host)).collect();

    let mut fates = Fates::default();
    for resource in managed().filter(|it| is_logical(it) || discovers && table.types.contains_key(&it.kind)) {
        let change = &resource.change;
        let [old, new] = [&change.before, &change.after].map(|attributes| name(resource, attributes, &known, &table));
        fates.note(old, new, !change.is_empty(), change.is_replacement());
    }
    if let Some(output) = output {
        fates.note_output(output);
    }

    // The machine behind a host may be replaced while the host's own declaration stays.
    let doomed = managed().filter(|resource| resource.change.is_replacement());
    let doomed: HashSet<String> = doomed.filter_map(|it| identity::of_attributes(&it.change.before)).collect();
    for host in hosts_before().filter(|host| host.machine.iter().any(|part| doomed.contains(part))) {
        if let Some(fate) = fates.0.get_mut(&*host.name) {
            fate.is_replaced = true;
        }
    }
    Ok(fates.0.into_iter().filter_map(|(host, fate)| Some(HostChange { host, action: fate.action()? })).collect())
}

impl Fates {
    /// One declaration, by its name before and after the plan.
    fn note(&mut self, old: Option<String>, new: Option<String>, is_changed: bool, is_replaced: bool) {
        if let Some(fate) = old.map(|name| self.0.entry(name).or_default()) {
            fate.exists_before = true;
            fate.is_changed |= is_changed;
        }
        if let Some(fate) = new.map(|name| self.0.entry(name).or_default()) {
            fate.exists_after = true;
            fate.is_changed |= is_changed;
            fate.is_replaced |= is_replaced;
        }
    }

    fn note_output(&mut self, output: &ValueChange) {
        let (old, new, unknown) = (&output.before["hosts"], &output.after["hosts"], &output.after_unknown["hosts"]);
        let is_all_unknown = output.after_unknown == true || unknown == true;
        for name in [old, new, unknown].into_iter().filter_map(Value::as_object).flat_map(|hosts| hosts.keys()) {
            let stays = is_all_unknown || new.get(name).or(unknown.get(name)).is_some();
            let is_changed = old.get(name) != new.get(name);
            self.note(old.get(name).map(|_| name.clone()), stays.then(|| name.clone()), is_changed, false);
        }
    }
}

/// The host's name on one side of a change. Where that is unknown until the apply, the address stands in.
fn name(
    resource: &ResourceChange,
    attributes: &Value,
    known: &HashMap<&str, &Host>,
    table: &MachineTypes,
) -> Option<String> {
    let named = match (schema::resource_type(&resource.kind), known.get(resource.address.as_str())) {
        _ if attributes.is_null() => return None,
        (Some(logical), _) => logical.with_role(Role::Name).find_map(|it| attributes[it.name].as_str()).map(Into::into),
        (None, Some(host)) => Some(host.name.to_string()),
        (None, None) => {
            let mut paths = table.name.iter().chain(&table.types[&resource.kind].name);
            paths.find_map(|path| JoinIndex::default().text(path, attributes))
        }
    };
    Some(named.unwrap_or_else(|| resource.address.clone()))
}

fn is_logical(resource: &ResourceChange) -> bool {
    schema::resource_type(&resource.kind).is_some_and(|schema| schema.subject == Subject::Host)
}
