//! One instance of a resource. Its larger parts are unparsed JSON, borrowed from the state's text.

use std::borrow::Cow;

use serde_json::{Map, Value};
use tfleet_base::error::Result;
use tfleet_base::json;

use super::{Key, Marks, flat};

#[derive(Clone, Default)]
pub struct Instance<'a> {
    pub key: Option<Key>,
    pub is_tainted: bool,
    /// An old object that `create_before_destroy` has not removed yet.
    pub is_deposed: bool,
    /// Data that the provider keeps for itself.
    pub private: Option<&'a str>,
    pub(super) attributes: Option<StoredAttributes<'a>>,
    pub(super) marks: Option<StoredMarks<'a>>,
    pub(super) dependencies: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub(super) enum StoredAttributes<'a> {
    Nested(&'a str),
    Flat(&'a str),
}

#[derive(Clone, Copy)]
pub(super) enum StoredMarks<'a> {
    /// A state's `sensitive_attributes`.
    Paths(&'a str),
    /// The `sensitive_values` of `show -json`.
    Tree(&'a str),
}

impl<'a> Instance<'a> {
    /// The attributes as the text of a JSON object. Flat ones are nested first.
    pub fn json(&self) -> Result<Cow<'a, str>> {
        match self.attributes {
            Some(StoredAttributes::Nested(json)) => Ok(json.into()),
            Some(StoredAttributes::Flat(json)) => {
                let nested = flat::nest(&json::parse(json)?)?;
                Ok(serde_json::to_string(&nested)?.into())
            }
            None => Ok("{}".into()),
        }
    }

    pub fn attributes(&self) -> Result<Map<String, Value>> {
        json::parse(&self.json()?)
    }

    /// The attributes whose names are wanted. The others cost a scan and no tree.
    pub fn attributes_where(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Map<String, Value>> {
        let mut attributes = Map::new();
        let recognize = |name: &str| is_wanted(name).then(|| name.to_owned());
        json::each_member(&self.json()?, recognize, |name, value| {
            attributes.insert(name, value);
            Ok(())
        })?;
        Ok(attributes)
    }

    /// The parts of the attributes that Terraform marks sensitive.
    pub fn marks(&self) -> Result<Marks> {
        match self.marks {
            None | Some(StoredMarks::Paths("[]")) => Ok(Marks::default()),
            Some(StoredMarks::Paths(json)) => Marks::from_paths(json),
            Some(StoredMarks::Tree(json)) => Marks::from_tree(json),
        }
    }

    /// The addresses, without instance keys, of the resources that this one was made from.
    pub fn dependencies(&self) -> Result<Vec<String>> {
        json::parse(self.dependencies.unwrap_or("[]"))
    }
}
