//! Compiles the whole fleet without reaching any host.

use std::collections::{BTreeMap, BTreeSet};

use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::wording::count;
use tfleet_base::{bail, error};
use tfleet_model::HostName;
use tfleet_model::fleet::{Export, Host};
use tfleet_process::DeferInterrupts;

use super::compiler::Compilers;
use super::{Session, Settlement};

/// Every node is compiled whatever is asked about, since any of them may export.
pub struct Check<'a> {
    session: &'a Session<'a>,
    pub settlement: Settlement,
}

impl<'a> Check<'a> {
    /// `unfinished` are the hosts that `up` has not finished. They are left out, and keep their stored exports.
    pub fn run(session: &'a Session, unfinished: &BTreeSet<HostName>) -> Result<Self> {
        let fleet = &session.loaded.fleet;
        for name in unfinished.iter().filter(|name| fleet.has_host(name)) {
            log::warn!("{name} is left out and keeps its stored exports, since `tfleet up` has not finished it");
        }
        // Ctrl-C must not end tfleet before the workers and their files are gone.
        let _deferred = DeferInterrupts::start()?;
        let compilers = Compilers::start(session.project, fleet.hosts.len())?;
        let settlement = session.settle(&compilers, &fleet.sorted(), &BTreeMap::new(), unfinished)?;
        Ok(Self { session, settlement })
    }

    pub fn warn_of_uncollected(&self) {
        // A node that failed may be the very collector.
        if self.settlement.errors().next().is_some() {
            return;
        }
        for export in self.settlement.uncollected(&self.session.loaded.fleet.exports) {
            let reference = self.session.redactor().text(&export.shown_reference());
            log::warn!("nobody collects {reference}, exported by {}", export.provenance());
        }
    }

    /// The errors of `hosts` are shown and fail the check. Those of other nodes are only warnings.
    pub fn judge(&self, hosts: &[&Host], show_error: impl Fn(&str)) -> Result<()> {
        let redactor = self.session.redactor();
        let mut errors = Vec::from_iter(self.settlement.unsettled.as_deref());
        for (name, error) in self.settlement.errors() {
            if hosts.iter().any(|host| &*host.name == name) {
                errors.push(error);
            } else {
                log::warn!("{}", redactor.text(error));
            }
        }
        for error in &errors {
            show_error(&redactor.text(error));
        }
        if !errors.is_empty() {
            return Err(error!("the check found {}", count(errors.len(), "error")).kind(ErrorKind::CheckFailed));
        }
        Ok(())
    }

    pub fn commit_if_intended(&self) -> Result<()> {
        self.session.commit_if_intended(&self.settlement, &BTreeMap::new())
    }
}

/// Only a compilation tells which values come from eyaml and its kin, and a store need not mark them.
pub fn learn_hiera_secrets(session: &Session) -> Result<()> {
    if super::code::has_secret_backend(session.project) && !session.redactor().shows_sensitive() {
        Check::run(session, &BTreeSet::new())?;
    }
    Ok(())
}

/// What each of `hosts` would collect in a run that finds the facts as they are stored.
pub fn collected_exports(session: &Session, hosts: &[&Host]) -> Result<BTreeMap<HostName, Vec<Export>>> {
    if let Some(unknown) = hosts.iter().find(|host| session.stored_facts(host).is_none()) {
        bail!("the store has no facts of {}", unknown.name);
    }
    let mut nodes = session.loaded.fleet.sorted();
    nodes.retain(|host| session.stored_facts(host).is_some());
    let _deferred = DeferInterrupts::start()?;
    let compilers = Compilers::start(session.project, nodes.len())?;
    let settlement = session.settle(&compilers, &nodes, &BTreeMap::new(), &BTreeSet::new())?;
    let compiled = settlement.compiled();
    Ok(compiled
        .map(|(name, node)| (name.into(), node.collected_exports()))
        .collect())
}
