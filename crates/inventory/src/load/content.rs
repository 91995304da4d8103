//! What an opened source declares, and which machine each of its hosts is.

use std::cell::OnceCell;
use std::sync::Arc;

use tfleet_base::error::{At, Error, Result};
use tfleet_base::stage::Stage;
use tfleet_base::wording::count;
use tfleet_config::settings::Discovery;
use tfleet_config::{Project, Source};
use tfleet_model::fleet::Declarations;
use tfleet_model::state::State;

use super::needs::Identify;
use super::open::Opened;
use crate::declare::cloud::{AddressHolder, MachineTypes, missed};
use crate::declare::interpolations::Interpolations;
use crate::declare::written::WritableSources;
use crate::declare::{StateDeclarations, cloud, file, identity, outputs};

pub struct Declarer<'a> {
    label: Arc<str>,
    discovery: &'a Discovery,
    always_discovers: bool,
    /// Those that the source takes as vars.
    outputs: &'a [String],
    pub writable: WritableSources,
    machine_types: OnceCell<Result<MachineTypes>>,
}

impl<'a> Declarer<'a> {
    pub fn new(project: &'a Project, source: &'a Source, label: Arc<str>) -> Self {
        Self {
            label,
            discovery: &project.settings().discovery,
            always_discovers: project.always_discovers(),
            outputs: &source.outputs,
            writable: WritableSources::of(project, source),
            machine_types: OnceCell::new(),
        }
    }

    /// Built on first use, since a read that discovers nothing needs none.
    pub fn machine_types(&self) -> Result<&MachineTypes> {
        let types = self.machine_types.get_or_init(|| MachineTypes::new(self.discovery));
        types.as_ref().map_err(Error::clone)
    }

    pub(super) fn declare(&self, opened: &Opened, identify: Identify) -> Result<Declarations> {
        self.declare_with(opened, identify, &Interpolations::default())
    }

    /// `stale` are the values that the state's written sources have wrong.
    pub(super) fn declare_with(
        &self,
        opened: &Opened,
        identify: Identify,
        stale: &Interpolations,
    ) -> Result<Declarations> {
        let _stage = Stage::start(format!("finding the hosts in {}", self.label));
        match opened {
            Opened::State { state, .. } => self.declare_state(state, identify, stale),
            Opened::Document(text) => file::read(text, &self.label),
        }
    }

    fn declare_state(&self, state: &State, identify: Identify, stale: &Interpolations) -> Result<Declarations> {
        let mut declared = StateDeclarations::read(state, &self.label)?;
        declared.add_written(|into| self.writable.read(state, &self.label, stale, into))?;
        let discovers = self.always_discovers || declared.is_silent();
        let machines = if discovers {
            cloud::machines(state, self.machine_types()?).at(&self.label)?
        } else {
            Vec::new()
        };
        match identify {
            Identify::No => {}
            Identify::FromState if declared.hosts.is_empty() => {}
            Identify::FromState => {
                let holders = if discovers {
                    machines.iter().map(AddressHolder::of).collect()
                } else {
                    cloud::address_holders(state, self.machine_types()?).at(&self.label)?
                };
                let others = identity::by_address(&mut declared.hosts, &holders).at(&self.label)?;

                identity::by_any_attribute(state, others).at(&self.label)?;
            }
            Identify::FromCache(identities) => identity::recall(identities, &mut declared.hosts)?,
        }
        log::trace!("{} has {}", self.label, count(declared.hosts.len(), "host declaration"));

        let mut declarations = declared.into_declarations();
        declarations.lineage = state.lineage.as_deref().filter(|id| !id.is_empty()).map(Into::into);
        declarations.serial = state.serial;
        declarations.is_state = true;
        declarations.common_vars = outputs::as_vars(state, self.outputs, &self.label)?;
        if discovers {
            let table = self.machine_types()?;
            declarations.notes = missed::unlisted_groups(state, table, &machines);
            declarations
                .notes
                .extend(machines.iter().filter_map(|it| it.login_error.clone()));
            if machines.is_empty() {
                declarations.notes_if_empty = missed::advice(state, table).at(&self.label)?;
            }
            log::debug!("discovery found {} in {}", count(machines.len(), "machine"), self.label);
            let discovered = cloud::hosts(&machines, self.discovery, &self.label)?;
            declarations.hosts.extend(discovered.into_iter().map(Box::new));
        }
        Ok(declarations)
    }
}
