//! A fleet, a change to it, a command and its faults, all from one seed.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tfleet_model::HostName;

use super::faults::Faults;
use super::terraform::{Block, Code, Instances, Kind, Plan, Reference};
use super::world::{BALANCERS, FakeWorld, Fleet};
use crate::rollout::{Scope, Work};

/// The first block of all code.
pub const NETWORK: usize = 0;
const DATABASES: &str = "db";
const WEB_SERVERS: &str = "web";

pub struct Scenario {
    pub(super) seed: u64,
    pub(super) command: Command,
    /// What the state was applied from.
    pub(super) earlier_code: Code,
    pub(super) start: FakeWorld,
    pub(super) faults: Faults,
}

#[derive(Debug)]
pub struct Command {
    pub terraform: Terraform,
    pub work: Work,
    pub batch: Vec<usize>,
    pub max_failures: Option<usize>,
    /// How the names of the selected hosts start.
    pub target: &'static str,
    /// The same for the hosts that have a drain. `None` without any.
    pub drains: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Terraform {
    NotRun,
    Apply,
    Destroy,
}

/// The machines of one block, and the blocks that have an instance for each of them.
struct Pool {
    keys_in: Vec<usize>,
    machines: usize,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let command = Command::random(rng);
        let (earlier_code, pools) = random_code(rng);
        let mut start = FakeWorld {
            code: earlier_code.clone(),
            exports: (rng.usize(0..3) == 0).then(Fleet::new),
            ..FakeWorld::default()
        };
        // One in ten is a first `up`.
        if command.terraform != Terraform::Apply || rng.usize(0..10) > 0 {
            build(&mut start, rng);
        }
        start.release += u32::from(rng.bool());
        match command.terraform {
            Terraform::NotRun => {}
            Terraform::Apply => change(&mut start.code, &pools, rng),
            Terraform::Destroy => start.code = earlier_code.emptied(),
        }
        let faults = Faults::random(rng, &start.fleet());
        Self {
            seed,
            command,
            earlier_code,
            start,
            faults,
        }
    }
}

impl Command {
    fn random(rng: &mut Rng) -> Self {
        let scope = pick(rng, [Scope::All, Scope::Changed, Scope::Outdated]);
        let (terraform, work) = match rng.usize(0..12) {
            0 => (Terraform::Destroy, Work::Nothing),
            1 => (Terraform::NotRun, pick(rng, [Work::Command, Work::DryRun(scope)])),
            2..=4 => (Terraform::NotRun, Work::Steps(scope)),
            5..=6 => (Terraform::Apply, Work::Steps(scope)),
            _ => (Terraform::Apply, Work::Rolling),
        };
        let may_have_target = terraform == Terraform::NotRun;
        Self {
            terraform,
            work,
            batch: pick(rng, [vec![], vec![1], vec![2], vec![1, 3]]),
            max_failures: pick(rng, [None, None, Some(0), Some(1)]),
            target: if may_have_target {
                pick(rng, ["", "", WEB_SERVERS])
            } else {
                ""
            },
            drains: pick(rng, [None, Some(WEB_SERVERS), Some(""), Some("")]),
        }
    }

    pub fn selects(&self, host: &HostName) -> bool {
        host.starts_with(self.target)
    }

    pub fn has_drain(&self, host: &HostName) -> bool {
        self.drains.is_some_and(|start| host.starts_with(start))
    }
}

fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}

fn random_code(rng: &mut Rng) -> (Code, Vec<Pool>) {
    let mut code = Code::default();
    add_block(&mut code, "network", Kind::Other, 1, Vec::new());
    let declares_hosts = rng.bool();
    let mut pools: Vec<Pool> = Vec::new();
    for (name, most) in [(DATABASES, 2), (WEB_SERVERS, 4), (BALANCERS, 2)] {
        if name != WEB_SERVERS && rng.bool() {
            continue;
        }
        let mut references = vec![to_all(NETWORK, rng.bool())];
        if let Some(earlier) = pools.last().filter(|_| rng.bool()) {
            references.push(to_all(earlier.machines, false));
        }
        let size = rng.usize(1..=most);
        let mut keys_in = Vec::new();
        if rng.bool() {
            let disks = add_block(&mut code, &format!("{name}_disk"), Kind::Other, size, Vec::new());
            references.push(to_own(disks, true));
            keys_in.push(disks);
        }
        let machines = add_block(&mut code, name, Kind::Machine, size, references);
        keys_in.push(machines);
        if declares_hosts {
            let references = vec![to_own(machines, false)];
            keys_in.push(add_block(
                &mut code,
                &format!("{name}_host"),
                Kind::Declaration,
                size,
                references,
            ));
        }
        if rng.bool() {
            let references = vec![to_own(machines, rng.bool())];
            keys_in.push(add_block(
                &mut code,
                &format!("{name}_record"),
                Kind::Other,
                size,
                references,
            ));
        }
        if rng.bool() {
            add_block(
                &mut code,
                &format!("{name}_members"),
                Kind::Other,
                1,
                vec![to_all(machines, false)],
            );
        }
        pools.push(Pool { keys_in, machines });
    }
    add_block(&mut code, "bucket", Kind::Other, 1, Vec::new());
    (code, pools)
}

fn add_block(code: &mut Code, name: &str, kind: Kind, size: usize, references: Vec<Reference>) -> usize {
    let versions = BTreeMap::from_iter(('a'..).take(size).map(|key| (key, 1)));
    code.blocks.push(Block {
        name: name.to_owned(),
        kind,
        versions,
        references,
    });
    code.blocks.len() - 1
}

fn to_all(block: usize, replaces: bool) -> Reference {
    Reference {
        block,
        instances: Instances::All,
        replaces,
    }
}

fn to_own(block: usize, replaces: bool) -> Reference {
    Reference {
        block,
        instances: Instances::SameKey,
        replaces,
    }
}

/// Applies the code, and configures most of the hosts.
fn build(world: &mut FakeWorld, rng: &mut Rng) {
    let plan = Plan::new(&world.code, &world.state, &BTreeSet::new());
    for operation in plan.operations() {
        world.perform(&plan.code, operation);
    }
    let fleet = world.fleet();
    let (balancers, others): (Vec<_>, Vec<_>) = fleet.keys().partition(|host| host.starts_with(BALANCERS));
    for host in others.into_iter().chain(balancers) {
        if rng.usize(0..10) > 0 {
            world.configure(host, &fleet);
        }
    }
    world.enrolled = fleet;
}

/// Replaces some machines or their disks, adds and removes others, and changes what has nothing to do with them.
fn change(code: &mut Code, pools: &[Pool], rng: &mut Rng) {
    for pool in pools {
        let changed = pick(rng, [pool.keys_in[0], pool.machines]);
        let percent = pick(rng, [0, 50, 100, 100]);
        for version in code.blocks[changed].versions.values_mut() {
            *version += u32::from(rng.usize(0..100) < percent);
        }
        let (removes, adds) = (rng.usize(0..4) == 0, rng.usize(0..4) == 0);
        for &block in &pool.keys_in {
            let versions = &mut code.blocks[block].versions;
            if removes {
                versions.remove(&'b');
            }
            if adds {
                versions.insert('z', 1);
            }
        }
    }
    for block in [NETWORK, code.blocks.len() - 1] {
        if rng.usize(0..5) == 0 {
            code.blocks[block].versions.insert('a', 2);
        }
    }
}
