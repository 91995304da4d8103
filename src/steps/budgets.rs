//! The budgets of a fleet: those that the project gives, and one for each set of checks that other hosts have.

use std::collections::{BTreeMap, HashSet};

use tfleet_base::error::{At, Result};
use tfleet_base::{error, json};
use tfleet_config::settings;
use tfleet_inventory::load::{Loaded, fact_of};
use tfleet_inventory::select::Reading;
use tfleet_model::HostName;
use tfleet_model::fleet::{Host, unknown};
use tfleet_rollout::{Budget, Limit, Zones};

use super::service::ServiceSteps;
use super::step::{Assignment, budget_place};

pub fn of(given: &[settings::Budget], service: &ServiceSteps, loaded: &Loaded) -> Result<Vec<Budget>> {
    let mut budgets = Vec::new();
    for (number, entry) in given.iter().enumerate() {
        let hosts = hosts_of(entry, loaded).at(budget_place(number))?;
        budgets.push(Budget {
            name: entry
                .target
                .as_ref()
                .map_or("all hosts".to_owned(), |target| format!("`{target}`")),
            hosts: hosts.iter().map(|host| host.name.clone()).collect(),
            limit: Limit::Given {
                max_unavailable: entry.max_unavailable,
                min_available: entry.min_available,
            },
            by: entry.by.as_ref().map(|fact| zones(fact, &hosts)),
        });
    }
    let held: HashSet<HostName> = budgets.iter().flat_map(|budget| budget.hosts.iter().cloned()).collect();
    let others = loaded
        .fleet
        .sorted()
        .into_iter()
        .filter(|host| !held.contains(&host.name));
    budgets.extend(by_checks(others, service, loaded));
    Ok(budgets)
}

/// For the fleet that the hosts are to be taken in. A budget that quietly holds nobody would protect nobody.
pub fn check(given: &[settings::Budget], loaded: &Loaded) -> Result<()> {
    for (number, entry) in given.iter().enumerate() {
        let place = budget_place(number);
        let hosts = hosts_of(entry, loaded).at(&place)?;
        if let Some(target) = entry.target.as_ref().filter(|_| hosts.is_empty())
            && !loaded.evaluate_rule(target)?.readings.iter().any(Reading::is_of_group)
        {
            log::warn!("{place}: no host matches `{target}`");
        }
        let Some(fact) = &entry.by else { continue };
        let may_get_it = |host: &Host| {
            host.facts
                .winners()
                .any(|it| unknown::is_in_text(&it.key) || unknown::is_marker(&it.value))
        };
        if let Some(host) = hosts
            .iter()
            .find(|host| fact_of(host, fact).is_none() && !may_get_it(host))
        {
            let error = error!("{} has no fact `{fact}`, so the budget cannot tell which hosts may go with it", host.name;
                "give it that fact, or correct `by`; `tfleet explain {}` lists its facts", host.name);
            return Err(error.at(place));
        }
    }
    Ok(())
}

fn hosts_of<'a>(entry: &settings::Budget, loaded: &'a Loaded) -> Result<Vec<&'a Host>> {
    match &entry.target {
        Some(target) => Ok(loaded.evaluate_rule(target)?.sorted(&loaded.fleet)),
        None => Ok(loaded.fleet.sorted()),
    }
}

/// A host that only gets the fact with this very apply goes alone until then.
fn zones(fact: &str, hosts: &[&Host]) -> Zones {
    let zone_of =
        |host: &Host| fact_of(host, fact).map_or_else(|| host.name.to_string(), |value| json::unquoted(&value));
    Zones {
        fact: fact.to_owned(),
        of_hosts: hosts.iter().map(|host| (host.name.clone(), zone_of(host))).collect(),
    }
}

/// Where hosts have no health check, their drains tell which of them serve together.
fn by_checks<'a>(hosts: impl Iterator<Item = &'a Host>, service: &ServiceSteps, loaded: &Loaded) -> Vec<Budget> {
    let mut budgets: BTreeMap<Vec<&str>, Budget> = BTreeMap::new();
    for host in hosts {
        let is_own = |step: &&Assignment| step.runs_on(host, &loaded.fleet);
        let mut steps = Vec::from_iter(service.checks.iter().filter(is_own));
        if steps.is_empty() {
            steps.extend(service.drain.iter().filter(is_own));
        }
        let places = steps.iter().map(|it| it.step.place.as_str()).collect();
        budgets
            .entry(places)
            .or_insert_with(|| of_steps(&steps))
            .hosts
            .push(host.name.clone());
    }
    budgets.into_values().collect()
}

fn of_steps(steps: &[&Assignment]) -> Budget {
    let name_of = |it: &&Assignment| match &it.step.target {
        Some(target) => format!("`{}` on `{target}`", it.step.name),
        None => format!("`{}`", it.step.name),
    };
    let (name, limit) = match steps {
        [] => ("the hosts without checks".to_owned(), Limit::NoChecks),
        _ => (
            format!(
                "the hosts with {}",
                Vec::from_iter(steps.iter().map(name_of)).join(" and ")
            ),
            Limit::SameChecks,
        ),
    };
    Budget {
        name,
        hosts: Vec::new(),
        limit,
        by: None,
    }
}
