//! Values to compile with in place of those that are unknown.

use std::net::IpAddr;

use indexmap::IndexSet;
use serde_json::Value;
use tfleet_model::fleet::unknown;

/// Stand-ins for numbers start here, so that the first thousands pass for ports.
const FIRST_NUMBER: usize = 50_000;

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub enum Guess {
    /// The value stays as it is, where there is one.
    Likely,
    /// It is something else.
    Other,
}

/// Made-up values. Each has the type of a real one, so that it passes the checks of a class's parameters.
#[derive(Default)]
pub struct StandIns {
    /// What each stands for.
    subjects: IndexSet<(String, Guess)>,
    /// As they would be written into a file.
    pub texts: IndexSet<String>,
}

impl StandIns {
    /// `planned` without its markers. `present` is the value before the plan, and `like` a similar host's.
    pub fn fill(&mut self, planned: &Value, present: Option<&Value>, like: Option<&Value>, guess: Guess) -> Value {
        match planned {
            Value::String(marker) if unknown::is_marker(planned) => self.guess(marker, present, like, guess),
            Value::Array(list) => {
                let items = list.iter().enumerate();
                let filled = items.map(|(index, item)| {
                    let like = like.or(present).and_then(|like| like.get(index).or(like.get(0)));
                    self.fill(item, present.and_then(|it| it.get(index)), like, guess)
                });
                filled.collect()
            }
            Value::Object(map) => {
                let named = map.iter().filter(|(key, _)| !unknown::is_in_text(key));
                let filled = named.map(|(key, member)| {
                    let [present, like] = [present, like].map(|value| value.and_then(|it| it.get(key)));
                    (key, self.fill(member, present, like, guess))
                });
                filled.collect()
            }
            known => known.clone(),
        }
    }

    /// A value for `subject`, of which nothing is known.
    pub fn guess(&mut self, subject: &str, present: Option<&Value>, like: Option<&Value>, guess: Guess) -> Value {
        match (guess, present) {
            (Guess::Likely, Some(present)) => present.clone(),
            _ => self.make_up(subject, present.or(like).unwrap_or(&Value::Null), guess),
        }
    }

    fn make_up(&mut self, subject: &str, like: &Value, guess: Guess) -> Value {
        let (number, _) = self.subjects.insert_full((subject.to_owned(), guess));
        let made_up: Value = match like {
            Value::Bool(flag) => return (*flag == (guess == Guess::Likely)).into(),
            Value::Array(list) => {
                let like = list.first().unwrap_or(&Value::Null);
                return vec![self.make_up(&format!("{subject}[]"), like, guess)].into();
            }
            Value::Object(map) => {
                let members = map.iter();
                return members
                    .map(|(key, member)| (key, self.make_up(&format!("{subject}.{key}"), member, guess)))
                    .collect();
            }
            Value::Number(_) => (FIRST_NUMBER + number).into(),
            _ => text_like(like.as_str().unwrap_or_default(), number).into(),
        };
        self.texts.insert(tfleet_base::json::unquoted(&made_up));
        made_up
    }
}

/// All of a kind have one length, so that none is the start of another. The addresses are reserved ones.
fn text_like(like: &str, number: usize) -> String {
    match like.parse() {
        Ok(IpAddr::V4(_)) => {
            let [high, middle, low] = [number / 10_000, number / 100, number].map(|part| 100 + part % 100);
            format!("240.{high}.{middle}.{low}")
        }
        Ok(IpAddr::V6(_)) => format!("2001:db8::1{:03x}:1{:03x}", number >> 12 & 0xfff, number & 0xfff),
        Err(_) => format!("unknown{number:07}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tfleet_model::fleet::unknown::Markers;

    use super::*;

    #[test]
    fn the_two_guesses_differ_where_a_value_is_unknown_and_keep_its_type() {
        let mut markers = Markers::default();
        let planned = json!({"ip": markers.fresh(), "port": markers.fresh(), "peers": [markers.fresh()], "name": "a"});
        let present = json!({"ip": "192.0.2.1", "port": 80});
        let like = json!({"peers": ["2001:db8::1"]});
        let mut stand_ins = StandIns::default();
        let [likely, other] =
            [Guess::Likely, Guess::Other].map(|guess| stand_ins.fill(&planned, Some(&present), Some(&like), guess));

        assert_eq!((&likely["ip"], &likely["port"]), (&present["ip"], &present["port"]));
        assert_eq!(likely["name"], other["name"]);
        for key in ["ip", "port", "peers"] {
            assert_ne!(likely[key], other[key]);
        }
        let ip = |value: &Value| value.as_str().unwrap().parse::<IpAddr>().unwrap();
        assert!(ip(&other["ip"]).is_ipv4() && ip(&other["peers"][0]).is_ipv6() && other["port"].is_u64());
    }
}
