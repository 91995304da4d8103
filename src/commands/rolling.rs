//! Whether a plan is applied in stages, and what is refused because it cannot be.

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_inventory::declare::ansible_inventory;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::Target;
use tfleet_inventory::terraform::arguments;
use tfleet_model::fleet::Host;
use tfleet_model::plan::{Plan, ResourceChange};
use tfleet_model::{BatchSize, Version};
use tfleet_rollout::{AT_ONCE, Disruption, Observation, RolloutPolicy};
use tfleet_tools::tool::diff::{FleetDiff, Kind};

use crate::diff::{Disruptions, Fleets, refuse_untied_machines};
use crate::steps::choice::ChosenSteps;

const OLDEST_TERRAFORM: Version = Version(1, 0, 0);

/// A plan of a command that rolls.
pub struct RollingPlan<'a> {
    pub plan: &'a Plan,
    pub fleets: &'a Fleets,
    pub disruptions: &'a Disruptions<'a>,
    pub policy: &'a RolloutPolicy,
    /// Whether `--rolling` was given.
    pub is_asked_for: bool,
}

impl RollingPlan<'_> {
    /// An error is a refusal.
    pub fn needs_stages(&self, seen: &Observation) -> Result<bool> {
        if self.is_wanted_at_once(seen) {
            return Ok(false);
        }
        let is_machine = |it: &&ResourceChange| self.disruptions.types.machines.contains(&it.kind);
        let has_disruptions = !self.disruptions.hosts.is_empty();
        let Ok(before) = &self.fleets.before else {
            if has_disruptions
                || self
                    .plan
                    .current_changes()
                    .filter(is_machine)
                    .any(|it| it.may_interrupt())
            {
                bail!("a rollout needs the fleet as it is, and that cannot be read"; "fix the fleet first, {AT_ONCE}");
            }
            return Ok(false);
        };
        refuse_untied_machines(self.plan, before, &self.fleets.after, self.disruptions)?;
        self.refuse_hosts_of_data_sources(before)?;
        Ok(has_disruptions || (self.is_asked_for && self.plan.managed_changes().any(|it| it.change.deletes())))
    }

    /// Each such host would be drained, and the rollout would go on with it bare and unchecked.
    pub fn refuse_hosts_left_out(&self, target: Option<Target>, chosen: &ChosenSteps) -> Result<()> {
        let after = &self.fleets.after.loaded;
        let staying = self
            .disruptions
            .hosts
            .iter()
            .filter(|host| after.fleet.has_host(&host.name));
        let (replaced, restarted): (Vec<_>, Vec<_>) = staying.partition(|host| host.disruption.ends_machine());
        let selected = after.select(target).unwrap_or_default();
        for (verb, hosts) in [("replaces", replaced), ("restarts", restarted)] {
            let mut names = Vec::from_iter(hosts.iter().map(|host| host.name.as_str()));
            if chosen.is_partial() && !names.is_empty() {
                bail!("the plan {verb} {}, and this run would give them only part of their steps", first_few(&names);
                    "leave out --step and the tools' arguments, or narrow the plan with `-- -target=ADDRESS`");
            }
            names.retain(|&name| selected.binary_search_by(|host| host.name.as_str().cmp(name)).is_err());
            if let Some(target) = target.filter(|_| !names.is_empty()) {
                bail!("the plan {verb} {}, which `{}` leaves out", first_few(&names), target.expression;
                    "widen the target, or narrow the plan with `-- -target=ADDRESS`");
            }
        }
        Ok(())
    }

    /// A balancer would keep the addresses of the old machines, and lose one backend with each batch.
    pub fn refuse_watchers_left_out(&self, target: Option<Target>, diff: &FleetDiff) -> Result<()> {
        let replaces = self
            .disruptions
            .hosts
            .iter()
            .any(|host| host.disruption == Disruption::Replace);
        let Some(target) = target.filter(|_| replaces) else {
            return Ok(());
        };
        let selected = self.fleets.after.loaded.select(Some(target)).unwrap_or_default();
        let mut left_out = Vec::new();
        for (name, host) in &diff.hosts {
            let must_follow = host
                .changes
                .iter()
                .any(|it| matches!(it.kind, Kind::Peer | Kind::Export));
            if must_follow && selected.binary_search_by(|it| it.name.cmp(name)).is_err() {
                left_out.push(name.as_str());
            }
        }
        if !left_out.is_empty() {
            bail!("{} must follow the machines that the plan replaces, and `{}` leaves that out", first_few(&left_out), target.expression;
                "widen the target, or give a step that does not read those hosts a `watch` without them");
        }
        Ok(())
    }

    /// `--batch 100%` exceeds no budget that the project gives.
    fn is_wanted_at_once(&self, seen: &Observation) -> bool {
        let mut budgets = self
            .disruptions
            .hosts
            .iter()
            .flat_map(|host| seen.budgets_of(&host.name));
        let is_held = !self.policy.ignores_budgets && budgets.any(|&id| seen.budgets[id].is_given());
        !self.is_asked_for && self.policy.batch.first() == Some(&BatchSize::ALL) && !is_held
    }

    /// Terraform reads a data source only once all that it depends on is applied, so between two batches the state would
    /// give a new machine's host the address of the old one.
    fn refuse_hosts_of_data_sources(&self, before: &Loaded) -> Result<()> {
        let is_of_inventory = |host: &Host| host.origins().any(|it| it.place().contains(ansible_inventory::TYPE));
        let replaced = self
            .disruptions
            .hosts
            .iter()
            .filter(|host| host.disruption == Disruption::Replace);
        let mut replaced = Vec::from_iter(replaced.map(|host| host.name.as_str()));
        replaced.retain(|&name| before.fleet.hosts.get(name).is_some_and(is_of_inventory));
        if !replaced.is_empty() {
            bail!("the plan replaces {}, and `{}` cannot follow one batch at a time", first_few(&replaced), ansible_inventory::TYPE;
                "declare them with `ansible_host` resources, {AT_ONCE}");
        }
        Ok(())
    }
}

pub fn check_arguments(terraform_arguments: &[String]) -> Result<()> {
    for argument in arguments::parse(terraform_arguments) {
        if matches!(argument.name, "destroy" | "refresh-only" | "invoke") {
            bail!("a plan with `-{}` cannot be applied in parts", argument.name; "leave that out, {AT_ONCE}");
        }
    }
    Ok(())
}

pub fn check_version(version: Version) -> Result<()> {
    if version < OLDEST_TERRAFORM {
        bail!("to roll a plan out needs Terraform {OLDEST_TERRAFORM} or later, and this is {version}"; "upgrade it, {AT_ONCE}");
    }
    Ok(())
}
