//! The command `plan`: what a Terraform plan would do to the fleet. It changes nothing and contacts no host.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use tfleet_base::digest::Keyed;
use tfleet_base::error::{At, Result};
use tfleet_base::files::FileMode;
use tfleet_base::wording::one_line;
use tfleet_base::{bail, files};
use tfleet_config::Project;
use tfleet_inventory::load;
use tfleet_inventory::load::{Needs, StateKey};
use tfleet_inventory::terraform::saved_plan::PlanFile;
use tfleet_inventory::terraform::{Driver, Goal, RootModule, arguments};
use tfleet_model::graph::Graph;
use tfleet_model::plan::Plan;
use tfleet_rollout::{ConfirmedPlan, Observation, PlanningInput, RolloutPolicy, Scope, Work};
use tfleet_tools::tool::diff::FleetDiff;
use tfleet_tools::tool::events::Report;
use tfleet_tools::tool::schedule::Schedule;

use super::rolling::RollingPlan;
use super::schedule;
use crate::diff::{Differ, Disruptions, EarlierCode, Edits, Fleets, Tools, check_fleets_between};
use crate::receipt::RecordedReceipts;
use crate::steps::budgets;
use crate::steps::step::Steps;
use crate::terraform::cli::{TerraformCli, listener};
use crate::terraform::workplace::Workplace;
use crate::terraform::{change, staleness, unsaved_state};

pub struct Preview<'a> {
    pub project: &'a Project,
    pub terraform_arguments: &'a [String],
    /// The plan to read, instead of making one.
    pub plan_file: Option<&'a Path>,
    /// Where to save the plan.
    pub out: Option<&'a Path>,
    /// The commit whose code stands for the fleet as it is.
    pub against: Option<&'a str>,
    /// That of an `up` with no flags.
    pub policy: RolloutPolicy,
    pub report: Report<'a>,
}

/// A plan, wherever it has come from.
struct ReadPlan {
    plan: Plan,
    fleets: Fleets,
    state: StateKey,
    /// Both are absent for a plan's JSON.
    bytes: Vec<u8>,
    driver: Option<Driver>,
}

impl Preview<'_> {
    pub fn run(&self) -> Result<FleetDiff> {
        let project = self.project;
        let steps = Steps::of(project)?;
        let earlier_code = self
            .against
            .map(|commit| EarlierCode::check_out(project, commit))
            .transpose()?;
        let mut notes = Vec::new();
        let read = match self.plan_file.map(PlanFile::read).transpose()? {
            Some(PlanFile::Shown(_)) if !self.terraform_arguments.is_empty() => {
                bail!("a plan's JSON is read without Terraform, so it takes nothing after `--`"; "leave that out")
            }
            Some(PlanFile::Shown(plan)) => {
                let state = self.state_without_terraform()?;
                ReadPlan {
                    fleets: Fleets::of(project, &state, &plan)?,
                    plan: *plan,
                    state,
                    bytes: Vec::new(),
                    driver: None,
                }
            }
            Some(PlanFile::Saved(bytes)) => self.ask_terraform(Some(bytes), &mut notes)?,
            None => self.ask_terraform(None, &mut notes)?,
        };

        let loaded = load::fleet(
            project,
            Needs {
                may_be_new: true,
                identities: true,
                ..Needs::default()
            },
        );
        let loaded = loaded
            .inspect_err(|error| {
                notes.push(format!(
                    "no edit to the code is shown, since the state cannot be read: {}",
                    error.message
                ))
            })
            .ok()
            .map(Arc::new);
        let recorded = &RecordedReceipts::open(project, &read.state, None)?;
        let differ = Differ {
            recorded,
            edits: loaded.as_ref().map(|loaded| Edits { loaded, target: None }),
            project,
            steps: &steps,
            plan: &read.plan,
            fleets: &read.fleets,
            tools: Tools::Required,
            earlier_code: earlier_code.as_ref().map(|code| code.checkout.dir.as_path()),
        };
        let mut diff = differ.run()?;
        diff.notes.extend(notes);
        if self.policy.is_rolling {
            diff.schedule = self.schedule(&read, &steps, recorded, &diff).unwrap_or_else(|refusal| {
                Some(Schedule {
                    blocked: vec![format!("`up` would refuse it: {}", one_line(&refusal.to_string()))],
                    ..Schedule::default()
                })
            });
        }
        // Only a plan that could be shown can have been reviewed.
        if let Some(out) = self.out {
            files::write(out, &read.bytes, FileMode::Private)?;
            log::info!("saved the plan; `tfleet up --plan {}` applies it", out.display());
        }
        Ok(diff)
    }

    /// As it is if every host is in service, since none is asked. `None` if the plan takes no host out.
    fn schedule(
        &self,
        read: &ReadPlan,
        steps: &Steps,
        recorded: &RecordedReceipts,
        diff: &FleetDiff,
    ) -> Result<Option<Schedule>> {
        let (settings, ReadPlan { plan, fleets, .. }) = (self.project.settings(), read);
        let (before, after) = (fleets.before.as_ref().ok(), &fleets.after.loaded);
        budgets::check(&settings.budgets, after)?;
        let disruptions = &Disruptions::of(&settings.discovery, plan, fleets, diff)?;
        let seen = Observation::of(schedule::first_view(settings, steps, recorded, before, Some(after))?);
        let rolling = RollingPlan {
            plan,
            fleets,
            disruptions,
            policy: &self.policy,
            is_asked_for: false,
        };
        let graph = match (rolling.needs_stages(&seen)?, &read.driver) {
            (false, _) => None,
            (true, Some(driver)) => Some(driver.graph()?),
            // The plan has the dependencies that the state remembers.
            (true, None) => Some(Graph::default()),
        };
        let key = Keyed::new("");
        let confirmed = ConfirmedPlan {
            plan,
            disrupted: disruptions.hosts.clone(),
            dead: BTreeSet::new(),
            selected: Vec::new(),
            staging: graph.as_ref().map(|graph| disruptions.to_stage(graph, &key)),
        };
        let input = PlanningInput::of(Work::Steps(Scope::Outdated), &seen);
        let rollout = tfleet_rollout::plan(PlanningInput {
            policy: self.policy.clone(),
            confirmed: Some(confirmed),
            ..input
        })?;
        let expected = tfleet_rollout::Schedule::expected(&rollout, &seen);
        if let Some(before) = before {
            check_fleets_between(self.project, &read.state, plan, [before, after], &rollout, &expected)?;
        }
        let schedule = schedule::describe(&rollout, &expected, &schedule::outdated_by(diff), &seen);
        Ok((!schedule.disruptions.is_empty()).then_some(schedule))
    }

    /// Reads the saved plan that is given, or else makes one.
    fn ask_terraform(&self, given: Option<Vec<u8>>, notes: &mut Vec<String>) -> Result<ReadPlan> {
        let project = self.project;
        arguments::refuse_redirection(self.terraform_arguments)?;
        let root = RootModule::choose_to_change(project)?;
        root.require_code()?;
        let workplace = Workplace::prepare(
            project,
            root,
            change::validation_for(self.plan_file),
            &listener(self.report),
        )?;
        unsaved_state::refuse(project, &workplace)?;
        workplace.require_saved_plans(project)?;
        // Terraform would create a misspelt one. That of an environment is meant to exist.
        if !project.environment_names_workspace() {
            load::refuse_unknown_workspace(project, &workplace.root.source())?;
        }
        // Another run may be using the project's own folder for plans.
        let temporary = files::private_temp_dir(&std::env::temp_dir(), "tfleet-plan")?;
        let terraform_cli = TerraformCli {
            driver: &workplace.driver,
            folder: temporary.path().join("plan"),
            report: self.report,
        };
        let saved = match given.zip(self.plan_file) {
            Some((bytes, file)) => {
                change::refuse_arguments_beside_plan(&workplace, self.terraform_arguments)?;
                let saved = terraform_cli.read(bytes).at(file.display())?;
                let error = staleness::check(project, &workplace, &saved).err();
                notes.extend(error.map(|error| format!("`up --plan` would refuse it: {}", error.message)));
                saved
            }
            None => workplace.plan_to_present(project, &terraform_cli, Goal::Apply, self.terraform_arguments, None)?,
        };
        let fleets = workplace.present(project, &saved.plan, self.report)?;
        Ok(ReadPlan {
            plan: saved.plan,
            fleets,
            state: workplace.state,
            bytes: saved.bytes,
            driver: Some(workplace.driver),
        })
    }

    /// A plan's JSON may be all that a CI job has, so without Terraform code it stands for the only source.
    fn state_without_terraform(&self) -> Result<StateKey> {
        let project = self.project;
        let source = match (RootModule::choose(project), project.sources()) {
            (Ok(root), _) => root.source(),
            (Err(_), [only]) => only.clone(),
            (Err(error), _) => return Err(error),
        };
        Ok(load::locate(project, &source)?.key)
    }
}
