//! Tells which of the fleets on a master is this one, from any clone, and refuses what must not be published.

use secrecy::ExposeSecret;
use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_base::{bail, digest};
use tfleet_config as config;
use tfleet_config::{DEFAULT_WORKSPACE, Project};
use tfleet_inventory::load;
use tfleet_inventory::load::{Loaded, StateKey};
use tfleet_inventory::terraform::RootModule;

use super::connection::{Master, place};
use super::manifest::{Origin, plain};
use super::observation::{Observation, Published};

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

    pub fn others<'a>(&self, observation: &'a Observation) -> impl Iterator<Item = (&'a String, &'a Published)> {
        observation
            .fleets
            .iter()
            .filter(|(name, _)| *name != self.published_name())
    }
}

/// What is not published would lose its pillar and its key.
pub fn refuse_stale_or_partial(project: &Project, loaded: &Loaded) -> Result<()> {
    if !loaded.is_fresh {
        bail!("a cache stands in for the state, and a stale fleet is never published to a Salt master";
            "run this without --offline, once the backend answers");
    }
    refuse_partial(project)
}

pub fn refuse_partial(project: &Project) -> Result<()> {
    let flags = project.flags();
    if !flags.from.is_empty() {
        bail!("--from replaces the project's sources, and a partial fleet is never published to a Salt master";
            "leave it out, or list the source under `sources` in {}", config::FILE);
    }
    if project.has_workspace_glob() && flags.workspace.is_some() {
        bail!("--workspace narrows the project's sources, and a partial fleet is never published to a Salt master";
            "leave it out");
    }
    Ok(())
}

impl Master<'_> {
    pub(super) fn identify(&self, observation: &Observation) -> Result<Identity> {
        let origin = origin_of(self.context.project, self.context.loaded);
        let recognised = self.recognise(observation, &origin);
        let identity = match (&self.settings.name, recognised) {
            (Some(chosen), _) => {
                let name = self.with_suffix(chosen);
                let former_name = recognised.filter(|_| !observation.fleets.contains_key(&name)).cloned();
                Identity {
                    name,
                    former_name,
                    origin,
                }
            }
            (None, recognised) => Identity {
                name: recognised
                    .cloned()
                    .unwrap_or_else(|| self.new_name(observation, &origin)),
                former_name: None,
                origin,
            },
        };
        self.refuse_minions_of_others(observation, &identity)?;
        if let Some(published) = observation.fleets.get(identity.published_name()) {
            self.refuse_losing_every_minion(published)?;
            self.refuse_lost_state(published, &identity.origin)?;
            self.refuse_older_state(&published.manifest.origin, &identity)?;
        }
        Ok(identity)
    }

    /// Two projects may read one state and take different minions from it, so a state alone is not enough.
    fn recognise<'a>(&self, observation: &'a Observation, origin: &Origin) -> Option<&'a String> {
        let fleets = || observation.fleets.iter();
        if let Some((name, _)) = fleets().find(|(_, fleet)| fleet.manifest.origin.clone == origin.clone) {
            return Some(name);
        }
        let same_state =
            fleets().filter(|(_, fleet)| origin.state.is_some() && fleet.manifest.origin.state == origin.state);
        let same_state: Vec<_> = same_state.collect();
        match same_state[..] {
            [(name, fleet)] if self.minions.is_empty() || fleet.names.is_empty() => Some(name),
            _ => {
                let mut overlapping = same_state
                    .into_iter()
                    .filter(|(_, fleet)| !self.minions_in(fleet).is_empty());
                overlapping.next().map(|(name, _)| name)
            }
        }
    }

    fn minions_in<'a>(&self, fleet: &'a Published) -> Vec<&'a str> {
        fleet.names.lines().filter(|name| self.has_minion(name)).collect()
    }

    fn new_name(&self, observation: &Observation, origin: &Origin) -> String {
        let folder = self.context.project.dir().file_name().unwrap_or_default();
        let folder = plain(&folder.to_string_lossy());
        let name = self.with_suffix(&folder);
        if observation.fleets.contains_key(&name) {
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

    fn refuse_minions_of_others(&self, observation: &Observation, identity: &Identity) -> Result<()> {
        for (name, fleet) in identity.others(observation) {
            let claimed = self.minions_in(fleet);
            if claimed.is_empty() {
                continue;
            }
            let mut hint = "rename the hosts, or leave them out of `minions` under [salt.master]".to_owned();
            if let Some(setting) = name.strip_suffix(&self.suffix()) {
                hint += &format!("; if that fleet is this very one, set `name = \"{setting}\"` there");
            }
            bail!("{} has {} in the fleet `{name}`, and a minion can be in only one", self.label(), first_few(&claimed);
                "{hint}");
        }
        Ok(())
    }

    /// A slip in the target would take the pillars from all of them.
    fn refuse_losing_every_minion(&self, published: &Published) -> Result<()> {
        let mut remaining: Vec<&str> = published.names.lines().collect();
        remaining.retain(|name| self.minions.is_empty() && self.context.loaded.fleet.has_host(name));
        if !remaining.is_empty() {
            bail!("{}: it matches no host, and the master serves {}", place("minions"), first_few(&remaining);
                "correct it; `tfleet hosts TARGET` shows what a target matches");
        }
        Ok(())
    }

    /// Among several units, one without a state passes for one that was never applied. The master knows better.
    fn refuse_lost_state(&self, published: &Published, now: &Origin) -> Result<()> {
        let (project, loaded) = (self.context.project, self.context.loaded);
        let lacks_state = loaded.states.len() < project.sources().len();
        let had_it = published
            .manifest
            .origin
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
                    "get the newer state; if you went back on purpose, remove {}/tfleet/data/fleets/{} on the master",
                    self.settings.config_dir(), identity.published_name());
            }
        }
        Ok(())
    }
}

fn origin_of(project: &Project, loaded: &Loaded) -> Origin {
    let own = RootModule::choose(project).and_then(|root| load::locate(project, &root.source()));
    let is_own = |state: &&StateKey| own.as_ref().is_ok_and(|own| own.key.is_same_state(state));
    let states = || loaded.states.iter();
    let main = states().find(is_own).or(states().find(|state| state.lineage.is_some()));
    let environment = loaded.environment.as_deref().unwrap_or_default();
    let computer = whoami::hostname().unwrap_or_default();
    let folder = project.dir().display();
    Origin {
        state: main
            .and_then(mark_of)
            .map(|mark| digest::fingerprint(format!("{mark}\n{environment}"))),
        clone: digest::fingerprint(format!("{computer}\n{folder}\n{environment}\n{}", StateKey::tag(main))),
        serials: states().filter_map(|state| mark_of(state).zip(state.serial)).collect(),
    }
}

fn mark_of(state: &StateKey) -> Option<String> {
    let lineage = state.lineage.as_ref()?.expose_secret();
    Some(digest::fingerprint(format!("{lineage}\n{}", StateKey::tag([state]))))
}
