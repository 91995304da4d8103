//! What a sync does to the certificates of a whole fleet. To work it out changes nothing on the server.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tfleet_base::error::{Error, Result};
use tfleet_base::parallel::in_parallel;
use tfleet_base::{bail, error, json};
use tfleet_model::fleet::Host;
use tfleet_process as process;

use super::PuppetServer;
use super::node::{self, Credentials};
use super::observation::{Certificate, Observation};
use crate::enrollment::{Case, Decision, Identity, ManagedKey, ManagedKeys, Proof, Refusal};
use crate::puppet::declared;

#[derive(Default)]
pub struct CertificatePlan<'a> {
    /// Each request in PEM, with what it must say.
    pub sign: BTreeMap<&'a str, (String, Certificate)>,
    /// The hosts that are given their certificates.
    pub install: Vec<&'a Host>,
    /// The hosts whose machines are gone, and of which the server may still have a certificate or exports.
    pub destroyed: Vec<String>,
    pub replaced: Vec<&'a str>,
    /// Their certificates have other extensions or names than they declare.
    pub reissued: Vec<&'a str>,
    /// The agents that trust another certificate authority.
    pub moved: Vec<&'a str>,
    /// Another machine has a certificate under these names, so it must not get their vars.
    pub withheld: BTreeSet<&'a str>,
    /// The agents that have not asked to join.
    pub absent: Vec<&'a str>,
    pub errors: BTreeMap<&'a str, Error>,
    pub warnings: Vec<String>,
    pub record: ManagedKeys,
    pub earlier_record: ManagedKeys,
}

impl CertificatePlan<'_> {
    /// The names whose certificates are cleaned, and whose nodes are deactivated.
    pub fn to_retire(&self) -> Vec<&str> {
        self.destroyed
            .iter()
            .map(String::as_str)
            .chain(self.replaced.iter().copied())
            .collect()
    }

    /// Leaves out all that needs the user's word, and gives `reason` to the hosts that cannot do without it.
    pub fn keep_old_certificates(&mut self, reason: &Error) {
        let held_back = Vec::from_iter(
            self.replaced
                .drain(..)
                .chain(self.reissued.drain(..))
                .chain(self.moved.drain(..)),
        );
        for &name in &held_back {
            self.sign.remove(name);
            self.install.retain(|host| &*host.name != name);
            self.errors.insert(name, reason.clone());
        }
        if !self.destroyed.is_empty() {
            let names = self.destroyed.join(", ");
            self.warnings.push(format!("the server keeps the certificates and exports of {names}, which are gone; `tfleet puppet sync` removes them"));
        }
        for name in held_back.into_iter().map(str::to_owned).chain(self.destroyed.drain(..)) {
            match self.earlier_record.keys.get(&name) {
                Some(earlier) => self.record.keys.insert(name, earlier.clone()),
                None => self.record.keys.remove(&name),
            };
        }
    }
}

/// One agent, as far as the server and the fleet know it.
struct Agent<'a, 'o> {
    host: &'a Host,
    case: Case<'o>,
    declared: Certificate,
    /// Its certificate has other extensions or names than it should.
    is_outdated: bool,
    is_needed: bool,
}

impl<'a> PuppetServer<'a> {
    /// `needed` are the hosts of a step. With `may_prepare`, a host that is asked makes its key and a request.
    pub(super) fn plan_certificates(
        &self,
        observation: &Observation,
        identity: &Identity,
        needed: &[&Host],
        may_prepare: bool,
    ) -> Result<CertificatePlan<'a>> {
        let earlier = self.record_of(&observation.managed_keys, identity)?;
        let needed: HashSet<&str> = needed.iter().map(|host| &*host.name).collect();
        let mut plan = CertificatePlan {
            record: earlier.clone(),
            ..CertificatePlan::default()
        };
        let (authority, mut to_visit) = (&observation.authority, Vec::new());
        for &host in &self.members {
            let name = &*host.name;
            let is_known = authority.signed.contains_key(name)
                || authority.requests.contains_key(name)
                || earlier.keys.contains_key(name);
            if !is_known && !needed.contains(name) {
                plan.absent.push(name);
                continue;
            }
            let agent = self.agent_of(host, observation, &earlier, needed.contains(name))?;
            // During a step, another host waits for its own turn, unless the server has the wrong machine for it.
            let is_due =
                needed.is_empty() || agent.is_needed || agent.case.record.is_none_or(|it| agent.case.is_replaced(it));
            if is_due
                && (agent.case.needs_own_key(agent.is_needed) || agent.is_outdated || agent.case.accepted.is_none())
            {
                to_visit.push(agent);
            } else if is_due {
                plan.add(&agent, None, observation);
            }
        }
        if !to_visit.is_empty() {
            self.context.connector().update_known_hosts(&self.context.loaded.team)?;
        }
        let visits = in_parallel(&to_visit, self.context.parallelism.hosts(), |agent| {
            if may_prepare {
                node::request(self.context, agent.host, &agent.declared)
            } else {
                node::credentials(self.context, agent.host)
            }
        });
        process::stop_if_interrupted()?;
        for (agent, visit) in to_visit.iter().zip(visits) {
            plan.add(agent, Some(visit), observation);
        }
        self.add_destroyed(&mut plan, observation, identity);
        let foreign = plan
            .record
            .keys
            .iter()
            .filter(|(_, record)| record.proof == Proof::Foreign);
        plan.withheld = foreign
            .filter_map(|(name, _)| Some(&*self.context.loaded.fleet.hosts.get(&**name)?.name))
            .collect();
        plan.earlier_record = earlier;
        Ok(plan)
    }

    fn agent_of<'o>(
        &self,
        host: &'a Host,
        observation: &'o Observation,
        record: &'o ManagedKeys,
        is_needed: bool,
    ) -> Result<Agent<'a, 'o>> {
        let (authority, record) = (&observation.authority, record.keys.get(&*host.name));
        let signed = authority.signed.get(&*host.name);
        let case = Case {
            accepted: signed.map(|it| &*it.key),
            // A request under a name that has a certificate is left from before that was signed.
            pending: authority
                .requests
                .get(&*host.name)
                .map(|it| &*it.key)
                .filter(|_| signed.is_none()),
            is_rejected: signed.is_some_and(|it| authority.revoked.contains(&it.serial)),
            record,
            machine: host.machine().fingerprints(),
            ..Case::default()
        };
        let declared = self.declared_certificate(host, observation)?;
        let is_outdated = signed
            .filter(|_| *host.name != observation.certname)
            .is_some_and(|signed| {
                let mut alt_names = signed.alt_names.clone();
                alt_names.remove(&format!("DNS:{}", host.name));
                if record.is_some_and(|it| it.is_issued) {
                    (&signed.extensions, &alt_names) != (&declared.extensions, &declared.alt_names)
                } else {
                    !declared.alt_names.is_subset(&alt_names)
                        || declared
                            .extensions
                            .iter()
                            .any(|(oid, value)| signed.extensions.get(oid) != Some(value))
                }
            });
        // The end of a machine ends its certificate too, even one that was revoked by hand.
        let is_rejected = case.is_rejected && !record.is_some_and(|it| case.is_replaced(it));
        Ok(Agent {
            host,
            case: Case { is_rejected, ..case },
            declared,
            is_outdated,
            is_needed,
        })
    }

    fn declared_certificate(&self, host: &Host, observation: &Observation) -> Result<Certificate> {
        let var = |name| self.context.loaded.fleet.var(host, name).map(|var| &var.value);
        let mut certificate = Certificate::default();
        for (name, value) in declared::extensions(var(declared::EXTENSIONS)) {
            let oid = match observation.oids.get(&name) {
                Some(oid) => oid.clone(),
                None if name.starts_with("1.3.6.1.4.1.34380.1.") => name,
                None => bail!("{}: {} knows no certificate extension `{name}`", host.name, self.label();
                    "use one of Puppet's, such as `pp_role`, or add it to custom_trusted_oid_mapping.yaml there"),
            };
            certificate.extensions.insert(oid, value);
        }
        for name in var(declared::ALT_NAMES).into_iter().flat_map(json::strings_in) {
            let is_typed = name.starts_with("DNS:") || name.starts_with("IP:");
            certificate.alt_names.insert(if is_typed {
                name.to_owned()
            } else {
                format!("DNS:{name}")
            });
        }
        certificate.alt_names.remove(&format!("DNS:{}", host.name));
        Ok(certificate)
    }

    fn add_destroyed(&self, plan: &mut CertificatePlan, observation: &Observation, identity: &Identity) {
        for (name, is_of_another_fleet) in self.departed(&observation.fleets, identity, &plan.record) {
            let (signed, record) = (observation.authority.signed.get(&name), plan.record.keys.remove(&name));
            let is_ours = match (signed, record) {
                (Some(signed), Some(record)) => record.proof != Proof::Foreign && record.key == signed.key,
                // Someone has signed it while the host was published, or has cleaned it and left its exports.
                (Some(_), None) | (None, Some(_)) => true,
                (None, None) => observation.authority.requests.contains_key(&name),
            };
            if is_ours && !is_of_another_fleet && name != observation.certname {
                plan.destroyed.push(name);
            }
        }
    }
}

impl<'a> CertificatePlan<'a> {
    fn add(&mut self, agent: &Agent<'a, '_>, visit: Option<Result<Credentials>>, observation: &Observation) {
        let (name, case) = (&*agent.host.name, &agent.case);
        let (shown, why_unknown) = match visit {
            Some(Ok(Credentials {
                calls_itself: Some(other),
                ..
            })) => {
                let error = error!("its agent calls itself `{other}`"; "set `certname = {name}` in its puppet.conf, or rename the host");
                (Credentials::default(), Some(error))
            }
            Some(Ok(shown)) => (shown, None),
            Some(Err(error)) => (Credentials::default(), Some(error)),
            None => (Credentials::default(), None),
        };
        if case
            .pending
            .zip(shown.key.as_deref())
            .is_some_and(|(offered, own)| offered != own)
        {
            self.warnings.push(format!(
                "another machine has asked to join as {name}, with a key that is not that host's; it is not signed"
            ));
        }
        let decision = case.decide(shown.key.as_deref());
        let has_new_machine = case.record.is_some_and(|it| case.is_replaced(it));
        if decision == Decision::Replace || (has_new_machine && case.accepted.is_none()) {
            self.replaced.push(name);
            self.record.keys.remove(name);
        }
        match decision {
            Decision::Keep(_) if agent.is_outdated && shown.key.is_some() => {
                self.reissued.push(name);
                self.issue(agent, shown, observation);
            }
            Decision::Keep(proof) => {
                self.note(agent, case.accepted.unwrap_or_default(), proof);
                let serial = observation.authority.signed.get(name).map(|it| &it.serial);
                if shown.key.is_some() && shown.serial.as_ref() != serial {
                    self.install.push(agent.host);
                }
                self.errors
                    .extend(why_unknown.filter(|_| agent.is_needed).map(|error| (name, error)));
            }
            Decision::Accept | Decision::Replace if shown.key.is_some() => self.issue(agent, shown, observation),
            Decision::Refuse(refusal) if refusal != Refusal::Unproved => {
                if refusal == Refusal::Foreign {
                    self.note(agent, case.accepted.unwrap_or_default(), Proof::Foreign);
                }
                self.errors.insert(name, explain(name, refusal));
            }
            _ if agent.is_needed || case.is_offered() => {
                self.errors
                    .insert(name, why_unknown.unwrap_or_else(|| explain(name, Refusal::Unproved)));
            }
            _ => self.absent.push(name),
        }
    }

    /// It counts as verified once the host has its certificate, so that a run which is cut off is finished by the next.
    fn issue(&mut self, agent: &Agent<'a, '_>, shown: Credentials, observation: &Observation) {
        let (name, key) = (&*agent.host.name, shown.key.unwrap_or_default());
        if shown.serial.is_some() && shown.authority.is_some() && shown.authority != observation.authority.key {
            self.moved.push(name);
        }
        let record = ManagedKey {
            key: key.clone(),
            machine: agent.case.machine.clone(),
            proof: Proof::Unverified,
            is_issued: true,
        };
        self.record.keys.insert(name.to_owned(), record);
        self.sign.insert(
            name,
            (
                shown.request.unwrap_or_default(),
                Certificate {
                    key,
                    ..agent.declared.clone()
                },
            ),
        );
        self.install.push(agent.host);
    }

    fn note(&mut self, agent: &Agent, key: &str, proof: Proof) {
        let is_issued = agent.case.known().is_some_and(|it| it.is_issued);
        let record = ManagedKey {
            key: key.to_owned(),
            machine: agent.case.machine_to_record(),
            proof,
            is_issued,
        };
        self.record.keys.insert(agent.host.name.to_string(), record);
    }
}

fn explain(name: &str, refusal: Refusal) -> Error {
    let clean = format!("`puppetserver ca clean --certname {name}` on the server");
    match refusal {
        Refusal::Rejected => error!("its certificate is revoked"; "to let it join again, run {clean}"),
        Refusal::Changed => {
            error!("its agent's key has changed, and its machine has not"; "if you know why, run {clean}, and then this again")
        }
        Refusal::Foreign => {
            error!("the server has signed another machine's certificate under its name, so it gets no vars";
            "if that machine is gone, run {clean}; or else rename the host")
        }
        Refusal::Unproved => error!("the server has no certificate for it yet"; "run `tfleet configure` for it"),
    }
}
