//! The driver: the one place that runs `terraform` or `tofu`. Success is the exit status, never text on stderr.

pub mod arguments;
mod call;
pub mod graph;
mod import;
pub mod plan;
mod program;
mod root;
pub mod saved_plan;

use std::path::{Path, PathBuf};
use std::time::Duration;

use self::call::Call;
use self::graph::Graph;
use self::plan::Plan;
pub use self::program::{Program, Version};
pub use self::root::RootModule;
use crate::base::error::{Result, bail};
use crate::base::stage::Stage;
use crate::config::Project;
use crate::tfcode::BackendBlock;

/// Long enough for an interrupted run to let go of the lock, short enough to report one that is really held.
const LOCK_TIMEOUT: &str = "-lock-timeout=5s";
const NO_INPUT: &str = "-input=false";
const FIRST_WITH_REFRESH_ONLY: Version = Version(0, 15, 4);

pub struct Driver {
    pub program: Program,
    pub dir: PathBuf,
    workspace: Option<String>,
    programs_lock: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Apply,
    Destroy,
}

/// How much of Terraform's output the user sees.
#[derive(Clone, Copy, PartialEq)]
pub enum Shown {
    All,
    /// An apply with nothing to do would print every output again.
    OnlyFaults,
}

impl Driver {
    pub fn new(project: &Project, dir: &Path, workspace: Option<String>) -> Result<Self> {
        let program = Program::find(project, dir)?;
        log::debug!("Terraform: {} {}", program.path.display(), program.version);
        Ok(Self {
            program,
            dir: dir.to_owned(),
            workspace,
            programs_lock: project.programs_lock(),
        })
    }

    /// Runs `init` unless the backend is recorded as the code gives it and the modules and providers are there.
    pub fn init_if_needed(&self) -> Result<()> {
        let _stage = Stage::start("initialising Terraform");
        if BackendBlock::is_initialised(&self.dir)? && self.succeeds(&["validate"])? {
            return Ok(());
        }
        self.init()
    }

    fn init(&self) -> Result<()> {
        self.act(Call::new(&["init"]).args([NO_INPUT]))
    }

    /// Installs the providers and leaves the backend alone.
    pub fn install_providers(&self) -> Result<()> {
        self.ask(&["init", NO_INPUT, "-backend=false"], None)?;
        Ok(())
    }

    /// The state, which is empty if there is none.
    pub fn pull(&self, timeout: Duration) -> Result<Vec<u8>> {
        self.ask(&["state", "pull"], Some(timeout))
    }

    pub fn workspaces(&self, timeout: Duration) -> Result<Vec<String>> {
        let listing = self.ask(&["workspace", "list"], Some(timeout))?;
        // The list ends at a blank line; a note may follow.
        let listing = String::from_utf8_lossy(&listing);
        let lines = listing.lines().take_while(|line| !line.trim().is_empty());
        Ok(lines
            .map(|line| line.trim_start_matches('*').trim().to_owned())
            .collect())
    }

    /// Saves a plan to `file`, an absolute path in a folder of its own, and reads it back.
    pub fn plan(&self, file: &Path, goal: Goal, extra: &[String], shown: Shown) -> Result<Plan> {
        let stage = Stage::start("the plan");
        let mut call = Call::new(&["plan"]).args([NO_INPUT, LOCK_TIMEOUT, &format!("-out={}", file.display())]);
        if goal == Goal::Destroy {
            call = call.args(["-destroy"]);
        }
        self.act(call.args(extra).with_plan(file).showing(shown))?;
        if !file.exists() {
            bail!("`{} plan` saved no plan", self.program.name; "check the arguments after `--`");
        }
        drop(stage);
        self.show(file)
    }

    /// Reads a saved plan, at an absolute path.
    pub fn show(&self, file: &Path) -> Result<Plan> {
        let json = self.ask(&["show", "-json", &file.display().to_string()], None)?;
        Plan::parse(&String::from_utf8_lossy(&json))
    }

    /// What depends on what in the code.
    pub fn graph(&self) -> Result<Graph> {
        let dot = self.ask(&["graph", "-type=plan"], None)?;
        Ok(Graph::parse(&String::from_utf8_lossy(&dot)))
    }

    /// Prints a saved plan for people.
    pub fn describe(&self, file: &Path) -> Result<()> {
        self.act(Call::new(&["show"]).args([file]).with_plan(file))
    }

    pub fn apply(&self, file: &Path, extra: &[String], shown: Shown) -> Result<()> {
        let _stage = Stage::start("the apply");
        let call = Call::new(&["apply"])
            .args([NO_INPUT, LOCK_TIMEOUT])
            .args(arguments::for_apply(extra));
        self.act(call.args([file]).with_plan(file).showing(shown))
    }

    pub fn refresh(&self, extra: &[String]) -> Result<()> {
        let call = if self.program.version >= FIRST_WITH_REFRESH_ONLY {
            Call::new(&["apply"]).args(["-refresh-only", "-auto-approve"])
        } else {
            Call::new(&["refresh"])
        };
        self.act(call.args([NO_INPUT, LOCK_TIMEOUT]).args(extra))
    }

    pub fn remove(&self, addresses: &[String]) -> Result<()> {
        self.act(Call::new(&["state", "rm"]).args([LOCK_TIMEOUT, "--"]).args(addresses))
    }
}
