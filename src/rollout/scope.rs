//! Which of the selected hosts a run is for.

use std::collections::BTreeSet;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_base::wording::{count, first_few};
use tfleet_model::fleet;
use tfleet_model::fleet::Host;
use tfleet_tools::tool::Runner;
use tfleet_tools::tool::events::{Event, Results, Status};

use super::receipt::{CurrentExports, InputReader, Ledger, Part, State};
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
    pub runner: &'a Runner<'a>,
    pub ledger: &'a Ledger<'a>,
    pub reader: &'a InputReader<'a>,
    pub readiness: Readiness,
    pub portion: Option<&'a Portion>,
}

impl Search<'_> {
    /// A host that never answered is among them, with its failure in the results.
    pub fn hosts<'h>(&self, selected: &[&'h Host]) -> Result<(Vec<&'h Host>, Results)> {
        let mut hosts = selected.to_vec();
        if self.scope == Scope::All {
            let outcomes = wait::wait(self.runner, &hosts, self.readiness, Some(self.ledger));
            return Ok((hosts, Results::from_iter(outcomes)));
        }
        let exports = CurrentExports::read(self.reader)?;
        let silent = self.ledger.survey(
            selected,
            TIME_TO_ANSWER.min(self.readiness.deadline.max(wait::SHORTEST_TRY)),
        )?;
        hosts.retain(|host| match silent.get(&*host.name) {
            Some(fault) => self.must_wait_for(host, fault),
            None => self.needs_work(host, &exports),
        });

        // One that answers late may turn out to need nothing, and is then no part of the run.
        let report = |event: Event| match event {
            Event::Host {
                host,
                status: Status::Ok,
                ..
            } if silent.contains_key(host) => {}
            _ => (self.runner.report)(event),
        };
        let runner = Runner {
            report: &report,
            ..*self.runner
        };
        let mut results = Results::default();
        for outcome in wait::wait(&runner, &hosts, self.readiness, Some(self.ledger)) {
            if outcome.status == Status::Ok && silent.contains_key(&outcome.host) {
                if !self.needs_work(self.runner.loaded.fleet.host(&outcome.host)?, &exports) {
                    self.runner
                        .skipped(&outcome.host, wait::STEP, "it answered and needs no work");
                    continue;
                }
                self.runner.report_outcome(&outcome);
            }
            results.add(outcome);
        }
        hosts.retain(|host| results.of(&host.name).is_some());
        if self.portion.is_none() {
            let answered = selected.iter().filter(|host| !silent.contains_key(&*host.name));
            self.tell_what_is_left_alone(&answered.copied().collect::<Vec<_>>(), &hosts);
        }
        Ok((hosts, results))
    }

    fn needs_work(&self, host: &Host, exports: &CurrentExports) -> bool {
        if self.spares(host) {
            return self
                .ledger
                .standing(host, |then| exports.changes_by_others(host, then))
                .state
                == State::Outdated;
        }
        match self.scope {
            Scope::All => true,
            Scope::Changed => !self.ledger.recorded_state(host).is_configured(),
            Scope::Outdated => !self
                .ledger
                .standing(host, |then| exports.changes(host, then))
                .state
                .is_up_to_date(),
        }
    }

    fn spares(&self, host: &Host) -> bool {
        self.portion.is_some_and(|portion| portion.spares(host))
    }

    /// An old machine that is down must not hold up the new ones.
    fn must_wait_for(&self, host: &Host, fault: &str) -> bool {
        if self.scope == Scope::Changed && self.ledger.recorded_state(host).is_configured() {
            log::warn!(
                "{} does not answer, and is left alone since this clone has it as configured: {fault}",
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
        let standing = self.ledger.standing(host, |then| {
            let mut now = self.reader.of(host);
            for part in [Part::ShownExports, Part::CollectedExports] {
                now.set(part, then.parts.get(&part).cloned());
            }
            then.changes(&now, &host.name)
        });
        standing.state == State::Outdated
    }
}
