//! What the files and variables that a host's run has read hold now. It needs no Ansible.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use serde_json::Value;
use tfleet_base::files::paths;
use tfleet_base::yaml::python::{self, Reader};
use tfleet_base::{digest, env, files, limits};
use tfleet_config::Project;
use tfleet_model::fleet::{ALL, Fleet, Host, UNGROUPED};
use tfleet_model::reads::{EVERY, Items, PathUse, Reads};

use super::folder::SCRIPT;
use super::plays::{self, Member};
use crate::tool::Code;
use crate::tool::code::{CHANGED_MEANWHILE, changed_after, fingerprint, is_leftover};

const VARS_ENDINGS: [&str; 4] = ["", ".yml", ".yaml", ".json"];

/// The settings that change what a playbook does, and not just how it gets there or what it prints. Tags count as
/// arguments of the step.
const SETTINGS: [&str; 9] = [
    "ANSIBLE_GATHERING",
    "ANSIBLE_HASH_BEHAVIOUR",
    "ANSIBLE_INJECT_FACT_VARS",
    "ANSIBLE_JINJA2_EXTENSIONS",
    "ANSIBLE_JINJA2_NATIVE",
    "ANSIBLE_PLAYBOOK_VARS_ROOT",
    "ANSIBLE_PRECEDENCE",
    "ANSIBLE_PRIVATE_ROLE_VARS",
    "ANSIBLE_VARS_ENABLED",
];

/// When a run that has just ended read each file. One that has changed since then must not pass for what it read.
pub struct ReadTimes {
    started: SystemTime,
    /// `None` where the run itself may have written it afterwards.
    by_path: HashMap<String, Option<SystemTime>>,
}

impl ReadTimes {
    pub fn since(started: SystemTime) -> Self {
        Self {
            started,
            by_path: HashMap::new(),
        }
    }

    pub fn note(&mut self, path: &str, time: SystemTime) {
        let known = self.by_path.entry(path.to_owned()).or_insert(Some(time));
        *known = known.map(|known| known.min(time));
    }

    pub fn note_unknown(&mut self, path: &str) {
        self.by_path.insert(path.to_owned(), None);
    }

    fn of(&self, path: &Path) -> Option<SystemTime> {
        let noted = path.ancestors().find_map(|it| self.by_path.get(it.to_str()?));
        noted.copied().unwrap_or(Some(self.started))
    }
}

/// One look at the files, which serves any number of hosts.
pub struct InputFiles<'a> {
    project: &'a Project,
    fleet: &'a Fleet,
    times: Option<ReadTimes>,
    fingerprints: RefCell<HashMap<(PathUse, PathBuf), Option<String>>>,
    documents: RefCell<HashMap<PathBuf, Option<Rc<Value>>>>,
}

/// Fingerprints by the path. A file that does not exist has none.
type Found = BTreeMap<String, String>;

impl<'a> InputFiles<'a> {
    pub fn new(project: &'a Project, fleet: &'a Fleet, times: Option<ReadTimes>) -> Self {
        Self {
            project,
            fleet,
            times,
            fingerprints: RefCell::default(),
            documents: RefCell::default(),
        }
    }

    pub fn items(&self, host: &Host, reads: &Reads) -> Items {
        let mut names = BTreeSet::from_iter(self.groups_of(host));
        names.extend(reads.further_groups.iter().map(String::as_str).chain([&*host.name]));
        let mut found = Found::new();
        for (&path_use, paths) in &reads.paths {
            for path in paths.iter().map(Path::new) {
                match path_use {
                    PathUse::Playbook => drop(self.add_plays(path, &Member(&names), &mut found, 0)),
                    PathUse::Vars => {
                        self.add_own_vars(path, &names, &mut found);
                        self.add_peers_vars(path, reads, &mut found);
                    }
                    PathUse::Tree | PathUse::Inventory => self.add_tree(path_use, path, &mut found),
                    PathUse::Listing => self.add_listing(path, &mut found),
                    _ => self.add(path_use, path, &mut found),
                }
            }
        }
        for name in reads.variables.iter().map(String::as_str).chain(SETTINGS) {
            found.extend(env::var(name).map(|value| (format!("the environment's `{name}`"), value)));
        }
        found.into_iter().collect()
    }

    fn groups_of<'h>(&'h self, host: &'h Host) -> impl Iterator<Item = &'h str> {
        let groups = self.fleet.group_names(host).into_iter().chain([ALL]);
        groups.chain(host.is_ungrouped().then_some(UNGROUPED))
    }

    /// The uses come in the order of their strictness, so the first one decides.
    fn add(&self, path_use: PathUse, path: &Path, found: &mut Found) {
        let mut known = self.fingerprints.borrow_mut();
        let content = known
            .entry((path_use, path.to_owned()))
            .or_insert_with(|| self.content(path_use, path));
        if let Some(content) = content.as_ref().filter(|_| path.file_name().is_some()) {
            found
                .entry(path.display().to_string())
                .or_insert_with(|| content.clone());
        }
    }

    fn content(&self, path_use: PathUse, path: &Path) -> Option<String> {
        let absolute = self.project.absolute(path);
        if path_use == PathUse::Presence {
            return presence(&absolute);
        }
        let bytes = || fingerprint(&absolute).ok();
        let content = match path_use {
            PathUse::Data => self
                .document(path)
                .map(|it| digest::fingerprint(it.to_string()))
                .or_else(bytes),
            PathUse::Settings => files::read_text(&absolute, limits::CONFIG_BYTES)
                .ok()
                .map(|it| without_comments(&it)),
            _ => bytes(),
        };
        content.map(|content| self.unless_changed(path, content))
    }

    fn unless_changed(&self, path: &Path, content: String) -> String {
        match self.times.as_ref().and_then(|times| times.of(path)) {
            Some(read_at) if changed_after(&self.project.absolute(path), read_at) => CHANGED_MEANWHILE.to_owned(),
            _ => content,
        }
    }

    /// `None` for a vault, and for whatever else is no YAML that we can read.
    fn document(&self, path: &Path) -> Option<Rc<Value>> {
        let parse = || {
            let text = files::read_text(&self.project.absolute(path), limits::DOCUMENT_BYTES).ok()?;
            python::parse(&text, Reader::Ansible)
                .ok()
                .filter(|it| !it.is_string())
                .map(Rc::new)
        };
        self.documents
            .borrow_mut()
            .entry(path.to_owned())
            .or_insert_with(parse)
            .clone()
    }

    fn add_listing(&self, folder: &Path, found: &mut Found) {
        for name in paths::names_in(&self.project.absolute(folder)) {
            if !is_leftover(&name) {
                self.add(PathUse::Presence, &folder.join(name), found);
            }
        }
    }

    fn add_tree(&self, path_use: PathUse, root: &Path, found: &mut Found) {
        let is_apart = |step: &std::ffi::OsStr| step == SCRIPT || step == "group_vars" || step == "host_vars";
        for file in self.files_in(root) {
            match path_use {
                PathUse::Inventory if file.iter().any(is_apart) => {}
                PathUse::Inventory if super::is_yaml(&file) => self.add(PathUse::Data, &file, found),
                PathUse::Inventory => self.add(PathUse::Settings, &file, found),
                _ => self.add(PathUse::Bytes, &file, found),
            }
        }
    }

    /// With their names under `root`, which may start with `~`.
    fn files_in(&self, root: &Path) -> Vec<PathBuf> {
        let mut code = Code::new(self.project);
        let (start, files) = (code.shortest(root), code.add(root));
        let under_root = |file: &PathBuf| {
            Some(
                root.components()
                    .chain(file.strip_prefix(&start).ok()?.components())
                    .collect(),
            )
        };
        files.iter().filter_map(under_root).collect()
    }

    /// Returns whether the playbook has anything for the host.
    fn add_plays(&self, playbook: &Path, host: &Member, found: &mut Found, depth: usize) -> bool {
        let document = self
            .document(playbook)
            .filter(|it| it.is_array() && depth < limits::FOLDER_DEPTH);
        let Some(document) = document else {
            self.add(PathUse::Bytes, playbook, found);
            return true;
        };
        let mut own = String::new();
        for entry in tfleet_base::json::items(&document) {
            let is_own = match plays::imported_by(entry, playbook) {
                Some(imported) => self.add_plays(&imported, host, found, depth + 1),
                None => host.may_be_in(entry),
            };
            own.extend(is_own.then(|| entry.to_string()));
        }
        if !own.is_empty() {
            let content = self.unless_changed(playbook, digest::fingerprint(&own));
            found.entry(playbook.display().to_string()).or_insert(content);
        }
        !own.is_empty()
    }

    fn add_own_vars(&self, base: &Path, names: &BTreeSet<&str>, found: &mut Found) {
        for file in self.vars_files(base, names) {
            self.add(PathUse::Data, &file, found);
        }
    }

    /// Of a peer's files, only the vars that were read count.
    fn add_peers_vars(&self, base: &Path, reads: &Reads, found: &mut Found) {
        for (var, peers) in &reads.peers.vars {
            let mut names = BTreeSet::from_iter(peers.iter().map(|peer| peer.as_str()));
            names.extend(
                peers
                    .iter()
                    .filter_map(|peer| self.fleet.hosts.get(peer))
                    .flat_map(|it| self.groups_of(it)),
            );
            // Another inventory may put a peer into a group that the fleet does not have.
            let listed = paths::names_in(&self.project.absolute(base.join("group_vars")));
            let has_other_inventory = reads.paths.get(&PathUse::Inventory).is_some_and(|it| it.len() > 1);
            let stems = listed.iter().filter_map(|name| Path::new(name).file_stem()?.to_str());
            names.extend(stems.filter(|&name| has_other_inventory && !self.fleet.groups.contains_key(name)));
            for file in self.vars_files(base, &names) {
                match self.document(&file).filter(|_| var != EVERY) {
                    Some(vars) => {
                        let value = vars.get(var).map(|value| self.unless_changed(&file, value.to_string()));
                        found.extend(value.map(|value| (format!("`{var}` in {}", file.display()), value)));
                    }
                    None => self.add(PathUse::Data, &file, found),
                }
            }
        }
    }

    /// Those of the hosts and groups with these names.
    fn vars_files(&self, base: &Path, names: &BTreeSet<&str>) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for folder in ["group_vars", "host_vars"].map(|it| base.join(it)) {
            if !self.project.absolute(&folder).is_dir() {
                continue;
            }
            for name in names
                .iter()
                .flat_map(|name| VARS_ENDINGS.map(|ending| format!("{name}{ending}")))
            {
                if self.project.absolute(folder.join(&name)).exists() {
                    files.extend(self.files_in(&folder.join(name)));
                }
            }
        }
        let is_read = |file: &PathBuf| {
            let ending = file.extension().map(|it| format!(".{}", it.to_string_lossy()));
            let is_top = file
                .parent()
                .is_some_and(|it| it.ends_with("group_vars") || it.ends_with("host_vars"));
            is_top || VARS_ENDINGS.contains(&ending.unwrap_or_default().as_str())
        };
        files.retain(is_read);
        files
    }
}

/// git keeps no empty folder, so one counts as absent.
fn presence(path: &Path) -> Option<String> {
    if let Some(target) = path.read_link().ok().filter(|target| target.is_relative()) {
        return Some(target.display().to_string());
    }
    let walk = walkdir::WalkDir::new(path).into_iter();
    let mut entries = walk
        .filter_entry(|it| it.depth() == 0 || !is_leftover(&it.file_name().to_string_lossy()))
        .flatten();
    entries
        .any(|it| !it.path().is_dir() || (it.depth() > 0 && it.path_is_symlink()))
        .then(|| path.is_dir().to_string())
}

fn without_comments(ini: &str) -> String {
    let lines = ini.lines().map(str::trim_end);
    let settings = lines.filter(|line| !line.is_empty() && !line.starts_with(['#', ';']));
    digest::fingerprint(Vec::from_iter(settings).join("\n"))
}
