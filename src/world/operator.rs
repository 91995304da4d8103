//! Passes the engine's events on to the screen and the log, and Ctrl-C on to the engine.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use tfleet_base::clock::in_seconds;
use tfleet_process as process;
use tfleet_rollout::{BudgetHealth, Operator, Shortage};
use tfleet_tools::tool::events::{Event, Report};

const BETWEEN_REMINDERS: Duration = Duration::from_secs(30);

pub struct Console<'a> {
    report: Report<'a>,
    /// How long each shortage had lasted when the user was last told of it.
    reminders: RefCell<HashMap<String, Duration>>,
}

impl<'a> Console<'a> {
    pub fn new(report: Report<'a>) -> Self {
        Self {
            report,
            reminders: RefCell::default(),
        }
    }

    fn remind(&self, shortage: &Shortage, waited: Duration, limit: Duration) {
        let (text, mut reminders) = (shortage.to_string(), self.reminders.borrow_mut());
        if reminders
            .get(&text)
            .is_none_or(|&then| waited < then || waited >= then + BETWEEN_REMINDERS)
        {
            log::info!("waiting, {} of {}: {text}", in_seconds(waited), in_seconds(limit));
            reminders.insert(text, waited);
        }
    }
}

impl Operator for Console<'_> {
    fn has_interrupted(&self) -> bool {
        process::interrupted()
    }

    fn despite_interrupt(&self, work: &mut dyn FnMut()) {
        process::despite_interrupt(work);
    }

    fn report(&self, event: tfleet_rollout::Event) {
        match event {
            tfleet_rollout::Event::Batch { number, batches, names } => (self.report)(Event::Batch {
                number,
                batches,
                hosts: names,
            }),
            tfleet_rollout::Event::Turn { hosts, are_out, seen } => {
                for (host, health) in BudgetHealth::of_each(hosts, are_out, seen) {
                    let health = &health.to_string();
                    (self.report)(Event::BudgetHealth { host, health });
                }
            }
            tfleet_rollout::Event::Applying(hosts) => (self.report)(Event::Applying(hosts)),
            tfleet_rollout::Event::Applied => (self.report)(Event::Applied),
            tfleet_rollout::Event::Waiting {
                shortage,
                waited,
                limit,
            } => self.remind(shortage, waited, limit),
            tfleet_rollout::Event::Skipped(outcome) => (self.report)(Event::of_outcome(outcome)),
            tfleet_rollout::Event::Note(text) => log::info!("{text}"),
            tfleet_rollout::Event::Warning(text) => log::warn!("{text}"),
        }
    }
}
