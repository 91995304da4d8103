//! Finds the hosts whose machines a plan changes in place, or whose disks and other parts it changes.
use tfleet_base::error::Result;
use tfleet_base::maps::{QuickMap, QuickSet};
use tfleet_model::graph::Graph;
use tfleet_model::plan::{Plan, ResourceChange};
use tfleet_model::{HostName, ResourceAddress};

use super::input::{DisruptedHost, ResourceTypes};
use super::resources::{PlannedResource, Resources};
use crate::rollout::Disruption;

/// Words in the type of what a cloud's machine cannot do without. Its alarms and its DNS records have none.
const PART_WORDS: [&str; 11] = [
    "association",
    "attach",
    "attachment",
    "cloudinit",
    "disk",
    "eip",
    "interface",
    "ip",
    "nic",
    "port",
    "volume",
];

/// Adds each host that is not among them yet, and gives all their parts. The state's own dependencies are enough for it.
pub fn add_restarts<'a>(
    disrupted: &mut Vec<DisruptedHost<'a>>,
    plan: &'a Plan,
    objects_of_hosts: &[(HostName, &'a ResourceChange)],
    types: &ResourceTypes,
) -> Result<()> {
    let machines = objects_of_hosts.iter().filter(|(_, it)| !it.change.before.is_null());
    let mut by_host: QuickMap<&HostName, Vec<&ResourceChange>> = QuickMap::default();
    for (host, object) in machines {
        by_host.entry(host).or_default().push(object);
    }
    let parts = changed_parts(plan, objects_of_hosts.iter().map(|(_, it)| *it).collect(), types)?;
    let parts_of = |objects: &[&ResourceChange]| {
        Vec::from_iter(
            objects
                .iter()
                .filter_map(|it| parts.get(&it.address))
                .flatten()
                .copied(),
        )
    };
    for host in disrupted.iter_mut() {
        host.parts = parts_of(&by_host.swap_remove(&host.name).unwrap_or_default());
    }
    by_host.sort_unstable_keys();
    for (name, mut objects) in by_host {
        objects.retain(|it| !it.change.deletes());
        let parts = parts_of(&objects);
        if !parts.is_empty() || objects.iter().any(|it| it.may_interrupt()) {
            disrupted.push(DisruptedHost {
                objects,
                parts,
                ..DisruptedHost::new(name.clone(), Disruption::Restart)
            });
        }
    }
    Ok(())
}

/// By the address of the one machine that holds them.
fn changed_parts<'a>(
    plan: &'a Plan,
    machines: Vec<&'a ResourceChange>,
    types: &ResourceTypes,
) -> Result<QuickMap<&'a ResourceAddress, Vec<&'a ResourceChange>>> {
    let addresses: QuickSet<&ResourceAddress> = machines.iter().map(|it| &it.address).collect();
    let may_be_part = |it: &&ResourceChange| {
        let kind = it.kind.as_str();
        let is_other = !types.declarations.contains(kind) && !types.machines.contains(kind);
        is_other && !addresses.contains(&it.address) && it.may_interrupt()
    };
    let changed = Vec::from_iter(plan.current_changes().filter(may_be_part));
    let mut parts: QuickMap<_, Vec<_>> = QuickMap::default();
    if changed.is_empty() || machines.is_empty() {
        return Ok(parts);
    }
    let resources = Resources::of(plan, Graph::default(), types)?;
    let blocks: QuickSet<&str> = machines
        .iter()
        .map(|it| resources.of_confirmed(it).block.as_str())
        .collect();
    for part in changed.into_iter().map(|it| resources.of_confirmed(it)) {
        if let [machine] = holders(&resources, &blocks, part)[..]
            && !blocks.contains(part.block.as_str())
            && can_hold(machine, part, types)
        {
            parts.entry(&machine.planned.address).or_default().push(part.planned);
        }
    }
    Ok(parts)
}

/// The machines that are made from it, or that it is attached to by their id, directly or through an attachment.
fn holders<'r, 'a>(
    resources: &'r Resources<'a>,
    machine_blocks: &QuickSet<&str>,
    part: &PlannedResource,
) -> Vec<&'r PlannedResource<'a>> {
    let attached_to = |attachment: &PlannedResource| {
        let blocks = resources
            .graph
            .ancestors(&attachment.block)
            .filter(|block| machine_blocks.contains(block));
        Vec::from_iter(blocks.flat_map(|block| resources.named_by_id(attachment, block)))
    };
    let mut holders = attached_to(part);
    if holders.is_empty() {
        let all = || machine_blocks.iter().copied();
        let users = all().filter(|block| resources.uses_itself(block, &part.block, all()));
        holders.extend(users.flat_map(|block| resources.counterparts(part, block)));
    }
    if holders.is_empty() {
        holders.extend(resources.naming_by_id(part).flat_map(attached_to));
    }
    holders.sort_unstable_by_key(|it| it.id);
    holders.dedup_by_key(|it| it.id);
    holders
}

/// Of a machine whose type we do not know, whatever is its own may be its disk. What a pool has only once is not, even
/// while the pool has one machine.
fn can_hold(machine: &PlannedResource, part: &PlannedResource, types: &ResourceTypes) -> bool {
    let kind = &part.planned.kind;
    if types.machines.contains(&machine.planned.kind) && *kind != machine.planned.kind {
        return kind.split('_').any(|word| PART_WORDS.contains(&word));
    }
    part.key_count() >= machine.key_count()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Each resource is its address, what it does, the ids that it holds, and the blocks that it depends on. Its own id
    /// is its address. Returns the hosts that are restarted, when `vm.a[0]` and `vm.a[1]` are machines of the type `vm`.
    fn restarted(is_known: bool, others: &[(&str, &str, &str, &str)]) -> String {
        let machines = [
            ("vm.a[0]", "no-op", "os_disk.a[0] net.a", "os_disk.a net.a"),
            ("vm.a[1]", "no-op", "net.a", "os_disk.a net.a"),
        ];
        let (mut changes, mut prior) = (Vec::new(), Vec::new());
        for (address, action, ids, blocks) in machines.iter().chain(others) {
            let words = |text: &str| Value::from_iter(text.split_whitespace());
            let value = |size| json!({"id": address, "ids": words(ids), "size": size});
            let change = json!({"actions": words(action), "before": value(1), "after": value(if *action == "no-op" { 1 } else { 2 })});
            changes.push(
                json!({"address": address, "mode": "managed", "type": address.split('.').next(), "change": change}),
            );
            prior.push(json!({"address": address, "depends_on": words(blocks)}));
        }
        let plan =
            json!({"resource_changes": changes, "prior_state": {"values": {"root_module": {"resources": prior}}}});
        let plan: Plan = serde_json::from_value(plan).unwrap();
        let hosts = Vec::from_iter(["a", "b"].map(HostName::from).into_iter().zip(&plan.resource_changes));
        let types = &ResourceTypes {
            machines: is_known.then(|| "vm".to_owned()).into_iter().collect(),
            ..ResourceTypes::default()
        };
        let mut disrupted = Vec::new();
        add_restarts(&mut disrupted, &plan, &hosts, types).unwrap();
        String::from_iter(disrupted.iter().map(|it| it.name.as_str()))
    }

    #[test]
    fn a_change_to_what_one_machine_holds_restarts_it() {
        let attachment = (
            "volume_attachment.a[0]",
            "no-op",
            "vm.a[1] volume.a[0]",
            "vm.a volume.a",
        );
        for (others, if_known, if_unknown) in [
            (&[("os_disk.a[0]", "update", "", "")][..], "a", "a"),
            (&[("os_disk.a[0]", "delete create", "", "")], "a", "a"),
            (&[("volume.a[0]", "update", "", ""), attachment], "b", "b"),
            (&[("volume_attachment.a[0]", "delete", "vm.a[1]", "vm.a")], "b", "b"),
            (&[("alarm.a[0]", "update", "vm.a[0]", "vm.a")], "", "a"),
            (&[("net.a", "update", "", "")], "", ""),
            (&[("pool.a", "update", "vm.a[0]", "vm.a")], "", ""),
            (&[("record.a[0]", "update", "", "vm.a")], "", ""),
            (&[("volume.a[0]", "update", "", "")], "", ""),
        ] {
            assert_eq!(
                [restarted(true, others), restarted(false, others)],
                [if_known, if_unknown],
                "{others:?}"
            );
        }
    }
}
