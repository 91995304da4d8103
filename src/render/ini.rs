//! Ansible's INI inventory. It splits a host's line as a shell would, and reads each value as a Python literal.

use serde_json::Value;

use super::{cannot_hold, check_static_name};
use crate::ansible::{Inventory, marked_text};
use crate::base::error::{At, Result};
use crate::base::shell;
use crate::base::yaml::is_unprintable;
use crate::fleet::{ALL, UNGROUPED};

const FORMAT: &str = "Ansible's INI inventory";

pub fn ini(inventory: &Inventory) -> Result<String> {
    let mut out = "# Written by tfleet.\n".to_owned();
    for host in inventory.hosts() {
        check_static_name(FORMAT, host)?;
        out += &host_word(&host.name)?;
        for (key, value) in inventory.host_vars(host)? {
            let (key, value) = assignment(key, &value).at(format_args!("host `{}`", host.name))?;
            out += &format!(" {}={}", shell::quote(key)?, shell::quote(&value)?);
        }
        out.push('\n');
    }
    for group in inventory.groups() {
        let name = &*group.name;
        if name.contains(|c: char| c.is_whitespace() || ":]".contains(c)) || name.starts_with(['#', ';', '[']) {
            return Err(cannot_hold(
                FORMAT,
                format_args!("the group name `{name}`"),
                "rename it, or use `render yaml`",
            ));
        }
        if name != ALL && name != UNGROUPED {
            out += &format!("\n[{name}]\n");
            for member in inventory.members(group) {
                out += &format!("{}\n", host_word(member)?);
            }
        }
        if !group.children.is_empty() {
            out += &format!("\n[{name}:children]\n");
            out.extend(group.child_names().into_iter().flat_map(|child| [child, "\n"]));
        }
        for (index, (key, value)) in inventory.group_vars(group).into_iter().enumerate() {
            out.extend((index == 0).then(|| format!("\n[{name}:vars]\n")));
            let (key, value) = assignment(key, &value).at(format_args!("group `{name}`"))?;
            out += &format!("{key}={value}\n");
        }
    }
    Ok(out)
}

pub fn host_word(name: &str) -> Result<String> {
    if name.contains(is_unprintable) {
        return Err(cannot_hold(FORMAT, format_args!("the host name {name:?}"), "rename it"));
    }
    Ok(shell::quote(name)?.into_owned())
}

pub fn assignment<'a>(key: &'a str, value: &Value) -> Result<(&'a str, String)> {
    if key.is_empty()
        || key.trim() != key
        || key.contains(|c| c == '=' || is_unprintable(c))
        || key.starts_with(['#', ';', '['])
    {
        return Err(cannot_hold(FORMAT, format_args!("the var name {key:?}"), "rename it, or use `render yaml`"));
    }
    let is_bare = |text: &str| {
        let is_word = text.starts_with(|c: char| c.is_ascii_lowercase() || c == '/')
            && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-./".contains(&c));
        is_word || text.parse::<std::net::Ipv4Addr>().is_ok()
    };
    let literal = value.as_str().filter(|text| is_bare(text)).map(str::to_owned).or_else(|| python(value));
    let fix = "INI cannot mark a value as text; use `render yaml`, or set `templates = true` under [ansible]";
    Ok((
        key,
        literal.ok_or_else(|| {
            cannot_hold(FORMAT, format_args!("the var `{key}`, whose value looks like a template"), fix)
        })?,
    ))
}

/// A Python literal, or `None` for a value that must not become a template.
fn python(value: &Value) -> Option<String> {
    Some(match value {
        _ if marked_text(value).is_some() => return None,
        Value::Null => "None".to_owned(),
        Value::Bool(true) => "True".to_owned(),
        Value::Bool(false) => "False".to_owned(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => python_text(text),
        Value::Array(list) => format!("[{}]", list.iter().map(python).collect::<Option<Vec<_>>>()?.join(", ")),
        Value::Object(map) => {
            let pairs = map.iter().map(|(key, value)| Some(format!("{}: {}", python_text(key), python(value)?)));
            format!("{{{}}}", pairs.collect::<Option<Vec<_>>>()?.join(", "))
        }
    })
}

fn python_text(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' | '\n' | '\t' => c.escape_default().to_string(),
        _ if is_unprintable(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
