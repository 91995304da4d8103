//! What each host would be built from now.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use serde_json::json;
use tfleet_base::digest::Keyed;
use tfleet_base::error::{At, Result};
use tfleet_base::parallel::lock;
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::{Entry, Host};
use tfleet_model::{HostName, fleet};

use super::format::{InputKind, Inputs};
use super::keys;
use super::keys::InputKeys;
use super::section::{Section, canonical};
use super::step_code::{Files, StepCode};
use super::values::{facts_of, vars_of};
use crate::steps::step::{Assignment, Step};

/// Reads the code once, when it is made. A file that changes later leaves its hosts outdated.
pub struct InputReader<'a> {
    pub project: &'a Project,
    pub loaded: Arc<Loaded>,
    keys: InputKeys,
    steps: Vec<StepInputs<'a>>,
    /// Those that each host is in.
    nodegroups: HashMap<HostName, Vec<String>>,
    /// By the name of a key and the numbers of a host's steps.
    shared: Mutex<HashMap<(String, Vec<usize>), Inputs>>,
}

struct StepInputs<'a> {
    assignment: Assignment<'a>,
    code: StepCode,
    /// Indexes into the fleet's hosts.
    peers: Vec<usize>,
}

impl<'a> InputReader<'a> {
    pub fn new(project: &'a Project, loaded: Arc<Loaded>, steps: &'a [Step]) -> Result<Self> {
        let mut inputs = Vec::new();
        for assignment in Assignment::of_each(steps, &loaded)? {
            assignment.step.warn_of_missing_code(project);
            inputs.push(StepInputs {
                code: StepCode::read(project, &loaded.fleet, assignment.step),
                peers: peers_of(assignment.step, &loaded)?,
                assignment,
            });
        }
        let owned = |(host, names): (&str, Vec<&str>)| (host.into(), names.into_iter().map(str::to_owned).collect());
        Ok(Self {
            project,
            keys: InputKeys::new(project, &loaded)?,
            steps: inputs,
            nodegroups: loaded.nodegroups_by_host().into_iter().map(owned).collect(),
            loaded,
            shared: Mutex::default(),
        })
    }

    pub fn key_of(&self, host: &Host) -> Keyed {
        self.keys.of(&self.loaded, host)
    }

    pub fn steps_of(&self, host: &Host) -> Vec<&'a Step> {
        let numbers = self.step_numbers(host).into_iter();
        numbers.map(|number| self.steps[number].assignment.step).collect()
    }

    /// All but the exports.
    pub fn of(&self, host: &Host) -> Inputs {
        let key = self.key_of(host);
        let numbers = self.step_numbers(host);
        let steps: Vec<&StepInputs> = numbers.iter().map(|&number| &self.steps[number]).collect();
        let alike = (keys::name_of(&key), numbers);
        let mut inputs = lock(&self.shared)
            .entry(alike)
            .or_insert_with(|| self.shared_inputs(&key, &steps))
            .clone();

        // Two hosts must not learn from their receipts that they have the same secret.
        let key = key.derive(&host.name);
        let groups = self.groups_of(host);
        inputs.set(
            InputKind::Vars,
            Section::of(&key, contents(vars_of(&self.loaded.fleet, host))),
        );
        inputs.set(InputKind::Facts, Section::of(&key, contents(facts_of(host))));
        inputs.set(InputKind::OwnCode, Section::of(&key, own_code(host, &groups, &steps)));
        inputs.set(
            InputKind::Groups,
            Section::of(&key, groups.iter().map(|name| (name, String::new()))),
        );
        inputs
    }

    /// Whether a `watch` on one of the host's steps names a peer, or may have until that left the fleet.
    pub fn is_watching(&self, host: &Host, peer: &str) -> bool {
        let peer = self.loaded.fleet.hosts.get_index_of(peer);
        let mut own = self.step_numbers(host).into_iter().map(|number| &self.steps[number]);
        own.any(|it| it.assignment.step.watch.is_some() && peer.is_none_or(|peer| it.peers.contains(&peer)))
    }

    /// The files that are no longer as they were read.
    pub fn code_changed_since(&self) -> BTreeSet<String> {
        let mut changed = BTreeSet::new();
        for step in &self.steps {
            let now = StepCode::read(self.project, &self.loaded.fleet, step.assignment.step);
            changed.extend(step.code.differences(&now));
        }
        changed
    }

    fn step_numbers(&self, host: &Host) -> Vec<usize> {
        let runs_on_host = |number: &usize| self.steps[*number].assignment.runs_on(host, &self.loaded.fleet);
        (0..self.steps.len()).filter(runs_on_host).collect()
    }

    /// What is the same for every host with these steps.
    fn shared_inputs(&self, key: &Keyed, steps: &[&StepInputs]) -> Inputs {
        let code: Files = steps.iter().flat_map(|step| step.code.shared.clone()).collect();
        let mut peers = fleet::sorted(steps.iter().flat_map(|step| self.loaded.fleet.hosts_at(&step.peers)));
        peers.dedup_by_key(|peer| &peer.name);
        let addresses = peers
            .iter()
            .map(|peer| (&peer.name, peer.endpoint().unwrap_or_default()));
        let traits = peers.iter().map(|peer| {
            let traits = json!([contents(facts_of(peer)), self.groups_of(peer)]);
            (&peer.name, traits.to_string())
        });
        let mut inputs = Inputs {
            key: keys::name_of(key),
            parts: BTreeMap::new(),
            exporters: None,
        };
        inputs.set(InputKind::Steps, section_of_steps(key, steps));
        inputs.set(InputKind::Code, Section::of(key, code));
        inputs.set(InputKind::PeerAddresses, Section::of(key, addresses));
        inputs.set(InputKind::PeerTraits, Section::of(key, traits));
        inputs
    }

    fn groups_of<'h>(&'h self, host: &'h Host) -> BTreeSet<&'h str> {
        let mut groups = BTreeSet::from_iter(self.loaded.fleet.group_names(host));
        groups.extend(
            self.nodegroups
                .get(&host.name)
                .into_iter()
                .flatten()
                .map(String::as_str),
        );
        groups
    }
}

fn peers_of(step: &Step, loaded: &Loaded) -> Result<Vec<usize>> {
    let Some(target) = &step.watch else {
        return Ok(if step.action.shows_fleet() {
            (0..loaded.fleet.hosts.len()).collect()
        } else {
            Vec::new()
        });
    };
    let matched = loaded.evaluate_rule(target).at(&step.place)?;
    for name in matched.absent_groups.iter().chain(&matched.absent_names) {
        log::warn!("{}: `{name}` in `watch` matches no host", step.place);
    }
    Ok(matched.hosts)
}

/// Steps without a name of their own may share one, and are then numbered.
fn section_of_steps(key: &Keyed, steps: &[&StepInputs]) -> Option<Arc<Section>> {
    let mut uses: HashMap<&str, usize> = HashMap::new();
    let mut items = Vec::new();
    for inputs in steps {
        let step = inputs.assignment.step;
        let name = match uses.entry(&step.name).and_modify(|uses| *uses += 1).or_insert(1) {
            1 => step.name.clone(),
            number => format!("{} {number}", step.name),
        };
        let content = json!([step.action.kind(), step.action.words(), inputs.code.settings]);
        items.push((name, content.to_string()));
    }
    Section::of(key, items)
}

fn own_code(host: &Host, groups: &BTreeSet<&str>, steps: &[&StepInputs]) -> Files {
    let mut files = Files::new();
    for step in steps {
        let of_groups = groups.iter().filter_map(|group| step.code.by_group.get(*group));
        for found in of_groups.chain(step.code.by_host.get(&*host.name)) {
            files.extend(found.clone());
        }
    }
    files
}

fn contents(entries: Vec<&Entry>) -> BTreeMap<&str, String> {
    let mut contents: BTreeMap<&str, String> = BTreeMap::new();
    for entry in entries {
        *contents.entry(&entry.key).or_default() += &canonical(entry.value.clone());
    }
    contents
}
