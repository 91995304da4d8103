//! The INI form. An error never quotes a line, which may hold a password.

use indexmap::IndexMap;
use serde_json::{Map, Value};
use tfleet_base::error::{At, Result};
use tfleet_base::{bail, error};
use tfleet_model::fleet::{Origin, UNGROUPED};

use super::{Inventory, literal};

#[derive(Clone, Copy, PartialEq)]
enum SectionKind {
    Hosts,
    Children,
    Vars,
}

/// Whether a line looks like the start of a section, which no YAML inventory or document has.
pub fn has_section(text: &str) -> bool {
    text.lines()
        .any(|line| line.starts_with('[') && matches!(section(line.trim()), Ok(Some(_))))
}

impl Inventory {
    pub fn read_ini(&mut self, text: &str) -> Result<()> {
        let (mut group, mut part) = (UNGROUPED, SectionKind::Hosts);
        // Groups that have vars or are children, and that have not had a section of hosts or children yet.
        let mut undefined: IndexMap<&str, Origin> = IndexMap::new();
        for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
            let line = line.trim();
            if line.is_empty() || line.starts_with(['#', ';']) {
                continue;
            }
            let origin = self.origin(format_args!("line {}", index + 1));
            if let Some(start) = section(line).at(&origin)? {
                (group, part) = start;
                if part != SectionKind::Vars {
                    undefined.shift_remove(group);
                } else if !self.has_group(group) {
                    undefined.insert(group, origin.clone());
                }
                self.group(group, &origin)?;
                continue;
            }
            match part {
                SectionKind::Hosts => self.read_host(line, group, &origin)?,
                SectionKind::Vars => {
                    let (key, value) = assignment(line).at(&origin)?;
                    self.set_group_var(group, key.trim(), &literal::value(value.trim()), &origin)?;
                }
                SectionKind::Children => {
                    let child = group_name(line).at(&origin)?;
                    if !self.has_group(child) {
                        undefined.entry(child).or_insert_with(|| origin.clone());
                    }
                    self.add_child(group, child, &origin)?;
                }
            }
        }
        match undefined.first() {
            Some((name, origin)) => bail!("{origin}: the inventory has no group `{name}`";
                "correct the name, or add an empty section `[{name}]` if another source fills it"),
            None => Ok(()),
        }
    }

    fn read_host(&mut self, line: &str, group: &str, origin: &Origin) -> Result<()> {
        let words = split_as_python(line).at(origin)?;
        let mut vars = Map::new();
        for word in words.iter().skip(1) {
            let (key, value) = assignment(word).at(origin)?;
            vars.insert(key.to_owned(), literal::value(value));
        }
        self.add_hosts(
            words.first().map_or("", String::as_str),
            group,
            &Value::from(vars),
            origin,
        )
    }
}

fn section(line: &str) -> Result<Option<(&str, SectionKind)>> {
    let Some((title, after)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) else {
        return Ok(None);
    };
    let (name, kind) = title.split_once(':').unwrap_or((title, "hosts"));
    let is_whole_line = after.is_empty() || after.trim_start().starts_with('#');
    let is_well_formed = is_whole_line && !name.is_empty() && !title.contains(char::is_whitespace);
    match kind {
        "hosts" if is_well_formed => Ok(Some((name, SectionKind::Hosts))),
        "children" if is_well_formed => Ok(Some((name, SectionKind::Children))),
        "vars" if is_well_formed => Ok(Some((name, SectionKind::Vars))),
        _ if is_well_formed || line.ends_with(']') => {
            bail!("this is no section"; "write `[NAME]`, `[NAME:children]` or `[NAME:vars]`, without spaces")
        }
        // A host, such as `[a:c].example` or `[::1]:22`.
        _ => Ok(None),
    }
}

fn assignment(text: &str) -> Result<(&str, &str)> {
    text.split_once('=')
        .ok_or_else(|| error!("a var has no `=`"; "write `name=value`, with quotes around a value that has spaces"))
}

fn group_name(line: &str) -> Result<&str> {
    let (name, after) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    if name.contains([':', ']']) || !(after.is_empty() || after.trim_start().starts_with('#')) {
        bail!("this is no group's name"; "list one child group a line, with nothing after it");
    }
    Ok(name)
}

/// Python's `shlex`. Unlike a shell, it starts a comment within a word too, and keeps the backslash of `"\$"`.
fn split_as_python(line: &str) -> Result<Vec<String>> {
    let unclosed = || error!("a quote is not closed, or the line ends in a backslash"; "fix the line");
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '#') => break,
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, '\'' | '"') => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (Some(open), _) if open == c => quote = None,
            (None | Some('"'), '\\') => {
                let (next, word) = (chars.next().ok_or_else(unclosed)?, word.get_or_insert_default());
                if quote.is_some() && next != '"' && next != '\\' {
                    word.push('\\');
                }
                word.push(next);
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    if quote.is_some() {
        return Err(unclosed());
    }
    words.extend(word);
    Ok(words)
}
