//! Tells the formats apart in one scan, and gives each kind of unusable file its own message.

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::encryption::Sealed;
use super::raw::Raw;
use super::{Output, Resource, State, legacy, show};
use crate::error::{Error, Kind, Result, bail, error};
use crate::text;

const NEWEST_FORMAT: u64 = 4;

pub enum Content<'a> {
    State(State<'a>),
    Encrypted(Sealed),
    /// Sound JSON with none of a state's keys.
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    version: Option<u64>,
    terraform_version: Option<String>,
}

/// The top-level keys of every format, and of the files that get mistaken for a state.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "a JSON object")]
struct AnyFormat<'a> {
    version: Option<u64>,
    terraform_version: Option<String>,
    #[serde(borrow)]
    resources: Option<Vec<Resource<'a>>>,
    #[serde(borrow)]
    outputs: Option<IndexMap<String, Output<'a>>>,
    #[serde(borrow)]
    modules: Option<Vec<legacy::Module<'a>>>,
    format_version: Option<String>,
    #[serde(borrow)]
    values: Option<show::Values<'a>>,
    planned_values: Option<IgnoredAny>,
    #[serde(borrow)]
    encrypted_data: Option<Raw<'a>>,
    backend: Option<IgnoredAny>,
    remote: Option<IgnoredAny>,
}

pub fn read(json: &str) -> Result<Content<'_>> {
    if json.trim_start().is_empty() {
        bail!("the file is empty"; "restore it from a backup, such as terraform.tfstate.backup");
    }
    let file: AnyFormat = serde_json::from_str(json).or_else(|fault| {
        // A newer format may well have another shape, and that is the better explanation.
        refuse_newer(&serde_json::from_str(json).unwrap_or_default())?;
        Err(Error::from(fault))
    })?;
    refuse_newer(&Header { version: file.version, terraform_version: file.terraform_version })?;

    if file.encrypted_data.is_some() {
        return Ok(Content::Encrypted(text::from_json(json)?));
    }
    if file.planned_values.is_some() {
        bail!("this is a plan, not a state"; "apply it, then read the state");
    }
    let has_resources = file.modules.iter().flatten().any(legacy::Module::has_resources);
    if (file.backend.is_some() || file.remote.is_some()) && file.version.is_some() && !has_resources {
        bail!("this holds a folder's backend settings, not its state"; "name the Terraform folder itself");
    }
    Ok(Content::State(match (file.version, file.format_version) {
        (Some(NEWEST_FORMAT), _) if file.resources.is_some() || file.outputs.is_some() => State {
            resources: file.resources.unwrap_or_default(),
            outputs: file.outputs.unwrap_or_default(),
            ..State::default()
        },
        (Some(1..NEWEST_FORMAT), _) if file.modules.is_some() => legacy::convert(file.modules.unwrap_or_default())?,
        (Some(version), _) => {
            bail!("it says it is a state of format {version}, but lacks that format's list of resources";
                "restore the state from a backup; a fleet document has no `version`")
        }
        (None, Some(format)) if !matches!(format.split('.').next(), Some("0" | "1")) => {
            bail!("this `show -json` output has format {format}, which is too new"; "upgrade tfleet, or read the state itself")
        }
        (None, Some(_)) => show::convert(file.values.ok_or_else(|| {
            error!("this `show -json` output holds no state"; "run `terraform apply` first").kind(Kind::NoState)
        })?),
        (None, None) => return Ok(Content::Other),
    }))
}

fn refuse_newer(header: &Header) -> Result<()> {
    let Some(version) = header.version.filter(|&version| version > NEWEST_FORMAT) else { return Ok(()) };
    let writer = header.terraform_version.as_ref().map(|v| format!(", written by version {v},")).unwrap_or_default();
    bail!("state format {version}{writer} is too new: tfleet reads formats 1 to {NEWEST_FORMAT}"; "upgrade tfleet")
}
