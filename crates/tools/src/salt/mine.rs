//! What a host that reads the mine has of those that fill it.

use std::collections::BTreeMap;

use tfleet_model::HostName;
use tfleet_model::fleet::Fleet;
use tfleet_model::reads::{EVERY, PeerReads};

/// Each host that has given values, and whether it takes any of those from its pillar.
pub type Fillers = BTreeMap<HostName, bool>;

pub fn peer_reads(fleet: &Fleet, fillers: &Fillers) -> PeerReads {
    let from_pillar = fillers.iter().filter(|(_, reads_pillar)| **reads_pillar);
    PeerReads {
        machines: fillers.keys().cloned().collect(),
        vars: BTreeMap::from([
            ("mine_functions".to_owned(), fleet.hosts.keys().cloned().collect()),
            (EVERY.to_owned(), from_pillar.map(|(name, _)| name.clone()).collect()),
        ]),
        // Any host may come to match the mine's target.
        ..PeerReads::of_all(fleet.hosts.keys())
    }
}
