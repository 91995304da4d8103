//! How a plan will roll. `plan` prints it, and `up` shows it before it asks.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Schedule {
    /// The resources that are applied before any batch.
    pub first: Vec<String>,
    /// The hosts of each batch of machines.
    pub batches: Vec<Vec<String>>,
    /// The resources that are applied after the last batch.
    pub last: Vec<String>,
    /// Each host that is taken out of service for a while, or for good.
    pub disruptions: BTreeMap<String, HostDisruption>,
    /// The hosts that a `watch` has configured before the turn of their own machines.
    pub brought_forward: Vec<String>,
    /// What would stop it, if all stays as it is.
    pub blocked: Vec<String>,
}

#[derive(Serialize)]
pub struct HostDisruption {
    pub action: DisruptionKind,
    /// The name and the rule of each that holds it.
    pub budgets: Vec<String>,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DisruptionKind {
    Replace,
    Restart,
    Destroy,
    Reconfigure,
}

impl DisruptionKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Replace => "replace",
            Self::Restart => "restart",
            Self::Destroy => "destroy",
            Self::Reconfigure => "reconfigure",
        }
    }
}
