//! Fingerprints of the files that each step runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tfleet_base::digest;
use tfleet_base::parallel::{cores, in_parallel};
use tfleet_base::stage::Stage;
use tfleet_config::Project;
use tfleet_model::fleet::Fleet;
use tfleet_tools::tool::Audience;

use crate::steps::step::Step;

/// Fingerprints by the file's path.
pub type Files = BTreeMap<String, String>;

#[derive(Default)]
pub struct StepCode {
    pub shared: Files,
    pub by_host: BTreeMap<String, Files>,
    pub by_group: BTreeMap<String, Files>,
    pub settings: String,
}

impl StepCode {
    pub fn read(project: &Project, fleet: &Fleet, step: &Step) -> Self {
        let _stage = Stage::start(format!("reading the code of the {} step", step.name));
        let found = step.find_code(project, fleet);
        let fingerprints = in_parallel(found.files.keys(), cores(), |file| {
            code_fingerprint(&project.absolute(file)).unwrap_or_else(|_| "unreadable".to_owned())
        });
        let mut code = Self {
            settings: found.settings,
            ..Self::default()
        };
        for ((file, audience), fingerprint) in found.files.into_iter().zip(fingerprints) {
            let files = match audience {
                Audience::Everyone => &mut code.shared,
                Audience::Host(name) => code.by_host.entry(name).or_default(),
                Audience::Group(name) => code.by_group.entry(name).or_default(),
            };
            files.insert(file.display().to_string(), fingerprint);
        }
        code
    }

    /// The paths of the files that came, went or changed.
    pub fn differences(&self, other: &Self) -> BTreeSet<String> {
        let (own, others) = (self.all_files(), other.all_files());
        own.symmetric_difference(&others)
            .map(|(path, _)| (*path).clone())
            .collect()
    }

    fn all_files(&self) -> BTreeSet<(&String, &String)> {
        let for_some = self.by_host.values().chain(self.by_group.values());
        for_some.chain([&self.shared]).flatten().collect()
    }
}

/// Of a file's mode, git keeps only whether its owner may run it.
pub fn code_fingerprint(path: &Path) -> std::io::Result<String> {
    let file = File::open(path)?;
    let is_program = file.metadata()?.permissions().mode() & 0o100 != 0;
    Ok(format!("{} {is_program}", digest::of_stream(BufReader::new(file))?))
}
