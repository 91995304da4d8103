//! What Puppet is given for each fleet: the nodes' facts and vars, and the declared exports.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use serde_json::{Map, Value};
use tfleet_inventory::load::planned::Keys;
use tfleet_model::fleet::{Entry, Export, Field, Host, unknown};

use super::guesses::{Guess, StandIns};
use crate::exports::{Facts, StoredNodes};
use crate::puppet::declared::GROUPS;
use crate::puppet::node::{Node, with_declared};
use crate::tool::diff::{Comparison, HostAction};

/// The facts under a key that starts with one of these tell one machine from the next.
const OF_ONE_MACHINE: [&str; 6] = ["ssh", "uuid", "serial", "mac", "instance-id", "instance_id"];
/// These are addresses, and the same for the next machine.
const OF_THE_NETWORK: [&str; 2] = ["netmask", "network"];

type Values = Map<String, Value>;

#[derive(PartialEq)]
pub struct Inputs {
    pub nodes: Vec<Node>,
    pub declared: Vec<Export>,
}

impl Inputs {
    pub fn as_they_are(comparison: &Comparison, stored: &StoredNodes) -> Self {
        let fleet = &comparison.before.fleet;
        let nodes = comparison.hosts_before.iter();
        Self {
            nodes: nodes
                .map(|host| Node::of(fleet, host, facts_of(host, stored)))
                .collect(),
            declared: fleet.exports.clone(),
        }
    }

    pub fn planned(comparison: &Comparison, stored: &StoredNodes, guess: Guess, stand_ins: &mut StandIns) -> Self {
        let mut guesser = Guesser {
            comparison,
            stored,
            guess,
            stand_ins,
        };
        let fleet = &comparison.before.fleet;
        let vars = examples(fleet.hosts.values().flat_map(|host| fleet.vars(host)));
        let facts = examples(fleet.hosts.values().flat_map(|host| host.facts.winners()));
        let exports = comparison.after.loaded.fleet.exports.iter();
        Self {
            nodes: comparison
                .hosts_after
                .iter()
                .map(|host| guesser.node(host, &vars, &facts))
                .collect(),
            declared: exports.map(|export| guesser.export(export)).collect(),
        }
    }
}

fn facts_of<'a>(host: &Host, stored: &'a StoredNodes) -> Option<&'a Facts> {
    stored.nodes.get(&*host.name)?.facts.as_ref()
}

/// A value that some host has, for each key.
type Examples<'a> = HashMap<&'a str, &'a Value>;

fn examples<'a>(entries: impl Iterator<Item = &'a Entry>) -> Examples<'a> {
    entries.map(|entry| (&*entry.key, &entry.value)).collect()
}

struct Guesser<'a> {
    comparison: &'a Comparison<'a>,
    stored: &'a StoredNodes,
    guess: Guess,
    stand_ins: &'a mut StandIns,
}

impl<'a> Guesser<'a> {
    fn node(&mut self, host: &Host, like_vars: &Examples, like_facts: &Examples) -> Node {
        let (before, after) = (&self.comparison.before.fleet, &self.comparison.after.loaded.fleet);
        let old = before.hosts.get(&host.name);
        let unknowns = self.comparison.after.unknowns_of(host);

        let present = old.map(|old| Entry::to_map(before.vars(old))).unwrap_or_default();
        let planned = Entry::to_map(after.vars(host));
        let mut vars = self.values(
            &format!("{} vars", host.name),
            planned,
            &present,
            &unknowns.vars,
            like_vars,
        );
        let present = old.map(|old| before.group_names(old)).unwrap_or_default();
        vars.insert(
            GROUPS.to_owned(),
            self.groups(after.group_names(host), &present, &unknowns.groups),
        );

        let present = old.map(|old| old.facts_beside_a_tools_own()).unwrap_or_default();
        let subject = format!("{} facts", host.name);
        let declared = self.values(
            &subject,
            host.facts_beside_a_tools_own(),
            &present,
            &unknowns.facts,
            like_facts,
        );
        Node::new(
            &host.name,
            with_declared(self.gathered_facts(host).as_ref(), declared),
            vars,
        )
    }

    fn values(
        &mut self,
        subject: &str,
        mut values: Values,
        present: &Values,
        unknown: &Keys,
        like: &Examples,
    ) -> Values {
        values.retain(|key, _| !unknown::is_in_text(key));
        let keys = values.keys().chain(present.keys()).chain(&unknown.named);
        let keys: BTreeSet<String> = keys.filter(|key| unknown.contains(key)).cloned().collect();
        for key in keys {
            let (present, like) = (present.get(&key), like.get(key.as_str()).copied());
            let value = match values.get(&key).filter(|planned| unknown::is_in(planned)) {
                Some(planned) => self.stand_ins.fill(planned, present, like, self.guess),
                None => self
                    .stand_ins
                    .guess(&format!("{subject} {key}"), present, like, self.guess),
            };
            values.insert(key, value);
        }
        values
    }

    /// The other guess turns each unknown membership round.
    fn groups(&self, planned: Vec<&str>, present: &[&str], unknown: &Keys) -> Value {
        let named = unknown.named.iter().map(String::as_str);
        let mut groups: BTreeSet<&str> = planned.into_iter().filter(|name| !unknown::is_in_text(name)).collect();
        for name in named
            .chain(present.iter().copied())
            .filter(|name| unknown.contains(name))
        {
            if present.contains(&name) == (self.guess == Guess::Likely) {
                groups.insert(name);
            } else {
                groups.remove(name);
            }
        }
        groups.into_iter().collect()
    }

    fn export(&mut self, planned: &Export) -> Export {
        let exports = &self.comparison.before.fleet.exports;
        let as_value = |export: &Export| serde_json::json!([export.title, export.from, export.parameters]);
        if !unknown::is_in(&as_value(planned)) {
            return planned.clone();
        }
        let present = exports.iter().find(|it| it.file == planned.file).map(as_value);
        let like = exports.iter().find(|it| it.kind == planned.kind).map(as_value);
        let mut template = as_value(planned);
        if planned.parameters.keys().any(|key| unknown::is_in_text(key)) {
            template[2] = unknown::Markers::default().fresh().into();
        }
        let filled = self
            .stand_ins
            .fill(&template, present.as_ref(), like.as_ref(), self.guess);
        Export {
            title: tfleet_base::json::unquoted(&filled[0]),
            from: filled[1].as_str().map(str::to_owned),
            parameters: filled[2].as_object().cloned().unwrap_or_default(),
            ..planned.clone()
        }
    }

    /// Those of the present machine, or for a new host those of its nearest kin, as the next machine may have them.
    fn gathered_facts(&mut self, host: &Host) -> Option<Facts> {
        let before = &self.comparison.before.fleet;
        let action = self.comparison.diff.hosts.get(&*host.name).map(|listed| listed.action);
        let is_new_machine = matches!(action, Some(HostAction::Create | HostAction::Replace));
        let own = before
            .hosts
            .get(&host.name)
            .filter(|old| facts_of(old, self.stored).is_some());
        let donor = own.or_else(|| self.nearest_kin(host).filter(|_| is_new_machine))?;
        let mut facts = facts_of(donor, self.stored)?.clone();
        let heir = Heir {
            host,
            donor,
            is_new_machine,
        };
        for (key, value) in &mut facts {
            self.inherit(&heir, value, key, is_of_one_machine(key));
        }
        Some(facts)
    }

    fn nearest_kin(&self, host: &Host) -> Option<&'a Host> {
        let before = &self.comparison.before.fleet;
        let groups = self.comparison.after.loaded.fleet.group_names(host);
        let with_facts = self
            .comparison
            .hosts_before
            .iter()
            .copied()
            .filter(|it| facts_of(it, self.stored).is_some());
        with_facts.max_by_key(|kin| {
            before
                .group_names(kin)
                .iter()
                .filter(|name| groups.contains(name))
                .count()
        })
    }

    fn inherit(&mut self, heir: &Heir, value: &mut Value, key: &str, is_individual: bool) {
        match value {
            Value::Object(map) => {
                for (key, member) in map {
                    self.inherit(heir, member, key, is_individual || is_of_one_machine(key));
                }
            }
            Value::Array(list) => {
                for item in list {
                    self.inherit(heir, item, key, is_individual);
                }
            }
            Value::String(text) => {
                let text = text.clone();
                *value = self.inherit_text(heir, &text, key, is_individual);
            }
            _ => {}
        }
    }

    fn inherit_text(&mut self, heir: &Heir, text: &str, key: &str, is_individual: bool) -> Value {
        let Heir { host, donor, .. } = *heir;
        let is_address = text.parse::<IpAddr>().is_ok_and(|ip| !ip.is_loopback())
            && !OF_THE_NETWORK.iter().any(|start| key.starts_with(start));
        let is_unknown = if donor.text(Field::Address) == Some(text) {
            match host
                .text(Field::Address)
                .filter(|address| !unknown::is_in_text(address))
            {
                Some(address) => return address.into(),
                None => true,
            }
        } else {
            heir.is_new_machine && (is_address || is_individual)
        };
        let value = Value::from(text);
        if is_unknown {
            let present = (donor.name == host.name).then_some(&value);
            return self
                .stand_ins
                .guess(&format!("{} {text}", host.name), present, Some(&value), self.guess);
        }
        let (old, new) = (short_name(&donor.name), short_name(&host.name));
        match text.strip_prefix(old) {
            Some(domain) if domain.is_empty() || domain.starts_with('.') => format!("{new}{domain}").into(),
            _ => value,
        }
    }
}

/// A host that gets the facts of `donor`, which may be itself as it is now.
struct Heir<'a> {
    host: &'a Host,
    donor: &'a Host,
    is_new_machine: bool,
}

fn is_of_one_machine(key: &str) -> bool {
    key != "macosx" && OF_ONE_MACHINE.iter().any(|word| key.starts_with(word))
}

fn short_name(name: &str) -> &str {
    name.split_once('.').map_or(name, |(short, _)| short)
}
