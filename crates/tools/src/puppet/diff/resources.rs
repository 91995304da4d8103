//! How one node's resources differ: as they are, and under each guess at what is unknown.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};
use tfleet_base::redactor::Redactor;
use tfleet_model::fleet::{Export, unknown};

use super::catalog::{CONTENT, Catalog};
use super::guesses::StandIns;
use crate::tool::diff::{ChangeKind, Difference, Kind};

pub struct Comparer<'a> {
    stand_ins: AhoCorasick,
    redactors: [&'a Redactor; 2],
}

impl<'a> Comparer<'a> {
    pub fn new(stand_ins: &StandIns, redactors: [&'a Redactor; 2]) -> Self {
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(&stand_ins.texts);
        Self {
            stand_ins: finder.expect("a fleet within its limit has fewer stand-ins than the automaton can hold"),
            redactors,
        }
    }

    /// A text without secrets and stand-ins.
    pub fn plain(&self, text: &str) -> String {
        let [first, second] = self.redactors;
        second.text(&first.text(&self.without_stand_ins(text)))
    }

    fn without_stand_ins(&self, text: &str) -> String {
        let mut plain = String::new();
        self.stand_ins.replace_all_with(text, &mut plain, |_, _, plain| {
            plain.push_str(unknown::TEXT);
            true
        });
        plain
    }

    pub fn differences(&self, old: &Catalog, likely: &Catalog, other: &Catalog) -> Vec<Difference> {
        let references: BTreeSet<&String> = [old, likely, other].into_iter().flat_map(|it| it.0.keys()).collect();
        let mut differences: Vec<Difference> = Vec::new();
        for reference in references {
            let sides = [old, likely, other].map(|catalog| catalog.0.get(reference));
            // A title that is unknown comes once for each guess.
            if let Some(difference) = self.of_resource(sides)
                && (sides[0].is_some()
                    || difference.change != ChangeKind::Unknown
                    || !differences.contains(&difference))
            {
                differences.push(difference);
            }
        }
        differences
    }

    fn of_resource(&self, sides: [Option<&Export>; 3]) -> Option<Difference> {
        let [old, likely, other] = sides;
        let shown = other.or(likely).or(old)?;
        let mut parameters = Vec::new();
        let effect = match (likely, other) {
            (None, None) => ChangeKind::Removed,
            (Some(_), None) | (None, Some(_)) => ChangeKind::Unknown,
            (Some(_), Some(_)) => {
                let all = sides.into_iter().flatten();
                let names: BTreeSet<&String> = all.flat_map(|resource| resource.parameters.keys()).collect();
                parameters.extend(names.into_iter().filter_map(|name| self.of_parameter(name, sides)));
                if old.is_none() {
                    ChangeKind::Added
                } else if parameters
                    .iter()
                    .any(|parameter| parameter.change != ChangeKind::Unknown)
                {
                    ChangeKind::Changed
                } else {
                    parameters.first()?.change
                }
            }
        };
        let has_secret_title = sides
            .into_iter()
            .flatten()
            .find(|resource| resource.has_sensitive_title);
        let name = self.plain(&has_secret_title.unwrap_or(shown).shown_reference());
        Some(Difference {
            from: shown.from.as_deref().map(|from| self.without_stand_ins(from)),
            parameters,
            ..Difference::new(Kind::Resource, Some(&name), effect)
        })
    }

    fn of_parameter(&self, name: &str, sides: [Option<&Export>; 3]) -> Option<Difference> {
        let [old, likely, other] = sides.map(|resource| resource.and_then(|it| it.parameters.get(name)));
        let (effect, after) = if likely == other {
            (ChangeKind::between(old, likely)?, likely.cloned())
        } else {
            let [likely, other] = [likely, other].map(|value| value.unwrap_or(&Value::Null));
            (ChangeKind::Unknown, Some(self.common(likely, other)))
        };
        let difference = Difference::new(Kind::Parameter, Some(name), effect);
        let is_sensitive = sides.into_iter().flatten().any(|resource| resource.is_sensitive(name));
        if is_sensitive && !self.redactors[0].shows_sensitive() {
            return Some(difference.masking(old, after.as_ref()));
        }
        let mut difference = difference.showing(old, after.as_ref(), self.redactors);
        if name == CONTENT {
            difference.diff = difference.text_diff();
        }
        // A file's whole text, twice, would be most of the diff.
        if difference.diff.is_some() {
            (difference.before, difference.after) = (None, None);
        }
        Some(difference)
    }

    /// What two guesses agree on, and unknown where they do not.
    fn common(&self, likely: &Value, other: &Value) -> Value {
        match (likely, other) {
            _ if likely == other => likely.clone(),
            (Value::String(likely), Value::String(other)) => self.common_text(likely, other).into(),
            (Value::Array(likely), Value::Array(other)) if likely.len() == other.len() => {
                likely.iter().zip(other).map(|(a, b)| self.common(a, b)).collect()
            }
            (Value::Object(likely), Value::Object(other)) if likely.keys().eq(other.keys()) => likely
                .iter()
                .map(|(key, a)| (key, self.common(a, &other[key])))
                .collect(),
            _ => unknown::TEXT.into(),
        }
    }

    fn common_text(&self, likely: &str, other: &str) -> String {
        let mut common = String::new();
        let diff = TextDiff::from_lines(likely, other);
        for step in diff.ops() {
            let mut has_said_so = false;
            let mut lines: Vec<_> = diff.iter_changes(step).collect();
            if lines.iter().any(|line| line.tag() == ChangeTag::Insert) {
                lines.retain(|line| line.tag() == ChangeTag::Insert);
            }
            for line in lines {
                let text = line.value();
                if line.tag() == ChangeTag::Equal {
                    common += text;
                } else if self.stand_ins.is_match(text) {
                    common += &self.without_stand_ins(text);
                } else if !std::mem::replace(&mut has_said_so, true) {
                    common += unknown::TEXT;
                    common.extend(text.ends_with('\n').then_some('\n'));
                }
            }
        }
        common
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::puppet::diff::guesses::Guess;

    fn catalog(resources: &[(&str, Value)]) -> Catalog {
        let resources = resources.iter().map(|(title, parameters)| {
            let resource = json!({"type": "File", "title": title, "parameters": parameters});
            serde_json::from_value::<Export>(resource).unwrap()
        });
        Catalog(resources.map(|resource| (resource.reference(), resource)).collect())
    }

    #[test]
    fn what_differs_between_the_guesses_is_unknown_and_never_removed() {
        let mut stand_ins = StandIns::default();
        let ip = stand_ins.guess("ip", Some(&json!("192.0.2.1")), None, Guess::Other);
        let ip = ip.as_str().unwrap();
        let world = |ip: &str, sum: &str| {
            let content = format!("listen 80\nserver {ip}:80\nsum {sum}\n");
            catalog(&[("a", json!({"content": content})), (ip, json!({})), ("same", json!({}))])
        };
        let mut old = world("192.0.2.1", "1");
        old.0.extend(catalog(&[("gone", json!({}))]).0);
        let none = Redactor::default();
        let found =
            Comparer::new(&stand_ins, [&none, &none]).differences(&old, &world("192.0.2.1", "1"), &world(ip, "2"));

        let listed: Vec<_> = found
            .iter()
            .map(|it| (it.name.as_deref().unwrap(), it.change))
            .collect();
        let expected = [
            ("File[192.0.2.1]", ChangeKind::Unknown),
            ("File[(known after apply)]", ChangeKind::Unknown),
            ("File[a]", ChangeKind::Unknown),
            ("File[gone]", ChangeKind::Removed),
        ];
        assert_eq!(listed, expected);
        let diff = found[2].parameters[0].diff.as_deref().unwrap();
        assert!(
            diff.ends_with("+server (known after apply):80\n+(known after apply)\n"),
            "{diff}"
        );
    }
}
