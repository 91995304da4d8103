//! Keeps the entries of the `tfleet` output right between two batches. [`PinnedHosts`] says why they would not be.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_base::wording::first_few;
use tfleet_config::Project;
use tfleet_inventory::declare::{OUTPUT, identity};
use tfleet_inventory::load;
use tfleet_inventory::load::pinned::{PinnedHost, PinnedHosts};
use tfleet_inventory::load::{Loaded, planned};
use tfleet_model::fleet::Field;
use tfleet_model::plan::ValueChange;

use super::schedule::Schedule;
use crate::rollout::workplace::Workplace;

pub struct Holding<'a> {
    project: &'a Project,
    workplace: &'a Workplace,
    schedule: &'a Schedule<'a>,
    before: &'a Loaded,
    pinned: PinnedHosts,
}

impl<'a> Holding<'a> {
    pub fn new(
        project: &'a Project,
        workplace: &'a Workplace,
        schedule: &'a Schedule,
        before: &'a Loaded,
    ) -> Result<Self> {
        let mut pinned = PinnedHosts::of(project, &workplace.state)?;
        let output = planned::output_before(schedule.plan).unwrap_or_default();
        pinned.is_sensitive |= output["sensitive"] == true;
        pinned.is_sensitive |= schedule
            .plan
            .output_changes
            .get(OUTPUT)
            .is_some_and(|it| it.after_sensitive == true);
        for unit in schedule.units() {
            for &name in &unit.hosts {
                let Some(entry) = output["value"]["hosts"].get(name).cloned() else {
                    continue;
                };
                let mut machine = machine_in(before, name);
                if machine.is_empty() {
                    machine.extend(
                        unit.objects
                            .iter()
                            .filter_map(|it| identity::of_attributes(&it.change().before)),
                    );
                }
                pinned
                    .hosts
                    .entry(name.to_owned())
                    .or_insert(PinnedHost { entry, machine });
            }
        }
        Ok(Self {
            project,
            workplace,
            schedule,
            before,
            pinned,
        })
    }

    /// What this clone holds is in no other.
    pub fn warn_of_what_the_state_gets_wrong(&self) {
        let Some(output) = self.schedule.plan.output_changes.get(OUTPUT) else {
            return;
        };
        let misplaced = self
            .pinned
            .hosts
            .iter()
            .filter(|(name, pinned)| is_dropped_or_moved(output, name, &pinned.entry));
        let misplaced: Vec<&str> = misplaced.map(|(name, _)| name.as_str()).collect();
        if !misplaced.is_empty() && self.schedule.batch_count() > 1 {
            log::warn!(
                "Terraform writes the `{OUTPUT}` output as a whole, so between batches only this clone knows where to \
                find {}. If the rollout stops, resume it here; `tfleet_host` resources have no such limit",
                first_few(&misplaced)
            );
        }
    }

    /// Comes before the first apply.
    pub fn start(&self) -> Result<()> {
        self.pinned.store(self.project, &self.workplace.state)
    }

    /// Follows the apply of a stage.
    pub fn advance(&mut self, stage: usize) -> Result<()> {
        let pending = self.schedule.hosts_after(stage);
        self.pinned.hosts.retain(|name, _| pending.contains(name.as_str()));
        let is_written_last = self
            .schedule
            .resources
            .graph
            .ancestors_of_output(OUTPUT)
            .next()
            .is_none();
        if let Some(output) = self
            .schedule
            .plan
            .output_changes
            .get(OUTPUT)
            .filter(|_| is_written_last)
        {
            self.anticipate(output, &pending, stage)?;
        }
        self.pinned.store(self.project, &self.workplace.state)
    }

    pub fn end(&self) -> Result<()> {
        PinnedHosts::default().store(self.project, &self.workplace.state)
    }

    /// An output that depends on no resource is wholly known, so the plan says what its entries will be.
    fn anticipate(&mut self, output: &ValueChange, pending: &BTreeSet<&str>, stage: usize) -> Result<()> {
        let (old, new) = (&output.before["hosts"], &output.after["hosts"]);
        let mut new_machines = self.new_machines(stage)?;
        for (name, _) in json::members(old).chain(json::members(new)) {
            if pending.contains(name.as_str()) || self.pinned.hosts.contains_key(name) {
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
        Ok(())
    }

    /// The fingerprints of each host whose batch is applied.
    fn new_machines(&self, stage: usize) -> Result<HashMap<&'a str, Vec<String>>> {
        let source = self.workplace.root.source();
        let ids = load::state_of(self.project, &source, |whole| identity::of_each_object(whole.state))?;
        let mut machines = HashMap::new();
        for unit in self.schedule.units_of(0..=stage) {
            let machine: Vec<String> = unit
                .objects
                .iter()
                .filter_map(|it| ids.get(it.name())?.clone())
                .collect();
            machines.extend(unit.hosts.iter().map(|&host| (host, machine.clone())));
        }
        Ok(machines)
    }
}

fn machine_in(loaded: &Loaded, name: &str) -> Vec<String> {
    loaded
        .fleet
        .hosts
        .get(name)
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
