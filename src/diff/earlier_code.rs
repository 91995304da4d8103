//! What `--against` says of the code that a commit has.

use std::collections::BTreeSet;
use std::path::Path;

use tempfile::TempDir;
use tfleet_base::error::{At, Result};
use tfleet_base::files;
use tfleet_base::wording::first_few;
use tfleet_config::Project;

use crate::receipt::ProjectFiles;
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

/// For hosts of which the record has no receipt, all that can be said is which files differ from that commit's.
pub fn note_on_edits(project: &Project, hosts: &[String], earlier: Option<&Path>) -> String {
    let few = |names: Vec<&String>| first_few(&Vec::from_iter(names.into_iter().map(String::as_str)));
    let mut note = format!(
        "the team's record has no receipt of {}, so no edit to the code is shown there",
        few(hosts.iter().collect())
    );
    if let Some(earlier) = earlier {
        let [then, now] = [&project.in_folder(earlier), project].map(|it| ProjectFiles::read(it).files);
        let edited = BTreeSet::from_iter(
            then.keys()
                .chain(now.keys())
                .filter(|&name| then.get(name) != now.get(name)),
        );
        if !edited.is_empty() {
            note += &format!(
                ". These files differ from those of --against: {}",
                few(edited.into_iter().collect())
            );
        }
    }
    note
}
