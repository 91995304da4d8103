//! A plan that stands in for one state.

use std::collections::HashSet;

use tfleet_model::plan::Plan;

use crate::load::StateKey;

/// What stands in for a state, and for the files that the apply will write.
pub struct PlannedState<'a> {
    pub(super) key: &'a StateKey,
    pub(super) plan: &'a Plan,
    pub(super) side: Side<'a>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side<'a> {
    Before,
    /// The same where only the state itself has the present fleet.
    AsStored,
    /// With the data sources that list machines, and that are read only during the apply.
    After(&'a [&'a str]),
    /// With only the changes to these resources applied.
    Between(&'a HashSet<&'a str>),
}

impl PlannedState<'_> {
    /// Whether some or all of the plan counts as applied.
    pub fn is_ahead(&self) -> bool {
        matches!(self.side, Side::After(_) | Side::Between(_))
    }
}
