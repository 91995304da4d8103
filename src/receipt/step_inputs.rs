//! What one step builds one host from: as a run has just done it, and as it would now.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tfleet_base::digest;
use tfleet_model::fleet::Host;
use tfleet_model::reads::{BuiltFrom, Items, PeerReads, Reads};

use super::format::{InputKind, Parts, StepInputs};
use super::inputs::InputReader;
use super::section::Section;
use super::step_code::ProjectFiles;
use super::{keys, peers};
use crate::steps::step::{Step, StepAction};

/// What decides a step's parts other than the exact one. Hosts far outnumber the combinations.
#[derive(Eq, Hash, PartialEq)]
struct Likeness {
    key: String,
    step: usize,
    /// Set if every file of the project counts, apart from these.
    written: Option<BTreeSet<String>>,
    peers: Option<PeerReads>,
}

/// One look at the project's files.
pub struct StepReader<'a> {
    reader: &'a InputReader<'a>,
    follows_run: bool,
    project_files: OnceCell<ProjectFiles>,
    parts: RefCell<HashMap<Likeness, Parts>>,
}

impl<'a> StepReader<'a> {
    pub fn new(reader: &'a InputReader<'a>, follows_run: bool) -> Self {
        Self {
            reader,
            follows_run,
            project_files: OnceCell::new(),
            parts: RefCell::default(),
        }
    }

    pub fn after_run(&self, host: &Host, number: usize, built_from: Option<&BuiltFrom>) -> Arc<StepInputs> {
        let step = self.reader.steps[number].assignment.step;
        let reads = built_from.map(|it| it.reads.clone());
        let counts_project = why_all_files_count(step, reads.as_ref()).is_some();
        let mut inputs = StepInputs {
            id: String::new(),
            written: if counts_project {
                self.project_files().written.clone()
            } else {
                BTreeSet::new()
            },
            is_exact: built_from.is_some_and(|it| it.items.is_some()),
            parts: Parts::new(),
            reads,
        };
        inputs.parts = self.parts_now(host, number, &inputs);
        let items = built_from.and_then(|it| it.items.clone());
        inputs
            .parts
            .extend(items.and_then(|items| self.exact_part(host, number, &inputs, items)));
        inputs.id = digest::fingerprint(serde_json::to_vec(&inputs).expect("its keys are texts"));
        Arc::new(inputs)
    }

    /// All but the exact part, which takes the tool.
    pub fn parts_now(&self, host: &Host, number: usize, then: &StepInputs) -> Parts {
        let (key, own) = (self.reader.key_of(host), &self.reader.steps[number]);
        let (step, reads) = (own.assignment.step, then.reads.as_ref());
        let likeness = Likeness {
            key: keys::name_of(&key),
            step: number,
            written: why_all_files_count(step, reads).map(|_| then.written.clone()),
            peers: then.peers().cloned(),
        };
        let mut known = self.parts.borrow_mut();
        let parts = known.entry(likeness).or_insert_with_key(|likeness| {
            let mut code = own.code.listed.clone();
            if let Some(written) = &likeness.written {
                let files = self.project_files().files.iter();
                for (name, content) in
                    files.filter(|(name, _)| !written.contains(*name) && !step.leaves_out(name.as_ref()))
                {
                    code.entry(name.clone()).or_insert_with(|| content.clone());
                }
            }
            let mut items = vec![
                (InputKind::Code, Items::from_iter(code)),
                (InputKind::ToolsCode, Items::from_iter(own.code.of_tool.clone())),
            ];
            match likeness.peers.as_ref().filter(|it| !it.sees_fleet) {
                Some(reads) => items.extend(peers::read(self.reader, reads)),
                None if step.watch.is_none() && step.action.shows_fleet() => {
                    items.extend(peers::watched(self.reader, &self.reader.loaded.fleet.sorted()));
                }
                None => {}
            }
            items
                .into_iter()
                .filter_map(|(kind, items)| Some((kind, Section::of(&key, items)?)))
                .collect()
        });
        parts.clone()
    }

    pub fn exact_part(
        &self,
        host: &Host,
        number: usize,
        then: &StepInputs,
        mut items: Items,
    ) -> Option<(InputKind, Arc<Section>)> {
        let (step, mut key) = (self.reader.steps[number].assignment.step, self.reader.key_of(host));
        if then.reads.as_ref().is_some_and(|it| !it.paths.is_empty()) {
            items.retain(|(name, _)| !step.leaves_out(name.as_ref()));
        } else {
            // What is rendered holds the host's secrets, and two hosts must not learn that they have the same.
            key = key.derive(&host.name);
        }
        Some((InputKind::Exact, Section::of(&key, items)?))
    }

    fn project_files(&self) -> &ProjectFiles {
        self.project_files.get_or_init(|| {
            if self.follows_run {
                ProjectFiles::read_after_run(self.reader.project, self.reader.started)
            } else {
                ProjectFiles::read(self.reader.project)
            }
        })
    }
}

/// It completes "since …".
pub fn why_all_files_count(step: &Step, reads: Option<&Reads>) -> Option<String> {
    match step.action {
        _ if step.names_its_code() => None,
        StepAction::Command(_) => Some("it is a command".to_owned()),
        _ => reads?.unwatched.clone(),
    }
}
