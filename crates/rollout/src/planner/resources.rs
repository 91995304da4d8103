//! The resources of the confirmed plan, and which instance goes with which.
//!
//! Terraform's dependencies are between whole blocks. That the second volume is the second machine's shows only in
//! their values and their keys.

use std::net::IpAddr;

use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_base::maps::{QuickMap, QuickSet};
use tfleet_model::graph::Graph;
use tfleet_model::plan::{Plan, ResourceChange, ValueChange};
use tfleet_model::state::address::Address;
use tfleet_model::state::{Key, Mode};

use super::input::ResourceTypes;

pub struct PlannedResource<'a> {
    /// Its place in [`Resources::all`].
    pub id: usize,
    pub planned: &'a ResourceChange,
    pub block: String,
    pub is_declaration: bool,
    address: Address,
    /// Those of its modules, and then its own.
    keys: Vec<Key>,
    /// Every text among its present values.
    texts: QuickSet<&'a str>,
    /// Its id and its IP addresses, where no other instance of its block has them.
    marks: Vec<&'a str>,
}

pub struct Resources<'a> {
    pub all: Vec<PlannedResource<'a>>,
    pub graph: Graph,
    by_address: QuickMap<(&'a str, Option<&'a str>), usize>,
    by_block: QuickMap<String, Instances<'a>>,
}

/// The instances of one block, without the deposed ones, by each thing that they are looked up by.
#[derive(Default)]
struct Instances<'a> {
    ids: Vec<usize>,
    by_text: QuickMap<&'a str, Vec<usize>>,
    by_mark: QuickMap<&'a str, usize>,
    /// By each start of their keys, from the empty one on.
    by_keys: QuickMap<Vec<Key>, Vec<usize>>,
}

impl<'a> PlannedResource<'a> {
    pub fn name(&self) -> &'a str {
        &self.planned.address
    }

    pub fn change(&self) -> &'a ValueChange {
        &self.planned.change
    }

    /// Those of its modules count too.
    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    /// Whether it is a data source that only the apply can read.
    pub fn is_read(&self) -> bool {
        self.planned.mode == Mode::Data
    }

    fn own_id(&self) -> Option<&'a str> {
        self.change().before["id"].as_str().filter(|id| !id.is_empty())
    }

    /// How many of its keys are those of modules that `other` is in too.
    fn shared_keys(&self, other: &Self) -> usize {
        let modules = self.address.modules.iter().zip(&other.address.modules);
        let shared = modules.take_while(|(own, others)| own.name == others.name);
        shared.filter(|(own, _)| own.key.is_some()).count()
    }
}

impl<'a> Resources<'a> {
    pub fn of(plan: &'a Plan, mut graph: Graph, types: &ResourceTypes) -> Result<Self> {
        for stored in plan.prior_resources() {
            let block = stored["address"]
                .as_str()
                .unwrap_or_default()
                .parse::<Address>()?
                .block();
            graph.add(&block, json::strings_in(&stored["depends_on"]));
        }
        let mut resources = Self {
            all: Vec::new(),
            graph,
            by_address: QuickMap::default(),
            by_block: QuickMap::default(),
        };
        for (id, planned) in plan.resource_changes.iter().enumerate() {
            let address: Address = planned.address.parse()?;
            resources.add(PlannedResource {
                id,
                planned,
                block: address.block(),
                is_declaration: types.declarations.contains(&planned.kind),
                keys: address.keys(),
                address,
                texts: json::strings_in(&planned.change.before).collect(),
                marks: Vec::new(),
            });
        }
        resources.find_marks();
        Ok(resources)
    }

    fn add(&mut self, resource: PlannedResource<'a>) {
        let deposed = resource.planned.deposed.as_deref();
        self.by_address.insert((resource.name(), deposed), resource.id);
        if deposed.is_none() {
            let instances = self.by_block.entry(resource.block.clone()).or_default();
            instances.ids.push(resource.id);
            for &text in &resource.texts {
                instances.by_text.entry(text).or_default().push(resource.id);
            }
            for length in 0..=resource.keys.len() {
                instances
                    .by_keys
                    .entry(resource.keys[..length].to_vec())
                    .or_default()
                    .push(resource.id);
            }
        }
        self.all.push(resource);
    }

    fn find_marks(&mut self) {
        for instances in self.by_block.values_mut() {
            for &id in &instances.ids {
                let resource = &mut self.all[id];
                let own_id = resource.own_id();
                let addresses = resource
                    .texts
                    .iter()
                    .copied()
                    .filter(|text| text.parse::<IpAddr>().is_ok());
                resource.marks = addresses
                    .chain(own_id)
                    .filter(|mark| instances.by_text[mark].len() == 1)
                    .collect();
                instances.by_mark.extend(resource.marks.iter().map(|&mark| (mark, id)));
            }
        }
    }

    /// The object that is in use at an address.
    pub fn current_at(&self, address: &str) -> Option<&PlannedResource<'a>> {
        Some(&self.all[*self.by_address.get(&(address, None))?])
    }

    pub fn of_confirmed(&self, planned: &ResourceChange) -> &PlannedResource<'a> {
        &self.all[self.by_address[&(planned.address.as_str(), planned.deposed.as_deref())]]
    }

    pub fn changing(&self) -> impl Iterator<Item = &PlannedResource<'a>> {
        self.managed().filter(|it| !it.planned.is_empty())
    }

    pub fn managed(&self) -> impl Iterator<Item = &PlannedResource<'a>> {
        self.all.iter().filter(|it| !it.is_read())
    }

    /// Whether `user` depends on `block`, and not merely through the machines of another block.
    pub fn uses_itself<'b>(&self, user: &str, block: &str, mut machine_blocks: impl Iterator<Item = &'b str>) -> bool {
        let is_between = |other| self.graph.depends_on(user, other) && self.graph.depends_on(other, block);
        self.graph.depends_on(user, block) && !machine_blocks.any(is_between)
    }

    /// The instances of a block whose ids `resource` holds.
    pub fn named_by_id(&self, resource: &PlannedResource, block: &str) -> Vec<&PlannedResource<'a>> {
        let Some(instances) = self.by_block.get(block) else {
            return Vec::new();
        };
        let named =
            |&text: &&str| Some(&self.all[*instances.by_mark.get(text)?]).filter(|it| it.own_id() == Some(text));
        resource.texts.iter().filter_map(named).collect()
    }

    /// The resources that depend on it, and hold its id.
    pub fn naming_by_id(&self, resource: &PlannedResource) -> impl Iterator<Item = &PlannedResource<'a>> {
        let users = self
            .by_block
            .iter()
            .filter(|(block, _)| self.graph.depends_on(block, &resource.block));
        let holders = users.filter_map(|(_, instances)| instances.by_text.get(resource.own_id()?));
        holders.flatten().map(|&id| &self.all[id])
    }

    /// The instances of a block that `resource` goes with. Where nothing tells, that is all of them in its own instance
    /// of their module.
    pub fn counterparts(&self, resource: &PlannedResource, block: &str) -> Vec<&PlannedResource<'a>> {
        let Some(instances) = self.by_block.get(block) else {
            return Vec::new();
        };
        let shared = resource.shared_keys(&self.all[instances.ids[0]]);
        let in_same_module = &resource.keys[..shared];

        let mentioned = resource.texts.iter().filter_map(|text| instances.by_mark.get(text));
        let mentioning = resource
            .marks
            .iter()
            .filter_map(|mark| instances.by_text.get(mark))
            .flatten();
        let mut found: Vec<usize> = mentioned.chain(mentioning).copied().collect();
        found.retain(|&id| self.all[id].keys.starts_with(in_same_module));
        found.sort_unstable();
        found.dedup();
        if found.is_empty() {
            found = self.aligned(resource, instances, shared);
        }
        if found.is_empty() {
            found = instances.by_keys.get(in_same_module).cloned().unwrap_or_default();
        }
        found.into_iter().map(|id| &self.all[id]).collect()
    }

    /// Those with the same keys, past the `shared` ones. The first of two balancers does not go with the first of three
    /// backends, so an index says less than a name.
    fn aligned(&self, resource: &PlannedResource, instances: &Instances, shared: usize) -> Vec<usize> {
        let has_as_many = self
            .by_block
            .get(&resource.block)
            .is_some_and(|own| own.ids.len() == instances.ids.len());
        if !resource
            .keys
            .get(shared)
            .is_some_and(|key| has_as_many || matches!(key, Key::Name(_)))
        {
            return Vec::new();
        }
        let mut aligned = instances
            .by_keys
            .get(&resource.keys[..=shared])
            .cloned()
            .unwrap_or_default();
        aligned.retain(|&id| {
            self.all[id]
                .keys
                .iter()
                .zip(&resource.keys)
                .all(|(own, others)| own == others)
        });
        aligned
    }
}
