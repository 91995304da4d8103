//! Python's `re.match`: anchored at the start only, with look-around and back-references.

use fancy_regex::{Expr, RegexBuilder};
use tfleet_base::error::{Error, Result};
use tfleet_base::{error, limits};

pub struct Regex(fancy_regex::Regex);

impl Regex {
    pub fn new(pattern: &str) -> Result<Self> {
        Self::build(pattern, |builder| builder.build())
    }

    pub fn ignoring_case(pattern: &str) -> Result<Self> {
        Self::build(pattern, |builder| builder.case_insensitive(true).build())
    }

    fn build(pattern: &str, finish: fn(&mut RegexBuilder) -> fancy_regex::Result<fancy_regex::Regex>) -> Result<Self> {
        let pattern = from_python(pattern);
        // Checked bare first, since `a)(b` would be sound inside our brackets.
        Expr::parse_tree(&pattern).map_err(invalid)?;
        let mut builder = RegexBuilder::new(&format!(r"\A(?:{pattern})"));
        builder
            .backtrack_limit(limits::REGEX_STEPS)
            .delegate_size_limit(limits::REGEX_BYTES);
        finish(&mut builder).map(Self).map_err(invalid)
    }

    pub fn matches(&self, text: &str) -> Result<bool> {
        self.0.is_match(text).map_err(|error| {
            let limit = limits::REGEX_STEPS;
            error!("the regex takes more than the limit of {limit} steps on one value"; "simplify it").caused_by(error)
        })
    }
}

fn invalid(error: fancy_regex::Error) -> Error {
    error!("the regex is invalid or past the limit on its size: {error}";
        "write a Python regular expression; `.*` stands for any text")
    .caused_by(error)
}

/// Respells what Python reads differently: `\Z`, `\<`, `\>`, `{,n}`, and `[`, `&` and `~` inside a set.
fn from_python(pattern: &str) -> String {
    let mut out = String::with_capacity(pattern.len());
    let mut chars = pattern.chars().peekable();
    let mut in_set = false;
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next() {
                Some('Z') => out.push_str(r"\z"),
                Some(angle @ ('<' | '>')) => out.push(angle),
                Some(other) => out.extend(['\\', other]),
                None => out.push('\\'),
            },
            '[' | '&' | '~' if in_set => out.extend(['\\', c]),
            '[' => {
                in_set = true;
                out.push(c);
                if chars.next_if_eq(&'^').is_some() {
                    out.push('^');
                }
                // A `]` that comes first is a member.
                if chars.next_if_eq(&']').is_some() {
                    out.push_str(r"\]");
                }
            }
            '{' if !in_set && chars.peek() == Some(&',') => out.push_str("{0"),
            ']' => {
                in_set = false;
                out.push(c);
            }
            _ => out.push(c),
        }
    }
    out
}
