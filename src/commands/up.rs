//! From nothing to configured machines: plan, check, ask, and hand the plan to the engine.

use tfleet_base::error::{Error, Result};
use tfleet_inventory::select::Registry;
use tfleet_inventory::terraform::Goal;
use tfleet_model::HostName;
use tfleet_process::DeferInterrupts;
use tfleet_rollout::{ConfirmedPlan, Ending, Failure, Rollout, World};
use tfleet_tools::ssh::Connector;
use tfleet_tools::tool::Consent;

use super::configure::Configure;
use super::proposal::{Proposal, at_once};
use super::rerun::{Apply, Remaining};
use super::{ending, rolling};
use crate::receipt::ReceiptCache;
use crate::steps::step::Steps;
use crate::terraform::change::{Change, ChangeOptions};
use crate::world::{AppliedPlan, CloneRecords, Console, HostOptions, RealHosts, Reload, Task, Terraform};

pub struct Up<'a> {
    pub options: ChangeOptions<'a>,
    pub configure: Configure<'a>,
    pub is_rolling: bool,
}

impl Up<'_> {
    pub fn run(&self) -> Result<()> {
        let (project, configure) = (self.options.project, &self.configure);
        let target = configure.hosts.target;
        let steps = Steps::of(project)?;
        let chosen = configure.choice.choose(&steps)?;
        // A malformed target needs no plan to be found out.
        if let Some(target) = target {
            Registry::of(project)?.check(target)?;
        }
        if self.is_rolling {
            rolling::check_arguments(self.options.terraform_arguments)?;
        }
        let untouched = |error: Error| error.further_hint("nothing was applied");
        let change = &Change::new(&self.options, Goal::Apply, &steps)?;
        let proposal = Proposal::check(change, target, &steps, &chosen).map_err(untouched)?;

        // Nothing is applied before the user has confirmed the end of these.
        let given_for = &proposal.diff.leaving().into_iter().map(HostName::from).collect();
        let options = HostOptions {
            consent: Consent {
                given_for,
                ..configure.hosts.consent
            },
            ..configure.hosts
        };
        let reload = Reload::AfterApply(AppliedPlan {
            change,
            diff: &proposal.diff,
        });
        let cache = &ReceiptCache::open(project, &change.workplace.state)?;
        let mut hosts = RealHosts::new(
            options,
            &steps,
            Task::Steps(&chosen),
            reload,
            cache,
            change.before.as_ref(),
        )?;
        let mut terraform = Terraform::new(change)?;
        let mut records = CloneRecords { cache, pins: None };
        let mut seen = hosts.first_observation().map_err(untouched)?;

        let rollout = if self.is_rolling {
            rolling::plan(configure, &proposal, &chosen, &terraform.key, &mut hosts, &mut seen).map_err(untouched)?
        } else {
            let confirmed = ConfirmedPlan {
                selected: proposal.selected(target),
                ..at_once(change, &proposal.diff)
            };
            configure.plan(configure.work(), &chosen, &seen, Some(confirmed))?
        };
        change.show(&proposal.diff);
        if self.is_rolling {
            records.pins = Some(rolling::preflight(&proposal, &rollout, &seen, &mut terraform).map_err(untouched)?);
        }
        change.confirm()?;

        // A kill from here on must not lose which machines there were.
        if let Some(before) = &change.before {
            Connector::new(project, &before.fleet).update_known_hosts()?;
        }
        let _deferred = DeferInterrupts::start()?;
        let world = World {
            infrastructure: Some(&mut terraform),
            hosts: &mut hosts,
            records: &mut records,
            operator: &Console(self.options.report),
        };
        let ended = tfleet_rollout::execute(&rollout, seen, world);
        hosts.disconnect();
        if self.is_rolling {
            rolling::conclude(configure, &proposal, &rollout, ended, &hosts)
        } else {
            self.conclude(&proposal, &rollout, ended, &hosts)
        }
    }

    fn conclude(&self, proposal: &Proposal, rollout: &Rollout, ended: Ending, hosts: &RealHosts) -> Result<()> {
        if !ending::has_apply_begun(&ended) {
            return ending::before_apply(rollout, ended, self.options.report);
        }
        // A saved plan is spent once it is applied, and its variables are not ours to repeat.
        let is_saved = self.options.plan_file.is_some();
        let apply = Apply {
            arguments: self.options.terraform_arguments,
            plan: proposal.change.plan(),
            redactor: proposal.fleets.after.loaded.redactor(),
        };
        let workspace = &proposal.change.workplace.state.workspace;
        let rerun = self.configure.rerun(rollout, workspace, (!is_saved).then_some(apply));
        let (Some(Failure::Error(error)), None) = (&ended.failure, ending::error_of_servers(&ended)) else {
            return self.configure.conclude(rollout, ended, hosts, &rerun);
        };
        let way_on = if ended.progress.is_wholly_applied {
            format!("the plan is applied; after that, {}", rerun.hint(Remaining::Unfinished))
        } else if is_saved {
            "the plan may be partly applied; make a new one with `tfleet plan --out FILE` and the same arguments, and apply that".to_owned()
        } else {
            format!("the plan may be partly applied; {}", rerun.hint(Remaining::Plan))
        };
        Err(error.clone().further_hint(&way_on))
    }
}
