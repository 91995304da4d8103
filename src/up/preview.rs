//! Which hosts a plan brings, changes, replaces and removes.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use crate::config::Project;
use crate::declare::cloud::{Table, path::Index};
use crate::declare::schema::{self, Role, Subject};
use crate::declare::{OUTPUT, identity};
use crate::error::Result;
use crate::events::{Action, HostChange};
use crate::fleet::Fleet;
use crate::state::Mode;
use crate::terraform::plan::{Change, Plan, ResourceChange};

pub fn hosts(project: &Project, plan: &Plan, before: Option<&Fleet>) -> Result<Vec<HostChange>> {
    let managed = || plan.resource_changes.iter().filter(|resource| resource.mode == Mode::Managed);
    // Each name that a plan touches: whether some declaration has it before, whether one has it after, and whether one changes.
    let mut seen: BTreeMap<String, [bool; 3]> = BTreeMap::new();
    let mut replaced = Vec::new();
    let mut note = |old: Option<String>, new: Option<String>, changes: bool| {
        for (name, side) in [(old, 0), (new, 1)].into_iter().filter_map(|(name, side)| Some((name?, side))) {
            let flags = seen.entry(name).or_default();
            (flags[side], flags[2]) = (true, flags[2] || changes);
        }
    };

    let output = plan.output_changes.get(OUTPUT);
    let is_logical =
        |resource: &ResourceChange| schema::resource_type(&resource.kind).is_some_and(|s| s.subject == Subject::Host);
    let discovers =
        project.flags.discover || project.settings.discovery.always || output.is_none() && !managed().any(is_logical);
    let table = Table::new(&project.settings.discovery)?;
    let known: HashMap<&str, &str> =
        before.iter().flat_map(|f| f.hosts.values()).map(|host| (host.origin.place(), &*host.name)).collect();
    for resource in
        managed().filter(|resource| is_logical(resource) || discovers && table.types.contains_key(&resource.kind))
    {
        let name = |attributes: &Value| {
            let named = match schema::resource_type(&resource.kind) {
                Some(logical) => {
                    logical.with_role(Role::Name).find_map(|name| attributes[name.name].as_str()).map(str::to_owned)
                }
                None => known.get(resource.address.as_str()).map(|name| (*name).to_owned()).or_else(|| {
                    table
                        .name
                        .iter()
                        .chain(&table.types[&resource.kind].name)
                        .find_map(|path| path.text(attributes, &Index::new()))
                }),
            };
            // A name may be unknown until the apply.
            (!attributes.is_null()).then(|| named.unwrap_or_else(|| resource.address.clone()))
        };
        let change = &resource.change;
        note(name(&change.before), name(&change.after), !change.is_empty());
        replaced.extend(name(&change.after).filter(|_| is_replacement(change)));
    }
    if let Some(output) = output {
        let (old, new, unknown) = (&output.before["hosts"], &output.after["hosts"], &output.after_unknown["hosts"]);
        let is_all_unknown = output.after_unknown == true || unknown == true;
        for name in [old, new, unknown].into_iter().filter_map(Value::as_object).flat_map(|hosts| hosts.keys()) {
            let stays = is_all_unknown || new.get(name).or(unknown.get(name)).is_some();
            note(old.get(name).map(|_| name.clone()), stays.then(|| name.clone()), old.get(name) != new.get(name));
        }
    }

    let doomed = managed().filter(|resource| is_replacement(&resource.change));
    let doomed: Vec<String> = doomed.filter_map(|resource| identity::of_attributes(&resource.change.before)).collect();
    let hosts_before = before.into_iter().flat_map(|fleet| fleet.hosts.values());
    replaced.extend(
        hosts_before
            .filter(|host| host.machine.iter().any(|part| doomed.contains(part)))
            .map(|host| host.name.to_string()),
    );
    let action = |(host, flags): (String, [bool; 3])| {
        let action = match flags {
            [false, ..] => Action::Create,
            [_, false, _] => Action::Destroy,
            _ if replaced.contains(&host) => Action::Replace,
            [_, _, true] => Action::Change,
            _ => return None,
        };
        Some(HostChange { host, action })
    };
    Ok(seen.into_iter().filter_map(action).collect())
}

fn is_replacement(change: &Change) -> bool {
    change.does("create") && change.does("delete")
}
