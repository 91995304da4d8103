//! Exported resources across the fleet. Puppet compiles; we own the order of the compilations and the provenance.

mod adoption;
mod agent;
mod agent_log;
mod apply;
mod attempt;
mod bundle;
pub mod check;
mod code;
mod compiler;
mod declared;
mod diff;
pub mod enc;
mod errors;
mod gathering;
pub mod graph;
mod inputs;
mod node;
mod pool;
mod query;
mod server;
mod session;
mod settle;
pub mod view;
mod wiring;
mod worker;

use std::collections::BTreeMap;

use tfleet_base::error::Result;
use tfleet_config::settings::StepEntry;
use tfleet_config::{Project, Settings};
use tfleet_inventory::select::Registry;
use tfleet_model::HostName;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::Outcome;

pub use self::apply::apply;
pub use self::gathering::store_facts;
pub use self::node::{Collected, Compiled};
pub use self::server::sync_command;
pub use self::session::{Intent, Session};
pub use self::settle::Settlement;
use crate::tool::diff::{Comparison, ToolDiff};
use crate::tool::repository::{Adoption, Repository};
use crate::tool::{
    Code, Collector, Compilation, Edits, Finding, Preflight, StepContext, StepRequest, StepRunner, Tool, Wiring,
};

pub const NAME: &str = "puppet";

pub static TOOL: Tool = Tool {
    name: NAME,
    wiring: &Puppet,
    steps: &Puppet,
    server: Some(&Puppet),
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
        wiring::is_wired(project) || project.settings().puppet.server.is_some()
    }

    fn adopt(&self, repository: &Repository, _: bool) -> Result<Adoption> {
        adoption::adopt(repository)
    }

    fn wire(&self, edits: &mut Edits) -> Result<()> {
        wiring::wire(edits);
        Ok(())
    }

    fn usual_command(&self, _: &Project) -> String {
        "tfleet puppet apply".to_owned()
    }

    fn check_settings(&self, settings: &Settings, registry: &Registry) -> Result<()> {
        server::choice(settings).map_or(Ok(()), |choice| choice.check(registry))
    }

    fn examine_wiring(&self, project: &Project) -> Vec<Finding> {
        if project.settings().puppet.server.is_some() {
            return Vec::new();
        }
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
        if let Some(choice) = server::choice(preflight.project.settings()) {
            return server::check_step(preflight, choice);
        }
        wiring::refuse_without_manifests(preflight.project)?;
        worker::puppet_version(preflight.project)?;
        Ok(())
    }

    fn run_step(&self, context: &StepContext, _: &[String], request: &StepRequest) -> Result<Vec<Outcome>> {
        if context.project.settings().puppet.server.is_none() {
            return run_without_server(context, request);
        }
        let server = server::PuppetServer::of(context)?;
        let (agents, others): (Vec<&Host>, Vec<&Host>) =
            request.hosts.iter().partition(|host| server.has_member(&host.name));
        let mut outcomes = Vec::new();
        // These go first, since the server itself may be among them.
        if wiring::refuse_without_manifests(context.project).is_err() {
            outcomes.extend(
                others
                    .iter()
                    .map(|host| context.skipped(&host.name, request.step, "it is no agent")),
            );
        } else if !others.is_empty() {
            let request = StepRequest {
                hosts: &others,
                ..*request
            };
            outcomes =
                run_without_server(context, &request).or_else(|error| context.failure_of_each(&request, error))?;
        }
        if !agents.is_empty() {
            let request = StepRequest {
                hosts: &agents,
                ..*request
            };
            outcomes.extend(
                server::step::run(&server, &request).or_else(|error| context.failure_of_each(&request, error))?,
            );
        }
        Ok(outcomes)
    }

    fn hosts_feed_each_other(&self, _: &Project, _: &[String]) -> bool {
        true
    }

    fn settings(&self, project: &Project) -> String {
        let settings = &project.settings().puppet;
        format!("{:?} {:?}", settings.modulepath, settings.block_facts())
    }

    fn find_code(&self, code: &mut Code) {
        code::find(code);
    }
}

fn run_without_server(context: &StepContext, request: &StepRequest) -> Result<Vec<Outcome>> {
    let intent = if request.is_dry_run {
        Intent::DryRun
    } else {
        Intent::Apply
    };
    apply(
        &Session::beside_server(context.project, intent)?,
        context,
        request,
        "configure",
    )
}

impl Collector for Puppet {
    fn compile(&self, project: &Project, hosts: &[&Host]) -> Result<BTreeMap<HostName, Compilation>> {
        check::compile(&Session::beside_server(project, Intent::Compare)?, hosts)
    }

    fn diff(&self, comparison: &Comparison) -> Result<ToolDiff> {
        // A server has the facts, and perhaps the modules, that a catalog takes.
        if comparison.project.settings().puppet.server.is_some() {
            return Ok(ToolDiff::default());
        }
        diff::compare(comparison)
    }
}
