//! Finds a host's machine among resources of any type, by what their attributes hold.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use tfleet_base::error::{At, Result};
use tfleet_base::json;
use tfleet_base::parallel::map_each;
use tfleet_model::fleet::Host;
use tfleet_model::state::{Instance, Key, State};

use super::attributes::{address_of, of_attributes};
use crate::declare::schema;

/// A resource that may be a machine of a type that we do not know.
struct Candidate<'a> {
    key: Option<&'a Key>,
    fingerprint: String,
}

#[derive(Default)]
pub struct Candidates<'a> {
    all: Vec<Candidate<'a>>,
    /// Sorted indexes of those that hold a host's name or address anywhere in their attributes.
    by_text: HashMap<String, Vec<usize>>,
    /// Indexes by the resource's address and the instance's key.
    by_address: HashMap<(String, Option<&'a Key>), usize>,
    /// Indexes by the instance's key as text.
    by_key: HashMap<String, Vec<usize>>,
}

impl<'a> Candidates<'a> {
    /// This reads every attribute of every resource, unless nothing is sought.
    pub fn holding_any(state: &'a State, sought: &HashSet<&str>) -> Result<Self> {
        let mut candidates = Self::default();
        if sought.is_empty() {
            return Ok(candidates);
        }
        let others = state
            .managed()
            .filter(|(resource, _)| schema::resource_type(&resource.kind).is_none());
        let found = map_each(others, |(resource, instance)| {
            let attributes = Value::from(instance.attributes().at(resource.address_of(instance))?);
            let Some(fingerprint) = of_attributes(&attributes) else {
                return Ok(None);
            };
            let texts = json::strings_in(&attributes).filter(|text| sought.contains(text));
            let candidate = Candidate {
                key: instance.key.as_ref(),
                fingerprint,
            };
            Ok(Some((
                resource,
                candidate,
                HashSet::<String>::from_iter(texts.map(str::to_owned)),
            )))
        })?;
        for (resource, candidate, texts) in found.into_iter().flatten() {
            let index = candidates.all.len();
            for text in texts {
                candidates.by_text.entry(text).or_default().push(index);
            }
            candidates.by_address.insert((resource.address(), candidate.key), index);
            if let Some(key) = candidate.key {
                candidates.by_key.entry(key.to_string()).or_default().push(index);
            }
            candidates.all.push(candidate);
        }
        Ok(candidates)
    }

    fn holding(&self, text: &str) -> &[usize] {
        self.by_text.get(text).map_or(&[], Vec::as_slice)
    }

    /// The fingerprints of the resources that hold the host's address, else of the dependencies with its key.
    pub fn behind(&self, host: &Host, declarer: Option<&'a Instance>) -> Result<Vec<String>> {
        let key = declarer.and_then(|instance| instance.key.as_ref());
        let mut chosen = match self.holding(address_of(host)) {
            // Hosts may share an address and differ in port, and a machine may hold its peers' addresses.
            several @ [_, _, ..] => self.tied_to(host, key, several),
            one_or_none => one_or_none.to_vec(),
        };
        if let Some(declarer) = declarer
            && chosen.is_empty()
            && key.is_some()
        {
            for dependency in declarer.dependencies()? {
                chosen.extend(self.by_address.get(&(dependency, key)));
            }
        }
        Ok(chosen
            .into_iter()
            .map(|index| self.all[index].fingerprint.clone())
            .collect())
    }

    /// Those of `among` that have the key of the host's declaration, or the host's name as their key or in an attribute.
    fn tied_to(&self, host: &Host, key: Option<&Key>, among: &[usize]) -> Vec<usize> {
        let with_key = |text: &str| self.by_key.get(text).map_or(&[][..], Vec::as_slice);
        let mut tied = common(among, with_key(&key.map(Key::to_string).unwrap_or_default()));
        // The index 1 and the name "1" have one text.
        tied.retain(|&index| self.all[index].key == key);
        tied.extend(common(among, with_key(&host.name)));
        tied.extend(common(among, self.holding(&host.name)));
        tied.sort_unstable();
        tied.dedup();
        tied
    }
}

/// What two sorted lists both hold, at the cost of the shorter.
fn common(one: &[usize], other: &[usize]) -> Vec<usize> {
    let (shorter, longer) = if one.len() < other.len() {
        (one, other)
    } else {
        (other, one)
    };
    let is_in_longer = |index: &usize| longer.binary_search(index).is_ok();
    shorter.iter().copied().filter(is_in_longer).collect()
}
