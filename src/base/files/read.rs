//! Files and streams into text, within a limit on their size.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use crate::base::error::{At, Result, bail};
use crate::base::limits;
use crate::base::wording::position;

/// Reads a whole file, refusing one of more than `limit` bytes before reading it.
pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let file = fs_err::File::open(path)?;
    let size = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
    read_stream(file.into_parts().0, size, limit).at(path.display())
}

/// Reads a stream that is expected to hold `size` bytes and may hold at most `limit`.
pub fn read_stream(mut stream: impl Read, size: usize, limit: usize) -> Result<Vec<u8>> {
    if size > limit {
        return Err(limits::too_large(limit));
    }
    let mut bytes = Vec::new();
    // The buffer never grows past the limit, so that a refusal needs no more memory than the largest input.
    loop {
        let room = (size + 1).max(2 * bytes.len()).max(4096).min(limit + 1) - bytes.len();
        bytes.reserve_exact(room);
        if stream.by_ref().take(room as u64).read_to_end(&mut bytes)? < room {
            return Ok(bytes);
        }
        if bytes.len() > limit {
            return Err(limits::too_large(limit));
        }
    }
}

/// Reads UTF-8, or UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    let start = &text.as_bytes()[..text.len().min(4)];
    if malformed || start.contains(&0) {
        let (line, _) = position(&text, text.find(['\u{fffd}', '\0']).unwrap_or(0));
        bail!("line {line} is not {} text", encoding.name();
            "save the file as UTF-8, or as UTF-16 with a byte order mark");
    }
    Ok(text)
}

pub fn read_text(path: &Path, limit: usize) -> Result<String> {
    Ok(decode(&read(path, limit)?).at(path.display())?.into_owned())
}
