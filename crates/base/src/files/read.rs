//! Files and streams into text, within a limit on their size.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use crate::error::{At, Result};
use crate::wording::LineColumn;
use crate::{bail, limits};

/// Reads a whole file, refusing one of more than `limit` bytes before reading it.
pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let file = fs_err::File::open(path)?;
    let size = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
    read_stream(file.into_parts().0, size, limit).at(path.display())
}

/// Reads a stream that is expected to hold `size` bytes and may hold at most `limit`.
pub fn read_stream(mut stream: impl Read, size: usize, limit: usize) -> Result<Vec<u8>> {
    const SMALLEST_BUFFER: usize = 4096;
    if size > limit {
        return Err(limits::too_large(limit));
    }
    let mut bytes = Vec::new();
    // One byte more than expected shows that the stream has ended, without a second allocation.
    let mut capacity = SMALLEST_BUFFER.max(size + 1);
    loop {
        // The buffer never grows past the limit, so that a refusal needs no more memory than the largest input.
        let room = capacity.min(limit + 1) - bytes.len();
        bytes.reserve_exact(room);
        let received = stream.by_ref().take(room as u64).read_to_end(&mut bytes)?;
        if received < room {
            return Ok(bytes);
        }
        if bytes.len() > limit {
            return Err(limits::too_large(limit));
        }
        capacity *= 2;
    }
}

/// Reads UTF-8, or UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 without its mark is valid UTF-8, with a zero beside each letter.
    let starts_with_zeros = text.bytes().take(4).any(|byte| byte == 0);
    if is_malformed || starts_with_zeros {
        let line = LineColumn::of(&text, text.find(['\u{fffd}', '\0']).unwrap_or(0)).line;
        bail!("line {line} is not {} text", encoding.name();
            "save the file as UTF-8, or as UTF-16 with a byte order mark");
    }
    Ok(text)
}

pub fn read_text(path: &Path, limit: usize) -> Result<String> {
    let bytes = read(path, limit)?;
    Ok(decode(&bytes).at(path.display())?.into_owned())
}

/// The same for a file that may not exist yet.
pub fn read_text_or_empty(path: &Path, limit: usize) -> Result<String> {
    if path.exists() {
        read_text(path, limit)
    } else {
        Ok(String::new())
    }
}
