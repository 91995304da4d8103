//! Which files a playbook may use: those in Ansible's usual folders, and those that any of them names.
//!
//! Only a run can tell exactly, so this errs on the side of too many.

use std::path::{Path, PathBuf};

use tfleet_base::env;
use tfleet_base::files::paths;
use tfleet_config::{Project, ProjectDir};
use tfleet_model::fleet::Fleet;

use super::arguments::TAG_VARIABLES;
use super::config_file::ConfigFile;
use super::folder;
use super::folder::SCRIPT;
use super::references::paths_named_in;
use crate::tool::code::read;
use crate::tool::{Audience, Code};

/// Ansible looks into these beside a playbook without being told to.
const USUAL: [&str; 16] = [
    "roles",
    "group_vars",
    "host_vars",
    "templates",
    "files",
    "vars",
    "tasks",
    "handlers",
    "library",
    "module_utils",
    "action_plugins",
    "filter_plugins",
    "lookup_plugins",
    "test_plugins",
    "vars_plugins",
    "collections",
];
/// Keys of `ansible.cfg` that list further folders, each with the variable that overrides it.
const SEARCH_PATHS: [(&str, &str); 7] = [
    ("roles_path", "ANSIBLE_ROLES_PATH"),
    ("collections_path", "ANSIBLE_COLLECTIONS_PATH"),
    ("library", "ANSIBLE_LIBRARY"),
    ("module_utils", "ANSIBLE_MODULE_UTILS"),
    ("action_plugins", "ANSIBLE_ACTION_PLUGINS"),
    ("filter_plugins", "ANSIBLE_FILTER_PLUGINS"),
    ("lookup_plugins", "ANSIBLE_LOOKUP_PLUGINS"),
];
/// With one of these, a host may see the vars files of other hosts and groups.
const CROSSING_WORDS: [&str; 3] = ["hostvars", "group_by", "add_host"];

pub fn find(code: &mut Code, fleet: &Fleet, arguments: &[String]) {
    code.settings = format!("templates={}", code.project.settings().ansible.templates);
    for variable in TAG_VARIABLES {
        code.settings
            .extend(env::var(variable).map(|tags| format!(" {variable}={tags}")));
    }
    let search = Search::run(code, arguments);
    if !search.crosses_hosts {
        for (file, audience) in &mut code.files {
            *audience = audience_of(file, fleet);
        }
    }
}

/// Whether the settings or the code may ask ssh to forward the agent.
pub fn may_forward_agent(project: &Project, arguments: &[String]) -> bool {
    Search::run(&mut Code::new(project), arguments).forwards_agent
}

pub fn asks_for_agent(text: &str) -> bool {
    let is_flag = |line: &str| line.split([' ', '"', '\'', '=']).any(|word| word == "-A");
    let mut lines = text.lines();
    lines.any(|line| {
        let lower = line.to_lowercase();
        lower.contains("forwardagent") || lower.contains("ssh") && is_flag(line)
    })
}

#[derive(Default)]
struct Search {
    unread: Vec<PathBuf>,
    playbook_folders: Vec<PathBuf>,
    crosses_hosts: bool,
    forwards_agent: bool,
}

impl Search {
    fn run(code: &mut Code, arguments: &[String]) -> Self {
        let mut search = Self::default();
        search.add_playbook_folder(code, &folder::dir(code.project));
        search.add_config(code);
        search.add_arguments(code, arguments);
        while let Some(file) = search.unread.pop() {
            search.follow(code, &file);
        }
        search
    }

    fn add(&mut self, code: &mut Code, path: &Path) {
        self.unread.extend(code.add(path));
    }

    fn add_playbook_folder(&mut self, code: &mut Code, folder: &Path) {
        let folder = code.shortest(folder);
        if self.playbook_folders.contains(&folder) {
            return;
        }
        for name in USUAL.into_iter().chain(["requirements.yml"]) {
            self.add(code, &folder.join(name));
        }
        // A role may also stand right beside the playbook.
        for sibling in expand(code.project, &folder.join("*/tasks/main.y*ml")) {
            self.add(code, sibling.ancestors().nth(2).expect("it has three steps"));
        }
        self.playbook_folders.push(folder);
    }

    fn add_config(&mut self, code: &mut Code) {
        let file = folder::config_path(code.project);
        code.add(&file);
        let text = read(code.project, &file);
        self.forwards_agent |= asks_for_agent(&text);
        let config = ConfigFile::new(text);
        for (key, variable) in SEARCH_PATHS {
            let list = env::var(variable).or_else(|| config.get("defaults", key).map(str::to_owned));
            // Folders of this computer or of its user differ between clones. A requirements.yml stands for them.
            let list = list.unwrap_or_default();
            for named in list.split(':').filter(|named| !named.trim().is_empty()) {
                let path = folder::path(code.project, named);
                if code.shortest(&path).is_relative() {
                    self.add(code, &path);
                }
            }
        }
        for inventory in folder::inventories(code.project) {
            self.add_inventory(code, &inventory);
        }
    }

    fn add_inventory(&mut self, code: &mut Code, inventory: &Path) {
        if inventory.file_name().is_none_or(|name| name == SCRIPT) {
            return;
        }
        // It may put the fleet's hosts into further groups.
        self.crosses_hosts = true;
        self.add(code, inventory);
        for vars in ["group_vars", "host_vars"] {
            self.add(code, &inventory.with_file_name(vars));
        }
    }

    fn add_arguments(&mut self, code: &mut Code, arguments: &[String]) {
        let mut previous = "";
        for word in arguments {
            self.forwards_agent |= asks_for_agent(&format!("{previous} {word}"));
            let (flag, value) = match word.split_once('=') {
                Some((flag, value)) if flag.starts_with("--") => (flag, value),
                _ => (previous, word.as_str()),
            };
            if matches!(flag, "-i" | "--inventory" | "--inventory-file") {
                self.add_inventory(code, &folder::path(code.project, value));
            } else if let Some(file) = value.trim_start_matches("-e").strip_prefix('@') {
                self.add(code, &folder::path(code.project, file));
            } else if is_yaml(Path::new(value)) {
                self.add_playbook(code, &folder::path(code.project, value));
            }
            previous = word;
        }
    }

    fn add_playbook(&mut self, code: &mut Code, playbook: &Path) {
        self.add(code, playbook);
        self.add_playbook_folder(code, playbook.parent().unwrap_or(Path::new("")));
    }

    fn follow(&mut self, code: &mut Code, file: &Path) {
        let is_in = |name: &str| file.iter().any(|step| step == name);
        let is_template = is_in("templates") || file.extension() == Some("j2".as_ref());
        let is_vars = is_in("group_vars") || is_in("host_vars");
        if is_in("ansible_collections") || !(is_yaml(file) || is_template || is_vars) {
            return;
        }
        let text = read(code.project, file);
        self.crosses_hosts |= CROSSING_WORDS.iter().any(|word| text.contains(word));
        self.forwards_agent |= asks_for_agent(&text);
        let mut folders = self.playbook_folders.clone();
        folders.extend(file.parent().map(Path::to_owned));
        for named in paths_named_in(&text) {
            for folder in &folders {
                for path in expand(code.project, &folder.join(&named)) {
                    self.add_named(code, &path);
                }
            }
        }
    }

    fn add_named(&mut self, code: &mut Code, path: &Path) {
        if code.shortest(path).file_name().is_none() {
            return;
        }
        self.crosses_hosts |= path.iter().any(|step| step == "group_vars" || step == "host_vars");
        let is_new = !code.files.contains_key(&code.shortest(path));
        if is_new && is_yaml(path) && read(code.project, path).contains("hosts:") {
            self.add_playbook(code, path);
        } else {
            self.add(code, path);
        }
    }
}

pub fn is_yaml(file: &Path) -> bool {
    file.extension()
        .is_some_and(|ending| ending == "yml" || ending == "yaml")
}

/// The paths that exist and that a pattern matches, each `*` within one folder.
fn expand(project: &ProjectDir, pattern: &Path) -> Vec<PathBuf> {
    let mut found = paths::matching(&project.absolute(pattern));
    found.retain(|path| !path.to_string_lossy().contains(".tfstate"));
    found
}

/// `host_vars/web1.yml` is for `web1` alone. A name that the fleet lacks may be Ansible's own, such as `localhost`.
fn audience_of(file: &Path, fleet: &Fleet) -> Audience {
    let steps: Vec<_> = file.iter().map(|step| step.to_string_lossy()).collect();
    for pair in steps.windows(2) {
        let without_ending = [".yml", ".yaml", ".json"]
            .iter()
            .find_map(|ending| pair[1].strip_suffix(ending));
        let name = without_ending.unwrap_or(&pair[1]);
        if pair[0] == "host_vars" && fleet.has_host(name) {
            return Audience::Host(name.to_owned());
        }
        if pair[0] == "group_vars" && fleet.groups.contains_key(name) && name != tfleet_model::fleet::UNGROUPED {
            return Audience::Group(name.to_owned());
        }
    }
    Audience::Everyone
}

#[cfg(test)]
mod tests {
    use tfleet_model::fleet::testing::{host, merge};

    use super::*;
    use crate::tool::code::testing::{listed, project};

    fn found<T>(contents: &[(&str, &str)], arguments: &str, look: impl FnOnce(&Code) -> T) -> T {
        let (_dir, project) = project(contents);
        let fleet = merge(vec![host("web1", &["web"])], Vec::new()).unwrap();
        let mut code = Code::new(&project);
        find(&mut code, &fleet, &shlex::split(arguments).unwrap());
        look(&code)
    }

    #[test]
    fn a_playbook_brings_its_usual_folders_and_what_it_names_and_no_more() {
        let contents = [
            ("site.yml", "- import_playbook: plays/web.yml"),
            ("plays/web.yml", "- hosts: web\n  vars_files: ['../per/{{ os }}.yml']"),
            ("plays/templates/a.j2", "{% include 'parts/b.txt' %}"),
            ("parts/b.txt", ""),
            ("per/debian.yml", ""),
            ("nginx/tasks/main.yml", ""),
            ("other.yml", ""),
            ("README.md", ""),
        ];
        let expected = [
            "nginx/tasks/main.yml",
            "parts/b.txt",
            "per/debian.yml",
            "plays/templates/a.j2",
            "plays/web.yml",
            "site.yml",
        ];
        assert_eq!(found(&contents, "site.yml", listed), expected);
    }

    #[test]
    fn the_settings_and_the_arguments_name_more_but_a_password_file_is_no_code() {
        let contents = [
            (
                "ansible.cfg",
                "[defaults]\nroles_path = ~/roles:shared\ninventory = inv/hosts, tfleet-inventory",
            ),
            ("shared/a/tasks/x.yml", ""),
            ("inv/hosts", ""),
            ("inv/group_vars/all", ""),
            ("extra.json", ""),
            ("pass", ""),
        ];
        assert_eq!(
            found(&contents, "-e@extra.json --vault-password-file pass", listed),
            [
                "ansible.cfg",
                "extra.json",
                "inv/group_vars/all",
                "inv/hosts",
                "shared/a/tasks/x.yml"
            ]
        );
    }

    #[test]
    fn a_vars_file_is_for_its_own_hosts_unless_the_code_looks_at_others() {
        let audiences = |playbook| {
            let contents = [
                ("group_vars/web/main.yml", ""),
                ("host_vars/localhost", ""),
                ("host_vars/web1.yml", ""),
                ("site.yml", playbook),
            ];
            found(&contents, "site.yml", |code| {
                Vec::from_iter(code.files.values().take(3).cloned())
            })
        };
        assert_eq!(
            audiences(""),
            [
                Audience::Group("web".into()),
                Audience::Everyone,
                Audience::Host("web1".into())
            ]
        );
        assert_eq!(audiences("{{ hostvars.db.port }}"), vec![Audience::Everyone; 3]);
    }

    #[test]
    fn agent_forwarding_is_found_in_both_spellings() {
        assert!(asks_for_agent("x: -o forwardagent=yes") && asks_for_agent("ssh_args = -C -A"));
        assert!(!asks_for_agent("shell: iptables -A INPUT"));
    }
}
