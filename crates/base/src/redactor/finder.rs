//! Finds where a set of secrets stands in a text, in any of its encodings.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use serde_json::Number;

use super::encodings;

/// One or two characters are all over any log, and the masks would tell which they are.
const SHORTEST: usize = 3;
/// A shorter secret is hidden only where it is a whole word.
const SHORTEST_WITHIN_WORD: usize = 5;
/// Text of this length does not turn up by chance, as `} else` does in a script that is a secret.
pub const SHORTEST_DISTINCTIVE: usize = 6;
/// A mask for these would hide every yes and no that a tool prints.
const CONSTANTS: [&str; 5] = ["true", "false", "null", "none", "yes"];

#[derive(Default)]
pub struct Finder {
    pub secrets: BTreeSet<String>,
    spellings: BTreeSet<String>,
    /// `None` without any spelling.
    automaton: Option<AhoCorasick>,
}

impl Finder {
    pub fn new(secrets: BTreeSet<String>) -> Self {
        let spellings: BTreeSet<String> = secrets.iter().flat_map(|secret| spellings_of(secret)).collect();
        let automaton = AhoCorasick::builder()
            // Puppet makes lower-case tags of titles, and escapes have their digits in either case.
            .ascii_case_insensitive(true)
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(&spellings)
            .expect("a state within its limit has fewer bytes than the automaton can hold");
        Self {
            secrets,
            automaton: (!spellings.is_empty()).then_some(automaton),
            spellings,
        }
    }

    pub fn is_secret_number(&self, number: &Number) -> bool {
        self.spellings.contains(&number.to_string())
    }

    /// Where the secrets are, in order. Secrets that overlap make one range.
    pub fn ranges(&self, text: &str) -> Vec<Range<usize>> {
        let mut ranges: Vec<Range<usize>> = Vec::new();
        // Matches come in the order of their ends.
        for found in self.automaton.iter().flat_map(|it| it.find_overlapping_iter(text)) {
            let mut range = found.range();
            if range.len() < SHORTEST_WITHIN_WORD && !is_whole_word(text, &range) {
                continue;
            }
            while let Some(earlier) = ranges.pop_if(|earlier| earlier.end > range.start) {
                range.start = range.start.min(earlier.start);
            }
            ranges.push(range);
        }
        ranges
    }

    /// How much of a stream's start can be judged before more of it has come.
    pub fn safe_cut(&self, text: &str) -> usize {
        if text.ends_with('\n') {
            return text.len();
        }
        let cut = text.len() - self.unfinished_secret(text.as_bytes());
        let across = self.ranges(text).into_iter().find(|secret| secret.contains(&cut));
        across.map_or(cut, |secret| secret.start)
    }

    /// The length of the longest end of `text` that a secret starts with.
    fn unfinished_secret(&self, text: &[u8]) -> usize {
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
}

/// Output is hidden a line at a time, and tools trim what they quote.
fn spellings_of(secret: &str) -> Vec<String> {
    let trimmed = secret.trim();
    if trimmed.len() < SHORTEST || CONSTANTS.iter().any(|word| trimmed.eq_ignore_ascii_case(word)) {
        return Vec::new();
    }
    let mut spellings = vec![encodings::whole_base64(secret)];
    for line in trimmed.lines().map(str::trim) {
        if line == trimmed || line.len() >= SHORTEST_DISTINCTIVE {
            spellings.extend(encodings::escaped(line));
        }
    }
    let within = encodings::base64_within(secret).into_iter();
    spellings.extend(within.filter(|form| form.len() >= SHORTEST_DISTINCTIVE));
    spellings
}

/// An escape, such as `\n`, `%3D` or a colour, ends in a letter or a digit and starts no word.
fn is_whole_word(text: &str, range: &Range<usize>) -> bool {
    let (before, after) = (&text.as_bytes()[..range.start], &text.as_bytes()[range.end..]);
    let follows_escape = matches!(
        before,
        [.., b'\\', _] | [.., b'%', _, _] | [.., b'0'..=b'9' | b'[', b'm']
    );
    let starts_word = follows_escape || !before.last().is_some_and(u8::is_ascii_alphanumeric);
    starts_word && !after.first().is_some_and(u8::is_ascii_alphanumeric)
}
