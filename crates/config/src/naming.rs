//! The syntax of `name` under `[discovery]`: a path, or templates such as `{tags.Name}-{key} | {resource}`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::ValuePath;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub enum Naming {
    /// Its value is the name, as it is.
    Path(ValuePath),
    /// In the order in which they are tried.
    Templates(Vec<Vec<NamePart>>),
}

#[derive(Clone)]
pub enum NamePart {
    Text(String),
    Attribute(ValuePath),
    /// The name that the machine's type gives it.
    OwnName,
    /// The nearest `count` or `for_each` key: its own, else that of a module around it.
    Key,
    /// Every such key, outermost first.
    Keys,
    /// The resource's address.
    Resource,
    /// The last word of that.
    ResourceName,
}

impl Naming {
    /// It keeps a machine's own name unless others have that too, and never gives a name that a format refuses.
    pub const FOR_NEW_PROJECTS: &str = "{name} | {name}-{keys} | {resource}";

    pub fn paths(&self) -> Vec<&ValuePath> {
        let templates = match self {
            Self::Path(path) => return vec![path],
            Self::Templates(templates) => templates,
        };
        let mut paths = Vec::new();
        for part in templates.iter().flatten() {
            if let NamePart::Attribute(path) = part {
                paths.push(path);
            }
        }
        paths
    }
}

impl TryFrom<String> for Naming {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if !text.contains(['{', '}']) {
            return Ok(Self::Path(text.try_into()?));
        }
        let malformed = |why: &str| format!("`{text}` {why}; write a template like `{{tags.Name}}-{{key}}`");
        if text.contains("{{") {
            return Err(malformed("has double braces"));
        }
        let mut templates = vec![Vec::new()];
        let mut rest = text.as_str();
        while !rest.is_empty() {
            let template = templates.last_mut().expect("there is always one");
            if let Some(after) = rest.strip_prefix('|') {
                templates.push(Vec::new());
                rest = after;
            } else if let Some(opened) = rest.strip_prefix('{') {
                let closed = opened.split_once('}').filter(|(inside, _)| !inside.contains('{'));
                let (inside, after) = closed.ok_or_else(|| malformed("has a `{` without its `}`"))?;
                template.push(placeholder(inside)?);
                rest = after;
            } else if rest.starts_with('}') {
                return Err(malformed("has a `}` without its `{`"));
            } else {
                let (literal, after) = rest.split_at(rest.find(['|', '{', '}']).unwrap_or(rest.len()));
                template.push(NamePart::Text(literal.to_owned()));
                rest = after;
            }
        }
        let is_constant = |template: &Vec<NamePart>| template.iter().all(|part| matches!(part, NamePart::Text(_)));
        if templates.iter().any(is_constant) {
            return Err(malformed("has an alternative with nothing in braces"));
        }
        Ok(Self::Templates(templates))
    }
}

fn placeholder(inside: &str) -> Result<NamePart, String> {
    Ok(match inside.trim() {
        "name" => NamePart::OwnName,
        "key" => NamePart::Key,
        "keys" => NamePart::Keys,
        "resource" => NamePart::Resource,
        "resource_name" => NamePart::ResourceName,
        path => NamePart::Attribute(path.to_owned().try_into()?),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn spelled(naming: &Naming) -> String {
        let spell = |part: &NamePart| match part {
            NamePart::Text(text) => text.clone(),
            NamePart::Attribute(path) => format!("{{{path}}}"),
            NamePart::OwnName => "{name}".to_owned(),
            NamePart::Key => "{key}".to_owned(),
            NamePart::Keys => "{keys}".to_owned(),
            NamePart::Resource => "{resource}".to_owned(),
            NamePart::ResourceName => "{resource_name}".to_owned(),
        };
        match naming {
            Naming::Path(path) => path.to_string(),
            Naming::Templates(all) => {
                Vec::from_iter(all.iter().map(|parts| parts.iter().map(spell).collect::<String>())).join("|")
            }
        }
    }

    #[test]
    fn a_bar_within_braces_belongs_to_the_path() {
        let Ok(Naming::Templates(templates)) = Naming::try_from("{a | b}-x | {key}".to_owned()) else {
            panic!("not templates")
        };
        assert_eq!(templates.iter().map(Vec::len).collect::<Vec<_>>(), [2, 2]);
    }

    #[test]
    fn what_is_not_a_template_is_refused() {
        for text in ["{a", "a}", "{{a}}", "{}", "{a} |", "{a} | tags.Name", "{a -> b}"] {
            assert!(Naming::try_from(text.to_owned()).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn whatever_is_accepted_loses_nothing(text in r"(\{(key|keys|name|resource|a\.é|a\|b)\}|[{}|x-]){1,6}") {
            if let Ok(naming) = Naming::try_from(text.clone()) {
                prop_assert_eq!(spelled(&naming), text);
            }
        }
    }
}
