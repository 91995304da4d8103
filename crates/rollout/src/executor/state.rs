//! What the executor has in hand while a rollout runs.

use tfleet_base::wording::first_few;
use tfleet_model::HostName;
use tfleet_model::outcome::{Outcome, Results};

use crate::effects::{Event, World};
use crate::next::StopReason;
use crate::observation::Observation;
use crate::progress::Progress;
use crate::rollout::Rollout;
use crate::schedule::Schedule;

/// What a host that the rollout never got to is reported under.
pub const ROLLOUT_STEP: &str = "rollout";

pub struct Execution<'a, 'w> {
    pub rollout: &'a Rollout,
    pub world: World<'w>,
    pub progress: Progress,
    pub seen: Observation,
    pub results: Results,
    /// The batches of machines, as far as they can be foreseen.
    pub expected: Schedule,
    /// How many of the lanes' jobs have started and not ended.
    pub running_jobs: usize,
}

impl<'a, 'w> Execution<'a, 'w> {
    pub fn new(rollout: &'a Rollout, seen: Observation, world: World<'w>) -> Self {
        Self {
            rollout,
            world,
            progress: Progress::default(),
            expected: Schedule::default(),
            seen,
            results: Results::default(),
            running_jobs: 0,
        }
    }

    /// A host that never answered stays failed.
    pub fn skip(&mut self, hosts: Vec<HostName>, reason: &StopReason) {
        let reason = reason.to_string();
        for host in hosts.into_iter().filter(|host| !self.progress.failed.contains(host)) {
            let skipped = Outcome::skipped(host, ROLLOUT_STEP, &reason);
            self.world.operator.report(Event::Skipped(&skipped));
            self.results.replace(skipped);
        }
    }

    pub fn report_turn(&self, hosts: &[HostName], are_out: bool) {
        let seen = &self.seen;
        self.world.operator.report(Event::Turn { hosts, are_out, seen });
    }

    pub fn note(&self, text: String) {
        self.world.operator.report(Event::Note(text));
    }

    pub fn warn(&self, text: String) {
        self.world.operator.report(Event::Warning(text));
    }
}

pub fn few<'a>(hosts: impl IntoIterator<Item = &'a HostName>) -> String {
    first_few(&Vec::from_iter(hosts.into_iter().map(HostName::as_str)))
}
