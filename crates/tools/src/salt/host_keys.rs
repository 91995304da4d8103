//! The settings that let salt-ssh past the project's host keys.

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::{bail, json};
use tfleet_config::Project;

use super::folder::{SALTFILE, dir};
use super::own_config;
use crate::ssh::arguments::bypassing_option;

const SWITCHES: [&str; 2] = ["ignore_host_keys", "no_host_keys"];

pub fn check_config(project: &Project) -> Result<String> {
    let saltfile = own_config::read_file(project, &dir(project).join(SALTFILE))?;
    let master = own_config::read(project)?;
    for (place, settings) in [
        ("the Saltfile", &saltfile["salt-ssh"]),
        ("Salt's master config", &master),
        ("`roster_defaults` in Salt's master config", &master["roster_defaults"]),
    ] {
        if let Some(setting) = bypassing_setting(settings) {
            bail!("`{setting}` in {place} turns host key checking off, or away from the project's keys";
                "remove it; tfleet accepts the keys of new and replaced machines by itself");
        }
    }
    Ok("checked against the project's list".to_owned())
}

fn bypassing_setting(settings: &Value) -> Option<String> {
    let switch = SWITCHES.into_iter().find(|key| settings[key] == true);
    let mut options = json::strings_in(&settings["ssh_options"]);
    switch
        .map(str::to_owned)
        .or_else(|| options.find_map(|option| bypassing_option(&option.replacen(' ', "=", 1))))
}
