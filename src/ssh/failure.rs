//! Says why an ssh command failed.

use super::{Connector, KNOWN_HOSTS};
use crate::base::process::Finished;
use crate::fleet::{Field, Host};

/// The exit status of OpenSSH's own failures, as opposed to the remote command's.
pub const SSH_FAILED: i32 = 255;

pub fn has_changed_key(finished: &Finished) -> bool {
    finished.code() == Some(SSH_FAILED) && finished.stderr.contains("Host key verification failed")
}

impl Connector<'_> {
    /// In one line.
    pub fn explain_failure(&self, host: &Host, finished: &Finished) -> String {
        if has_changed_key(finished) {
            return self.explain_changed_key(host, &finished.stderr);
        }
        if finished.code() == Some(SSH_FAILED) && finished.stderr.trim().is_empty() {
            return format!("{}; the connection may have been lost", finished.ending());
        }
        finished.failure_reason()
    }

    /// The key may be the host's own, or that of a jump host on the way.
    fn explain_changed_key(&self, host: &Host, stderr: &str) -> String {
        let hops = self.hops(host).unwrap_or_default();
        let Some(hop) = hops
            .iter()
            .find(|hop| stderr.contains(&format!(" for {} ", hop.key_name)))
        else {
            return format!("its host key {}", key_fault(host));
        };
        match hop.host {
            Some(jump) => format!("the host key of its jump host {} {}", jump.name, key_fault(jump)),
            None => format!(
                "the host key of its jump host {} has changed; if you know why, run `ssh-keygen -R '{}' -f {}`",
                hop.address,
                hop.key_name,
                self.project.private(KNOWN_HOSTS).display()
            ),
        }
    }
}

fn key_fault(host: &Host) -> String {
    match host.field(Field::HostKey) {
        Some(pinned) => format!("is not the one declared in {}", pinned.origin),
        None => format!("has changed; if you know why, run `tfleet forget {}`", host.name),
    }
}
