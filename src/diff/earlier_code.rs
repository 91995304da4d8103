//! The project's files as a commit has them, in a folder apart. The repository is left as it is.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_base::{bail, files};
use tfleet_config::{Project, ProjectDir};
use tfleet_model::fleet::Fleet;
use tfleet_process::Job;

use crate::receipt::code_fingerprint;
use crate::steps::step::Step;

const SUBMODULE_MODE: &[u8] = b"160000 ";

pub struct EarlierCode {
    /// The counterpart of the project folder.
    pub dir: PathBuf,
    _scratch: TempDir,
}

impl EarlierCode {
    pub fn check_out(project: &ProjectDir, reference: &str) -> Result<Self> {
        let top = git(project.dir(), None, &["rev-parse", "--show-toplevel"])?;
        let top = fs_err::canonicalize(OsStr::from_bytes(top.trim_ascii_end()))?;
        let commit = format!("{reference}^{{commit}}");
        let Ok(commit) = git(&top, None, &["rev-parse", "--verify", "--end-of-options", &commit]) else {
            bail!("git knows no commit `{reference}` in {}", top.display();
                "check the name; a shallow clone, as CI makes, needs `git fetch origin BRANCH` first");
        };
        let scratch = files::private_temp_dir(&std::env::temp_dir(), "tfleet-commit")?;
        let (index, files) = (scratch.path().join("index"), scratch.path().join("files"));
        let commit = String::from_utf8_lossy(commit.trim_ascii_end());
        git(
            &top,
            Some(&index),
            &["-c", "core.sparseCheckout=false", "read-tree", &commit],
        )?;
        git(
            &top,
            Some(&index),
            &["checkout-index", "--all", &format!("--prefix={}/", files.display())],
        )?;
        link_what_git_does_not_keep(&top, &files)?;
        Ok(Self {
            dir: files.join(project.dir().strip_prefix(&top).unwrap_or(Path::new(""))),
            _scratch: scratch,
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

/// Modules that r10k installs are ignored, and a submodule is checked out empty. Today's serve for both.
fn link_what_git_does_not_keep(top: &Path, files: &Path) -> Result<()> {
    let ignored = [
        "ls-files",
        "-z",
        "--others",
        "--ignored",
        "--exclude-standard",
        "--directory",
    ];
    let ignored = git(top, None, &ignored)?;
    let tracked = git(top, None, &["ls-files", "-z", "--stage"])?;
    let submodules = tracked
        .split(|&byte| byte == 0)
        .filter(|entry| entry.starts_with(SUBMODULE_MODE));
    let submodules = submodules.filter_map(|entry| entry.splitn(2, |&byte| byte == b'\t').nth(1));
    for name in ignored
        .split(|&byte| byte == 0)
        .chain(submodules)
        .filter(|name| !name.is_empty())
    {
        let name: PathBuf = Path::new(OsStr::from_bytes(name)).components().collect();
        let link = files.join(&name);
        // This removes only an empty folder.
        let _ = std::fs::remove_dir(&link);
        let is_behind_link = link.ancestors().take_while(|it| *it != files).any(Path::is_symlink);
        if !link.exists() && !is_behind_link {
            fs_err::create_dir_all(link.parent().unwrap_or(files))?;
            fs_err::os::unix::fs::symlink(top.join(&name), link)?;
        }
    }
    Ok(())
}

fn git(dir: &Path, index: Option<&Path>, arguments: &[&str]) -> Result<Vec<u8>> {
    let mut command = Command::new("git");
    command.current_dir(dir).args(arguments);
    if let Some(index) = index {
        command.env("GIT_INDEX_FILE", index);
    }
    let finished = Job::new(command).run()?;
    if !finished.success() {
        bail!("`git {}` failed with {}", arguments.join(" "), finished.failure_reason();
            "--against needs the project to be in a git repository");
    }
    Ok(finished.stdout)
}
