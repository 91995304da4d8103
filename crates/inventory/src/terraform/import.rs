//! `terraform import`, for a resource that may have no configuration yet.

use std::io::Write;
use std::path::{Path, PathBuf};

use hcl::eval::Context;
use tfleet_base::error::Result;
use tfleet_base::{bail, files, json, limits};
use tfleet_config::tfcode;
use tfleet_model::state::address::{Address, ResourcePart, Segment};
use tfleet_model::state::{Key, Mode};
use tfleet_process::DeferInterrupts;

use super::call::Call;
use super::driver::Driver;
use super::{LOCK_TIMEOUT, NO_INPUT};

const STUB_PREFIX: &str = "tfleet-import-";

impl Driver {
    pub fn import(&self, address: &str, id: &str, extra: &[String]) -> Result<()> {
        let Address { modules, resource } = address.parse()?;
        let Some(resource) = resource.filter(|resource| resource.mode == Mode::Managed) else {
            bail!("`{address}` is not a managed resource"; "name one, like aws_instance.web");
        };
        // Ctrl-C must not end tfleet before the stub is gone.
        let _deferred = DeferInterrupts::start()?;
        let dir = self.module_dir(&modules)?;
        // Terragrunt copies a unit's files over the code before each run.
        let stub_dir = if modules.is_empty() { &self.folder.dir } else { &dir };
        remove_old_stubs(stub_dir)?;
        remove_old_stubs(&dir)?;
        let _stub = if is_configured(&dir, &resource)? {
            None
        } else {
            Some(self.add_stub(stub_dir, &resource)?)
        };
        let call = Call::new(&["import"])
            .args([NO_INPUT, LOCK_TIMEOUT])
            .passing_on(extra)
            .args(self.end_of_flags())
            .args([address]);
        // The id of a `random_password` is the password.
        self.act(call.secret_arg(id.to_owned()), &super::to_stderr)
    }

    /// The file goes with the value.
    fn add_stub(&self, dir: &Path, resource: &ResourcePart) -> Result<tempfile::NamedTempFile> {
        let mut stub = tempfile::Builder::new()
            .prefix(STUB_PREFIX)
            .suffix(".tf")
            .tempfile_in(dir)?;
        stub.write_all(stub_code(&resource.kind, &resource.instance).as_bytes())?;
        // The stub may be the first use of its provider. `validate` would also fail for what the stub lacks.
        if self
            .ask(Call::new(&["providers", "schema"]).args(["-json"]), None)
            .is_err()
        {
            self.init(false, &super::to_stderr)?;
        }
        Ok(stub)
    }

    /// Where `init` has put a module.
    fn module_dir(&self, modules: &[Segment]) -> Result<PathBuf> {
        if modules.is_empty() {
            return Ok(self.working.dir.clone());
        }
        let names: Vec<&str> = modules.iter().map(|module| module.name.as_str()).collect();
        let key = names.join(".");
        let manifest = tfcode::read(&self.working.data_dir.join("modules/modules.json")).unwrap_or_default();
        for entry in json::items(&manifest["Modules"]) {
            if entry["Key"] == key
                && let Some(dir) = entry["Dir"].as_str()
            {
                return Ok(self.working.dir.join(dir));
            }
        }
        bail!("the configuration has no module `{key}`"; "add its `module` block first")
    }
}

/// Only a killed run leaves one.
fn remove_old_stubs(dir: &Path) -> Result<()> {
    for file in tfcode::module_files(dir)? {
        if file
            .file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with(STUB_PREFIX))
        {
            fs_err::remove_file(&file)?;
        }
    }
    Ok(())
}

fn is_configured(dir: &Path, resource: &ResourcePart) -> Result<bool> {
    let mut is_configured = false;
    for file in tfcode::module_files(dir)? {
        // Terraform judges code that we cannot parse, but a file that we cannot read is an error.
        let source = files::read_text(&file, limits::CONFIG_BYTES)?;
        if let Ok(tree) = tfcode::parse_code(&source, &Context::new()) {
            is_configured |= !tree["resource"][&resource.kind][&resource.instance.name].is_null();
        }
    }
    Ok(is_configured)
}

/// An empty resource block that has the instance being imported.
fn stub_code(kind: &str, instance: &Segment) -> String {
    let repetition = match &instance.key {
        None => String::new(),
        Some(Key::Index(index)) => format!("  count = {}\n", index.saturating_add(1)),
        Some(key) => {
            let mut list = String::new();
            key.append_to(&mut list);
            format!("  for_each = toset({list})\n")
        }
    };
    format!("resource \"{kind}\" \"{}\" {{\n{repetition}}}\n", instance.name)
}
