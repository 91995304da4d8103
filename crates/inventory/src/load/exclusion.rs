//! `exclude` under `[discovery]`: the machines that are no hosts.

use std::collections::HashSet;

use tfleet_base::error::{At, Result};
use tfleet_base::wording::first_few;
use tfleet_config as config;
use tfleet_config::Settings;
use tfleet_model::HostName;
use tfleet_model::fleet::{Declarations, Entry, Field, Fleet, Host, unknown};

use super::rules;
use crate::select::{Reading, Registry, Target};

/// Returns their names. The target may name groups, so it is evaluated in a trial fleet. The real one then
/// lacks even the machines' groups.
pub fn apply(settings: &Settings, registry: &Registry, sources: &mut [Declarations]) -> Result<HashSet<HostName>> {
    let Some(target) = &settings.discovery.exclude else {
        return Ok(HashSet::new());
    };
    let mut trial = Fleet::merge(sources.to_vec())?;
    rules::add_all_groups(settings, registry, &mut trial)?;
    let matched = registry
        .evaluate_rule(&trial, Target::guess(target))
        .at(format_args!("{}: discovery.exclude", config::FILE))?;
    let hosts = matched.hosts.iter().map(|&index| &trial.hosts[index]);
    let excluded: HashSet<HostName> = hosts
        .filter(|host| host.discovered && !matched.readings.iter().any(|it| is_unknown(host, it)))
        .map(|host| host.name.clone())
        .collect();
    if !excluded.is_empty() {
        let names: Vec<&str> = trial.host_names().filter(|name| excluded.contains(*name)).collect();
        log::debug!("`exclude` leaves out {}", first_few(&names));
    }
    for source in sources {
        source.hosts.retain(|host| !excluded.contains(&host.name));
    }
    Ok(excluded)
}

/// In a plan, a new machine is not yet `running`, but must not look left out.
fn is_unknown(host: &Host, reading: &Reading) -> bool {
    let has_marker = |entry: &Entry, key: &Option<String>| {
        key.as_ref().is_none_or(|key| entry.key == *key) && unknown::is_in(&entry.value)
    };
    match reading {
        Reading::Address => host.field(Field::Address).is_some_and(|it| unknown::is_in(&it.value)),
        Reading::Fact(key) => host.facts.winners().any(|fact| has_marker(fact, key)),
        Reading::Var(key) => host.vars.winners().any(|var| has_marker(var, key)),
        Reading::Group(_) => host.groups.iter().any(|link| unknown::is_in_text(&link.group)),
    }
}
