//! A local state that is large enough to treat as a remote one: its content has a revision, and is parsed only if that
//! is new. Sizes and times are not trusted, since `git checkout`, `cp -p` and a quick second apply all keep them.
//!
//! The revision is a 128-bit hash that is fast and not cryptographic. Whoever could craft a state with the hash of
//! another could as well write the fleet that they want.

use std::io::{BufRead, BufReader};
use std::path::Path;

use fs_err::File;
use tfleet_base::error::Result;
use tfleet_base::limits;
use twox_hash::XxHash3_128;

use super::local::Stamp;

/// Reading a smaller one takes no longer than starting the program.
const SMALLEST_BYTES: usize = 2 * limits::MIB;
/// It stays in the processor's cache while it is hashed.
const BUFFER_BYTES: usize = 32 << 10;

pub struct LargeFile<'a> {
    path: &'a Path,
    stamp: Stamp,
}

impl<'a> LargeFile<'a> {
    /// `None` unless it is a large file.
    pub fn open(path: &'a Path) -> Option<Self> {
        let stamp = Stamp::of(path).filter(|it| (SMALLEST_BYTES..=limits::STATE_BYTES).contains(&it.size))?;
        Some(Self { path, stamp })
    }

    pub fn revision_of(content: &[u8]) -> String {
        format!("{} {:032x}", hash_of_start(content), XxHash3_128::oneshot(content))
    }

    /// From the start of the file alone, where Terraform puts the serial number that it raises with each change.
    pub fn may_have(&self, revision: &str) -> Result<bool> {
        Ok(revision.starts_with(&hash_of_start(self.reader()?.fill_buf()?)))
    }

    /// It never holds the whole file in memory.
    pub fn has(&self, revision: &str) -> Result<bool> {
        let (mut reader, mut hash) = (self.reader()?, XxHash3_128::new());
        while let piece @ [_, ..] = reader.fill_buf()? {
            hash.write(piece);
            reader.consume(reader.buffer().len());
        }
        let was_written_meanwhile = Stamp::of(self.path).as_ref() != Some(&self.stamp);
        Ok(!was_written_meanwhile && revision.ends_with(&format!(" {:032x}", hash.finish_128())))
    }

    fn reader(&self) -> Result<BufReader<File>> {
        Ok(BufReader::with_capacity(BUFFER_BYTES, File::open(self.path)?))
    }
}

fn hash_of_start(content: &[u8]) -> String {
    format!(
        "{:032x}",
        XxHash3_128::oneshot(&content[..content.len().min(BUFFER_BYTES)])
    )
}
