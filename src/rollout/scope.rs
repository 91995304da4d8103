//! Which of the selected hosts a run is for.

use std::collections::BTreeSet;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_base::wording::{count, first_few};
use tfleet_model::fleet;
use tfleet_model::fleet::Host;
use tfleet_tools::tool::StepContext;
use tfleet_tools::tool::events::{Event, Results, Status};

use super::receipt::{CurrentExports, HostState, InputKind, InputReader, Receipts};
use super::wait;
use super::wait::Readiness;

/// A host that takes longer gets the whole wait.
pub const TIME_TO_ANSWER: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    All,
    /// Those that are new or unfinished.
    Changed,
    /// Those that are not current.
    Outdated,
}

/// The share of the selected hosts that one run within a rolling update is for.
pub struct Portion {
    pub hosts: BTreeSet<String>,
    /// Those whose machines are about to go. They are configured only to keep up with other hosts.
    pub spared: BTreeSet<String>,
}

impl Portion {
    pub fn spares(&self, host: &Host) -> bool {
        self.spared.contains(&*host.name)
    }
}

/// Finds the hosts that need work, and waits for them.
pub struct Search<'a> {
    pub scope: Scope,
    pub context: &'a StepContext<'a>,
    pub receipts: &'a Receipts<'a>,
    pub reader: &'a InputReader<'a>,
    pub readiness: Readiness,
    pub portion: Option<&'a Portion>,
}

impl Search<'_> {
    /// A host that never answered is among them, with its failure in the results.
    pub fn hosts<'h>(&self, selected: &[&'h Host]) -> Result<(Vec<&'h Host>, Results)> {
        let mut hosts = selected.to_vec();
        if self.scope == Scope::All {
            let outcomes = wait::wait(self.context, &hosts, self.readiness, Some(self.receipts));
            return Ok((hosts, Results::from_iter(outcomes)));
        }
        let exports = CurrentExports::read(self.reader)?;
        let unreachable = self.receipts.probe(
            selected,
            TIME_TO_ANSWER.min(self.readiness.deadline.max(wait::SHORTEST_TRY)),
        )?;
        hosts.retain(|host| match unreachable.get(&*host.name) {
            Some(error) => self.must_wait_for(host, error),
            None => self.needs_work(host, &exports),
        });

        // One that answers late may turn out to need nothing, and is then no part of the run.
        let report = |event: Event| match event {
            Event::Host {
                host,
                status: Status::Ok,
                ..
            } if unreachable.contains_key(host) => {}
            _ => (self.context.report)(event),
        };
        let context = StepContext {
            report: &report,
            ..*self.context
        };
        let mut results = Results::default();
        for outcome in wait::wait(&context, &hosts, self.readiness, Some(self.receipts)) {
            if outcome.status == Status::Ok && unreachable.contains_key(&outcome.host) {
                if !self.needs_work(self.context.loaded.fleet.host(&outcome.host)?, &exports) {
                    self.context
                        .skipped(&outcome.host, wait::STEP, "it answered and needs no work");
                    continue;
                }
                self.context.report_outcome(&outcome);
            }
            results.add(outcome);
        }
        hosts.retain(|host| results.of(&host.name).is_some());
        if self.portion.is_none() {
            let answered = selected.iter().filter(|host| !unreachable.contains_key(&*host.name));
            self.tell_what_is_left_alone(&answered.copied().collect::<Vec<_>>(), &hosts);
        }
        Ok((hosts, results))
    }

    fn needs_work(&self, host: &Host, exports: &CurrentExports) -> bool {
        if self.spares(host) {
            return self
                .receipts
                .status(host, |then| exports.changes_by_others(host, then))
                .state
                == HostState::Outdated;
        }
        match self.scope {
            Scope::All => true,
            Scope::Changed => !self.receipts.recorded_state(host).is_configured(),
            Scope::Outdated => !self
                .receipts
                .status(host, |then| exports.changes(host, then))
                .state
                .is_up_to_date(),
        }
    }

    fn spares(&self, host: &Host) -> bool {
        self.portion.is_some_and(|portion| portion.spares(host))
    }

    /// An old machine that is down must not hold up the new ones.
    fn must_wait_for(&self, host: &Host, error: &str) -> bool {
        if self.scope == Scope::Changed && self.receipts.recorded_state(host).is_configured() {
            log::warn!(
                "{} does not answer, and is left alone since this clone has it as configured: {error}",
                host.name
            );
            return false;
        }
        !self.spares(host)
    }

    fn tell_what_is_left_alone(&self, answered: &[&Host], chosen: &[&Host]) {
        if self.scope == Scope::Outdated {
            if chosen.is_empty() && !answered.is_empty() {
                log::info!(
                    "nothing to do: every host is current ({})",
                    count(answered.len(), "host")
                );
            }
            return;
        }
        if chosen.is_empty() {
            log::info!("nothing to do: no host is new or unfinished");
        }
        let mut outdated = answered.to_vec();
        outdated.retain(|host| self.is_plainly_outdated(host));
        if !outdated.is_empty() {
            let names = first_few(&fleet::names(&outdated));
            log::warn!(
                "--changed leaves outdated hosts alone: {names}. `tfleet status` says why, and --outdated takes them"
            );
        }
    }

    /// Without a look at the exports, which would take a compilation.
    fn is_plainly_outdated(&self, host: &Host) -> bool {
        let status = self.receipts.status(host, |then| {
            let mut now = self.reader.of(host);
            for part in [InputKind::ShownExports, InputKind::CollectedExports] {
                now.set(part, then.parts.get(&part).cloned());
            }
            then.changes(&now, &host.name)
        });
        status.state == HostState::Outdated
    }
}
