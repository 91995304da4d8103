//! A confirmed plan that is applied in stages: what it changes, and what each change has to wait for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tfleet_model::ResourceAddress;
use tfleet_model::graph::Graph;

use crate::changes::Change;

/// A unit's place in its rollout.
pub type UnitId = usize;

#[derive(Deserialize, Serialize)]
pub struct Staging {
    pub(crate) changes: Vec<ApprovedChange>,
    /// The Terraform actions that the plan invokes.
    pub(crate) invocations: BTreeSet<String>,
    pub(crate) graph: Graph,
    /// The instances that the plan leaves alone, by their block.
    pub(crate) unchanged: BTreeMap<String, Vec<ResourceAddress>>,
    /// The instances of the data sources that the `tfleet` output depends on, by their block.
    pub(crate) data_of_output: BTreeMap<String, Vec<ResourceAddress>>,
    /// The data sources that may give a host its address, and that only the apply can read.
    pub(crate) reads: Vec<Read>,
    pub(crate) changes_output: bool,
    /// 1 where a unit cannot wait, so that nothing may be applied before its batch. Otherwise 0.
    pub(crate) first_stage: usize,
}

#[derive(Deserialize, Serialize)]
pub struct ApprovedChange {
    pub change: Change,
    pub block: String,
    pub role: Role,
    pub timing: Timing,
    /// `-replace` or `replace_triggered_by` replaces it, which a partial plan would forget.
    pub is_forced: bool,
}

#[derive(Deserialize, Serialize)]
pub struct Read {
    pub address: ResourceAddress,
    pub block: String,
    pub timing: Timing,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub enum Role {
    /// One of a disrupted unit's objects, or a part that it is restarted for.
    Machine,
    NewMachine,
    /// A logical resource, such as a host.
    Declaration,
    Other,
}

/// When a change is applied. It names units and no batch, since batches are chosen as the rollout goes.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Timing {
    /// Once, with the last of these units. With none, before any batch.
    With(Vec<UnitId>),
    /// In every stage from the one by which the first of `any` and the last of `all` are applied, since later batches
    /// change it again.
    From { any: Vec<UnitId>, all: Vec<UnitId> },
    /// With each of two units, and in no stage between them.
    Twice(UnitId, UnitId),
    /// After the last batch.
    Last,
}

impl Timing {
    pub const FIRST: Self = Self::With(Vec::new());
    pub const THROUGHOUT: Self = Self::From {
        any: Vec::new(),
        all: Vec::new(),
    };
}
