//! Times the stages of a command, for `-v`.

use std::time::{Duration, Instant};

/// Logs how long it lived.
pub struct Stage {
    name: String,
    started: Instant,
}

impl Stage {
    /// `name` completes "… took 12 ms".
    pub fn start(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            started: Instant::now(),
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        log::debug!("{} took {}", self.name, spell(self.started.elapsed()));
    }
}

pub fn spell(time: Duration) -> String {
    if time < Duration::from_secs(1) {
        format!("{} ms", time.as_millis())
    } else {
        format!("{:.1} s", time.as_secs_f64())
    }
}
