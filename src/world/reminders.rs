//! What the summary does not say: which hosts a run leaves drained, outdated or without a receipt.

use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_config as config;
use tfleet_model::fleet::{self, Host};
use tfleet_rollout::HostState;

use super::course::Course;
use crate::receipt::{Comparison, InputReader, Receipts};
use crate::steps::choice::Extent;

pub fn of_drained_hosts(receipts: &Receipts, hosts: &[&Host]) {
    if let Some(names) = names_where(hosts, |host| receipts.receipt_of(host).drain.is_some()) {
        log::warn!("out of service until a run gives them their turn: {names}");
    }
}

/// For `--changed`. It does not look at the exports, which would take a compilation.
pub fn of_hosts_left_alone(reader: &InputReader, receipts: &Receipts, hosts: &[&Host]) -> Result<()> {
    if hosts.is_empty() {
        return Ok(());
    }
    let comparison = Comparison::new(reader)?;
    comparison.prepare(&receipts.inputs_of_finished(hosts));
    let is_outdated = |host: &Host| {
        receipts
            .status(host, |then| comparison.changes_of_code(host, then))
            .state
            == HostState::Outdated
    };
    if let Some(names) = names_where(hosts, is_outdated) {
        log::warn!(
            "--changed leaves outdated hosts alone: {names}. `tfleet status` says why, and --outdated takes them"
        );
    }
    Ok(())
}

pub fn of_hosts_worked_on(reader: &InputReader, course: &Course, receipts: &Receipts, hosts: &[&Host]) {
    if hosts.is_empty() {
        return;
    }
    let changed = reader.code_changed_since();
    if !changed.is_empty() {
        let files = first_few(&changed.iter().map(String::as_str).collect::<Vec<_>>());
        log::warn!(
            "{files} changed during the run, so hosts are outdated again; \
             if a step writes there, leave that out with `code = [\"!PATH\"]` on the step in {}",
            config::FILE
        );
    }
    let is_partly_done = |host: &Host| {
        course.extent(host, &reader.loaded.fleet) != Extent::Whole && !receipts.recorded_state(host).is_up_to_date()
    };
    if let Some(names) = names_where(hosts, is_partly_done) {
        log::info!("this run did only part of the work, so it does not make {names} current");
    }
}

fn names_where(hosts: &[&Host], is_wanted: impl Fn(&Host) -> bool) -> Option<String> {
    let wanted = Vec::from_iter(hosts.iter().copied().filter(|host| is_wanted(host)));
    (!wanted.is_empty()).then(|| first_few(&fleet::names(&wanted)))
}
