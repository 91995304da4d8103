//! What the project's own matchers say to the terms in its top files. A master cannot run them, so this is published.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use fancy_regex::Regex;
use serde::{Deserialize, Serialize};
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::Target;
use tfleet_model::fleet;

use crate::salt::adapter::{Letters, own_matchers};

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct OwnMatchers {
    letters: Letters,
    /// By the matcher, the delimiter and the expression, with spaces between.
    verdicts: BTreeMap<String, Verdict>,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(untagged)]
enum Verdict {
    Hosts(Vec<String>),
    /// It fails the minions that come to the term, which may just as well stand in a comment.
    Error(String),
}

impl OwnMatchers {
    /// `texts` are those that may hold a target. Only a minion can render them, so their terms are taken as written.
    pub fn of<'a>(project: &Project, loaded: &Loaded, texts: impl Iterator<Item = &'a str>) -> Self {
        let letters = own_matchers(project, &loaded.registry);
        let mut verdicts = BTreeMap::new();
        let texts = texts.take_while(|_| !letters.is_empty());
        for [matcher, delimiter, expression] in BTreeSet::from_iter(texts.flat_map(|text| terms_in(text, &letters))) {
            let target = Target {
                matcher,
                expression,
                delimiter,
            };
            let verdict = match loaded.registry.evaluate_rule(&loaded.fleet, target) {
                Ok(matched) => {
                    let names = fleet::names(&matched.sorted(&loaded.fleet));
                    Verdict::Hosts(names.into_iter().map(str::to_owned).collect())
                }
                Err(error) => Verdict::Error(error.message),
            };
            verdicts.insert(format!("{matcher} {delimiter} {expression}"), verdict);
        }
        Self { letters, verdicts }
    }
}

/// The matcher, the delimiter and the expression of each.
fn terms_in<'a>(text: &'a str, letters: &'a Letters) -> Vec<[&'a str; 3]> {
    const KEY: &str = r#"^\s*(?:'([^']*)'|"([^"]*)"|([^\s#'"{-].*?))\s*:(?:\s|$)"#;
    const MATCH: &str = r#"\bmatch['"]?\s*:\s*['"]?([\w-]+)"#;
    static PATTERNS: LazyLock<[Regex; 2]> =
        LazyLock::new(|| [KEY, MATCH].map(|it| Regex::new(it).expect("it is a valid regex")));
    let first_group = |pattern: &Regex, line: &'a str| {
        let found = pattern.captures(line).ok()??;
        Some(found.iter().skip(1).flatten().next()?.as_str())
    };
    let (mut terms, mut target) = (Vec::new(), "");
    for line in text.trim_start_matches('\u{feff}').lines() {
        if let Some(key) = first_group(&PATTERNS[0], line) {
            target = key;
            terms.extend(key.split_whitespace().filter_map(|word| prefixed(word, letters)));
        }
        if let Some(matcher) = first_group(&PATTERNS[1], line).filter(|it| letters.contains_key(*it)) {
            terms.push([matcher, ":", target]);
        }
    }
    terms
}

fn prefixed<'a>(word: &'a str, letters: &'a Letters) -> Option<[&'a str; 3]> {
    let (prefix, expression) = word.split_once('@')?;
    let (matcher, delimiter) = letters
        .iter()
        .find_map(|(matcher, letter)| Some((matcher, prefix.strip_prefix((*letter)?)?)))?;
    let delimiter = if delimiter.is_empty() { ":" } else { delimiter };
    (delimiter.chars().count() == 1).then_some([matcher, delimiter, expression])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tfleet_base::testing::seeded;

    use super::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_term_is_found_however_the_top_file_is_written(
            expression in "[a-z0-9][a-z0-9:*.]{0,8}[a-z]", quote in "['\"]?", end in "\r?\n",
        ) {
            let letters = Letters::from([("cpus".to_owned(), Some('C'))]);
            let top = format!(
                "base:\n  {quote}web* and not C|@{expression}{quote}: [a]\n  {quote}{expression}{quote}:\n    - b\n    \
                 - match: {quote}cpus{quote}\n  'G@a:b': [{{match: grain}}]\n"
            ).replace('\n', &end);
            prop_assert_eq!(terms_in(&top, &letters), [["cpus", "|", &expression], ["cpus", ":", &expression]]);
        }
    }
}
