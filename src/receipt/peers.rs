//! What a host has of other hosts: of those that it watches, or of those that its run has read.

use serde_json::json;
use tfleet_model::HostName;
use tfleet_model::fleet::Host;
use tfleet_model::reads::{EVERY, Items, PeerReads};

use super::format::InputKind;
use super::inputs::InputReader;
use super::values::{contents, facts_of, vars_of};

/// `peers` are sorted.
pub fn watched(reader: &InputReader, peers: &[&Host]) -> [(InputKind, Items); 2] {
    let named = |content: &dyn Fn(&Host) -> String| peers.iter().map(|it| (it.name.to_string(), content(it))).collect();
    [
        (
            InputKind::PeerAddresses,
            named(&|peer| peer.endpoint().unwrap_or_default()),
        ),
        (InputKind::PeerTraits, named(&|peer| traits(reader, peer))),
    ]
}

pub fn read(reader: &InputReader, reads: &PeerReads) -> [(InputKind, Items); 5] {
    let fleet = &reader.loaded.fleet;
    let named = |peers: &mut dyn Iterator<Item = &HostName>, content: &dyn Fn(&Host) -> String| -> Items {
        let present = peers.filter_map(|name| fleet.hosts.get(name));
        present.map(|it| (it.name.to_string(), content(it))).collect()
    };
    // Each peer is listed here, so that one which comes or goes is named once.
    let address = |peer: &Host| {
        let is_read = reads.addresses.contains(&peer.name) || reads.machines.contains(&peer.name);
        peer.endpoint().filter(|_| is_read).unwrap_or_default()
    };
    let members = reads.members(fleet).into_iter().filter(|(_, hosts)| !hosts.is_empty());
    let members = members.map(|(group, hosts)| (group.to_owned(), tfleet_model::fleet::names(&hosts).join("\n")));
    let mut vars = Items::new();
    for (var, peers) in &reads.vars {
        for peer in peers.iter().filter_map(|name| fleet.hosts.get(name)) {
            let mut read = vars_of(fleet, peer);
            read.retain(|entry| var == EVERY || entry.key == *var);
            let values = contents(read).into_iter();
            vars.extend(values.map(|(var, value)| (format!("`{var}` of `{}`", peer.name), value)));
        }
    }
    [
        (
            InputKind::PeerAddresses,
            named(&mut reads.named().into_iter(), &address),
        ),
        (
            InputKind::PeerTraits,
            named(&mut reads.traits.iter(), &|peer| traits(reader, peer)),
        ),
        (
            InputKind::PeerMachines,
            named(&mut reads.machines.iter(), &|peer| {
                peer.machine().fingerprints().concat()
            }),
        ),
        (InputKind::PeerGroups, members.collect()),
        (InputKind::PeerVars, vars),
    ]
}

fn traits(reader: &InputReader, peer: &Host) -> String {
    json!([contents(facts_of(peer)), reader.groups_of(peer)]).to_string()
}
