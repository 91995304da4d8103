//! The rules in the settings that reach no host.

use tfleet_base::error;
use tfleet_base::error::Error;
use tfleet_config as config;
use tfleet_config::Project;
use tfleet_inventory::declare::outputs;
use tfleet_inventory::load::{Loaded, keyed_groups};
use tfleet_inventory::select::{Reading, Target};
use tfleet_model::fleet::Fleet;
use tfleet_tools::tool::Finding;

const SUBJECT: &str = "settings";

pub fn examine(project: &Project, loaded: &Loaded) -> Vec<Finding> {
    let (settings, fleet) = (project.settings(), &loaded.fleet);
    // An empty fleet has its own note, and every rule would repeat it.
    if fleet.hosts.is_empty() {
        return Vec::new();
    }
    let mut errors = Vec::new();
    for (position, rule) in settings.keyed_groups.iter().enumerate() {
        if fleet
            .hosts
            .values()
            .all(|it| keyed_groups::groups_of(it, rule).is_empty())
        {
            errors.push(
                error!("keyed_groups[{position}]: the fact `{}` gives no group", rule.fact;
                "name a fact that `tfleet explain HOST` shows unmasked, in the same letter case \
                and with colons, like `tags:Role`"),
            );
        }
    }
    for source in project.sources() {
        for pattern in source.outputs.iter().filter(|it| !has_output_var(fleet, it)) {
            errors.push(error!("sources: the output `{pattern}` reaches no host";
                "check its name with `terraform output`; only the hosts of its own source get it"));
        }
    }
    // The members of a glob or a tree share their source's settings.
    errors.dedup_by(|a, b| a.message == b.message);
    let errors = errors
        .into_iter()
        .map(|it| unmatched(project, SUBJECT, it.at(config::FILE)));
    errors
        .chain(idle_exclusion(project, loaded))
        .chain(idle_targets(project, loaded))
        .collect()
}

fn has_output_var(fleet: &Fleet, pattern: &str) -> bool {
    let vars = fleet.hosts.values().flat_map(|host| host.vars.entries());
    let mut names = vars.filter_map(|var| var.origin.place().strip_prefix(outputs::PLACE));
    names.any(|name| outputs::is_chosen(name, &[pattern]))
}

/// That no machine is stopped is the usual case, but a fact that none has is a slip.
fn idle_exclusion(project: &Project, loaded: &Loaded) -> Option<Finding> {
    /// A machine has these only while they are true.
    const RARE_FACTS: [&str; 2] = ["tainted", "windows"];
    let target = project
        .settings()
        .discovery
        .exclude
        .as_ref()
        .filter(|_| loaded.excluded.is_empty())?;
    let place = format!("{}: discovery.exclude", config::FILE);
    for reading in loaded.evaluate_rule(target).ok()?.readings {
        if let Reading::Fact(Some(key)) = reading
            && !RARE_FACTS.contains(&key.as_str())
            && loaded.fleet.hosts.values().all(|host| host.facts.get(&key).is_none())
        {
            let error = error!("{place}: no host has the fact `{key}`";
                "correct it; `tfleet explain HOST` lists a host's facts");
            return Some(unmatched(project, SUBJECT, error));
        }
    }
    Some(idle(project, &place, target))
}

fn idle(project: &Project, place: &str, target: &str) -> Finding {
    if Target::guess(target).matcher == "glob" && target.contains(':') {
        let slip = error!("{place}: `{target}` is a glob on names, and matches none"; "for a fact, write `G@{target}`");
        return unmatched(project, SUBJECT, slip);
    }
    let warning =
        error!("{place}: `{target}` matches no host"; "if it should, `tfleet explain HOST --target …` says why not");
    Finding::note(SUBJECT, warning)
}

/// A group may well be empty for now.
fn idle_targets(project: &Project, loaded: &Loaded) -> Vec<Finding> {
    let settings = project.settings();
    let of_groups = settings.groups.iter().map(|(name, it)| (format!("groups.{name}"), it));
    let of_defaults = settings.defaults.iter();
    let of_defaults = of_defaults.filter_map(|rule| Some((rule.place.clone(), rule.target.as_ref()?)));
    let mut notes = Vec::new();
    for (place, target) in of_groups.chain(of_defaults) {
        if loaded.evaluate_rule(target).is_ok_and(|matched| matched.is_empty()) {
            notes.push(idle(project, &format!("{}: {place}", config::FILE), target));
        }
    }
    notes
}

/// A setting that matches nothing is an error, unless it may be there for another environment.
pub(super) fn unmatched(project: &Project, subject: &'static str, error: Error) -> Finding {
    if project.settings().environments.is_empty() {
        Finding::new(subject, Err(error))
    } else {
        Finding::note(subject, error)
    }
}
