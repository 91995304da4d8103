//! A plan file that a user gives us, and the state that it was made for.

use std::io::Cursor;
use std::path::Path;

use prost::Message;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tfleet_base::error::{At, Error, Result};
use tfleet_base::{bail, error, files, json, limits};
use tfleet_config::tfcode::BackendBlock;
use tfleet_model::plan::Plan;
use zip::ZipArchive;

pub const LOCK_FILE: &str = ".terraform.lock.hcl";
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
const HOW_TO_MAKE_ONE: &str = "make one with `tfleet plan --out FILE`";

pub enum PlanFile {
    /// What `-out` wrote, which only Terraform can read in full.
    Saved(Vec<u8>),
    /// What `show -json` printed.
    Shown(Box<Plan>),
}

impl PlanFile {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = files::read(path, limits::STATE_BYTES)?;
        Self::of(bytes).at(path.display())
    }

    fn of(bytes: Vec<u8>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Kind {
            encrypted_data: Option<IgnoredAny>,
            #[serde(rename = "@level")]
            log_level: Option<IgnoredAny>,
        }
        if Basis::of(&bytes)?.is_some() || is_remote_run(&bytes) {
            return Ok(Self::Saved(bytes));
        }
        let text = files::decode(&bytes)?;
        if !text.trim_start().starts_with('{') {
            bail!("this is neither a saved plan nor JSON"; "{HOW_TO_MAKE_ONE}");
        }
        match serde_json::Deserializer::from_str(&text).into_iter().next() {
            Some(Ok(Kind {
                encrypted_data: Some(_),
                ..
            })) => Ok(Self::Saved(bytes)),
            Some(Ok(Kind { log_level: Some(_), .. })) => {
                bail!("this is the log of `terraform plan -json`, which holds no values"; "{HOW_TO_MAKE_ONE}")
            }
            _ => Ok(Self::Shown(Box::new(Plan::parse(&text)?))),
        }
    }
}

/// For a plan that HCP Terraform made on its own machines, the file only names the run.
pub fn is_remote_run(saved_plan: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Bookmark {
        remote_plan_format: u64,
    }
    serde_json::from_slice(saved_plan).is_ok_and(|it: Bookmark| it.remote_plan_format > 0)
}

/// Which state a saved plan was made for, and at which of its versions.
pub struct Basis {
    pub state: StateVersion,
    pub workspace: String,
    pub backend: BackendBlock,
    /// The text of `.terraform.lock.hcl`, which plans before 1.1 do not hold.
    pub lock_file: Option<String>,
    /// The ephemeral ones that Terraform's plan was given.
    pub variables_to_repeat: Vec<String>,
    /// What `-target` named.
    pub targets: Vec<String>,
}

/// Both are empty before the first apply.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StateVersion {
    pub lineage: String,
    pub serial: u64,
}

/// The little that we read of the entry `tfplan`.
#[derive(Message)]
struct PlanMessage {
    #[prost(string, repeated, tag = "5")]
    targets: Vec<String>,
    #[prost(message, tag = "13")]
    backend: Option<BackendMessage>,
}

/// The same entry. OpenTofu may come to give this tag another meaning.
#[derive(Message)]
struct TerraformsMessage {
    #[prost(string, repeated, tag = "28")]
    apply_time_variables: Vec<String>,
}

#[derive(Message)]
struct BackendMessage {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(message, tag = "2")]
    config: Option<Packed>,
    #[prost(string, tag = "3")]
    workspace: String,
}

#[derive(Message)]
struct Packed {
    #[prost(bytes, tag = "1")]
    msgpack: Vec<u8>,
}

impl Basis {
    /// `None` for what is no archive, such as a plan that OpenTofu has encrypted.
    pub fn of(saved_plan: &[u8]) -> Result<Option<Self>> {
        if !saved_plan.starts_with(ZIP_MAGIC) {
            return Ok(None);
        }
        let mut archive = ZipArchive::new(Cursor::new(saved_plan)).map_err(damaged)?;
        let mut entry = |name| files::read_stream(archive.by_name(name).map_err(damaged)?, limits::STATE_BYTES);
        let state = json::parse(&files::decode(&entry("tfstate")?)?)?;
        let plan = entry("tfplan")?;
        let message = PlanMessage::decode(plan.as_slice()).map_err(damaged)?;
        let backend = message.backend.unwrap_or_default();
        let packed = backend.config.unwrap_or_default().msgpack;
        let config = rmpv::decode::read_value(&mut packed.as_slice()).map_or(Value::Null, |it| texts_of(&it));
        Ok(Some(Self {
            state,
            workspace: backend.workspace,
            targets: message.targets,
            lock_file: entry(LOCK_FILE)
                .ok()
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
            variables_to_repeat: TerraformsMessage::decode(plan.as_slice())
                .unwrap_or_default()
                .apply_time_variables,
            backend: BackendBlock::new(&backend.kind, &config, None),
        }))
    }
}

fn damaged(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    error!("it is not a whole saved plan"; "{HOW_TO_MAKE_ONE}").caused_by(cause)
}

/// Texts and maps are all that says where a backend keeps its state.
fn texts_of(packed: &rmpv::Value) -> Value {
    match packed {
        rmpv::Value::Map(members) => members
            .iter()
            .filter_map(|(key, member)| Some((key.as_str()?, texts_of(member))))
            .collect(),
        rmpv::Value::Array(list) => list.iter().map(texts_of).collect(),
        other => other.as_str().into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn error(text: &str) -> String {
        PlanFile::of(text.into()).err().unwrap().message
    }

    #[test]
    fn what_is_often_taken_for_a_plan_is_named() {
        assert!(error("Terraform will perform").contains("neither a saved plan nor JSON"));
        assert!(error("{\"@level\":\"info\"}\n{\"@level\":\"info\"}").contains("the log of"));
        assert!(error(r#"{"format_version":"1.0","values":{}}"#).contains("not a plan"));
        assert!(error(r#"{"format_version":"2.0","planned_values":{}}"#).contains("format_version"));
        assert!(error(r#"{"format_version":"1.2","planned_values":{},"errored":true}"#).contains("incomplete"));
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn any_bytes_after_the_magic_are_refused_without_a_panic(rest in any::<Vec<u8>>()) {
            prop_assert!(Basis::of(&[ZIP_MAGIC, &rest].concat()).is_err());
        }
    }
}
