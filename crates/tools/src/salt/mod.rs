//! Salt: the roster and the pillar that it reads, the folder's wiring, the master that it feeds, and the step.

pub mod adapter;
mod adoption;
mod arguments;
mod changes;
mod code;
mod config_file;
mod folder;
mod host_keys;
mod master;
mod mine;
mod nodegroups;
mod own_config;
mod pillar;
mod python;
mod reach;
mod returns;
mod roster;
mod step;
mod top_file;
mod watch;
mod wiring;

use std::sync::Mutex;

use tfleet_base::error::{At, Result};
use tfleet_base::parallel::lock;
use tfleet_config as config;
use tfleet_config::settings::StepEntry;
use tfleet_config::{Project, Settings, settings};
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::{Registry, Target};
use tfleet_model::fleet::{Entry, Fleet, Host};
use tfleet_model::outcome::{Effect, Outcome};
use tfleet_model::reads::Reads;

use self::arguments::Call;
use self::folder::{NAME, SALT_SSH, SALTFILE};
use self::master::Master;
pub use self::master::sync_command;
pub use self::pillar::pillar;
pub use self::roster::{HostKeys, Roster};
use crate::tool::repository::{Adoption, Repository};
use crate::tool::{
    Code, Edits, Finding, InputsByHost, Preflight, Server, StepContext, StepRequest, StepRunner, Tool, Wiring,
};

pub static TOOL: Tool = Tool {
    name: NAME,
    wiring: &Salt,
    steps: &Salt,
    server: Some(&Salt),
    collector: None,
};

struct Salt;

impl Wiring for Salt {
    fn settings_file(&self) -> &'static str {
        SALTFILE
    }

    fn provider(&self) -> Option<&'static str> {
        Some("salt")
    }

    fn calls_tfleet(&self) -> bool {
        true
    }

    fn is_wired(&self, project: &Project) -> bool {
        wiring::is_wired(project)
    }

    fn adopt(&self, repository: &Repository, is_asked_for: bool) -> Result<Adoption> {
        adoption::adopt(repository, is_asked_for)
    }

    fn wire(&self, edits: &mut Edits) -> Result<()> {
        if let Err(error) = host_keys::check_config(edits.project) {
            log::warn!("{error}");
        }
        wiring::wire(edits)
    }

    fn usual_command(&self, _: &Project) -> String {
        "salt-ssh '*' state.apply".to_owned()
    }

    fn default_port(&self, project: &Project) -> Result<Option<Entry>> {
        own_config::default_port(project)
    }

    fn check_settings(&self, settings: &Settings, registry: &Registry) -> Result<()> {
        if let Some(master) = &settings.salt.master {
            master::choice(master).check(registry)?;
        }
        let Some(peers) = &settings.salt.peers else {
            return Ok(());
        };
        registry
            .check(Target::guess(peers))
            .at(format_args!("{}: salt.peers", config::FILE))
    }

    fn examine_wiring(&self, project: &Project) -> Vec<Finding> {
        vec![
            Finding::new("salt-ssh", SALT_SSH.version()),
            Finding::new("Salt's adapters", wiring::check_adapters(project)),
            Finding::new("Salt's host keys", host_keys::check_config(project)),
        ]
    }

    fn examine_fleet(&self, project: &Project, loaded: &Loaded) -> Vec<Finding> {
        Vec::from_iter(pillar::examine_size(project, loaded).map(|warning| Finding::note("Salt's pillar", warning)))
    }
}

impl StepRunner for Salt {
    fn shows_fleet(&self) -> bool {
        true
    }

    fn dry_run_words(&self) -> &'static [&'static str] {
        &["test=True"]
    }

    fn step_arguments(&self, step: &StepEntry) -> Option<Vec<String>> {
        let mut arguments = step.salt.clone().filter(|arguments| !arguments.is_empty())?;
        if step.salt_ssh {
            arguments.push(arguments::VIA_SSH.to_owned());
        }
        Some(arguments)
    }

    fn default_arguments(&self, _: &Project) -> Option<Vec<String>> {
        Some(vec!["state.apply".to_owned()])
    }

    fn check_step(&self, preflight: &Preflight, arguments: &[String]) -> Result<()> {
        let project = preflight.project;
        if master_call(&project.settings().salt, arguments)?.is_some() {
            return master::check_step(preflight);
        }
        SALT_SSH.find()?;
        if wiring::is_wired(project)
            && let Err(error) = wiring::check_adapters(project)
        {
            log::warn!("{error}");
        }
        Ok(())
    }

    fn run_step(&self, context: &StepContext, arguments: &[String], request: &StepRequest) -> Result<Vec<Outcome>> {
        // Two runs would share the master's release, and salt-ssh's cache.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = lock(&TURN);
        let mut outcomes = run_on_hosts(context, arguments, request)?;
        reach::refuse_if_none(context, arguments, request, &outcomes, run_on_hosts)?;
        if arguments::ask_for_dry_run(arguments) {
            for outcome in &mut outcomes {
                outcome.effect = outcome.effect.min(Effect::DryRun);
            }
        }
        Ok(outcomes)
    }

    fn hosts_feed_each_other(&self, project: &Project, arguments: &[String]) -> bool {
        master_call(&project.settings().salt, arguments).is_ok_and(|call| call.is_some()) && master::reads_mine(project)
    }

    fn has_dry_run(&self, arguments: &[String]) -> bool {
        arguments::has_dry_run(arguments)
    }

    fn does_whole_step_with(&self, further_arguments: &[String]) -> bool {
        let is_harmless = |word: &String| arguments::HARMLESS_FLAGS.contains(&word.as_str());
        further_arguments.iter().all(is_harmless)
    }

    fn settings(&self, project: &Project) -> String {
        format!("peers={:?}", project.settings().salt.peers)
    }

    fn find_code(&self, code: &mut Code) {
        code::find(code);
    }

    fn inputs_now(
        &self,
        project: &Project,
        loaded: &Loaded,
        arguments: &[String],
        hosts: &[(&Host, &Reads)],
    ) -> Result<InputsByHost> {
        watch::replay(project, loaded, arguments, hosts)
    }
}

impl Server for Salt {
    fn host<'a>(&self, project: &Project, fleet: &'a Fleet) -> Option<&'a Host> {
        master::host_of(project.settings(), fleet).ok().flatten()
    }

    fn before_steps(&self, context: &StepContext, hosts: &[&Host]) {
        master::wire_ahead(context, hosts);
    }

    fn update(&self, context: &StepContext, before_destroy: Option<&StepContext>) -> Result<Vec<Outcome>> {
        master::follow(context, before_destroy)
    }

    fn examine(&self, context: &StepContext) -> Vec<Finding> {
        master::examine(context)
    }
}

/// Through the master on its minions, and through salt-ssh on the other hosts.
fn run_on_hosts(context: &StepContext, arguments: &[String], request: &StepRequest) -> Result<Vec<Outcome>> {
    let Some(call) = master_call(&context.project.settings().salt, arguments)? else {
        return step::run(context, arguments, request);
    };
    let master = Master::of(context)?;
    let (minions, others): (Vec<&Host>, Vec<&Host>) =
        request.hosts.iter().partition(|host| master.has_member(&host.name));
    let mut outcomes = Vec::new();
    // These go first, since the master itself may be among them.
    if !others.is_empty() {
        let request = StepRequest {
            hosts: &others,
            ..*request
        };
        let by_ssh = SALT_SSH.find().and_then(|_| step::run(context, arguments, &request));
        outcomes = by_ssh.or_else(|error| context.failure_of_each(&request, error))?;
    }
    if !minions.is_empty() {
        let request = StepRequest {
            hosts: &minions,
            ..*request
        };
        let by_master = master::step::run(&master, &call, &request);
        outcomes.extend(by_master.or_else(|error| context.failure_of_each(&request, error))?);
    }
    Ok(outcomes)
}

/// What a step asks of the master, if the project has one and the step may use it.
fn master_call(settings: &settings::Salt, arguments: &[String]) -> Result<Option<Call>> {
    if settings.master.is_none() {
        return Ok(None);
    }
    Call::of(arguments)
}
