//! What tfleet reads from Terraform's own files without running it.

mod backend_block;
mod cli_config;
mod folder;
mod folder_settings;
mod local_files;
mod parse;
mod variables;

use std::path::{Path, PathBuf};

use hcl::eval::Context;
use serde_json::Value;
use tfleet_base::error::{At, Result};
use tfleet_base::files::paths;
use tfleet_base::{files, json, limits};

pub use self::backend_block::BackendBlock;
pub use self::cli_config::{Flavour, cli_config};
pub use self::folder::{Assignment, Folder};
pub use self::local_files::{CONTENT_KEYS, LOCAL_FILE_TYPES, local_files, without_dots};
pub use self::parse::{is_literal, parse, parse_code, parse_hcl, read, read_code, single};
pub use self::variables::{
    assigned, assigned_by_arguments, declarations, loads_by_itself, needs_variables_after_plan, variables,
};
use crate::layout;

/// A module's files, in the order that Terraform merges them.
pub fn module_files(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut names = file_names(dir)?;
    names.retain(|name| layout::is_code_file(name));
    // OpenTofu reads `x.tofu` instead of `x.tf`.
    let for_tofu = names.iter().filter(|name| name.contains(".tofu"));
    let shadowed: Vec<String> = for_tofu.map(|name| name.replace(".tofu", ".tf")).collect();
    names.retain(|name| !shadowed.contains(name));
    names.sort_by_key(|name| name.starts_with("override.") || name.contains("_override."));
    Ok(names.into_iter().map(|name| dir.join(name)).collect())
}

/// Sorted, and without any that is not UTF-8.
fn file_names(dir: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs_err::read_dir(dir)? {
        if let Ok(name) = entry?.file_name().into_string() {
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}

pub fn has_module_files(dir: &Path) -> Result<bool> {
    Ok(!module_files(dir)?.is_empty())
}

/// Whether there is anything in the folder to apply.
pub fn has_code(dir: &Path) -> Result<bool> {
    Ok(has_module_files(dir)? || layout::is_unit(dir))
}

/// The folders in the same repository that a module calls, or that a Terragrunt unit takes its code from.
pub fn local_modules(dir: &Path) -> Vec<PathBuf> {
    let mut sources = Vec::new();
    for file in module_files(dir)
        .unwrap_or_default()
        .into_iter()
        .chain(layout::unit_file(dir))
    {
        // Terraform and Terragrunt judge code that we cannot parse.
        let tree = read_code(&file).unwrap_or_default();
        let blocks = json::members(&tree["module"])
            .map(|(_, call)| call)
            .chain([&tree["terraform"]]);
        sources.extend(blocks.filter_map(|block| single(block)["source"].as_str().map(str::to_owned)));
    }
    let folder = |source: &String| match source.strip_prefix("${get_repo_root()}/") {
        Some(rest) => Some(paths::repository_of(&paths::resolved(dir))?.join(rest)),
        None => Some(dir.join(source.trim_start_matches("${get_terragrunt_dir()}/"))),
    };
    sources
        .iter()
        .filter_map(folder)
        .filter(|it| it.is_dir())
        .map(|it| paths::resolved(&it))
        .collect()
}

/// The content of the `terraform` blocks, from the files that open one of the blocks in `wanted`.
/// The other files are not parsed, which is faster, and an error in one of them does not hide the fleet.
pub fn terraform_blocks(dir: &Path, wanted: &[&str], variables: &Context) -> Result<Vec<Value>> {
    let mut blocks = Vec::new();
    for file in module_files(dir)? {
        let source = files::read_text(&file, limits::CONFIG_BYTES)?;
        if !source.contains("terraform") || !wanted.iter().any(|keyword| may_open_block(&source, keyword)) {
            continue;
        }
        let tree = parse_code(&source, variables).at(file.display())?;
        if let Some(block) = tree.get("terraform") {
            blocks.push(single(block).clone());
        }
    }
    Ok(blocks)
}

/// The content of OpenTofu's `encryption` blocks, in the order that it merges them.
pub fn encryption_blocks(dir: &Path, variables: &Context) -> Result<Vec<Value>> {
    let blocks = terraform_blocks(dir, &["encryption"], variables)?;
    let found = blocks.iter().filter_map(|block| block.get("encryption"));
    Ok(found.map(|encryption| single(encryption).clone()).collect())
}

/// Whether the keyword occurs other than as part of a name such as `var.backend` or `cloud_init`.
fn may_open_block(source: &str, keyword: &str) -> bool {
    source.match_indices(keyword).any(|(at, _)| {
        let after = source[at + keyword.len()..].trim_start_matches(['"', ' ', '\t']);
        source[..at].ends_with([' ', '\t', '\n', '{', '"']) && after.starts_with(|c| c != '_' && c != '.')
    })
}
