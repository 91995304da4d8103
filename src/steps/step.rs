//! Which steps configure the hosts, and which hosts each is for.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::time::Duration;

use tfleet_base::bail;
use tfleet_base::error::{At, Result};
use tfleet_base::glob::Glob;
use tfleet_config as config;
use tfleet_config::settings::{StepEntry, When};
use tfleet_config::{Project, ProjectDir};
use tfleet_inventory::load::Loaded;
use tfleet_inventory::load::planned::Unknowns;
use tfleet_inventory::select::{Reading, Registry, Target};
use tfleet_model::HostName;
use tfleet_model::fleet::{Fleet, Host};
use tfleet_model::outcome::Outcome;
use tfleet_tools::tool::{Code, Collector, Preflight, Reach, StepContext, StepRequest, Tool};
use tfleet_tools::toolset;

use crate::steps::{command, remote};

/// What the wait for a login is reported under. No step can have this name.
pub const WAIT_STEP: &str = "wait";

#[derive(Clone)]
pub struct Step {
    pub name: String,
    pub action: StepAction,
    pub target: Option<String>,
    pub timeout: Option<Duration>,
    pub retry_for: Option<Duration>,
    pub watch: Option<String>,
    /// The paths that it reads unseen, and after a `!` those that never count.
    pub code: Option<Vec<String>>,
    /// How an error names it.
    pub place: String,
}

#[derive(Clone)]
pub enum StepAction {
    Tool {
        tool: &'static Tool,
        arguments: Vec<String>,
    },
    /// A program and its arguments, run once on this computer.
    Command(Vec<String>),
    /// A shell command, run on each host.
    Remote(String),
}

impl StepAction {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Tool { tool, .. } => tool.name,
            Self::Command(_) => command::STEP,
            Self::Remote(_) => remote::STEP,
        }
    }

    pub fn words(&self) -> &[String] {
        match self {
            Self::Tool { arguments, .. } => arguments,
            Self::Command(words) => words,
            Self::Remote(script) => std::slice::from_ref(script),
        }
    }

    /// Those that say what the work is, which a dry run shares with the real one.
    pub fn words_of_work(&self) -> Vec<&String> {
        let of_dry_run = match self {
            Self::Tool { tool, .. } => tool.steps.dry_run_words(),
            _ => &[],
        };
        let is_of_dry_run = |word: &str| of_dry_run.iter().any(|own| own.eq_ignore_ascii_case(word));
        self.words().iter().filter(|word| !is_of_dry_run(word)).collect()
    }

    pub fn settings(&self, project: &Project) -> String {
        match self {
            Self::Tool { tool, .. } => tool.steps.settings(project),
            _ => String::new(),
        }
    }

    pub fn reaches_beyond_fleet(&self) -> bool {
        matches!(self, Self::Tool { tool, .. } if tool.steps.reach() == Reach::Anywhere)
    }

    /// The tool, if what it does on one host depends on what the others export.
    pub fn collector(&self) -> Option<&'static dyn Collector> {
        match self {
            Self::Tool { tool, .. } => tool.collector,
            _ => None,
        }
    }

    pub fn hosts_feed_each_other(&self, project: &Project) -> bool {
        matches!(self, Self::Tool { tool, arguments } if tool.steps.hosts_feed_each_other(project, arguments))
    }

    pub fn shows_fleet(&self) -> bool {
        matches!(self, Self::Tool { tool, .. } if tool.steps.shows_fleet())
    }

    pub fn needs_ssh(&self) -> bool {
        match self {
            Self::Tool { tool, .. } => tool.steps.reach() == Reach::FleetOverSsh,
            Self::Command(_) => false,
            Self::Remote(_) => true,
        }
    }

    /// Whether it works on the host itself, by whatever connection.
    pub fn logs_in(&self) -> bool {
        !matches!(self, Self::Command(_))
    }

    pub fn has_dry_run(&self) -> bool {
        matches!(self, Self::Tool { tool, arguments } if tool.steps.has_dry_run(arguments))
    }

    /// Whether it could run, as far as that shows without running it.
    pub fn check(&self, preflight: &Preflight) -> Result<()> {
        match self {
            Self::Tool { tool, arguments } => tool.steps.check_step(preflight, arguments),
            Self::Command(words) => command::check(preflight, words),
            Self::Remote(_) => Ok(()),
        }
    }

    pub fn run(&self, context: &StepContext, request: &StepRequest) -> Result<Vec<Outcome>> {
        match self {
            Self::Tool { tool, arguments } => tool.steps.run_step(context, arguments, request),
            Self::Command(words) => command::run(context, words, request),
            Self::Remote(script) => Ok(remote::step(context, script, request)),
        }
    }
}

impl Step {
    pub fn new(action: StepAction) -> Self {
        Self {
            name: action.kind().to_owned(),
            place: format!("the {} step", action.kind()),
            action,
            target: None,
            timeout: None,
            retry_for: None,
            watch: None,
            code: None,
        }
    }

    /// The files that its `code` names, and its own program.
    pub fn listed_code<'a>(&self, project: &'a Project) -> Code<'a> {
        let mut code = Code::new(project);
        if let StepAction::Command(words) = &self.action {
            command::find_code(&mut code, words);
        }
        for path in self.code.iter().flatten().filter(|path| !path.starts_with('!')) {
            code.add(path);
        }
        code
    }

    /// Whether its `code` says which files count, and not only which do not.
    pub fn names_its_code(&self) -> bool {
        self.code
            .as_ref()
            .is_some_and(|paths| paths.is_empty() || paths.iter().any(|path| !path.starts_with('!')))
    }

    /// `file` is from the project folder. A `!` may name it, a folder above it, or a glob of either.
    pub fn leaves_out(&self, file: &Path) -> bool {
        let mut patterns = self.code.iter().flatten().filter_map(|path| path.strip_prefix('!'));
        patterns.any(|pattern| {
            let glob = Glob::new(pattern.trim_start_matches("./").trim_end_matches('/'));
            file.ancestors().any(|path| glob.matches(&path.to_string_lossy()))
        })
    }

    pub fn warn_of_missing_code(&self, project: &ProjectDir) {
        let is_missing = |path: &&String| !path.starts_with('!') && !project.absolute(path).exists();
        for path in self.code.iter().flatten().filter(is_missing) {
            log::warn!(
                "{}: `{path}` in `code` does not exist; name a file or a folder",
                self.place
            );
        }
    }
}

/// A project's steps, in order.
#[derive(Default)]
pub struct Steps {
    pub drain: Vec<Step>,
    pub before_destroy: Vec<Step>,
    pub after_destroy: Vec<Step>,
    pub configure: Vec<Step>,
    pub health: Vec<Step>,
    pub undrain: Vec<Step>,
    /// Those of `health`, and those of `configure` that are health checks too.
    pub checks: Vec<Step>,
}

impl Steps {
    /// Those in `tfleet.toml`. If none of them configures, there is one for each tool that `init` wired.
    pub fn of(project: &Project) -> Result<Self> {
        let registry = Registry::of(project)?;
        let mut steps = Self::default();
        let mut names = HashSet::new();
        for entry in &project.settings().steps {
            let place = format!("{}: {}", config::FILE, entry.place);
            if let Some(name) = &entry.name {
                check_name(name, &mut names).at(&place)?;
            }
            let step = listed_step(entry, &registry, &place).at(&place)?;
            steps.checks.extend(entry.is_health_check().then(|| step.clone()));
            match entry.when() {
                When::Drain => steps.drain.push(step),
                When::BeforeDestroy => steps.before_destroy.push(step),
                When::AfterDestroy => steps.after_destroy.push(step),
                When::Configure => steps.configure.push(step),
                When::Health => steps.health.push(step),
                When::Undrain => steps.undrain.push(step),
            }
        }
        if steps.configure.is_empty() {
            steps.configure = default_steps(project);
        }
        for (number, budget) in project.settings().budgets.iter().enumerate() {
            if let Some(target) = &budget.target {
                registry.check(Target::guess(target)).at(budget_place(number))?;
            }
        }
        Ok(steps)
    }

    /// Those that take a host out of service, check it, or put it back.
    pub fn of_service(&self) -> impl Iterator<Item = &Step> {
        self.drain.iter().chain(&self.health).chain(&self.undrain)
    }

    /// Those that only a machine which ends gets.
    pub fn of_destruction(&self) -> impl Iterator<Item = &Step> {
        self.before_destroy.iter().chain(&self.after_destroy)
    }
}

/// How an error names one of the `[[budgets]]`.
pub fn budget_place(number: usize) -> String {
    format!("{}: budgets[{number}]", config::FILE)
}

fn check_name<'a>(name: &'a str, taken: &mut HashSet<&'a str>) -> Result<()> {
    if name.trim().is_empty() || name.contains(|c: char| c == ',' || c.is_control()) {
        bail!("a step's name cannot be empty, or hold a comma or a line break"; "give a word, such as `deploy`");
    }
    if name == WAIT_STEP || !taken.insert(name) {
        bail!("another step is named `{name}`"; "give each step a name of its own");
    }
    Ok(())
}

fn listed_step(entry: &StepEntry, registry: &Registry, place: &str) -> Result<Step> {
    for target in entry.target.iter().chain(&entry.watch) {
        registry.check(Target::guess(target))?;
    }
    let timeout = entry.timeout.map(Duration::from);
    if timeout == Some(Duration::ZERO) {
        bail!("a `timeout` of zero would fail every host"; "leave it out for a step that may take for ever");
    }
    if entry.salt_ssh && entry.salt.is_none() {
        bail!("`salt_ssh` has no use on a step without `salt`"; "add the arguments, as in `salt = [\"state.apply\"]`");
    }
    let action = action_of(entry)?;
    if entry.when() == When::AfterDestroy && !matches!(action, StepAction::Command(_)) {
        bail!("an `after-destroy` step cannot run on its host, which is gone by then";
            "make it a `command`, which gets the host's name in TFLEET_HOSTS");
    }
    let usual_name = match entry.when() {
        When::Configure | When::BeforeDestroy => action.kind(),
        when => when.name(),
    };
    Ok(Step {
        name: entry.name.clone().unwrap_or_else(|| usual_name.to_owned()),
        action,
        target: entry.target.clone(),
        timeout,
        retry_for: entry.retry_for.map(Duration::from),
        watch: entry.watch.clone(),
        code: entry.code.clone(),
        place: place.to_owned(),
    })
}

fn default_steps(project: &Project) -> Vec<Step> {
    let mut steps = Vec::new();
    for tool in toolset::wired(project) {
        if let Some(arguments) = tool.steps.default_arguments(project) {
            steps.push(Step::new(StepAction::Tool { tool, arguments }));
        }
    }
    steps
}

fn action_of(entry: &StepEntry) -> Result<StepAction> {
    let mut actions = Vec::new();
    for tool in toolset::TOOLS {
        if let Some(arguments) = tool.steps.step_arguments(entry) {
            actions.push(StepAction::Tool { tool, arguments });
        }
    }
    if let Some(words) = &entry.command
        && !words.is_empty()
    {
        actions.push(StepAction::Command(words.clone()));
    }
    if let Some(script) = &entry.run {
        actions.push(StepAction::Remote(script.clone()));
    }
    if actions.len() != 1 {
        let tools = toolset::TOOLS.map(|tool| tool.name).join("`, `");
        bail!("a step needs exactly one of `{tools}`, `command` and `run`"; "give each its own [[steps]]");
    }
    Ok(actions.remove(0))
}

/// A step with the hosts that its target matches in one fleet.
pub struct Assignment<'a> {
    pub step: &'a Step,
    /// `None` for a step without a target.
    targeted: Option<HashSet<HostName>>,
    /// What the target looks at.
    readings: BTreeSet<Reading>,
}

impl<'a> Assignment<'a> {
    pub fn of_each(steps: &'a [Step], loaded: &Loaded) -> Result<Vec<Self>> {
        let mut assignments = Vec::new();
        for step in steps {
            let (mut targeted, mut readings) = (None, BTreeSet::new());
            if let Some(target) = &step.target {
                let matched = loaded.evaluate_rule(target).at(&step.place)?;
                targeted = Some(
                    matched
                        .hosts
                        .iter()
                        .map(|&index| loaded.fleet.hosts[index].name.clone())
                        .collect(),
                );
                readings = matched.readings;
            }
            assignments.push(Self {
                step,
                targeted,
                readings,
            });
        }
        Ok(assignments)
    }

    /// Whatever its target says.
    pub fn to_all(step: &'a Step) -> Self {
        Self {
            step,
            targeted: None,
            readings: BTreeSet::new(),
        }
    }

    /// The same hosts for another form of the step.
    pub fn with_step<'s>(&self, step: &'s Step) -> Assignment<'s> {
        Assignment {
            step,
            targeted: self.targeted.clone(),
            readings: self.readings.clone(),
        }
    }

    pub fn is_for(&self, host: &Host) -> bool {
        self.targeted.as_ref().is_none_or(|names| names.contains(&*host.name))
    }

    /// Whether it is for the host, and has a way to reach it.
    pub fn runs_on(&self, host: &Host, fleet: &Fleet) -> bool {
        self.is_for(host) && (!self.step.action.needs_ssh() || fleet.uses_ssh(host))
    }

    /// Whether only an apply decides if it is for a host.
    pub fn is_unknown(&self, unknowns: &Unknowns) -> bool {
        self.targeted.is_some() && unknowns.affect(&self.readings)
    }

    /// A group may well be empty in one environment.
    pub fn warn_if_idle(&self) {
        if let (Some(target), Some(names)) = (&self.step.target, &self.targeted)
            && names.is_empty()
            && !self.readings.iter().any(Reading::is_of_group)
        {
            log::warn!("{}: skipped, since no host matches `{target}`", self.step.place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_or_a_glob_can_be_left_out_and_that_alone_names_no_code() {
        let step = Step {
            code: Some(vec!["!./a/cache/".to_owned(), "!*.log".to_owned()]),
            ..Step::new(StepAction::Command(Vec::new()))
        };
        let left_out = ["a/cache/x", "a/cached", "a/run.log"].map(|file| step.leaves_out(file.as_ref()));
        assert_eq!((left_out, step.names_its_code()), ([true, false, true], false));
    }
}
