//! What a sync does to the keys of a whole fleet. To work it out changes nothing.

use std::collections::{BTreeMap, HashMap, HashSet};

use tfleet_base::error::{At, Error, Result};
use tfleet_base::parallel::{in_parallel, map_each};
use tfleet_base::wording::first_few;
use tfleet_base::{error, json, shell};
use tfleet_model::fleet::Host;
use tfleet_process as process;

use super::connection::{Master, as_names};
use super::minion;
use super::minion::MinionKeys;
use super::observation::Observation;
use super::public_key::PublicKey;
use crate::enrollment::{Case, Decision, Identity, ManagedKey, ManagedKeys, Proof, Refusal};
use crate::tool::StepRequest;

/// The var that declares a minion's public key.
pub const DECLARED_KEY: &str = "salt_minion_key";

#[derive(Default)]
pub struct KeyPlan<'a> {
    pub accept: BTreeMap<&'a str, PublicKey>,
    /// The hosts whose accepted key is that of an earlier machine.
    pub replaced: Vec<&'a str>,
    /// The hosts that are gone, and of which the master still has a key.
    pub destroyed: Vec<String>,
    /// The minions that trust the key of an earlier master.
    pub forget_master: Vec<&'a Host>,
    /// A minion that is denied, or meets an unknown master, ends itself.
    pub restart: Vec<&'a Host>,
    /// Another machine's key is accepted under these names, so it must not get their pillars.
    pub withheld: Vec<&'a str>,
    /// The minions that have not asked to join.
    pub absent: Vec<&'a str>,
    pub errors: BTreeMap<&'a str, Error>,
    pub warnings: Vec<String>,
    pub record: ManagedKeys,
    pub earlier_record: ManagedKeys,
}

impl KeyPlan<'_> {
    /// The names whose keys go from the master.
    pub fn to_delete(&self) -> Vec<&str> {
        [as_names(&self.destroyed), self.replaced.clone()].concat()
    }

    /// Whether the key that the master has accepted for a minion is its own, and stays.
    pub fn keeps_key_of(&self, name: &str, observation: &Observation) -> bool {
        observation.keys.accepted.contains_key(name)
            && !self.replaced.contains(&name)
            && !self.errors.contains_key(name)
    }

    /// Leaves out all that needs the user's word, and gives `reason` to the hosts that cannot do without it.
    pub fn keep_old_keys(&mut self, reason: &Error) {
        let forgetting = self.forget_master.drain(..).map(|host| &*host.name);
        for name in self.replaced.drain(..).chain(forgetting) {
            self.accept.remove(name);
            self.restart.retain(|host| &*host.name != name);
            self.errors.insert(name, reason.clone());
            self.record.keys.remove(name);
        }
        if !self.destroyed.is_empty() {
            self.warnings.push(format!(
                "the master keeps the keys of {}, which are gone; `tfleet salt sync` deletes them",
                first_few(&as_names(&self.destroyed))
            ));
        }
        for name in self
            .errors
            .keys()
            .copied()
            .chain(self.destroyed.iter().map(String::as_str))
        {
            if let Some((name, earlier)) = self.earlier_record.keys.get_key_value(name) {
                self.record.keys.entry(name.clone()).or_insert(earlier.clone());
            }
        }
        self.destroyed.clear();
    }
}

impl<'a> Master<'a> {
    /// With `work`, only that step's hosts are asked for their keys, and those that have none yet are waited for.
    pub(super) fn plan_keys(
        &self,
        observation: &Observation,
        identity: &Identity,
        work: Option<&StepRequest>,
    ) -> Result<KeyPlan<'a>> {
        let earlier = self.record_of(&observation.managed_keys, identity)?;
        let needed: HashSet<&str> = work.iter().flat_map(|it| it.hosts).map(|host| &*host.name).collect();
        // Nothing makes the minions of a master that was replaced ask the new one.
        let is_new_master = self.host.is_some() && earlier.keys.is_empty();
        let mut cases = Vec::new();
        let mut to_visit = Vec::new();
        for (host, case) in map_each(&self.members, |&host| {
            Ok((host, self.case_of(host, observation, &earlier)?))
        })? {
            let is_needed = needed.contains(&*host.name);
            // A key that someone else accepted is looked at before it gets a pillar.
            let is_due =
                is_needed || is_new_master || work.is_none() || (case.accepted.is_some() && case.known().is_none());
            let may_trust_earlier_master =
                self.host.is_some() && case.accepted.is_none() && (is_needed || is_new_master);
            if (is_due && case.needs_own_key(is_needed)) || may_trust_earlier_master {
                let is_awaited =
                    is_needed && case.declared.is_none() && !matches!(case.decide(None), Decision::Keep(_));
                to_visit.push((host, work.filter(|_| is_awaited)));
            }
            if is_due || case.declared.is_some() {
                cases.push((host, case));
            }
        }
        let mut visits = self.visit(&to_visit)?;
        let mut plan = KeyPlan {
            record: earlier.clone(),
            ..KeyPlan::default()
        };
        for (host, case) in &cases {
            let visit = visits.remove(&*host.name);
            self.add_minion(&mut plan, host, case, visit, observation, needed.contains(&*host.name));
        }
        self.add_destroyed(&mut plan, observation, identity);
        let is_foreign = |host: &&&Host| {
            plan.record
                .keys
                .get(&*host.name)
                .is_some_and(|it| it.proof == Proof::Foreign)
        };
        plan.withheld = self.members.iter().filter(is_foreign).map(|host| &*host.name).collect();
        plan.earlier_record = earlier;
        Ok(plan)
    }

    fn case_of<'c>(&self, host: &Host, observation: &'c Observation, record: &'c ManagedKeys) -> Result<Case<'c>> {
        let name = &*host.name;
        if name.contains(['/', '\\']) || name.starts_with('.') {
            return Err(error!("{}: Salt cannot have a minion named `{name}`", host.origin;
                "rename the host, or leave it out of `minions` under [salt.master]"));
        }
        let declared = self.declared_key(host)?.map(|key| key.fingerprint);
        let held = &observation.keys;
        Ok(Case {
            accepted: held.accepted.get(name).map(String::as_str),
            pending: held.pending.get(name).map(String::as_str),
            denied: held.denied.get(name).map(String::as_str),
            is_rejected: held.rejected.contains_key(name),
            record: record.keys.get(name),
            declared,
            machine: host.machine().fingerprints(),
        })
    }

    fn declared_key(&self, host: &Host) -> Result<Option<PublicKey>> {
        let var = self
            .context
            .loaded
            .fleet
            .var(host, DECLARED_KEY)
            .filter(|var| !var.value.is_null());
        var.map(|var| PublicKey::parse(&json::unquoted(&var.value)).at(format_args!("{}: {DECLARED_KEY}", var.origin)))
            .transpose()
    }

    fn visit(&self, hosts: &[(&'a Host, Option<&StepRequest>)]) -> Result<HashMap<&'a str, Result<MinionKeys>>> {
        if !hosts.is_empty() {
            self.context.connector().update_known_hosts(&self.context.loaded.team)?;
        }
        let visits = in_parallel(hosts, self.context.parallelism.hosts(), |&(host, waiting)| {
            let keys = match waiting {
                Some(work) => minion::wait_for_keys(self.context, host, work.step),
                None => minion::read_keys(self.context, host),
            };
            (&*host.name, keys)
        });
        process::stop_if_interrupted()?;
        Ok(visits.into_iter().collect())
    }

    fn add_minion(
        &self,
        plan: &mut KeyPlan<'a>,
        host: &'a Host,
        case: &Case,
        visit: Option<Result<MinionKeys>>,
        observation: &Observation,
        is_needed: bool,
    ) {
        let name = &*host.name;
        let was_visited = visit.is_some();
        let (shown, why_unknown) = match visit {
            Some(Err(error)) => (MinionKeys::default(), error.message),
            Some(Ok(shown)) => (shown, minion::NO_KEY.to_owned()),
            None => (MinionKeys::default(), String::new()),
        };
        let declared = self.declared_key(host).unwrap_or_default();
        let own = declared.as_ref().or(shown.own.as_ref());
        let decision = case.decide(own.map(|own| &*own.fingerprint));
        let note = |key: &str, proof| ManagedKey {
            key: key.to_owned(),
            machine: case.machine_to_record(),
            is_issued: false,
            proof,
        };
        let is_impostors = |offered: &str| own.is_some_and(|own| !own.is(offered));
        if case.pending.into_iter().chain(case.denied).any(is_impostors) {
            plan.warnings.push(format!(
                "another machine has asked to join as {name}, with a key that is not that host's; it is not accepted"
            ));
        }
        match decision {
            Decision::Keep(proof) => {
                if was_visited && own.is_none() && (proof == Proof::Unverified || case.is_offered()) {
                    plan.warnings.push(format!(
                        "the accepted key of {name} stays, but cannot be verified: {why_unknown}"
                    ));
                }
                plan.record
                    .keys
                    .insert(name.to_owned(), note(case.accepted.unwrap_or_default(), proof));
            }
            Decision::Absent | Decision::Accept | Decision::Replace => {
                if decision == Decision::Replace {
                    plan.replaced.push(name);
                }
                let Some(own) = own else {
                    plan.record.keys.remove(name);
                    if is_needed || case.is_offered() {
                        plan.errors
                            .insert(name, self.explain(name, Refusal::Unproved, case, &why_unknown));
                    } else {
                        plan.absent.push(name);
                    }
                    return;
                };
                let is_this_masters = |key: &PublicKey| observation.own_key.as_ref().is_some_and(|it| key.is(it));
                let trusts_other = shown.master.as_ref().is_some_and(|key| !is_this_masters(key));
                let forgets = trusts_other && self.host.is_some() && case.record.is_none();
                if forgets {
                    plan.forget_master.push(host);
                }
                // Until the old key is gone, a minion that has started may be denied at any moment.
                let may_be_denied = decision == Decision::Replace && shown.own.is_some();
                if forgets || may_be_denied || case.denied.is_some_and(|denied| own.is(denied)) {
                    plan.restart.push(host);
                }
                let record = ManagedKey {
                    machine: case.machine.clone(),
                    ..note(&own.fingerprint, Proof::Verified)
                };
                plan.record.keys.insert(name.to_owned(), record);
                plan.accept.insert(name, own.clone());
            }
            Decision::Refuse(refusal) => {
                if refusal == Refusal::Foreign {
                    plan.record
                        .keys
                        .insert(name.to_owned(), note(case.accepted.unwrap_or_default(), Proof::Foreign));
                }
                plan.errors
                    .insert(name, self.explain(name, refusal, case, &why_unknown));
            }
        }
    }

    fn explain(&self, name: &str, refusal: Refusal, case: &Case, why_unknown: &str) -> Error {
        let delete = self.command_line("salt-key", &format!("-d {}", shell::quote_for_reading(name)));
        match refusal {
            Refusal::Rejected => error!("its key is rejected on the master"; "to let it join, run {delete} there"),
            Refusal::Changed => error!("its minion's key has changed, and its machine has not";
                "if you know why, run {delete} on the master, and then this again"),
            Refusal::Foreign => {
                error!("the master has accepted another machine's key under its name, so it gets no pillar";
                "if that machine is gone, run {delete} on the master; or else rename the host")
            }
            Refusal::Unproved if case.is_offered() => {
                error!("the key that is offered in its name cannot be verified: {why_unknown}";
                    "fix that, or declare its public key in the var `{DECLARED_KEY}`")
            }
            Refusal::Unproved => error!("the master has no key for it: {why_unknown}";
                "start its salt-minion, or leave it out of `minions` under [salt.master]"),
        }
    }

    fn add_destroyed(&self, plan: &mut KeyPlan, observation: &Observation, identity: &Identity) {
        let held = &observation.keys;
        for (name, is_of_another_fleet) in self.departed(&observation.fleets, identity, &plan.record) {
            let record = plan.record.keys.remove(&name);
            let is_ours = match (held.accepted.get(&name), record) {
                (Some(key), Some(record)) => record.proof != Proof::Foreign && record.key == *key,
                // It was accepted while the host was published, as by `salt-key -a` or `auto_accept`.
                (Some(_), None) => true,
                (None, _) => held.pending.contains_key(&name) || held.denied.contains_key(&name),
            };
            if is_ours && !is_of_another_fleet {
                plan.destroyed.push(name);
            }
        }
    }
}
