//! The steps that configure hosts, each ending in one outcome for each host.

use std::collections::HashMap;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Step;
use crate::config::{self, Project, settings};
use crate::error::{At, Result, bail, error};
use crate::events::{Event, Outcome, Report};
use crate::fleet::Host;
use crate::init;
use crate::load::Loaded;
use crate::process::{Finished, Job, Stream, in_parallel};
use crate::puppet::{self, Session};
use crate::ssh::{self, Access, wait::Patience};
use crate::text::{self, count};

/// Tells the Salt adapter which hosts to serve, since a long list does not fit on a command line.
pub const HOSTS_FILE_VARIABLE: &str = "TFLEET_HOSTS_FILE";
const PLAYBOOKS: [&str; 4] = ["site.yml", "site.yaml", "playbook.yml", "playbook.yaml"];

pub enum Action {
    Salt(Vec<String>),
    Ansible(Vec<String>),
    Puppet,
    Command(Vec<String>),
    Run(String),
}

/// The steps in `tfleet.toml`, else one for each tool that `init` wired.
pub fn of(project: &Project) -> Result<Vec<Step>> {
    if !project.settings.steps.is_empty() {
        let configured = project.settings.steps.iter().enumerate();
        return configured
            .map(|(number, step)| configured_step(step).at(format_args!("{}: steps[{number}]", config::FILE)))
            .collect();
    }
    let mut actions =
        Vec::from_iter(init::salt::is_wired(project).then(|| Action::Salt(vec!["state.apply".to_owned()])));
    if init::ansible::is_wired(project) {
        let playbook = PLAYBOOKS.into_iter().find(|name| project.dir.join(name).exists());
        match playbook {
            Some(playbook) => actions.push(Action::Ansible(vec![playbook.to_owned()])),
            None => log::warn!(
                "Ansible is wired but there is no site.yml; name the playbook under [[steps]] in {}",
                config::FILE
            ),
        }
    }
    actions.extend(init::is_puppet_wired(project).then_some(Action::Puppet));
    Ok(actions.into_iter().map(|action| Step { action, target: None }).collect())
}

fn configured_step(step: &settings::Step) -> Result<Step> {
    let words = |words: &Option<Vec<String>>| words.clone().filter(|words| !words.is_empty());
    let given = [
        words(&step.salt).map(Action::Salt),
        words(&step.ansible).map(Action::Ansible),
        step.puppet.then_some(Action::Puppet),
        words(&step.command).map(Action::Command),
        step.run.clone().map(Action::Run),
    ];
    match <[Action; 1]>::try_from(given.into_iter().flatten().collect::<Vec<_>>()) {
        Ok([action]) => Ok(Step { action, target: step.target.clone() }),
        Err(_) => {
            bail!("a step needs exactly one of `salt`, `ansible`, `puppet`, `command` and `run`"; "give each its own [[steps]]")
        }
    }
}

pub struct Runner<'a> {
    pub project: &'a Project,
    pub loaded: &'a Loaded,
    pub parallel: usize,
    pub report: Report<'a>,
}

impl Runner<'_> {
    fn access(&self) -> Access<'_> {
        Access::new(self.project, &self.loaded.fleet)
    }

    fn on_each(&self, step: &str, hosts: &[&Host], work: impl Fn(&Host) -> Result<String> + Sync) -> Vec<Outcome> {
        in_parallel(hosts, self.parallel, |host| {
            (self.report)(Event::running(host, step, ""));
            Outcome::reported(host, step, work(host), self.report)
        })
    }

    pub fn wait(&self, hosts: &[&Host], deadline: Duration, cloud_init: bool) -> Vec<Outcome> {
        let patience = Patience { deadline: Instant::now() + deadline, cloud_init };
        self.on_each("wait", hosts, |host| self.access().wait_for(host, patience).map(|()| "ready".to_owned()))
    }

    /// Runs a shell command on each host. `on_line` gets the output as it comes.
    pub fn shell(
        &self,
        hosts: &[&Host],
        script: &str,
        timeout: Option<Duration>,
        on_line: impl Fn(&Host, Stream, &str) + Sync,
    ) -> Vec<Outcome> {
        self.on_each("run", hosts, |host| {
            let job = Job::new(self.access().command(host, script)?).timeout(timeout);
            let finished = job.watch(|stream, line| {
                on_line(host, stream, String::from_utf8_lossy(line).trim_end_matches(['\r', '\n']))
            })?;
            match finished.code() {
                Some(0) => Ok(finished.ending()),
                Some(255) => bail!("{}", ssh::complaint(host, &finished)),
                _ => bail!("{}", finished.ending()),
            }
        })
    }

    /// A step that cannot even start fails on all of its hosts.
    pub fn run(&self, action: &Action, hosts: &[&Host]) -> Vec<Outcome> {
        let (step, outcomes) = match action {
            Action::Salt(arguments) => ("salt", self.salt(arguments, hosts)),
            Action::Ansible(arguments) => ("ansible", self.ansible(arguments, hosts)),
            Action::Puppet => (puppet::apply::STEP, self.puppet(hosts)),
            Action::Command(words) => ("command", self.command(words, hosts)),
            Action::Run(script) => {
                let redactor = self.loaded.fleet.redactor();
                let show = |host: &Host, _, line: &str| {
                    (self.report)(Event::Output { host: Some(&host.name), step: "run", line: &redactor.text(line) })
                };
                ("run", Ok(self.shell(hosts, script, None, show)))
            }
        };
        outcomes.unwrap_or_else(|error| {
            hosts.iter().map(|host| Outcome::reported(host, step, Err(error.clone()), self.report)).collect()
        })
    }

    /// Runs a local program on behalf of `hosts`. A line that `take` does not claim is shown.
    fn local(
        &self,
        step: &str,
        command: Command,
        hosts: &[&Host],
        mut take: impl FnMut(&str) -> bool,
    ) -> Result<Finished> {
        hosts.iter().for_each(|host| (self.report)(Event::running(host, step, "")));
        let redactor = self.loaded.fleet.redactor();
        let mut finished = Job::new(command).watch(|stream, line| {
            let line = String::from_utf8_lossy(line);
            if !(stream == Stream::Out && take(line.trim_end()) || line.trim().is_empty()) {
                (self.report)(Event::Output { host: None, step, line: &redactor.text(line.trim_end()) });
            }
        })?;
        crate::process::stop_if_interrupted()?;
        finished.stderr = redactor.text(&finished.stderr);
        Ok(finished)
    }

    fn names_file(&self, hosts: &[&Host]) -> Result<std::path::PathBuf> {
        let path = std::path::absolute(self.project.private_for_writing("up/hosts")?)?;
        fs_err::write(&path, names(hosts))?;
        Ok(path)
    }

    /// salt-ssh may exit 0 although a host failed, so each host's own return is judged.
    fn salt(&self, arguments: &[String], hosts: &[&Host]) -> Result<Vec<Outcome>> {
        let mut command = self.project.command("salt-ssh")?;
        command.args(["--out=json", "--out-indent=-1", &format!("--max-procs={}", self.parallel), "*"]).args(arguments);
        command.env(HOSTS_FILE_VARIABLE, self.names_file(hosts)?);
        let (mut returned, redactor) = (HashMap::new(), self.loaded.fleet.redactor());
        let finished = self.local("salt", command, hosts, |line| {
            let Ok(Value::Object(returns)) = serde_json::from_str(line) else { return false };
            for (host, value) in
                returns.iter().filter_map(|(name, value)| Some((self.loaded.fleet.hosts.get(name.as_str())?, value)))
            {
                let result = judge_salt(value, arguments.iter().any(|word| word.starts_with("state.")));
                let result = result.map_err(|error| error!("{}", redactor.text(&error.message)));
                returned.insert(host.name.clone(), Outcome::reported(host, "salt", result, self.report));
            }
            true
        })?;
        let silent = |host| {
            Outcome::reported(
                host,
                "salt",
                Err(error!("salt-ssh gave no result ({})", finished.complaint())),
                self.report,
            )
        };
        Ok(hosts.iter().map(|host| returned.remove(&host.name).unwrap_or_else(|| silent(host))).collect())
    }

    fn ansible(&self, arguments: &[String], hosts: &[&Host]) -> Result<Vec<Outcome>> {
        let mut command = self.project.command("ansible-playbook")?;
        command
            .arg(format!("--limit=@{}", self.names_file(hosts)?.display()))
            .arg(format!("--forks={}", self.parallel))
            .args(arguments);
        // The recap of the default callback is how we learn each host's result.
        command.envs([("ANSIBLE_STDOUT_CALLBACK", "default"), ("ANSIBLE_NOCOLOR", "1"), ("ANSIBLE_FORCE_COLOR", "0")]);
        let mut recap: HashMap<String, HashMap<String, usize>> = HashMap::new();
        let finished = self.local("ansible", command, hosts, |line| {
            let Some((host, counts)) = line.rsplit_once(" : ").filter(|(_, counts)| counts.starts_with("ok=")) else {
                return false;
            };
            let counts = counts.split_whitespace().filter_map(|pair| pair.split_once('='));
            recap.insert(
                host.trim().to_owned(),
                counts.filter_map(|(name, n)| Some((name.to_owned(), n.parse().ok()?))).collect(),
            );
            false
        })?;
        let tally = |host: &str, name: &str| recap.get(host).and_then(|counts| counts.get(name)).copied().unwrap_or(0);
        let judge = |host: &str| match (tally(host, "unreachable"), tally(host, "failed")) {
            (1.., _) => bail!("unreachable"),
            (_, failed @ 1..) => bail!("{} failed", count(failed, "task")),
            _ if recap.contains_key(host) => Ok(format!("{} changed", count(tally(host, "changed"), "task"))),
            _ if finished.success() => Ok("no play names it".to_owned()),
            _ => bail!("ansible-playbook did not reach it ({})", finished.complaint()),
        };
        let is_unexplained = !finished.success() && recap.keys().all(|host| judge(host).is_ok());
        let result = |host: &Host| {
            if is_unexplained {
                Err(error!("ansible-playbook failed with {}", finished.complaint()))
            } else {
                judge(&host.name)
            }
        };
        Ok(hosts.iter().map(|host| Outcome::reported(host, "ansible", result(host), self.report)).collect())
    }

    fn puppet(&self, hosts: &[&Host]) -> Result<Vec<Outcome>> {
        let session = Session::open(self.project, &[], true)?;
        let commit = !matches!(session.store, puppet::store::Store::PuppetDb(_));
        puppet::apply::Run { session: &session, noop: false, commit, parallel: self.parallel, report: self.report }
            .apply(hosts)
    }

    fn command(&self, words: &[String], hosts: &[&Host]) -> Result<Vec<Outcome>> {
        let mut command = self.project.command(&words[0])?;
        command.args(&words[1..]).env("TFLEET_HOSTS", names(hosts).trim_end());
        let finished = self.local("command", command, hosts, |_| false)?;
        if !finished.success() {
            bail!("`{}` failed with {}", words[0], finished.complaint());
        }
        Ok(hosts.iter().map(|host| Outcome::reported(host, "command", Ok(finished.ending()), self.report)).collect())
    }
}

fn names(hosts: &[&Host]) -> String {
    hosts.iter().flat_map(|host| [&host.name, "\n"]).collect()
}

/// Reads what salt-ssh returned for one host. A state function that worked returns a map of results.
fn judge_salt(returned: &Value, is_state: bool) -> Result<String> {
    let words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let one_line = |value: &Value| {
        text::printable(&words(value).split_whitespace().collect::<Vec<_>>().join(" "))
            .chars()
            .take(400)
            .collect::<String>()
    };
    if returned["retcode"].as_i64().is_some_and(|code| code != 0) || !returned["_error"].is_null() {
        let said = ["stderr", "stdout", "_error", "return"]
            .map(|key| &returned[key])
            .into_iter()
            .find(|said| !said.is_null() && *said != "");
        bail!("{}", one_line(said.unwrap_or(returned)));
    }
    let states: Vec<&Value> = returned
        .as_object()
        .into_iter()
        .flat_map(|map| map.values())
        .filter(|state| state.get("result").is_some())
        .collect();
    let failed: Vec<_> = states.iter().filter(|state| state["result"] == false).collect();
    match (failed.first(), returned) {
        (Some(first), _) => bail!(
            "{} failed: {}: {}",
            count(failed.len(), "state"),
            one_line(first.get("__id__").unwrap_or(&first["name"])),
            one_line(&first["comment"])
        ),
        (None, Value::Object(_)) if is_state => Ok(format!(
            "{} changed",
            count(states.iter().filter(|s| s["changes"].as_object().is_some_and(|c| !c.is_empty())).count(), "state")
        )),
        (None, Value::Bool(false)) => bail!("it returned false"),
        (None, Value::String(said)) if said.starts_with("ssh:") || said.starts_with("Permission denied") => {
            bail!("{}", one_line(returned))
        }
        (None, _) if is_state => bail!("{}", one_line(returned.get(0).unwrap_or(returned))),
        (None, _) => Ok("done".to_owned()),
    }
}
