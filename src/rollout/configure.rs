//! Takes hosts through the wait and the steps. A host that fails one is left out of the rest.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::steps::Step;
use super::wait;
use super::wait::Readiness;
use crate::base::error::{At, Result, error};
use crate::base::process;
use crate::base::stage::Stage;
use crate::base::wording::count;
use crate::config;
use crate::fleet::Host;
use crate::tool::events::{Outcome, Status};
use crate::tool::{Runner, Work};

pub struct Configuration<'a> {
    pub runner: &'a Runner<'a>,
    /// The hosts that have passed everything so far, sorted by name.
    pub passing: Vec<&'a Host>,
    /// A target or `--changed` chose the hosts.
    pub is_selection: bool,
    /// The hosts of the fleet that were not configured when the run began, those of this run included.
    pub not_done: BTreeSet<String>,
    /// The last of each host.
    pub outcomes: BTreeMap<String, Outcome>,
}

impl<'a> Configuration<'a> {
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
        let work = Work {
            hosts: &hosts,
            is_selection,
            unfinished: &unfinished,
        };
        let name = step.action.name();
        let _stage = Stage::start(format!("the {name} step on {}", count(hosts.len(), "host")));
        let outcomes = match process::stop_if_interrupted().and_then(|()| step.action.run(self.runner, &work)) {
            Ok(outcomes) => outcomes,
            Err(error) if hosts.is_empty() => return Err(error),
            // A step that fails as a whole fails on each of its hosts.
            Err(error) => self.runner.outcome_of_each(&hosts, name, &Err(error)),
        };
        self.record(&hosts, name, outcomes);
        Ok(())
    }

    fn hosts_for(&self, step: &Step) -> Result<Vec<&'a Host>> {
        let mut hosts = self.passing.clone();
        if let Some(target) = &step.target {
            let loaded = self.runner.loaded;
            let matched = loaded.evaluate_rule(target).at(&step.place)?;
            if matched.hosts.is_empty() {
                log::warn!("{}: skipped, since no host matches `{target}`", step.place);
            }
            let names: HashSet<&str> = matched
                .hosts
                .iter()
                .map(|&index| &*loaded.fleet.hosts[index].name)
                .collect();
            hosts.retain(|host| names.contains(&*host.name));
        }
        Ok(hosts)
    }

    /// Only an outcome of this very step lets a host pass it.
    fn record(&mut self, hosts: &[&Host], step: &str, mut outcomes: Vec<Outcome>) {
        let judged: HashSet<String> = outcomes.iter().map(|outcome| outcome.host.clone()).collect();
        for host in hosts.iter().filter(|host| !judged.contains(&*host.name)) {
            let silence = error!("the step gave no result for it");
            outcomes.push(self.runner.outcome(&host.name, step, Err(silence)));
        }
        for outcome in outcomes {
            self.outcomes.insert(outcome.host.clone(), outcome);
        }
        let outcomes = &self.outcomes;
        self.passing.retain(|host| outcomes[&*host.name].status == Status::Ok);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::{Flags, Project};
    use crate::load;
    use crate::load::Needs;
    use crate::rollout::steps::Action;
    use crate::tool::Parallelism;

    /// Runs `work` on a configuration of the hosts `a`, `b` and `c`. Returns the last outcome of each, in words.
    fn outcomes_after(work: impl FnOnce(&mut Configuration)) -> Vec<String> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("tfleet.toml"), "sources = ['fleet.json']").unwrap();
        std::fs::write(
            dir.path().join("fleet.json"),
            json!({"hosts": {"a": {}, "b": {}, "c": {}}}).to_string(),
        )
        .unwrap();
        let project = Project::open(Flags {
            dir: Some(dir.path().to_owned()),
            ..Flags::default()
        })
        .unwrap();
        let loaded = load::fleet(&project, Needs::default()).unwrap();
        let runner = Runner::new(&project, &loaded, Parallelism::Flag(1), &|_| {});
        let mut run = Configuration {
            runner: &runner,
            passing: loaded.fleet.sorted(),
            is_selection: false,
            not_done: BTreeSet::new(),
            outcomes: BTreeMap::new(),
        };
        work(&mut run);
        let mut described = Vec::new();
        for (name, outcome) in &run.outcomes {
            let is_passing = run.passing.iter().any(|host| *host.name == **name);
            assert_eq!(is_passing, !outcome.has_failed(), "{name}");
            described.push(format!("{name}: {}", outcome.detail));
        }
        described
    }

    #[test]
    fn a_host_that_a_step_says_nothing_of_has_failed_it_despite_an_earlier_pass() {
        let outcomes = outcomes_after(|run| {
            let hosts = run.passing.clone();
            run.record(
                &hosts,
                "wait",
                run.runner.outcome_of_each(&hosts, "wait", &Ok("ready".into())),
            );
            let passed = run.runner.outcome("a", "salt", Ok("done".into()));
            let failed = run.runner.outcome("b", "salt", Err(error!("broken")));
            run.record(&hosts, "salt", vec![passed, failed]);
        });
        assert_eq!(outcomes, ["a: done", "b: broken", "c: the step gave no result for it"]);
    }

    #[test]
    fn a_step_that_cannot_start_fails_each_of_its_own_hosts_and_no_other() {
        let outcomes = outcomes_after(|run| {
            let hosts = run.passing.clone();
            run.record(
                &hosts,
                "wait",
                run.runner.outcome_of_each(&hosts, "wait", &Ok("ready".into())),
            );
            let action = Action::Command(vec!["missing".to_owned()]);
            run.steps(&[Step {
                action,
                target: Some("not c".to_owned()),
                place: String::new(),
            }])
            .unwrap();
        });
        let failure = "cannot run `missing`: it is missing, or not executable; install it, or put it on PATH";
        assert_eq!(
            outcomes,
            [format!("a: {failure}"), format!("b: {failure}"), "c: ready".to_owned()]
        );
    }
}
