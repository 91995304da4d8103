//! Whether the hosts that a plan disrupts can be given their steps before the apply, or may go without.

use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_base::{bail, shell};

use crate::diff::Disruptions;
use crate::steps::preflight;
use crate::steps::step::{Assignment, Steps};
use crate::terraform::change::Change;

/// Checks what it can before the user is asked.
pub fn check(change: &Change, steps: &Steps, disruptions: &Disruptions) -> Result<()> {
    let (project, dead) = (change.options.project, change.options.dead);
    for name in dead {
        if disruptions.hosts.iter().any(|host| host.name == *name) {
            log::info!("{name} goes without any drain or before-destroy step, since --dead names it");
        } else {
            log::warn!("--dead names `{name}`, and the plan does not destroy, replace or restart such a host");
        }
    }
    for (steps, needs_end) in [
        (&steps.drain, false),
        (&steps.before_destroy, true),
        (&steps.after_destroy, true),
    ] {
        let own = disruptions
            .hosts
            .iter()
            .filter(|host| !needs_end || host.disruption.ends_machine());
        let names = Vec::from_iter(own.map(|host| host.name.as_str()).filter(|&name| !dead.contains(name)));
        let Some(first) = steps.first().filter(|_| !names.is_empty()) else {
            continue;
        };
        let Some(before) = &change.before else {
            bail!("{} cannot run for {}, since the fleet cannot be read", first.place, first_few(&names);
                "fix the fleet first, or go without those steps: {}", dead_flag(&names));
        };
        let steps = Assignment::of_each(steps, before)?;
        for step in &steps {
            step.warn_if_idle();
        }
        let hosts = Vec::from_iter(names.iter().filter_map(|&name| before.fleet.hosts.get(name)));
        preflight::check_steps(project, &before.fleet, &steps, &hosts)?;
    }
    Ok(())
}

pub fn dead_flag(names: &[&str]) -> String {
    format!("add `--dead {}`", shell::quote_for_reading(&names.join(",")))
}
