//! Checks each link between the code and the hosts, and says how to fix it.

mod discovery;
mod hosts;
mod rules;
mod team;

use std::path::Path;

use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::wording::count;
use tfleet_base::{env, error};
use tfleet_config::{Project, tfcode};
use tfleet_inventory::load::{Loaded, Needs};
use tfleet_inventory::terraform::{Program, RootModule};
use tfleet_process::Dependency;
use tfleet_provider as provider;
use tfleet_provider::install;
use tfleet_tools::ssh::{Connector, SharedConnections};
use tfleet_tools::tool::{Finding, Parallelism, StepContext, Tool};
use tfleet_tools::{ssh, toolset};

/// Whether the checks include a login to each host.
#[derive(Clone, Copy, PartialEq)]
pub enum Logins {
    Tried,
    LeftOut,
}

/// Hands each finding to `show` as soon as it is known. Any error fails the command.
pub fn examine(project: &Project, logins: Logins, show: &dyn Fn(&Finding) -> Result<()>) -> Result<()> {
    let mut report = Examination { show, errors: 0 };
    let tools = toolset::wired(project);
    let dir = RootModule::folder_or_project(project);
    if dir.is_dir() && tfcode::has_module_files(&dir)? {
        report.add(terraform(project, &dir))?;
    }
    let has_launchers = install::folder_plugins(&dir).join(provider::NAMESPACE).exists();
    if has_launchers || tools.iter().any(|tool| tool.wiring.calls_tfleet()) {
        report.add([Finding::new("tfleet", own_version())])?;
    }
    report.add([Finding::new("ssh", ssh::OPENSSH.version())])?;
    for tool in &tools {
        report.add(tool.wiring.examine_wiring(project))?;
    }
    match toolset::load_fleet(project, Needs::SSH) {
        Ok(mut loaded) => {
            match toolset::logins(project, &loaded, &loaded.fleet.sorted()) {
                Ok(logins) => loaded.add_logins(logins),
                Err(error) => report.add([Finding::new("connection settings", Err(error))])?,
            }
            examine_fleet(project, &loaded, &tools, &mut report)?;
            if logins == Logins::Tried {
                let shared = SharedConnections::to_jump_hosts(&project.settings().ssh, loaded.fleet.hosts.len());
                let context = StepContext::new(
                    project,
                    &loaded,
                    Parallelism::new(&project.settings().ssh, None),
                    &|_| {},
                )
                .sharing(shared.as_ref());
                examine_logins(context.connector(), &loaded, &mut report)?;
                for server in toolset::servers() {
                    report.add(server.examine(&context))?;
                }
            }
        }
        Err(error) => report.add([Finding::new("state", Err(error))])?,
    }
    if report.errors > 0 {
        return Err(error!("found {}", count(report.errors, "error")).kind(ErrorKind::CheckFailed));
    }
    Ok(())
}

struct Examination<'a> {
    show: &'a dyn Fn(&Finding) -> Result<()>,
    errors: usize,
}

impl Examination<'_> {
    fn add(&mut self, findings: impl IntoIterator<Item = Finding>) -> Result<()> {
        for finding in findings {
            if finding.result.is_err() && !finding.may_be_meant {
                self.errors += 1;
            }
            (self.show)(&finding)?;
        }
        Ok(())
    }
}

fn terraform(project: &Project, dir: &Path) -> [Finding; 2] {
    let program = Program::find(project, dir);
    let providers = provider::check_installation(dir, program.as_ref().ok());
    let found = program.map(|program| format!("{} {}", program.path.display(), program.version));
    [Finding::new("terraform", found), Finding::new("providers", providers)]
}

/// That of the tfleet which the tools would run, and which may not be this one.
fn own_version() -> Result<String> {
    let program = env::tfleet_program();
    Dependency {
        program: &program,
        version_flag: "--version",
        fix: "put tfleet on PATH, or set TFLEET_BIN",
    }
    .version()
}

fn examine_fleet(project: &Project, loaded: &Loaded, tools: &[&Tool], report: &mut Examination) -> Result<()> {
    let fleet = &loaded.fleet;
    let connector = Connector::new(project, fleet);
    report.add([Finding::new("state", Ok(count(fleet.hosts.len(), "host")))])?;
    report.add([team::examine(project)])?;
    report.add(discovery::examine(project, loaded))?;
    report.add(rules::examine(project, loaded))?;
    report.add([Finding::new("addresses", hosts::addresses(connector))])?;

    for tool in tools {
        report.add(tool.wiring.examine_fleet(project, loaded))?;
    }
    Ok(())
}

fn examine_logins(connector: Connector, loaded: &Loaded, report: &mut Examination) -> Result<()> {
    report.add(hosts::key_files(connector))?;
    connector.update_known_hosts(&loaded.team)?;
    report.add(hosts::logins(connector))
}
