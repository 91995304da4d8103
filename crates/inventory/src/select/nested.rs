//! Grain and pillar matching: `key:key:pattern` against nested data, by the rules of Salt's `subdict_match`.
//!
//! Every split of the expression into a path and a pattern is tried, so a pattern is always a tail of the
//! expression. Each tail is compiled once.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::{Map, Value};
use tfleet_base::error::Result;
use tfleet_base::glob::Glob;
use tfleet_base::secret::MASK;
use tfleet_base::{bail, limits};
use tfleet_model::fleet::{Entry, Fleet, Host};

use super::evaluation::Matcher;
use super::index::{IndexKey, Term};
use super::regex::Regex;
use super::target::{Selection, Target};
use super::{Evaluation, Reading};

pub struct Nested {
    pub data: Data,
    pub comparison: Comparison,
}

#[derive(Clone, Copy)]
pub enum Data {
    Facts,
    Vars,
}

#[derive(Clone, Copy)]
pub enum Comparison {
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
    fn readings(&self, target: Target) -> Vec<Reading> {
        let first = target.expression.split_once(target.delimiter).map(|(key, _)| key);
        let key = first.filter(|key| *key != "*").map(str::to_owned);
        vec![match self.data {
            Data::Facts => Reading::Fact(key),
            Data::Vars => Reading::Var(key),
        }]
    }

    fn select(&self, target: Target, scope: &Evaluation, among: &Selection) -> Result<Selection> {
        let query = NestedQuery::new(target, self.comparison)?;
        let (first, rest) = query.steps.split_first().expect("a query has a key");
        let test = |host: &Host| {
            if first.key == "*" && query.in_map(&self.data.all(scope.fleet, host), 0)? {
                return Ok(true);
            }
            match self.data.get(scope.fleet, host, first.key) {
                Some(entry) => query.along(&entry.value, first.tail, rest),
                None => Ok(false),
            }
        };
        // A regex may be faulty for some hosts alone, and those may be outside `among`.
        let is_indexed = first.key != "*" && !matches!(self.comparison, Comparison::Regex);
        let Some(index) = scope.index.filter(|_| is_indexed) else {
            return scope.filter(among, test);
        };
        let tails: Vec<String> = query
            .tails
            .keys()
            .map(|&at| fold_case(&target.expression[at..]))
            .collect();
        let term = Term {
            target,
            reading: self.readings(target).pop(),
            keys: tails.iter().map(|tail| index_key_of(tail)).collect(),
        };
        let texts_of = |host: &Host| match self.data.get(scope.fleet, host, first.key) {
            Some(entry) => texts_in(&entry.value),
            None => Vec::new(),
        };
        index.select(scope.fleet, term, texts_of, |hosts| scope.filter(hosts, test))
    }

    fn compared(&self, target: Target, scope: &Evaluation, host: &Host) -> Option<String> {
        let steps = steps(target.expression, 0, target.delimiter);
        let first = steps.first()?.key;
        let Some(entry) = self.data.get(scope.fleet, host, first) else {
            return Some(if first == "*" {
                "every key".to_owned()
            } else {
                format!("{first} is not set")
            });
        };
        if entry.is_sensitive() {
            return Some(format!("{first} = {MASK}"));
        }
        let mut value = &entry.value;
        let mut path = vec![first];
        for step in &steps[1..] {
            let Some(deeper) = child(value, step.key) else { break };
            value = deeper;
            path.push(step.key);
        }
        Some(format!("{} = {value}", path.join(target.delimiter)))
    }
}

/// A capital sigma has two small forms, and which one it gets depends on what follows it.
fn fold_case(text: &str) -> String {
    text.to_lowercase().replace('ς', "σ")
}

/// A list or a map within a list is compared as the text that Python prints for it, which is not indexed.
fn index_key_of(tail: &str) -> IndexKey<'_> {
    if tail.starts_with('{') {
        IndexKey::NONE
    } else {
        IndexKey::of_glob(tail)
    }
}

/// The keys and the plain values at any depth. The empty text stands for a list or a map.
fn texts_in(value: &Value) -> Vec<String> {
    let mut texts = Vec::new();
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(list) => {
                texts.push(String::new());
                pending.extend(list);
            }
            Value::Object(map) => {
                texts.push(String::new());
                texts.extend(map.keys().map(|key| fold_case(key)));
                pending.extend(map.values());
            }
            plain => texts.push(fold_case(&python_text(plain))),
        }
    }
    texts
}

/// One key of the expression.
struct KeyStep<'a> {
    key: &'a str,
    /// The offset of the tail that follows it.
    tail: usize,
}

fn steps<'a>(expression: &'a str, mut start: usize, delimiter: &str) -> Vec<KeyStep<'a>> {
    let mut steps = Vec::new();
    while !delimiter.is_empty()
        && let Some((key, _)) = expression[start..].split_once(delimiter)
    {
        start += key.len() + delimiter.len();
        steps.push(KeyStep { key, tail: start });
    }
    steps
}

struct NestedQuery<'a> {
    expression: &'a str,
    steps: Vec<KeyStep<'a>>,
    tails: BTreeMap<usize, Tail<'a>>,
}

struct Tail<'a> {
    /// An invalid regex is an error only if it is reached: `a:(?:x|y)` has the tail `x|y)`, which never is.
    pattern: Result<Pattern>,
    /// Inside a map Salt splits on `:`, whatever the delimiter.
    steps: Vec<KeyStep<'a>>,
}

enum Pattern {
    Glob(Glob),
    Regex(Regex),
    Exact(String),
}

impl Pattern {
    fn new(text: &str, comparison: Comparison) -> Result<Self> {
        match comparison {
            Comparison::Glob => Ok(Self::Glob(Glob::new(&text.to_lowercase()))),
            // Salt lower-cases the regex, which turns `\D` into `\d`. We only ignore case.
            Comparison::Regex => Ok(Self::Regex(Regex::ignoring_case(text)?)),
            Comparison::Exact => Ok(Self::Exact(text.to_lowercase())),
        }
    }
}

impl<'a> NestedQuery<'a> {
    fn new(target: Target<'a>, comparison: Comparison) -> Result<Self> {
        let Target {
            expression, delimiter, ..
        } = target;
        let by_delimiter = steps(expression, 0, delimiter);
        let by_colon = steps(expression, 0, ":");
        if by_delimiter.is_empty() {
            bail!("`{expression}` has no value to compare";
                "write key{delimiter}pattern; key{delimiter}* matches any value");
        }
        if by_delimiter.len().max(by_colon.len()) > limits::TARGET_KEYS {
            bail!("the term has more than the limit of {} keys", limits::TARGET_KEYS; "shorten it");
        }
        let mut tails = BTreeMap::new();
        for step in by_delimiter.iter().chain(&by_colon) {
            tails.entry(step.tail).or_insert_with(|| Tail {
                pattern: Pattern::new(&expression[step.tail..], comparison),
                steps: steps(expression, step.tail, ":"),
            });
        }
        let has_valid_tail = by_delimiter.iter().any(|step| tails[&step.tail].pattern.is_ok());
        if !has_valid_tail && let Err(error) = &tails[&by_delimiter[0].tail].pattern {
            return Err(error.clone());
        }
        Ok(Self {
            expression,
            steps: by_delimiter,
            tails,
        })
    }

    /// Tests `value` against the tail at `start`, and what `steps` lead to against theirs, deepest first.
    fn along(&self, value: &Value, start: usize, steps: &[KeyStep]) -> Result<bool> {
        if let [step, rest @ ..] = steps
            && let Some(deeper) = child(value, step.key)
            && self.along(deeper, step.tail, rest)?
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
        if any_key {
            start += "*:".len();
        }
        let pattern = &self.expression[start..];
        if pattern == "*" || map.contains_key(pattern) {
            return Ok(true);
        }
        let steps = self.tails.get(&start).map_or(&[][..], |tail| &tail.steps);
        let found = match steps {
            [KeyStep { key: "*", .. }, ..] => self.in_map(map, start)?,
            [step, rest @ ..] => match map.get(step.key) {
                Some(value) => self.along(value, step.tail, rest)?,
                None => false,
            },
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

/// Like [`Iterator::any`], for a test that can fail.
fn any<T>(items: impl IntoIterator<Item = T>, mut test: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    for item in items {
        if test(item)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// One step down: a key of a map, an index of a list, or a key of the first map in a list that has it.
fn child<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    let Value::Array(list) = value else {
        return value.get(key);
    };
    match key.parse::<isize>() {
        Ok(index) => python_index(list, index),
        Err(_) => list.iter().find_map(|member| member.get(key)),
    }
}

/// A negative index counts from the end.
pub fn python_index<T>(list: &[T], index: isize) -> Option<&T> {
    if index < 0 {
        list.get(list.len().checked_add_signed(index)?)
    } else {
        list.get(index.unsigned_abs())
    }
}

/// A value as Python's `str` prints it.
fn python_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "none".into(),
        Value::Array(list) => {
            let items: Vec<_> = list.iter().map(python_repr).collect();
            format!("[{}]", items.join(", ")).into()
        }
        Value::Object(map) => {
            let pairs: Vec<_> = map
                .iter()
                .map(|(key, value)| format!("'{key}': {}", python_repr(value)))
                .collect();
            format!("{{{}}}", pairs.join(", ")).into()
        }
        other => other.to_string().into(),
    }
}

/// Inside a list or a map, Python quotes text.
fn python_repr(value: &Value) -> String {
    match value {
        Value::String(text) => format!("'{text}'"),
        other => python_text(other).into_owned(),
    }
}
