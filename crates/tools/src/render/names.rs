//! Stand-ins for the discovered names that a format cannot hold.

use std::collections::HashMap;

use tfleet_base::digest;
use tfleet_base::wording::first_few;
use tfleet_model::fleet::{Host, plain_name};

/// A name that the user declared is theirs to change, so it has no stand-in.
#[derive(Default)]
pub struct WrittenNames<'a>(HashMap<&'a str, String>);

impl<'a> WrittenNames<'a> {
    /// Warns of each name that is replaced.
    pub fn new(format: &str, hosts: impl IntoIterator<Item = &'a Host>, can_hold: impl Fn(&str) -> bool) -> Self {
        let mut names = Self::default();
        let mut changes = Vec::new();
        for host in hosts
            .into_iter()
            .filter(|host| host.discovered && !can_hold(&host.name))
        {
            let written = stand_in(&host.name);
            changes.push(format!("`{}` as {written}", host.name));
            names.0.insert(&host.name, written);
        }
        if !changes.is_empty() {
            log::warn!(
                "{format} cannot hold some discovered names, so it has {}; `name` under [discovery] chooses others",
                first_few(&Vec::from_iter(changes.iter().map(String::as_str)))
            );
        }
        names
    }

    pub fn of<'n>(&'n self, name: &'n str) -> &'n str {
        self.0.get(name).map_or(name, String::as_str)
    }
}

/// It follows from the name alone, so no machine that comes later can change it or take it over.
fn stand_in(name: &str) -> String {
    const LONGEST_START: usize = 54;
    let mut start = plain_name(name);
    start.truncate(LONGEST_START);
    let both = format!("{start}-{}", &digest::fingerprint(name)[..8]);
    both.trim_start_matches('-').to_owned()
}
