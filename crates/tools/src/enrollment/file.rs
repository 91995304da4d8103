//! The files of a release, on their way to a server.

use serde_json::{Value, json};
use tfleet_base::digest;

/// One of the project's.
pub struct File {
    pub content: Vec<u8>,
    pub is_program: bool,
}

impl File {
    pub fn digest_of<'a>(files: impl Iterator<Item = (&'a String, &'a Self)>) -> String {
        let line = |(path, file): (&String, &Self)| {
            format!("{path:?} {} {}\n", digest::fingerprint(&file.content), file.is_program)
        };
        digest::fingerprint(String::from_iter(files.map(line)))
    }

    /// A list of files for the server, and their content. `code` is `None` if the server has it. The release's `own`
    /// files are in pieces, to spare a copy.
    pub fn to_send<'a>(
        code_digest: &str,
        code: Option<impl Iterator<Item = (&'a String, &'a Self)>>,
        own: impl Iterator<Item = (&'a str, Vec<&'a [u8]>)>,
    ) -> (Value, Vec<&'a [u8]>) {
        let mut content = Vec::new();
        let mut list = |path: &str, pieces: Vec<&'a [u8]>, is_program: bool| {
            let size: usize = pieces.iter().map(|piece| piece.len()).sum();
            content.extend(pieces);
            json!({"path": path, "size": size, "is_program": is_program})
        };
        let code_files = code
            .map(|files| Vec::from_iter(files.map(|(path, file)| list(path, vec![&file.content], file.is_program))));
        let files = Vec::from_iter(own.map(|(path, pieces)| list(path, pieces, false)));
        (
            json!({"code": code_digest, "code_files": code_files, "files": files}),
            content,
        )
    }
}
