//! Ansible's settings, as Ansible itself resolves them in its folder.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::Value;
use tfleet_base::error::{At, Result};
use tfleet_base::parallel::lock;
use tfleet_base::{bail, error, json};
use tfleet_config::{ENVIRONMENT_VARIABLE, Project};
use tfleet_process::Job;

use super::folder;
use crate::tool::code::read;

const PROGRAM: &str = "ansible-config";
const TIMEOUT: Duration = Duration::from_secs(120);

/// What `ansible-config dump` lists: each setting's `name`, `origin` and `value`.
#[derive(Clone)]
pub struct ConfigDump(Vec<Value>);

impl ConfigDump {
    /// Ansible takes half a second to answer, so it is asked again only if `ansible.cfg` has changed.
    pub fn read(project: &Project) -> Result<Self> {
        static LAST: Mutex<Option<(String, ConfigDump)>> = Mutex::new(None);
        let config = read(project, &folder::config_path(project));
        let mut last = lock(&LAST);
        if let Some((known, dump)) = &*last
            && *known == config
        {
            return Ok(dump.clone());
        }
        let dump = Self::ask(folder::command(project, &folder::sibling(PROGRAM)?)?)?;
        *last = Some((config, dump.clone()));
        Ok(dump)
    }

    /// By the files alone, for a folder that may not be a project's yet.
    pub fn in_folder(dir: &Path, environment: Option<&str>) -> Result<Self> {
        let mut command = folder::command_in(dir, PROGRAM)?;
        command.envs(environment.map(|name| (ENVIRONMENT_VARIABLE, name)));
        Self::ask(command)
    }

    fn ask(mut command: Command) -> Result<Self> {
        command.args(["dump", "--format", "json"]);
        let finished = Job::new(command).timeout(TIMEOUT).run()?;
        if !finished.success() {
            bail!("`ansible-config dump` failed with {}", finished.failure_reason(); "fix ansible.cfg");
        }
        let settings = json::parse(&console::strip_ansi_codes(&String::from_utf8_lossy(&finished.stdout)));
        Ok(Self(settings.at("`ansible-config dump`")?))
    }

    fn find(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|setting| setting["name"] == name)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.find(name).is_some_and(|setting| setting["value"] == true)
    }

    pub fn is_default(&self, name: &str) -> bool {
        self.find(name).is_none_or(|setting| setting["origin"] == "default")
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        let values = self
            .find(name)
            .into_iter()
            .flat_map(|it| json::strings_in(&it["value"]));
        values.map(str::to_owned).collect()
    }

    /// The file that any setting has its value from.
    pub fn file_with_settings(&self) -> Option<&str> {
        let mut origins = self.0.iter().filter_map(|setting| setting["origin"].as_str());
        origins.find(|origin| origin.starts_with('/'))
    }

    pub fn callback_folders(&self) -> Result<Vec<String>> {
        const NAME: &str = "DEFAULT_CALLBACK_PLUGIN_PATH";
        let setting = self
            .find(NAME)
            .ok_or_else(|| error!("`ansible-config dump` does not give {NAME}"))?;
        Ok(json::items(&setting["value"]).iter().map(json::unquoted).collect())
    }
}
