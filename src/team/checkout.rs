//! The project's files as a commit has them, in a folder apart. The clone is left as it is.
//!
//! Whatever git does not keep is linked in, inside the repository and around it. So a path such as `../keys/id` or
//! `terraform.tfstate` names the same file as it does in the clone.

use std::path::{Path, PathBuf};

use tfleet_base::error::Result;
use tfleet_base::files::{FileMode, Scratch, paths};
use tfleet_base::{bail, files};
use tfleet_config::{CHECKOUT_DIR, PRIVATE_DIR, Project};

use super::git::{Git, path_of};
use super::revision::is_written_by_runs;

const SUBMODULE_MODE: &[u8] = b"160000 ";

pub struct Checkout {
    /// The counterpart of the project folder.
    pub dir: PathBuf,
    scratch: Scratch,
}

impl Checkout {
    /// In `parent`, which the caller has to itself. `untracked` are linked in besides the files that git ignores.
    pub fn new(project: &Project, reference: &str, untracked: &[PathBuf], parent: &Path) -> Result<Self> {
        let Some(top) = paths::repository_of(project.dir()) else {
            bail!("{} is in no git repository", project.dir().display(); "run this in a clone");
        };
        let scratch = Scratch::create(parent.join(CHECKOUT_DIR))?;
        let checkout = Self {
            dir: below(&scratch, project.dir()),
            scratch,
        };
        checkout.write_files(top, &resolve(Git::at(top), reference)?)?;

        let (git, files) = (Git::at(top), checkout.counterpart(top));
        let tracked = Git::at(&files).entries(&["ls-files", "-z"])?;
        let ignored = git.entries(&[
            "ls-files",
            "-z",
            "--others",
            "--ignored",
            "--exclude-standard",
            "--directory",
        ])?;
        let others = git.entries(&["ls-files", "-z", "--others", "--exclude-standard", "--directory"])?;
        let is_of_runs = |name: &PathBuf| {
            is_written_by_runs(project, &top.join(name), name) && !name.ends_with(".terraform.lock.hcl")
        };
        // A state that was committed then is not the state now.
        for name in tracked
            .iter()
            .chain(&git.entries(&["ls-files", "-z"])?)
            .map(|it| path_of(it))
            .filter(is_of_runs)
        {
            checkout.share(&top.join(name))?;
        }
        let of_runs = others
            .iter()
            .map(|it| path_of(it))
            .filter(|name| is_written_by_runs(project, &top.join(name), name));
        for name in ignored
            .iter()
            .map(|it| path_of(it))
            .chain(of_runs)
            .chain(untracked.iter().cloned())
        {
            checkout.link(&top.join(name))?;
        }
        // The settings of Ansible and Salt name these by their paths from the project folder.
        for name in [tfleet_tools::ssh::KNOWN_HOSTS, tfleet_tools::salt::TOOL.name] {
            let path = project.dir().join(PRIVATE_DIR).join(name);
            if path.exists() || name == tfleet_tools::ssh::KNOWN_HOSTS {
                checkout.share(&path)?;
            }
        }
        for folder in top.ancestors().skip(1) {
            for name in paths::names_in(folder) {
                checkout.link(&folder.join(name))?;
            }
        }
        Ok(checkout)
    }

    /// Of an absolute path.
    pub fn counterpart(&self, path: &Path) -> PathBuf {
        below(&self.scratch, path)
    }

    /// Puts the clone's own file in the place of the commit's, whether or not it exists yet.
    pub fn share(&self, path: &Path) -> Result<()> {
        let link = self.counterpart(path);
        if self.is_behind_link(&link) {
            return Ok(());
        }
        if link.is_file() {
            fs_err::remove_file(&link)?;
        }
        fs_err::create_dir_all(link.with_file_name(""))?;
        Ok(fs_err::os::unix::fs::symlink(path, link)?)
    }

    /// The same unless the commit has such a file.
    fn link(&self, path: &Path) -> Result<()> {
        // The private folder holds this very checkout, and a link to it would lead round in a circle.
        if !path.exists() || self.counterpart(path).exists() || path.iter().any(|step| step == PRIVATE_DIR) {
            return Ok(());
        }
        self.share(path)
    }

    fn is_behind_link(&self, path: &Path) -> bool {
        path.ancestors()
            .take_while(|it| !it.ends_with(CHECKOUT_DIR))
            .any(Path::is_symlink)
    }

    /// The clone's own git does it, since that has the settings of filters such as git-crypt and LFS. The result is a
    /// repository too, which borrows the clone's objects, so a step that asks git gets this commit.
    fn write_files(&self, top: &Path, commit: &str) -> Result<()> {
        let (files, git) = (self.counterpart(top), Git::at(top));
        fs_err::create_dir_all(&files)?;
        let (own, index) = (Git::at(&files), files.join(".git/index"));
        own.run(&["init", "--quiet", "--template="])?;
        let objects = top.join(git.text(&["rev-parse", "--git-path", "objects"])?);
        files::write(
            &files.join(".git/objects/info/alternates"),
            objects.as_os_str().as_encoded_bytes(),
            FileMode::Public,
        )?;
        files::write(
            &files.join(".git/HEAD"),
            format!("{commit}\n").as_bytes(),
            FileMode::Public,
        )?;
        let git = git.with_index(&index);
        git.run(&[
            "-c",
            "core.sparseCheckout=false",
            "-c",
            "core.splitIndex=false",
            "read-tree",
            commit,
        ])?;
        git.run(&["checkout-index", "--all", &format!("--prefix={}/", files.display())])?;

        for entry in git.entries(&["ls-files", "-z", "--stage"])? {
            let Some(rest) = entry.strip_prefix(SUBMODULE_MODE) else {
                continue;
            };
            let mut fields = rest.splitn(2, |&byte| byte == b'\t');
            let (commit, name) = (
                String::from_utf8_lossy(fields.next().unwrap_or_default()),
                fields.next().unwrap_or_default(),
            );
            let submodule = top.join(path_of(name));
            if submodule.join(".git").exists() {
                self.write_files(
                    &submodule,
                    &resolve(Git::at(&submodule), commit.trim_end_matches(" 0"))?,
                )?;
            }
        }
        Ok(())
    }
}

fn below(scratch: &Scratch, path: &Path) -> PathBuf {
    scratch.path("").join(path.strip_prefix("/").unwrap_or(path))
}

/// A commit that the clone lacks, as a shallow one does, is fetched if it is named in full.
fn resolve(git: Git, reference: &str) -> Result<String> {
    let is_hash = reference.len() >= 40 && reference.bytes().all(|c| c.is_ascii_hexdigit());
    if is_hash
        && !git.has(reference)
        && let Err(cause) = git.fetch(git.is_shallow().then_some("--depth=1"), reference)
    {
        bail!("this clone lacks the commit {reference}, and cannot fetch it: {}", cause.message;
            "have whoever made it push it, or run this in a clone that has it");
    }
    match git.text(&[
        "rev-parse",
        "--verify",
        "--end-of-options",
        &format!("{reference}^{{commit}}"),
    ]) {
        Ok(commit) => Ok(commit),
        Err(_) => bail!("git knows no commit `{reference}`";
            "check the name; a shallow clone, as CI makes, needs `git fetch origin BRANCH` first"),
    }
}
