//! A few workers that compile catalogs, in an environment of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde_json::{Value, json};
use tempfile::TempDir;
use tfleet_base::error::{At, Result};
use tfleet_base::files::FileMode;
use tfleet_base::parallel::{in_parallel, lock};
use tfleet_base::stage::Stage;
use tfleet_base::{env, error, files};
use tfleet_config::Project;
use tfleet_process as process;

use super::node::{Compiled, Node};
use super::wiring;
use super::worker::{Question, Worker};

/// Where Puppet's and Debian's packages put modules.
const SYSTEM_MODULES: [&str; 4] = [
    "/etc/puppetlabs/code/modules",
    "/opt/puppetlabs/puppet/modules",
    "/etc/puppet/code/modules",
    "/usr/share/puppet/modules",
];
/// In the global layer, so that the fleet's vars win over the project's own data.
const HIERA: &str = "version: 5\nhierarchy:\n  - {name: tfleet, lookup_key: 'tfleet::vars'}\n";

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
        let scratch = scratch_environment(&absolute(&settings.dir().to_owned()))?;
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

    pub fn is_of_system(&self, module: &Path) -> bool {
        SYSTEM_MODULES.iter().any(|folder| module.starts_with(folder))
    }

    /// What any compilation so far got from a Hiera backend other than those for plain data.
    pub fn secrets(&self) -> BTreeSet<String> {
        lock(&self.idle)
            .iter()
            .flat_map(|worker| &worker.secrets)
            .cloned()
            .collect()
    }

    /// Compiles one node, with `answer` for its collectors and queries. The inner error is Puppet's own message.
    /// At most [`Self::count`] calls may run at once.
    pub fn compile(&self, node: &Node, answer: impl FnMut(Question) -> Value) -> Result<Result<Compiled, String>> {
        process::stop_if_interrupted()?;
        let mut worker = lock(&self.idle).pop().ok_or_else(|| error!("Puppet has stopped"))?;
        // A worker that fails is not put back.
        let outcome = worker.compile(node, answer).at(&node.name)?;
        lock(&self.idle).push(worker);
        Ok(outcome)
    }
}

/// A folder with our Ruby, in which the project is the environment `production`.
fn scratch_environment(dir: &Path) -> Result<TempDir> {
    let scratch = files::private_temp_dir(&std::env::temp_dir(), "tfleet-puppet")?;
    macro_rules! ruby {
        ($folder:literal, $name:literal) => {
            (
                concat!($folder, $name),
                include_str!(concat!("../../../../adapters/puppet/", $name)),
            )
        };
    }
    for (name, content) in [
        ruby!("", "classification.rb"),
        ruby!("", "compilation.rb"),
        ruby!("", "compiler.rb"),
        ruby!("", "hiera_secrets.rb"),
        ruby!("", "top_scope.rb"),
        ruby!("modules/tfleet/lib/puppet/functions/", "puppetdb_query.rb"),
        ruby!("modules/tfleet/lib/puppet/functions/tfleet/", "vars.rb"),
        ("hiera.yaml", HIERA),
    ] {
        files::write(&scratch.path().join(name), content.as_bytes(), FileMode::Private)?;
    }
    fs_err::create_dir(scratch.path().join("environments"))?;
    fs_err::os::unix::fs::symlink(dir, scratch.path().join("environments/production"))?;
    Ok(scratch)
}
