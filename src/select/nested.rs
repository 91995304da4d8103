//! Grain and pillar matching: `key:key:pattern` against nested data, by the rules of Salt's `subdict_match`.
//!
//! Every split of the expression into a path and a pattern is tried, so a pattern is always a tail of the
//! expression. Each tail is compiled once.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::regex::Regex;
use super::{Aspects, Matcher, Scope, Selection, Target};
use crate::base::error::{Result, bail};
use crate::base::glob::Glob;
use crate::base::limits;
use crate::base::secret::MASK;
use crate::fleet::{Entry, Fleet, Host};

pub struct Nested(pub Data, pub Test);

#[derive(Clone, Copy)]
pub enum Data {
    Facts,
    Vars,
}

#[derive(Clone, Copy)]
pub enum Test {
    Glob,
    Regex,
    Exact,
}

impl Data {
    fn get<'a>(self, fleet: &'a Fleet, host: &'a Host, key: &str) -> Option<&'a Entry> {
        match self {
            Self::Facts => host.facts.get(key),
            Self::Vars => fleet.var(host, key),
        }
    }

    fn all(self, fleet: &Fleet, host: &Host) -> Map<String, Value> {
        match self {
            Self::Facts => host.facts.to_map(),
            Self::Vars => Entry::to_map(fleet.vars(host)),
        }
    }
}

impl Matcher for Nested {
    fn aspects(&self) -> Aspects {
        match self.0 {
            Data::Facts => Aspects { facts: true, ..Aspects::NAMES },
            Data::Vars => Aspects { vars: true, ..Aspects::NAMES },
        }
    }

    fn select(&self, target: Target, scope: &Scope, among: &[bool]) -> Result<Selection> {
        let query = Query::new(target, self.1)?;
        let (first, rest) = (query.steps[0], &query.steps[1..]);
        scope.filter(among, |host| {
            if first.0 == "*" && query.in_map(&self.0.all(scope.fleet, host), 0)? {
                return Ok(true);
            }
            match self.0.get(scope.fleet, host, first.0) {
                Some(entry) => query.along(&entry.value, first.1, rest),
                None => Ok(false),
            }
        })
    }

    fn compared(&self, target: Target, scope: &Scope, host: &Host) -> Option<String> {
        let steps = steps(target.expression, 0, target.delimiter);
        let first = steps.first()?.0;
        let Some(entry) = self.0.get(scope.fleet, host, first) else {
            return Some(if first == "*" { "every key".to_owned() } else { format!("{first} is not set") });
        };
        let (mut value, mut path) = (&entry.value, first.to_owned());
        for (key, _) in &steps[1..] {
            let Some(deeper) = child(value, key) else { break };
            (value, path) = (deeper, [&path, *key].join(target.delimiter));
        }
        Some(if entry.is_sensitive() { format!("{first} = {MASK}") } else { format!("{path} = {value}") })
    }
}

/// A key, and the offset of the tail that follows it.
type Step<'a> = (&'a str, usize);

fn steps<'a>(expression: &'a str, mut start: usize, delimiter: &str) -> Vec<Step<'a>> {
    let mut steps = Vec::new();
    while let Some(length) = expression[start..].find(delimiter).filter(|_| !delimiter.is_empty()) {
        steps.push((&expression[start..start + length], start + length + delimiter.len()));
        start += length + delimiter.len();
    }
    steps
}

struct Query<'a> {
    expression: &'a str,
    steps: Vec<Step<'a>>,
    tails: BTreeMap<usize, Tail<'a>>,
}

struct Tail<'a> {
    /// An invalid regex is a fault only if it is reached: `a:(?:x|y)` has the tail `x|y)`, which never is.
    pattern: Result<Pattern>,
    /// Inside a map Salt splits on `:`, whatever the delimiter.
    steps: Vec<Step<'a>>,
}

enum Pattern {
    Glob(Glob),
    Regex(Regex),
    Exact(String),
}

impl<'a> Query<'a> {
    fn new(Target { expression, delimiter, .. }: Target<'a>, test: Test) -> Result<Self> {
        let (outer, inner) = (steps(expression, 0, delimiter), steps(expression, 0, ":"));
        if outer.is_empty() {
            bail!("`{expression}` has no value to compare";
                "write key{delimiter}pattern; key{delimiter}* matches any value");
        }
        if outer.len().max(inner.len()) > limits::TARGET_KEYS {
            bail!("the term has more than the limit of {} keys", limits::TARGET_KEYS; "shorten it");
        }
        let tail = |start: usize| {
            let text = &expression[start..];
            let pattern = match test {
                Test::Glob => Ok(Pattern::Glob(Glob::new(&text.to_lowercase()))),
                // Salt lower-cases the regex, which turns `\D` into `\d`.
                Test::Regex => Regex::new(text, true).map(Pattern::Regex),
                Test::Exact => Ok(Pattern::Exact(text.to_lowercase())),
            };
            (start, Tail { pattern, steps: steps(expression, start, ":") })
        };
        let starts: std::collections::BTreeSet<usize> = outer.iter().chain(&inner).map(|step| step.1).collect();
        let tails: BTreeMap<_, _> = starts.into_iter().map(tail).collect();
        if let Some(fault) = outer.iter().map(|step| tails[&step.1].pattern.as_ref().err()).collect::<Option<Vec<_>>>()
        {
            return Err(fault[0].clone());
        }
        Ok(Self { expression, steps: outer, tails })
    }

    /// Tests `value` against the tail at `start`, and what `steps` lead to against theirs, deepest first.
    fn along(&self, value: &Value, start: usize, steps: &[Step]) -> Result<bool> {
        if let [(key, next), rest @ ..] = steps
            && let Some(deeper) = child(value, key)
            && self.along(deeper, *next, rest)?
        {
            return Ok(true);
        }
        match value {
            Value::Object(map) => Ok(!map.is_empty() && self.in_map(map, start)?),
            Value::Array(list) => any(list, |member| match member.as_object() {
                Some(map) => Ok(self.in_map(map, start)? || self.compare(member, start).unwrap_or(false)),
                None => self.compare(member, start),
            }),
            _ => self.compare(value, start),
        }
    }

    fn in_map(&self, map: &Map<String, Value>, mut start: usize) -> Result<bool> {
        let any_key = self.expression[start..].starts_with("*:");
        start += if any_key { 2 } else { 0 };
        let pattern = &self.expression[start..];
        if pattern == "*" || map.contains_key(pattern) {
            return Ok(true);
        }
        let found = match self.tails.get(&start).map_or(&[][..], |tail| &tail.steps) {
            [("*", _), ..] => self.in_map(map, start)?,
            [(key, next), rest @ ..] => map.get(*key).map_or(Ok(false), |value| self.along(value, *next, rest))?,
            [] => false,
        };
        if found || !any_key {
            return Ok(found);
        }
        any(map.values(), |value| match value {
            Value::Object(inner) => self.in_map(inner, start),
            Value::Array(list) => any(list, |member| self.compare(member, start)),
            _ => self.compare(value, start),
        })
    }

    fn compare(&self, value: &Value, start: usize) -> Result<bool> {
        let text = python_text(value);
        let is_lower = !text.bytes().any(|byte| byte.is_ascii_uppercase() || !byte.is_ascii());
        let text = if is_lower { text } else { text.to_lowercase().into() };
        match self.tails[&start].pattern.as_ref().map_err(Clone::clone)? {
            Pattern::Glob(glob) => Ok(glob.matches(&text)),
            Pattern::Regex(regex) => regex.matches(&text),
            Pattern::Exact(exact) => Ok(*exact == text),
        }
    }
}

fn any<T>(items: impl IntoIterator<Item = T>, mut test: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    items.into_iter().map(&mut test).find(|found| !matches!(found, Ok(false))).unwrap_or(Ok(false))
}

/// One step down: a key of a map, an index of a list, or a key of the first map in a list that has it.
fn child<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    let Value::Array(list) = value else { return value.get(key) };
    match key.parse::<isize>() {
        Ok(index) if index < 0 => list.get(list.len().checked_add_signed(index)?),
        Ok(index) => list.get(index.unsigned_abs()),
        Err(_) => list.iter().find_map(|member| member.get(key)),
    }
}

/// A value as Python's `str` prints it.
fn python_text(value: &Value) -> Cow<'_, str> {
    let inner = |value: &Value| match value {
        Value::String(text) => format!("'{text}'"),
        other => python_text(other).into_owned(),
    };
    match value {
        Value::String(text) => text.into(),
        Value::Null => "none".into(),
        Value::Array(list) => format!("[{}]", list.iter().map(inner).collect::<Vec<_>>().join(", ")).into(),
        Value::Object(map) => {
            let pairs: Vec<_> = map.iter().map(|(key, value)| format!("'{key}': {}", inner(value))).collect();
            format!("{{{}}}", pairs.join(", ")).into()
        }
        other => other.to_string().into(),
    }
}
