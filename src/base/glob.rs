//! Python's `fnmatch`, which Salt and Ansible both use. The glob crates differ from it on `[^x]`, `{a,b}`,
//! backslashes and an unclosed `[`, and reject patterns that it accepts.

use std::ops::RangeInclusive;

pub struct Glob(Vec<Part>);

enum Part {
    Star,
    Char(char),
    Set { negated: bool, ranges: Vec<RangeInclusive<char>> },
}

impl Glob {
    pub fn new(pattern: &str) -> Self {
        let chars: Vec<char> = pattern.chars().collect();
        let last_bracket = chars.iter().rposition(|&c| c == ']').unwrap_or(0);
        let (mut parts, mut at) = (Vec::new(), 0);
        while let Some(&c) = chars.get(at) {
            at += 1;
            parts.push(match c {
                '*' => Part::Star,
                '?' => Part::Set { negated: true, ranges: Vec::new() },
                '[' if at < last_bracket => set(&chars[at..]).map_or(Part::Char(c), |(set, length)| {
                    at += length;
                    set
                }),
                _ => Part::Char(c),
            });
        }
        Self(parts)
    }

    pub fn matches(&self, mut text: &str) -> bool {
        let mut parts = self.0.as_slice();
        // Only the latest star ever needs to take more.
        let mut retry: Option<(&[Part], &str)> = None;
        loop {
            let mut chars = text.chars();
            match (parts, chars.next()) {
                ([Part::Star], _) | ([], None) => return true,
                ([Part::Star, rest @ ..], _) => (parts, retry) = (rest, Some((rest, text))),
                ([part, rest @ ..], Some(c)) if part.accepts(c) => (parts, text) = (rest, chars.as_str()),
                _ => {
                    let Some((after_star, taken)) = retry else { return false };
                    let Some(c) = taken.chars().next() else { return false };
                    (parts, text) = (after_star, &taken[c.len_utf8()..]);
                    retry = Some((parts, text));
                }
            }
        }
    }
}

impl Part {
    fn accepts(&self, c: char) -> bool {
        match self {
            Self::Star => true,
            Self::Char(own) => *own == c,
            Self::Set { negated, ranges } => ranges.iter().any(|range| range.contains(&c)) != *negated,
        }
    }
}

/// Reads what follows `[`, and gives its length with the `]`. A `]` that comes first is a member.
fn set(chars: &[char]) -> Option<(Part, usize)> {
    let negated = chars.first() == Some(&'!');
    let start = usize::from(negated);
    let end = start + 1 + chars.get(start + 1..)?.iter().position(|&c| c == ']')?;
    let (mut members, mut ranges) = (&chars[start..end], Vec::new());
    loop {
        let (range, rest) = match members {
            [low, '-', high, rest @ ..] => (*low..=*high, rest),
            [c, rest @ ..] => (*c..=*c, rest),
            [] => return Some((Part::Set { negated, ranges }, end + 1)),
        };
        ranges.push(range);
        members = rest;
    }
}
