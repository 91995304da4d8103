//! One command on the selected hosts, a batch at a time.

use std::sync::Arc;

use tfleet_base::error::Result;
use tfleet_inventory::load::Loaded;
use tfleet_model::outcome::Results;
use tfleet_rollout::{Failure, Observation, PlanningInput, RolloutPolicy, Work, World};

use crate::receipt::ReceiptCache;
use crate::steps::step::Steps;
use crate::world::{CloneRecords, Console, HostOptions, OnBatch, RealHosts, Reload, Task};

/// It needs no step and no record, so it works when those are what is broken.
pub fn run(options: HostOptions, loaded: &Arc<Loaded>, policy: RolloutPolicy, on_batch: OnBatch) -> Result<Results> {
    let (steps, cache) = (&Steps::default(), &ReceiptCache::unread(options.project));
    let seen = Observation::default();
    let rollout = tfleet_rollout::plan(PlanningInput {
        policy,
        parallelism: options.parallelism.hosts(),
        ..PlanningInput::of(Work::Command, &seen)
    })?;
    let world = World {
        infrastructure: None,
        hosts: &mut RealHosts::new(
            options,
            steps,
            Task::Command(on_batch),
            Reload::Never,
            cache,
            Some(loaded),
        )?,
        records: &mut CloneRecords { cache, pins: None },
        operator: &Console(options.report),
    };
    let ended = tfleet_rollout::execute(&rollout, seen, world);
    match ended.failure {
        Some(Failure::Error(error)) => Err(error),
        _ => Ok(ended.results),
    }
}
