//! What Terraform leaves when it fails to save its state. The next apply would make the machines a second time.

use std::collections::BTreeMap;
use std::path::Path;

use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::{bail, files, limits};
use tfleet_config::Project;
use tfleet_inventory::declare::identity;
use tfleet_inventory::load;
use tfleet_model::ResourceAddress;
use tfleet_model::state::{self, Content};

use super::workplace::Workplace;

const FILE: &str = "errored.tfstate";

type Ids = BTreeMap<ResourceAddress, Option<String>>;

pub fn refuse(project: &Project, workplace: &Workplace) -> Result<()> {
    refuse_truncated(project, workplace)?;
    refuse_errored(project, workplace)
}

/// Terraform empties a local state before it writes it, and takes an empty one for a new project's.
fn refuse_truncated(project: &Project, workplace: &Workplace) -> Result<()> {
    let Some(file) = load::locate(project, &workplace.root.source())?.file else {
        return Ok(());
    };
    let backup = file.with_added_extension("backup");
    let size_of = |file: &Path| file.metadata().ok().map(|it| it.len());
    if size_of(&file) == Some(0) && size_of(&backup).is_some_and(|size| size > 0) {
        bail!("{} is empty, as Terraform leaves it when it is stopped while it writes", file.display();
            "copy {} over it, and import what the last apply made; to start from nothing, delete it", backup.display());
    }
    Ok(())
}

/// Terraform writes that file when the backend fails during an apply.
fn refuse_errored(project: &Project, workplace: &Workplace) -> Result<()> {
    let driver = &workplace.driver;
    let file = driver.working.dir.join(FILE);
    if !file.exists() {
        return Ok(());
    }
    let stored = match load::state_of(project, &workplace.root.source(), |whole| {
        identity::of_each_object(whole.state)
    }) {
        Err(error) if error.kind == ErrorKind::NoState => Ids::new(),
        stored => stored?,
    };
    let is_pushed = ids_in(&file).is_ok_and(|ids| ids.iter().all(|(address, id)| stored.get(address) == Some(id)));
    if !is_pushed {
        bail!("{} holds a state that Terraform could not save, so the backend's lacks what the last apply made", file.display();
            "run `{} state push {FILE}` in that folder, and delete the file", driver.program.name);
    }
    log::warn!("the backend has all that {} holds; delete that file", file.display());
    Ok(())
}

fn ids_in(file: &Path) -> Result<Ids> {
    match state::read(&files::read_text(file, limits::STATE_BYTES)?)? {
        Content::State(state) => identity::of_each_object(&state),
        _ => bail!("it is not a plain state"),
    }
}
