//! The environment that tfleet runs in. Its variables are read here and nowhere else, which `clippy.toml` sees to.
#![expect(clippy::disallowed_methods)]

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// An environment variable, where an empty one counts as unset, as it does for Terraform.
pub fn var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The first of several variables that is set.
pub fn first(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| var(name))
}

/// All the variables in their order, with `U+FFFD` for what is no UTF-8.
pub fn all() -> impl Iterator<Item = (String, String)> {
    let text = |it: OsString| it.to_string_lossy().into_owned();
    std::env::vars_os().map(move |(name, value)| (text(name), text(value)))
}

pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// The program that the adapters and the providers' launchers run.
pub fn tfleet_program() -> String {
    var("TFLEET_BIN").unwrap_or_else(|| "tfleet".to_owned())
}
