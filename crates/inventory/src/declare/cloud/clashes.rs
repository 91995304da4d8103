//! Gives a machine another name where the one that it would have is taken.

use std::collections::{HashMap, HashSet};

use tfleet_config::Naming;

use super::Machine;

/// Each machine gets the first of its wishes that no other has in the same round, else its resource's address.
pub fn settle<'a>(machines: &'a [Machine], naming: Option<&Naming>) -> Vec<&'a str> {
    let mut names: Vec<&str> = machines.iter().map(|it| it.resource_address.as_str()).collect();
    let mut taken: HashSet<&str> = names.iter().copied().collect();

    if let Some(Naming::Templates(_)) = naming {
        taken.extend(groups_of_others(machines));
    }
    let mut waiting: Vec<usize> = (0..machines.len()).collect();
    for round in 0.. {
        waiting.retain(|&index| round < machines[index].names.len());
        if waiting.is_empty() {
            break;
        }
        let wish = |index: usize| machines[index].names[round].as_str();
        let mut wishers: HashMap<&str, usize> = HashMap::new();
        for &index in &waiting {
            *wishers.entry(wish(index)).or_default() += 1;
        }
        waiting.retain(|&index| {
            let is_granted = wish(index) == names[index] || (wishers[wish(index)] == 1 && taken.insert(wish(index)));
            if is_granted {
                names[index] = wish(index);
            }
            !is_granted
        });
    }
    names
}

/// A machine is in a group of its resource's name, and Ansible cannot tell that group from another host of that name.
fn groups_of_others<'a>(machines: &'a [Machine]) -> impl Iterator<Item = &'a str> {
    let others = machines.iter().filter(|it| !it.names.contains(&it.resource.name));
    others.map(|machine| machine.resource.name.as_str())
}
