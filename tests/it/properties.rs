//! Seeded property tests and fuzzing of the parsers that we wrote. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` widen a
//! run.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fancy_regex::Regex;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};
use tfleet_backend::{BackendSettings, Remote};
use tfleet_base::glob::Glob;
use tfleet_config::settings::Discovery;
use tfleet_inventory::declare::cloud::MachineTypes;
use tfleet_inventory::declare::{cloud, document};
use tfleet_inventory::select::{Registry, Target};
use tfleet_model::fleet::{Declarations, Fleet, Sensitivity};
use tfleet_model::state::address::Address;
use tfleet_model::state::{Content, Key, Marks, flat};

use crate::discovery::copy_of;
use crate::support::{Sandbox, resource, state};

fn seeded() -> Config {
    let usual = Config::default();
    let rng_seed = if usual.rng_seed == RngSeed::Random {
        RngSeed::Fixed(7)
    } else {
        usual.rng_seed
    };
    Config {
        rng_seed,
        failure_persistence: None,
        ..usual
    }
}

/// Many values at once, for a reader that is too slow to start for each.
pub fn samples<S: Strategy>(strategy: S, count: usize) -> Vec<S::Value> {
    let mut runner = TestRunner::new(seeded());
    (0..count)
        .map(|_| strategy.new_tree(&mut runner).unwrap().current())
        .collect()
}

fn pieces(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    vec(prop_oneof![9 => prop::sample::select(pieces).prop_map(str::to_owned), 1 => any::<char>().prop_map(String::from)], 0..most).prop_map(|parts| parts.concat())
}

/// Text that breaks careless quoting.
pub fn awkward_text() -> impl Strategy<Value = String> {
    const AWKWARD: &[&str] = &[
        " ",
        "'",
        "\"",
        "#",
        "\n",
        "\r",
        "\t",
        "\\",
        "{{ x }}",
        "{%",
        "é",
        "日本",
        "\u{85}",
        "\u{2028}",
        "=",
        ":",
        ": ",
        "- ",
        "$x",
        "%",
        ";",
        "[1]",
        "a",
        "no",
        "True",
        "null",
        "~",
        "007",
        "1e3",
        "1_0",
        "12:30",
        "2024-01-01",
        "<<",
        "*",
        "&",
        "!",
    ];
    pieces(AWKWARD, 4)
}

pub fn awkward_value() -> impl Strategy<Value = Value> {
    let numbers = prop::sample::select(vec![
        json!(0),
        json!(-7),
        json!(1.5),
        json!(1e20),
        json!(2.5e-9),
        json!(u64::MAX),
    ]);
    let leaf = prop_oneof![6 => awkward_text().prop_map(Value::from), 1 => any::<Option<bool>>().prop_map(|flag| json!(flag)), 1 => numbers];
    leaf.prop_recursive(3, 8, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map(awkward_text(), inner, 0..3).prop_map(|map| json!(map))
        ]
    })
}

/// Attributes that short paths often lead into.
fn attributes() -> impl Strategy<Value = Value> {
    let map = |inner| btree_map(r"a|b|a\.b", inner, 1..4).prop_map(|map| json!(map));
    let leaf = "[xy]".prop_map(Value::from);
    map(leaf
        .prop_recursive(3, 12, 3, move |inner| {
            prop_oneof![vec(inner.clone(), 1..3).prop_map(Value::from), map(inner)]
        })
        .boxed())
}

fn fleet() -> Fleet {
    let hosts: Value = (0..8)
        .map(|n| {
            (
                format!("h{n}"),
                json!({
                    "groups": [format!("g{}", n % 2)],
                    "facts": {"a": n & 1, "b": [{"c": n & 2}], "d": {"e": n & 4}},
                }),
            )
        })
        .collect();
    let mut declarations = Declarations::default();
    document::read(
        json!({"hosts": hosts, "nodegroups": {"n": "h1 or h2"}}),
        &"test".into(),
        Sensitivity::Public,
        &mut declarations,
    )
    .unwrap();
    Fleet::merge(vec![declarations]).unwrap()
}

/// An expression, and as bits the hosts that it must match.
fn expression() -> impl Strategy<Value = (String, u8)> {
    let terms = vec![
        ("G@a:1", 0xaa),
        ("G@b:c:2", 0xcc),
        ("P@d:e:4", 0xf0),
        ("N@n", 0x06),
        ("h[0-2]", 0x07),
        ("L@h7,h0", 0x81),
    ];
    prop::sample::select(terms)
        .prop_map(|(text, hosts)| (text.to_owned(), hosts))
        .prop_recursive(4, 16, 3, |inner| {
            (inner.clone(), inner.clone(), inner, 0..3).prop_map(|((a, x), (b, y), (c, z), shape)| match shape {
                0 => (format!("( {a} or {b} and {c} )"), x | y & z),
                1 => (format!("(not {a} and {b} or {c})"), !x & y | z),
                _ => (format!("( {a} not {b} )"), x & !y),
            })
        })
}

/// Terraform's grammar of addresses, for the characters that [`damaged_address`] uses.
static ADDRESS_GRAMMAR: LazyLock<Regex> = LazyLock::new(|| {
    let key = r#"(\[(\d+|"([^"\\]|\\["\\])*")\])?"#;
    let module = format!(r"module\.\w+{key}");
    let resource = format!(r"(data\.|(?!(data|module)\.))\w+\.\w+{key}");
    Regex::new(&format!(r"^({module}\.)*({module}|{resource})$")).unwrap()
});

/// A sound address with a few characters cut out or put in.
fn damaged_address() -> impl Strategy<Value = String> {
    let sound = r#"(module\.b(\[1\])?\.){0,2}(data\.)?c\.e(\[7\]|\["k\\"\."\])?"#;
    (sound, any::<prop::sample::Index>(), 0..3_usize, r#"[.\[\]"\\x0 ]{0,2}"#).prop_map(|(mut text, at, cut, put)| {
        let start = at.index(text.len());
        text.replace_range(start..text.len().min(start + cut), &put);
        text
    })
}

const TARGET_PIECES: &[&str] = &[
    " ", " and ", " or ", "not ", "(", ")", r"\)", "G@", "P@", "E@", "N@", "S@", "L@", "G|@", "|", ":", "*", "*:", "[",
    "]", "!", "&", "~", ",", "-1", "0", "a", "b", "d", "g0", "n", "é", "\\", "/", "::", "{9}",
];
const ADDRESS_PIECES: &[&str] = &[
    "module",
    "data",
    ".",
    "a",
    "[",
    "]",
    "\"",
    "\\",
    "u00",
    "0",
    "$",
    "${",
    "é",
    "99999999999999999999",
];
const FLAT_KEY_PIECES: &[&str] = &["a", "b", ".", "#", "%", "0", "~1"];

const PATH_PIECES: &[&str] = &["a", "b", "a.", "b.", "*.", "*", "0.", "1", "a=x.", " | ", " -> own.a: "];
const URL_PIECES: &[&str] = &[
    "/",
    ":",
    "@",
    "?",
    "&",
    "=",
    "%",
    "%2F",
    "a",
    "[",
    "]",
    "1",
    " ",
    "..",
    "#",
    ".tfstate",
    "endpoint=",
    "sslmode=",
];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_compound_expression_follows_boolean_logic((text, hosts) in expression()) {
        let selected = Registry::built_in().evaluate(&fleet(), Target::new("compound", &text)).unwrap().hosts;
        prop_assert_eq!(selected.iter().map(|host| 1 << host).sum::<u8>(), hosts);
    }

    #[test]
    fn any_target_is_refused_or_selects_what_explain_says(text in pieces(TARGET_PIECES, 10)) {
        let (fleet, registry) = (fleet(), Registry::built_in());
        for (matcher, _) in registry.entries() {
            if let Ok(selected) = registry.evaluate(&fleet, Target::new(matcher, &text)) {
                let verdict = registry.explain(&fleet, Target::new(matcher, &text), &fleet.hosts[1]).unwrap();
                prop_assert_eq!(verdict.matched, selected.hosts.contains(&1));
            }
        }
    }

    #[test]
    fn an_address_reads_back_as_it_was_written(name in prop_oneof![awkward_text(), pieces(ADDRESS_PIECES, 6)]) {
        let (key, mut text) = (Key::Name(name.into()), "module.m".to_owned());
        key.append_to(&mut text);
        prop_assert_eq!(text.parse::<Address>().unwrap().modules.remove(0).key, Some(key));
    }

    #[test]
    fn a_damaged_address_is_taken_exactly_if_it_still_fits_the_grammar(text in damaged_address()) {
        prop_assert_eq!(text.parse::<Address>().is_ok(), ADDRESS_GRAMMAR.is_match(&text).unwrap(), "{}", text);
    }

    #[test]
    fn flat_attributes_nest_back(tags in btree_map("[a-c][a-c.]{0,4}", ".*", 0..4), lists in vec(vec(".*", 0..12), 0..3)) {
        let nested = json!({"tags": tags, "disks": lists.iter().map(|list| json!({"names": list})).collect::<Value>()});
        let flat = flat::flatten(nested.as_object().unwrap()).into_iter().map(|(key, value)| (key, value.into())).collect();
        prop_assert_eq!(Value::from(flat::nest(&flat).unwrap()), nested);
    }

    #[test]
    fn any_flat_attributes_nest_without_losing_or_repeating_a_value(keys in vec(pieces(FLAT_KEY_PIECES, 8), 0..8)) {
        let flat: BTreeMap<String, Value> =
            keys.into_iter().enumerate().map(|(number, key)| (key, json!(format!("value {number};")))).collect();
        let nested = Value::from(flat::nest(&flat).unwrap()).to_string();
        for (key, value) in &flat {
            let times = nested.matches(value.as_str().unwrap()).count();
            let is_count = matches!(key.rsplit('.').next(), Some("#" | "%"));
            let names_a_collection = flat.keys().any(|other| other.starts_with(&format!("{key}.")));
            let allowed = if is_count { 0..=0 } else if names_a_collection { 0..=1 } else { 1..=1 };
            prop_assert!(allowed.contains(&times), "{} occurs {} times in {}", key, times, nested);
        }
    }

    #[test]
    fn a_discovery_path_finds_the_same_in_a_state_and_in_its_copy(path in pieces(PATH_PIECES, 6), values in attributes()) {
        let settings = json!({"types": {"own": {"name": path, "tags": [path]}}});
        let Ok(settings) = serde_json::from_value::<Discovery>(settings) else { return Ok(()) };
        let (table, whole) = (MachineTypes::new(&settings).unwrap(), state(vec![resource("own.it", values.clone())]));
        let described = |json: &str| {
            let Ok(Content::State(state)) = tfleet_model::state::read(json) else { panic!("{json}") };
            let machine = cloud::machines(&state, &table).unwrap().remove(0);
            (machine.names, machine.tags, copy_of(&state, &table))
        };
        let (name, tags, copy) = described(&whole);
        prop_assert_eq!(name.first().cloned(), cloud::likely_name(&table, "own.it", &values));
        let (copied_name, copied_tags, _) = described(&copy);
        prop_assert_eq!((copied_name, copied_tags), (name, tags));
    }

    #[test]
    fn a_mark_touches_what_is_above_and_below_it(marked in vec(vec("[ab]", 0..4), 0..5), path in vec("[ab]", 0..4)) {
        let steps = |path: &Vec<String>| path.iter().map(|step| json!({"value": step})).collect::<Value>();
        let marks = Marks::from_paths(&marked.iter().map(steps).collect::<Value>().to_string()).unwrap();
        let expected = marked.iter().any(|mark| mark.starts_with(&path) || path.starts_with(mark));
        prop_assert_eq!(marks.touches(&Vec::from_iter(path.iter().map(String::as_str))), expected);
    }

    #[test]
    fn no_backend_url_shows_its_password(scheme in "s3|gs|azurerm|consul|postgres|https|cloud|x", rest in pieces(URL_PIECES, 8)) {
        let shown = match tfleet_backend::url::parse(&format!("{scheme}://user:hunter2@{rest}")) {
            Ok(url) => match Remote::open(&BackendSettings::new(&url.block, tfleet_config::tfcode::Flavour::Terraform), Default::default()) {
                Ok(remote) => remote.location(),
                Err(unsupported) => unsupported.reason,
            },
            Err(error) => error.to_string(),
        };
        prop_assert!(!shown.contains("hunter2"), "{}", shown);
    }

    #[test]
    fn our_yaml_reads_back(value in awkward_value()) {
        prop_assert_eq!(tfleet_base::yaml::parse::<Value>(&tfleet_base::yaml::write(&value)).unwrap(), value);
    }
}

#[test]
fn globs_agree_with_pythons_fnmatch() {
    let cases = samples(("[ab*?\\[\\]!^é\\\\-]{0,6}", "[ab\\[\\]!^é\\\\-]{0,3}"), 20_000);
    let script =
        "import fnmatch, json, sys; print(json.dumps([fnmatch.fnmatchcase(t, p) for p, t in json.load(sys.stdin)]))";
    let expected = Sandbox::new()
        .feed(&format!("python3 -c '{script}'"), json!(cases).to_string())
        .ok()
        .json();
    for (index, (pattern, text)) in cases.iter().enumerate() {
        assert_eq!(expected[index], Glob::new(pattern).matches(text), "{pattern} on {text}");
    }
}
