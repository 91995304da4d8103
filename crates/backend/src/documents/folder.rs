//! Documents as files, each replaced by a rename under a lock.

use std::fs::TryLockError;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tfleet_base::error::{At, ErrorKind, Result};
use tfleet_base::files::{FileMode, paths};
use tfleet_base::{digest, error, files, limits};

use super::SUFFIX;
use crate::client::Reply;

const GROUP_MAY_WRITE: u32 = 0o020;

pub struct Folder {
    path: PathBuf,
    /// A group that may write this path shares the documents.
    model: PathBuf,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self {
            model: path.clone(),
            path,
        }
    }

    pub fn beside(path: &Path) -> Self {
        let model = paths::resolved(path);
        let name = model.file_name().unwrap_or_default().display();
        Self {
            path: model.with_file_name(format!(".{name}{SUFFIX}")),
            model,
        }
    }

    pub fn place(&self) -> String {
        self.path.display().to_string()
    }

    pub fn read(&self, name: &str) -> Result<Reply> {
        let file = self.file(name);
        if !file.try_exists().at(file.display())? {
            return Ok(Reply::Missing);
        }
        let bytes = files::read(&file, limits::STATE_BYTES)?;
        Ok(Reply::State {
            revision: Some(digest::fingerprint(&bytes)),
            bytes,
        })
    }

    pub fn write(&self, name: &str, text: &str, expected: Option<&str>) -> Result<Option<String>> {
        let mode = self.create()?;
        let lock_file = self.path.join("lock");
        let is_new = !lock_file.exists();
        let lock = fs_err::OpenOptions::new().create(true).append(true).open(&lock_file)?;
        if is_new {
            lock.set_permissions(PermissionsExt::from_mode(mode as u32))?;
        }
        match lock.file().try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.map_err(std::io::Error::from).at(lock_file.display())?,
        }
        let revision = match self.read(name)? {
            Reply::State { revision, .. } => revision,
            _ => None,
        };
        if revision.as_deref() != expected {
            return Ok(None);
        }
        files::write(&self.file(name), text.as_bytes(), mode)?;
        Ok(Some(digest::fingerprint(text)))
    }

    pub fn check_writing(&self) -> Result<()> {
        let nearest = nearest(&self.path);
        rustix::fs::access(&nearest, rustix::fs::Access::WRITE_OK)
            .map_err(|cause| error!("{}: {cause}", nearest.display()).kind(ErrorKind::Denied))
    }

    /// A file server stamps a new file by its own clock.
    pub fn now(&self) -> Result<SystemTime> {
        self.create()?;
        let file = tempfile::tempfile_in(&self.path).at(self.path.display())?;
        Ok(file.metadata()?.modified()?)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.path.join(format!("{name}.json"))
    }

    /// Returns the mode of its files.
    fn create(&self) -> Result<FileMode> {
        let is_shared =
            |path: &Path| Ok::<_, std::io::Error>(fs_err::metadata(path)?.permissions().mode() & GROUP_MAY_WRITE != 0);
        if !self.path.is_dir() {
            let access = if is_shared(&nearest(&self.model))? {
                0o2770
            } else {
                0o700
            };
            fs_err::create_dir_all(&self.path)?;
            fs_err::set_permissions(&self.path, PermissionsExt::from_mode(access))?;
            files::write(&self.path.join(".gitignore"), b"*\n", FileMode::Public)?;
        }
        Ok(if is_shared(&self.path)? {
            FileMode::Group
        } else {
            FileMode::Private
        })
    }
}

/// The path itself, or else the nearest folder above it that exists.
fn nearest(path: &Path) -> PathBuf {
    let path = paths::resolved(path);
    path.ancestors().find(|it| it.exists()).unwrap_or(&path).to_owned()
}
