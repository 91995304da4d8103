//! Vars and facts as JSON.

use serde::{Serialize, Serializer};
use tfleet_model::fleet::Entry;

/// Values by their keys, which are written without a copy of them.
pub struct EntryMap<'a>(pub Vec<&'a Entry>);

impl Serialize for EntryMap<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|entry| (&entry.key, &entry.value)))
    }
}
