//! What the team's record holds of the hosts: the last receipt of each, and the work that is still due.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tfleet_base::files::Record;
use tfleet_model::HostName;

use super::format::StepInputs;
use super::section::Section;
use super::{InputKind, Receipt};

pub const NAME: &str = "receipts";

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct ReceiptsDocument {
    /// Only a migration adds to these, and each goes when its host gets a receipt.
    pub configured_without_receipt: BTreeMap<HostName, ConfiguredMachine>,
    /// A run was started for them, and has not got to them.
    pub taken_up: BTreeSet<HostName>,
    /// The same for a run in batches, which leaves those hosts as they are.
    pub queued: BTreeSet<HostName>,
    pub departures: BTreeMap<HostName, Departure>,
    #[serde(with = "with_shared_sections")]
    pub receipts: BTreeMap<HostName, RecordedReceipt>,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct RecordedReceipt {
    pub receipt: Receipt,
    /// A fingerprint of the home in which the host has it too. Each login has its own.
    pub home: Option<String>,
}

/// A machine that an apply was about to destroy, and whose `after-destroy` steps have not passed.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Departure {
    /// The fingerprints of the objects that end with it.
    pub objects: Vec<String>,
    /// Those that its host had.
    pub machine: Vec<String>,
    /// Those of the steps that its host matched. By then there is no host to match.
    pub targets: Vec<String>,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct ConfiguredMachine {
    pub endpoint: Option<String>,
    pub fingerprints: Vec<String>,
}

impl Record for ReceiptsDocument {}

impl ReceiptsDocument {
    pub fn is_empty(&self) -> bool {
        self.receipts.is_empty() && self.taken_up.is_empty() && self.configured_without_receipt.is_empty()
    }
}

impl RecordedReceipt {
    /// For a copy that an earlier release made.
    pub const UNKNOWN_HOME: &str = "";

    pub fn was_in(&self, home: &str) -> bool {
        self.home
            .as_deref()
            .is_some_and(|own| own == home || own == Self::UNKNOWN_HOME)
    }
}

/// Most of a receipt is the fingerprints of code and of peers, which many hosts have in common. Each is stored once.
mod with_shared_sections {
    use serde::{Deserializer, Serializer, de};

    use super::*;

    #[derive(Default, Deserialize, Serialize)]
    struct Stored {
        sections: Vec<Arc<Section>>,
        /// Each without the parts of its inputs, and then with the place of each among `sections`.
        hosts: BTreeMap<HostName, (RecordedReceipt, BTreeMap<InputKind, usize>)>,
        /// By their ids, which are all that the hosts have of them.
        #[serde(default)]
        steps: BTreeMap<String, Arc<StepInputs>>,
    }

    fn parts_of(recorded: &mut RecordedReceipt) -> Option<&mut BTreeMap<InputKind, Arc<Section>>> {
        Some(&mut recorded.receipt.configured.as_mut()?.inputs.as_mut()?.parts)
    }

    fn steps_of(recorded: &mut RecordedReceipt) -> impl Iterator<Item = &mut Arc<StepInputs>> {
        let inputs = recorded.receipt.configured.as_mut().and_then(|it| it.inputs.as_mut());
        inputs
            .and_then(|it| it.steps.as_mut())
            .into_iter()
            .flat_map(BTreeMap::values_mut)
    }

    pub fn serialize<S: Serializer>(receipts: &BTreeMap<HostName, RecordedReceipt>, out: S) -> Result<S::Ok, S::Error> {
        let (mut stored, mut place_of) = (Stored::default(), HashMap::new());
        for (host, mut recorded) in receipts.clone() {
            let mut places = BTreeMap::new();
            for (kind, section) in parts_of(&mut recorded).map(std::mem::take).unwrap_or_default() {
                let place = place_of.entry(section.fingerprint().to_owned()).or_insert_with(|| {
                    stored.sections.push(section);
                    stored.sections.len() - 1
                });
                places.insert(kind, *place);
            }
            for step in steps_of(&mut recorded) {
                let id = step.id.clone();
                let only_id = StepInputs {
                    id: id.clone(),
                    ..StepInputs::default()
                };
                stored.steps.insert(id, std::mem::replace(step, only_id.into()));
            }
            stored.hosts.insert(host, (recorded, places));
        }
        stored.serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<HostName, RecordedReceipt>, D::Error> {
        let Stored { sections, hosts, steps } = Stored::deserialize(input)?;
        let mut receipts = BTreeMap::new();
        for (host, (mut recorded, places)) in hosts {
            for (kind, place) in places {
                let section = sections
                    .get(place)
                    .ok_or_else(|| de::Error::custom("a section is missing"))?;
                parts_of(&mut recorded).map(|parts| parts.insert(kind, Arc::clone(section)));
            }
            for step in steps_of(&mut recorded) {
                *step = Arc::clone(
                    steps
                        .get(&step.id)
                        .ok_or_else(|| de::Error::custom("a step is missing"))?,
                );
            }
            receipts.insert(host, recorded);
        }
        Ok(receipts)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use serde_json::json;
    use tfleet_base::digest::Keyed;

    use super::*;

    fn built_from(vars: &str, code: &str) -> RecordedReceipt {
        let section = |text: &str| Section::of(&Keyed::new(""), [("item", text.to_owned())]);
        let inputs = json!({"key": "", "parts": {"vars": section(vars)}, "steps": {"a": {"id": code, "parts": {"code": section(&code.repeat(2))}}}});
        let configured = json!({"time": "2027-01-01T00:00:00Z", "by": "", "inputs": inputs});
        let receipt = serde_json::from_value(json!({"machine": {"parts": []}, "configured": configured})).unwrap();
        RecordedReceipt { receipt, home: None }
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn each_receipt_comes_back_and_each_section_is_stored_once(hosts in btree_map("\\PC{1,4}", vec("[abc]", 2), 0..8)) {
            let receipts = hosts.iter().map(|(name, it)| (name.as_str().into(), built_from(&it[0], &it[1])));
            let document = ReceiptsDocument { receipts: receipts.collect(), ..ReceiptsDocument::default() };
            let text = serde_json::to_string(&document.versioned()).unwrap();
            prop_assert!(ReceiptsDocument::parse(&text).unwrap() == document);
            prop_assert_eq!(text.matches("\"whole\"").count(), BTreeSet::from_iter(hosts.values().flat_map(|it| it.iter().enumerate())).len());
        }
    }
}
