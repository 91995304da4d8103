//! The order that the steps' `watch` puts hosts in.

use std::collections::HashMap;

use tfleet_base::maps::{QuickMap, QuickSet};
use tfleet_model::HostName;

/// The `watch` that a user wrote on one step.
#[derive(Clone, Default)]
pub struct Watch {
    pub watchers: QuickSet<HostName>,
    pub watched: QuickSet<HostName>,
}

impl Watch {
    /// The watchers that it does not watch too, as a balancer is none of its backends.
    pub(crate) fn followers(&self) -> impl Iterator<Item = &HostName> {
        self.watchers.iter().filter(|host| !self.watched.contains(*host))
    }
}

/// For each watch, whether a host is among its watchers, and whether it is watched.
type Roles = Vec<(bool, bool)>;

/// Sorts hosts into waves, so that each comes after those that it watches. Hosts that watch each other stay together.
pub(crate) fn in_waves(hosts: Vec<HostName>, watches: &[Watch]) -> Vec<Vec<HostName>> {
    if watches.is_empty() || hosts.is_empty() {
        return vec![hosts];
    }
    // Hosts far outnumber the combinations of roles that they have.
    let mut kinds: QuickMap<Roles, ()> = QuickMap::default();
    let mut kind_of_host = Vec::new();
    for host in &hosts {
        let roles = watches
            .iter()
            .map(|it| (it.watchers.contains(host), it.watched.contains(host)));
        kind_of_host.push(kinds.insert_full(roles.collect(), ()).0);
    }
    let follows = closure(&Vec::from_iter(kinds.into_keys()));
    let mut depths = HashMap::new();
    let mut waves = Vec::new();
    for (host, kind) in hosts.into_iter().zip(kind_of_host) {
        let depth = depth_of(kind, &follows, &mut depths);
        waves.resize(waves.len().max(depth + 1), Vec::new());
        waves[depth].push(host);
    }
    waves
}

/// Whether each kind of host watches each other, however indirectly.
fn closure(kinds: &[Roles]) -> Vec<Vec<bool>> {
    let watches = |one: &Roles, other: &Roles| one.iter().zip(other).any(|(own, others)| own.0 && others.1);
    let row = |one| Vec::from_iter(kinds.iter().map(|other| watches(one, other)));
    let mut follows = Vec::from_iter(kinds.iter().map(row));
    for between in 0..kinds.len() {
        for one in 0..kinds.len() {
            for other in 0..kinds.len() {
                follows[one][other] |= follows[one][between] && follows[between][other];
            }
        }
    }
    follows
}

fn depth_of(kind: usize, follows: &[Vec<bool>], known: &mut HashMap<usize, usize>) -> usize {
    if let Some(&depth) = known.get(&kind) {
        return depth;
    }
    let earlier = (0..follows.len()).filter(|&other| follows[kind][other] && !follows[other][kind]);
    let depth = earlier
        .map(|other| depth_of(other, follows, known) + 1)
        .max()
        .unwrap_or(0);
    known.insert(kind, depth);
    depth
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_comes_after_what_it_watches_unless_that_watches_it_too() {
        let hosts = |letters: &str| Vec::from_iter(letters.chars().map(|it| HostName::from(it.to_string())));
        for (watches, expected) in [
            ("", "abcd"),
            ("a>cd", "bcd a"),
            ("a>b b>c", "cd b a"),
            ("abcd>cd", "cd ab"),
            ("a>b b>a c>a", "abd c"),
            ("a>bc c>d", "bd c a"),
            ("a>z", "abcd"),
        ] {
            let watch = |text: &str| {
                let (watchers, watched) = text.split_once('>').unwrap();
                Watch {
                    watchers: hosts(watchers).into_iter().collect(),
                    watched: hosts(watched).into_iter().collect(),
                }
            };
            let waves = in_waves(hosts("abcd"), &Vec::from_iter(watches.split_whitespace().map(watch)));
            let waves = waves
                .iter()
                .map(|wave| String::from_iter(wave.iter().map(HostName::as_str)));
            assert_eq!(Vec::from_iter(waves).join(" "), expected, "{watches}");
        }
    }
}
