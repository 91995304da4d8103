//! How a budget stands, for whoever follows a rollout. No decision is made from this.

use std::collections::{HashMap, HashSet};
use std::fmt;

use tfleet_base::wording::first_few;
use tfleet_model::HostName;

use crate::budget::{Availability, Budget};
use crate::observation::Observation;

#[derive(Clone)]
pub struct BudgetHealth<'a> {
    available: usize,
    members: usize,
    /// Those that are down, and not in this turn.
    down: Vec<&'a str>,
}

impl<'a> BudgetHealth<'a> {
    /// For each host of a turn, that of its budgets with the smallest share of available hosts.
    pub fn of_each(hosts: &'a [HostName], are_out: bool, seen: &'a Observation) -> Vec<(&'a HostName, Self)> {
        let out = HashSet::from_iter(hosts.iter().filter(|_| are_out));
        let mut of_budgets = HashMap::new();
        let mut of_hosts = Vec::new();
        for host in hosts {
            let own = seen.blocking_budgets_of(host).map(|id| {
                let count = || Self::of(&seen.budgets[id], &out, seen);
                of_budgets.entry(id).or_insert_with(count).clone()
            });
            let tightest = own.min_by(|a, b| (a.available * b.members).cmp(&(b.available * a.members)));
            of_hosts.extend(tightest.map(|health| (host, health)));
        }
        of_hosts
    }

    fn of(budget: &'a Budget, out: &HashSet<&HostName>, seen: &Observation) -> Self {
        let (mut available, mut down) = (0, Vec::new());
        for name in budget.hosts.iter().filter(|name| !out.contains(name)) {
            let Some(host) = seen.hosts.get(name) else { continue };
            let awaits_first_turn = host.is_on_new_machine && !host.has_had_turn;
            match host.availability() {
                _ if awaits_first_turn => {}
                Availability::InService | Availability::NeverConfigured => available += 1,
                Availability::Down => down.push(name.as_str()),
                _ => {}
            }
        }
        Self {
            available,
            members: budget.hosts.len(),
            down,
        }
    }
}

impl fmt::Display for BudgetHealth<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} available", self.available, self.members)?;
        if !self.down.is_empty() {
            write!(f, ", {} down", first_few(&self.down))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FleetHost, FleetView, HostSteps, Limit};

    #[test]
    fn a_host_shows_its_tightest_budget_without_those_that_are_out_down_or_new() {
        let names = |text: &str| Vec::from_iter(text.split(' ').map(HostName::from));
        let host = |name: HostName| FleetHost {
            is_on_old_machine: name.as_str() != "new",
            name,
            is_selected: true,
            steps: HostSteps::default(),
        };
        let budget = |hosts| Budget {
            name: String::new(),
            hosts: names(hosts),
            limit: Limit::SameChecks,
            by: None,
        };
        let mut seen = Observation::of(FleetView {
            hosts: names("a b c sick new").into_iter().map(host).collect(),
            budgets: vec![budget("a b c"), budget("a b sick new")],
            watches: Vec::new(),
        });
        seen.hosts[&HostName::from("sick")].unhealthy = Some(String::new());
        for (hosts, are_out, expected) in [
            ("a", true, "1 of 4 available, sick down"),
            ("a", false, "2 of 4 available, sick down"),
            ("c", true, "2 of 3 available"),
        ] {
            let hosts = names(hosts);
            assert_eq!(BudgetHealth::of_each(&hosts, are_out, &seen)[0].1.to_string(), expected);
        }
    }
}
