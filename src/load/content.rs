//! Reads one workspace of one source: fetches it, opens it if it is encrypted, and declares what it holds.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use super::place::{Place, Pull, Store};
use super::{Needs, remembered};
use crate::backend::Reply;
use crate::backend::copy::{Copy, Header, Slot};
use crate::config::Project;
use crate::config::settings::for_workspace;
use crate::declare::cloud::{self, Table};
use crate::declare::identity::{self, Identities};
use crate::declare::{self, document, extract::extract};
use crate::error::{At, Error, Result, bail, error};
use crate::files::{self, Access};
use crate::fleet::{Declarations, Sensitivity};
use crate::state::encryption::Sealed;
use crate::state::{self, Content, State};
use crate::terraform::keys::Keys;
use crate::{limits, text};

pub struct Part {
    pub declarations: Declarations,
    pub workspace: String,
    pub has_workspaces: bool,
    /// False if a copy answered that the backend has not just vouched for.
    pub is_fresh: bool,
}

/// A state's plain text.
pub struct Whole {
    pub label: String,
    pub json: String,
}

impl Whole {
    pub fn state(&self) -> Result<State<'_>> {
        match state::read(&self.json).at(&self.label)? {
            Content::State(state) => Ok(state),
            _ => bail!("{} is not a state", self.label; "name a state or a Terraform folder with --from"),
        }
    }
}

pub struct Reader<'a> {
    project: &'a Project,
    place: &'a Place,
    source_index: usize,
    workspace: String,
    label: Arc<str>,
    outage: Option<Error>,
}

/// What some bytes turned out to hold.
enum Opened<'a> {
    State { state: &'a State<'a>, was_encrypted: bool },
    Document(&'a str),
}

impl<'a> Reader<'a> {
    pub fn new(project: &'a Project, place: &'a Place, source_index: usize, workspace: String) -> Self {
        Self { project, place, source_index, label: place.label(&workspace).into(), workspace, outage: None }
    }

    /// The backend is known to be down already.
    pub fn during(self, outage: Option<Error>) -> Self {
        Self { outage, ..self }
    }

    fn fetch(&self, known_revision: Option<&str>) -> Result<Reply> {
        self.outage.clone().map_or_else(|| self.place.fetch(self.project, &self.workspace, known_revision), Err)
    }

    /// The bytes as the backend stores them. A copy is never an answer here, since it is only a part.
    pub fn stored(&self) -> Result<Vec<u8>> {
        if self.project.flags.offline && self.place.copy_name()?.is_some() {
            bail!("{}: this needs the whole state, and the copy holds only the fleet", self.label; "run it without --offline");
        }
        match self.fetch(None)? {
            Reply::State { bytes, .. } => Ok(bytes),
            _ => Err(self.place.missing(self.project, &self.workspace)),
        }
    }

    pub fn whole(&self) -> Result<Whole> {
        // An encrypted state says so in its first keys, and a plain one need not be scanned twice.
        const HEAD: usize = 64 * 1024;
        let mut json = self.owned_text(self.stored()?)?;
        if json[..json.floor_char_boundary(HEAD)].contains("\"encrypted_data\"")
            && let Content::Encrypted(sealed) = state::read(&json).at(&self.label)?
        {
            json = self.owned_text(self.decrypt(&sealed)?)?;
        }
        Ok(Whole { label: self.label.to_string(), json })
    }

    pub fn declarations(&self, needs: Needs) -> Result<Part> {
        let (declarations, is_fresh) = match self.place.copy_name()? {
            Some(name) => {
                let key = if let Store::Remote(remote) = &self.place.store { remote.customer_key() } else { None };
                self.through_copy(&Slot::new(self.project, &name, Some(&self.workspace), key), needs)?
            }
            None => (self.declare_fresh(&self.stored()?, needs, None)?, true),
        };
        Ok(Part {
            declarations,
            workspace: self.workspace.clone(),
            has_workspaces: self.place.has_workspaces(),
            is_fresh,
        })
    }

    fn through_copy(&self, slot: &Slot, needs: Needs) -> Result<(Declarations, bool)> {
        let from_copy = |copy: Copy| {
            self.open(&copy.content, |opened| Ok(self.declare(&opened, needs.identities, copy.header.identities)?.0))
        };
        if self.project.flags.offline {
            return Ok((from_copy(remembered::offline(slot, &self.label)?)?, false));
        }
        let copy = slot.load().ok().flatten();
        let selection = self.selection()?;
        let backup_is_due = self.backup_path().is_some_and(|path| !path.exists());
        let current = copy.as_ref().filter(|copy| copy.header.selection == selection && !backup_is_due);
        match (self.fetch(current.and_then(|copy| copy.header.revision.as_deref())), copy) {
            (Ok(Reply::State { bytes, revision }), _) => {
                let header = Header { revision, selection, identities: None };
                Ok((self.declare_fresh(&bytes, needs, Some((slot, header)))?, true))
            }
            (Ok(Reply::Unchanged), Some(copy)) => {
                remembered::best_effort(slot.confirm());
                Ok((from_copy(copy)?, true))
            }
            (Ok(_), _) => {
                remembered::best_effort(slot.clear());
                Err(self.place.missing(self.project, &self.workspace))
            }
            (Err(failure), copy) => Ok((from_copy(remembered::instead_of(failure, self.project, copy)?)?, false)),
        }
    }

    /// A fingerprint of whatever decides which attributes a copy holds.
    fn selection(&self) -> Result<String> {
        let discovery = &self.project.settings.discovery;
        let is_customised = discovery.name.is_some() || !discovery.types.is_empty();
        let settings = if is_customised { fs_err::read(self.project.path(crate::config::FILE))? } else { Vec::new() };
        Ok(text::fingerprint([env!("CARGO_PKG_VERSION").as_bytes(), Table::BUILT_IN.as_bytes(), &settings].concat()))
    }

    /// Declares a state that was just fetched. Only once that has worked are the copy and the backup replaced.
    fn declare_fresh(&self, bytes: &[u8], needs: Needs, copy: Option<(&Slot, Header)>) -> Result<Declarations> {
        self.open(bytes, |opened| {
            let (declarations, identities) = self.declare(&opened, needs.identities || copy.is_some(), None)?;
            if let Some((slot, header)) = copy {
                let (identities, content) = match opened {
                    Opened::State { state, was_encrypted: false } => {
                        (identities, extract(state, &Table::new(&self.project.settings.discovery)?)?.into_bytes())
                    }
                    _ => (None, bytes.to_vec()),
                };
                remembered::best_effort(slot.save(&Header { identities, ..header }, content));
            }
            if let (Opened::State { .. }, Some(path)) = (opened, self.backup_path()) {
                self.keep_backup(&path, bytes)
                    .unwrap_or_else(|error| log::warn!("the backup was not updated: {error}"));
            }
            Ok(declarations)
        })
    }

    fn backup_path(&self) -> Option<std::path::PathBuf> {
        let template = self.project.settings.backend.backup.as_ref().filter(|_| self.project.flags.from.is_empty())?;
        let suffix = if self.source_index == 0 { String::new() } else { format!(".{}", self.source_index + 1) };
        Some(self.project.path(for_workspace(template, &self.workspace) + &suffix))
    }

    fn keep_backup(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        if self.place.is_decrypted_by_pull()? {
            bail!("`state pull` decrypts this state, and tfleet does not store it in the clear");
        }
        files::write(path, bytes, Access::Owner).map(drop)
    }

    fn decode<'b>(&self, bytes: &'b [u8]) -> Result<Cow<'b, str>> {
        match bytes {
            [b'P', b'K', 3, 4, ..] | [b't', b'f', b'p', b'l', b'a', b'n', 0..=9, ..] => {
                bail!("{}: this is a plan file, not a state", self.label; "apply it, then read the state")
            }
            [0x1f, 0x8b, ..] => {
                bail!("{}: this is a gzip file", self.label; "unpack it: `gunzip < FILE | tfleet --from - …`")
            }
            _ => text::decode(bytes).at(&self.label),
        }
    }

    /// The same, keeping the buffer where it is text already.
    fn owned_text(&self, bytes: Vec<u8>) -> Result<String> {
        match self.decode(&bytes)? {
            Cow::Borrowed(text) if text.len() == bytes.len() => {
                String::from_utf8(bytes).map_err(|fault| Error::chain(&fault))
            }
            text => Ok(text.into_owned()),
        }
    }

    fn open<T>(&self, bytes: &[u8], then: impl FnOnce(Opened) -> Result<T>) -> Result<T> {
        let text = self.decode(bytes)?;
        let name = self.label.to_lowercase();
        let is_url = matches!(self.place.store, Store::Remote(_));
        let must_be_state = self.place.dir.is_some() || is_url || name.contains(".tfstate");
        let looks_like_json = text.trim_start().starts_with('{') || text.trim().is_empty() || name.ends_with(".json");
        if !must_be_state && (name.ends_with(".yaml") || name.ends_with(".yml") || !looks_like_json) {
            return then(Opened::Document(&text));
        }
        match state::read(&text).at(&self.label)? {
            Content::State(state) => then(Opened::State { state: &state, was_encrypted: false }),
            Content::Other if must_be_state => {
                bail!("{}: this is JSON, but not a state", self.label; "restore the state from a backup")
            }
            Content::Other => then(Opened::Document(&text)),
            Content::Encrypted(sealed) => {
                let whole = Whole { label: self.label.to_string(), json: self.owned_text(self.decrypt(&sealed)?)? };
                then(Opened::State { state: &whole.state()?, was_encrypted: true })
            }
        }
    }

    fn decrypt(&self, sealed: &Sealed) -> Result<Vec<u8>> {
        let beside_file =
            if let Store::File(path) = &self.place.store { path.parent().filter(|dir| dir.is_dir()) } else { None };
        let dir = self.place.dir.as_deref().or(beside_file).unwrap_or(&self.project.dir);
        let keys = Keys::of(dir)?;
        for passphrase in &keys.passphrases {
            if let Some(plain) = sealed.open(passphrase).at(&self.label)? {
                return Ok(plain);
            }
        }
        let providers = sealed.key_providers().collect::<Vec<_>>().join(", ");
        let error = match (keys.needs_tofu, &self.place.dir) {
            (true, Some(dir)) if !self.project.flags.offline => {
                let pull = Pull::new(dir, format!("only OpenTofu can decrypt a state with the keys {providers}"));
                return match pull.fetch(self.project, &self.workspace, self.place.timeout)? {
                    Reply::State { bytes, .. } => Ok(bytes),
                    _ => Err(self.place.missing(self.project, &self.workspace)),
                };
            }
            (true, _) => {
                error!("the state is encrypted with keys that only OpenTofu can get ({providers})"; "name its folder as the source, without --offline")
            }
            _ if keys.is_configured() => {
                error!("the state is encrypted, and no configured passphrase opens it"; "check the passphrase and the name of {providers}")
            }
            _ => {
                error!("the state is encrypted ({providers})"; "set TF_ENCRYPTION, or read it from the folder that has the `encryption` block")
            }
        };
        Err(error.at(&self.label))
    }

    /// `known` is what a copy remembers of the machines, since it lacks the resources to work that out.
    fn declare(
        &self,
        opened: &Opened,
        identify: bool,
        known: Option<Identities>,
    ) -> Result<(Declarations, Option<Identities>)> {
        let state = match opened {
            Opened::State { state, .. } => state,
            Opened::Document(text) => return Ok((self.declare_document(text)?, None)),
        };
        let settings = &self.project.settings.discovery;
        let mut declarations = declare::from_state(state, &self.label)?;
        let discover = self.project.flags.discover || settings.always || declarations.hosts.is_empty();
        let machines = match discover || identify && known.is_none() {
            true => cloud::machines(state, &Table::new(settings)?).at(&self.label)?,
            false => Vec::new(),
        };
        let identities = match known {
            None if identify => Some(identity::identify(state, &declarations.hosts, &machines).at(&self.label)?),
            known => known.filter(|_| identify),
        };
        for (host, identities) in
            declarations.hosts.iter_mut().zip(std::iter::repeat(&identities).map_while(Option::as_ref))
        {
            host.machine = identities.get(&*host.name).cloned().unwrap_or_default();
        }
        if discover {
            declarations.hosts.extend(cloud::hosts(&machines, settings, &self.label));
        }
        Ok((declarations, identities))
    }

    fn declare_document(&self, text: &str) -> Result<Declarations> {
        if text.len() > limits::DOCUMENT_BYTES {
            return Err(limits::too_large(limits::DOCUMENT_BYTES).at(&self.label));
        }
        let is_json = text.trim_start().starts_with('{') && !self.label.to_lowercase().ends_with("ml");
        let value: serde_json::Value =
            if is_json { text::from_json_strictly(text) } else { text::from_yaml(text) }.at(&self.label)?;
        if value.is_null() {
            bail!("{}: the file is empty", self.label; "a fleet with no hosts is written `hosts: {{}}`");
        }
        let mut declarations = Declarations::default();
        document::read(value, &self.label, Sensitivity::Public, &mut declarations)?;
        Ok(declarations)
    }
}
