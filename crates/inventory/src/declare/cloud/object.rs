//! One resource instance, or one machine that a data source lists, with the attributes that discovery reads.

use std::borrow::Cow;

use serde_json::{Map, Value};
use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_base::secret::MASK;
use tfleet_model::fleet::Secrets;
use tfleet_model::state::{Instance, Mode, Resource};

use super::Needed;

pub struct Object<'a> {
    pub resource: &'a Resource<'a>,
    pub instance: &'a Instance<'a>,
    /// Its place in its data source's lists.
    pub member: Option<usize>,
    attributes: Value,
    /// `None` if nothing in it is sensitive.
    masked: Option<Value>,
}

impl<'a> Object<'a> {
    /// `prepare` may change the attributes first.
    pub fn read(
        resource: &'a Resource,
        instance: &'a Instance,
        needed: &Needed,
        prepare: impl FnOnce(&mut Value),
    ) -> Result<Self> {
        let read = needed.read(instance);
        let (mut attributes, marks) = read.map_err(|error| error.at(resource.address_of(instance)))?;
        prepare(&mut attributes);
        let masked = match marks.masked(&attributes) {
            Cow::Owned(mut masked) => {
                mask_merged_tags(&attributes, &mut masked);
                Some(masked)
            }
            Cow::Borrowed(_) => None,
        };
        Ok(Self {
            resource,
            instance,
            member: None,
            attributes,
            masked,
        })
    }

    pub fn attributes(&self, secrets: Secrets) -> &Value {
        match (&self.masked, secrets) {
            (Some(masked), Secrets::Masked) => masked,
            _ => &self.attributes,
        }
    }

    pub fn is_data_source(&self) -> bool {
        self.resource.mode == Mode::Data
    }

    /// One object for each item of the first of `lists`. Each has the attributes that are not among those lists, and
    /// its own item of each list: an object's keys, or else the value under the list's name.
    pub fn into_members(mut self, lists: &[String]) -> Vec<Self> {
        let columns = take_lists(&mut self.attributes, lists);
        let masked_columns = self.masked.as_mut().map(|masked| take_lists(masked, lists));
        let count = columns.first().map_or(0, |(_, first)| json::items(first).len());
        let member = |index| Self {
            member: Some(index),
            attributes: row(&self.attributes, &columns, index, count),
            masked: Option::zip(self.masked.as_ref(), masked_columns.as_ref())
                .map(|(shared, columns)| row(shared, columns, index, count)),
            ..self
        };
        (0..count).map(member).collect()
    }
}

/// Providers merge the tags into a second map, such as `tags_all`, and Terraform's marks do not follow them there.
fn mask_merged_tags(attributes: &Value, masked: &mut Value) {
    let mut secrets = Vec::new();
    for (name, map) in json::members(attributes) {
        for (key, value) in json::members(map) {
            // One sensitive entry in a `merge()` marks the whole map, and the machine would lose its name with it.
            let is_in_marked_map = masked[name] == MASK && key != "Name";
            if is_in_marked_map || masked[name][key] == MASK {
                secrets.push((key, value));
            }
        }
    }
    for map in masked.as_object_mut().into_iter().flat_map(Map::values_mut) {
        for &(key, secret) in &secrets {
            if let Some(copy) = map.get_mut(key).filter(|copy| *copy == secret) {
                *copy = MASK.into();
            }
        }
    }
}

fn take_lists<'n>(attributes: &mut Value, names: &'n [String]) -> Vec<(&'n str, Value)> {
    let mut take = |name: &str| attributes.as_object_mut()?.swap_remove(name);
    names
        .iter()
        .map(|name| (&**name, take(name).unwrap_or_default()))
        .collect()
}

fn row(shared: &Value, columns: &[(&str, Value)], index: usize, count: usize) -> Value {
    let mut row = shared.as_object().cloned().unwrap_or_default();
    for (name, column) in columns {
        // `aws_instances` skips a machine with no public address, so a shorter list does not say whose is whose.
        let items = json::items(column);
        if items.len() != count {
            continue;
        }
        match &items[index] {
            Value::Object(own) => row.extend(own.clone()),
            other => row.extend([((*name).to_owned(), other.clone())]),
        }
    }
    row.into()
}
