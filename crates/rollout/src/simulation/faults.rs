//! What goes wrong in a run, apart from a kill.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use tfleet_model::HostName;

use super::terraform::Id;
use super::world::Fleet;

/// Effects and Terraform's operations count from 1, each through the whole run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Faults {
    /// From this effect on, this machine does not answer.
    pub dies: Option<(usize, Id)>,
    /// From this effect on, this machine fails its health checks.
    pub sickens: Option<(usize, Id)>,
    /// Whether the steps make it well again.
    pub is_curable: bool,
    pub steps_fail_on: BTreeSet<HostName>,
    pub drain_fails_on: Option<HostName>,
    /// Its `before-destroy` step fails.
    pub guard_refuses: Option<HostName>,
    /// If that operation creates, it leaves a tainted object.
    pub apply_fails_at: Option<usize>,
    /// The effect ends in an error, as with a backend or a disk that is down.
    pub error_at: Option<usize>,
    pub interrupt_at: Option<usize>,
    /// Somebody gives the network another version in the code, which the confirmed plan does not hold.
    pub edit_at: Option<usize>,
    /// After this effect, the store of the team's record does not answer for so long.
    pub store_is_down: Option<(usize, Duration)>,
    /// After this effect, the computer sleeps for so long.
    pub sleeps: Option<(usize, Duration)>,
    /// After this effect, somebody runs `unlock`.
    pub unlocked_at: Option<usize>,
}

impl Faults {
    pub fn random(rng: &mut Rng, fleet: &Fleet) -> Self {
        let mut faults = Self::default();
        for _ in 0..rng.usize(0..=2) {
            let latest = if rng.bool() { 25 } else { 150 };
            let effect = rng.usize(1..=latest);
            let (host, machine) = rng.choice(fleet.clone()).unzip();
            faults.is_curable = rng.bool();
            match rng.usize(0..12) {
                0 => faults.dies = machine.map(|machine| (0, machine)),
                1 => faults.dies = machine.map(|machine| (effect, machine)),
                2 => faults.steps_fail_on.extend(host),
                3 => faults.drain_fails_on = host,
                4 => faults.apply_fails_at = Some(rng.usize(1..=12)),
                5 => faults.error_at = Some(effect),
                6 => faults.interrupt_at = Some(effect),
                7 => faults.edit_at = Some(effect),
                8 => faults.guard_refuses = host,
                9 => faults.sickens = machine.map(|machine| (effect, machine)),
                _ => faults.sickens = machine.map(|machine| (0, machine)),
            }
        }
        let (effect, length) = (rng.usize(1..=60), Duration::from_secs(rng.u64(1..=150)));
        match rng.usize(0..8) {
            0 => faults.store_is_down = Some((effect, length)),
            1 => faults.sleeps = Some((effect, length)),
            2 => faults.unlocked_at = Some(effect),
            // It wakes up without a network.
            3 => (faults.sleeps, faults.store_is_down) = (Some((effect, length)), Some((effect, length / 2))),
            _ => {}
        }
        faults
    }
}
