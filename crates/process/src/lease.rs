//! The lease that this process runs under. No program starts once it is lost, and each is told that it is held.

use std::cell::Cell;
use std::process::Command;
use std::sync::{Arc, Mutex};

use tfleet_base::env;
use tfleet_base::error::Result;
use tfleet_base::parallel::lock;

/// Lets a tfleet that a step or a provisioner runs work under the lease of the run that started it.
const VARIABLE: &str = "TFLEET_LEASE";

static HELD: Mutex<Option<Arc<dyn HeldLease>>> = Mutex::new(None);

thread_local! {
    static IS_EXEMPT: Cell<bool> = const { Cell::new(false) };
}

pub trait HeldLease: Send + Sync {
    fn token(&self) -> &str;

    /// Fails if the lease is lost.
    fn confirm(&self) -> Result<()>;
}

pub fn set(lease: Option<Arc<dyn HeldLease>>) {
    *lock(&HELD) = lease;
}

pub fn is_own() -> bool {
    lock(&HELD).is_some()
}

/// That of this process, or else of the run that has started it.
pub fn token() -> Option<String> {
    let own = lock(&HELD).as_ref().map(|lease| lease.token().to_owned());
    own.or_else(|| env::var(VARIABLE))
}

/// Fails if this process has lost its lease.
pub fn confirm() -> Result<()> {
    let held = lock(&HELD).clone();
    match held {
        Some(lease) if !IS_EXEMPT.get() => without_confirming(|| lease.confirm()),
        _ => Ok(()),
    }
}

/// For a request to a store, which may be about the lease itself, and whose login may take a program such as `az`.
pub fn without_confirming<T>(request: impl FnOnce() -> T) -> T {
    let was_exempt = IS_EXEMPT.replace(true);
    let answer = request();
    IS_EXEMPT.set(was_exempt);
    answer
}

pub(super) fn admit(command: &mut Command) -> Result<()> {
    confirm()?;
    command.envs(token().map(|token| (VARIABLE, token)));
    Ok(())
}
