//! The quick ways to read a large local state: from its copy while it has not changed, and else condensed.
//!
//! Unlike a remote state's, this copy is only for speed, and never stands in for the file. Whatever goes wrong here
//! leaves the state to the plain way of reading, which reports a fault at its place in the file.

use std::sync::LazyLock;

use tfleet_backend::LargeFile;
use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_base::parallel::both;
use tfleet_base::stage::Stage;
use tfleet_model::fleet::Declarations;
use tfleet_model::state;
use tfleet_model::state::{Condensed, Kept, KeptAttributes, State, StateFormat};

use super::content::Identify;
use super::copy::{CopyFile, CopyHeader, StateCopy};
use super::open::Opened;
use super::reader::Reader;
use crate::declare::cloud::MachineTypes;
use crate::declare::schema::{RESOURCE_TYPES, Subject};
use crate::declare::{OUTPUT, extract, identity};

struct LargeState<'a> {
    reader: &'a Reader<'a>,
    file: LargeFile<'a>,
    copy: CopyFile<'a>,
    selection: String,
    identify: Identify<'a>,
}

/// Which attributes of the machines a read takes.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// For a state that declares its hosts: enough to tell, if that is asked, which machine has a host's IP address.
    Addresses,
    Discovery,
    Everything,
}

impl Reader<'_> {
    pub(super) fn declare_large_state(&self, identify: Identify) -> Option<Declarations> {
        let path = self.source.local_file(&self.workspace)?;
        let copy = CopyFile::of_local_state(self.project, &path);
        // A backup needs every byte.
        let may_condense = self.must_be_state() && self.backup_path().is_none();
        let Some(file) = LargeFile::open(&path).filter(|_| may_condense) else {
            // A state that was destroyed or deleted must not leave its secrets in the copy.
            let _ = copy.clear();
            return None;
        };
        let large = LargeState {
            reader: self,
            file,
            copy,
            // Where hosts are declared, the copy lacks the machines that `--discover` would need.
            selection: format!("{} {}", self.selection(), self.project.always_discovers()),
            identify,
        };
        if let Some(declarations) = large.declare_from_copy() {
            log::debug!("{} has not changed, so it is read from the copy", self.label);
            return Some(declarations);
        }
        let declarations = large.declare_from_file();
        if declarations.is_none() {
            // The state may now be encrypted, with a key that we lack.
            let _ = large.copy.clear();
        }
        declarations
    }
}

impl LargeState<'_> {
    fn declare_from_copy(&self) -> Option<Declarations> {
        let file = &self.file;
        let revision = self.copy.revision().filter(|revision| file.may_have(revision))?;
        // The file is hashed while the copy is loaded and parsed.
        let is_unchanged = LazyLock::new(|| file.revision().is_ok_and(|now| now == revision));
        let declare = || {
            let StateCopy { header, content, .. } = self.copy.load().ok()??;
            // Another tfleet may have replaced it meanwhile.
            if header.revision.as_ref() != Some(&revision) || header.selection != self.selection {
                return None;
            }
            let declare = |opened: Opened| self.reader.declare(&opened, header.identify(self.identify));
            let declared = self
                .reader
                .open(&content, |opened| is_unchanged.then(|| declare(opened)).transpose());
            declared.ok()?
        };
        both(|| *is_unchanged, declare).1
    }

    fn declare_from_file(&self) -> Option<Declarations> {
        match self.declare_condensed(self.likely_need())? {
            Ok(declarations) => Some(declarations),
            Err(_) => self.declare_condensed(Need::Everything)?.ok(),
        }
    }

    /// A wrong guess costs a second read, and changes no answer.
    fn likely_need(&self) -> Need {
        let mut signs_of_hosts = Vec::new();
        for gap in ["", " "] {
            let of_hosts = RESOURCE_TYPES.iter().filter(|kind| kind.subject == Subject::Host);
            signs_of_hosts.extend(of_hosts.map(|kind| format!(r#""type":{gap}"{}""#, kind.name)));
            signs_of_hosts.push(format!(r#""{OUTPUT}":{gap}{{"#));
        }
        if !self.reader.project.always_discovers() && self.file.seems_to_hold(&signs_of_hosts) {
            Need::Addresses
        } else {
            Need::Discovery
        }
    }

    fn kept_attributes(&self, need: Need) -> Result<KeptAttributes> {
        let table = self.reader.machine_types()?;
        let mut kept = match need {
            Need::Addresses if matches!(self.identify, Identify::No) => table
                .types
                .keys()
                .map(|kind| (kind.clone(), Kept::Only(Vec::new())))
                .collect(),
            Need::Addresses => table.addresses_only().kept_attributes(),
            Need::Discovery => table.kept_attributes(),
            Need::Everything => return Ok(KeptAttributes::new()),
        };
        kept.extend(RESOURCE_TYPES.iter().map(|kind| (kind.name.to_owned(), Kept::All)));
        Ok(kept)
    }

    /// `None` if it cannot be condensed.
    fn declare_condensed(&self, need: Need) -> Option<Result<Declarations>> {
        let stage = Stage::start(format!("fetching {}", self.reader.label));
        let condense = |pieces| state::condense(pieces, self.file.size(), &self.kept_attributes(need).ok()?);
        let (condensed, revision) = self.file.read(condense).ok()?;
        let Condensed { outline, mut instances } = condensed?;
        drop(stage);
        Some(self.reader.open(&outline, |opened| match opened {
            Opened::State {
                state,
                json,
                was_encrypted: false,
            } if state.format == StateFormat::V4 => {
                let opened = Opened::State {
                    state: &instances.put_into(state)?,
                    json,
                    was_encrypted: false,
                };
                self.declare(&opened, need, revision)
            }
            // Its resources are elsewhere, and so they are in the outline.
            other => self.declare(&other, need, revision),
        }))
    }

    fn declare(&self, opened: &Opened, need: Need, revision: String) -> Result<Declarations> {
        let table = self.reader.machine_types()?;
        let has_machines = |state: &State| state.resources.iter().any(|it| table.types.contains_key(&it.kind));
        let is_cut_down =
            need != Need::Everything && matches!(opened, Opened::State { state, .. } if has_machines(state));
        let identify = match self.identify {
            Identify::FromState if is_cut_down => Identify::ByAddress,
            identify => identify,
        };
        let declarations = self.reader.declare(opened, identify)?;
        let has_discovered =
            self.reader.project.always_discovers() || declarations.hosts.iter().all(|host| host.discovered);
        if has_discovered && need == Need::Addresses {
            bail!("{}: it declares no host after all", self.reader.label);
        }
        let kept = match opened {
            // A command that only lists the hosts writes nothing.
            _ if matches!(identify, Identify::No) => self.copy.clear_unless(&revision),
            Opened::State {
                state,
                was_encrypted: false,
                ..
            } if state.format != StateFormat::Show => {
                self.keep(state, Some(table).filter(|_| has_discovered), &declarations, revision)
            }
            _ => self.copy.clear(),
        };
        if let Err(error) = kept {
            log::debug!("the copy of {} was not updated: {error}", self.reader.label);
        }
        Ok(declarations)
    }

    fn keep(
        &self,
        state: &State,
        table: Option<&MachineTypes>,
        declarations: &Declarations,
        revision: String,
    ) -> Result<()> {
        let header = CopyHeader {
            revision: Some(revision),
            selection: self.selection.clone(),
            identities: Some(identity::remember(&declarations.hosts)?),
            ..CopyHeader::default()
        };
        let outputs = self.reader.outputs_to_keep();
        self.copy
            .save_expendable(&header, |out| extract::write(state, table, &outputs, out))
    }
}
