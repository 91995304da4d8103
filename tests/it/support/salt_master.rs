//! A Salt master on this computer, with its own folder and ports. It is stopped unless a test starts it.

use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use super::servers::{Server, free_port};
use super::{Sandbox, eventually, repository, tool};

pub const VERSIONS: [&str; 2] = ["salt-3006", "salt"];

pub struct LocalMaster {
    /// Its settings are in this one's project folder.
    pub folder: Sandbox,
    environment: PathBuf,
    port: u16,
}

pub struct RunningMaster {
    server: Server,
    port: u16,
}

/// A master is a dozen processes.
impl Drop for RunningMaster {
    fn drop(&mut self) {
        kill_process_group(Pid::from_child(&self.server.child), Signal::KILL).unwrap();
        // Otherwise the next one would seem to be up at once.
        eventually("the master's end", || {
            TcpStream::connect(("127.0.0.1", self.port)).is_err()
        });
    }
}

impl LocalMaster {
    pub fn new(version: &str) -> Self {
        let (folder, port) = (Sandbox::new(), free_port());
        let root = folder.outside("r");
        folder.write(
            "master",
            format!("root_dir: {}\n{}", root.display(), loopback_settings(port)),
        );
        Self {
            folder,
            environment: tool(version),
            port,
        }
    }

    /// Makes it the master of a project, with further lines under `[salt.master]`.
    pub fn serve(&self, project: &Sandbox, more: &str) {
        project.link(&self.environment.join("bin/salt-master"), "salt-master");
        let before = if project.exists("tfleet.toml") {
            project.read("tfleet.toml")
        } else {
            String::new()
        };
        let table = format!("[salt.master]\nconfig_dir = '{}'", self.folder.dir.display());
        project.write("tfleet.toml", format!("{before}\n{table}\n{more}\n"));
    }

    pub fn start(&self) -> RunningMaster {
        let line = format!("{}/bin/salt-master -c .", self.environment.display());
        let mut command = self.folder.command(&line);
        command.process_group(0);
        // It opens its event bus before this port.
        RunningMaster {
            server: Server::start(command, "127.0.0.1", self.port),
            port: self.port,
        }
    }

    /// `pillars`, `settings` or `files`, each for some names.
    #[track_caller]
    pub fn ask(&self, question: &str, names: &[&str]) -> Value {
        let script = repository().join("tests/it/support/ask_master.py");
        let names = shlex::try_join(names.iter().copied()).unwrap();
        let line = format!(
            "{}/bin/python {} . {question} {names}",
            self.environment.display(),
            script.display()
        );
        self.folder.run(&line).ok().json()
    }

    /// Which of `hosts` each nodegroup matches. An unknown one gives empty text.
    #[track_caller]
    pub fn nodegroups(&self, hosts: &[&str], names: &[&str]) -> Value {
        self.ask("nodegroups", &[&[&*json!(hosts).to_string()], names].concat())
    }

    /// A file of keys, such as `minions_pre/web1`.
    pub fn key_file(name: &str) -> String {
        format!("../r/etc/salt/pki/master/{name}")
    }

    /// The paths of the minions' keys, such as `minions/web1`.
    pub fn keys(&self) -> String {
        let line = format!("sh -c 'cd {} && find minions* -type f | sort'", Self::key_file(""));
        self.folder.run(&line).words()
    }

    /// The files of tfleet's on the master that hold a text, each after its mode.
    pub fn files_with(&self, text: &str) -> Vec<String> {
        let found = self.folder.run(&format!("grep -rlF {text} . ../r")).out;
        found
            .lines()
            .map(|file| format!("{:o} {file}", self.folder.mode(file)))
            .collect()
    }
}

pub fn loopback_settings(port: u16) -> String {
    let user = whoami::username().unwrap();
    let pools = "worker_pools: {default: {worker_count: 1, commands: ['*']}}";
    format!(
        "user: {user}\nid: master\ninterface: 127.0.0.1\nret_port: {port}\npublish_port: {}\n\
        enable_fqdns_grains: false\nworker_threads: 1\n{pools}\n",
        free_port()
    )
}

/// It has the form of a key, and is only ever compared.
pub fn public_key(body: &str) -> String {
    format!("-----BEGIN PUBLIC KEY-----\n{body}\n-----END PUBLIC KEY-----\n")
}
