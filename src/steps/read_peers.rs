//! The peers that each host's steps read when they last ran. They are its `watch`, unless the step has one.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;
use tfleet_inventory::load::Loaded;
use tfleet_model::HostName;
use tfleet_model::fleet::{Fleet, Host};
use tfleet_model::reads::PeerReads;
use tfleet_rollout::Watch;

use super::step::Assignment;
use crate::receipt::{InputKind, RecordedReceipts, numbered};

/// Ordering hosts costs the cube of this. Past it, hosts follow their peers at the end of each batch.
const MOST_WATCHES: usize = 64;

#[derive(Default)]
pub struct ReadPeers {
    /// By the id of a step's inputs, which many hosts have in common.
    reads: IndexMap<String, PeerReads>,
    /// By the host: the number of a step, an index into `reads`, and whether the step has a `watch`.
    by_host: HashMap<HostName, Vec<(usize, usize, bool)>>,
    shown_exports: BTreeSet<HostName>,
}

impl ReadPeers {
    pub fn of(steps: &[Assignment], loaded: &Loaded, recorded: &RecordedReceipts) -> Self {
        let mut peers = Self::default();
        if !steps
            .iter()
            .any(|it| it.step.action.shows_fleet() || it.step.action.collector().is_some())
        {
            return peers;
        }
        for host in loaded.fleet.hosts.values() {
            let Some(inputs) = recorded.inputs_of(host) else {
                continue;
            };
            if inputs.parts.contains_key(&InputKind::ShownExports) {
                peers.shown_exports.insert(host.name.clone());
            }
            for (label, number) in numbered(steps.iter(), host, loaded) {
                let Some(step) = inputs.steps.as_ref().and_then(|it| it.get(&label)) else {
                    continue;
                };
                if let Some(reads) = step.peers() {
                    let entry = peers.reads.entry(step.id.clone());
                    let own = (number, entry.index(), steps[number].step.watch.is_some());
                    entry.or_insert_with(|| reads.clone());
                    peers.by_host.entry(host.name.clone()).or_default().push(own);
                }
            }
        }
        peers
    }

    /// `None` if it is not known.
    pub fn of_step(&self, host: &Host, number: usize) -> Option<&PeerReads> {
        let &(_, index, _) = self.by_host.get(&host.name)?.iter().find(|(own, ..)| *own == number)?;
        Some(&self.reads[index])
    }

    pub fn is_shown_exports(&self, host: &Host) -> bool {
        self.shown_exports.contains(&host.name)
    }

    /// Hosts that read each other, as the members of a cluster do, are not brought forward for each other's sake.
    pub fn watches(&self, fleet: &Fleet) -> Vec<Watch> {
        let read_hosts = Vec::from_iter(self.reads.values().map(|reads| reads.hosts(fleet)));
        let mut watchers: IndexMap<&BTreeSet<HostName>, BTreeSet<&HostName>> = IndexMap::new();
        for host in fleet.hosts.keys() {
            for &(_, index, _) in self
                .by_host
                .get(host)
                .into_iter()
                .flatten()
                .filter(|(.., has_watch)| !has_watch)
            {
                watchers.entry(&read_hosts[index]).or_default().insert(host);
            }
        }
        let mut watches = Vec::new();
        for (read, watchers) in watchers {
            let watched = Vec::from_iter(
                read.iter()
                    .filter(|host| fleet.has_host(host) && !watchers.contains(host)),
            );
            if !watched.is_empty() {
                watches.push(Watch {
                    watchers: watchers.into_iter().cloned().collect(),
                    watched: watched.into_iter().cloned().collect(),
                });
            }
        }
        if watches.len() > MOST_WATCHES {
            Vec::new()
        } else {
            watches
        }
    }
}
