//! Takes hosts through steps. A host that fails one is left out of the rest.

use std::collections::{BTreeSet, HashSet};

use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_base::parallel::in_parallel;
use tfleet_base::stage::Stage;
use tfleet_base::wording::count;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::{Outcome, Results};
use tfleet_model::{HostName, fleet};
use tfleet_process as process;
use tfleet_tools::ssh::login;
use tfleet_tools::tool::events::Event;
use tfleet_tools::tool::{Others, StepContext, StepRequest};

use crate::steps::retry;
use crate::steps::step::{Assignment, Step};

pub struct Pipeline<'a> {
    pub context: &'a StepContext<'a>,
    /// Sorted by name.
    pub hosts: &'a [&'a Host],
    /// A target, a flag or a batch chose them.
    pub is_selection: bool,
    /// As they were before the first step.
    pub others: &'a Others,
    pub is_dry_run: bool,
}

impl<'a> Pipeline<'a> {
    pub fn passing(&self, results: &Results) -> Vec<&'a Host> {
        let hosts = self.hosts.iter().copied();
        hosts.filter(|host| !results.has_failed(&host.name)).collect()
    }

    pub fn run(&self, assignment: &Assignment, results: &mut Results) -> Result<()> {
        let step = assignment.step;
        let mut hosts = Vec::new();
        for host in self.passing(results).into_iter().filter(|host| assignment.is_for(host)) {
            match self.skip(step, host) {
                Some(skipped) => results.add(skipped),
                None => hosts.push(host),
            }
        }
        let is_selection = self.is_selection || step.target.is_some();
        // A playbook may have plays for this computer and for a static inventory, even with no host of the fleet to do.
        let runs_without_hosts = step.action.reaches_beyond_fleet() && !is_selection && self.hosts.is_empty();
        if hosts.is_empty() && !runs_without_hosts {
            return Ok(());
        }
        let fleet = &self.context.loaded.fleet;
        let mut all_hosts = fleet.sorted();
        all_hosts.retain(|host| host.is_reachable() && assignment.runs_on(host, fleet));
        let request = StepRequest {
            step: &step.name,
            hosts: &hosts,
            all_hosts: &all_hosts,
            is_selection,
            others: &self.others_now(results),
            timeout: step.timeout,
            is_dry_run: self.is_dry_run,
        };
        let outcomes = self
            .start(step, &request)
            .or_else(|error| self.context.failure_of_each(&request, error))?;
        if step.action.logs_in() && !self.is_dry_run {
            login::follow(self.context.connector(), &hosts);
        }
        self.record(&request, outcomes, results);
        Ok(())
    }

    /// Runs steps in their order for each host. Those that share no host do not wait for each other.
    pub fn run_side_by_side(&self, steps: &[Assignment], results: &mut Results) -> Result<()> {
        let hosts = self.passing(results);
        let groups = groups_that_share_hosts(steps, &hosts);
        let ended = in_parallel(&groups, self.context.parallelism.hosts(), |group| -> Result<Results> {
            let mut results = Results::default();
            for &number in group {
                Pipeline { hosts: &hosts, ..*self }.run(&steps[number], &mut results)?;
            }
            Ok(results)
        });
        for of_group in ended {
            results.extend(of_group?.into_sorted().into_iter().flat_map(|it| it.steps));
        }
        Ok(())
    }

    fn skip(&self, step: &Step, host: &Host) -> Option<Outcome> {
        if self.is_dry_run && !step.action.has_dry_run() {
            return Some(self.context.skipped(&host.name, &step.name, "it has no dry run"));
        }
        if step.action.needs_ssh() {
            return self.context.skipped_without_ssh(host, &step.name);
        }
        None
    }

    fn others_now(&self, results: &Results) -> Others {
        let mut others = self.others.clone();
        for host in self.hosts {
            others.unfinished.remove(&*host.name);
        }
        for name in results.failed() {
            others.unfinished.insert(name.to_owned());
            others.within_reach.remove(name);
        }
        others
    }

    fn start(&self, step: &Step, request: &StepRequest) -> Result<Vec<Outcome>> {
        process::stop_if_interrupted()?;
        let _stage = Stage::start(format!(
            "the {} step on {}",
            step.name,
            count(request.hosts.len(), "host")
        ));
        (self.context.report)(Event::Step {
            step: &step.name,
            hosts: &fleet::names(request.hosts),
        });
        self.context.prepare_sessions(request.hosts);
        match step.retry_for {
            Some(limit) if !self.is_dry_run => retry::run(self.context, &step.action, request, limit),
            _ => step.action.run(self.context, request),
        }
    }

    /// Only an outcome of this very step lets a host pass it.
    fn record(&self, request: &StepRequest, outcomes: Vec<Outcome>, results: &mut Results) {
        let judged: HashSet<HostName> = outcomes.iter().map(|outcome| outcome.host.clone()).collect();
        results.extend(outcomes);
        for host in request.hosts.iter().filter(|host| !judged.contains(&*host.name)) {
            let silence = error!("the step gave no result for it");
            results.add(self.context.outcome(&host.name, request.step, Err(silence)));
        }
    }
}

/// The numbers of the steps, in order within each group.
fn groups_that_share_hosts(steps: &[Assignment], hosts: &[&Host]) -> Vec<BTreeSet<usize>> {
    let of_host = |host: &&Host| BTreeSet::from_iter((0..steps.len()).filter(|&number| steps[number].is_for(host)));
    let mut groups: Vec<BTreeSet<usize>> = Vec::new();
    for mut shared in BTreeSet::from_iter(hosts.iter().map(of_host)) {
        let joined = Vec::from_iter(groups.extract_if(.., |group| !group.is_disjoint(&shared)));
        shared.extend(joined.into_iter().flatten());
        groups.push(shared);
    }
    groups
}

#[cfg(test)]
mod tests {
    use tfleet_inventory::load;
    use tfleet_inventory::load::Needs;
    use tfleet_tools::tool::Parallelism;
    use tfleet_tools::tool::code::testing::project;

    use super::*;
    use crate::steps::step::StepAction;

    /// Runs `work` on the hosts `a`, `b` and `c`, which have answered. Returns the last outcome of each, in words.
    fn outcomes_after(request: impl FnOnce(&Pipeline, &mut Results)) -> Vec<String> {
        let (_dir, project) = project(&[
            ("tfleet.toml", "sources = ['fleet.yaml']"),
            ("fleet.yaml", "hosts: {a: {}, b: {}, c: {}}"),
        ]);
        let loaded = load::fleet(&project, Needs::default()).unwrap();
        let context = StepContext::new(&project, &loaded, Parallelism::Flag(1), &|_| {});
        let pipeline = Pipeline {
            context: &context,
            hosts: &loaded.fleet.sorted(),
            is_selection: false,
            others: &Others::default(),
            is_dry_run: false,
        };
        let mut results = Results::from_iter(context.outcome_of_each(pipeline.hosts, "wait", &Ok("ready".into())));
        request(&pipeline, &mut results);
        let lasts = results.into_sorted().into_iter().map(|result| result.last);
        lasts
            .map(|last| format!("{}: {:?}: {}", last.host, last.status, last.detail))
            .collect()
    }

    #[test]
    fn a_host_that_a_step_says_nothing_of_has_failed_it_despite_an_earlier_pass() {
        let outcomes = outcomes_after(|pipeline, results| {
            let request = StepRequest::new("salt", pipeline.hosts);
            let passed = pipeline.context.outcome("a", "salt", Ok("done".into()));
            let failed = pipeline.context.outcome("b", "salt", Err(error!("broken")));
            pipeline.record(&request, vec![passed, failed], results);
        });
        let unreachable = "c: Failed: the step gave no result for it";
        assert_eq!(outcomes, ["a: Ok: done", "b: Failed: broken", unreachable]);
    }

    #[test]
    fn a_step_that_cannot_start_fails_each_of_its_own_hosts_and_no_other() {
        let outcomes = outcomes_after(|pipeline, results| {
            let steps = [Step {
                target: Some("not c".to_owned()),
                ..Step::new(StepAction::Command(vec!["missing".to_owned()]))
            }];
            let assignments = Assignment::of_each(&steps, pipeline.context.loaded).unwrap();
            pipeline.run(&assignments[0], results).unwrap();
        });
        let failure = "Failed: cannot run `missing`: it is missing, or not executable; install it, or put it on PATH";
        assert_eq!(
            outcomes,
            [
                format!("a: {failure}"),
                format!("b: {failure}"),
                "c: Ok: ready".to_owned()
            ]
        );
    }
}
