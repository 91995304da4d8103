//! One fingerprint of a set of named things, and enough besides to say which of them changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tfleet_base::digest::Keyed;

/// Keeps a receipt small.
const MOST_ITEMS: usize = 200;
/// An item's fingerprint only chooses the words.
const ITEM_DIGITS: usize = 8;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Section {
    /// This alone decides whether anything changed.
    whole: String,
    items: BTreeMap<String, String>,
    /// Where there are too many items, paths are cut to this many steps. At 0 nothing is named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    depth: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Difference {
    Added,
    Changed,
    Removed,
}

impl Section {
    /// Each item is a name and its content, and their order counts. `None` if there is no item.
    pub fn of<N: AsRef<str>>(key: &Keyed, items: impl IntoIterator<Item = (N, String)>) -> Option<Arc<Self>> {
        let mut whole = String::new();
        let mut named = BTreeMap::new();
        for (name, content) in items {
            let name = name.as_ref();
            let fingerprint = key.fingerprint(format!("{} {name} {content}", name.len()));
            whole += &fingerprint;
            named
                .entry(name.to_owned())
                .and_modify(|own: &mut String| *own = key.fingerprint(own.clone() + &fingerprint))
                .or_insert(fingerprint);
        }
        if named.is_empty() {
            return None;
        }
        let (mut items, depth) = few_enough(key, named);
        for fingerprint in items.values_mut() {
            fingerprint.truncate(ITEM_DIGITS);
        }
        Some(Arc::new(Self {
            whole: key.fingerprint(whole),
            items,
            depth,
        }))
    }

    pub fn fingerprint(&self) -> &str {
        &self.whole
    }

    /// Those of its files, or of the folders that stand for them.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.items.keys().map(String::as_str)
    }

    /// `None` if there were too many to name.
    pub fn names(&self) -> Option<impl Iterator<Item = &str>> {
        self.depth.is_none().then(|| self.items.keys().map(String::as_str))
    }

    /// `None` if the two are the same. Otherwise the items that are known to differ, which may be none.
    pub fn compare<'a>(old: Option<&'a Self>, new: Option<&'a Self>) -> Option<Vec<(&'a str, Difference)>> {
        static EMPTY: Section = Section {
            whole: String::new(),
            items: BTreeMap::new(),
            depth: None,
        };
        let (old, new) = (old.unwrap_or(&EMPTY), new.unwrap_or(&EMPTY));
        if old.whole == new.whole {
            return None;
        }
        let mut differences = Vec::new();
        if old.depth != new.depth {
            return Some(differences);
        }
        for (name, fingerprint) in &new.items {
            match old.items.get(name) {
                None => differences.push((name.as_str(), Difference::Added)),
                Some(before) if before != fingerprint => differences.push((name.as_str(), Difference::Changed)),
                Some(_) => {}
            }
        }
        for name in old.items.keys().filter(|name| !new.items.contains_key(*name)) {
            differences.push((name.as_str(), Difference::Removed));
        }
        Some(differences)
    }
}

/// Lets folders stand for their files, as deep as the limit allows.
fn few_enough(key: &Keyed, items: BTreeMap<String, String>) -> (BTreeMap<String, String>, Option<usize>) {
    if items.len() <= MOST_ITEMS {
        return (items, None);
    }
    let deepest = items.keys().map(|name| name.matches('/').count()).max().unwrap_or(0);
    for depth in (1..=deepest).rev() {
        let mut folders: BTreeMap<String, String> = BTreeMap::new();
        for (name, fingerprint) in &items {
            let folder = name.split_inclusive('/').take(depth).collect();
            *folders.entry(folder).or_default() += fingerprint;
        }
        if folders.len() <= MOST_ITEMS {
            for content in folders.values_mut() {
                *content = key.fingerprint(&*content);
            }
            return (folders, Some(depth));
        }
    }
    (BTreeMap::new(), Some(0))
}

/// The same text for two values that differ only in the order of their keys.
pub fn canonical(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_map;
    use proptest::prelude::*;

    use super::*;

    fn section(items: &BTreeMap<String, String>) -> Option<Arc<Section>> {
        Section::of(&Keyed::new("key"), items.clone())
    }

    #[test]
    fn a_folder_stands_for_its_files_where_there_are_too_many() {
        let names = (0..300).map(|number| format!("roles/r{}/tasks/{number}.yml", number % 3));
        let old: BTreeMap<String, String> = names
            .chain(["site.yml".to_owned()])
            .map(|name| (name, String::new()))
            .collect();
        let mut new = old.clone();
        new.insert("roles/r1/tasks/1.yml".to_owned(), "other".to_owned());
        new.insert("site.yml".to_owned(), "other".to_owned());
        let (old, new) = (section(&old), section(&new));
        assert_eq!(
            Section::compare(old.as_deref(), new.as_deref()).unwrap(),
            [
                ("roles/r1/tasks/", Difference::Changed),
                ("site.yml", Difference::Changed)
            ]
        );
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn any_change_to_one_item_shows_however_many_there_are(
            old in btree_map("[a-z /]{0,6}", "[a-z ]{0,2}", 0..400),
            name in "[a-z /]{0,6}",
            content in proptest::option::of("[a-z ]{0,2}"),
        ) {
            let mut new = old.clone();
            match content {
                Some(content) => new.insert(name, content),
                None => new.remove(&name),
            };
            let (before, after) = (section(&old), section(&new));
            prop_assert_eq!(Section::compare(before.as_deref(), after.as_deref()).is_none(), old == new);
            prop_assert!(after.is_none_or(|section| section.items.len() <= MOST_ITEMS));
        }
    }
}
