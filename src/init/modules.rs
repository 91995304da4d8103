//! A repository's root modules and Terragrunt units, and the environments that their folders make.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::files::{self, paths};
use tfleet_base::{json, limits};
use tfleet_config::tfcode::BackendBlock;
use tfleet_config::{check_environment_name, layout, tfcode};
use tfleet_inventory::declare::cloud::MachineTypes;
use tfleet_inventory::declare::cloud::missed::may_make_machines;
use tfleet_inventory::declare::schema;
use tfleet_model::OUTPUT;
use tfleet_tools::tool::repository::{Repository, folder_of, in_real_use, is_sample, is_usual_environment};

const HOLDERS_OF_ENVIRONMENTS: [&str; 4] = ["envs", "env", "environments", "stages"];
const HOLDERS_OF_TESTS: [&str; 2] = ["test", "tests"];

/// The folders that can be applied and that make machines, from the root. If that is one itself, it is the only one.
pub fn roots(repository: &Repository) -> Result<Vec<PathBuf>> {
    let mut roots = applicable(repository);
    let table = MachineTypes::new(&Default::default())?;
    let has_machines = |root: &PathBuf| {
        let dir = repository.root.join(root);
        layout::is_unit(&dir) || makes_machines(&dir, &table, &mut BTreeSet::new())
    };
    let mut with_machines = Vec::from_iter(roots.iter().filter(|root| has_machines(root)).cloned());
    let is_own = |root: &PathBuf| root.as_os_str().is_empty();
    let is_only_one = with_machines.iter().any(is_own) || with_machines.is_empty() && roots.iter().any(is_own);
    // A state without code is that of a project which only reads it.
    if is_only_one
        || layout::is_unit(&repository.root)
        || with_machines.is_empty() && roots.is_empty() && layout::is_terraform_folder(&repository.root)
    {
        return Ok(vec![PathBuf::new()]);
    }
    if with_machines.is_empty() {
        with_machines.extend(
            roots
                .iter()
                .filter(|it| calls_unseen_module(&repository.root.join(it)))
                .cloned(),
        );
    }
    if !with_machines.is_empty() {
        // An environment may have none yet.
        let environments = by_environment(&roots);
        let is_in_bare_environment = |root: &PathBuf| {
            let mut all = environments.values().map(|members| &members.modules);
            all.any(|modules| modules.contains(root) && !modules.iter().any(|it| with_machines.contains(it)))
        };
        let has_environments = !by_environment(&with_machines).is_empty();
        roots.retain(|root| {
            with_machines.contains(root) || has_environments && is_in_bare_environment(root) && !is_shared(root)
        });
    }
    if by_environment(&roots).is_empty() {
        roots = in_real_use(roots);
    }
    Ok(roots)
}

/// Beside the environments there is often a folder for what they have in common.
fn is_shared(module: &Path) -> bool {
    module
        .iter()
        .any(|step| ["common", "shared", "global"].iter().any(|name| step == *name))
}

/// Whether a module or one that it calls has a machine, declares a host, or writes an inventory.
fn makes_machines(dir: &Path, table: &MachineTypes, seen: &mut BTreeSet<PathBuf>) -> bool {
    if !seen.insert(paths::resolved(dir)) {
        return false;
    }
    let files = tfcode::module_files(dir).unwrap_or_default();
    let has_any = |code: Value| {
        let mut types = json::members(&code["resource"]).map(|(kind, _)| kind);
        let sources = json::members(&code["module"]).filter_map(|(_, call)| tfcode::single(call)["source"].as_str());
        let mut remote = sources.filter(|source| !source.starts_with('.'));
        types.any(|kind| may_make_machines(kind, table) || schema::resource_type(kind).is_some())
            || remote.any(|source| may_make_machines(source, table))
            || !code["output"][OUTPUT].is_null()
    };
    let writes_inventory = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        name.contains("inventory") || name.starts_with("hosts")
    };
    files
        .iter()
        .filter_map(|file| tfcode::read_code(file).ok())
        .any(has_any)
        || tfcode::local_files(&tfcode::Folder::plain(dir))
            .iter()
            .any(writes_inventory)
        || tfcode::local_modules(dir)
            .iter()
            .any(|child| makes_machines(child, table, seen))
}

/// Whether it calls one whose code is not here, and which may therefore make anything.
fn calls_unseen_module(dir: &Path) -> bool {
    let files = tfcode::module_files(dir).unwrap_or_default();
    files
        .iter()
        .filter_map(|file| tfcode::read_code(file).ok())
        .any(|code| {
            let mut sources =
                json::members(&code["module"]).filter_map(|(_, call)| tfcode::single(call)["source"].as_str());
            sources.any(|source| !dir.join(source).is_dir())
        })
}

fn applicable(repository: &Repository) -> Vec<PathBuf> {
    let has_code = |file: &&PathBuf| layout::is_code_file(&file.file_name().unwrap_or_default().to_string_lossy());
    let mut folders: BTreeSet<PathBuf> = repository
        .files
        .iter()
        .filter(has_code)
        .map(|file| folder_of(file).to_owned())
        .collect();
    let units = layout::units_below(&repository.root)
        .into_iter()
        .map(|unit| repository.way_to(&unit));
    folders.extend(units.filter(|unit| repository.files.iter().any(|file| folder_of(file) == unit)));
    let called: BTreeSet<PathBuf> = folders
        .iter()
        .flat_map(|folder| {
            let own = paths::resolved(&repository.root.join(folder));
            tfcode::local_modules(&own)
                .into_iter()
                .filter(move |called| *called != own)
        })
        .collect();
    let is_root = |folder: &PathBuf| {
        let dir = paths::resolved(&repository.root.join(folder));
        let is_declared_root = || matches!(BackendBlock::written(&dir), Ok(Some(_))) && !is_sample(folder);
        layout::is_unit(&dir)
            || !called.contains(&dir) && (!is_among_parts(folder) || is_declared_root() || has_resources(&dir))
    };
    folders.into_iter().filter(is_root).collect()
}

/// A try that was destroyed leaves a state without any.
fn has_resources(dir: &Path) -> bool {
    let state = files::read_text(&dir.join("terraform.tfstate"), limits::STATE_BYTES);
    state.is_ok_and(|text| text.contains("\"instances\"") || text.contains("\"primary\""))
}

fn is_among_parts(folder: &Path) -> bool {
    let mut parent = "";
    folder.iter().filter_map(|step| step.to_str()).any(|name| {
        let is_environment = HOLDERS_OF_ENVIRONMENTS.contains(&std::mem::replace(&mut parent, name));
        let is_part = name.ends_with("modules") || HOLDERS_OF_TESTS.contains(&name) || name.starts_with("example");
        is_part && !is_environment || name.contains("{{")
    })
}

/// The modules of one environment.
#[derive(Default)]
pub struct Members {
    pub modules: Vec<PathBuf>,
    /// The folders that bear its name.
    pub folders: BTreeSet<PathBuf>,
}

/// By the environment's name. A module that is in none is left out.
pub fn by_environment(modules: &[PathBuf]) -> IndexMap<String, Members> {
    let mut environments: IndexMap<String, Members> = IndexMap::new();
    for module in modules {
        if let Some((name, folder)) = environment_of_folder(module) {
            let members = environments.entry(name).or_default();
            members.modules.push(module.clone());
            members.folders.insert(folder);
        }
    }
    // A lone folder with such a name, beside other modules, is more likely a try.
    let is_among_environments =
        |folder: &PathBuf| HOLDERS_OF_ENVIRONMENTS.iter().any(|it| folder_of(folder).ends_with(it));
    if let [only] = Vec::from_iter(environments.values())[..]
        && only.modules.len() < modules.len()
        && !only.folders.iter().any(is_among_environments)
    {
        environments.clear();
    }
    environments
}

/// The first folder on the way that is named like an environment, or that stands among environments.
fn environment_of_folder(module: &Path) -> Option<(String, PathBuf)> {
    let mut folder = PathBuf::new();
    for step in module {
        let is_among_environments = HOLDERS_OF_ENVIRONMENTS.iter().any(|holder| folder.ends_with(holder));
        folder.push(step);
        let name = step.to_str()?;
        let has_usual_word = name.split(['-', '_']).any(is_usual_environment);
        if (is_among_environments || has_usual_word) && check_environment_name(name).is_ok() {
            return Some((name.to_owned(), folder));
        }
    }
    None
}

/// The deepest folder that holds them all.
pub fn common_folder(modules: &[PathBuf]) -> &Path {
    let holds_all = |folder: &&Path| modules.iter().all(|module| module.starts_with(folder));
    modules
        .first()
        .and_then(|first| first.ancestors().find(holds_all))
        .unwrap_or(Path::new(""))
}
