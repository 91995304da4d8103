//! Hides secrets in text that other programs wrote, such as a compile error or a step's log.

mod encodings;
mod finder;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde_json::{Map, Value};

use self::finder::{Finder, SHORTEST_DISTINCTIVE};
use super::parallel::lock;
use super::secret::MASK;

/// It can learn more secrets while it is in use, since some show only once a plan is read or a catalog compiled.
#[derive(Default)]
pub struct Redactor {
    finder: Mutex<Arc<Finder>>,
    shows_sensitive: bool,
}

impl Redactor {
    pub fn new(secrets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let redactor = Self::default();
        redactor.learn(secrets);
        redactor
    }

    /// Under `--show-sensitive` it hides nothing, and still tells what is a secret.
    pub fn showing_sensitive(self, shows_sensitive: bool) -> Self {
        Self {
            shows_sensitive,
            ..self
        }
    }

    /// What the copy learns stays its own.
    pub fn copy(&self) -> Self {
        Self {
            finder: Mutex::new(self.finder()),
            shows_sensitive: self.shows_sensitive,
        }
    }

    pub fn shows_sensitive(&self) -> bool {
        self.shows_sensitive
    }

    pub fn learn(&self, secrets: impl IntoIterator<Item = impl Into<String>>) {
        let mut finder = lock(&self.finder);
        let mut all: BTreeSet<String> = finder.secrets.clone();
        all.extend(secrets.into_iter().map(Into::into));
        if all.len() > finder.secrets.len() {
            *finder = Arc::new(Finder::new(all));
        }
    }

    pub fn learn_from(&self, other: &Self) {
        self.learn(&other.finder().secrets);
    }

    fn finder(&self) -> Arc<Finder> {
        Arc::clone(&lock(&self.finder))
    }

    /// Whether the text holds a secret that is too long to be there by chance.
    pub fn finds_secret(&self, text: &str) -> bool {
        self.finder()
            .ranges(text)
            .iter()
            .any(|it| it.len() >= SHORTEST_DISTINCTIVE)
    }

    /// Whether a secret was made from `text`, as a login is from a password.
    pub fn is_part_of_secret(&self, text: &str) -> bool {
        text.len() >= SHORTEST_DISTINCTIVE && self.finder().secrets.iter().any(|secret| secret.contains(text))
    }

    pub fn text(&self, text: &str) -> String {
        if self.shows_sensitive {
            return text.to_owned();
        }
        let mut hidden = String::with_capacity(text.len());
        let mut copied = 0;
        for secret in self.finder().ranges(text) {
            hidden += &text[copied..secret.start];
            hidden += MASK;
            copied = secret.end;
        }
        hidden + &text[copied..]
    }

    /// Hides the secrets in one more piece of a stream. The end of `held` that may start a secret stays there.
    pub fn piece(&self, held: &mut String, piece: &str) -> String {
        *held += piece;
        let cut = self.finder().safe_cut(held);
        let shown = self.text(&held[..cut]);
        held.drain(..cut);
        shown
    }

    /// Hides the secrets in a value and its keys, and whatever Puppet wrapped as `Sensitive`.
    pub fn value(&self, value: &mut Value) {
        match value {
            _ if self.shows_sensitive => {}
            Value::String(text) => *text = self.text(text),
            Value::Number(number) if self.finder().is_secret_number(number) => *value = MASK.into(),
            Value::Object(map) if map.get("__ptype").is_some_and(|kind| kind == "Sensitive") => *value = MASK.into(),
            Value::Object(map) => {
                for (key, mut item) in std::mem::take(map) {
                    self.value(&mut item);
                    insert_beside(map, &self.text(&key), item);
                }
            }
            Value::Array(list) => {
                for item in list {
                    self.value(item);
                }
            }
            _ => {}
        }
    }
}

/// Keys that differ only in their secrets get a number, so that none is lost.
pub fn insert_beside(map: &mut Map<String, Value>, key: &str, item: Value) {
    let mut unique = key.to_owned();
    let mut number = 1;
    while map.contains_key(&unique) {
        number += 1;
        unique = format!("{key} #{number}");
    }
    map.insert(unique, item);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn secrets_that_overlap_leave_no_part_showing() {
        assert_eq!(
            Redactor::new(["abcdefgh", "efghijkl", "cdefgh"]).text("<abcdefghijkl>"),
            "<(sensitive)>"
        );
    }

    #[test]
    fn a_secret_is_found_as_json_quotes_it_and_in_another_case() {
        let redactor = Redactor::new([r#"Pass"wo\rd"#]);
        assert_eq!(redactor.text(r#"Pass\"wo\\rd, pass"wo\rd"#), "(sensitive), (sensitive)");
    }

    #[test]
    fn each_long_line_of_a_secret_is_hidden() {
        let redactor = Redactor::new(["  first line\nsecond\n}\nelse\n"]);
        assert_eq!(
            redactor.text("second, first line, else }"),
            "(sensitive), (sensitive), else }"
        );
    }

    #[test]
    fn a_short_secret_is_hidden_as_a_word_and_proves_nothing_of_a_text() {
        let redactor = Redactor::new(["abcde", "4711", "pin", "1", "True"]);
        assert_eq!(
            redactor.text(r"xabcdex pin=4711 x\n4711 a%3D4711 147110 spin 1 true"),
            r"x(sensitive)x (sensitive)=(sensitive) x\n(sensitive) a%3D(sensitive) 147110 spin 1 true"
        );
        assert!(!redactor.finds_secret("abcde 4711"));
    }

    #[test]
    fn a_secret_is_hidden_as_each_tool_encodes_it() {
        for (secret, encoded) in [
            ("it's-mine", r#"it'"'"'s-mine"#),
            ("it's-mine", r#"it'\"'\"'s-mine"#),
            ("it's-mine", r"it'\''s-mine"),
            ("it's-mine", "it''s-mine"),
            ("it's \"x\"", r#"it\'s "x""#),
            ("pässwörd😀", r"p\u00e4ssw\u00f6rd\ud83d\ude00"),
            ("pässwörd", r"p\\u00E4ssw\\u00F6rd"),
            ("a<b>&c", r"a\u003cb\u003e\u0026c"),
            ("p@ss w/rd!", "p%40ss%20w/rd%21"),
            ("p@ss w/rd!", "p%40ss+w%2Frd%21"),
            ("p@ss w/rd!", "p%40ss%20w%2frd!"),
            ("hunter2", "aHVudGVyMg=="),
            ("4711", "NDcxMQ=="),
        ] {
            assert_eq!(Redactor::new([secret]).text(encoded), MASK, "{secret} as {encoded}");
        }
    }

    #[test]
    fn a_later_secret_is_hidden_too_and_none_is_when_the_user_asks_to_see_them() {
        let redactor = Redactor::new(["first1"]);
        redactor.learn_from(&Redactor::new(["second"]));
        assert_eq!(redactor.text("first1 second"), "(sensitive) (sensitive)");
        let showing = redactor.showing_sensitive(true);
        assert_eq!(showing.text("first1"), "first1");
        assert!(showing.finds_secret("first1"));
    }

    #[test]
    fn keys_that_differ_only_in_their_secrets_stay_apart() {
        let mut value = json!({"A[secret1]": 1, "A[secret2]": 2});
        Redactor::new(["secret1", "secret2"]).value(&mut value);
        assert_eq!(value, json!({"A[(sensitive)]": 1, "A[(sensitive)] #2": 2}));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn little_of_a_secret_is_left_in_the_base64_of_any_text_around_it(
            before in "[a-z:]{0,5}",
            secret in "[!-~]{8,200}",
            after in "[a-z\n]{0,2}",
        ) {
            use base64::Engine;
            let redactor = Redactor::new([&secret]);
            let left = |encoded: &str| redactor.text(encoded).replace(MASK, "").replace(['\n', '='], "").len();
            for engine in [base64::prelude::BASE64_STANDARD, base64::prelude::BASE64_URL_SAFE] {
                let encoded = engine.encode(format!("{before}{secret}{after}"));
                prop_assert!(left(&encoded) <= (before.len() + after.len()) * 8 / 6 + 3);
            }
            let encoded = base64::prelude::BASE64_STANDARD.encode(format!("{secret}\n"));
            let wrapped = encoded.as_bytes().chunks(76).collect::<Vec<_>>().join(&b'\n');
            prop_assert!(left(&String::from_utf8(wrapped).unwrap()) <= 7);
        }

        #[test]
        fn a_stream_is_hidden_as_the_whole_text_is_wherever_it_is_cut(
            secrets in vec("[aé]{6,8}", 1..3),
            pieces in vec("[aéA]{0,9}", 0..8),
        ) {
            let redactor = Redactor::new(secrets.iter().map(String::as_str));
            let mut held = String::new();
            let mut shown = String::new();
            for piece in pieces.iter().map(String::as_str).chain(["\n"]) {
                shown += &redactor.piece(&mut held, piece);
            }
            prop_assert_eq!(shown, redactor.text(&(pieces.concat() + "\n")));
        }
    }

    #[test]
    fn a_value_is_hidden_at_any_depth_and_so_is_what_puppet_wrapped() {
        let mut value =
            json!([{"a": ["x secret1", 4711, 47]}, {"__ptype": "Sensitive", "__pvalue": 1}, {"__ptype": "Binary"}]);
        Redactor::new(["secret1", "4711"]).value(&mut value);
        assert_eq!(
            value,
            json!([{"a": ["x (sensitive)", "(sensitive)", 47]}, "(sensitive)", {"__ptype": "Binary"}])
        );
    }

    #[test]
    fn only_a_long_part_of_a_secret_counts_as_one() {
        let redactor = Redactor::new(["root:hunter22"]);
        assert!(redactor.is_part_of_secret("hunter22"));
        assert!(!redactor.is_part_of_secret("root") && !redactor.is_part_of_secret("another"));
    }
}
