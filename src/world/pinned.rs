//! Keeps the entries of the `tfleet` output right between two batches. [`PinnedHosts`] says why they would not be.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_inventory::declare::identity;
use tfleet_inventory::load;
use tfleet_inventory::load::pinned::{LateOutput, PinnedHost, PinnedHosts};
use tfleet_inventory::load::team::{SharedFleet, TeamRecord};
use tfleet_inventory::load::{Loaded, StateKey, planned};
use tfleet_model::plan::ValueChange;
use tfleet_model::{HostName, OUTPUT};
use tfleet_rollout::{Progress, Rollout};

use crate::terraform::change::Change;

pub struct Pins<'a> {
    change: &'a Change<'a>,
    before: Option<&'a Loaded>,
    record: &'a TeamRecord,
    /// With the name that the team has for it.
    state: StateKey,
    pinned: PinnedHosts,
    /// Whether the record may have any.
    are_stored: bool,
}

impl<'a> Pins<'a> {
    pub fn new(change: &'a Change, rollout: &Rollout) -> Result<Self> {
        let (plan, before) = (change.plan(), change.before.as_deref());
        let record = change.record()?;
        let (shared, mut state) = (
            record.read::<SharedFleet>(SharedFleet::NAME)?.0,
            change.workplace.state.clone(),
        );
        record.rename(&shared, &mut state);
        let mut pinned = PinnedHosts::of(change.options.project, &shared, &change.workplace.root.source(), &state)?;
        let after = plan
            .output_changes
            .get(OUTPUT)
            .map_or(&Value::Null, |it| &it.after["hosts"]);
        pinned.gone.retain(|name| after.get(name).is_none());
        pinned.late_output = (!rollout.stages_write_output()).then(|| LateOutput::new(after.clone()));
        let output = planned::output_before(plan).unwrap_or_default();
        pinned.is_sensitive |= output["sensitive"] == true;
        pinned.is_sensitive |= plan
            .output_changes
            .get(OUTPUT)
            .is_some_and(|it| it.after_sensitive == true);
        pinned.interpolations.add_plan(plan, change.options.project)?;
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
                let stays = !unit.disruption.ends_machine();
                pinned
                    .hosts
                    .entry(name.to_string())
                    .or_insert(PinnedHost { entry, machine, stays })
                    .stays = stays;
                pinned.objects.insert(name.to_string(), unit.objects.clone());
            }
        }
        Ok(Self {
            change,
            before,
            record,
            state,
            pinned,
            are_stored: true,
        })
    }

    pub fn store(&mut self) -> Result<()> {
        let project = self.change.options.project;
        if !self.pinned.is_empty() {
            load::state_of(project, &self.change.workplace.root.source(), |whole| {
                self.pinned.hold_against(whole.state)
            })?;
        }
        if std::mem::replace(&mut self.are_stored, !self.pinned.is_empty()) || self.are_stored {
            self.pinned.store(project, self.record, &self.state)?;
        }
        Ok(())
    }

    /// Follows the apply of a stage.
    pub fn advance(&mut self, rollout: &Rollout, progress: &Progress) -> Result<()> {
        if progress.is_wholly_applied {
            // Those of an earlier rollout that this plan has left out are still needed. Each read sorts them out.
            if self.change.is_narrowed() && !rollout.is_in_stages() {
                return Ok(());
            }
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
                self.pinned.hosts.insert(
                    name.clone(),
                    PinnedHost {
                        entry,
                        machine,
                        stays: false,
                    },
                );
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
