//! What an opened source declares, and which machine each of its hosts is.

use super::open::Opened;
use super::reader::Reader;
use crate::base::error::{At, Result, bail};
use crate::base::{json, limits, yaml};
use crate::declare::cloud::{
    Table, {self},
};
use crate::declare::identity::{
    Identities, {self},
};
use crate::declare::{
    document, {self},
};
use crate::fleet::{Declarations, Sensitivity};

impl Reader<'_> {
    /// With `identify`, each host is told its machine. `known` is what a copy remembers of that.
    pub(super) fn declare(&self, opened: &Opened, identify: bool, known: Option<&Identities>) -> Result<Declarations> {
        let state = match opened {
            Opened::State { state, .. } => state,
            Opened::Document(text) => return self.declare_document(text),
        };
        let settings = &self.project.settings.discovery;
        let mut declarations = declare::from_state(state, &self.label)?;
        let discover = self.project.flags.discover || settings.always || declarations.hosts.is_empty();
        let machines = match (discover, identify && known.is_none()) {
            (true, _) => cloud::machines(state, &Table::new(settings)?),
            (false, true) => cloud::machines(state, &Table::new(settings)?.addresses_only()),
            (false, false) => Ok(Vec::new()),
        };
        let machines = machines.at(&self.label)?;
        match known {
            _ if !identify => {}
            Some(known) => identity::recall(known, &mut declarations.hosts),
            None => identity::identify(state, &mut declarations.hosts, &machines).at(&self.label)?,
        }
        if discover {
            declarations.hosts.extend(cloud::hosts(&machines, settings, &self.label)?.into_iter().map(Box::new));
        }
        Ok(declarations)
    }

    fn declare_document(&self, text: &str) -> Result<Declarations> {
        if text.len() > limits::DOCUMENT_BYTES {
            return Err(limits::too_large(limits::DOCUMENT_BYTES).at(&self.label));
        }
        let is_json = text.trim_start().starts_with('{') && !self.label.to_lowercase().ends_with("ml");
        let value: serde_json::Value =
            if is_json { json::parse_strictly(text) } else { yaml::parse(text) }.at(&self.label)?;
        if value.is_null() {
            bail!("{}: the file is empty", self.label; "a fleet with no hosts is written `hosts: {{}}`");
        }
        let mut declarations = Declarations::default();
        document::read(value, &self.label, Sensitivity::Public, &mut declarations)?;
        Ok(declarations)
    }
}
