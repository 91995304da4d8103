//! Resource addresses such as `module.zone["eu"].aws_instance.web[0]`, written and ordered as Terraform does.

use std::fmt;
use std::fmt::Write;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};
use tfleet_base::error;
use tfleet_base::error::{Error, Result};

/// An instance's `count` index or `for_each` key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(untagged)]
pub enum Key {
    Index(u64),
    Name(Box<str>),
}

impl Key {
    /// Appends `[0]` or `["name"]`, with HCL's escapes.
    pub fn append_to(&self, address: &mut String) {
        match self {
            Self::Index(index) => write!(address, "[{index}]").expect("a string takes any write"),
            Self::Name(name) => {
                address.push_str("[\"");
                append_escaped(name, address);
                address.push_str("\"]");
            }
        }
    }
}

fn append_escaped(name: &str, out: &mut String) {
    for (at, c) in name.char_indices() {
        match c {
            '\n' | '\r' | '\t' | '"' | '\\' => out.extend(c.escape_default()),
            '$' | '%' if name[at + 1..].starts_with('{') => out.extend([c, c]),
            _ if is_printable(c) => out.push(c),
            '\0'..='\u{ffff}' => out.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => out.push_str(&format!("\\U{:08x}", u32::from(c))),
        }
    }
}

/// Go's `unicode.IsPrint`. Rust's debug escapes leave the same characters alone, as long as a letter comes first.
fn is_printable(c: char) -> bool {
    if c.is_ascii() {
        return !c.is_ascii_control();
    }
    let after_a_letter = format!("a{c}");
    after_a_letter.escape_debug().to_string() == after_a_letter
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

// By hand, because an untagged enum buffers each value and this is on the path of every instance.
impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Key;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an index or a key")
            }
            fn visit_u64<E>(self, index: u64) -> Result<Key, E> {
                Ok(Key::Index(index))
            }
            fn visit_str<E>(self, name: &str) -> Result<Key, E> {
                Ok(Key::Name(name.into()))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

/// A name between two dots, with its key if it has one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    pub name: String,
    pub key: Option<Key>,
}

impl Segment {
    pub(super) fn covers(&self, name: &str, key: Option<&Key>) -> bool {
        self.name == name && self.key.as_ref().is_none_or(|own| Some(own) == key)
    }

    /// Whether it is a keyword such as `module`.
    fn is_word(&self, word: &str) -> bool {
        self.name == word && self.key.is_none()
    }
}

/// A module, a resource or an instance.
#[derive(Clone, Default, PartialEq)]
pub struct Address {
    pub modules: Vec<Segment>,
    pub resource: Option<ResourcePart>,
}

/// What follows the modules in an address.
#[derive(Clone, PartialEq)]
pub struct ResourcePart {
    pub mode: Mode,
    pub kind: String,
    pub instance: Segment,
}

impl Address {
    /// The module instance that holds it, as a state spells that.
    pub fn module_path(&self) -> String {
        let mut parts = Vec::new();
        for module in &self.modules {
            let mut part = format!("module.{}", module.name);
            if let Some(key) = &module.key {
                key.append_to(&mut part);
            }
            parts.push(part);
        }
        parts.join(".")
    }

    /// The resource's block in the code: the address without its keys.
    pub fn block(&self) -> String {
        let mut words = Vec::new();
        for module in &self.modules {
            words.extend(["module", &module.name]);
        }
        if let Some(resource) = &self.resource {
            words.extend((resource.mode == Mode::Data).then_some("data"));
            words.extend([&*resource.kind, &resource.instance.name]);
        }
        words.join(".")
    }

    /// Those of its modules and then its own.
    pub fn keys(&self) -> Vec<Key> {
        let own = self.resource.iter().map(|resource| &resource.instance);
        let segments = self.modules.iter().chain(own);
        segments.filter_map(|segment| segment.key.clone()).collect()
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text).ok_or_else(|| {
            error!("`{text}` is not a resource address";
                r#"write it like module.zone["eu"].aws_instance.web[0], in single quotes"#)
        })
    }
}

fn parse(text: &str) -> Option<Address> {
    let segments = parse_segments(text)?;
    let mut rest = segments.as_slice();
    let mut modules = Vec::new();
    while let [word, module, more @ ..] = rest
        && word.is_word("module")
    {
        modules.push(module.clone());
        rest = more;
    }
    let (mode, kind, instance) = match rest {
        [] => {
            return Some(Address {
                modules,
                resource: None,
            });
        }
        [word, kind, instance] if word.is_word("data") => (Mode::Data, kind, instance),
        [kind, instance] if kind.name != "data" => (Mode::Managed, kind, instance),
        _ => return None,
    };
    if kind.key.is_some() {
        return None;
    }
    let resource = ResourcePart {
        mode,
        kind: kind.name.clone(),
        instance: instance.clone(),
    };
    Some(Address {
        modules,
        resource: Some(resource),
    })
}

fn parse_segments(mut text: &str) -> Option<Vec<Segment>> {
    let mut segments = Vec::new();
    loop {
        let end = text
            .find(|c: char| !c.is_alphanumeric() && c != '_' && c != '-')
            .unwrap_or(text.len());
        if end == 0 {
            return None;
        }
        let mut segment = Segment {
            name: text[..end].to_owned(),
            key: None,
        };
        text = &text[end..];
        if let Some(inside) = text.strip_prefix('[') {
            let (key, rest) = parse_key(inside)?;
            segment.key = Some(key);
            text = rest;
        }
        segments.push(segment);
        if text.is_empty() {
            return Some(segments);
        }
        text = text.strip_prefix('.')?;
    }
}

/// Reads what follows `[`, and returns the key and what follows `]`.
fn parse_key(text: &str) -> Option<(Key, &str)> {
    let Some(quoted) = text.strip_prefix('"') else {
        let (digits, rest) = text.split_once(']')?;
        return Some((Key::Index(digits.parse().ok()?), rest));
    };
    let mut name = String::new();
    let mut chars = quoted.chars();
    loop {
        match chars.next()? {
            '"' => return Some((Key::Name(name.into()), chars.as_str().strip_prefix(']')?)),
            '\\' => name.push(parse_escape(&mut chars)?),
            // The first of `$${` or `%%{` only keeps the rest from being a template.
            '$' if chars.as_str().starts_with("${") => {}
            '%' if chars.as_str().starts_with("%{") => {}
            c => name.push(c),
        }
    }
}

/// Reads what follows a backslash.
fn parse_escape(chars: &mut std::str::Chars) -> Option<char> {
    let length = match chars.next()? {
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        c @ ('"' | '\\') => return Some(c),
        'u' => 4,
        'U' => 8,
        _ => return None,
    };
    let digits: String = chars.take(length).collect();
    char::from_u32(u32::from_str_radix(&digits, 16).ok()?)
}

/// The modules in a module's path. A path that Terraform cannot have written is one module.
pub fn module_segments(module: &str) -> Vec<Segment> {
    if module.is_empty() {
        return Vec::new();
    }
    match parse(module) {
        Some(address) => address.modules,
        None => vec![Segment {
            name: module.to_owned(),
            key: None,
        }],
    }
}

/// Terraform lists shallow modules first.
pub fn module_order(module: &str) -> impl Ord + use<> {
    let segments = module_segments(module);
    (segments.len(), segments)
}

/// In the order of `terraform state list`.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Data,
    #[default]
    Managed,
    Ephemeral,
}

impl Mode {
    pub(super) fn prefix(self) -> &'static str {
        match self {
            Self::Data => "data.",
            Self::Managed => "",
            Self::Ephemeral => "ephemeral.",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Resource;

    fn covers(address: &str, module: &str, key: Option<Key>) -> bool {
        let resource = Resource {
            module: module.to_owned(),
            mode: Mode::Managed,
            kind: "t".to_owned(),
            name: "n".to_owned(),
            provider: None,
            instances: Vec::new(),
        };
        address.parse::<Address>().unwrap().covers(&resource, key.as_ref())
    }

    #[test]
    fn a_resource_covers_its_instances_and_an_instance_only_itself() {
        assert!(covers("t.n", "", Some(Key::Index(1))));
        assert!(!covers("t.n[0]", "", Some(Key::Index(1))));
        assert!(!covers("data.t.n", "", None));
        assert!(!covers("t.n", "module.a", None));
    }

    #[test]
    fn only_the_last_module_stands_for_all_its_instances() {
        assert!(covers("module.a", "module.a[0].module.b", None));
        assert!(!covers("module.a.module.b", "module.a[0].module.b", None));
    }

    #[test]
    fn what_terraform_would_not_take_is_no_address() {
        for text in ["t", "data.t", "t[0].n", "t.n[a]", "t.n.", r#"t.n["a]"#, r#"t.n["\x"]"#] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
