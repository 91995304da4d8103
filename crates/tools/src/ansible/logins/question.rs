//! Runs Ansible with a playbook that has no task, and a plugin that answers for each host.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use tfleet_base::error::Result;
use tfleet_base::files::Scratch;
use tfleet_base::wording::one_line;
use tfleet_base::{bail, env, error, files, json, limits};
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::Host;
use tfleet_process::supervisor::{Stop, Supervision};
use tfleet_process::{DeferInterrupts, Job, Terminal};

use super::answer::Answer;
use super::variants::Variant;
use crate::ansible::arguments::is_prompting_flag;
use crate::ansible::folder::ANSIBLE_PLAYBOOK;
use crate::ansible::{Inventory, folder};

const PLUGIN: &str = include_str!("../../../../../adapters/ansible/tfleet_logins.py");
/// Names the file that the inventory script prints, so that Ansible answers for the very fleet that we hold.
pub const LISTING_VARIABLE: &str = "TFLEET_ANSIBLE_LISTING";
const ANSWER_START: &str = "tfleet-logins:";
const TIMEOUT: Duration = Duration::from_mins(10);
const HINT: &str = "see that `ansible-inventory --list` works, or set `connection_settings = false` under [ansible]";

pub fn is_being_answered() -> bool {
    env::var(LISTING_VARIABLE).is_some()
}

pub fn prepared_listing() -> Result<Option<String>> {
    env::var(LISTING_VARIABLE)
        .map(|file| files::read_text(Path::new(&file), limits::STATE_BYTES))
        .transpose()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Prompts {
    Never,
    OnTerminal,
}

pub struct Question<'a> {
    pub project: &'a Project,
    pub loaded: &'a Loaded,
    pub hosts: &'a [&'a Host],
    pub variant: &'a Variant,
    has_prompting_flag: bool,
}

impl<'a> Question<'a> {
    pub fn new(
        project: &'a Project,
        loaded: &'a Loaded,
        hosts: &'a [&'a Host],
        variant: &'a Variant,
        arguments: &[String],
    ) -> Self {
        let mut arguments = arguments.iter().chain(&project.flags().overrides.ansible_arguments);
        let asks_for_vault = |word: &String| is_prompting_flag(word) && (word.contains("vault") || word.contains('J'));
        Self {
            project,
            loaded,
            hosts,
            variant,
            has_prompting_flag: arguments.any(asks_for_vault),
        }
    }

    pub fn inventories(&self) -> Vec<PathBuf> {
        let given = self.variant.options.iter().filter(|(flag, _)| *flag == "--inventory");
        let given: Vec<PathBuf> = given.map(|(_, path)| folder::path(self.project, path)).collect();
        if given.is_empty() {
            folder::inventories(self.project)
        } else {
            given
        }
    }

    pub fn prompts_for_vault(&self) -> bool {
        let setting = env::var("ANSIBLE_ASK_VAULT_PASS");
        let config = folder::config(self.project);
        let setting = setting.or_else(|| config.get("defaults", "ask_vault_pass"));
        self.has_prompting_flag || setting.is_some_and(|value| !crate::ansible::host_keys::is_off(&value))
    }

    pub fn ask(&self, prompts: Prompts) -> Result<Answer> {
        // The listing holds secrets, so Ctrl-C must not end tfleet before the folder is gone.
        let _deferred = DeferInterrupts::start()?;
        let temporary = files::private_temp_dir(&std::env::temp_dir(), "tfleet-ansible")?;
        let scratch = Scratch::create(temporary.path().join("question"))?;
        let job = Job::new(self.command(&scratch, prompts)?).hiding_arguments(|word| word.starts_with("--extra-vars"));
        let supervision = Supervision {
            stop: Stop::TerminateGroup,
            lock: temporary.path().join("lock"),
            scratch: Some(scratch.path("")),
        };
        let terminal = Terminal::in_foreground().filter(|_| prompts == Prompts::OnTerminal);
        let finished = job.timeout(TIMEOUT).supervised(supervision, terminal).run()?;
        tfleet_process::stop_if_interrupted()?;
        let printed = String::from_utf8_lossy(&finished.stdout);
        let Some(line) = printed.lines().find_map(|line| line.strip_prefix(ANSWER_START)) else {
            // The lines after the first error quote files, which may hold secrets.
            let said = console::strip_ansi_codes(&finished.stderr);
            let said = said.lines().find(|line| line.contains("ERROR")).unwrap_or_default();
            bail!("Ansible did not say how it logs in ({})", one_line(&finished.ending_with_last_line(said)); "{HINT}");
        };
        let answer: Answer = json::parse(line)?;
        match &answer.failure {
            Some(failure) => Err(error!("Ansible cannot read {failure}"; "{HINT}")),
            None => Ok(answer),
        }
    }

    fn command(&self, scratch: &Scratch, prompts: Prompts) -> Result<std::process::Command> {
        let listing = Inventory::new(self.project, self.loaded)?
            .without_clashes()?
            .listing()?;
        let question = json!({
            "hosts": tfleet_model::fleet::names(self.hosts),
            "playbook_dir": self.variant.playbook_dir,
        });
        scratch.write("callback_plugins/tfleet_logins.py", PLUGIN)?;
        let mut command = folder::command(self.project, ANSIBLE_PLAYBOOK.program)?;
        command.env(
            LISTING_VARIABLE,
            scratch.write("listing.json", serde_json::to_vec(&listing)?)?,
        );
        command.env(
            "TFLEET_ANSIBLE_QUESTION",
            scratch.write("question.json", question.to_string())?,
        );
        // The team's own callbacks would report a run that is none.
        command.envs([
            ("ANSIBLE_STDOUT_CALLBACK", "tfleet_logins"),
            ("ANSIBLE_CALLBACKS_ENABLED", "tfleet_logins"),
        ]);
        command.envs([
            ("ANSIBLE_ASK_PASS", "false"),
            ("ANSIBLE_BECOME_ASK_PASS", "false"),
            ("ANSIBLE_LOG_PATH", "/dev/null"),
        ]);
        command.env("ANSIBLE_ASK_VAULT_PASS", (prompts == Prompts::OnTerminal).to_string());
        let options = self
            .variant
            .options
            .iter()
            .filter(|(_, value)| !value.ends_with("prompt"));
        command.args(options.map(|(flag, value)| format!("{flag}={value}")));
        let mut play = json!({"hosts": "all:localhost", "gather_facts": false, "strategy": "linear"});
        json::merge(&mut play, self.variant.play.clone().into());
        command.arg(scratch.write("playbook.yml", json!([play]).to_string())?);
        Ok(command)
    }
}
