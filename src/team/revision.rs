//! What a run deploys: a commit and Terraform's variables. It must not lack what is deployed already.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_base::files::paths;
use tfleet_config::{Project, in_clone};
use tfleet_tools::tool::code::is_leftover;

use super::git::Git;
use super::variables::Variables;

/// Most deployments are within this many commits of the one before, and a whole history may be large.
const FIRST_DEEPENING: &str = "--deepen=100";
const MOST_UNTRACKED: usize = 200;

/// What the history keeps of a run that brings code to hosts.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Deployment {
    /// Files that git tracks were edited, so no commit has its code.
    pub has_edits: bool,
    /// What git neither tracked nor ignored, from the repository's top.
    pub untracked: Vec<PathBuf>,
    /// Those of the last apply. `None` if tfleet has made none.
    pub variables: Option<Variables>,
    /// It was for the whole plan, and has left every host up to date if it passed.
    pub is_whole: bool,
    /// The run that it went back to.
    pub rolled_back_to: Option<u64>,
}

/// The code that a command runs.
#[derive(Clone, Default)]
pub struct Code {
    pub commit: Option<String>,
    pub has_edits: bool,
    pub untracked: Vec<PathBuf>,
}

impl Code {
    pub fn of(project: &Project) -> Self {
        let tree = Git::at(project.dir()).work_tree().unwrap_or_else(|error| {
            log::warn!("the commit of this run is not known: {}", error.message);
            Default::default()
        });
        let top = paths::repository_of(project.dir()).unwrap_or(project.dir());
        let is_code = |path: &PathBuf| !is_written_by_runs(project, &top.join(path), path);
        Self {
            commit: tree.commit,
            has_edits: tree.edited.iter().any(is_code),
            untracked: tree
                .untracked
                .into_iter()
                .filter(is_code)
                .filter(|it| it.to_str().is_some())
                .take(MOST_UNTRACKED)
                .collect(),
        }
    }

    pub fn is_dirty(&self) -> bool {
        self.has_edits || !self.untracked.is_empty()
    }

    /// An older commit would quietly bring back an old release, or a secret that has since been changed.
    /// `origin` says who has deployed `commit`, and starts with "which".
    pub fn refuse_if_older(&self, project: &Project, commit: Option<&str>, origin: &str) -> Result<()> {
        let Some(commit) = commit.filter(|&it| Some(it) != self.commit.as_deref()) else {
            return Ok(());
        };
        let deployed = format!("{commit:.10}, {origin}");
        let on_purpose = "to deploy this code all the same, add --allow-older";
        let Some(own) = &self.commit else {
            return Err(
                error!("this folder is at no commit of git, so it may be older than {deployed}";
                "run this in a clone of the repository; {on_purpose}"),
            );
        };
        match contains(Git::at(project.dir()), own, commit) {
            Ok(true) => Ok(()),
            Ok(false) => Err(error!("this clone's commit does not contain {deployed}";
                "pull or merge that commit. To go back, run `tfleet rollback`; {on_purpose}")),
            Err(cause) => Err(
                error!("this shallow clone cannot tell whether it contains {deployed}: {}", cause.message;
                "fetch its history, with `fetch-depth: 0` or `git fetch --unshallow`; {on_purpose}"),
            ),
        }
    }
}

/// A shallow clone is deepened as far as it takes to tell.
fn contains(git: Git, own: &str, commit: &str) -> Result<bool> {
    for depth in [FIRST_DEEPENING, "--unshallow"] {
        if git.head_contains(commit) {
            return Ok(true);
        }
        if !git.is_shallow() {
            return Ok(false);
        }
        git.fetch(Some(depth), own)?;
    }
    Ok(git.head_contains(commit))
}

/// Whether the clone is known to lack the deployed commit. It fetches nothing.
pub fn is_behind(project: &Project, commit: &str) -> bool {
    let git = Git::at(project.dir());
    git.has("HEAD") && !git.head_contains(commit) && !git.is_shallow()
}

/// A state, a committed list of host keys and the like are no code, and no commit is the place to take them from.
/// `name` is the path from the repository's top.
pub fn is_written_by_runs(project: &Project, absolute: &Path, name: &Path) -> bool {
    let is_of_tools = |step: &std::ffi::OsStr| step == "terraform.d" || is_leftover(&step.to_string_lossy());
    let settings = project.settings();
    let files = [
        &settings.ssh.known_hosts,
        &settings.puppet.store,
        &settings.puppet.pdbfile,
    ];
    let is_named = |file: &String| in_clone(&project.absolute(file)) == in_clone(absolute);
    name.iter().any(is_of_tools) || files.into_iter().flatten().any(is_named)
}
