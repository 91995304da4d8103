//! Paths into attributes, such as `network_interface.*.nat_ip` or `id -> aws_eip.instance: public_ip | public_ip`.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

/// Interfaces that a guest agent lists but that nobody outside can reach.
const INNER_INTERFACES: [&str; 11] =
    ["docker", "br-", "veth", "cni", "flannel", "cali", "cilium", "virbr", "lxcbr", "podman", "kube-"];

pub fn is_inner_interface(name: &str) -> bool {
    name == "lo" || INNER_INTERFACES.iter().any(|prefix| name.starts_with(prefix))
}

/// Alternatives, of which the first with a usable value counts.
#[derive(Clone, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct Path(Vec<Chain>);

#[derive(Clone)]
struct Chain {
    steps: String,
    joins: Vec<Join>,
}

/// Goes to the resources of a type whose `key` equals a value so far, and on through `steps`.
#[derive(Clone)]
pub struct Join {
    /// With `data.` before a data source.
    pub kind: String,
    pub key: String,
    pub steps: String,
}

impl TryFrom<String> for Path {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let join = |text: &str| {
            let (other, steps) = text.split_once(':').unwrap_or((text, ""));
            let (kind, key) = other.trim().rsplit_once('.')?;
            Some(Join { kind: kind.to_owned(), key: key.to_owned(), steps: steps.trim().to_owned() })
        };
        let chain = |text: &str| {
            let mut parts = text.split("->");
            let steps = parts.next().map(str::trim).filter(|steps| !steps.is_empty())?.to_owned();
            Some(Chain { steps, joins: parts.map(join).collect::<Option<_>>()? })
        };
        let chains = text.split('|').map(chain).collect::<Option<_>>();
        chains
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a path like `a.*.b` or `id -> other_type.machine_id: address`"))
    }
}

/// The attributes of the resources that joins lead to, by type, key and the key's value in lower case.
pub type Index<'a> = HashMap<(&'a str, &'a str, String), Vec<&'a Value>>;

impl Path {
    /// What `accept` makes of the values of the first alternative for which it makes anything.
    pub fn find<'a, T, I>(&'a self, attributes: &'a Value, index: &Index<'a>, accept: impl Fn(&'a Value) -> I) -> Vec<T>
    where
        I: IntoIterator<Item = T>,
    {
        let follow = |values: Vec<&'a Value>, join: &'a Join| {
            let others = values.into_iter().filter_map(|v| index.get(&(&*join.kind, &*join.key, join_text(v)?)));
            others.flatten().flat_map(|other| walk(other, &join.steps)).collect()
        };
        let found = self.0.iter().map(|chain| {
            let values = chain.joins.iter().fold(walk(attributes, &chain.steps), follow);
            values.into_iter().flat_map(&accept).collect::<Vec<T>>()
        });
        found.into_iter().find(|found| !found.is_empty()).unwrap_or_default()
    }

    pub fn text<'a>(&'a self, attributes: &'a Value, index: &Index<'a>) -> Option<String> {
        self.find(attributes, index, text).into_iter().next().map(Cow::into_owned)
    }

    /// Whether it ends in a list of values, or is a join into one.
    pub fn is_list(&self) -> bool {
        self.starts().any(|steps| steps.ends_with('*')) || self.joins().any(|join| join.steps.contains('*'))
    }

    pub fn joins(&self) -> impl Iterator<Item = &Join> {
        self.0.iter().flat_map(|chain| &chain.joins)
    }

    /// The steps that it takes in the machine's own attributes.
    pub fn starts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|chain| chain.steps.as_str())
    }
}

/// A string or a number, where the empty string means absent.
pub fn text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.into()),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }
}

/// Ids are numbers in one resource and text in another, and Azure's vary in case.
pub fn join_text(value: &Value) -> Option<String> {
    text(value).map(|text| text.to_lowercase())
}

/// The values at a dotted path. `*` is every member, and `key=value` every member with that value.
pub fn walk<'a>(value: &'a Value, steps: &str) -> Vec<&'a Value> {
    if steps.is_empty() {
        return vec![value];
    }
    // A tag's name may hold dots.
    if let Some(whole) = value.get(steps) {
        return vec![whole];
    }
    let (step, rest) = steps.split_once('.').unwrap_or((steps, ""));
    let children: Vec<&Value> = match (value, step, step.split_once('=')) {
        (Value::Array(list), "*", _) => list.iter().collect(),
        (Value::Array(list), _, Some((key, wanted))) => list.iter().filter(|member| member[key] == wanted).collect(),
        (Value::Array(list), index, None) => index.parse().ok().and_then(|i: usize| list.get(i)).into_iter().collect(),
        (Value::Object(map), "*", _) => {
            map.iter().filter(|(name, _)| !is_inner_interface(name)).map(|(_, v)| v).collect()
        }
        _ => value.get(step).into_iter().collect(),
    };
    children.into_iter().flat_map(|child| walk(child, rest)).collect()
}
