//! Ansible's INI inventory. It splits a host's line as a shell would, and reads each value as a Python literal.

use std::net::Ipv4Addr;

use serde_json::Value;
use tfleet_base::error::{At, Result};
use tfleet_base::shell;
use tfleet_base::yaml::is_unprintable;
use tfleet_inventory::declare::file::WRITTEN_BY_US;
use tfleet_model::fleet::{ALL, UNGROUPED};

use super::Inventory;
use super::inventory::ListedGroup;
use super::names::{check_static_name, fits_static_formats};
use super::templates::marked_text;
use crate::render::{WrittenNames, cannot_hold};

const FORMAT: &str = "Ansible's INI inventory";
const USE_YAML: &str = "rename it, or use `render yaml`";

impl Inventory<'_> {
    pub fn to_ini(&self) -> Result<String> {
        let mut out = format!("{WRITTEN_BY_US}\n");
        let can_hold = |name: &str| fits_static_formats(name) && host_word(name).is_ok();
        let names = WrittenNames::new(FORMAT, self.hosts(), can_hold);
        for host in self.hosts() {
            check_static_name(FORMAT, names.of(&host.name))?;
            out += &host_word(names.of(&host.name))?;
            for (key, value) in self.host_vars(host)? {
                let value = var_value(key, &value).at(format_args!("host `{}`", host.name))?;
                out += &format!(" {}={}", shell::quote(key)?, shell::quote(&value)?);
            }
            out.push('\n');
        }
        for group in self.groups()? {
            out += &Self::group_sections(group, &names)?;
        }
        Ok(out)
    }

    fn group_sections(group: ListedGroup, names: &WrittenNames) -> Result<String> {
        let name = &*group.name;
        if name.contains(|c: char| c.is_whitespace() || ":]".contains(c)) || starts_comment_or_section(name) {
            return Err(cannot_hold(FORMAT, format_args!("the group name `{name}`"), USE_YAML));
        }
        let mut out = String::new();
        if name != ALL && name != UNGROUPED {
            out += &format!("\n[{name}]\n");
            for member in group.hosts {
                out += &format!("{}\n", host_word(names.of(member))?);
            }
        }
        if !group.children.is_empty() {
            out += &format!("\n[{name}:children]\n");
            for child in group.children {
                out += &format!("{child}\n");
            }
        }
        if !group.vars.is_empty() {
            out += &format!("\n[{name}:vars]\n");
            for (key, value) in group.vars {
                out += &format!("{key}={}\n", var_value(key, &value).at(format_args!("group `{name}`"))?);
            }
        }
        Ok(out)
    }
}

fn starts_comment_or_section(text: &str) -> bool {
    text.starts_with(['#', ';', '['])
}

pub fn host_word(name: &str) -> Result<String> {
    if name.contains(is_unprintable) {
        return Err(cannot_hold(FORMAT, format_args!("the host name {name:?}"), "rename it"));
    }
    Ok(shell::quote(name)?.into_owned())
}

/// What stands after `key=`. It is an error if INI can hold either no such key or no such value.
pub fn var_value(key: &str, value: &Value) -> Result<String> {
    let has_odd_character = key.contains(|c| c == '=' || is_unprintable(c));
    if key.is_empty() || key.trim() != key || has_odd_character || starts_comment_or_section(key) {
        return Err(cannot_hold(FORMAT, format_args!("the var name {key:?}"), USE_YAML));
    }
    if let Value::String(text) = value
        && needs_no_quotes(text)
    {
        return Ok(text.clone());
    }
    python_literal(value).ok_or_else(|| {
        let fix = "INI cannot mark a value as text, so use `render yaml`; \
            with `templates = true` under [ansible], Ansible would evaluate every value, tags included";
        cannot_hold(
            FORMAT,
            format_args!("the var `{key}`, whose value looks like a template"),
            fix,
        )
    })
}

/// Text that is no Python literal stays text as it is.
fn needs_no_quotes(text: &str) -> bool {
    let is_word = text.starts_with(|c: char| c.is_ascii_lowercase() || c == '/')
        && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-./".contains(&c));
    is_word || text.parse::<Ipv4Addr>().is_ok()
}

/// `None` for a value that holds text which must not become a template.
fn python_literal(value: &Value) -> Option<String> {
    if marked_text(value).is_some() {
        return None;
    }
    Some(match value {
        Value::Null => "None".to_owned(),
        Value::Bool(true) => "True".to_owned(),
        Value::Bool(false) => "False".to_owned(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => python_string(text),
        Value::Array(list) => {
            let items: Vec<String> = list.iter().map(python_literal).collect::<Option<_>>()?;
            format!("[{}]", items.join(", "))
        }
        Value::Object(map) => {
            let mut pairs = Vec::new();
            for (key, value) in map {
                pairs.push(format!("{}: {}", python_string(key), python_literal(value)?));
            }
            format!("{{{}}}", pairs.join(", "))
        }
    })
}

fn python_string(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\t' => quoted.extend(c.escape_default()),
            _ if is_unprintable(c) => quoted += &format!("\\u{:04x}", u32::from(c)),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
