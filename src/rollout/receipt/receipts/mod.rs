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
use tfleet_tools::tool::{Others, StepContext};

pub use self::writing::Verdict;
use super::format::{Inputs, Machine, Receipt, operator};
use super::on_host::{Answer, Found};
use super::status::{HostState, HostStatus};
use super::{keys, on_host};
use crate::rollout::login;
use crate::rollout::receipt_cache::ReceiptCache;
use crate::rollout::wait::ReceiptProbe;

pub struct Receipts<'a> {
    context: &'a StepContext<'a>,
    pub cache: ReceiptCache<'a>,
    answers: Mutex<HashMap<String, Answer>>,
    /// Tells this run from every other.
    run: String,
    operator: String,
}

impl ReceiptProbe for Receipts<'_> {
    fn question(&self, host: &Host) -> String {
        on_host::question(&keys::file_name(self.context.loaded, host))
    }

    fn hear(&self, host: &Host, answer: &str) {
        lock(&self.answers).insert(host.name.to_string(), on_host::parse(answer));
    }

    fn was_ever_configured(&self, host: &Host) -> bool {
        let status = self.status(host, |_| Vec::new());
        status.configured_at.is_some() || status.state.is_configured()
    }
}

impl<'a> Receipts<'a> {
    pub fn new(context: &'a StepContext<'a>, cache: ReceiptCache<'a>) -> Result<Self> {
        Ok(Self {
            context,
            cache,
            answers: Mutex::default(),
            run: digest::random_token()?,
            operator: operator(),
        })
    }

    /// Asks each host once. Returns why those that gave no answer did not.
    pub fn probe(&self, hosts: &[&Host], timeout: Duration) -> Result<BTreeMap<String, String>> {
        let _stage = Stage::start("reading the receipts");
        let context = self.context;
        (context.report)(Event::Activity(Some("reading the receipts")));
        let with_ssh: Vec<&&Host> = hosts
            .iter()
            .filter(|host| context.loaded.fleet.uses_ssh(host))
            .collect();
        let errors = in_parallel(with_ssh, context.parallelism.hosts(), |host| {
            let error = self.ask(host, timeout).err()?;
            Some((host.name.to_string(), context.redactor().text(&error.to_string())))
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

    /// For a host that has not answered, this is what the local record says.
    pub fn status(&self, host: &Host, changes: impl FnOnce(&Inputs) -> Vec<String>) -> HostStatus {
        let answer = self.answer(host);
        let Some(receipt) = self.newest_receipt(host, &answer) else {
            return self.status_without_receipt(host, &answer);
        };
        if let Some(reason) = receipt.machine.difference(&self.machine(host, &answer)) {
            return HostStatus::new(HostState::New, reason);
        }
        if !receipt.is_unfinished() && self.cache.taken_up_at(host) > receipt.time() {
            let status = HostStatus::of(&receipt, |_| Vec::new());
            return status.overruled(HostState::Unfinished, "a run that was meant for it did not get to it");
        }
        HostStatus::of(&receipt, changes)
    }

    /// The state that the records give, whatever has changed since.
    pub fn recorded_state(&self, host: &Host) -> HostState {
        self.status(host, |_| Vec::new()).state
    }

    /// Whether the host's receipt is one that it has just shown us, or the local record has any trace of it.
    fn knows(&self, host: &Host) -> bool {
        lock(&self.answers).contains_key(&*host.name) || self.cache.mentions(host)
    }

    fn status_without_receipt(&self, host: &Host, answer: &Answer) -> HostStatus {
        if answer.found == Found::Unreadable {
            HostStatus::new(
                HostState::Unfinished,
                "its receipt is damaged, or was written by a later tfleet",
            )
        } else if let Some(cached) = self.cache.receipt_of(host) {
            let difference = cached.receipt.machine.difference(&self.machine(host, answer));
            HostStatus::new(HostState::New, difference.unwrap_or("its receipt is gone"))
        } else if self.cache.is_configured_without_receipt(host) {
            HostStatus::new(HostState::Outdated, "it was configured before tfleet kept receipts")
        } else if self.cache.is_unfinished(host) {
            HostStatus::new(HostState::Unfinished, "a run that was meant for it did not finish")
        } else if answer.found == Found::NoPlace {
            HostStatus::new(
                HostState::New,
                "it cannot keep a receipt, and this clone has no record of it",
            )
        } else {
            HostStatus::new(HostState::New, "it has no receipt")
        }
    }

    /// A local copy of what the host once had counts only where the host cannot say.
    fn newest_receipt(&self, host: &Host, answer: &Answer) -> Option<Receipt> {
        let cached = self.cache.receipt_of(host);
        let only_here = cached.filter(|cached| !cached.is_on_host).map(|cached| &cached.receipt);
        let newest = match &answer.found {
            Found::NoPlace => cached.map(|cached| &cached.receipt),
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
    /// be new. A host that a fresh clone has not asked may well be configured.
    pub fn others(&self, arrivals: &BTreeSet<String>) -> Others {
        let mut others = Others::default();
        for host in self.context.loaded.fleet.hosts.values() {
            let status = self.status(host, |_| Vec::new());
            let can_tell = self.knows(host) || arrivals.contains(&*host.name) || !self.cache.was_empty();
            if can_tell && !status.state.is_configured() {
                others.unfinished.insert(host.name.to_string());
            }
            if status.configured_at.is_some() {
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
