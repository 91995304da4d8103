//! Bounded parallelism on plain threads, with the results in the items' order.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::Result;

/// Enough microsecond-sized items to be worth handing to another thread.
const BATCH: usize = 256;

pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Does `work` on every item, at most `limit` at a time.
pub fn in_parallel<'a, T: Sync, R: Send>(items: &'a [T], limit: usize, work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::SeqCst));
        indexes.map_while(|index| Some((index, work(items.get(index)?)))).collect::<Vec<_>>()
    };
    // This thread works too, so a single item starts no other.
    let mut results = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..limit.min(items.len())).map(|_| scope.spawn(worker)).collect();
        let mut results = worker();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Spreads a long list over the cores, a slice at a time. The error is that of the first slice that has one.
pub fn by_batch<'a, T: Sync, R: Send>(items: &'a [T], work: impl Fn(&'a [T]) -> Result<R> + Sync) -> Result<Vec<R>> {
    let batches: Vec<&[T]> = items.chunks(BATCH).collect();
    in_parallel(&batches, cores(), |batch| work(batch)).into_iter().collect()
}

/// The same, with a result for each item.
pub fn in_batches<'a, T: Sync, R: Send>(items: &'a [T], work: impl Fn(&'a T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let mut results = Vec::with_capacity(items.len());
    for batch in by_batch(items, |batch| batch.iter().map(&work).collect::<Result<Vec<R>>>())? {
        results.extend(batch);
    }
    Ok(results)
}
