//! The command `plan`: what a Terraform plan would do to the fleet. It changes nothing and contacts no host.

use std::path::Path;

use tfleet_base::error::{At, Result};
use tfleet_base::files::FileMode;
use tfleet_base::{bail, files};
use tfleet_config::Project;
use tfleet_inventory::load;
use tfleet_inventory::load::StateKey;
use tfleet_inventory::terraform::saved_plan::PlanFile;
use tfleet_inventory::terraform::{Goal, RootModule, arguments};
use tfleet_model::plan::Plan;
use tfleet_tools::tool::diff::FleetDiff;

use crate::diff::{Differ, EarlierCode, Fleets, Tools};
use crate::steps::step::Steps;
use crate::terraform::cli::TerraformCli;
use crate::terraform::workplace::Workplace;
use crate::terraform::{change, staleness};

pub struct Preview<'a> {
    pub project: &'a Project,
    pub terraform_arguments: &'a [String],
    /// The plan to read, instead of making one.
    pub plan_file: Option<&'a Path>,
    /// Where to save the plan.
    pub out: Option<&'a Path>,
    /// The commit whose code stands for the fleet as it is.
    pub against: Option<&'a str>,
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
        let (fleets, plan, bytes) = match self.plan_file.map(PlanFile::read).transpose()? {
            Some(PlanFile::Shown(_)) if !self.terraform_arguments.is_empty() => {
                bail!("a plan's JSON is read without Terraform, so it takes nothing after `--`"; "leave that out")
            }
            Some(PlanFile::Shown(plan)) => {
                let fleets = Fleets::of(project, &self.state_without_terraform()?, &plan)?;
                (fleets, *plan, Vec::new())
            }
            Some(PlanFile::Saved(bytes)) => self.ask_terraform(Some(bytes), &mut notes)?,
            None => self.ask_terraform(None, &mut notes)?,
        };
        let differ = Differ {
            project,
            steps: &steps,
            plan: &plan,
            fleets: &fleets,
            tools: Tools::Required,
            earlier_code: earlier_code.as_ref().map(|code| code.dir.as_path()),
        };
        let mut diff = differ.run()?;
        diff.notes.extend(notes);
        // Only a plan that could be shown can have been reviewed.
        if let Some(out) = self.out {
            files::write(out, &bytes, FileMode::Private)?;
            log::info!("saved the plan; `tfleet up --plan {}` applies it", out.display());
        }
        Ok(diff)
    }

    /// Reads the saved plan that is given, or else makes one.
    fn ask_terraform(&self, given: Option<Vec<u8>>, notes: &mut Vec<String>) -> Result<(Fleets, Plan, Vec<u8>)> {
        let project = self.project;
        arguments::refuse_redirection(self.terraform_arguments)?;
        let root = RootModule::choose_to_change(project)?;
        root.require_code()?;
        let workplace = Workplace::prepare(project, root, change::validation_for(self.plan_file))?;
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
        };
        let saved = match given.zip(self.plan_file) {
            Some((bytes, file)) => {
                change::refuse_arguments_beside_plan(&workplace, self.terraform_arguments)?;
                let saved = terraform_cli.read(bytes).at(file.display())?;
                let error = staleness::check(project, &workplace, &saved).err();
                notes.extend(error.map(|error| format!("`up --plan` would refuse it: {}", error.message)));
                saved
            }
            None => workplace.plan_to_present(project, &terraform_cli, Goal::Apply, self.terraform_arguments)?,
        };
        Ok((workplace.present(project, &saved.plan)?, saved.plan, saved.bytes))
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
