//! All that outlasts a run: the code, the state, the machines and the team's record.

use std::collections::{BTreeMap, BTreeSet};

use tfleet_model::HostName;

use super::project::BALANCERS;
use super::terraform::{Code, Id, Instance, Kind, Operation, State, Verb};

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
    /// The hosts that were taken out or destroyed while they served, and have not been put back since.
    pub out_of_service: BTreeSet<HostName>,
    /// The machines that are destroyed, and whose `after-destroy` steps have not run.
    pub not_cleaned_up: BTreeSet<Id>,
    pub record: TeamRecord,
}

/// Each host's machine, which may be gone.
pub type Fleet = BTreeMap<HostName, Id>;

#[derive(Clone, PartialEq)]
pub struct Machine {
    pub host: HostName,
    /// False if Terraform failed while it made it.
    pub has_booted: bool,
    /// It passes its checks, unless a fault has made it sick.
    pub is_installed: bool,
    /// Whether it is sent requests.
    pub is_in_pool: bool,
    pub receipt: Receipt,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Receipt {
    /// The release, and the machines of its peers.
    pub configured: Option<(u32, Vec<Id>)>,
    pub is_withdrawn: bool,
    pub mark: Option<Mark>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Changing,
    Drained,
}

#[derive(Clone, Default, PartialEq)]
pub struct TeamRecord {
    pub taken_up: BTreeSet<HostName>,
    pub queued: BTreeSet<HostName>,
    pub departures: BTreeSet<Id>,
    pub receipts: BTreeMap<Id, Receipt>,
}

impl FakeWorld {
    /// As another clone finds it under `store = "clone"`. Only the record knows which machines are still to be cleaned up.
    pub fn without_record(&self) -> Self {
        Self {
            record: TeamRecord::default(),
            not_cleaned_up: BTreeSet::new(),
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

    /// The machine that an operation stops or destroys.
    pub fn disrupted_by(&self, (verb, (block, key)): Operation) -> Option<Id> {
        match self.code.blocks[block].kind {
            Kind::Machine if verb != Verb::Create => self.state.id_of((block, key)),
            // A disk's machine is in the block after it.
            Kind::Disk if verb != Verb::Create => self.state.id_of((block + 1, key)),
            _ => None,
        }
    }

    pub fn perform(&mut self, code: &Code, operation: Operation) {
        let (verb, instance) = operation;
        let old = self.state.id_of(instance);
        self.state.perform(code, operation);
        let (block, host) = (&code.blocks[instance.0], self.host_of(instance));
        let leaves_fleet = !block.versions.contains_key(&instance.1);
        if matches!(block.kind, Kind::Machine | Kind::Declaration) && leaves_fleet {
            self.out_of_service.remove(&host);
        }
        if block.kind != Kind::Machine {
            return;
        }
        if verb == Verb::Create {
            let machine = Machine {
                host,
                has_booted: true,
                is_installed: false,
                is_in_pool: false,
                receipt: Receipt::default(),
            };
            self.machines.insert(self.state.id_of(instance).unwrap(), machine);
        } else if verb == Verb::Delete {
            let machine = self.machines.remove(&old.unwrap()).unwrap();

            if machine.is_in_pool && !leaves_fleet {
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

    pub fn edit_receipt(&mut self, id: Id, edit: impl FnOnce(&mut Receipt)) {
        let receipt = &mut self.machines.get_mut(&id).unwrap().receipt;
        edit(receipt);
        self.record.receipts.insert(id, receipt.clone());
    }

    pub fn set_in_pool(&mut self, id: Id, is_in_pool: bool) {
        let machine = self.machines.get_mut(&id).unwrap();
        if is_in_pool {
            self.out_of_service.remove(&machine.host);
        } else if machine.is_in_pool {
            self.out_of_service.insert(machine.host.clone());
        }
        machine.is_in_pool = is_in_pool;
    }

    /// The steps have passed on it. Returns what it is built from now.
    pub fn configure(&mut self, host: &HostName, fleet: &Fleet) -> (u32, Vec<Id>) {
        let peers = self.peers(host, fleet);
        self.machines.get_mut(&fleet[host]).unwrap().is_installed = true;
        if let Some(exports) = &mut self.exports {
            exports.insert(host.clone(), fleet[host]);
        }
        (self.release, peers)
    }
}
