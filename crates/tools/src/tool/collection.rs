//! What Puppet's collectors, or their like, got of other hosts' exports.

use std::collections::BTreeSet;
use std::sync::Arc;

use tfleet_model::fleet::Export;

/// What one host's collectors got in a step.
#[derive(Clone)]
pub struct Collection {
    pub exports: Vec<Export>,
    /// The hosts whose exports the step could not work out.
    pub left_out: Arc<BTreeSet<String>>,
}
