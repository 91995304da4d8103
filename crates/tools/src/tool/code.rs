//! The files that a step runs. A change to one of them outdates the step's hosts.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{BufReader, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tfleet_base::files::paths;
use tfleet_base::glob::Glob;
use tfleet_base::{digest, files, limits};
use tfleet_config as config;
use tfleet_config::{Project, ProjectDir};
use tfleet_process::{Finished, Job};
use walkdir::WalkDir;

/// Stands for the content of a file that changed after a run had read it. No later look gives the same.
pub const CHANGED_MEANWHILE: &str = "changed during the run";

/// What programs and editors leave beside the code.
const LEFTOVERS: [&str; 12] = [
    ".git",
    "*.tfleet",
    ".terraform*",
    ".terragrunt-cache",
    "*.tfstate*",
    "__pycache__",
    "*.pyc",
    "*.retry",
    "*~",
    ".*.sw?",
    ".#*",
    ".DS_Store",
];
/// What is no part of a tool's code, even where that is the whole project folder.
const INFRASTRUCTURE: [&str; 6] = ["*.tf", "*.tf.json", "*.tfvars", "terraform.d", config::FILE, ".venv"];

pub struct Code<'a> {
    pub project: &'a Project,
    /// By the way from the project folder, so that each clone names them alike.
    pub files: BTreeSet<PathBuf>,
    walked: HashSet<PathBuf>,
}

impl<'a> Code<'a> {
    pub fn new(project: &'a Project) -> Self {
        Self {
            project,
            files: BTreeSet::new(),
            walked: HashSet::new(),
        }
    }

    /// Adds a file, or all that a folder holds, and returns the files that are new. A missing path adds nothing.
    pub fn add(&mut self, path: impl AsRef<Path>) -> Vec<PathBuf> {
        let root = self.shortest(path.as_ref());
        if !self.walked.insert(root.clone()) {
            return Vec::new();
        }
        let holds_project = root.components().all(|step| step == Component::ParentDir);
        let walk = WalkDir::new(self.project.absolute(&root)).follow_links(true);
        let mut added = Vec::new();
        // What we cannot read, the tool cannot read either.
        let entries = walk
            .into_iter()
            .filter_entry(|entry| entry.depth() == 0 || is_code(&entry.file_name().to_string_lossy(), holds_project));
        for entry in entries.flatten().filter(|entry| entry.file_type().is_file()) {
            let file = self.shortest(entry.path());
            if !self.is_source(&file) && !self.is_known_hosts(&file) && self.files.insert(file.clone()) {
                added.push(file);
            }
        }
        added
    }

    /// Adds every file of the project that git does not ignore, apart from Terraform's.
    pub fn add_project(&mut self) {
        let Some(listed) = listed_by_git(self.project, &["--cached", "--others", "--exclude-standard"]) else {
            self.add(".");
            return;
        };
        for file in listed {
            if file.iter().all(|step| is_code(&step.to_string_lossy(), true)) {
                self.add(file);
            }
        }
    }

    /// A new machine's key is no reason to configure the others.
    fn is_known_hosts(&self, file: &Path) -> bool {
        let committed = self.project.settings().ssh.known_hosts.as_ref();
        committed.is_some_and(|committed| self.shortest(Path::new(committed)) == file)
    }

    /// The fleet is compared value by value, so a change to its document outdates only the hosts that it concerns.
    fn is_source(&self, file: &Path) -> bool {
        let paths = self.project.sources().iter().filter_map(|source| source.path());
        paths
            .filter(|source| source.file_name() == file.file_name())
            .filter_map(|source| std::path::absolute(source).ok())
            .any(|source| self.shortest(&source) == file)
    }

    /// A path from the project folder, without `.` and needless `..`.
    pub fn shortest(&self, path: &Path) -> PathBuf {
        let absolute = self.project.absolute(path);
        let mut shortest = PathBuf::new();
        for step in absolute
            .strip_prefix(self.project.dir())
            .unwrap_or(&absolute)
            .components()
        {
            if step == Component::ParentDir && shortest.file_name().is_some() {
                shortest.pop();
            } else {
                shortest.push(step);
            }
        }
        shortest
    }
}

/// `None` outside a repository.
pub fn listed_by_git(project: &ProjectDir, which: &[&str]) -> Option<Vec<PathBuf>> {
    paths::repository_of(project.dir())?;
    let mut command = Command::new("git");
    command.current_dir(project.dir()).args(["ls-files", "-z"]).args(which);
    let listed = Job::new(command).run().ok().filter(Finished::success)?.stdout;
    let names = listed.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    Some(names.map(|name| OsStr::from_bytes(name).into()).collect())
}

/// Of a file's mode, git keeps only whether its owner may run it.
pub fn fingerprint(path: &Path) -> std::io::Result<String> {
    // A pipe would wait for a writer.
    let metadata = std::fs::metadata(path)
        .and_then(|it| Some(it).filter(Metadata::is_file).ok_or(ErrorKind::InvalidInput.into()))?;
    let is_program = metadata.mode() & 0o100 != 0;
    Ok(format!(
        "{} {is_program}",
        digest::of_stream(BufReader::new(File::open(path)?))?
    ))
}

/// By the time of its inode, which no program can set back.
pub fn changed_after(path: &Path, time: SystemTime) -> bool {
    let changed = |it: Metadata| UNIX_EPOCH + Duration::new(it.ctime() as u64, it.ctime_nsec() as u32);
    std::fs::metadata(path).is_ok_and(|it| changed(it) > time)
}

/// The text of a file that may name further code. The tool itself reports one that is broken, and its repair changes
/// its fingerprint, so here it counts as empty.
pub fn read(project: &ProjectDir, file: &Path) -> String {
    files::read_text(&project.absolute(file), limits::CONFIG_BYTES).unwrap_or_default()
}

pub fn is_leftover(name: &str) -> bool {
    static LEFTOVER: LazyLock<[Glob; LEFTOVERS.len()]> = LazyLock::new(|| LEFTOVERS.map(Glob::new));
    LEFTOVER.iter().any(|glob| glob.matches(name))
}

fn is_code(name: &str, holds_project: bool) -> bool {
    static OTHER: LazyLock<[Glob; INFRASTRUCTURE.len()]> = LazyLock::new(|| INFRASTRUCTURE.map(Glob::new));
    let is_other = holds_project && OTHER.iter().any(|glob| glob.matches(name));
    !is_other && !is_leftover(name)
}

#[cfg(any(test, feature = "testing"))]
pub mod testing {
    use tempfile::TempDir;
    use tfleet_config::Flags;

    use super::*;

    /// A project that holds these files, each a path and its text.
    pub fn project(contents: &[(&str, &str)]) -> (TempDir, Project) {
        let dir = tempfile::tempdir().unwrap();
        for (path, text) in contents {
            files::write(&dir.path().join(path), text.as_bytes(), files::FileMode::Public).unwrap();
        }
        let flags = Flags {
            dir: Some(dir.path().to_owned()),
            ..Flags::default()
        };
        (dir, Project::open(flags).unwrap())
    }

    pub fn listed(code: &Code) -> Vec<String> {
        code.files.iter().map(|file| file.display().to_string()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::testing::{listed, project};
    use super::*;

    #[test]
    fn the_project_folder_counts_without_terraforms_files_its_sources_and_leftovers() {
        let (_dir, project) = project(&[
            ("tfleet.toml", "sources = ['fleet.yaml']"),
            ("fleet.yaml", ""),
            ("main.tf", ""),
            ("terraform.tfstate.backup", ""),
            (".git/HEAD", ""),
            ("top.sls", ""),
            (".top.sls.swp", ""),
            ("files/.bashrc", ""),
        ]);
        let mut code = Code::new(&project);
        code.add(".");
        assert_eq!(listed(&code), ["files/.bashrc", "top.sls"]);
    }

    #[test]
    fn a_file_has_one_name_however_it_is_reached_and_a_loop_of_links_ends() {
        let (dir, project) = project(&[("a/b/main.tf", "")]);
        std::os::unix::fs::symlink("..", dir.path().join("a/b/up")).unwrap();
        let mut code = Code::new(&project);
        assert_eq!(code.add("./a/../a").len(), 1);
        assert_eq!(code.add(project.dir().join("a/b/main.tf")).len(), 0);
        assert_eq!(listed(&code), ["a/b/main.tf"]);
    }
}
