//! What our callback plugin saw of a playbook run, and what that proves about each host.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use serde::Deserialize;
use tfleet_base::bail;
use tfleet_base::clock::Moment;
use tfleet_base::error::Result;
use tfleet_base::wording::{count, first_few};
use tfleet_model::fleet::{Fleet, Host};
use tfleet_model::outcome::Effect;

use super::limit::LOCALHOST;

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum CallbackEvent {
    Playbook {
        playbooks: usize,
        plays: usize,
    },
    Inventory {
        hosts: HashSet<String>,
        within_limit: HashSet<String>,
    },
    Play {
        name: String,
        hosts: HashSet<String>,
    },
    Batch {
        hosts: Vec<String>,
    },
    Task(TaskResult),
    Failure(TaskFailure),
    /// The host's tasks have together taken the step's `timeout`.
    Timeout {
        host: String,
        task: String,
    },
    /// Too many hosts failed for `max_fail_percentage`.
    Halt,
    /// A `vars_prompt` that nobody could answer.
    Unanswered {
        name: String,
    },
    /// The hosts that a play is for, within the limit or not.
    Pattern {
        hosts: HashSet<String>,
    },
    /// A playbook has no task for any host, within the limit or not.
    Idle,
    Stats {
        hosts: BTreeMap<String, Tally>,
        cut_off: HashSet<String>,
        is_dry_run: bool,
    },
}

/// How one task ended on one host.
#[derive(Deserialize)]
pub struct TaskResult {
    pub host: String,
    task: String,
    status: String,
    effect: Effect,
    message: String,
    unix_milliseconds: u64,
}

impl TaskResult {
    pub fn time(&self) -> Moment {
        Moment::from_unix(Duration::from_millis(self.unix_milliseconds))
    }

    pub fn describe(&self) -> String {
        let text = format!("{}: {}: {}", self.status, self.task, self.message);
        text.trim_end_matches([':', ' ', '\n']).to_owned()
    }
}

#[derive(Deserialize)]
struct TaskFailure {
    host: String,
    task: String,
    message: String,
    /// The task fails every host of its play with it, as under `any_errors_fatal` or `run_once`.
    stops_play: bool,
}

#[derive(Deserialize)]
struct Tally {
    changed: usize,
    failures: usize,
    unreachable: usize,
}

#[derive(Default)]
pub struct Results {
    playbooks: usize,
    finished_playbooks: usize,
    plays: usize,
    started_plays: usize,
    last_play: String,
    /// The hosts of the last play that no batch has taken up yet.
    waiting: HashSet<String>,
    known: HashSet<String>,
    within_limit: HashSet<String>,
    /// A rescued failure is among these too, and only the tally tells it apart.
    failures: HashMap<String, Vec<TaskFailure>>,
    pub tasks: Vec<TaskResult>,
    tasks_at_timeout: HashMap<String, String>,
    has_halted: bool,
    pub unanswered_prompt: Option<String>,
    tallies: BTreeMap<String, Tally>,
    /// The hosts that their last task did not reach, even if the playbook ignores that.
    cut_off: HashSet<String>,
    is_dry_run: bool,
    idle_playbooks: usize,
    /// The hosts of any play, within the limit or not.
    addressed: HashSet<String>,
    has_play_for_nobody: bool,
    effects: HashMap<String, Effect>,
}

impl Results {
    pub fn parse(events: &str) -> Result<Self> {
        let mut results = Self::default();
        for line in events.lines() {
            results.add(serde_json::from_str(line)?);
        }
        Ok(results)
    }

    fn add(&mut self, event: CallbackEvent) {
        match event {
            CallbackEvent::Playbook { playbooks, plays } => {
                self.playbooks = playbooks;
                self.plays += plays;
            }
            CallbackEvent::Inventory { hosts, within_limit } => {
                self.known.extend(hosts);
                self.within_limit.extend(within_limit);
            }
            CallbackEvent::Play { name, hosts } => {
                self.started_plays += 1;
                self.last_play = name;
                self.waiting = hosts;
            }
            CallbackEvent::Batch { hosts } => {
                for host in &hosts {
                    self.waiting.remove(host);
                }
            }
            CallbackEvent::Failure(failure) => self.failures.entry(failure.host.clone()).or_default().push(failure),
            CallbackEvent::Task(task) => {
                let effect = self.effects.entry(task.host.clone()).or_insert(Effect::Nothing);
                *effect = task.effect.max(*effect);
                self.tasks.push(task);
            }
            CallbackEvent::Pattern { hosts } => {
                self.has_play_for_nobody |= hosts.is_empty();
                self.addressed.extend(hosts);
            }
            CallbackEvent::Idle => self.idle_playbooks += 1,
            CallbackEvent::Timeout { host, task } => {
                self.tasks_at_timeout.entry(host).or_insert(task);
            }
            CallbackEvent::Halt => self.has_halted = true,
            CallbackEvent::Unanswered { name } => self.unanswered_prompt = Some(name),
            CallbackEvent::Stats {
                hosts,
                cut_off,
                is_dry_run,
            } => {
                self.cut_off = cut_off;
                self.is_dry_run = is_dry_run;
                self.finished_playbooks += 1;
                self.tallies = hosts;
            }
        }
    }

    /// Whether Ansible came to the end of a playbook, and so counted each host's tasks.
    fn has_tallies(&self) -> bool {
        self.finished_playbooks > 0
    }

    pub fn has_run_every_playbook(&self) -> bool {
        self.has_tallies() && self.finished_playbooks == self.playbooks
    }

    /// Every host on which a task failed, whether or not it is one of the fleet's.
    pub fn failed_hosts(&self) -> impl Iterator<Item = &str> {
        let failed = self
            .tallies
            .iter()
            .filter(|(_, tally)| tally.failures + tally.unreachable > 0);
        failed.map(|(host, _)| host.as_str())
    }

    /// The task in which the host ran out of time, even if the playbook ignores or rescues that.
    pub fn task_at_timeout(&self, host: &str) -> Option<&str> {
        self.tasks_at_timeout.get(host).map(String::as_str)
    }

    pub fn is_within_limit(&self, host: &str) -> bool {
        self.within_limit.contains(host)
    }

    pub fn is_in_inventory(&self, host: &str) -> bool {
        self.known.contains(host)
    }

    /// Why hosts with no failure of their own may have work left. Ansible counts nothing for what it never started.
    pub fn why_cut_short(&self) -> Option<String> {
        let first_failed = self.failed_hosts().next()?;
        let fatal = self.failed_hosts().find(|host| self.has_stopped_its_play(host));
        let has_work_left =
            !self.has_run_every_playbook() || self.started_plays < self.plays || !self.waiting.is_empty();
        if fatal.is_none() && !has_work_left && !self.has_halted {
            return None;
        }
        Some(format!(
            "Ansible stopped in the play `{}`, after {} failed",
            self.last_play,
            fatal.unwrap_or(first_failed)
        ))
    }

    /// A play on this computer usually prepares something for the plays after it.
    fn has_stopped_its_play(&self, host: &str) -> bool {
        host == LOCALHOST
            || self
                .failures
                .get(host)
                .is_some_and(|failures| failures.iter().any(|it| it.stops_play))
    }

    pub fn effect_on(&self, host: &str) -> Effect {
        self.effects.get(host).copied().unwrap_or(Effect::Nothing)
    }

    /// What to check if the run could have done nothing on any of a step's hosts, within its limit or not. Plays that
    /// are all for this computer or for another inventory are meant so.
    pub fn why_idle(&self, steps_hosts: &[&Host], fleet: &Fleet) -> Option<&'static str> {
        let is_for_none = !steps_hosts.iter().any(|host| self.addressed.contains(&*host.name));
        let is_meant_for_fleet = self.has_play_for_nobody || self.addressed.iter().any(|name| fleet.has_host(name));
        if !self.has_run_every_playbook() || self.started_plays < self.plays {
            None
        } else if is_for_none && is_meant_for_fleet {
            Some("check the plays' `hosts`")
        } else {
            (self.idle_playbooks == self.playbooks).then_some("check the tags and the task that its arguments name")
        }
    }

    /// The tasks that a dry run would change.
    pub fn pending_on(&self, host: &str) -> Vec<&str> {
        let changed = self
            .tasks
            .iter()
            .filter(|it| self.is_dry_run && it.host == host && it.status == "changed");
        changed.map(|it| it.task.as_str()).collect()
    }

    /// How the host's own tasks went.
    pub fn of_host(&self, host: &str) -> Result<String> {
        let Some(tally) = self.tallies.get(host) else {
            return Ok("no play has a task for it".to_owned());
        };
        let last = self.failures.get(host).and_then(|failures| failures.last());
        let cause = last
            .map(|failure| format!(": {}: {}", failure.task, failure.message))
            .unwrap_or_default();
        let cause = cause.trim_end_matches([':', ' ', '\n']);
        if tally.unreachable > 0 || self.cut_off.contains(host) {
            bail!("unreachable{cause}");
        }
        if tally.failures > 0 {
            bail!("{} failed{cause}", count(tally.failures, "task"));
        }
        if !self.is_dry_run {
            return Ok(format!("{} changed", count(tally.changed, "task")));
        }
        let names = self.pending_on(host);
        let detail = format!("{} would change", count(tally.changed, "task"));
        if names.is_empty() {
            return Ok(detail);
        }
        Ok(format!("{detail} ({})", first_few(&names)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// One playbook of `plays` plays, in whose first `db` fails a task. `more` comes before the stats.
    fn after_a_failure(plays: usize, more: &[Value]) -> Results {
        let tally = |failures| json!({"changed": 1, "failures": failures, "unreachable": 0});
        let start = [
            json!({"event": "playbook", "playbooks": 1, "plays": plays}),
            json!({"event": "play", "name": "first", "hosts": ["db", "web"]}),
            json!({"event": "batch", "hosts": ["db"]}),
            json!({"event": "failure", "host": "db", "task": "migrate", "message": "no", "stops_play": false}),
        ];
        let hosts = json!({"db": tally(1), "web": tally(0)});
        let stats = json!({"event": "stats", "hosts": hosts, "cut_off": [], "is_dry_run": false});
        let lines: Vec<String> = start.iter().chain(more).chain([&stats]).map(Value::to_string).collect();
        Results::parse(&lines.join("\n")).unwrap()
    }

    fn web_starts() -> Value {
        json!({"event": "batch", "hosts": ["web"]})
    }

    fn fatal_failure(host: &str) -> Value {
        json!({"event": "failure", "host": host, "task": "t", "message": "", "stops_play": true})
    }

    #[test]
    fn a_failure_that_stops_nothing_is_that_hosts_alone() {
        let results = after_a_failure(1, &[web_starts()]);
        assert_eq!(results.why_cut_short(), None);
        assert_eq!(results.of_host("web").unwrap(), "1 task changed");
        assert_eq!(results.of_host("db").unwrap_err().message, "1 task failed: migrate: no");
    }

    #[test]
    fn a_play_that_never_started_cuts_the_run_short() {
        let why = after_a_failure(2, &[web_starts()]).why_cut_short();
        assert_eq!(why.unwrap(), "Ansible stopped in the play `first`, after db failed");
    }

    #[test]
    fn a_batch_that_never_started_cuts_the_run_short() {
        assert!(after_a_failure(1, &[]).why_cut_short().is_some());
    }

    #[test]
    fn a_playbook_that_never_started_cuts_the_run_short() {
        let two_playbooks = json!({"event": "playbook", "playbooks": 2, "plays": 0});
        assert!(
            after_a_failure(1, &[web_starts(), two_playbooks])
                .why_cut_short()
                .is_some()
        );
    }

    #[test]
    fn too_many_failures_cut_the_run_short() {
        assert!(
            after_a_failure(1, &[web_starts(), json!({"event": "halt"})])
                .why_cut_short()
                .is_some()
        );
    }

    #[test]
    fn a_fatal_failure_cuts_the_run_short_unless_it_was_rescued() {
        assert!(
            after_a_failure(1, &[web_starts(), fatal_failure("db")])
                .why_cut_short()
                .is_some()
        );
        assert_eq!(
            after_a_failure(1, &[web_starts(), fatal_failure("web")]).why_cut_short(),
            None
        );
    }

    fn only_host(tally: Value, cut_off: &[&str], is_dry_run: bool) -> Results {
        let stats = json!({"event": "stats", "hosts": {"web": tally}, "cut_off": cut_off, "is_dry_run": is_dry_run});
        Results::parse(&stats.to_string()).unwrap()
    }

    #[test]
    fn an_unreachable_host_has_failed() {
        let results = only_host(json!({"changed": 0, "failures": 0, "unreachable": 1}), &[], false);
        assert_eq!(Vec::from_iter(results.failed_hosts()), ["web"]);
        assert_eq!(results.of_host("web").unwrap_err().message, "unreachable");
    }

    #[test]
    fn a_host_whose_loss_the_playbook_ignores_has_still_not_finished() {
        let results = only_host(json!({"changed": 0, "failures": 0, "unreachable": 0}), &["web"], false);
        assert_eq!(results.of_host("web").unwrap_err().message, "unreachable");
    }

    #[test]
    fn a_dry_run_is_not_reported_as_a_change() {
        let results = only_host(json!({"changed": 2, "failures": 0, "unreachable": 0}), &[], true);
        assert_eq!(results.of_host("web").unwrap(), "2 tasks would change");
    }

    #[test]
    fn a_run_that_reported_nothing_has_not_run_every_playbook() {
        assert!(!Results::parse("").unwrap().has_run_every_playbook());
    }

    #[test]
    fn the_inventory_and_the_limit_are_told_apart() {
        let inventory = json!({"event": "inventory", "hosts": ["db", "web"], "within_limit": ["db"]});
        let results = Results::parse(&inventory.to_string()).unwrap();
        assert!(results.is_in_inventory("web") && !results.is_in_inventory("other"));
        assert!(results.is_within_limit("db") && !results.is_within_limit("web"));
    }

    #[test]
    fn a_failure_on_this_computer_cuts_the_run_short() {
        let run = |host: &str| {
            let hosts = json!({host: {"changed": 0, "failures": 1, "unreachable": 0}});
            let playbook = json!({"event": "playbook", "playbooks": 1, "plays": 0});
            let stats = json!({"event": "stats", "hosts": hosts, "cut_off": [], "is_dry_run": false});
            Results::parse(&format!("{playbook}\n{stats}")).unwrap()
        };
        assert!(run("localhost").why_cut_short().is_some());
        assert_eq!(run("web").why_cut_short(), None);
    }
}
