//! How long the engine takes to plan a rollout and take it to its end, in a world that answers at once.
//!
//! Run it with `cargo bench -p tfleet-rollout`. Each rollout has a process of its own, as a command's has. In one process,
//! only a small fleet would find its memory mapped and cached from the run before.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "it times processes of its own"
)]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use tfleet_base::digest::Keyed;
use tfleet_base::error::Result;
use tfleet_model::HostName;
use tfleet_model::graph::Graph;
use tfleet_model::outcome::{Outcome, Results, Status};
use tfleet_model::plan::Plan;
use tfleet_rollout::{
    Basis, BatchRequest, Changes, ConfirmedPlan, Enrollment, Event, FleetHost, HostState, HostStatus, Hosts,
    Infrastructure, LeavingHost, Observation, Operator, Patience, PlanRequest, PlanningInput, Progress, RecordStore,
    Rollout, RolloutPolicy, Schedule, Scope, StagingInput, Work, World,
};

/// As in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RUNS: usize = 11;
const SIZES: [usize; 3] = [1_000, 10_000, 100_000];
const COMMANDS: [(&str, Work, &str); 3] = [
    ("configure --batch 1", Work::Steps(Scope::All), "1"),
    ("configure --batch 10%", Work::Steps(Scope::All), "10%"),
    ("up --rolling --batch 10%", Work::Rolling, "10%"),
];

/// Every host is current, and every step passes.
#[derive(Clone, Copy)]
struct Fake<'a> {
    hosts: &'a [HostName],
    changes: &'a Changes,
    /// How many of the changes are applied. They are in the order of their batches.
    applied: &'a Cell<usize>,
    planned: &'a Cell<usize>,
}

fn main() {
    if let [_, command, hosts] = &Vec::from_iter(std::env::args())[..] {
        let (_, work, batch) = COMMANDS.into_iter().find(|it| it.0 == command).unwrap();
        print!("{}", time_once(work, batch, hosts.parse().unwrap()).as_secs_f64());
        return;
    }
    println!("| Command | 1,000 hosts | 10,000 hosts | 100,000 hosts | Ratios |\n| --- | --- | --- | --- | --- |");
    for (command, ..) in COMMANDS {
        let [small, middle, large] = median_times(command);
        let ratios = format!(
            "{:.1}, {:.1}",
            middle.div_duration_f64(small),
            large.div_duration_f64(middle)
        );
        println!("| `{command}` | {small:.1?} | {middle:.1?} | {large:.1?} | {ratios} |");
    }
}

/// The sizes take turns, so that a busy moment of the machine meets them all.
fn median_times(command: &str) -> [Duration; 3] {
    let mut times = SIZES.map(|_| Vec::new());
    for _ in 0..RUNS {
        for (hosts, times) in SIZES.iter().zip(&mut times) {
            let mut child = Command::new(std::env::current_exe().unwrap());
            let printed = child.args([command, &hosts.to_string()]).output().unwrap().stdout;
            times.push(Duration::from_secs_f64(
                str::from_utf8(&printed).unwrap().parse().unwrap(),
            ));
        }
    }
    times.map(|mut times| *times.select_nth_unstable(RUNS / 2).1)
}

fn time_once(work: Work, batch: &str, hosts: usize) -> Duration {
    let hosts = Vec::from_iter((0..hosts).map(|number| HostName::from(format!("web{number:06}"))));
    let plan = if work == Work::Rolling {
        plan_that_replaces(&hosts)
    } else {
        Plan::default()
    };
    let key = Keyed::new("key");
    let changes = Changes::of(&plan, &key);
    let fake = Fake {
        hosts: &hosts,
        changes: &changes,
        applied: &Cell::new(0),
        planned: &Cell::new(0),
    };
    let start = Instant::now();
    roll_out(work, batch, &plan, &key, fake).unwrap();
    start.elapsed()
}

fn plan_that_replaces(hosts: &[HostName]) -> Plan {
    let replacement = |host: &HostName| {
        json!({
            "address": format!("aws_instance.web[\"{host}\"]"), "mode": "managed", "type": "aws_instance",
            "change": {
                "actions": ["delete", "create"],
                "before": {"id": format!("i-{host}"), "ami": "v1"},
                "after": {"ami": "v2"},
                "after_unknown": {"id": true},
            },
        })
    };
    serde_json::from_value(json!({"resource_changes": Vec::from_iter(hosts.iter().map(replacement))})).unwrap()
}

fn roll_out(work: Work, batch: &str, plan: &Plan, key: &Keyed, mut fake: Fake) -> Result<()> {
    let graph = Graph::parse("digraph {\n\"[root] aws_instance.web\" -> \"[root] provider.aws\"\n}")?;
    let seen = Observation::of(fake.read_fleet()?);
    let machines = fake.hosts.iter().cloned().zip(&plan.resource_changes);
    let leaving = |(name, object)| LeavingHost {
        name,
        objects: vec![object],
        declarations: Vec::new(),
        is_replaced: true,
    };
    let confirmed = (work == Work::Rolling).then(|| ConfirmedPlan {
        plan,
        leaving: machines.clone().map(leaving).collect(),
        dead: Default::default(),
        selected: Vec::new(),
        staging: Some(StagingInput {
            graph: &graph,
            objects_of_hosts: machines.collect(),
            machine_types: &[],
            declaration_types: &[],
            key,
        }),
    });
    let rollout = tfleet_rollout::plan(PlanningInput {
        policy: RolloutPolicy {
            batch: vec![batch.parse().unwrap()],
            max_failures: None,
        },
        confirmed,
        ..PlanningInput::of(work, &seen)
    })?;
    tfleet_rollout::try_stages(&rollout, &Schedule::expected(&rollout, &seen), &mut fake)?;
    let world = World {
        infrastructure: Some(&mut { fake }),
        hosts: &mut { fake },
        records: &mut { fake },
        operator: &fake,
    };
    let ending = tfleet_rollout::execute(&rollout, seen, world);
    assert!(ending.failure.is_none(), "{:?}", ending.failure);
    assert_eq!(
        ending.results.hosts().filter(|it| it.last.step == "step").count(),
        fake.hosts.len()
    );
    Ok(())
}

fn passed(hosts: &[HostName], step: &str) -> Result<Results> {
    Ok(hosts
        .iter()
        .map(|host| Outcome::new(host.clone(), step, Status::Ok, ""))
        .collect())
}

impl Infrastructure for Fake<'_> {
    fn plan(&mut self, request: &PlanRequest) -> Result<Changes> {
        let left = &self.changes.resources[self.applied.get()..];
        self.planned.set(if request.targets.is_empty() {
            left.len()
        } else {
            request.targets.len()
        });
        Ok(Changes {
            resources: left[..self.planned.get()].to_vec(),
            has_any: true,
            ..Changes::default()
        })
    }

    fn preview(&mut self, _: &PlanRequest) -> Result<Changes> {
        unreachable!("no value is an interim one")
    }

    fn apply(&mut self) -> Result<()> {
        self.applied.set(self.applied.get() + self.planned.get());
        Ok(())
    }
}

impl Hosts for Fake<'_> {
    fn read_fleet(&mut self) -> Result<Vec<FleetHost>> {
        let describe = |name| FleetHost {
            name,
            is_selected: true,
            has_drain: true,
            has_other_vars: false,
        };
        Ok(self.hosts.iter().cloned().map(describe).collect())
    }

    fn probe(&mut self, _: &[HostName]) -> Result<BTreeMap<HostName, String>> {
        Ok(BTreeMap::new())
    }

    fn statuses(&mut self, hosts: &[(HostName, Basis)]) -> Result<Vec<HostStatus>> {
        let current = HostStatus {
            reasons: Vec::new(),
            ..HostStatus::new(HostState::Current, "")
        };
        Ok(vec![current; hosts.len()])
    }

    fn wait(&mut self, hosts: &[HostName], _: Patience) -> Result<Results> {
        passed(hosts, "wait")
    }

    fn drain(&mut self, hosts: &[HostName]) -> Result<Results> {
        passed(hosts, "drain")
    }

    fn run(&mut self, batch: &BatchRequest) -> Result<Results> {
        passed(batch.hosts, "step")
    }
}

impl Enrollment for Fake<'_> {
    fn update_servers(&mut self) -> Result<Vec<Outcome>> {
        Ok(Vec::new())
    }
}

impl RecordStore for Fake<'_> {
    fn take_up(&mut self, _: &[HostName]) -> Result<()> {
        Ok(())
    }

    fn save(&mut self, _: &Rollout, _: &Progress) -> Result<()> {
        Ok(())
    }
}

impl Operator for Fake<'_> {
    fn has_interrupted(&self) -> bool {
        false
    }

    fn report(&self, _: Event) {}
}
