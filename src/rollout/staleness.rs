//! Whether a saved plan is for this state, as it is now.
//!
//! Terraform asks the same when it applies. By then the `before-destroy` steps have taken hosts out of service, and
//! it asks of the backend that the plan names, which need not be the one that tfleet reads.

use super::planner::SavedPlan;
use super::workplace::Workplace;
use crate::base::error::{ErrorKind, Result, bail, error};
use crate::base::json;
use crate::config::Project;
use crate::declare::identity;
use crate::load;
use crate::load::{WholeState, planned};
use crate::state;
use crate::state::Content;
use crate::terraform::saved_plan::{Basis, StateVersion};
use crate::tfcode::BackendBlock;

const PLAN_AGAIN: &str = "make a new one with `tfleet plan --out FILE`, and review that";

pub fn check(project: &Project, workplace: &Workplace, saved: &SavedPlan) -> Result<()> {
    let Some(basis) = Basis::of(&saved.bytes)? else {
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
    Ok(())
}

/// An encrypted plan does not tell which state it is for, but it does tell what that state held.
fn compare_objects(project: &Project, workplace: &Workplace, saved: &SavedPlan) -> Result<()> {
    let text = planned::state_before(&saved.plan)?;
    let Content::State(then) = state::read(&text)? else {
        bail!("the plan holds no state");
    };
    if identity::of_each_object(&then)?
        == read_state(project, workplace, |whole| identity::of_each_object(whole.state))?
    {
        return Ok(());
    }
    Err(error!("the plan is stale, or for another state: this one holds other resources than it did"; "{PLAN_AGAIN}"))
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
