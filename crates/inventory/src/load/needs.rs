//! What a command asks of a read of the fleet.

use serde_json::value::RawValue;

use super::planned::PlannedState;

/// What a command needs beyond the fleet itself.
#[derive(Clone, Copy, Default)]
pub struct Needs<'a> {
    /// Which machine each host is. It costs a parse of every resource.
    pub identities: bool,
    /// A source with no state yet is an empty one, as it is before the first `up`.
    pub may_be_new: bool,
    /// Hosts that are in the fleet whether or not a source declares them.
    pub named: &'a [String],
    /// Read a plan's outcome in place of its state.
    pub planned: Option<&'a PlannedState<'a>>,
}

impl Needs<'_> {
    /// For a command that connects to hosts.
    pub const SSH: Self = Self {
        identities: true,
        may_be_new: false,
        named: &[],
        planned: None,
    };
}

/// Whether and how each declared host is told which machine it is.
#[derive(Clone, Copy)]
pub enum Identify<'a> {
    No,
    FromState,

    FromCache(&'a RawValue),
}
