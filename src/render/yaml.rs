//! Writes YAML that PyYAML, Ruby's Psych and a YAML 1.2 reader all read to the same values, even after
//! Jinja has seen it.
//!
//! The YAML crates quote by one version's rules, and cannot write Ansible's `!unsafe`.

use std::fmt::Write;
use std::net::Ipv4Addr;

use serde_json::{Number, Value};

use crate::ansible::marked_text;

/// YAML requires `?` before a longer key.
const LONGEST_SIMPLE_KEY: usize = 1000;

pub fn write(value: &Value) -> String {
    Writer { out: String::new(), for_ansible: false }.document(value)
}

/// Entries of a map of maps that are not empty, without building it first.
pub fn write_maps<'a>(maps: impl Iterator<Item = (&'a str, impl Iterator<Item = (&'a str, &'a Value)>)>) -> String {
    let mut writer = Writer { out: String::new(), for_ansible: false };
    for (name, fields) in maps {
        writer.key(name, 0);
        writer.out.push('\n');
        for (key, value) in fields {
            writer.out += "  ";
            writer.key(key, 2);
            writer.value(value, 4, true);
        }
    }
    writer.out
}

/// Text that is marked as no template becomes `!unsafe`.
pub fn write_for_ansible(value: &Value) -> String {
    Writer { out: String::new(), for_ansible: true }.document(value)
}

struct Writer {
    out: String,
    for_ansible: bool,
}

impl Writer {
    fn document(mut self, value: &Value) -> String {
        self.value(value, 0, false);
        self.out
    }

    /// Writes a value from the current column. A collection after a key starts on the next line.
    fn value(&mut self, value: &Value, indent: usize, after_key: bool) {
        let unsafe_text = marked_text(value).filter(|_| self.for_ansible);
        let start_item = |out: &mut String, index: usize| {
            out.extend((index == 0 && after_key).then_some('\n'));
            out.extend(std::iter::repeat_n(' ', if index > 0 || after_key { indent } else { 0 }));
        };
        match value {
            Value::Array(list) if !list.is_empty() => {
                for (index, item) in list.iter().enumerate() {
                    start_item(&mut self.out, index);
                    self.out += "- ";
                    self.value(item, indent + 2, false);
                }
            }
            Value::Object(map) if !map.is_empty() && unsafe_text.is_none() => {
                for (index, (key, item)) in map.iter().enumerate() {
                    start_item(&mut self.out, index);
                    self.key(key, indent);
                    self.value(item, indent + 2, true);
                }
            }
            _ => {
                self.out.extend(after_key.then_some(' '));
                match (value, unsafe_text) {
                    (_, Some(text)) => {
                        self.out += "!unsafe ";
                        self.text(text);
                    }
                    (Value::String(text), _) => self.text(text),
                    (Value::Number(number), _) => self.out += &number_text(number),
                    _ => self.out += &value.to_string(),
                }
                self.out.push('\n');
            }
        }
    }

    fn key(&mut self, key: &str, indent: usize) {
        let start = self.out.len();
        self.text(key);
        if self.out.len() - start > LONGEST_SIMPLE_KEY {
            self.out.insert_str(start, "? ");
            let _ = write!(self.out, "\n{:indent$}", "");
        }
        self.out.push(':');
    }

    fn text(&mut self, text: &str) {
        let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
            && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-./".contains(&c))
            && !["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"]
                .iter()
                .any(|word| text.eq_ignore_ascii_case(word));
        if is_word || text.parse::<Ipv4Addr>().is_ok() {
            return self.out.push_str(text);
        }
        self.out.push('"');
        for (at, c) in text.char_indices() {
            match c {
                '"' | '\\' | '\n' | '\t' => self.out.extend(c.escape_default()),
                // Salt passes a roster file through Jinja first.
                '{' if !self.for_ansible && text[at + 1..].starts_with(['{', '%', '#']) => self.out += "\\x7B",
                _ if is_unprintable(c) => self.out += &format!("\\u{:04X}", u32::from(c)),
                _ => self.out.push(c),
            }
        }
        self.out.push('"');
    }
}

/// Control characters, and those that some reader takes for a line's end or a byte order mark.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// YAML 1.1 reads `1e20` as text; it wants `1.0e+20`.
fn number_text(number: &Number) -> String {
    let text = number.to_string();
    let Some((mantissa, exponent)) = text.split_once('e') else { return text };
    let point = if mantissa.contains('.') { "" } else { ".0" };
    format!("{mantissa}{point}e{}{exponent}", if exponent.starts_with(['-', '+']) { "" } else { "+" })
}
