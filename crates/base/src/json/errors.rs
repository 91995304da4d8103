//! Says where JSON is wrong, without quoting it.

use std::io;

use serde_json::error::Category;

use crate::error::Error;
use crate::wording::LineColumn;
use crate::{error, limits, secret};

pub fn too_deep() -> Error {
    error!("the JSON nests deeper than the limit of {} levels", limits::NESTING; "flatten the value")
}

pub(super) fn cut_off(at: LineColumn) -> Error {
    error!("the JSON is cut off at {at}"; "restore it from a backup, or wait for its writer to finish")
}

pub(super) fn invalid(what_and_where: &str) -> Error {
    error!("invalid JSON: {what_and_where}"; "fix the file at that place, or restore it from a backup")
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        match error.classify() {
            Category::Io => io::Error::from(error).into(),
            Category::Eof => cut_off(LineColumn {
                line: error.line(),
                column: error.column(),
            })
            .caused_by(error),
            Category::Syntax | Category::Data => invalid(&secret::without_values(&error.to_string())).caused_by(error),
        }
    }
}
