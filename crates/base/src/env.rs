//! The environment that tfleet runs in.

use std::path::{Path, PathBuf};

/// An environment variable, where an empty one counts as unset, as it does for Terraform.
pub fn var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The first of several variables that is set.
pub fn first(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| var(name))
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
