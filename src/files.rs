//! Writes that a crash or a second process cannot leave half done.

use std::fs::{Permissions, TryLockError};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{At, Result, bail};
use crate::{limits, text};

/// Who may read a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Owner = 0o600,
    Everyone = 0o666,
    Executable = 0o777,
}

impl Access {
    pub fn for_content(holds_secrets: bool) -> Self {
        if holds_secrets { Self::Owner } else { Self::Everyone }
    }
}

/// Replaces a file in one step, and says whether that changed it.
pub fn write(path: &Path, content: &[u8], access: Access) -> Result<bool> {
    // A link stays a link, and its target gets the content.
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let old = path.metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        bail!("{} is not a regular file", path.display(); "name a file to write");
    }
    let kept_mode = old.as_ref().map(|old| old.permissions().mode() & 0o777).filter(|mode| match access {
        Access::Owner => mode & 0o077 == 0,
        Access::Everyone => true,
        Access::Executable => mode & 0o100 != 0,
    });
    let same_size = old.is_some_and(|old| old.len() == content.len() as u64);
    if kept_mode.is_some() && same_size && fs_err::read(path)? == content {
        return Ok(false);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs_err::create_dir_all(folder)?;
    let permissions = Permissions::from_mode(kept_mode.unwrap_or(access as u32));
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder).at(path.display())?;
    file.write_all(content).and_then(|()| file.as_file().sync_all()).at(path.display())?;
    file.persist(path).map_err(|failed| failed.error).at(path.display())?;
    Ok(true)
}

/// An exclusive lock that ends with the value or the process, so a killed run leaves none behind.
pub struct Lock(fs_err::File);

impl Lock {
    fn open(path: &Path) -> Result<fs_err::File> {
        Ok(fs_err::OpenOptions::new().create(true).write(true).truncate(false).open(path)?)
    }

    pub fn wait(path: &Path) -> Result<Self> {
        let file = Self::open(path)?;
        file.file().lock().at(path.display())?;
        Ok(Self(file))
    }

    /// Takes the lock, or names the process that holds it.
    pub fn take(path: &Path, activity: &str) -> Result<Self> {
        let mut lock = Self(Self::open(path)?);
        match lock.0.file().try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(error).at(path.display()),
            Err(TryLockError::WouldBlock) => {
                let holder = fs_err::read_to_string(path)?;
                bail!("another {activity} is running in this project (process {holder})";
                    "wait for it to end, then run this again")
            }
        }
        lock.0.set_len(0)?;
        write!(lock.0, "{}", std::process::id())?;
        Ok(lock)
    }
}

/// A JSON file of ours, which starts with the version of its format.
pub trait Record: Serialize + DeserializeOwned + Default {
    const VERSION: u64;

    /// Reads the file; a missing one is an empty record.
    fn load(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Ok(Self::default());
        }
        Self::parse(&text::read_text(path, limits::STATE_BYTES)?).at(path.display())
    }

    fn parse(json: &str) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct Header {
            version: u64,
        }
        let Header { version } = serde_json::from_str(json)?;
        if version != Self::VERSION {
            bail!("it has format {version}, and this tfleet reads format {}", Self::VERSION; "upgrade tfleet");
        }
        Ok(serde_json::from_str(json)?)
    }

    fn versioned(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Versioned<'a, T> {
            version: u64,
            #[serde(flatten)]
            record: &'a T,
        }
        Versioned { version: Self::VERSION, record: self }
    }

    fn save(&self, path: &Path) -> Result<()> {
        write(path, (serde_json::to_string_pretty(&self.versioned())? + "\n").as_bytes(), Access::Owner).map(drop)
    }
}
