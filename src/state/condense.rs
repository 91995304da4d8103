//! Leaves most attributes of most machines out of a state while it is read, so that its whole text is never in memory.
//!
//! What comes out is JSON of the same shape, which is then read as any state is. So this knows no more of the format
//! than where the attributes are, and it explains no fault: the caller then reads the text whole.

use std::collections::HashMap;

use jiter::{Jiter, JiterError, Peek};

use crate::base::limits;

type Parsed<T> = Result<T, JiterError>;

/// A larger value, such as an output, is left to the plain way of reading.
const LARGEST_VALUE: usize = 32 * limits::MIB;

/// By the resource's type. A type that is not here is copied as it is.
pub type KeptAttributes = HashMap<String, Kept>;

/// An attribute that is null is never kept.
pub enum Kept {
    All,
    Only(Vec<String>),
    Nothing,
}

impl Kept {
    /// `name` is as the state spells it. With an escape in it, it may be any name.
    fn has(&self, name: &[u8]) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.iter().any(|it| it.as_bytes() == name) || name.iter().any(is_escape),
            Self::Nothing => false,
        }
    }
}

fn is_escape(byte: &u8) -> bool {
    *byte == b'\\'
}

/// `pieces` is a text of at most `size` bytes, cut anywhere. `None` if it is no sound JSON object.
pub fn condense(pieces: impl Iterator<Item = Vec<u8>>, size: usize, kept: &KeptAttributes) -> Option<Vec<u8>> {
    let mut copier = Copier {
        pieces,
        window: Vec::new(),
        position: 0,
        // Memory that is never written to costs nothing.
        out: Vec::with_capacity(size),
    };
    copier.object(|copier, key| match key {
        "resources" => copier.list(|copier| copier.resource(kept)),
        _ => copier.copy(),
    })?;
    let mut rest = copier.window.drain(copier.position..).chain(copier.pieces.flatten());
    rest.all(|byte| b" \t\r\n".contains(&byte)).then_some(copier.out)
}

struct Copier<Pieces> {
    pieces: Pieces,
    /// The piece that is being read, after what was left of the one before.
    window: Vec<u8>,
    position: usize,
    out: Vec<u8>,
}

impl<Pieces: Iterator<Item = Vec<u8>>> Copier<Pieces> {
    fn resource(&mut self, by_type: &KeptAttributes) -> Option<()> {
        let mut kept = None;
        self.object(|copier, key| match (key, kept) {
            ("type", _) => {
                let start = copier.out.len();
                copier.copy()?;
                kept = by_type.get(&serde_json::from_slice::<String>(&copier.out[start..]).ok()?);
                Some(())
            }
            ("instances", Some(kept)) => copier.list(|copier| copier.instance(kept)),
            ("instances", None) => copier.list(Self::copy),
            _ => copier.copy(),
        })
    }

    fn instance(&mut self, kept: &Kept) -> Option<()> {
        let length = self.step(|json, text, out| {
            copy_instance(json, text, kept, out)?;
            Ok(json.current_index())
        })?;
        // What is copied would be checked later, but not what is left out.
        str::from_utf8(&self.window[self.position - length..self.position])
            .ok()
            .map(drop)
    }

    fn object(&mut self, mut copy_member: impl FnMut(&mut Self, &str) -> Option<()>) -> Option<()> {
        let mut key = self.step(|json, _, _| Ok(json.next_object()?.map(str::to_owned)))?;
        self.out.push(b'{');
        while let Some(name) = key {
            separate(&mut self.out);
            serde_json::to_writer(&mut self.out, &name).ok()?;
            self.out.push(b':');
            copy_member(self, &name)?;
            key = self.step(|json, _, _| Ok(json.next_key()?.map(str::to_owned)))?;
        }
        self.out.push(b'}');
        Some(())
    }

    fn list(&mut self, mut copy_item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        let mut item = self.step(|json, _, _| json.next_array())?;
        self.out.push(b'[');
        while item.is_some() {
            separate(&mut self.out);
            copy_item(self)?;
            item = self.step(|json, _, _| json.array_step())?;
        }
        self.out.push(b']');
        Some(())
    }

    fn copy(&mut self) -> Option<()> {
        self.step(|json, text, out| {
            copy_value(json, text, out)?;
            // A number at the end of the window may go on in the next piece, so something must follow.
            json.peek().map(drop)
        })
    }

    /// Gives `read` a parser at the start of the unread text, that text, and the output. Any fault may be for want of
    /// more text, so it then tries again with twice as much.
    fn step<T>(&mut self, read: impl Fn(&mut Jiter, &[u8], &mut Vec<u8>) -> Parsed<T>) -> Option<T> {
        let written = self.out.len();
        loop {
            let text = &self.window[self.position..];
            let mut json = Jiter::new(text);
            if let Ok(value) = read(&mut json, text, &mut self.out) {
                self.position += json.current_index();
                return Some(value);
            }
            self.out.truncate(written);
            self.widen()?;
        }
    }

    #[cold]
    fn widen(&mut self) -> Option<()> {
        self.window.drain(..self.position);
        self.position = 0;
        let unread = self.window.len();
        while self.window.len() <= 2 * unread
            && let Some(piece) = self.pieces.next()
        {
            self.window.extend_from_slice(&piece);
        }
        (self.window.len() > unread && unread <= LARGEST_VALUE).then_some(())
    }
}

// These take keys as they are written, with any escapes in them, which is quicker than decoding them.

fn copy_instance(json: &mut Jiter, text: &[u8], kept: &Kept, out: &mut Vec<u8>) -> Parsed<()> {
    out.push(b'{');
    let mut key = json.next_object_bytes()?;
    while let Some(name) = key {
        if name == b"attributes" && matches!(kept, Kept::Nothing) {
            json.next_skip()?;
        } else if name == b"attributes" {
            write_key(name, out);
            copy_attributes(json, text, kept, out)?;
        } else {
            write_key(name, out);
            copy_value(json, text, out)?;
        }
        key = json.next_key_bytes()?;
    }
    out.push(b'}');
    Ok(())
}

fn copy_attributes(json: &mut Jiter, text: &[u8], kept: &Kept, out: &mut Vec<u8>) -> Parsed<()> {
    out.push(b'{');
    let mut key = json.next_object_bytes()?;
    while let Some(name) = key {
        let before = out.len();
        if kept.has(name) {
            write_key(name, out);
            if copy_value(json, text, out)? == Peek::Null {
                out.truncate(before);
            }
        } else {
            json.next_skip()?;
        }
        key = json.next_key_bytes()?;
    }
    out.push(b'}');
    Ok(())
}

/// Returns the kind of the value.
fn copy_value(json: &mut Jiter, text: &[u8], out: &mut Vec<u8>) -> Parsed<Peek> {
    let kind = json.peek()?;
    let start = json.current_index();
    json.known_skip(kind)?;
    out.extend_from_slice(&text[start..json.current_index()]);
    Ok(kind)
}

fn write_key(name: &[u8], out: &mut Vec<u8>) {
    separate(out);
    out.push(b'"');
    out.extend_from_slice(name);
    out.extend_from_slice(b"\":");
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

    const STATE: &str = r#"{"version": 4, "serial": 1234, "resources": [
        {"type": "vm", "instances": [{"index_key": 10, "attributes": {"disk": [{"id": "é"}], "\u0069d": -1.5e3}},
            {"attributes": {"id": null}}]},
        {"type": "other", "instances": [{"attributes": {"disk": 12345}}, {}]}
    ], "outputs": {}} "#;

    fn condensed(text: &[u8], piece_size: usize) -> Option<Value> {
        let kept = KeptAttributes::from([("vm".to_owned(), Kept::Only(vec!["id".to_owned()]))]);
        let condensed = condense(text.chunks(piece_size).map(<[u8]>::to_vec), text.len(), &kept)?;
        serde_json::from_slice(&condensed).ok()
    }

    #[test]
    fn only_the_unwanted_attributes_go_wherever_the_text_is_cut() {
        let mut expected: Value = serde_json::from_str(STATE).unwrap();
        expected["resources"][0]["instances"][0]["attributes"] = json!({"id": -1500.0});
        expected["resources"][0]["instances"][1]["attributes"] = json!({});
        for piece_size in 1..=STATE.len() {
            assert_eq!(condensed(STATE.as_bytes(), piece_size).as_ref(), Some(&expected));
        }
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 3000, ..crate::base::testing::seeded() })]

        #[test]
        fn damaged_json_never_comes_out_sound(
            at in 0..STATE.len() - 2,
            length in 0..3_usize,
            damage in proptest::string::bytes_regex(r#"(?-u)[{}\[\],:"\\ x0\xff]{0,2}"#).unwrap(),
            piece_size in 1..40_usize,
        ) {
            let mut text = STATE.as_bytes().to_vec();
            text.splice(at..at + length, damage);
            let is_sound = serde_json::from_slice::<Value>(&text).is_ok();
            prop_assert!(is_sound || condensed(&text, piece_size).is_none());
        }
    }
}
