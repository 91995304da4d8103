//! The root outputs that a source hands to its hosts as vars.

use std::sync::Arc;

use tfleet_base::error::{At, Result};
use tfleet_base::glob::Glob;
use tfleet_model::OUTPUT;
use tfleet_model::fleet::{DISCOVERED_PRIORITY, Layers, Origin, Sensitivity};
use tfleet_model::state::State;

use super::builder::marked_entry;

/// How the origin of such a var starts.
pub const PLACE: &str = "output.";

/// The `tfleet` output is the fleet itself, so no glob takes it.
pub fn is_chosen(name: &str, patterns: &[impl AsRef<str>]) -> bool {
    name != OUTPUT && patterns.iter().any(|pattern| Glob::new(pattern.as_ref()).matches(name))
}

pub fn as_vars(state: &State, patterns: &[String], source: &Arc<str>) -> Result<Layers> {
    let mut vars = Layers::default();
    for (name, output) in state.outputs.iter().filter(|(name, _)| is_chosen(name, patterns)) {
        let origin = Origin::new(source, format!("{PLACE}{name}"));
        // Like what discovery copies, it gives way to what is declared for the host.
        let priority = DISCOVERED_PRIORITY - 1;
        let (value, sensitivity) = (output.value().at(&origin)?, Sensitivity::marked_if(output.sensitive));
        vars.push(marked_entry(name.clone(), value, &origin, priority, sensitivity));
    }
    Ok(vars)
}
