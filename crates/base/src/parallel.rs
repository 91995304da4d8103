//! Bounded parallelism on plain threads, with the results in the items' order.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::Builder;

use crate::error::Result;

/// Enough microsecond-sized items to be worth handing to another thread.
const BATCH: usize = 256;

pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Locks a mutex. If another thread panicked with it, that panic is the one to report.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does `work` on every item, at most `limit` at a time.
pub fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    limit: usize,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items = Vec::from_iter(items);
    let threads = limit.min(items.len());
    let queue = Mutex::new(items.into_iter().enumerate());
    let mut results = std::thread::scope(|scope| {
        // This thread works too, so one item starts no other, and a system with no threads to spare only takes longer.
        let mut helpers = Vec::new();
        for _ in 1..threads {
            let Ok(helper) = Builder::new().spawn_scoped(scope, || work_through(&queue, &work)) else {
                break;
            };
            helpers.push(helper);
        }
        let mut results = work_through(&queue, &work);
        for helper in helpers {
            match helper.join() {
                Ok(more) => results.extend(more),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
        results
    });
    results.sort_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Takes items until none is left, and returns each result with its item's position.
fn work_through<T, R>(queue: &Mutex<impl Iterator<Item = (usize, T)>>, work: impl Fn(T) -> R) -> Vec<(usize, R)> {
    let mut results = Vec::new();
    loop {
        let next = lock(queue).next();
        let Some((position, item)) = next else { return results };
        results.push((position, work(item)));
    }
}

/// Does two things at once.
pub fn both<A: Send, B>(one: impl Fn() -> A + Sync, other: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let helper = Builder::new().spawn_scoped(scope, &one);
        let second = other();
        match helper.map(|helper| helper.join()) {
            Ok(Ok(first)) => (first, second),
            Ok(Err(panic)) => std::panic::resume_unwind(panic),
            // The system has no thread to spare.
            Err(_) => (one(), second),
        }
    })
}

/// Splits many small items into lists that are worth handing to another thread.
fn batches<T>(items: impl IntoIterator<Item = T>) -> Vec<Vec<T>> {
    let mut items = items.into_iter().peekable();
    let mut batches = Vec::new();
    while items.peek().is_some() {
        batches.push(Vec::from_iter(items.by_ref().take(BATCH)));
    }
    batches
}

/// Spreads many small items over the cores, with a result for each batch. The error is the first in the items' order.
pub fn map_batches<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(Vec<T>) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let batches = batches(items);
    // Asking for the number of cores reads several files, which a small fleet can do without.
    let threads = if batches.len() > 1 { cores() } else { 1 };
    in_parallel(batches, threads, work).into_iter().collect()
}

/// The same, with a result for each item.
pub fn map_each<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let batches: Vec<Vec<R>> = map_batches(items, |batch| batch.into_iter().map(&work).collect())?;
    Ok(joined(batches))
}

/// One list, with no room to spare.
pub fn joined<T>(batches: Vec<Vec<T>>) -> Vec<T> {
    let mut all = Vec::with_capacity(batches.iter().map(Vec::len).sum());
    for batch in batches {
        all.extend(batch);
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error;

    #[test]
    fn results_keep_the_order_of_the_items() {
        let doubled = map_each(0..10 * BATCH + 1, |n| Ok(2 * n)).unwrap();
        assert_eq!(doubled, Vec::from_iter((0..10 * BATCH + 1).map(|n| 2 * n)));
    }

    #[test]
    fn the_error_is_the_first_in_the_order_of_the_items() {
        let failed = map_each(0..10 * BATCH, |n| {
            if n < BATCH - 1 { Ok(()) } else { Err(error!("item {n}")) }
        });
        assert_eq!(failed.unwrap_err().message, "item 255");
    }
}
