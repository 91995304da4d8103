//! The hosts of the `tfleet` output that the state has wrong between two batches of a rollout.
//!
//! Terraform writes an output as a whole: with the first batch if it depends on a resource, and else after the last.
//! So it may lack a host that is still to be destroyed, or give a host the address of another machine than its present
//! one. The team's record has the right entries, and every read takes those instead.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tfleet_base::digest;
use tfleet_base::error::Result;
use tfleet_base::files::Record;
use tfleet_config::{Project, ProjectDir, Source};
use tfleet_model::fleet::{Declarations, Host, Sensitivity};
use tfleet_model::state::State;
use tfleet_model::{OUTPUT, ResourceAddress};

use super::loaded_source::LoadedSource;
use super::team::{SharedFleet, TeamRecord};
use super::{StateKey, state_of};
use crate::declare::interpolations::Interpolations;
use crate::declare::{document, identity, output_label};

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct PinnedHosts {
    /// By their keys in the output.
    pub hosts: BTreeMap<String, PinnedHost>,
    /// Those that the output still has, and whose machines are destroyed.
    pub gone: BTreeSet<String>,
    pub is_sensitive: bool,
    /// The objects that are each host's machine.
    pub objects: BTreeMap<String, Vec<ResourceAddress>>,
    /// Set if Terraform writes the output only after the last batch.
    pub late_output: Option<LateOutput>,
    /// What the sources that the state writes have from the objects that the rollout changes.
    #[serde(skip_serializing_if = "Interpolations::is_empty")]
    pub interpolations: Interpolations,
    /// That of the state which they were last held against.
    serial: Option<u64>,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct PinnedHost {
    pub entry: Value,
    /// The fingerprints of its machine.
    pub machine: Vec<String>,
    /// Its machine is only restarted, so no id tells whether that has happened.
    #[serde(default)]
    pub stays: bool,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct LateOutput {
    /// A fingerprint of what the state has until then.
    until_then: String,
    /// The entries that it will have.
    hosts: Value,
}

impl LateOutput {
    pub fn new(hosts: Value) -> Self {
        Self {
            until_then: String::new(),
            hosts,
        }
    }
}

impl Record for PinnedHosts {}

impl PinnedHosts {
    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty() && self.gone.is_empty() && self.interpolations.is_empty()
    }

    /// Those that an earlier rollout has left, as they hold for the state now.
    pub fn of(project: &Project, shared: &SharedFleet, source: &Source, state: &StateKey) -> Result<Self> {
        let mut pinned = Self::as_stored(project, shared, state)?;
        if !pinned.is_empty() && (pinned.serial.is_none() || pinned.serial != state.serial) {
            match state_of(project, source, |whole| pinned.follow(whole.state)) {
                Err(error) if error.kind == tfleet_base::error::ErrorKind::NoState => return Ok(Self::default()),
                followed => followed?,
            }
        }
        Ok(pinned)
    }

    fn as_stored(project: &ProjectDir, shared: &SharedFleet, state: &StateKey) -> Result<Self> {
        match shared.pinned.get(&StateKey::tag_in_receipts(Some(state))) {
            Some(pinned) => Ok(pinned.clone()),
            None => Self::load_or_start_anew(
                &file_in_clone(project, state),
                "the hosts are taken as the state has them",
            ),
        }
    }

    /// Notes that they are right for the state as it is.
    pub fn hold_against(&mut self, state: &State) -> Result<()> {
        self.serial = state.serial;
        if let Some(output) = &mut self.late_output {
            output.until_then = output_fingerprint(state)?;
        }
        Ok(())
    }

    pub fn store(&self, project: &ProjectDir, record: &TeamRecord, state: &StateKey) -> Result<()> {
        record.update_shared(|shared| {
            let own = Some(self).filter(|it| !it.is_empty());
            let before = match own {
                Some(own) => shared
                    .pinned
                    .insert(StateKey::tag_in_receipts(Some(state)), own.clone()),
                None => shared.pinned.remove(&StateKey::tag_in_receipts(Some(state))),
            };
            Ok(before.as_ref() != own)
        })?;
        let file = file_in_clone(project, state);
        if file.exists() {
            fs_err::remove_file(file)?;
        }
        Ok(())
    }

    /// For a state that has changed unseen: by an apply that was cut short, or by one that was not ours.
    fn follow(&mut self, state: &State) -> Result<()> {
        if let Some(output) = &self.late_output
            && output.until_then != output_fingerprint(state)?
        {
            *self = Self {
                interpolations: std::mem::take(&mut self.interpolations),
                ..Self::default()
            };
        }
        let ids = identity::of_each_object(state)?;
        let present: HashSet<&String> = ids.values().flatten().collect();
        let machine_now = |name: &String| {
            let objects = self.objects.get(name).into_iter().flatten();
            Vec::from_iter(objects.filter_map(|address| ids.get(address)?.clone()))
        };
        self.gone.retain(|name| machine_now(name).is_empty());
        for (name, host) in std::mem::take(&mut self.hosts) {
            let has_ended = host.machine.iter().any(|part| !present.contains(part));
            match self.late_output.as_ref().map(|output| output.hosts.get(&name)) {
                _ if !has_ended && !host.stays => drop(self.hosts.insert(name, host)),
                Some(Some(entry)) if has_ended => {
                    let (entry, machine) = (entry.clone(), machine_now(&name));
                    self.hosts.insert(
                        name,
                        PinnedHost {
                            entry,
                            machine,
                            stays: false,
                        },
                    );
                }
                Some(None) if has_ended => drop(self.gone.insert(name)),
                _ => {}
            }
        }
        Ok(())
    }

    fn restore(self, label: &str, declarations: &mut Declarations) -> Result<()> {
        let source: Arc<str> = output_label(label).into();
        let sensitivity = if self.is_sensitive {
            Sensitivity::Possible
        } else {
            Sensitivity::Public
        };
        let is_gone = |host: &Host| host.origin.source() == &*source && self.gone.contains(&*host.name);
        declarations.hosts.retain(|host| !is_gone(host));
        for (name, PinnedHost { entry, machine, .. }) in self.hosts {
            let mut restored = Declarations::default();
            document::read(json!({"hosts": {name: entry}}), &source, sensitivity, &mut restored)?;
            for mut host in restored.hosts {
                host.objects = machine.clone();
                match declarations
                    .hosts
                    .iter_mut()
                    .find(|stored| stored.origin == host.origin)
                {
                    Some(stored) => *stored = host,
                    None => declarations.hosts.push(host),
                }
            }
        }
        Ok(())
    }
}

/// Where releases up to 0.5.0 kept them.
fn file_in_clone(project: &ProjectDir, state: &StateKey) -> PathBuf {
    project.private(&format!("rolling/{}.json", StateKey::tag([state])))
}

fn output_fingerprint(state: &State) -> Result<String> {
    let mut value = state
        .outputs
        .get(OUTPUT)
        .map(|output| output.value())
        .transpose()?
        .unwrap_or_default();
    value.sort_all_objects();
    Ok(digest::fingerprint(value.to_string()))
}

/// `None` unless an open rollout has yet to write one of the sources anew.
pub(super) fn stale_interpolations(shared: &SharedFleet, parts: &[LoadedSource]) -> Option<Interpolations> {
    let mut stale = Interpolations::default();
    for pinned in shared.pinned.values() {
        stale.extend(&pinned.interpolations);
    }
    for part in parts.iter().filter(|part| !part.is_ahead) {
        for file in &part.declarations.written {
            let is_in_state = |name: &str| Path::new(name).file_name() == file.path.file_name();
            stale.replaced.retain(|name, _| !is_in_state(name));
        }
    }
    let mut written = parts.iter().flat_map(|part| &part.declarations.written);
    let is_needed = !stale.replaced.is_empty() || written.any(|file| stale.are_in(&file.fingerprint));
    (is_needed && parts.iter().all(|part| part.is_fresh)).then_some(stale)
}

pub(super) fn restore_pinned_hosts(project: &Project, shared: &SharedFleet, part: &mut LoadedSource) -> Result<()> {
    let source = Source {
        workspace: Some(part.workspace().to_owned()),
        ..part.source(project).clone()
    };
    // A cache has too little of the state to hold them against.
    let pinned = if part.is_fresh && !source.is_stdin() {
        PinnedHosts::of(project, shared, &source, &part.key)?
    } else {
        PinnedHosts::as_stored(project, shared, &part.key)?
    };
    pinned.restore(&part.key.label, &mut part.declarations)
}
