//! Brings the server up to date: one observation, one question if certificates must go, and one change.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::{Value, json};
use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_base::parallel::in_parallel;
use tfleet_base::stage::Stage;
use tfleet_base::wording::{count, first_few};
use tfleet_base::{bail, error};
use tfleet_model::fleet;

use super::agent::{self, Refusal};
use super::certificates::CertificatePlan;
use super::code::ProjectCode;
use super::observation::Observation;
use super::{PuppetServer, node};
use crate::enrollment::{MOST_TRIES, Proof};
use crate::ssh::SharedConnections;
use crate::tool::{StepContext, StepRequest};

/// Why the server is brought up to date.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    /// `tfleet puppet sync`, which does all of its work or none.
    Command,
    /// The end of `up`, `configure` or `down`.
    EndOfRun,
    Step(&'a StepRequest<'a>),
}

pub struct Synced<'a> {
    pub fleet: String,
    /// Why each of these agents cannot use the server.
    pub errors: BTreeMap<&'a str, Error>,
    absent: Vec<&'a str>,
    has_published: bool,
}

#[derive(Deserialize)]
struct Signed {
    ca: String,
    crl: String,
    certificates: HashMap<String, String>,
    errors: HashMap<String, Refusal>,
}

/// `tfleet puppet sync`.
pub fn sync_command(context: &StepContext) -> Result<()> {
    let shared = SharedConnections::to_jump_hosts(&context.project.settings().ssh, context.loaded.fleet.hosts.len());
    let context = context.sharing(shared.as_ref());
    let server = PuppetServer::of(&context)?;
    if server.host.is_some() {
        context.connector().update_known_hosts(&context.loaded.team)?;
    }
    let synced = server.sync(Occasion::Command)?;
    if !synced.has_published {
        log::info!("{} has this fleet already, as `{}`", server.label(), synced.fleet);
    }
    if !synced.absent.is_empty() {
        log::info!("not asked to join yet: {}", first_few(&synced.absent));
    }
    if synced.errors.is_empty() {
        return Ok(());
    }
    let errors = String::from_iter(synced.errors.iter().map(|(name, error)| format!("\n  {name}: {error}")));
    let error = error!(
        "the fleet is published, but {} cannot use it:{errors}",
        count(synced.errors.len(), "agent")
    );
    Err(error.kind(ErrorKind::HostFailed))
}

impl<'a> PuppetServer<'a> {
    pub(super) fn sync(&self, occasion: Occasion) -> Result<Synced<'a>> {
        let (code, mut observation) = self.code_and_observation()?;
        if !observation.is_wired {
            observation.needs_reload = self.wire()?;
        }
        if observation.needs_reload {
            log::info!("{} is reloaded once, to use tfleet's classifier", self.label());
        }
        let request = match occasion {
            Occasion::Step(request) => Some(request),
            _ => None,
        };
        if request.is_some() || observation.needs_reload {
            self.wait_until_ready(request)?;
        }
        // A server makes its certificate authority when it first starts.
        if request.is_some() && observation.authority.key.is_none() {
            observation = self.observation()?;
        }
        for _ in 0..MOST_TRIES {
            if let Some(synced) = self.try_to_publish(&code, &observation, occasion)? {
                return Ok(synced);
            }
            observation = self.observation()?;
        }
        bail!("{}: other runs keep changing it", self.label(); "run this again when they are done")
    }

    /// `None` if another run has changed the server since it was observed.
    fn try_to_publish(
        &self,
        code: &ProjectCode,
        observation: &Observation,
        occasion: Occasion,
    ) -> Result<Option<Synced<'a>>> {
        let _stage = Stage::start("publishing to the Puppet server");
        let identity = self.identify(&observation.fleets)?;
        let needed = match occasion {
            Occasion::Step(request) => request.hosts,
            _ => &[],
        };
        let mut plan = self.plan_certificates(observation, &identity, needed, true)?;
        let release = self.release(code, &identity, observation, &plan.withheld)?;
        match (self.ask_before_deleting(&plan), occasion) {
            (Ok(()), _) => {}
            (Err(refusal), Occasion::Command) => return Err(refusal),
            (Err(_), _) => {
                plan.keep_old_certificates(&error!("an earlier certificate is in its way"; "run this again with --yes"))
            }
        }
        if needed.is_empty() && !(plan.to_retire().is_empty() && plan.sign.is_empty()) {
            self.wait_until_ready(None)?;
        }

        let published = observation.fleets.get(&identity.name).map(|it| &it.manifest);
        let is_withdrawn = self.members.is_empty() && plan.record.keys.is_empty();
        let is_new = !is_withdrawn && published != Some(&release.manifest);
        let mut withdraw = Vec::from_iter(&identity.former_name);
        withdraw.extend(published.filter(|_| is_withdrawn).map(|_| &identity.name));
        let mut revision = observation.revision.clone();
        if is_new || !withdraw.is_empty() || plan.record != plan.earlier_record || !plan.to_retire().is_empty() {
            let (listing, files) = if is_new {
                release.to_send(observation)
            } else {
                (Value::Null, Vec::new())
            };
            let environments = release.environments.iter().filter(|(_, is_projects)| **is_projects);
            let change = json!({
                "fleet": identity.name, "revision": revision, "release": listing, "retire": plan.to_retire(),
                "environments": Vec::from_iter(environments.map(|(name, _)| name)), "withdraw": withdraw,
                "managed_keys": serde_json::to_string(&plan.record)?,
            });
            let Some(next) = agent::ask(self, "publish", change, &files)? else {
                return Ok(None);
            };
            revision = next;
        }
        // Another clone's sync changes only the origin.
        let has_published = is_new && published.is_none_or(|it| it.digest != release.manifest.digest);
        if has_published {
            let nodes = count(self.members.len() - plan.withheld.len(), "node");
            log::info!(
                "published {nodes} to {}, as the fleet `{}`",
                self.label(),
                identity.name
            );
        }
        self.sign_and_install(&mut plan, &identity.name, &revision)?;
        tell_what_changed(&plan);
        Ok(Some(Synced {
            fleet: identity.name,
            errors: plan.errors,
            absent: plan.absent,
            has_published,
        }))
    }

    fn ask_before_deleting(&self, plan: &CertificatePlan) -> Result<()> {
        let mut question = String::new();
        for (what, names) in [
            (
                "the certificates and exports of hosts that are gone",
                &Vec::from_iter(plan.destroyed.iter().map(String::as_str)),
            ),
            (
                "the earlier certificates and exports of hosts that have new machines",
                &plan.replaced,
            ),
            (
                "the certificates of hosts that now declare other extensions or names",
                &plan.reissued,
            ),
            ("the certificate of an earlier server, from these agents", &plan.moved),
        ] {
            if !names.is_empty() {
                question += &format!("\n  {what}: {}", names.join(", "));
            }
        }
        if question.is_empty() {
            return Ok(());
        }
        let mut hosts = [plan.to_retire(), plan.reissued.clone()].concat();
        if !plan.moved.is_empty() {
            hosts.push(self.host.map_or("", |host| &host.name));
        }
        self.context.confirm_deletion(
            &format!("For {}, this deletes{question}\nDelete them?", self.label()),
            &hosts,
        )
    }

    fn sign_and_install(&self, plan: &mut CertificatePlan<'a>, fleet: &str, revision: &str) -> Result<()> {
        if plan.install.is_empty() {
            return Ok(());
        }
        let mut signed: Signed = self.ask(
            "sign",
            json!({"requests": plan.sign, "names": fleet::names(&plan.install)}),
        )?;
        let mut hosts = Vec::new();
        for &host in &plan.install {
            match signed.errors.remove(&*host.name) {
                Some(refusal) => drop(plan.errors.insert(&host.name, refusal.into())),
                None => hosts.push(host),
            }
        }
        let results = in_parallel(&hosts, self.context.parallelism.hosts(), |host| {
            let certificate = signed
                .certificates
                .get(&*host.name)
                .ok_or_else(|| error!("its certificate has just been cleaned"))?;
            node::install(self.context, host, [&signed.ca, &signed.crl, certificate])
        });
        for (host, result) in hosts.into_iter().zip(results) {
            if let Some(record) = plan.record.keys.get_mut(&*host.name) {
                record.proof = if result.is_ok() {
                    Proof::Verified
                } else {
                    Proof::Unverified
                };
            }
            plan.errors.extend(result.err().map(|error| (&*host.name, error)));
        }
        let record = serde_json::to_string(&plan.record)?;
        let note = json!({"fleet": fleet, "revision": revision, "managed_keys": record, "retire": [], "withdraw": []});
        // If another run came first, the next one verifies these hosts again.
        self.ask::<Option<String>>("publish", note).map(drop)
    }
}

fn tell_what_changed(plan: &CertificatePlan) {
    let signed = Vec::from_iter(plan.sign.keys().copied().filter(|name| !plan.errors.contains_key(name)));
    for (done, names) in [
        ("removed the certificate and the exports of", plan.to_retire()),
        ("signed the certificate of", signed),
    ] {
        if !names.is_empty() {
            log::info!("{done} {}", first_few(&names));
        }
    }
    for warning in &plan.warnings {
        log::warn!("{warning}");
    }
}
