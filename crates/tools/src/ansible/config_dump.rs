//! Ansible's settings, as Ansible itself resolves them in its folder.

use std::sync::Mutex;
use std::time::Duration;

use serde_json::Value;
use tfleet_base::error::{At, Result};
use tfleet_base::parallel::lock;
use tfleet_base::{bail, error, json};
use tfleet_config::Project;
use tfleet_process::Job;

use super::folder;
use super::folder::ANSIBLE_PLAYBOOK;
use crate::tool::code::read;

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
        let dump = Self::ask(project)?;
        *last = Some((config, dump.clone()));
        Ok(dump)
    }

    fn ask(project: &Project) -> Result<Self> {
        let playbook = ANSIBLE_PLAYBOOK.find()?;
        // The one that belongs to the same installation, which may not be on PATH itself.
        let beside = fs_err::canonicalize(playbook)?.with_file_name("ansible-config");
        let program = if beside.exists() {
            beside.display().to_string()
        } else {
            "ansible-config".to_owned()
        };
        let mut command = folder::command(project, &program)?;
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

    pub fn callback_folders(&self) -> Result<Vec<String>> {
        const NAME: &str = "DEFAULT_CALLBACK_PLUGIN_PATH";
        let setting = self
            .find(NAME)
            .ok_or_else(|| error!("`ansible-config dump` does not give {NAME}"))?;
        Ok(json::items(&setting["value"]).iter().map(json::unquoted).collect())
    }
}
