//! Selects hosts: Salt's matchers and compound expressions, Ansible's patterns, and users' own matchers.

mod compound;
mod evaluation;
mod index;
mod names;
mod nested;
mod nodegroup;
mod pattern;
mod reading;
mod regex;
mod registry;
mod rules;
mod target;
#[cfg(test)]
mod tests;
mod token;
mod user;

use tfleet_base::error::Result;
use tfleet_model::fleet::{Fleet, Host};

use self::evaluation::Evaluation;
pub use self::evaluation::Registry;
pub use self::pattern::may_match_pattern;
pub use self::reading::Reading;
pub use self::rules::RuleMatcher;
pub use self::target::{Explanation, Matches, Target};

impl Registry {
    /// Evaluates a target that the user typed.
    pub fn evaluate(&self, fleet: &Fleet, target: Target) -> Result<Matches> {
        Evaluation::new(fleet, self).evaluate(target)
    }

    /// Evaluates a target that is written down, in the settings or the state. It serves every environment, and a
    /// group with no member in this one does not exist here, so such a group matches nothing.
    pub fn evaluate_rule(&self, fleet: &Fleet, target: Target) -> Result<Matches> {
        RuleMatcher::new(self).evaluate(fleet, target)
    }

    pub fn explain(&self, fleet: &Fleet, target: Target, host: &Host) -> Result<Explanation> {
        let index = fleet
            .hosts
            .get_index_of(&host.name)
            .expect("the host is one of the fleet's");
        Evaluation::new(fleet, self).explain(target, format!("{} {}", target.matcher, target.expression), index)
    }

    /// Checks a target's form, with no fleet to look at and without running a user's matcher.
    pub fn check(&self, target: Target) -> Result<()> {
        self.evaluate_rule(&Fleet::default(), target)?;
        Ok(())
    }
}
