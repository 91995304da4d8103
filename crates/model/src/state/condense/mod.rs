//! Leaves most attributes of most machines out of a state while it is read, so that its whole text is never in memory.
//!
//! The instances are taken out, and the outline that is left is read as any state is. So this knows little of the
//! format, and it explains no fault: the caller then reads the text whole.

mod instances;
mod window;

use std::collections::HashMap;

use tfleet_base::error::Result;
use tfleet_base::limits;

use self::instances::{InstanceTaker, Places};
use self::window::Window;
use super::scan::Scan;
use super::{State, v4};

/// By the resource's type. A type that is not here keeps its attributes as they are.
pub type KeptAttributes = HashMap<String, Kept>;

/// An attribute that is null is never kept.
pub enum Kept {
    All,
    Only(Vec<String>),
}

pub struct Condensed {
    /// The state's text, with an empty list of instances in each resource.
    pub outline: Vec<u8>,
    pub instances: Instances,
}

pub struct Instances {
    /// The members of all, one after another.
    values: String,
    by_resource: Vec<Vec<Places>>,
}

impl Instances {
    /// Moves them back into what was read from the outline.
    pub fn put_into<'a>(&'a mut self, outline: &State<'a>) -> Result<State<'a>> {
        let mut state = outline.clone();
        let scan = Scan::new(&self.values);
        for (resource, instances) in state.resources.iter_mut().zip(self.by_resource.drain(..)) {
            resource.instances.reserve_exact(instances.len());
            for places in instances {
                resource
                    .instances
                    .push(v4::instance_of(&scan, places.in_text(&self.values))?);
            }
        }
        Ok(state)
    }
}

/// `pieces` is a text of at most `size` bytes, cut anywhere. `None` if it is no sound JSON object.
pub fn condense(pieces: impl Iterator<Item = Vec<u8>>, size: usize, kept: &KeptAttributes) -> Option<Condensed> {
    let mut copier = Copier {
        window: Window::new(pieces),
        outline: Vec::new(),
        taker: InstanceTaker::new(size),
        instances: Vec::new(),
        entries: 0,
    };
    copier.object(|copier, key| match key {
        "resources" => copier.resources(kept),
        _ => copier.value(),
    })?;
    copier.window.finish()?;
    Some(Condensed {
        outline: copier.outline,
        instances: Instances {
            values: copier.taker.into_values()?,
            by_resource: copier.instances,
        },
    })
}

struct Copier<'a, Pieces> {
    window: Window<Pieces>,
    outline: Vec<u8>,
    taker: InstanceTaker<'a>,
    instances: Vec<Vec<Places>>,
    entries: usize,
}

impl<'a, Pieces: Iterator<Item = Vec<u8>>> Copier<'a, Pieces> {
    fn resources(&mut self, kept: &'a KeptAttributes) -> Option<()> {
        self.outline.push(b'[');
        self.each_item(|copier| {
            separate(&mut copier.outline);
            copier.resource(kept)
        })?;
        self.outline.push(b']');
        Some(())
    }

    fn resource(&mut self, by_type: &'a KeptAttributes) -> Option<()> {
        let mut kept = None;
        let mut instances = Vec::new();
        self.object(|copier, key| match key {
            "type" => {
                let start = copier.outline.len();
                copier.value()?;
                kept = by_type.get(&serde_json::from_slice::<String>(&copier.outline[start..]).ok()?);
                Some(())
            }
            "instances" => {
                copier.outline.extend(b"[]");
                copier.each_item(|copier| {
                    instances.push(copier.window.read(|text| copier.taker.take(text, kept))?);
                    Some(())
                })
            }
            _ => copier.value(),
        })?;
        instances.shrink_to_fit();
        self.instances.push(instances);
        Some(())
    }

    fn object(&mut self, mut copy_member: impl FnMut(&mut Self, &str) -> Option<()>) -> Option<()> {
        let mut key = self.window.parse(|json| Ok(json.next_object()?.map(str::to_owned)))?;
        self.outline.push(b'{');
        while let Some(name) = key {
            separate(&mut self.outline);
            serde_json::to_writer(&mut self.outline, &name).ok()?;
            self.outline.push(b':');
            copy_member(self, &name)?;
            key = self.window.parse(|json| Ok(json.next_key()?.map(str::to_owned)))?;
        }
        self.outline.push(b'}');
        Some(())
    }

    fn each_item(&mut self, mut read_item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        let mut item = self.window.parse(|json| json.next_array())?;
        while item.is_some() {
            self.entries += 1;
            if self.entries > limits::STATE_ENTRIES {
                return None;
            }
            read_item(self)?;
            item = self.window.parse(|json| json.array_step())?;
        }
        Some(())
    }

    fn value(&mut self) -> Option<()> {
        self.window.parse(|json| {
            let start = json.current_index();
            json.next_skip()?;
            // A number at the end of the window may go on in the next piece, so something must follow.
            json.peek()?;
            self.outline.extend_from_slice(json.slice_to_current(start));
            Ok(())
        })
    }
}

/// No value ends in an opening bracket, so one means that this is the first member.
fn separate(out: &mut Vec<u8>) {
    if !matches!(out.last(), Some(b'{' | b'[')) {
        out.push(b',');
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::state::{
        Content, {self},
    };

    const STATE: &str = r#"{"version": 4, "serial": 1234, "resources": [
        {"type": "vm", "name": "a", "instances": [
            {"index_key": 10, "attributes": {"disk": [{"id": "é"}], "\u0069d": 1}, "status": "tainted"},
            {"attributes": {"disk": [{"id": "é"}], "\u0069d": 12}, "dependencies": ["x.y"], "private": null},
            {"attributes": {"disk": [{"id": "é"}], "id": null}, "schema_version": 1, "deposed": "1f"}]},
        {"type": "host", "name": "b", "instances": [{"attributes": {"disk": [{"id": "é"}], "id": null}}]},
        {"type": "other", "name": "c", "instances": [{"attributes": {"disk": null}}, {}]}
    ], "outputs": {}} "#;

    fn described(state: &State) -> Option<Vec<Value>> {
        let mut described = Vec::new();
        for resource in &state.resources {
            for instance in &resource.instances {
                let attributes: Value = serde_json::from_str(&instance.json().ok()?).ok()?;
                let flags = (instance.is_tainted, instance.is_deposed, instance.private);
                described.push(json!([
                    resource.address_of(instance),
                    attributes,
                    flags,
                    instance.dependencies().ok()
                ]));
            }
        }
        Some(described)
    }

    fn read_whole(text: &[u8]) -> Option<State<'_>> {
        match state::read(str::from_utf8(text).ok()?) {
            Ok(Content::State(state)) => Some(state),
            _ => None,
        }
    }

    fn read_condensed(text: &[u8], piece_size: usize) -> Option<Vec<Value>> {
        let of_machines = Kept::Only(vec!["id".to_owned()]);
        let kept = KeptAttributes::from([("vm".to_owned(), of_machines), ("host".to_owned(), Kept::All)]);
        let mut condensed = condense(text.chunks(piece_size).map(<[u8]>::to_vec), text.len(), &kept)?;
        described(&condensed.instances.put_into(&read_whole(&condensed.outline)?).ok()?)
    }

    #[test]
    fn only_the_unwanted_attributes_go_wherever_the_text_is_cut() {
        let mut expected = described(&read_whole(STATE.as_bytes()).unwrap()).unwrap();
        let kept = [
            json!({"id": 1}),
            json!({"id": 12}),
            json!({}),
            json!({"disk": [{"id": "é"}]}),
        ];
        for (instance, attributes) in expected.iter_mut().zip(kept) {
            instance[1] = attributes;
        }
        for piece_size in 1..=STATE.len() {
            assert_eq!(read_condensed(STATE.as_bytes(), piece_size).as_ref(), Some(&expected));
        }
    }

    #[test]
    fn a_repeated_member_of_an_instance_is_left_to_the_plain_reader() {
        for member in [
            r#""private": null"#,
            r#""status": "tainted""#,
            r#""attributes": {"disk": null}"#,
        ] {
            let text = STATE.replace(member, &format!("{member}, {member}"));
            assert_eq!(read_condensed(text.as_bytes(), STATE.len()), None, "{member}");
        }
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 5000, ..tfleet_base::testing::seeded() })]

        #[test]
        fn a_damaged_state_never_comes_out_sound(
            at in 0..STATE.len() - 2,
            length in 0..3_usize,
            damage in proptest::string::bytes_regex(r#"(?-u)[{}\[\],:"\\ x0\xff]{0,2}"#).unwrap(),
            piece_size in prop_oneof![1..40_usize, Just(STATE.len())],
        ) {
            let mut text = STATE.as_bytes().to_vec();
            text.splice(at..at + length, damage);
            prop_assert!(read_whole(&text).is_some() || read_condensed(&text, piece_size).is_none());
        }
    }
}
