//! Python's `fnmatch`, which Salt and Ansible both use. The glob crates differ from it on `[^x]`, `{a,b}`,
//! backslashes and an unclosed `[`, and reject patterns that it accepts.

use std::ops::RangeInclusive;

const WILDCARDS: [char; 3] = ['*', '?', '['];

pub struct Glob(Vec<Element>);

enum Element {
    Star,
    Char(char),
    Set {
        negated: bool,
        ranges: Vec<RangeInclusive<char>>,
    },
}

impl Glob {
    pub fn new(pattern: &str) -> Self {
        let chars: Vec<char> = pattern.chars().collect();
        // Without this, a pattern of many `[` would be searched to its end for each.
        let last_bracket = chars.iter().rposition(|&c| c == ']').unwrap_or(0);
        let mut elements = Vec::new();
        let mut at = 0;
        while let Some(&c) = chars.get(at) {
            at += 1;
            if c == '['
                && at < last_bracket
                && let Some((set, length)) = parse_set(&chars[at..])
            {
                elements.push(set);
                at += length;
                continue;
            }
            elements.push(match c {
                '*' => Element::Star,
                '?' => Element::Set {
                    negated: true,
                    ranges: Vec::new(),
                },
                _ => Element::Char(c),
            });
        }
        Self(elements)
    }

    /// Whether a text is a pattern, and not a plain name.
    pub fn has_wildcards(text: &str) -> bool {
        text.contains(WILDCARDS)
    }

    /// What comes before a pattern's first wildcard.
    pub fn plain_start(pattern: &str) -> &str {
        &pattern[..pattern.find(WILDCARDS).unwrap_or(pattern.len())]
    }

    pub fn matches_in_any_case(pattern: &str, text: &str) -> bool {
        Self::new(&pattern.to_lowercase()).matches(&text.to_lowercase())
    }

    pub fn matches(&self, mut text: &str) -> bool {
        let mut elements = self.0.as_slice();
        // What follows the latest star, and the text that the star has left. No earlier star ever needs to take more.
        let mut after_star: Option<(&[Element], &str)> = None;
        loop {
            let mut chars = text.chars();
            match (elements, chars.next()) {
                ([Element::Star], _) | ([], None) => return true,
                ([Element::Star, rest @ ..], _) => {
                    elements = rest;
                    after_star = Some((elements, text));
                }
                ([element, rest @ ..], Some(c)) if element.accepts(c) => {
                    elements = rest;
                    text = chars.as_str();
                }
                _ => {
                    // Let the star take one more character, and try again from there.
                    let Some((rest, left)) = after_star else { return false };
                    let Some(taken) = left.chars().next() else { return false };
                    elements = rest;
                    text = &left[taken.len_utf8()..];
                    after_star = Some((elements, text));
                }
            }
        }
    }
}

impl Element {
    fn accepts(&self, c: char) -> bool {
        match self {
            Self::Star => true,
            Self::Char(own) => *own == c,
            Self::Set { negated, ranges } => ranges.iter().any(|range| range.contains(&c)) != *negated,
        }
    }
}

/// Reads what follows `[`, and gives its length with the `]`. A `]` that comes first is a member.
fn parse_set(chars: &[char]) -> Option<(Element, usize)> {
    let negated = chars.first() == Some(&'!');
    let start = if negated { 1 } else { 0 };
    let end = (start + 1..chars.len()).find(|&at| chars[at] == ']')?;
    let mut members = &chars[start..end];
    let mut ranges = Vec::new();
    loop {
        match members {
            [low, '-', high, rest @ ..] => {
                ranges.push(*low..=*high);
                members = rest;
            }
            [c, rest @ ..] => {
                ranges.push(*c..=*c);
                members = rest;
            }
            [] => return Some((Element::Set { negated, ranges }, end + 1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, text: &str) -> bool {
        Glob::new(pattern).matches(text)
    }

    #[test]
    fn a_star_gives_back_what_the_rest_needs() {
        assert!(matches("*ab*c", "aabébc"));
        assert!(!matches("*ab*c", "aabcb"));
    }

    #[test]
    fn only_an_exclamation_mark_negates_a_set() {
        assert!(matches("[!a-c]", "d") && !matches("[!a-c]", "b"));
        assert!(matches("[^a]", "^") && !matches("[^a]", "b"));
    }

    #[test]
    fn a_bracket_that_comes_first_in_a_set_or_is_never_closed_is_itself() {
        assert!(matches("[]a]", "]"));
        assert!(matches("web[1", "web[1"));
    }
}
