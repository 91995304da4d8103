//! Judges the receipts of releases up to 0.5.0, which named the files that a step might use and not those that it read.
//! Such a host stays current until one of those changes, or another comes beside them. Its next run ends this.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tfleet_model::fleet::{ALL, Host};
use tfleet_tools::ansible;
use tfleet_tools::tool::Code;

use super::format::{InputKind, Inputs};
use super::inputs::InputReader;
use super::peers;
use super::section::Section;
use super::step_code::{Files, fingerprints};

/// Those releases took all that is in these, beside a playbook.
const ANSIBLES_FOLDERS: [&str; 6] = ["roles", "templates", "files", "vars", "tasks", "handlers"];
const VARS_FOLDERS: [&str; 2] = ["group_vars", "host_vars"];

pub struct EarlierInputs<'a> {
    reader: &'a InputReader<'a>,
    /// The files at or below each path.
    trees: RefCell<HashMap<PathBuf, Rc<Files>>>,
}

impl<'a> EarlierInputs<'a> {
    pub fn new(reader: &'a InputReader<'a>) -> Self {
        Self {
            reader,
            trees: RefCell::default(),
        }
    }

    /// Adds to `now` what such a receipt would have today.
    pub fn add(&self, now: &mut Inputs, host: &Host, then: &Inputs) {
        let key = self.reader.key_of(host);
        let steps = self.reader.numbered_steps(host);
        for (kind, items) in peers::watched(self.reader, &self.reader.peers_of(&steps, true)) {
            now.set(kind, Section::of(&key, items));
        }

        let names = |kind| {
            then.parts
                .get(&kind)
                .into_iter()
                .flat_map(|section| section.paths())
                .map(Path::new)
        };
        let [mut code, own_code] = [InputKind::Code, InputKind::OwnCode].map(|kind| {
            let mut files = Files::new();
            names(kind).for_each(|name| files.extend(Files::clone(&self.tree(name))));
            files
        });
        let mut further = Files::new();
        for step in steps.iter().map(|&(_, number)| &self.reader.steps[number]) {
            further.extend(step.code.listed.clone().into_iter().chain(step.code.of_tool.clone()));
            if step.assignment.step.action.kind() == ansible::TOOL.name {
                let named = names(InputKind::Code).chain(names(InputKind::OwnCode));
                for folder in self.ansibles_folders(host, named, step.assignment.step.action.words()) {
                    further.extend(Files::clone(&self.tree(&folder)));
                }
            }
        }
        code.extend(further.into_iter().filter(|(name, _)| !own_code.contains_key(name)));
        let steps = self.reader.steps_of(host);
        code.retain(|name, _| {
            names(InputKind::Code).any(|it| it == Path::new(name))
                || !steps.iter().any(|step| step.leaves_out(name.as_ref()))
        });
        now.set(InputKind::Code, Section::of(&key, code));
        now.set(InputKind::OwnCode, Section::of(&key.derive(&host.name), own_code));
    }

    /// Of the vars files, only the host's own.
    fn ansibles_folders<'n>(
        &self,
        host: &Host,
        named: impl Iterator<Item = &'n Path>,
        words: &[String],
    ) -> Vec<PathBuf> {
        let mut bases = BTreeSet::new();
        for path in named {
            let is_vars = |folder: &&Path| VARS_FOLDERS.iter().any(|name| folder.ends_with(name));
            let is_playbook = path.ends_with("ansible.cfg") || words.iter().any(|word| path.ends_with(word));
            bases.extend(
                path.ancestors()
                    .find(is_vars)
                    .or(is_playbook.then_some(path))
                    .and_then(Path::parent),
            );
        }
        let groups = self.reader.groups_of(host).into_iter().chain([ALL]);
        let owners = groups
            .map(|group| format!("group_vars/{group}"))
            .chain([format!("host_vars/{}", host.name)]);
        let vars = owners.flat_map(|name| ["", ".yml", ".yaml", ".json"].map(|ending| format!("{name}{ending}")));
        let names = Vec::from_iter(vars.chain(ANSIBLES_FOLDERS.map(str::to_owned)));
        bases
            .iter()
            .flat_map(|base| names.iter().map(|name| base.join(name)))
            .collect()
    }

    fn tree(&self, path: &Path) -> Rc<Files> {
        let read = || {
            let mut code = Code::new(self.reader.project);
            code.add(path);
            Rc::new(fingerprints(self.reader.project, &code.files))
        };
        Rc::clone(self.trees.borrow_mut().entry(path.to_owned()).or_insert_with(read))
    }
}
