//! Walks through a JSON text once, from start to end, without building a tree.
//!
//! Every byte is checked, those of skipped values too. A value can be kept as its unparsed text.

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::errors::{cut_off, invalid, too_deep};
use crate::error::{Error, Result};
use crate::limits;
use crate::wording::LineColumn;

pub struct JsonReader<'a> {
    text: &'a str,
    jiter: Jiter<'a>,
    /// An object or a list has been started, and its opening bracket is still to be read.
    is_at_bracket: bool,
}

impl<'a> JsonReader<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            jiter: Jiter::new(text.as_bytes()),
            is_at_bracket: false,
        }
    }

    /// The next value must be an object. [`Self::next_key`] then goes through it.
    pub fn start_object(&mut self) {
        self.is_at_bracket = true;
    }

    /// `None` at the end of the object. After each key, its value must be read or skipped.
    pub fn next_key(&mut self) -> Result<Option<&str>> {
        let text = self.text;
        let key = if std::mem::take(&mut self.is_at_bracket) {
            self.jiter.next_object()
        } else {
            self.jiter.next_key()
        };
        key.map_err(|error| explain(text, error))
    }

    /// The next value must be a list. [`Self::has_item`] then goes through it.
    pub fn start_list(&mut self) {
        self.is_at_bracket = true;
    }

    /// False at the end of the list. Otherwise the item must be read or skipped.
    pub fn has_item(&mut self) -> Result<bool> {
        let item = if std::mem::take(&mut self.is_at_bracket) {
            self.jiter.next_array()
        } else {
            self.jiter.array_step()
        };
        Ok(self.checked(item)?.is_some())
    }

    pub fn is_at_object(&mut self) -> Result<bool> {
        Ok(self.peek()? == Peek::Object)
    }

    /// Skips the next value if it is null, and says whether it was.
    pub fn skip_null(&mut self) -> Result<bool> {
        let is_null = self.peek()? == Peek::Null;
        if is_null {
            self.skip()?;
        }
        Ok(is_null)
    }

    pub fn skip(&mut self) -> Result<()> {
        let skipped = self.jiter.next_skip();
        self.checked(skipped)
    }

    /// The text of the next value.
    pub fn raw(&mut self) -> Result<&'a str> {
        // This moves past any white space.
        self.peek()?;
        let start = self.jiter.current_index();
        self.skip()?;
        Ok(&self.text[start..self.jiter.current_index()])
    }

    /// The next value as a tree, the same as [`super::parse`] gives, but in one pass.
    pub fn value(&mut self) -> Result<Value> {
        self.value_at_depth(1)
    }

    fn value_at_depth(&mut self, depth: usize) -> Result<Value> {
        let text = self.text;
        match self.peek()? {
            Peek::Array | Peek::Object if depth >= limits::NESTING => Err(too_deep()),
            Peek::Array => {
                let mut items = Vec::new();
                self.start_list();
                while self.has_item()? {
                    items.push(self.value_at_depth(depth + 1)?);
                }
                Ok(items.into())
            }
            Peek::Object => {
                let mut members = Map::new();
                self.start_object();
                while let Some(key) = self.next_key()? {
                    members.insert(key.to_owned(), self.value_at_depth(depth + 1)?);
                }
                Ok(members.into())
            }
            Peek::String => Ok(self.jiter.known_str().map_err(|error| explain(text, error))?.into()),
            Peek::Null => self.skip().map(|()| Value::Null),
            flag @ (Peek::True | Peek::False) => self.skip().map(|()| (flag == Peek::True).into()),
            _ => super::parse(self.raw()?),
        }
    }

    /// Reads an object, and returns the text of each named member. One that is missing or null is `None`.
    pub fn raw_members<const N: usize>(&mut self, names: [&str; N]) -> Result<[Option<&'a str>; N]> {
        let mut values = [None; N];
        self.start_object();
        while let Some(key) = self.next_key()? {
            match names.iter().position(|name| *name == key) {
                Some(index) if values[index].is_some() => return Err(self.repeated_key()),
                Some(index) => values[index] = Some(self.raw()?),
                None => self.skip()?,
            }
        }
        Ok(values.map(|value| value.filter(|text| *text != "null")))
    }

    /// Parses one member of an object, and reads no further.
    pub fn find<T: Deserialize<'a>>(mut self, name: &str) -> Result<T> {
        self.start_object();
        while let Some(key) = self.next_key()? {
            if key == name {
                return self.parse(name);
            }
            self.skip()?;
        }
        Err(self.missing(name))
    }

    /// Parses the next value, which is the member `name`.
    pub fn parse<T: Deserialize<'a>>(&mut self, name: &str) -> Result<T> {
        let text = self.raw()?;
        self.parse_member(name, Some(text))
    }

    /// Parses a member that [`Self::raw_members`] has just returned. A missing one is read as null.
    pub fn parse_member<T: Deserialize<'a>>(&self, name: &str, text: Option<&'a str>) -> Result<T> {
        serde_json::from_str(text.unwrap_or("null")).map_err(|error| match text {
            Some(_) => self
                .error_here(&format!("`{name}` has a value of the wrong kind"))
                .caused_by(error),
            None => self.missing(name),
        })
    }

    /// Nothing but white space may follow.
    pub fn finish(&mut self) -> Result<()> {
        let finished = self.jiter.finish();
        self.checked(finished)
    }

    pub fn missing(&self, name: &str) -> Error {
        self.error_here(&format!("missing field `{name}`"))
    }

    pub fn repeated_key(&self) -> Error {
        self.error_here("a key is repeated")
    }

    fn error_here(&self, what: &str) -> Error {
        let last_read = self.jiter.current_index().saturating_sub(1);
        invalid(&format!("{what} at {}", LineColumn::of(self.text, last_read)))
    }

    fn peek(&mut self) -> Result<Peek> {
        let peeked = self.jiter.peek();
        self.checked(peeked)
    }

    fn checked<T>(&self, result: Result<T, JiterError>) -> Result<T> {
        result.map_err(|error| explain(self.text, error))
    }
}

#[cold]
fn explain(text: &str, cause: JiterError) -> Error {
    use JsonErrorType::{
        EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue, RecursionLimitExceeded,
    };
    let error = match &cause.error_type {
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue,
        ) => cut_off(LineColumn::of(text, text.len().saturating_sub(1))),
        JiterErrorType::JsonError(RecursionLimitExceeded) => too_deep(),
        other => invalid(&format!("{other} at {}", LineColumn::of(text, cause.index))),
    };
    error.caused_by(cause)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn members(text: &str) -> Result<[Option<&str>; 2]> {
        let mut reader = JsonReader::new(text);
        let members = reader.raw_members(["a", "b"])?;
        reader.finish()?;
        Ok(members)
    }

    #[test]
    fn a_member_is_returned_as_it_was_written() {
        assert_eq!(
            members(r#"{"c": 1, "\u0061" :  [ 1.0, "é" ] , "b": null}"#).unwrap(),
            [Some(r#"[ 1.0, "é" ]"#), None]
        );
    }

    #[test]
    fn a_repeated_member_is_refused() {
        let error = members(r#"{"a": null, "a": 2}"#).unwrap_err();
        assert_eq!(error.message, "invalid JSON: a key is repeated at line 1 column 16");
    }

    #[test]
    fn a_error_in_a_skipped_value_is_found_and_placed() {
        let error = members("{\"c\":\n [1 2]}").unwrap_err();
        assert_eq!(error.message, "invalid JSON: expected `,` or `]` at line 2 column 5");
    }

    #[test]
    fn a_text_that_ends_early_is_cut_off() {
        assert_eq!(
            members(r#"{"c": ["x"#).unwrap_err().message,
            "the JSON is cut off at line 1 column 9"
        );
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 3000, ..seeded() })]

        #[test]
        fn a_damaged_text_is_refused_exactly_when_serde_json_refuses_it(
            at in 1..60_usize,
            length in 0..3_usize,
            damage in r#"[{}\[\],:"\\ x0.e\-\x0c]{0,2}"#,
        ) {
            let mut text = r#"{"a": [1, -2.5, {"k": "v\n"}], "skipped": {"x": [true, null, ""]}}"#.to_owned();
            text.replace_range(at..at + length, &damage);
            let expected = serde_json::from_str::<Value>(&text).ok();
            let read = members(&text).ok();
            prop_assert_eq!(read.is_some(), expected.is_some(), "{}", text);
            if expected.is_some() {
                prop_assert_eq!(&JsonReader::new(&text).value().ok(), &expected);
            }
            if let (Some([a, _]), Some(expected)) = (read, expected) {
                prop_assert_eq!(&serde_json::from_str::<Value>(a.unwrap_or("null")).unwrap(), &expected["a"]);
            }
        }
    }
}
