//! Takes hosts through the wait and the steps. A host that fails one is left out of the rest.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::steps::Step;
use crate::base::error::{At, Result};
use crate::base::process;
use crate::config;
use crate::events::{Outcome, Status};
use crate::fleet::Host;
use crate::select::Target;
use crate::ssh::wait;
use crate::ssh::wait::Readiness;
use crate::step::{Runner, Work};

pub struct Run<'a> {
    runner: &'a Runner<'a>,
    /// The hosts that have passed everything so far, sorted by name.
    passing: Vec<&'a Host>,
    is_selection: bool,
    /// The hosts of the fleet that were not configured when the run began, those of this run included.
    not_done: BTreeSet<String>,
    /// The last of each host.
    outcomes: BTreeMap<String, Outcome>,
}

impl<'a> Run<'a> {
    pub fn new(runner: &'a Runner<'a>, hosts: Vec<&'a Host>, is_selection: bool, not_done: BTreeSet<String>) -> Self {
        Self { runner, passing: hosts, is_selection, not_done, outcomes: BTreeMap::new() }
    }

    pub fn passing(&self) -> &[&'a Host] {
        &self.passing
    }

    pub fn into_outcomes(self) -> Vec<Outcome> {
        self.outcomes.into_values().collect()
    }

    pub fn wait(&mut self, readiness: Readiness) {
        let hosts = self.passing.clone();
        self.record(&hosts, wait::STEP, wait::wait(self.runner, &hosts, readiness));
    }

    pub fn steps(&mut self, steps: &[Step]) -> Result<()> {
        if steps.is_empty() {
            let file = config::FILE;
            log::info!("there is nothing to configure with: run `tfleet init --salt`, or list `steps` in {file}");
        }
        for step in steps {
            self.step(step)?;
        }
        Ok(())
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        let hosts = self.hosts_for(step)?;
        let is_selection = self.is_selection || step.target.is_some();
        // A playbook may have plays for this computer and for a static inventory, even beside an empty fleet.
        let runs_without_hosts =
            step.action.reaches_beyond_fleet() && !is_selection && self.runner.loaded.fleet.hosts.is_empty();
        if hosts.is_empty() && !runs_without_hosts {
            return Ok(());
        }
        let mut unfinished = self.not_done.clone();
        for host in &self.passing {
            unfinished.remove(&*host.name);
        }
        let work = Work { hosts: &hosts, is_selection, unfinished: &unfinished };
        let name = step.action.name();
        let outcomes = match process::stop_if_interrupted().and_then(|()| step.action.run(self.runner, &work)) {
            Ok(outcomes) => outcomes,
            Err(error) if hosts.is_empty() => return Err(error),
            // A step that fails as a whole fails on each of its hosts.
            Err(error) => hosts.iter().map(|host| self.runner.outcome(&host.name, name, Err(error.clone()))).collect(),
        };
        self.record(&hosts, name, outcomes);
        Ok(())
    }

    fn hosts_for(&self, step: &Step) -> Result<Vec<&'a Host>> {
        let mut hosts = self.passing.clone();
        if let Some(target) = &step.target {
            let loaded = self.runner.loaded;
            let matched = loaded.registry.evaluate_rule(&loaded.fleet, Target::guess(target)).at(&step.place)?;
            if matched.hosts.is_empty() {
                log::warn!("{}: skipped, since no host matches `{target}`", step.place);
            }
            let names: HashSet<&str> = matched.hosts.iter().map(|&index| &*loaded.fleet.hosts[index].name).collect();
            hosts.retain(|host| names.contains(&*host.name));
        }
        Ok(hosts)
    }

    /// Only an outcome of this very step lets a host pass it.
    fn record(&mut self, hosts: &[&Host], step: &str, mut outcomes: Vec<Outcome>) {
        let judged: HashSet<String> = outcomes.iter().map(|outcome| outcome.host.clone()).collect();
        for host in hosts.iter().filter(|host| !judged.contains(&*host.name)) {
            let silence = crate::base::error::error!("the step gave no result for it");
            outcomes.push(self.runner.outcome(&host.name, step, Err(silence)));
        }
        for outcome in outcomes {
            self.outcomes.insert(outcome.host.clone(), outcome);
        }
        let outcomes = &self.outcomes;
        self.passing.retain(|host| outcomes[&*host.name].status == Status::Ok);
    }
}
