//! One change through Terraform: choose the folder, lock, plan, show the plan, and apply that very plan.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use tfleet_base::bail;
use tfleet_base::error::{At, ErrorKind, Result};
use tfleet_base::files::Scratch;
use tfleet_config::{Project, ProjectDir, tfcode};
use tfleet_inventory::load;
use tfleet_inventory::load::pinned::PinnedHosts;
use tfleet_inventory::load::{Loaded, Needs};
use tfleet_inventory::terraform::saved_plan::PlanFile;
use tfleet_inventory::terraform::{Goal, RootModule, Validation, arguments};
use tfleet_model::HostName;
use tfleet_model::plan::Plan;
use tfleet_process::Lock;
use tfleet_tools::tool::SCRATCH;
use tfleet_tools::tool::diff::{FleetDiff, HostAction};
use tfleet_tools::tool::events::{Event, HostChange, Report, Site};
use tfleet_tools::toolset;

use crate::diff::{Differ, Fleets, Tools, outline};
use crate::steps::step::Steps;
use crate::terraform::cli::{SavedPlan, TerraformCli};
use crate::terraform::workplace::Workplace;
use crate::terraform::{staleness, unsaved_state};

const PLAN_FOLDER: &str = "plan";

/// What `up` and `down` are both given.
#[derive(Clone, Copy)]
pub struct ChangeOptions<'a> {
    pub project: &'a Project,
    pub terraform_arguments: &'a [String],
    /// The saved plan to apply, instead of making one.
    pub plan_file: Option<&'a Path>,
    /// Asks the user whether to go on. It is also given the hosts that go down at once.
    pub confirm: &'a dyn Fn(&Site, &[&str]) -> Result<()>,
    pub report: Report<'a>,
    /// The hosts that go without their drain and `before-destroy` steps.
    pub dead: &'a BTreeSet<HostName>,
}

/// A plan that has not been applied yet. No other command that changes hosts can start while it lives.
pub struct Change<'a> {
    pub options: &'a ChangeOptions<'a>,
    pub workplace: Workplace,
    saved: SavedPlan,
    /// The fleet as it is, if it can be read.
    pub before: Option<Arc<Loaded>>,
    _lock: Lock,
}

impl<'a> Change<'a> {
    pub fn new(options: &'a ChangeOptions<'a>, goal: Goal, steps: &Steps) -> Result<Self> {
        let project = options.project;
        arguments::refuse_redirection(options.terraform_arguments)?;
        let given = options.plan_file.map(read_plan_file).transpose()?;
        let root = RootModule::choose_to_change(project)?;
        // A destroy needs no code, only a state.
        if goal == Goal::Apply {
            root.require_code()?;
        }
        let lock = lock(project)?;
        (options.report)(Event::Started);
        let workplace = Workplace::prepare(project, root, validation_for(options.plan_file))?;
        unsaved_state::refuse(project, &workplace)?;
        workplace.require_saved_plans(project)?;
        check_workspace(project, &workplace.root, goal)?;
        let terraform_cli = terraform_cli(project, &workplace);
        let saved = match given.zip(options.plan_file) {
            Some((bytes, file)) => {
                refuse_arguments_beside_plan(&workplace, options.terraform_arguments)?;
                let saved = terraform_cli.read(bytes).at(file.display())?;
                staleness::check(project, &workplace, &saved).at(file.display())?;
                terraform_cli
                    .describe(&saved)
                    .inspect_err(|_| workplace.print_failure(project))?;
                saved
            }
            None => workplace.plan_to_present(project, &terraform_cli, goal, options.terraform_arguments)?,
        };
        if project.flags().within_rollout {
            PinnedHosts::release_finished(project, &workplace.state, &saved.plan)?;
        }
        let mut before = fleet_before(project)?;
        let may_drain =
            !saved.plan.is_empty() && (!steps.before_destroy.is_empty() || project.settings().says_how_to_roll());
        let tells_server = goal == Goal::Destroy && before.as_ref().is_some_and(|it| toolset::has_server(project, it));
        let connects = project.flags().within_rollout || may_drain || tells_server;
        if let Some(before) = before.as_mut().filter(|_| connects) {
            toolset::prepare_to_connect(project, before, None)?;
        }
        Ok(Self {
            options,
            workplace,
            saved,
            before: before.map(Arc::new),
            _lock: lock,
        })
    }

    pub fn plan(&self) -> &Plan {
        &self.saved.plan
    }

    pub fn saved(&self) -> &SavedPlan {
        &self.saved
    }

    pub fn cli(&self) -> TerraformCli<'_> {
        terraform_cli(self.options.project, &self.workplace)
    }

    /// Prints Terraform's text of the plan, and returns the fleet on either side of it.
    pub fn present(&self) -> Result<Fleets> {
        self.workplace.present(self.options.project, self.plan())
    }

    pub fn diff(&self, steps: &Steps, fleets: &Fleets, tools: Tools) -> Result<FleetDiff> {
        let differ = Differ {
            project: self.options.project,
            steps,
            plan: self.plan(),
            fleets,
            tools,
            earlier_code: None,
        };
        differ.run()
    }

    /// No error in the fleet may stand in the way of its end.
    pub fn diff_of_destroy(&self, steps: &Steps) -> Result<FleetDiff> {
        let full = self
            .present()
            .and_then(|fleets| self.diff(steps, &fleets, Tools::LeftOut));
        full.or_else(|error| {
            log::debug!("only names are shown: {error}");
            outline(self.options.project, self.plan())
        })
    }

    pub fn show(&self, diff: &FleetDiff) {
        let mut hosts = Vec::new();
        for (host, entry) in &diff.hosts {
            if entry.action != HostAction::Reconfigure {
                hosts.push(HostChange {
                    host,
                    action: entry.action,
                });
            }
        }
        (self.options.report)(Event::Plan {
            hosts: &hosts,
            site: &self.workplace.site,
            diff,
        });
    }

    /// Asks, unless the plan does nothing at all.
    pub fn confirm(&self, down_at_once: &[&str]) -> Result<()> {
        if self.plan().is_empty() {
            return Ok(());
        }
        (self.options.confirm)(&self.workplace.site, down_at_once)
    }
}

pub fn lock(project: &ProjectDir) -> Result<Lock> {
    let lock = Lock::take(
        &project.private_for_writing("up.lock")?,
        "tfleet command that changes hosts",
    )?;
    Lock::wait(&project.programs_lock(), "a program that an earlier run started")?;
    Scratch::remove(&project.private(PLAN_FOLDER))?;
    Scratch::remove(&project.private(SCRATCH))?;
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

fn terraform_cli<'a>(project: &ProjectDir, workplace: &'a Workplace) -> TerraformCli<'a> {
    TerraformCli {
        driver: &workplace.driver,
        folder: project.private(PLAN_FOLDER),
    }
}

pub fn validation_for(plan_file: Option<&Path>) -> Validation {
    if plan_file.is_some() {
        Validation::Now
    } else {
        Validation::IfPlanFails
    }
}

/// A saved plan takes no arguments but the ephemeral variables, which it does not store.
pub fn refuse_arguments_beside_plan(workplace: &Workplace, given: &[String]) -> Result<()> {
    let mut others = given.to_vec();
    if tfcode::needs_variables_after_plan(&workplace.driver.working.dir)? {
        others = arguments::without_assignments(given);
    }
    if arguments::for_apply(&others).len() < others.len() {
        bail!("a saved plan has its variables and targets in it, so it takes none after `--`";
            "give them to `tfleet plan --out FILE`");
    }
    Ok(())
}

fn read_plan_file(file: &Path) -> Result<Vec<u8>> {
    match PlanFile::read(file)? {
        PlanFile::Saved(bytes) => Ok(bytes),
        PlanFile::Shown(_) => bail!("{}: this is a plan's JSON, which Terraform cannot apply", file.display();
            "give the file that `tfleet plan --out FILE` saved"),
    }
}

/// A fleet that cannot be read must not stop the apply that would fix it. No apply fixes a backend that is down.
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
