//! Destroys what Terraform made.

use tfleet_base::error::Result;
use tfleet_inventory::load::{Loaded, Needs};
use tfleet_inventory::terraform::Goal;
use tfleet_model::fleet::Host;
use tfleet_tools::ssh::Connector;
use tfleet_tools::tool::events::Results;
use tfleet_tools::tool::{Consent, StepContext};
use tfleet_tools::toolset;

use super::change::{Change, ChangeOptions};
use super::drain::Drain;
use super::receipt_cache::ReceiptCache;
use super::step_targets;
use super::steps::Steps;

/// Destroys, and forgets the keys and the progress of the hosts that are gone.
pub fn down(options: &ChangeOptions, consent: Consent) -> Result<()> {
    let project = options.project;
    let steps = Steps::of(project)?;
    let change = Change::new(options, Goal::Destroy, &steps)?;
    let diff = change.diff_of_destroy(&steps)?;
    if let Some(before) = change.before.as_ref().filter(|_| !diff.leaving().is_empty()) {
        step_targets::refuse_unknown_groups(project, &steps.before_destroy, &[before])?;
    }
    let drain = Drain::of_plan(options, &change, &diff, &steps.before_destroy);
    let drain = drain.map_err(|error| error.further_hint("nothing was applied"))?;
    change.show(&diff);
    change.confirm()?;
    if let Some(drain) = drain {
        drain.run()?;
    }
    change.apply()?;

    let Some(before) = &change.before else { return Ok(()) };
    let mut after = toolset::load_fleet(
        project,
        Needs {
            may_be_new: true,
            ..Needs::SSH
        },
    )?;
    let is_gone = |host: &&Host| !after.fleet.has_host(&host.name);
    let gone: Vec<&Host> = before.fleet.hosts.values().filter(is_gone).collect();
    let mut cache = ReceiptCache::open(project, &change.workplace.state)?;
    cache.forget_departed(&after.fleet);
    cache.save()?;

    let given_for = &gone.iter().map(|host| host.name.to_string()).collect();
    let updated = update_servers(options, before, &mut after, Consent { given_for, ..consent });
    // Only now, since a server that has left the fleet is known by its host key.
    Connector::new(project, &before.fleet).forget(&gone)?;
    updated.map_err(|error| error.further_hint("the machines are destroyed"))
}

fn update_servers(options: &ChangeOptions, before: &Loaded, after: &mut Loaded, consent: Consent) -> Result<()> {
    if toolset::has_server(options.project, after) {
        toolset::prepare_to_connect(options.project, after, None)?;
    }
    let context = |loaded| StepContext {
        consent,
        ..StepContext::new(options.project, loaded, options.parallelism, options.report)
    };
    let failures = toolset::update_servers(&context(after), Some(&context(before)))?;
    if failures.is_empty() {
        return Ok(());
    }
    Results::from_iter(failures).conclude(options.report)
}
