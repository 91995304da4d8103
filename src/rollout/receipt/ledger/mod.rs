//! What the hosts' receipts and the local record say together.

mod writing;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_base::parallel::{in_parallel, lock};
use tfleet_base::stage::Stage;
use tfleet_base::{digest, error};
use tfleet_model::fleet::Host;
use tfleet_process as process;
use tfleet_tools::tool::events::Event;
use tfleet_tools::tool::{Others, Runner};

pub use self::writing::Verdict;
use super::format::{Inputs, Machine, Receipt, operator};
use super::on_host::{Answer, Found};
use super::standing::{Standing, State};
use super::{keys, on_host};
use crate::rollout::journal::Journal;
use crate::rollout::login;
use crate::rollout::wait::Inquiry;

pub struct Ledger<'a> {
    runner: &'a Runner<'a>,
    pub journal: Journal<'a>,
    answers: Mutex<HashMap<String, Answer>>,
    /// Tells this run from every other.
    run: String,
    operator: String,
}

impl Inquiry for Ledger<'_> {
    fn question(&self, host: &Host) -> String {
        on_host::question(&keys::file_name(self.runner.loaded, host))
    }

    fn hear(&self, host: &Host, answer: &str) {
        lock(&self.answers).insert(host.name.to_string(), on_host::parse(answer));
    }

    fn was_ever_configured(&self, host: &Host) -> bool {
        let standing = self.standing(host, |_| Vec::new());
        standing.configured_at.is_some() || standing.state.is_configured()
    }
}

impl<'a> Ledger<'a> {
    pub fn new(runner: &'a Runner<'a>, journal: Journal<'a>) -> Result<Self> {
        Ok(Self {
            runner,
            journal,
            answers: Mutex::default(),
            run: digest::random_token()?,
            operator: operator(),
        })
    }

    /// Asks each host once. Returns why those that gave no answer did not.
    pub fn survey(&self, hosts: &[&Host], timeout: Duration) -> Result<BTreeMap<String, String>> {
        let _stage = Stage::start("reading the receipts");
        let runner = self.runner;
        (runner.report)(Event::Activity(Some("reading the receipts")));
        let with_ssh: Vec<&&Host> = hosts.iter().filter(|host| runner.loaded.fleet.uses_ssh(host)).collect();
        let faults = in_parallel(with_ssh, runner.parallelism.hosts(), |host| {
            let fault = self.ask(host, timeout).err()?;
            Some((host.name.to_string(), runner.redactor().text(&fault.to_string())))
        });
        (runner.report)(Event::Activity(None));
        process::stop_if_interrupted()?;
        Ok(faults.into_iter().flatten().collect())
    }

    fn ask(&self, host: &Host, timeout: Duration) -> Result<()> {
        let connector = self.runner.connector();
        let finished = login::ask(connector, host, &self.question(host), timeout)?;
        if !finished.success() {
            return Err(error!("{}", connector.explain_failure(host, &finished)));
        }
        self.hear(host, &String::from_utf8_lossy(&finished.stdout));
        Ok(())
    }

    /// For a host that has not answered, this is what the local record says.
    pub fn standing(&self, host: &Host, changes: impl FnOnce(&Inputs) -> Vec<String>) -> Standing {
        let answer = self.answer(host);
        let Some(receipt) = self.newest_receipt(host, &answer) else {
            return self.standing_without_receipt(host, &answer);
        };
        if let Some(reason) = receipt.machine.difference(&self.machine(host, &answer)) {
            return Standing::new(State::New, reason);
        }
        if !receipt.is_unfinished() && self.journal.taken_up_at(host) > receipt.time() {
            let standing = Standing::of(&receipt, |_| Vec::new());
            return standing.overruled(State::Unfinished, "a run that was meant for it did not get to it");
        }
        Standing::of(&receipt, changes)
    }

    /// The state that the records give, whatever has changed since.
    pub fn recorded_state(&self, host: &Host) -> State {
        self.standing(host, |_| Vec::new()).state
    }

    /// Whether the host's receipt is one that it has just shown us, or the local record has any trace of it.
    fn knows(&self, host: &Host) -> bool {
        lock(&self.answers).contains_key(&*host.name) || self.journal.mentions(host)
    }

    fn standing_without_receipt(&self, host: &Host, answer: &Answer) -> Standing {
        if answer.found == Found::Unreadable {
            Standing::new(
                State::Unfinished,
                "its receipt is damaged, or was written by a later tfleet",
            )
        } else if let Some(copy) = self.journal.copy_of(host) {
            let difference = copy.receipt.machine.difference(&self.machine(host, answer));
            Standing::new(State::New, difference.unwrap_or("its receipt is gone"))
        } else if self.journal.is_configured_without_receipt(host) {
            Standing::new(State::Outdated, "it was configured before tfleet kept receipts")
        } else if self.journal.is_unfinished(host) {
            Standing::new(State::Unfinished, "a run that was meant for it did not finish")
        } else if answer.found == Found::NoPlace {
            Standing::new(
                State::New,
                "it cannot keep a receipt, and this clone has no record of it",
            )
        } else {
            Standing::new(State::New, "it has no receipt")
        }
    }

    /// A local copy of what the host once had counts only where the host cannot say.
    fn newest_receipt(&self, host: &Host, answer: &Answer) -> Option<Receipt> {
        let copy = self.journal.copy_of(host);
        let only_here = copy.filter(|copy| !copy.is_on_host).map(|copy| &copy.receipt);
        let newest = match &answer.found {
            Found::NoPlace => copy.map(|copy| &copy.receipt),
            Found::Nothing => only_here,
            Found::Unreadable => None,
            Found::Receipt(on_host) => only_here
                .filter(|local| local.time() > on_host.time())
                .or(Some(&**on_host)),
        };
        newest.cloned()
    }

    fn answer(&self, host: &Host) -> Answer {
        lock(&self.answers).get(&*host.name).cloned().unwrap_or_default()
    }

    fn machine(&self, host: &Host, answer: &Answer) -> Machine {
        let key = keys::for_identity(self.runner.loaded, host);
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
    /// be new. A host that a fresh clone has not asked may well be configured.
    pub fn others(&self, arrivals: &BTreeSet<String>) -> Others {
        let mut others = Others::default();
        for host in self.runner.loaded.fleet.hosts.values() {
            let standing = self.standing(host, |_| Vec::new());
            let can_tell = self.knows(host) || arrivals.contains(&*host.name) || !self.journal.was_empty();
            if can_tell && !standing.state.is_configured() {
                others.unfinished.insert(host.name.to_string());
            }
            if standing.configured_at.is_some() {
                others.once_configured.insert(host.name.to_string());
            }
        }
        others
    }

    /// Whether the host has answered, and has nowhere to keep a receipt.
    pub fn has_no_place(&self, host: &Host) -> bool {
        lock(&self.answers)
            .get(&*host.name)
            .is_some_and(|answer| answer.found == Found::NoPlace)
    }
}
