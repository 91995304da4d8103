//! One change through Terraform: choose the folder, lock, plan, show the plan, and apply that very plan.

use std::time::Duration;

use super::preview;
use super::workplace::Workplace;
use crate::base::error::{ErrorKind, Result, bail};
use crate::base::files::{Lock, Scratch};
use crate::base::process::DeferInterrupts;
use crate::config::Project;
use crate::load::{Loaded, Needs};
use crate::terraform::plan::Plan;
use crate::terraform::{Driver, Goal, RootModule, Shown, arguments};
use crate::tool::Parallelism;
use crate::tool::events::{Event, HostChange, Report, Site};
use crate::{config, load, tfcode, toolset};

const PLAN_FOLDER: &str = "plan";
const PLAN_FILE: &str = "tfplan";

/// What `up` and `down` are both given.
pub struct ChangeOptions<'a> {
    pub project: &'a Project,
    pub terraform_arguments: &'a [String],
    /// Asks the user whether to go on.
    pub confirm: &'a dyn Fn(&Site) -> Result<()>,
    pub report: Report<'a>,
    /// The hosts that go without their `before-destroy` steps.
    pub dead: &'a [String],
    pub parallelism: Parallelism,
    /// How long a host may take to accept a login.
    pub wait: Duration,
}

/// A plan that has not been applied yet. No other `up`, `configure` or `down` can start while it lives.
pub struct Change<'a> {
    options: &'a ChangeOptions<'a>,
    pub workplace: Workplace,
    pub plan: Plan,
    /// The plan holds every secret of the state, so it is on disk only while Terraform needs it there.
    saved_plan: Vec<u8>,
    /// The fleet as it is, if it can be read.
    pub before: Option<Loaded>,
    /// What the plan does to the hosts.
    pub hosts: Vec<HostChange>,
    _lock: Lock,
}

impl<'a> Change<'a> {
    pub fn plan(options: &'a ChangeOptions<'a>, goal: Goal) -> Result<Self> {
        let project = options.project;
        arguments::refuse_redirection(options.terraform_arguments)?;
        let root = RootModule::choose_to_change(project)?;
        // A destroy needs no code, only a state.
        if goal == Goal::Apply && !tfcode::has_code(&root.dir)? {
            bail!("{} has no Terraform code", std::path::absolute(&root.dir)?.display();
                "write a main.tf there, or name the folder with `dir` under [terraform] in {}", config::FILE);
        }
        let lock = lock(project)?;
        (options.report)(Event::Started);
        let workplace = Workplace::prepare(project, root)?;
        check_workspace(project, &workplace.root, goal)?;
        let (plan, saved_plan) = make_plan(options, &workplace.driver, goal)?;
        let before = fleet_before(project)?;
        let hosts = preview::hosts(project, &plan, before.as_ref().map(|before| &before.fleet))?;
        Ok(Self {
            options,
            workplace,
            plan,
            saved_plan,
            before,
            hosts,
            _lock: lock,
        })
    }

    /// Shows what the plan does to the hosts, and asks unless it does nothing at all.
    pub fn confirm(&self) -> Result<()> {
        (self.options.report)(Event::Plan {
            hosts: &self.hosts,
            site: &self.workplace.site,
        });
        if self.plan.is_empty() {
            Ok(())
        } else {
            (self.options.confirm)(&self.workplace.site)
        }
    }

    /// Even a plan with no changes may carry refreshed addresses into the state.
    pub fn apply(&self) -> Result<()> {
        let _deferred = DeferInterrupts::start()?;
        let scratch = plan_folder(self.options.project)?;
        let file = scratch.write(PLAN_FILE, &self.saved_plan)?;
        let shown = if self.plan.is_empty() {
            Shown::OnlyFaults
        } else {
            Shown::All
        };
        self.workplace
            .driver
            .apply(&file, self.options.terraform_arguments, shown)?;
        (self.options.report)(Event::Applied);
        Ok(())
    }
}

pub fn lock(project: &Project) -> Result<Lock> {
    let lock = Lock::take(
        &project.private_for_writing("up.lock")?,
        "`tfleet up`, `configure` or `down`",
    )?;
    Lock::wait(&project.programs_lock(), "a program that an earlier run started")?;
    Scratch::remove(&project.private(PLAN_FOLDER))?;
    Ok(lock)
}

/// Terraform creates whatever workspace it is given, so a misspelt `down` would succeed and destroy nothing.
fn check_workspace(project: &Project, root: &RootModule, goal: Goal) -> Result<()> {
    match load::refuse_unknown_workspace(project, &root.source()) {
        Err(error) if goal == Goal::Apply => {
            log::warn!("{error}. Terraform will create it");
            Ok(())
        }
        checked => checked,
    }
}

fn plan_folder(project: &Project) -> Result<Scratch> {
    Scratch::create(project.private_for_writing(PLAN_FOLDER)?)
}

fn make_plan(options: &ChangeOptions, driver: &Driver, goal: Goal) -> Result<(Plan, Vec<u8>)> {
    // Ctrl-C must not end tfleet before the file is gone.
    let _deferred = DeferInterrupts::start()?;
    let scratch = plan_folder(options.project)?;
    let file = scratch.path(PLAN_FILE);
    let plan = driver.plan(&file, goal, options.terraform_arguments)?;
    Ok((plan, fs_err::read(file)?))
}

/// A fleet that cannot be read must not stop the apply that would mend it. No apply mends a backend that is down.
fn fleet_before(project: &Project) -> Result<Option<Loaded>> {
    match toolset::load_fleet(
        project,
        Needs {
            may_be_new: true,
            ..Needs::SSH
        },
    ) {
        Ok(before) => Ok(Some(before)),
        Err(error) if error.kind == ErrorKind::Unreachable => Err(error),
        Err(error) => {
            log::warn!("before the apply: {error}");
            Ok(None)
        }
    }
}
