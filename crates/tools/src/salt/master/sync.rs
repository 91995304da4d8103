//! Brings the master up to date: one observation, one question if keys must go, and one change.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_base::parallel::in_parallel;
use tfleet_base::stage::Stage;
use tfleet_base::wording::{count, first_few};
use tfleet_base::{bail, error};
use tfleet_config::Project;
use tfleet_model::fleet;
use tfleet_model::outcome::Outcome;

use super::agent::{Agent, Request};
use super::connection::{Master, as_names, settings_of};
use super::key_plan::KeyPlan;
use super::manifest::Manifest;
use super::minion;
use super::observation::Observation;
use super::release::{Content, Purpose};
use crate::enrollment::{Identity, MOST_TRIES};
use crate::ssh::SharedConnections;
use crate::tool::{StepContext, StepRequest};

/// A minion that is up answers well within this. One that is down fetches its pillar when it starts.
pub(super) const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
/// A minion whose key is pending asks again every ten seconds.
const TIME_TO_JOIN: Duration = Duration::from_secs(45);

/// Why the master is brought up to date.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    /// `tfleet salt sync`, which does all of its work or none.
    Command,
    /// The end of `up`, `configure` or `down`.
    EndOfRun,
    Step(&'a StepRequest<'a>),
}

pub struct Synced<'a> {
    pub fleet: String,
    pub manifest: Manifest,
    pub keys: KeyPlan<'a>,
    /// The master as it was before.
    pub observation: Observation,
    has_published: bool,
}

#[derive(Deserialize)]
struct Published {
    is_overtaken: bool,
}

#[derive(Deserialize)]
struct Refreshed {
    restart: Option<String>,
    #[serde(default)]
    refreshed: Vec<String>,
    #[serde(default)]
    silent: Vec<String>,
    #[serde(default)]
    errors: BTreeMap<String, String>,
}

/// `tfleet salt sync`. `load` reads the fleet.
pub fn sync_command<'a>(project: &'a Project, load: impl FnOnce() -> Result<StepContext<'a>>) -> Result<()> {
    let settings = settings_of(project.settings())?;
    let (context, early_observation) = if settings.host.is_none() {
        // The way to this computer does not depend on the fleet.
        let agent = Agent {
            project,
            settings,
            remote: None,
        };
        agent
            .observation_beside(load)
            .map(|(context, observation)| (context, Some(observation)))?
    } else {
        (load()?, None)
    };
    let shared = SharedConnections::to_jump_hosts(&project.settings().ssh, context.loaded.fleet.hosts.len());
    let context = context.sharing(shared.as_ref());
    let master = Master::of(&context)?;
    let synced = match early_observation {
        Some(observation) => master.publish(&Content::of(&master)?, observation, Occasion::Command)?,
        None => {
            context.connector().update_known_hosts(&context.loaded.team)?;
            master.sync(Occasion::Command)?
        }
    };
    if !synced.has_published {
        log::info!("{} has this fleet already, as `{}`", master.label(), synced.fleet);
    }
    if !synced.keys.absent.is_empty() {
        log::info!("{} not asked to join yet", with_verb(&synced.keys.absent));
    }
    let errors = master.refresh(&synced)?;
    if errors.is_empty() {
        return Ok(());
    }
    let minions = count(errors.len(), "minion");
    let errors: Vec<String> = errors.iter().map(|(name, cause)| format!("{name}: {cause}")).collect();
    let error = error!(
        "the fleet is published, but {minions} cannot use it:\n  {}",
        errors.join("\n  ")
    );
    Err(error.kind(ErrorKind::HostFailed))
}

/// After a run, since no step is for a host that is gone, and the others' pillars may have changed too.
pub fn follow(context: &StepContext, before_destroy: Option<&StepContext>) -> Result<Vec<Outcome>> {
    let Some(master) = Master::after_run(context, before_destroy)? else {
        return Ok(Vec::new());
    };
    let synced = master.sync(Occasion::EndOfRun)?;
    let errors = master.refresh(&synced)?.into_iter();
    Ok(errors
        .map(|(name, cause)| context.outcome(&name, "salt sync", Err(Error::new(cause))))
        .collect())
}

fn with_verb(names: &[&str]) -> String {
    format!("{} {}", first_few(names), if names.len() == 1 { "has" } else { "have" })
}

impl<'a> Master<'a> {
    pub(super) fn sync(&self, occasion: Occasion) -> Result<Synced<'a>> {
        let (content, observation) = self.content_and_observation()?;
        self.publish(&content, observation, occasion)
    }

    fn publish(&self, content: &Content, mut observation: Observation, occasion: Occasion) -> Result<Synced<'a>> {
        for _ in 0..MOST_TRIES {
            if let Some(synced) = self.try_to_publish(content, observation, occasion)? {
                return Ok(synced);
            }
            observation = self.agent().observation()?;
        }
        bail!("{}: other runs keep changing it", self.label(); "run this again when they are done")
    }

    pub(super) fn content_and_observation(&self) -> Result<(Content<'a>, Observation)> {
        self.agent().observation_beside(|| Content::of(self))
    }

    /// `None` if another run has changed the master since it was observed.
    fn try_to_publish(
        &self,
        content: &Content,
        observation: Observation,
        occasion: Occasion,
    ) -> Result<Option<Synced<'a>>> {
        let _stage = Stage::start("publishing to the Salt master");
        let identity = self.identify(&observation.fleets)?;
        let work = match occasion {
            Occasion::Step(work) => Some(work),
            _ => None,
        };
        let mut keys = self.plan_keys(&observation, &identity, work)?;
        if let Err(refusal) = self.ask_before_deleting(&keys) {
            if matches!(occasion, Occasion::Command) {
                return Err(refusal);
            }
            keys.keep_old_keys(&error!("an earlier machine's key is in its way"; "run this again with --yes"));
        }
        if !observation.is_wired {
            self.agent().wire("wire")?;
        }
        for host in &keys.forget_master {
            minion::forget_master(self.context, host).map_err(|error| error.at(&host.name))?;
        }

        let release = content.release(&identity, &observation, &keys.withheld, Purpose::Publish)?;
        let published = observation.manifest_of(&identity.name);
        let is_withdrawn = self.members.is_empty() && keys.record.keys.is_empty();
        let has_published = !is_withdrawn && published != Some(&release.manifest);
        let (listing, files) = if has_published {
            release.to_send(&observation)
        } else {
            (Value::Null, Vec::new())
        };
        if let Some(arguments) = change(&identity, &observation, &keys, listing, is_withdrawn)? {
            let request = Request {
                files,
                ..Request::new("publish", arguments)
            };
            if self.agent().ask::<Published>(request)?.is_overtaken {
                return Ok(None);
            }
        }
        if published.is_none() {
            content.warn_of_what_stays_here();
        }
        let synced = Synced {
            fleet: identity.name,
            // Another clone's sync changes only the origin.
            has_published: has_published && !published.is_some_and(|it| it.serves_same_as(&release.manifest)),
            manifest: release.manifest,
            keys,
            observation,
        };
        self.tell_what_changed(&synced);
        self.restart_minions(&synced.keys);
        Ok(Some(synced))
    }

    fn ask_before_deleting(&self, keys: &KeyPlan) -> Result<()> {
        let mut lines = Vec::new();
        if !keys.destroyed.is_empty() {
            lines.push(format!(
                "  the keys of hosts that are gone: {}",
                keys.destroyed.join(", ")
            ));
        }
        if !keys.replaced.is_empty() {
            lines.push(format!(
                "  the earlier keys of hosts that have new ones: {}",
                keys.replaced.join(", ")
            ));
        }
        let mut hosts = keys.to_delete();
        if !keys.forget_master.is_empty() {
            let names = fleet::names(&keys.forget_master).join(", ");
            lines.push(format!("  the key of an earlier master, from these minions: {names}"));
            hosts.extend(self.host.map(|host| &*host.name));
        }
        if lines.is_empty() {
            return Ok(());
        }
        let question = format!("For {}, this deletes\n{}\nDelete them?", self.label(), lines.join("\n"));
        self.context.confirm_deletion(&question, &hosts)
    }

    fn restart_minions(&self, keys: &KeyPlan) {
        in_parallel(
            &keys.restart,
            self.context.parallelism.hosts(),
            |host| match minion::restart(self.context, host) {
                Ok(()) => log::info!(
                    "restarted the minion on {}, which the master may have turned away",
                    host.name
                ),
                Err(error) => log::warn!(
                    "the minion on {} may have given up on the master, and tfleet cannot restart it: {error}",
                    host.name
                ),
            },
        );
    }

    fn tell_what_changed(&self, synced: &Synced) {
        let keys = &synced.keys;
        let earlier = synced.observation.manifest_of(&synced.fleet);
        if synced.has_published {
            let minions = count(self.members.len() - keys.withheld.len(), "minion");
            log::info!(
                "published {minions} to {}, as the fleet `{}`",
                self.label(),
                synced.fleet
            );
            warn_of_taken_names(&synced.fleet, &synced.manifest, earlier);
        }
        let destroyed = as_names(&keys.destroyed);
        let accepted = keys.accept.keys().copied().collect();
        for (done, names) in [
            ("deleted the key of", &destroyed),
            ("deleted the earlier key of", &keys.replaced),
            ("accepted the key of", &accepted),
        ] {
            if !names.is_empty() {
                log::info!("{done} {}", first_few(names));
            }
        }
        for warning in &keys.warnings {
            log::warn!("{warning}");
        }
    }

    /// Has the minions whose pillars changed fetch them, and says if the master must be restarted. Returns what is
    /// wrong with each minion that could not join or fetch.
    fn refresh(&self, synced: &Synced) -> Result<Vec<(String, String)>> {
        let of_keys = synced.keys.errors.iter();
        let mut errors = Vec::from_iter(of_keys.map(|(name, error)| ((*name).to_owned(), error.to_string())));
        if !synced.observation.is_running {
            log::info!(
                "{} is not running; its minions get their pillars when it starts",
                self.label()
            );
            return Ok(errors);
        }
        if self.members.is_empty() {
            return Ok(errors);
        }
        let mut patience = BTreeMap::new();
        for host in self.members.iter().filter(|host| synced.has_key(&host.name)) {
            let is_new = synced.keys.accept.contains_key(&*host.name);
            let time = if is_new { TIME_TO_JOIN } else { TIME_TO_ANSWER };
            patience.insert(&*host.name, time.min(self.context.wait).as_secs_f64());
        }
        let arguments = json!({"fleet": synced.fleet, "patience": patience, "uses_masters_states": true, "reads_mine": synced.manifest.reads_mine});
        let answer: Refreshed = self.agent().ask(Request::new("refresh", arguments))?;
        if !answer.refreshed.is_empty() {
            log::info!("refreshed the pillar of {}", first_few(&as_names(&answer.refreshed)));
        }
        if !answer.silent.is_empty() {
            log::warn!(
                "{} not answered, and may have an old pillar or old facts until the next sync",
                with_verb(&as_names(&answer.silent))
            );
        }
        if let Some(reason) = answer.restart {
            log::warn!("{}", self.needs_restart(&reason));
        }
        errors.extend(answer.errors);
        Ok(errors)
    }

    pub(super) fn needs_restart(&self, reason: &str) -> Error {
        error!("{} needs a restart, since {reason}", self.label(); "restart salt-master there, and run this again")
    }
}

impl Synced<'_> {
    /// Whether the master now has the minion's own key.
    pub fn has_key(&self, name: &str) -> bool {
        let is_new = self.keys.accept.contains_key(name) && !self.keys.errors.contains_key(name);
        is_new || self.keys.keeps_key_of(name, &self.observation)
    }
}

/// The agent's arguments, or `None` if the master is as it should be.
fn change(
    identity: &Identity,
    observation: &Observation,
    keys: &KeyPlan,
    release: Value,
    is_withdrawn: bool,
) -> Result<Option<Value>> {
    let mut withdraw = Vec::from_iter(&identity.former_name);
    if is_withdrawn && observation.fleets.contains_key(&identity.name) {
        withdraw.push(&identity.name);
    }
    let has_new_record = !is_withdrawn && (keys.record != keys.earlier_record || identity.former_name.is_some());
    let delete = keys.to_delete();
    if release.is_null() && !has_new_record && withdraw.is_empty() && delete.is_empty() && keys.accept.is_empty() {
        return Ok(None);
    }
    let accept: BTreeMap<&str, &str> = keys.accept.iter().map(|(&name, key)| (name, &*key.text)).collect();
    Ok(Some(json!({
        "fleet": identity.name,
        "revision": observation.revision,
        "release": release,
        "managed_keys": has_new_record.then(|| serde_json::to_string(&keys.record)).transpose()?,
        "withdraw": withdraw,
        "delete": delete,
        "accept": accept,
    })))
}

/// Each is said once, when it comes about.
fn warn_of_taken_names(fleet: &str, now: &Manifest, earlier: Option<&Manifest>) {
    let taken = now.taken_nodegroups();
    if let Some(first) = taken.first()
        && earlier.is_none_or(|earlier| earlier.taken_nodegroups() != taken)
    {
        log::warn!(
            "on the master, {} already name other nodegroups; give `salt -N` this fleet's as in `{fleet}.{first}`",
            first_few(&taken)
        );
    }
    if let Some(own) = now.environments.get("base")
        && now.aliases.is_empty()
        && earlier.is_none_or(|earlier| earlier.environments.is_empty())
    {
        log::warn!("`base` has another fleet's states; to apply one of this fleet's by hand, add `saltenv={own}`");
    }
}
