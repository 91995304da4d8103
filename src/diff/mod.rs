//! Compares the fleet as it is with the fleet as a plan will leave it. It contacts no host.

mod between;
mod disruptions;
mod earlier_code;
mod edits;
mod fallback;
mod fleets;
mod host_objects;
mod objects;
mod outline;
mod renames;
mod ripple;
mod untied;
mod values;

use std::collections::BTreeSet;
use std::path::Path;

use tfleet_base::error::Result;
use tfleet_base::stage::Stage;
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::load::planned::Planned;
use tfleet_model::fleet::{Export, Host};
use tfleet_model::plan::Plan;
use tfleet_process as process;
use tfleet_tools::tool::Tool;
use tfleet_tools::tool::diff::{ChangeKind, Comparison, Difference, FleetDiff, HostAction, HostDiff, Kind, Totals};
use tfleet_tools::toolset;

pub use self::between::check_fleets_between;
pub use self::disruptions::Disruptions;
pub use self::earlier_code::EarlierCode;
pub use self::edits::Edits;
pub use self::fleets::Fleets;
use self::objects::ObjectsByHost;
pub use self::outline::outline;
use self::renames::NewNames;
pub use self::untied::refuse_untied_machines;
use crate::receipt::RecordedReceipts;
use crate::steps::read_peers::ReadPeers;
use crate::steps::step::{Assignment, Steps};
use crate::steps::targets;

/// Whether the tools are asked what they would do.
#[derive(Clone, Copy, PartialEq)]
pub enum Tools {
    Required,
    /// One that fails only leaves a note.
    IfTheyWork,
    LeftOut,
}

pub struct Differ<'a> {
    pub project: &'a Project,
    pub steps: &'a Steps,
    pub plan: &'a Plan,
    pub fleets: &'a Fleets,
    pub tools: Tools,
    pub earlier_code: Option<&'a Path>,
    pub recorded: &'a RecordedReceipts<'a>,
    /// Set if the hosts that are outdated already are to be listed too.
    pub edits: Option<Edits<'a>>,
}

impl Differ<'_> {
    pub fn run(&self) -> Result<FleetDiff> {
        let _stage = Stage::start("comparing the fleets");
        let after = &self.fleets.after;
        let before = match &self.fleets.before {
            Ok(before) => before,
            Err(error) => {
                let mut diff = outline(self.project, self.plan)?;
                let note = format!("only names are shown, since the fleet as it is cannot be read: {error}");
                diff.notes.push(note);
                return Ok(diff);
            }
        };
        let configure = if after.may_lack_hosts() {
            &[][..]
        } else {
            &self.steps.configure
        };
        let of_service = self.steps.of_service().filter(|_| !after.may_lack_hosts());
        let targeted = self.steps.of_destruction().chain(of_service).chain(configure);
        // Before the first apply of such a source, nothing tells which groups it has.
        if !(after.may_lack_hosts() && before.fleet.hosts.is_empty()) {
            targets::refuse_unknown_groups(self.project, targeted, &[before, &after.loaded])?;
        }
        let mut diff = FleetDiff {
            terraform: totals(self.plan),
            notes: notes(after),
            may_lack_hosts: after.may_lack_hosts(),
            ..FleetDiff::default()
        };
        self.add_hosts(&mut diff, before)?;
        let steps = Assignment::of_each(&self.steps.configure, &after.loaded)?;
        let changed_exports = self.ask_tools(&mut diff, before, &steps)?;
        let read = ReadPeers::of(&steps, &after.loaded, self.recorded);
        ripple::add(&mut diff, self.project, before, after, &steps, &read, &changed_exports)?;
        if let Some(edits) = self.edits {
            let unknown = edits.add(&mut diff, self.project, self.steps, self.recorded)?;
            if !unknown.is_empty() {
                diff.notes
                    .push(earlier_code::note_on_edits(self.project, &unknown, self.earlier_code));
            }
        }
        self.add_steps(&mut diff, before, &steps)?;
        Ok(diff)
    }

    fn add_hosts(&self, diff: &mut FleetDiff, before: &Loaded) -> Result<()> {
        let after = &self.fleets.after;
        let objects = ObjectsByHost::of(&self.project.settings().discovery, self.plan, before, after)?;
        let comparer = values::Comparer::new(before, after);
        let new_names = NewNames::of(&before.fleet, after, self.plan);

        let names: BTreeSet<&str> = before
            .fleet
            .host_names()
            .chain(after.loaded.fleet.host_names())
            .collect();
        for name in names {
            let (old, new) = (before.fleet.hosts.get(name), after.loaded.fleet.hosts.get(name));
            let own = objects.of_host(name);
            let mut changes = own.differences();
            changes.extend(comparer.differences(old, new));
            let has_other_machine_id = changes.iter().any(|it| {
                (it.kind, it.name.as_deref(), it.change) == (Kind::Field, Some("machine_id"), ChangeKind::Changed)
            });
            let action = match (old, new) {
                (None, _) => HostAction::Create,
                (_, None) => HostAction::Destroy,
                _ if own.is_replaced() || has_other_machine_id => HostAction::Replace,
                _ if changes.is_empty() => continue,
                _ => HostAction::Change,
            };
            let mut host = HostDiff::new(action);
            let gone = old.filter(|_| new.is_none());
            let new_name = gone.and_then(|it| new_names.of_machine(it, own));
            // A discovered machine may leave the fleet and keep running, as when `exclude` comes to match it.
            let merely_leaves = old.is_some_and(|it| it.discovered) && own.lost().next().is_none();
            host.loses_machine &= new_name.is_none() && !merely_leaves && !own.needs_no_drain();
            let why_gone = match new_name {
                Some(new_name) => Some(format!("is renamed, and stays in the fleet as {new_name}")),
                None if merely_leaves && !own.needs_no_drain() => {
                    Some("leaves the fleet, and Terraform does not destroy it".to_owned())
                }
                None => None,
            };
            if let (Some(gone), Some(reason)) = (gone, why_gone) {
                let machine = Difference::new(Kind::Machine, Some(gone.origin.place()), ChangeKind::Removed);
                changes.insert(0, machine.because(reason));
            }
            host.changes = changes;
            diff.hosts.insert(name.into(), host);
        }
        Ok(())
    }

    /// Returns the exports that change.
    fn ask_tools(&self, diff: &mut FleetDiff, before: &Loaded, steps: &[Assignment]) -> Result<Vec<Export>> {
        let mut exports = Vec::new();
        if self.tools == Tools::LeftOut {
            return Ok(exports);
        }
        let after = &self.fleets.after;
        let steps_before = Assignment::of_each(&self.steps.configure, before)?;
        for tool in toolset::TOOLS {
            let Some(collector) = tool.collector else { continue };
            let comparison = Comparison {
                project: self.project,
                before,
                after,
                hosts_before: self.hosts_of(tool, before, &steps_before),
                hosts_after: self.hosts_of(tool, &after.loaded, steps),
                diff,
                earlier_code: self.earlier_code,
            };
            let found = match collector.diff(&comparison) {
                Err(error) if self.tools == Tools::IfTheyWork && !process::interrupted() => {
                    diff.notes
                        .push(format!("what {} would do is not shown: {error}", tool.name));
                    continue;
                }
                found => found?,
            };
            for (name, changes) in found.changes {
                let host = diff
                    .hosts
                    .entry(name)
                    .or_insert_with(|| HostDiff::new(HostAction::Reconfigure));
                host.changes.extend(changes);
            }
            exports.extend(found.exports);
            diff.notes.extend(found.notes);
            diff.errors.extend(found.errors);
        }
        Ok(exports)
    }

    /// Those that its steps run on. A tool that is wired and has no step is run by hand, on any host.
    fn hosts_of<'f>(&self, tool: &Tool, loaded: &'f Loaded, steps: &[Assignment]) -> Vec<&'f Host> {
        let own: Vec<&Assignment> = steps.iter().filter(|it| it.step.action.kind() == tool.name).collect();
        let is_run_by_hand = own.is_empty() && tool.wiring.is_wired(self.project);
        let mut hosts = loaded.fleet.sorted();
        hosts.retain(|host| is_run_by_hand || own.iter().any(|step| step.runs_on(host, &loaded.fleet)));
        hosts
    }

    fn add_steps(&self, diff: &mut FleetDiff, before: &Loaded, steps: &[Assignment]) -> Result<()> {
        let after = &self.fleets.after;
        let drains = Assignment::of_each(&self.steps.before_destroy, before)?;
        for (name, entry) in &mut diff.hosts {
            if let Some(host) = before.fleet.hosts.get(name.as_str()).filter(|_| entry.loses_machine) {
                let own = drains.iter().filter(|drain| drain.runs_on(host, &before.fleet));
                entry.before_destroy = own.map(|drain| drain.step.name.clone()).collect();
            }
            let Some(host) = after.loaded.fleet.hosts.get(name.as_str()) else {
                continue;
            };
            for assignment in steps {
                if assignment.is_unknown(after.unknowns_of(host)) {
                    entry.possible_steps.push(assignment.step.name.clone());
                } else if assignment.runs_on(host, &after.loaded.fleet) {
                    entry.steps.push(assignment.step.name.clone());
                }
            }
        }
        Ok(())
    }
}

fn totals(plan: &Plan) -> Totals {
    let mut totals = Totals {
        has_changes: !plan.is_empty(),
        ..Totals::default()
    };
    for resource in plan.managed_changes() {
        totals.add += usize::from(resource.change.creates());
        totals.change += usize::from(resource.change.updates());
        totals.destroy += usize::from(resource.change.deletes());
    }
    totals
}

fn notes(after: &Planned) -> Vec<String> {
    let mut notes = Vec::new();
    for source in &after.unknown_sources {
        notes.push(format!(
            "the hosts of {source} are known only after the apply, so any may come or go"
        ));
    }
    if after.has_hidden_sources && notes.is_empty() {
        notes.push("no source reads the plan's state, so the apply may change hosts in ways not shown".to_owned());
    }
    notes
}
