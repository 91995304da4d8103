//! The schema, validation, planning and applying of the logical resources.

use std::collections::BTreeMap;

use rmpv::Value as Packed;
use serde_json::{Value, json};
use tfleet_base::error::{At, Error, Result};
use tfleet_base::{bail, digest, error};
use tfleet_config::{Flags, Project};
use tfleet_inventory::declare::schema;
use tfleet_inventory::declare::schema::{Attribute, RESOURCE_TYPES, ResourceType, Role, Subject};
use tfleet_inventory::select::{Registry, Target};
use tfleet_model::fleet;
use tfleet_model::fleet::Field;

use super::protocol::{
    ApplyResponse, ChangeRequest, Diagnostic, DynamicValue, PlanResponse, SchemaResponse, ValidateRequest,
    ValidateResponse,
};
use super::value::Object;
use super::{protocol, value};

/// The older providers are at 0.
pub const SCHEMA_VERSION: i64 = 1;

pub fn resource_type(name: &str) -> Result<&'static ResourceType> {
    schema::resource_type(name)
        .ok_or_else(|| Error::unknown("resource type", name, RESOURCE_TYPES.iter().map(|r| r.name)))
}

pub fn schemas(provider: &str) -> SchemaResponse {
    let mut resource_schemas = BTreeMap::new();
    for resource in RESOURCE_TYPES.iter().filter(|resource| resource.provider() == provider) {
        let block = protocol::Block {
            attributes: resource.attributes().map(attribute_schema).collect(),
            description: resource.doc.to_owned(),
        };
        let schema = protocol::Schema {
            version: SCHEMA_VERSION,
            block: Some(block),
        };
        resource_schemas.insert(resource.name.to_owned(), schema);
    }
    SchemaResponse {
        provider: Some(protocol::Schema {
            version: 0,
            block: Some(protocol::Block::default()),
        }),
        resource_schemas,
        capabilities: Some(protocol::Capabilities {
            get_provider_schema_optional: true,
            move_resource_state: true,
        }),
    }
}

fn attribute_schema(attribute: &Attribute) -> protocol::Attribute {
    protocol::Attribute {
        name: attribute.name.to_owned(),
        type_json: value::type_of(attribute.kind).to_string().into_bytes(),
        description: attribute.doc.to_owned(),
        required: attribute.required,
        optional: !attribute.required && attribute.role != Role::Id,
        computed: !attribute.required && matches!(attribute.role, Role::Id | Role::Priority | Role::Name),
        sensitive: attribute.is_secret(),
    }
}

/// Terraform asks again once unknown values are known.
pub fn validate(request: ValidateRequest) -> ValidateResponse {
    ValidateResponse {
        diagnostics: errors(&request).unwrap_or_else(|error| vec![Diagnostic::of(error, None)]),
    }
}

fn errors(request: &ValidateRequest) -> Result<Vec<Diagnostic>> {
    let resource = resource_type(&request.type_name)?;
    let Some(config) = value::decode(request.config.as_ref())? else {
        return Ok(Vec::new());
    };
    let mut errors = Vec::new();
    for attribute in resource.attributes() {
        if let Err(error) = check(resource, attribute, &config) {
            errors.push(Diagnostic::of(error, Some(attribute.name)));
        }
    }
    Ok(errors)
}

fn check(resource: &ResourceType, attribute: &Attribute, config: &Object) -> Result<()> {
    let names: Vec<_> = resource.with_role(Role::Name).collect();
    if let [first, second] = names[..]
        && attribute.name == first.name
    {
        match (config.get(first.name), config.get(second.name)) {
            (Packed::Nil, Packed::Nil) => bail!("the name is missing"; "set `{}` or `{}`", first.name, second.name),
            (Packed::String(a), Packed::String(b)) if a != b => {
                bail!("`{}` and `{}` differ", first.name, second.name; "set only one")
            }
            _ => {}
        }
    }
    match (attribute.role, attribute.check(config.json(attribute))?) {
        (Role::Name, Some(Value::String(name))) if resource.subject != Subject::Export => fleet::check_name(&name),
        (Role::Target, Some(Value::String(target))) => {
            // The project's own matchers have letters too. Checking a target runs none of them.
            let registry = Project::open(Flags::default()).and_then(|project| Registry::of(&project));
            registry
                .unwrap_or_else(|_| Registry::built_in())
                .check(Target::guess(&target))
        }
        (Role::Vars, Some(Value::Object(vars))) if resource.subject != Subject::Export => {
            for (key, value) in &vars {
                if let Some(field) = Field::from_ansible(key) {
                    field.read_var(value).at(key)?;
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// The id, from the attributes that identify the resource. `None` while one of them is unknown.
pub fn id<'a>(resource: &ResourceType, text: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    let part = |role| resource.with_role(role).find_map(|attribute| text(attribute.name));
    Some(match resource.subject {
        Subject::Targeted => part(Role::Target)?.to_owned(),
        Subject::Export => format!("{}[{}]", part(Role::ExportType)?, part(Role::Name)?),
        _ if resource.has_role(Role::Key) => format!("{}/{}", part(Role::Name)?, part(Role::Key)?),
        _ => part(Role::Name)?.to_owned(),
    })
}

/// The plan is the configuration with the computed attributes filled in. Nothing ever needs replacing.
pub fn plan(request: ChangeRequest) -> PlanResponse {
    match planned_state(&request) {
        Ok(planned_state) => PlanResponse {
            planned_state,
            planned_private: request.private,
            diagnostics: Vec::new(),
        },
        Err(error) => PlanResponse {
            diagnostics: vec![Diagnostic::of(error, None)],
            ..PlanResponse::default()
        },
    }
}

fn planned_state(request: &ChangeRequest) -> Result<Option<DynamicValue>> {
    let resource = resource_type(&request.type_name)?;
    let Some(mut planned) = value::decode(request.config.as_ref())? else {
        return Ok(request.new_state.clone());
    };
    let prior = value::decode(request.prior_state.as_ref())?;
    let name = resource
        .with_role(Role::Name)
        .map(|name| planned.get(name.name))
        .find(|name| !name.is_nil())
        .cloned();
    for attribute in resource.attributes() {
        let wanted = planned.get(attribute.name);
        let before = prior.as_ref().map(|prior| prior.get(attribute.name));
        let filled = match (attribute.role, before) {
            (Role::Name, _) if wanted.is_nil() => name.clone().ok_or_else(|| error!("the name is missing"))?,
            (Role::Priority, _) if wanted.is_nil() => resource.default_priority.into(),
            // An older provider's state does not say whether its map was written as an object or as a map.
            (_, Some(before)) if value::are_same_strings(before, wanted) => before.clone(),
            _ => continue,
        };
        planned.set(attribute.name, filled);
    }
    let id = id(resource, |name| planned.get(name).as_str());
    planned.set("id", id.map_or_else(value::unknown, Packed::from));
    Ok(Some(planned.encode()))
}

/// A new resource gets a random token, by which a host that was replaced can be told from one that was updated.
pub fn apply(request: ChangeRequest) -> ApplyResponse {
    let is_new = matches!(value::decode(request.prior_state.as_ref()), Ok(None));
    let mut private = request.private;
    if is_new && let Ok(token) = digest::random_token() {
        // JSON, since a provider that takes the resource over will expect that.
        private = json!({"tfleet": token}).to_string().into_bytes();
    }
    ApplyResponse {
        new_state: request.new_state,
        private,
    }
}
