//! Whether a saved plan is for this state, as it is now.
//!
//! Terraform asks the same when it applies. By then the `before-destroy` steps have taken hosts out of service, and
//! it asks of the backend that the plan names, which need not be the one that tfleet reads.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tfleet_base::error::{At, ErrorKind, Result};
use tfleet_base::{bail, env, files, json, limits};
use tfleet_config::tfcode::BackendBlock;
use tfleet_config::{Project, tfcode};
use tfleet_inventory::load;
use tfleet_inventory::load::{WholeState, planned};
use tfleet_inventory::terraform::saved_plan::{Basis, LOCK_FILE, StateVersion};
use tfleet_model::state;
use tfleet_model::state::{Content, State, dynamic};

use crate::terraform::cli::SavedPlan;
use crate::terraform::workplace::Workplace;

pub const PLAN_AGAIN: &str = "make a new one with `tfleet plan --out FILE`, and review that";

pub fn check(project: &Project, workplace: &Workplace, saved: &SavedPlan) -> Result<()> {
    let opened = load::open_plan(&workplace.driver.folder, &saved.bytes);
    let basis = Basis::of(opened.as_ref().unwrap_or(&saved.bytes))?;
    refuse_missing_variables(workplace, basis.as_ref())?;
    let Some(basis) = basis else {
        return compare_objects(project, workplace, saved);
    };
    let workspace = &workplace.state.workspace;
    if basis.workspace != *workspace {
        bail!("the plan is for the workspace `{}`, and this is `{workspace}`", basis.workspace;
            "choose that one with --workspace, or {PLAN_AGAIN}");
    }
    let now: StateVersion = read_state(project, workplace, |whole| json::parse(whole.json))?;
    let then = &basis.state;
    let backend = BackendBlock::of_folder(&workplace.driver.working)?;
    // Before the first apply only the backend's settings tell one state from another.
    let is_elsewhere = if then.lineage.is_empty() {
        basis.backend.summary() != backend.summary()
    } else {
        basis.backend.contradicts(&backend)
    };
    if is_elsewhere {
        bail!("the plan is for another state, in {}, and this folder's is in {}",
            basis.backend.summary(), backend.summary(); "{PLAN_AGAIN}");
    }
    if !then.lineage.is_empty() && then.lineage != now.lineage {
        bail!("the plan is for another state than that of {}", workplace.site; "{PLAN_AGAIN}");
    }
    if then.serial != now.serial {
        bail!("the plan is stale: the state has changed since it was made"; "{PLAN_AGAIN}");
    }
    let lock_file = workplace.driver.working.dir.join(LOCK_FILE);
    let locked =
        locked_providers(&files::read_text_or_empty(&lock_file, limits::CONFIG_BYTES)?).at(lock_file.display())?;
    if basis
        .lock_file
        .as_deref()
        .map(locked_providers)
        .transpose()?
        .is_some_and(|then| then != locked)
    {
        bail!("the plan is stale: {LOCK_FILE} has changed since it was made"; "restore that file, or {PLAN_AGAIN}");
    }
    Ok(())
}

/// The version and the hashes of each.
fn locked_providers(lock_file: &str) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let tree = tfcode::parse(lock_file, &hcl::eval::Context::new())?;
    let pins = |block: &Value| {
        json::items(&block["hashes"])
            .iter()
            .chain([&block["version"]])
            .map(json::unquoted)
            .collect()
    };
    Ok(json::members(&tree["provider"])
        .map(|(name, block)| (name.clone(), pins(tfcode::single(block))))
        .collect())
}

/// A plan does not hold the values of ephemeral variables.
fn refuse_missing_variables(workplace: &Workplace, basis: Option<&Basis>) -> Result<()> {
    let driver = &workplace.driver;
    // It gives its inputs to the apply by itself.
    if driver.program.is_terragrunt() {
        return Ok(());
    }
    let cli_arguments = ["TF_CLI_ARGS", "TF_CLI_ARGS_apply"].map(env::var);
    if cli_arguments.iter().flatten().any(|line| line.contains("-var")) {
        return Ok(());
    }
    let declared = tfcode::declarations(&driver.working.dir)?;
    for (name, block) in &declared {
        let was_given = basis.is_some_and(|basis| basis.variables_to_repeat.contains(name));
        let is_needed = block["ephemeral"] == true && (was_given || block.get("default").is_none());
        if is_needed && !tfcode::assigned(&driver.folder, &declared)?.contains_key(name) {
            bail!("the variable `{name}` is ephemeral, so the plan does not hold it";
                "give it again, as TF_VAR_{name} or with `-- -var`");
        }
    }
    Ok(())
}

/// A plan that only OpenTofu can open does not tell which state it is for, but it does tell what that state held.
fn compare_objects(project: &Project, workplace: &Workplace, saved: &SavedPlan) -> Result<()> {
    let text = planned::state_before(&saved.plan)?;
    let Content::State(then) = state::read(&text)? else {
        bail!("the plan holds no state");
    };
    let (then, now) = (
        objects(&then)?,
        read_state(project, workplace, |whole| objects(whole.state))?,
    );
    if !then.keys().eq(now.keys()) {
        bail!("the plan is stale, or for another state: this one holds other resources than it did"; "{PLAN_AGAIN}");
    }
    if let Some((address, _)) = then.iter().find(|(address, then)| differs(then, &now[*address])) {
        bail!("the plan is stale: {address} has changed since it was made"; "{PLAN_AGAIN}");
    }
    Ok(())
}

/// The attributes of each managed object, by its address.
fn objects(state: &State) -> Result<BTreeMap<String, Value>> {
    let mut objects = BTreeMap::new();
    for (resource, instance) in state.managed() {
        let address = resource.address_of(instance);
        let attributes = instance.attributes().at(&address)?;
        objects.insert(
            address,
            attributes
                .into_iter()
                .map(|(name, it)| (name, dynamic::unwrap(it)))
                .collect(),
        );
    }
    Ok(objects)
}

/// A newer provider adds attributes and changes their types as it reads a state, so only what both have counts.
fn differs(then: &Value, now: &Value) -> bool {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => then
            .iter()
            .any(|(key, then)| now.get(key).is_some_and(|now| differs(then, now))),
        (Value::Array(then), Value::Array(now)) => {
            then.len() != now.len() || then.iter().zip(now).any(|(then, now)| differs(then, now))
        }
        _ => std::mem::discriminant(then) == std::mem::discriminant(now) && then != now,
    }
}

fn read_state<T: Default>(
    project: &Project,
    workplace: &Workplace,
    read: impl FnOnce(WholeState) -> Result<T>,
) -> Result<T> {
    match load::state_of(project, &workplace.root.source(), read) {
        Err(error) if error.kind == ErrorKind::NoState => Ok(T::default()),
        read => read,
    }
}
