//! Makes a [`Rollout`] of a command's work and Terraform's plan.

mod input;
mod refusals;
mod resources;
mod restarts;
mod timing;
mod units;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_model::plan::{Cause, Plan};
use tfleet_model::state::address::Address;
use tfleet_model::{BatchSize, OUTPUT, ResourceAddress};

pub use self::input::{ConfirmedPlan, DisruptedHost, PlanningInput, ResourceTypes, StagingInput};
use self::resources::Resources;
pub use self::restarts::add_restarts;
use self::timing::Timings;
use self::units::Machines;
use crate::changes::{self, Change};
use crate::policy::RolloutPolicy;
use crate::rollout::{Apply, Disruption, Rollout, Unit, Work};
use crate::staging::{ApprovedChange, Read, Role, Staging};

/// An error is a refusal: the plan cannot be applied in stages, and nothing is touched.
pub fn plan(input: PlanningInput) -> Result<Rollout> {
    let mut rollout = Rollout {
        apply: Apply::Nothing,
        units: Vec::new(),
        dead: BTreeSet::new(),
        work: input.work,
        policy: policy_for(input.work, input.policy),
        has_collectors: input.has_collectors,
    };
    let Some(confirmed) = input.confirmed else {
        return Ok(rollout);
    };
    rollout.dead = confirmed.dead;
    let Some(staging) = confirmed.staging else {
        rollout.units = confirmed.disrupted.iter().map(units::of_host_alone).collect();
        rollout.apply = Apply::AtOnce {
            selected: confirmed.selected,
        };
        return Ok(rollout);
    };

    // Each batch of machines builds on the one before.
    rollout.policy.max_failures = None;

    let resources = Resources::of(confirmed.plan, staging.graph.clone(), staging.types)?;
    let machines = Machines::find(&resources, &confirmed.disrupted, &staging);
    let triggers = triggers_of_actions(confirmed.plan);
    let timings = timing::assign(&resources, &machines, staging.types, &triggers);
    rollout.units = machines.to_units();
    for (object, after) in &timings.new_machines {
        let machine = resources.current_at(object).expect("it is one of the plan's");
        rollout.units.push(Unit {
            objects: vec![object.clone()],
            block: machine.block.clone(),
            ..Unit::new(machines.hosts_on(machine), Disruption::Create { after: after.clone() })
        });
    }
    rollout.apply = Apply::InStages(approve(confirmed.plan, &resources, &machines, timings, &staging)?.into());
    refusals::check(&rollout, input.seen, &resources, &machines, &triggers)?;
    Ok(rollout)
}

fn policy_for(work: Work, mut policy: RolloutPolicy) -> RolloutPolicy {
    policy.parallelism = policy.parallelism.max(1);
    if let Work::DryRun(_) = work {
        return RolloutPolicy {
            parallelism: policy.parallelism,
            ..RolloutPolicy::default()
        };
    }
    if work == Work::Command {
        policy.soak = Duration::ZERO;
    }
    // A limit on failures needs moments at which to stop.
    if policy.batch.is_empty() && policy.max_failures.is_some() && !policy.is_rolling {
        policy.batch.push(BatchSize::hosts(policy.parallelism));
    }
    policy
}

/// The addresses of the resources whose change invokes a Terraform action.
fn triggers_of_actions(plan: &Plan) -> HashSet<&str> {
    let triggers = plan.action_invocations.iter().map(|it| &it["lifecycle_action_trigger"]);
    triggers
        .filter_map(|it| it["triggering_resource_address"].as_str())
        .collect()
}

fn approve(
    plan: &Plan,
    resources: &Resources,
    machines: &Machines,
    mut timings: Timings,
    input: &StagingInput,
) -> Result<Staging> {
    let mut roles = vec![Role::Other; resources.all.len()];
    for machine in timings
        .new_machines
        .iter()
        .filter_map(|(address, _)| resources.current_at(address))
    {
        roles[machine.id] = Role::NewMachine;
    }
    for object in machines
        .units
        .iter()
        .flat_map(|unit| unit.objects.iter().chain(unit.restarted_parts()))
    {
        roles[object.id] = Role::Machine;
    }
    let mut reads = Vec::new();
    let mut changes = Vec::new();
    let mut unchanged: BTreeMap<String, Vec<ResourceAddress>> = BTreeMap::new();
    for resource in &resources.all {
        if resource.is_read() {
            if timings.has(resource) {
                let (address, block) = (resource.planned.address.clone(), resource.block.clone());
                reads.push(Read {
                    address,
                    block,
                    timing: timings.take(resource),
                });
            }
            continue;
        }
        if resource.planned.is_empty() {
            unchanged
                .entry(resource.block.clone())
                .or_default()
                .push(resource.planned.address.clone());
            continue;
        }
        let role = if resource.is_declaration {
            Role::Declaration
        } else {
            roles[resource.id]
        };
        changes.push(ApprovedChange {
            change: Change::of(resource.planned, input.key),
            block: resource.block.clone(),
            role,
            timing: timings.take(resource),
            is_forced: matches!(resource.planned.cause(), Cause::Request | Cause::Trigger),
        });
    }
    Ok(Staging {
        changes,
        invocations: changes::invocations(plan),
        unchanged,
        data_of_output: data_of_output(plan, resources)?,
        reads,
        changes_output: plan.output_changes.get(OUTPUT).is_some_and(|it| !it.is_empty()),
        first_stage: machines.units.iter().any(|unit| unit.cannot_wait(resources)).into(),
        graph: resources.graph.clone(),
    })
}

fn data_of_output(plan: &Plan, resources: &Resources) -> Result<BTreeMap<String, Vec<ResourceAddress>>> {
    let ancestors: HashSet<&str> = resources.graph.ancestors_of_output(OUTPUT).collect();
    let mut by_block: BTreeMap<String, Vec<ResourceAddress>> = BTreeMap::new();
    for source in plan.prior_resources().into_iter().filter(|it| it["mode"] == "data") {
        let address = source["address"].as_str().unwrap_or_default();
        let block = address.parse::<Address>()?.block();
        if ancestors.contains(block.as_str()) {
            by_block.entry(block).or_default().push(address.into());
        }
    }
    Ok(by_block)
}
