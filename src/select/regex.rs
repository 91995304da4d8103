//! Python's `re.match`: anchored at the start only, with look-around and back-references.

use fancy_regex::{Expr, RegexBuilder};

use crate::base::error::{Result, error};
use crate::base::limits;

pub struct Regex(fancy_regex::Regex);

impl Regex {
    pub fn new(pattern: &str, ignore_case: bool) -> Result<Self> {
        let pattern = from_python(pattern);
        // Checked bare first, since `a)(b` would be sound inside our brackets.
        let built = Expr::parse_tree(&pattern).and_then(|_| {
            RegexBuilder::new(&format!(r"\A(?:{pattern})"))
                .case_insensitive(ignore_case)
                .backtrack_limit(limits::REGEX_STEPS)
                .delegate_size_limit(limits::REGEX_BYTES)
                .build()
        });
        built.map(Self).map_err(|fault| {
            error!("the regex is invalid or past the limit on its size: {fault}";
                "write a Python regular expression; `.*` stands for any text")
        })
    }

    pub fn matches(&self, text: &str) -> Result<bool> {
        self.0.is_match(text).map_err(|_| {
            error!("the regex takes more than the limit of {} steps on one value", limits::REGEX_STEPS;
                "simplify it")
        })
    }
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
                next => out.extend([c].into_iter().chain(next)),
            },
            '[' | '&' | '~' if in_set => out.extend(['\\', c]),
            '[' => {
                in_set = true;
                out.push(c);
                out.extend(chars.next_if_eq(&'^'));
                out.extend(chars.next_if_eq(&']').map(|_| r"\]"));
            }
            '{' if !in_set && chars.peek() == Some(&',') => out.push_str("{0"),
            _ => {
                in_set &= c != ']';
                out.push(c);
            }
        }
    }
    out
}
