//! The archive that goes to a host: every module's plugins, and the files that its catalog asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;
use tfleet_base::error::{At, Result};
use tfleet_base::json;

/// A tar archive that is not yet closed, so that the plugins are read once for all hosts.
#[derive(Clone)]
pub struct Bundle<'a> {
    tar: Vec<u8>,
    modules: &'a BTreeMap<String, PathBuf>,
}

impl<'a> Bundle<'a> {
    pub fn of_plugins(modules: &'a BTreeMap<String, PathBuf>) -> Result<Self> {
        let mut bundle = Self {
            tar: Vec::new(),
            modules,
        };
        for module in modules.keys() {
            for part in ["lib", "facts.d", "metadata.json"] {
                bundle.add_from_module(module, Path::new(part))?;
            }
        }
        Ok(bundle)
    }

    fn append(&mut self, write: impl FnOnce(&mut tar::Builder<Vec<u8>>) -> std::io::Result<()>) -> Result<()> {
        let mut builder = tar::Builder::new(std::mem::take(&mut self.tar));
        builder.mode(tar::HeaderMode::Deterministic);
        write(&mut builder)?;
        self.tar = std::mem::take(builder.get_mut());
        Ok(())
    }

    /// What does not exist is left for Puppet to report, since a resource may list several sources.
    fn add_from_module(&mut self, module: &str, part: &Path) -> Result<()> {
        let Some(source) = self
            .modules
            .get(module)
            .map(|dir| dir.join(part))
            .filter(|source| source.exists())
        else {
            return Ok(());
        };
        let name = Path::new("modules").join(module).join(part);
        let added = self.append(|tar| {
            if source.is_dir() {
                tar.append_dir_all(name, &source)
            } else {
                tar.append_path_with_name(&source, name)
            }
        });
        added.at(source.display())
    }

    pub fn add(&mut self, name: &str, content: &str) -> Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        self.append(|tar| tar.append_data(&mut header, name, content.as_bytes()))
    }

    /// Adds a catalog and the module files that it names. `puppet apply --catalog` cannot resolve `puppet://` URLs,
    /// so each becomes the path that the file has once the bundle is unpacked in `dir`.
    pub fn add_catalog(&mut self, catalog: &str, dir: &str) -> Result<()> {
        let mut catalog: Value = json::parse(catalog)?;
        // That of the run on the host, which not every host's name could be. OpenVox logs an error if they differ.
        catalog["name"] = "tfleet".into();
        let mut added = BTreeSet::new();
        for source in sources_in(&mut catalog) {
            let Some((module, file)) = source.as_str().and_then(module_source) else {
                continue;
            };
            if added.insert([module, file].join("/")) {
                self.add_from_module(module, &Path::new("files").join(file))?;
            }
            *source = format!("{dir}/modules/{module}/files/{file}").into();
        }
        self.add("catalog.json", &catalog.to_string())
    }

    pub fn gzipped(&self) -> Result<Vec<u8>> {
        const END_OF_ARCHIVE: [u8; 1024] = [0; 1024];
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&self.tar)?;
        gzip.write_all(&END_OF_ARCHIVE)?;
        Ok(gzip.finish()?)
    }
}

/// Every value of a `source` parameter, which may be a list.
fn sources_in(catalog: &mut Value) -> Vec<&mut Value> {
    let mut sources = Vec::new();
    let Some(resources) = catalog["resources"].as_array_mut() else {
        return sources;
    };
    for resource in resources {
        match resource.pointer_mut("/parameters/source") {
            Some(Value::Array(several)) => sources.extend(several),
            Some(one) => sources.push(one),
            None => {}
        }
    }
    sources
}

/// The module and the file of `puppet://SERVER/modules/MODULE/FILE`. We stand in for any server that it names.
pub fn module_source(url: &str) -> Option<(&str, &str)> {
    let (_, path) = url.strip_prefix("puppet://")?.split_once('/')?;
    let path = path.strip_prefix("modules/")?;
    let stays_in_module = Path::new(path)
        .components()
        .all(|step| matches!(step, Component::Normal(_)));
    stays_in_module.then(|| path.split_once('/').unwrap_or((path, "")))
}
