//! The last lines of what the steps print and the screen does not show. A failure or a question brings them out.

use std::collections::{HashMap, VecDeque};

const MOST_LINES: usize = 10;

/// By the step, and then by the host. A program on this computer has none.
#[derive(Default)]
pub struct Withheld(HashMap<String, HashMap<Option<String>, VecDeque<String>>>);

impl Withheld {
    pub fn add(&mut self, host: Option<&str>, step: &str, line: &str) {
        let of_step = self.0.entry(step.to_owned()).or_default();
        let lines = of_step.entry(host.map(str::to_owned)).or_default();
        if lines.len() == MOST_LINES {
            lines.pop_front();
        }
        lines.push_back(line.to_owned());
    }

    pub fn take(&mut self, host: Option<&str>, step: &str) -> VecDeque<String> {
        let of_step = self.0.get_mut(step);
        of_step
            .and_then(|it| it.remove(&host.map(str::to_owned)))
            .unwrap_or_default()
    }

    /// A step that starts again runs its program anew.
    pub fn forget(&mut self, step: &str) {
        self.take(None, step);
    }

    pub fn has_had(&self, step: &str) -> bool {
        self.0.contains_key(step)
    }
}
