//! Has OpenTofu encrypt and decrypt a small state with a folder's settings, for keys that only it can get.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use tfleet_base::error::Result;
use tfleet_base::files::{FileMode, paths};
use tfleet_base::{bail, files, json, limits};
use tfleet_config::tfcode::Folder;
use tfleet_config::{DEFAULT_WORKSPACE, Project, layout, tfcode};

use super::Driver;
use super::call::Call;
use super::program::Program;

const STATE_FILE: &str = "terraform.tfstate";
/// What the `encryption` block may refer to.
const KEPT_BLOCKS: [&str; 2] = ["variable", "locals"];

/// It works in a copy of the folder that has no backend and no resource.
pub struct Encrypter {
    driver: Driver,
    copy: TempDir,
}

impl Encrypter {
    pub fn new(project: &Project, folder: &Folder) -> Result<Self> {
        let copy = files::private_temp_dir(&std::env::temp_dir(), "tfleet-key")?;
        for file in tfcode::module_files(&folder.dir)? {
            let code = only_encryption(&files::read_text(&file, limits::CONFIG_BYTES)?)?;
            files::write(
                &copy.path().join(file.file_name().unwrap_or_default()),
                code.as_bytes(),
                FileMode::Private,
            )?;
        }
        // A passphrase or a key's program may be in any of the other files.
        for name in paths::names_in(&folder.dir) {
            if !layout::is_code_file(&name) && !name.starts_with(".terraform") && !name.starts_with(STATE_FILE) {
                fs_err::os::unix::fs::symlink(paths::resolved(&folder.dir.join(&name)), copy.path().join(name))?;
            }
        }
        let folder = Folder {
            dir: copy.path().to_owned(),
            data_dir: copy.path().join(".terraform"),
            has_own_data_dir: true,
            ..folder.clone()
        };
        let driver = Driver::of(
            project,
            Program::tofu(project)?,
            folder,
            Some(DEFAULT_WORKSPACE.to_owned()),
        );
        Ok(Self { driver, copy })
    }

    pub fn encrypt(&self, state: &[u8]) -> Result<Value> {
        let plain = self.copy.path().join("plain.tfstate");
        files::write(&plain, state, FileMode::Private)?;
        self.driver
            .ask(Call::new(&["state", "push"]).args([Path::new(&plain)]), None)?;
        let stored: Value = json::parse(&files::read_text(
            &self.copy.path().join(STATE_FILE),
            limits::CONFIG_BYTES,
        )?)?;
        if stored.get("encrypted_data").is_none() {
            bail!("OpenTofu has no `encryption` settings to encrypt it with"; "run `terragrunt init` in the unit first");
        }
        Ok(stored)
    }

    pub fn decrypt(&self, state: &Value) -> Result<Vec<u8>> {
        files::write(
            &self.copy.path().join(STATE_FILE),
            state.to_string().as_bytes(),
            FileMode::Private,
        )?;
        self.driver.ask(Call::new(&["state", "pull"]), None)
    }
}

fn only_encryption(code: &str) -> Result<String> {
    if code.trim_start().starts_with('{') {
        let tree: Value = json::parse(code)?;
        let mut kept: Value = json::members(&tree)
            .filter(|(name, _)| KEPT_BLOCKS.contains(&name.as_str()))
            .map(|(name, it)| (name.clone(), it.clone()))
            .collect();
        let blocks = json::one_or_many(&tree["terraform"])
            .iter()
            .filter_map(|block| block.get("encryption"));
        kept["terraform"] = blocks.map(|encryption| json!({"encryption": encryption})).collect();
        return Ok(kept.to_string());
    }
    let mut kept = String::new();
    for block in tfcode::parse_hcl(code)?.blocks() {
        let mut block = block.clone();
        if block.has_ident("terraform") {
            block.body = block.body.get_blocks("encryption").cloned().collect();
        } else if !KEPT_BLOCKS.iter().any(|name| block.has_ident(name)) {
            continue;
        }
        kept += &hcl_edit::structure::Body::from_iter([block]).to_string();
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_copy_has_the_encryption_and_what_it_may_name_in_either_syntax() {
        let native =
            "variable \"a\" {}\nresource \"b\" \"c\" {}\nterraform {\n backend \"s3\" {}\n encryption {\n x = 1\n }\n}";
        let as_json =
            r#"{"variable": {"a": {}}, "resource": {}, "terraform": [{"backend": {}}, {"encryption": {"x": 1}}]}"#;
        for code in [native, as_json] {
            let kept = tfcode::parse_code(&only_encryption(code).unwrap(), &hcl::eval::Context::new()).unwrap();
            assert_eq!(
                kept,
                json!({"variable": {"a": {}}, "terraform": {"encryption": {"x": 1}}})
            );
        }
    }
}
