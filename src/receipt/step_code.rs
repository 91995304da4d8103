//! Fingerprints of the files that count for a step, apart from those that its run is seen to read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::SystemTime;

use tfleet_base::parallel::{cores, in_parallel};
use tfleet_base::stage::Stage;
use tfleet_config::Project;
use tfleet_tools::tool::Code;
use tfleet_tools::tool::code::{CHANGED_MEANWHILE, changed_after, fingerprint, listed_by_git};

use crate::steps::step::{Step, StepAction};
use crate::team::is_written_by_runs;

/// Fingerprints by the file's path.
pub type Files = BTreeMap<String, String>;

pub struct StepCode {
    /// Those that its `code` names, and its own program.
    pub listed: Files,
    /// All that its tool could use.
    pub of_tool: Files,
}

/// Every file of the project, for work that cannot be watched.
#[derive(Default)]
pub struct ProjectFiles {
    pub files: Files,
    /// Those that git does not track and that the run has changed. They are its output.
    pub written: BTreeSet<String>,
}

impl StepCode {
    pub fn read(project: &Project, step: &Step) -> Self {
        let _stage = Stage::start(format!("reading the code of the {} step", step.name));
        let mut of_tool = Code::new(project);
        if let StepAction::Tool { tool, .. } = &step.action {
            tool.steps.find_code(&mut of_tool);
        }
        let [listed, of_tool] = [step.listed_code(project), of_tool].map(|mut code| {
            code.files.retain(|file| !step.leaves_out(file));
            fingerprints(project, &code.files)
        });
        Self { listed, of_tool }
    }

    /// The paths of the files that came, went or changed.
    pub fn differences(&self, other: &Self) -> BTreeSet<String> {
        let [own, others] = [self, other].map(|it| BTreeSet::from_iter(it.listed.iter().chain(&it.of_tool)));
        own.symmetric_difference(&others)
            .map(|(path, _)| (*path).clone())
            .collect()
    }
}

impl ProjectFiles {
    pub fn read(project: &Project) -> Self {
        let _stage = Stage::start("reading the project's files");
        let mut code = Code::new(project);
        code.add_project();
        code.files
            .retain(|file| !is_written_by_runs(project, &project.absolute(file), file));
        Self {
            files: fingerprints(project, &code.files),
            written: BTreeSet::new(),
        }
    }

    /// As they were for a run that began at that time, and has just ended.
    pub fn read_after_run(project: &Project, started: SystemTime) -> Self {
        let Self { mut files, mut written } = Self::read(project);
        let tracked = BTreeSet::from_iter(listed_by_git(project, &["--cached"]).unwrap_or_default());
        for (name, content) in files
            .iter_mut()
            .filter(|(name, _)| changed_after(&project.absolute(name), started))
        {
            if tracked.contains(&PathBuf::from(name)) {
                CHANGED_MEANWHILE.clone_into(content);
            } else {
                written.insert(name.clone());
            }
        }
        Self { files, written }
    }
}

pub fn fingerprints(project: &Project, files: &BTreeSet<PathBuf>) -> Files {
    let read = in_parallel(files, cores(), |file| {
        let content = fingerprint(&project.absolute(file)).unwrap_or_else(|_| "unreadable".to_owned());
        (file.display().to_string(), content)
    });
    read.into_iter().collect()
}
