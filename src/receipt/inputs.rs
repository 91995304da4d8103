//! What each host would be built from now, as far as the fleet and the settings say.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde_json::json;
use tfleet_base::digest::Keyed;
use tfleet_base::error::{At, Result};
use tfleet_base::parallel::lock;
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::Host;
use tfleet_model::{HostName, fleet};

use super::format::{InputKind, Inputs};
use super::keys::InputKeys;
use super::section::Section;
use super::step_code::StepCode;
use super::values::{contents, facts_of, vars_of};
use super::{keys, peers};
use crate::steps::step::{Assignment, Step, Steps};

/// Reads the code once, when it is made. A file that changes later leaves its hosts outdated.
pub struct InputReader<'a> {
    pub project: &'a Project,
    pub loaded: Arc<Loaded>,
    pub(super) started: SystemTime,
    pub(super) steps: Vec<ReadStep<'a>>,
    checks: Vec<Assignment<'a>>,
    keys: InputKeys,
    /// Those that each host is in.
    nodegroups: HashMap<HostName, Vec<String>>,
    /// By the name of a key and a host's steps.
    shared: Mutex<HashMap<(String, NumberedSteps), Inputs>>,
}

pub(super) struct ReadStep<'a> {
    pub assignment: Assignment<'a>,
    pub code: StepCode,
    /// Those that its `watch` names, as indexes into the fleet's hosts.
    watched: Vec<usize>,
}

/// Each step's name in receipts, and its place among the project's.
pub type NumberedSteps = Vec<(String, usize)>;

impl<'a> InputReader<'a> {
    pub fn new(project: &'a Project, loaded: Arc<Loaded>, all: &'a Steps) -> Result<Self> {
        let (started, mut steps) = (SystemTime::now(), Vec::new());
        for assignment in Assignment::of_each(&all.configure, &loaded)? {
            assignment.step.warn_of_missing_code(project);
            steps.push(ReadStep {
                code: StepCode::read(project, assignment.step),
                watched: watched_by(assignment.step, &loaded)?,
                assignment,
            });
        }
        let owned = |(host, names): (&str, Vec<&str>)| (host.into(), names.into_iter().map(str::to_owned).collect());
        Ok(Self {
            project,
            started,
            steps,
            checks: Assignment::of_each(&all.health, &loaded)?,
            keys: InputKeys::new(project, &loaded)?,
            nodegroups: loaded.nodegroups_by_host().into_iter().map(owned).collect(),
            loaded,
            shared: Mutex::default(),
        })
    }

    pub fn key_of(&self, host: &Host) -> Keyed {
        self.keys.of(&self.loaded, host)
    }

    pub fn steps_of(&self, host: &Host) -> Vec<&'a Step> {
        let own = self
            .steps
            .iter()
            .filter(|it| it.assignment.runs_on(host, &self.loaded.fleet));
        own.map(|it| it.assignment.step).collect()
    }

    pub fn numbered_steps(&self, host: &Host) -> NumberedSteps {
        numbered(self.steps.iter().map(|it| &it.assignment), host, &self.loaded)
    }

    pub fn step(&self, number: usize) -> &'a Step {
        self.steps[number].assignment.step
    }

    /// All but the exports, and what each step reads.
    pub fn of(&self, host: &Host) -> Inputs {
        let key = self.key_of(host);
        let alike = (keys::name_of(&key), self.numbered_steps(host));
        let mut inputs = lock(&self.shared)
            .entry(alike)
            .or_insert_with_key(|(_, steps)| self.shared_inputs(&key, steps))
            .clone();
        let checks = numbered(self.checks.iter(), host, &self.loaded).into_iter();
        inputs.checks = Section::of(
            &key,
            checks.map(|(label, number)| (label, self.definition(self.checks[number].step))),
        );

        // Two hosts must not learn from their receipts that they have the same secret.
        let key = key.derive(&host.name);
        inputs.set(
            InputKind::Vars,
            Section::of(&key, contents(vars_of(&self.loaded.fleet, host))),
        );
        inputs.set(InputKind::Facts, Section::of(&key, contents(facts_of(host))));
        inputs.set(
            InputKind::Groups,
            Section::of(&key, self.groups_of(host).iter().map(|name| (name, String::new()))),
        );
        inputs
    }

    /// Whether a `watch` on one of the host's steps names a peer, or may have until that left the fleet.
    pub fn is_watching(&self, host: &Host, peer: &str) -> bool {
        let peer = self.loaded.fleet.hosts.get_index_of(peer);
        let mut own = self
            .steps
            .iter()
            .filter(|it| it.assignment.runs_on(host, &self.loaded.fleet));
        own.any(|it| it.assignment.step.watch.is_some() && peer.is_none_or(|peer| it.watched.contains(&peer)))
    }

    /// The files that are no longer as they were read.
    pub fn code_changed_since(&self) -> BTreeSet<String> {
        let differences = |step: &ReadStep| {
            step.code
                .differences(&StepCode::read(self.project, step.assignment.step))
        };
        self.steps.iter().flat_map(differences).collect()
    }

    /// Those that some steps watch, sorted. `all_by_default` has each step without a `watch` count those that it is shown.
    pub(super) fn peers_of(&self, steps: &NumberedSteps, all_by_default: bool) -> Vec<&Host> {
        let steps = || steps.iter().map(|&(_, number)| &self.steps[number]);
        if all_by_default
            && steps().any(|it| it.assignment.step.watch.is_none() && it.assignment.step.action.shows_fleet())
        {
            return self.loaded.fleet.sorted();
        }
        let mut peers = fleet::sorted(steps().flat_map(|step| self.loaded.fleet.hosts_at(&step.watched)));
        peers.dedup_by_key(|peer| &peer.name);
        peers
    }

    pub(super) fn groups_of<'h>(&'h self, host: &'h Host) -> BTreeSet<&'h str> {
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

    /// What is the same for every host with these steps.
    fn shared_inputs(&self, key: &Keyed, steps: &NumberedSteps) -> Inputs {
        let mut inputs = Inputs {
            key: keys::name_of(key),
            ..Inputs::default()
        };
        let definitions = steps
            .iter()
            .map(|(label, number)| (label, self.definition(self.step(*number))));
        inputs.set(InputKind::Steps, Section::of(key, definitions));
        for (kind, items) in peers::watched(self, &self.peers_of(steps, false)) {
            inputs.set(kind, Section::of(key, items));
        }
        inputs
    }

    fn definition(&self, step: &Step) -> String {
        json!([
            step.action.kind(),
            step.action.words(),
            step.action.settings(self.project)
        ])
        .to_string()
    }
}

fn watched_by(step: &Step, loaded: &Loaded) -> Result<Vec<usize>> {
    let Some(target) = &step.watch else {
        return Ok(Vec::new());
    };
    let matched = loaded.evaluate_rule(target).at(&step.place)?;
    for name in matched.absent_groups.iter().chain(&matched.absent_names) {
        log::warn!("{}: `{name}` in `watch` matches no host", step.place);
    }
    Ok(matched.hosts)
}

/// Steps without a name of their own may share one, and are then numbered.
pub fn numbered<'s>(steps: impl Iterator<Item = &'s Assignment<'s>>, host: &Host, loaded: &Loaded) -> NumberedSteps {
    let mut uses: HashMap<&str, usize> = HashMap::new();
    let mut numbered = Vec::new();
    for (number, assignment) in steps.enumerate().filter(|(_, it)| it.runs_on(host, &loaded.fleet)) {
        let name = &assignment.step.name;
        match uses.entry(name).and_modify(|uses| *uses += 1).or_insert(1) {
            1 => numbered.push((name.clone(), number)),
            use_number => numbered.push((format!("{name} {use_number}"), number)),
        }
    }
    numbered
}
