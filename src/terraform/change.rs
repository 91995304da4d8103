//! One change through Terraform: choose the folder, lock, plan, show the plan, and apply that very plan.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use tfleet_base::error::{At, ErrorKind, Result};
use tfleet_base::{bail, digest};
use tfleet_config::{Project, tfcode};
use tfleet_inventory::load;
use tfleet_inventory::load::team::TeamRecord;
use tfleet_inventory::load::{Loaded, Needs};
use tfleet_inventory::terraform::saved_plan::PlanFile;
use tfleet_inventory::terraform::{Goal, RootModule, Validation, arguments};
use tfleet_model::HostName;
use tfleet_model::plan::Plan;
use tfleet_tools::tool::diff::{FleetDiff, HostAction};
use tfleet_tools::tool::events::{Event, HostChange, Report, Site};
use tfleet_tools::toolset;

use crate::diff::{Differ, Edits, Fleets, Tools, outline};
use crate::receipt::RecordedReceipts;
use crate::steps::step::Steps;
use crate::team::TeamRun;
use crate::team::variables::Variables;
use crate::terraform::cli::{SavedPlan, TerraformCli, listener};
use crate::terraform::resume::Resume;
use crate::terraform::workplace::Workplace;
use crate::terraform::{staleness, unsaved_state};

pub const PLAN_FOLDER: &str = "plan";
pub const NARROWING_FLAGS: [&str; 4] = ["target", "target-file", "exclude", "exclude-file"];

/// What `up` and `down` are both given.
#[derive(Clone, Copy)]
pub struct ChangeOptions<'a> {
    pub project: &'a Project,
    pub run: &'a TeamRun<'a>,
    pub terraform_arguments: &'a [String],
    /// The saved plan to apply, instead of making one.
    pub plan_file: Option<&'a Path>,
    /// Asks the user whether to go on. It is also given the hosts that go down at once.
    pub confirm: &'a dyn Fn(&Site, &[&str]) -> Result<()>,
    pub report: Report<'a>,
    /// The hosts that go without their drain and `before-destroy` steps.
    pub dead: &'a BTreeSet<HostName>,
}

/// A plan that has not been applied yet. It is made under the team's lock.
pub struct Change<'a> {
    pub options: &'a ChangeOptions<'a>,
    pub workplace: Workplace,
    saved: SavedPlan,
    /// The fleet as it is, if it can be read.
    pub before: Option<Arc<Loaded>>,
    /// Those that the plan is made with, which for one that goes on with another are not those that were given.
    pub arguments: Vec<String>,
    pub resume: Resume,
    pub recorded: RecordedReceipts<'a>,
    /// A fingerprint of the saved plan that was given.
    given: Option<String>,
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
        options.run.locks.lock_clone()?;
        (options.report)(Event::Started);
        let workplace = Workplace::prepare(
            project,
            root,
            validation_for(options.plan_file),
            &listener(options.report),
        )?;
        // Only `init` makes certain which state it is, and so whose lock to take.
        options.run.locks.take_lease()?;
        if goal == Goal::Apply {
            options.run.refuse_older_code()?;
        }
        unsaved_state::refuse(project, &workplace)?;
        workplace.require_saved_plans(project)?;
        check_workspace(project, &workplace.root, goal)?;
        let resume = Resume::new(project, &workplace, options.run.open_rollout())?;
        let mut arguments = resume.arguments(options.terraform_arguments);
        let fingerprint = given.as_ref().map(digest::fingerprint);
        let saved = match given.zip(options.plan_file) {
            Some((bytes, file)) => {
                refuse_arguments_beside_plan(&workplace, options.terraform_arguments)?;
                take_up_saved(options, &workplace, bytes, &resume, &mut arguments).at(file.display())?
            }
            None => workplace.plan_to_present(project, &terraform_cli(options, &workplace), goal, &arguments, None)?,
        };
        let mut before = fleet_before(project)?;
        let may_drain =
            !saved.plan.is_empty() && (!steps.before_destroy.is_empty() || project.settings().says_how_to_roll());
        let tells_server = goal == Goal::Destroy && before.as_ref().is_some_and(|it| toolset::has_server(project, it));
        let connects = project.flags().overrides.rolls || may_drain || tells_server;
        if let Some(before) = before.as_mut().filter(|_| connects) {
            before.fleet.note_new_machines(&resume.made());
            toolset::prepare_to_connect(project, before, None)?;
        }
        Ok(Self {
            recorded: RecordedReceipts::open(project, &workplace.state, Some(options.run))?,
            options,
            workplace,
            saved,
            before: before.map(Arc::new),
            arguments,
            resume,
            given: fingerprint,
        })
    }

    pub fn plan(&self) -> &Plan {
        &self.saved.plan
    }

    pub fn record(&self) -> Result<&TeamRecord> {
        self.options
            .run
            .locks
            .record()
            .map(|record| &**record)
            .ok_or_else(|| tfleet_base::error!("the lease is not taken"))
    }

    /// Whether the plan leaves out some of what the code asks for.
    pub fn is_narrowed(&self) -> bool {
        arguments::parse(&self.arguments)
            .iter()
            .any(|it| NARROWING_FLAGS.contains(&it.name))
    }

    /// Tells the team that the apply begins.
    pub fn begin(&self) -> Result<()> {
        let (plan, options) = (self.plan(), self.options);
        let open = self.resume.with(options.project, plan, self.given.clone());
        let variables = Variables::of(plan, &self.workplace.driver)?;
        options
            .run
            .begin_apply(open, variables, plan.variables(), !self.is_narrowed())
    }

    pub fn saved(&self) -> &SavedPlan {
        &self.saved
    }

    pub fn cli(&self) -> TerraformCli<'_> {
        terraform_cli(self.options, &self.workplace)
    }

    /// Reports Terraform's plan, and returns the fleet on either side of it.
    pub fn present(&self) -> Result<Fleets> {
        self.workplace
            .present(self.options.project, self.plan(), self.options.report)
    }

    pub fn diff(&self, steps: &Steps, fleets: &Fleets, tools: Tools, edits: Option<Edits>) -> Result<FleetDiff> {
        let differ = Differ {
            project: self.options.project,
            steps,
            plan: self.plan(),
            fleets,
            tools,
            earlier_code: None,
            recorded: &self.recorded,
            edits,
        };
        differ.run()
    }

    /// No error in the fleet may stand in the way of its end.
    pub fn diff_of_destroy(&self, steps: &Steps) -> Result<FleetDiff> {
        let full = self
            .present()
            .and_then(|fleets| self.diff(steps, &fleets, Tools::LeftOut, None));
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

    /// Asks, unless neither the plan nor an edit changes anything. A rollback's steps are a decision in any case.
    pub fn confirm(&self, diff: &FleetDiff, down_at_once: &[&str]) -> Result<()> {
        if self.plan().is_empty() && !diff.has_edits() && self.options.run.goes_back_to().is_none() {
            return Ok(());
        }
        (self.options.confirm)(&self.workplace.site, down_at_once)
    }
}

/// The saved plan itself. If the open rollout has applied part of it, a plan for the rest, which `arguments` then make.
fn take_up_saved(
    options: &ChangeOptions,
    workplace: &Workplace,
    bytes: Vec<u8>,
    resume: &Resume,
    arguments: &mut Vec<String>,
) -> Result<SavedPlan> {
    let (project, terraform_cli) = (options.project, terraform_cli(options, workplace));
    let saved = terraform_cli.read(bytes)?;
    match staleness::check(project, workplace, &saved) {
        Err(_) if resume.began_with(&saved.bytes) => {}
        checked => {
            checked?;
            terraform_cli
                .describe(&saved)
                .inspect_err(|_| workplace.print_failure(project, options.report))?;
            return Ok(saved);
        }
    }
    log::info!("an earlier run has begun this plan, so what is left of it is planned anew");
    arguments.extend(resume.arguments_for_rest(workplace, &saved)?);
    let rest = workplace.plan_to_present(
        project,
        &terraform_cli,
        Goal::Apply,
        arguments,
        Some(&saved.plan.variables()),
    )?;
    tfleet_rollout::verify_rest(&saved.plan, &rest.plan).map_err(|error| error.hint(staleness::PLAN_AGAIN))?;
    Ok(rest)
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

fn terraform_cli<'a>(options: &ChangeOptions<'a>, workplace: &'a Workplace) -> TerraformCli<'a> {
    TerraformCli {
        driver: &workplace.driver,
        folder: options.project.private(PLAN_FOLDER),
        report: options.report,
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
