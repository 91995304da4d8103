//! The syntax of paths into attributes, such as `network_interface.*.nat_ip` or
//! `id -> aws_eip.instance: public_ip | public_ip`.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

/// Alternatives, of which the first with a usable value counts.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct ValuePath {
    pub alternatives: Vec<Alternative>,
    text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Alternative {
    /// The dotted steps in the machine's own attributes.
    pub steps: String,
    pub joins: Vec<Join>,
}

/// Goes to the resources of a type whose `key` equals a value so far, and on through `steps`.
#[derive(Clone, Debug, PartialEq)]
pub struct Join {
    /// With `data.` before a data source.
    pub kind: String,
    pub key: String,
    pub steps: String,
}

impl Alternative {
    /// The dotted steps in the machine, and then in each resource that it goes on to.
    pub fn legs(&self) -> impl Iterator<Item = &str> {
        let after_joins = self.joins.iter().map(|join| join.steps.as_str());
        [self.steps.as_str()].into_iter().chain(after_joins)
    }

    /// Whether it goes through every member of something, and so leads to a list however short.
    pub fn fans_out(&self) -> bool {
        let mut steps = self.legs().flat_map(|leg| leg.split('.'));
        steps.any(|step| step == "*" || step.contains('='))
    }
}

impl ValuePath {
    /// Whether it ends in a list of values, or is a join into one.
    pub fn is_list(&self) -> bool {
        self.starts().any(|steps| steps.ends_with('*')) || self.joins().any(|join| join.steps.contains('*'))
    }

    pub fn joins(&self) -> impl Iterator<Item = &Join> {
        self.alternatives.iter().flat_map(|alternative| &alternative.joins)
    }

    /// The steps that it takes in the machine's own attributes.
    pub fn starts(&self) -> impl Iterator<Item = &str> {
        self.alternatives.iter().map(|alternative| alternative.steps.as_str())
    }
}

impl fmt::Display for ValuePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text.trim())
    }
}

impl TryFrom<String> for ValuePath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split('|').map(parse_alternative).collect() {
            Some(alternatives) => Ok(Self { alternatives, text }),
            None => Err(format!(
                "`{text}` is not a path like `a.*.b` or `id -> other_type.machine_id: address`"
            )),
        }
    }
}

fn parse_alternative(text: &str) -> Option<Alternative> {
    let mut parts = text.split("->");
    let steps = parts.next()?.trim();
    if steps.is_empty() {
        return None;
    }
    let joins = parts.map(parse_join).collect::<Option<_>>()?;
    Some(Alternative {
        steps: steps.to_owned(),
        joins,
    })
}

fn parse_join(text: &str) -> Option<Join> {
    let (type_and_key, steps) = text.split_once(':').unwrap_or((text, ""));
    let type_and_key = type_and_key.trim();
    let (_, key) = type_and_key.trim_start_matches("data.").split_once('.')?;
    let kind = &type_and_key[..type_and_key.len() - key.len() - 1];
    Some(Join {
        kind: kind.to_owned(),
        key: key.to_owned(),
        steps: steps.trim().to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_may_lead_to_a_data_source() {
        let path = ValuePath::try_from("ip | nic.* -> data.nic.id : ips.0".to_owned()).unwrap();
        let join = Join {
            kind: "data.nic".into(),
            key: "id".into(),
            steps: "ips.0".into(),
        };
        let expected = [
            Alternative {
                steps: "ip".into(),
                joins: Vec::new(),
            },
            Alternative {
                steps: "nic.*".into(),
                joins: vec![join],
            },
        ];
        assert_eq!(path.alternatives, expected);
    }

    #[test]
    fn an_empty_alternative_or_a_join_without_a_key_is_refused() {
        for text in ["a |", "a -> nic: ip"] {
            assert!(ValuePath::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
