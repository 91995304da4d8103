//! What the apply may yet change about each host: its own unknown values, and all that follows from them through
//! groups, the project's rules and targeted vars.

use std::collections::{BTreeSet, HashMap};

use tfleet_base::error::Result;
use tfleet_config as config;
use tfleet_config::Settings;
use tfleet_config::settings::Defaults;
use tfleet_model::fleet::{ALL, Field, Fleet, Host, INHERITED_PRIORITY, Layers, Members, UNGROUPED, unknown};

use crate::load::Loaded;
use crate::select::{Reading, RuleMatcher, Target};

/// Some of the keys of a map, or some names of groups.
#[derive(Clone, Default)]
pub struct Keys {
    pub named: BTreeSet<String>,
    /// Any key that starts with one of these, unless it is settled.
    starts: BTreeSet<String>,
    settled: BTreeSet<String>,
}

impl Keys {
    pub fn contains(&self, key: &str) -> bool {
        let is_open = || self.starts.iter().any(|start| key.starts_with(start));
        self.named.contains(key) || (is_open() && !self.settled.contains(key))
    }

    /// Whether there may be keys that nobody can name yet.
    pub fn is_open(&self) -> bool {
        !self.starts.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && !self.is_open()
    }

    fn add(&mut self, key: &str) {
        match unknown::known_start(key) {
            Some(start) => self.starts.insert(start.to_owned()),
            None => self.named.insert(key.to_owned()),
        };
    }

    fn all() -> Self {
        Self {
            starts: [String::new()].into(),
            ..Self::default()
        }
    }

    fn unknown_in(layers: &Layers) -> Self {
        let mut keys = Self::default();
        for entry in layers.winners().filter(|entry| unknown::is_in(&entry.value)) {
            keys.add(&entry.key);
        }
        keys
    }

    /// `None` asks for any.
    fn has(&self, key: Option<&str>) -> bool {
        key.map_or(!self.is_empty(), |key| self.contains(key))
    }
}

#[derive(Clone, Default)]
pub struct Unknowns {
    pub name: bool,
    pub fields: Keys,
    pub roster: Keys,
    pub facts: Keys,
    pub groups: Keys,
    pub nodegroups: Keys,
    pub vars: Keys,
}

impl Unknowns {
    /// Whether the apply may change the answer of a target that looks at these.
    pub fn affect(&self, readings: &BTreeSet<Reading>) -> bool {
        self.name
            || readings.iter().any(|reading| match reading {
                Reading::Address => self.fields.contains(Field::Address.name()),
                Reading::Fact(key) => self.facts.has(key.as_deref()),
                Reading::Group(name) => self.groups.has(name.as_deref()) || self.nodegroups.has(name.as_deref()),
                Reading::Var(key) => self.vars.has(key.as_deref()),
            })
    }

    fn about_everything() -> Self {
        Self {
            name: false,
            fields: Keys::all(),
            roster: Keys::all(),
            facts: Keys::all(),
            groups: Keys::all(),
            nodegroups: Keys::default(),
            vars: Keys::all(),
        }
    }
}

/// `unknown_sources` are those of which the fleet has only the present content.
pub fn of_each_host(settings: &Settings, loaded: &Loaded, unknown_sources: &[String]) -> Result<Vec<Unknowns>> {
    let rules = Rules::new(settings, loaded)?;
    let mut all = Vec::new();
    for host in loaded.fleet.hosts.values() {
        let is_unknown = |source: &str| {
            unknown_sources
                .iter()
                .any(|it| source == it || source.ends_with(&format!(": {it}")))
        };
        if host.origins().any(|origin| is_unknown(origin.source())) {
            all.push(Unknowns::about_everything());
        } else {
            all.push(rules.unknowns_of(host));
        }
    }
    Ok(all)
}

/// How strong a layer of vars is.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Rank {
    Default,
    Group,
    Targeted,
    Own,
}

/// What a target looks at. `None` for one that is itself unknown.
type Readings = Option<BTreeSet<Reading>>;

struct Rules<'a> {
    fleet: &'a Fleet,
    parents: HashMap<&'a str, Vec<&'a str>>,
    /// Any host may turn out to be in these.
    with_unknown_children: Vec<&'a str>,
    groups: Vec<(&'a str, Readings)>,
    nodegroups: Vec<(&'a str, Readings)>,
    /// In the order of the fleet's targeted vars, which start with the defaults.
    targeted: Vec<Readings>,
    defaults: &'a [Defaults],
}

/// The rules that may or may not apply to one host.
#[derive(Default)]
struct Undecided<'a> {
    groups: Vec<&'a str>,
    targeted: Vec<usize>,
}

impl<'a> Rules<'a> {
    fn new(settings: &'a Settings, loaded: &'a Loaded) -> Result<Self> {
        let fleet = &loaded.fleet;
        let mut rules = Self {
            fleet,
            parents: HashMap::new(),
            with_unknown_children: Vec::new(),
            groups: Vec::new(),
            nodegroups: Vec::new(),
            targeted: Vec::new(),
            defaults: &settings.defaults,
        };
        for group in fleet.groups.values() {
            for child in group.child_names() {
                rules.parents.entry(child).or_default().push(&group.name);
                if unknown::is_in_text(child) {
                    rules.with_unknown_children.push(&group.name);
                }
            }
        }
        let mut matcher = RuleMatcher::new(&loaded.registry);
        for (name, target) in &settings.groups {
            let matched = matcher.evaluate(fleet, Target::guess(target))?;
            rules.groups.push((name, Some(matched.readings)));
        }
        for (name, nodegroup) in &fleet.nodegroups {
            let is_unknown = match &nodegroup.members {
                Members::Target(target) => unknown::is_in_text(target),
                Members::Names(names) => names.iter().any(|name| unknown::is_in_text(name)),
            };
            // A broken one is reported by whatever uses it.
            if let Ok(matched) = matcher.evaluate(fleet, Target::new("nodegroup", name)) {
                rules.nodegroups.push((name, (!is_unknown).then_some(matched.readings)));
            }
        }
        for targeted in &fleet.targeted {
            rules.targeted.push(match targeted.target.as_str() {
                "" => Some(BTreeSet::new()),
                target if unknown::is_in_text(target) => None,
                target => Some(matcher.evaluate(fleet, Target::guess(target))?.readings),
            });
        }
        Ok(rules)
    }

    /// The rules are taken in the order in which they are applied, since each sees what the earlier ones did.
    fn unknowns_of(&self, host: &Host) -> Unknowns {
        let is_open = |unknowns: &Unknowns, readings: &Readings| readings.as_ref().is_none_or(|it| unknowns.affect(it));
        let mut undecided = Undecided::default();
        let mut unknowns = self.given(host, &undecided);
        for (name, readings) in &self.groups {
            if is_open(&unknowns, readings) {
                undecided.groups.push(name);
                unknowns = self.given(host, &undecided);
            }
        }
        for (index, readings) in self.targeted.iter().enumerate() {
            if !self.fleet.targeted[index].target.is_empty() && is_open(&unknowns, readings) {
                undecided.targeted.push(index);
            }
        }
        if !undecided.targeted.is_empty() {
            unknowns = self.given(host, &undecided);
        }
        for (name, readings) in &self.nodegroups {
            let mut readings = readings.clone();
            if let Some(readings) = &mut readings {
                readings.remove(&Reading::Group(Some((*name).to_owned())));
            }
            if is_open(&unknowns, &readings) {
                unknowns.nodegroups.add(name);
            }
        }
        unknowns
    }

    fn given(&self, host: &Host, undecided: &Undecided) -> Unknowns {
        let mut unknowns = Unknowns {
            name: host.has_unknown_name,
            roster: Keys::unknown_in(&host.roster),
            facts: Keys::unknown_in(&host.facts),
            groups: self.groups_unknown(host, undecided),
            ..Unknowns::default()
        };
        for (name, _) in self.nodegroups.iter().filter(|(_, readings)| readings.is_none()) {
            unknowns.nodegroups.add(name);
        }
        unknowns.vars = self.vars_unknown(host, &unknowns.groups, undecided);
        let defaults: Vec<&Defaults> = undecided
            .targeted
            .iter()
            .filter_map(|&it| self.defaults.get(it))
            .collect();
        for (key, _) in defaults.iter().flat_map(|rule| &rule.roster) {
            unknowns.roster.add(key);
        }
        unknowns.fields = fields_unknown(host, &unknowns, &defaults);
        unknowns
    }

    fn groups_unknown(&self, host: &Host, undecided: &Undecided) -> Keys {
        let mut certain = Vec::new();
        let mut possible = [self.with_unknown_children.as_slice(), &undecided.groups].concat();
        for link in &host.groups {
            let is_by_rule = link.origin.source() == config::FILE && undecided.groups.contains(&&*link.group);
            if !is_by_rule {
                certain.push(&*link.group);
            }
        }
        let (unnamed, mut certain): (Vec<&str>, Vec<&str>) = self
            .with_ancestors(certain)
            .into_iter()
            .partition(|name| unknown::is_in_text(name));
        possible.extend(unnamed);
        if possible.is_empty() {
            return Keys::default();
        }
        if certain.is_empty() {
            possible.push(UNGROUPED);
        }
        certain.push(ALL);

        for start in possible.clone().into_iter().filter_map(unknown::known_start) {
            let matching = self.parents.iter().filter(|(child, _)| child.starts_with(start));
            // With an empty start every group is unknown anyway, and naming them all would say nothing.
            possible.extend(matching.filter(|_| !start.is_empty()).flat_map(|(_, parents)| parents));
        }
        let mut keys = Keys::default();
        for name in self.with_ancestors(possible) {
            if !certain.contains(&name) {
                keys.add(name);
            }
        }
        keys.settled = certain.into_iter().map(str::to_owned).collect();
        keys
    }

    fn with_ancestors<'n>(&'n self, mut groups: Vec<&'n str>) -> BTreeSet<&'n str> {
        let mut found = BTreeSet::new();
        while let Some(group) = groups.pop() {
            if found.insert(group) {
                groups.extend(self.parents.get(group).into_iter().flatten());
            }
        }
        found
    }

    fn vars_unknown(&self, host: &Host, groups: &Keys, undecided: &Undecided) -> Keys {
        let mut certain = vec![(Rank::Own, &host.vars)];
        let mut possible = Vec::new();
        for (index, group) in self.fleet.groups.values().enumerate() {
            if group.vars.is_empty() {
                continue;
            }
            if groups.contains(&group.name) || unknown::is_in_text(&group.name) {
                possible.push((Rank::Group, &group.vars));
            } else if host.is_in(index) {
                certain.push((Rank::Group, &group.vars));
            }
        }
        for (index, targeted) in self.fleet.targeted.iter().enumerate() {
            let rank = if targeted.is_default {
                Rank::Default
            } else {
                Rank::Targeted
            };
            if undecided.targeted.contains(&index) {
                possible.push((rank, &targeted.vars));
            } else if host.targeted.contains(&index) {
                certain.push((rank, &targeted.vars));
            }
        }
        let is_outranked = |key: &str, rank: Rank| {
            let mut stronger = certain.iter().filter(|(other, _)| *other > rank);
            stronger.any(|(_, layers)| layers.get(key).is_some())
        };

        let mut keys = Keys::default();
        for &(rank, layers) in &possible {
            for entry in layers.winners().filter(|entry| !is_outranked(&entry.key, rank)) {
                keys.add(&entry.key);
            }
        }
        let has_any_key = |layers: &Layers| layers.winners().any(|entry| unknown::is_in_text(&entry.key));
        let open = certain
            .iter()
            .chain(&possible)
            .filter(|(_, layers)| has_any_key(layers));
        let strongest_open = open.map(|(rank, _)| *rank).max();
        for entry in self.fleet.vars(host) {
            if unknown::is_in(&entry.value) || unknown::is_in_text(&entry.key) {
                keys.add(&entry.key);
            } else if strongest_open.is_some_and(|rank| is_outranked(&entry.key, rank)) {
                keys.settled.insert(entry.key.to_string());
            }
        }
        keys
    }
}

/// A field that the host does not set itself may come from a var, the roster, or one of the undecided `defaults`.
fn fields_unknown(host: &Host, unknowns: &Unknowns, defaults: &[&Defaults]) -> Keys {
    let mut keys = Keys::unknown_in(&host.connection);
    if unknowns.vars.is_open() || unknowns.roster.is_open() {
        keys.starts.insert(String::new());
    }
    for field in Field::ALL {
        let is_own = host
            .field(field)
            .is_some_and(|entry| entry.priority > INHERITED_PRIORITY);
        if is_own || field.ansible_names().is_empty() {
            keys.settled.insert(field.name().to_owned());
        }
        let has_var = field
            .ansible_names()
            .iter()
            .any(|var| unknowns.vars.named.contains(*var));
        if !is_own && (has_var || defaults.iter().any(|rule| sets(rule, field))) {
            keys.add(field.name());
        }
    }
    keys
}

fn sets(rule: &Defaults, field: Field) -> bool {
    match field {
        Field::User => rule.user.is_some(),
        Field::Port => rule.port.is_some(),
        Field::IdentityFile => rule.identity_file.is_some(),
        Field::Jump => rule.jump.is_some(),
        _ => false,
    }
}
