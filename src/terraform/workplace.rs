//! The folder, workspace and backend that a command is about to change.

use serde_json::Value;
use tfleet_backend::Execution;
use tfleet_base::bail;
use tfleet_base::error::{Error, Result};
use tfleet_config::Project;
use tfleet_config::tfcode::BackendBlock;
use tfleet_inventory::load;
use tfleet_inventory::load::StateKey;
use tfleet_inventory::terraform::{Driver, Goal, Listener, RootModule, Shown, Validation};
use tfleet_model::Version;
use tfleet_model::plan::Plan;
use tfleet_process::Stream;
use tfleet_provider as provider;
use tfleet_tools::tool::events::{Event, Report, Site};

use crate::diff::Fleets;
use crate::terraform::brief;
use crate::terraform::cli::{PlanCall, SavedPlan, TerraformCli, listener};

const FIRST_WITH_REMOTE_PLANS: Version = Version(1, 6, 0);

/// Terraform, initialised in the folder that the project allows us to change.
pub struct Workplace {
    pub root: RootModule,
    pub driver: Driver,
    pub state: StateKey,
    pub site: Site,
}

impl Workplace {
    /// Says where the change will happen.
    pub fn prepare(project: &Project, root: RootModule, validation: Validation, listener: Listener) -> Result<Self> {
        let mut driver = Driver::new(project, &root.dir, root.workspace.clone())?;
        let is_workspace_new = || load::is_workspace_new(project, &root.source());
        // Only once `init` has recorded the backend is it certain which one Terraform will use.
        driver
            .init_if_needed(project, validation, is_workspace_new, listener)
            .map_err(|error| explain_init(&root, error))?;
        let located = load::locate(project, &root.source())?;
        let site = Site {
            folder: fs_err::canonicalize(&root.dir)?.display().to_string(),
            workspace: located.key.workspace.clone(),
            backend: located.backend,
        };
        log::info!("acting on {site}");
        Ok(Self {
            root,
            driver,
            state: located.key,
            site,
        })
    }

    /// Keeps the secrets of the fleet as it is out of Terraform's output. A fleet that cannot be read must not stop
    /// the command that would fix it.
    pub fn learn_secrets(&self, project: &Project) {
        if let Ok(loaded) = load::quiet_fleet(project) {
            self.driver.redactor.learn_from(loaded.redactor());
        }
    }

    /// Makes a plan whose text waits for [`Self::present`].
    pub fn plan_to_present(
        &self,
        project: &Project,
        terraform_cli: &TerraformCli,
        goal: Goal,
        arguments: &[String],
        variables: Option<&serde_json::Map<String, Value>>,
    ) -> Result<SavedPlan> {
        let request = PlanCall {
            goal,
            arguments,
            variables,
            shown: Shown::OnlyProgress,
        };
        let mut made = terraform_cli.make(request);
        let is_workspace_new = || load::is_workspace_new(project, &self.root.source());
        if made.is_err()
            && self
                .driver
                .init_after_failure(is_workspace_new, &listener(terraform_cli.report))
                .map_err(|error| explain_init(&self.root, error))?
        {
            made = terraform_cli.make(request);
        }
        made.inspect_err(|_| self.print_failure(project, terraform_cli.report))
    }

    /// Prints what Terraform said of a plan that cannot be read.
    pub fn print_failure(&self, project: &Project, report: Report) {
        self.learn_secrets(project);
        listener(report)(Stream::Err, &self.driver.take_held());
    }

    /// Reads the fleet on either side of a plan, and then reports the plan without their secrets.
    pub fn present(&self, project: &Project, plan: &Plan, report: Report) -> Result<Fleets> {
        let fleets = Fleets::of(project, &self.state, plan).inspect_err(|_| self.print_failure(project, report))?;
        for loaded in fleets.before.iter().chain([&fleets.after.loaded]) {
            self.driver.redactor.learn_from(loaded.redactor());
        }
        listener(report)(Stream::Out, &self.driver.take_held());
        report(Event::Resources(&brief::of(plan, &self.driver.redactor)));
        Ok(fleets)
    }

    /// tfleet applies only a plan that it has read, so it needs a backend that can save one.
    pub fn require_saved_plans(&self, project: &Project) -> Result<()> {
        let (backend, program) = (BackendBlock::of_folder(&self.driver.working)?, &self.driver.program);
        if !backend.is_hcp() {
            return Ok(());
        }
        let way_round = match load::execution(project, &self.root.source())? {
            Execution::Local => return Ok(()),
            Execution::FromVcs => bail!("this workspace is connected to a VCS, so HCP Terraform saves no plan for it";
                "let it apply your commit, and then run `tfleet configure`; or change it to the CLI-driven workflow"),
            Execution::Remote if backend.kind == "remote" => "change to a `cloud` block",
            Execution::Remote if program.version < FIRST_WITH_REMOTE_PLANS => "change to Terraform 1.6 or later",
            Execution::Remote => return Ok(()),
        };
        bail!("this workspace runs remotely, where its backend cannot save a plan";
            "run `{} apply` yourself and then `tfleet configure`; or {way_round}, or to local execution", program.name)
    }
}

fn explain_init(root: &RootModule, error: Error) -> Error {
    provider::refuse_unrequired(&root.dir).err().unwrap_or(error)
}
