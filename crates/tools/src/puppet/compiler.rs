//! A few workers that compile catalogs, in an environment of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tfleet_base::error::{At, Result};
use tfleet_base::files::FileMode;
use tfleet_base::parallel::{in_parallel, lock};
use tfleet_base::stage::Stage;
use tfleet_base::{env, error, files, json};
use tfleet_config::Project;
use tfleet_model::fleet::{Entry, Export, Fleet, Host};
use tfleet_process as process;

use super::wiring;
use super::worker::Worker;
use crate::exports::{Facts, Query};

/// Where Puppet's and Debian's packages put modules.
const SYSTEM_MODULES: [&str; 4] = [
    "/etc/puppetlabs/code/modules",
    "/opt/puppetlabs/puppet/modules",
    "/etc/puppet/code/modules",
    "/usr/share/puppet/modules",
];
/// In the global layer, so that the fleet's vars win over the project's own data.
const HIERA: &str = "version: 5\nhierarchy:\n  - {name: tfleet, lookup_key: 'tfleet::vars'}\n";

pub const GROUPS_VAR: &str = "tfleet_groups";

#[derive(PartialEq, Serialize)]
pub struct Node {
    #[serde(rename = "node")]
    pub name: String,
    pub facts: Facts,
    pub vars: Map<String, Value>,
}

impl Node {
    pub fn of(fleet: &Fleet, host: &Host, gathered: Option<&Facts>) -> Self {
        let mut vars = Entry::to_map(fleet.vars(host));
        vars.insert(GROUPS_VAR.to_owned(), fleet.group_names(host).into());
        Self {
            name: host.name.to_string(),
            facts: with_declared(gathered, host.facts_beside_a_tools_own()),
            vars,
        }
    }
}

/// The gathered facts, with the declared ones laid over them.
pub fn with_declared(gathered: Option<&Facts>, declared: Map<String, Value>) -> Facts {
    let mut facts = gathered.cloned().unwrap_or_default();
    for (name, value) in declared {
        json::merge(facts.entry(name).or_insert(Value::Null), value);
    }
    facts
}

#[derive(Deserialize)]
pub struct Compiled {
    /// Puppet's JSON, without virtual resources.
    pub catalog: Box<RawValue>,
    pub exported: Vec<Export>,
    pub collected: Vec<Collected>,
    /// Whether it asked for exports, even if there were none.
    #[serde(skip)]
    pub has_collectors: bool,
}

impl Compiled {
    /// Whether the catalog manages anything. Stages, classes and the like only hold other resources.
    pub fn has_resources(&self) -> bool {
        let catalog: Value = serde_json::from_str(self.catalog.get()).unwrap_or_default();
        let mut resources = catalog["resources"].as_array().into_iter().flatten();
        resources.any(|it| {
            !["Stage", "Class", "Node"]
                .iter()
                .any(|container| it["type"] == *container)
        })
    }

    /// Without the node's own.
    pub fn collected_exports(&self) -> Vec<Export> {
        let of_others = self.collected.iter().filter(|collected| collected.export_id.is_some());
        of_others.map(|collected| collected.resource.clone()).collect()
    }
}

/// A collected resource as it stands in the catalog. The worker sends the two fields as a list.
#[derive(Deserialize)]
pub struct Collected {
    /// The id of the export that it came from. A node's own export has none.
    pub export_id: Option<usize>,
    pub resource: Export,
}

pub struct Compilers {
    idle: Mutex<Vec<Worker>>,
    pub count: usize,
    /// Each module's folder.
    pub modules: BTreeMap<String, PathBuf>,
    _scratch: TempDir,
}

impl Compilers {
    /// Starts enough workers for `nodes` nodes. Puppet's own folders are replaced by temporary ones.
    pub fn start(project: &Project, nodes: usize) -> Result<Self> {
        wiring::refuse_without_manifests(project)?;
        Self::start_in(project.dir(), project, nodes)
    }

    /// The same with the code of another copy of the project folder.
    pub fn start_in(dir: &Path, project: &Project, nodes: usize) -> Result<Self> {
        let _stage = Stage::start("starting Puppet");
        let settings = &project.settings().puppet;
        let absolute = |path: &String| -> PathBuf { dir.join(env::expand_home(path.as_ref())).components().collect() };
        let hiera = settings
            .hiera
            .as_ref()
            .map(absolute)
            .map(fs_err::canonicalize)
            .transpose()?;
        let scratch = scratch_environment(dir)?;
        let mut modulepath: Vec<PathBuf> = settings.modulepath.iter().map(absolute).collect();
        modulepath.extend(SYSTEM_MODULES.map(PathBuf::from));
        let arguments = json!({"scratch": scratch.path(), "modulepath": modulepath, "hiera": hiera}).to_string();

        let count = settings.workers().min(nodes).max(1);
        let started = in_parallel(0..count, count, |number| {
            Worker::start(project, scratch.path(), &arguments, number)
        });
        let workers: Vec<Worker> = started.into_iter().collect::<Result<_>>()?;
        let modules = workers[0].modules.clone();
        Ok(Self {
            idle: Mutex::new(workers),
            count,
            modules,
            _scratch: scratch,
        })
    }

    /// What any compilation so far got from a Hiera backend other than those for plain data.
    pub fn secrets(&self) -> BTreeSet<String> {
        lock(&self.idle)
            .iter()
            .flat_map(|worker| &worker.secrets)
            .cloned()
            .collect()
    }

    /// Compiles one node, with `search` answering its collectors. The inner error is Puppet's own message.
    /// At most [`Self::count`] calls may run at once.
    pub fn compile(&self, node: &Node, search: impl FnMut(Query) -> Value) -> Result<Result<Compiled, String>> {
        process::stop_if_interrupted()?;
        let mut worker = lock(&self.idle).pop().ok_or_else(|| error!("Puppet has stopped"))?;
        // A worker that fails is not put back.
        let outcome = worker.compile(node, search).at(&node.name)?;
        lock(&self.idle).push(worker);
        Ok(outcome)
    }
}

/// A folder with our Ruby, in which the project is the environment `production`.
fn scratch_environment(dir: &Path) -> Result<TempDir> {
    let scratch = files::private_temp_dir(&std::env::temp_dir(), "tfleet-puppet")?;
    for (name, content) in [
        ("compiler.rb", include_str!("../../../../adapters/puppet/compiler.rb")),
        (
            "hiera_secrets.rb",
            include_str!("../../../../adapters/puppet/hiera_secrets.rb"),
        ),
        (
            "modules/tfleet/lib/puppet/functions/tfleet/vars.rb",
            include_str!("../../../../adapters/puppet/vars.rb"),
        ),
        ("hiera.yaml", HIERA),
    ] {
        files::write(&scratch.path().join(name), content.as_bytes(), FileMode::Private)?;
    }
    fs_err::create_dir(scratch.path().join("environments"))?;
    fs_err::os::unix::fs::symlink(dir, scratch.path().join("environments/production"))?;
    Ok(scratch)
}
