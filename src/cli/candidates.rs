//! The hosts and targets that a shell offers to complete a word with.

use clap_complete::CompletionCandidate;
use tfleet_inventory::load;
use tfleet_model::fleet::Fleet;

/// A Tab must not print a warning.
pub(super) fn fleet_for_completion() -> Option<Fleet> {
    log::set_max_level(log::LevelFilter::Off);
    load::outline().ok()
}

pub fn host_candidates() -> Vec<CompletionCandidate> {
    fleet_for_completion().as_ref().map(hosts_of).unwrap_or_default()
}

pub(super) fn hosts_of(fleet: &Fleet) -> Vec<CompletionCandidate> {
    fleet
        .sorted()
        .iter()
        .map(|host| CompletionCandidate::new(&*host.name))
        .collect()
}

/// Hosts, and groups both bare, for `-N` and `--pattern`, and as `N@name`.
pub fn target_candidates() -> Vec<CompletionCandidate> {
    let Some(fleet) = fleet_for_completion() else {
        return Vec::new();
    };
    let mut candidates = hosts_of(&fleet);
    for name in fleet
        .groups
        .keys()
        .map(|name| &**name)
        .chain(fleet.nodegroups.keys().map(String::as_str))
    {
        for spelling in [name.to_owned(), format!("N@{name}")] {
            candidates.push(CompletionCandidate::new(spelling).help(Some("group".into())));
        }
    }
    candidates
}
