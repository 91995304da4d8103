//! Plans with targets, and applies one operation at a time.

use std::collections::{BTreeMap, BTreeSet};

use super::code::{Code, Instance, Instances};

pub type Id = u32;

/// `None` is unknown until the apply.
type Ids = Vec<Option<Id>>;

#[derive(Clone, Default, PartialEq)]
pub struct State {
    pub objects: BTreeMap<Instance, Object>,
    last_id: Id,
}

#[derive(Clone, PartialEq)]
pub struct Object {
    /// `None` in a plan that creates it.
    pub id: Option<Id>,
    pub version: u32,
    pub size: u32,
    pub triggers: Ids,
    pub input: Ids,
    pub is_tainted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Create,
    Update,
    Delete,
}

pub type Operation = (Verb, Instance);

#[derive(Clone)]
pub struct Plan {
    /// As it was when the plan was made.
    pub code: Code,
    pub instances: BTreeMap<Instance, Planned>,
}

#[derive(Clone)]
pub struct Planned {
    pub before: Option<Object>,
    pub after: Option<Object>,
}

impl Planned {
    pub fn verbs(&self) -> &'static [Verb] {
        match (&self.before, &self.after) {
            (None, _) => &[Verb::Create],
            (_, None) => &[Verb::Delete],
            (Some(before), Some(after)) if before.id != after.id => &[Verb::Delete, Verb::Create],
            (before, after) if before != after => &[Verb::Update],
            _ => &[],
        }
    }
}

impl Plan {
    pub fn new(code: &Code, state: &State, targets: &BTreeSet<String>) -> Self {
        let mut instances: BTreeMap<Instance, Planned> = BTreeMap::new();
        for instance in targeted(code, state, targets) {
            let before = state.objects.get(&instance).cloned();
            let mut after = desired(code, state, instance, |other| match instances.get(&other) {
                Some(planned) => Some(planned.after.as_ref()?.id),
                None => Some(state.objects.get(&other)?.id),
            });
            if let (Some(before), Some(after)) = (&before, &mut after)
                && !before.is_tainted
                && (before.version, &before.triggers) == (after.version, &after.triggers)
            {
                after.id = before.id;
            }
            instances.insert(instance, Planned { before, after });
        }
        Self {
            code: code.clone(),
            instances,
        }
    }

    /// In an order that Terraform may take: what depends on an object is destroyed before it, and created after it.
    pub fn operations(&self) -> Vec<Operation> {
        let mut all = Vec::new();
        for (&instance, planned) in &self.instances {
            all.extend(planned.verbs().iter().map(|&verb| (verb, instance)));
        }
        let (mut operations, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|(verb, _)| *verb == Verb::Delete);
        operations.reverse();
        operations.extend(others);
        operations
    }
}

impl State {
    pub fn id_of(&self, instance: Instance) -> Option<Id> {
        self.objects.get(&instance)?.id
    }

    pub fn perform(&mut self, code: &Code, (verb, instance): Operation) {
        if verb == Verb::Delete {
            self.objects.remove(&instance);
            return;
        }
        let mut object = desired(code, self, instance, |other| Some(self.objects.get(&other)?.id)).unwrap();
        object.id = self.id_of(instance).or_else(|| {
            self.last_id += 1;
            Some(self.last_id)
        });
        self.objects.insert(instance, object);
    }
}

/// A block that a target names gives only the instances that are named. Any other gives all, if one that is in the
/// plan depends on it.
fn targeted(code: &Code, state: &State, targets: &BTreeSet<String>) -> BTreeSet<Instance> {
    let mut is_needed = vec![targets.is_empty(); code.blocks.len()];
    let mut instances = BTreeSet::new();
    for (number, block) in code.blocks.iter().enumerate().rev() {
        let start = format!("{}[", block.address());
        let is_named = targets.iter().any(|target| target.starts_with(&start));
        if !is_named && !is_needed[number] {
            continue;
        }
        for reference in &block.references {
            is_needed[reference.block] = true;
        }
        let all = instances_of(code, state, number).into_iter();
        instances.extend(all.filter(|&instance| !is_named || targets.contains(&code.address(instance))));
    }
    instances
}

/// `None` if the code no longer has the instance. `id_of` gives `None` for one that does not exist.
fn desired(
    code: &Code,
    state: &State,
    (number, key): Instance,
    id_of: impl Fn(Instance) -> Option<Option<Id>>,
) -> Option<Object> {
    let block = &code.blocks[number];
    let mut object = Object {
        id: None,
        version: *block.versions.get(&key)?,
        size: block.size,
        triggers: Vec::new(),
        input: Vec::new(),
        is_tainted: false,
    };
    for reference in &block.references {
        // An instance that the code has lost is still listed until a plan takes it in.
        let keys = instances_of(code, state, reference.block)
            .into_iter()
            .map(|(_, key)| key);
        let keys = keys.filter(|&other| reference.instances == Instances::All || other == key);
        let ids = if reference.replaces {
            &mut object.triggers
        } else {
            &mut object.input
        };
        ids.extend(keys.filter_map(|other| id_of((reference.block, other))));
    }
    Some(object)
}

fn instances_of(code: &Code, state: &State, block: usize) -> BTreeSet<Instance> {
    let stored = state.objects.keys().copied().filter(|(own, _)| *own == block);
    code.blocks[block]
        .versions
        .keys()
        .map(|&key| (block, key))
        .chain(stored)
        .collect()
}
