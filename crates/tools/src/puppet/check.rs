//! Compiles the whole fleet without reaching any host.

use std::collections::{BTreeMap, BTreeSet};

use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::wording::{count, first_few};
use tfleet_base::{bail, error};
use tfleet_model::HostName;
use tfleet_model::fleet::Host;
use tfleet_process::DeferInterrupts;

use super::compiler::Compilers;
use super::inputs::{self, CatalogInputs};
use super::{Session, Settlement};
use crate::tool::Compilation;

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
            let mut error = error!("the check found {}", count(errors.len(), "error")).kind(ErrorKind::CheckFailed);
            let has_failed = |host: &&&Host| self.settlement.nodes.get(&*host.name).is_some_and(Result::is_err);
            let without_facts = hosts
                .iter()
                .filter(has_failed)
                .filter(|host| self.session.stored_facts(host).is_none());
            let names = Vec::from_iter(without_facts.map(|host| &*host.name));
            if !names.is_empty() {
                error = error.hint(format!(
                    "the facts of {} are not known yet; `tfleet puppet facts` gathers them",
                    first_few(&names)
                ));
            }
            return Err(error);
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

/// What each of `hosts` would get in a run that finds the facts as they are stored. Of a collector that can be told only
/// if there are facts of them all.
pub fn compile(session: &Session, hosts: &[&Host]) -> Result<BTreeMap<HostName, Compilation>> {
    let fleet = &session.loaded.fleet;
    let knows_all = hosts
        .iter()
        .all(|host| session.stored_facts(host).is_some() || session.left_to_server.contains(&host.name));
    let mut nodes = session.nodes();
    nodes.retain(|host| session.stored_facts(host).is_some());
    if nodes.is_empty() {
        bail!("the store has no facts");
    }
    let _deferred = DeferInterrupts::start()?;
    let compilers = Compilers::start(session.project, nodes.len())?;
    let settlement = session.settle(&compilers, &nodes, &BTreeMap::new(), &BTreeSet::new())?;
    let is_replaced = |host: &&Host| {
        session
            .stored_facts(host)
            .is_some_and(|it| inputs::are_of_other_machine(it, host))
    };
    let (catalogs, mut by_host) = (CatalogInputs::new(session, &compilers), BTreeMap::new());
    for (name, node) in settlement
        .compiled()
        .filter(|(_, node)| knows_all || !node.has_collectors)
    {
        let collected = node.collected_exports();
        let exporters = BTreeSet::from_iter(collected.iter().filter_map(|it| it.from.as_deref()));
        let replaced = exporters
            .into_iter()
            .filter_map(|name| fleet.hosts.get(name))
            .filter(is_replaced);
        let compilation = Compilation {
            replaced_exporters: replaced.map(|host| host.name.clone()).collect(),
            items: catalogs.of(node),
            collected,
        };
        by_host.insert(name.into(), compilation);
    }
    Ok(by_host)
}
