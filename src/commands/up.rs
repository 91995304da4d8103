//! From nothing to configured machines: plan, check, ask, and hand the plan to the engine.

use tfleet_base::error::{Error, Result};
use tfleet_inventory::select::Registry;
use tfleet_inventory::terraform::Goal;
use tfleet_model::HostName;
use tfleet_process::DeferInterrupts;
use tfleet_rollout::{ConfirmedPlan, Observation, Rollout, Schedule, Scope, Timeline};
use tfleet_tools::ssh::Connector;
use tfleet_tools::tool::Consent;
use tfleet_tools::tool::events::Event;

use super::configure::Configure;
use super::proposal::Proposal;
use super::rolling::RollingPlan;
use super::up_ending::UpEnding;
use super::{drains, ending, rolling, schedule};
use crate::diff::{Disruptions, check_fleets_between};
use crate::steps::choice::ChosenSteps;
use crate::steps::step::Steps;
use crate::terraform::change::{Change, ChangeOptions};
use crate::world::{self, AppliedPlan, HostOptions, Pins, RealHosts, Reload, Task, TeamRecords, Terraform};

pub struct Up<'a> {
    pub options: ChangeOptions<'a>,
    pub configure: Configure<'a>,
}

/// All that is worked out between Terraform's plan and the question.
struct Preparation<'a> {
    configure: &'a Configure<'a>,
    proposal: &'a Proposal<'a>,
    disruptions: &'a Disruptions<'a>,
    chosen: &'a ChosenSteps,
}

impl Up<'_> {
    pub fn run(&self) -> Result<()> {
        let (project, configure) = (self.options.project, &self.configure);
        let target = configure.hosts.target;
        let steps = Steps::of(project)?;
        let chosen = &configure.choice.choose(&steps)?;
        // A malformed target needs no plan to be found out.
        if let Some(target) = target {
            Registry::of(project)?.check(target)?;
        }
        if configure.is_rolling_asked_for {
            rolling::check_arguments(self.options.terraform_arguments)?;
        }

        let untouched = |error: Error| error.further_hint("nothing was applied");
        let change = &Change::new(&self.options, Goal::Apply, &steps)?;
        if configure.is_rolling_asked_for {
            rolling::check_version(change.workplace.driver.program.version).map_err(untouched)?;
        }
        let proposal = &Proposal::check(change, configure, &steps, chosen).map_err(untouched)?;
        let (fleets, diff) = (&proposal.fleets, &proposal.diff);
        let disruptions =
            &Disruptions::of(&project.settings().discovery, change.plan(), fleets, diff).map_err(untouched)?;
        drains::check(change, &steps, disruptions).map_err(untouched)?;

        // Nothing is applied before the user has confirmed the end of these.
        let given_for = &diff.leaving().into_iter().map(HostName::from).collect();
        let options = HostOptions {
            consent: Consent {
                given_for,
                ..configure.hosts.consent
            },
            ..configure.hosts
        };
        let applied = AppliedPlan::new(change, diff, &disruptions.hosts);
        let reload = Reload::AfterApply(&applied);
        let recorded = &change.recorded;
        let mut hosts = RealHosts::new(
            options,
            &steps,
            Task::Steps(chosen),
            reload,
            recorded,
            change.before.as_ref(),
        )?;
        let mut terraform = Terraform::new(change)?;
        let (before, after) = (change.before.as_deref(), &fleets.after.loaded);
        let mut seen = Observation::of(
            schedule::first_view(project.settings(), &steps, recorded, before, Some(after)).map_err(untouched)?,
        );

        change.show(diff);
        let preparation = Preparation {
            configure,
            proposal,
            disruptions,
            chosen,
        };
        let rollout = preparation
            .prepare(&hosts, &mut terraform, &mut seen)
            .map_err(untouched)?;
        let pins = Some(Pins::new(change, &rollout)?);
        change.confirm(
            diff,
            &if rollout.is_in_stages() {
                Vec::new()
            } else {
                disruptions.names()
            },
        )?;

        change.begin()?;
        // A kill from here on must not lose which machines there were, or which keys they had.
        if let Some(before) = before {
            let connector = Connector::new(project, &before.fleet);
            connector.update_known_hosts(&before.team)?;
            connector.share_keys(&before.team)?;
        }
        let _deferred = DeferInterrupts::start()?;
        hosts.is_in_stages = rollout.is_in_stages();
        let ended = world::execute(
            &rollout,
            seen,
            &hosts,
            Some(&mut terraform),
            &mut TeamRecords { recorded, pins },
        );
        UpEnding {
            configure,
            proposal,
            rollout: &rollout,
            hosts: &hosts,
        }
        .conclude(ended)
    }
}

impl Preparation<'_> {
    fn prepare(&self, hosts: &RealHosts, terraform: &mut Terraform, seen: &mut Observation) -> Result<Rollout> {
        let Self {
            configure,
            proposal,
            disruptions,
            chosen,
        } = *self;
        let (change, target) = (proposal.change, configure.hosts.target);
        let mut confirmed = ConfirmedPlan {
            plan: change.plan(),
            disrupted: disruptions.hosts.clone(),
            dead: change.options.dead.clone(),
            selected: proposal.selected(target),
            staging: None,
        };
        if !configure.policy.is_rolling {
            return configure.plan(chosen, seen, Some(confirmed));
        }
        let reconfigured = self.reconfigured(&confirmed.selected);
        if change.plan().is_empty() {
            let rollout = configure.plan(chosen, seen, Some(confirmed))?;
            self.show_schedule(&rollout, &reconfigured, seen);
            return Ok(rollout);
        }

        let rolling = RollingPlan {
            plan: change.plan(),
            fleets: &proposal.fleets,
            disruptions,
            policy: &configure.policy,
            is_asked_for: configure.is_rolling_asked_for,
        };
        rolling.refuse_hosts_left_out(target, chosen)?;
        rolling.refuse_watchers_left_out(target, &proposal.diff)?;
        let mut graph = None;
        if rolling.needs_stages(seen)? {
            rolling::check_arguments(change.options.terraform_arguments)?;
            rolling::check_version(change.workplace.driver.program.version)?;
            graph = Some(change.workplace.driver.graph()?);
        }
        self.observe(hosts, &reconfigured, seen)?;

        let key = terraform.key.clone();
        confirmed.staging = graph.as_ref().map(|graph| disruptions.to_stage(graph, &key));
        let rollout = configure.plan(chosen, seen, Some(confirmed))?;
        let expected = self.show_schedule(&rollout, &reconfigured, seen);
        // No wait would end it, and the batches before it would be done for nothing.
        if let Some(shortage) = expected.shortage.as_ref().filter(|it| it.missing.is_empty()) {
            return Err(ending::blocked(shortage, seen));
        }
        self.try_out(&rollout, &expected, terraform)?;
        Ok(rollout)
    }

    fn show_schedule(&self, rollout: &Rollout, reconfigured: &[HostName], seen: &Observation) -> Schedule {
        let expected = Schedule::expected(rollout, seen);
        let schedule = schedule::describe(rollout, &expected, reconfigured, seen);
        if rollout.is_in_stages() || !schedule.disruptions.is_empty() {
            (self.proposal.change.options.report)(Event::Schedule(&schedule));
        }
        expected
    }

    /// Those that are known to be due for their steps.
    fn reconfigured(&self, selected: &[HostName]) -> Vec<HostName> {
        if self.configure.scope == Scope::All {
            return selected.to_vec();
        }
        let mut outdated = schedule::outdated_by(&self.proposal.diff);
        outdated.retain(|host| selected.binary_search(host).is_ok());
        outdated
    }

    /// A host that is out of service goes first. No connection stays open, since Ctrl-C at the question would leave it so.
    fn observe(&self, hosts: &RealHosts, reconfigured: &[HostName], seen: &mut Observation) -> Result<()> {
        let _deferred = DeferInterrupts::start()?;
        let with_budgets = Vec::from_iter(
            reconfigured
                .iter()
                .filter(|host| seen.blocking_budgets_of(host).next().is_some()),
        );
        let disrupted = self.disruptions.hosts.iter().map(|host| &host.name);
        let observed = tfleet_rollout::observe_units(hosts, disrupted.chain(with_budgets), seen);
        hosts.disconnect();
        observed
    }

    /// Finds out whether Terraform can keep to the schedule, and whether the fleet stays whole meanwhile.
    fn try_out(&self, rollout: &Rollout, expected: &Schedule, terraform: &mut Terraform) -> Result<()> {
        let (change, fleets) = (self.proposal.change, &self.proposal.fleets);
        let (Some(timeline), Ok(before)) = (Timeline::new(rollout, expected), &fleets.before) else {
            return Ok(());
        };
        let ends = [before, &fleets.after.loaded];
        check_fleets_between(
            change.options.project,
            &change.workplace.state,
            change.plan(),
            ends,
            rollout,
            expected,
        )?;
        if change.options.plan_file.is_some() {
            tfleet_rollout::check_code_against_plan(rollout, expected, terraform)?;
        }
        tfleet_rollout::try_stages(rollout, expected, terraform)?;
        for risk in tfleet_rollout::risks(rollout, &timeline) {
            log::warn!("{risk}");
        }
        Ok(())
    }
}
