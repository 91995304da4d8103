//! `terraform import`, for a resource that may have no configuration yet.

use std::io::Write;
use std::path::PathBuf;

use hcl::eval::Context;

use super::{Driver, LOCK_TIMEOUT, code};
use crate::base::error::{Result, bail, error};
use crate::base::process::DeferInterrupts;
use crate::base::{json, limits};
use crate::state::address::{Address, ResourcePart, Segment};
use crate::state::{Key, Mode};

const STUB_PREFIX: &str = "tfleet-import-";

impl Driver {
    pub fn import(&self, address: &str, id: &str, extra: &[&str]) -> Result<()> {
        let Address { modules, resource: Some(ResourcePart { mode: Mode::Managed, kind, instance: step }) } =
            address.parse()?
        else {
            bail!("`{address}` is not a managed resource"; "name one, like aws_instance.web");
        };
        // Ctrl-C must not end tfleet before the stub is gone.
        let _deferred = DeferInterrupts::start()?;
        self.init_if_needed()?;
        let dir = self.module_dir(&modules)?;
        let mut is_configured = false;
        for file in code::files(&dir)? {
            if file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(STUB_PREFIX)) {
                // Only a killed run leaves one.
                fs_err::remove_file(&file)?;
                continue;
            }
            // Terraform judges code that we cannot parse, but a file that we cannot read is an error.
            let parsed = code::parse(&crate::base::files::read_text(&file, limits::CONFIG_BYTES)?, &Context::new());
            is_configured |= parsed.is_ok_and(|tree| !tree["resource"][&kind][&step.name].is_null());
        }
        let mut stub = None;
        if !is_configured {
            let file = stub.insert(tempfile::Builder::new().prefix(STUB_PREFIX).suffix(".tf").tempfile_in(&dir)?);
            file.write_all(stub_code(&kind, &step).as_bytes())?;
            // The stub may be the first use of its provider. `validate` would also fail for what the stub lacks.
            if self.ask(&["providers", "schema", "-json"], None).is_err() {
                self.act(&["init"], &["-input=false"], &[])?;
            }
        }
        let flags = [&["-input=false", LOCK_TIMEOUT], extra, &["--"]].concat();
        self.act(&["import"], &flags, &[address, id])
    }

    fn module_dir(&self, modules: &[Segment]) -> Result<PathBuf> {
        if modules.is_empty() {
            return Ok(self.dir.clone());
        }
        let key = modules.iter().map(|step| step.name.as_str()).collect::<Vec<_>>().join(".");
        let manifest =
            fs_err::read_to_string(code::data_dir(&self.dir).join("modules/modules.json")).unwrap_or_default();
        let manifest: serde_json::Value = json::parse(&manifest).unwrap_or_default();
        let entry = manifest["Modules"].as_array().into_iter().flatten().find(|entry| entry["Key"] == key);
        let dir = entry.and_then(|entry| entry["Dir"].as_str());
        dir.map(|dir| self.dir.join(dir))
            .ok_or_else(|| error!("the configuration has no module `{key}`"; "add its `module` block first"))
    }
}

/// An empty resource block that has the instance being imported.
fn stub_code(kind: &str, step: &Segment) -> String {
    let repetition = match &step.key {
        None => String::new(),
        Some(Key::Index(index)) => format!("  count = {}\n", index.saturating_add(1)),
        Some(key) => {
            let mut list = String::new();
            key.append_to(&mut list);
            format!("  for_each = toset({list})\n")
        }
    };
    format!("resource \"{kind}\" \"{}\" {{\n{repetition}}}\n", step.name)
}
