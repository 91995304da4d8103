//! Compiles the fleet as it is and as a plan will leave it, and compares the catalogs.
//!
//! Puppet cannot compile with an unknown value. So the planned fleet is compiled twice, with two different guesses
//! for each, and whatever differs between the two is what only the apply decides.

mod catalog;
mod guesses;
mod nodes;
mod resources;

use std::collections::BTreeSet;

use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_base::stage::Stage;
use tfleet_base::wording::first_few;
use tfleet_model::fleet::{Export, Fleet, Host, unknown};
use tfleet_process::DeferInterrupts;

use self::catalog::Catalog;
use self::guesses::{Guess, StandIns};
use self::nodes::Inputs;
use self::resources::Comparer;
use super::compiler::Compilers;
use super::settle::{Settlement, Surroundings, settle};
use crate::exports::{Absentees, Store, StoredNodes};
use crate::tool::diff::{ChangeKind, Comparison, Difference, HostAction, Kind, ToolDiff};

pub fn compare(comparison: &Comparison) -> Result<ToolDiff> {
    let Comparison {
        project, before, after, ..
    } = *comparison;
    let has_news = !comparison.diff.hosts.is_empty() || before.fleet.exports != after.loaded.fleet.exports;
    if comparison.hosts_after.is_empty() || (!has_news && comparison.earlier_code.is_none()) {
        return Ok(ToolDiff::default());
    }
    let _stage = Stage::start("comparing the catalogs");
    // Ctrl-C must not end tfleet before the workers and their files are gone.
    let _deferred = DeferInterrupts::start()?;
    let store = Store::of(project, before, &[])?;
    let stored = store.load()?;
    let stored_for = |fleet: &Fleet| {
        let mut stored = stored.clone();
        if store.absentees != Absentees::Keep {
            stored.drop_departed(fleet);
        }
        stored
    };

    let compilers = Compilers::start(project, comparison.hosts_after.len())?;
    let earlier_compilers = match comparison.earlier_code {
        Some(dir) if !dir.is_dir() => return Err(error!("that commit has no project folder"; "name a later one")),
        Some(dir) => Some(Compilers::start_in(dir, project, comparison.hosts_before.len())?),
        None => None,
    };
    let present = Inputs::as_they_are(comparison, &stored);
    let now = World::compile(
        earlier_compilers.as_ref().unwrap_or(&compilers),
        &present,
        &store,
        &stored_for(&before.fleet),
    )?;

    let stored_after = stored_for(&after.loaded.fleet);
    let mut stand_ins = StandIns::default();
    let [first, second] =
        [Guess::Likely, Guess::Other].map(|it| Inputs::planned(comparison, &stored, it, &mut stand_ins));
    let likely = World::compile(&compilers, &first, &store, &stored_after)?;
    let other = if first == second {
        None
    } else {
        Some(World::compile(&compilers, &second, &store, &stored_after)?)
    };
    for world in [&now, &likely].into_iter().chain(&other) {
        before.redactor().learn(&world.settlement.secrets);
    }
    let worlds = Worlds {
        comparison,
        stored: &stored,
        now: &now,
        likely: &likely,
        other: other.as_ref().unwrap_or(&likely),
        has_unknowns: other.is_some(),
    };
    worlds.compare(&stand_ins)
}

/// The catalogs of one fleet.
struct World<'a> {
    compilers: &'a Compilers,
    settlement: Settlement,
}

impl<'a> World<'a> {
    fn compile(compilers: &'a Compilers, inputs: &Inputs, store: &Store, stored: &StoredNodes) -> Result<Self> {
        let surroundings = Surroundings {
            store,
            stored,
            declared: &inputs.declared,
            held: &[],
        };
        let settlement = settle(compilers, &inputs.nodes, &surroundings)?;
        Ok(Self { compilers, settlement })
    }

    fn error(&self, host: &Host) -> Option<&str> {
        Some(self.settlement.nodes.get(&*host.name)?.as_ref().err()?)
    }

    /// Empty for a host that is no node of this fleet.
    fn catalog(&self, host: &Host, fleet: &Fleet, comparison: &Comparison) -> Result<Catalog> {
        let Some(Ok(compiled)) = self.settlement.nodes.get(&*host.name) else {
            return Ok(Catalog::default());
        };
        let mut catalog = Catalog::of(compiled, &self.compilers.modules)?;
        for redactor in [comparison.before.redactor(), comparison.after.loaded.redactor()] {
            catalog.mark_secrets(&host.name, fleet, redactor);
        }
        Ok(catalog)
    }

    fn exports(&self) -> impl Iterator<Item = &Export> {
        self.settlement.compiled().flat_map(|(_, node)| &node.exported)
    }
}

struct Worlds<'a> {
    comparison: &'a Comparison<'a>,
    stored: &'a StoredNodes,
    now: &'a World<'a>,
    likely: &'a World<'a>,
    other: &'a World<'a>,
    has_unknowns: bool,
}

impl Worlds<'_> {
    fn compare(&self, stand_ins: &StandIns) -> Result<ToolDiff> {
        let Comparison { before, after, .. } = *self.comparison;
        let redactors = [before.redactor(), after.loaded.redactor()];
        let comparer = Comparer::new(stand_ins, redactors);
        let mut found = ToolDiff::default();
        let uncompiled = self.uncompiled_exporters();
        for &host in &self.comparison.hosts_after {
            let mut changes = Vec::new();
            if let Some(error) = self.likely.error(host).or(self.other.error(host)) {
                let error = comparer.plain(error);
                if self.is_sure_to_fail(host) {
                    found.errors.push(error);
                } else if self.comparison.diff.hosts.contains_key(&*host.name) || self.now.error(host).is_none() {
                    changes.push(unknown_catalog(format!(
                        "its catalog cannot be compiled before the apply: {error}"
                    )));
                } else {
                    found.notes.push(format!(
                        "a catalog cannot be compared without its node's facts: {error}"
                    ));
                }
            } else if let Some(error) = self.now.error(host) {
                let reason = format!(
                    "its catalog compiles, which it did not before: {}",
                    comparer.plain(error)
                );
                changes.push(Difference::new(Kind::Resource, None, ChangeKind::Changed).because(reason));
            } else {
                let old = self.now.catalog(host, &before.fleet, self.comparison)?;
                let likely = self.likely.catalog(host, &after.loaded.fleet, self.comparison)?;
                let other = self.other.catalog(host, &after.loaded.fleet, self.comparison)?;
                changes = comparer.differences(&old, &likely, &other);
                self.mark_unknown_collections(host, &uncompiled, &mut changes);
            }
            if !changes.is_empty() {
                found.changes.insert(host.name.clone(), changes);
            }
        }
        found
            .errors
            .extend(self.likely.settlement.unsettled.as_deref().map(|it| comparer.plain(it)));
        found.exports = self.changed_exports();
        found.notes.extend(self.note_on_facts());
        Ok(found)
    }

    fn has_own_facts(&self, host: &Host) -> bool {
        self.stored
            .nodes
            .get(&*host.name)
            .is_some_and(|node| node.facts.is_some())
    }

    /// Otherwise a guess, or a fact that nobody has gathered yet, may be to blame.
    fn is_sure_to_fail(&self, host: &Host) -> bool {
        let Some(error) = self.likely.error(host) else {
            return false;
        };
        let was_compiled = self.now.settlement.nodes.get(&*host.name).is_some_and(Result::is_ok);
        let has_all_inputs = self.has_own_facts(host) || (was_compiled && self.comparison.earlier_code.is_none());
        let is_blind_to_guesses = !self.has_unknowns || self.now.error(host) == Some(error);
        error.contains("Syntax error") || (has_all_inputs && is_blind_to_guesses)
    }

    /// Those that the plan touches. What they will export is unknown.
    fn uncompiled_exporters(&self) -> BTreeSet<&str> {
        let failed = self.likely.settlement.errors().chain(self.other.settlement.errors());
        let names = failed.map(|(name, _)| name);
        names
            .filter(|name| self.comparison.diff.hosts.contains_key(*name))
            .collect()
    }

    fn mark_unknown_collections(&self, host: &Host, uncompiled: &BTreeSet<&str>, changes: &mut Vec<Difference>) {
        let node = self.likely.settlement.nodes.get(&*host.name);
        if !node.is_some_and(|node| node.as_ref().is_ok_and(|compiled| compiled.has_collectors)) {
            return;
        }
        if !uncompiled.is_empty() {
            changes.retain(|change| !change.from.as_deref().is_some_and(|from| uncompiled.contains(from)));
            let names = first_few(&Vec::from_iter(uncompiled.iter().copied()));
            changes.push(unknown_catalog(format!(
                "collects exports, and those of {names} are not known yet"
            )));
        }
        let mut declared = self.comparison.after.loaded.fleet.exports.iter();
        if declared.any(|it| {
            it.tags
                .iter()
                .chain([&it.kind])
                .any(|it| unknown::is_in_text(&it.to_lowercase()))
        }) {
            for change in changes
                .iter_mut()
                .filter(|it| it.change == ChangeKind::Removed && it.from.is_some())
            {
                change.change = ChangeKind::Unknown;
            }
            changes.push(unknown_catalog(
                "collects exports, and the type or tags of some are not known yet".into(),
            ));
        }
    }

    fn changed_exports(&self) -> Vec<Export> {
        let content =
            |export: &Export| serde_json::json!([export.reference(), export.from, export.parameters]).to_string();
        let [old, new] = [self.now, self.other].map(|world| world.exports().map(content).collect::<BTreeSet<_>>());
        let all = self.now.exports().chain(self.other.exports());
        all.filter(|it| old.contains(&content(it)) != new.contains(&content(it)))
            .cloned()
            .collect()
    }

    fn note_on_facts(&self) -> Option<String> {
        let is_arriving = |host: &&&Host| {
            let listed = self.comparison.diff.hosts.get(&*host.name);
            listed.is_some_and(|it| matches!(it.action, HostAction::Create | HostAction::Replace))
        };
        let arriving: Vec<&str> = self
            .comparison
            .hosts_after
            .iter()
            .filter(is_arriving)
            .map(|it| &*it.name)
            .collect();
        let basis = if self.stored.nodes.values().any(|node| node.facts.is_some()) {
            "those of a present machine, less its addresses and keys"
        } else {
            "the declared ones alone"
        };
        (!arriving.is_empty()).then(|| {
            format!(
                "the facts of {} are not known yet, so Puppet got {basis}",
                first_few(&arriving)
            )
        })
    }
}

fn unknown_catalog(reason: String) -> Difference {
    Difference::new(Kind::Resource, None, ChangeKind::Unknown).because(reason)
}
