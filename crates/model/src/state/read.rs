//! Tells the formats apart in one scan, and gives each kind of unusable file its own message.

use indexmap::IndexMap;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::json::JsonReader;
use tfleet_base::{bail, error};

use super::legacy::LegacyModule;
use super::scan::Scan;
use super::{Output, Resource, State, StateFormat, legacy, show, v4};

const NEWEST_FORMAT: u64 = 4;

pub enum Content<'a> {
    State(State<'a>),
    Encrypted,
    /// Sound JSON with none of a state's keys.
    Other,
}

/// The top-level keys of every format, and of the files that get mistaken for a state.
#[derive(Default)]
struct TopLevel<'a> {
    version: Option<u64>,
    terraform_version: Option<String>,
    lineage: Option<String>,
    serial: Option<u64>,
    resources: Option<Vec<Resource<'a>>>,
    outputs: Option<IndexMap<String, Output<'a>>>,
    modules: Option<Vec<LegacyModule<'a>>>,
    /// These two are those of `show -json`.
    format_version: Option<String>,
    values: Option<State<'a>>,
    is_encrypted: bool,
    is_plan: bool,
    names_a_backend: bool,
}

pub fn read(text: &str) -> Result<Content<'_>> {
    if text.trim_start().is_empty() {
        bail!("the file is empty"; "restore it from a backup, such as terraform.tfstate.backup");
    }
    let file = match top_level(text) {
        Ok(file) => file,
        Err(error) => {
            // A newer format may well have another shape, and that is the better explanation.
            if let Ok(versions) = versions_only(text) {
                versions.refuse_newer()?;
            }
            return Err(error);
        }
    };
    file.refuse_newer()?;
    if file.is_encrypted {
        return Ok(Content::Encrypted);
    }
    file.refuse_lookalike()?;
    if let Some(version) = file.version {
        return Ok(Content::State(file.into_state(version)?));
    }
    match file.format_version {
        Some(format) => Ok(Content::State(shown_state(&format, file.values)?)),
        None => Ok(Content::Other),
    }
}

fn top_level(text: &str) -> Result<TopLevel<'_>> {
    let mut file = TopLevel::default();
    let mut scan = Scan::new(text);
    scan.json.start_object();
    while let Some(key) = scan.json.next_key()? {
        match key {
            "version" => scan.fill_parsed(&mut file.version, "version")?,
            "terraform_version" => scan.fill_parsed(&mut file.terraform_version, "terraform_version")?,
            "serial" => file.serial = serde_json::from_str(scan.json.raw()?).ok(),
            "lineage" => file.lineage = serde_json::from_str(scan.json.raw()?).ok(),
            // Terraform takes a key in any letter case, so skipping this one would hide hosts that it has.
            _ if key.eq_ignore_ascii_case("resources") => {
                scan.fill_unless_null(&mut file.resources, |scan| scan.list(v4::resource))?
            }
            "outputs" => scan.fill_unless_null(&mut file.outputs, Scan::outputs)?,
            "modules" => scan.fill_unless_null(&mut file.modules, |scan| scan.list(legacy::module))?,
            "format_version" => scan.fill_parsed(&mut file.format_version, "format_version")?,
            "values" => scan.fill_unless_null(&mut file.values, show::values)?,
            "encrypted_data" => file.is_encrypted |= scan.json.raw()? != "null",
            "planned_values" => file.is_plan |= scan.json.raw()? != "null",
            "backend" | "remote" => file.names_a_backend |= scan.json.raw()? != "null",
            _ => scan.json.skip()?,
        }
    }
    scan.json.finish()?;
    Ok(file)
}

fn versions_only(text: &str) -> Result<TopLevel<'_>> {
    let mut json = JsonReader::new(text);
    let [version, terraform_version] = json.raw_members(["version", "terraform_version"])?;
    Ok(TopLevel {
        version: json.parse_member("version", version)?,
        terraform_version: json.parse_member("terraform_version", terraform_version)?,
        ..TopLevel::default()
    })
}

impl<'a> TopLevel<'a> {
    fn refuse_newer(&self) -> Result<()> {
        let Some(version) = self.version.filter(|&version| version > NEWEST_FORMAT) else {
            return Ok(());
        };
        let writer = match &self.terraform_version {
            Some(release) => format!(", written by version {release},"),
            None => String::new(),
        };
        bail!("state format {version}{writer} is too new: tfleet reads formats 1 to {NEWEST_FORMAT}"; "upgrade tfleet")
    }

    fn refuse_lookalike(&self) -> Result<()> {
        if self.is_plan {
            bail!("this is a plan, not a state"; "apply it, then read the state");
        }
        // An old state may name its backend too.
        let has_resources = self.modules.iter().flatten().any(LegacyModule::has_resources);
        if self.names_a_backend && self.version.is_some() && !has_resources {
            bail!("this holds a folder's backend settings, not its state"; "name the Terraform folder itself");
        }
        Ok(())
    }

    fn into_state(self, version: u64) -> Result<State<'a>> {
        if version == NEWEST_FORMAT && (self.resources.is_some() || self.outputs.is_some()) {
            return Ok(State {
                format: StateFormat::V4,
                lineage: self.lineage,
                serial: self.serial,
                resources: self.resources.unwrap_or_default(),
                outputs: self.outputs.unwrap_or_default(),
            });
        }
        if let (1..NEWEST_FORMAT, Some(modules)) = (version, self.modules) {
            return Ok(State {
                lineage: self.lineage,
                serial: self.serial,
                ..legacy::convert(modules)?
            });
        }
        bail!("it says it is a state of format {version}, but lacks that format's list of resources";
            "restore the state from a backup; a fleet document has no `version`")
    }
}

fn shown_state<'a>(format: &str, values: Option<State<'a>>) -> Result<State<'a>> {
    let major = format.split('.').next();
    if !matches!(major, Some("0" | "1")) {
        bail!("this `show -json` output has format {format}, which is too new";
            "upgrade tfleet, or read the state itself");
    }
    values.ok_or_else(|| {
        error!("this `show -json` output holds no state"; "run `terraform apply` first").kind(ErrorKind::NoState)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The address of each managed instance, with `!` after a tainted one.
    fn instances(text: &str) -> Vec<String> {
        let Content::State(state) = read(text).unwrap() else {
            panic!("not a state")
        };
        let mut addresses = Vec::new();
        for (resource, instance) in state.managed() {
            addresses.push(resource.address_of(instance) + if instance.is_tainted { "!" } else { "" });
        }
        addresses
    }

    fn refusal(text: &str) -> String {
        read(text).err().expect("it was read").message
    }

    #[test]
    fn deposed_objects_and_data_sources_are_not_managed_instances() {
        let text = r#"{"resources": [
            {"instances": [{"index_key": "a", "status": "tainted"}, {"deposed": "1f"}], "type": "t", "name": "n"},
            {"mode": "data", "type": "t", "name": "d", "instances": [{}]}
        ], "version": 4}"#;
        assert_eq!(instances(text), [r#"t.n["a"]!"#]);
    }

    #[test]
    fn a_shown_module_may_give_its_address_last() {
        let text = r#"{"format_version": "1.0", "values": {"root_module": {
            "child_modules": [{"resources": [{"type": "t", "name": "inner", "index": 0}], "address": "module.m"}],
            "resources": [{"type": "t", "name": "outer", "tainted": true}]
        }}}"#;
        assert_eq!(instances(text), ["t.outer!", "module.m.t.inner[0]"]);
    }

    #[test]
    fn format_1_keeps_a_tainted_object_apart() {
        let text = r#"{"version": 1, "modules": [{"path": ["root", "m"], "resources": {
            "t.n.1": {"primary": null, "tainted": [{"attributes": {}}]},
            "t.gone": {"primary": null}
        }}]}"#;
        assert_eq!(instances(text), ["module.m.t.n[1]!"]);
    }

    #[test]
    fn a_second_list_of_resources_does_not_replace_the_first() {
        let text = r#"{"version": 4, "resources": [], "resources": []}"#;
        assert_eq!(refusal(text), "invalid JSON: a key is repeated at line 1 column 44");
    }

    #[test]
    fn damage_that_would_hide_hosts_is_refused() {
        for text in [
            r#"{"version": 4, "resources": [{"type": "t", "name": "n", "instances": null}]}"#,
            r#"{"version": 4, "resources": [{"type": "t", "name": "n", "instances": [{"deposed": false}]}]}"#,
            r#"{"format_version": "1.0", "values": {"root_module": null}}"#,
            r#"{"format_version": "1.0", "values": {"root_module": {"resources": null}}}"#,
            r#"{"format_version": "1.0", "values": {"root_module": {"child_modules": null}}}"#,
        ] {
            assert!(refusal(text).starts_with("invalid JSON: "), "{text}");
        }
    }

    #[test]
    fn the_lists_are_found_in_any_letter_case_as_terraform_finds_them() {
        let text = r#"{"version": 4, "outputs": {}, "Resources": [{"type": "t", "name": "n", "INSTANCES": [{}]}]}"#;
        assert_eq!(instances(text), ["t.n"]);
    }

    #[test]
    fn a_newer_format_is_named_even_if_its_shape_is_new() {
        let text = r#"{"resources": {}, "version": 5, "terraform_version": "2.0.0"}"#;
        assert_eq!(
            refusal(text),
            "state format 5, written by version 2.0.0, is too new: tfleet reads formats 1 to 4"
        );
    }

    #[test]
    fn a_value_of_the_wrong_kind_is_placed_and_not_quoted() {
        let text = r#"{"version": "hunter2"}"#;
        assert_eq!(
            refusal(text),
            "invalid JSON: `version` has a value of the wrong kind at line 1 column 21"
        );
    }

    #[test]
    fn text_after_the_state_is_refused() {
        let text = r#"{"version": 4, "resources": []} {"#;
        assert_eq!(refusal(text), "invalid JSON: trailing characters at line 1 column 33");
    }

    #[test]
    fn endless_modules_do_not_exhaust_the_stack() {
        let text = r#"{"values": {"root_module": "#.to_owned() + &r#"{"child_modules": ["#.repeat(100_000);
        assert_eq!(refusal(&text), "the JSON nests deeper than the limit of 128 levels");
    }
}
