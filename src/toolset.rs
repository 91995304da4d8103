//! The tools that tfleet serves. Another one is a folder that implements [`Tool`], and an entry here.

use crate::ansible::AnsibleTool;
use crate::base::error::Result;
use crate::config::Project;
use crate::load;
use crate::load::{Loaded, Needs};
use crate::puppet::PuppetTool;
use crate::salt::SaltTool;
use crate::ssh::Connector;
use crate::tool::Tool;

/// In the order in which their default steps run.
pub const TOOLS: [&dyn Tool; 3] = [&SaltTool, &AnsibleTool, &PuppetTool];

pub fn wired(project: &Project) -> Vec<&'static dyn Tool> {
    TOOLS.into_iter().filter(|tool| tool.is_wired(project)).collect()
}

/// Reads the fleet, and lets the tools bring their own files up to date.
pub fn load_fleet(project: &Project, needs: Needs) -> Result<Loaded> {
    let loaded = load::fleet(project, needs)?;
    after_read(project, &loaded);
    Ok(loaded)
}

/// The same, with the project's host keys brought up to date too, as they must be before anyone connects.
pub fn load_fleet_to_connect(project: &Project) -> Result<Loaded> {
    let loaded = load_fleet(project, Needs::SSH)?;
    Connector::new(project, &loaded.fleet).update_known_hosts()?;
    Ok(loaded)
}

pub fn after_read(project: &Project, loaded: &Loaded) {
    for tool in TOOLS {
        tool.after_read(project, loaded);
    }
}
