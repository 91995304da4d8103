//! What the server has, before anything is changed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tfleet_base::bail;
use tfleet_base::error::Result;

use super::PuppetServer;
use super::release::{Manifest, VERSION};
use crate::enrollment::Fleets;

#[derive(Deserialize)]
pub struct Observation {
    /// Puppet's.
    pub version: String,
    /// That of its own certificate.
    pub certname: String,
    /// A change is made only if this still holds.
    pub revision: String,
    /// Its settings have this tfleet's classifier, and have not changed since.
    pub is_wired: bool,
    pub needs_reload: bool,
    pub fleets: Fleets<Manifest>,
    /// Each fleet's record, as text.
    pub managed_keys: BTreeMap<String, String>,
    /// The digests of the code that need not be sent again.
    pub code: Vec<String>,
    /// Those that have any code, each with the fleet that has published it.
    pub environments: BTreeMap<String, Option<String>>,
    pub authority: Authority,
    /// Those of certificates' extensions, by their short names.
    pub oids: HashMap<String, String>,
}

#[derive(Deserialize)]
pub struct Authority {
    /// The fingerprint of its own key, which the server makes when it first starts.
    pub key: Option<String>,
    pub signed: HashMap<String, Certificate>,
    pub requests: HashMap<String, Certificate>,
    /// Serial numbers.
    pub revoked: HashSet<String>,
}

/// What a certificate, or a request for one, says.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Certificate {
    /// A fingerprint.
    pub key: String,
    /// Each as `DNS:NAME` or `IP:ADDRESS`.
    pub alt_names: BTreeSet<String>,
    /// By their OIDs.
    pub extensions: BTreeMap<String, String>,
    #[serde(default)]
    pub serial: String,
}

impl PuppetServer<'_> {
    pub(super) fn observation(&self) -> Result<Observation> {
        let observation: Observation = self.ask("observe", json!({}))?;
        if let Some((name, _)) = observation
            .fleets
            .iter()
            .find(|(_, fleet)| fleet.manifest.version > VERSION)
        {
            bail!("{}: a newer tfleet has published the fleet `{name}`", self.label(); "upgrade tfleet");
        }
        Ok(observation)
    }
}
