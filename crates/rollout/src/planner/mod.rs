//! Makes a [`Rollout`] of a command's work and Terraform's plan.

mod input;
mod refusals;
mod resources;
mod timing;
mod units;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tfleet_base::error::Result;
use tfleet_model::plan::{Cause, Plan};
use tfleet_model::state::address::Address;
use tfleet_model::{BatchSize, HostName, OUTPUT, ResourceAddress};

pub use self::input::{ConfirmedPlan, LeavingHost, PlanningInput, StagingInput};
use self::resources::Resources;
use self::timing::Timings;
use self::units::Machines;
use crate::changes::{self, Change};
use crate::policy::RolloutPolicy;
use crate::rollout::{Apply, Disruption, Rollout, Unit, Work};
use crate::schedule::Schedule;
use crate::staging::{ApprovedChange, Role, Staging};

/// An error is a refusal: the plan cannot be applied in stages, and nothing is touched.
pub fn plan(input: PlanningInput) -> Result<Rollout> {
    let mut rollout = Rollout {
        apply: Apply::Nothing,
        units: Vec::new(),
        dead: BTreeSet::new(),
        work: input.work,
        policy: policy_for(input.work, input.policy, input.parallelism),
        has_collectors: input.has_collectors,
    };
    let Some(confirmed) = input.confirmed else {
        return Ok(rollout);
    };
    rollout.dead = confirmed.dead;
    let Some(staging) = confirmed.staging else {
        rollout.units = confirmed.leaving.iter().map(units::of_host_alone).collect();
        rollout.apply = Apply::AtOnce {
            selected: confirmed.selected,
        };
        return Ok(rollout);
    };

    let resources = Resources::of(confirmed.plan, staging.graph.clone(), staging.declaration_types)?;
    let machines = Machines::find(&resources, &confirmed.leaving, &staging);
    let timings = timing::assign(&resources, &machines);
    rollout.units = machines.to_units(&resources);
    let mut hosts_by_object: HashMap<&ResourceAddress, Vec<HostName>> = HashMap::new();
    for (host, object) in &staging.objects_of_hosts {
        hosts_by_object.entry(&object.address).or_default().push(host.clone());
    }
    for (object, after) in &timings.new_machines {
        rollout.units.push(Unit {
            hosts: hosts_by_object.remove(object).unwrap_or_default(),
            objects: vec![object.clone()],
            declarations: Vec::new(),
            disruption: Disruption::Create { after: after.clone() },
            tier: 0,
            is_tainted: false,
        });
    }
    rollout.apply = Apply::InStages(approve(confirmed.plan, &resources, &machines, timings, &staging)?);
    refusals::check(
        &rollout,
        &Schedule::expected(&rollout, input.seen),
        &resources,
        &machines,
    )?;
    Ok(rollout)
}

/// A plan that destroys nothing has no order to keep.
pub fn needs_stages(plan: &Plan, leaving: &[LeavingHost]) -> bool {
    !leaving.is_empty() || plan.managed_changes().any(|it| it.change.deletes())
}

fn policy_for(work: Work, mut policy: RolloutPolicy, parallelism: usize) -> RolloutPolicy {
    match work {
        Work::DryRun(_) => return RolloutPolicy::default(),
        Work::Rolling => policy.max_failures = None,
        _ => {}
    }
    if policy.batch.is_empty() && work == Work::Rolling {
        policy.batch.push(BatchSize::ONE);
    } else if policy.batch.is_empty() && policy.max_failures.is_some() {
        // A limit on failures needs moments at which to stop.
        policy.batch.push(BatchSize::hosts(parallelism));
    }
    policy
}

fn approve(
    plan: &Plan,
    resources: &Resources,
    machines: &Machines,
    mut timings: Timings,
    input: &StagingInput,
) -> Result<Staging> {
    let of_units: HashSet<usize> = machines.objects().map(|it| it.id).collect();
    let mut changes = Vec::new();
    let mut unchanged: BTreeMap<String, Vec<ResourceAddress>> = BTreeMap::new();
    for resource in &resources.all {
        if resource.planned.is_empty() {
            unchanged
                .entry(resource.block.clone())
                .or_default()
                .push(resource.planned.address.clone());
            continue;
        }
        let role = if of_units.contains(&resource.id) {
            Role::Machine
        } else if resource.is_declaration {
            Role::Declaration
        } else {
            Role::Other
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
