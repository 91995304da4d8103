//! The parts of plugin protocol 6 that we serve. Written by hand, so that building needs no `protoc`.

use std::collections::BTreeMap;

use tfleet_base::error::Error;

/// Declares messages, with each field as `"tag" name: [its prost kind] Type`. Fields that we do not declare are skipped
/// on the wire.
macro_rules! messages {
    ($($message:ident { $($tag:literal $field:ident: [$($kind:tt)+] $type:ty,)* })+) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $message {
            $(#[prost($($kind)+, tag = $tag)] pub $field: $type,)*
        }
    )+};
}

const SEVERITY_ERROR: i32 = 1;

messages! {
    Empty {}
    DynamicValue {
        "1" msgpack: [bytes = "vec"] Vec<u8>,
        "2" json: [bytes = "vec"] Vec<u8>,
    }
    RawState {
        "1" json: [bytes = "vec"] Vec<u8>,
        "2" flatmap: [btree_map = "string, string"] BTreeMap<String, String>,
    }
    Diagnostic {
        "1" severity: [int32] i32,
        "2" summary: [string] String,
        "3" detail: [string] String,
        "4" attribute: [message, optional] Option<AttributePath>,
    }
    AttributePath {
        "1" steps: [message, repeated] Vec<PathStep>,
    }
    PathStep {
        "1" attribute_name: [string] String,
    }
    Schema {
        "1" version: [int64] i64,
        "2" block: [message, optional] Option<Block>,
    }
    Block {
        "2" attributes: [message, repeated] Vec<Attribute>,
        "4" description: [string] String,
    }
    Attribute {
        "1" name: [string] String,
        "2" type_json: [bytes = "vec"] Vec<u8>,
        "3" description: [string] String,
        "4" required: [bool] bool,
        "5" optional: [bool] bool,
        "6" computed: [bool] bool,
        "7" sensitive: [bool] bool,
    }
    Capabilities {
        "2" get_provider_schema_optional: [bool] bool,
        "3" move_resource_state: [bool] bool,
    }
    SchemaResponse {
        "1" provider: [message, optional] Option<Schema>,
        "2" resource_schemas: [btree_map = "string, message"] BTreeMap<String, Schema>,
        "6" capabilities: [message, optional] Option<Capabilities>,
    }
    ValidateRequest {
        "1" type_name: [string] String,
        "2" config: [message, optional] Option<DynamicValue>,
    }
    ValidateResponse {
        "1" diagnostics: [message, repeated] Vec<Diagnostic>,
    }
    UpgradeRequest {
        "1" type_name: [string] String,
        "2" version: [int64] i64,
        "3" raw_state: [message, optional] Option<RawState>,
    }
    MoveRequest {
        "2" source_type_name: [string] String,
        "4" source_state: [message, optional] Option<RawState>,
        "5" target_type_name: [string] String,
        "6" source_private: [bytes = "vec"] Vec<u8>,
    }
    ReadRequest {
        "2" current_state: [message, optional] Option<DynamicValue>,
        "3" private: [bytes = "vec"] Vec<u8>,
    }
    // The answer to an upgrade, a move and a read alike.
    StateResponse {
        "1" state: [message, optional] Option<DynamicValue>,
        "2" diagnostics: [message, repeated] Vec<Diagnostic>,
        "3" private: [bytes = "vec"] Vec<u8>,
    }
    // A plan gets the proposed state, and an apply the planned one.
    ChangeRequest {
        "1" type_name: [string] String,
        "2" prior_state: [message, optional] Option<DynamicValue>,
        "3" new_state: [message, optional] Option<DynamicValue>,
        "4" config: [message, optional] Option<DynamicValue>,
        "5" private: [bytes = "vec"] Vec<u8>,
    }
    PlanResponse {
        "1" planned_state: [message, optional] Option<DynamicValue>,
        "3" planned_private: [bytes = "vec"] Vec<u8>,
        "4" diagnostics: [message, repeated] Vec<Diagnostic>,
    }
    ApplyResponse {
        "1" new_state: [message, optional] Option<DynamicValue>,
        "2" private: [bytes = "vec"] Vec<u8>,
    }
    ImportRequest {
        "1" type_name: [string] String,
        "2" id: [string] String,
    }
    Imported {
        "1" type_name: [string] String,
        "2" state: [message, optional] Option<DynamicValue>,
    }
    ImportResponse {
        "1" imported: [message, repeated] Vec<Imported>,
        "2" diagnostics: [message, repeated] Vec<Diagnostic>,
    }
}

impl Diagnostic {
    /// `attribute` is the one that Terraform should point at.
    pub fn of(error: Error, attribute: Option<&str>) -> Self {
        let mut detail = error.message;
        if let Some(hint) = error.hint {
            detail += &format!("\n\nHint: {hint}.");
        }
        let summary = match attribute {
            Some(name) => format!("Invalid {name}"),
            None => "tfleet cannot use this resource".to_owned(),
        };
        let path = attribute.map(|name| AttributePath {
            steps: vec![PathStep {
                attribute_name: name.to_owned(),
            }],
        });
        Self {
            severity: SEVERITY_ERROR,
            summary,
            detail,
            attribute: path,
        }
    }
}
