//! What tfleet needs of a configuration tool. `init`, `doctor` and `rollout` know a tool only through this trait.

mod edits;
pub mod events;
mod runner;

pub use self::edits::{Adapter, Edits};
use self::events::Outcome;
pub use self::runner::{Parallelism, Preflight, Runner, Work};
use crate::base::error::Result;
use crate::config::Project;
use crate::config::settings::StepEntry;
use crate::fleet::Fleet;
use crate::load::Loaded;
use crate::select::Registry;

pub trait Tool: Sync {
    fn about(&self) -> About;

    /// Whether `init` has wired the project to this tool.
    fn is_wired(&self, project: &Project) -> bool;

    /// Writes or refreshes the files that connect the tool to the fleet, and keeps the user's own settings.
    fn wire(&self, edits: &mut Edits) -> Result<()>;

    /// Brings up to date any file that must follow each read of the fleet.
    fn after_read(&self, _project: &Project, _loaded: &Loaded) {}

    /// The arguments of one of the project's `[[steps]]`, if it is this tool's.
    fn step_arguments(&self, step: &StepEntry) -> Option<Vec<String>>;

    /// The arguments of the step that a wired project gets if it lists no steps. `None` if there is nothing to run.
    fn default_arguments(&self, project: &Project) -> Option<Vec<String>>;

    /// Checks the tool's own settings before an apply, whether or not a step runs it.
    fn check_settings(&self, _project: &Project, _registry: &Registry) -> Result<()> {
        Ok(())
    }

    /// Whether a step could run, as far as that shows without running it.
    fn check_step(&self, preflight: &Preflight, arguments: &[String]) -> Result<()>;

    /// Runs a step. An error fails every one of its hosts.
    fn run_step(&self, runner: &Runner, arguments: &[String], work: &Work) -> Result<Vec<Outcome>>;

    /// For `doctor`: the tool's programs and files in a wired project.
    fn examine_wiring(&self, project: &Project) -> Vec<Finding>;

    /// For `doctor`: what in the fleet the tool would get wrong.
    fn examine_fleet(&self, _fleet: &Fleet) -> Vec<Finding> {
        Vec::new()
    }
}

/// The fixed facts about a tool.
pub struct About {
    /// That of its step, its key under `[[steps]]`, and its flag of `init`.
    pub name: &'static str,
    /// The Terraform provider with resources in the tool's own words.
    pub provider: Option<&'static str>,
    /// What a user runs by hand once the project is wired.
    pub usual_command: &'static str,
    /// The tool runs tfleet, which must therefore be on `PATH`.
    pub calls_tfleet: bool,
    /// A step may also work on this computer, or on hosts that only the tool knows.
    pub reaches_beyond_fleet: bool,
    /// What one host gets depends on what the step did on the others.
    pub collects_exports: bool,
}

/// One line of `doctor`'s report.
pub struct Finding {
    pub subject: &'static str,
    /// What was found, or the fault with its fix.
    pub result: Result<String>,
}

impl Finding {
    pub fn new(subject: &'static str, result: Result<String>) -> Self {
        Self { subject, result }
    }
}
