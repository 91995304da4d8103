//! One connection to each jump host serves a whole run. By default sshd drops logins once ten are under way.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use fancy_regex::Regex;
use tfleet_base::error::Result;
use tfleet_base::parallel::lock;
use tfleet_base::{digest, env, shell};
use tfleet_model::fleet::Host;
use tfleet_process::Job;

use super::{CONNECT_TIMEOUT, Connector, KEEPALIVE, arguments};

/// Names the folder of the sockets for the tfleet that a step's tool runs to learn the fleet.
const FOLDER_VARIABLE: &str = "TFLEET_JUMP_SOCKETS";
/// So few never fill sshd's queue, and are not worth asking ssh about.
const FEW_HOSTS: usize = 8;
const TIME_TO_OPEN: Duration = Duration::from_secs(15);
/// Meanwhile each host tries for itself, and so learns what is wrong.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// The way to a host.
#[derive(Default)]
pub(super) struct Route {
    /// The value of `ProxyCommand`.
    pub command: Option<String>,
    /// Nearest first.
    pub logins: Vec<JumpLogin>,
}

pub(super) struct JumpLogin {
    socket: PathBuf,
    /// ssh's arguments, for a shell.
    arguments: String,
}

impl JumpLogin {
    /// `name` is the same for all logins that may share a connection.
    pub fn new(folder: &Path, name: &str, arguments: String) -> Self {
        Self {
            socket: folder.join(format!("jump-{}", digest::fingerprint(name))),
            arguments,
        }
    }

    /// While the socket is missing, ssh makes a connection of its own.
    pub fn options(&self) -> [String; 2] {
        [
            "ControlMaster=no".to_owned(),
            format!("ControlPath={}", self.socket.display()),
        ]
    }

    fn open(&self) -> Result<bool> {
        let (socket, arguments) = (self.socket.display(), &self.arguments);
        let mut ssh = Command::new("sh");
        ssh.arg("-c").arg(format!(
            "exec ssh -N -o ControlMaster=auto -o ControlPath={socket} -o ControlPersist={IDLE_SECONDS} \
             -o BatchMode=yes -o {CONNECT_TIMEOUT} -o {KEEPALIVE} {arguments} >/dev/null 2>&1"
        ));
        Ok(Job::new(ssh).timeout(TIME_TO_OPEN).run()?.success())
    }
}

/// What a run knows of its jump hosts.
#[derive(Default)]
pub(super) struct Jumps {
    /// When each socket last failed to open. Whoever holds the inner lock is opening it.
    failures: Mutex<HashMap<PathBuf, Arc<Mutex<Option<Instant>>>>>,
    /// By destination.
    of_ssh_config: Mutex<HashMap<String, Option<String>>>,
}

impl Route {
    /// A `ProxyCommand` of the user's is shared if it is a plain `ssh -W`.
    pub fn of_command(command: String, folder: Option<&Path>) -> Self {
        let (Some(folder), Some(arguments)) = (folder, without_forwarding(&command)) else {
            return Self {
                command: Some(command),
                logins: Vec::new(),
            };
        };
        let login = JumpLogin::new(folder, &command, arguments);
        let [master, path] = login.options();
        Self {
            command: Some(command.replacen("ssh", &format!("ssh -o {master} -o {path}"), 1)),
            logins: vec![login],
        }
    }
}

/// The arguments of an `ssh -W`, if the others are the same for every host.
fn without_forwarding(command: &str) -> Option<String> {
    static FORWARDING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(\s-[aqTx46]*)W\s*\S*%h\S*").expect("it is a valid regex"));
    let given = command.strip_prefix("ssh").filter(|rest| rest.starts_with(' '))?;
    let arguments = FORWARDING.replace(given, "${1}N");
    (arguments != given && !arguments.contains(['%', ';', '|', '&', '<', '>', '#'])).then(|| arguments.into_owned())
}

impl Connector<'_> {
    pub(super) fn jump_sockets(&self) -> Option<PathBuf> {
        match self.shared {
            Some(shared) => Some(shared.folder().to_owned()),
            None => env::var(FOLDER_VARIABLE).map(PathBuf::from),
        }
    }

    /// For a program that asks tfleet for the way to each host.
    pub fn offer_jump_connections(&self, command: &mut Command) {
        if let Some(shared) = self.shared {
            command.env(FOLDER_VARIABLE, shared.folder());
        }
    }

    /// A failure is left for the command that needs the way to explain.
    pub fn open_jump_connections(&self, host: &Host) {
        let Some(shared) = self.shared else { return };
        for login in self.route(host).unwrap_or_default().logins {
            let slot = Arc::clone(lock(&shared.jumps.failures).entry(login.socket.clone()).or_default());
            let mut failed_at = lock(&slot);
            if login.socket.exists() {
                continue;
            }
            if failed_at.is_some_and(|time| time.elapsed() < PAUSE_AFTER_FAILURE) {
                return;
            }
            if !login.open().unwrap_or(false) {
                *failed_at = Some(Instant::now());
                return;
            }
        }
    }

    /// The way that the user's ssh config gives, if it can be shared. ssh takes any other by itself.
    pub(super) fn route_of_ssh_config(&self, host: &Host) -> Route {
        let Some(shared) = self.shared.filter(|shared| shared.hosts > FEW_HOSTS) else {
            return Route::default();
        };
        let Ok(destination) = self.destination(host) else {
            return Route::default();
        };
        let known = lock(&shared.jumps.of_ssh_config).get(destination).cloned();
        let command = known.unwrap_or_else(|| self.proxy_in_ssh_config(host, destination));
        lock(&shared.jumps.of_ssh_config).insert(destination.to_owned(), command.clone());
        let route = command.map(|command| Route::of_command(command, Some(shared.folder())));
        route.filter(|route| !route.logins.is_empty()).unwrap_or_default()
    }

    fn proxy_in_ssh_config(&self, host: &Host, destination: &str) -> Option<String> {
        let settings = arguments::in_effect(&self.options_without_proxy(host).ok()?, destination).ok()?;
        let proxy = settings.into_iter().find(arguments::SshOption::is_proxy)?;
        if proxy.name == "proxycommand" {
            return Some(proxy.value);
        }
        // This is the command that ssh makes of a `ProxyJump`.
        let (earlier, last) = proxy.value.rsplit_once(',').unwrap_or(("", &proxy.value));
        let last = format!("ssh://{}", last.trim_start_matches("ssh://"));
        let earlier = if earlier.is_empty() {
            Vec::new()
        } else {
            vec!["-J", earlier]
        };
        shell::join(["ssh", "-W", "[%h]:%p"].into_iter().chain(earlier).chain([&*last])).ok()
    }
}

/// This ends the connections of a run that was killed.
pub(super) const IDLE_SECONDS: u64 = 60;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_forwarding_command_is_shared() {
        for (command, shared) in [
            ("ssh -W %h:%p gate", Some(" -N gate")),
            ("ssh -i key -qW '[%h]:%p' me@gate", Some(" -i key -qN me@gate")),
            ("ssh gate -W%h:%p", Some(" gate -N")),
            ("ssh -W %h:%p %r@gate", None),
            ("ssh gate nc %h %p", None),
            ("ssh -W %h:%p gate | tee log", None),
            ("sshpass -e ssh -W %h:%p gate", None),
        ] {
            assert_eq!(without_forwarding(command).as_deref(), shared, "{command}");
        }
    }
}
