//! One command on the selected hosts: a batch at a time, or on each in its turn.

use std::collections::BTreeSet;
use std::sync::Arc;

use tfleet_base::error::Result;
use tfleet_inventory::load::Loaded;
use tfleet_model::HostName;
use tfleet_rollout::{Ending, Failure, Observation, PlanningInput, RolloutPolicy, Work};

use crate::receipt::RecordedReceipts;
use crate::steps::step::Steps;
use crate::steps::targets;
use crate::team::TeamRun;
use crate::world::{self, CommandInTurn, HostOptions, OnBatch, OnHosts, RealHosts, Reload, Task, TeamRecords};

/// Chooses among the selected hosts before any is drained. An error refuses the command.
pub type Narrow<'a> = &'a dyn Fn(OnHosts) -> Result<BTreeSet<HostName>>;

pub struct InTurn<'a> {
    pub options: HostOptions<'a>,
    /// It has both locks, which come before the read of the fleet.
    pub run: &'a TeamRun<'a>,
    /// Every host's login is prepared, since the hosts that stay are checked too.
    pub loaded: &'a Arc<Loaded>,
    pub policy: RolloutPolicy,
    pub command: CommandInTurn<'a>,
    pub narrow: Option<Narrow<'a>>,
    /// Whether what the command does on one host depends on what it has done on others.
    pub has_collectors: bool,
}

/// It needs no step and no record, so it works when those are what is broken.
pub fn run(options: HostOptions, loaded: &Arc<Loaded>, policy: RolloutPolicy, on_batch: OnBatch) -> Result<Ending> {
    let (steps, recorded) = (&Steps::default(), &RecordedReceipts::default());
    let hosts = RealHosts::new(
        options,
        steps,
        Task::Command(on_batch),
        Reload::Never,
        recorded,
        Some(loaded),
    )?;
    let seen = Observation::default();
    let policy = RolloutPolicy {
        is_rolling: false,
        ..policy
    };
    execute(
        PlanningInput {
            policy,
            ..PlanningInput::of(Work::Command, &seen)
        },
        &hosts,
        recorded,
    )
}

impl InTurn<'_> {
    pub fn run(self) -> Result<Ending> {
        let (project, loaded) = (self.options.project, self.loaded);
        let steps = &Steps::of(project)?;
        targets::refuse_unknown_groups(project, steps.of_service().chain(&steps.checks), &[loaded])?;

        let recorded = &RecordedReceipts::of_project(project, loaded, Some(self.run))?;
        let mut hosts = RealHosts::new(
            self.options,
            steps,
            Task::InTurn(self.command),
            Reload::Never,
            recorded,
            Some(loaded),
        )?;
        hosts.check_steps()?;
        hosts.only = self.narrow.map(|narrow| hosts.on_hosts(narrow)).transpose()?;
        if self.run.id().is_none() {
            self.run.begin()?;
        }
        let seen = Observation::default();
        let input = PlanningInput {
            policy: RolloutPolicy {
                is_rolling: true,
                ..self.policy
            },
            has_collectors: self.has_collectors,
            ..PlanningInput::of(Work::CommandInTurn, &seen)
        };
        execute(input, &hosts, recorded)
    }
}

fn execute(input: PlanningInput, hosts: &RealHosts, recorded: &RecordedReceipts) -> Result<Ending> {
    let rollout = tfleet_rollout::plan(input)?;
    let ended = world::execute(
        &rollout,
        Observation::default(),
        hosts,
        None,
        &mut TeamRecords { recorded, pins: None },
    );
    match ended.failure {
        Some(Failure::Error(error)) => Err(error),
        _ => Ok(ended),
    }
}
