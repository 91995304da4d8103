//! Salt: the roster and the pillar that it reads, the folder's wiring, and the step that runs salt-ssh.

pub mod adapter;
mod adoption;
mod changes;
mod code;
mod config_file;
mod pillar;
mod returns;
mod roster;
mod step;
mod top_file;
mod wiring;

pub use self::pillar::pillar;
pub use self::roster::{HostKeys, Roster};
use crate::base::error::{At, Result};
use crate::base::process::Dependency;
use crate::config;
use crate::config::Project;
use crate::config::settings::StepEntry;
use crate::fleet::Fleet;
use crate::select::{Registry, Target};
use crate::tool::events::Outcome;
use crate::tool::survey::{Adoption, Survey};
use crate::tool::{About, Code, Edits, Finding, Preflight, Runner, Tool, Work};

const NAME: &str = "salt";
const SALT_SSH: Dependency = Dependency {
    program: "salt-ssh",
    version_flag: "--version",
    fix: "install Salt: pip install salt",
};

pub struct SaltTool;

impl Tool for SaltTool {
    fn about(&self) -> About {
        About {
            name: NAME,
            provider: Some("salt"),
            settings_file: wiring::SALTFILE,
            usual_command: "salt-ssh '*' state.apply",
            calls_tfleet: true,
            reaches_beyond_fleet: false,
            collects_exports: false,
            shows_fleet: true,
            needs_ssh: true,
        }
    }

    fn is_wired(&self, project: &Project) -> bool {
        wiring::is_wired(project)
    }

    fn adopt(&self, survey: &Survey, is_asked_for: bool) -> Result<Adoption> {
        adoption::adopt(survey, is_asked_for)
    }

    fn wire(&self, edits: &mut Edits) -> Result<()> {
        wiring::wire(edits)
    }

    fn step_arguments(&self, step: &StepEntry) -> Option<Vec<String>> {
        step.salt.clone().filter(|arguments| !arguments.is_empty())
    }

    fn default_arguments(&self, _: &Project) -> Option<Vec<String>> {
        Some(vec!["state.apply".to_owned()])
    }

    fn check_settings(&self, project: &Project, registry: &Registry) -> Result<()> {
        let Some(peers) = &project.settings().salt.peers else {
            return Ok(());
        };
        registry
            .check(Target::guess(peers))
            .at(format_args!("{}: salt.peers", config::FILE))
    }

    fn check_step(&self, preflight: &Preflight, _: &[String]) -> Result<()> {
        SALT_SSH.find()?;
        if wiring::is_wired(preflight.project)
            && let Err(error) = wiring::check_adapters(preflight.project)
        {
            log::warn!("{error}. Until then, a top file may not see the fleet's groups as nodegroups");
        }
        Ok(())
    }

    fn run_step(&self, runner: &Runner, arguments: &[String], work: &Work) -> Result<Vec<Outcome>> {
        step::run(runner, arguments, work)
    }

    fn has_dry_run(&self, arguments: &[String]) -> bool {
        step::has_dry_run(arguments)
    }

    fn does_whole_step_with(&self, further_arguments: &[String]) -> bool {
        // These change what is shown or how Salt gets to the host, and not what is done there.
        let harmless = [
            "-v",
            "--verbose",
            "-t",
            "--regen-thin",
            "-w",
            "--wipe",
            "-W",
            "--rand-thin-dir",
        ];
        further_arguments.iter().all(|word| harmless.contains(&word.as_str()))
    }

    fn find_code(&self, code: &mut Code, _: &Fleet, _: &[String]) {
        code::find(code);
    }

    fn examine_wiring(&self, project: &Project) -> Vec<Finding> {
        vec![
            Finding::new("salt-ssh", SALT_SSH.version()),
            Finding::new("Salt's adapters", wiring::check_adapters(project)),
        ]
    }
}
