//! What the hosts' receipts and the team's record say together.

mod writing;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_base::parallel::{in_parallel, lock};
use tfleet_base::stage::Stage;
use tfleet_base::{digest, error};
use tfleet_model::HostName;
use tfleet_model::fleet::Host;
use tfleet_process as process;
use tfleet_rollout::{HostState, HostStatus};
use tfleet_tools::ssh::login;
use tfleet_tools::tool::events::Event;
use tfleet_tools::tool::{Others, StepContext};

pub use self::writing::Verdict;
use super::comparison::Comparison;
use super::format::{AttemptStatus, Inputs, Machine, Receipt, operator};
use super::on_host::{Answer, Found};
use super::{keys, on_host, status};
use crate::receipt::recorded::RecordedReceipts;

pub struct Receipts<'a> {
    context: &'a StepContext<'a>,
    recorded: &'a RecordedReceipts<'a>,
    answers: &'a Answers,
}

/// What the hosts of one read of the fleet have said of their receipts.
pub struct Answers {
    by_host: Mutex<HashMap<HostName, Answer>>,
    /// Tells this run from every other.
    run: String,
    operator: String,
}

impl Answers {
    pub fn new() -> Result<Self> {
        Ok(Self {
            by_host: Mutex::default(),
            run: digest::random_token()?,
            operator: operator(),
        })
    }
}

impl<'a> Receipts<'a> {
    pub fn new(context: &'a StepContext<'a>, recorded: &'a RecordedReceipts<'a>, answers: &'a Answers) -> Self {
        Self {
            context,
            recorded,
            answers,
        }
    }

    /// What to ask a host once it lets us in.
    pub fn question(&self, host: &Host) -> String {
        on_host::question(&keys::file_name(self.context.loaded, host))
    }

    pub fn hear(&self, host: &Host, answer: &str) {
        lock(&self.answers.by_host).insert(host.name.clone(), on_host::parse(answer));
    }

    /// By its answer.
    pub fn was_ever_configured(&self, host: &Host) -> bool {
        self.status(host, |_| Vec::new()).was_ever_configured()
    }

    /// Asks each host once. Returns why those that gave no answer did not.
    pub fn probe(&self, hosts: &[&Host], timeout: Duration) -> Result<BTreeMap<HostName, String>> {
        let _stage = Stage::start("reading the receipts");
        let context = self.context;
        (context.report)(Event::Activity(Some("reading the receipts")));
        let with_ssh: Vec<&&Host> = hosts
            .iter()
            .filter(|host| context.loaded.fleet.uses_ssh(host))
            .collect();
        let errors = in_parallel(with_ssh, context.parallelism.hosts(), |host| {
            let error = self.ask(host, timeout).err()?;
            Some((host.name.clone(), context.redactor().text(&error.to_string())))
        });
        (context.report)(Event::Activity(None));
        process::stop_if_interrupted()?;
        Ok(errors.into_iter().flatten().collect())
    }

    fn ask(&self, host: &Host, timeout: Duration) -> Result<()> {
        let connector = self.context.connector();
        let finished = login::ask(connector, host, &self.question(host), timeout)?;
        if !finished.success() {
            return Err(error!("{}", connector.explain_failure(host, &finished)));
        }
        self.hear(host, &String::from_utf8_lossy(&finished.stdout));
        Ok(())
    }

    /// For a host that has not answered, this is what the team's record says.
    pub fn status(&self, host: &Host, changes: impl FnOnce(&Inputs) -> Vec<String>) -> HostStatus {
        let answer = self.answer(host);
        let Some(receipt) = self.newest_receipt(host, &answer) else {
            return self.status_without_receipt(host, &answer);
        };
        if let Some(reason) = receipt.machine.difference(&self.machine(host, &answer)) {
            return HostStatus::new(HostState::New, reason);
        }
        if !receipt.is_unfinished() && self.recorded.is_taken_up(host) && !self.was_configured_unrecorded(host, &answer)
        {
            let status = status::of(&receipt, |_| Vec::new());
            return status.overruled(HostState::Unfinished, "a run that was meant for it did not get to it");
        }
        status::of(&receipt, changes)
    }

    /// The same for several, each compared with all that it would be built from now.
    pub fn statuses(&self, comparison: &Comparison, hosts: &[&Host]) -> Vec<HostStatus> {
        comparison.prepare(&self.inputs_of_finished(hosts));
        hosts
            .iter()
            .map(|host| self.status(host, |then| comparison.changes(host, then)))
            .collect()
    }

    /// Those of any other host are not compared.
    pub fn inputs_of_finished<'h>(&self, hosts: &[&'h Host]) -> Vec<(&'h Host, Inputs)> {
        let inputs = |host: &Host| {
            self.receipt_of_this_machine(host)
                .filter(|it| !it.is_unfinished())?
                .configured?
                .inputs
        };
        hosts.iter().filter_map(|&host| Some((host, inputs(host)?))).collect()
    }

    /// The same as if it were in service.
    pub fn status_apart_from_drain(&self, host: &Host, changes: impl FnOnce(&Inputs) -> Vec<String>) -> HostStatus {
        match self.receipt_of_this_machine(host) {
            Some(receipt) if receipt.drain.is_some() => status::of(&Receipt { drain: None, ..receipt }, changes),
            _ => self.status(host, changes),
        }
    }

    /// What its receipt says of runs on this very machine.
    pub fn receipt_of(&self, host: &Host) -> Receipt {
        self.receipt_of_this_machine(host).unwrap_or_default()
    }

    pub fn is_queued(&self, host: &Host) -> bool {
        self.recorded.is_queued(host)
    }

    /// The step that the last run on the host failed at.
    pub fn failed_step(&self, host: &Host) -> Option<String> {
        match self.receipt_of_this_machine(host)?.attempt?.progress {
            AttemptStatus::Failed { step } => Some(step),
            _ => None,
        }
    }

    /// The state that the records give, whatever has changed since.
    pub fn recorded_state(&self, host: &Host) -> HostState {
        self.status(host, |_| Vec::new()).state
    }

    /// Whether the host's receipt is one that it has just shown us, or the team's record has any trace of it.
    fn knows(&self, host: &Host) -> bool {
        lock(&self.answers.by_host).contains_key(&*host.name) || self.recorded.mentions(host)
    }

    fn status_without_receipt(&self, host: &Host, answer: &Answer) -> HostStatus {
        if answer.found == Found::Unreadable {
            HostStatus::new(
                HostState::Unfinished,
                "its receipt is damaged, or was written by a later tfleet",
            )
        } else if let Some(cached) = self.recorded.receipt_of(host) {
            let difference = cached.receipt.machine.difference(&self.machine(host, answer));
            HostStatus::new(HostState::New, difference.unwrap_or("its receipt is gone"))
        } else if self.recorded.is_configured_without_receipt(host) {
            HostStatus::new(HostState::Outdated, "it was configured before tfleet kept receipts")
        } else if self.recorded.is_unfinished(host) {
            HostStatus::new(HostState::Unfinished, "a run that was meant for it did not finish")
        } else if answer.found == Found::NoPlace {
            HostStatus::new(
                HostState::New,
                "it cannot keep a receipt, and the record has none of it",
            )
        } else {
            HostStatus::new(HostState::New, "it has no receipt")
        }
    }

    /// What the host has in the very home that the record's receipt was written to counts, even if that is nothing.
    fn newest_receipt(&self, host: &Host, answer: &Answer) -> Option<Receipt> {
        let recorded = self.recorded.receipt_of(host);
        let was_here = recorded.as_ref().is_some_and(|it| it.was_in(&self.home(host, answer)));
        let recorded = recorded.map(|it| it.receipt);
        match &answer.found {
            Found::NoPlace => recorded,
            Found::Nothing => recorded.filter(|_| !was_here),
            Found::Unreadable => None,
            Found::Receipt(on_host) => {
                let later = recorded.filter(|it| !was_here && it.is_later_than(on_host));
                Some(later.unwrap_or_else(|| Receipt::clone(on_host)))
            }
        }
    }

    /// As a clone does that has a record of its own.
    fn was_configured_unrecorded(&self, host: &Host, answer: &Answer) -> bool {
        let (Found::Receipt(on_host), Some(recorded)) = (&answer.found, self.recorded.receipt_of(host)) else {
            return false;
        };
        !on_host.is_unfinished() && on_host.is_later_than(&recorded.receipt)
    }

    fn home(&self, host: &Host, answer: &Answer) -> String {
        keys::for_identity(self.context.loaded, host).fingerprint(&answer.home)
    }

    fn answer(&self, host: &Host) -> Answer {
        lock(&self.answers.by_host)
            .get(&*host.name)
            .cloned()
            .unwrap_or_default()
    }

    fn machine(&self, host: &Host, answer: &Answer) -> Machine {
        let key = keys::for_identity(self.context.loaded, host);
        Machine {
            endpoint: host.endpoint().map(|endpoint| key.fingerprint(endpoint)),
            parts: host
                .machine()
                .fingerprints()
                .iter()
                .map(|part| key.fingerprint(part))
                .collect(),
            system: answer.system.as_ref().map(|id| key.fingerprint(id)),
        }
    }

    /// Which hosts must publish no exports, since what they would announce may not run. `arrivals` are known to
    /// be new. Before the first run, a host that was not asked may well be configured.
    pub fn others(&self, arrivals: &[HostName]) -> Others {
        let arrivals = BTreeSet::from_iter(arrivals);
        let mut others = Others::default();
        for host in self.context.loaded.fleet.hosts.values() {
            let status = self.status_apart_from_drain(host, |_| Vec::new());
            let can_tell = self.knows(host) || arrivals.contains(&host.name) || !self.recorded.was_empty();
            if can_tell && !status.state.is_configured() {
                others.unfinished.insert(host.name.clone());
            }
            if let Some(exporters) = self.receipt_of(host).configured.and_then(|it| it.inputs) {
                others
                    .collected_from
                    .insert(host.name.clone(), self.exporters_in(&exporters));
            }
            if status.configured_at.is_some() {
                others.once_configured.insert(host.name.clone());
            }
        }
        others
    }

    /// A receipt names none if there are very many.
    fn exporters_in(&self, inputs: &Inputs) -> BTreeSet<HostName> {
        match inputs
            .parts
            .get(&super::InputKind::CollectedExports)
            .map(|section| section.names())
        {
            Some(Some(names)) => names.map(HostName::from).collect(),
            Some(None) => self.context.loaded.fleet.hosts.keys().cloned().collect(),
            None => BTreeSet::new(),
        }
    }
}
