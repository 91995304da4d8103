//! The fleet as a plan will leave it, and what about it only the apply can decide.

use std::path::Path;

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::{Loaded, Needs, StateKey};
use crate::base::error::Result;
use crate::base::json;
use crate::config::{Project, ValuePath};
use crate::declare::cloud::MachineTypes;
use crate::declare::document::Section;
use crate::declare::schema::{ResourceType, Role, Subject};
use crate::declare::{OUTPUT, schema};
use crate::fleet::Field;
use crate::select::Aspects;
use crate::state::Mode;
use crate::terraform::plan::{Plan, ResourceChange, ValueChange, holds_unknown};

pub struct Planned {
    pub loaded: Loaded,
    /// What the apply may yet change.
    pub unknown: Aspects,
    /// The label of the plan's state among the fleet's sources, if any of them is known to read it.
    pub own_source: Option<String>,
}

/// What stands in for a state, and for the files that the apply will write.
pub struct PlannedState<'a> {
    pub(super) key: &'a StateKey,
    /// In the form of `show -json`.
    pub(super) json: String,
    plan: &'a Plan,
}

impl PlannedState<'_> {
    pub(super) fn rewrites(&self, file: &Path) -> bool {
        self.plan.writes_file(file)
    }
}

/// `state` is the one that the plan was made for.
pub fn fleet(project: &Project, state: &StateKey, plan: &Plan) -> Result<Planned> {
    let mut unknown = Aspects::NONE;
    let resources = planned_resources(plan, &mut unknown);
    let outputs = planned_outputs(plan, &mut unknown);
    let values = json!({"outputs": outputs, "root_module": {"child_modules": resources}});
    let json = json!({"format_version": "1.0", "values": values}).to_string();
    let planned = PlannedState { key: state, json, plan };
    let loaded = super::fleet(
        project,
        Needs {
            may_be_new: true,
            planned: Some(&planned),
            ..Needs::default()
        },
    )?;

    // The sources may reach the state by a way that we cannot recognise, such as a file that the apply writes.
    let own_source = loaded
        .states
        .iter()
        .find(|read| read.is_same_state(state))
        .map(|read| read.label.clone());
    let rewrites_a_source = project
        .sources()
        .iter()
        .filter_map(|source| source.path())
        .any(|file| planned.rewrites(file));
    if !plan.is_empty() && (own_source.is_none() || rewrites_a_source) {
        unknown = Aspects::ALL;
    }
    if loaded.fleet.hosts.values().any(|host| host.discovered) {
        unknown |= unknown_in_machines(plan, &MachineTypes::new(&project.settings().discovery)?);
    }
    let unknown = with_consequences(project, &loaded, unknown)?;
    Ok(Planned {
        loaded,
        unknown,
        own_source,
    })
}

/// Each in a module of its own. A plan with `-target` has changes for only some, so the prior state gives the rest.
fn planned_resources(plan: &Plan, unknown: &mut Aspects) -> Vec<Value> {
    let mut by_address: IndexMap<&str, Option<Value>> = IndexMap::new();
    for (module, resource) in plan.prior_resources() {
        if let (Some(address), None) = (resource["address"].as_str(), resource.get("deposed_key")) {
            by_address.insert(address, Some(json!({"address": module, "resources": [resource]})));
        }
    }
    for resource in plan
        .resource_changes
        .iter()
        .filter(|resource| resource.deposed.is_none())
    {
        let schema = schema::resource_type(&resource.kind).filter(|_| resource.mode == Mode::Managed);
        let mut stays = !resource.change.after.is_null() && !resource.change.is_only_forgotten();
        if let Some(schema) = schema {
            *unknown |= unknown_in_declaration(schema, &resource.change.after_unknown);
            stays &= !lacks_its_identity(schema, &resource.change.after_unknown);
        }
        by_address.insert(&resource.address, stays.then(|| as_shown(resource)));
    }
    by_address.into_values().flatten().collect()
}

fn as_shown(resource: &ResourceChange) -> Value {
    let shown = json!({
        "mode": resource.mode, "type": resource.kind, "name": resource.name, "index": resource.index,
        "values": resource.change.after, "sensitive_values": resource.change.after_sensitive,
    });
    json!({"address": resource.module_address, "resources": [shown]})
}

/// Whether the declaration cannot even be read until the apply.
fn lacks_its_identity(schema: &ResourceType, unknown: &Value) -> bool {
    schema.attributes().any(|attribute| {
        matches!(
            attribute.role,
            Role::Name | Role::Target | Role::ExportType | Role::Priority
        ) && holds_unknown(&unknown[attribute.name])
    })
}

/// `unknown` is true for each attribute, or part of one, that is unknown.
fn unknown_in_declaration(schema: &ResourceType, unknown: &Value) -> Aspects {
    let mut aspects = Aspects::NONE;
    for attribute in schema.attributes() {
        if *unknown != true && !holds_unknown(&unknown[attribute.name]) {
            continue;
        }
        match (schema.subject, attribute.role) {
            (Subject::Export, _) => {}
            (Subject::Host, Role::Name | Role::Priority) => aspects.names = true,
            (Subject::Group, Role::Name | Role::Priority) | (_, Role::Links) => aspects.groups = true,
            (_, Role::Facts) => aspects.facts = true,
            (_, Role::Vars | Role::Key | Role::Value | Role::Target | Role::Priority) => aspects.vars = true,
            (_, Role::Connection(Field::Address) | Role::Roster) => aspects.addresses = true,
            _ => {}
        }
    }
    aspects
}

fn planned_outputs(plan: &Plan, unknown: &mut Aspects) -> Map<String, Value> {
    let output = match plan.output_changes.get(OUTPUT) {
        Some(change) => known_document(change, unknown)
            .map(|value| json!({"value": value, "sensitive": change.after_sensitive == true})),
        None => plan.prior_output(OUTPUT).cloned(),
    };
    output.into_iter().map(|output| (OUTPUT.to_owned(), output)).collect()
}

/// The fleet document without the sections that are partly unknown and could not be read so.
fn known_document(change: &ValueChange, unknown: &mut Aspects) -> Option<Value> {
    let marks = &change.after_unknown;
    if *marks == true || marks["hosts"] == true {
        unknown.names = true;
    }
    if marks["groups"] == true || holds_unknown(&marks["nodegroups"]) {
        unknown.groups = true;
    }
    if change.after.is_null() {
        return None;
    }
    for (key, section) in [("hosts", Section::Hosts), ("groups", Section::Groups)] {
        for (_, entry) in json::members(&marks[key]) {
            *unknown |= unknown_in_declaration(section.resource_type(), entry);
        }
    }
    let mut document = change.after.clone();
    if let Some(sections) = document.as_object_mut() {
        sections.retain(|key, _| matches!(key.as_str(), "hosts" | "groups") || !holds_unknown(&marks[key]));
    }
    Some(document)
}

fn unknown_in_machines(plan: &Plan, table: &MachineTypes) -> Aspects {
    let mut aspects = Aspects::NONE;
    for resource in plan
        .resource_changes
        .iter()
        .filter(|resource| holds_unknown(&resource.change.after_unknown))
    {
        // Any resource may be the one that gives a machine its address.
        aspects.facts = true;
        aspects.addresses = true;
        let Some(machine) = table.types.get(&resource.kind) else {
            continue;
        };
        let is_unknown = |path| leads_to_unknown(path, &resource.change.after_unknown);
        aspects.names |= table.naming_paths(machine).any(is_unknown);
        let pairs = machine.tag_pairs.iter().map(|pairs| &pairs.each);
        aspects.groups |= machine.tags.iter().flatten().chain(pairs).any(is_unknown);
    }
    aspects
}

/// A join may lead anywhere, so it counts as unknown.
fn leads_to_unknown(path: &ValuePath, unknown: &Value) -> bool {
    let mut attributes = path
        .starts()
        .map(|steps| steps.split_once('.').map_or(steps, |(first, _)| first));
    path.joins().next().is_some() || attributes.any(|attribute| holds_unknown(&unknown[attribute]))
}

/// Adds what follows from the unknowns through the project's rules, group vars and `ansible_host`.
fn with_consequences(project: &Project, loaded: &Loaded, mut unknown: Aspects) -> Result<Aspects> {
    if unknown.names {
        return Ok(Aspects::ALL);
    }

    unknown.addresses |= unknown.vars;
    for target in project.settings().groups.values() {
        unknown.groups |= loaded.evaluate_rule(target)?.aspects.overlaps(unknown);
    }
    unknown.vars |= unknown.groups;
    for targeted in loaded
        .fleet
        .targeted
        .iter()
        .filter(|targeted| !targeted.target.is_empty())
    {
        unknown.vars |= loaded.evaluate_rule(&targeted.target)?.aspects.overlaps(unknown);
    }
    unknown.addresses |= unknown.vars;
    Ok(unknown)
}
