//! A local state that is large enough to treat as a remote one: its content has a revision, and is read only if that
//! is new. Sizes and times are not trusted, since `git checkout`, `cp -p` and a quick second apply all keep them.
//!
//! The revision is a 128-bit hash that is fast and not cryptographic. Whoever could craft a state with the hash of
//! another could as well write the fleet that they want.

use std::path::Path;
use std::sync::mpsc::{IntoIter, SyncSender, sync_channel};
use std::thread::Builder;

use aho_corasick::AhoCorasick;
use fs_err::File;
use fs_err::os::unix::fs::FileExt;
use tfleet_base::error::Result;
use tfleet_base::{bail, error, json, limits};
use twox_hash::XxHash3_128;

use super::local::Stamp;

/// Reading a smaller one takes no longer than starting the program.
const SMALLEST_BYTES: usize = 2 * limits::MIB;
/// It stays in the processor's cache while it is hashed and unindented.
const PART_BYTES: usize = 32 << 10;
/// Handing a piece to another thread may cost a system call, so a piece has several parts.
const PIECE_BYTES: usize = 128 << 10;
const PIECES_AHEAD: usize = 6;

pub struct LargeFile<'a> {
    path: &'a Path,
    file: File,
    stamp: Stamp,
    /// That of the first part, where Terraform puts the serial number that it raises with each change.
    hash_of_start: String,
}

impl<'a> LargeFile<'a> {
    /// `None` unless it is a large file of JSON in UTF-8.
    pub fn open(path: &'a Path) -> Option<Self> {
        let stamp = Stamp::of(path).filter(|it| (SMALLEST_BYTES..=limits::STATE_BYTES).contains(&it.size))?;
        let file = File::open(path).ok()?;
        let mut start = vec![0; PART_BYTES];
        file.read_exact_at(&mut start, 0).ok()?;
        (start[0] == b'{' && start[1] != 0).then(|| Self {
            path,
            file,
            stamp,
            hash_of_start: format!("{:032x}", XxHash3_128::oneshot(&start)),
        })
    }

    pub fn size(&self) -> usize {
        self.stamp.size
    }

    pub fn may_have(&self, revision: &str) -> bool {
        revision.starts_with(&self.hash_of_start)
    }

    /// Whether any of these texts is in the file. It misses one that lies across two parts, so this is only a guess.
    pub fn seems_to_hold(&self, texts: &[String]) -> bool {
        let Ok(search) = AhoCorasick::new(texts) else {
            return false;
        };
        let mut part = Vec::new();
        self.offsets()
            .any(|offset| self.read_part(offset, &mut part).is_ok() && search.is_match(&part))
    }

    pub fn revision(&self) -> Result<String> {
        self.each_part(|_| Ok(()))
    }

    /// Hands the content to `consume` in pieces, without its indentation, while another thread reads ahead. Beside what
    /// that makes of them, it returns the revision of those very bytes.
    pub fn read<T>(&self, consume: impl FnOnce(IntoIter<Vec<u8>>) -> T) -> Result<(T, String)> {
        let (sender, receiver) = sync_channel(PIECES_AHEAD);
        std::thread::scope(|scope| {
            let reader = Builder::new().spawn_scoped(scope, || self.send_pieces(sender))?;
            let consumed = consume(receiver.into_iter());
            let revision = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            Ok((consumed, revision))
        })
    }

    fn send_pieces(&self, sender: SyncSender<Vec<u8>>) -> Result<String> {
        let send = |piece| {
            let sent = sender.send(piece);
            sent.map_err(|_| error!("{} was not read to its end", self.path.display()))
        };
        let mut piece = Vec::new();
        let revision = self.each_part(|part| {
            if piece.len() + part.len() > PIECE_BYTES {
                send(std::mem::replace(&mut piece, Vec::with_capacity(PIECE_BYTES)))?;
            }
            json::append_unindented(&mut piece, part);
            Ok(())
        })?;
        send(piece)?;
        Ok(revision)
    }

    /// Goes through the file, and returns its revision: the hash of its start, and that of the whole.
    fn each_part(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<String> {
        let mut whole = XxHash3_128::new();
        let mut part = Vec::new();
        for offset in self.offsets() {
            self.read_part(offset, &mut part)?;
            whole.write(&part);
            visit(&part)?;
        }
        if Stamp::of(self.path).as_ref() != Some(&self.stamp) {
            bail!("{} was written while it was read", self.path.display());
        }
        Ok(format!("{} {:032x}", self.hash_of_start, whole.finish_128()))
    }

    fn offsets(&self) -> impl Iterator<Item = usize> {
        (0..self.stamp.size).step_by(PART_BYTES)
    }

    fn read_part(&self, offset: usize, part: &mut Vec<u8>) -> Result<()> {
        part.resize(PART_BYTES.min(self.stamp.size - offset), 0);
        Ok(self.file.read_exact_at(part, offset as u64)?)
    }
}
