//! What a run knows of its login to each host, and how its work there can be told from any other.
//!
//! A command goes on when its connection is lost. Each carries a mark in its arguments, so that the next run can wait
//! for it.

use std::collections::HashMap;
use std::sync::Mutex;

use tfleet_base::error::Result;
use tfleet_base::parallel::lock;
use tfleet_base::{digest, shell};
use tfleet_model::HostName;
use tfleet_model::fleet::Host;

macro_rules! host_script {
    ($file:literal) => {
        concat!(
            include_str!("../../../../adapters/host/processes.sh"),
            include_str!(concat!("../../../../adapters/host/", $file))
        )
    };
}

const PROBE: &str = host_script!("probe.sh");

/// What a host with a POSIX shell says of itself.
#[derive(Debug, PartialEq)]
pub struct Probe {
    /// A checksum of all that takes effect only at a login, such as the user's groups.
    pub(super) login: String,
    pub has_cloud_init: bool,
    /// The ids of the processes that an earlier run's steps left.
    pub leftovers: Vec<u32>,
}

impl Probe {
    pub fn script(host: &Host) -> Result<String> {
        let pattern = format!("{}|{}", mark_pattern(host), salt_ssh_pattern(host));
        shell::script(PROBE, &[&pattern])
    }

    pub fn parse(output: &str) -> Option<Self> {
        let (_, answer) = output.split_once("tfleet-probe:")?;
        let mut fields = answer.lines().next()?.split(':');
        Some(Self {
            login: fields.next()?.to_owned(),
            has_cloud_init: fields.next()? == "yes",
            leftovers: fields.next()?.split(' ').filter_map(|id| id.parse().ok()).collect(),
        })
    }
}

/// Two hosts may be one machine.
pub(super) fn mark_of(host: &Host) -> String {
    format!(
        "tfleet-work-{}",
        digest::fingerprint(format!("{} {:?}", host.name, host.endpoint()))
    )
}

/// The brackets keep the pattern from matching the script that holds it.
pub(super) fn mark_pattern(host: &Host) -> String {
    mark_of(host).replacen('t', "[t]", 1)
}

/// salt-ssh's commands can carry no mark of ours.
fn salt_ssh_pattern(host: &Host) -> String {
    let folder = host.roster.get("thin_dir").and_then(|entry| entry.value.as_str());
    let folder = folder.unwrap_or_default().trim_end_matches('/');
    let folder = folder.replace(|c: char| !c.is_ascii_alphanumeric(), ".");
    format!("{folder}/[s]alt-call .*--metadata")
}

struct Session {
    login: String,
    has_had_a_step: bool,
}

/// The hosts that have answered a probe, by name.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<HostName, Session>>);

impl Sessions {
    /// A host that has had a step keeps its session, so that the next step finds out whether that is stale.
    pub fn note(&self, host: &Host, probe: &Probe) {
        let mut sessions = lock(&self.0);
        if sessions.get(&host.name).is_none_or(|session| !session.has_had_a_step) {
            sessions.insert(
                host.name.clone(),
                Session {
                    login: probe.login.clone(),
                    has_had_a_step: false,
                },
            );
        }
    }

    pub(super) fn renew(&self, host: &Host, probe: Probe) {
        lock(&self.0).insert(
            host.name.clone(),
            Session {
                login: probe.login,
                has_had_a_step: true,
            },
        );
    }

    /// Returns whether a step has run on the host before this one.
    pub(super) fn begin_step(&self, host: &Host) -> bool {
        let mut sessions = lock(&self.0);
        let session = sessions.get_mut(&*host.name);
        session.is_some_and(|session| std::mem::replace(&mut session.has_had_a_step, true))
    }

    pub(super) fn login_of(&self, host: &Host) -> Option<String> {
        Some(lock(&self.0).get(&*host.name)?.login.clone())
    }
}

pub(super) const AWAIT: &str = host_script!("await.sh");

pub(super) const END: &str = host_script!("end.sh");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_is_found_among_a_login_scripts_words() {
        let probe = Probe::parse("Welcome: to web1\ntfleet-probe:12 345:yes:7 81 \nbye").unwrap();
        assert_eq!((probe.has_cloud_init, probe.leftovers), (true, vec![7, 81]));
        assert!(Probe::parse("tfleet-probe:1 2:no:\n").unwrap().leftovers.is_empty());
        assert_eq!(Probe::parse("'sh' is not recognized"), None);
        assert_eq!(Probe::parse("tfleet-probe:12"), None);
    }
}
