//! One difference, in lines that are safe to print.

use std::collections::BTreeSet;

use serde_json::Value;
use tfleet_base::secret::MASK;
use tfleet_base::wording::printable;
use tfleet_model::fleet::unknown;
use tfleet_tools::tool::diff::{ChangeKind, Difference, Kind};

pub struct Line {
    pub depth: usize,
    pub mark: Mark,
    /// Without control characters.
    pub text: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Added,
    Removed,
    Changed,
    Unknown,
    None,
}

impl Mark {
    pub fn symbol(self) -> char {
        match self {
            Self::Added => '+',
            Self::Removed => '-',
            Self::Changed => '~',
            Self::Unknown => '?',
            Self::None => ' ',
        }
    }
}

impl From<ChangeKind> for Mark {
    fn from(effect: ChangeKind) -> Self {
        match effect {
            ChangeKind::Added => Self::Added,
            ChangeKind::Removed => Self::Removed,
            ChangeKind::Changed => Self::Changed,
            ChangeKind::Unknown => Self::Unknown,
        }
    }
}

impl Line {
    pub fn new(depth: usize, mark: impl Into<Mark>, text: impl AsRef<str>) -> Self {
        Self {
            depth,
            mark: mark.into(),
            text: printable(text.as_ref()).into_owned(),
        }
    }

    pub fn plain(depth: usize, text: impl AsRef<str>) -> Self {
        Self::new(depth, Mark::None, text)
    }
}

pub fn describe(difference: &Difference, depth: usize, lines: &mut Vec<Line>) {
    let Difference {
        change, before, after, ..
    } = difference;
    let label = label_of(difference);
    if let Some(reason) = &difference.reason {
        let subject = if difference.kind == Kind::Machine {
            format!("{label} ")
        } else {
            String::new()
        };
        let reason = reason.split_whitespace().collect::<Vec<_>>().join(" ");
        lines.push(Line::new(depth, *change, subject + &reason));
    } else if difference.sensitive {
        let unknown = if *change == ChangeKind::Unknown {
            format!(" {}", unknown::TEXT)
        } else {
            String::new()
        };
        lines.push(Line::new(depth, *change, format!("{label}: {MASK}{unknown}")));
    } else if let Some(diff) = &difference.diff {
        lines.push(Line::new(depth, *change, format!("{label}:")));
        lines.extend(diff.lines().map(|line| diff_line(line, depth + 1)));
    } else if before.is_some() || after.is_some() {
        describe_values(&label, before.as_ref(), after.as_ref(), depth, lines);
    } else if *change == ChangeKind::Unknown && difference.parameters.is_empty() {
        lines.push(Line::new(depth, *change, format!("{label}: {}", unknown::TEXT)));
    } else {
        lines.push(Line::new(depth, *change, label));
    }
    for parameter in &difference.parameters {
        describe(parameter, depth + 1, lines);
    }
}

fn label_of(difference: &Difference) -> String {
    let noun = match difference.kind {
        Kind::Roster => "roster field",
        Kind::Var => "var",
        Kind::Fact => "fact",
        Kind::Group => "group",
        Kind::Nodegroup => "nodegroup",
        _ => "",
    };
    let label = match &difference.name {
        Some(name) => format!("{noun} {name}").trim_start().to_owned(),
        None => format!("further {noun}s"),
    };
    match &difference.from {
        Some(exporter) => format!("{label}, from {exporter}"),
        None => label,
    }
}

fn diff_line(line: &str, depth: usize) -> Line {
    let line = line.replace('\t', "    ");
    match line.split_at_checked(1) {
        Some(("+", text)) => Line::new(depth, Mark::Added, text),
        Some(("-", text)) => Line::new(depth, Mark::Removed, text),
        Some((" ", text)) => Line::plain(depth, text),
        _ => Line::plain(depth, line),
    }
}

/// Of two maps, only the members that differ.
fn describe_values(label: &str, before: Option<&Value>, after: Option<&Value>, depth: usize, lines: &mut Vec<Line>) {
    if let (Some(Value::Object(old)), Some(Value::Object(new))) = (before, after)
        && old != new
        && !new.keys().any(|key| key.contains(unknown::TEXT))
    {
        for key in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            if old.get(key) != new.get(key) {
                describe_values(&format!("{label}.{key}"), old.get(key), new.get(key), depth, lines);
            }
        }
        return;
    }
    let values: Vec<String> = before.into_iter().chain(after).map(spelled).collect();
    let effect = if after.is_some_and(|after| after.to_string().contains(unknown::TEXT)) {
        ChangeKind::Unknown
    } else {
        ChangeKind::between(before, after).unwrap_or(ChangeKind::Changed)
    };
    lines.push(Line::new(depth, effect, format!("{label}: {}", values.join(" -> "))));
}

pub fn spelled(value: &Value) -> String {
    value
        .to_string()
        .replace(&format!("\"{}\"", unknown::TEXT), unknown::TEXT)
}
