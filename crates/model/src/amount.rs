//! Numbers of hosts, as the settings and flags of a rollout give them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tfleet_base::json;

/// A number of hosts, or a share of those in the run.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(try_from = "Value", into = "String")]
pub enum Amount {
    Hosts(usize),
    Percent(usize),
}

impl Amount {
    /// A share is rounded down, as Ansible's `serial` is.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Hosts(hosts) => hosts,
            Self::Percent(percent) => total * percent / 100,
        }
    }

    /// A share that is not zero is worth a host, however few there are.
    pub fn of_but_one_at_least(self, total: usize) -> usize {
        match self {
            Self::Percent(1..) => self.of(total).max(1),
            _ => self.of(total),
        }
    }

    pub fn of_rounded_up(self, total: usize) -> usize {
        match self {
            Self::Hosts(hosts) => hosts,
            Self::Percent(percent) => (total * percent).div_ceil(100),
        }
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let amount = match text.trim().strip_suffix('%') {
            Some(share) => share.trim_end().parse().ok().filter(|&it| it <= 100).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Hosts),
        };
        amount.ok_or_else(|| format!("`{text}` is neither a number of hosts nor a share of them, such as 2 or 25%"))
    }
}

impl TryFrom<Value> for Amount {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        json::unquoted(&value).parse()
    }
}

impl From<Amount> for String {
    fn from(amount: Amount) -> Self {
        amount.to_string()
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hosts(hosts) => write!(f, "{hosts}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A number of hosts, or a share of them such as `25%`.",
            "type": ["integer", "string"],
            "minimum": 0,
            "pattern": "^[0-9]+%?$",
        })
    }
}

/// An amount that is not zero.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(try_from = "Amount")]
pub struct BatchSize(Amount);

impl BatchSize {
    pub const ONE: Self = Self(Amount::Hosts(1));

    pub const ALL: Self = Self(Amount::Percent(100));

    /// At least one.
    pub fn hosts(hosts: usize) -> Self {
        Self(Amount::Hosts(hosts.max(1)))
    }

    /// At least one host, however small the share.
    pub fn of(self, total: usize) -> usize {
        self.0.of(total).max(1)
    }
}

impl TryFrom<Amount> for BatchSize {
    type Error = String;

    fn try_from(amount: Amount) -> Result<Self, String> {
        match amount {
            Amount::Hosts(0) | Amount::Percent(0) => Err("a batch cannot be empty; give 1 or more".to_owned()),
            _ => Ok(Self(amount)),
        }
    }
}

impl FromStr for BatchSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<Amount>()?.try_into()
    }
}

impl fmt::Display for BatchSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A list of sizes, one size, or sizes with commas as the flag takes them.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(try_from = "Value")]
pub struct BatchSizes(pub Vec<BatchSize>);

impl TryFrom<Value> for BatchSizes {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let sizes: Result<_, _> = match &value {
            Value::Array(sizes) => sizes.iter().map(|size| json::unquoted(size).parse()).collect(),
            text => json::unquoted(text).split(',').map(str::parse).collect(),
        };
        sizes.map(Self)
    }
}

impl JsonSchema for BatchSizes {
    fn schema_name() -> Cow<'static, str> {
        "BatchSizes".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["array", "integer", "string"], "items": generator.subschema_for::<Amount>()})
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_setting_takes_the_flags_spelling_too() {
        let sizes = |value: Value| BatchSizes::try_from(value).unwrap();
        assert_eq!(sizes("1, 25%".into()), sizes(serde_json::json!([1, "25%"])));
        assert_eq!(sizes(2.into()).0, [BatchSize(Amount::Hosts(2))]);
    }

    #[test]
    fn a_share_is_rounded_down_but_a_batch_has_a_host() {
        assert_eq!("25%".parse::<Amount>().unwrap().of(7), 1);
        assert_eq!("10%".parse::<Amount>().unwrap().of(7), 0);
        assert_eq!(" 10 %".parse::<BatchSize>().unwrap().of(7), 1);
    }

    #[test]
    fn what_is_no_size_is_refused() {
        for text in ["", "0", "0%", "101%", "-1", "1.5", "half", "%"] {
            assert!(text.parse::<BatchSize>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn whatever_is_read_is_written_so_that_it_reads_the_same(text in "[ 0-9%+.-]{0,5}") {
            if let Ok(amount) = text.parse::<Amount>() {
                prop_assert_eq!(amount.to_string().parse(), Ok(amount));
            }
        }
    }
}
