//! The project's Puppet environment.

use std::path::{Path, PathBuf};

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_config::Project;

use crate::tool::Edits;

const SITE: &str = "\
# Every host of the fleet is a node. Its vars answer lookup() and class parameters.
node default {
}
";
const HIERA: &str = "\
version: 5
defaults: {datadir: data, data_hash: yaml_data}
hierarchy:
  - {name: node, path: 'nodes/%{trusted.certname}.yaml'}
  - {name: common, path: common.yaml}
";

/// A file of the environment, from the project folder.
pub fn path(project: &Project, name: impl AsRef<Path>) -> PathBuf {
    let path = Path::new(project.settings().puppet.dir()).join(name);
    path.strip_prefix(".").unwrap_or(&path).to_owned()
}

pub fn is_wired(project: &Project) -> bool {
    let mut files = walkdir::WalkDir::new(project.absolute(path(project, "manifests")))
        .into_iter()
        .flatten();
    files.any(|entry| entry.path().extension() == Some("pp".as_ref()))
}

pub fn wire(edits: &mut Edits) {
    if !is_wired(edits.project) {
        edits.create(path(edits.project, "manifests/site.pp"), SITE);
    }
    edits.create(path(edits.project, "hiera.yaml"), HIERA);
}

pub fn refuse_without_manifests(project: &Project) -> Result<()> {
    let dir: PathBuf = project.absolute(path(project, "")).components().collect();
    if !["manifests", "environment.conf"]
        .iter()
        .any(|part| dir.join(part).exists())
    {
        bail!("{} has no `manifests` folder", dir.display();
            "run `tfleet init --puppet`, or name the Puppet folder as `dir` under [puppet]");
    }
    Ok(())
}
