//! Tells which of the fleets on a server is this one, from any clone.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Deserialize;
use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_base::{bail, error};
use tfleet_config::DEFAULT_WORKSPACE;

use super::keys::ManagedKeys;
use super::origin::{Origin, mark_of, origin_of};
use super::server::Enrollment;

/// A fleet as a server has it. Each tool has a manifest of its own.
#[derive(Deserialize)]
pub struct Published<M> {
    pub manifest: M,
    /// Those of its members, one a line.
    pub names: String,
}

/// By their names.
pub type Fleets<M> = BTreeMap<String, Published<M>>;

pub struct Identity {
    pub name: String,
    /// The name that it is published under now, if that is another.
    pub former_name: Option<String>,
    pub origin: Origin,
}

impl Identity {
    pub fn published_name(&self) -> &str {
        self.former_name.as_ref().unwrap_or(&self.name)
    }

    pub fn others<'a, M>(&self, fleets: &'a Fleets<M>) -> impl Iterator<Item = (&'a String, &'a Published<M>)> {
        fleets.iter().filter(|(name, _)| *name != self.published_name())
    }
}

impl Enrollment<'_> {
    pub fn identify<M: AsRef<Origin>>(&self, fleets: &Fleets<M>) -> Result<Identity> {
        let origin = origin_of(self.context.project, self.context.loaded);
        let recognised = self.recognise(fleets, &origin);
        let identity = match (self.choice.name, recognised) {
            (Some(chosen), _) => {
                let name = self.with_suffix(chosen);
                let former_name = recognised.filter(|_| !fleets.contains_key(&name)).cloned();
                Identity {
                    name,
                    former_name,
                    origin,
                }
            }
            (None, recognised) => Identity {
                name: recognised.cloned().unwrap_or_else(|| self.new_name(fleets, &origin)),
                former_name: None,
                origin,
            },
        };
        self.refuse_members_of_others(fleets, &identity)?;
        if let Some(published) = fleets.get(identity.published_name()) {
            self.refuse_losing_every_member(published)?;
            self.refuse_lost_state(published, &identity.origin)?;
            self.refuse_older_state(published.manifest.as_ref(), &identity)?;
        }
        Ok(identity)
    }

    /// The record of the fleet's keys. `texts` has that of each fleet.
    pub fn record_of(&self, texts: &BTreeMap<String, String>, identity: &Identity) -> Result<ManagedKeys> {
        let Some(text) = texts.get(identity.published_name()) else {
            return Ok(ManagedKeys::default());
        };
        serde_json::from_str(text).map_err(|error| {
            error!("the {}'s record of this fleet's keys is damaged", self.choice.terms.short;
                "remove {} there; each accepted key is then verified anew", self.stored_at("keys", identity.published_name()))
            .caused_by(error)
        })
    }

    /// The hosts that the fleet had on the server and has no longer, each with whether another fleet has it now.
    /// One that is merely no member any more, or is left out for now, is not among them.
    pub fn departed<M>(&self, fleets: &Fleets<M>, identity: &Identity, record: &ManagedKeys) -> Vec<(String, bool)> {
        let loaded = self.context.loaded;
        let published = fleets
            .get(identity.published_name())
            .into_iter()
            .flat_map(|fleet| fleet.names.lines());
        let mut gone = BTreeSet::new();
        for name in published.chain(record.keys.keys().map(String::as_str)) {
            if !loaded.fleet.has_host(name) && !loaded.excluded.contains(name) {
                gone.insert(name);
            }
        }
        let others = identity.others(fleets).filter(|_| !gone.is_empty());
        let of_others: HashSet<&str> = others.flat_map(|(_, it)| it.names.lines()).collect();
        gone.into_iter()
            .map(|name| (name.to_owned(), of_others.contains(name)))
            .collect()
    }

    /// Two projects may read one state and take different members from it, so a state alone is not enough.
    fn recognise<'a, M: AsRef<Origin>>(&self, fleets: &'a Fleets<M>, origin: &Origin) -> Option<&'a String> {
        if let Some((name, _)) = fleets
            .iter()
            .find(|(_, fleet)| fleet.manifest.as_ref().clone == origin.clone)
        {
            return Some(name);
        }
        let same_state = fleets
            .iter()
            .filter(|(_, fleet)| origin.state.is_some() && fleet.manifest.as_ref().state == origin.state);
        let same_state: Vec<_> = same_state.collect();
        match same_state[..] {
            [(name, fleet)] if self.members.is_empty() || fleet.names.is_empty() => Some(name),
            _ => {
                let mut overlapping = same_state
                    .into_iter()
                    .filter(|(_, fleet)| !self.members_in(fleet).is_empty());
                overlapping.next().map(|(name, _)| name)
            }
        }
    }

    fn members_in<'a, M>(&self, fleet: &'a Published<M>) -> Vec<&'a str> {
        fleet.names.lines().filter(|name| self.has_member(name)).collect()
    }

    fn new_name<M>(&self, fleets: &Fleets<M>, origin: &Origin) -> String {
        let folder = self.context.project.dir().file_name().unwrap_or_default();
        let folder = plain(&folder.to_string_lossy());
        let name = self.with_suffix(&folder);
        if fleets.contains_key(&name) {
            return self.with_suffix(&format!("{folder}-{}", &origin.clone[..6]));
        }
        name
    }

    fn with_suffix(&self, name: &str) -> String {
        format!("{name}{}", self.suffix())
    }

    /// One project may have a fleet for each environment or workspace.
    fn suffix(&self) -> String {
        let loaded = self.context.loaded;
        match &loaded.environment {
            Some(environment) => format!("-{}", plain(environment)),
            None if loaded.workspace != DEFAULT_WORKSPACE => format!("-{}", plain(&loaded.workspace)),
            None => String::new(),
        }
    }

    fn refuse_members_of_others<M>(&self, fleets: &Fleets<M>, identity: &Identity) -> Result<()> {
        for (name, fleet) in identity.others(fleets) {
            let claimed = self.members_in(fleet);
            if claimed.is_empty() {
                continue;
            }
            let terms = self.choice.terms;
            let mut hint = format!(
                "rename the hosts, or leave them out of `{}s` under [{}]",
                terms.member, terms.table
            );
            if let Some(setting) = name.strip_suffix(&self.suffix()) {
                hint += &format!("; if that fleet is this very one, set `name = \"{setting}\"` there");
            }
            bail!("{} has {} in the fleet `{name}`, and each {} can be in only one", self.label(), first_few(&claimed), terms.member;
                "{hint}");
        }
        Ok(())
    }

    /// A slip in the target would take the data from all of them.
    fn refuse_losing_every_member<M>(&self, published: &Published<M>) -> Result<()> {
        let mut remaining: Vec<&str> = published.names.lines().collect();
        remaining.retain(|name| self.members.is_empty() && self.context.loaded.fleet.has_host(name));
        if !remaining.is_empty() {
            bail!("{}: it matches no host, and the {} serves {}", self.choice.place_of_members(), self.choice.terms.short, first_few(&remaining);
                "correct it; `tfleet hosts TARGET` shows what a target matches");
        }
        Ok(())
    }

    /// Among several units, one without a state passes for one that was never applied. The server knows better.
    fn refuse_lost_state<M: AsRef<Origin>>(&self, published: &Published<M>, now: &Origin) -> Result<()> {
        let (project, loaded) = (self.context.project, self.context.loaded);
        let lacks_state = loaded.states.len() < project.sources().len();
        let had_it = published
            .manifest
            .as_ref()
            .serials
            .keys()
            .any(|state| !now.serials.contains_key(state));
        let mut missing: Vec<&str> = published.names.lines().collect();
        missing.retain(|name| lacks_state && had_it && !loaded.fleet.has_host(name));
        if !missing.is_empty() {
            bail!("a source has no state, and the fleet lacks {}: a partial fleet is never published",
                first_few(&missing); "`tfleet -v hosts` names the source; get its state, or take it out of the project");
        }
        Ok(())
    }

    /// A clone whose local state lags would take the newer hosts for destroyed.
    fn refuse_older_state(&self, published: &Origin, identity: &Identity) -> Result<()> {
        for state in &self.context.loaded.states {
            let then = mark_of(state).and_then(|mark| published.serials.get(&mark));
            if let (Some(now), Some(&then)) = (state.serial, then)
                && now < then
            {
                bail!("{} has serial {now}, and {} was given {then}: a stale fleet is never published",
                    state.label, self.label();
                    "get the newer state; if you went back on purpose, remove {} on the {}",
                    self.stored_at("fleets", identity.published_name()), self.choice.terms.short);
            }
        }
        Ok(())
    }
}

/// The text in characters that a file's name, an environment and a nodegroup can all hold.
pub fn plain(text: &str) -> String {
    let name = tfleet_model::fleet::plain_name(text).replace('.', "-");
    if name.is_empty() { "fleet".to_owned() } else { name }
}
