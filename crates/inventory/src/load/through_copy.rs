//! Reads a remote state from its copy while it has not changed, and keeps that copy fresh.

use tfleet_backend::Reply;
use tfleet_base::error::Result;
use tfleet_base::{bail, digest};
use tfleet_config as config;
use tfleet_model::fleet::Declarations;

use super::content::Identify;
use super::copy::{CopyFile, CopyHeader, StateCopy};
use super::fallback;
use super::open::Opened;
use super::reader::{Part, Reader};
use super::source::LastRead;
use crate::declare::cloud::MachineTypes;
use crate::declare::{extract, identity};

impl<'a> Reader<'a> {
    pub(super) fn part_through_copy(&self, file: &CopyFile, identify: Identify) -> Result<Part> {
        if self.project.flags().offline {
            let copy = fallback::offline(file, &self.label)?;
            return Ok(self.stale_part(self.declare_copy(&copy, identify)?));
        }
        // A damaged copy is as good as none, and is replaced.
        let copy = file.load().unwrap_or_default();
        let selection = self.selection();
        let needs_whole_state = self.backup_path().is_some_and(|path| !path.exists());
        let revision = match &copy {
            Some(copy) if copy.header.selection == selection && !needs_whole_state => copy.header.revision.as_deref(),
            _ => None,
        };
        let size = copy.as_ref().map_or(0, |copy| copy.header.size);
        match (self.fetch(LastRead { revision, size }), copy) {
            (Ok(Reply::State { bytes, revision }), _) => {
                let header = CopyHeader {
                    revision,
                    selection,
                    size: bytes.len(),
                    ..CopyHeader::default()
                };
                Ok(self.fresh_part(self.declare_and_keep(&bytes, file, header)?))
            }
            (Ok(Reply::Unchanged), Some(copy)) => {
                log::debug!("{} has not changed, so it is read from the copy", self.label);
                fallback::warn_if_not_kept(file.confirm());
                Ok(self.fresh_part(self.declare_copy(&copy, identify)?))
            }
            (Ok(_), _) => {
                fallback::warn_if_not_kept(file.clear());
                Err(self.source.missing(&self.workspace))
            }
            (Err(failure), copy) => {
                let copy = fallback::instead_of(failure, self.project, copy)?;
                Ok(self.stale_part(self.declare_copy(&copy, identify)?))
            }
        }
    }

    fn declare_copy(&self, copy: &StateCopy, identify: Identify) -> Result<Declarations> {
        if let Some(kept) = &copy.header.extras
            && let Some(lacking) = self.extras().into_iter().find(|extra| !kept.contains(extra))
        {
            bail!("{}: the last good copy is from before {} had {lacking}", self.label, config::FILE;
                "take that setting out until the backend can be read");
        }
        let identify = copy.header.identify(identify);
        self.open(&copy.content, |opened| self.declare(&opened, identify))
    }

    /// Declares a state that was just fetched. Only once that has worked are the copy and the backup replaced.
    fn declare_and_keep(&self, bytes: &[u8], file: &CopyFile, mut header: CopyHeader) -> Result<Declarations> {
        self.open(bytes, |opened| {
            // The copy will lack the resources that show each host's machine, and a later command may need that.
            let declarations = self.declare(&opened, Identify::FromState)?;
            let content = match opened {
                Opened::State {
                    state,
                    was_encrypted: false,
                    ..
                } => {
                    header.extras = Some(self.extras());
                    header.identities = Some(identity::remember(&declarations.hosts)?);
                    extract::of(state, Some(self.machine_types()?), &self.outputs_to_keep())?
                }
                _ => bytes.to_vec(),
            };
            fallback::warn_if_not_kept(file.save(&header, content));
            self.keep_backup(&opened, bytes);
            Ok(declarations)
        })
    }

    /// A fingerprint of whatever decides which attributes a copy holds.
    pub(super) fn selection(&self) -> String {
        let built_in = [env!("CARGO_PKG_VERSION"), extract::EDITION, MachineTypes::BUILT_IN];
        digest::fingerprint(built_in.concat() + &self.extras().join("\n"))
    }

    /// The settings for which a copy holds more than the built-in table needs, as a person would name them.
    fn extras(&self) -> Vec<String> {
        let mut extras = self.project.settings().discovery.extra_readings();
        extras.extend(self.outputs_to_keep().iter().map(|it| format!("the output `{it}`")));
        extras
    }

    /// Those of every source, since two that name one state share its copy.
    pub(super) fn outputs_to_keep(&self) -> Vec<&'a String> {
        self.project
            .sources()
            .iter()
            .flat_map(|source| &source.outputs)
            .collect()
    }
}
