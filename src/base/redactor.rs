//! Hides secrets in text that other programs wrote, such as a compile error or a step's log.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use serde_json::{Map, Value};

use super::secret::MASK;

/// Shorter text, such as `80` or `true`, would be found all over a log.
const SHORTEST_SECRET: usize = 6;

pub struct Redactor {
    spellings: Vec<String>,
    finder: AhoCorasick,
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let mut spellings = BTreeSet::new();
        // Output is hidden a line at a time, and tools trim what they quote.
        for line in secrets.into_iter().flat_map(str::lines).map(str::trim) {
            if line.len() >= SHORTEST_SECRET {
                let in_json = Value::from(line).to_string();
                spellings.insert(in_json[1..in_json.len() - 1].to_owned());
                spellings.insert(line.to_owned());
            }
        }
        let finder = AhoCorasick::builder()
            // Puppet makes lower-case tags of titles.
            .ascii_case_insensitive(true)
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(&spellings)
            .expect("a state within its limit has fewer bytes than the automaton can hold");
        Self {
            spellings: spellings.into_iter().collect(),
            finder,
        }
    }

    pub fn finds_secret(&self, text: &str) -> bool {
        self.finder.is_match(text)
    }

    /// Whether a secret was made from `text`, as a login is from a password.
    pub fn is_part_of_secret(&self, text: &str) -> bool {
        text.len() >= SHORTEST_SECRET && self.spellings.iter().any(|secret| secret.contains(text))
    }

    /// Where the secrets are, in order. Secrets that overlap make one range.
    fn ranges(&self, text: &str) -> Vec<Range<usize>> {
        let mut ranges: Vec<Range<usize>> = Vec::new();
        // Matches come in the order of their ends.
        for found in self.finder.find_overlapping_iter(text) {
            let mut range = found.range();
            while let Some(earlier) = ranges.pop_if(|earlier| earlier.end > range.start) {
                range.start = range.start.min(earlier.start);
            }
            ranges.push(range);
        }
        ranges
    }

    pub fn text(&self, text: &str) -> String {
        let mut hidden = String::with_capacity(text.len());
        let mut copied = 0;
        for secret in self.ranges(text) {
            hidden += &text[copied..secret.start];
            hidden += MASK;
            copied = secret.end;
        }
        hidden + &text[copied..]
    }

    /// Hides the secrets in one more piece of a stream. The end of `held` that may start a secret stays there.
    pub fn piece(&self, held: &mut String, piece: &str) -> String {
        *held += piece;
        let mut cut = held.len() - self.unfinished_secret(held);
        if let Some(secret) = self.ranges(held).into_iter().find(|secret| secret.contains(&cut)) {
            cut = secret.start;
        }
        let shown = self.text(&held[..cut]);
        held.drain(..cut);
        shown
    }

    /// The length of the longest end of `text` that a secret starts with.
    fn unfinished_secret(&self, text: &str) -> usize {
        if text.ends_with('\n') {
            return 0;
        }
        let text = text.as_bytes();
        let mut longest = 0;
        for secret in &self.spellings {
            let most = text.len().min(secret.len() - 1);
            for length in (longest + 1..=most).rev() {
                if text[text.len() - length..].eq_ignore_ascii_case(&secret.as_bytes()[..length]) {
                    longest = length;
                    break;
                }
            }
        }
        longest
    }

    /// Hides the secrets in a value and its keys, and whatever Puppet wrapped as `Sensitive`.
    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Object(map) if map.get("__ptype").is_some_and(|kind| kind == "Sensitive") => *value = MASK.into(),
            Value::Object(map) => {
                for (key, mut item) in std::mem::take(map) {
                    self.value(&mut item);
                    insert_beside(map, &self.text(&key), item);
                }
            }
            Value::Array(list) => {
                for item in list {
                    self.value(item);
                }
            }
            _ => {}
        }
    }
}

/// Keys that differ only in their secrets get a number, so that none is lost.
pub fn insert_beside(map: &mut Map<String, Value>, key: &str, item: Value) {
    let mut unique = key.to_owned();
    let mut number = 1;
    while map.contains_key(&unique) {
        number += 1;
        unique = format!("{key} #{number}");
    }
    map.insert(unique, item);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::base::testing::seeded;

    #[test]
    fn secrets_that_overlap_leave_no_part_showing() {
        assert_eq!(
            Redactor::new(["abcdefgh", "efghijkl", "cdefgh"]).text("<abcdefghijkl>"),
            "<(sensitive)>"
        );
    }

    #[test]
    fn a_secret_is_found_as_json_quotes_it_and_in_another_case() {
        let redactor = Redactor::new([r#"Pass"wo\rd"#]);
        assert_eq!(redactor.text(r#"Pass\"wo\\rd, pass"wo\rd"#), "(sensitive), (sensitive)");
    }

    #[test]
    fn each_line_of_a_secret_is_hidden_and_short_text_is_not() {
        let redactor = Redactor::new(["  first line\nsecond\n", "short"]);
        assert_eq!(
            redactor.text("second, first line, short"),
            "(sensitive), (sensitive), short"
        );
    }

    #[test]
    fn keys_that_differ_only_in_their_secrets_stay_apart() {
        let mut value = json!({"A[secret1]": 1, "A[secret2]": 2});
        Redactor::new(["secret1", "secret2"]).value(&mut value);
        assert_eq!(value, json!({"A[(sensitive)]": 1, "A[(sensitive)] #2": 2}));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_stream_is_hidden_as_the_whole_text_is_wherever_it_is_cut(
            secrets in vec("[aé]{6,8}", 1..3),
            pieces in vec("[aéA]{0,9}", 0..8),
        ) {
            let redactor = Redactor::new(secrets.iter().map(String::as_str));
            let mut held = String::new();
            let mut shown = String::new();
            for piece in pieces.iter().map(String::as_str).chain(["\n"]) {
                shown += &redactor.piece(&mut held, piece);
            }
            prop_assert_eq!(shown, redactor.text(&(pieces.concat() + "\n")));
        }
    }

    #[test]
    fn a_value_is_hidden_at_any_depth_and_so_is_what_puppet_wrapped() {
        let mut value = json!([{"a": ["x secret1"]}, {"__ptype": "Sensitive", "__pvalue": 1}, {"__ptype": "Binary"}]);
        Redactor::new(["secret1"]).value(&mut value);
        assert_eq!(
            value,
            json!([{"a": ["x (sensitive)"]}, "(sensitive)", {"__ptype": "Binary"}])
        );
    }

    #[test]
    fn only_a_long_part_of_a_secret_counts_as_one() {
        let redactor = Redactor::new(["root:hunter22"]);
        assert!(redactor.is_part_of_secret("hunter22"));
        assert!(!redactor.is_part_of_secret("root") && !redactor.is_part_of_secret("another"));
    }
}
