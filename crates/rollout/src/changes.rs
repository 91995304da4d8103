//! What a Terraform plan changes, with keyed fingerprints in place of its values.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tfleet_base::digest::Keyed;
use tfleet_base::json;
use tfleet_model::ResourceAddress;
use tfleet_model::plan::{Plan, ResourceChange, holds_unknown};

#[derive(Clone, Default)]
pub struct Changes {
    pub resources: Vec<Change>,
    /// The Terraform actions that it invokes.
    pub invocations: BTreeSet<String>,
    /// Whether an apply would do anything, if only to an output.
    pub has_any: bool,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Change {
    pub address: ResourceAddress,
    /// Set for an old object that `create_before_destroy` left behind.
    pub deposed: Option<String>,
    pub previous_address: Option<ResourceAddress>,
    /// It ends the object, or changes more of it than is known to be harmless.
    pub may_interrupt: bool,
    actions: Vec<ResourceAction>,
    /// The attributes that it will have, less those that are null.
    after: BTreeMap<String, Fingerprint>,
    /// Those that get another value. `None` for a new object, all of whose attributes do.
    changed: Option<BTreeSet<String>>,
    /// Those that it is replaced for.
    forcing: BTreeSet<String>,
    /// Those that have the same value before and after.
    kept: BTreeSet<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
enum ResourceAction {
    Create,
    Update,
    Delete,
    Forget,
    Import,
}

#[derive(Clone, Deserialize, Serialize)]
enum Fingerprint {
    /// So is a whole list with an unknown part: it may be a set, whose order that part decides.
    Unknown,
    Value(u64),
    /// Its keys may be secrets too.
    Map(BTreeMap<u64, Fingerprint>),
}

impl Changes {
    /// Two plans can be compared only under one key.
    pub fn of(plan: &Plan, key: &Keyed) -> Self {
        let changing = plan.managed_changes().filter(|it| !it.is_empty());
        Self {
            resources: changing.map(|it| Change::of(it, key)).collect(),
            invocations: invocations(plan),
            has_any: !plan.is_empty(),
        }
    }
}

pub(crate) fn invocations(plan: &Plan) -> BTreeSet<String> {
    let invoked = plan.action_invocations.iter();
    invoked.map(|action| json::unquoted(&action["address"])).collect()
}

impl Change {
    pub(crate) fn of(planned: &ResourceChange, key: &Keyed) -> Self {
        let change = &planned.change;
        let actions = [
            (change.creates(), ResourceAction::Create),
            (change.updates(), ResourceAction::Update),
            (change.deletes(), ResourceAction::Delete),
            (change.forgets(), ResourceAction::Forget),
            (change.imports(), ResourceAction::Import),
        ];
        let after = Fingerprint::of_members(&change.after, &change.after_unknown, key);
        Self {
            address: planned.address.clone(),
            deposed: planned.deposed.clone(),
            previous_address: planned.previous_address.clone(),
            may_interrupt: planned.may_interrupt(),
            actions: actions
                .into_iter()
                .filter_map(|(does, action)| does.then_some(action))
                .collect(),
            after: after.map(|(name, value)| (name.clone(), value)).collect(),
            changed: (!change.creates()).then(|| change.changed_attributes().map(str::to_owned).collect()),
            kept: json::members(&change.before)
                .filter(|(name, value)| change.after[name] == **value && !holds_unknown(&change.after_unknown[name]))
                .map(|(name, _)| name.clone())
                .collect(),
            forcing: change
                .replace_paths
                .iter()
                .filter_map(|path| path[0].as_str())
                .map(str::to_owned)
                .collect(),
        }
    }

    /// Whether `part` may leave an attribute for a later stage to update. That takes one which this change alters, and
    /// which can be altered in place.
    pub(crate) fn may_defer(&self, part: &Self, attribute: &str) -> bool {
        !self.kept.contains(attribute) && !self.forcing.contains(attribute) && !part.forcing.contains(attribute)
    }

    pub fn creates(&self) -> bool {
        self.does(ResourceAction::Create)
    }

    pub fn deletes(&self) -> bool {
        self.does(ResourceAction::Delete)
    }

    pub fn is_replacement(&self) -> bool {
        self.creates() && self.removes()
    }

    /// Whether it is destroyed or forgotten, with nothing in its place.
    pub(crate) fn only_leaves(&self) -> bool {
        self.removes() && !self.creates()
    }

    pub fn verb(&self) -> &'static str {
        if self.is_replacement() {
            return "replace";
        }
        let verbs = [
            (ResourceAction::Delete, "destroy"),
            (ResourceAction::Create, "create"),
            (ResourceAction::Forget, "forget"),
            (ResourceAction::Import, "import"),
            (ResourceAction::Update, "change"),
        ];
        verbs
            .into_iter()
            .find(|(action, _)| self.does(*action))
            .map_or("move", |(_, verb)| verb)
    }

    /// Whether `part` does no more to the resource. What the rollout has made anew it may also update, as later batches
    /// give it further values.
    pub(crate) fn covers(&self, part: &Self) -> bool {
        let allows =
            |&action: &ResourceAction| self.does(action) || (action == ResourceAction::Update && self.creates());
        let loses_replacement = part.only_leaves() && self.creates();
        let is_same_move = part.previous_address.is_none() || part.previous_address == self.previous_address;
        part.actions.iter().all(allows) && !loses_replacement && is_same_move
    }

    /// The attributes that `part` would give a value that this change is known not to give them.
    pub(crate) fn contradicted_by(&self, part: &Self) -> Vec<String> {
        if part.only_leaves() {
            return Vec::new();
        }
        let names: BTreeSet<&String> = match &part.changed {
            Some(changed) => changed.iter().collect(),
            None => self.after.keys().chain(part.after.keys()).collect(),
        };
        let differing = names.into_iter().filter(|name| self.ends_otherwise_than(part, name));
        differing.cloned().collect()
    }

    pub(crate) fn ends_otherwise_than(&self, other: &Self, attribute: &str) -> bool {
        differ(self.after.get(attribute), other.after.get(attribute))
    }

    fn removes(&self) -> bool {
        self.deletes() || self.does(ResourceAction::Forget)
    }

    fn does(&self, action: ResourceAction) -> bool {
        self.actions.contains(&action)
    }
}

impl Fingerprint {
    /// `None` for null. `unknown` is the value's part of `after_unknown`.
    fn of(value: &Value, unknown: &Value, key: &Keyed) -> Option<Self> {
        let is_map = value.is_object() || (unknown.is_object() && holds_unknown(unknown));
        if is_map && *unknown != true {
            let members = Self::of_members(value, unknown, key);
            return Some(Self::Map(members.map(|(name, it)| (key.number(name), it)).collect()));
        }
        if holds_unknown(unknown) {
            return Some(Self::Unknown);
        }
        (!value.is_null()).then(|| Self::Value(key.number(value.to_string())))
    }

    fn of_members<'a>(value: &'a Value, unknown: &'a Value, key: &Keyed) -> impl Iterator<Item = (&'a String, Self)> {
        let only_unknown = json::members(unknown).filter(|(name, _)| value.get(name).is_none());
        let all = json::members(value).chain(only_unknown.map(|(name, _)| (name, &Value::Null)));
        all.filter_map(move |(name, member)| Some((name, Self::of(member, &unknown[name], key)?)))
    }
}

/// Only what both plans know is compared.
fn differ(one: Option<&Fingerprint>, other: Option<&Fingerprint>) -> bool {
    use Fingerprint::{Map, Unknown, Value};
    match (one, other) {
        (Some(Unknown), _) | (_, Some(Unknown)) | (None, None) => false,
        (Some(Value(one)), Some(Value(other))) => one != other,
        (Some(Map(one)), Some(Map(other))) => one
            .keys()
            .chain(other.keys())
            .any(|it| differ(one.get(it), other.get(it))),
        (Some(Map(map)), None) | (None, Some(Map(map))) => map.values().any(|it| differ(Some(it), None)),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn change(change: Value) -> Change {
        let planned = json!({"address": "a.b", "mode": "managed", "type": "a", "change": change});
        Change::of(&serde_json::from_value(planned).unwrap(), &Keyed::new("key"))
    }

    #[test]
    fn a_part_may_do_less_to_a_resource_than_the_whole_and_never_more() {
        let doing = |actions: &str| change(json!({"actions": Vec::from_iter(actions.split(','))}));
        let all = ["create", "update", "delete", "delete,create", "forget"];
        for (whole, allowed) in [
            ("no-op", &[][..]),
            ("create", &["create", "update"]),
            ("update", &["update"]),
            ("delete", &["delete"]),
            ("create,delete", &["create", "update", "delete,create"]),
            ("forget", &["forget"]),
        ] {
            let covered = all.into_iter().filter(|part| doing(whole).covers(&doing(part)));
            assert_eq!(Vec::from_iter(covered), allowed, "{whole}");
        }
    }

    #[test]
    fn only_values_that_both_plans_know_are_compared() {
        let whole = change(json!({
            "actions": ["create"],
            "after": {"image": "v2", "size": 1, "tags": {"a": 1}, "meta": {"a": 1}, "list": [null, 1]},
            "after_unknown": {"ip": true, "tags": {"b": true}, "meta": {"b": true}, "list": [true, false]},
        }));
        let after =
            json!({"image": "v3", "size": null, "ip": "x", "tags": {"a": 1, "b": 2}, "meta": {"a": 2}, "list": [1, 2]});
        let part = change(json!({"actions": ["create"], "after": after}));
        assert_eq!(whole.contradicted_by(&part), ["image", "meta", "size"]);
    }

    #[test]
    fn an_update_is_not_judged_by_what_it_leaves_as_it_is() {
        let update = |after| change(json!({"actions": ["update"], "before": {"a": 1, "b": 1}, "after": after}));
        let whole = update(json!({"a": 2, "b": 2}));
        assert_eq!(whole.contradicted_by(&update(json!({"a": 1, "b": 3}))), ["b"]);
    }

    #[test]
    fn only_what_the_whole_plan_alters_in_place_may_be_left_for_later() {
        let whole = change(json!({
        "actions": ["delete", "create"],
        "before": {"image": "v1", "size": 1, "disk": null, "peers": ["a", "b"]},
        "after": {"image": "v2", "size": 1, "disk": null, "peers": ["a"]},
        "replace_paths": [["image"]],
        }));
        let deferred = ["image", "size", "disk", "peers"].map(|attribute| whole.may_defer(&whole, attribute));
        assert_eq!(deferred, [false, false, false, true]);
    }

    #[test]
    fn neither_a_value_nor_a_key_of_a_map_is_kept() {
        let change = change(json!({"actions": ["create"], "after": {"users": {"hunter22": ["hunter22"]}}}));
        let stored = serde_json::to_string(&change).unwrap();
        assert!(stored.contains("users") && !stored.contains("hunter22"), "{stored}");
    }
}
