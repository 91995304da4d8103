//! A fleet, a change to it, a command and its faults, all from one seed.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::faults::Faults;
use super::project::{BALANCERS, Command, DATABASES, Settings, Terraform, WEB_SERVERS, pick};
use super::terraform::{Block, Code, Instances, Kind, Plan, Reference};
use super::world::{FakeWorld, Fleet};
use crate::rollout::Work;

/// The first block of all code.
pub const NETWORK: usize = 0;

pub struct Scenario {
    pub(super) seed: u64,
    pub(super) command: Command,
    pub(super) settings: Settings,
    /// What the state was applied from.
    pub(super) earlier_code: Code,
    pub(super) start: FakeWorld,
    pub(super) faults: Faults,
}

/// The machines of one block, and the blocks that have an instance for each of them.
struct Pool {
    keys_in: Vec<usize>,
    machines: usize,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let (command, settings) = (Command::random(rng), Settings::random(rng));
        let (earlier_code, pools) = random_code(rng);
        let mut start = FakeWorld {
            code: earlier_code.clone(),
            exports: (rng.usize(0..3) == 0).then(Fleet::new),
            ..FakeWorld::default()
        };
        // One in ten is a first `up`.
        if command.terraform != Terraform::Apply || rng.usize(0..10) > 0 {
            build(&mut start, command.work, rng);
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
            settings,
            earlier_code,
            start,
            faults,
        }
    }
}

fn random_code(rng: &mut Rng) -> (Code, Vec<Pool>) {
    let mut code = Code::default();
    add_block(&mut code, "network", Kind::Other, 1, Vec::new());
    let declares_hosts = rng.bool();
    let mut pools: Vec<Pool> = Vec::new();
    for (name, most) in [(DATABASES, 2), (WEB_SERVERS, 5), (BALANCERS, 2)] {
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
            let disks = add_block(&mut code, &format!("{name}_disk"), Kind::Disk, size, Vec::new());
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
        size: 1,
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

/// Applies the code, and configures most of the hosts. Some others were set up before tfleet came, and have no receipt.
fn build(world: &mut FakeWorld, work: Work, rng: &mut Rng) {
    let plan = Plan::new(&world.code, &world.state, &BTreeSet::new());
    for operation in plan.operations() {
        world.perform(&plan.code, operation);
    }
    let fleet = world.fleet();
    let (balancers, others): (Vec<_>, Vec<_>) = fleet.keys().partition(|host| host.starts_with(BALANCERS));
    for host in others.into_iter().chain(balancers) {
        let chance = rng.usize(0..15);
        if chance == 0 && work != Work::CommandInTurn {
            continue;
        }
        let configured = world.configure(host, &fleet);
        world.set_in_pool(fleet[host], true);
        if chance > 1 {
            world.edit_receipt(fleet[host], |it| it.configured = Some(configured));
        }
    }
    world.enrolled = fleet;
}

/// Replaces or resizes some machines or their disks, adds and removes others, and changes what has nothing to do with them.
fn change(code: &mut Code, pools: &[Pool], rng: &mut Rng) {
    for pool in pools {
        let changed = pick(rng, [pool.keys_in[0], pool.machines]);
        let percent = pick(rng, [0, 0, 50, 100, 100]);
        for version in code.blocks[changed].versions.values_mut() {
            *version += u32::from(rng.usize(0..100) < percent);
        }
        let resized = pick(rng, [pool.keys_in[0], pool.machines]);
        code.blocks[resized].size += u32::from(rng.usize(0..4) == 0);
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
