//! The hosts of the `tfleet` output that the state has wrong between two batches of a rollout.
//!
//! Terraform writes an output as a whole: with the first batch if it depends on a resource, and else after the last.
//! So it may lack a host that is still to be destroyed, or give a host the address of another machine than its present
//! one. The rollout, and the steps that it runs, read these entries instead.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::files::Record;
use tfleet_config::ProjectDir;
use tfleet_model::OUTPUT;
use tfleet_model::fleet::{Declarations, Host, Sensitivity};
use tfleet_model::plan::Plan;

use super::StateKey;
use super::reader::Reader;
use crate::declare::{document, identity, output_label};

#[derive(Default, Deserialize, Serialize)]
pub struct PinnedHosts {
    /// By their keys in the output.
    pub hosts: BTreeMap<String, PinnedHost>,
    /// Those that the output still has, and whose machines are destroyed.
    pub gone: BTreeSet<String>,
    pub is_sensitive: bool,
}

#[derive(Deserialize, Serialize)]
pub struct PinnedHost {
    pub entry: Value,
    /// The fingerprints of its machine.
    pub machine: Vec<String>,
}

impl Record for PinnedHosts {}

impl PinnedHosts {
    pub fn of(project: &ProjectDir, state: &StateKey) -> Result<Self> {
        let loss = "the hosts are taken as the state has them";
        Self::load_or_start_anew(&project.private(&file_name(state)), loss)
    }

    /// Lets go of those that an earlier rollout left, and whose machines the plan no longer destroys.
    pub fn release_finished(project: &ProjectDir, state: &StateKey, plan: &Plan) -> Result<()> {
        let mut pinned = Self::of(project, state)?;
        let deleted = plan.current_changes().filter(|resource| resource.change.deletes());
        let deleted: Vec<String> = deleted
            .filter_map(|it| identity::of_attributes(&it.change.before))
            .collect();
        pinned
            .hosts
            .retain(|_, host| host.machine.iter().any(|part| deleted.contains(part)));
        let output = &plan.output_changes.get(OUTPUT).map_or(&Value::Null, |it| &it.after);
        pinned.gone.retain(|name| output["hosts"].get(name).is_none());
        pinned.store(project, state)
    }

    pub fn store(&self, project: &ProjectDir, state: &StateKey) -> Result<()> {
        if !self.hosts.is_empty() || !self.gone.is_empty() {
            return self.save(&project.private_for_writing(&file_name(state))?);
        }
        let path = project.private(&file_name(state));
        if path.exists() {
            fs_err::remove_file(path)?;
        }
        Ok(())
    }
}

fn file_name(state: &StateKey) -> String {
    format!("rolling/{}.json", StateKey::tag([state]))
}

pub(super) fn restore_pinned_hosts(reader: &Reader, declarations: &mut Declarations) -> Result<()> {
    if !reader.project.flags().within_rollout {
        return Ok(());
    }
    let pinned = PinnedHosts::of(reader.project, &reader.key())?;
    let source: Arc<str> = output_label(&reader.label).into();
    let sensitivity = if pinned.is_sensitive {
        Sensitivity::Possible
    } else {
        Sensitivity::Public
    };
    let is_gone = |host: &Host| host.origin.source() == &*source && pinned.gone.contains(&*host.name);
    declarations.hosts.retain(|host| !is_gone(host));
    for (name, PinnedHost { entry, machine }) in pinned.hosts {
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
