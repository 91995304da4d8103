//! Turns resources, outputs and documents into declarations of hosts, groups and exports.

mod check;
pub mod cloud;
pub mod document;
mod draft;
pub mod extract;
pub mod identity;
pub mod schema;

use std::sync::Arc;

use serde_json::Value;

use self::draft::Draft;
use self::schema::{ResourceType, Type};
use crate::base::error::{At, Result};
use crate::base::parallel::map_batches;
use crate::base::{json, yaml};
use crate::fleet::{Declarations, Origin, Sensitivity};
use crate::state::{Instance, Resource, State, StateFormat, dynamic};

/// The root output that may hold a fleet document.
pub const OUTPUT: &str = "tfleet";

/// The instances of the logical resources, in the state's order.
fn logical<'a>(state: &'a State) -> impl Iterator<Item = (&'static ResourceType, &'a Resource<'a>, &'a Instance<'a>)> {
    state
        .managed()
        .filter_map(|(resource, instance)| Some((schema::resource_type(&resource.kind)?, resource, instance)))
}

/// What a state's logical resources declare, in their order, and then its `tfleet` output.
pub fn from_state(state: &State, source: &Arc<str>) -> Result<Declarations> {
    let batches = map_batches(logical(state), |batch| {
        let mut declarations = Declarations::default();
        for (schema, resource, instance) in batch {
            let origin = Origin::new(source, resource.address_of(instance));
            declare(schema, instance, state.format == StateFormat::Show, &origin, &mut declarations).at(&origin)?;
        }
        Ok(declarations)
    });
    let mut declarations = Declarations::from_iter(batches?);
    if let Some(output) = state.outputs.get(OUTPUT) {
        let sensitivity = if output.sensitive { Sensitivity::Possible } else { Sensitivity::Public };
        let source = format!("{source}: output.{OUTPUT}").into();
        let value = match output.value().at(&source)? {
            // Before Terraform 0.12 an output cannot nest freely, so users pass it through jsonencode().
            Value::String(encoded) => yaml::parse(&encoded).at(&source)?,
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
    let (json, marks) = (instance.json()?, instance.marks()?);
    let mut draft = Draft::new(schema, origin);
    for (name, value) in json::parse_members(&json, |_| true)? {
        let Some(attribute) = schema.attribute(&name) else { continue };
        let value = if bare { value } else { unwrap(attribute.kind, value) };
        let marked = |path: &[&str]| if marks.touches(path) { Sensitivity::Marked } else { Sensitivity::Public };
        draft.set(attribute, value, marked).at(attribute.name)?;
    }
    draft.finish(into)
}

/// Takes a value of dynamic type out of the state's wrapper. The older providers' values have none.
pub fn unwrap(kind: Type, value: Value) -> Value {
    match kind {
        Type::Any => dynamic::unwrap(value),
        Type::Map => dynamic::unwrap_map(value),
        _ => value,
    }
}
