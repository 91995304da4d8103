//! A project's folder: the paths in it, and where tfleet keeps its own files there.

use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tfleet_base::error::{At, Result};
use tfleet_base::files::FileMode;
use tfleet_base::{env, files};

use super::{CHECKOUT_DIR, PRIVATE_DIR};

#[derive(Clone)]
pub struct ProjectDir {
    pub(super) dir: PathBuf,
    pub(super) current_dir: PathBuf,
    /// The name of the chosen one.
    pub(super) environment: Option<String>,
}

impl ProjectDir {
    /// An absolute path.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn environment(&self) -> Option<&str> {
        self.environment.as_deref()
    }

    /// A path in the project, as short as it can be said from the current folder.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        shortest_path(self.absolute(relative), &self.current_dir)
    }

    /// A path that a setting or a host gives: absolute, under `~`, or from the project folder.
    pub fn absolute(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir
            .join(env::expand_home(relative.as_ref()))
            .components()
            .collect()
    }

    /// The path of one of tfleet's own files, which may not exist. Each environment has its own.
    pub fn private(&self, name: &str) -> PathBuf {
        self.path(self.private_dir().join(name))
    }

    /// A checkout of an earlier commit shares that of its clone.
    fn top_private_dir(&self) -> PathBuf {
        in_clone(&self.dir).join(PRIVATE_DIR)
    }

    fn private_dir(&self) -> PathBuf {
        match self.environment() {
            Some(name) => self.top_private_dir().join("environments").join(name),
            None => self.top_private_dir(),
        }
    }

    /// The same, ready to be written: its folders exist and only their owner can enter them.
    pub fn private_for_writing(&self, name: &str) -> Result<PathBuf> {
        let path = self.private(name);
        let folder = path.parent().expect("it is inside the private folder");
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .at(folder.display())?;
        let is_first_use = files::write(
            &self.path(self.top_private_dir()).join(".gitignore"),
            b"*\n",
            FileMode::Public,
        )?;
        if is_first_use {
            // In a fresh clone Salt may have made the folder first, open to all.
            fs_err::set_permissions(self.top_private_dir(), PermissionsExt::from_mode(0o700))?;
        }
        Ok(path)
    }

    /// Locked for as long as any Terraform or step runs, even one whose tfleet was killed.
    pub fn programs_lock(&self) -> PathBuf {
        self.private_dir().join("programs.lock")
    }

    /// A program that a setting names: a path from the project folder, or a name to look for on `PATH`.
    pub fn program(&self, name: &str) -> PathBuf {
        if name.contains('/') {
            self.absolute(name)
        } else {
            name.into()
        }
    }
}

pub(super) fn shortest_path(absolute: PathBuf, current_dir: &Path) -> PathBuf {
    match absolute.strip_prefix(current_dir) {
        Ok(short) if short.as_os_str().is_empty() => ".".into(),
        Ok(short) => short.to_owned(),
        Err(_) => absolute,
    }
}

/// For an absolute path in a checkout of an earlier commit, the same path in the clone. Any other stays as it is.
pub fn in_clone(path: &Path) -> PathBuf {
    let checkout = path.ancestors().find(|folder| folder.ends_with(CHECKOUT_DIR));
    match checkout.and_then(|checkout| path.strip_prefix(checkout).ok()) {
        Some(rest) => Path::new("/").join(rest),
        None => path.to_owned(),
    }
}
