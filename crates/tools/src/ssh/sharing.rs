//! Lets several commands use one connection to a host, since the handshake is most of a short command's time.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use tfleet_base::error::Result;
use tfleet_base::parallel::{cores, in_parallel};
use tfleet_base::{digest, files};
use tfleet_config::settings::Ssh;
use tfleet_model::fleet::{Field, Host};
use tfleet_process::Job;

use super::arguments::quote_path;
use super::jump_sharing::{IDLE_SECONDS, Jumps};
use super::{Connector, OPENSSH};

/// Each open connection is a process on this computer.
const MOST_HOSTS: usize = 250;
/// A socket's path holds about 100 bytes, of which its own name and ssh's suffix take 58.
const LONGEST_PARENT: usize = 24;

/// The connections of one run, which end with it.
pub struct SharedConnections {
    folder: TempDir,
    /// How many the run is for.
    pub(super) hosts: usize,
    /// Whether the connections to the hosts themselves are kept, and not only those to their jump hosts.
    pub keeps_hosts: bool,
    pub(super) jumps: Jumps,
}

impl SharedConnections {
    /// Keeps those to the hosts too, unless the settings say how they are shared or there are too many.
    pub fn open(settings: &Ssh, hosts: usize) -> Option<Self> {
        let mut shared = Self::to_jump_hosts(settings, hosts)?;
        shared.keeps_hosts = settings.reuse.is_none() && hosts <= MOST_HOSTS;
        Some(shared)
    }

    /// For a command that logs in to each host once. `None` if the settings say to share nothing.
    pub fn to_jump_hosts(settings: &Ssh, hosts: usize) -> Option<Self> {
        if settings.reuse.is_some() && settings.reuse_seconds() == 0 {
            return None;
        }
        let mut parent = std::env::temp_dir();
        if !is_short_and_plain(&parent) {
            parent = PathBuf::from("/tmp");
        }
        let made = files::private_temp_dir(&parent, "tfleet-");
        Some(Self {
            folder: made
                .inspect_err(|error| log::debug!("no connection is shared: {error}"))
                .ok()?,
            hosts,
            keeps_hosts: false,
            jumps: Jumps::default(),
        })
    }

    /// It holds a socket for each connection: under ssh's own `%C`, or under [`socket_behind_jump`].
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }
}

fn is_short_and_plain(folder: &Path) -> bool {
    let name = folder.as_os_str().as_encoded_bytes();
    let is_plain = name.iter().all(|c| c.is_ascii_alphanumeric() || b"/._-".contains(c));
    folder.is_absolute() && is_plain && name.len() <= LONGEST_PARENT
}

impl Drop for SharedConnections {
    fn drop(&mut self) {
        let Ok(sockets) = std::fs::read_dir(self.folder()) else {
            return;
        };
        in_parallel(sockets.flatten(), 2 * cores(), |socket| {
            let mut close = Command::new(OPENSSH.program);
            close.args(["-F", "/dev/null", "-O", "exit", "-S"]).arg(socket.path());
            // One that does not answer ends by itself once it is idle.
            let _ = close.arg("unused").stdin(Stdio::null()).stderr(Stdio::null()).status();
        });
    }
}

/// `%C` stands for an address, a port and a user, which are the same for two machines behind different jump hosts.
pub fn socket_behind_jump(host: &Host) -> String {
    let login = format!("{:?} {:?}", host.key_name(), host.text(Field::User));
    digest::fingerprint(login)[..10].to_owned()
}

impl Connector<'_> {
    /// Whether a host's connection outlasts one command.
    pub fn shares_connections(&self) -> bool {
        self.shared.is_some_and(|shared| shared.keeps_hosts) || self.project.settings().ssh.reuse_seconds() > 0
    }

    /// Makes the host's next command log in anew.
    pub fn close(&self, host: &Host) {
        let close = || {
            let mut ssh = self.unattended(OPENSSH.program, host, &["-O", "exit"])?;
            ssh.args(["--", self.destination(host)?]);
            Job::new(ssh).timeout(Duration::from_secs(5)).run()
        };
        if let Err(error) = close() {
            log::debug!("the connection to {} stays open: {error}", host.name);
        }
    }

    pub(super) fn sharing_options(&self, host: &Host) -> Result<Vec<String>> {
        if !self.shares_connections() {
            return Ok(Vec::new());
        }
        // Without the sockets of the jump hosts, which are another run's each time.
        let options = self.unshared().options(host)?;
        if let Some(shared) = self.shared.filter(|shared| shared.keeps_hosts) {
            let name = match host.field(Field::Jump) {
                Some(_) => socket_behind_jump(self.fleet.as_reached(host)),
                None if self.other_proxy(host)?.is_some() => digest::fingerprint(format!("{} {options:?}", host.name)),
                None => "%C".to_owned(),
            };
            return Ok(control_options(
                &format!("{}/{name}", shared.folder().display()),
                IDLE_SECONDS,
            ));
        }
        let idle_seconds = self.project.settings().ssh.reuse_seconds();

        // A replaced machine, or any other way of reaching it, gets a connection of its own.
        let name = digest::fingerprint(format!(
            "{} {options:?} {:?}",
            self.destination(host)?,
            host.machine().fingerprints()
        ));
        let socket = quote_path(&self.project.private_for_writing(&format!("ssh/{name}"))?)?;
        Ok(control_options(&socket, idle_seconds))
    }
}

fn control_options(socket: &str, idle_seconds: u64) -> Vec<String> {
    vec![
        "ControlMaster=auto".to_owned(),
        format!("ControlPath={socket}"),
        format!("ControlPersist={idle_seconds}"),
    ]
}
