//! Passes the engine's events on to the screen and the log, and Ctrl-C on to the engine.

use tfleet_process as process;
use tfleet_rollout::Operator;
use tfleet_tools::tool::events::{Event, Report};

pub struct Console<'a>(pub Report<'a>);

impl Operator for Console<'_> {
    fn has_interrupted(&self) -> bool {
        process::interrupted()
    }

    fn report(&self, event: tfleet_rollout::Event) {
        match event {
            tfleet_rollout::Event::Batch { number, batches, names } => (self.0)(Event::Batch {
                number,
                batches,
                hosts: names,
            }),
            tfleet_rollout::Event::Applied => (self.0)(Event::Applied),
            tfleet_rollout::Event::Skipped(outcome) => (self.0)(Event::of_outcome(outcome)),
            tfleet_rollout::Event::Note(text) => log::info!("{text}"),
            tfleet_rollout::Event::Warning(text) => log::warn!("{text}"),
        }
    }
}
