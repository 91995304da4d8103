//! What tfleet needs of a configuration tool. The commands know a tool only through the traits of a [`Tool`].

pub mod code;
mod leftovers;
mod preview;

mod context;
pub mod diff;
mod edits;
pub mod events;
pub mod notifications;
pub mod repository;
pub mod schedule;
mod sessions;

use std::collections::BTreeMap;

use tfleet_base::error::{Error, Result};
use tfleet_config::settings::StepEntry;
use tfleet_config::{Project, Settings};
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::Registry;
use tfleet_model::HostName;
use tfleet_model::fleet::{Entry, Export, Fleet, Host, Login};
use tfleet_model::outcome::Outcome;
use tfleet_model::reads::{Items, Reads};

pub use self::code::Code;
pub use self::context::{Consent, Others, Parallelism, Preflight, SCRATCH, StepContext, StepRequest};
use self::diff::{Comparison, ToolDiff};
pub use self::edits::{Edits, check_adapters};
pub use self::events::LineKind;
pub use self::preview::Preview;
use self::repository::{Adoption, Repository};
pub use self::sessions::{Probe, Sessions};

/// One line of `doctor`'s report.
pub struct Finding {
    pub subject: &'static str,
    /// What was found, or the error with its fix.
    pub result: Result<String>,
    /// What looks like an error may be meant, so it does not fail the command.
    pub may_be_meant: bool,
}

impl Finding {
    pub fn new(subject: &'static str, result: Result<String>) -> Self {
        Self {
            subject,
            result,
            may_be_meant: false,
        }
    }

    pub fn note(subject: &'static str, warning: Error) -> Self {
        Self {
            subject,
            result: Err(warning),
            may_be_meant: true,
        }
    }
}

/// A tool, with one trait for each of its jobs.
pub struct Tool {
    /// That of its step, its key under `[[steps]]`, and its flag of `init`.
    pub name: &'static str,
    pub wiring: &'static dyn Wiring,
    pub steps: &'static dyn StepRunner,
    pub server: Option<&'static dyn Server>,
    pub collector: Option<&'static dyn Collector>,
}

/// The files that connect a tool to the fleet, and what its own settings add to that.
pub trait Wiring: Sync {
    /// The file that shows a folder to be the tool's.
    fn settings_file(&self) -> &'static str;

    /// The Terraform provider with resources in the tool's own words.
    fn provider(&self) -> Option<&'static str>;

    /// Whether the tool runs tfleet, which must then be on `PATH`.
    fn calls_tfleet(&self) -> bool;

    /// Whether `init` has wired the project to this tool.
    fn is_wired(&self, project: &Project) -> bool;

    /// What a repository that is not wired yet has of this tool. `is_asked_for` if the user gave its flag.
    fn adopt(&self, _repository: &Repository, _is_asked_for: bool) -> Result<Adoption> {
        Ok(Adoption::default())
    }

    /// Writes or refreshes the files that connect the tool to the fleet, and keeps the user's own settings.
    fn wire(&self, edits: &mut Edits) -> Result<()>;

    /// Fails if the tool would lose or gain anything but the fleet's own by the edits of a preview. `project` is one
    /// environment, as it will be.
    fn check_edits(&self, _project: &Project, _preview: &Preview) -> Result<()> {
        Ok(())
    }

    /// How a user runs the tool by hand, once it is wired.
    fn usual_command(&self, project: &Project) -> String;

    /// Brings up to date any file that must follow each read of the fleet.
    fn after_read(&self, _project: &Project, _loaded: &Loaded) {}

    /// How the tool logs in to those of `hosts` for which its own settings say more than the fleet does.
    fn logins(&self, _project: &Project, _loaded: &Loaded, _hosts: &[&Host]) -> Result<Vec<Login>> {
        Ok(Vec::new())
    }

    /// The port that the tool's own settings give a host without one.
    fn default_port(&self, _project: &Project) -> Result<Option<Entry>> {
        Ok(None)
    }

    /// Checks the tool's own settings before an apply, whether or not a step runs it.
    fn check_settings(&self, _settings: &Settings, _registry: &Registry) -> Result<()> {
        Ok(())
    }

    /// For `doctor`: the tool's programs and files in a wired project.
    fn examine_wiring(&self, project: &Project) -> Vec<Finding>;

    /// For `doctor`: what in the fleet the tool would get wrong.
    fn examine_fleet(&self, _project: &Project, _loaded: &Loaded) -> Vec<Finding> {
        Vec::new()
    }
}

/// The step that runs a tool.
pub trait StepRunner: Sync {
    fn reach(&self) -> Reach {
        Reach::FleetOverSsh
    }

    /// Whether a host is shown the other hosts, and the exports that the project shares.
    fn shows_fleet(&self) -> bool;

    /// The arguments that make a step a dry run, or show what it would change.
    fn dry_run_words(&self) -> &'static [&'static str];

    /// The arguments of one of the project's `[[steps]]`, if it is this tool's.
    fn step_arguments(&self, step: &StepEntry) -> Option<Vec<String>>;

    /// The arguments of the step that a wired project gets if it lists no steps. `None` if there is nothing to run.
    fn default_arguments(&self, project: &Project) -> Option<Vec<String>>;

    /// Whether a step could run, as far as that shows without running it.
    fn check_step(&self, preflight: &Preflight, arguments: &[String]) -> Result<()>;

    /// Runs a step. An error fails every one of its hosts.
    fn run_step(&self, context: &StepContext, arguments: &[String], request: &StepRequest) -> Result<Vec<Outcome>>;

    /// Whether a host takes what others have published in their own turns, and so may need a second turn.
    fn hosts_feed_each_other(&self, _project: &Project, _arguments: &[String]) -> bool {
        false
    }

    /// Whether a step with these arguments can show its changes without making them.
    fn has_dry_run(&self, _arguments: &[String]) -> bool {
        true
    }

    /// Whether a step still does all of its own work, and no other, when one run adds these arguments.
    fn does_whole_step_with(&self, further_arguments: &[String]) -> bool {
        further_arguments.is_empty()
    }

    /// Those of `tfleet.toml` and the environment that decide what the tool gets, in words.
    fn settings(&self, project: &Project) -> String;

    /// Adds all the files that the tool could use. They count for a host whose inputs it cannot tell exactly.
    fn find_code(&self, _code: &mut Code) {}

    /// What a step would build hosts from now, given what it read for each. It contacts none of them, and leaves out
    /// those of which it cannot tell.
    fn inputs_now(
        &self,
        _project: &Project,
        _loaded: &Loaded,
        _arguments: &[String],
        _hosts: &[(&Host, &Reads)],
    ) -> Result<InputsByHost> {
        Ok(InputsByHost::new())
    }
}

pub type InputsByHost = BTreeMap<HostName, Items>;

/// What one host would get from a [`Collector`] now.
pub struct Compilation {
    pub collected: Vec<Export>,
    /// All the rest of its work.
    pub items: Items,
    /// The hosts whose exports it would collect, and whose machines have been replaced since those were made.
    pub replaced_exporters: Vec<HostName>,
}

/// Which hosts a tool's step can work on.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    FleetOverSsh,
    /// Also this computer, hosts that only the tool knows, and those with another kind of connection.
    Anywhere,
}

/// A tool's own server, in which hosts are enrolled.
pub trait Server: Sync {
    /// The host of the fleet that it runs on, which a run reaches whatever its target.
    fn host<'a>(&self, project: &Project, fleet: &'a Fleet) -> Option<&'a Host>;

    /// Called before the first step on each batch of hosts, unless that is a dry run.
    fn before_steps(&self, context: &StepContext, hosts: &[&Host]);

    /// Brings it up to date, after a run that did all of its work. After `down`, only the fleet as it was may still know
    /// the way there. Returns the failures of the hosts that cannot use what it serves.
    fn update(&self, context: &StepContext, before_destroy: Option<&StepContext>) -> Result<Vec<Outcome>>;

    /// For `doctor`.
    fn examine(&self, context: &StepContext) -> Vec<Finding>;
}

/// A tool under which what one host gets depends on what the others export.
pub trait Collector: Sync {
    /// What each of `hosts` would get now. It contacts none of them, and leaves out those of which it cannot tell.
    fn compile(&self, project: &Project, hosts: &[&Host]) -> Result<BTreeMap<HostName, Compilation>>;

    /// For `plan`: what it would do differently on each host, as far as that shows without contacting any.
    fn diff(&self, comparison: &Comparison) -> Result<ToolDiff>;
}
