//! Which files make up an inventory: those that Ansible reads in a folder, and those that Terraform will write there.

use std::path::{Path, PathBuf};

use fancy_regex::Regex;
use tfleet_base::files::paths;
use tfleet_config::tfcode::{self, Folder};
use tfleet_config::{Project, Source, layout};

use super::cloud_terraform;
use crate::ansible::config_dump::ConfigDump;
use crate::ansible::config_file::ConfigFile;

const ENDINGS: [&str; 4] = ["ini", "yml", "yaml", "json"];
const TEMPLATE_ENDINGS: [&str; 6] = ["j2", "jinja", "tpl", "tftpl", "tmpl", "template"];

/// What Ansible passes over in a folder of inventories. That depends on its version and its settings.
pub struct Ignored {
    endings: Vec<String>,
    patterns: Vec<Regex>,
    /// The settings do not say so, and so nobody may have meant it.
    pub is_default: bool,
}

impl Ignored {
    pub fn new(asked: Option<&ConfigDump>, config: &ConfigFile) -> Self {
        let setting = |name: &str, key: &str| {
            let written = [
                config.list("defaults", &format!("inventory_{key}")),
                config.list("inventory", key),
            ]
            .concat();
            (
                written.is_empty(),
                asked.map_or(written, |settings| settings.list(name)),
            )
        };
        let (has_usual_endings, endings) = setting("INVENTORY_IGNORE_EXTS", "ignore_extensions");
        let (has_no_patterns, patterns) = setting("INVENTORY_IGNORE_PATTERNS", "ignore_patterns");
        Self {
            endings,
            patterns: patterns.iter().filter_map(|it| Regex::new(it).ok()).collect(),
            is_default: has_usual_endings && has_no_patterns,
        }
    }

    /// `file` is from the folder.
    pub fn covers(&self, file: &Path) -> bool {
        file.iter().map(|step| step.to_string_lossy()).any(|name| {
            self.endings.iter().any(|ending| name.ends_with(ending))
                || self.patterns.iter().any(|it| it.is_match(&*name).unwrap_or(false))
        })
    }
}

pub fn is_template(file: &Path) -> bool {
    file.extension()
        .is_some_and(|it| TEMPLATE_ENDINGS.iter().any(|ending| it == *ending))
}

/// For one that Terraform writes into a folder of inventories. `file` is from that folder.
pub fn may_be_inventory(file: &Path) -> bool {
    let text = file.to_string_lossy().to_lowercase();
    let is_other = ["_vars", "ssh", "key", "known_", "config", "*"]
        .iter()
        .any(|word| text.contains(word));
    !is_other
        && file
            .extension()
            .is_none_or(|it| ENDINGS.iter().any(|ending| it == *ending))
}

/// For one that Terraform writes, and that nothing lists. A `hosts` elsewhere may be meant for `/etc`.
pub fn is_named_like_inventory(file: &Path, ansible_dir: &Path) -> bool {
    let name = file.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_hosts = name == "hosts" && (file.starts_with(ansible_dir) || file.extension().is_some());
    let is_in_inventory = file
        .parent()
        .is_some_and(|it| it.ends_with("inventory") || it.ends_with("inventories"));
    let plain = if file.extension().is_some_and(|it| it == "cfg") {
        file.with_extension("")
    } else {
        file.to_owned()
    };
    (name.contains("inventory") || is_hosts || is_in_inventory) && !file.starts_with("..") && may_be_inventory(&plain)
}

/// Whether the fleet stands in for an inventory, or for a part of it.
pub fn is_replaced(project: &Project, inventory: &Path) -> bool {
    let folders = project.sources().iter().filter_map(Source::terraform_folder);
    let is_written = folders.flat_map(|dir| tfcode::local_files(&Folder::plain(dir))).count() > 0
        && project
            .sources()
            .iter()
            .filter_map(Source::path)
            .any(|source| !source.is_dir() && paths::resolved(source).starts_with(paths::resolved(inventory)));
    let files = layout::inventory_files(inventory).into_iter();
    is_written
        || files
            .chain([inventory.to_owned()])
            .any(|file: PathBuf| cloud_terraform::is_its_file(&file))
}
