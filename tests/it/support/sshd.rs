//! Loopback machines: one real sshd each, at 127.0.0.N, with a host key of its own.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::Sandbox;
use super::servers::{Server, free_port};

pub struct Machines<'a> {
    sandbox: &'a Sandbox,
    pub port: u16,
    pub user: String,
    /// The private key that every machine accepts.
    pub key: PathBuf,
    pub sshd: PathBuf,
}

impl<'a> Machines<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        let key = sandbox.outside("id");
        if !key.exists() {
            sandbox
                .run(&format!("ssh-keygen -q -t ed25519 -N '' -f {}", key.display()))
                .ok();
        }
        if rustix::process::geteuid().is_root() {
            // Debian's sshd and conda-forge's each need an empty folder.
            for folder in ["/run/sshd", "/var/empty"] {
                std::fs::create_dir_all(folder).unwrap();
            }
        }
        Self {
            sandbox,
            port: free_port(),
            user: sandbox.run("id -un").words(),
            key,
            sshd: "/usr/sbin/sshd".into(),
        }
    }

    /// Starts machine `number` with a new host key.
    pub fn start(&self, number: u8) -> Server {
        self.start_with(number, "")
    }

    /// `settings` come first in sshd's config, and so win.
    pub fn start_with(&self, number: u8, settings: &str) -> Server {
        let dir = self.sandbox.outside(&format!("machine{number}"));
        let _ = std::fs::remove_dir_all(&dir);
        std::fs::create_dir_all(dir.join("bin")).unwrap();
        let (home, port, key) = (dir.display(), self.port, self.key.display());
        self.sandbox
            .run(&format!("ssh-keygen -q -t ed25519 -N '' -f {home}/key"))
            .ok();
        // The facts of Puppet's apt module take seconds to read this computer's package lists.
        let no_package_lists = "Dir::Etc::SourceList \"/dev/null\";\nDir::Etc::SourceParts \"/dev/null\";\n";
        std::fs::write(dir.join("apt.conf"), no_package_lists).unwrap();
        // OpenSSH's own first choice of key exchange costs most of a login's processor time.
        let config = format!(
            "{settings}\nListenAddress 127.0.0.{number}:{port}\nHostKey {home}/key\nAuthorizedKeysFile {key}.pub\nPidFile none\n\
             StrictModes no\nUsePAM no\nMaxStartups 100\nSubsystem sftp internal-sftp\nKexAlgorithms curve25519-sha256\n\
             SetEnv HOME={home} PATH={home}/bin:/usr/bin:/bin APT_CONFIG={home}/apt.conf\n"
        );
        std::fs::write(dir.join("config"), config).unwrap();
        Server::start(
            self.sandbox
                .command(&format!("{} -D -f {home}/config", self.sshd.display())),
            &format!("127.0.0.{number}"),
            port,
        )
    }

    pub fn public_key(&self, number: u8) -> String {
        std::fs::read_to_string(self.sandbox.outside(&format!("machine{number}/key.pub"))).unwrap()
    }

    /// A machine's entry in a fleet document.
    pub fn host(&self, number: u8) -> Value {
        let thin_dir = self.sandbox.outside(&format!("thin{number}"));
        json!({
            "address": format!("127.0.0.{number}"), "port": self.port, "user": self.user, "identity_file": self.key,
            "roster": {"thin_dir": thin_dir},
        })
    }

    /// Makes these hosts the project's only source.
    pub fn declare(&self, hosts: Value) {
        self.sandbox.write("fleet.json", json!({"hosts": hosts}).to_string());
        if !self.sandbox.exists("tfleet.toml") {
            self.sandbox.write("tfleet.toml", "sources = ['fleet.json']\n");
        }
    }
}

/// A host's entry with more keys.
pub fn with(mut host: Value, more: Value) -> Value {
    host.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    host
}
