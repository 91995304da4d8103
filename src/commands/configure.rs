//! Waits for the hosts and runs the steps. `up` is an apply and then this.

use std::collections::BTreeSet;
use std::sync::Arc;

use tfleet_base::error;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::wording::{count, first_few};
use tfleet_model::{BatchSize, HostName};
use tfleet_process::DeferInterrupts;
use tfleet_rollout::{
    ConfirmedPlan, Ending, Failure, HostState, Observation, PlanningInput, Rollout, RolloutPolicy, Scope, Work,
};
use tfleet_tools::tool::events::Event;
use tfleet_tools::toolset;

use super::ending;
use super::rerun::{Apply, Remaining, Rerun};
use super::status::Checks;
use crate::receipt::RecordedReceipts;
use crate::steps::choice::{ChosenSteps, StepChoice};
use crate::steps::step::Steps;
use crate::steps::targets;
use crate::team::TeamRun;
use crate::world;
use crate::world::{HostOptions, RealHosts, Reload, Task, TeamRecords};

#[derive(Clone)]
pub struct Configure<'a> {
    pub hosts: HostOptions<'a>,
    pub run: &'a TeamRun<'a>,
    pub scope: Scope,
    pub choice: StepChoice,
    pub policy: RolloutPolicy,
    pub is_dry_run: bool,
    /// Only the hosts that have drifted, and under [`Scope::Outdated`] those too.
    pub mends_drift: bool,
    /// `up --rolling`.
    pub is_rolling_asked_for: bool,
    /// The target and the flags that a second try needs too, as the user would type them.
    pub own_arguments: Vec<String>,
}

impl<'c> Configure<'c> {
    pub fn reporting_to(&self, report: tfleet_tools::tool::events::Report<'c>) -> Self {
        Self {
            hosts: HostOptions { report, ..self.hosts },
            ..self.clone()
        }
    }

    pub fn run(&self) -> Result<()> {
        if self.mends_drift {
            self.mend_drift()
        } else {
            self.run_on(None)
        }
    }

    fn mend_drift(&self) -> Result<()> {
        self.run.lock()?;
        self.run.refuse_older_code()?;
        let checks = Checks {
            health: false,
            drift: true,
            timeout: world::TIME_TO_ANSWER,
        };
        let statuses = super::status(self.hosts, checks)?;
        let takes =
            |state: HostState| state == HostState::Drifted || (self.scope == Scope::Outdated && !state.is_up_to_date());
        let with = |is_wanted: &dyn Fn(HostState) -> bool| {
            Vec::from_iter(
                statuses
                    .iter()
                    .filter(|(_, it)| is_wanted(it.state))
                    .map(|(name, _)| name.as_str()),
            )
        };
        let (taken, unchecked) = (with(&takes), with(&|state| !takes(state) && !state.is_up_to_date()));
        for &name in &taken {
            log::info!("{name}: {}", statuses[name].reasons.join("; "));
        }
        if taken.is_empty() {
            log::info!("nothing to do: no host has drifted");
        } else {
            let all_of_them = Self {
                scope: Scope::All,
                ..self.clone()
            };
            all_of_them.run_on(Some(taken.into_iter().map(HostName::from).collect()))?;
        }
        if unchecked.is_empty() {
            return Ok(());
        }
        let error = error!("these hosts are not current, so nothing tells whether they have drifted: {}", first_few(&unchecked);
            "`tfleet status` says why, and with --outdated this takes them too");
        Err(error.kind(ErrorKind::CheckFailed))
    }

    /// `only` narrows the hosts that the target matches.
    fn run_on(&self, only: Option<BTreeSet<HostName>>) -> Result<()> {
        let HostOptions {
            project,
            target,
            report,
            ..
        } = self.hosts;
        let steps = Steps::of(project)?;
        let chosen = self.choice.choose(&steps)?;
        self.run.locks.lock_clone()?;
        if !self.is_dry_run {
            self.run.locks.take_lease()?;
            self.run.refuse_older_code()?;
        }
        // The hosts that stay in service are checked too.
        let to_reach = target.filter(|_| !self.policy.is_rolling);
        let loaded = Arc::new(toolset::load_fleet_to_connect(project, to_reach)?);
        loaded.select_to_change(target)?;
        targets::refuse_unknown_groups(project, steps.configure.iter().chain(steps.of_service()), &[&loaded])?;
        report(Event::Started);

        let recorded = &RecordedReceipts::of_project(project, &loaded, Some(self.run))?;
        let task = if self.is_dry_run {
            Task::DryRun(&chosen)
        } else {
            Task::Steps(&chosen)
        };
        let _deferred = DeferInterrupts::start()?;
        let mut hosts = RealHosts::new(self.hosts, &steps, task, Reload::Never, recorded, Some(&loaded))?;
        hosts.only = only;
        if self.scope == Scope::All {
            hosts.check_steps()?;
        }
        let seen = Observation::default();
        let rollout = self.plan(&chosen, &seen, None)?;
        self.run.begin_deployment()?;
        let ended = world::execute(&rollout, seen, &hosts, None, &mut TeamRecords { recorded, pins: None });
        self.conclude(&rollout, ended, &hosts, &self.rerun(&rollout, &loaded.workspace, None))
    }

    /// As `--rolling` has it: one machine at a time, and then whatever is not current.
    pub fn rolling(mut self) -> Self {
        if self.policy.batch.is_empty() {
            self.policy.batch.push(BatchSize::ONE);
        }
        self.policy.max_failures = None;
        self.policy.is_rolling = true;
        Self {
            scope: Scope::Outdated,
            is_rolling_asked_for: true,
            ..self
        }
    }

    /// A revision can be gone back to once every host has passed with it, whether in one run or in several.
    pub(super) fn note_whether_whole(&self, hosts: &RealHosts) {
        let is_for_all = self.hosts.target.is_none()
            && hosts.only.is_none()
            && !self.choice.is_given()
            && self.scope != Scope::Changed;
        if !is_for_all && self.run.commit().0.is_some() && !self.is_dry_run && !hosts.are_all_current() {
            self.run.note_as_partial();
        }
    }

    fn work(&self) -> Work {
        if self.is_dry_run {
            Work::DryRun(self.scope)
        } else if self.choice.is_given() {
            Work::SomeSteps(self.scope)
        } else {
            Work::Steps(self.scope)
        }
    }

    pub(super) fn plan(
        &self,
        chosen: &ChosenSteps,
        seen: &Observation,
        confirmed: Option<ConfirmedPlan>,
    ) -> Result<Rollout> {
        tfleet_rollout::plan(PlanningInput {
            work: self.work(),
            policy: self.policy.clone(),
            has_collectors: chosen
                .steps
                .iter()
                .any(|step| step.action.hosts_feed_each_other(self.hosts.project)),
            seen,
            confirmed,
        })
    }

    pub(super) fn rerun<'a>(&'a self, rollout: &Rollout, workspace: &'a str, apply: Option<Apply<'a>>) -> Rerun<'a> {
        Rerun {
            flags: self.hosts.project.flags(),
            workspace,
            own_arguments: &self.own_arguments,
            goes_back_to: self.run.goes_back_to(),
            scope: self.scope,
            needs_all_hosts: self.scope == Scope::All && !rollout.takes_up_all(),
            further_arguments: !self.choice.further_arguments.is_empty(),
            apply,
        }
    }

    /// For a rollout that has come to its steps. An error before the servers leaves no summary.
    pub(super) fn conclude(&self, rollout: &Rollout, ended: Ending, hosts: &RealHosts, rerun: &Rerun) -> Result<()> {
        let of_servers = ending::error_of_servers(&ended);
        match &ended.failure {
            Some(Failure::Error(error)) if of_servers.is_none() => return Err(error.clone()),
            Some(Failure::Stopped(_)) => {}
            _ => self.tell_what_is_left(&ended, hosts)?,
        }
        let remaining = self.remaining_work(rollout, &ended);
        match ending::conclude(ended, self.hosts.report) {
            Err(error) if !self.is_dry_run => Err(error.further_hint(&rerun.hint(remaining))),
            concluded => concluded.and(of_servers.map_or(Ok(()), Err)),
        }
    }

    fn tell_what_is_left(&self, ended: &Ending, hosts: &RealHosts) -> Result<()> {
        let (selected, is_idle) = (&ended.seen.selected, ended.results.hosts().next().is_none());
        let mut left_alone = Vec::new();
        match self.scope {
            Scope::Outdated if is_idle && !selected.is_empty() => {
                log::info!(
                    "nothing to do: every host is current ({})",
                    count(selected.len(), "host")
                );
            }
            Scope::Changed => {
                if is_idle {
                    log::info!("nothing to do: no host is new or unfinished");
                }
                left_alone.clone_from(selected);
                left_alone.retain(|host| ended.results.of(host).is_none() && !ended.seen.is_unreachable(host));
            }
            Scope::All | Scope::Outdated => {}
        }
        self.note_whether_whole(hosts);
        hosts.remind_of_outdated(&ended.results, &left_alone)
    }

    /// What would find all that a failure has left to do.
    fn remaining_work(&self, rollout: &Rollout, ended: &Ending) -> Remaining {
        let has_failed_beyond_fleet = ended.results.failed().any(|name| !ended.seen.hosts.contains_key(name));
        // A host that failed has published nothing, and its collectors must run again once it has.
        if has_failed_beyond_fleet || (self.scope == Scope::All && rollout.has_collectors) {
            Remaining::Everything
        } else {
            Remaining::Unfinished
        }
    }
}
