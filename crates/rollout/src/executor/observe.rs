//! Learns the status of hosts. It changes nothing.

use tfleet_base::error::Result;
use tfleet_model::HostName;

use crate::effects::Hosts;
use crate::job::Job;
use crate::observation::Observation;
use crate::status::Basis;

/// Asks hosts for their receipts, and compares each with its basis. It is all that `status` does.
pub fn observe(hosts: &dyn Hosts, wanted: Vec<(HostName, Basis)>, seen: &mut Observation) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(wanted.iter().map(|(name, _)| name.clone()));
    let mut unreachable = hosts.probe(&names)?;
    for name in names {
        let reason = unreachable.remove(&name);
        seen.hosts.entry(name).or_default().unreachable = reason;
    }
    compare(hosts, wanted, seen)
}

/// Learns what decides the order of some hosts' machines, before the user is shown it: their receipts, and the health of
/// the hosts in their budgets.
pub fn observe_units<'a>(
    hosts: &dyn Hosts,
    disrupted: impl Iterator<Item = &'a HostName>,
    seen: &mut Observation,
) -> Result<()> {
    let mut known = Vec::from_iter(disrupted.filter(|host| seen.hosts.contains_key(*host)));
    let members = seen.hosts_to_check(known.iter().copied());
    known.retain(|host| members.binary_search(host).is_err());
    observe(
        hosts,
        known.into_iter().map(|host| (host.clone(), Basis::Receipt)).collect(),
        seen,
    )?;
    if !members.is_empty() {
        seen.note(hosts.work(&Job::Check(members))?.checks);
    }
    Ok(())
}

/// Compares the receipts that are known already.
pub fn compare(hosts: &dyn Hosts, mut wanted: Vec<(HostName, Basis)>, seen: &mut Observation) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    // A host that does not answer may have changed in any way.
    for (_, basis) in wanted.iter_mut().filter(|(name, _)| seen.is_unreachable(name)) {
        *basis = Basis::Receipt;
    }
    let statuses = hosts.statuses(&wanted)?;
    for ((name, _), status) in wanted.into_iter().zip(statuses) {
        seen.hosts.entry(name).or_default().status = Some(status);
    }
    Ok(())
}
