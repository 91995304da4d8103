//! What the engine asked of the fake Terraform and what that answered, to be played again with a real one.

use std::collections::BTreeSet;

use tfleet_model::graph::Graph;

use crate::changes::Changes;
use crate::request::PlanRequest;

pub struct Transcript {
    /// The code that the state was applied from, as HCL.
    pub earlier_code: String,
    pub code: String,
    pub graph: Graph,
    pub calls: Vec<PlanCall>,
}

pub struct PlanCall {
    pub targets: BTreeSet<String>,
    pub changes: BTreeSet<String>,
    pub is_applied: bool,
}

impl PlanCall {
    pub(super) fn new(request: &PlanRequest, changes: &Changes) -> Self {
        Self {
            targets: request.targets.clone(),
            changes: Self::describe(changes),
            is_applied: false,
        }
    }

    /// Each change's verb and address.
    pub fn describe(changes: &Changes) -> BTreeSet<String> {
        changes
            .resources
            .iter()
            .map(|it| format!("{} {}", it.verb(), it.address))
            .collect()
    }
}
