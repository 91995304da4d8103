//! One run, as the team's record has it from its beginning to its end.

use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock};

use serde_json::{Map, Value};
use tfleet_base::clock::Moment;
use tfleet_base::error::Result;
use tfleet_base::parallel::lock;
use tfleet_config::Project;
use tfleet_model::HostName;
use tfleet_model::outcome::Status;
use tfleet_tools::tool::diff::HostAction;
use tfleet_tools::tool::events::Event;

use super::head::{Head, OpenRollout};
use super::history::{self, HostResult, Run, RunResult};
use super::identity;
use super::locks::Locks;
use super::revision::{Code, Deployment};
use super::variables::Variables;
use crate::steps::step::WAIT_STEP;

/// What the command line says of a run.
#[derive(Clone, Default)]
pub struct RunRequest {
    /// Those after `tfleet`.
    pub words: Vec<String>,
    pub allows_older: bool,
}

/// A run is in the history only from [`Self::begin`] on, so one that is refused or declined leaves no trace.
pub struct TeamRun<'a> {
    pub locks: &'a Locks<'a>,
    project: &'a Project,
    request: RunRequest,
    /// Set for a rollback, whose code is that of this run.
    going_back_to: Option<&'a Run>,
    code: OnceLock<Code>,
    id: OnceLock<u64>,
    seen: Mutex<Seen>,
}

/// What the run's events have told.
#[derive(Default)]
struct Seen {
    leaving: Vec<HostName>,
    is_applied: bool,
    has_ended: bool,
    failed_steps: BTreeSet<String>,
    /// All of the plan's, with the secret ones.
    variables: Map<String, Value>,
}

impl RunRequest {
    /// Until there is a plan, any variable may be a secret.
    pub fn command(&self) -> String {
        identity::command_line(&self.words, |_| false)
    }
}

impl<'a> TeamRun<'a> {
    pub fn new(project: &'a Project, locks: &'a Locks<'a>, request: RunRequest) -> Self {
        Self {
            locks,
            project,
            request,
            going_back_to: None,
            code: OnceLock::new(),
            id: OnceLock::new(),
            seen: Mutex::default(),
        }
    }

    pub fn going_back_to(self, good: &'a Run) -> Self {
        let untracked = good.deployment.iter().flat_map(|it| it.untracked.clone()).collect();
        let code = Code {
            commit: good.commit.clone(),
            has_edits: false,
            untracked,
        };
        Self {
            going_back_to: Some(good),
            code: code.into(),
            ..self
        }
    }

    /// Set for a rollback.
    pub fn goes_back_to(&self) -> Option<u64> {
        self.going_back_to.map(|run| run.id)
    }

    /// Takes both locks.
    pub fn lock(&self) -> Result<()> {
        self.locks.lock_clone()?;
        self.locks.take_lease()
    }

    /// For a run that will bring its code to hosts.
    pub fn refuse_older_code(&self) -> Result<()> {
        let Some(run) = self.head(|head| head.deployed.clone()).flatten() else {
            return Ok(());
        };
        let origin = format!("which {} deployed in run {} at {}", run.by, run.id, run.started_at);
        self.refuse_code_without(run.commit.as_deref(), &origin)
    }

    /// The same for a commit that only a host tells of, as after a run under `--offline`.
    pub fn refuse_code_without(&self, commit: Option<&str>, origin: &str) -> Result<()> {
        if self.request.allows_older || self.going_back_to.is_some() {
            return Ok(());
        }
        self.code().refuse_if_older(self.project, commit, origin)
    }

    /// Some host is not up to date with its revision.
    pub fn note_as_partial(&self) {
        self.note_on_run(|run| run.deployment.iter_mut().for_each(|it| it.is_whole = false));
    }

    pub fn open_rollout(&self) -> Option<OpenRollout> {
        self.head(|head| head.open.clone()).flatten()
    }

    /// `None` until it has begun.
    pub fn id(&self) -> Option<u64> {
        self.id.get().copied()
    }

    /// Its commit, and whether the files differ from that.
    pub fn commit(&self) -> (Option<String>, bool) {
        (self.code().commit.clone(), self.code().is_dirty())
    }

    /// For a run that brings no code to hosts.
    pub fn begin(&self) -> Result<()> {
        self.record_beginning(self.request.command(), None, None)
    }

    /// For one that does, without Terraform.
    pub fn begin_deployment(&self) -> Result<()> {
        let variables = self
            .head(|head| head.deployed.as_ref()?.deployment.as_ref()?.variables.clone())
            .flatten();
        let is_applied = self.open_rollout().is_none_or(|open| open.is_applied);
        let deployment = self.deployment(variables, is_applied);
        self.record_beginning(self.request.command(), Some(deployment), None)
    }

    /// `all` are the plan's variables, of which the record gets only `variables`.
    pub fn begin_apply(
        &self,
        open: OpenRollout,
        variables: Variables,
        all: Map<String, Value>,
        is_whole: bool,
    ) -> Result<()> {
        lock(&self.seen).variables = all;
        let command = identity::command_line(&self.request.words, |name| variables.values.contains_key(name));
        let deployment = self.deployment(Some(variables), is_whole);
        self.record_beginning(command, Some(deployment), Some(open))
    }

    /// After a `down` of everything, nothing is deployed.
    pub fn forget_deployment(&self) {
        self.note(|head| (head.deployed, head.open) = (None, None));
    }

    pub fn hear(&self, event: &Event) {
        match *event {
            Event::Plan { hosts, .. } => {
                let leaving = hosts.iter().filter(|it| it.action == HostAction::Destroy);
                lock(&self.seen).leaving = leaving.map(|it| it.host.into()).collect();
            }
            Event::Applied => lock(&self.seen).is_applied = true,
            Event::Host {
                host,
                status: Status::Failed,
                ..
            } => self.note_host(host, HostResult::Failed),
            Event::Host {
                host,
                step,
                status: Status::Running | Status::Ok,
                ..
            } if step != WAIT_STEP => self.note_host(host, HostResult::Unfinished),
            Event::Summary { hosts } => {
                for last in hosts.iter().map(|it| &it.last) {
                    lock(&self.seen)
                        .failed_steps
                        .extend(last.has_failed().then(|| last.step.clone()));
                    self.note_host(
                        &last.host,
                        match last.status {
                            Status::Running => HostResult::Unfinished,
                            Status::Ok => HostResult::Ok,
                            Status::Failed => HostResult::Failed,
                            Status::Skipped => HostResult::Skipped,
                        },
                    );
                }
            }
            _ => {}
        }
    }

    pub fn note_host(&self, host: &str, result: HostResult) {
        self.note_on_run(|run| run.hosts.extend([(host.into(), result)]));
    }

    pub fn has_failed_at(&self, is_step: impl Fn(&str) -> bool) -> bool {
        lock(&self.seen).failed_steps.iter().any(|step| is_step(step))
    }

    /// Those of its plan, with the secret ones. `None` if it has applied none.
    pub fn applied_variables(&self) -> Option<Map<String, Value>> {
        let is_apply =
            self.id().is_some() && self.head(|head| head.open.as_ref().map(|it| it.run)).flatten() == self.id();
        is_apply.then(|| lock(&self.seen).variables.clone())
    }

    /// For a run that another follows under the same lease.
    pub fn store(&self) -> Result<()> {
        self.locks.keeper().map_or(Ok(()), |keeper| keeper.store())
    }

    /// Only the first call counts. It is stored as the lease is given up. A lost lease takes the place of whatever else
    /// has gone wrong.
    pub fn end(&self, result: Result<()>) -> Result<()> {
        if let Some(loss) = self.locks.keeper().and_then(|keeper| keeper.loss()) {
            return Err(loss);
        }
        let seen = &mut *lock(&self.seen);
        if std::mem::replace(&mut seen.has_ended, true) {
            return result;
        }
        self.note_on_run(|run| {
            run.ended_at = Some(Moment::now().max(run.started_at));
            run.result = if result.is_ok() {
                RunResult::Ok
            } else {
                RunResult::Failed
            };
            for host in run
                .hosts
                .values_mut()
                .filter(|it| result.is_ok() && **it == HostResult::Unfinished)
            {
                *host = HostResult::Ok;
            }
            let destroyed = seen.leaving.iter().filter(|_| seen.is_applied);
            run.hosts
                .extend(destroyed.map(|host| (host.clone(), HostResult::Destroyed)));
        });
        self.note(
            |head| match head.open.as_mut().filter(|open| Some(open.run) == self.id()) {
                Some(_) if result.is_ok() => head.open = None,
                // Whoever repeats a `-replace` that was wholly done wants yet another machine.
                Some(open) if seen.is_applied => (open.is_applied, open.replaced) = (true, Default::default()),
                _ => {}
            },
        );
        result
    }

    fn code(&self) -> &Code {
        self.code.get_or_init(|| Code::of(self.project))
    }

    fn deployment(&self, variables: Option<Variables>, is_whole: bool) -> Deployment {
        let Code {
            has_edits, untracked, ..
        } = self.code().clone();
        Deployment {
            has_edits,
            untracked,
            variables,
            is_whole,
            rolled_back_to: self.goes_back_to(),
        }
    }

    fn record_beginning(
        &self,
        command: String,
        deployment: Option<Deployment>,
        open: Option<OpenRollout>,
    ) -> Result<()> {
        let (Some(record), Some(keeper)) = (self.locks.record(), self.locks.keeper()) else {
            return Ok(());
        };
        let (earlier, by) = keeper.head(|head| (head.latest.clone(), head.holder.as_ref().map(|it| it.by.clone())));
        let (commit, dirty) = self.commit();
        tfleet_process::lease::confirm()?;
        if let Some(earlier) = &earlier {
            history::add(record, earlier)?;
        }
        let run = Run {
            id: *self.id.get_or_init(|| earlier.map_or(1, |it| it.id + 1)),
            command,
            by: by.unwrap_or_default(),
            commit,
            dirty,
            started_at: Moment::now(),
            ended_at: None,
            result: RunResult::Running,
            hosts: Default::default(),
            deployment,
        };
        keeper.note(|head| {
            if let Some(open) = open {
                head.open = Some(OpenRollout { run: run.id, ..open });
            }
            if let Some(holder) = &mut head.holder {
                holder.command.clone_from(&run.command);
            }
            if run.deployment.is_some() {
                head.deployed = Some(run.clone());
            }
            head.latest = Some(run);
        });
        keeper.store()
    }

    fn head<T>(&self, read: impl FnOnce(&Head) -> T) -> Option<T> {
        Some(self.locks.keeper()?.head(read))
    }

    fn note(&self, change: impl FnOnce(&mut Head)) {
        if let Some(keeper) = self.locks.keeper() {
            keeper.note(change);
        }
    }

    fn note_on_run(&self, change: impl FnOnce(&mut Run)) {
        self.note(|head| {
            head.latest
                .as_mut()
                .filter(|run| Some(run.id) == self.id())
                .map_or((), change)
        });
    }
}
