//! The keys of the fingerprints in receipts. Every clone needs the same ones, and no host may have them.

use secrecy::ExposeSecret;
use tfleet_base::digest::Keyed;
use tfleet_base::error::Result;
use tfleet_base::files::FileMode;
use tfleet_base::{digest, env, files, limits};
use tfleet_config::{Project, ProjectDir};
use tfleet_inventory::load::{Loaded, StateKey};
use tfleet_model::fleet::{Fleet, Host};

use super::values::{facts_of, vars_of};

const VARIABLE: &str = "TFLEET_RECEIPT_KEY";
const CLONES_OWN: &str = "receipt.key";

/// Keys a host's file name and machine. It depends on nothing but the host's own source.
pub fn for_identity(loaded: &Loaded, host: &Host) -> Keyed {
    let state = loaded.state_of(host);
    let lineage = state.and_then(lineage).unwrap_or_default();
    let key = Keyed::new(lineage).derive(&format!("identity {} {}", StateKey::tag_in_receipts(state), host.name));
    // Several environments may list the same inventory, or another team's state.
    match &loaded.environment {
        Some(environment) if state.is_none_or(|state| !state.is_environments_own) => key.derive(environment),
        _ => key,
    }
}

/// That of a host's receipt, without its ending.
pub fn file_name(loaded: &Loaded, host: &Host) -> String {
    for_identity(loaded, host).fingerprint("file")
}

pub struct InputKeys {
    /// For a host that no state declares.
    fallback: Keyed,
}

impl InputKeys {
    pub fn new(project: &Project, loaded: &Loaded) -> Result<Self> {
        let given = project
            .settings()
            .rollout
            .receipt_key
            .clone()
            .or_else(|| env::var(VARIABLE));
        let fallback = match (loaded.states.iter().find_map(lineage), given) {
            (Some(lineage), _) => Keyed::new(lineage),
            (None, Some(key)) if !key.is_empty() => Keyed::new(key),
            _ if has_secret_inputs(&loaded.fleet) => Keyed::new(clones_own_key(project)?),
            _ => Keyed::new(""),
        };
        Ok(Self { fallback })
    }

    pub fn of(&self, loaded: &Loaded, host: &Host) -> Keyed {
        match loaded.state_of(host).and_then(lineage) {
            Some(lineage) => Keyed::new(lineage),
            None => self.fallback.clone(),
        }
    }
}

/// Tells a key from the others.
pub fn name_of(key: &Keyed) -> String {
    key.fingerprint("name")
}

/// Terraform draws it at random when it makes the state.
fn lineage(state: &StateKey) -> Option<&str> {
    state.lineage.as_ref().map(ExposeSecret::expose_secret)
}

fn has_secret_inputs(fleet: &Fleet) -> bool {
    let has_secret = |host| {
        vars_of(fleet, host)
            .iter()
            .chain(&facts_of(host))
            .any(|entry| entry.is_sensitive())
    };
    let mut exports = fleet.exports.iter();
    fleet.hosts.values().any(has_secret)
        || exports.any(|export| export.has_sensitive_title || !export.sensitive.is_empty())
}

fn clones_own_key(project: &ProjectDir) -> Result<String> {
    let path = project.private(CLONES_OWN);
    if path.exists() {
        return files::read_text(&path, limits::CONFIG_BYTES);
    }
    log::info!(
        "the fleet has secrets and no state to key its receipts, so other clones will take its hosts for outdated; \
        set {VARIABLE} to the same random text in each"
    );
    let key = digest::random_token()?;
    files::write(
        &project.private_for_writing(CLONES_OWN)?,
        key.as_bytes(),
        FileMode::Private,
    )?;
    Ok(key)
}

#[cfg(test)]
mod tests {
    use tfleet_inventory::load;
    use tfleet_inventory::load::Needs;
    use tfleet_tools::tool::code::testing::project;

    use super::*;

    #[test]
    fn a_receipt_keeps_its_file_name_from_one_release_to_the_next() {
        let output = r#"{"tfleet": {"value": {"hosts": {"web": {}}}, "type": "dynamic"}}"#;
        let state = format!(r#"{{"version": 4, "lineage": "a", "outputs": {output}, "resources": []}}"#);
        let (_dir, project) = project(&[("terraform.tfstate", &state)]);
        let loaded = load::fleet(&project, Needs::default()).unwrap();
        assert_eq!(file_name(&loaded, &loaded.fleet.hosts[0]), "7497208d39364fd0b6aeee05");
    }
}
