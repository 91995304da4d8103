//! The settings of discovery that match nothing, and the machines that it passes over.

use std::collections::{BTreeSet, HashSet};

use tfleet_base::error;
use tfleet_base::error::{Error, Result};
use tfleet_base::wording::{first_few, nearest};
use tfleet_config as config;
use tfleet_config::settings::Discovery;
use tfleet_config::{Project, ValuePath};
use tfleet_inventory::declare::cloud::{MachineTypes, missed};
use tfleet_inventory::declare::{StateDeclarations, cloud};
use tfleet_inventory::load;
use tfleet_inventory::load::{Loaded, WholeState};
use tfleet_model::fleet::Fleet;
use tfleet_tools::tool::Finding;

use super::rules::unmatched;

const SUBJECT: &str = "discovery";

/// A path in the settings.
struct Setting<'a> {
    key: String,
    /// The type that it is for, if it is not for all.
    kind: Option<&'a str>,
    path: &'a ValuePath,
}

/// What one state has.
struct Observation {
    types: BTreeSet<String>,
    /// One for each setting.
    has_value: Vec<bool>,
    /// The addresses of the machines that are no hosts, because the state declares others.
    hidden: Vec<String>,
    /// On machines that discovery misses, beyond what every read says.
    notes: Vec<String>,
}

pub fn examine(project: &Project, loaded: &Loaded) -> Vec<Finding> {
    // This needs each state whole, and a second time.
    if !loaded.is_fresh || project.sources().iter().any(config::Source::is_stdin) {
        if project.settings().discovery.extra_readings().is_empty() {
            return Vec::new();
        }
        let warning = error!("its settings were not checked"; "run this again where the whole state can be read twice");
        return vec![Finding::note(SUBJECT, warning)];
    }
    findings(project, &loaded.fleet).unwrap_or_else(|error| vec![Finding::new(SUBJECT, Err(error))])
}

fn findings(project: &Project, fleet: &Fleet) -> Result<Vec<Finding>> {
    let discovery = &project.settings().discovery;
    let (table, settings) = (MachineTypes::new(discovery)?, settings_of(discovery));
    let observations = load::any_states(project, |whole| observation(project, &whole, &table, &settings, fleet))?;
    let types: BTreeSet<&str> = observations
        .iter()
        .flat_map(|it| &it.types)
        .map(String::as_str)
        .collect();

    let mut errors = unused_types(discovery, &table, &types);
    for (index, Setting { key, kind, path }) in settings.iter().enumerate() {
        let is_read = kind.is_none_or(|kind| types.contains(kind) && table.types.contains_key(kind));
        if is_read && !observations.iter().any(|observation| observation.has_value[index]) {
            let error = error!("{}: discovery.{key}: no machine has `{path}`", config::FILE);
            errors.push(error.hint(fix_for_path(key, &path.to_string())));
        }
    }
    let mut findings: Vec<Finding> = errors.into_iter().map(|it| unmatched(project, SUBJECT, it)).collect();

    let hidden: Vec<&str> = observations
        .iter()
        .flat_map(|it| &it.hidden)
        .map(String::as_str)
        .collect();
    if !hidden.is_empty() {
        let warning = error!("these machines are not hosts, because their state declares others: {}", first_few(&hidden);
            "declare them too, or set `always = true` under [discovery]");
        findings.push(Finding::note(SUBJECT, warning));
    }
    let notes = observations.iter().flat_map(|observation| &observation.notes);
    findings.extend(notes.map(|note| Finding::note(SUBJECT, Error::new(note))));
    Ok(findings)
}

fn fix_for_path(key: &str, path: &str) -> &'static str {
    if path.contains(':') && !path.contains('.') {
        "a path has dots, like `tags.Name`; only facts are written with colons"
    } else if ["user", "port"].contains(&key) && !path.contains('.') {
        "this setting names an attribute, like `tags.User`; a fixed login goes under [[defaults]]"
    } else {
        "correct the path; `tfleet state show ADDRESS` lists a machine's attributes"
    }
}

fn settings_of(discovery: &Discovery) -> Vec<Setting<'_>> {
    let common = discovery.paths_by_key().into_iter();
    let mut settings: Vec<_> = common.map(|(key, path)| Setting { key, kind: None, path }).collect();
    for (kind, entry) in &discovery.types {
        settings.extend(entry.paths_by_key().into_iter().map(|(key, path)| Setting {
            key: format!("types.{kind}.{key}"),
            kind: Some(kind),
            path,
        }));
    }
    settings
}

fn unused_types(discovery: &Discovery, table: &MachineTypes, in_states: &BTreeSet<&str>) -> Vec<Error> {
    let is_model = |kind: &String| discovery.types.values().any(|it| it.like.as_ref() == Some(kind));
    let mut errors = Vec::new();
    for (kind, entry) in discovery.types.iter().filter(|(kind, _)| !is_model(kind)) {
        let place = format!("{}: discovery.types.{kind}", config::FILE);
        if !in_states.contains(kind.as_str()) {
            let fix = match nearest(kind, in_states.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "correct it, or remove it".to_owned(),
            };
            errors.push(error!("{place}: no state has a resource of this type").hint(fix));
        } else if !entry.ignore && !table.types.contains_key(kind) {
            errors.push(error!("{place}: data sources are not read"; "set `data_sources = true` under [discovery]"));
        }
    }
    let has_listing = in_states
        .iter()
        .any(|it| it.starts_with("data.") && table.types.contains_key(*it));
    if discovery.reads_data_sources() && !has_listing {
        errors.push(
            error!("{}: discovery.data_sources: no state has a data source that lists machines", config::FILE;
            "add one, such as `aws_instances`, and apply"),
        );
    }
    errors
}

fn observation(
    project: &Project,
    whole: &WholeState,
    table: &MachineTypes,
    settings: &[Setting],
    fleet: &Fleet,
) -> Result<Observation> {
    let state = whole.state;
    let paths: Vec<_> = settings.iter().map(|setting| (setting.kind, setting.path)).collect();
    let mut observation = Observation {
        types: state.resources.iter().map(|it| it.qualified_type()).collect(),
        has_value: cloud::paths_with_values(state, table, &paths)?,
        hidden: Vec::new(),
        notes: Vec::new(),
    };
    if project.always_discovers() || StateDeclarations::read(state, &whole.label.into())?.hosts.is_empty() {
        if !fleet.hosts.is_empty() {
            observation.notes = missed::unknown_types(state, table)?;
        }
        return Ok(observation);
    }
    let machines = cloud::machines(state, table)?;
    observation.notes = missed::unlisted_groups(state, table, &machines);
    let behind_hosts: HashSet<&String> = fleet.hosts.values().flat_map(|host| &host.objects).collect();
    let addresses: HashSet<&str> = fleet
        .hosts
        .values()
        .filter_map(|host| host.destination().ok())
        .collect();
    for machine in machines {
        let has_host = machine.fingerprint.as_ref().is_some_and(|it| behind_hosts.contains(it))
            || machine.addresses.all().any(|ip| addresses.contains(&*ip.to_string()))
            || machine.names.iter().any(|name| fleet.has_host(name));
        if !has_host {
            observation.hidden.push(machine.resource_address);
        }
    }
    Ok(observation)
}
