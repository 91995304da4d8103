//! What `--against` says of the code that a commit has.

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tfleet_base::error::{At, Result};
use tfleet_base::files;
use tfleet_base::wording::first_few;
use tfleet_config::Project;
use tfleet_model::fleet::Fleet;

use crate::receipt::code_fingerprint;
use crate::steps::step::Step;
use crate::team::checkout::Checkout;

pub struct EarlierCode {
    pub checkout: Checkout,
    _parent: TempDir,
}

impl EarlierCode {
    pub fn check_out(project: &Project, reference: &str) -> Result<Self> {
        let parent = files::private_temp_dir(&std::env::temp_dir(), "tfleet-commit")?;
        let checkout = Checkout::new(project, reference, &[], parent.path()).at("--against")?;
        Ok(Self {
            checkout,
            _parent: parent,
        })
    }
}

/// Only a tool that compiles can say what an edit to its code does. For the other steps this names the edited files.
pub fn note_on_edits(project: &Project, fleet: &Fleet, step: &Step, earlier: &Path) -> Option<String> {
    if step.action.collector().is_some() {
        return None;
    }
    step.warn_of_missing_code(project);
    let mut files = step.find_code(project, fleet).files;
    files.append(&mut step.find_code(&project.in_folder(earlier), fleet).files);
    let is_edited =
        |file: &PathBuf| code_fingerprint(&earlier.join(file)).ok() != code_fingerprint(&project.absolute(file)).ok();
    let edited = files.into_keys().filter(is_edited);
    let edited = Vec::from_iter(edited.map(|file| file.display().to_string()));
    if edited.is_empty() {
        return None;
    }
    let edited = first_few(&Vec::from_iter(edited.iter().map(String::as_str)));
    Some(format!(
        "the code of the step `{}` differs from that of --against, which outdates its hosts: {edited}",
        step.name
    ))
}
