//! What tfleet asks of git.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_base::files::paths;
use tfleet_base::secret::without_credentials;
use tfleet_process::Job;

const TIME_TO_FETCH: Duration = Duration::from_mins(5);

/// git, in one folder.
#[derive(Clone, Copy)]
pub struct Git<'a> {
    dir: &'a Path,
    /// In place of the repository's own.
    index: Option<&'a Path>,
}

/// The commit that is checked out, and how the files differ from it. Paths are from the repository's top.
#[derive(Debug, Default, PartialEq)]
pub struct WorkTree {
    /// `None` before the first commit.
    pub commit: Option<String>,
    pub edited: Vec<PathBuf>,
    pub untracked: Vec<PathBuf>,
}

impl<'a> Git<'a> {
    pub fn at(dir: &'a Path) -> Self {
        Self { dir, index: None }
    }

    pub fn with_index(self, index: &'a Path) -> Self {
        Self {
            index: Some(index),
            ..self
        }
    }

    pub fn run(self, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut command = Command::new("git");
        command.current_dir(self.dir).arg("--no-optional-locks").args(arguments);
        command
            .env("GIT_TERMINAL_PROMPT", "0")
            .envs(self.index.map(|index| ("GIT_INDEX_FILE", index)));
        let finished = Job::new(command).timeout(TIME_TO_FETCH).run()?;
        if !finished.success() {
            bail!(
                "`git {}` failed with {}",
                arguments.join(" "),
                without_credentials(&finished.failure_reason())
            );
        }
        Ok(finished.stdout)
    }

    pub fn text(self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments)?).trim_end().to_owned())
    }

    /// For a command that is given `-z`.
    pub fn entries(self, arguments: &[&str]) -> Result<Vec<Vec<u8>>> {
        let printed = self.run(arguments)?;
        Ok(printed
            .split(|&byte| byte == 0)
            .filter(|it| !it.is_empty())
            .map(<[u8]>::to_vec)
            .collect())
    }

    /// `None` if no name is set.
    pub fn identity(self) -> Option<String> {
        let ident = self
            .text(&["-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT"])
            .ok()?;
        Some(ident[..=ident.rfind('>')?].to_owned())
    }

    /// Outside a repository it is empty.
    pub fn work_tree(self) -> Result<WorkTree> {
        if paths::repository_of(self.dir).is_none() {
            return Ok(WorkTree::default());
        }
        let status = [
            "status",
            "--porcelain=v2",
            "--branch",
            "--no-ahead-behind",
            "--no-renames",
            "--untracked-files=normal",
            "-z",
        ];
        Ok(WorkTree::parse(&self.entries(&status)?))
    }

    pub fn has(self, commit: &str) -> bool {
        self.run(&["cat-file", "-e", "--end-of-options", &format!("{commit}^{{commit}}")])
            .is_ok()
    }

    pub fn is_shallow(self) -> bool {
        self.text(&["rev-parse", "--is-shallow-repository"])
            .is_ok_and(|answer| answer == "true")
    }

    /// As far as this clone can tell. The commits at which a shallow one ends still name their parents.
    pub fn head_contains(self, commit: &str) -> bool {
        if self
            .run(&["merge-base", "--is-ancestor", "--end-of-options", commit, "HEAD"])
            .is_ok()
        {
            return true;
        }
        let names_it = |last: &str| {
            let object = self.text(&["cat-file", "commit", last]).unwrap_or_default();
            object
                .lines()
                .take_while(|line| !line.is_empty())
                .any(|line| line.strip_prefix("parent ") == Some(commit))
        };
        self.text(&["rev-list", "--max-parents=0", "HEAD"])
            .is_ok_and(|roots| roots.lines().any(names_it))
    }

    /// It moves no branch.
    pub fn fetch(self, depth: Option<&str>, commit: &str) -> Result<()> {
        let remotes = self.text(&["remote"])?;
        let remote = remotes
            .lines()
            .find(|&name| name == "origin")
            .or(remotes.lines().next())
            .unwrap_or("origin");
        let mut arguments = vec!["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"];
        arguments.extend(depth.into_iter().chain(["--end-of-options", remote, commit]));
        self.run(&arguments).map(drop)
    }
}

impl WorkTree {
    fn parse(entries: &[Vec<u8>]) -> Self {
        let mut tree = Self::default();
        for entry in entries {
            let after_fields = |fields: usize| entry.splitn(fields + 1, |&byte| byte == b' ').nth(fields).map(path_of);
            match entry.first() {
                Some(b'1') => tree.edited.extend(after_fields(8)),
                Some(b'u') => tree.edited.extend(after_fields(10)),
                Some(b'?') => tree.untracked.extend(after_fields(1)),
                _ => {}
            }
            if let Some(commit) = entry.strip_prefix(b"# branch.oid ").filter(|&it| it != b"(initial)") {
                tree.commit = Some(String::from_utf8_lossy(commit).into_owned());
            }
        }
        tree
    }
}

/// Without the `/` that git puts after a folder.
pub fn path_of(name: &[u8]) -> PathBuf {
    Path::new(OsStr::from_bytes(name)).components().collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 12, ..tfleet_base::testing::seeded() })]

        #[test]
        fn any_name_comes_back_from_the_real_status(edited in "e[a ?#\n\"é-]{0,8}", untracked in "u[a ?#\n\"é-]{0,8}") {
            let dir = tempfile::tempdir().unwrap();
            let git = Git::at(dir.path());
            git.run(&["init"]).unwrap();
            prop_assert_eq!(git.work_tree().unwrap(), WorkTree::default());
            std::fs::write(dir.path().join(&edited), "").unwrap();
            git.run(&["add", "."]).unwrap();
            git.run(&["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false", "commit", "-m."]).unwrap();
            for name in [&edited, &untracked] {
                std::fs::write(dir.path().join(name), "more").unwrap();
            }
            let commit = git.text(&["rev-parse", "HEAD"]).ok();
            let expected = WorkTree { commit, edited: vec![edited.into()], untracked: vec![untracked.into()] };
            prop_assert_eq!(git.work_tree().unwrap(), expected);
        }
    }
}
