//! Waits until a host accepts a real login.

use std::time::{Duration, Instant};

use super::Access;
use crate::error::{Result, bail};
use crate::fleet::Host;
use crate::process::{self, Job};

pub const DEFAULT_DEADLINE: Duration = Duration::from_secs(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Exit 2 of cloud-init is "done, with warnings".
const CLOUD_INIT: &str = "command -v cloud-init >/dev/null || exit 0; cloud-init status --wait >/dev/null; \
    case $? in 0|2) exit 0;; *) echo 'cloud-init failed' >&2; exit 1;; esac";

#[derive(Clone, Copy)]
pub struct Patience {
    pub deadline: Instant,
    pub cloud_init: bool,
}

impl Access<'_> {
    /// A refused login is tried again too, since a new machine gets its users' keys a little after its sshd starts.
    pub fn wait_for(&self, host: &Host, patience: Patience) -> Result<()> {
        let mut pause = Duration::from_millis(200);
        let mut last_fault = None;
        loop {
            // A host whose turn comes late still gets one fair try.
            let left = patience.deadline.saturating_duration_since(Instant::now()).max(Duration::from_secs(2));
            let script = if patience.cloud_init { CLOUD_INIT } else { "exit 0" };
            let finished = Job::new(self.command(host, script)?).timeout(left).run()?;
            if finished.success() {
                return Ok(());
            }
            process::stop_if_interrupted()?;
            let complaint = super::complaint(host, &finished);
            if super::has_changed_key(&finished) || finished.stderr.contains("cloud-init failed") {
                bail!("{complaint}");
            }
            if finished.status.is_some() || last_fault.is_none() {
                last_fault = Some(complaint);
            }
            if Instant::now() + pause >= patience.deadline {
                bail!("no login before the deadline ({})", last_fault.unwrap_or_default());
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}
