//! How a tool's own settings reach a host, which the declarations may not show.

use std::path::PathBuf;

use tfleet_base::maps::QuickSet;

use super::{Fleet, Host};
use crate::HostName;

#[derive(Clone)]
pub struct Login {
    /// The host, with the tool's values laid over its connection.
    pub host: Host,
    pub proxy: Option<Proxy>,
    /// Further options of ssh, each `Name=value`.
    pub options: Vec<String>,
    /// The tool's own way in, if that is not SSH.
    pub other_connection: Option<String>,
    /// Why the tool could not say. Nothing is then guessed.
    pub error: Option<String>,
}

/// What the tools have said of some hosts.
#[derive(Default)]
pub struct Logins {
    pub asked_about: QuickSet<HostName>,
    /// Only for the hosts to which they had something to add.
    pub found: Vec<Login>,
}

/// A way to a host that ssh's own options give.
#[derive(Clone, Debug, PartialEq)]
pub enum Proxy {
    Command(String),
    /// `[user@]address[:port]`, or several with commas, and the `ssh_config` that may explain them.
    Jump(String, Option<PathBuf>),
}

impl Fleet {
    /// A new answer for a host replaces an earlier one.
    pub fn add_logins(&mut self, Logins { asked_about, found }: Logins) {
        self.logins.retain(|name, _| !asked_about.contains(name));
        for login in found {
            self.logins.insert(login.host.name.clone(), login);
        }
        let earlier = std::mem::replace(&mut self.asked_about, asked_about);
        self.asked_about.extend(earlier);
    }

    pub fn login(&self, host: &Host) -> Option<&Login> {
        self.logins.get(&host.name)
    }

    /// The fleet's own host, given that or the host of its login.
    pub fn as_declared<'a>(&'a self, host: &'a Host) -> &'a Host {
        self.login(host)
            .and_then(|_| self.hosts.get(&host.name))
            .unwrap_or(host)
    }

    /// The host with the connection that tfleet uses for it.
    pub fn as_reached<'a>(&'a self, host: &'a Host) -> &'a Host {
        self.login(host).map_or(host, |login| &login.host)
    }
}
