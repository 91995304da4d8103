//! Bounded parallelism on plain threads, with the results in the items' order.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread::Builder;

use crate::base::error::Result;

/// Enough microsecond-sized items to be worth handing to another thread.
const BATCH: usize = 256;

pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Does `work` on every item, at most `limit` at a time.
pub fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    limit: usize,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items = Vec::from_iter(items);
    let threads = limit.min(items.len());
    let pending = Mutex::new(items.into_iter().enumerate());
    let next = || pending.lock().unwrap_or_else(PoisonError::into_inner).next();
    let worker = || Vec::from_iter(std::iter::from_fn(next).map(|(index, item)| (index, work(item))));
    // This thread works too, so a single item starts no other, and a system with no threads to spare only takes longer.
    let mut results = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads).map_while(|_| Builder::new().spawn_scoped(scope, worker).ok()).collect();
        let mut results = worker();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Spreads many small items over the cores, with a result for each batch. The error is the first in the items' order.
pub fn by_batch<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(Vec<T>) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut items = items.into_iter().fuse();
    let batches = std::iter::repeat_with(|| Vec::from_iter(items.by_ref().take(BATCH)));
    in_parallel(batches.take_while(|batch| !batch.is_empty()), cores(), work).into_iter().collect()
}

/// The same, with a result for each item.
pub fn in_batches<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    by_batch(items, |batch| batch.into_iter().map(&work).collect()).map(concat)
}

/// The parts in one list that has no spare room.
pub fn concat<T>(parts: Vec<Vec<T>>) -> Vec<T> {
    let total: usize = parts.iter().map(Vec::len).sum();
    let mut parts = parts.into_iter();
    let mut all = parts.next().unwrap_or_default();
    all.reserve_exact(total - all.len());
    parts.for_each(|part| all.extend(part));
    all
}
