//! How an `up` goes on with one that has stopped half way, whichever clone that was in.

use std::collections::{BTreeMap, HashSet};

use tfleet_base::digest;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_config::Project;
use tfleet_inventory::declare::{identity, schema};
use tfleet_inventory::load;
use tfleet_inventory::terraform::arguments;
use tfleet_inventory::terraform::saved_plan::Basis;
use tfleet_model::ResourceAddress;
use tfleet_model::plan::{Cause, Plan, ResourceChange};

use super::cli::SavedPlan;
use super::workplace::Workplace;
use crate::team::OpenRollout;

pub struct Resume {
    open: OpenRollout,
    /// The fingerprint of each object in the state now, if the open rollout names any.
    ids: BTreeMap<ResourceAddress, Option<String>>,
}

impl Resume {
    pub fn new(project: &Project, workplace: &Workplace, open: Option<OpenRollout>) -> Result<Self> {
        let open = open.unwrap_or_default();
        if open.replaced.is_empty() && open.created.is_empty() {
            return Ok(Self {
                open,
                ids: BTreeMap::new(),
            });
        }
        let ids = match load::state_of(project, &workplace.root.source(), |whole| {
            identity::of_each_object(whole.state)
        }) {
            Err(error) if error.kind == ErrorKind::NoState => BTreeMap::new(),
            ids => ids?,
        };
        Ok(Self { open, ids })
    }

    pub fn began_with(&self, saved_plan: &[u8]) -> bool {
        self.open.saved_plan == Some(digest::fingerprint(saved_plan))
    }

    /// Less each `-replace` that is done, and would be done again.
    pub fn arguments(&self, given: &[String]) -> Vec<String> {
        arguments::without(given, |argument| {
            let done = argument
                .value
                .filter(|&address| argument.name == "replace" && self.is_replaced(address));
            done.inspect(|address| log::info!("{address} is left alone, since run {} has replaced it", self.open.run))
                .is_some()
        })
    }

    /// Those that make a plan for what is left of a saved one.
    pub fn arguments_for_rest(&self, workplace: &Workplace, saved: &SavedPlan) -> Result<Vec<String>> {
        let opened = load::open_plan(&workplace.driver.folder, &saved.bytes);
        let targets = Basis::of(opened.as_ref().unwrap_or(&saved.bytes))?
            .map(|it| it.targets)
            .unwrap_or_default();
        let to_replace = self.open.replaced.keys().filter(|address| !self.is_replaced(address));
        let mut arguments = Vec::from_iter(targets.iter().map(|address| format!("-target={address}")));
        arguments.extend(to_replace.map(|address| format!("-replace={address}")));
        Ok(arguments)
    }

    /// The fingerprints of the objects that the open rollout has made.
    pub fn made(&self) -> HashSet<String> {
        let now = |(address, before): (&ResourceAddress, &Option<String>)| {
            self.ids.get(address).filter(|&it| it != before)?.clone()
        };
        self.open.created.iter().filter_map(now).collect()
    }

    /// The open rollout once this plan begins. `saved_plan` is the file that the command was given.
    pub fn with(&self, project: &Project, plan: &Plan, saved_plan: Option<String>) -> OpenRollout {
        let as_it_is = |it: &ResourceChange| (it.address.clone(), identity::of_attributes(&it.change.before));
        let mut replaced = self.open.replaced.clone();
        replaced.retain(|address, _| self.is_replaced(address));
        replaced.extend(
            plan.current_changes()
                .filter(|it| it.cause() == Cause::Request)
                .map(as_it_is),
        );

        let mut created = BTreeMap::new();
        if project.settings().ssh.strict {
            let is_machine = |it: &&ResourceChange| it.change.creates() && schema::resource_type(&it.kind).is_none();
            created.extend(plan.current_changes().filter(is_machine).map(as_it_is));
            created.extend(self.open.created.clone());
        }
        OpenRollout {
            saved_plan,
            replaced,
            created,
            ..OpenRollout::default()
        }
    }

    fn is_replaced(&self, address: &str) -> bool {
        self.open
            .replaced
            .get(address)
            .is_some_and(|before| self.ids.get(address) != Some(before))
    }
}
