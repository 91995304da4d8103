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
use tfleet_model::graph::Graph;
use tfleet_model::outcome::{Outcome, Results, Status};
use tfleet_model::plan::Plan;
use tfleet_model::{HostName, ResourceAddress};
use tfleet_rollout::{
    Basis, Budget, Changes, Clock, ConfirmedPlan, DisruptedHost, Disruption, Enrollment, Event, FleetHost, FleetView,
    HostCheck, HostState, HostStatus, HostSteps, Hosts, Infrastructure, Job, JobResult, Limit, Observation, Operator,
    PlanRequest, PlanningInput, Progress, RecordStore, ResourceTypes, Rollout, RolloutPolicy, Schedule, Scope,
    StagingInput, Work, Workers, World,
};

/// As in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RUNS: usize = 11;
const SIZES: [usize; 3] = [1_000, 10_000, 100_000];
const CASES: [Case; 5] = [
    Case {
        name: "`configure --batch 1`",
        batch: "1",
        has_checks: false,
        replaces: false,
    },
    Case {
        name: "`configure --batch 10%`",
        batch: "10%",
        has_checks: false,
        replaces: false,
    },
    Case {
        name: "`configure`, with health checks",
        batch: "",
        has_checks: true,
        replaces: false,
    },
    Case {
        name: "`up --rolling --batch 10%`",
        batch: "10%",
        has_checks: false,
        replaces: true,
    },
    Case {
        name: "`up`, with health checks",
        batch: "",
        has_checks: true,
        replaces: true,
    },
];

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    batch: &'static str,
    has_checks: bool,
    /// Whether Terraform replaces every machine.
    replaces: bool,
}

/// Every host is current, and every step passes.
#[derive(Clone, Copy)]
struct Fake<'a> {
    case: Case,
    hosts: &'a [HostName],
    changes: &'a Changes,
    /// How many of the changes are applied. They are in the order of their batches.
    applied: &'a Cell<usize>,
    planned: &'a Cell<usize>,
}

fn main() {
    if let [_, command, hosts] = &Vec::from_iter(std::env::args())[..] {
        let case = CASES.into_iter().find(|it| it.name == command).unwrap();
        print!("{}", time_once(case, hosts.parse().unwrap()).as_secs_f64());
        return;
    }
    println!("| Command | 1,000 hosts | 10,000 hosts | 100,000 hosts | Ratios |\n| --- | --- | --- | --- | --- |");
    for Case { name: command, .. } in CASES {
        let [small, middle, large] = median_times(command);
        let ratios = format!(
            "{:.1}, {:.1}",
            middle.div_duration_f64(small),
            large.div_duration_f64(middle)
        );
        println!("| {command} | {small:.1?} | {middle:.1?} | {large:.1?} | {ratios} |");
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

fn time_once(case: Case, hosts: usize) -> Duration {
    let hosts = Vec::from_iter((0..hosts).map(|number| HostName::from(format!("web{number:06}"))));
    let plan = if case.replaces {
        plan_that_replaces(&hosts)
    } else {
        Plan::default()
    };
    let key = Keyed::new("key");
    let changes = Changes::of(&plan, &key);
    let fake = Fake {
        case,
        hosts: &hosts,
        changes: &changes,
        applied: &Cell::new(0),
        planned: &Cell::new(0),
    };
    let start = Instant::now();
    roll_out(&plan, &key, fake).unwrap();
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

fn roll_out(plan: &Plan, key: &Keyed, mut fake: Fake) -> Result<()> {
    let graph = Graph::parse("digraph {\n\"[root] aws_instance.web\" -> \"[root] provider.aws\"\n}")?;
    let types = ResourceTypes::default();
    let seen = Observation::of(fake.read_fleet()?);
    let machines = fake.hosts.iter().cloned().zip(&plan.resource_changes);
    let replaced = |(name, object)| DisruptedHost {
        objects: vec![object],
        ..DisruptedHost::new(name, Disruption::Replace)
    };
    let confirmed = fake.case.replaces.then(|| ConfirmedPlan {
        plan,
        disrupted: machines.clone().map(replaced).collect(),
        dead: Default::default(),
        selected: Vec::new(),
        staging: Some(StagingInput {
            graph: &graph,
            objects_of_hosts: machines.collect(),
            types: &types,
            key,
        }),
    });
    let rollout = tfleet_rollout::plan(PlanningInput {
        policy: RolloutPolicy {
            batch: fake.case.batch.parse().into_iter().collect(),
            is_rolling: fake.case.has_checks || fake.case.replaces,
            ..RolloutPolicy::default()
        },
        confirmed,
        ..PlanningInput::of(Work::Steps(Scope::All), &seen)
    })?;
    tfleet_rollout::try_stages(&rollout, &Schedule::expected(&rollout, &seen), &mut fake)?;
    let world = World {
        infrastructure: Some(&mut { fake }),
        hosts: &fake,
        workers: &mut OneByOne { fake, jobs: Vec::new() },
        enrollment: &fake,
        clock: &fake,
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

fn passed(hosts: &[HostName], step: &str) -> Results {
    hosts
        .iter()
        .map(|host| Outcome::new(host.clone(), step, Status::Ok, ""))
        .collect()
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

    fn still_has(&mut self, _: &[ResourceAddress]) -> bool {
        unreachable!("no apply fails")
    }

    fn apply(&mut self) -> Result<()> {
        self.applied.set(self.applied.get() + self.planned.get());
        Ok(())
    }
}

fn current() -> HostStatus {
    HostStatus {
        reasons: Vec::new(),
        ..HostStatus::new(HostState::Current, "")
    }
}

impl Hosts for Fake<'_> {
    fn read_fleet(&self) -> Result<FleetView> {
        let has_checks = self.case.has_checks;
        let steps = HostSteps {
            has_drain: has_checks || self.case.replaces,
            has_health_check: has_checks,
            ..HostSteps::default()
        };
        let describe = |name| FleetHost {
            name,
            is_selected: true,
            steps,
            is_on_old_machine: true,
        };
        let budget = || Budget {
            name: String::new(),
            hosts: self.hosts.to_vec(),
            limit: Limit::SameChecks,
            by: None,
        };
        Ok(FleetView {
            hosts: self.hosts.iter().cloned().map(describe).collect(),
            budgets: has_checks.then(budget).into_iter().collect(),
            watches: Vec::new(),
        })
    }

    fn probe(&self, _: &[HostName]) -> Result<BTreeMap<HostName, String>> {
        Ok(BTreeMap::new())
    }

    fn statuses(&self, hosts: &[(HostName, Basis)]) -> Result<Vec<HostStatus>> {
        Ok(vec![current(); hosts.len()])
    }

    fn expect_departure(&self, _: &[HostName]) -> Result<()> {
        Ok(())
    }

    fn work(&self, job: &Job) -> Result<JobResult> {
        let healthy = |host| HostCheck {
            host,
            unreachable: None,
            unhealthy: None,
            status: current(),
        };
        Ok(match job {
            Job::Wait(hosts, _) => passed(hosts, "wait").into(),
            Job::Drain { hosts, .. } => passed(hosts, "drain").into(),
            Job::Run(batch) => passed(&batch.hosts, "step").into(),
            Job::Check(hosts) => JobResult {
                checks: hosts.iter().cloned().map(healthy).collect(),
                ..JobResult::default()
            },
            _ => JobResult::default(),
        })
    }
}

struct OneByOne<'a> {
    fake: Fake<'a>,
    jobs: Vec<(usize, Job)>,
}

impl Workers for OneByOne<'_> {
    fn start(&mut self, lane: usize, job: Job) {
        self.jobs.push((lane, job));
    }

    fn next_to_end(&mut self) -> (usize, Result<JobResult>) {
        let (lane, job) = self.jobs.pop().unwrap();
        (lane, self.fake.work(&job))
    }
}

impl Clock for Fake<'_> {
    fn elapsed(&self) -> Duration {
        Duration::ZERO
    }
}

impl Enrollment for Fake<'_> {
    fn update_servers(&self) -> Result<Vec<Outcome>> {
        Ok(Vec::new())
    }
}

impl RecordStore for Fake<'_> {
    fn confirm_lease(&mut self) -> Result<()> {
        Ok(())
    }

    fn take_up(&mut self, _: &[HostName]) -> Result<()> {
        Ok(())
    }

    fn queue(&mut self, _: &[HostName]) -> Result<()> {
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

    fn despite_interrupt(&self, work: &mut dyn FnMut()) {
        work();
    }

    fn report(&self, _: Event) {}
}
