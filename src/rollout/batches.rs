//! Spreads a change over the hosts, and stops it when too many have failed.

use tfleet_base::error::Result;
use tfleet_base::wording::count;
use tfleet_model::fleet::Host;
use tfleet_model::{Amount, BatchSize, fleet};
use tfleet_process as process;
use tfleet_tools::tool::StepContext;
use tfleet_tools::tool::events::{Event, Results};

/// What a host that a rollout never reached is reported under.
pub const STEP: &str = "rollout";
pub const INTERRUPTED: &str = "the run was interrupted";

#[derive(Clone, Default)]
pub struct RolloutPolicy {
    /// The last one repeats.
    pub batch: Vec<BatchSize>,
    pub max_failures: Option<Amount>,
}

pub struct Batch<'a> {
    pub hosts: &'a [&'a Host],
    pub is_last: bool,
}

impl RolloutPolicy {
    pub fn is_all_at_once(&self) -> bool {
        self.batch.is_empty() && self.max_failures.is_none()
    }

    /// Calls `work` for each batch of `hosts`, and at least once. It adds what became of them to the results.
    pub fn roll_out(
        &self,
        context: &StepContext,
        hosts: &[&Host],
        results: &mut Results,
        mut work: impl FnMut(Batch, &mut Results) -> Result<()>,
    ) -> Result<()> {
        let sizes = self.sizes(hosts.len(), context.parallelism.hosts());
        let tolerated = self.max_failures.map_or(0, |most| most.of(hosts.len()));
        let mut rest = hosts;
        for (index, &size) in sizes.iter().enumerate() {
            let (hosts, later) = rest.split_at(size);
            rest = later;
            if sizes.len() > 1 {
                (context.report)(Event::Batch {
                    number: index + 1,
                    batches: sizes.len(),
                    hosts: &fleet::names(hosts),
                });
            }
            let is_last = rest.is_empty();
            work(Batch { hosts, is_last }, results)?;

            // A host that never answered counts once its batch has come.
            let failed = results.failed().count() - rest.iter().filter(|host| results.has_failed(&host.name)).count();
            let reason = if process::interrupted() {
                INTERRUPTED.to_owned()
            } else if failed > tolerated {
                format!("{} failed, and the limit is {tolerated}", count(failed, "host"))
            } else {
                continue;
            };
            skip(context, rest, &reason, results);
            break;
        }
        Ok(())
    }

    /// A limit on failures needs moments at which to stop, so without batches it takes as many hosts as run at once.
    pub fn sizes(&self, total: usize, at_once: usize) -> Vec<usize> {
        let mut sizes = Vec::new();
        let mut left = total;
        while left > 0 || sizes.is_empty() {
            let size = match self.batch.get(sizes.len()).or(self.batch.last()) {
                Some(size) => size.of(total),
                None if self.max_failures.is_some() => at_once,
                None => total,
            };
            sizes.push(size.min(left));
            left -= size.min(left);
        }
        sizes
    }
}

/// Reports hosts that no step has touched. One that never answered stays failed.
pub fn skip(context: &StepContext, hosts: &[&Host], reason: &str, results: &mut Results) {
    for host in hosts {
        if !results.has_failed(&host.name) {
            results.replace(context.skipped(&host.name, STEP, reason));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn policy(batch: &str) -> RolloutPolicy {
        RolloutPolicy {
            batch: batch.split_terminator(',').map(|size| size.parse().unwrap()).collect(),
            max_failures: None,
        }
    }

    #[test]
    fn the_last_size_repeats_and_a_share_is_of_all_hosts() {
        assert_eq!(policy("1,25%").sizes(10, 20), [1, 2, 2, 2, 2, 1]);
        assert_eq!(policy("1%").sizes(2, 20), [1, 1]);
        assert_eq!(policy("5,1").sizes(3, 20), [3]);
        assert_eq!(policy("").sizes(30, 20), [30]);
        assert_eq!(policy("2").sizes(0, 20), [0]);
    }

    #[test]
    fn a_limit_on_failures_alone_takes_as_many_hosts_as_run_at_once() {
        let limited = RolloutPolicy {
            max_failures: Some(Amount::Hosts(1)),
            ..RolloutPolicy::default()
        };
        assert_eq!(limited.sizes(5, 2), [2, 2, 1]);
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn each_host_is_in_exactly_one_batch(batch in "([1-9][0-9]?%?,){0,4}", total in 1..500_usize) {
            let sizes = policy(&batch).sizes(total, 20);
            prop_assert_eq!(sizes.iter().sum::<usize>(), total);
            prop_assert!(!sizes.contains(&0));
        }
    }
}
