//! What the team's record keeps of a rollout, for the run after it.

use tfleet_base::error::Result;
use tfleet_model::HostName;
use tfleet_rollout::{Action, Phase, Progress, RecordStore, Rollout};

use super::pinned::Pins;
use crate::receipt::RecordedReceipts;

pub struct TeamRecords<'a> {
    pub recorded: &'a RecordedReceipts<'a>,
    /// Set for a command that applies a plan.
    pub pins: Option<Pins<'a>>,
}

impl RecordStore for TeamRecords<'_> {
    fn confirm_lease(&mut self) -> Result<()> {
        tfleet_process::lease::confirm()
    }

    fn take_up(&mut self, hosts: &[HostName]) -> Result<()> {
        self.recorded.take_up(hosts);
        self.recorded.save()
    }

    fn queue(&mut self, hosts: &[HostName]) -> Result<()> {
        self.recorded.queue(hosts);
        self.recorded.save()
    }

    fn save(&mut self, rollout: &Rollout, progress: &Progress) -> Result<()> {
        let Some(pins) = &mut self.pins else { return Ok(()) };
        match (&progress.in_flight, progress.phase) {
            (Some(Action::Apply { .. }), _) => pins.store(),
            (None, Phase::Applied) => pins.advance(rollout, progress),
            _ => Ok(()),
        }
    }
}
