//! Evaluates the many targets that are written down for one fleet.

use tfleet_base::error::Result;
use tfleet_model::fleet::Fleet;

use super::index::Index;
use super::target::{Matches, Target};
use super::{Evaluation, Registry};

/// Building an index costs about as much as this many rules that look at every host.
const RULES_WITHOUT_INDEX: usize = 8;

/// A fleet may have a rule for each host. With an index, each rule costs only as much as the hosts that it matches.
///
/// Between two rules the fleet's groups may change, but not its hosts or their facts.
pub struct RuleMatcher<'a> {
    registry: &'a Registry,
    index: Index,
    rules: usize,
}

impl<'a> RuleMatcher<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        Self {
            registry,
            index: Index::default(),
            rules: 0,
        }
    }

    /// See [`Registry::evaluate_rule`].
    pub fn evaluate(&mut self, fleet: &Fleet, target: Target) -> Result<Matches> {
        self.rules += 1;
        let mut scope = Evaluation::new(fleet, self.registry);
        scope.allows_absent_groups = true;
        if self.rules > RULES_WITHOUT_INDEX {
            scope.index = Some(&self.index);
        }
        scope.evaluate(target)
    }

    /// Some host now has another value for this var.
    pub fn forget_var(&mut self, key: &str) {
        self.index.forget_var(key);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};
    use tfleet_base::testing::seeded;
    use tfleet_model::fleet::testing::{host, layers, merge};

    use super::*;

    const WORD: &str = "(a|A|ab|b|1|true|none|Σ|aΣ|aΣb|a:b|)";

    fn value() -> impl Strategy<Value = Value> {
        let others = prop::sample::select(vec![json!(1), json!(true), Value::Null]);
        let plain = prop_oneof![3 => WORD.prop_map(Value::from), 1 => others];
        plain.prop_recursive(3, 8, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec((WORD, inner), 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    fn target() -> impl Strategy<Value = String> {
        let term = r"([GI]@k:((a|A|ab|b|0|\*):){0,2}(a|A|ab|b|1|true|none|Σ|aΣ|\{|\{\}|\[\]|)[*?]?|h1?[*?]?)";
        prop::collection::vec(term, 1..3).prop_map(|terms| terms.join(" and "))
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_index_changes_no_match(
            values in prop::collection::vec(value(), 12),
            targets in prop::collection::vec(target(), 4 * RULES_WITHOUT_INDEX),
        ) {
            let mut hosts = Vec::new();
            for (number, value) in values.into_iter().enumerate() {
                let mut host = host(&format!("h{number}"), &[]);
                host.facts = layers(json!({"k": value}), 50);
                host.vars = host.facts.clone();
                hosts.push(host);
            }
            let fleet = merge(hosts, Vec::new()).unwrap();
            let registry = Registry::built_in();
            let mut matcher = RuleMatcher::new(&registry);
            for target in &targets {
                let indexed = matcher.evaluate(&fleet, Target::guess(target)).unwrap();
                let scanned = registry.evaluate(&fleet, Target::guess(target)).unwrap();
                prop_assert_eq!(indexed.hosts, scanned.hosts, "{}", target);
            }
        }
    }
}
