//! The values that Terraform has interpolated into the text of a `local_file`, such as the machines' addresses.
//!
//! The file depends on every machine, so a plan does not know its next text, and a rollout writes it only after the
//! last batch. Until then, each such value is replaced by the one that its object has now.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::{digest, json};
use tfleet_config::tfcode::LOCAL_FILE_TYPES;
use tfleet_config::{Project, Source};
use tfleet_model::fleet::{Field, Host, unknown};
use tfleet_model::plan::Plan;
use tfleet_model::state::address::Address;
use tfleet_model::state::{State, dynamic};

use super::written::{WrittenText, text_of};

/// By the attribute's JSON pointer.
type Values = BTreeMap<String, String>;

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct Interpolations {
    /// By the fingerprint of the text, and then by the address of the object.
    values: BTreeMap<String, BTreeMap<String, Values>>,
    /// The files that are replaced, by their `filename`. Terraform destroys one before the machines that it lists, so
    /// the state lacks it until those are made.
    pub(crate) replaced: BTreeMap<String, WrittenText>,
}

pub struct CurrentText {
    pub text: String,
    /// The values of the objects that are gone.
    lost: HashSet<String>,
}

impl CurrentText {
    pub fn has_lost(&self, host: &Host) -> bool {
        let vars = Field::Address.ansible_names().iter();
        let addresses = vars.filter_map(|name| host.vars.get(name)?.value.as_str());
        let mut names = addresses.chain(host.text(Field::Address)).chain([&*host.name]);
        names.any(|name| self.lost.contains(name))
    }
}

impl Interpolations {
    /// Adds those that the plan makes stale. What is known already is older, and so is what the text has.
    pub fn add_plan(&mut self, plan: &Plan, project: &Project) -> Result<()> {
        let sources = Vec::from_iter(project.sources().iter().filter_map(Source::path).map(Path::file_name));
        let mut texts = Vec::new();
        for file in plan
            .current_changes()
            .filter(|it| LOCAL_FILE_TYPES.contains(&&*it.kind))
        {
            let stored = plan.stored_attributes(file);
            let (Some(name), Some(text)) = (stored["filename"].as_str(), text_of(stored)) else {
                continue;
            };
            if !sources.contains(&Path::new(name).file_name()) {
                continue;
            }
            texts.push(text);
            let is_marked = |key: &str| file.change.before_sensitive[key] == true;
            // In a fresh clone the file is missing, and so the plan only creates it.
            if file.change.is_replacement() || file.change.creates() {
                let written = WrittenText::of(&file.kind, stored, is_marked);
                self.replaced.extend(written.map(|it| (name.to_owned(), it)));
            }
        }
        texts.extend(self.replaced.values().map(|file| file.text.as_str()));
        if texts.is_empty() {
            return Ok(());
        }
        let ending = ending_values(plan)?;
        for text in texts {
            let words: HashSet<&str> = words_of(text).into_iter().flat_map(with_first_parts).collect();
            let fingerprint = digest::fingerprint(text);
            for (address, pointer, value) in ending.iter().filter(|(.., value)| words.contains(value)) {
                let objects = self.values.entry(fingerprint.clone()).or_default();
                let values = objects.entry((*address).to_owned()).or_default();
                values.entry(pointer.clone()).or_insert_with(|| (*value).to_owned());
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.replaced.is_empty()
    }

    pub fn are_in(&self, fingerprint: &str) -> bool {
        self.values.contains_key(fingerprint)
    }

    /// Adds those of another state.
    pub fn extend(&mut self, other: &Self) {
        self.values.extend(other.values.clone());
        self.replaced.extend(other.replaced.clone());
    }

    pub(super) fn bring_up_to_date(&self, text: &str, state: &State) -> Result<CurrentText> {
        let mut objects = self.values.get(&digest::fingerprint(text)).cloned().unwrap_or_default();
        let mut replacements = HashMap::new();
        for (resource, instance) in state.managed().filter(|(_, instance)| !instance.is_deposed) {
            if objects.is_empty() {
                break;
            }
            let Some(values) = objects.remove(&resource.address_of(instance)) else {
                continue;
            };
            let attributes = instance.attributes()?.into_iter();
            let attributes = Value::from_iter(attributes.map(|(name, value)| (name, dynamic::unwrap(value))));
            for (pointer, old) in values {
                if let Some(new) = text_at(&attributes, &pointer) {
                    replacements.entry(old).or_insert_with(|| new.to_owned());
                }
            }
        }
        let lost = objects.into_values().flat_map(BTreeMap::into_values);
        Ok(CurrentText {
            lost: lost.filter(|value| !replacements.contains_key(value)).collect(),
            text: replace_words(text, &replacements),
        })
    }
}

/// The texts that only one object of a block has, and that none is known to have after the plan.
fn ending_values(plan: &Plan) -> Result<Vec<(&str, String, &str)>> {
    let staying: HashSet<&str> = plan
        .current_changes()
        .flat_map(|object| json::strings_in(&object.change.after))
        .collect();
    let mut holders: HashMap<(String, &str), HashSet<&str>> = HashMap::new();
    let mut values = Vec::new();
    for object in plan.current_changes().filter(|it| !it.change.is_empty()) {
        if object.previous_address.is_some() || LOCAL_FILE_TYPES.contains(&&*object.kind) {
            continue;
        }
        let (address, mut texts) = (object.address.as_str(), Vec::new());
        let block = address.parse::<Address>()?.block();
        add_texts(plan.stored_attributes(object), String::new(), &mut texts);
        for (pointer, text) in texts.into_iter().filter(|(_, text)| !staying.contains(text)) {
            holders.entry((block.clone(), text)).or_default().insert(address);
            values.push((block.clone(), (address, pointer, text)));
        }
    }
    values.retain(|(block, (.., text))| holders[&(block.clone(), *text)].len() == 1);
    Ok(values.into_iter().map(|(_, value)| value).collect())
}

fn add_texts<'a>(value: &'a Value, pointer: String, texts: &mut Vec<(String, &'a str)>) {
    for (key, member) in json::members(value) {
        let step = key.replace('~', "~0").replace('/', "~1");
        add_texts(member, format!("{pointer}/{step}"), texts);
    }
    for (index, item) in json::items(value).iter().enumerate() {
        add_texts(item, format!("{pointer}/{index}"), texts);
    }
    texts.extend(value.as_str().map(|text| (pointer, text)));
}

/// Whatever lies within an unknown value is unknown.
fn text_at<'a>(attributes: &'a Value, pointer: &str) -> Option<&'a str> {
    match attributes.pointer(pointer) {
        Some(value) => value.as_str().filter(|text| !text.is_empty()),
        None => text_at(attributes, pointer.rsplit_once('/')?.0).filter(|text| unknown::is_in_text(text)),
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || ".:-_".contains(c)
}

fn words_of(text: &str) -> Vec<&str> {
    text.split(|c| !is_in_word(c)).filter(|word| !word.is_empty()).collect()
}

/// A colon is part of an IPv6 address, but it also stands before a port and ends a key of YAML.
fn with_first_parts(word: &str) -> [&str; 2] {
    [word, word.rsplit_once(':').map_or(word, |(first, _)| first)]
}

fn replace_words(text: &str, replacements: &HashMap<String, String>) -> String {
    let mut replaced = String::with_capacity(text.len());
    for piece in text.split_inclusive(|c| !is_in_word(c)) {
        let word = piece.trim_end_matches(|c| !is_in_word(c));
        match with_first_parts(word)
            .into_iter()
            .find_map(|it| replacements.get_key_value(it))
        {
            Some((old, new)) => replaced.extend([new, &piece[old.len()..]]),
            None => replaced += piece,
        }
    }
    replaced
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_whole_values_are_replaced_and_two_may_change_places() {
        let pairs = [
            ("10.0.0.1", "10.0.0.2"),
            ("10.0.0.2", "10.0.0.1"),
            ("2001:db8::1", "2001:db8::9"),
        ];
        let replacements = HashMap::from(pairs.map(|(old, new)| (old.to_owned(), new.to_owned())));
        assert_eq!(
            replace_words(
                "10.0.0.1:22 a=10.0.0.2,10.0.0.11 [2001:db8::1]\n10.0.0.1:",
                &replacements
            ),
            "10.0.0.2:22 a=10.0.0.1,10.0.0.11 [2001:db8::9]\n10.0.0.2:"
        );
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn a_text_stays_as_it_is_where_each_word_stands_for_itself(text in "(?s).{0,40}") {
            let same = words_of(&text).into_iter().map(|word| (word.to_owned(), word.to_owned()));
            prop_assert_eq!(replace_words(&text, &same.collect()), text);
        }
    }
}
