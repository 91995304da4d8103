//! The resources of the confirmed plan, and which instance goes with which.
//!
//! Terraform's dependencies are between whole blocks. That the second volume is the second machine's shows only in
//! their values and their keys.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_inventory::declare::schema;
use tfleet_model::graph::Graph;
use tfleet_model::plan::{Plan, ResourceChange, ValueChange};
use tfleet_model::state::Key;
use tfleet_model::state::address::Address;

pub struct Resource<'a> {
    /// Its place in [`Resources::all`].
    pub id: usize,
    pub planned: &'a ResourceChange,
    pub address: Address,
    pub block: String,
    /// Every text among its present values.
    texts: HashSet<&'a str>,
    /// Its id and its IP addresses, where no other instance of its block has them.
    marks: Vec<&'a str>,
}

impl<'a> Resource<'a> {
    pub fn name(&self) -> &'a str {
        &self.planned.address
    }

    pub fn change(&self) -> &'a ValueChange {
        &self.planned.change
    }

    pub fn is_declaration(&self) -> bool {
        schema::resource_type(&self.planned.kind).is_some()
    }

    fn mentions(&self, other: &Self) -> bool {
        other.marks.iter().any(|mark| self.texts.contains(mark))
    }

    /// The keys of each, past the modules that both are in. `None` if they are in different instances of one.
    fn own_keys(&self, other: &Self) -> Option<[Vec<Key>; 2]> {
        let mut shared_keys = 0;
        let modules = self.address.modules.iter().zip(&other.address.modules);
        for (own, others) in modules.take_while(|(own, others)| own.name == others.name) {
            if own.key != others.key {
                return None;
            }
            shared_keys += usize::from(own.key.is_some());
        }
        Some([self, other].map(|it| it.address.keys().split_off(shared_keys)))
    }
}

pub struct Resources<'a> {
    pub all: Vec<Resource<'a>>,
    pub graph: Graph,
    by_name: HashMap<(&'a str, Option<&'a str>), usize>,
    /// Without the deposed ones.
    by_block: HashMap<String, Vec<usize>>,
}

impl<'a> Resources<'a> {
    pub fn of(plan: &'a Plan, mut graph: Graph) -> Result<Self> {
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
            by_name: HashMap::new(),
            by_block: HashMap::new(),
        };
        for (id, planned) in plan.managed_changes().enumerate() {
            let address: Address = planned.address.parse()?;
            let block = address.block();
            resources
                .by_name
                .insert((&planned.address, planned.deposed.as_deref()), id);
            if planned.deposed.is_none() {
                resources.by_block.entry(block.clone()).or_default().push(id);
            }
            resources.all.push(Resource {
                id,
                planned,
                address,
                block,
                texts: json::strings_in(&planned.change.before).collect(),
                marks: Vec::new(),
            });
        }
        resources.find_marks();
        Ok(resources)
    }

    fn find_marks(&mut self) {
        for ids in self.by_block.values() {
            let mut holders: HashMap<&str, usize> = HashMap::new();
            for &text in ids.iter().flat_map(|&id| &self.all[id].texts) {
                *holders.entry(text).or_default() += 1;
            }
            for &id in ids {
                let resource = &mut self.all[id];
                let own_id = resource.change().before["id"].as_str().filter(|id| !id.is_empty());
                let addresses = resource
                    .texts
                    .iter()
                    .copied()
                    .filter(|text| text.parse::<IpAddr>().is_ok());
                resource.marks = addresses.chain(own_id).filter(|mark| holders[mark] == 1).collect();
            }
        }
    }

    /// The same object in the confirmed plan, for one of any plan.
    pub fn find(&self, planned: &ResourceChange) -> Option<&Resource<'a>> {
        let id = self
            .by_name
            .get(&(planned.address.as_str(), planned.deposed.as_deref()))?;
        Some(&self.all[*id])
    }

    pub fn of_confirmed(&self, planned: &ResourceChange) -> &Resource<'a> {
        self.find(planned).expect("it is one of the confirmed plan's")
    }

    pub fn current(&self) -> impl Iterator<Item = &Resource<'a>> {
        self.all.iter().filter(|it| it.planned.deposed.is_none())
    }

    pub fn changing(&self) -> impl Iterator<Item = &Resource<'a>> {
        self.all.iter().filter(|it| !it.planned.is_empty())
    }

    pub fn in_block(&self, block: &str) -> Vec<&Resource<'a>> {
        let ids = self.by_block.get(block).into_iter().flatten();
        ids.map(|&id| &self.all[id]).collect()
    }

    /// The instances of a block that `resource` goes with. Where nothing tells, that is all of them.
    pub fn counterparts(&self, resource: &Resource, block: &str) -> Vec<&Resource<'a>> {
        let mut instances = self.in_block(block);
        let has_as_many = instances.len() == self.by_block.get(&resource.block).map_or(0, Vec::len);
        instances.retain(|it| resource.own_keys(it).is_some());
        let mut found = instances.clone();
        found.retain(|it| resource.mentions(it) || it.mentions(resource));
        if found.is_empty() {
            found = instances.clone();
            found.retain(|it| {
                resource
                    .own_keys(it)
                    .is_some_and(|keys| are_aligned(&keys, has_as_many))
            });
        }
        if found.is_empty() { instances } else { found }
    }
}

/// The first of two balancers does not go with the first of three backends, so an index says less than a name.
fn are_aligned([one, other]: &[Vec<Key>; 2], has_as_many: bool) -> bool {
    let is_telling = one
        .first()
        .is_some_and(|key| has_as_many || matches!(key, Key::Name(_)));
    is_telling && !other.is_empty() && one.iter().zip(other).all(|(own, others)| own == others)
}
