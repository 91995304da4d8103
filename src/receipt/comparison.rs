//! Compares what hosts were built from with what they would be built from now.

use std::cell::RefCell;
use std::collections::HashMap;

use indexmap::IndexSet;
use tfleet_base::error::Result;
use tfleet_model::HostName;
use tfleet_model::fleet::Host;
use tfleet_model::reads::{Items, Reads};
use tfleet_rollout::Basis;

use super::exports::CurrentExports;
use super::format::{InputKind, Inputs, Parts, StepInputs, differences};
use super::inputs::InputReader;
use super::step_inputs::{StepReader, why_all_files_count};
use super::unwatched_receipt::EarlierInputs;
use crate::steps::step::StepAction;

/// One moment. A step that runs ends it.
pub struct Comparison<'a> {
    reader: &'a InputReader<'a>,
    pub exports: CurrentExports<'a>,
    steps: StepReader<'a>,
    earlier: EarlierInputs<'a>,
    /// By the step's number and the host. `None` where the tool cannot tell.
    exact: RefCell<HashMap<(usize, HostName), Option<Items>>>,
}

impl<'a> Comparison<'a> {
    pub fn new(reader: &'a InputReader<'a>) -> Result<Self> {
        Ok(Self {
            reader,
            exports: CurrentExports::read(reader)?,
            steps: StepReader::new(reader, false),
            earlier: EarlierInputs::new(reader),
            exact: RefCell::default(),
        })
    }

    /// Asks each tool about many hosts at once, which is far quicker than about each alone.
    pub fn prepare(&self, hosts: &[(&Host, Inputs)]) {
        let mut by_step: HashMap<usize, Vec<(&Host, &Reads)>> = HashMap::new();
        for &(host, ref then) in hosts {
            for (number, step) in self.recorded_steps(host, then) {
                if let Some(reads) = step.reads.as_ref().filter(|_| self.needs_tool(host, number, step)) {
                    by_step.entry(number).or_default().push((host, reads));
                }
            }
        }
        for (number, hosts) in by_step {
            self.ask_tool(number, &hosts);
        }
    }

    /// In words, what has changed since the host was built from `then`, as far as a basis looks.
    pub fn changes_by(&self, basis: Basis, host: &Host, then: &Inputs) -> Vec<String> {
        match basis {
            Basis::Receipt => Vec::new(),
            Basis::Watched if self.has_other_peers(host, then) => vec!["a host that it watches has changed".to_owned()],
            Basis::Watched => Vec::new(),
            Basis::Peers => self.known_changes(host, then, InputKind::is_of_others),
            Basis::Exports {
                were_compiled_together: true,
            } if !self.lacks_a_peer(host, then)
                && then.parts.get(&InputKind::ShownExports) == self.exports.shown_to(host).as_ref() =>
            {
                Vec::new()
            }
            Basis::Exports { .. } => self.known_changes(host, then, |_| true),
            Basis::Inputs => self.changes(host, then),
        }
    }

    /// In words, what has or may have changed.
    pub fn changes(&self, host: &Host, then: &Inputs) -> Vec<String> {
        let mut reasons = self.known_changes(host, then, |_| true);
        if reasons.is_empty() {
            reasons.extend(self.exports.possible_change(host, then));
        }
        reasons
    }

    /// The same, with no compilation for a host whose code and vars are as they were.
    pub fn changes_of_code(&self, host: &Host, then: &Inputs) -> Vec<String> {
        let is_compiled = self
            .reader
            .steps_of(host)
            .iter()
            .any(|it| it.action.collector().is_some());
        let reasons = self.known_changes(host, then, |kind| match kind {
            InputKind::ShownExports | InputKind::CollectedExports => false,
            InputKind::Exact => !is_compiled,
            _ => true,
        });
        if is_compiled && !reasons.is_empty() {
            self.changes(host, then)
        } else {
            reasons
        }
    }

    fn known_changes(&self, host: &Host, then: &Inputs, counts: impl Fn(InputKind) -> bool) -> Vec<String> {
        let mut now = self.host_now(host, then);
        if then.key != now.key {
            return vec!["its receipt was made with another key, so it cannot be compared".to_owned()];
        }
        now.set(InputKind::ShownExports, self.exports.shown_to(host));
        let collects = counts(InputKind::CollectedExports) && then.exporters.is_some();
        if collects {
            now.set(InputKind::CollectedExports, self.exports.collected_by(host, then));
        }
        let mut reasons = IndexSet::<String>::from_iter(differences(&then.parts, &now.parts, &host.name, &counts));
        if then.steps.is_some() && counts(InputKind::Checks) {
            let [old, new] =
                [then, &now].map(|it| Parts::from_iter(it.checks.clone().map(|it| (InputKind::Checks, it))));
            reasons.extend(differences(&old, &new, &host.name, |_| true));
        }
        for (number, step) in self.recorded_steps(host, then) {
            reasons.extend(self.changes_in_step(host, number, step, &counts));
        }
        if collects {
            reasons.extend(self.exports.replaced_exporters(host));
        }
        reasons.into_iter().collect()
    }

    fn changes_in_step(
        &self,
        host: &Host,
        number: usize,
        then: &StepInputs,
        counts: &dyn Fn(InputKind) -> bool,
    ) -> Vec<String> {
        let mut now = self.steps.parts_now(host, number, then);
        let asks_tool = counts(InputKind::Exact) && self.needs_tool(host, number, then);
        let exact = asks_tool.then(|| self.exact_items(host, number, then)).flatten();
        let is_exact = exact.is_some();
        now.extend(exact.and_then(|items| self.steps.exact_part(host, number, then, items)));
        let is_shown_fleet = then.peers().is_some_and(|it| it.sees_fleet);
        let counts_here = |kind| match kind {
            InputKind::Exact => is_exact,
            // These only stand in for what the tool would render.
            InputKind::ToolsCode => !is_exact && counts(kind),
            InputKind::PeerAddresses | InputKind::PeerTraits if is_shown_fleet => !is_exact && counts(kind),
            _ => counts(kind),
        };
        let mut reasons = differences(&then.parts, &now, &host.name, counts_here);
        let step = self.reader.steps[number].assignment.step;
        if counts(InputKind::Code)
            && then.parts.get(&InputKind::Code) != now.get(&InputKind::Code)
            && let Some(cause) = why_all_files_count(step, then.reads.as_ref())
        {
            reasons.insert(
                reasons.len().min(1),
                format!("every file counts for the step `{}`, since {cause}", step.name),
            );
        }
        for peer in then
            .reads
            .iter()
            .flat_map(|it| &it.lacking)
            .filter(|_| counts(InputKind::PeerVars))
        {
            reasons.push(format!("it was configured without the facts of `{peer}`"));
        }
        reasons
    }

    fn lacks_a_peer(&self, host: &Host, then: &Inputs) -> bool {
        let mut reads = self
            .recorded_steps(host, then)
            .filter_map(|(_, step)| step.reads.as_ref());
        reads.any(|it| !it.lacking.is_empty())
    }

    /// Whether a host has yet to hear that some of those that it watches have come, gone or moved.
    fn has_other_peers(&self, host: &Host, then: &Inputs) -> bool {
        let is_place = |kind: InputKind| kind.is_of_others() && kind != InputKind::PeerVars;
        let mut by_default = self.recorded_steps(host, then).filter(|(number, step)| {
            self.reader.steps[*number].assignment.step.watch.is_none() && step.peers().is_some_and(|it| !it.sees_fleet)
        });
        then.has_other_peers(&self.host_now(host, then), |peer| self.reader.is_watching(host, peer))
            || by_default.any(|(number, step)| !self.changes_in_step(host, number, step, &is_place).is_empty())
    }

    fn host_now(&self, host: &Host, then: &Inputs) -> Inputs {
        let mut now = self.reader.of(host);
        if then.steps.is_none() {
            self.earlier.add(&mut now, host, then);
        }
        now
    }

    /// Those that the host still has, each with its number.
    fn recorded_steps<'t>(
        &self,
        host: &Host,
        then: &'t Inputs,
    ) -> impl Iterator<Item = (usize, &'t StepInputs)> + use<'t> {
        let steps = self.reader.numbered_steps(host).into_iter();
        steps.filter_map(|(label, number)| Some((number, &**then.steps.as_ref()?.get(&label)?)))
    }

    fn needs_tool(&self, host: &Host, number: usize, then: &StepInputs) -> bool {
        let is_as_before = || {
            let now = self.steps.parts_now(host, number, then);
            differences(&then.parts, &now, "", |kind| kind != InputKind::Exact).is_empty()
        };
        then.is_exact && !(then.reads.as_ref().is_some_and(|it| it.is_settled_by_code) && is_as_before())
    }

    fn exact_items(&self, host: &Host, number: usize, then: &StepInputs) -> Option<Items> {
        if self.reader.steps[number].assignment.step.action.collector().is_some() {
            return self.exports.compiled(host).map(|it| it.items.clone());
        }
        let key = (number, host.name.clone());
        if !self.exact.borrow().contains_key(&key) {
            self.ask_tool(number, &[(host, then.reads.as_ref()?)]);
        }
        self.exact.borrow().get(&key)?.clone()
    }

    fn ask_tool(&self, number: usize, hosts: &[(&Host, &Reads)]) {
        let step = self.reader.steps[number].assignment.step;
        let StepAction::Tool { tool, arguments } = &step.action else {
            return;
        };
        let loaded = &self.reader.loaded;
        let mut found = tool
            .steps
            .inputs_now(self.reader.project, loaded, arguments, hosts)
            .unwrap_or_else(|error| {
                log::debug!(
                    "all the code of the step {} counts: {}",
                    step.name,
                    loaded.redactor().text(&error.message)
                );
                Default::default()
            });
        let answers = hosts
            .iter()
            .map(|(host, _)| ((number, host.name.clone()), found.remove(&host.name)));
        self.exact.borrow_mut().extend(answers);
    }
}
