//! Ctrl-C and its kin, held back while children are wound up.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use tfleet_base::error;
use tfleet_base::error::Result;

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static STOP_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(AtomicBool::new(true)));
static DEFERRALS: AtomicUsize = AtomicUsize::new(0);

/// While one of these lives, Ctrl-C sets [`interrupted`] instead of ending tfleet, so that children are wound up first.
pub struct DeferInterrupts(());

impl DeferInterrupts {
    pub fn start() -> Result<Self> {
        static HANDLERS: LazyLock<Result<()>> = LazyLock::new(|| {
            for signal in [
                signal_hook::consts::SIGINT,
                signal_hook::consts::SIGTERM,
                signal_hook::consts::SIGHUP,
            ] {
                signal_hook::flag::register_conditional_default(signal, STOP_AT_ONCE.clone())?;
                signal_hook::flag::register(signal, INTERRUPTED.clone())?;
            }
            Ok(())
        });
        HANDLERS.clone()?;
        DEFERRALS.fetch_add(1, Ordering::SeqCst);
        STOP_AT_ONCE.store(false, Ordering::SeqCst);
        Ok(Self(()))
    }
}

impl Drop for DeferInterrupts {
    fn drop(&mut self) {
        if DEFERRALS.fetch_sub(1, Ordering::SeqCst) == 1 {
            STOP_AT_ONCE.store(true, Ordering::SeqCst);
        }
    }
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::SeqCst)
}

/// Ends the work as Ctrl-C would.
pub fn interrupt() {
    INTERRUPTED.store(true, Ordering::SeqCst);
}

pub fn stop_if_interrupted() -> Result<()> {
    if interrupted() {
        Err(error!("interrupted"))
    } else {
        Ok(())
    }
}

/// Lets some work start programs although Ctrl-C has come. Another Ctrl-C ends that work too.
pub fn despite_interrupt(work: impl FnOnce()) {
    let was_interrupted = INTERRUPTED.swap(false, Ordering::SeqCst);
    work();
    INTERRUPTED.fetch_or(was_interrupted, Ordering::SeqCst);
}
