//! A value of an INI inventory. Ansible reads it as a Python literal, and as text if it is none.

use serde_json::{Map, Value};
use tfleet_base::{json, limits};

pub fn value(text: &str) -> Value {
    let mut literal = Literal {
        rest: text.trim_start_matches([' ', '\t']),
        depth: 0,
    };
    let parsed = literal.tuple_or_one(None);
    parsed.filter(|_| literal.is_at(None)).unwrap_or_else(|| text.into())
}

/// Each method gives `None` where Python would refuse the text.
struct Literal<'a> {
    rest: &'a str,
    depth: usize,
}

impl Literal<'_> {
    fn takes(&mut self, sign: char) -> bool {
        let Some(rest) = self.rest.strip_prefix(sign) else {
            return false;
        };
        self.rest = rest.trim_start_matches([' ', '\t']);
        true
    }

    fn is_at(&self, end: Option<char>) -> bool {
        match end {
            Some(end) => self.rest.starts_with(end),
            None => self.rest.is_empty() || self.rest.starts_with('#'),
        }
    }

    /// A comma makes a tuple, with or without brackets.
    fn tuple_or_one(&mut self, end: Option<char>) -> Option<Value> {
        let first = self.item()?;
        if !self.takes(',') {
            return Some(first);
        }
        Some([vec![first], self.items(end)?].concat().into())
    }

    fn items(&mut self, end: Option<char>) -> Option<Vec<Value>> {
        let mut items = Vec::new();
        while !self.is_at(end) {
            items.push(self.item()?);
            if !self.takes(',') {
                break;
            }
        }
        Some(items)
    }

    fn item(&mut self) -> Option<Value> {
        let Some((open, close)) = [('(', ')'), ('[', ']'), ('{', '}')]
            .into_iter()
            .find(|(open, _)| self.takes(*open))
        else {
            return self.strings().or_else(|| self.word());
        };
        self.depth += 1;
        let value = match open {
            _ if self.depth > limits::NESTING => None,
            '(' if !self.is_at(Some(close)) => self.tuple_or_one(Some(close)),
            '{' => self.map_or_set(),
            _ => self.items(Some(close)).map(Value::from),
        };
        self.depth -= 1;
        value.filter(|_| self.takes(close))
    }

    fn map_or_set(&mut self) -> Option<Value> {
        let (mut map, mut set) = (Map::new(), Vec::new());
        while !self.is_at(Some('}')) {
            let key = self.item().filter(|key| !key.is_array() && !key.is_object())?;
            if self.takes(':') {
                map.insert(json::unquoted(&key), self.item()?);
            } else if !set.contains(&key) {
                set.push(key);
            }
            if !self.takes(',') {
                break;
            }
        }
        match (map.is_empty(), set.is_empty()) {
            (_, true) => Some(map.into()),
            (true, false) => Some(set.into()),
            (false, false) => None,
        }
    }

    /// Strings in a row are one.
    fn strings(&mut self) -> Option<Value> {
        let mut joined = self.string()?;
        while let Some(next) = self.string() {
            joined += &next;
        }
        Some(joined.into())
    }

    fn string(&mut self) -> Option<String> {
        let quoted = self.rest.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        let prefix = self.rest[..self.rest.len() - quoted.len()].to_lowercase();
        let quote = ["'''", "\"\"\"", "'", "\""]
            .into_iter()
            .find(|quote| quoted.starts_with(quote))?;
        if !["", "u", "r", "b", "br", "rb"].contains(&&*prefix) {
            return None;
        }
        let (mut text, mut chars) = (String::new(), quoted[quote.len()..].chars());
        while !chars.as_str().starts_with(quote) {
            match chars.next()? {
                '\\' if prefix.contains('r') => text.extend(['\\', chars.next()?]),
                '\\' => unescape(&mut chars, &mut text)?,
                c => text.push(c),
            }
        }
        self.rest = chars.as_str()[quote.len()..].trim_start_matches([' ', '\t']);
        Some(text)
    }

    fn word(&mut self) -> Option<Value> {
        let sign = ['-', '+'].into_iter().find(|sign| self.takes(*sign));
        let end = self
            .rest
            .find([' ', '\t', ',', ':', ')', ']', '}', '#'])
            .unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest.trim_start_matches([' ', '\t']);
        match (word, sign) {
            ("True", None) => Some(true.into()),
            ("False", None) => Some(false.into()),
            ("None", None) => Some(Value::Null),
            _ => number(&word.to_lowercase(), if sign == Some('-') { -1 } else { 1 }),
        }
    }
}

/// Reads what follows a backslash.
fn unescape(chars: &mut std::str::Chars, text: &mut String) -> Option<()> {
    let octal_digits = chars
        .as_str()
        .bytes()
        .take(3)
        .take_while(|c| (b'0'..=b'7').contains(c))
        .count();
    let (length, radix) = match if octal_digits > 0 { '0' } else { chars.next()? } {
        '0' => (octal_digits, 8),
        'x' => (2, 16),
        'u' => (4, 16),
        'U' => (8, 16),
        letter => {
            match "\\'\"abfnrtv".find(letter) {
                Some(place) => text.push(b"\\'\"\x07\x08\x0c\n\r\t\x0b"[place].into()),
                None => text.extend(['\\', letter]),
            }
            return Some(());
        }
    };
    let (digits, rest) = chars
        .as_str()
        .split_at_checked(length)
        .filter(|(digits, _)| !digits.starts_with('+'))?;
    text.push(char::from_u32(u32::from_str_radix(digits, radix).ok()?)?);
    *chars = rest.chars();
    Some(())
}

/// One that JSON cannot hold stays text.
fn number(word: &str, sign: i8) -> Option<Value> {
    let (digits, radix) = match word.split_at_checked(2) {
        Some(("0x", rest)) => (rest.strip_prefix('_').unwrap_or(rest), 16),
        Some(("0o", rest)) => (rest.strip_prefix('_').unwrap_or(rest), 8),
        Some(("0b", rest)) => (rest.strip_prefix('_').unwrap_or(rest), 2),
        _ => (word, 10),
    };
    let is_digit = |c: char| c.is_digit(radix);
    let is_between_digits = |(at, _)| digits[..at].ends_with(is_digit) && digits[at + 1..].starts_with(is_digit);
    if !digits.starts_with(|c| is_digit(c) || c == '.') || !digits.match_indices('_').all(is_between_digits) {
        return None;
    }
    let digits = digits.replace('_', "");
    if radix == 10 && digits.contains(['.', 'e']) {
        return serde_json::Number::from_f64(f64::from(sign) * digits.parse::<f64>().ok()?).map(Value::from);
    }
    let size = i64::from_str_radix(&digits, radix).ok()?;
    // Python 3 has no `0644`.
    (radix != 10 || size == 0 || !digits.starts_with('0')).then(|| (i64::from(sign) * size).into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_literal_has_its_type_and_anything_else_is_text() {
        for (text, expected) in [
            ("80 # the port", json!(80)),
            ("1,2", json!([1, 2])),
            (
                "{'a': (1,), 2: [None, -1.5e3]}",
                json!({"a": [1], "2": [null, -1500.0]}),
            ),
            (r#"'a\tb' r"\n" '\x41\101\q'"#, json!("a\tb\\nAA\\q")),
            ("0x_1F", json!(31)),
        ] {
            assert_eq!(value(text), expected, "{text}");
        }
        for text in [
            "true",
            "0644",
            "1.2.3",
            "a,b",
            "'open",
            "1__0",
            "[1",
            "1-2",
            "",
            "{{ x }}",
            "99999999999999999999",
        ] {
            assert_eq!(value(text), text);
        }
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn no_text_makes_it_panic_or_lose_a_plain_word(noise in "[-+0-9a-fxo_.,:'\"\\\\(){}\\[\\] #é]{0,12}") {
            value(&noise);
            let word = format!("word{noise}");
            prop_assert_eq!(value(&word), word);
        }
    }
}
