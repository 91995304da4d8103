//! The document of the team's record that has the lease, and so can be changed only by the lease's holder.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tfleet_base::clock::Moment;
use tfleet_base::files::Record;
use tfleet_model::ResourceAddress;
use tfleet_rollout::Lease;
use tfleet_tools::tool::notifications::Notification;

use super::history::{Run, RunResult};

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Head {
    pub holder: Option<Holder>,
    /// The run that began last. The next one moves it into the history.
    pub latest: Option<Run>,
    /// The last run that brought code to the hosts, without their results.
    pub deployed: Option<Run>,
    pub open: Option<OpenRollout>,
    /// Ansible's handlers that are still due, by the name of their file in a clone.
    pub notified: BTreeMap<String, Vec<Notification>>,
    /// That of the key which all the documents have. It is empty if they are not encrypted.
    pub key_name: String,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Holder {
    pub lease: Lease,
    pub by: String,
    /// The login, the computer, the folder and the process.
    pub place: String,
    pub since: Moment,
    pub command: String,
    pub process_lock: ProcessLock,
}

/// A file that the holder's process keeps locked. On its own computer that shows at once whether it is still there.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct ProcessLock {
    pub path: PathBuf,
    /// Tells the file from a copy of it.
    pub inode: u64,
    /// The one that its programs keep locked, which may take longer to end.
    pub of_programs: PathBuf,
}

/// An `up` that has begun, and has not passed.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct OpenRollout {
    /// The last run that worked on it.
    pub run: u64,
    /// A fingerprint of the file that it began with.
    pub saved_plan: Option<String>,
    /// The objects that `-replace` named, each with the fingerprint that it had.
    pub replaced: BTreeMap<ResourceAddress, Option<String>>,
    /// The same for all that it creates. It is kept only under `strict`, which lets their hosts show a first key.
    pub created: BTreeMap<ResourceAddress, Option<String>>,
    /// Terraform has applied all of it.
    pub is_applied: bool,
}

impl Record for Head {}

impl Head {
    pub const NAME: &str = "head";

    /// For a lease that has ended without its holder.
    pub fn dismiss_holder(&mut self) {
        let Some(holder) = self.holder.take() else { return };
        if let Some(run) = self.latest.as_mut().filter(|run| run.ended_at.is_none()) {
            (run.result, run.ended_at) = (RunResult::Killed, Some(holder.lease.renewed_at.max(run.started_at)));
        }
    }

    pub fn is_held_by(&self, token: &str) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.lease.token == token)
    }
}

impl Holder {
    /// `now` is by the store's clock.
    pub fn has_ended(&self, now: Moment) -> bool {
        self.lease.time_left(now).is_zero() || self.process_lock.is_abandoned()
    }
}

impl ProcessLock {
    /// For a run that has ended, if it was on this computer.
    pub fn await_programs(&self) -> tfleet_base::error::Result<()> {
        if self.is_abandoned() && self.of_programs.exists() {
            tfleet_process::Lock::wait(&self.of_programs, "a program that an earlier run started")?;
        }
        Ok(())
    }

    /// False on any other computer, which has no such file.
    pub fn is_abandoned(&self) -> bool {
        let Ok(file) = std::fs::File::open(&self.path) else {
            return false;
        };
        file.metadata().is_ok_and(|it| it.ino() == self.inode) && file.try_lock_shared().is_ok()
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} holds the lock for `{}`, since {}, from {}",
            self.by, self.command, self.since, self.place
        )
    }
}
