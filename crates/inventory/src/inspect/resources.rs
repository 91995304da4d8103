//! The resources of the project's states, as `tfleet state list` and `state show` give them.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value};
use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_base::glob::Glob;
use tfleet_base::secret::MASK;
use tfleet_base::{error, json};
use tfleet_config::Project;
use tfleet_model::fleet::Secrets;
use tfleet_model::state::address::Address;
use tfleet_model::state::{Instance, Resource, State, StateFormat, dynamic, mask_secrets};

use crate::declare::cloud::path;
use crate::load;
use crate::load::WholeState;

/// Which instances to take. With nothing set, that is all of them.
pub struct ResourceFilter<'a> {
    /// Modules, resources or instances.
    pub addresses: &'a [String],
    /// A module with those within it, as `a.b` or `module.a.module.b`. `root` is the root module alone.
    pub module: Option<&'a str>,
    /// A glob on the type.
    pub kind: Option<&'a str>,
}

/// What one instance shows.
struct Shown {
    state: String,
    address: String,
    /// `None` if it lacks the property that was asked for.
    value: Option<Value>,
    /// The names of its attributes, to suggest in place of a property that it lacks.
    other_names: Vec<String>,
}

impl ResourceFilter<'_> {
    pub fn list(&self, project: &Project) -> Result<Vec<String>> {
        self.select(project, |_, resource, instance| Ok(resource.address_of(instance)))
    }

    /// Each instance's attributes by its address, or one property of those that have it.
    pub fn show(&self, project: &Project, property: Option<&str>, secrets: Secrets) -> Result<Map<String, Value>> {
        let instances = self.select(project, |whole, resource, instance| {
            let attributes = attributes(whole.state, resource, instance, secrets)?;
            let mut other_names = Vec::new();
            let value = match property {
                Some(property) => {
                    let value = pick(&attributes, property);
                    if value.is_none() {
                        other_names.extend(json::members(&attributes).map(|(name, _)| name.clone()));
                    }
                    value
                }
                None => Some(attributes),
            };
            Ok(Shown {
                state: whole.label.to_owned(),
                address: resource.address_of(instance),
                value,
                other_names,
            })
        })?;
        if let Some(property) = property
            && instances.iter().all(|instance| instance.value.is_none())
        {
            let known = instances
                .iter()
                .flat_map(|instance| &instance.other_names)
                .map(String::as_str);
            return Err(Error::unknown("property", property, BTreeSet::from_iter(known)).kind(ErrorKind::NoMatch));
        }
        Ok(by_unique_name(instances))
    }

    /// What `describe` makes of each matching instance, in Terraform's order. A filter that matches none is an error.
    fn select<T: Send>(
        &self,
        project: &Project,
        describe: impl Fn(&WholeState, &Resource, &Instance) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let criteria = Criteria::parse(self)?;
        let by_state = load::states(project, |whole| {
            let mut described = Vec::new();
            for (resource, instance) in whole.state.listing() {
                if criteria.allow(resource, instance) {
                    described.push(describe(&whole, resource, instance)?);
                }
            }
            Ok(described)
        })?;
        let found: Vec<T> = by_state.into_iter().flatten().collect();
        let asked: Vec<&str> = self
            .addresses
            .iter()
            .map(String::as_str)
            .chain(self.module)
            .chain(self.kind)
            .collect();
        if found.is_empty() && !asked.is_empty() {
            return Err(no_resource(&asked.join(" and ")));
        }
        Ok(found)
    }
}

struct Criteria {
    addresses: Vec<Address>,
    module: Option<Address>,
    is_root_only: bool,
    kind: Option<Glob>,
}

impl Criteria {
    fn parse(filter: &ResourceFilter) -> Result<Self> {
        let addresses = filter
            .addresses
            .iter()
            .map(|address| address.parse())
            .collect::<Result<_>>()?;
        let module = match filter.module {
            None | Some("root") => None,
            Some(name) if name.starts_with("module.") => Some(name.parse()?),
            Some(name) => Some(format!("module.{}", name.replace('.', ".module.")).parse()?),
        };
        Ok(Self {
            addresses,
            module,
            is_root_only: filter.module == Some("root"),
            kind: filter.kind.map(Glob::new),
        })
    }

    fn allow(&self, resource: &Resource, instance: &Instance) -> bool {
        let covers = |address: &Address| address.covers(resource, instance.key.as_ref());
        (self.addresses.is_empty() || self.addresses.iter().any(covers))
            && self.module.as_ref().is_none_or(covers)
            && (!self.is_root_only || resource.module.is_empty())
            && self.kind.as_ref().is_none_or(|kind| kind.matches(&resource.kind))
    }
}

pub fn no_resource(asked: &str) -> Error {
    error!("no resource matches {asked}"; "`tfleet state list` shows them all").kind(ErrorKind::NoMatch)
}

fn attributes(state: &State, resource: &Resource, instance: &Instance, secrets: Secrets) -> Result<Value> {
    let mut attributes = instance.attributes()?;
    if state.format != StateFormat::Show {
        for value in attributes.values_mut() {
            *value = dynamic::unwrap(value.take());
        }
    }
    match secrets {
        Secrets::Shown => Ok(attributes.into()),
        Secrets::Masked => mask_secrets(resource, instance, &attributes.into()),
    }
}

/// An address that several states have gets each one's name before it.
fn by_unique_name(instances: Vec<Shown>) -> Map<String, Value> {
    let mut uses: HashMap<String, usize> = HashMap::new();
    for instance in &instances {
        *uses.entry(instance.address.clone()).or_default() += 1;
    }
    let mut named = Map::new();
    for Shown {
        state, address, value, ..
    } in instances
    {
        let Some(value) = value else { continue };
        let name = if uses[&address] > 1 {
            format!("{state}: {address}")
        } else {
            address
        };
        named.insert(name, value);
    }
    named
}

/// The value at a path, the list of them for a path with `*`, or the mask if the way leads through one.
fn pick(attributes: &Value, property: &str) -> Option<Value> {
    let property = property.replace('[', ".").replace([']', '"'], "");
    match path::walk(attributes, &property).as_slice() {
        [] => {
            let mut on_the_way = property
                .match_indices('.')
                .flat_map(|(dot, _)| path::walk(attributes, &property[..dot]));
            on_the_way.find(|value| *value == MASK).cloned()
        }
        [only] if !property.contains('*') => Some((*only).clone()),
        several => Some(several.iter().copied().cloned().collect()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_property_may_be_written_with_brackets_and_a_star_always_gives_a_list() {
        let attributes = json!({"nics": [{"ip": "a"}]});
        assert_eq!(pick(&attributes, r#"nics[0]["ip"]"#).unwrap(), "a");
        assert_eq!(pick(&attributes, "nics.*.ip").unwrap(), json!(["a"]));
        assert_eq!(pick(&attributes, "nics.1.ip"), None);
    }

    #[test]
    fn a_property_inside_a_masked_value_is_masked_and_not_missing() {
        assert_eq!(pick(&json!({"login": MASK}), "login.user").unwrap(), MASK);
    }
}
