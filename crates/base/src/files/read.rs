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
    if size > limit {
        return Err(limits::too_large(limit).at(path.display()));
    }
    read_into(
        Vec::with_capacity(size.max(limits::first_capacity(limit)) + 1),
        file.into_parts().0,
        limit,
    )
    .at(path.display())
}

/// Reads a stream that may hold at most `limit` bytes.
pub fn read_stream(stream: impl Read, limit: usize) -> Result<Vec<u8>> {
    read_into(Vec::with_capacity(limits::first_capacity(limit)), stream, limit)
}

fn read_into(mut bytes: Vec<u8>, stream: impl Read, limit: usize) -> Result<Vec<u8>> {
    if stream.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(limits::too_large(limit));
    }
    Ok(bytes)
}

/// Reads UTF-8, or UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let line = LineColumn::of(&text, text.find('\u{fffd}').unwrap_or(0)).line;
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
