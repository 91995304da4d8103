//! The tools that tfleet serves. Another one is a folder with a [`Tool`], and an entry here.

use std::collections::HashSet;

use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_inventory::load;
use tfleet_inventory::load::{Loaded, Needs};
use tfleet_inventory::select::Target;
use tfleet_model::fleet::{Entry, Host, Login, Logins};
use tfleet_model::outcome::Outcome;

use crate::ssh::{Connector, login};
use crate::tool::{Server, StepContext, Tool};
use crate::{ansible, puppet, salt};

/// In the order in which their default steps run.
pub const TOOLS: [&Tool; 3] = [&salt::TOOL, &ansible::TOOL, &puppet::TOOL];

pub fn servers() -> impl Iterator<Item = &'static dyn Server> {
    TOOLS.into_iter().filter_map(|tool| tool.server)
}

pub fn wired(project: &Project) -> Vec<&'static Tool> {
    TOOLS.into_iter().filter(|tool| tool.wiring.is_wired(project)).collect()
}

/// Reads the fleet, and lets the tools bring their own files up to date.
pub fn load_fleet(project: &Project, needs: Needs) -> Result<Loaded> {
    let loaded = load::fleet(project, needs)?;
    after_read(project, &loaded);
    Ok(loaded)
}

/// The same for a tool that is about to connect by its own settings. The project's host keys are brought up to date.
pub fn load_fleet_for_tool(project: &Project) -> Result<Loaded> {
    let loaded = load_fleet(project, Needs::SSH)?;
    Connector::new(project, &loaded.fleet).update_known_hosts(&loaded.team)?;
    Ok(loaded)
}

/// The same where tfleet itself connects to the hosts that a target matches.
pub fn load_fleet_to_connect(project: &Project, target: Option<Target>) -> Result<Loaded> {
    let mut loaded = load_fleet(project, Needs::SSH)?;
    prepare_to_connect(project, &mut loaded, target)?;
    Ok(loaded)
}

pub fn prepare_to_connect(project: &Project, loaded: &mut Loaded, target: Option<Target>) -> Result<()> {
    // The caller reports a target that matches nothing, in its own words.
    let mut hosts = loaded.select(target).unwrap_or_default();
    hosts.extend(servers().filter_map(|server| server.host(project, &loaded.fleet)));
    let logins = logins(project, loaded, &hosts)?;
    let with_others = logins.found.iter().filter(|login| login.others.is_some());
    let with_others = Vec::from_iter(with_others.map(|login| login.host.name.clone()));
    loaded.add_logins(logins);
    let connector = Connector::new(project, &loaded.fleet);
    connector.update_known_hosts(&loaded.team)?;
    login::choose(
        connector,
        &Vec::from_iter(with_others.iter().map(|name| &loaded.fleet.hosts[name])),
    );
    Ok(())
}

/// Asks the wired tools how they log in to some hosts, and to the jump hosts on the way.
pub fn logins(project: &Project, loaded: &Loaded, hosts: &[&Host]) -> Result<Logins> {
    let mut logins = Logins::default();
    logins.asked_about.reserve(hosts.len());
    let mut asked = Vec::new();
    let mut pending = hosts.to_vec();
    while let Some(host) = pending.pop() {
        if host.is_reachable() && logins.asked_about.insert(host.name.clone()) {
            pending.extend(
                host.jump_hosts()
                    .iter()
                    .filter_map(|name| loaded.fleet.hosts.get(name.trim())),
            );
            asked.push(host);
        }
    }
    for tool in wired(project) {
        logins.found.extend(tool.wiring.logins(project, loaded, &asked)?);
    }
    if let Some(port) = default_port(project)? {
        add_port(Connector::new(project, &loaded.fleet), &asked, &port, &mut logins.found)?;
    }
    Ok(logins)
}

/// The port that one tool's settings give a host without one. All must take it, or they might reach different machines.
pub fn default_port(project: &Project) -> Result<Option<Entry>> {
    for tool in wired(project) {
        if let Some(port) = tool.wiring.default_port(project)? {
            return Ok(Some(port));
        }
    }
    Ok(None)
}

/// Gives it to each of `hosts` that has none.
fn add_port(connector: Connector, hosts: &[&Host], port: &Entry, logins: &mut Vec<Login>) -> Result<()> {
    let answered: HashSet<_> = logins.iter().map(|login| login.host.name.clone()).collect();
    for host in hosts
        .iter()
        .filter(|host| host.port().is_none() && !answered.contains(&host.name))
    {
        logins.push(connector.declared_login(host)?);
    }
    for login in logins.iter_mut().filter(|login| login.host.port().is_none()) {
        login.host.connection.push(port.clone());
    }
    Ok(())
}

pub fn after_read(project: &Project, loaded: &Loaded) {
    for tool in TOOLS {
        tool.wiring.after_read(project, loaded);
    }
}

pub fn has_server(project: &Project, loaded: &Loaded) -> bool {
    servers().any(|server| server.host(project, &loaded.fleet).is_some())
}

pub fn update_servers(context: &StepContext, before_destroy: Option<&StepContext>) -> Result<Vec<Outcome>> {
    let mut failures = Vec::new();
    for server in servers() {
        failures.extend(server.update(context, before_destroy)?);
    }
    Ok(failures)
}
