//! Keeps the entries of the `tfleet` output right between two batches. [`PinnedHosts`] says why they would not be.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_base::wording::first_few;
use tfleet_inventory::declare::identity;
use tfleet_inventory::load;
use tfleet_inventory::load::pinned::{PinnedHost, PinnedHosts};
use tfleet_inventory::load::{Loaded, planned};
use tfleet_model::fleet::Field;
use tfleet_model::plan::ValueChange;
use tfleet_model::{HostName, OUTPUT};
use tfleet_rollout::{Progress, Rollout};

use crate::terraform::change::Change;

pub struct Pins<'a> {
    change: &'a Change<'a>,
    before: Option<&'a Loaded>,
    pinned: PinnedHosts,
}

impl<'a> Pins<'a> {
    pub fn new(change: &'a Change, rollout: &Rollout) -> Result<Self> {
        let (plan, before) = (change.plan(), change.before.as_deref());
        let mut pinned = PinnedHosts::of(change.options.project, &change.workplace.state)?;
        let output = planned::output_before(plan).unwrap_or_default();
        pinned.is_sensitive |= output["sensitive"] == true;
        pinned.is_sensitive |= plan
            .output_changes
            .get(OUTPUT)
            .is_some_and(|it| it.after_sensitive == true);
        let by_address: HashMap<_, _> = plan
            .current_changes()
            .map(|it| (&it.address, &it.change.before))
            .collect();
        for unit in rollout.disrupted_units().iter().filter(|_| rollout.is_in_stages()) {
            for name in &unit.hosts {
                let Some(entry) = output["value"]["hosts"].get(name.as_str()).cloned() else {
                    continue;
                };
                let mut machine = machine_in(before, name);
                if machine.is_empty() {
                    machine.extend(
                        unit.objects
                            .iter()
                            .filter_map(|it| identity::of_attributes(by_address.get(it)?)),
                    );
                }
                pinned
                    .hosts
                    .entry(name.to_string())
                    .or_insert(PinnedHost { entry, machine });
            }
        }
        Ok(Self { change, before, pinned })
    }

    /// What this clone holds is in no other.
    pub fn warn_of_what_the_state_gets_wrong(&self) {
        let Some(output) = self.change.plan().output_changes.get(OUTPUT) else {
            return;
        };
        let misplaced = self
            .pinned
            .hosts
            .iter()
            .filter(|(name, pinned)| is_dropped_or_moved(output, name, &pinned.entry));
        let misplaced: Vec<&str> = misplaced.map(|(name, _)| name.as_str()).collect();
        if !misplaced.is_empty() {
            log::warn!(
                "Terraform writes the `{OUTPUT}` output as a whole, so between batches only this clone knows where to \
                find {}. If the rollout stops, resume it here; `tfleet_host` resources have no such limit",
                first_few(&misplaced)
            );
        }
    }

    pub fn store(&self) -> Result<()> {
        self.pinned
            .store(self.change.options.project, &self.change.workplace.state)
    }

    /// Follows the apply of a stage.
    pub fn advance(&mut self, rollout: &Rollout, progress: &Progress) -> Result<()> {
        if progress.is_wholly_applied {
            self.pinned = PinnedHosts::default();
            return self.store();
        }
        let waiting = progress.schedule.hosts_after(rollout, progress.batches_applied());
        let waiting: BTreeSet<&str> = waiting.map(HostName::as_str).collect();
        self.pinned.hosts.retain(|name, _| waiting.contains(name.as_str()));
        if let Some(output) = self
            .change
            .plan()
            .output_changes
            .get(OUTPUT)
            .filter(|_| !rollout.stages_write_output())
        {
            self.anticipate(output, &waiting, self.new_machines(rollout, progress)?);
        }
        self.store()
    }

    /// An output that depends on no resource is wholly known, so the plan says what its entries will be.
    fn anticipate(
        &mut self,
        output: &ValueChange,
        waiting: &BTreeSet<&str>,
        mut new_machines: HashMap<HostName, Vec<String>>,
    ) {
        let (old, new) = (&output.before["hosts"], &output.after["hosts"]);

        for (name, _) in json::members(old).chain(json::members(new)) {
            if waiting.contains(name.as_str()) || self.pinned.hosts.contains_key(name) {
                continue;
            }
            let Some(entry) = new.get(name).cloned() else {
                self.pinned.gone.insert(name.clone());
                continue;
            };
            if old.get(name) != Some(&entry) {
                let machine = new_machines
                    .remove(name.as_str())
                    .unwrap_or_else(|| machine_in(self.before, name));
                self.pinned.hosts.insert(name.clone(), PinnedHost { entry, machine });
            }
        }
    }

    /// The fingerprints of each host whose batch is applied.
    fn new_machines(&self, rollout: &Rollout, progress: &Progress) -> Result<HashMap<HostName, Vec<String>>> {
        let source = self.change.workplace.root.source();
        let ids = load::state_of(self.change.options.project, &source, |whole| {
            identity::of_each_object(whole.state)
        })?;
        let mut machines = HashMap::new();
        for unit in progress.schedule.batches.iter().flatten().map(|&id| &rollout.units[id]) {
            let machine: Vec<String> = unit.objects.iter().filter_map(|it| ids.get(it)?.clone()).collect();
            machines.extend(unit.hosts.iter().map(|host| (host.clone(), machine.clone())));
        }
        Ok(machines)
    }
}

fn machine_in(loaded: Option<&Loaded>, name: &str) -> Vec<String> {
    loaded
        .and_then(|it| it.fleet.hosts.get(name))
        .map(|host| host.objects.clone())
        .unwrap_or_default()
}

fn is_dropped_or_moved(output: &ValueChange, name: &str, entry: &Value) -> bool {
    let (after, address) = (&output.after["hosts"][name], Field::Address.name());
    let unknown = &output.after_unknown;
    let is_unknown = *unknown == true || unknown["hosts"] == true || !unknown["hosts"][name].is_null();
    let is_moved = !after[address].is_null() && after[address] != entry[address];
    is_moved || (after.is_null() && !is_unknown)
}
