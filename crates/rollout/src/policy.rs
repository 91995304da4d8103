//! How many hosts a rollout takes at a time, and how many may fail.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tfleet_model::{Amount, BatchSize};

use crate::budget::Pace;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct RolloutPolicy {
    /// The last one repeats. With none, the budgets decide, or else all hosts go at once.
    pub batch: Vec<BatchSize>,
    pub max_failures: Option<Amount>,
    /// Whether hosts take turns: each is drained, and those that are broken go first.
    pub is_rolling: bool,
    /// The budgets only set the pace, and not even that beside a `batch`.
    pub ignores_budgets: bool,
    /// How long each batch must stay healthy.
    pub soak: Duration,
    /// How long to wait until a host can be spared.
    pub timeout: Duration,
    /// How many hosts are worked on at once.
    pub parallelism: usize,
}

impl RolloutPolicy {
    pub fn is_all_at_once(&self) -> bool {
        self.batch.is_empty() && self.max_failures.is_none() && !self.is_rolling
    }

    /// For the batch that follows `earlier` others.
    pub(crate) fn pace(&self, earlier: usize) -> Pace {
        Pace {
            batch: self.batch.get(earlier).or(self.batch.last()).copied(),
            ignores_budgets: self.ignores_budgets,
        }
    }

    /// The most hosts in the batch that follows `earlier` others. A share is of `total`.
    pub(crate) fn batch_size(&self, earlier: usize, total: usize) -> usize {
        self.pace(earlier).batch.map_or(total.max(1), |size| size.of(total))
    }

    /// How many batches some hosts take after `earlier` others, where no budget holds them.
    pub(crate) fn batch_count(&self, earlier: usize, hosts: usize, total: usize) -> usize {
        let (mut batches, mut left) = (0, hosts);
        while left > 0 && earlier + batches < self.batch.len() {
            left = left.saturating_sub(self.batch_size(earlier + batches, total));
            batches += 1;
        }
        batches + left.div_ceil(self.batch_size(earlier + batches, total))
    }

    pub(crate) fn tolerated_failures(&self, total: usize) -> usize {
        self.max_failures.map_or(0, |most| most.of(total))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sizes(batch: &str, total: usize) -> Vec<usize> {
        let policy = RolloutPolicy {
            batch: batch.split_terminator(',').map(|size| size.parse().unwrap()).collect(),
            ..RolloutPolicy::default()
        };
        let mut sizes = Vec::new();
        for earlier in 0..policy.batch_count(0, total, total) {
            sizes.push(
                policy
                    .batch_size(earlier, total)
                    .min(total - sizes.iter().sum::<usize>()),
            );
        }
        sizes
    }

    #[test]
    fn the_last_size_repeats_and_a_share_is_of_all_hosts() {
        assert_eq!(sizes("1,25%", 10), [1, 2, 2, 2, 2, 1]);
        assert_eq!(sizes("1%", 2), [1, 1]);
        assert_eq!(sizes("5,1", 3), [3]);
        assert_eq!(sizes("", 30), [30]);
        assert_eq!(sizes("2", 0), [0; 0]);
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn each_host_is_in_exactly_one_batch(batch in "([1-9][0-9]?%?,){0,4}", total in 1..500_usize) {
            let sizes = sizes(&batch, total);
            prop_assert_eq!(sizes.iter().sum::<usize>(), total);
            prop_assert!(!sizes.contains(&0));
        }
    }
}
