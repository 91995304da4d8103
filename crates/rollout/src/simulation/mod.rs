//! Runs the engine against a model of Terraform and of the hosts, and holds it to its promises.
//!
//! A seed makes a [`Scenario`]: a fleet, a change, a command and some faults. The run keeps a copy of the world before
//! and after each effect, and between the parts of one. Each copy is what a kill at that moment would leave, and the
//! same command is run again from it, with the team's record and without it.

mod command;
mod effects;
mod faults;
mod hosts;
mod lease;
mod project;
mod promises;
mod run;
mod scenario;
mod terraform;
#[cfg(test)]
mod tests;
mod transcript;
mod world;

use self::faults::Faults;
use self::run::Run;
pub use self::scenario::Scenario;
pub use self::transcript::{PlanCall, Transcript};
use crate::rollout::{Scope, Work};

impl Scenario {
    /// Returns how many runs it has resumed after a kill. It panics at the first promise that is broken.
    pub fn simulate(&self) -> usize {
        let first = Run::new(self, self.start.clone(), &self.faults, "the first run".to_owned()).keeping_history();
        let first = command::run(first);
        if self.faults == Faults::default() {
            first.require_success();
        }

        let mut resumed = 0;
        for (effects, left) in &first.history {
            for (record, world) in [("with", left.clone()), ("without", left.without_record())] {
                let name = format!("the run {record} the record after a kill at effect {effects}");
                command::run(Run::new(self, world, &Faults::default(), name)).require_success();
                resumed += 1;
            }
            // The manual says that this finishes the work too.
            if self.command.work == Work::Steps(Scope::All)
                && !left.record.queued.is_empty()
                && !first.applies_in_stages
            {
                let name = format!("`--changed` after a kill at effect {effects}");
                let faults = Faults::default();
                let mut run = Run::new(self, left.clone(), &faults, name);
                run.work = Work::Steps(Scope::Changed);
                command::run(run).require_success();
                resumed += 1;
            }
        }

        let name = "a second try with the same faults".to_owned();
        let second = command::run(Run::new(self, first.world, &self.faults, name));
        let name = "a third try without faults".to_owned();
        command::run(Run::new(self, second.world, &Faults::default(), name)).require_success();
        resumed
    }

    /// With its faults, and no kill.
    pub fn run_once(&self) {
        command::run(Run::new(
            self,
            self.start.clone(),
            &self.faults,
            "the only run".to_owned(),
        ));
    }

    /// Of a run without faults. `None` unless it applies a change to an existing fleet in stages.
    pub fn transcript(&self) -> Option<Transcript> {
        let faults = Faults::default();
        let run =
            command::run(Run::new(self, self.start.clone(), &faults, "the only run".to_owned()).keeping_history());
        run.require_success();
        (!run.plan_calls.is_empty() && run.failure.is_none()).then(|| Transcript {
            earlier_code: self.earlier_code.to_hcl(),
            code: self.start.code.to_hcl(),
            graph: self.start.code.graph(),
            calls: run.plan_calls,
        })
    }
}
