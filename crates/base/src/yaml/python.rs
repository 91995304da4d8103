//! YAML 1.1, as Ansible and Salt read it through PyYAML. There `yes` is true, `1:30` is 90 and `1e3` is text.

use std::collections::HashMap;
use std::sync::LazyLock;

use fancy_regex::Regex;
use serde_json::{Map, Value, json};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::error::{At, Error, Result};
use crate::{bail, error, json, limits};

/// How Ansible's JSON marks what `!unsafe` and `!vault` mark in its YAML.
pub const UNSAFE: &str = "__ansible_unsafe";
pub const VAULT: &str = "__ansible_vault";
const MERGE_KEY: &str = "<<";

#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    /// It has tags of its own, and takes the last of two equal keys.
    Ansible,
    /// It refuses two equal keys, and takes `0644` for 644.
    Salt,
}

pub fn parse(text: &str, reader: Reader) -> Result<Value> {
    let mut tree = Tree {
        reader,
        open: Vec::new(),
        anchors: HashMap::new(),
        values: 0,
        copied_bytes: 0,
        root: None,
    };
    for parsed in Parser::new_from_str(text) {
        let (event, span) = parsed.map_err(|error| error!("invalid YAML: {error}"; "fix the file at that place"))?;
        tree.take(event).at(format_args!("line {}", span.start.line()))?;
    }
    Ok(tree.root.unwrap_or_default())
}

struct Tree {
    reader: Reader,
    /// The lists and maps that have not ended, outermost first.
    open: Vec<Collection>,
    /// Each with the number of values in it.
    anchors: HashMap<usize, (Value, usize)>,
    values: usize,
    /// The text in the copies that anchors and aliases have taken.
    copied_bytes: usize,
    root: Option<Value>,
}

struct Collection {
    /// In a map, keys and values take turns.
    items: Vec<Value>,
    anchor: usize,
    values_before: usize,
    is_unsafe: bool,
}

impl Tree {
    fn take(&mut self, event: Event) -> Result<()> {
        let anchor = event.anchor_id().unwrap_or_default();
        let tag = event.tag().map(|tag| tag.original());
        match event {
            Event::Scalar { value, style, .. } => {
                let value = self.scalar(&value, style, tag.as_deref())?;
                self.count(1)?;
                self.add(value, anchor, 1)
            }
            Event::Alias { anchor_id, .. } => {
                let Some((value, size)) = self.anchors.get(&anchor_id).cloned() else {
                    bail!("an alias stands inside its own anchor"; "write the value out");
                };
                self.count(size)?;
                self.count_copy(&value)?;
                self.add(value, 0, size)
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } => self.start(anchor, tag.as_deref()),
            Event::SequenceEnd { .. } => self.end(|items| Ok(items.into())),
            Event::MappingEnd { .. } => {
                let reader = self.reader;
                self.end(|items| map_of(items, reader))
            }
            _ => Ok(()),
        }
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&str>) -> Result<Value> {
        Ok(match (tag, self.reader) {
            (None, _) if !matches!(style, ScalarStyle::Plain { .. }) => text.into(),
            (None | Some("!!int" | "!!float" | "!!bool" | "!!null"), _) => plain(text, self.reader),
            (Some("!!str"), _) => text.into(),
            (Some("!unsafe"), Reader::Ansible) => json!({UNSAFE: text}),
            (Some("!vault" | "!vault-encrypted"), Reader::Ansible) => json!({VAULT: text}),
            (Some(tag), _) => return Err(unknown_tag(tag)),
        })
    }

    fn start(&mut self, anchor: usize, tag: Option<&str>) -> Result<()> {
        let is_unsafe = tag == Some("!unsafe") && self.reader == Reader::Ansible;
        if let Some(tag) = tag.filter(|tag| !is_unsafe && !matches!(*tag, "!!map" | "!!seq")) {
            return Err(unknown_tag(tag));
        }
        if self.open.len() >= limits::NESTING {
            return Err(json::too_deep());
        }
        self.open.push(Collection {
            items: Vec::new(),
            anchor,
            values_before: self.values,
            is_unsafe,
        });
        self.count(1)
    }

    fn end(&mut self, build: impl FnOnce(Vec<Value>) -> Result<Value>) -> Result<()> {
        let collection = self.open.pop().expect("the parser ends only what it has started");
        let mut value = build(collection.items)?;
        if collection.is_unsafe {
            mark_unsafe(&mut value);
        }
        // Aliases could otherwise nest a value without limit.
        if collection.anchor != 0 && depth(&value) > limits::NESTING {
            return Err(json::too_deep());
        }
        self.add(value, collection.anchor, self.values - collection.values_before)
    }

    fn count(&mut self, values: usize) -> Result<()> {
        self.values += values;
        if self.values > limits::DOCUMENT_VALUES {
            bail!("the YAML has more than the limit of {} values", limits::DOCUMENT_VALUES; "split it");
        }
        Ok(())
    }

    fn count_copy(&mut self, value: &Value) -> Result<()> {
        self.copied_bytes += text_bytes(value);
        if self.copied_bytes > limits::DOCUMENT_BYTES {
            bail!("the aliases repeat more than the limit of {} MiB", limits::DOCUMENT_BYTES / limits::MIB;
                "move the value to a group");
        }
        Ok(())
    }

    fn add(&mut self, value: Value, anchor: usize, size: usize) -> Result<()> {
        if anchor != 0 {
            self.count_copy(&value)?;
            self.anchors.insert(anchor, (value.clone(), size));
        }
        match self.open.last_mut() {
            Some(collection) => collection.items.push(value),
            None if self.root.is_some() => bail!("the file has a second document"; "remove its `---`"),
            None => self.root = Some(value),
        }
        Ok(())
    }
}

fn unknown_tag(tag: &str) -> Error {
    error!("tfleet cannot read the tag `{tag}`"; "write the value out")
}

/// A map's own keys win over those that `<<` merges in, and of several merged maps the first wins.
fn map_of(items: Vec<Value>, reader: Reader) -> Result<Value> {
    let (mut merged, mut own) = (Map::new(), Map::new());
    let mut items = items.into_iter();
    while let (Some(key), Some(value)) = (items.next(), items.next()) {
        if key.is_array() || key.is_object() {
            bail!("a key of the map that ends here is itself a list or a map"; "put quotes around `{{{{ … }}}}`");
        }
        let key = json::unquoted(&key);
        if key == MERGE_KEY {
            for map in json::one_or_many(&value).iter().rev() {
                merged.extend(map.as_object().cloned().unwrap_or_default());
            }
        } else if own.insert(key.clone(), value).is_some() && reader == Reader::Salt {
            bail!("the map that ends here has the key `{key}` twice"; "keep one");
        }
    }
    merged.extend(own);
    Ok(merged.into())
}

fn mark_unsafe(value: &mut Value) {
    match value {
        Value::String(_) => *value = json!({UNSAFE: value.take()}),
        Value::Array(items) => items.iter_mut().for_each(mark_unsafe),
        Value::Object(map) if !map.contains_key(UNSAFE) && !map.contains_key(VAULT) => {
            map.values_mut().for_each(mark_unsafe)
        }
        _ => {}
    }
}

fn text_bytes(value: &Value) -> usize {
    let of_items = json::items(value).iter().map(text_bytes);
    let of_members = json::members(value).map(|(key, member)| key.len() + text_bytes(member));
    value.as_str().map_or(0, str::len) + of_items.chain(of_members).sum::<usize>()
}

fn depth(value: &Value) -> usize {
    let inner = json::items(value)
        .iter()
        .chain(json::members(value).map(|(_, member)| member));
    1 + inner.map(depth).max().unwrap_or(0)
}

/// A number that JSON cannot hold stays text.
fn plain(text: &str, reader: Reader) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        _ => number(text, reader).unwrap_or_else(|| text.into()),
    }
}

fn number(text: &str, reader: Reader) -> Option<Value> {
    static INTEGER: LazyLock<Regex> =
        LazyLock::new(|| whole(r"[-+]?(0b[01_]+|0[0-7_]*|0x[0-9a-fA-F_]+|[1-9][0-9_]*(:[0-5]?[0-9])*)"));
    static FLOAT: LazyLock<Regex> = LazyLock::new(|| {
        whole(r"([-+]?[0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+][0-9]+)?|[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+\.[0-9_]*")
    });
    if !text.starts_with(|c: char| c.is_ascii_digit() || "-+.".contains(c)) {
        return None;
    }
    let digits = text.trim_start_matches(['-', '+']).replace('_', "");
    let sign: i8 = if text.starts_with('-') { -1 } else { 1 };
    if FLOAT.is_match(text).ok()? {
        let size = digits
            .split(':')
            .try_fold(0.0, |sum, part| Some(sum * 60.0 + part.parse::<f64>().ok()?))?;
        return serde_json::Number::from_f64(f64::from(sign) * size).map(Value::from);
    }
    if !INTEGER.is_match(text).ok()? {
        return None;
    }
    let (digits, radix) = match digits.split_at_checked(2) {
        Some(("0b", rest)) => (rest, 2),
        Some(("0x", rest)) => (rest, 16),
        _ if digits.starts_with('0') && (reader == Reader::Ansible || sign < 0) => (&*digits, 8),
        _ => (&*digits, 10),
    };
    let add = |sum: i64, part| sum.checked_mul(60)?.checked_add(i64::from_str_radix(part, radix).ok()?);
    Some((i64::from(sign) * digits.split(':').try_fold(0, add)?).into())
}

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!("^(?:{pattern})$")).expect("the pattern is valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_have_the_types_of_yaml_1_1() {
        let text = "[yes, 'yes', y, 1:30, 1e3, 1.0e+3, 0644, 089, 0x1F, 1_000, ~, 2024-01-02, !!str 1]";
        let expected = json!([
            true,
            "yes",
            "y",
            90,
            "1e3",
            1000.0,
            420,
            "089",
            31,
            1000,
            null,
            "2024-01-02",
            "1"
        ]);
        assert_eq!(parse(text, Reader::Ansible).unwrap(), expected);
        assert_eq!(parse("0644", Reader::Salt).unwrap(), 644);
    }

    #[test]
    fn own_keys_win_over_merged_ones_and_tags_become_marks() {
        let text = "a: &a {x: 1, y: 1}\nb: {x: 2, <<: *a}\nc: !unsafe ['{{']\nd: !vault text";
        let parsed = parse(text, Reader::Ansible).unwrap();
        assert_eq!(parsed["b"], json!({"x": 2, "y": 1}));
        assert_eq!(parsed["c"], json!([{UNSAFE: "{{"}]));
        assert_eq!(parsed["d"], json!({VAULT: "text"}));
        assert!(parse(text, Reader::Salt).is_err());
    }

    #[test]
    fn aliases_cannot_grow_past_the_limits() {
        let repeat = |line: &dyn Fn(usize) -> String, times| {
            "a0: &a0 [x]\n".to_owned() + &(1..times).map(line).collect::<String>()
        };
        let wide = repeat(
            &|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(200)),
            9,
        );
        let deep = repeat(&|n| format!("a{n}: &a{n} [*a{}]\n", n - 1), 200);
        for text in [wide, deep] {
            assert!(parse(&text, Reader::Ansible).unwrap_err().message.contains("limit"));
        }
    }
}
