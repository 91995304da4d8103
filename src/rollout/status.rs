//! Asks each host what it was built from, and compares. It changes nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_model::fleet::Host;
use tfleet_tools::tool::StepContext;

use super::receipt::{CurrentExports, HostState, HostStatus, InputReader, Receipts, UNMANAGED};
use super::receipt_cache::ReceiptCache;
use super::step_targets;
use super::steps::{Assignment, Steps};

/// By the host's name. `timeout` is for each host's answer.
pub fn status(context: &StepContext, hosts: &[&Host], timeout: Duration) -> Result<BTreeMap<String, HostStatus>> {
    let (project, loaded) = (context.project, context.loaded);
    let steps = Steps::of(project)?;
    step_targets::refuse_unknown_groups(project, &steps.configure, &[loaded])?;
    let assignments = Assignment::of_each(&steps.configure, loaded)?;
    for assignment in &assignments {
        assignment.warn_if_idle();
    }
    let reader = InputReader::new(project, loaded, &steps.configure)?;
    let exports = CurrentExports::read(&reader)?;
    let receipts = Receipts::new(context, ReceiptCache::of_project(project, loaded)?)?;
    let errors = receipts.probe(hosts, timeout)?;

    let mut statuses = BTreeMap::new();
    for host in hosts {
        let mut status = match errors.get(&*host.name) {
            Some(error) => receipts
                .status(host, |_| Vec::new())
                .overruled(HostState::Unreachable, error),
            None => receipts.status(host, |then| exports.changes(host, then)),
        };
        let has_no_step = !assignments
            .iter()
            .any(|assignment| assignment.runs_on(host, &loaded.fleet));
        if has_no_step && status.state != HostState::Unfinished {
            status = status.overruled(HostState::Unmanaged, UNMANAGED);
        }
        statuses.insert(host.name.to_string(), status);
    }
    Ok(statuses)
}
