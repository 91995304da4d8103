//! All that one sync publishes, as the files that the server keeps of it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tfleet_base::error::{At, Result};
use tfleet_base::parallel::map_each;
use tfleet_base::stage::Stage;
use tfleet_base::{bail, digest, json};
use tfleet_model::fleet::Host;

use super::code::ProjectCode;
use super::observation::Observation;
use super::{PuppetServer, TERMS};
use crate::enrollment::{File, Identity, Line, Origin, SharedVars, refuse_stale_or_partial};
use crate::entry_map::EntryMap;
use crate::puppet::declared;

/// That of all which tfleet keeps on a server.
pub const VERSION: u64 = 1;

#[derive(Deserialize, PartialEq, Serialize)]
pub struct Manifest {
    pub version: u64,
    /// That of all which a node may get.
    pub digest: String,
    pub origin: Origin,
}

impl AsRef<Origin> for Manifest {
    fn as_ref(&self) -> &Origin {
        &self.origin
    }
}

#[derive(Serialize)]
struct OwnPart<'a> {
    vars: EntryMap<'a>,
    groups: Vec<&'a str>,
    /// `None` leaves it to the agent.
    environment: Option<&'a str>,
}

pub struct Release<'a> {
    pub manifest: Manifest,
    /// Those that the nodes are in, each with whether it is the project's code. Empty text is the server's default.
    pub environments: BTreeMap<String, bool>,
    code: &'a ProjectCode,
    files: [(&'static str, Vec<u8>); 5],
}

impl<'a> PuppetServer<'a> {
    /// The server answers while the code is read.
    pub(super) fn code_and_observation(&self) -> Result<(ProjectCode, Observation)> {
        let (project, loaded) = (self.context.project, self.context.loaded);
        refuse_stale_or_partial(project, loaded, &TERMS)?;
        let (observation, code) = tfleet_base::parallel::both(
            || self.observation(),
            || {
                map_each(&self.members, |host| {
                    super::refuse_name(host).and_then(|()| declared::check(&loaded.fleet, host))
                })?;
                ProjectCode::read(project)
            },
        );
        Ok((code?, observation?))
    }

    /// The agents in `withheld` get nothing.
    pub(super) fn release<'c>(
        &self,
        code: &'c ProjectCode,
        identity: &Identity,
        observation: &Observation,
        withheld: &BTreeSet<&str>,
    ) -> Result<Release<'c>> {
        let _stage = Stage::start("working out the nodes' data");
        let fleet = &self.context.loaded.fleet;
        let mut nodes = self.members.clone();
        nodes.retain(|host| !withheld.contains(&*host.name));
        // In `production`, nodes outside the fleet would get the project's code too.
        let private = format!("tfleet_{}", identity.name.replace('-', "_"));
        let default = Some(&*private).filter(|_| !code.files.is_empty());
        let shared = SharedVars::of(fleet, &nodes, Vec::new())?;
        let placed: Vec<(Line, Option<&str>)> = map_each(&nodes, |&host| {
            let environment = self.declared_environment(host)?.or(default);
            let own = OwnPart {
                vars: EntryMap(host.vars.winners().collect()),
                groups: fleet.group_names(host),
                environment,
            };
            Ok((shared.line(fleet, host, &own, &code.digest)?, environment))
        })?;

        let mut environments = BTreeMap::new();
        for name in BTreeSet::from_iter(placed.iter().map(|(_, environment)| environment.unwrap_or_default())) {
            environments.insert(
                name.to_owned(),
                self.gets_projects_code(name, code, identity, observation)?,
            );
        }
        let lines = || placed.iter().map(|(line, _)| line);
        let digests: String = lines().map(|line| line.digest.as_str()).collect();
        let names: String = lines().flat_map(|line| [line.name, "\n"]).collect();
        let manifest = Manifest {
            version: VERSION,
            digest: digest::fingerprint(format!("{names}{digests}{environments:?}")),
            origin: identity.origin.clone(),
        };
        let files = [
            ("manifest.json", serde_json::to_vec(&manifest)?),
            ("assigned.json", serde_json::to_vec(&code.assigned_variables())?),
            ("names", names.into_bytes()),
            ("nodes", Vec::from_iter(lines().map(|line| &line.text[..])).concat()),
            ("shared", shared.bytes),
        ];
        Ok(Release {
            manifest,
            environments,
            code,
            files,
        })
    }

    fn declared_environment(&self, host: &'a Host) -> Result<Option<&'a str>> {
        let Some(var) = self
            .context
            .loaded
            .fleet
            .var(host, declared::ENVIRONMENT)
            .filter(|var| !var.value.is_null())
        else {
            return Ok(None);
        };
        match var.value.as_str().filter(|name| declared::is_environment_name(name)) {
            Some(name) => Ok(Some(name)),
            None => {
                bail!("{}: the var `environment` of {} names a Puppet environment, which `{}` cannot be", var.origin,
                host.name, json::unquoted(&var.value); "use only letters, digits and `_`, or rename the var")
            }
        }
    }

    /// An environment that the server has from elsewhere stays, and must then have the project's code already.
    fn gets_projects_code(
        &self,
        name: &str,
        code: &ProjectCode,
        identity: &Identity,
        observation: &Observation,
    ) -> Result<bool> {
        let rename = "or give the var `environment` a name that is free there";
        match observation.environments.get(name) {
            _ if code.files.is_empty() => Ok(false),
            None => Ok(true),
            Some(Some(fleet)) if fleet == identity.published_name() => Ok(true),
            Some(Some(fleet)) => {
                bail!("{}: its environment `{name}` has the code of the fleet `{fleet}`", self.label();
                "leave the var `environment` out, {rename}")
            }
            Some(None) => {
                let differing: Option<String> =
                    self.ask("compare", json!({"environment": name, "files": code.to_compare()}))?;
                let Some(file) = differing else { return Ok(false) };
                Err(
                    tfleet_base::error!("{file} in its own environment `{name}` is not as in the project";
                    "deploy this commit there first, {rename}"),
                )
                .at(self.label())
            }
        }
    }
}

impl Release<'_> {
    /// The list of its files for the agent, and their content. Code that the server has is left out.
    pub fn to_send(&self, observation: &Observation) -> (Value, Vec<&[u8]>) {
        let is_used = self.environments.values().any(|&is_projects| is_projects);
        let digest = if is_used { &*self.code.digest } else { "none" };
        let code =
            (!observation.code.iter().any(|it| it == digest)).then(|| self.code.files.iter().filter(|_| is_used));
        File::to_send(
            digest,
            code,
            self.files.iter().map(|(path, content)| (*path, vec![&content[..]])),
        )
    }
}
