//! One declaration while its attributes are read, in whatever order they come.

use std::borrow::Cow;

use serde_json::Value;
use tfleet_base::error;
use tfleet_base::error::{At, Error, Result};
use tfleet_model::fleet;
use tfleet_model::fleet::{Declaration, Entry, Export, Field, Group, Host, Link, Origin, Sensitivity, Targeted};

use super::schema::{Attribute, ResourceType, Role, Subject};

pub struct Builder<'a> {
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

impl<'a> Builder<'a> {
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

    pub fn set_name(&mut self, name: &str) {
        self.name = Some(name.to_owned());
    }

    /// `sensitivity` tells how secret the value at a path is.
    pub fn set(
        &mut self,
        attribute: &Attribute,
        value: Value,
        sensitivity: impl Fn(&[&str]) -> Sensitivity,
    ) -> Result<()> {
        let Some(value) = attribute.check(value)? else {
            return Ok(());
        };
        let of_whole = sensitivity(&[attribute.name]);
        match (attribute.role, value) {
            (Role::Name | Role::Target, Value::String(name)) => {
                self.name = Some(name);
                self.is_name_marked = of_whole == Sensitivity::Marked;
            }
            (Role::Key, Value::String(key)) => self.key = Some(key),
            (Role::Value, value) => self.value = Some((value, of_whole)),
            (Role::ExportType, Value::String(kind)) => self.export_type = Some(kind),
            (Role::ExportHost, Value::String(host)) => self.export_host = Some(host),
            (Role::Priority, priority) => self.priority = serde_json::from_value(priority)?,
            (Role::Links, names) => self.links = serde_json::from_value(names)?,
            (Role::Connection(field), value) => {
                // An output is sensitive as a whole, and a table without addresses would be no use.
                let sensitivity = if of_whole == Sensitivity::Possible {
                    Sensitivity::Public
                } else {
                    of_whole
                };
                self.connection.push(self.entry(field.name(), value, sensitivity));
            }
            (Role::RosterField, value) => self.roster.push(self.entry(attribute.name, value, of_whole)),
            (Role::Roster | Role::Facts | Role::Vars, Value::Object(map)) => {
                for (key, value) in map {
                    let sensitivity = sensitivity(&[attribute.name, &key]);
                    let entry = self.entry(key, value, sensitivity);
                    match attribute.role {
                        Role::Facts => self.facts.push(entry),
                        Role::Vars => self.vars.push(entry),
                        _ => self.add_roster_field(entry)?,
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Its priority is set at the end, since that attribute may come last.
    fn entry(&self, key: impl Into<Cow<'static, str>>, value: Value, sensitivity: Sensitivity) -> Entry {
        marked_entry(key, value, self.origin, 0, sensitivity)
    }

    /// `roster: {user: x}` is the connection field, so that the other tools get it too.
    fn add_roster_field(&mut self, entry: Entry) -> Result<()> {
        let Some(field) = Field::from_roster(&entry.key) else {
            self.roster.push(entry);
            return Ok(());
        };
        if let Some(value) = field.normalize(entry.value.clone()).at(&entry.key)? {
            self.connection.push(Entry {
                key: field.name().into(),
                value,
                ..entry
            });
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Declaration> {
        let subject = self.schema.subject;
        let Some(name) = self.name.take() else {
            return Err(self.missing(if subject == Subject::Targeted {
                Role::Target
            } else {
                Role::Name
            }));
        };
        if let (Some(key), Some((value, sensitivity))) = (self.key.take(), self.value.take()) {
            self.vars.push(self.entry(key, value, sensitivity));
        }
        for entries in [&mut self.connection, &mut self.roster, &mut self.facts, &mut self.vars] {
            for entry in entries {
                entry.priority = self.priority;
            }
        }
        Ok(match subject {
            Subject::Host => Declaration::Host(Box::new(self.into_host(&name)?)),
            Subject::Group => Declaration::Group(Box::new(self.into_group(&name)?)),
            Subject::Export => Declaration::Export(Box::new(self.into_export(name)?)),
            Subject::Targeted => {
                let targeted = Targeted {
                    target: name,
                    is_default: false,
                    vars: self.vars.into(),
                    origin: self.origin.clone(),
                };
                Declaration::Targeted(Box::new(targeted))
            }
        })
    }

    fn into_host(self, name: &str) -> Result<Host> {
        fleet::check_name(name)?;
        let mut host = Host::new(name, self.origin);
        host.groups = self.group_links();
        host.connection = self.connection.into();
        host.roster = self.roster.into();
        host.facts = self.facts.into();
        host.vars = self.vars.into();
        Ok(host)
    }

    fn into_group(self, name: &str) -> Result<Group> {
        fleet::check_name(name)?;
        Ok(Group {
            children: self.group_links(),
            vars: self.vars.into(),
            ..Group::new(name)
        })
    }

    fn into_export(self, title: String) -> Result<Export> {
        let Some(kind) = &self.export_type else {
            return Err(self.missing(Role::ExportType));
        };
        let sensitive = self.vars.iter().filter(|entry| entry.is_sensitive());
        Ok(Export {
            kind: fleet::type_name(kind),
            title,
            parameters: Entry::to_map(self.vars.iter().filter(|entry| !entry.value.is_null())),
            tags: self.links,
            from: self.export_host,
            file: Some(self.origin.to_string()),
            line: None,
            sensitive: sensitive.map(|entry| entry.key.to_string()).collect(),
            has_sensitive_title: self.is_name_marked,
        })
    }

    fn group_links(&self) -> Vec<Link> {
        self.links
            .iter()
            .map(|name| Link {
                group: name.as_str().into(),
                origin: self.origin.clone(),
            })
            .collect()
    }

    fn missing(&self, role: Role) -> Error {
        let names: Vec<_> = self.schema.with_role(role).map(|attribute| attribute.name).collect();
        error!("`{}` is missing", names.join("` or `"); "add it")
    }
}

/// An entry that is as sensitive as its source says, and a secret anyway if its key is one's.
pub fn marked_entry(
    key: impl Into<Cow<'static, str>>,
    value: Value,
    origin: &Origin,
    priority: i32,
    sensitivity: Sensitivity,
) -> Entry {
    let mut entry = Entry::new(key, value, origin, priority);
    entry.sensitivity = if is_secret_key(&entry.key) {
        Sensitivity::Marked
    } else {
        sensitivity
    };
    entry
}

/// Connection fields, roster fields and Ansible vars that are secret whether or not Terraform says so.
pub fn is_secret_key(key: &str) -> bool {
    matches!(
        key,
        "password" | "private_key" | "passwd" | "priv_passwd" | "ansible_private_key"
    ) || key.starts_with("ansible_")
        && ["_pass", "_password", "_passphrase"]
            .iter()
            .any(|end| key.ends_with(end))
}
