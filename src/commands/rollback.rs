//! Rolls an earlier revision out again, from a checkout of its own. It is an `up` of that commit, with its variables.

use std::collections::BTreeSet;

use serde_json::{Map, Value};
use tfleet_base::error::{At, Error, Result};
use tfleet_base::files::{Scratch, paths};
use tfleet_base::wording::first_few;
use tfleet_base::{bail, json};
use tfleet_config::settings::OnFailure;
use tfleet_config::{Flags, Project, Source, tfcode};
use tfleet_inventory::load;
use tfleet_inventory::terraform::{self, RootModule, arguments};
use tfleet_model::HostName;
use tfleet_process as process;
use tfleet_rollout::{RolloutPolicy, Scope};
use tfleet_tools::tool::SCRATCH;
use tfleet_tools::tool::events::{Event, Report, Site};

use super::{Configure, Up};
use crate::steps::choice::StepChoice;
use crate::steps::step::Steps;
use crate::team::checkout::Checkout;
use crate::team::history::{self, Run};
use crate::team::way_back::{Deployments, deployment};
use crate::team::{RunRequest, TeamRun, Undone};
use crate::terraform::change::ChangeOptions;
use crate::world::{HostOptions, SOAK_STEP};

/// Shows the events of some work, and keeps them in a log.
pub type Logged<'a> = &'a dyn Fn(&dyn Fn(Report) -> Result<()>) -> Result<()>;

/// It is given the site of a plan, if there is one, and the hosts that go down at once.
pub type Confirm<'a> = &'a dyn Fn(Option<&Site>, &[&str]) -> Result<()>;

pub struct Rollback<'a> {
    /// Of today's project. The rollback has its hosts, its pace and its locks.
    pub configure: &'a Configure<'a>,
    pub request: RunRequest,
    pub dead: &'a BTreeSet<HostName>,
    pub confirm: Confirm<'a>,
    pub ask_for_secret: &'a dyn Fn(&str) -> Result<String>,
    pub logged: Logged<'a>,
}

/// Whether `on_failure` calls for a rollback after this run has failed.
pub fn is_called_for(project: &Project, failed: &TeamRun) -> bool {
    let is_check =
        |step: &str| step == SOAK_STEP || Steps::of(project).is_ok_and(|it| it.checks.iter().any(|it| it.name == step));
    project.settings().rollout.on_failure == OnFailure::Rollback
        && failed.id().is_some()
        && !process::interrupted()
        && failed.has_failed_at(is_check)
}

impl Rollback<'_> {
    pub fn run(&self, to: Option<u64>) -> Result<()> {
        self.configure.run.lock()?;
        let deployments = self.deployments()?;
        let good = to.map_or_else(|| deployments.before_deployed(), |id| deployments.by_id(id))?;
        // Whoever has always applied by hand has variables that no record holds.
        let applies = deployments
            .0
            .iter()
            .any(|run| run.id >= good.id && deployment(run).variables.is_some());
        self.go_back(good, &deployments, applies.then(Map::new))
    }

    /// After the run that `configure` is of. Terraform runs only if it did in that. Returns what it has gone back to, in
    /// words, or `None` if that run's very revision is the last that passed.
    pub fn after_failure(&self, failure: &Error) -> Result<Option<String>> {
        self.configure.run.store()?;
        let deployments = self.deployments()?;
        let Some(good) = deployments.before_failure()? else {
            return Ok(None);
        };
        log::warn!("{}, so `on_failure` rolls it back", failure.message);
        self.go_back(good, &deployments, self.configure.run.applied_variables())?;
        Ok(Some(format!(
            "the hosts are back at {} of run {}; fix the release, and deploy it anew",
            good.short_commit(),
            good.id
        )))
    }

    fn project(&self) -> &Project {
        self.configure.hosts.project
    }

    fn deployments(&self) -> Result<Deployments> {
        let record = self.configure.run.locks.record().expect("the lease is taken");
        Ok(Deployments(history::read(record, usize::MAX, |run| {
            run.deployment.is_some()
        })?))
    }

    /// Terraform runs if there are `variables`. They have today's values of the secret ones.
    fn go_back(&self, good: &Run, deployments: &Deployments, variables: Option<Map<String, Value>>) -> Result<()> {
        let (today, undone) = (self.project(), deployments.since(good));
        refuse_lost_code(today, good)?;
        tell_of(good, deployments, Undone(&undone));
        let parent = today.private_for_writing(SCRATCH)?;
        let commit = good.commit.as_deref().unwrap_or_default();
        let checkout = Checkout::new(today, commit, &deployment(good).untracked, &parent.with_file_name(""))?;
        let scratch = Scratch::create_in(&parent)?;
        let mut flags = flags_in(&checkout, today);
        let root = variables.zip(RootModule::choose(today).ok().filter(|it| it.require_code().is_ok()));
        let applies = root.is_some();
        if let Some((variables, root)) = root {
            let earlier = Project::open(flags.clone()).at(good.short_commit())?;
            refuse_other_state(today, &root, &earlier, &checkout)?;
            let file = scratch.write(
                "rollback.tfvars.json",
                self.variables_of(good, &undone, &root, &earlier, variables)?,
            )?;
            let given = &today.flags().overrides.terraform_arguments;
            flags.overrides.terraform_arguments =
                arguments::without(given, |it| matches!(it.name, "var" | "var-file" | "replace"));
            flags
                .overrides
                .terraform_arguments
                .push(format!("-var-file={}", file.display()));
        }
        let earlier = &Project::open(flags).at(good.short_commit())?.ready_to_roll();
        let run = &TeamRun::new(earlier, self.configure.run.locks, self.request.clone()).going_back_to(good);
        run.end((self.logged)(&|report| {
            let report = &|event: Event| {
                run.hear(&event);
                report(event);
            };
            let hosts = HostOptions {
                project: earlier,
                report,
                undone: Undone(&undone),
                ..self.configure.hosts
            };
            self.roll_out(hosts, run, applies)
        }))
    }

    fn variables_of(
        &self,
        good: &Run,
        undone: &[Run],
        root: &RootModule,
        earlier: &Project,
        applied: Map<String, Value>,
    ) -> Result<Vec<u8>> {
        let then = terraform::folder(earlier, &RootModule::choose(earlier)?.dir)?;
        let mut today = tfcode::assigned(
            &terraform::folder(self.project(), &root.dir)?,
            &tfcode::declarations(&then.dir)?,
        )?;
        today.extend(applied);
        let mut recorded = deployment(good).variables.clone().unwrap_or_default();
        // A secret that has been set since must not fall back to its default.
        let later = undone.iter().filter_map(|run| deployment(run).variables.as_ref());
        recorded.secret.extend(later.flat_map(|it| {
            it.secret
                .iter()
                .filter(|name| !recorded.values.contains_key(*name))
                .cloned()
        }));
        Ok(serde_json::to_vec(&recorded.completed(
            &then,
            &today,
            self.ask_for_secret,
        )?)?)
    }

    fn roll_out(&self, hosts: HostOptions, run: &TeamRun, applies: bool) -> Result<()> {
        let (project, today) = (hosts.project, self.configure);
        let is_rolling = today.policy.is_rolling || project.settings().says_how_to_roll();
        let configure = Configure {
            hosts,
            run,
            scope: Scope::Outdated,
            choice: StepChoice::default(),
            policy: RolloutPolicy {
                is_rolling,
                ..today.policy.clone()
            },
            is_dry_run: false,
            mends_drift: false,
            is_rolling_asked_for: today.is_rolling_asked_for,
            own_arguments: Vec::new(),
        };
        if !applies {
            (self.confirm)(None, &[])?;
            return configure.run();
        }
        let options = ChangeOptions {
            project,
            run,
            terraform_arguments: &project.flags().overrides.terraform_arguments,
            plan_file: None,
            confirm: &|site, down_at_once| (self.confirm)(Some(site), down_at_once),
            report: hosts.report,
            dead: self.dead,
        };
        Up { options, configure }.run()
    }
}

/// Without a file of Terraform's that the run had, the plan would destroy what that declares.
fn refuse_lost_code(today: &Project, good: &Run) -> Result<()> {
    const CODE: [&str; 7] = [".tf", ".tf.json", ".tofu", ".yml", ".yaml", ".sls", ".pp"];
    let top = paths::repository_of(today.dir()).unwrap_or(today.dir());
    let lost = deployment(good)
        .untracked
        .iter()
        .filter(|name| !top.join(name).exists());
    let (code, others): (Vec<&str>, Vec<&str>) = lost
        .filter_map(|name| name.to_str())
        .partition(|name| CODE.iter().any(|it| name.ends_with(it)));
    if !code.is_empty() {
        bail!("run {} had code that was not committed, and that this clone lacks: {}", good.id, first_few(&code);
            "run this in the clone of {}, or choose another run with --to", good.by);
    }
    if !others.is_empty() {
        log::warn!(
            "run {} had files that were not committed, and that this clone lacks: {}",
            good.id,
            first_few(&others)
        );
    }
    Ok(())
}

fn tell_of(good: &Run, deployments: &Deployments, undone: Undone) {
    log::info!(
        "going back to {}, which {} deployed in run {} at {}",
        good.short_commit(),
        good.by,
        good.id,
        good.started_at
    );
    let values = |run: &Run| {
        deployment(run)
            .variables
            .as_ref()
            .map(|it| it.values.clone())
            .unwrap_or_default()
    };
    let now = deployments.0.first().map(values).unwrap_or_default();
    for (name, value) in values(good)
        .iter()
        .filter(|&(name, value)| now.get(name).is_some_and(|now| now != value))
    {
        log::info!(
            "the variable `{name}` goes back to {}",
            tfleet_base::wording::one_line(&json::unquoted(value))
        );
    }
    let hosts = Vec::from_iter(undone.hosts().into_iter().map(HostName::as_str));
    if !hosts.is_empty() {
        log::info!(
            "its steps run on the hosts that have had other code since ({}), and on any that it finds outdated",
            first_few(&hosts)
        );
    }
}

/// The same flags for the checkout.
fn flags_in(checkout: &Checkout, today: &Project) -> Flags {
    let mut flags = today.flags().clone();
    flags.dir = Some(checkout.dir.clone());
    for source in &mut flags.from {
        if let Some(path) = Source::new(&*source).path() {
            *source = checkout.counterpart(&paths::resolved(path)).display().to_string();
        }
    }
    flags
}

/// A commit from before the state was moved would be applied to the old one, and make everything a second time.
fn refuse_other_state(today: &Project, root: &RootModule, earlier: &Project, checkout: &Checkout) -> Result<()> {
    let now = load::locate(today, &root.source())?;
    if let Some(file) = now.file.as_deref().filter(|file| file.exists()) {
        checkout.share(&paths::resolved(file))?;
    }
    let then = load::locate(earlier, &RootModule::choose(earlier)?.source())?;
    if !then.key.is_same_state(&now.key) {
        bail!("that commit has its state in {}, and this one in {}", then.backend, now.backend;
            "revert the changes in a new commit, and run `tfleet up`");
    }
    Ok(())
}
