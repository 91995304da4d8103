//! What is declared by target: the groups and defaults of `tfleet.toml`, and targeted vars.

use std::cmp::Reverse;

use serde_json::json;

use crate::base::error::{At, Result, bail};
use crate::config::settings::Defaults;
use crate::config::{
    Settings, {self},
};
use crate::declare::document;
use crate::fleet::{
    Declarations, Entry, Field, Fleet, Group, INHERITED_PRIORITY, Layers, Origin, Sensitivity, Targeted, {self},
};
use crate::select::{Registry, Target};

pub fn apply(settings: &Settings, registry: &Registry, fleet: &mut Fleet) -> Result<()> {
    let source = config::FILE.into();
    for (position, (name, target)) in settings.groups.iter().enumerate() {
        let origin = Origin::new(&source, format!("groups.{name}"));
        fleet::check_name(name).at(&origin)?;
        let matched = registry.evaluate_rule(fleet, Target::guess(target)).at(&origin)?;
        let is_defined_later = |group: &&String| settings.groups.get_index_of(*group).is_some_and(|at| at >= position);
        if let Some(later) = matched.absent_groups.iter().find(is_defined_later) {
            bail!("{origin}: it uses the group `{later}` before that is defined"; "define `{later}` first");
        }
        for index in matched.hosts {
            fleet.hosts[index].join(name, &origin);
        }
        fleet.groups.entry(name.as_str().into()).or_insert_with(|| Group::new(name));
        fleet.settle()?;
    }
    if settings.defaults.is_empty() && fleet.targeted.is_empty() {
        return Ok(());
    }

    // Every target is evaluated before any is applied, so that none sees another's data.
    let mut declared = Vec::new();
    for targeted in std::mem::take(&mut fleet.targeted) {
        let matched = registry.evaluate_rule(fleet, Target::guess(&targeted.target)).at(&targeted.origin)?;
        declared.push((matched.hosts, targeted));
    }
    // Nothing in this order depends on the names or the order of the resources.
    declared.sort_by_cached_key(|(hosts, Targeted { target, vars, .. })| {
        let priority = vars.entries().first().map(|entry| entry.priority);
        (priority, Reverse(hosts.len()), target.clone(), json!(vars.to_map()).to_string())
    });
    let mut defaults = Vec::new();
    for (number, rule) in settings.defaults.iter().enumerate() {
        let origin = Origin::new(&source, format!("defaults[{number}]"));
        let hosts = match &rule.target {
            Some(target) => registry.evaluate_rule(fleet, Target::guess(target)).at(&origin)?.hosts,
            None => (0..fleet.hosts.len()).collect(),
        };
        defaults.push((hosts, origin, rule));
    }

    let mut rules = Vec::new();
    for (hosts, origin, rule) in defaults {
        let [connection, roster, vars] = layers_of(rule, &origin)?;
        for &index in &hosts {
            let host = &mut fleet.hosts[index];
            let name = host.name.clone();
            let is_own_jump = |entry: &&Entry| {
                entry.key == Field::Jump.name()
                    && entry.value.as_str().is_some_and(|hops| hops.split(',').any(|hop| hop.trim() == &*name))
            };
            host.connection.extend(connection.entries().iter().filter(|entry| !is_own_jump(entry)).cloned());
            host.roster.extend(roster.entries().iter().cloned());
        }
        rules.push((hosts, Targeted { target: rule.target.clone().unwrap_or_default(), vars, origin }));
    }
    for (hosts, targeted) in rules.into_iter().chain(declared) {
        hosts.into_iter().for_each(|host| fleet.hosts[host].targeted.push(fleet.targeted.len()));
        fleet.targeted.push(targeted);
    }
    fleet.settle()
}

/// A rule's connection fields, roster fields and vars, checked as those of a host in a document are.
fn layers_of(rule: &Defaults, origin: &Origin) -> Result<[Layers; 3]> {
    let Defaults { user, port, identity_file, jump, roster, vars, .. } = rule;
    let fields = json!({
        "user": user, "port": port, "identity_file": identity_file,
        "jump": jump, "roster": roster, "vars": vars,
    });
    let mut declared = Declarations::default();
    document::host("defaults", fields, origin, Sensitivity::Public, &mut declared)?;
    let host = declared.hosts.remove(0);
    let inherit = |entry: &Entry| Entry { priority: INHERITED_PRIORITY, ..entry.clone() };
    let inherited = |layers: Layers| Layers::from(Vec::from_iter(layers.entries().iter().map(inherit)));
    Ok([host.connection, host.roster, host.vars].map(inherited))
}
