//! Reaches hosts through OpenSSH, so that users' config, agents and certificates work.

pub mod arguments;
mod failure;
mod jump;
mod jump_sharing;
mod keys_file;
mod known_hosts;
pub mod login;
mod options;
mod shared_keys;
mod sharing;
mod trust;

use std::process::Command;

use secrecy::ExposeSecret;
use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_model::fleet::{Field, Fleet, Host};
use tfleet_process::Dependency;

pub use self::arguments::quote_path;
pub use self::failure::{SSH_FAILED, has_changed_key, is_dropped, is_refused};
pub use self::options::in_order_of_strength;
pub use self::sharing::{SharedConnections, socket_behind_jump};
pub use self::trust::{key_checking, known_hosts_file};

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

    /// The same way to each host, over connections of its own.
    pub fn unshared(self) -> Self {
        Self { shared: None, ..self }
    }

    /// `ssh` for a person at a terminal, with flags of their own.
    pub fn interactive(&self, host: &Host, flags: &[String]) -> Result<Command> {
        let mut command = self.program(OPENSSH.program, host)?;
        if host.has_pinned_key() {
            command.args(as_arguments(&self.trust(host)?));
        }
        let mut options = self.options(host)?;
        // A connection that is open already has its user, and forwards what it was opened with.
        if flags.is_empty() {
            options.extend(self.sharing_options(host)?);
        }
        command.args(flags).args(as_arguments(&options));
        command.args(["--", self.destination(host)?]);
        Ok(command)
    }

    /// `ssh` that runs a shell command and never asks a question.
    pub fn command(&self, host: &Host, script: &str) -> Result<Command> {
        let mut command = self.unattended(OPENSSH.program, host, &["-T"])?;
        // After `--`, the destination can never be an option.
        command.args(["--", self.destination(host)?, script]);
        Ok(command)
    }

    /// `ssh` or `scp` with all but its operands. It never asks a question.
    pub fn unattended(&self, program: &str, host: &Host, flags: &[&str]) -> Result<Command> {
        let prompts = if self.fleet.as_reached(host).field(Field::Password).is_some() {
            "NumberOfPasswordPrompts=1"
        } else {
            "BatchMode=yes"
        };
        let mut options = Vec::from([prompts, CONNECT_TIMEOUT, KEEPALIVE, "LogLevel=ERROR"].map(str::to_owned));
        options.extend(self.options(host)?);
        options.extend(self.sharing_options(host)?);
        self.open_jump_connections(host);
        let mut command = self.program(program, host)?;
        command.args(flags).args(as_arguments(&options));
        Ok(command)
    }

    pub fn destination<'h>(&'h self, host: &'h Host) -> Result<&'h str> {
        self.fleet.as_reached(host).destination()
    }

    fn program(&self, program: &str, host: &Host) -> Result<Command> {
        let mut command = Command::new(program);
        if let Some(password) = self.fleet.as_reached(host).secret(Field::Password) {
            command
                .env("SSH_ASKPASS", std::env::current_exe()?)
                .env("SSH_ASKPASS_REQUIRE", "force");
            command.env(ASKPASS_VARIABLE, password.expose_secret());
        }
        Ok(command)
    }
}

/// Each option after an `-o`.
pub fn as_arguments(options: &[String]) -> Vec<&str> {
    options.iter().flat_map(|option| ["-o", option]).collect()
}
