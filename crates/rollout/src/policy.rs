//! How many hosts a rollout takes at a time, and how many may fail.

use serde::{Deserialize, Serialize};
use tfleet_model::{Amount, BatchSize};

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct RolloutPolicy {
    /// The last one repeats. With none, all hosts go at once.
    pub batch: Vec<BatchSize>,
    pub max_failures: Option<Amount>,
}

impl RolloutPolicy {
    pub fn is_all_at_once(&self) -> bool {
        self.batch.is_empty() && self.max_failures.is_none()
    }

    /// The most hosts in the batch that follows `earlier` others. A share is of `total`.
    pub(crate) fn batch_size(&self, earlier: usize, total: usize) -> usize {
        match self.batch.get(earlier).or(self.batch.last()) {
            Some(size) => size.of(total),
            None => total.max(1),
        }
    }

    pub(crate) fn batch_count(&self, total: usize) -> usize {
        let (mut batches, mut left) = (0, total);
        while left > 0 && batches < self.batch.len() {
            left = left.saturating_sub(self.batch_size(batches, total));
            batches += 1;
        }
        batches + left.div_ceil(self.batch_size(batches, total))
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
            max_failures: None,
        };
        let mut sizes = Vec::new();
        for earlier in 0..policy.batch_count(total) {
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
