//! Asks each host what it was built from, and compares. It changes nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_model::fleet::Host;
use tfleet_tools::tool::Runner;

use super::journal::Journal;
use super::receipt::{CurrentExports, InputReader, Ledger, Standing, State, UNMANAGED};
use super::step_targets;
use super::steps::{Assignment, Steps};

/// By the host's name. `timeout` is for each host's answer.
pub fn status(runner: &Runner, hosts: &[&Host], timeout: Duration) -> Result<BTreeMap<String, Standing>> {
    let (project, loaded) = (runner.project, runner.loaded);
    let steps = Steps::of(project)?;
    step_targets::refuse_unknown_groups(project, &steps.configure, &[loaded])?;
    let assignments = Assignment::of_each(&steps.configure, loaded)?;
    for assignment in &assignments {
        assignment.warn_if_idle();
    }
    let reader = InputReader::new(project, loaded, &steps.configure)?;
    let exports = CurrentExports::read(&reader)?;
    let ledger = Ledger::new(runner, Journal::of_project(project, loaded)?)?;
    let faults = ledger.survey(hosts, timeout)?;

    let mut standings = BTreeMap::new();
    for host in hosts {
        let mut standing = match faults.get(&*host.name) {
            Some(fault) => ledger
                .standing(host, |_| Vec::new())
                .overruled(State::Unreachable, fault),
            None => ledger.standing(host, |then| exports.changes(host, then)),
        };
        let has_no_step = !assignments
            .iter()
            .any(|assignment| assignment.runs_on(host, &loaded.fleet));
        if has_no_step && standing.state != State::Unfinished {
            standing = standing.overruled(State::Unmanaged, UNMANAGED);
        }
        standings.insert(host.name.to_string(), standing);
    }
    Ok(standings)
}
