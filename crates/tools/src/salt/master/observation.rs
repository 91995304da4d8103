//! What the master has, before anything is changed.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tfleet_base::bail;
use tfleet_base::error::Result;

use super::agent::{Agent, Request};
use super::manifest::{Manifest, VERSION};
use crate::enrollment::Fleets;

#[derive(Deserialize)]
pub struct Observation {
    /// Salt's.
    pub version: String,
    /// `auto_accept` or `open_mode` is on.
    pub accepts_anyone: bool,
    pub caches_pillars: bool,
    /// The folder in which Salt keeps the minions' returns, if every user of the master can read them.
    pub open_job_cache: Option<String>,
    /// The names of those in the master's own settings.
    pub own_nodegroups: Vec<String>,
    /// A change is made only if this still holds.
    pub revision: String,
    /// Its settings have this tfleet's modules, and have not changed since.
    pub is_wired: bool,
    pub is_running: bool,
    pub has_loaded_wiring: bool,
    pub fleets: Fleets<Manifest>,
    /// Each fleet's record, as text.
    pub managed_keys: BTreeMap<String, String>,
    /// The digests of the states and pillar files that need not be sent again.
    pub code: Vec<String>,
    /// The fingerprint of its own public key, which it makes when it first starts.
    pub own_key: Option<String>,
    pub keys: HeldKeys,
}

impl Observation {
    pub fn manifest_of(&self, fleet: &str) -> Option<&Manifest> {
        self.fleets.get(fleet).map(|published| &published.manifest)
    }
}

/// The fingerprints of public keys, by the minion's name.
#[derive(Default, Deserialize)]
pub struct HeldKeys {
    pub accepted: HashMap<String, String>,
    pub pending: HashMap<String, String>,
    /// Offered under a name that had another key already.
    pub denied: HashMap<String, String>,
    /// Turned down by a person.
    pub rejected: HashMap<String, String>,
}

impl Agent<'_> {
    pub fn observation(&self) -> Result<Observation> {
        let observation: Observation = self.ask(Request::new("observe", json!({})))?;
        for (name, fleet) in &observation.fleets {
            if fleet.manifest.version > VERSION {
                bail!("{}: a newer tfleet has published the fleet `{name}`", self.label(); "upgrade tfleet");
            }
        }
        Ok(observation)
    }

    /// The master answers while we work on something else.
    pub fn observation_beside<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, Observation)> {
        std::thread::scope(|scope| {
            let observing = scope.spawn(|| self.observation());
            let result = work();
            let observation = observing
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            Ok((result?, observation?))
        })
    }

    pub fn is_running(&self) -> Result<bool> {
        self.ask(Request::new("is_running", json!({})))
    }

    /// Restarts its service, if that is safe. Returns whether it did.
    pub fn restart(&self, fleet: &str, wait: Duration) -> Result<bool> {
        let arguments = json!({"fleet": fleet, "seconds": wait.as_secs()});
        self.ask(Request::new("restart", arguments))
    }
}
