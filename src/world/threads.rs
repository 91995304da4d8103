//! Runs the engine on real hosts, with a thread for each job that runs beside others.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{Scope, scope};
use std::time::{Duration, Instant};

use tfleet_base::error::Result;
use tfleet_rollout::{
    Clock, Ending, Hosts, Infrastructure, Job, JobResult, Observation, RecordStore, Rollout, Workers, World,
};

use super::hosts::RealHosts;
use super::operator::Console;

type Ended = (usize, Result<JobResult>);

struct Threads<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    hosts: &'env (dyn Hosts + Sync),
    sender: Sender<Ended>,
    receiver: Receiver<Ended>,
}

struct Stopwatch(Instant);

pub fn execute(
    rollout: &Rollout,
    seen: Observation,
    hosts: &RealHosts,
    infrastructure: Option<&mut dyn Infrastructure>,
    records: &mut dyn RecordStore,
) -> Ending {
    let (sender, receiver) = channel();
    let ended = scope(|scope| {
        let world = World {
            infrastructure: infrastructure.map(|it| -> &mut dyn Infrastructure { it }),
            hosts,
            workers: &mut Threads {
                scope,
                hosts,
                sender,
                receiver,
            },
            enrollment: hosts,
            records,
            operator: &Console::new(hosts.options.report),
            clock: &Stopwatch(Instant::now()),
        };
        tfleet_rollout::execute(rollout, seen, world)
    });
    if ended.failure.is_some() && rollout.policy.is_rolling {
        hosts.remind_of_drained();
    }
    hosts.disconnect();
    ended
}

impl Workers for Threads<'_, '_> {
    fn start(&mut self, lane: usize, job: Job) {
        let (hosts, sender) = (self.hosts, self.sender.clone());
        self.scope.spawn(move || sender.send((lane, hosts.work(&job))).is_ok());
    }

    fn next_to_end(&mut self) -> Ended {
        self.receiver.recv().expect("it holds a sender itself")
    }
}

impl Clock for Stopwatch {
    fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }
}
