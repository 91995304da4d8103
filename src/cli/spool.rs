//! Texts of any size, kept in one nameless temporary file until they are printed as JSON strings.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, io};

use serde::{Serialize, Serializer};
use tfleet_base::error::{At, Result};

const PLACE: &str = "the temporary file for the hosts' output";
/// Text is written out once there is this much.
const PART_BYTES: usize = 64 * 1024;

pub struct Spool {
    file: Arc<File>,
    length: AtomicU64,
}

pub struct SpoolWriter<'a> {
    spool: &'a Spool,
    buffer: String,
    /// After a failed write, this is the error.
    parts: io::Result<Vec<Extent>>,
}

struct Extent {
    offset: u64,
    length: usize,
}

/// One text. Each of its parts is whole characters.
pub struct Spooled {
    file: Arc<File>,
    parts: Vec<Extent>,
}

impl Spool {
    pub fn new() -> Result<Self> {
        Ok(Self {
            file: Arc::new(tempfile::tempfile().at(PLACE)?),
            length: AtomicU64::new(0),
        })
    }

    pub fn writer(&self) -> SpoolWriter<'_> {
        SpoolWriter {
            spool: self,
            buffer: String::new(),
            parts: Ok(Vec::new()),
        }
    }
}

impl SpoolWriter<'_> {
    pub fn push(&mut self, text: &str) {
        self.buffer += text;
        if self.buffer.len() >= PART_BYTES {
            self.write_out();
        }
    }

    fn write_out(&mut self) {
        if let Ok(parts) = &mut self.parts {
            let length = self.buffer.len();
            let offset = self.spool.length.fetch_add(length as u64, Ordering::SeqCst);
            match self.spool.file.write_all_at(self.buffer.as_bytes(), offset) {
                Ok(()) => parts.push(Extent { offset, length }),
                Err(error) => self.parts = Err(error),
            }
        }
        self.buffer.clear();
    }

    pub fn finish(mut self) -> Result<Spooled> {
        self.write_out();
        Ok(Spooled {
            file: Arc::clone(&self.spool.file),
            parts: self.parts.at(PLACE)?,
        })
    }
}

impl fmt::Display for Spooled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for part in &self.parts {
            let mut bytes = vec![0; part.length];
            if let Err(error) = self.file.read_exact_at(&mut bytes, part.offset) {
                // serde_json panics at an error that does not come from its own writer.
                super::output::during_work(Err(error).at(PLACE));
                break;
            }
            f.write_str(&String::from_utf8_lossy(&bytes))?;
        }
        Ok(())
    }
}

/// serde_json escapes and writes each part as it comes.
impl Serialize for Spooled {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
