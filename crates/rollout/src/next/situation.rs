//! All that a decision is made from, and the questions that several decisions ask of it.

use std::time::Duration;

use tfleet_base::maps::QuickSet;
use tfleet_model::HostName;

use super::decision::{Decision, StopReason};
use crate::budget::{Availability, Shortage};
use crate::job::Job;
use crate::observation::Observation;
use crate::progress::Progress;
use crate::rollout::Rollout;

pub struct Situation<'a> {
    pub rollout: &'a Rollout,
    pub progress: &'a Progress,
    pub seen: &'a Observation,
}

impl<'a> Situation<'a> {
    /// Those whose machines have their turn in a later stage.
    pub fn waiting_hosts(&self) -> QuickSet<&'a HostName> {
        let schedule = &self.progress.schedule;
        schedule.hosts_after(self.rollout, schedule.batches.len()).collect()
    }

    /// Those of the pass's candidates that get the steps, or have failed on the way there.
    pub fn hosts_in_need(&self) -> Vec<HostName> {
        let mut hosts = Vec::new();
        for (host, need) in &self.progress.pass().candidates {
            if self.progress.failed.contains(host) || need.basis().is_none() || need.holds_for(&self.seen.hosts[host]) {
                hosts.push(host.clone());
            }
        }
        hosts
    }

    /// Whether to wait could end a shortage that has lasted since then. Only a host that is down comes back by itself.
    pub fn may_wait_out(&self, shortage: &Shortage, since: Option<Duration>) -> bool {
        let may_recover = |(host, availability): &(HostName, Availability)| {
            *availability == Availability::Down && !self.progress.failed.contains(host)
        };
        self.has_time_left(since) && shortage.missing.iter().any(may_recover)
    }

    pub fn has_time_left(&self, since: Option<Duration>) -> bool {
        since.is_none_or(|since| self.seen.now < since + self.rollout.policy.timeout)
    }

    /// For hosts that have turned sick in service.
    pub fn drain_of_failed(&self, mut hosts: Vec<HostName>) -> Job {
        hosts.retain(|host| self.seen.steps_of(host).has_drain);
        Job::Drain {
            best_effort: hosts.clone(),
            hosts,
        }
    }

    pub fn stop_for_failures(&self, tolerated: usize, skipped: Vec<HostName>) -> Decision {
        let ahead = skipped
            .iter()
            .filter(|host| self.progress.failed.contains(*host))
            .count();
        let failed = self.progress.failed.len() - ahead;
        Decision::Stop {
            reason: StopReason::HostsFailed { failed, tolerated },
            skipped,
        }
    }
}
