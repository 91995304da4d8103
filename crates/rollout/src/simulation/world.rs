//! All that outlasts a run: the code, the state, the machines and what the clone has recorded.

use std::collections::{BTreeMap, BTreeSet};

use tfleet_model::HostName;

use super::terraform::{Code, Id, Instance, Kind, Operation, State, Verb};

/// The hosts of this block are configured with the machines of all the others.
pub const BALANCERS: &str = "lb";

#[derive(Clone, Default, PartialEq)]
pub struct FakeWorld {
    pub code: Code,
    /// Of the code that the steps run.
    pub release: u32,
    pub state: State,
    pub machines: BTreeMap<Id, Machine>,
    /// `Some` where the balancers collect what the others have published, instead of reading the fleet.
    pub exports: Option<Fleet>,
    /// The machines that a tool's server knows.
    pub enrolled: Fleet,
    /// The hosts that were drained or destroyed while they served, and have not been configured since.
    pub out_of_service: BTreeSet<HostName>,
    pub clone: CloneRecord,
}

/// Each host's machine, which may be gone.
pub type Fleet = BTreeMap<HostName, Id>;

#[derive(Clone, PartialEq)]
pub struct Machine {
    pub host: HostName,
    /// False if Terraform failed while it made it.
    pub has_booted: bool,
    /// From the first step until a drain has passed.
    pub may_serve: bool,
    pub receipt: Receipt,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Receipt {
    None,
    Withdrawn,
    Configured { release: u32, peers: Vec<Id> },
}

#[derive(Clone, Default, PartialEq)]
pub struct CloneRecord {
    pub taken_up: BTreeSet<HostName>,
    pub receipts: BTreeMap<Id, Receipt>,
}

impl FakeWorld {
    pub fn in_fresh_clone(&self) -> Self {
        Self {
            clone: CloneRecord::default(),
            ..self.clone()
        }
    }

    /// Code without declarations has its machines discovered.
    pub fn fleet(&self) -> Fleet {
        let mut fleet = Fleet::new();
        for (&instance, object) in &self.state.objects {
            match self.code.blocks[instance.0].kind {
                Kind::Declaration => fleet.insert(self.host_of(instance), object.input[0].unwrap()),
                Kind::Machine if self.declaration_of(instance).is_none() => {
                    fleet.insert(self.host_of(instance), object.id.unwrap())
                }
                _ => None,
            };
        }
        fleet
    }

    /// For a machine or its declaration.
    pub fn host_of(&self, (number, key): Instance) -> HostName {
        let mut block = &self.code.blocks[number];
        if block.kind == Kind::Declaration {
            block = &self.code.blocks[block.references[0].block];
        }
        format!("{}-{key}", block.name).into()
    }

    pub fn declaration_of(&self, (machines, key): Instance) -> Option<Instance> {
        let mut blocks = self.code.blocks.iter();
        let number = blocks.position(|it| it.kind == Kind::Declaration && it.references[0].block == machines)?;
        Some((number, key))
    }

    /// What a host would be configured with now.
    pub fn peers(&self, host: &HostName, fleet: &Fleet) -> Vec<Id> {
        if !host.starts_with(BALANCERS) {
            return Vec::new();
        }
        let known = self.exports.as_ref().unwrap_or(fleet).iter();
        let others = known.filter(|(name, _)| fleet.contains_key(*name) && !name.starts_with(BALANCERS));
        others.map(|(_, &id)| id).collect()
    }

    pub fn perform(&mut self, code: &Code, operation: Operation) {
        let (verb, instance) = operation;
        let old = self.state.id_of(instance);
        self.state.perform(code, operation);
        let (block, host) = (&code.blocks[instance.0], self.host_of(instance));
        let leaves_fleet = !block.versions.contains_key(&instance.1);
        if block.kind != Kind::Other && leaves_fleet {
            self.out_of_service.remove(&host);
        }
        if block.kind != Kind::Machine {
            return;
        }
        if verb == Verb::Create {
            let machine = Machine {
                host,
                has_booted: true,
                may_serve: false,
                receipt: Receipt::None,
            };
            self.machines.insert(self.state.id_of(instance).unwrap(), machine);
        } else if verb == Verb::Delete {
            let machine = self.machines.remove(&old.unwrap()).unwrap();
            if machine.may_serve && !leaves_fleet {
                self.out_of_service.insert(host);
            }
        }
    }

    /// What a creation that fails half way leaves.
    pub fn taint(&mut self, instance: Instance) {
        let object = self.state.objects.get_mut(&instance).unwrap();
        object.is_tainted = true;
        if let Some(machine) = self.machines.get_mut(&object.id.unwrap()) {
            machine.has_booted = false;
        }
    }

    pub fn write_receipt(&mut self, id: Id, receipt: Receipt) {
        let machine = self.machines.get_mut(&id).unwrap();
        self.clone.taken_up.remove(&machine.host);
        self.clone.receipts.insert(id, receipt.clone());
        machine.receipt = receipt;
    }

    /// The steps have passed on it.
    pub fn configure(&mut self, host: &HostName, fleet: &Fleet) {
        let (id, peers) = (fleet[host], self.peers(host, fleet));
        self.machines.get_mut(&id).unwrap().may_serve = true;
        self.out_of_service.remove(host);
        if let Some(exports) = &mut self.exports {
            exports.insert(host.clone(), id);
        }
        self.write_receipt(
            id,
            Receipt::Configured {
                release: self.release,
                peers,
            },
        );
    }
}
