//! Reaches hosts through OpenSSH, so that users' config, agents and certificates work.

mod failure;
mod jump;
mod keys_file;
mod known_hosts;
mod options;
mod sharing;

use std::process::Command;

use secrecy::ExposeSecret;

pub use self::failure::{SSH_FAILED, has_changed_key};
pub use self::options::in_order_of_strength;
pub use self::sharing::{SharedConnections, socket_behind_jump};
use crate::base::error::Result;
use crate::base::process::Dependency;
use crate::config::Project;
use crate::fleet::{Field, Fleet, Host};

pub const OPENSSH: Dependency = Dependency {
    program: "ssh",
    version_flag: "-V",
    fix: "install OpenSSH's client",
};
/// Holds the password when OpenSSH runs tfleet as its `SSH_ASKPASS`. It is never an argument.
pub const ASKPASS_VARIABLE: &str = "TFLEET_ASKPASS";
/// Gives up on a host that has been silent for a minute, where TCP alone would wait for hours.
pub const KEEPALIVE: &str = "ServerAliveInterval=15";
/// The project's own list of host keys, in its private folder.
pub const KNOWN_HOSTS: &str = "known_hosts";
const CONNECT_TIMEOUT: &str = "ConnectTimeout=10";

/// Knows how to reach each host of a fleet.
#[derive(Clone, Copy)]
pub struct Connector<'a> {
    pub project: &'a Project,
    pub fleet: &'a Fleet,
    pub shared: Option<&'a SharedConnections>,
}

impl<'a> Connector<'a> {
    pub fn new(project: &'a Project, fleet: &'a Fleet) -> Self {
        Self {
            project,
            fleet,
            shared: None,
        }
    }

    /// `ssh` for a person at a terminal.
    pub fn interactive(&self, host: &Host) -> Result<Command> {
        self.ssh(host, &[])
    }

    /// `ssh` that runs a shell command and never asks a question.
    pub fn command(&self, host: &Host, script: &str) -> Result<Command> {
        let prompts = if host.field(Field::Password).is_some() {
            "NumberOfPasswordPrompts=1"
        } else {
            "BatchMode=yes"
        };
        let flags = [
            "-T",
            "-o",
            prompts,
            "-o",
            CONNECT_TIMEOUT,
            "-o",
            KEEPALIVE,
            "-o",
            "LogLevel=ERROR",
        ];
        let mut command = self.ssh(host, &flags)?;
        command.arg(script);
        Ok(command)
    }

    fn ssh(&self, host: &Host, flags: &[&str]) -> Result<Command> {
        let mut options = self.options(host)?;
        options.extend(self.sharing_options(host, &options)?);
        let mut command = Command::new(OPENSSH.program);
        command.args(flags).args(as_arguments(&options));
        if let Some(password) = host.secret(Field::Password) {
            command
                .env("SSH_ASKPASS", std::env::current_exe()?)
                .env("SSH_ASKPASS_REQUIRE", "force");
            command.env(ASKPASS_VARIABLE, password.expose_secret());
        }
        // After `--`, the destination can never be an option.
        command.args(["--", host.destination()?]);
        Ok(command)
    }
}

/// Each option after an `-o`.
pub fn as_arguments(options: &[String]) -> Vec<&str> {
    options.iter().flat_map(|option| ["-o", option]).collect()
}
