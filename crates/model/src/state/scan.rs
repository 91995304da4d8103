//! One pass over a state's text, and the pieces that all formats share. Each format adds its own in its own file.

use indexmap::IndexMap;
use serde::Deserialize;
use tfleet_base::error::Result;
use tfleet_base::json::JsonReader;
use tfleet_base::{bail, limits};

use super::Output;

pub struct Scan<'a> {
    pub json: JsonReader<'a>,
    entries: usize,
}

impl<'a> Scan<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            json: JsonReader::new(text),
            entries: 0,
        }
    }

    /// Counts one more resource, instance, module or output. Each takes many times the room of its text.
    pub fn count_entry(&mut self) -> Result<()> {
        self.entries += 1;
        if self.entries > limits::STATE_ENTRIES {
            bail!("it holds more than the limit of {} resources and instances", limits::STATE_ENTRIES;
                "split it into several");
        }
        Ok(())
    }

    /// Reads a list, with `read` for each of its entries.
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut entries = Vec::new();
        self.json.start_list();
        while self.json.has_item()? {
            self.count_entry()?;
            entries.push(read(self)?);
        }
        // Many lists have one entry, in room for four.
        entries.shrink_to_fit();
        Ok(entries)
    }

    /// Reads a map, with `read` for each of its entries.
    pub fn map<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<IndexMap<String, T>> {
        let mut entries = IndexMap::new();
        self.json.start_object();
        while let Some(name) = self.json.next_key()? {
            let name = name.to_owned();
            self.count_entry()?;
            entries.insert(name, read(self)?);
        }
        Ok(entries)
    }

    /// Fills a field with what `read` makes of the next value. A second value for one field is an error, since it
    /// would silently replace the first.
    pub fn fill<T>(&mut self, field: &mut Option<T>, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<()> {
        if field.is_some() {
            return Err(self.json.repeated_key());
        }
        *field = Some(read(self)?);
        Ok(())
    }

    /// The same where Terraform itself writes null for nothing. Anywhere else, a null list is damage that hides hosts.
    pub fn fill_unless_null<T>(
        &mut self,
        field: &mut Option<T>,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<()> {
        if field.is_none() && self.json.skip_null()? {
            return Ok(());
        }
        self.fill(field, read)
    }

    /// The same for a small value, such as a name.
    pub fn fill_parsed<T: Deserialize<'a>>(&mut self, field: &mut Option<T>, name: &str) -> Result<()> {
        self.fill_unless_null(field, |scan| scan.json.parse(name))
    }

    pub fn outputs(&mut self) -> Result<IndexMap<String, Output<'a>>> {
        self.map(Self::output)
    }

    pub fn output(&mut self) -> Result<Output<'a>> {
        let [json, sensitive] = self.json.raw_members(["value", "sensitive"])?;
        Ok(Output {
            json,
            sensitive: self.flag("sensitive", sensitive)?,
        })
    }

    /// Whether a `deposed` key names an object that a replacement has left behind.
    pub fn is_deposed(&self, name: &str, json: Option<&'a str>) -> Result<bool> {
        if json.is_none() {
            return Ok(false);
        }
        let key: String = self.json.parse_member(name, json)?;
        Ok(!key.is_empty())
    }

    /// A boolean that is false unless it is given.
    pub fn flag(&self, name: &str, json: Option<&'a str>) -> Result<bool> {
        let flag: Option<bool> = self.json.parse_member(name, json)?;
        Ok(flag.unwrap_or(false))
    }
}
