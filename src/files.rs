//! Writes that a crash or a second process cannot leave half done.

use std::fs::{Permissions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{At, Error, Kind, Result, bail};
use crate::{limits, process, text};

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

/// A folder that is empty when it is made, and goes with the value. The caller holds the lock that guards its name.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn create(path: PathBuf) -> Result<Self> {
        let path = std::path::absolute(path)?;
        Self::remove(&path)?;
        std::fs::DirBuilder::new().mode(0o700).create(&path).at(path.display())?;
        Ok(Self(path))
    }

    /// Removes what a killed run left.
    pub fn remove(path: &Path) -> Result<()> {
        match fs_err::remove_dir_all(path) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// An absolute path.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        write(&path, content.as_ref(), Access::Owner)?;
        Ok(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        Self::remove(&self.0).unwrap_or_else(|error| log::warn!("{error}"));
    }
}

/// An exclusive lock that ends with the value or the process, so a killed run leaves none behind.
pub struct Lock(fs_err::File);

impl Lock {
    /// `None` if another process holds it.
    fn try_take(path: &Path) -> Result<Option<Self>> {
        let file = fs_err::OpenOptions::new().create(true).write(true).truncate(false).open(path)?;
        match file.file().try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at(path.display()),
        }
    }

    /// Waits for the lock. If that takes long enough to notice, it says that it is waiting for `holder`.
    pub fn wait(path: &Path, holder: &str) -> Result<Self> {
        const NOTICEABLE: Duration = Duration::from_secs(1);
        let started = Instant::now();
        let mut has_said_so = false;
        loop {
            if let Some(lock) = Self::try_take(path)? {
                return Ok(lock);
            }
            if !has_said_so && started.elapsed() > NOTICEABLE {
                log::info!("waiting for {holder}, which holds {}; Ctrl-C gives up", path.display());
                has_said_so = true;
            }
            process::stop_if_interrupted()?;
            std::thread::sleep(process::TICK);
        }
    }

    /// Takes the lock, or names the process that holds it.
    pub fn take(path: &Path, activity: &str) -> Result<Self> {
        let Some(mut lock) = Self::try_take(path)? else {
            let holder = fs_err::read_to_string(path)?;
            bail!("another {activity} is running in this project (process {holder})";
                "wait for it to end, then run this again")
        };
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
        let bytes = text::read_file(path, limits::STATE_BYTES)?;
        let json = text::decode(&bytes).map_err(|error| error.kind(Kind::Damaged));
        json.and_then(|json| Self::parse(&json)).at(path.display())
    }

    /// For a record that the next run can do without. A damaged one counts as empty, with a warning of `loss`.
    fn load_or_start_anew(path: &Path, loss: &str) -> Result<Self> {
        match Self::load(path) {
            Err(error) if error.kind == Kind::Damaged => {
                log::warn!("{}. It is started anew, so {loss}", error.message);
                // In a read-only folder the warning simply comes again.
                let _ = Self::default().save(path);
                Ok(Self::default())
            }
            loaded => loaded,
        }
    }

    fn parse(json: &str) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct Header {
            version: u64,
        }
        let damaged = |error| Error::from(error).kind(Kind::Damaged);
        let Header { version } = serde_json::from_str(json).map_err(damaged)?;
        if version != Self::VERSION {
            bail!("it has format {version}, and this tfleet reads format {}", Self::VERSION; "upgrade tfleet");
        }
        serde_json::from_str(json).map_err(damaged)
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
