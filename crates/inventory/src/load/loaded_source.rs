//! What one state or document declares.

use tfleet_config::{Project, Source};
use tfleet_model::fleet::Declarations;

use super::StateKey;

/// What one state or document gives to the fleet.
#[derive(Clone)]
pub struct LoadedSource {
    pub declarations: Declarations,
    pub key: StateKey,
    /// False if a cache answered that the backend has not just vouched for.
    pub is_fresh: bool,
    /// It is what a plan will make of the state.
    pub(super) is_ahead: bool,
    pub(super) source_index: usize,
}

impl LoadedSource {
    pub fn source<'a>(&self, project: &'a Project) -> &'a Source {
        &project.sources()[self.source_index]
    }

    pub fn workspace(&self) -> &str {
        &self.key.workspace
    }
}
