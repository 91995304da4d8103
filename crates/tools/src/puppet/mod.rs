//! Exported resources across the fleet. Puppet compiles; we own the order of the compilations and the provenance.

mod agent;
mod agent_log;
mod apply;
mod bundle;
pub mod check;
mod code;
mod compiler;
mod diff;
pub mod enc;
mod errors;
pub mod graph;
mod inputs;
mod node;
mod session;
mod settle;
pub mod view;
mod wiring;
mod worker;

use std::collections::BTreeMap;

use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_config::settings::StepEntry;
use tfleet_model::HostName;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::Outcome;

pub use self::apply::apply;
pub use self::node::{Collected, Compiled};
pub use self::session::{Intent, Session};
pub use self::settle::Settlement;
use crate::tool::diff::{Comparison, ToolDiff};
use crate::tool::{
    Code, Collector, Compilation, Edits, Finding, Preflight, StepContext, StepRequest, StepRunner, Tool, Wiring,
};

pub const NAME: &str = "puppet";

pub static TOOL: Tool = Tool {
    name: NAME,
    wiring: &Puppet,
    steps: &Puppet,
    server: None,
    collector: Some(&Puppet),
};

struct Puppet;

impl Wiring for Puppet {
    fn settings_file(&self) -> &'static str {
        "environment.conf"
    }

    fn provider(&self) -> Option<&'static str> {
        None
    }

    fn calls_tfleet(&self) -> bool {
        false
    }

    fn is_wired(&self, project: &Project) -> bool {
        wiring::is_wired(project)
    }

    fn wire(&self, edits: &mut Edits) -> Result<()> {
        wiring::wire(edits);
        Ok(())
    }

    fn usual_command(&self, _: &Project) -> String {
        "tfleet puppet apply".to_owned()
    }

    fn examine_wiring(&self, project: &Project) -> Vec<Finding> {
        vec![Finding::new("puppet", worker::puppet_version(project))]
    }
}

impl StepRunner for Puppet {
    fn shows_fleet(&self) -> bool {
        false
    }

    fn dry_run_words(&self) -> &'static [&'static str] {
        &["--noop", "--show_diff"]
    }

    fn step_arguments(&self, step: &StepEntry) -> Option<Vec<String>> {
        step.puppet.then(Vec::new)
    }

    fn default_arguments(&self, _: &Project) -> Option<Vec<String>> {
        Some(Vec::new())
    }

    fn check_step(&self, preflight: &Preflight, _: &[String]) -> Result<()> {
        wiring::refuse_without_manifests(preflight.project)?;
        worker::puppet_version(preflight.project)?;
        Ok(())
    }

    fn run_step(&self, context: &StepContext, _: &[String], request: &StepRequest) -> Result<Vec<Outcome>> {
        let intent = if request.is_dry_run {
            Intent::DryRun
        } else {
            Intent::Apply
        };
        apply(
            &Session::open(context.project, &[], intent)?,
            context,
            request,
            "configure",
        )
    }

    fn settings(&self, project: &Project) -> String {
        let settings = &project.settings().puppet;
        format!("{:?} {:?}", settings.modulepath, settings.block_facts())
    }

    fn find_code(&self, code: &mut Code) {
        code::find(code);
    }
}

impl Collector for Puppet {
    fn compile(&self, project: &Project, hosts: &[&Host]) -> Result<BTreeMap<HostName, Compilation>> {
        check::compile(&Session::open(project, &[], Intent::Compare)?, hosts)
    }

    fn diff(&self, comparison: &Comparison) -> Result<ToolDiff> {
        diff::compare(comparison)
    }
}
