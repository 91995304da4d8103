//! The lease in the fake world: a store that fails, a holder that sleeps, and a second clone that keeps trying.

use std::time::Duration;

use tfleet_base::bail;
use tfleet_base::clock::Moment;
use tfleet_base::error::Result;

use super::command;
use super::faults::Faults;
use super::run::Run;
use crate::lease::{Lease, LeaseAge, LeaseDuty};

const TIME_OF_EFFECT: Duration = Duration::from_secs(3);

/// The store's side and the holder's. Times are since the lease was taken.
#[derive(Default)]
pub struct FakeLease {
    now: Duration,
    stored: Option<Lease>,
    store_is_down_until: Duration,
    renewed: Duration,
    checked: Duration,
    /// The holder knows that it has lost it.
    pub is_lost: bool,
    /// The second clone has had its run.
    pub was_taken_over: bool,
}

impl FakeLease {
    pub fn taken() -> Self {
        Self {
            stored: Some(lease_at(Duration::ZERO)),
            ..Self::default()
        }
    }

    fn is_store_down(&self) -> bool {
        self.now < self.store_is_down_until
    }

    /// What the holder does on its thread, and before it starts anything.
    pub fn confirm(&mut self) -> Result<()> {
        let age = LeaseAge {
            renewal: self.now - self.renewed,
            check: self.now - self.checked,
        };
        match age.duty() {
            LeaseDuty::None => {}
            _ if self.is_store_down() => {
                (self.checked, self.is_lost) = (self.now, self.is_lost || !age.outlasts_outage())
            }
            _ if self.stored.is_none() => self.is_lost = true,
            LeaseDuty::Check => self.checked = self.now,
            LeaseDuty::Renew => {
                (self.stored, self.renewed, self.checked) = (Some(lease_at(self.now)), self.now, self.now)
            }
        }
        if self.is_lost {
            bail!("the lease is lost");
        }
        Ok(())
    }

    /// For a write to the record.
    pub fn await_store(&mut self) -> Result<()> {
        while self.is_store_down() {
            self.now += TIME_OF_EFFECT;
            self.confirm()?;
        }
        Ok(())
    }
}

fn lease_at(time: Duration) -> Lease {
    Lease {
        token: String::new(),
        renewed_at: Moment::from_unix(time),
    }
}

impl Run<'_> {
    /// Follows each effect. The second clone runs the same command as soon as it can have the lease.
    pub fn let_time_pass(&mut self) {
        let (faults, lease) = (self.faults, &mut self.lease);
        let length_now = |fault: Option<(usize, Duration)>| {
            fault
                .filter(|&(effect, _)| effect == self.effects)
                .unwrap_or_default()
                .1
        };
        lease.now += TIME_OF_EFFECT + length_now(faults.sleeps);
        lease.store_is_down_until = lease
            .store_is_down_until
            .max(lease.now + length_now(faults.store_is_down));
        if faults.unlocked_at == Some(self.effects) && !lease.is_store_down() {
            lease.stored = None;
        }
        let is_free = lease
            .stored
            .as_ref()
            .is_none_or(|it| it.time_left(Moment::from_unix(lease.now)).is_zero());
        // The store may be down for the holder alone, as when its network is.
        if is_free && !std::mem::replace(&mut lease.was_taken_over, true) {
            lease.stored = None;
            let (name, faults) = (
                format!("the run in a second clone, from effect {} on", self.effects),
                Faults::default(),
            );
            let second = command::run(Run::new(self.scenario, self.world.clone(), &faults, name));
            second.require_success();
            self.world = second.world;
        }
    }
}
