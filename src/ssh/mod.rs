//! Reaches hosts through OpenSSH, so that users' config, agents and certificates work.

mod access;
pub mod known_hosts;
pub mod run;
pub mod wait;

use std::process::Command;

use secrecy::ExposeSecret;

pub use self::access::Access;
use crate::base::digest;
use crate::base::error::Result;
use crate::base::process::Finished;
use crate::fleet::{Field, Host};

/// Holds the password when OpenSSH runs tfleet as its `SSH_ASKPASS`. It is never an argument.
pub const ASKPASS_VARIABLE: &str = "TFLEET_ASKPASS";
pub const DEFAULT_PARALLEL: usize = 20;
/// Gives up on a host that has been silent for a minute, where TCP alone would wait for hours.
pub const KEEPALIVE: &str = "ServerAliveInterval=15";
/// OpenSSH's own failures, as opposed to the remote command's.
const SSH_FAILED: i32 = 255;

impl Access<'_> {
    /// `ssh` for a person at a terminal. The destination follows `--`, so it can never be an option.
    pub fn interactive(&self, host: &Host, flags: &[&str]) -> Result<Command> {
        let mut command = Command::new("ssh");
        let mut options = self.options(host)?;
        let idle_seconds = self.project.settings().ssh.reuse_seconds();
        if idle_seconds > 0 {
            // A replaced machine, or any other way of reaching it, gets a connection of its own.
            let name =
                digest::fingerprint(format!("{} {options:?} {:?}", host.destination()?, host.machine_fingerprints()));
            let socket = access::quote_path(&self.project.private_for_writing(&format!("ssh/{name}"))?)?;
            options.extend([
                "ControlMaster=auto".to_owned(),
                format!("ControlPath={socket}"),
                format!("ControlPersist={idle_seconds}"),
            ]);
        }
        command.args(flags).args(options.iter().flat_map(|option| ["-o", option]));
        if let Some(password) = host.secret(Field::Password) {
            command
                .env("SSH_ASKPASS", std::env::current_exe()?)
                .env("SSH_ASKPASS_REQUIRE", "force")
                .env(ASKPASS_VARIABLE, password.expose_secret());
        }
        command.args(["--", host.destination()?]);
        Ok(command)
    }

    /// `ssh` that runs a shell command and never asks a question.
    pub fn command(&self, host: &Host, script: &str) -> Result<Command> {
        let prompts = if host.field(Field::Password).is_some() { "NumberOfPasswordPrompts=1" } else { "BatchMode=yes" };
        let flags = ["-T", "-o", prompts, "-o", "ConnectTimeout=10", "-o", KEEPALIVE, "-o", "LogLevel=ERROR"];
        let mut command = self.interactive(host, &flags)?;
        command.arg(script);
        Ok(command)
    }
}

pub fn has_changed_key(finished: &Finished) -> bool {
    finished.code() == Some(SSH_FAILED) && finished.stderr.contains("Host key verification failed")
}

impl Access<'_> {
    /// Why a command failed, in one line.
    pub fn complaint(&self, host: &Host, finished: &Finished) -> String {
        if finished.code() == Some(SSH_FAILED) && finished.stderr.trim().is_empty() {
            return format!("{}; the connection may have been lost", finished.ending());
        }
        if !has_changed_key(finished) {
            return finished.failure_reason();
        }
        let hops = self.hops(host, 0).unwrap_or_default();
        let Some(hop) = hops.iter().find(|hop| finished.stderr.contains(&format!(" for {} ", hop.key_name))) else {
            return format!("its host key {}", key_fault(host));
        };
        match hop.host {
            Some(jump) => format!("the host key of its jump host {} {}", jump.name, key_fault(jump)),
            None => format!(
                "the host key of its jump host {} has changed; if you know why, run `ssh-keygen -R '{}' -f {}`",
                hop.address,
                hop.key_name,
                self.project.private(access::KNOWN_HOSTS).display()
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
