//! The `before-destroy` steps: they run on the hosts that a plan destroys or replaces, in the fleet as it is.

use std::collections::BTreeSet;

use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_base::{bail, shell};
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_model::HostName;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::Results;
use tfleet_process as process;
use tfleet_tools::tool::StepContext;

use crate::receipt::{AttemptStatus, Receipts, Verdict};
use crate::steps::pipeline::Pipeline;
use crate::steps::preflight;
use crate::steps::step::{Assignment, Step};

/// Checks what it can before the user is asked.
pub fn check(
    project: &Project,
    before: Option<&Loaded>,
    steps: &[Step],
    leaving: &BTreeSet<&str>,
    dead: &BTreeSet<HostName>,
) -> Result<()> {
    for name in dead {
        if leaving.contains(name.as_str()) {
            log::info!("{name} goes without any before-destroy step, since --dead names it");
        } else {
            log::warn!("--dead names `{name}`, and the plan neither destroys nor replaces such a host");
        }
    }
    let names = Vec::from_iter(leaving.iter().copied().filter(|&name| !dead.contains(name)));
    if steps.is_empty() || names.is_empty() {
        return Ok(());
    }
    let Some(before) = before else {
        bail!("the before-destroy steps cannot run on {}, since the fleet cannot be read", first_few(&names);
            "fix the fleet first, or go without them: {}", dead_flag(&names));
    };
    let steps = Assignment::of_each(steps, before)?;
    for step in &steps {
        step.warn_if_idle();
    }
    let hosts = Vec::from_iter(names.iter().filter_map(|&name| before.fleet.hosts.get(name)));
    preflight::check_steps(project, &before.fleet, &steps, &hosts)
}

pub fn dead_flag(names: &[&str]) -> String {
    format!("add `--dead {}`", shell::quote_for_reading(&names.join(",")))
}

pub(super) fn run(context: &StepContext, receipts: &Receipts, steps: &[Step], hosts: &[&Host]) -> Result<Results> {
    let steps = Assignment::of_each(steps, context.loaded)?;
    let pipeline = Pipeline {
        context,
        hosts,
        is_selection: true,
        others: &receipts.others(&BTreeSet::new()),
        is_dry_run: false,
    };
    // If the apply fails, a drained host is still there, and must be configured again.
    let mut touched = hosts.to_vec();
    touched.retain(|host| steps.iter().any(|step| step.runs_on(host, &context.loaded.fleet)));
    let mut results = Results::from_iter(receipts.withdraw(&touched, &AttemptStatus::Drained)?);
    for step in &steps {
        pipeline.run(step, &mut results)?;
    }
    // A later rolling update must tell the hosts that may still serve from those that are out of service.
    let mut failures = Vec::new();
    for &host in &touched {
        if let Some(result) = results.of(&host.name).filter(|it| it.last.has_failed()) {
            let step = result.last.step.clone();
            failures.push((host, Verdict::Stopped(AttemptStatus::Failed { step })));
        }
    }
    if !failures.is_empty() && !process::interrupted() {
        results.extend(receipts.record(failures)?);
    }
    Ok(results)
}
