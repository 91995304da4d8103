//! The ways in which a host's steps log in. A first step may use the image's user, and shut that login.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use tfleet_base::json;
use tfleet_base::yaml::python;
use tfleet_config::Project;
use tfleet_config::settings::When;
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::{ALL, Field, Host};

use crate::ansible::arguments::{login_options, playbooks};
use crate::ansible::folder;
use crate::ansible::plays::{Member, imported_by};
use crate::tool::code::read;

const KEYWORDS: [&str; 2] = ["remote_user", "port"];
const DEEPEST_IMPORT: usize = 8;

/// All that a login depends on, besides the host.
#[derive(Clone, PartialEq)]
pub struct Variant {
    /// Its `group_vars` and `host_vars` count too.
    pub playbook_dir: PathBuf,
    /// Those of the step's arguments that bear on a login, each by its long name.
    pub options: Vec<(&'static str, String)>,
    /// The keywords and vars of a play that do.
    pub play: Map<String, Value>,
}

/// What one step's arguments and plays say.
struct Step {
    arguments: Vec<String>,
    variant: Variant,
    plays: Vec<Value>,
    /// As indexes into the fleet's hosts. `None` for all.
    hosts: Option<Vec<usize>>,
}

pub struct Variants<'a> {
    loaded: &'a Loaded,
    steps: Vec<Step>,
    /// That of a step which is not Ansible's.
    plain: Variant,
    starts_plain: bool,
    ends_plain: bool,
}

/// The variants of one host.
pub struct Sequence<'a> {
    pub first: Variant,
    pub last: Variant,
    /// The arguments of the first step, if it has only the first login and another step follows it.
    pub first_step: Option<&'a [String]>,
}

impl<'a> Variants<'a> {
    pub fn of(project: &Project, loaded: &'a Loaded) -> Self {
        let mut steps = Vec::new();
        for (arguments, target) in folder::steps(project) {
            let all = [&arguments[..], &project.flags().overrides.ansible_arguments].concat();
            let files = Vec::from_iter(playbooks(&all).into_iter().map(|name| folder::path(project, name)));
            let mut plays = Vec::new();
            for file in &files {
                add_plays(project, file, 0, &mut plays);
            }
            steps.push(Step {
                variant: Variant {
                    playbook_dir: files
                        .first()
                        .map_or_else(|| folder::dir(project), |it| it.with_file_name("")),
                    options: login_options(&all),
                    play: Map::new(),
                },
                // A target that cannot be evaluated is reported by the step.
                hosts: target.map(|it| {
                    loaded
                        .evaluate_rule(it)
                        .map(|matched| matched.hosts)
                        .unwrap_or_default()
                }),
                plays,
                arguments,
            });
        }
        let mut plain = steps[0].variant.clone();
        plain
            .options
            .retain(|(flag, _)| flag.contains("vault") || *flag == "--inventory");
        let listed = project.settings().steps.iter();
        let logging_in = listed.filter(|step| step.when() == When::Configure && step.command.is_none());
        let is_plain = Vec::from_iter(logging_in.map(|step| step.ansible.is_none()));
        Self {
            loaded,
            steps,
            plain,
            starts_plain: is_plain.first() == Some(&true),
            ends_plain: is_plain.last() == Some(&true),
        }
    }

    /// That of the project's first Ansible step, which tfleet tries first.
    pub fn usual(&self) -> &Variant {
        &self.steps[0].variant
    }

    pub fn arguments_of_first_step(&self) -> &[String] {
        &self.steps[0].arguments
    }

    /// Whether any host could have another than the usual one.
    pub fn differ(&self) -> bool {
        let has_own =
            |step: &Step| step.variant != *self.usual() || step.plays.iter().any(|it| !login_of(it).is_empty());
        self.steps.iter().any(has_own) || (self.starts_plain || self.ends_plain) && self.plain != *self.usual()
    }

    pub fn of_host(&self, host: &Host) -> Option<Sequence<'_>> {
        let fleet = &self.loaded.fleet;
        let index = fleet.hosts.get_index_of(&host.name)?;
        let names = fleet.group_names(host).into_iter().chain([ALL, &host.name]).collect();
        let own = self
            .steps
            .iter()
            .filter(|step| step.hosts.as_ref().is_none_or(|it| it.contains(&index)));
        let mut turns = Vec::new();
        for step in own {
            let plays = step.plays.iter().filter(|play| Member(&names).is_addressed_by(play));
            let variant = |play| Variant {
                play: login_of(play),
                ..step.variant.clone()
            };
            turns.extend(plays.map(|play| (step, variant(play))));
            turns.extend(step.plays.is_empty().then(|| (step, step.variant.clone())));
        }
        let ((first_step, first), (last_step, last)) = (turns.first()?, turns.last()?);
        let is_alike = turns
            .iter()
            .all(|(step, variant)| !std::ptr::eq(*step, *first_step) || variant == first);
        let has_later = self.ends_plain || !std::ptr::eq(*first_step, *last_step);
        Some(Sequence {
            first: if self.starts_plain { &self.plain } else { first }.clone(),
            last: if self.ends_plain { &self.plain } else { last }.clone(),
            first_step: (is_alike && has_later && !self.starts_plain).then_some(&first_step.arguments),
        })
    }
}

fn add_plays(project: &Project, playbook: &Path, depth: usize, plays: &mut Vec<Value>) {
    let entries = python::parse(&read(project, playbook), python::Reader::Ansible).unwrap_or_default();
    for entry in json::items(&entries) {
        match imported_by(entry, playbook) {
            Some(imported) if depth < DEEPEST_IMPORT => add_plays(project, &imported, depth + 1, plays),
            _ => plays.push(entry.clone()),
        }
    }
}

/// A login var may be a template, so with one, all of the play's vars count.
fn login_of(play: &Value) -> Map<String, Value> {
    let has_login_var = json::members(&play["vars"]).any(|(name, _)| Field::from_ansible(name).is_some());
    let keys = KEYWORDS.into_iter().chain(has_login_var.then_some("vars"));
    let mut login = Map::from_iter(keys.filter_map(|key| Some((key.to_owned(), play.get(key)?.clone()))));
    if !has_login_var && login.values().any(|value| value.to_string().contains("{{")) {
        login.extend(play.get("vars").map(|vars| ("vars".to_owned(), vars.clone())));
    }
    login
}
