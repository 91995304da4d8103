//! Takes what will be read of each instance out of a state's text.

use std::ops::Range;

use jiter::{Jiter, Peek};

use super::window::View;
use super::{Kept, separate};
use crate::state::v4::{INSTANCE_KEYS, InstanceMembers};

/// Where each of [`INSTANCE_KEYS`] is among the values. A member that is missing has an empty range.
#[derive(Default)]
pub struct Places([Range<u32>; INSTANCE_KEYS.len()]);

impl Places {
    pub fn in_text<'a>(&self, values: &'a str) -> InstanceMembers<'a> {
        let value_at = |place: &Range<u32>| &values[place.start as usize..place.end as usize];
        let values = self.0.each_ref().map(value_at);
        values.map(|value| Some(value).filter(|value| !matches!(*value, "" | "null")))
    }
}

pub struct InstanceTaker<'a> {
    values: Vec<u8>,
    /// The attributes of the last instance. Machines of one type have most of theirs in common, and what has been
    /// parsed once need only be compared.
    last: Vec<Attribute>,
    /// `last` holds only for this type, and while the window stays where it is.
    last_is_for: Option<(&'a Kept, usize)>,
}

struct Attribute {
    /// In the window. It starts where the value before it ends, or else before the opening brace.
    place: Range<usize>,
    is_kept: bool,
}

impl<'a> InstanceTaker<'a> {
    pub fn new(size_of_state: usize) -> Self {
        Self {
            // Memory that is never written to costs nothing.
            values: Vec::with_capacity(size_of_state),
            last: Vec::new(),
            last_is_for: None,
        }
    }

    pub fn into_values(self) -> Option<String> {
        String::from_utf8(self.values).ok()
    }

    /// Takes the next instance, and returns its end too. `None` if it is damaged or cut off.
    pub fn take(&mut self, view: View, kept: Option<&'a Kept>) -> Option<(Places, usize)> {
        let written = self.values.len();
        let taken = self.take_members(view, kept);
        // The values are checked at the end, but not what is left out.
        let is_text = |&(_, end): &(_, usize)| simdutf8::basic::from_utf8(&view.text[view.position..end]).is_ok();
        let taken = taken.filter(is_text);
        if taken.is_none() {
            self.values.truncate(written);
        }
        taken
    }

    fn take_members(&mut self, view: View, kept: Option<&'a Kept>) -> Option<(Places, usize)> {
        let mut places = Places::default();
        let mut position = view.position;
        loop {
            let mut json = Jiter::new(&view.text[position..]);
            let Some(name) = next_key(&mut json, position == view.position)? else {
                return Some((places, position + json.current_index()));
            };
            let kept = kept.filter(|_| name == "attributes");
            let place = INSTANCE_KEYS
                .iter()
                .position(|key| *key == name)
                .map(|at| &mut places.0[at]);
            json.peek().ok()?;
            let (start, written) = (position + json.current_index(), self.values.len());
            if let Some(kept) = kept {
                position = self.take_attributes(
                    View {
                        position: start,
                        ..view
                    },
                    kept,
                )?;
            } else {
                json.next_skip().ok()?;
                position += json.current_index();
                if place.is_some() {
                    self.values.extend_from_slice(&view.text[start..position]);
                }
            }
            match place {
                Some(place) if place.start == place.end => {
                    *place = written.try_into().ok()?..self.values.len().try_into().ok()?;
                }
                // The key is repeated.
                Some(_) => return None,
                None => {}
            }
        }
    }

    /// Returns their end.
    fn take_attributes(&mut self, view: View, kept: &'a Kept) -> Option<usize> {
        let before = self.last_is_for.replace((kept, view.dropped));
        if !before.is_some_and(|(kind, dropped)| std::ptr::eq(kind, kept) && dropped == view.dropped) {
            self.last.clear();
        }
        let View { text, mut position, .. } = view;
        self.values.push(b'{');
        let mut index = 0;
        loop {
            if !self.last.get(index).is_some_and(|it| it.is_repeated_at(position, text)) {
                let mut json = Jiter::new(&text[position..]);
                let Some(name) = next_key(&mut json, index == 0)? else {
                    self.values.push(b'}');
                    return Some(position + json.current_index());
                };
                let is_kept = kept.has(name) && json.peek().ok()? != Peek::Null;
                json.next_skip().ok()?;
                // A number at the end of the window may go on in the next piece.
                let place = position..position + json.current_index();
                text.get(place.end)?;
                match self.last.get_mut(index) {
                    Some(other) => *other = Attribute { place, is_kept },
                    None => self.last.push(Attribute { place, is_kept }),
                }
            }
            let Attribute { place, is_kept } = &self.last[index];
            if *is_kept {
                append_member(&text[place.clone()], &mut self.values);
            }
            position += place.len();
            index += 1;
        }
    }
}

impl Attribute {
    /// The byte after it counts too, since a number may go on.
    fn is_repeated_at(&self, position: usize, text: &[u8]) -> bool {
        text[position..].starts_with(&text[self.place.start..=self.place.end])
    }
}

impl Kept {
    fn has(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.iter().any(|it| it == name),
        }
    }
}

/// `None` for a fault, and `Some(None)` at the end of the object.
fn next_key<'j>(json: &'j mut Jiter, is_first: bool) -> Option<Option<&'j str>> {
    if is_first { json.next_object() } else { json.next_key() }.ok()
}

fn append_member(member: &[u8], out: &mut Vec<u8>) {
    let start_of_key = member.iter().take_while(|&&byte| byte != b'"').count();
    separate(out);
    out.extend_from_slice(&member[start_of_key..]);
}
