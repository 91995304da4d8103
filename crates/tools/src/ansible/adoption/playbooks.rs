//! A repository's playbooks: the folder that they run in, and the one that configures the hosts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::yaml::python;
use tfleet_base::{files, json, limits};
use tfleet_config::tfcode;

use crate::ansible::folder::{CONFIG_FILE, USUAL_PLAYBOOKS};
use crate::ansible::is_yaml;
use crate::ansible::plays::imported_by;
use crate::tool::repository::{Repository, environment_of, folder_of, in_real_use};

const HOLDERS_OF_PLAYBOOKS: [&str; 3] = ["playbooks", "playbook", "plays"];
const PLAYBOOK_FOLDERS: [&str; 4] = ["", "playbooks", "ansible", "ansible/playbooks"];
/// Words in the names of playbooks that are run now and then, and not to configure.
const CHORES: &str = "backup check clean cleanup debug delete destroy facts info migrate patch ping reboot recover \
    remove reset restart restore rollback scale shutdown status stop teardown test uninstall update upgrade uptime \
    validate verify whoami";

/// By their paths from the root.
pub struct Playbooks<'a> {
    repository: &'a Repository<'a>,
    plays: BTreeMap<&'a Path, Value>,
}

/// From the root.
#[derive(Default)]
pub struct Chosen {
    pub usual: Option<PathBuf>,
    pub by_environment: BTreeMap<String, PathBuf>,
}

impl<'a> Playbooks<'a> {
    pub fn find(repository: &'a Repository) -> Self {
        let files = repository.files.iter().filter(|file| is_yaml(file));
        let plays = files.filter_map(|file| Some((file.as_path(), plays_in(&repository.root.join(file))?)));
        Self {
            repository,
            plays: plays.collect(),
        }
    }

    /// The one with `ansible.cfg`, else the one with the playbooks.
    pub fn folder(&self) -> Result<Option<PathBuf>> {
        let mut folders = self.repository.folders_with(CONFIG_FILE);
        if folders.is_empty() {
            folders.extend(self.plays.keys().map(|file| home_of(file).to_owned()));
        }
        self.repository
            .choose_folder("Which folder does Ansible run in?", folders, "--ansible-dir")
    }

    pub fn choose(&self, dir: &Path) -> Result<Chosen> {
        let mut found = in_real_use(Vec::from_iter(
            self.plays.keys().filter(|it| it.starts_with(dir)).map(PathBuf::from),
        ));
        narrow(&mut found, |file| {
            PLAYBOOK_FOLDERS.iter().any(|name| folder_of(file) == dir.join(name))
        });
        let names = USUAL_PLAYBOOKS.into_iter().chain(["main.yml", "main.yaml"]);
        for name in names {
            if narrow(&mut found, |file| file.ends_with(name)) {
                let depth = found.iter().map(|file| file.iter().count()).min();
                narrow(&mut found, |file| Some(file.iter().count()) == depth);
            }
        }
        let by_environment = self.by_environment(&found, dir);
        if by_environment.len() > 1 && !self.repository.chooser.answers.contains_key("--playbook") {
            return Ok(Chosen {
                usual: None,
                by_environment,
            });
        }
        let imported = Vec::from_iter(
            self.plays
                .iter()
                .flat_map(|(file, plays)| json::items(plays).iter().filter_map(|entry| imported_by(entry, file))),
        );
        narrow(&mut found, |file| !imported.iter().any(|it| it == file));
        narrow(&mut found, |file| !is_chore(file));
        let code = self.terraform_code();
        narrow(&mut found, |file| {
            code.contains(&*file.file_name().unwrap_or_default().to_string_lossy())
        });
        Ok(Chosen {
            usual: self
                .repository
                .choose("Which playbook configures the hosts?", &found, "--playbook")?,
            ..Chosen::default()
        })
    }

    /// Those that are named for one environment each.
    fn by_environment(&self, found: &[PathBuf], dir: &Path) -> BTreeMap<String, PathBuf> {
        let environments = &self.repository.environments;
        let mut by_environment = BTreeMap::new();
        for name in environments {
            let is_its =
                |file: &&PathBuf| environment_of(file.strip_prefix(dir).unwrap_or(file), environments) == Some(name);
            if let [only] = Vec::from_iter(found.iter().filter(is_its))[..] {
                by_environment.insert(name.clone(), only.clone());
            }
        }
        by_environment
    }

    /// A provisioner may name the playbook.
    fn terraform_code(&self) -> String {
        let modules = self.repository.modules.iter();
        let files = modules.flat_map(|it| tfcode::module_files(&self.repository.root.join(it)).unwrap_or_default());
        String::from_iter(files.filter_map(|file| files::read_text(&file, limits::CONFIG_BYTES).ok()))
    }
}

/// Keeps those that pass, unless none does. Says whether any did.
fn narrow(found: &mut Vec<PathBuf>, passes: impl Fn(&Path) -> bool) -> bool {
    let has_any = found.iter().any(|file| passes(file));
    found.retain(|file| !has_any || passes(file));
    has_any
}

fn plays_in(file: &Path) -> Option<Value> {
    let text = files::read_text(file, limits::CONFIG_BYTES).ok()?;
    if !text.contains("hosts") && !text.contains("import_playbook") {
        return None;
    }
    let plays = python::parse(&text, python::Reader::Ansible).ok()?;
    let is_play =
        |entry: &Value| json::members(entry).any(|(key, _)| key == "hosts" || key.ends_with("import_playbook"));
    json::items(&plays).iter().any(is_play).then_some(plays)
}

fn home_of(playbook: &Path) -> &Path {
    let mut folders = playbook.ancestors().skip(1);
    let is_named = |folder: &Path, names: &[&str]| {
        let name = folder.file_name().unwrap_or_default();
        names.iter().any(|it| name.eq_ignore_ascii_case(it))
    };
    let ansible = folders.clone().find(|folder| is_named(folder, &["ansible"]));
    let holder = folders.find(|folder| is_named(folder, &HOLDERS_OF_PLAYBOOKS));
    ansible.or(holder.map(folder_of)).unwrap_or(folder_of(playbook))
}

fn is_chore(playbook: &Path) -> bool {
    let name = playbook
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let mut words = name.split(['-', '_', '.']);
    words.any(|word| CHORES.split(' ').any(|chore| chore == word))
}
