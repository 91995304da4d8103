//! Turns resources, outputs and documents into declarations of hosts, groups and exports.

pub mod ansible_inventory;
mod builder;
mod check;
pub mod cloud;
pub mod document;
pub mod document_schema;
pub mod extract;
pub mod file;
pub mod identity;
pub mod interpolations;
pub mod inventory;
pub mod outputs;
pub mod roster;
pub mod schema;
pub mod written;

use std::sync::Arc;

use serde_json::Value;
use tfleet_base::error::{At, Result};
use tfleet_base::json;
use tfleet_base::parallel::map_batches;
use tfleet_model::OUTPUT;
use tfleet_model::fleet::{Declaration, Declarations, Host, Origin, Sensitivity};
use tfleet_model::state::{Instance, Mode, State, StateFormat, dynamic};

use self::builder::Builder;
use self::schema::{ResourceType, Type};

/// What a state declares.
pub struct StateDeclarations<'a> {
    pub hosts: Vec<DeclaredHost<'a>>,
    /// Everything but the hosts.
    others: Declarations,
}

/// One declaration of a host, with the resource that made it. Which host keys are trusted depends on this pairing.
pub struct DeclaredHost<'a> {
    pub host: Box<Host>,
    /// `None` for a host of the `tfleet` output or of a data source.
    pub declarer: Option<&'a Instance<'a>>,
}

impl<'a> StateDeclarations<'a> {
    /// What the logical resources declare, in their order, then the data sources, and then the `tfleet` output.
    pub fn read(state: &'a State<'a>, source: &Arc<str>) -> Result<Self> {
        let mut logical = Vec::new();
        for resource in state.resources.iter().filter(|it| it.mode == Mode::Managed) {
            if let Some(schema) = schema::resource_type(&resource.kind) {
                logical.extend(resource.current().map(|instance| (schema, resource, instance)));
            }
        }
        let batches = map_batches(logical, |batch| {
            // Threads that shared one would wait for each other to count its users.
            let source = Arc::from(&**source);
            let mut declarations = Vec::with_capacity(batch.len());
            for (schema, resource, instance) in batch {
                let origin = Origin::new(&source, resource.address_of(instance));
                let declaration = of_instance(schema, instance, state.format, &origin).at(&origin)?;
                declarations.push((declaration, instance));
            }
            Ok(declarations)
        })?;

        let mut declared = Self {
            hosts: Vec::with_capacity(batches.iter().map(Vec::len).sum()),
            others: Declarations::default(),
        };
        for (declaration, instance) in batches.into_iter().flatten() {
            match declaration {
                Declaration::Host(host) => declared.hosts.push(DeclaredHost {
                    host,
                    declarer: Some(instance),
                }),
                other => declared.others.add(other),
            }
        }
        ansible_inventory::read(state, source, &mut declared.others)?;
        read_output(state, source, &mut declared.others)?;
        for host in declared.others.hosts.drain(..) {
            declared.hosts.push(DeclaredHost { host, declarer: None });
        }
        Ok(declared)
    }

    /// Adds what the state's `local_file` resources declare.
    pub fn add_written(&mut self, read: impl FnOnce(&mut Declarations) -> Result<()>) -> Result<()> {
        read(&mut self.others)?;
        let hosts = self.others.hosts.drain(..);
        self.hosts
            .extend(hosts.map(|host| DeclaredHost { host, declarer: None }));
        Ok(())
    }

    /// Whether the state leaves it to discovery to find its hosts.
    pub fn is_silent(&self) -> bool {
        self.hosts.is_empty() && self.others.written.is_empty()
    }

    pub fn into_declarations(self) -> Declarations {
        Declarations {
            hosts: self.hosts.into_iter().map(|declared| declared.host).collect(),
            ..self.others
        }
    }
}

fn of_instance(
    schema: &ResourceType,
    instance: &Instance,
    format: StateFormat,
    origin: &Origin,
) -> Result<Declaration> {
    let marks = instance.marks()?;
    let sensitivity = |path: &[&str]| Sensitivity::marked_if(marks.touches(path));
    let mut builder = Builder::new(schema, origin);
    let recognize = |name: &str| schema.attribute(name);
    json::each_member(&instance.json()?, recognize, |attribute, mut value| {
        if format != StateFormat::Show {
            value = unwrap(attribute.kind, value);
        }
        builder.set(attribute, value, sensitivity).at(attribute.name)
    })?;
    builder.finish()
}

/// How the origins of the output's hosts name it, in the state of this label.
pub fn output_label(state: &str) -> String {
    format!("{state}: output.{OUTPUT}")
}

fn read_output(state: &State, source: &str, into: &mut Declarations) -> Result<()> {
    let Some(output) = state.outputs.get(OUTPUT) else {
        return Ok(());
    };
    let sensitivity = if output.sensitive {
        Sensitivity::Possible
    } else {
        Sensitivity::Public
    };
    let source = output_label(source).into();
    let value = output.value().and_then(document::of_output).at(&source)?;
    document::read(value, &source, sensitivity, into)
}

/// Takes an attribute of dynamic type out of the state's wrapper.
pub fn unwrap(kind: Type, value: Value) -> Value {
    match kind {
        Type::Any => dynamic::unwrap(value),
        Type::Map => dynamic::unwrap_map(value),
        _ => value,
    }
}
