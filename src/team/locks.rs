//! The two locks of a command that changes hosts: that of the clone's own files, and the team's lease.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tfleet_base::clock::{Moment, in_seconds};
use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_base::files::Scratch;
use tfleet_base::{bail, digest, error};
use tfleet_config::{CHECKOUT_DIR, Project};
use tfleet_inventory::load::team::{SharedFleet, TeamRecord};
use tfleet_process::{self as process, DeferInterrupts, Lock};
use tfleet_rollout::Lease;
use tfleet_tools::exports::FACTS_DOCUMENT;
use tfleet_tools::tool::SCRATCH;
use tfleet_tools::tool::notifications::NotifiedFiles;

use super::head::{Head, Holder, ProcessLock};
use super::keeper::{Claim, Keeper};
use super::{history, identity};
use crate::receipt::RECEIPTS_DOCUMENT;
use crate::terraform::change::PLAN_FOLDER;

const BETWEEN_TRIES: Duration = Duration::from_secs(1);

/// Each is taken when it is first asked for, and given up with this value.
pub struct Locks<'a> {
    project: &'a Project,
    /// As the team is told of it.
    command: &'a str,
    /// Until when another run is waited for.
    deadline: Instant,
    of_team: OnceLock<TeamLock>,
    of_clone: OnceLock<Lock>,
}

/// Its fields end in this order.
struct TeamLock {
    record: Arc<TeamRecord>,
    /// `None` under the lease of the run that has started this tfleet.
    keeper: Option<Keeper>,
    _process_lock: OwnProcessLock,
    _deferred: DeferInterrupts,
}

struct OwnProcessLock {
    path: PathBuf,
    _lock: Lock,
}

impl<'a> Locks<'a> {
    pub fn new(project: &'a Project, command: &'a str, timeout: Duration) -> Self {
        Self {
            project,
            command,
            deadline: Instant::now() + timeout,
            of_team: OnceLock::new(),
            of_clone: OnceLock::new(),
        }
    }

    /// For a command that runs steps or plans. It waits for the programs of a run that was killed here.
    pub fn lock_clone(&self) -> Result<()> {
        if self.of_clone.get().is_some() {
            return Ok(());
        }
        let (project, file) = (self.project, self.project.private_for_writing("up.lock")?);
        let lock = self.wait_for(|| {
            let taken = Lock::take(&file, "tfleet command that changes hosts");
            Ok(taken.map_err(|error| self.refusal_by_holder().unwrap_or(error)))
        })?;
        Lock::wait(&project.programs_lock(), "a program that an earlier run started")?;
        for folder in [PLAN_FOLDER, SCRATCH, CHECKOUT_DIR] {
            Scratch::remove(&project.private(folder))?;
        }
        self.of_clone.get_or_init(|| lock);
        Ok(())
    }

    pub fn take_lease(&self) -> Result<()> {
        if self.of_team.get().is_some() {
            return Ok(());
        }
        // Ctrl-C must not end tfleet before the lease is given up.
        let _deferred = DeferInterrupts::start()?;
        let taken = match TeamRecord::of(self.project).and_then(|record| self.take_lease_in(record)) {
            Err(error) if error.kind == ErrorKind::Unreachable && self.project.flags().offline => {
                log::warn!(
                    "{}. Under --offline this run goes on, unseen and unchecked by other clones",
                    error.message
                );
                self.take_lease_in(TeamRecord::of_clone(self.project)?)
            }
            Err(error) if error.kind == ErrorKind::Unreachable && self.project.flags().overrides.could_go_offline => {
                Err(error
                    .further_hint("to act on the cached state, with no lock, pass --offline or set TFLEET_OFFLINE=1"))
            }
            taken => taken,
        }?;
        self.of_team.get_or_init(|| taken);
        self.encrypt_as_configured()
    }

    /// Once the lease is taken.
    pub fn record(&self) -> Option<&Arc<TeamRecord>> {
        self.of_team.get().map(|lock| &lock.record)
    }

    pub(super) fn keeper(&self) -> Option<&Keeper> {
        self.of_team.get()?.keeper.as_ref()
    }

    fn take_lease_in(&self, record: TeamRecord) -> Result<TeamLock> {
        let (record, token) = (Arc::new(record), digest::random_token()?);
        let path = std::path::absolute(self.project.private_for_writing(&format!("leases/{token}"))?)?;
        let process_lock = OwnProcessLock {
            _lock: Lock::wait(&path, "nobody")?,
            path: path.clone(),
        };
        let mut own = Holder {
            lease: Lease {
                token,
                renewed_at: Moment::now(),
            },
            by: identity::who(self.project),
            place: identity::place(self.project),
            since: Moment::now(),
            command: self.command.to_owned(),
            process_lock: ProcessLock {
                inode: fs_err::metadata(&path)?.ino(),
                path,
                of_programs: self.project.programs_lock(),
            },
        };
        let keeper = self.wait_for(|| {
            own.since = Moment::now();
            Ok(match Keeper::claim(&record, &own, &NotifiedFiles::of(self.project)?)? {
                Claim::Taken(keeper) => Ok(Some(keeper)),
                Claim::Inherited => Ok(None),
                Claim::Refused(holder, time_left) => Err(refusal(&holder, time_left)),
            })
        })?;
        Ok(TeamLock {
            record,
            keeper,
            _process_lock: process_lock,
            _deferred: DeferInterrupts::start()?,
        })
    }

    /// The inner error of `attempt` is a refusal, which may pass.
    fn wait_for<T>(&self, mut attempt: impl FnMut() -> Result<Result<T>>) -> Result<T> {
        let mut told_of = String::new();
        loop {
            let (refusal, time_left) = match attempt()? {
                Ok(taken) => return Ok(taken),
                Err(refusal) => (refusal, self.deadline.saturating_duration_since(Instant::now())),
            };
            if time_left.is_zero() {
                return Err(refusal);
            }
            if told_of != refusal.message {
                log::info!(
                    "waiting for up to {}: {}",
                    in_seconds(time_left + BETWEEN_TRIES / 2),
                    refusal.message
                );
                told_of = refusal.message;
            }
            process::sleep_until(Instant::now() + BETWEEN_TRIES.min(time_left));
            process::stop_if_interrupted()?;
        }
    }

    /// The clone's lock knows only a process id.
    fn refusal_by_holder(&self) -> Option<Error> {
        let record = TeamRecord::of(self.project).ok()?;
        let holder = record.read::<Head>(Head::NAME).ok()?.0.holder?;
        let now = record.now().ok().filter(|&now| !holder.has_ended(now))?;
        Some(refusal(&holder, holder.lease.time_left(now)))
    }

    /// After the state's encryption has changed, the documents that no run would write again must follow too.
    fn encrypt_as_configured(&self) -> Result<()> {
        let (Some(record), Some(keeper)) = (self.record(), self.keeper()) else {
            return Ok(());
        };
        let key_name = record.key_name()?;
        if keeper.head(|head| head.key_name == key_name) {
            return Ok(());
        }
        let fixed = [SharedFleet::NAME, RECEIPTS_DOCUMENT, FACTS_DOCUMENT].map(str::to_owned);
        for name in fixed.into_iter().chain(history::all_page_names()) {
            record.encrypt_anew(&name)?;
        }
        keeper.note(|head| head.key_name = key_name);
        keeper.store()
    }
}

impl Drop for OwnProcessLock {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

fn refusal(holder: &Holder, time_left: Duration) -> Error {
    error!("{holder}";
        "wait for it with --lock-timeout. If that run is dead, its lock ends within {}, or now with `tfleet unlock`",
        in_seconds(Lease::TERM.min(time_left + Duration::from_secs(1))))
}

/// Ends the lease of whoever holds it, once `confirm` has passed. Returns that holder.
pub fn unlock(project: &Project, confirm: impl FnOnce(&Holder) -> Result<()>) -> Result<Option<Holder>> {
    let record = TeamRecord::of(project)?;
    let Some(holder) = record.read::<Head>(Head::NAME)?.0.holder else {
        return Ok(None);
    };
    confirm(&holder)?;
    record.update(Head::NAME, |head: &mut Head| {
        if let Some(other) = head.holder.as_ref().filter(|it| it.lease.token != holder.lease.token) {
            bail!("that run has ended, and now {other}"; "that lock was left as it is");
        }
        let was_held = head.holder.is_some();
        head.dismiss_holder();
        Ok(was_held)
    })?;
    Ok(Some(holder))
}
