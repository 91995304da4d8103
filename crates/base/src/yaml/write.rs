//! Writes YAML that PyYAML, Ruby's Psych and a YAML 1.2 reader all read to the same values, even after
//! Jinja has seen it.
//!
//! The YAML crates quote by one version's rules, and cannot write a tag such as Ansible's `!unsafe`.

use std::net::Ipv4Addr;

use serde_json::Value;

/// YAML requires `?` before a longer key.
const LONGEST_SIMPLE_KEY: usize = 1000;
/// Words that some reader takes for a boolean, a null or a number.
const RESERVED_WORDS: [&str; 12] = [
    "y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity",
];

/// Writes some values as text with a tag before it.
#[derive(Clone, Copy)]
pub struct Tag {
    pub name: &'static str,
    /// The text of a value that gets the tag, or `None` for any other value.
    pub text_of: fn(&Value) -> Option<&str>,
}

pub fn write(value: &Value) -> String {
    let mut writer = YamlWriter::default();
    writer.value(value, 0, Position::LineStart);
    writer.out
}

/// For a reader that uses a tag to tell text from templates, so Jinja's braces are left as they are.
pub fn write_tagged(value: &Value, tag: Tag) -> String {
    let mut writer = YamlWriter {
        out: String::new(),
        tag: Some(tag),
    };
    writer.value(value, 0, Position::LineStart);
    writer.out
}

/// Entries of a map of maps that are not empty, without building it first.
pub fn write_maps<'a>(maps: impl Iterator<Item = (&'a str, impl Iterator<Item = (&'a str, &'a Value)>)>) -> String {
    let mut writer = YamlWriter::default();
    for (name, fields) in maps {
        writer.key(name, 0);
        writer.out.push('\n');
        for (key, value) in fields {
            writer.indent(2);
            writer.key(key, 2);
            writer.value(value, 4, Position::AfterKey);
        }
    }
    writer.out
}

/// Where the next value starts.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    /// After the indentation, and after the `- ` of a list's item.
    LineStart,
    AfterKey,
}

#[derive(Default)]
struct YamlWriter {
    out: String,
    tag: Option<Tag>,
}

impl YamlWriter {
    fn value(&mut self, value: &Value, indent: usize, position: Position) {
        let is_tagged = self.tag.is_some_and(|tag| (tag.text_of)(value).is_some());
        match value {
            Value::Array(list) if !list.is_empty() => {
                for (index, item) in list.iter().enumerate() {
                    self.start_item(index, indent, position);
                    self.out += "- ";
                    self.value(item, indent + 2, Position::LineStart);
                }
            }
            Value::Object(map) if !map.is_empty() && !is_tagged => {
                for (index, (key, item)) in map.iter().enumerate() {
                    self.start_item(index, indent, position);
                    self.key(key, indent);
                    self.value(item, indent + 2, Position::AfterKey);
                }
            }
            _ => {
                if position == Position::AfterKey {
                    self.out.push(' ');
                }
                self.scalar(value);
                self.out.push('\n');
            }
        }
    }

    /// A collection that follows a key starts on the next line.
    fn start_item(&mut self, index: usize, indent: usize, position: Position) {
        if index > 0 {
            self.indent(indent);
        } else if position == Position::AfterKey {
            self.out.push('\n');
            self.indent(indent);
        }
    }

    fn indent(&mut self, width: usize) {
        self.out.extend(std::iter::repeat_n(' ', width));
    }

    fn scalar(&mut self, value: &Value) {
        if let Some(tag) = self.tag
            && let Some(text) = (tag.text_of)(value)
        {
            self.out += tag.name;
            self.out.push(' ');
            self.text(text);
            return;
        }
        match value {
            Value::String(text) => self.text(text),
            Value::Number(number) => self.out += &number_text(number),
            other => self.out += &other.to_string(),
        }
    }

    fn key(&mut self, key: &str, indent: usize) {
        let start = self.out.len();
        self.text(key);
        if self.out.len() - start > LONGEST_SIMPLE_KEY {
            self.out.insert_str(start, "? ");
            self.out.push('\n');
            self.indent(indent);
        }
        self.out.push(':');
    }

    fn text(&mut self, text: &str) {
        if needs_no_quotes(text) {
            self.out += text;
            return;
        }
        self.out.push('"');
        for (at, c) in text.char_indices() {
            match c {
                '"' | '\\' | '\n' | '\t' => self.out.extend(c.escape_default()),
                // Salt passes a roster file through Jinja first.
                '{' if self.tag.is_none() && text[at + 1..].starts_with(['{', '%', '#']) => self.out += "\\x7B",
                _ if is_unprintable(c) => self.out += &format!("\\u{:04X}", u32::from(c)),
                _ => self.out.push(c),
            }
        }
        self.out.push('"');
    }
}

fn needs_no_quotes(text: &str) -> bool {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-./".contains(&c))
        && !RESERVED_WORDS.iter().any(|word| text.eq_ignore_ascii_case(word));
    is_word || text.parse::<Ipv4Addr>().is_ok()
}

/// Control characters, and those that some reader takes for a line's end or a byte order mark.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// YAML 1.1 reads `1e20` as text; it wants `1.0e+20`.
fn number_text(number: &serde_json::Number) -> String {
    let text = number.to_string();
    let Some((mantissa, exponent)) = text.split_once('e') else {
        return text;
    };
    let point = if mantissa.contains('.') { "" } else { ".0" };
    let sign = if exponent.starts_with(['-', '+']) { "" } else { "+" };
    format!("{mantissa}{point}e{sign}{exponent}")
}
