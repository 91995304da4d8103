//! Resource addresses such as `module.zone["eu"].aws_instance.web[0]`, written and ordered as Terraform does.

use std::fmt::{
    Write, {self},
};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::{Mode, Resource};
use crate::base::error::{Error, Result, error};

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
        let Self::Name(name) = self else {
            let _ = write!(address, "[{self}]");
            return;
        };
        address.push_str("[\"");
        for (at, c) in name.char_indices() {
            match c {
                '\n' | '\r' | '\t' | '"' | '\\' => address.extend(c.escape_default()),
                '$' | '%' if name[at + 1..].starts_with('{') => address.extend([c, c]),
                _ if is_printable(c) => address.push(c),
                '\0'..='\u{ffff}' => address.push_str(&format!("\\u{:04x}", u32::from(c))),
                _ => address.push_str(&format!("\\U{:08x}", u32::from(c))),
            }
        }
        address.push_str("\"]");
    }
}

/// Go's `unicode.IsPrint`. Rust's debug escapes follow the same categories, except at the start of a string.
fn is_printable(c: char) -> bool {
    matches!(c, ' '..='~') || String::from_iter(['a', c]).escape_debug().nth(1) == Some(c)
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Step {
    pub name: String,
    pub key: Option<Key>,
}

impl Step {
    fn covers(&self, name: &str, key: Option<&Key>) -> bool {
        self.name == name && self.key.as_ref().is_none_or(|own| Some(own) == key)
    }
}

/// A module, a resource or an instance.
#[derive(Clone, Default, PartialEq)]
pub struct Address {
    pub modules: Vec<Step>,
    /// The mode, the type, and the name with its key.
    pub resource: Option<(Mode, String, Step)>,
}

impl Address {
    /// Whether this address names the instance, or a resource or module that holds it.
    pub fn covers(&self, resource: &Resource, key: Option<&Key>) -> bool {
        let modules = module_steps(&resource.module);
        match (&self.resource, self.modules.split_last()) {
            (Some((mode, kind, step)), _) => {
                (*mode, kind.as_str()) == (resource.mode, &resource.kind)
                    && step.covers(&resource.name, key)
                    && self.modules == modules
            }
            (None, Some((last, outer))) => {
                modules.starts_with(outer)
                    && modules.get(outer.len()).is_some_and(|m| last.covers(&m.name, m.key.as_ref()))
            }
            (None, None) => true,
        }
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

fn parse(mut text: &str) -> Option<Address> {
    let mut steps = Vec::new();
    loop {
        let end = text.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '-').unwrap_or(text.len());
        let (name, rest) = text.split_at(end);
        let (key, rest) = match rest.strip_prefix('[') {
            Some(inside) => parse_key(inside).map(|(key, rest)| (Some(key), rest))?,
            None => (None, rest),
        };
        steps.push(Step { name: Some(name).filter(|name| !name.is_empty())?.to_owned(), key });
        if rest.is_empty() {
            break;
        }
        text = rest.strip_prefix('.')?;
    }
    let is = |step: &Step, word| step.name == word && step.key.is_none();
    let (mut address, mut rest) = (Address::default(), steps.as_slice());
    while let [word, module, more @ ..] = rest
        && is(word, "module")
    {
        address.modules.push(module.clone());
        rest = more;
    }
    address.resource = match rest {
        [] => None,
        [word, Step { name: kind, key: None }, name] if is(word, "data") => {
            Some((Mode::Data, kind.clone(), name.clone()))
        }
        [Step { name: kind, key: None }, name] if kind != "data" => Some((Mode::Managed, kind.clone(), name.clone())),
        _ => return None,
    };
    Some(address)
}

/// Reads what follows `[`, up to and including `]`.
fn parse_key(text: &str) -> Option<(Key, &str)> {
    let Some(mut rest) = text.strip_prefix('"') else {
        let (digits, rest) = text.split_once(']')?;
        return Some((Key::Index(digits.parse().ok()?), rest));
    };
    let mut name = String::new();
    loop {
        let mut chars = rest.chars();
        match chars.next()? {
            '"' => return Some((Key::Name(name.into()), chars.as_str().strip_prefix(']')?)),
            c @ ('$' | '%') if chars.as_str().strip_prefix(c).is_some_and(|after| after.starts_with('{')) => {}
            '\\' => name.push(match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                c @ ('"' | '\\') => c,
                c @ ('u' | 'U') => {
                    let digits: String = chars.by_ref().take(if c == 'u' { 4 } else { 8 }).collect();
                    char::from_u32(u32::from_str_radix(&digits, 16).ok()?)?
                }
                _ => return None,
            }),
            c => name.push(c),
        }
        rest = chars.as_str();
    }
}

/// The steps of a module's path. A path that Terraform cannot have written is one step.
pub fn module_steps(module: &str) -> Vec<Step> {
    if module.is_empty() {
        return Vec::new();
    }
    parse(module).map_or_else(|| vec![Step { name: module.to_owned(), key: None }], |address| address.modules)
}

/// Terraform lists shallow modules first.
pub fn module_order(module: &str) -> (usize, Vec<Step>) {
    let steps = module_steps(module);
    (steps.len(), steps)
}
