//! Changes to the state itself, made through Terraform.

use std::time::SystemTime;

use tfleet_base::error::Result;
use tfleet_base::files;
use tfleet_base::files::FileMode;
use tfleet_config::Project;
use tfleet_inventory::inspect::resources::no_resource;
use tfleet_inventory::load;
use tfleet_inventory::terraform::to_stderr;
use tfleet_inventory::terraform::{RootModule, Validation, arguments};
use tfleet_model::state::address::Address;

use crate::team::TeamRun;
use crate::terraform::unsaved_state;
use crate::terraform::workplace::Workplace;

pub fn refresh(project: &Project, run: &TeamRun, terraform_arguments: &[String]) -> Result<()> {
    let workplace = prepare(project, run, terraform_arguments)?;
    run.begin()?;
    workplace.driver.refresh(terraform_arguments)
}

/// `tell` gets a line about the backup.
pub fn remove(project: &Project, run: &TeamRun, addresses: &[String], tell: impl Fn(String)) -> Result<()> {
    let workplace = prepare(project, run, &[])?;
    refuse_absent(project, &workplace.root, addresses)?;
    tell(back_up(project, &workplace.root)?);
    run.begin()?;
    workplace.driver.remove(addresses)
}

pub struct Import<'a> {
    pub address: &'a str,
    pub id: &'a str,
    pub terraform_arguments: &'a [String],
}

impl Import<'_> {
    /// `tell` gets a line about the backup.
    pub fn run(&self, project: &Project, run: &TeamRun, tell: impl Fn(String)) -> Result<()> {
        self.address.parse::<Address>()?;
        let workplace = prepare(project, run, self.terraform_arguments)?;
        tell(back_up(project, &workplace.root)?);
        run.begin()?;
        workplace.driver.import(self.address, self.id, self.terraform_arguments)
    }
}

fn prepare(project: &Project, run: &TeamRun, terraform_arguments: &[String]) -> Result<Workplace> {
    arguments::refuse_redirection(terraform_arguments)?;
    let workplace = Workplace::prepare(
        project,
        RootModule::choose_to_change(project)?,
        Validation::Now,
        &to_stderr,
    )?;
    run.locks.take_lease()?;
    unsaved_state::refuse(project, &workplace)?;
    workplace.learn_secrets(project);
    Ok(workplace)
}

/// Terraform 0.12 calls it a success to remove nothing. Only the state that will be changed counts.
fn refuse_absent(project: &Project, root: &RootModule, addresses: &[String]) -> Result<()> {
    load::state_of(project, &root.source(), |whole| {
        let instances = whole.state.listing();
        for text in addresses {
            let address: Address = text.parse()?;
            if !instances
                .iter()
                .any(|(resource, instance)| address.covers(resource, instance.key.as_ref()))
            {
                return Err(no_resource(text));
            }
        }
        Ok(())
    })
}

/// Returns what it did, in words.
fn back_up(project: &Project, root: &RootModule) -> Result<String> {
    let Some(state) = load::stored_state(project, &root.source())? else {
        return Ok("there is no state yet, so nothing was backed up".to_owned());
    };
    let stamp = humantime::format_rfc3339_millis(SystemTime::now())
        .to_string()
        .replace(':', "");
    let path = project.private_for_writing(&format!("backups/{stamp}.tfstate"))?;
    files::write(&path, &state, FileMode::Private)?;
    Ok(format!("saved a backup of the state in {}", path.display()))
}
