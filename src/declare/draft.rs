//! One declaration while its attributes are read, in whatever order they come.

use std::borrow::Cow;

use serde_json::Value;

use super::schema::{Attribute, ResourceType, Role, Subject};
use crate::base::error::{At, Result, error};
use crate::fleet::{
    Declarations, Entry, Export, Field, Group, Host, Layers, Link, Origin, Sensitivity, Targeted, {self},
};

pub struct Draft<'a> {
    schema: &'a ResourceType,
    origin: &'a Origin,
    name: Option<String>,
    is_name_marked: bool,
    priority: i32,
    links: Vec<String>,
    connection: Vec<Entry>,
    roster: Vec<Entry>,
    facts: Vec<Entry>,
    vars: Vec<Entry>,
    key: Option<String>,
    value: Option<(Value, Sensitivity)>,
    export_type: Option<String>,
    export_host: Option<String>,
}

impl<'a> Draft<'a> {
    pub fn new(schema: &'a ResourceType, origin: &'a Origin) -> Self {
        Self {
            schema,
            origin,
            name: None,
            is_name_marked: false,
            priority: schema.default_priority,
            links: Vec::new(),
            connection: Vec::new(),
            roster: Vec::new(),
            facts: Vec::new(),
            vars: Vec::new(),
            key: None,
            value: None,
            export_type: None,
            export_host: None,
        }
    }

    pub fn named(self, name: String) -> Self {
        Self { name: Some(name), ..self }
    }

    /// `sensitivity` tells how secret the value at a path is.
    pub fn set(
        &mut self,
        attribute: &Attribute,
        value: Value,
        sensitivity: impl Fn(&[&str]) -> Sensitivity,
    ) -> Result<()> {
        let Some(value) = attribute.check(value)? else { return Ok(()) };
        let origin = self.origin;
        let entry = |key: Cow<'static, str>, value, sensitivity| {
            let sensitivity = if is_secret_key(&key) { Sensitivity::Marked } else { sensitivity };
            Entry { sensitivity, ..Entry::new(key, value, origin, 0) }
        };
        let whole = sensitivity(&[attribute.name]);
        match (attribute.role, value) {
            (Role::Name | Role::Target, Value::String(name)) => {
                self.name = Some(name);
                self.is_name_marked = whole == Sensitivity::Marked;
            }
            (Role::Key, Value::String(key)) => self.key = Some(key),
            (Role::Value, value) => self.value = Some((value, whole)),
            (Role::ExportType, Value::String(kind)) => self.export_type = Some(kind),
            (Role::ExportHost, Value::String(host)) => self.export_host = Some(host),
            (Role::Priority, priority) => self.priority = priority.as_i64().unwrap_or_default() as i32,
            (Role::Links, names) => self.links = serde_json::from_value(names)?,
            (Role::Connection(field), value) => {
                // An output is sensitive as a whole, and a table without addresses would be no use.
                let sensitivity = if whole == Sensitivity::Possible { Sensitivity::Public } else { whole };
                self.connection.push(entry(field.name().into(), value, sensitivity));
            }
            (Role::RosterField, value) => self.roster.push(entry(attribute.name.into(), value, whole)),
            (role @ (Role::Roster | Role::Facts | Role::Vars), Value::Object(map)) => {
                let entries = map.into_iter().map(|(key, value)| {
                    let sensitivity = sensitivity(&[attribute.name, &key]);
                    entry(key.into(), value, sensitivity)
                });
                match role {
                    Role::Facts => self.facts.extend(entries),
                    Role::Vars => self.vars.extend(entries),
                    _ => entries.into_iter().try_for_each(|entry| self.add_roster_field(entry))?,
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// `roster: {user: x}` is the connection field, so that the other tools get it too.
    fn add_roster_field(&mut self, entry: Entry) -> Result<()> {
        match Field::ALL.into_iter().find(|field| field.roster_name() == Some(&entry.key)) {
            Some(field) => {
                let value = field.normalize(entry.value.clone()).at(&entry.key)?;
                self.connection.extend(value.map(|value| Entry { key: field.name().into(), value, ..entry }));
            }
            None => self.roster.push(entry),
        }
        Ok(())
    }

    pub fn finish(mut self, into: &mut Declarations) -> Result<()> {
        let missing = |role| {
            let names: Vec<_> = self.schema.with_role(role).map(|attribute| attribute.name).collect();
            error!("`{}` is missing", names.join("` or `"); "add it")
        };
        let name_role = if self.schema.subject == Subject::Targeted { Role::Target } else { Role::Name };
        let name = self.name.ok_or_else(|| missing(name_role))?;
        if let (Some(key), Some((value, sensitivity))) = (self.key, self.value) {
            let sensitivity = if is_secret_key(&key) { Sensitivity::Marked } else { sensitivity };
            self.vars.push(Entry { sensitivity, ..Entry::new(key, value, self.origin, 0) });
        }
        let layers = |mut entries: Vec<Entry>| {
            entries.iter_mut().for_each(|entry| entry.priority = self.priority);
            Layers::from(entries)
        };
        let links = || {
            self.links.iter().map(|name| Link { group: name.as_str().into(), origin: self.origin.clone() }).collect()
        };
        match self.schema.subject {
            Subject::Host => {
                fleet::check_name(&name)?;
                let mut host = Host::new(&name, self.origin);
                (host.connection, host.roster) = (layers(self.connection), layers(self.roster));
                (host.facts, host.vars, host.groups) = (layers(self.facts), layers(self.vars), links());
                into.hosts.push(Box::new(host));
            }
            Subject::Group => {
                fleet::check_name(&name)?;
                into.groups.push(Group { children: links(), vars: layers(self.vars), ..Group::new(&name) });
            }
            Subject::Targeted => {
                into.targeted.push(Targeted { target: name, vars: layers(self.vars), origin: self.origin.clone() });
            }
            Subject::Export => into.exports.push(Export {
                kind: fleet::type_name(&self.export_type.ok_or_else(|| missing(Role::ExportType))?),
                title: name,
                parameters: Entry::to_map(self.vars.iter().filter(|entry| !entry.value.is_null())),
                tags: self.links,
                from: self.export_host,
                file: Some(self.origin.to_string()),
                line: None,
                sensitive: self.vars.iter().filter(|e| e.is_sensitive()).map(|e| e.key.to_string()).collect(),
                has_sensitive_title: self.is_name_marked,
            }),
        }
        Ok(())
    }
}

/// Connection fields, roster fields and Ansible vars that are secret whether or not Terraform says so.
pub fn is_secret_key(key: &str) -> bool {
    matches!(key, "password" | "private_key" | "passwd" | "priv_passwd" | "ansible_private_key")
        || key.starts_with("ansible_") && ["_pass", "_password", "_passphrase"].iter().any(|end| key.ends_with(end))
}
