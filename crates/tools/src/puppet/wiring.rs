//! A Puppet environment in the project folder.

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_config::ProjectDir;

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

pub fn is_wired(project: &ProjectDir) -> bool {
    let Ok(manifests) = std::fs::read_dir(project.dir().join("manifests")) else {
        return false;
    };
    manifests
        .flatten()
        .any(|entry| entry.path().extension() == Some("pp".as_ref()))
}

pub fn wire(edits: &mut Edits) {
    if !is_wired(edits.project) {
        edits.create("manifests/site.pp", SITE);
    }
    edits.create("hiera.yaml", HIERA);
}

pub fn refuse_without_manifests(project: &ProjectDir) -> Result<()> {
    if !["manifests", "environment.conf"]
        .iter()
        .any(|part| project.dir().join(part).exists())
    {
        bail!("{} has no `manifests` folder", project.dir().display();
            "run `tfleet init --puppet`, or name the Puppet folder with --dir");
    }
    Ok(())
}
