//! Turns resources, outputs and documents into declarations of hosts, groups and exports.

pub mod cloud;
pub mod document;
mod draft;
pub mod extract;
pub mod identity;
pub mod schema;

use std::borrow::Cow;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use self::draft::Draft;
use self::schema::{ResourceType, Type};
use crate::error::{At, Result};
use crate::fleet::{Declarations, Origin, Sensitivity};
use crate::state::{self, Instance, State};
use crate::text;

/// The root output that may hold a fleet document.
pub const OUTPUT: &str = "tfleet";

/// What a state's logical resources and its `tfleet` output declare.
pub fn from_state(state: &State, source: &Arc<str>) -> Result<Declarations> {
    let mut declarations = Declarations::default();
    for resource in state.resources.iter().filter(|resource| resource.mode == state::Mode::Managed) {
        let Some(schema) = schema::resource_type(&resource.kind) else { continue };
        for (_, instance) in resource.current() {
            let origin = Origin::new(source, resource.address(instance.key.as_ref()));
            declare(schema, instance, state.bare_values, &origin, &mut declarations).at(&origin)?;
        }
    }
    if let Some(output) = state.outputs.get(OUTPUT) {
        let sensitivity = if output.sensitive { Sensitivity::Possible } else { Sensitivity::Public };
        let source = format!("{source}: output.{OUTPUT}").into();
        let value = match output.value().at(&source)? {
            // Before Terraform 0.12 an output cannot nest freely, so users pass it through jsonencode().
            Value::String(encoded) => text::from_yaml(&encoded).at(&source)?,
            value => value,
        };
        document::read(value, &source, sensitivity, &mut declarations)?;
    }
    Ok(declarations)
}

fn declare(
    schema: &ResourceType,
    instance: &Instance,
    bare: bool,
    origin: &Origin,
    into: &mut Declarations,
) -> Result<()> {
    #[derive(serde::Deserialize, PartialEq, Eq, Hash)]
    struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

    let (json, marks) = (instance.json()?, instance.marks()?);
    let mut draft = Draft::new(schema, origin);
    for (Name(name), value) in text::from_json::<IndexMap<Name, Value>>(&json)? {
        let Some(attribute) = schema.attribute(&name) else { continue };
        let value = if bare { value } else { unwrap(attribute.kind, value) };
        let marked = |path: &[&str]| if marks.touches(path) { Sensitivity::Marked } else { Sensitivity::Public };
        draft.set(attribute, value, marked).at(attribute.name)?;
    }
    draft.finish(into)
}

/// Takes a value of dynamic type out of the state's wrapper. The older providers' values have none.
pub fn unwrap(kind: Type, mut value: Value) -> Value {
    let is_dynamic = match kind {
        Type::Any => true,
        Type::Map => !value["value"].is_string(),
        _ => false,
    };
    if is_dynamic && state::is_wrapped(&value) { value["value"].take() } else { value }
}
