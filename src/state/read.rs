//! Tells the formats apart in one scan, and gives each kind of unusable file its own message.

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::encryption::Sealed;
use super::runs::Runs;
use super::{Output, Resource, State, budget, legacy, show};
use crate::base::error::{Error, Kind, Result, bail, error};
use crate::base::json::Raw;
use crate::base::parallel::cores;
use crate::base::{json, limits};

const NEWEST_FORMAT: u64 = 4;
/// Enough text to take longer to scan than a thread takes to start.
const PART: usize = 512 * 1024;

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
    let parts = json.len() / PART;
    let in_parts = (parts > 1 && cores() > 1).then(|| scan_in_parts(json, parts)).flatten();
    let file = in_parts.map_or_else(|| scan(json), Ok)?;
    refuse_newer(&Header { version: file.version, terraform_version: file.terraform_version })?;

    if file.encrypted_data.is_some() {
        return Ok(Content::Encrypted(json::parse(json)?));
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
            bail!("this `show -json` output has format {format}, which is too new";
                "upgrade tfleet, or read the state itself")
        }
        (None, Some(_)) => show::convert(file.values.ok_or_else(|| {
            error!("this `show -json` output holds no state"; "run `terraform apply` first").kind(Kind::NoState)
        })?),
        (None, None) => return Ok(Content::Other),
    }))
}

fn scan(json: &str) -> Result<AnyFormat<'_>> {
    budget::bounded(|| serde_json::from_str(json))?.or_else(|fault| {
        // A newer format may well have another shape, and that is the better explanation.
        refuse_newer(&serde_json::from_str(json).unwrap_or_default())?;
        Err(Error::from(fault))
    })
}

/// What [`scan`] gives, or `None`. It leaves every fault to that, which can say where it is.
fn scan_in_parts(json: &str, parts: usize) -> Option<AnyFormat<'_>> {
    let runs = Runs::find(json, parts)?;
    // The state borrows its names and outputs from the outline, which is small and is made once for each read.
    let mut file = scan(runs.outline(json).leak()).ok()?;
    let resources = file.resources.as_mut()?;
    runs.restore(resources)?;
    let entries: usize = resources.iter().map(|resource| 1 + resource.instances.len()).sum();
    (entries < limits::STATE_ENTRIES).then_some(file)
}

fn refuse_newer(header: &Header) -> Result<()> {
    let Some(version) = header.version.filter(|&version| version > NEWEST_FORMAT) else { return Ok(()) };
    let writer = header.terraform_version.as_ref().map(|v| format!(", written by version {v},")).unwrap_or_default();
    bail!("state format {version}{writer} is too new: tfleet reads formats 1 to {NEWEST_FORMAT}"; "upgrade tfleet")
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::{Value, json};

    use super::*;

    /// `lure` is a value that may look like instances, in the attributes and perhaps in an output.
    fn state(counts: &[usize], lure: &Value, output: &Value, is_pretty: bool) -> String {
        let instance = |n: usize| match n % 4 {
            0 => json!({"schema_version": 0, "attributes": {"id": "é", "lure": lure}}),
            3 => json!({"status": "tainted", "index_key": n, "attributes": {"lure": lure}}),
            _ => json!({"index_key": n, "attributes": {"id": n, "lure": lure}}),
        };
        let instances = |count: usize| Value::from_iter((0..count).map(instance));
        let resource = |(n, &count)| json!({"type": "a", "name": format!("r{n}"), "instances": instances(count)});
        let resources: Value = counts.iter().enumerate().map(resource).collect();
        let state = json!({"version": 4, "outputs": {"o": {"value": output}}, "resources": resources});
        if is_pretty { format!("{state:#}") } else { state.to_string() }
    }

    fn lure() -> impl Strategy<Value = Value> {
        let instances = json!([{"index_key": 7, "attributes": {}}, {"schema_version": 1}]);
        prop::sample::select(vec![
            json!(null),
            json!(instances.to_string()),
            json!({"instances": instances}),
            json!("{"),
        ])
    }

    fn content(file: AnyFormat) -> Value {
        let resources = file.resources.unwrap_or_default();
        let instances = resources.iter().flat_map(Resource::current);
        let instances = instances.map(|(r, i)| json!([r.address(i.key.as_ref()), i.is_tainted(), i.json().ok()]));
        let outputs = file.outputs.into_iter().flatten().map(|(_, output)| json!(output.value().ok()));
        instances.chain(outputs).collect()
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(7), cases: 2000, failure_persistence: None, ..Config::default()
        })]

        #[test]
        fn a_sound_state_is_read_in_parts(
            counts in vec(1..7usize, 1..4), lure in lure(), is_pretty: bool, parts in 1..40usize,
        ) {
            let json = state(&counts, &json!(lure.to_string()), &json!(1), is_pretty);
            prop_assert_eq!(scan_in_parts(&json, parts).map(content), Some(content(scan(&json).unwrap())));
        }

        #[test]
        fn parts_never_give_what_the_whole_does_not(
            counts in vec(0..7usize, 1..4), lure in lure(), output in lure(), is_pretty: bool, parts in 1..40usize,
            damage in prop::option::of((any::<prop::sample::Index>(), 0..3usize, r#"[{}\[\],:"\\ x\x0c]{0,2}"#)),
        ) {
            let mut json = state(&counts, &lure, &output, is_pretty);
            if let Some((at, length, text)) = damage {
                let start = json.floor_char_boundary(at.index(json.len()));
                json.replace_range(start..json.ceil_char_boundary(start + length), &text);
            }
            if let Some(file) = scan_in_parts(&json, parts) {
                prop_assert_eq!(Some(content(file)), scan(&json).ok().map(content));
            }
        }
    }
}
