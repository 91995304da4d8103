//! For seeded random changes, all that `plan` states as known is what the apply does, and the apply does nothing else.
//! `PLAN_CHANGES` makes the run longer, and `PROPTEST_RNG_SEED` makes it another.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::properties::samples;
use crate::support::{Sandbox, TERRAFORM, TOFU};

const UNKNOWN: &str = "(known after apply)";
const HOSTS: usize = 5;
/// More than `code` draws.
const CHOICES: usize = 120;

/// Each decision about the code has a place of its own, so a new value for one changes little else.
struct Choices<'a>(std::slice::Iter<'a, u8>);

impl Choices<'_> {
    fn number(&mut self, below: usize) -> usize {
        usize::from(*self.0.next().unwrap()) % below
    }

    fn one_of<const N: usize>(&mut self, options: [&str; N]) -> String {
        options[self.number(N)].to_owned()
    }

    /// A token's output is unknown whenever the token changes.
    fn word(&mut self) -> String {
        self.one_of([
            r#""a""#,
            r#""b""#,
            r#""c""#,
            "terraform_data.token0.output",
            "terraform_data.token1.output",
        ])
    }

    fn vars(&mut self) -> String {
        let [first, second] = [self.word(), self.word()];
        self.one_of([
            "{}",
            &format!("{{ x = {first} }}"),
            &format!("{{ x = {first}, y = {second} }}"),
            &format!("{{ y = {{ inner = {first}, list = [1, {second}] }} }}"),
            &format!("{{ ({first}) = 1 }}"),
        ])
    }
}

fn code(choices: &[u8]) -> String {
    let mut choose = Choices(choices.iter());
    let mut code = String::new();
    for token in 0..2 {
        let (word, age) = (choose.one_of(["a", "b", "c"]), choose.number(2));
        code += &format!("resource terraform_data token{token} {{\ninput = {word:?}\ntriggers_replace = {age}\n}}\n");
    }
    let mut in_output = String::new();
    for host in 0..HOSTS {
        let (subnet, image) = (choose.number(2), choose.number(2));
        let machine = format!(
            "resource terraform_data h{host} {{\ninput = \"192.0.{subnet}.{host}\"\ntriggers_replace = {image}\n}}\n"
        );
        let fields = format!(
            "address = terraform_data.h{host}.output\nport = {}\ngroups = [{}]\nfacts = {{ role = {} }}\nvars = {}\n",
            choose.one_of(["22", "2222"]),
            choose.word(),
            choose.word(),
            choose.vars(),
        );
        match choose.number(5) {
            0 => continue,
            1 | 2 => code += &format!("resource tfleet_host h{host} {{\nname = \"h{host}\"\n{fields}}}\n"),
            _ => in_output += &format!("h{host} = {{\n{fields}}}\n"),
        }
        code += &machine;
    }
    for (priority, group) in ["a", "b"].iter().enumerate() {
        let (children, vars) = (choose.one_of(["", r#""c""#]), choose.vars());
        code += &format!(
            "resource tfleet_group {group} {{\nname = {group:?}\nchildren = [{children}]\nvars = {vars}\npriority = {priority}\n}}\n"
        );
    }
    let target = choose.one_of(["h[0-2]", "G@role:a", "N@b", "S@192.0.1.0/24", "not G@role:b"]);
    code += &format!(
        "resource tfleet_vars some {{\ntarget = {target:?}\ndata = {}\n}}\n",
        choose.vars()
    );
    code + &format!("output tfleet {{\nvalue = {{ hosts = {{\n{in_output}}} }}\n}}\n")
}

/// By kind and name. A membership is `true`.
type Traits = BTreeMap<(String, String), Value>;

fn observe(sandbox: &Sandbox) -> BTreeMap<String, Traits> {
    let state: Value = serde_json::from_str(&sandbox.read("terraform.tfstate")).unwrap();
    let mut fleet = BTreeMap::new();
    for host in sandbox.run("tfleet hosts --format json").json().as_array().unwrap() {
        let mut traits = Traits::new();
        let mut add = |kind: &str, name: &str, value: &Value| traits.insert((kind.into(), name.into()), value.clone());
        for field in ["address", "port"] {
            add("field", field, &host[field]);
        }
        for (kind, key) in [("var", "vars"), ("fact", "facts")] {
            for (name, value) in host[key].as_object().unwrap() {
                add(kind, name, value);
            }
        }
        for group in host["groups"].as_array().unwrap() {
            add("group", group.as_str().unwrap(), &json!(true));
        }
        let mut resources = state["resources"].as_array().unwrap().iter();
        let machine = resources.find(|it| it["type"] == "terraform_data" && it["name"] == host["name"]);
        add("machine", "id", &machine.unwrap()["instances"][0]["attributes"]["id"]);
        fleet.insert(host["name"].as_str().unwrap().to_owned(), traits);
    }
    fleet
}

/// Whether every part of `stated` that is not marked as unknown is as it turned out.
fn agrees(stated: &Value, actual: &Value) -> bool {
    match stated {
        Value::String(text) if text == UNKNOWN => true,
        Value::Object(members) => members
            .iter()
            .all(|(key, it)| key.contains(UNKNOWN) || agrees(it, &actual[key])),
        Value::Array(items) => items.iter().enumerate().all(|(index, it)| agrees(it, &actual[index])),
        known => known == actual,
    }
}

/// Returns how many differences the plan knew, and how many it did not.
fn compare(stated: &Value, old: Option<&Traits>, new: Option<&Traits>) -> Result<[usize; 2], String> {
    let machine = ("machine".to_owned(), "id".to_owned());
    let action = stated["action"].as_str().unwrap_or("none");
    let is_right_action = match (old, new) {
        (None, _) => action == "create",
        (_, None) => action == "destroy",
        (Some(old), Some(new)) if old[&machine] != new[&machine] => action == "replace",
        (old, new) => action == "change" || (old == new && ["none", "reconfigure"].contains(&action)),
    };
    if !is_right_action {
        return Err(format!("the action is {action}"));
    }
    let (old, new) = (old.cloned().unwrap_or_default(), new.cloned().unwrap_or_default());
    let mut unstated: BTreeSet<_> = old
        .keys()
        .chain(new.keys())
        .filter(|key| old.get(key) != new.get(key))
        .collect();
    unstated.remove(&machine);
    let mut counts = [0, 0];
    for difference in stated["changes"].as_array().into_iter().flatten() {
        let (kind, effect) = (
            difference["kind"].as_str().unwrap(),
            difference["change"].as_str().unwrap(),
        );
        if ["machine", "peer"].contains(&kind) {
            continue;
        }
        let Some(name) = difference["name"].as_str() else {
            // It stands for those that nobody can name yet, and so for none that the host has.
            unstated.retain(|key| key.0 != kind || old.contains_key(key));
            continue;
        };
        let key = (kind.to_owned(), name.to_owned());
        let (before, after) = (old.get(&key), new.get(&key));
        let is_right = match (effect, before, after) {
            ("unknown", ..) => agrees(
                difference.get("after").unwrap_or(&json!(UNKNOWN)),
                after.unwrap_or(&Value::Null),
            ),
            ("added", None, Some(_)) | ("removed", Some(_), None) => {
                kind == "group" || difference.get("after") == after
            }
            ("changed", Some(_), Some(_)) => before != after && difference.get("after") == after,
            _ => false,
        };
        if !is_right || (kind != "group" && difference.get("before") != before) {
            return Err(format!("{difference} turned out as {before:?} -> {after:?}"));
        }
        unstated.remove(&key);
        counts[usize::from(effect == "unknown")] += 1;
    }
    match unstated.first() {
        Some(key) => Err(format!("{key:?} changed unannounced")),
        None => Ok(counts),
    }
}

fn plans_come_true(program: &str, changes: usize) {
    let sandbox = Sandbox::with(program);
    let program = program.rsplit('/').next().unwrap();
    let changes = tfleet_base::env::var("PLAN_CHANGES").map_or(changes, |it| it.parse().unwrap());
    let mut choices = samples(vec(any::<u8>(), CHOICES), 1).remove(0);
    sandbox
        .write("tfleet.toml", "[[steps]]\nrun = 'true'\nwatch = 'h0'")
        .write("main.tf", code(&choices));
    sandbox.run("tfleet init").ok();

    let mut before = BTreeMap::new();
    let mut totals = [0, 0];
    for edits in samples(vec((0..CHOICES, any::<u8>()), 4..30), changes) {
        for (place, value) in edits {
            choices[place] = value;
        }
        sandbox.write("main.tf", code(&choices));
        let plan = sandbox.run("tfleet plan --format json --out ../plan").ok().json();
        sandbox.run(&format!("{program} apply ../plan")).ok();
        let after = observe(&sandbox);

        let address_of_h0 = |fleet: &BTreeMap<String, Traits>| {
            fleet
                .get("h0")
                .map(|traits| traits[&("field".into(), "address".into())].clone())
        };
        let listed = plan["hosts"].as_object().unwrap().keys();
        for name in BTreeSet::from_iter(before.keys().chain(after.keys()).chain(listed)) {
            let stated = &plan["hosts"][name];
            let counts = compare(stated, before.get(name), after.get(name))
                .unwrap_or_else(|fault| panic!("{name}: {fault}\n{stated:#}\n{}", code(&choices)));
            totals = [totals[0] + counts[0], totals[1] + counts[1]];
            assert!(
                address_of_h0(&before) == address_of_h0(&after) || !stated.is_null(),
                "{name} watches h0"
            );
        }
        before = after;
    }
    // A plan that called everything unknown would never be wrong.
    assert!(totals[0] > changes && totals[1] > changes, "{totals:?}");
}

#[test]
fn under_terraform() {
    plans_come_true(TERRAFORM, 12);
}

#[test]
fn under_opentofu() {
    plans_come_true(TOFU, 6);
}
