//! Which of a repository's inventories become sources, and which `ansible.cfg` then lists.
//!
//! A static one stays in that list, since the `group_vars` beside it count only while it does.

use std::path::{Path, PathBuf};

use serde_json::json;
use tfleet_base::error::Result;
use tfleet_base::files::{NewContent, paths};
use tfleet_base::glob::Glob;
use tfleet_base::{env, files, limits, shell};
use tfleet_config::{ENVIRONMENT_VARIABLE, layout};
use tfleet_inventory::declare::file;

use super::cloud_terraform;
use super::inventory_files::{Ignored, is_named_like_inventory, is_template, may_be_inventory};
use crate::ansible::config_dump::ConfigDump;
use crate::ansible::config_file::ConfigFile;
use crate::ansible::folder::{CONFIG_FILE, NO_INVENTORY, SCRIPT, STAND_IN};
use crate::ansible::is_yaml;
use crate::tool::repository::{
    Adoption, FoundSource, Repository, as_setting, environment_of, folder_of, is_sample, is_usual_environment,
};

const USUAL: [&str; 10] = [
    "inventory",
    "inventories",
    "hosts",
    "inventory.ini",
    "inventory.yml",
    "inventory.yaml",
    "hosts.ini",
    "hosts.yml",
    "hosts.yaml",
    "environments",
];
const VARS_FOLDERS: [&str; 2] = ["group_vars", "host_vars"];
const STAND_IN_TEXT: &str =
    "# tfleet serves the hosts. ansible.cfg lists this file so that the vars beside it count.\n";

/// Turns the files of the cloud.terraform collection into sources and settings.
pub fn adopt_plugins(repository: &Repository, dir: &Path, adoption: &mut Adoption) -> Result<()> {
    let is_plugins = |file: &PathBuf| is_yaml(file) && cloud_terraform::is_its_file(&repository.root.join(file));
    let mut found: Vec<PathBuf> = repository.given.iter().map(PathBuf::from).filter(is_plugins).collect();
    adoption.taken = found.iter().map(|file| as_setting(file)).collect();
    if repository.given.is_empty() {
        let listed = listed(repository, dir)?;
        found = repository
            .files
            .iter()
            .filter(|file| file.starts_with(dir) && is_plugins(file))
            .cloned()
            .collect();
        if found
            .iter()
            .any(|file| listed.iter().any(|entry| file.starts_with(entry)))
        {
            found.retain(|file| {
                listed.iter().any(|entry| file.starts_with(entry))
                    || environment_of(file, &repository.environments).is_some()
            });
        } else if found
            .iter()
            .any(|file| environment_of(file, &repository.environments).is_none())
        {
            found =
                Vec::from_iter(repository.choose("Which inventory of cloud.terraform is in use?", &found, "--from")?);
        }
    }
    for file in found {
        repository.found("an inventory of cloud.terraform", &file);
        cloud_terraform::carry_over(repository, dir, &file, adoption)?;
        adoption.is_in_use = true;
    }
    Ok(())
}

/// Every path is from the root.
pub struct Inventories<'a> {
    repository: &'a Repository<'a>,
    dir: &'a Path,
    ignored: Ignored,
    /// The files that Terraform writes. One may have a `*`.
    written: Vec<PathBuf>,
}

impl<'a> Inventories<'a> {
    pub fn new(repository: &'a Repository, dir: &'a Path, settings: Option<&ConfigDump>) -> Result<Self> {
        Ok(Self {
            repository,
            dir,
            ignored: Ignored::new(settings, &ConfigFile::new(config_text(repository, dir)?.1)),
            written: Vec::new(),
        })
    }

    /// `playbook_of` gives that of an environment.
    pub fn adopt(mut self, playbook_of: &dyn Fn(&str) -> Option<String>, adoption: &mut Adoption) -> Result<()> {
        let repository = self.repository;
        if !adoption.sources.iter().any(|source| source.is_state) {
            self.written = repository.written_by_terraform()?;
        }
        let listed = listed(repository, self.dir)?;
        let entries = self.entries(&listed)?;
        for entry in &entries {
            for from in self.sources_in(entry) {
                let what = if self.is_written(&from) {
                    "an inventory that Terraform writes"
                } else {
                    "an inventory"
                };
                repository.found(what, &from);
                adoption.sources.push(FoundSource {
                    from: as_setting(&from),
                    environment: self.environment(entry).cloned(),
                    is_state: false,
                });
            }
        }
        let list = self.new_list(playbook_of, &entries, adoption);
        if list != Vec::from_iter(listed.iter().map(|entry| self.as_listed(entry))) {
            let (path, text) = config_text(repository, self.dir)?;
            let mut config = ConfigFile::new(text.replace("\r\n", "\n"));
            config.set("defaults", "inventory", &list.join(", "));
            let text = files::with_line_ends_of(&text, &config.into_text());
            adoption.files.push(NewContent::public(path, text));
        }
        Ok(())
    }

    /// The inventories that are in use.
    fn entries(&self, listed: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut entries: Vec<PathBuf> = listed.iter().flat_map(|entry| self.split(entry)).collect();
        let mut unlisted = self.usual();
        unlisted.retain(|entry| !entries.iter().any(|it| entry.starts_with(it) || it.starts_with(entry)));
        for list in [&mut entries, &mut unlisted] {
            for entry in list.extract_if(.., |entry| self.is_for_other_environment(entry)) {
                log::info!(
                    "{} is for an environment without Terraform code, and is left out",
                    entry.display()
                );
            }
        }
        let (own, mut shared): (Vec<_>, Vec<_>) = unlisted.into_iter().partition(|it| self.environment(it).is_some());
        entries.extend(own);
        let is_answered = self.repository.chooser.answers.contains_key("--inventory");
        let has_written = |entry: &PathBuf| self.files_of(entry).iter().any(|file| self.is_written(file));
        if shared.iter().any(has_written) && !entries.iter().any(has_written) {
            shared.retain(has_written);
        } else if !listed.is_empty() && !is_answered {
            return Ok(entries);
        }
        entries.extend(
            self.repository
                .choose("Which inventory lists further hosts?", &shared, "--inventory")?,
        );
        Ok(entries)
    }

    fn usual(&self) -> Vec<PathBuf> {
        let is_usual = |name: &String| {
            let environments = &self.repository.environments;
            USUAL.contains(&name.as_str())
                || !name.contains('.') && environment_of(Path::new(name), environments).is_some()
        };
        let names = paths::names_in(&self.absolute(self.dir)).into_iter().filter(is_usual);
        let mut found = Vec::from_iter(names.flat_map(|name| self.inventories_in(&self.dir.join(name))));
        for file in self
            .written
            .iter()
            .filter(|file| is_named_like_inventory(file, self.dir))
        {
            if !found.iter().any(|entry| file.starts_with(entry)) {
                found.push(file.clone());
            }
        }
        found
    }

    /// For a path that nothing lists, and that may hold more than inventories.
    fn inventories_in(&self, entry: &Path) -> Vec<PathBuf> {
        let folder = self.absolute(entry);
        if is_sample(entry.strip_prefix(self.dir).unwrap_or(entry)) || is_template(entry) {
            return Vec::new();
        }
        if !folder.is_dir() {
            return vec![entry.to_owned()];
        }
        let all = Vec::from_iter(
            layout::inventory_files(&folder)
                .iter()
                .map(|it| self.repository.way_to(it)),
        );
        let own = Vec::from_iter(all.iter().filter(|file| folder_of(file) == entry));
        let inner = paths::names_in(&folder).into_iter().map(|name| entry.join(name));
        let inner = Vec::from_iter(
            inner.filter(|it| self.absolute(it).is_dir() && all.iter().any(|file| file.starts_with(it))),
        );
        if let Some(inventory) = inner
            .iter()
            .find(|it| it.ends_with("inventory") || it.ends_with("inventories"))
        {
            return self.inventories_in(inventory);
        }
        if own.is_empty() && !self.has_vars(entry) {
            return inner.iter().flat_map(|it| self.inventories_in(it)).collect();
        }
        let is_whole = layout::is_inventory_folder(&folder) && !all.iter().any(|it| is_template(it) || is_sample(it));
        if is_whole && self.files_of(entry).iter().any(|file| all.contains(file)) {
            return self.split(entry);
        }
        let is_meant =
            |file: &&PathBuf| self.ignored.is_default || !self.ignored.covers(file.strip_prefix(entry).unwrap_or(file));
        let is_among_code = layout::is_terraform_folder(&folder);
        let has_usual_name = |file: &&PathBuf| !is_among_code || USUAL.iter().any(|name| file.ends_with(name));
        let files = own.into_iter().filter(is_meant).filter(has_usual_name);
        let files = files.filter(|file| may_be_inventory(file.strip_prefix(entry).unwrap_or(file)));
        files.flat_map(|file| self.inventories_in(file)).collect()
    }

    /// A folder that holds the inventories of several environments is not one inventory.
    fn split(&self, entry: &Path) -> Vec<PathBuf> {
        let first_step = |file: &PathBuf| Some(entry.join(file.strip_prefix(entry).ok()?.iter().next()?));
        let mut parts = Vec::from_iter(self.files_of(entry).iter().filter_map(first_step));
        parts.dedup();
        let names_environment = |part: &PathBuf| {
            let name = Path::new(part.file_name().unwrap_or_default());
            environment_of(name, &self.repository.environments).is_some()
                || name
                    .file_stem()
                    .is_some_and(|stem| is_usual_environment(&stem.to_string_lossy()))
        };
        let is_for_environments = !self.repository.environments.is_empty() || entry.ends_with("inventories");
        if is_for_environments && parts.iter().any(names_environment) {
            parts
        } else {
            vec![entry.to_owned()]
        }
    }

    /// Those that Ansible reads for an entry, once Terraform has written its own.
    fn files_of(&self, entry: &Path) -> Vec<PathBuf> {
        let is_inside = |file: &&PathBuf| {
            file.strip_prefix(entry)
                .is_ok_and(|it| *file != entry && may_be_inventory(it))
        };
        let mut files = Vec::from_iter(self.written.iter().filter(is_inside).cloned());
        if files.is_empty() && !self.absolute(entry).is_dir() {
            return vec![entry.to_owned()];
        }
        let present = layout::inventory_files(&self.absolute(entry))
            .into_iter()
            .filter(|file| file.exists());
        files.extend(present.filter_map(|file| Some(entry.join(file.strip_prefix(self.absolute(entry)).ok()?))));
        files.retain(|file| !self.ignored.covers(file.strip_prefix(entry).unwrap_or(file)));
        files.sort();
        files.dedup();
        files
    }

    /// A name that is wholly unknown stands for no file that git has.
    fn is_written(&self, file: &Path) -> bool {
        self.written.iter().any(|name| {
            let may_match = !name.ends_with("*") && Glob::new(&name.to_string_lossy()).matches(&file.to_string_lossy());
            name == file || may_match && !self.repository.is_tracked(file)
        })
    }

    /// The entry if tfleet reads it just as Ansible does, and else those of its files that tfleet can read.
    fn sources_in(&self, entry: &Path) -> Vec<PathBuf> {
        let (path, files) = (self.absolute(entry), self.files_of(entry));
        if entry.is_absolute() || entry.starts_with("..") || entry.starts_with("~") {
            return Vec::new();
        }
        let is_plain = |file: &PathBuf| !self.is_written(file) && !is_template(file);
        if path.is_dir()
            && !files.is_empty()
            && files.len() == layout::inventory_files(&path).len()
            && files.iter().all(is_plain)
            && file::read_folder(&path, &as_setting(entry).into()).is_ok()
        {
            return vec![entry.to_owned()];
        }
        files
            .into_iter()
            .filter(|file| self.is_written(file) || self.is_readable(file))
            .collect()
    }

    fn is_readable(&self, file: &Path) -> bool {
        let path = self.absolute(file);
        if !path.exists() || is_template(file) || cloud_terraform::is_its_file(&path) {
            return false;
        }
        let text = files::read_text(&path, limits::DOCUMENT_BYTES);
        let read = text.and_then(|text| file::read(&text, &as_setting(file).into()));
        read.inspect_err(|error| log::info!("{}, so only Ansible sees its hosts", error.message))
            .is_ok()
    }

    fn environment(&self, entry: &Path) -> Option<&'a String> {
        environment_of(
            entry.strip_prefix(self.dir).unwrap_or(entry),
            &self.repository.environments,
        )
    }

    /// Taken for one that serves all, it would put its hosts into every environment.
    fn is_for_other_environment(&self, entry: &Path) -> bool {
        let path = entry.strip_prefix(self.dir).unwrap_or(entry).to_string_lossy();
        let names_one = path.split(['/', '.', '-', '_']).any(is_usual_environment);
        names_one && !self.repository.environments.is_empty() && self.environment(entry).is_none()
    }

    /// The list for `ansible.cfg`, in which no environment's inventory stands for all.
    fn new_list(
        &self,
        playbook_of: &dyn Fn(&str) -> Option<String>,
        entries: &[PathBuf],
        adoption: &mut Adoption,
    ) -> Vec<String> {
        let environments = &self.repository.environments;
        let (mut shared, mut own) = (Vec::new(), Vec::new());
        for entry in entries {
            let names = self
                .left_to_ansible(entry, adoption)
                .into_iter()
                .map(|part| self.as_listed(&part));
            match self.environment(entry).filter(|_| environments.len() > 1) {
                Some(environment) => own.extend(names.map(|name| (environment, name))),
                None => shared.extend(names),
            }
        }
        // Ansible expands variables in this setting.
        let pattern =
            |(name, path): &(&String, String)| path.replace(name.as_str(), &format!("${{{ENVIRONMENT_VARIABLE}}}"));
        let mut patterns: Vec<String> = own.iter().map(pattern).collect();
        patterns.sort();
        patterns.dedup();
        if patterns.len() * environments.len() == own.len() && patterns.iter().all(|it| it.contains('$')) {
            return [shared, patterns].concat();
        }
        log::warn!("the inventories are not named as the environments are, so {CONFIG_FILE} can list none of them");
        for (name, playbook) in environments.iter().filter_map(|name| Some((name, playbook_of(name)?))) {
            let of_environment = own
                .iter()
                .filter(|(owner, _)| *owner == name)
                .map(|(_, path)| path.as_str());
            let inventories = shared.iter().map(String::as_str).chain(of_environment).chain([SCRIPT]);
            let arguments: Vec<&str> = inventories.flat_map(|path| ["-i", path]).chain([&*playbook]).collect();
            let by_hand = Vec::from_iter(arguments.iter().map(|word| shell::quote_for_reading(word))).join(" ");
            log::info!("by hand, run `{ENVIRONMENT_VARIABLE}={name} ansible-playbook {by_hand}`");
            adoption.settings["environments"][name]["steps"] = json!([{"ansible": arguments}]);
        }
        if shared.is_empty() {
            return vec![NO_INVENTORY.to_owned()];
        }
        shared
    }

    /// tfleet stands in for cloud.terraform and for a file that Terraform writes, which would list each machine again.
    fn left_to_ansible(&self, entry: &Path, adoption: &mut Adoption) -> Vec<PathBuf> {
        let all = self.files_of(entry);
        let is_replaced = |file: &PathBuf| self.is_written(file) || cloud_terraform::is_its_file(&self.absolute(file));
        if !all.iter().any(is_replaced) {
            return vec![entry.to_owned()];
        }
        let folder = if all == [entry] { folder_of(entry) } else { entry };
        let mut files = Vec::from_iter(all.into_iter().filter(|file| !is_replaced(file)));
        if self.has_vars(folder) && folder != self.dir && !files.iter().any(|file| folder_of(file) == folder) {
            let path = paths::way(Path::new("."), &self.absolute(&folder.join(STAND_IN)));
            adoption.files.push(NewContent::public(path, STAND_IN_TEXT));
            files.push(folder.join(STAND_IN));
        }
        files
    }

    fn has_vars(&self, folder: &Path) -> bool {
        VARS_FOLDERS
            .iter()
            .map(|name| folder.join(name))
            .any(|vars| self.absolute(&vars).exists() || self.written.iter().any(|file| file.starts_with(&vars)))
    }

    fn absolute(&self, path: &Path) -> PathBuf {
        self.repository.root.join(path)
    }

    fn as_listed(&self, entry: &Path) -> String {
        if entry.is_absolute() || entry.starts_with("~") {
            return as_setting(entry);
        }
        as_setting(&paths::way(&self.absolute(self.dir), &self.absolute(entry)))
    }
}

fn config_text(repository: &Repository, dir: &Path) -> Result<(PathBuf, String)> {
    let path = paths::way(Path::new("."), &repository.root.join(dir).join(CONFIG_FILE));
    let text = files::read_text_or_empty(&path, limits::CONFIG_BYTES)?;
    Ok((path, text))
}

/// Those that `ansible.cfg` names, from the root.
fn listed(repository: &Repository, dir: &Path) -> Result<Vec<PathBuf>> {
    let config = ConfigFile::new(config_text(repository, dir)?.1);
    let names = config.list("defaults", "inventory");
    let names = names.iter().map(String::as_str);
    let names = names.filter(|name| !name.ends_with(SCRIPT) && *name != NO_INVENTORY);
    let from_root = |name: &str| match env::expand_home(Path::new(name)) {
        path if path.is_absolute() => PathBuf::from(name),
        path => repository.way_to(&dir.join(path)),
    };
    Ok(names.map(from_root).collect())
}
