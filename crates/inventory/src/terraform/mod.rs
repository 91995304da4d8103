//! The driver: the one place that runs `terraform` or `tofu`. Success is the exit status, never text on stderr.

pub mod arguments;
mod call;
mod driver;
mod encrypter;
mod import;
mod output;
mod program;
mod root;
pub mod saved_plan;
pub mod terragrunt;

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Map, Value};
use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_base::files::{
    FileMode, paths, {self},
};
use tfleet_base::parallel::lock;
use tfleet_base::redactor::Redactor;
use tfleet_base::stage::Stage;
use tfleet_config::tfcode::{Assignment, BackendBlock, Folder};
use tfleet_config::{DEFAULT_WORKSPACE, Project, ProjectDir, tfcode};
use tfleet_model::Version;
use tfleet_model::graph::Graph;
use tfleet_model::plan::Plan;
use tfleet_process as process;

use self::call::Call;
pub use self::driver::{Driver, Goal, Listener, Shown, Validation, to_stderr};
pub use self::encrypter::Encrypter;
pub use self::program::{Program, likely_flavour};
pub use self::root::RootModule;

/// Long enough for an interrupted run to let go of the lock, short enough to report one that is really held.
const LOCK_TIMEOUT: &str = "-lock-timeout=5s";
const NO_INPUT: &str = "-input=false";
const FIRST_WITH_REFRESH_ONLY: Version = Version(0, 15, 4);

/// A folder with the project's settings for it, and with the variables after `--` if it is the one that they are for.
pub fn folder(project: &Project, dir: &Path) -> Result<Folder> {
    let mut folder = Folder::of(project, dir)?;
    let given = &project.flags().overrides.terraform_arguments;
    if !given.is_empty() && paths::is_same(dir, &RootModule::folder_or_project(project)) {
        folder.given = arguments::assignments(given, dir);
    }
    Ok(folder)
}

impl Driver {
    pub fn new(project: &Project, dir: &Path, workspace: Option<String>) -> Result<Self> {
        let program = Program::find(project, dir)?;
        log::debug!("Terraform: {} {}", program.path.display(), program.version);
        let mut driver = Self::of(project, program, folder(project, dir)?, workspace);
        if driver.program.is_terragrunt() && !driver.folder.assignments().is_empty() {
            driver.learn_version_under_terragrunt()?;
        }
        Ok(driver)
    }

    fn of(project: &Project, program: Program, folder: Folder, workspace: Option<String>) -> Self {
        Self {
            program,
            working: folder.clone(),
            folder,
            workspace,
            redactor: Redactor::default().showing_sensitive(project.flags().show_sensitive),
            held: Mutex::default(),
            is_validation_put_off: false,
            program_behind_split_variables: None,
            programs_lock: project.programs_lock(),
        }
    }

    fn learn_version_under_terragrunt(&mut self) -> Result<()> {
        let printed = self.ask(Call::new(&["version"]), None)?;
        self.program.read_banner(&printed);
        Ok(())
    }

    /// Runs `init` unless the backend is recorded as the code gives it and the modules and providers are there.
    pub fn init_if_needed(
        &mut self,
        project: &Project,
        validation: Validation,
        is_workspace_new: impl Fn() -> bool,
        listener: Listener,
    ) -> Result<()> {
        let _stage = Stage::start("initialising Terraform");
        self.refuse_missing_files()?;
        self.make_room(project)?;
        // Terragrunt sees to the backend itself.
        let has_backend = self.program.is_terragrunt() || BackendBlock::is_initialised(&self.folder)?;
        // Under Terragrunt, `validate` also makes the folder that the code runs in.
        self.is_validation_put_off = validation == Validation::IfPlanFails
            && has_backend
            && self.folder.data_dir.exists()
            && !self.program.is_terragrunt();
        if !(self.is_validation_put_off || has_backend && self.is_valid()?) {
            self.init(is_workspace_new(), listener)?;
        }
        if self.program.is_terragrunt() {
            self.learn_version_under_terragrunt()?;
            let unit = terragrunt::Unit::of(project, &self.folder.dir)?;
            self.working = unit.working_folder();
            if unit.may_split_variables() {
                self.program_behind_split_variables = unit.ask_for_program()?;
            }
        }
        Ok(())
    }

    /// What `init` records may hold credentials, so a data folder of ours is private like the rest.
    fn make_room(&self, project: &ProjectDir) -> Result<()> {
        if self.folder.has_own_data_dir {
            project.private_for_writing(Folder::OWN_DATA_DIR)?;
        }
        Ok(())
    }

    fn refuse_missing_files(&self) -> Result<()> {
        if let Some(file) = self.folder.var_files.iter().find(|file| !file.exists()) {
            bail!("the var file {} does not exist", file.display(); "give `var_files` its path from the Terraform folder");
        }
        Ok(())
    }

    /// Returns whether it ran `init`, so that the plan is worth another try.
    pub fn init_after_failure(&self, is_workspace_new: impl Fn() -> bool, listener: Listener) -> Result<bool> {
        if !self.is_validation_put_off || process::interrupted() || self.is_valid()? {
            return Ok(false);
        }
        lock(&self.held).clear();
        self.init(is_workspace_new(), listener)?;
        Ok(true)
    }

    fn is_valid(&self) -> Result<bool> {
        self.succeeds(Call::new(&["validate"]))
    }

    /// `init` refuses a workspace that does not exist, though `plan` creates it.
    fn init(&self, is_workspace_new: bool, listener: Listener) -> Result<()> {
        let in_default = is_workspace_new.then(|| ("TF_WORKSPACE", DEFAULT_WORKSPACE.into()));
        self.act(self.init_call().with_environment(Vec::from_iter(in_default)), listener)
    }

    /// The same for a command that only reads, and whose output is not Terraform's.
    pub fn init_quietly(&self, project: &ProjectDir, timeout: Duration) -> Result<()> {
        self.make_room(project)?;
        self.ask(self.init_call(), Some(timeout))?;
        Ok(())
    }

    fn init_call(&self) -> Call<'static> {
        let mut call = Call::new(&["init"]).args([NO_INPUT]);
        for assignment in &self.folder.backend_config {
            call = match assignment {
                Assignment::File(file) => call.args([format!("-backend-config={}", file.display())]),
                Assignment::Value { name, text } => call.secret_arg(format!("-backend-config={name}={text}")),
            };
        }
        call
    }

    /// Installs the providers and leaves the backend alone.
    pub fn install_providers(&self) -> Result<()> {
        self.ask(Call::new(&["init"]).args([NO_INPUT, "-backend=false"]), None)?;
        Ok(())
    }

    /// The state, which is empty if there is none.
    pub fn pull(&self, timeout: Duration) -> Result<Vec<u8>> {
        let printed = self.ask(Call::new(&["state", "pull"]), Some(timeout))?;
        Ok(self.json_with("serial", printed))
    }

    fn json_with(&self, key: &str, printed: Vec<u8>) -> Vec<u8> {
        if self.program.is_terragrunt() {
            terragrunt::json_with(key, &printed)
        } else {
            printed
        }
    }

    pub fn workspaces(&self, timeout: Duration) -> Result<Vec<String>> {
        let listing = self.ask(Call::new(&["workspace", "list"]), Some(timeout))?;
        // A note may follow the list, and the output of Terragrunt's own `init` may come before it.
        let listing = String::from_utf8_lossy(&listing);
        let names = listing
            .lines()
            .filter_map(|line| line.strip_prefix("* ").or(line.strip_prefix("  ")));
        let names = names
            .map(str::trim_end)
            .filter(|name| !name.is_empty() && !name.contains(' '));
        Ok(names.map(str::to_owned).collect())
    }

    /// Saves a plan to `file`, an absolute path in a folder of its own, and reads it back.
    pub fn plan(&self, file: &Path, goal: Goal, extra: &[String], shown: Shown, listener: Listener) -> Result<Plan> {
        let stage = Stage::start("the plan");
        let mut call = Call::new(&["plan"])
            .args([NO_INPUT, &format!("-out={}", file.display())])
            .args(self.lock_timeout()?);
        if goal == Goal::Destroy {
            call = call.args(["-destroy"]);
        }
        self.act(call.passing_on(extra).with_plan(file).showing(shown), listener)?;
        if !file.exists() {
            bail!("`{} plan` saved no plan", self.program.name; "check the arguments after `--`");
        }
        drop(stage);
        self.show(file)
    }

    /// Reads a saved plan, at an absolute path.
    pub fn show(&self, file: &Path) -> Result<Plan> {
        let json = self.ask(Call::new(&["show"]).args(["-json"]).args([file]), None)?;
        let plan = Plan::parse(&String::from_utf8_lossy(&self.json_with("format_version", json)))?;
        self.redactor.learn(plan.secrets());
        Ok(plan)
    }

    /// What depends on what in the code.
    pub fn graph(&self) -> Result<Graph> {
        let dot = self.ask(Call::new(&["graph"]).args(["-type=plan"]), None)?;
        Graph::parse(&String::from_utf8_lossy(&dot))
    }

    /// Holds a saved plan's text for people.
    pub fn describe(&self, file: &Path) -> Result<()> {
        self.act(
            Call::new(&["show"])
                .args([file])
                .with_plan(file)
                .showing(Shown::OnlyProgress),
            &|_, _| {},
        )
    }

    /// Of the variables that we were given, those that a saved plan has too. `None` if its apply needs none.
    /// Terraform refuses any that differs from the plan's.
    pub fn variables_to_repeat(&self, plan: &Plan) -> Result<Option<Map<String, Value>>> {
        let has_variables = !self.folder.assignments().is_empty() && self.program.takes_variables("apply");
        if !has_variables || !tfcode::needs_variables_after_plan(&self.working.dir)? {
            return Ok(None);
        }
        let assigned = tfcode::assigned_by_arguments(&self.folder)?;
        let mut planned = plan.variables();
        planned.retain(|name, _| assigned.contains_key(name));
        Ok(Some(planned))
    }

    /// `repeated` is the file of [`Self::variables_to_repeat`].
    pub fn apply(
        &self,
        file: &Path,
        repeated: Option<&Path>,
        extra: &[String],
        shown: Shown,
        listener: Listener,
    ) -> Result<()> {
        let _stage = Stage::start("the apply");
        let mut call = Call::new(&["apply"]).args([NO_INPUT]).args(self.lock_timeout()?);
        if let Some(program) = &self.program_behind_split_variables {
            let script = file.with_file_name("terraform");
            files::write(&script, terragrunt::APPLY_SCRIPT.as_bytes(), FileMode::Executable)?;
            call = call.with_environment(terragrunt::through_script(&script, program));
        }
        call = match repeated {
            Some(variables) => call.args([format!("-var-file={}", variables.display())]),
            None => call.with_variables(false),
        };
        let call = call.args(arguments::for_apply(extra)).args([file]);
        self.act(call.with_plan(file).showing(shown), listener)
    }

    pub fn refresh(&self, extra: &[String]) -> Result<()> {
        let call = if self.program.version >= FIRST_WITH_REFRESH_ONLY {
            Call::new(&["apply"])
                .args(["-refresh-only", "-auto-approve"])
                .with_variables(true)
        } else {
            Call::new(&["refresh"])
        };
        self.act(
            call.args([NO_INPUT]).args(self.lock_timeout()?).passing_on(extra),
            &to_stderr,
        )
    }

    /// HCP Terraform cancels a run that is still in its queue after that time.
    fn lock_timeout(&self) -> Result<Option<&'static str>> {
        let backend = BackendBlock::of_folder(&self.working)?;
        Ok((!backend.is_hcp()).then_some(LOCK_TIMEOUT))
    }

    pub fn remove(&self, addresses: &[String]) -> Result<()> {
        self.act(
            Call::new(&["state", "rm"])
                .args([LOCK_TIMEOUT])
                .args(self.end_of_flags())
                .args(addresses),
            &to_stderr,
        )
    }

    /// Terragrunt moves the arguments about, and would put this one last.
    fn end_of_flags(&self) -> Option<&'static str> {
        (!self.program.is_terragrunt()).then_some("--")
    }
}
