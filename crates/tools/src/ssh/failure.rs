//! Says why an ssh command failed.

use tfleet_model::fleet::{Field, Host, Proxy};
use tfleet_process::Finished;

use super::{Connector, known_hosts_file};

/// The exit status of OpenSSH's own failures, as opposed to the remote command's.
pub const SSH_FAILED: i32 = 255;

pub fn has_changed_key(finished: &Finished) -> bool {
    finished.code() == Some(SSH_FAILED) && finished.stderr.contains("Host key verification failed")
}

/// The server was reached, and did not let the user in.
pub fn is_refused(finished: &Finished) -> bool {
    let refusals = ["Permission denied", "Too many authentication failures"];
    finished.code() == Some(SSH_FAILED) && refusals.iter().any(|words| finished.stderr.contains(words))
}

/// The server closed the connection before it said anything.
pub fn is_dropped(finished: &Finished) -> bool {
    let drops = ["kex_exchange_identification", "Connection reset", "Connection closed"];
    let says_so = finished.stderr.trim().is_empty() || drops.iter().any(|words| finished.stderr.contains(words));
    finished.code() == Some(SSH_FAILED) && says_so && !is_refused(finished)
}

impl Connector<'_> {
    /// In one line.
    pub fn explain_failure(&self, host: &Host, finished: &Finished) -> String {
        if has_changed_key(finished) && self.has_failed_in_own_command(host, &finished.stderr) {
            return "the ssh in its ProxyCommand does not accept the jump host's key; run that command by hand"
                .to_owned();
        }
        if has_changed_key(finished) {
            return self.explain_changed_key(host, &finished.stderr);
        }
        if finished.code() == Some(SSH_FAILED) && finished.stderr.trim().is_empty() {
            return format!("{}; the connection may have been lost", finished.ending());
        }
        finished.failure_reason()
    }

    /// The ssh in a user's `ProxyCommand` has its own list of keys.
    fn has_failed_in_own_command(&self, host: &Host, stderr: &str) -> bool {
        let is_about_host = self
            .key_name(host)
            .is_some_and(|name| stderr.contains(&format!(" for {name} ")));
        !is_about_host && matches!(self.other_proxy(host), Ok(Some(Proxy::Command(_))))
    }

    /// The key may be the host's own, or that of a jump host on the way.
    fn explain_changed_key(&self, host: &Host, stderr: &str) -> String {
        let is_unknown = stderr.contains("host key is known for");
        let hops = self.hops(host).unwrap_or_default();
        let Some(hop) = hops
            .iter()
            .find(|hop| stderr.contains(&format!(" for {} ", hop.key_name)))
        else {
            return format!("its host key {}", self.key_error(host, is_unknown));
        };
        match hop.host {
            Some(jump) => format!(
                "the host key of its jump host {} {}",
                jump.name,
                self.key_error(jump, is_unknown)
            ),
            None if is_unknown => format!(
                "the host key of its jump host {} {}",
                hop.address,
                self.key_error(host, true)
            ),
            None => format!(
                "the host key of its jump host {} has changed; if you know why, run `{} forget {}`",
                hop.address,
                self.own_command(),
                tfleet_base::shell::quote_for_reading(&hop.key_name)
            ),
        }
    }

    fn own_command(&self) -> String {
        match self.project.environment() {
            Some(name) => format!("tfleet --env {name}"),
            None => "tfleet".to_owned(),
        }
    }

    fn key_error(&self, host: &Host, is_unknown: bool) -> String {
        let tfleet = self.own_command();
        let accept = format!("`{tfleet} wait --accept-new-keys {}`", host.name);
        match host.field(Field::HostKey) {
            _ if is_unknown => format!(
                "is not in {}, and this run did not make the machine; if you trust the network, run {accept}",
                known_hosts_file(self.project).display()
            ),
            Some(pinned) => format!("is not the one declared in {}", pinned.origin),
            None if self.project.settings().ssh.strict => {
                format!(
                    "has changed; if you know why, run `{tfleet} forget {}` and {accept}",
                    host.name
                )
            }
            None => format!("has changed; if you know why, run `{tfleet} forget {}`", host.name),
        }
    }
}
