//! What this clone keeps of a rollout, for the run after it.

use tfleet_base::error::Result;
use tfleet_model::HostName;
use tfleet_rollout::{Action, Phase, Progress, RecordStore, Rollout};

use super::pinned::Pins;
use crate::receipt::ReceiptCache;

pub struct CloneRecords<'a> {
    pub cache: &'a ReceiptCache<'a>,
    /// Set for an `up` that rolls.
    pub pins: Option<Pins<'a>>,
}

impl RecordStore for CloneRecords<'_> {
    fn take_up(&mut self, hosts: &[HostName]) -> Result<()> {
        self.cache.take_up(hosts);
        self.cache.save()
    }

    fn queue(&mut self, hosts: &[HostName]) -> Result<()> {
        self.cache.queue(hosts);
        self.cache.save()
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
